import { type Cluster, isRejection } from '../../client/cluster.ts';
import { batchesIn, fetchFrom } from '../../client/fetch.ts';
import { allResponded, nameOf, offsetsAt, Position, type TopicPartition } from '../../client/leaders.ts';
import { sendBatches, sequenced } from '../../client/producer.ts';
import { KlammError } from '../../platform/errors.ts';
import type { BatchBuilder } from '../../record/build.ts';
import type { Codec } from '../../record/header.ts';
import type { CopyIdentity } from './progress.ts';
import { alterCommand, badTarget } from './target.ts';

/** One target partition's share of a round. */
export interface Part {
  readonly builder: BatchBuilder;
  codec: Codec;
}

/**
 * The target's only writer. Every run has the same producer id, and a batch's sequence is the offset that it has to
 * get. So the broker itself turns away a batch that a dead or fenced run still had on its way, or takes it as ours.
 */
export class TargetWriter {
  /** The end offset of each partition. */
  readonly ends: number[];
  readonly #cluster: Cluster;
  readonly #topic: string;
  readonly #identity: CopyIdentity;

  constructor(cluster: Cluster, topic: string, identity: CopyIdentity, ends: readonly number[]) {
    this.#cluster = cluster;
    this.#topic = topic;
    this.#identity = identity;
    this.ends = [...ends];
  }

  /** Returns the partitions that have got their batch of the round in flight. It throws if they hold anything else. */
  async findWritten(partitions: readonly number[] = [...this.ends.keys()]): Promise<Set<number>> {
    const written = new Set<number>();
    for (const { offset, endOffset, ...partition } of await this.#grown(partitions)) {
      const [startOffset = 0] = await offsetsAt(this.#cluster, [partition], Position.earliest);
      if (endOffset < offset) throw this.#disturbed(partition);
      // If retention has taken the batch already, there is nothing to look at.
      if (startOffset < endOffset) await this.#expectOwnBatch(partition, Math.max(offset, startOffset), endOffset);
      this.ends[partition.partition] = endOffset;
      written.add(partition.partition);
    }
    return written;
  }

  async expectUnchanged(): Promise<void> {
    const [changed] = await this.#grown([...this.ends.keys()]);
    if (changed) throw this.#disturbed(changed);
  }

  /** `announce` stores the round, and fails in a run that has been fenced. It is called before every attempt. */
  async write(parts: ReadonlyMap<number, Part>, announce: () => Promise<void>): Promise<void> {
    let left = [...parts].map(([partition, { builder, codec }]) => {
      const recordsBefore = this.ends[partition] ?? 0;
      return {
        topic: this.#topic,
        partition,
        recordsBefore,
        count: builder.count,
        bytes: builder.build({ codec, ...sequenced(this.#identity, recordsBefore) }),
      };
    });
    await this.#cluster.retrying(async (failures) => {
      // A broker forgets a producer whose timestamps are old, so it cannot be trusted to notice a repeat.
      const written = failures > 0 ? await this.findWritten(left.map(({ partition }) => partition)) : undefined;
      left = left.filter(({ partition }) => !written?.has(partition));
      await announce();
      const outcomes = await sendBatches(this.#cluster, left, { acks: -1, maxRetries: 0 });
      left = left.filter((batch) => outcomes.get(batch) instanceof KlammError);
      for (const [batch, outcome] of outcomes) {
        if (outcome instanceof KlammError) continue;
        if (outcome.baseOffset !== batch.recordsBefore) throw this.#disturbed(batch);
        this.ends[batch.partition] = batch.recordsBefore + batch.count;
      }
      if (left[0]) throw this.#explained(outcomes.get(left[0]));
    });
  }

  async #grown(ids: readonly number[]): Promise<(TopicPartition & { offset: number; endOffset: number })[]> {
    const partitions = ids.map((partition) => ({ topic: this.#topic, partition, offset: this.ends[partition] ?? 0 }));
    const ends = await offsetsAt(this.#cluster, partitions, Position.latest);
    return partitions
      .map((each, index) => ({ ...each, endOffset: ends[index] ?? 0 }))
      .filter(({ offset, endOffset }) => offset !== endOffset);
  }

  async #expectOwnBatch(partition: TopicPartition, offset: number, endOffset: number): Promise<void> {
    const options = { isolation: 'read_uncommitted', maxWaitMs: 500, partitionMaxBytes: 1 } as const;
    await this.#cluster.retrying(async () => {
      const [response] = allResponded(await fetchFrom(this.#cluster, [{ ...partition, offset }], options)).values();
      const [batch] = response ? batchesIn(partition, response) : [];
      if (!batch)
        throw new KlammError(
          'KLAMM_TIMED_OUT',
          `${nameOf(partition)} did not give its last batch. Run the command again.`,
        );
      const { producerId, lastOffset } = batch.header;
      if (producerId !== this.#identity.producerId || lastOffset + 1 !== endOffset) throw this.#disturbed(partition);
    });
  }

  #disturbed(partition: TopicPartition): KlammError {
    const fact = `${nameOf(partition)} holds records that this copy did not put there, or has lost some`;
    return badTarget(`${fact}, so more copying would break the keys' order. Copy into a new topic.`);
  }

  #explained(error: unknown): unknown {
    const resumable = (cause: string, config: string): KlammError =>
      badTarget(
        `${this.#topic} rejects ${cause}. Run ${alterCommand(this.#topic, config)}, and then this command again.`,
      );
    if (isRejection(error, 'INVALID_TIMESTAMP')) {
      return resumable(
        `a timestamp: ${error.reason.slice(0, -1)}`,
        ['before', 'after'].map((side) => `message.timestamp.${side}.max.ms=${2n ** 63n - 1n}`).join(),
      );
    }
    if (isRejection(error, 'MESSAGE_TOO_LARGE')) return resumable('a record for its size', 'max.message.bytes=BYTES');
    if (isRejection(error, 'INVALID_RECORD') && /without key/.test(error.message))
      return resumable('a record without a key', 'cleanup.policy=delete');
    // An earlier run's batch got there first. The next attempt finds it.
    if (isRejection(error, 'OUT_OF_ORDER_SEQUENCE_NUMBER') || isRejection(error, 'DUPLICATE_SEQUENCE_NUMBER'))
      return new KlammError('KLAMM_TIMED_OUT', error.message);
    return error;
  }
}
