// Keys, values and headers as text, JSON or hex. Whatever they hold goes into the page as text.
import type { ComponentChild } from 'preact';
import { formatBytes } from '../../config/units.ts';
import { printable } from '../../platform/logger.ts';
import type { Payload } from '../../reports/console/jobs.ts';

export const FORMATS = { auto: 'Auto', text: 'Text', json: 'JSON', hex: 'Hex' };
export type Format = keyof typeof FORMATS;

const LINE_BYTES = 240;
const HEX_ROW_BYTES = 8;
const MAX_HEX_BYTES = 64 * 1024;
const MAX_JSON_LENGTH = 128 * 1024;
const MAX_INDENT = 40;
const JSON_TOKENS = /"(?:[^"\\]|\\.)*"\s*:?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;

const bytesOf = (base64: string): Uint8Array => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const hexOf = (bytes: Uint8Array): string => Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join(' ');
/** A truncated payload may end inside a character. */
const textOf = (bytes: Uint8Array, isTruncated: boolean): string =>
  new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes, { stream: isTruncated });
const isBinary = (text: string): boolean => /\ufffd|[^\P{Cc}\t\n\r]/u.test(text);

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Lays out the text's own tokens, since parsing would round large numbers and drop repeated names. */
function jsonParts(text: string, isOnOneLine: boolean): ComponentChild[] {
  let depth = 0;
  const newLine = (): string => (isOnOneLine ? ' ' : `\n${'  '.repeat(Math.min(depth, MAX_INDENT))}`);
  return (text.match(JSON_TOKENS) ?? []).map((token, index) => {
    if (token === '{' || token === '[' || token === '}' || token === ']') {
      const opens = token === '{' || token === '[';
      depth += opens ? 1 : -1;
      return opens ? token + newLine() : newLine() + token;
    }
    if (token === ',') return token + newLine();
    const kind = token.endsWith(':') ? 'name' : token.startsWith('"') ? 'string' : 'literal';
    return (
      <span key={index} class={`json-${kind}`}>
        {printable(token.replace(/\s*(:?)$/, '$1')) + (kind === 'name' ? ' ' : '')}
      </span>
    );
  });
}

function hexDump(bytes: Uint8Array): string {
  return Array.from({ length: Math.ceil(bytes.length / HEX_ROW_BYTES) }, (_, row) => {
    const part = bytes.subarray(row * HEX_ROW_BYTES, (row + 1) * HEX_ROW_BYTES);
    const plain = Array.from(part, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '·')).join('');
    return `${(row * HEX_ROW_BYTES).toString(16).padStart(4, '0')}  ${hexOf(part).padEnd(3 * HEX_ROW_BYTES)} ${plain}`;
  }).join('\n');
}

const SCHEMA_TYPES: Readonly<Record<string, string>> = { AVRO: 'Avro', PROTOBUF: 'Protobuf', JSON: 'JSON Schema' };

/** Text and Hex show the bytes as they are. */
const decodedOf = ({ decoded }: Payload, format: Format) =>
  format === 'auto' || format === 'json' ? decoded : undefined;

interface Props {
  of: Payload | null;
  format: Format;
  ifNull?: string;
}

export function PayloadLine({ of, format, ifNull = 'null' }: Props) {
  if (!of?.sizeBytes) return <i class="none">{of ? 'empty' : ifNull}</i>;
  const decoded = decodedOf(of, format);
  if (decoded && 'json' in decoded) {
    const { json, isCut } = decoded;
    return (
      <span class="data">
        {format === 'json' && !isCut ? jsonParts(json, true) : printable(json) + (isCut ? '…' : '')}
      </span>
    );
  }
  if (decoded) {
    return (
      <>
        <span class="chip warn" title={decoded.problem}>
          not decoded
        </span>
        <PayloadLine of={{ ...of, decoded: undefined }} format={format} />
      </>
    );
  }
  const bytes = bytesOf(of.base64);
  const isTruncated = bytes.length < of.sizeBytes;
  const text = textOf(bytes, isTruncated);
  if (format === 'hex' || (format === 'auto' && isBinary(text))) {
    return (
      <span class="data binary">
        {hexOf(bytes.subarray(0, LINE_BYTES / 3))}
        {of.sizeBytes > LINE_BYTES / 3 && '…'}
      </span>
    );
  }
  if (format === 'json' && isJson(text)) return <span class="data">{jsonParts(text, true)}</span>;
  return <span class="data">{printable(text) + (isTruncated ? '…' : '')}</span>;
}

export function PayloadBlock({ of, format, ifNull = 'null' }: Props) {
  if (!of?.sizeBytes) return <i class="none">{of ? 'empty' : ifNull}</i>;
  const decoded = decodedOf(of, format);
  if (decoded && 'json' in decoded) {
    const { json, isCut, type, schemaId } = decoded;
    return (
      <>
        <pre>
          {isCut || json.length > MAX_JSON_LENGTH ? printable(json) + (isCut ? '…' : '') : jsonParts(json, false)}
        </pre>
        <p class="aside">
          Decoded by schema {schemaId}, which is {SCHEMA_TYPES[type] ?? type}. Hex shows the bytes.
        </p>
      </>
    );
  }
  const bytes = bytesOf(of.base64);
  const text = textOf(bytes, bytes.length < of.sizeBytes);
  const isHex = format === 'hex' || (format === 'auto' && isBinary(text));
  const laysOut = !isHex && format !== 'text' && text.length <= MAX_JSON_LENGTH && isJson(text);
  const shownBytes = Math.min(bytes.length, isHex ? MAX_HEX_BYTES : Infinity);
  return (
    <>
      <pre class={isHex ? 'hex' : ''}>
        {isHex
          ? hexDump(bytes.subarray(0, shownBytes))
          : laysOut
            ? jsonParts(text, false)
            : text.replace(/[^\t\n]+/g, printable)}
      </pre>
      {decoded && <p class="aside warn">{decoded.problem}</p>}
      {format === 'json' && !laysOut && <p class="aside">Shown as text: it is not JSON, or too long to lay out.</p>}
      {shownBytes < of.sizeBytes && (
        <p class="aside">
          These are the first {formatBytes(shownBytes)}. <code>klamm consume</code> prints it all.
        </p>
      )}
    </>
  );
}
