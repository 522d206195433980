// A control record's key is a version (2) and a type (2). A transaction marker is a batch of one such
// record, of type 0 (abort) or 1 (commit), whose value is a version (2) and the coordinator's epoch (4).
import { KlammError } from '../platform/errors.ts';
import { buildBatch } from './build.ts';
import { type LogRecord, readRecords } from './cursor.ts';
import { At, Attribute, MAGIC } from './header.ts';

const ABORT = 0;
const COMMIT = 1;
const KEY_BYTES = 4;
const MARKER_VALUE_BYTES = 6;

export interface Marker {
  commits: boolean;
  coordinatorEpoch: number;
}

export interface MarkerFields extends Marker {
  producerId: number;
  producerEpoch: number;
  timestamp: number;
  baseOffset?: number;
  leaderEpoch?: number;
}

/** Undefined for any batch that holds no transaction marker. */
export function readMarker(batch: Buffer): Marker | undefined {
  const record = controlRecordOf(batch);
  if (!record) return undefined;
  const type = typeOf(record);
  if (type !== ABORT && type !== COMMIT) return undefined;
  if (!record.value || record.value.length < MARKER_VALUE_BYTES) throw tooShort(record, 'value');
  return { commits: type === COMMIT, coordinatorEpoch: record.value.readInt32BE(2) };
}

export function buildMarker({ commits, coordinatorEpoch, timestamp, ...fields }: MarkerFields): Buffer {
  const key = Buffer.alloc(KEY_BYTES);
  key.writeInt16BE(commits ? COMMIT : ABORT, 2);
  const value = Buffer.alloc(MARKER_VALUE_BYTES);
  value.writeInt32BE(coordinatorEpoch, 2);
  const attributes = Attribute.transactional | Attribute.control;
  return buildBatch([{ key, value, timestamp }], { ...fields, attributes });
}

function controlRecordOf(batch: Buffer): LogRecord | undefined {
  const isControl = batch[At.magic] === MAGIC && batch.readInt16BE(At.attributes) & Attribute.control;
  return isControl ? readRecords(batch)[0] : undefined;
}

function typeOf(record: LogRecord): number {
  if (!record.key || record.key.length < KEY_BYTES) throw tooShort(record, 'key');
  return record.key.readInt16BE(2);
}

function tooShort(record: LogRecord, part: string): KlammError {
  const message = `the ${part} of the control record at offset ${record.offset} is too short`;
  return new KlammError('KLAMM_BAD_RECORDS', message);
}
