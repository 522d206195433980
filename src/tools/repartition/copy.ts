import { valueIn } from '../../client/admin.ts';
import type { Cluster } from '../../client/cluster.ts';
import { type FetchedBatch, type Stretch, StretchReader } from '../../client/fetch.ts';
import { describeTopic, nameOf, offsetsAt, Position, partitionsOf } from '../../client/leaders.ts';
import { batchLimitOf, newProducer } from '../../client/producer.ts';
import { formatDuration } from '../../config/units.ts';
import { KlammError } from '../../platform/errors.ts';
import { BatchBuilder } from '../../record/build.ts';
import { codecOf } from '../../record/compression/codecs.ts';
import { openRecords, RecordCursor, timestampAt } from '../../record/cursor.ts';
import { type BatchHeader, isLegacy, readHeader } from '../../record/header.ts';
import { partitionForKey } from '../../record/partitioner.ts';
import { upgradeBatch } from '../../record/upgrade.ts';
import { type CopyIdentity, type CopyProgress, groupFor, type ProgressStore } from './progress.ts';
import { badTarget, type DescribedTopic } from './target.ts';
import { type Part, TargetWriter } from './writer.ts';

/** The next record of one partition. */
interface Head {
  readonly stretch: Stretch;
  header: BatchHeader;
  cursor: RecordCursor;
  offset: number;
  timestamp: number;
}

/** The cursor gets bytes of its own, since many cursors are open at once. */
function open(batch: FetchedBatch): Pick<Head, 'header' | 'cursor'> {
  const bytes = isLegacy(batch.header.magic) ? upgradeBatch(batch.bytes, batch.header) : batch.bytes;
  const header = readHeader(bytes, 0);
  const cursor = openRecords(bytes, header);
  return {
    header,
    cursor: cursor.bytes === bytes ? cursor : new RecordCursor(Buffer.from(cursor.bytes), 0, header.recordCount),
  };
}

function isBefore(a: Head, b: Head): boolean {
  return a.timestamp === b.timestamp ? a.stretch.partition < b.stretch.partition : a.timestamp < b.timestamp;
}

/**
 * Gives a topic's records with each partition in its order, and the oldest first between partitions. So a key that
 * moved when the topic grew keeps its order too, and retention finds the copy's old records together.
 */
class Merge {
  /** For each partition, the offset below which every record has been taken. */
  readonly positions: number[];
  /** The heads form a binary heap. */
  readonly #heads: Head[] = [];
  readonly #stretches: Stretch[];
  readonly #reader: StretchReader;

  private constructor(reader: StretchReader, topic: string, from: readonly number[], to: readonly number[]) {
    this.#reader = reader;
    this.positions = [...from];
    this.#stretches = from.map((offset, partition) => ({
      topic,
      partition,
      startOffset: offset,
      offset,
      endOffset: Math.max(offset, to[partition] ?? 0),
      batches: [],
    }));
  }

  static async open(
    reader: StretchReader,
    topic: string,
    from: readonly number[],
    to: readonly number[],
  ): Promise<Merge> {
    const merge = new Merge(reader, topic, from, to);
    for (const stretch of merge.#stretches) {
      const head = await merge.#load(stretch);
      if (head) merge.#heads.push(head);
    }
    merge.#heads.sort((a, b) => (isBefore(a, b) ? -1 : 1));
    return merge;
  }

  /** The next record, or undefined at the end. */
  get next(): Head | undefined {
    return this.#heads[0];
  }

  /** Takes `next`. It returns a promise only where a batch ends. */
  take(head: Head): Promise<void> | undefined {
    this.positions[head.stretch.partition] = head.offset + 1;
    if (!this.#step(head)) return this.#replaceTop(head.stretch);
    this.#sink(head);
    return undefined;
  }

  #step(head: Head): boolean {
    const { stretch, header, cursor } = head;
    while (cursor.next()) {
      head.offset = header.baseOffset + cursor.offsetDelta;
      if (head.offset >= stretch.endOffset) return false;
      if (head.offset < stretch.startOffset) continue;
      head.timestamp = timestampAt(cursor, header);
      return true;
    }
    return false;
  }

  async #load(stretch: Stretch): Promise<Head | undefined> {
    for (;;) {
      if (stretch.batches.length === 0) await this.#reader.fill(stretch, this.#stretches);
      const batch = stretch.batches.pop();
      if (!batch) break;
      const head = { stretch, ...open(batch), offset: -1, timestamp: -1 };
      if (this.#step(head)) return head;
    }
    this.positions[stretch.partition] = stretch.endOffset;
    return undefined;
  }

  async #replaceTop(stretch: Stretch): Promise<void> {
    const head = (await this.#load(stretch)) ?? this.#heads.pop();
    if (head && this.#heads.length > 0) this.#sink(head);
  }

  #sink(head: Head): void {
    const heads = this.#heads;
    let at = 0;
    for (let child = 1; child < heads.length; child = 2 * at + 1) {
      if (child + 1 < heads.length && isBefore(heads[child + 1] as Head, heads[child] as Head)) child++;
      if (!isBefore(heads[child] as Head, head)) break;
      heads[at] = heads[child] as Head;
      at = child;
    }
    heads[at] = head;
  }
}

const MAX_ROUND_BYTES = 8 * 1024 * 1024;
/** Records without a key go round the partitions in runs of this many offsets. A resumed run has to choose the same. */
const KEYLESS_RUN = 64;

export interface CopyEvents {
  tell(line: string): void;
  /** Reports each round: how many records it wrote, and how many of the source's offsets are done. */
  onRound(records: number, offsetsDone: number, offsetsInAll: number): void;
}

function sum(amounts: readonly number[]): number {
  return amounts.reduce((total, amount) => total + amount, 0);
}

/** Returns the progress of an earlier run between these two topics, or a fresh start if the target is empty. */
export async function findProgress(
  cluster: Cluster,
  progressStore: ProgressStore,
  { metadata: source }: DescribedTopic,
  { metadata: target }: DescribedTopic,
): Promise<CopyProgress | { targetEnds: number[] }> {
  // In this order, records that a running copy writes meanwhile are never seen without its progress.
  const targetEnds = await offsetsAt(cluster, partitionsOf(target), Position.latest);
  const stored = await progressStore.read();
  if (stored?.identity.targetId === target.topicId) {
    const isSame =
      stored.identity.source === source.name && stored.identity.sourceId === source.topicId && stored.from.length > 0;
    if (isSame && stored.targetEnds.length === target.partitions.length) return stored;
    if (isSame) throw badTarget(`${target.name} has got more partitions since the copy began. Copy into a new topic.`);
    throw badTarget(
      `${target.name} is a copy of another topic, named ${stored.identity.source}. Copy into a new topic.`,
    );
  }
  if (sum(await offsetsAt(cluster, partitionsOf(target), Position.earliest)) === sum(targetEnds)) return { targetEnds };
  throw badTarget(
    `${target.name} has records, and the group ${groupFor(target.name)} no progress that accounts for them. Copy into a new topic.`,
  );
}

/** Copies in rounds. The head of progress.ts says why each record arrives exactly once. */
export class TopicCopy {
  readonly #cluster: Cluster;
  readonly #progressStore: ProgressStore;
  readonly #identity: CopyIdentity;
  readonly #events: CopyEvents;
  readonly #reader: StretchReader;
  readonly #writer: TargetWriter;
  readonly #target: string;
  readonly #batchLimitBytes: number;
  #positions: readonly number[];

  private constructor(
    cluster: Cluster,
    progressStore: ProgressStore,
    target: DescribedTopic,
    progress: CopyProgress,
    events: CopyEvents,
  ) {
    this.#cluster = cluster;
    this.#progressStore = progressStore;
    this.#identity = progress.identity;
    this.#events = events;
    this.#target = target.metadata.name;
    this.#batchLimitBytes = batchLimitOf(target.configs);
    this.#positions = progress.from;
    this.#writer = new TargetWriter(cluster, this.#target, progress.identity, progress.targetEnds);
    this.#reader = new StretchReader(cluster, (partition, from, to) => {
      events.tell(
        `Warning: the offsets ${from} to ${to - 1} of ${nameOf(partition)} were deleted before they could be copied.`,
      );
    });
  }

  /** Finishes the round that an earlier run left in flight. The caller must have fenced that run. */
  static async resume(
    cluster: Cluster,
    progressStore: ProgressStore,
    source: DescribedTopic,
    target: DescribedTopic,
    events: CopyEvents,
  ): Promise<TopicCopy> {
    const found = await findProgress(cluster, progressStore, source, target);
    const { name, topicId } = source.metadata;
    if (!('identity' in found)) {
      const { producerId, producerEpoch } = await newProducer(cluster);
      const identity = {
        source: name,
        sourceId: topicId,
        targetId: target.metadata.topicId,
        producerId,
        producerEpoch,
      };
      return new TopicCopy(
        cluster,
        progressStore,
        target,
        { ...found, identity, savedAtMs: 0, from: [], to: [] },
        events,
      );
    }
    const pausedMs = cluster.clock.wallMs() - found.savedAtMs;
    if (
      valueIn(source.configs, 'cleanup.policy')?.includes('compact') &&
      pausedMs > Number(valueIn(source.configs, 'delete.retention.ms'))
    ) {
      events.tell(
        `Warning: the copy stood for ${formatDuration(pausedMs)}, longer than ${name} keeps tombstones. Keys deleted meanwhile may live on in ${target.metadata.name}.`,
      );
    }
    const copy = new TopicCopy(cluster, progressStore, target, found, events);
    if (sum(found.to) > sum(found.from)) await copy.#redo(found);
    return copy;
  }

  /** Copies what is committed now, or less once `mustStop` says so. Returns true if there was anything to copy. */
  async catchUp(mustStop: () => boolean): Promise<boolean> {
    const { starts, ends } = await this.#survey();
    const before = this.#positions;
    const shrunk = before.findIndex((offset, partition) => offset > (ends[partition] ?? 0));
    if (shrunk >= 0)
      throw badTarget(`${this.#identity.source}-${shrunk} has lost records that were copied. Copy into a new topic.`);
    this.#positions = starts.map((start, partition) => before[partition] ?? start);
    if (ends.every((end, partition) => end <= (this.#positions[partition] ?? 0))) return false;
    await this.#writer.expectUnchanged();
    const merge = await Merge.open(this.#reader, this.#identity.source, this.#positions, ends);
    while (merge.next && !mustStop()) {
      const parts = await this.#fill(merge, this.#batchLimitBytes, MAX_ROUND_BYTES);
      const round = { from: this.#positions, to: [...merge.positions], targetEnds: [...this.#writer.ends] };
      await this.#writer.write(parts, () => this.#progressStore.save(this.#identity, round));
      this.#positions = round.to;
      const doneOffsets = sum(round.to.map((offset, partition) => Math.max(0, offset - (starts[partition] ?? 0))));
      this.#events.onRound(sum(this.#writer.ends) - sum(round.targetEnds), doneOffsets, sum(ends) - sum(starts));
    }
    this.#positions = [...merge.positions];
    await this.save();
    return true;
  }

  /** Notes that no round is in flight. */
  async save(): Promise<void> {
    await this.#progressStore.save(this.#identity, {
      from: this.#positions,
      to: this.#positions,
      targetEnds: this.#writer.ends,
    });
  }

  /** Counts the source's offsets that are not copied, and those of them that wait behind an open transaction. */
  async remainder(): Promise<{ offsets: number; unstable: number }> {
    const { partitions, ends } = await this.#survey();
    const total = sum(await offsetsAt(this.#cluster, partitions, Position.latest));
    return { offsets: total - sum(this.#positions), unstable: total - sum(ends) };
  }

  async #survey() {
    const [cluster, { source, sourceId, targetId }] = [this.#cluster, this.#identity];
    const [from, to] = [await describeTopic(cluster, source), await describeTopic(cluster, this.#target)];
    if (from.topicId !== sourceId || to.topicId !== targetId || to.partitions.length !== this.#writer.ends.length) {
      throw new KlammError(
        'KLAMM_BAD_TARGET',
        `${source} or ${this.#target} was made anew, or ${this.#target} has grown. Copy into a new topic.`,
      );
    }
    const partitions = partitionsOf(from);
    const starts = await offsetsAt(cluster, partitions, Position.earliest);
    return { partitions, starts, ends: await offsetsAt(cluster, partitions, Position.latest, 'read_committed') };
  }

  /** Repeats a round for the partitions that did not get their batch. The cleaner may have removed records since. */
  async #redo(round: CopyProgress): Promise<void> {
    const written = await this.#writer.findWritten();
    const merge = await Merge.open(this.#reader, this.#identity.source, round.from, round.to);
    const parts = await this.#fill(merge, Infinity, Infinity);
    for (const partition of written) parts.delete(partition);
    await this.#writer.write(parts, () => this.#progressStore.save(this.#identity, round));
    this.#positions = round.to;
    await this.save();
    this.#events.onRound(sum([...parts.values()].map(({ builder }) => builder.count)), 0, 0);
  }

  /** Takes records until one does not fit its partition's batch. */
  async #fill(merge: Merge, batchLimitBytes: number, roundLimitBytes: number): Promise<Map<number, Part>> {
    const parts = new Map<number, Part>();
    for (let [head, roundBytes] = [merge.next, 0]; head && roundBytes < roundLimitBytes; head = merge.next) {
      const { cursor, header, timestamp } = head;
      const partition = this.#partitionFor(head);
      const part = parts.get(partition) ?? { builder: new BatchBuilder(), codec: 'none' };
      if (part.builder.count === 0) parts.set(partition, part);
      if (!part.builder.hasRoomFor(cursor, batchLimitBytes)) break;
      part.builder.add(cursor, timestamp);
      if (part.codec === 'none') part.codec = codecOf(header.attributes);
      roundBytes += cursor.bodyBytes;
      const loading = merge.take(head);
      if (loading) await loading;
    }
    return parts;
  }

  #partitionFor({ cursor: { bytes, keyAt, keyBytes }, stretch, offset }: Head): number {
    const count = this.#writer.ends.length;
    if (keyBytes >= 0) return partitionForKey(bytes.subarray(keyAt, keyAt + keyBytes), count);
    return (stretch.partition + Math.floor(offset / KEYLESS_RUN)) % count;
  }
}
