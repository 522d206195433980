import { isKlammConfig } from '../../config/definition.ts';
import { TOPIC_CONFIGS } from '../../config/definitions/topic.ts';
import { assert, codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import {
  type Condition,
  type Entry,
  endOf,
  MAKE_ROOM,
  type MetadataStore,
} from '../../platform/stores/metadata-store.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { changeTooLarge } from '../controller.ts';
import type { MetadataRecord } from '../records.ts';
import { toStored } from '../stored-configs.ts';
import {
  damaged,
  formatChange,
  formatTail,
  Key,
  keyAt,
  type LogPosition,
  PART_BYTES,
  packRecords,
  parseChange,
  readParts,
  type SnapshotNote,
  unpackRecords,
  writeParts,
} from './layout.ts';

const MAX_CHANGE_BYTES = 64 * 1024 * 1024;
const CHANGES_PER_READ = 64;
/**
 * A read that finds a hole is repeated, since two snapshots may have overtaken it. After this many, the hole is real.
 */
const MAX_READINGS = 5;
/** About what a small change costs etcd in keys, history and pages. */
const CHANGE_OVERHEAD_BYTES = 2048;

/** What other brokers have stored since the last read. */
interface ReadResult {
  /** The records make a whole image, which replaces the reader's. */
  readonly isSnapshot: boolean;
  readonly records: readonly MetadataRecord[];
  readonly changeIds: readonly Uuid[];
  /** The keys under `state/`, as they were when the metadata log ended here. */
  readonly state: readonly Entry[];
}

/** The metadata log in etcd, which every broker reads and appends to. Reads and appends never overlap. */
export class EtcdMetadataLog {
  readonly #store: MetadataStore;
  #position: LogPosition = { offset: -1, lastId: ZERO_UUID };
  #snapshot: { text: string; note: SnapshotNote } | undefined;
  #revision = 0;
  #bytesSinceSnapshot = 0;

  constructor(store: MetadataStore) {
    this.#store = store;
  }

  get end(): { offset: number; epoch: number } {
    return { offset: this.#position.offset, epoch: 1 };
  }

  get position(): LogPosition {
    return this.#position;
  }

  /** Whether the metadata log has passed through a position. One older than etcd's oldest change is taken on trust. */
  async hasPassed({ offset, lastId }: LogPosition): Promise<boolean> {
    const end = this.#position;
    if (offset >= end.offset) return offset === end.offset && lastId === end.lastId;
    const { entries } = await this.#store.transact([], [{ get: keyAt(Key.log, offset) }]);
    const next = entries[0]?.[0];
    return !next || parseChange(next.value).previousId === lastId;
  }

  get bytesSinceSnapshot(): number {
    return this.#bytesSinceSnapshot;
  }

  /** Returns all that is new to this reader and was stored before the call. After an error the reader has not moved. */
  async read(): Promise<ReadResult> {
    for (let reading = 0; reading < MAX_READINGS; reading++) {
      const result = await this.#read().catch((error: unknown) => {
        if (/^KLAMM_(ETCD|METADATA)_/.test(codeOf(error) ?? '')) throw error;
        throw damaged(this.#store, `a value cannot be read (${messageOf(error)})`);
      });
      if (result) return result;
    }
    throw damaged(this.#store, 'some of its keys are missing');
  }

  async #read(): Promise<ReadResult | undefined> {
    const store = this.#store;
    let position = this.#position;
    let [isSnapshot, sizeBytes] = [false, 0];
    let bodies: Buffer[] = [];
    const changeIds: Uuid[] = [];
    for (;;) {
      const log = { get: keyAt(Key.log, position.offset), end: endOf(Key.log) };
      const { entries, revision } = await store.transact(
        [],
        [
          { get: Key.state, end: endOf(Key.state) },
          { get: Key.snapshot },
          { ...log, limit: position.offset < 0 ? 1 : CHANGES_PER_READ },
        ],
      );
      const [state = [], [snapshot] = [], changes = []] = entries;
      const tail = state.find(({ key }) => key === Key.tail)?.value.toString();
      if (!snapshot || tail === undefined) throw this.#replaced();
      const text = snapshot.value.toString();
      const note: SnapshotNote = JSON.parse(text);

      if (changes[0]?.key === log.get) {
        for (const { key, value } of changes) {
          const { id, previousId, partCount, body } = parseChange(value);
          if (key !== keyAt(Key.log, position.offset)) return undefined;
          if (previousId !== position.lastId) throw this.#replaced();
          const whole = partCount === 0 ? body : await readParts(store, { offset: position.offset, id, partCount });
          if (!whole) return undefined;
          bodies.push(whole);
          changeIds.push(id);
          sizeBytes += whole.length + CHANGE_OVERHEAD_BYTES;
          position = { offset: position.offset + 1, lastId: id };
        }
      } else if (position.offset < note.offset) {
        const whole = await readParts(store, note);
        if (!whole) return undefined;
        [isSnapshot, bodies, position, sizeBytes] = [true, [whole], note, 0];
      } else if (tail !== formatTail(position)) {
        if (Number.parseInt(tail, 10) > position.offset) return undefined;
        throw this.#replaced();
      }

      if (tail !== formatTail(position)) continue;
      const records = bodies.flatMap(unpackRecords);
      const isCovered = this.#snapshot && this.#snapshot.text !== text && !isSnapshot;
      this.#bytesSinceSnapshot = isCovered ? 0 : this.#bytesSinceSnapshot + sizeBytes;
      [this.#position, this.#snapshot, this.#revision] = [position, { text, note }, revision];
      return { isSnapshot, records, changeIds, state };
    }
  }

  #replaced(): KlammError {
    if (this.#position.offset < 0) return damaged(this.#store, 'its snapshot or its tail is missing');
    const advice = 'It was emptied, or restored from a backup. Stop every broker before that, and start them after.';
    return new KlammError(
      'KLAMM_METADATA_REPLACED',
      `${this.#store.name} no longer has what this broker has read. ${advice}`,
    );
  }

  /**
   * Stores all of the records or none. Returns false if the log has grown since the last read, or the guard has failed.
   * After KLAMM_ETCD_UNAVAILABLE a later read may still bring the change, unless it brings another first.
   */
  async append(id: Uuid, records: readonly MetadataRecord[], guard: Condition): Promise<boolean> {
    const { offset, lastId } = this.#position;
    assert(offset >= 0 && records.length > 0, 'a broker has read the metadata log, and has records to append');
    const bytes = packRecords(records);
    if (bytes.length > MAX_CHANGE_BYTES) throw changeTooLarge();
    await expectRoom(this.#store, records);
    const conditions: Condition[] = [[Key.tail, formatTail(this.#position)], guard];
    let value = formatChange(id, lastId, 0, bytes);
    if (bytes.length > PART_BYTES) {
      const parts = await writeParts(this.#store, conditions, { offset, id }, bytes);
      if (!parts) return false;
      value = formatChange(id, lastId, parts.partCount, Buffer.alloc(0));
    }
    const next = { offset: offset + 1, lastId: id };
    const { succeeded, revision } = await this.#store.transact(conditions, [
      { put: keyAt(Key.log, offset), value },
      { put: Key.tail, value: formatTail(next) },
    ]);
    if (!succeeded) return false;
    [this.#position, this.#revision] = [next, revision];
    this.#bytesSinceSnapshot += bytes.length + CHANGE_OVERHEAD_BYTES;
    return true;
  }

  /**
   * Stores the image as of the metadata log's present end, while reads and appends go on. The changes since the
   * previous snapshot stay, for brokers that lag a little. Gives the revision before which etcd's history is of no use.
   */
  async snapshot(id: Uuid, records: readonly MetadataRecord[], guard: Condition): Promise<number | undefined> {
    const [{ offset, lastId }, revision, previous] = [this.#position, this.#revision, this.#snapshot];
    if (!previous) return undefined;
    this.#bytesSinceSnapshot = 0;
    const conditions: Condition[] = [[Key.snapshot, previous.text], guard];
    const parts = await writeParts(this.#store, conditions, { offset, id }, packRecords(toStored(records)));
    if (!parts) return undefined;
    const note: SnapshotNote = { ...parts, lastId, revision };
    const { succeeded } = await this.#store.transact(conditions, [
      { put: Key.snapshot, value: JSON.stringify(note) },
      ...[Key.log, Key.parts].map((dir) => ({ delete: dir, end: keyAt(dir, previous.note.offset) })),
    ]);
    return succeeded ? previous.note.revision : undefined;
  }
}

// Once etcd reaches its quota it takes no writes: no broker can start, and no leader can be replaced. Only root may
// make room, so the last part of the quota is kept for the changes that a cluster cannot do without.

const MAX_USED_SHARE = 0.8;
/** Changes to leaders, brokers, deletions and access are never optional. */
const OPTIONAL_TYPES: ReadonlySet<MetadataRecord['type']> = new Set(['Topic', 'Partition', 'Config', 'ClientQuota']);

/** New topics and changes of configs or quotas can wait, except those that Klamm makes for itself. */
function canWait(records: readonly MetadataRecord[]): boolean {
  const isOwn = (record: MetadataRecord): boolean =>
    (record.type === 'Topic' && record.name.startsWith('__')) ||
    (record.type === 'Config' && isKlammConfig(record.name) && !TOPIC_CONFIGS.has(record.name));
  const isOptional = records.every((record) => OPTIONAL_TYPES.has(record.type) && !isOwn(record));
  return isOptional && records.some(({ type }) => type !== 'Partition');
}

/** Rejects with KLAMM_ETCD_NEARLY_FULL if the change would take room that is kept for others. */
async function expectRoom(store: MetadataStore, records: readonly MetadataRecord[]): Promise<void> {
  const usage = canWait(records) ? await store.usage?.() : undefined;
  if (!usage || usage.usedBytes < MAX_USED_SHARE * usage.quotaBytes) return;
  const state = `${store.name} has used ${usage.usedBytes} of its ${usage.quotaBytes} bytes`;
  const consequence = 'The rest is kept for brokers and elections, so new topics and changes of configs are rejected.';
  throw new KlammError('KLAMM_ETCD_NEARLY_FULL', `${state}. ${consequence} ${MAKE_ROOM}`);
}
