import { fieldsOf, listOf, mustBe, optional, wholeNumberOf } from '../library/arguments.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import { buildBatch, type NewRecord } from '../record/build.ts';
import { BatchError, checkBatch } from '../record/check.ts';
import { HEADER_BYTES, readHeader } from '../record/header.ts';
import { partitionForKey } from '../record/partitioner.ts';
import { appendOwn, type Partition } from '../replication/partition.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import { type Brokers, expectPartition, leaderOf } from './brokers.ts';

/** A record that a test writes. */
export interface Seed extends Required<Omit<NewRecord, 'timestamp'>> {
  partition: number | undefined;
  timestamp: number | undefined;
}

export interface RecordPosition {
  partition: number;
  offset: number;
}

/** The default of a producer's `batch.size`. */
const BATCH_BYTES = 16_384;
/** The most that the lengths and deltas of a record, or of a header, can take. */
const FRAMING_BYTES = 32;
const BASE64 = /^[A-Za-z\d+/]*={0,2}$/;

function bytesOf(what: string, value: unknown): Buffer | null {
  if (value === null) return null;
  if (typeof value === 'string') return Buffer.from(value);
  const { base64, ...others } = (value ?? {}) as Record<string, unknown>;
  const isBytes = typeof base64 === 'string' && BASE64.test(base64) && Object.keys(others).length === 0;
  if (isBytes) return Buffer.from(base64, 'base64');
  throw mustBe(what, 'text, bytes or null', value);
}

export function readSeeds(records: unknown): Seed[] {
  return listOf('records', records).map((record, index) => {
    const what = `records[${index}]`;
    const fields = fieldsOf(what, record, ['key', 'value', 'headers', 'partition', 'timestamp']);
    const headers = Object.entries(fieldsOf(`${what}.headers`, fields.headers ?? {}));
    return {
      key: bytesOf(`${what}.key`, fields.key ?? null),
      value: bytesOf(`${what}.value`, fields.value),
      headers: headers.map(([name, value]) => ({ name, value: bytesOf(`${what}.headers.${name}`, value) })),
      partition: optional(fields.partition, (value) => wholeNumberOf(`${what}.partition`, value)),
      timestamp: optional(fields.timestamp, (value) => wholeNumberOf(`${what}.timestamp`, value)),
    };
  });
}

/** Records that share a batch, and where the caller is to find them. */
interface Run {
  partition: Partition;
  records: NewRecord[];
  places: RecordPosition[];
  sizeBytes: number;
}

/** All records are checked as a producer's would be, before any is written. */
export async function appendSeeds(
  brokers: Brokers,
  topic: HostedTopic,
  seeds: readonly Seed[],
): Promise<RecordPosition[]> {
  const nowMs = brokers[0].machine.clock.wallMs();
  const count = topic.partitions.length;
  const runs: Run[] = [];
  const open = new Map<Partition, Run>();
  const leaders: Partition[] = [];
  let turn = 0;
  try {
    const places = seeds.map((seed) => {
      const index = seed.partition ?? (seed.key ? partitionForKey(seed.key, count) : turn++ % count);
      leaders[index] ??= leaderOf(brokers, expectPartition(topic, index)).partition;
      const partition = leaders[index];
      const { maxMessageBytes, segmentBytes } = partition.logFor(-1).config;
      const sizeBytes = sizeOf(seed);
      let run = open.get(partition);
      if (!run || run.sizeBytes + sizeBytes > Math.min(BATCH_BYTES, maxMessageBytes, segmentBytes)) {
        run = { partition, records: [], places: [], sizeBytes: HEADER_BYTES };
        open.set(partition, run);
        runs.push(run);
      }
      const place = { partition: index, offset: -1 };
      run.records.push({ ...seed, timestamp: seed.timestamp ?? nowMs });
      run.places.push(place);
      run.sizeBytes += sizeBytes;
      return place;
    });
    const checked = runs.map((run) => {
      return { ...run, ...checkBatch(buildBatch(run.records), run.partition.logFor(-1).config, nowMs) };
    });
    for (const partition of open.keys()) partition.expectEnoughReplicas(partition.logFor(-1));
    const commits: Promise<void>[] = [];
    for (const { partition, bytes, places: ofRun } of checked) {
      commits.push(appendOwn(partition, bytes));
      const { baseOffset } = readHeader(bytes, 0);
      for (const [delta, place] of ofRun.entries()) place.offset = baseOffset + delta;
    }
    await Promise.all(commits);
    return places;
  } catch (error) {
    if (error instanceof KlammError) throw error;
    const cause = error instanceof BatchError && error.recordErrors[0]?.batchIndexErrorMessage;
    throw new KlammError('KLAMM_WRITE_REFUSED', `${topic.name} rejects the records. ${cause || messageOf(error)}`);
  }
}

function sizeOf({ key, value, headers }: Seed): number {
  const bare = FRAMING_BYTES + (key?.length ?? 0) + (value?.length ?? 0);
  return headers.reduce(
    (sum, each) => sum + FRAMING_BYTES + Buffer.byteLength(each.name) + (each.value?.length ?? 0),
    bare,
  );
}
