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
import type { Condition, Entry, MetadataStore } from '../../platform/stores/metadata-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { LogEnd } from '../decisions/election.ts';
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

/** This is a sixth of what etcd takes in one request by default. */
export const PART_BYTES = 256 * 1024;
const ID_LENGTH = 22;
const HEADER_BYTES = 2 * ID_LENGTH + 4;

/** A point in the metadata log: the offset of the next change, and the ID of the one before it. */
export interface LogPosition {
  readonly offset: number;
  readonly lastId: Uuid;
}

export interface Parts {
  readonly offset: number;
  readonly id: Uuid;
  readonly partCount: number;
}

export interface SnapshotNote extends LogPosition, Parts {
  /** etcd's revision at about the time of writing. */
  readonly revision: number;
}

export function keyAt(dir: string, offset: number): string {
  return dir + String(offset).padStart(16, '0');
}

function partKey({ offset, id }: Pick<Parts, 'offset' | 'id'>, index: number): string {
  return `${keyAt(Key.parts, offset)}/${id}/${index}`;
}

export function formatTail({ offset, lastId }: LogPosition): string {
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

/** Uses the newest record versions whatever `metadata.version` says, since elections need their fields. */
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
    // The bytes are copied, or a credential would keep a whole snapshot in memory.
    records.push(decodeRecord(Buffer.from(bytes.subarray(at + 4, end))));
    at = end;
  }
  return records;
}

export function damaged(store: MetadataStore, cause: string): KlammError {
  const advice = 'Restore etcd from a backup, or if those keys belong to another program, change klamm.etcd.prefix.';
  return new KlammError('KLAMM_METADATA_DAMAGED', `The metadata in ${store.name} is damaged: ${cause}. ${advice}`);
}

/** Returns undefined if the conditions failed on the way. */
export async function writeParts(
  store: MetadataStore,
  conditions: readonly Condition[],
  name: { offset: number; id: Uuid },
  bytes: Buffer,
): Promise<Parts | undefined> {
  const partCount = Math.ceil(bytes.length / PART_BYTES);
  for (let index = 0; index < partCount; index++) {
    const value = bytes.subarray(index * PART_BYTES, (index + 1) * PART_BYTES);
    const { succeeded } = await store.transact(conditions, [{ put: partKey(name, index), value }]);
    if (!succeeded) return undefined;
  }
  return { ...name, partCount };
}

/** Returns undefined if the parts are gone, as when a later snapshot has replaced them. */
export async function readParts(store: MetadataStore, parts: Parts): Promise<Buffer | undefined> {
  const values: Buffer[] = [];
  for (let index = 0; index < parts.partCount; index++) {
    const { entries } = await store.transact([], [{ get: partKey(parts, index) }]);
    const value = entries[0]?.[0]?.value;
    if (!value) return undefined;
    values.push(value);
  }
  return Buffer.concat(values);
}

export type LogEnds = Record<string, LogEnd | null>;

function byNode(state: readonly Entry[], dir: string): Map<number, string> {
  const entries = state.filter(({ key }) => key.startsWith(dir));
  entries.sort((a, b) => a.createRevision - b.createRevision);
  return new Map(entries.map(({ key, value }) => [Number(key.slice(dir.length)), value.toString()]));
}

/** What the brokers' leases held at one moment. */
export class RegisteredBrokers {
  /** The value of each broker's session, the oldest first. */
  readonly sessions: ReadonlyMap<number, string>;
  readonly reports: ReadonlyMap<number, string>;
  readonly #ends = new Map<number, LogEnds>();

  constructor(state: readonly Entry[]) {
    this.sessions = byNode(state, Key.sessions);
    this.reports = byNode(state, Key.ends);
  }

  get ids(): number[] {
    return [...this.sessions.keys()];
  }

  logEndOf(brokerId: number, key: string): LogEnd | null | undefined {
    const ends: LogEnds = this.#ends.get(brokerId) ?? JSON.parse(this.reports.get(brokerId) ?? '{}');
    this.#ends.set(brokerId, ends);
    return ends[key];
  }
}
