// The jobs that read records and batches for the console. A broker runs them on a worker, since a batch may be cold, or
// inflate to a great size.

import { batchesIn, type Fetched } from '../../client/fetch.ts';
import { asBuffer } from '../../platform/bytes.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Job } from '../../platform/threads/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { openRecords, type RecordCursor, timestampAt } from '../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../record/header.ts';
import { type PartitionName, pathOf, SEGMENT_KINDS } from '../../storage/format/file-names.ts';
import { positionBefore, type SegmentRange, walkBatches } from '../source/segment-walk.ts';
import type { SegmentFile } from '../source/view.ts';

const MAX_HEADERS = 50;
const MAX_HEADER_BYTES = 1024;

/** The beginning of a key or a value, and its whole size. */
export interface Payload {
  readonly base64: string;
  readonly sizeBytes: number;
  /** This is set if there is a schema registry, and the bytes name a schema. `problem` is a sentence. */
  readonly decoded?:
    | { readonly schemaId: number; readonly type: string; readonly json: string; readonly isCut: boolean }
    | { readonly problem: string }
    | undefined;
}

export interface RecordLine {
  readonly offset: number;
  readonly timestamp: number;
  readonly key: Payload | null;
  readonly value: Payload | null;
  readonly headers: readonly { readonly name: string; readonly value: Payload | null }[];
  readonly headerCount: number;
  /** An `unstable` record is transactional, and lies at or above the last stable offset. */
  readonly kind: 'record' | 'aborted' | 'unstable' | 'commit-marker' | 'abort-marker' | 'control';
}

export interface Picking extends PartitionName {
  readonly fetched: Fetched;
  readonly fromOffset: number;
  readonly endOffset: number;
  readonly lastStableOffset: number;
  /** A record's key must contain this text. */
  readonly key: string;
  readonly limit: number;
  /** The job reads to the end and keeps the last records, instead of stopping at the limit. */
  readonly keepsLast: boolean;
  readonly maxPayloadBytes: number;
  /** A key or a value that names a schema is kept whole up to this size, so that it can be decoded. */
  readonly maxFramedBytes: number;
}

type PayloadLimits = Pick<Picking, 'maxPayloadBytes' | 'maxFramedBytes'>;

/** A registry's serializers write a zero byte and then the schema's id, which is above 0. */
export const isFramed = (bytes: Buffer): boolean => bytes.length >= 5 && bytes[0] === 0 && bytes.readInt32BE(1) > 0;

function payloadOf(bytes: Buffer | null, maxBytes: number): Payload | null {
  return bytes && { base64: bytes.toString('base64', 0, maxBytes), sizeBytes: bytes.length };
}

function kindOf(header: BatchHeader, bytes: Buffer, isHidden: boolean, lastStableOffset: number): RecordLine['kind'] {
  if (header.attributes & Attribute.control) {
    const marker = readMarker(bytes);
    return marker ? (marker.commits ? 'commit-marker' : 'abort-marker') : 'control';
  }
  if (header.attributes & Attribute.transactional && header.baseOffset >= lastStableOffset) return 'unstable';
  return isHidden ? 'aborted' : 'record';
}

const fieldOf = ({ bytes }: RecordCursor, at: number, sizeBytes: number): Buffer | null =>
  sizeBytes < 0 ? null : bytes.subarray(at, at + sizeBytes);

function lineOf(
  cursor: RecordCursor,
  header: BatchHeader,
  kind: RecordLine['kind'],
  limits: PayloadLimits,
): RecordLine {
  const whole = (bytes: Buffer | null): Payload | null =>
    payloadOf(
      bytes,
      bytes && isFramed(bytes) && bytes.length <= limits.maxFramedBytes ? bytes.length : limits.maxPayloadBytes,
    );
  const headers = cursor.headers();
  return {
    offset: header.baseOffset + cursor.offsetDelta,
    timestamp: timestampAt(cursor, header),
    key: whole(fieldOf(cursor, cursor.keyAt, cursor.keyBytes)),
    value: whole(fieldOf(cursor, cursor.valueAt, cursor.valueBytes)),
    headers: headers
      .slice(0, MAX_HEADERS)
      .map(({ name, value }) => ({ name: name.slice(0, MAX_HEADER_BYTES), value: payloadOf(value, MAX_HEADER_BYTES) })),
    headerCount: headers.length,
    kind,
  };
}

/** `problem` says why the job stopped at `nextOffset`, if the batch there is damaged. */
export const pickJob: Job<Picking, { records: RecordLine[]; nextOffset: number; problem: string | null }> = {
  name: 'pick',
  *run({ fetched, fromOffset, endOffset, lastStableOffset, key, limit, keepsLast, topic, partition, ...limits }) {
    const wanted = Buffer.from(key);
    const records: RecordLine[] = [];
    let nextOffset = fromOffset;
    try {
      const batches = batchesIn(
        { topic, partition },
        { ...fetched, records: fetched.records && asBuffer(fetched.records) },
      );
      for (const { header, bytes, isHidden } of batches) {
        const kind = kindOf(header, bytes, isHidden, lastStableOffset);
        const isSearchable = !(header.attributes & Attribute.control);
        for (const cursor = openRecords(bytes, header); cursor.next(); ) {
          const offset = header.baseOffset + cursor.offsetDelta;
          if (offset < fromOffset || offset >= endOffset) continue;
          if (key !== '' && !(isSearchable && fieldOf(cursor, cursor.keyAt, cursor.keyBytes)?.includes(wanted)))
            continue;
          if (records.push(lineOf(cursor, header, kind, limits)) > limit) records.shift();
          if (!keepsLast && records.length === limit) return { records, nextOffset: offset + 1, problem: null };
        }
        nextOffset = Math.min(endOffset, Math.max(nextOffset, header.lastOffset + 1));
        if (nextOffset === endOffset) break;
        yield;
      }
    } catch (error) {
      if (!(error instanceof KlammError)) throw error;
      return { records, nextOffset, problem: error.message };
    }
    return { records, nextOffset, problem: null };
  },
};

export interface Contents {
  readonly files: SegmentFile[];
  readonly batches: { header: BatchHeader; position: number | null }[];
  readonly damage: string | undefined;
}

/** Lists a local segment's files, and its batches from the one that holds `offset`. */
export const contentsJob: Job<Omit<SegmentRange, 'fromPosition'> & { offset: number; limit: number }, Contents> = {
  name: 'contents',
  *run({ offset, limit, ...segment }, { disk }) {
    const files = [...SEGMENT_KINDS, '.snapshot' as const].flatMap((kind): SegmentFile[] => {
      const plain = pathOf(segment.dir, segment.baseOffset, kind);
      const path = segment.swapPaths?.get(plain) ?? plain;
      const status = disk.stat(path);
      return status ? [{ path, sizeBytes: status.sizeBytes, tier: 'local' }] : [];
    });
    const batches: Contents['batches'] = [];
    if (limit === 0 || segment.toPosition === 0) return { files, batches, damage: undefined };
    const fromPosition = offset > segment.baseOffset ? positionBefore(disk, segment, offset) : 0;
    const { damage } = yield* walkBatches(disk, { ...segment, fromPosition }, (header, { position }) => {
      if (header.lastOffset >= offset) batches.push({ header, position });
      return batches.length < limit;
    });
    return { files, batches, damage };
  },
};
