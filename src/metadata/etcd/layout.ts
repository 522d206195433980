// A cluster's keys, under `klamm.etcd.prefix`. OFFSET counts changes, in 16 digits, and each change has a random ID.
//
//   cluster               JSON: the format of this layout, and the cluster id
//   restores              how often brokers have found etcd restored from a backup, if ever
//   snapshot              JSON: where the latest snapshot ends, and its parts
//   log/OFFSET            a change: its ID and the one before (22 characters each), a count of parts (int32), and
//                         if that is 0, its records
//   parts/OFFSET/ID/N     the records of a snapshot, or of a change that is too large for one request
//   state/tail            OFFSET/ID: the offset of the next change, and the ID of the last
//   state/sessions/NODE   JSON, under a lease: the process that is this node
//   state/ends/NODE       JSON, under the same lease: where its logs end, for partitions that have no leader
//
// Records are Kafka's metadata records, each after its size (int32). Parts are written first and count for nothing
// until one transaction names them, so a writer may die at any point. What it leaves goes with a later snapshot.
import { KlammError } from '../../platform/errors.ts';
import type { MetadataStore } from '../../platform/stores/metadata-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { decodeRecord, encodeRecords, Level, type MetadataRecord } from '../records.ts';

export const FORMAT = 1;
export const Key = {
  cluster: 'cluster',
  restores: 'restores',
  snapshot: 'snapshot',
  log: 'log/',
  parts: 'parts/',
  state: 'state/',
  tail: 'state/tail',
  sessions: 'state/sessions/',
  ends: 'state/ends/',
} as const;

/** A sixth of what etcd takes in one request by default. */
export const PART_BYTES = 256 * 1024;
const ID_LENGTH = 22;
const HEADER_BYTES = 2 * ID_LENGTH + 4;

/** A point in the metadata log: the offset of the next change, and the ID of the one before it. */
export interface Position {
  readonly offset: number;
  readonly lastId: Uuid;
}

export interface Parts {
  readonly offset: number;
  readonly id: Uuid;
  readonly partCount: number;
}

export interface SnapshotNote extends Position, Parts {
  /** etcd's, at about the time of writing. */
  readonly revision: number;
}

export function keyAt(dir: string, offset: number): string {
  return dir + String(offset).padStart(16, '0');
}

export function partKey({ offset, id }: Pick<Parts, 'offset' | 'id'>, index: number): string {
  return `${keyAt(Key.parts, offset)}/${id}/${index}`;
}

export function formatTail({ offset, lastId }: Position): string {
  return `${offset}/${lastId}`;
}

export function formatChange(id: Uuid, previousId: Uuid, partCount: number, body: Buffer): Buffer {
  const header = Buffer.alloc(HEADER_BYTES);
  header.write(id + previousId, 'latin1');
  header.writeInt32BE(partCount, 2 * ID_LENGTH);
  return Buffer.concat([header, body]);
}

export function parseChange(value: Buffer): { id: Uuid; previousId: Uuid; partCount: number; body: Buffer } {
  return {
    id: value.toString('latin1', 0, ID_LENGTH),
    previousId: value.toString('latin1', ID_LENGTH, 2 * ID_LENGTH),
    partCount: value.readInt32BE(2 * ID_LENGTH),
    body: value.subarray(HEADER_BYTES),
  };
}

/** Always the newest versions, which have the fields that elections need, whatever `metadata.version` says. */
export function packRecords(records: readonly MetadataRecord[]): Buffer {
  const values = encodeRecords(records, Level.newest);
  const bytes = Buffer.allocUnsafe(values.reduce((sum, value) => sum + 4 + value.length, 0));
  let at = 0;
  for (const value of values) {
    at = bytes.writeInt32BE(value.length, at);
    at += value.copy(bytes, at);
  }
  return bytes;
}

export function unpackRecords(bytes: Buffer): MetadataRecord[] {
  const records: MetadataRecord[] = [];
  for (let at = 0; at < bytes.length; ) {
    const end = at + 4 + bytes.readUInt32BE(at);
    // A copy, or a credential would keep a whole snapshot in memory.
    records.push(decodeRecord(Buffer.from(bytes.subarray(at + 4, end))));
    at = end;
  }
  return records;
}

export function damaged(store: MetadataStore, cause: string): KlammError {
  const advice = 'Restore etcd from a backup, or if those keys belong to another program, change klamm.etcd.prefix.';
  return new KlammError('KLAMM_METADATA_DAMAGED', `The metadata in ${store.name} is damaged: ${cause}. ${advice}`);
}
