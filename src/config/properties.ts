// A Java properties file:
//
//   # comment            ! comment
//   key=value            key: value            key value
//   key=a line that ends in a backslash \
//       goes on in the next, whose indent is dropped
//   escapes: \t \n \r \f \uXXXX; before any other character the backslash is dropped
//
// Unlike Java, this reads UTF-8 and byte order marks, drops blanks at the end of a line,
// and keeps the backslashes of a Windows path.
import { isUtf8 } from 'node:buffer';
import { asBuffer } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';

export interface Property {
  readonly key: string;
  readonly value: string;
  /** The property begins on this line, counted from 1. */
  readonly line: number;
}

const KEY_AND_VALUE = /^((?:\\.|[^\\=:\s])*)\s*[=:]?\s*(.*)$/s;
const DRIVE_PATH = /(?:^|,)\s*"?[A-Za-z]:\\(?!\\)/;
const JAVA_PATH_ESCAPES = /\\\\|\\u[0-9a-fA-F]{4}/g;
const KEY_END_LENGTH = '.dirs'.length;
const ESCAPES: Readonly<Record<string, string>> = { t: '\t', n: '\n', r: '\r', f: '\f' };

/** Reads text in whichever encoding an editor saved it. */
export function decodeText(bytes: Buffer): string {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder('utf-16le').decode(bytes);
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return new TextDecoder('utf-16be').decode(bytes);
  return bytes.toString(isUtf8(bytes) ? 'utf8' : 'latin1');
}

function split(text: string): { key: string; value: string } {
  const [, key = '', value = ''] = KEY_AND_VALUE.exec(text) ?? [];
  return { key, value };
}

/** Detects a path with single backslashes. Java would turn `C:\temp\new` into a tab and a line break. */
function isWindowsPath({ key, value }: { key: string; value: string }): boolean {
  return (
    DRIVE_PATH.test(value) || (/\.dirs?$/.test(key) && /\\[\p{L}\d_.$]/u.test(value.replace(JAVA_PATH_ESCAPES, '')))
  );
}

function continues(text: string): boolean {
  let backslashes = 0;
  while (text[text.length - 1 - backslashes] === '\\') backslashes++;
  if (backslashes % 2 === 0) return false;
  return /[,\s]/.test(text.at(-2) ?? '') || !isWindowsPath(split(text));
}

export function unescaped(text: string, where: string): string {
  return text.replace(/\\(u[0-9a-fA-F]{4}|.)/gs, (_, code: string) => {
    if (code === 'u') {
      throw new KlammError('KLAMM_BAD_PROPERTIES', `${where}: \\u needs four hex digits. Write \\\\ for a backslash.`);
    }
    return code.length > 1 ? String.fromCharCode(Number.parseInt(code.slice(1), 16)) : (ESCAPES[code] ?? code);
  });
}

/** Returns the properties in the file's order, repeated keys included. Errors name `path`. */
export function parseProperties(bytes: Uint8Array, path = 'The properties file'): Property[] {
  const content = decodeText(asBuffer(bytes));
  if (content.includes('\0')) {
    throw new KlammError('KLAMM_BAD_PROPERTIES', `${path} holds zero bytes, so it is not text. Save it as UTF-8.`);
  }
  // Trimming also removes a UTF-8 byte order mark.
  const lines = content.split(/\r\n|\r|\n/).map((line) => line.trim());
  const properties: Property[] = [];
  for (let at = 0; at < lines.length; at++) {
    const line = at + 1;
    let text = lines[at] ?? '';
    if (text.startsWith('#') || text.startsWith('!')) continue;
    // A continuation line is checked with only the end of the key, since checking the whole text each time would be
    // quadratic.
    const keyEnd = `${split(text).key.slice(-KEY_END_LENGTH).replaceAll('\\', '')}=`;
    const earlier: string[] = [];
    for (let judged = text; continues(judged); judged = keyEnd + text) {
      earlier.push(text.slice(0, -1));
      text = lines[++at] ?? '';
    }
    text = earlier.join('') + text;
    if (text === '') continue;
    const raw = split(text);
    const where = `${path}, line ${line}`;
    const value = isWindowsPath(raw) ? raw.value : unescaped(raw.value, where);
    properties.push({ key: unescaped(raw.key, where), value, line });
  }
  return properties;
}
