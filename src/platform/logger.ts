export type LogLevel = 'info' | 'warn' | 'error';
export type LogFields = Record<string, string | number | boolean | undefined>;

export type Logger = Record<LogLevel, (message: string, fields?: LogFields) => void>;

/** Shows control characters as escapes, so that users' text cannot forge a line or drive a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (character) => {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  });
}

/** One line for each event: readable on a terminal, JSON elsewhere. */
export function createLogger(write: (line: string) => void, format: 'text' | 'json'): Logger {
  const at =
    (level: LogLevel) =>
    (message: string, fields: LogFields = {}): void => {
      const time = new Date().toISOString();
      const line =
        format === 'json'
          ? JSON.stringify({ time, level, message, ...fields })
          : `${time.slice(11, 23)} ${level.toUpperCase().padEnd(5)} ${message}`;
      write(`${printable(line)}\n`);
    };
  return { info: at('info'), warn: at('warn'), error: at('error') };
}
