// What the clients have sent and been told, and the promises of docs/durability.md and docs/cluster.md about that.
import { buildBatch, type NewRecord } from '../../../src/record/build.ts';
import { readMarker } from '../../../src/record/control.ts';
import { type LogRecord, readRecords } from '../../../src/record/cursor.ts';
import { Attribute, hasValidChecksum, readHeader } from '../../../src/record/header.ts';
import type { Settings } from '../../support/broker-requests.ts';
import type { Broker, TopicPartition } from './cluster.ts';
import type { AgeModel } from './retention/ages.ts';
import type { Order } from './retention/erasures.ts';
import type { GroupsModel } from './retention/groups.ts';
import { MAX_CLOCK_SKEW_MS, RETENTION_CHECK_MS, type Topic } from './scenario.ts';
import type { World } from './world.ts';

const MARKER_BYTES = 78;
const MARKER = Symbol('marker');
export const KEY_COUNT = 8;
/** The header by which records are erased. */
export const CUSTOMER = 'customer';
export const CUSTOMER_COUNT = 7;
/** A tag has its record's id twice, so that a flipped bit cannot make it another's. */
export const TAG_START = '<tag ';
export const TAG = /^<tag (\w+-\d+) (\d+) \2>/;
/** A start that has moved is seen this soon. */
const NOTICED_WITHIN_MS = 500;
/** A follower's request for room can be under way for as long as a link stalls. */
const BUDGET_ASKS_WITHIN_MS = 7000;

export class Transaction {
  readonly name: string;
  /**
   * It is `open` until its producer asks to commit it, and `in doubt` from then until somebody sees how it has ended.
   */
  state: 'open' | 'in doubt' | 'committed' | 'aborted' = 'open';
  readonly #world: World;
  #witness = '';

  constructor(name: string, world: World) {
    this.name = name;
    this.#world = world;
  }

  /** All who see a transaction's end must see the same. */
  settle(outcome: 'committed' | 'aborted', witness: string) {
    if (outcome === this.state) return;
    if (this.state !== 'in doubt' && !(this.state === 'open' && outcome === 'aborted')) {
      this.#world.fail(
        `Transaction ${this.name} is ${outcome} for ${witness}, but it is ${this.state}${this.#witness}`,
      );
    }
    this.state = outcome;
    this.#witness = ` for ${witness}`;
  }
}

/** A record that a producer has made. Its header has its id, which is its place among those of its partition. */
export interface Sent extends NewRecord {
  id: number;
  /** The records of one writer keep their order. */
  writer: string;
  transaction: Transaction | undefined;
  /** Its share of its batch. */
  sizeBytes: number;
  isAcknowledged: boolean;
  customer: Buffer;
  /** It has no timestamp, in a batch that has some. */
  isAmidTimed: boolean;
  /** It has arrived at its leader between these times. */
  sentAtMs: number;
  arrivedByMs?: number;
  /** When it was last found on each broker's disk, and in the store. */
  seenAtMs?: Record<string, number>;
  /** As soon as anybody has been told. */
  offset: number | undefined;
}

/** Somebody has found that a record is gone. */
interface Absence {
  offset: number;
  wallMs: number;
  witness: string;
  /** The log starts after it. Otherwise it has left a gap. */
  isBelowStart: boolean;
}

type Reason = (record: Sent, absence: Absence, model: PartitionModel) => boolean;

const hasAged = (fromMs: number, { wallMs }: Absence, limitMs: unknown) =>
  Number(limitMs) >= 0 && wallMs + MAX_CLOCK_SKEW_MS >= fromMs + Number(limitMs);

/** A reason to move the log's start that waiting groups overrule. */
const onceRead =
  (reason: Reason): Reason =>
  (record, absence, model) => {
    const { isBelowStart, offset, wallMs } = absence;
    const isRead = model.groups?.mayHavePassed(offset, wallMs - NOTICED_WITHIN_MS, wallMs) ?? true;
    return isBelowStart && model.deletes && isRead && reason(record, absence, model);
  };

/** A record may be gone only for one of these. They are asked at the end of the run, when all outcomes are known. */
const REASONS_TO_DELETE: Record<string, Reason> = {
  DeleteRecords: (_, { offset, isBelowStart }, model) => isBelowStart && offset < model.requestedStartOffset,
  'retention.ms': onceRead(({ timestamp }, absence, { configs }) =>
    hasAged(timestamp, absence, configs['retention.ms']),
  ),
  'retention.bytes': onceRead((record, _, model) => {
    const limitBytes = Number(model.configs['retention.bytes'] ?? -1);
    return limitBytes >= 0 && model.mostBytesAfter(record) >= limitBytes;
  }),
  'an erasure': (record, { wallMs }, { orders }) =>
    orders.some((order) => order.givenAtMs <= wallMs && order.mayTake(record)),
  'the maximum age': (record, { wallMs }, { ages }) => ages?.mayHaveExpired(record, wallMs),
  'the budget': onceRead(
    (_, { wallMs }, { compacts, isTiered, nearlyFullAtMs }) =>
      !compacts && !isTiered && nearlyFullAtMs.some((atMs) => atMs <= wallMs && atMs > wallMs - BUDGET_ASKS_WITHIN_MS),
  ),
  'a later record of its key': (record, _, model) =>
    model.compacts &&
    model.sent.some((other) => other.key.equals(record.key) && mayCount(other) && !(other.offset <= record.offset)),
  'an abort': (record, _, { compacts }) => compacts && !counts(record),
  'delete.retention.ms': ({ value, sentAtMs }, absence, { compacts, configs, groups }) =>
    compacts &&
    value === null &&
    hasAged(sentAtMs, absence, configs['delete.retention.ms']) &&
    (groups?.mayHavePassed(absence.offset, sentAtMs, absence.wallMs) ?? true),
};

const WAITS_FOR_GROUPS = /retention|budget/;

/** Whether it has been in the log for a `read_committed` consumer. */
function counts({ transaction, offset, isAcknowledged }: Sent): boolean {
  return (offset !== undefined || isAcknowledged) && (!transaction || transaction.state === 'committed');
}

/** A write stays in doubt if its records were deleted before anybody saw them. */
const mayCount = ({ transaction }: Sent) => !transaction || ['committed', 'in doubt'].includes(transaction.state);

export class PartitionModel implements TopicPartition {
  readonly topic: string;
  readonly index: number;
  readonly name: string;
  readonly configs: Settings;
  readonly compacts: boolean;
  readonly deletes: boolean;
  readonly isTiered: boolean;
  /** An unclean election may lose records and give their offsets out again. */
  readonly isLossy: boolean;
  readonly traits: Topic['traits'];
  readonly sent: Sent[] = [];
  ages: AgeModel | undefined;
  groups: GroupsModel | undefined;
  readonly orders: Order[] = [];
  /** When a broker with a replica has been seen close to its budget. */
  readonly nearlyFullAtMs: number[] = [];
  /** The highest that a DeleteRecords has asked for, and that one has been acknowledged for. */
  requestedStartOffset = 0;
  promisedStartOffset = 0;
  /** The highest end that a client has been told of. */
  promisedEndOffset = 0;
  readonly #world: World;
  readonly #byOffset = new Map<number, Sent | typeof MARKER>();
  readonly #gaps = new Map<number, Absence>();
  readonly #starts: Absence[] = [];

  constructor(world: World, { name, configs, traits }: Topic, index: number) {
    const policy = String(configs['cleanup.policy'] ?? 'delete');
    this.#world = world;
    this.topic = name;
    this.index = index;
    this.name = `${name}-${index}`;
    this.configs = configs;
    this.traits = traits;
    this.compacts = policy.includes('compact');
    this.deletes = policy.includes('delete');
    this.isTiered = configs['remote.storage.enable'] === true;
    this.isLossy = configs['unclean.leader.election.enable'] === true;
  }

  /** Whether a batch that was stored may have left a broker's disk since. */
  get mayShed(): boolean {
    const hasRetention = ['retention.ms', 'retention.bytes'].some((name) => Number(this.configs[name]) >= 0);
    const isTrimmed = this.ages !== undefined || this.nearlyFullAtMs.length > 0 || this.requestedStartOffset > 0;
    return this.compacts || this.isTiered || hasRetention || isTrimmed;
  }

  /** Whether single records may have been taken out of its batches, at different times on each replica. */
  get mayBePurged(): boolean {
    return this.ages !== undefined || this.orders.length > 0;
  }

  /** Whether a purge may have removed the record by now, by itself or along with a later one of its key. */
  isPurgeable(record: Sent): boolean {
    this.ages?.look();
    const isDue = (each: Sent) =>
      this.ages?.mayHaveExpired(each, Infinity) || this.orders.some((order) => order.mayTake(each));
    const takesAlong = (other: Sent) =>
      other.key.equals(record.key) && !(other.offset <= record.offset) && isDue(other);
    return isDue(record) || (this.compacts && this.sent.some(takesAlong));
  }

  /** The bound of `compact,delete`, from the latest time among a record and those before it. */
  get longestKeptMs(): number {
    const { 'segment.ms': segmentMs = Infinity, 'retention.ms': retentionMs } = this.configs;
    const isBound = this.deletes && Number(retentionMs) >= 0 && !this.groups && !this.traits?.hasOddTimes;
    return isBound ? Number(segmentMs) + Number(retentionMs) + RETENTION_CHECK_MS : Infinity;
  }

  /** The highest start that any replica has been seen to have. */
  get startOffset(): number {
    return this.#starts.at(-1)?.offset ?? 0;
  }

  isKnown(offset: number): boolean {
    return this.#byOffset.has(offset);
  }

  hasGap(offset: number): boolean {
    return this.#gaps.has(offset);
  }

  recordAt(offset: number): Sent | undefined {
    const entry = this.#byOffset.get(offset);
    return entry === MARKER ? undefined : entry;
  }

  /** Call this as a fetch leaves. The result checks that it is served nothing that its broker had to hide by then. */
  checkerOfServed(broker: Broker) {
    const [askedAtMs, { process }] = [this.#world.clock.wallMs(), broker];
    const known = this.orders.filter((order) => order.isKnownTo(broker, askedAtMs) || order.completeAtMs <= askedAtMs);
    return (records: Sent[], witness: string) => {
      if (broker.process === process) this.ages?.checkServed(records, broker, askedAtMs, witness);
      for (const order of known) {
        // In a compacted topic, a record that goes for its header is served until the rewrite.
        const isHidden = (record: Sent) =>
          !this.compacts || order.namesKeyOf(record) || order.completeAtMs <= askedAtMs;
        const erased = records.find((record) => order.mustTake(record) && isHidden(record));
        if (erased)
          this.fail(`${witness} is served record ${erased.id} at ${erased.offset}, which ${order.id} has erased`);
      }
    };
  }

  fail(message: string) {
    this.#world.fail(`${this.name}: ${message}`);
  }

  /** Gives the records their ids, and builds their batch. */
  send(
    contents: NewRecord[],
    writer: string,
    transaction: Transaction | undefined,
    fields: Parameters<typeof buildBatch>[1],
  ) {
    const records = contents.map((content, at): Sent => {
      const id = this.sent.length + at;
      const headers = [{ name: 'id', value: Buffer.from(`${id}`) }];
      const [tag, customer] = [`${TAG_START}${this.name} ${id} ${id}>`, `c${id % CUSTOMER_COUNT}`].map((text) =>
        Buffer.from(text),
      );
      // A tombstone has no value to carry its tag.
      if (this.traits)
        headers.push({ name: CUSTOMER, value: customer }, ...(content.value ? [] : [{ name: 'tag', value: tag }]));
      const value = this.traits && content.value ? Buffer.concat([tag, content.value]) : content.value;
      const isAmidTimed = content.timestamp < 0 && contents.some(({ timestamp }) => timestamp >= 0);
      const facts = { id, writer, transaction, customer, isAmidTimed, sentAtMs: this.#world.clock.wallMs() };
      return { ...content, value, headers, ...facts, sizeBytes: 0, isAcknowledged: false, offset: undefined };
    });
    const batch = buildBatch(records, fields);
    for (const record of records) record.sizeBytes = batch.length / records.length;
    this.sent.push(...records);
    if (this.traits)
      this.#world.note(writer, `makes for ${this.name}: ${records.map((each) => this.#describe(each)).join(', ')}`);
    return { records, batch };
  }

  #describe({ id, key, value, customer, timestamp, sentAtMs, transaction }: Sent): string {
    const stamp = timestamp < 0 ? 'no timestamp' : `${timestamp - sentAtMs} ms ahead`;
    return `record ${id} (${[key, value ? 'value' : 'tombstone', customer, stamp, transaction?.name].filter(Boolean).join(' ')})`;
  }

  /** A retry that the broker knows only as a duplicate has no offset. */
  acknowledge(records: Sent[], baseOffset: number | undefined, witness: string) {
    for (const [at, record] of records.entries()) {
      if (!record.isAcknowledged) record.arrivedByMs = this.#world.clock.wallMs();
      record.isAcknowledged = true;
      if (baseOffset !== undefined) this.#place(record, baseOffset + at, witness);
    }
    if (baseOffset !== undefined) this.noteEnd(baseOffset + records.length);
  }

  noteEnd(offset: number) {
    if (!this.isLossy) this.promisedEndOffset = Math.max(this.promisedEndOffset, offset);
  }

  noteStart(offset: number, witness: string) {
    if (offset <= this.startOffset) return;
    this.ages?.look();
    this.#starts.push({ offset, wallMs: this.#world.clock.wallMs(), witness, isBelowStart: true });
  }

  /**
   * Takes committed batches that follow each other, as all there is from `fromOffset` to `toOffset` or to their end.
   * Gives their records from that offset on, each with the producer id of its batch, and their markers.
   */
  read(batches: Buffer[], fromOffset: number, witness: string, toOffset = fromOffset) {
    const entries: { offset: number; producerId: number; record?: Sent; commits?: boolean }[] = [];
    let [nextOffset, lastEpoch] = [fromOffset, -1];
    const skipTo = (offset: number) => {
      for (; nextOffset < offset && !this.#world.failure; nextOffset++) this.#noteGap(nextOffset, witness);
    };
    for (const batch of batches) {
      const { baseOffset, lastOffset, attributes, producerId, leaderEpoch } = readHeader(batch, 0);
      if (lastOffset < fromOffset) continue;
      // Where offsets may be given out again, only the leader epochs show records of two histories in one log.
      const isOneHistory = !this.isLossy || leaderEpoch >= lastEpoch;
      const isInOrder = (baseOffset >= nextOffset || nextOffset === fromOffset) && isOneHistory;
      if (!hasValidChecksum(batch) || !isInOrder) {
        this.fail(`${witness} has a batch at ${baseOffset} that is ${isInOrder ? 'corrupt' : 'out of order'}`);
        break;
      }
      lastEpoch = leaderEpoch;
      for (const found of readRecords(batch)) {
        const { offset } = found;
        if (offset < fromOffset) continue;
        skipTo(offset);
        nextOffset++;
        const record = attributes & Attribute.control ? undefined : this.#identify(found, witness);
        this.#place(record ?? MARKER, offset, witness);
        entries.push({ offset, producerId, record, commits: record ? undefined : readMarker(batch)?.commits });
      }
      skipTo(lastOffset + 1);
    }
    skipTo(toOffset);
    return { entries, nextOffset };
  }

  sentAs({ headers }: LogRecord): Sent | undefined {
    return this.sent[Number(headers[0]?.value?.toString())];
  }

  #identify(found: LogRecord, witness: string): Sent | undefined {
    const [{ offset, key, value, timestamp }, record] = [found, this.sentAs(found)];
    const isSame = record?.key.equals(key) && record.timestamp === timestamp;
    if (isSame && (value ? record.value?.equals(value) : record.value === null)) return record;
    this.fail(`${witness} has a record at ${offset} that nobody has sent`);
  }

  #place(entry: Sent | typeof MARKER, offset: number, witness: string) {
    if (this.isLossy) return;
    const describe = (each: Sent | typeof MARKER) =>
      each === MARKER ? 'a marker' : `record ${each.id} of ${each.writer}`;
    const known = this.#byOffset.get(offset) ?? entry;
    if (known !== entry)
      this.fail(`offset ${offset} had ${describe(known)}, and has ${describe(entry)} for ${witness}`);
    this.#byOffset.set(offset, entry);
    if (entry === MARKER) return;
    entry.offset ??= offset;
    if (entry.offset !== offset)
      this.fail(`${describe(entry)} was at ${entry.offset}, and is at ${offset} for ${witness}`);
  }

  #noteGap(offset: number, witness: string) {
    if (!this.compacts && !this.mayBePurged) this.fail(`offset ${offset} is missing for ${witness}`);
    if (this.#gaps.has(offset)) return;
    this.ages?.look();
    this.#gaps.set(offset, { offset, wallMs: this.#world.clock.wallMs(), witness, isBelowStart: false });
  }

  /** An upper bound. A marker can be written again after each failover, so every offset without a record counts. */
  mostBytesAfter(record: Sent): number {
    const later = this.sent.filter(({ offset }) => !(offset <= record.offset));
    const otherOffsets = this.promisedEndOffset - record.offset - later.filter(({ offset }) => offset >= 0).length;
    return later.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0) + Math.max(0, otherOffsets) * MARKER_BYTES;
  }

  /** The next committed record of the same key, if this one is committed too. */
  changeAfter(record: Sent): Sent | undefined {
    const later = this.sent.filter(
      (other) => other.key.equals(record.key) && counts(other) && other.offset > record.offset,
    );
    return counts(record) ? later.sort((a, b) => a.offset - b.offset)[0] : undefined;
  }

  /** Of all that a replica holds at one moment, the last record of each key must be the last that was committed. */
  checkLatestValues(held: Sent[], witness: string) {
    const latest = new Map(held.filter(counts).map((record) => [`${record.key}`, record]));
    for (const record of this.mayBePurged && !this.compacts ? [] : this.sent.filter(counts)) {
      const found = latest.get(`${record.key}`);
      if (found?.offset < record.offset) {
        this.fail(`${witness} has key ${record.key} as at ${found.offset}, and lacks its change at ${record.offset}`);
      }
    }
  }

  /** For the end of the run, after the whole log has been read. */
  checkHistory() {
    const lastOffsets = new Map<string, number>();
    for (const record of this.isLossy ? [] : this.sent) {
      const { id, writer, offset } = record;
      if (offset === undefined) {
        const mayBeGone = this.compacts || this.#starts.length > 0 || this.isPurgeable(record);
        if (record.isAcknowledged && !mayBeGone) this.fail(`record ${id} of ${writer} was acknowledged, and is lost`);
        continue;
      }
      if (offset < lastOffsets.get(writer))
        this.fail(`record ${id} of ${writer} is at ${offset}, before an earlier one`);
      lastOffsets.set(writer, offset);
      const start = this.#starts.find((each) => each.offset > offset);
      for (const absence of [this.#gaps.get(offset), start && { ...start, offset }]) {
        if (!absence) continue;
        const reason = Object.keys(REASONS_TO_DELETE).find((name) => REASONS_TO_DELETE[name](record, absence, this));
        if (reason)
          this.#world.count(`gone by ${reason}${this.groups && WAITS_FOR_GROUPS.test(reason) ? ', once read' : ''}`);
        else this.fail(`record ${id} at ${offset} is gone for ${absence.witness}, and nothing allows that`);
      }
    }
  }
}

/** The committed offset of one group for one partition. Each commit has a higher value than the one before. */
export class OffsetModel {
  readonly groupId: string;
  readonly #world: World;
  /** A plain commit is a transaction that is in doubt from the start. `mayComeLate` if a request for it was lost. */
  readonly commits: { transaction: Transaction; mayComeLate: boolean }[] = [];

  constructor(world: World, groupId: string) {
    this.#world = world;
    this.groupId = groupId;
  }

  /** For the only writer's own read, from a coordinator that is up to date. */
  check(value: number, witness: string) {
    const commit = this.commits[value];
    if (value >= 0 && !commit) this.#world.fail(`${this.groupId} has offset ${value}, which nobody has committed`);
    commit?.transaction.settle('committed', witness);
    const latest = this.commits.findLastIndex(({ transaction }) => transaction.state === 'committed');
    if (value < latest && !commit?.mayComeLate) {
      this.#world.fail(`${this.groupId} has committed offset ${latest}, and has ${value} for ${witness}`);
    }
  }
}
