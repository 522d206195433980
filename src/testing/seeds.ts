import { isUint8Array } from 'node:util/types';
import { asBuffer, discard } from '../platform/bytes.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import { BatchBuilder } from '../record/build.ts';
import { BatchError, checkBatch } from '../record/check.ts';
import { readHeader } from '../record/header.ts';
import { partitionForKey } from '../record/partitioner.ts';
import { appendOwn, type Partition } from '../replication/partition.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import { type Brokers, expectPartition, leaderOf } from './brokers.ts';
import { packPlaces, packSeeds, SeedCursor } from './packing.ts';

/** Each batch costs a write, and a new broker's code for that is still slow. */
const BATCH_BYTES = 64 * 1024;

/** The records that a test writes, packed. Those from its own thread come so already. */
export function readSeeds(records: unknown): Buffer {
  return isUint8Array(records) ? asBuffer(records) : packSeeds(records);
}

/** Gathers the records for one partition in batches, and checks each as a producer's would be. */
class Batches {
  readonly partition: Partition;
  readonly checked: Buffer[] = [];
  readonly #nowMs: number;
  readonly #limitBytes: number;
  readonly #builder = new BatchBuilder();

  constructor(partition: Partition, nowMs: number) {
    const { maxMessageBytes, segmentBytes } = partition.logFor(-1).config;
    this.partition = partition;
    this.#nowMs = nowMs;
    this.#limitBytes = Math.min(BATCH_BYTES, maxMessageBytes, segmentBytes);
  }

  add(seed: SeedCursor): void {
    if (!this.#builder.hasRoomFor(seed, this.#limitBytes)) this.seal();
    this.#builder.add(seed, seed.timestamp < 0 ? this.#nowMs : seed.timestamp);
  }

  seal(): void {
    this.checked.push(checkBatch(this.#builder.build({}), this.partition.logFor(-1).config, this.#nowMs).bytes);
    this.#builder.clear();
  }
}

/** Gives each partition's batches, and each record's partition. */
function distribute(brokers: Brokers, topic: HostedTopic, seeds: Buffer) {
  const nowMs = brokers[0].machine.clock.wallMs();
  const count = topic.partitions.length;
  const byIndex = new Map<number, Batches>();
  const indexes: number[] = [];
  // Compiled in mid-loop, this function would be compiled anew on meeting work that follows the loop.
  const distributed = { byIndex, indexes };
  for (let seed = new SeedCursor(seeds), turn = 0; seed.next(); ) {
    const { keyAt, keyBytes } = seed;
    let index = seed.partition;
    if (index < 0 && (keyBytes < 0 || count === 1)) index = turn++ % count;
    else if (index < 0) index = partitionForKey(seeds.subarray(keyAt, keyAt + keyBytes), count);
    let batches = byIndex.get(index);
    if (!batches) {
      batches = new Batches(leaderOf(brokers, expectPartition(topic, index)).partition, nowMs);
      byIndex.set(index, batches);
    }
    batches.add(seed);
    indexes.push(index);
  }
  return distributed;
}

/** All records are checked before any is written. Returns where each went, packed. */
export async function appendSeeds(brokers: Brokers, topic: HostedTopic, seeds: Buffer): Promise<Uint8Array> {
  try {
    const { byIndex, indexes } = distribute(brokers, topic, seeds);
    for (const batches of byIndex.values()) {
      batches.seal();
      batches.partition.expectEnoughReplicas(batches.partition.logFor(-1));
    }
    // Nothing is awaited between the appends, so a partition's records get consecutive offsets.
    const firstOffsets = new Float64Array(topic.partitions.length);
    const commits = [...byIndex].flatMap(([index, { partition, checked }]) => {
      const appends = checked.map((bytes) => appendOwn(partition, bytes));
      firstOffsets[index] = readHeader(checked[0] as Buffer, 0).baseOffset;
      // The log is done with the bytes, and a read that follows can use their memory. Small ones lie in a shared pool.
      for (const bytes of checked) if (bytes.length > Buffer.poolSize) discard(bytes);
      return appends;
    });
    await Promise.all(commits);
    return packPlaces(firstOffsets, indexes);
  } catch (error) {
    if (error instanceof KlammError) throw error;
    const cause = error instanceof BatchError && error.recordErrors[0]?.batchIndexErrorMessage;
    throw new KlammError('KLAMM_WRITE_REFUSED', `${topic.name} rejects the records. ${cause || messageOf(error)}`);
  }
}
