// The records of a message in format v0 or v1, whose layout is in `header.ts`. Inside a compressed message the offsets
// are absolute in v0. In v1 they are relative, and the last one stands for the outer message's.
import { readInt64 } from '../platform/bytes.ts';
import { KlammError } from '../platform/errors.ts';
import { codecOf, decompress } from './compression/codecs.ts';
import { withTrueHeaderChecksum } from './compression/lz4.ts';
import { Attribute, type BatchHeader, batchSizeAt, LegacyAt, legacyKeyAt, legacyMinBytes } from './header.ts';
import { Sink, varintBytes } from './sink.ts';

interface Message {
  offset: number;
  timestamp: number;
  key: Buffer | null;
  value: Buffer | null;
  end: number;
}

export interface LegacyRecords {
  /** The records are encoded as in v2, with deltas from the header's base offset and base timestamp. */
  plain: Buffer;
  count: number;
}

/**
 * Returns undefined if the records inflate beyond `limitBytes`, and throws KLAMM_BAD_RECORDS or KLAMM_BAD_COMPRESSION
 * if they are damaged. `visit` borrows each plain message as it was written.
 */
export function transcodeLegacy(
  bytes: Buffer,
  header: BatchHeader,
  limitBytes: number,
  visit?: (message: Buffer) => void,
): LegacyRecords | undefined {
  const { magic } = header;
  const outer = messageAt(bytes, 0, magic);
  if (outer.end !== bytes.length) throw malformed('does not have the length that it states');
  const codec = codecOf(header.attributes);
  let run: Buffer | undefined = bytes;
  if (codec !== 'none') {
    if (!outer.value) throw malformed('is compressed, but has no value');
    const packed = codec === 'lz4' && magic === 0 ? withTrueHeaderChecksum(outer.value) : outer.value;
    run = decompress(codec, packed, limitBytes);
    if (!run) return undefined;
  }
  const shift = codec === 'none' || magic === 0 ? 0 : relativeShift(run, outer.offset);
  const sink = new Sink(Buffer.allocUnsafe(run.length));
  let count = 0;
  for (let at = 0, previous = -1; at < run.length; count++) {
    const message = messageAt(run, at, magic);
    if (run !== bytes && run.readInt8(at + LegacyAt.attributes) & Attribute.codec) {
      throw malformed('holds another compressed one');
    }
    const offset = message.offset + shift;
    if (offset <= previous || offset > outer.offset) throw malformed(`holds the misplaced offset ${offset}`);
    const isAppendTime = header.attributes & Attribute.logAppendTime;
    appendRecord(
      sink,
      message,
      offset - header.baseOffset,
      isAppendTime ? 0 : message.timestamp - header.baseTimestamp,
    );
    visit?.(run.subarray(at, message.end));
    [at, previous] = [message.end, offset];
  }
  if (count === 0) throw malformed('is compressed, but holds no messages');
  return { plain: sink.written(), count };
}

function relativeShift(run: Buffer, outerOffset: number): number {
  let last = 0;
  for (let at = 0; at < run.length; ) ({ offset: last, end: at } = messageAt(run, at, 1));
  return outerOffset - last;
}

function messageAt(bytes: Buffer, at: number, magic: number): Message {
  const minBytes = legacyMinBytes(magic);
  if (bytes.length - at < minBytes) throw malformed('is cut short');
  const end = at + batchSizeAt(bytes, at);
  if (end < at + minBytes || end > bytes.length) throw malformed('reaches outside its bytes');
  if (bytes[at + LegacyAt.magic] !== magic) throw malformed('holds one of another format');
  let next = at + legacyKeyAt(magic);
  const take = (): Buffer | null => {
    const sizeBytes = next + 4 > end ? Infinity : bytes.readInt32BE(next);
    const start = next + 4;
    next = start + Math.max(sizeBytes, 0);
    if (next > end) throw malformed('has a field that reaches beyond its end');
    return sizeBytes < 0 ? null : bytes.subarray(start, next);
  };
  const [key, value] = [take(), take()];
  if (next !== end) throw malformed('does not have the length that it states');
  const timestamp = magic === 0 ? -1 : readInt64(bytes, at + LegacyAt.timestamp);
  return { offset: readInt64(bytes, at), timestamp, key, value, end };
}

function appendRecord(sink: Sink, { key, value }: Message, offsetDelta: number, timestampDelta: number): void {
  if ((offsetDelta | 0) !== offsetDelta || !Number.isSafeInteger(timestampDelta)) {
    throw malformed('has an offset or a timestamp that is out of range');
  }
  const sized = (field: Buffer | null): number => (field ? varintBytes(field.length) + field.length : 1);
  sink.varint(2 + varintBytes(timestampDelta) + varintBytes(offsetDelta) + sized(key) + sized(value));
  for (const number of [0, timestampDelta, offsetDelta]) sink.varint(number);
  for (const field of [key, value]) {
    sink.varint(field ? field.length : -1);
    if (field) sink.append(field);
  }
  sink.varint(0);
}

function malformed(fault: string): KlammError {
  return new KlammError('KLAMM_BAD_RECORDS', `the message in format v0 or v1 ${fault}`);
}
