import { parseTime } from '../../../config/units.ts';
import { type RecordCursor, timestampAt } from '../../../record/cursor.ts';
import type { BatchHeader } from '../../../record/header.ts';
import { compactJson } from '../../../schemas/json-text.ts';
import { mistake } from '../flags.ts';
import { remark } from '../output.ts';
import type { FieldDecoder } from './decoding.ts';

export interface KeyFlags {
  key?: string;
  keyHex?: string;
}

export interface FilterFlags extends KeyFlags {
  contains?: string[];
  header?: string[];
  fromTime?: string;
  untilTime?: string;
}

/** Judges the cursor's current record. With a decoder it may throw `NotReady`. */
export type RecordFilter = (cursor: RecordCursor, header: BatchHeader) => boolean;

export function keyIn({ key, keyHex }: KeyFlags): Buffer | undefined {
  if (key !== undefined) return Buffer.from(key);
  if (keyHex === undefined) return undefined;
  if (!/^(0x)?([\da-f]{2})*$/i.test(keyHex)) throw mistake('--key-hex takes pairs of hex digits, as in 00ff.');
  return Buffer.from(keyHex.replace(/^0x/i, ''), 'hex');
}

const holds = (bytes: Buffer, at: number, sizeBytes: number, wanted: Buffer): boolean =>
  sizeBytes === wanted.length && wanted.compare(bytes, at, at + sizeBytes) === 0;

/** A key with a schema is matched by its JSON, and one that is a string also by its bare text. */
function keyFilter(key: Buffer, decode: FieldDecoder | undefined): RecordFilter {
  const texts = decode ? [compactJson(`${key}`), JSON.stringify(`${key}`)] : [];
  return ({ bytes, keyAt, keyBytes }) => {
    if (holds(bytes, keyAt, keyBytes, key)) return true;
    const json = keyBytes > 0 ? decode?.(bytes.subarray(keyAt, keyAt + keyBytes))?.json : undefined;
    return json !== undefined && texts.includes(json);
  };
}

function textFilter(text: string, decode: FieldDecoder | undefined): RecordFilter {
  if (text === '') throw mistake('--contains is empty. Give it the text to look for.');
  const [wanted, escaped] = [Buffer.from(text), JSON.stringify(text).slice(1, -1)];
  const isIn = (bytes: Buffer, at: number, sizeBytes: number): boolean => {
    if (sizeBytes <= 0) return false;
    const field = bytes.subarray(at, at + sizeBytes);
    const json = decode?.(field)?.json;
    return json === undefined ? field.includes(wanted) : json.includes(text) || json.includes(escaped);
  };
  return ({ bytes, keyAt, keyBytes, valueAt, valueBytes }) =>
    isIn(bytes, valueAt, valueBytes) || isIn(bytes, keyAt, keyBytes);
}

function headerFilter(pair: string): RecordFilter {
  const at = pair.indexOf('=');
  const [name, value] =
    at < 0 ? [Buffer.from(pair)] : [Buffer.from(pair.slice(0, at)), Buffer.from(pair.slice(at + 1))];
  return (cursor) => {
    let isFound = false;
    cursor.visitHeaders((nameAt, nameBytes, valueAt, valueBytes) => {
      isFound ||=
        holds(cursor.bytes, nameAt, nameBytes, name) && (!value || holds(cursor.bytes, valueAt, valueBytes, value));
    });
    return isFound;
  };
}

export interface TimeRange {
  readonly fromMs: number | undefined;
  /** This time itself is outside the range. */
  readonly untilMs: number | undefined;
}

export function timeRangeOf({ fromTime, untilTime }: FilterFlags, nowMs: number): TimeRange {
  const [fromMs, untilMs] = [fromTime, untilTime].map((text) =>
    text === undefined ? undefined : Math.max(0, parseTime(text, nowMs)),
  );
  for (const text of [fromTime, untilTime].filter((each) => /^\d{10}$/.test(each ?? '')))
    remark(`Warning: ${text} is read as milliseconds, and is in 1970. If it is seconds, write ${text}000.`);
  if ((untilMs ?? Infinity) <= (fromMs ?? -Infinity))
    throw mistake('--until-time is not after --from-time. Swap them.');
  return { fromMs, untilMs };
}

/** A record has to pass every flag. Timestamps need not rise with offsets, so each record's own time is checked. */
export function filterOf(
  flags: FilterFlags,
  { fromMs = -Infinity, untilMs = Infinity }: Partial<TimeRange>,
  decode: FieldDecoder | undefined,
): RecordFilter | undefined {
  const key = keyIn(flags);
  const isInTime: RecordFilter = (cursor, header) => {
    const timeMs = timestampAt(cursor, header);
    return timeMs >= fromMs && timeMs < untilMs;
  };
  // The cheap ones come first.
  const filters = [
    ...(Number.isFinite(fromMs) || Number.isFinite(untilMs) ? [isInTime] : []),
    ...(flags.header ?? []).map(headerFilter),
    ...(key ? [keyFilter(key, flags.keyHex === undefined ? decode : undefined)] : []),
    ...(flags.contains ?? []).map((text) => textFilter(text, decode)),
  ];
  return filters.length < 2 ? filters[0] : (cursor, header) => filters.every((passes) => passes(cursor, header));
}
