export type LogLevel = 'info' | 'warn' | 'error';
/** The field `logger` puts a line under that logger's level, and not the root's. */
export type LogFields = Record<string, string | number | boolean | undefined>;

type Write = (message: string, fields?: LogFields) => void;

export interface Logger extends Record<LogLevel, Write> {
  /** A logger that only passes its lines on has no levels of its own. */
  readonly levels?: LoggerLevels | undefined;
}

/** The names are Kafka's where it has such a logger. */
export const LoggerName = {
  root: 'root',
  authorizer: 'kafka.authorizer.logger',
  request: 'kafka.request.logger',
  audit: 'klamm.audit.logger',
  rebalance: 'klamm.rebalance.logger',
} as const;

/** These are Kafka's levels. Klamm has no line at the first or the last. */
export const LEVELS = ['TRACE', 'DEBUG', 'INFO', 'WARN', 'ERROR', 'FATAL'] as const;
export type Level = (typeof LEVELS)[number];

export const isLevel = (text: unknown): text is Level => LEVELS.includes(text as Level);

export class LoggerLevels {
  /** This writes whatever the levels are. */
  readonly unfiltered: Record<LogLevel | 'debug', Write>;
  /** Each request looks at this, so it is worked out beforehand. */
  logsRequests = false;
  /** Who changed what has a level of its own, so that a quieter root keeps it. */
  readonly #own = new Map<string, Level>([
    [LoggerName.root, 'INFO'],
    [LoggerName.audit, 'INFO'],
  ]);

  constructor(unfiltered: LoggerLevels['unfiltered']) {
    this.unfiltered = unfiltered;
  }

  of(name: string): Level {
    return this.#own.get(name) ?? (this.#own.get(LoggerName.root) as Level);
  }

  allows(level: Level, name: string): boolean {
    return LEVELS.indexOf(level) >= LEVELS.indexOf(this.of(name));
  }

  /** A logger without a level has the root's. */
  set(name: string, level: Level | undefined): void {
    if (level) this.#own.set(name, level);
    else if (name !== LoggerName.root) this.#own.delete(name);
    this.logsRequests = this.allows('DEBUG', LoggerName.request);
  }
}

const MAX_TEXT_LENGTH = 1000;

/** Bounds text that a client chooses. */
export const shortened = (text: string): string =>
  text.length > MAX_TEXT_LENGTH ? `${text.slice(0, MAX_TEXT_LENGTH)}...` : text;

/** Sets a client's text off from the line around it, which it could otherwise pass for. */
export const quoted = (text: string): string => JSON.stringify(shortened(text));

/** Shows control characters as escapes, so that users' text cannot forge a line or drive a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (character) => {
    return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  });
}

/** One line for each event: readable on a terminal, JSON elsewhere. */
export function createLogger(write: (line: string) => void, format: 'text' | 'json'): Logger {
  const at =
    (level: LogLevel | 'debug'): Write =>
    (message, fields = {}) => {
      const time = new Date().toISOString();
      const line =
        format === 'json'
          ? JSON.stringify({ time, level, message, ...fields })
          : `${time.slice(11, 23)} ${level.toUpperCase().padEnd(5)} ${message}`;
      write(`${printable(line)}\n`);
    };
  return withLevels({ debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') });
}

export function withLevels(unfiltered: LoggerLevels['unfiltered']): Logger {
  const levels = new LoggerLevels(unfiltered);
  const filtered =
    (name: LogLevel, level: Level): Write =>
    (message, fields) => {
      if (levels.allows(level, `${fields?.logger ?? LoggerName.root}`)) levels.unfiltered[name](message, fields);
    };
  return { info: filtered('info', 'INFO'), warn: filtered('warn', 'WARN'), error: filtered('error', 'ERROR'), levels };
}
