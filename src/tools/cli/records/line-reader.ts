import type { Properties } from '../../../client/client-config.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { NewRecord } from '../../../record/build.ts';
import type { RecordHeader } from '../../../record/cursor.ts';
import { mistake } from '../flags.ts';

const NEWLINE = 10;
export const MAX_LINE_BYTES = 64 * 1024 * 1024;

/** A line may choose its partition, or hold no record. */
export type LineReader = (line: Buffer) => (NewRecord & { readonly partition?: number | undefined }) | undefined;

/** `fault` completes a sentence that begins with "Line 7". */
export function badLine(fault: string): KlammError {
  return new KlammError('KLAMM_BAD_INPUT', fault);
}

/** Yields the lines that each chunk completes, without their newlines. The last line needs no newline. */
export async function* linesOf(input: AsyncIterable<Buffer>): AsyncGenerator<Buffer[]> {
  let begun: Buffer[] = [];
  let begunBytes = 0;
  for await (const chunk of input) {
    const lines: Buffer[] = [];
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      const part = chunk.subarray(start, end);
      lines.push(start === 0 && begunBytes > 0 ? Buffer.concat([...begun, part]) : part);
      start = end + 1;
    }
    if (start > 0) [begun, begunBytes] = [[], 0];
    begun.push(chunk.subarray(start));
    begunBytes += chunk.length - start;
    yield lines;
    if (begunBytes > MAX_LINE_BYTES) throw badLine(`has more than ${MAX_LINE_BYTES} bytes`);
  }
  if (begunBytes > 0) yield [Buffer.concat(begun)];
}

function splitAt(bytes: Buffer, separator: Buffer): [before: Buffer, after: Buffer] | undefined {
  const at = bytes.indexOf(separator);
  return at < 0 ? undefined : [bytes.subarray(0, at), bytes.subarray(at + separator.length)];
}

/** Splits `headers TAB key TAB value` by the properties of Kafka's line reader. */
export function createLineReader(properties: Properties): LineReader {
  const separator = (name: string, fallback: string): Buffer => {
    const text = properties.text(name) ?? fallback;
    if (text === '') throw mistake(`${name} is empty. Give it a character.`);
    return Buffer.from(text);
  };
  const [hasKey, hasHeaders] = [properties.flag('parse.key', false), properties.flag('parse.headers', false)];
  const isLenient = properties.flag('ignore.error', false);
  const [afterKey, afterHeaders] = [separator('key.separator', '\t'), separator('headers.delimiter', '\t')];
  const [betweenHeaders, afterName] = [separator('headers.separator', ','), separator('headers.key.separator', ':')];
  const markerText = properties.text('null.marker');
  const marker = markerText === undefined ? undefined : Buffer.from(markerText);
  if (new Set([afterHeaders, betweenHeaders, afterName].map(String)).size < 3) {
    throw mistake('headers.delimiter, headers.separator and headers.key.separator have to differ.');
  }
  const orNull = (bytes: Buffer): Buffer | null => (marker?.equals(bytes) ? null : bytes);

  function take(bytes: Buffer, mark: Buffer, name: string): [Buffer, Buffer] | undefined {
    const parts = splitAt(bytes, mark);
    if (!parts && !isLenient) throw badLine(`lacks the ${name} ${JSON.stringify(`${mark}`)}`);
    return parts;
  }

  function readHeaders(bytes: Buffer): RecordHeader[] {
    const headers: RecordHeader[] = [];
    for (let rest = orNull(bytes); rest?.length; ) {
      const [pair, more]: [Buffer, Buffer?] = splitAt(rest, betweenHeaders) ?? [rest];
      const [name, value] = take(pair, afterName, 'headers.key.separator') ?? [pair];
      if (!orNull(name)) throw badLine('has the null.marker as the name of a header');
      headers.push({ name: `${name}`, value: value ? orNull(value) : null });
      rest = more ?? null;
    }
    return headers;
  }

  return (line) => {
    const headed = hasHeaders ? take(line, afterHeaders, 'headers.delimiter') : undefined;
    const rest = headed?.[1] ?? line;
    const keyed = hasKey ? take(rest, afterKey, 'key.separator') : undefined;
    return {
      key: keyed ? orNull(keyed[0]) : null,
      value: orNull(keyed?.[1] ?? rest),
      headers: headed ? readHeaders(headed[0]) : [],
      timestamp: Date.now(),
    };
  };
}
