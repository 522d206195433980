// Decides what a restore writes, and reads only as much of the records as that takes.

import { isUtf8 } from 'node:buffer';
import { formatTime } from '../../config/units.ts';
import { applyBatch, type Fold } from '../../coordinator/runtime/fold.ts';
import type { CoordinatorRecord } from '../../coordinator/runtime/shard-log.ts';
import { SHARE_STATE_TOPIC } from '../../coordinator/share/records.ts';
import { transactionLevel } from '../../coordinator/transaction/transaction.ts';
import type { ErasureOrder } from '../../metadata/erasure-orders.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { cannotRestore } from '../../node/new-directories.ts';
import { groupBy, inNameOrder, maxOf } from '../../platform/lists.ts';
import type { StoredObject } from '../../platform/stores/object-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { erasureOf } from '../../replication/erasure/replica-eraser.ts';
import { counted, listed } from '../../reports/words.ts';
import type { PurgeRule } from '../../storage/cleaner/purge-filter.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { findMissing, type Series } from '../format/catalog.ts';
import { type Contents, contentsOf, type TopicCopy } from '../format/contents.ts';
import { keyOf, type MaxAges, maxAgesOf, type PartitionCopy } from '../format/manifest.ts';
import { ChunkReader } from '../format/store.ts';
import { chunksOf, type IsInTime, type PartitionPlan, previewLog } from './batches.ts';
import {
  type GroupHistory,
  markersInTime,
  OffsetHistory,
  type Position,
  readableRecord,
  ShareHistory,
  TransactionHistory,
} from './coordinators.ts';
import { MAX_REPORTED_KEYS, rewrittenKeys, stopAt } from './moment.ts';

const OFFSETS = '__consumer_offsets';
const TRANSACTIONS = '__transaction_state';
/** The cluster may have gone on after the backup, and clients that have seen a higher epoch would distrust the leader. */
const SKIPPED_LEADER_EPOCHS = 10_000;
const MAX_LISTED = 10;

export interface LogPlan extends PartitionPlan {
  /** What must not come back. */
  readonly rule: PurgeRule;
  /** A coordinator's log ends with these. */
  readonly corrections: readonly CoordinatorRecord[];
}

export interface TopicPlan {
  readonly name: string;
  readonly id: Uuid;
  /** The backup that has its configs. */
  readonly source: Contents;
  readonly logs: readonly LogPlan[];
}

export interface RewrittenKeys {
  readonly topic: string;
  readonly partition: number;
  /** A key that is not UTF-8 text is given as `0x` and its bytes. */
  readonly keys: readonly string[];
}

export interface RestorePlan {
  readonly contents: Contents;
  readonly topics: readonly TopicPlan[];
  readonly maxAges: MaxAges;
  readonly isInTime: IsInTime;
  readonly rewritten: readonly RewrittenKeys[];
  /** What the moment had, and the backups do not. */
  readonly losses: readonly string[];
}

export interface Wanted {
  /** An empty list means all. */
  readonly topics: readonly string[];
  readonly toTimeMs: number | undefined;
  /** Orders to erase that the store has lost. */
  readonly skippedOrderIds: readonly string[];
  readonly nowMs: number;
}

/** Gives the first backup that reaches the moment, and the one before it. */
async function backupsAround(
  { backups, manifests }: Series,
  timeMs: number | undefined,
): Promise<[Contents, Contents?]> {
  let later = await backups.readManifest(manifests.at(-1) as StoredObject);
  if (timeMs === undefined) return [contentsOf(later)];
  if (timeMs > later.cutMs) {
    const cut = new Date(later.cutMs).toISOString();
    throw cannotRestore(`Backup ${later.id} ends at ${cut}, before that time. Take another, or leave out --to-time.`);
  }
  for (const object of manifests.slice(0, -1).reverse()) {
    const earlier = await backups.readManifest(object);
    if (earlier.cutMs < timeMs) return [contentsOf(later), contentsOf(earlier)];
    later = earlier;
  }
  return [contentsOf(later)];
}

export async function planRestore(series: Series, wanted: Wanted): Promise<RestorePlan> {
  const { backups } = series;
  const [contents, earlier] = await backupsAround(series, wanted.toTimeMs);
  const { skippedOrderIds } = wanted;
  const orders = await backups.readOrders(skippedOrderIds);
  for (const id of skippedOrderIds) {
    if (!(await backups.hasSoundOrder(id))) continue;
    throw cannotRestore(`The order ${id} is whole in the store, and --skip-erasure is only for one that is not.`);
  }
  const maxAges =
    (await backups.readMaxAges()) ?? maxAgesOf({ ...earlier?.manifest.policies, ...contents.manifest.policies });
  const plan = await new Planner(new ChunkReader(backups), wanted, { contents, earlier, orders, maxAges }).plan();
  const chunks = plan.topics.flatMap(({ logs }) => logs.flatMap(chunksOf));
  const [fault] = (await findMissing(backups))({
    chunks,
    orderIds: contents.manifest.orderIds.filter((id) => !skippedOrderIds.includes(id)),
  });
  if (fault) throw fault;
  const skipped = skippedOrderIds.map((id) => `The records that order ${id} had erased may be back. Erase them again.`);
  return { ...plan, losses: [...plan.losses, ...skipped] };
}

interface Sources extends Pick<RestorePlan, 'contents' | 'maxAges'> {
  readonly earlier: Contents | undefined;
  readonly orders: readonly ErasureOrder[];
}

const textOf = (key: Buffer): string => (isUtf8(key) ? key.toString() : `0x${key.toString('hex')}`);
const groupsIn = (positions: readonly Pick<Position, 'groupId'>[]): string =>
  listed([...new Set(positions.map(({ groupId }) => JSON.stringify(groupId)))], MAX_LISTED);

class Planner {
  readonly #reader: ChunkReader;
  readonly #wanted: Wanted;
  readonly #sources: Sources;
  readonly #timeMs: number;
  /** By `keyOf`. */
  readonly #earlierCopies: ReadonlyMap<string, PartitionCopy>;
  readonly #readOffsets = new Map<string, number[]>();
  readonly #losses: string[] = [];
  readonly #rewritten: RewrittenKeys[] = [];
  #isInTime: IsInTime = () => true;
  /** By the partition's name. */
  #committedIds = new Map<string, { producerId: number }[]>();

  constructor(reader: ChunkReader, wanted: Wanted, sources: Sources) {
    this.#reader = reader;
    this.#wanted = wanted;
    this.#sources = sources;
    // The cut itself is exact, whatever the records are stamped with.
    this.#timeMs = (wanted.toTimeMs === sources.contents.manifest.cutMs ? undefined : wanted.toTimeMs) ?? Infinity;
    this.#earlierCopies = new Map(this.#earlier?.manifest.partitions.map((copy) => [keyOf(copy), copy]));
  }

  get #earlier(): Contents | undefined {
    return this.#timeMs < Infinity ? this.#sources.earlier : undefined;
  }

  /** Transactions come first, since they decide groups' offsets, and then groups, since they show what had arrived. */
  async plan(): Promise<RestorePlan> {
    const { contents, maxAges } = this.#sources;
    const { image } = contents;
    const { nowMs } = this.#wanted;
    this.#expectTopics();
    const copiesOf = (topic: string) => contents.topics.find(({ name }) => name === topic)?.partitions ?? [];

    const transactions: [PartitionPlan, TransactionHistory][] = [];
    for (const copy of copiesOf(TRANSACTIONS)) {
      const plan = this.#whole(TRANSACTIONS, copy);
      transactions.push([plan, await this.#fold(plan, new TransactionHistory(this.#timeMs))]);
    }
    const histories = transactions.map(([, history]) => history);
    this.#isInTime = markersInTime(histories, this.#timeMs);
    const prepared = histories.flatMap((history) => history.prepared);
    const unmarked = prepared.flatMap(({ producerId, partitions }) =>
      [...partitions].map((name) => ({ name, producerId })),
    );
    this.#committedIds = groupBy(unmarked, ({ name }) => name);

    const groups = [
      ...(await this.#planGroups(OFFSETS, copiesOf(OFFSETS), () => new OffsetHistory())),
      ...(await this.#planGroups(SHARE_STATE_TOPIC, copiesOf(SHARE_STATE_TOPIC), () => new ShareHistory())),
    ];
    const topics = await this.#planTopics();

    const [byName, byId] = [
      new Map(topics.map((each) => [each.name, each])),
      new Map(topics.map((each) => [each.id, each])),
    ];
    const endOf = ({ topic = '', topicId, partition }: Position): number =>
      (topicId === undefined ? byName.get(topic) : byId.get(topicId))?.logs[partition]?.endOffset ?? Infinity;
    const internal = [
      ...transactions.map(([plan, history]) =>
        this.#logPlan(plan, history.corrections(transactionLevel(image), nowMs)),
      ),
      ...groups.map(([plan, history]) => this.#logPlan(plan, history.corrections(endOf, image.level, nowMs))),
    ];
    for (const [name, logs] of groupBy(internal, ({ topic }) => topic))
      topics.push({ name, id: (logs[0] as LogPlan).topicId, source: contents, logs });
    const found = { isInTime: this.#isInTime, rewritten: this.#rewritten, losses: this.#losses };
    return { contents, topics: topics.sort(inNameOrder), maxAges, ...found };
  }

  #isWanted = ({ name }: TopicCopy): boolean =>
    !isInternalTopic(name) && (this.#wanted.topics.length === 0 || this.#wanted.topics.includes(name));

  #expectTopics(): void {
    const { contents } = this.#sources;
    const all = [...contents.topics, ...(this.#earlier?.topics ?? [])].map(({ name }) => name);
    const unknown = this.#wanted.topics.find((name) => !all.includes(name));
    if (unknown === undefined) return;
    const known = listed(
      [...new Set(all)].filter((name) => !isInternalTopic(name)),
      2 * MAX_LISTED,
    );
    throw cannotRestore(`Backup ${contents.manifest.id} has no topic ${unknown}. It has ${known || 'none'}.`);
  }

  #whole(topic: string, copy: PartitionCopy): PartitionPlan {
    const ordered = maxOf(
      this.#sources.orders,
      ({ ends }) => ends.get(copy.topicId)?.[copy.partition]?.leaderEpoch ?? 0,
    );
    const committed = this.#committedIds.get(dirNameOf({ topic, partition: copy.partition })) ?? [];
    const committedIds = new Set(committed.map(({ producerId }) => producerId));
    return { ...copy, topic, leaderEpoch: Math.max(copy.leaderEpoch, ordered) + SKIPPED_LEADER_EPOCHS, committedIds };
  }

  /** An earlier backup does not know how its open transactions have ended. */
  #asItWas(topic: string, copy: PartitionCopy): PartitionPlan {
    return { ...this.#whole(topic, copy), committedIds: new Set() };
  }

  async #fold<F extends Fold>(plan: PartitionPlan, fold: F): Promise<F> {
    await previewLog(this.#reader, plan, this.#isInTime, (bytes, header) => applyBatch(fold, bytes, header));
    return fold;
  }

  /** Records that have been deleted since the earlier backup are taken from that one. */
  async #atMoment(topic: string, copy: PartitionCopy): Promise<PartitionPlan> {
    let whole = this.#whole(topic, copy);
    if (this.#timeMs === Infinity) return whole;
    const earlier = this.#earlierCopies.get(keyOf(copy));
    const { startOffset, endOffset, chunks, partition } = copy;
    const joins = earlier && earlier.endOffset >= startOffset && copy.cleanedOffset <= startOffset;
    if (joins && earlier.startOffset < startOffset) {
      const joint = chunks[0]?.baseOffset ?? startOffset;
      const front = earlier.chunks.filter(({ baseOffset }) => baseOffset < joint);
      const all = [...front.map((chunk) => ({ ...chunk, endOffset: Math.min(chunk.endOffset, joint) })), ...chunks];
      whole = { ...whole, startOffset: earlier.startOffset, chunks: all };
    }
    const shown = [
      ...(this.#readOffsets.get(keyOf(copy)) ?? []),
      ...(this.#readOffsets.get(dirNameOf({ topic, partition })) ?? []),
      ...chunks.flatMap((chunk) => (chunk.cutMs <= this.#timeMs ? chunk.endOffset : [])),
      earlier?.endOffset ?? 0,
    ];
    const arrivedOffset = maxOf(shown, (offset) => (offset <= endOffset ? offset : 0));
    const plan = await stopAt(this.#reader, whole, arrivedOffset, { timeMs: this.#timeMs, isInTime: this.#isInTime });
    if (!earlier && startOffset > 0 && plan.endOffset === startOffset && !isInternalTopic(topic))
      this.#losses.push(
        `${topic}-${partition}: any records of that time lay below offset ${startOffset}, and no backup has those.`,
      );
    if (!earlier || plan.startOffset <= earlier.startOffset) return plan;
    const takesEarlier = plan.endOffset === plan.startOffset && earlier.endOffset > earlier.startOffset;
    const from = takesEarlier ? earlier.endOffset : earlier.startOffset;
    if (!isInternalTopic(topic) && from < startOffset) {
      const cause = `were deleted before backup ${this.#sources.contents.manifest.id}, and are not restored`;
      this.#losses.push(`${topic}-${partition}: offsets ${from} to ${startOffset - 1} ${cause}.`);
    }
    return takesEarlier ? { ...this.#asItWas(topic, earlier), leaderEpoch: plan.leaderEpoch } : plan;
  }

  async #planGroups<H extends GroupHistory<H>>(topic: string, copies: readonly PartitionCopy[], create: () => H) {
    const all: [PartitionPlan, H][] = [];
    for (const copy of copies) {
      const plan = await this.#atMoment(topic, copy);
      const history = await this.#fold(plan, create());
      const earlier = this.#earlierCopies.get(keyOf(copy));
      const isCompacted = plan.cleanedOffset > plan.endOffset;
      if (earlier && (isCompacted || plan.startOffset > earlier.startOffset)) {
        const filled = history.fillFrom(await this.#fold(this.#asItWas(topic, earlier), create()));
        const where = `where they were at ${formatTime(this.#earlier?.manifest.cutMs ?? 0)}`;
        if (filled.length > 0)
          this.#losses.push(`Compaction has taken later offsets, so ${groupsIn(filled)} are ${where}.`);
      }
      if (isCompacted && history instanceof OffsetHistory) await this.#reportLostOffsets(plan, history);
      for (const { topic = '', topicId, partition, offset } of history.positions()) {
        const key = topicId === undefined ? dirNameOf({ topic, partition }) : keyOf({ topicId, partition });
        const offsets = this.#readOffsets.get(key) ?? [];
        this.#readOffsets.set(key, offsets);
        offsets.push(offset);
      }
      all.push([plan, history]);
    }
    return all;
  }

  async #reportLostOffsets(plan: PartitionPlan, history: OffsetHistory): Promise<void> {
    const lost = (await rewrittenKeys(this.#reader, plan, this.#ruleOf(plan))).flatMap((bytes) => {
      const record = readableRecord(bytes, null);
      if (record?.kind !== 'offset') return [];
      const { group: groupId, topic, partition } = record.key;
      return history.has(groupId, topic, partition) ? [] : { groupId };
    });
    if (lost.length === 0) return;
    const advice = 'Set them with klamm consumer-groups --reset-offsets before the consumers start.';
    this.#losses.push(`Compaction has taken any offsets that ${groupsIn(lost)} had then. ${advice}`);
  }

  async #planTopics(): Promise<TopicPlan[]> {
    const [{ contents }, earlier] = [this.#sources, this.#earlier];
    const topics = new Map<string, TopicPlan>();
    for (const { name, id, partitions } of contents.topics.filter(this.#isWanted)) {
      const logs: LogPlan[] = [];
      for (const copy of partitions) logs.push(this.#logPlan(await this.#atMoment(name, copy)));
      topics.set(name, { name, id, source: contents, logs });
    }
    // A topic that has been deleted since is often the reason for the restore.
    for (const { name, id, partitions } of earlier?.topics.filter(this.#isWanted) ?? []) {
      const successor = topics.get(name);
      if (!earlier || successor?.id === id || successor?.logs.some(({ endOffset }) => endOffset > 0)) continue;
      const logs = partitions.map((copy) => this.#logPlan(this.#asItWas(name, copy)));
      topics.set(name, { name, id, source: earlier, logs });
      const state = `as it was at ${formatTime(earlier.manifest.cutMs)}`;
      this.#losses.push(`${name} was deleted before backup ${contents.manifest.id}, and is restored ${state}.`);
    }
    for (const { logs } of topics.values()) for (const log of logs) await this.#reportRewritten(log);
    return [...topics.values()];
  }

  async #reportRewritten(log: LogPlan): Promise<void> {
    const { topic, partition, endOffset, cleanedOffset } = log;
    if (this.#timeMs === Infinity || cleanedOffset <= endOffset) return;
    const keys = (await rewrittenKeys(this.#reader, log, log.rule)).map(textOf);
    this.#rewritten.push({ topic, partition, keys });
    const count = `${keys.length === MAX_REPORTED_KEYS ? 'at least ' : ''}${counted(keys.length, 'key')}`;
    const named = keys.length > 0 ? `${count} written later (${listed(keys, MAX_LISTED)}), and of ` : '';
    const lost = `the values at that time of ${named}any key deleted later`;
    this.#losses.push(`${topic}-${partition} has been compacted since, and may lack ${lost}.`);
  }

  #ruleOf({ topicId, partition, chunks }: PartitionPlan): PurgeRule {
    const { orders, maxAges } = this.#sources;
    const erasures = orders.flatMap((order) => {
      const end = order.ends.get(topicId)?.[partition];
      return end ? erasureOf(order, end) : [];
    });
    const ageMs = maxAges[topicId];
    if (ageMs === undefined) return { belowOffset: 0, erasures };
    const stampedBeforeMs = this.#wanted.nowMs - ageMs;
    const arrivedBelowOffset = maxOf(chunks, ({ cutMs, endOffset }) => (cutMs < stampedBeforeMs ? endOffset : 0));
    return { belowOffset: 0, erasures, expiry: { stampedBeforeMs, arrivedBelowOffset } };
  }

  #logPlan(plan: PartitionPlan, corrections: readonly CoordinatorRecord[] = []): LogPlan {
    return { ...plan, rule: this.#ruleOf(plan), corrections };
  }
}
