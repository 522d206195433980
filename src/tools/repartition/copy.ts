import { BatchBuilder } from '../../client/batch-builder.ts';
import type { Cluster } from '../../client/cluster.ts';
import { valueIn } from '../../client/configs.ts';
import { describeTopic, nameOf, partitionsOf } from '../../client/leaders.ts';
import { offsetsAt, Position } from '../../client/offsets.ts';
import { batchLimitOf, newProducer } from '../../client/produce.ts';
import { StretchReader } from '../../client/stretches.ts';
import { formatDuration } from '../../config/units.ts';
import { KlammError } from '../../platform/errors.ts';
import { codecOf } from '../../record/compression/codecs.ts';
import { partitionForKey } from '../../record/partitioner.ts';
import { groupFor, type Identity, type Journal, type Progress } from './journal.ts';
import { type Head, Merge } from './merge.ts';
import { type Topic, unfit } from './target.ts';
import { type Part, TargetWriter } from './writer.ts';

const MAX_ROUND_BYTES = 8 * 1024 * 1024;
/** Records without a key go round the partitions in runs of this many offsets. A resumed run has to choose the same. */
const KEYLESS_RUN = 64;

export interface CopyEvents {
  tell(line: string): void;
  /** After each round, with the records that it wrote, and offsets of the source. */
  onRound(records: number, offsetsDone: number, offsetsInAll: number): void;
}

function sum(amounts: readonly number[]): number {
  return amounts.reduce((total, amount) => total + amount, 0);
}

/** The progress of an earlier run if it is about these two topics, or else a start if the target is empty. */
export async function findProgress(
  cluster: Cluster,
  journal: Journal,
  { metadata: source }: Topic,
  { metadata: target }: Topic,
): Promise<Progress | { targetEnds: number[] }> {
  // In this order, records that a running copy writes meanwhile are never seen without its progress.
  const targetEnds = await offsetsAt(cluster, partitionsOf(target), Position.latest);
  const stored = await journal.read();
  if (stored?.identity.targetId === target.topicId) {
    const isSame =
      stored.identity.source === source.name && stored.identity.sourceId === source.topicId && stored.from.length > 0;
    if (isSame && stored.targetEnds.length === target.partitions.length) return stored;
    if (isSame) throw unfit(`${target.name} has got more partitions since the copy began. Copy into a new topic.`);
    throw unfit(`${target.name} is a copy of another topic, named ${stored.identity.source}. Copy into a new topic.`);
  }
  if (sum(await offsetsAt(cluster, partitionsOf(target), Position.earliest)) === sum(targetEnds)) return { targetEnds };
  throw unfit(
    `${target.name} has records, and the group ${groupFor(target.name)} no progress that accounts for them. Copy into a new topic.`,
  );
}

/** Copies in rounds: see the journal for why each record arrives once. */
export class Copy {
  readonly #cluster: Cluster;
  readonly #journal: Journal;
  readonly #identity: Identity;
  readonly #events: CopyEvents;
  readonly #reader: StretchReader;
  readonly #writer: TargetWriter;
  readonly #target: string;
  readonly #batchLimitBytes: number;
  #positions: readonly number[];

  private constructor(cluster: Cluster, journal: Journal, target: Topic, progress: Progress, events: CopyEvents) {
    this.#cluster = cluster;
    this.#journal = journal;
    this.#identity = progress.identity;
    this.#events = events;
    this.#target = target.metadata.name;
    this.#batchLimitBytes = batchLimitOf(target.settings);
    this.#positions = progress.from;
    this.#writer = new TargetWriter(cluster, this.#target, progress.identity, progress.targetEnds);
    this.#reader = new StretchReader(cluster, (partition, from, to) => {
      events.tell(
        `Warning: the offsets ${from} to ${to - 1} of ${nameOf(partition)} were deleted before they could be copied.`,
      );
    });
  }

  /** The journal has been taken. This finishes the round that an earlier run left in flight. */
  static async resume(
    cluster: Cluster,
    journal: Journal,
    source: Topic,
    target: Topic,
    events: CopyEvents,
  ): Promise<Copy> {
    const found = await findProgress(cluster, journal, source, target);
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
      return new Copy(cluster, journal, target, { ...found, identity, savedAtMs: 0, from: [], to: [] }, events);
    }
    const pausedMs = cluster.clock.wallMs() - found.savedAtMs;
    if (
      valueIn(source.settings, 'cleanup.policy')?.includes('compact') &&
      pausedMs > Number(valueIn(source.settings, 'delete.retention.ms'))
    ) {
      events.tell(
        `Warning: the copy stood for ${formatDuration(pausedMs)}, longer than ${name} keeps tombstones. Keys deleted meanwhile may live on in ${target.metadata.name}.`,
      );
    }
    const copy = new Copy(cluster, journal, target, found, events);
    if (sum(found.to) > sum(found.from)) await copy.#redo(found);
    return copy;
  }

  /** Copies what is committed now, or less once `mustStop` says so. True if there was anything. */
  async catchUp(mustStop: () => boolean): Promise<boolean> {
    const { starts, ends } = await this.#survey();
    const before = this.#positions;
    const shrunk = before.findIndex((offset, partition) => offset > (ends[partition] ?? 0));
    if (shrunk >= 0)
      throw unfit(`${this.#identity.source}-${shrunk} has lost records that were copied. Copy into a new topic.`);
    this.#positions = starts.map((start, partition) => before[partition] ?? start);
    if (ends.every((end, partition) => end <= (this.#positions[partition] ?? 0))) return false;
    await this.#writer.expectUnchanged();
    const merge = await Merge.open(this.#reader, this.#identity.source, this.#positions, ends);
    while (merge.next && !mustStop()) {
      const parts = await this.#fill(merge, this.#batchLimitBytes, MAX_ROUND_BYTES);
      const round = { from: this.#positions, to: [...merge.positions], targetEnds: [...this.#writer.ends] };
      await this.#writer.write(parts, () => this.#journal.save(this.#identity, round));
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
    await this.#journal.save(this.#identity, {
      from: this.#positions,
      to: this.#positions,
      targetEnds: this.#writer.ends,
    });
  }

  /** Offsets of the source that are not copied, and how many of those wait behind an open transaction. */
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

  /** The same offsets again, for the partitions that did not get theirs. The cleaner may have thinned them since. */
  async #redo(round: Progress): Promise<void> {
    const written = await this.#writer.findWritten();
    const merge = await Merge.open(this.#reader, this.#identity.source, round.from, round.to);
    const parts = await this.#fill(merge, Infinity, Infinity);
    for (const partition of written) parts.delete(partition);
    await this.#writer.write(parts, () => this.#journal.save(this.#identity, round));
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
