// A broker lives through each workload, and its files are weighed after every step. `npm run bench -- insight:plan`
// does the same in real time, on a real disk, for Kafka too.

import { expect, test } from 'vitest';
import { sumOf } from '../../src/platform/lists.ts';
import { buildBatch } from '../../src/record/build.ts';
import { allowingTiers } from '../../src/reports/configs.ts';
import { type PlanRequest, planDisk, planTopic } from '../../src/reports/plan/plan.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { Clinic, MIB, TIERED } from './clinic.ts';

const STEP_MS = 250;
const BLOCK_BYTES = 4096;
const KEY_BYTES = 8;

function weigh(disk: MemoryDisk, path: string, blockBytes: number): { sizeBytes: number; files: number } {
  const status = disk.stat(path);
  if (!status?.isDirectory)
    return { sizeBytes: Math.ceil((status?.sizeBytes ?? 0) / blockBytes) * blockBytes, files: 1 };
  const parts = disk.list(path).map(({ name }) => weigh(disk, `${path}/${name}`, blockBytes));
  return { sizeBytes: sumOf(parts, ({ sizeBytes }) => sizeBytes), files: sumOf(parts, ({ files }) => files) };
}

interface Workload extends PlanRequest {
  messageBytes: number;
  recordsPerSecond: number;
  batchRecords: number;
  set: string[];
  seconds: number;
}

const SMALL = 'internal.segment.bytes=400000';
const WORKLOADS: Record<string, Workload> = {
  'by time, with segments by size': {
    ...{ messageBytes: 1000, recordsPerSecond: 200, batchRecords: 25, partitions: 2, seconds: 60 },
    set: ['retention.ms=20000', SMALL, 'file.delete.delay.ms=2000'],
  },
  'by time, with segments by time that are most of it': {
    ...{ messageBytes: 5000, recordsPerSecond: 20, batchRecords: 5, seconds: 90 },
    set: ['retention.ms=10000', 'segment.ms=20000', 'file.delete.delay.ms=500'],
  },
  'by size, in small records of a batch each': {
    ...{ messageBytes: 20, recordsPerSecond: 80, batchRecords: 1, seconds: 70 },
    set: ['retention.ms=-1', 'retention.bytes=200000', 'internal.segment.bytes=50000', 'file.delete.delay.ms=500'],
  },
  'compacted, by the count of its keys': {
    ...{ messageBytes: 300, recordsPerSecond: 800, batchRecords: 20, keys: 5000, seconds: 80 },
    set: ['cleanup.policy=compact', SMALL, 'file.delete.delay.ms=1000'],
  },
  'compacted, with a lag and a low ratio': {
    ...{ messageBytes: 60, recordsPerSecond: 800, batchRecords: 10, keys: 6000, seconds: 80 },
    set: [
      'cleanup.policy=compact',
      'internal.segment.bytes=100000',
      'file.delete.delay.ms=1000',
      'min.cleanable.dirty.ratio=0.3',
      'min.compaction.lag.ms=5000',
    ],
  },
  tiered: {
    ...{ messageBytes: 1000, recordsPerSecond: 200, batchRecords: 25, seconds: 70 },
    set: [
      'retention.ms=30000',
      'remote.storage.enable=true',
      'local.retention.ms=10000',
      SMALL,
      'file.delete.delay.ms=500',
    ],
  },
};

/** The first half is for the log to reach its steady state. */
async function liveThrough(broker: Clinic, workload: Workload) {
  const { messageBytes, recordsPerSecond, batchRecords, partitions = 1, keys = 1, seconds, set } = workload;
  const { disk, clock } = broker.machine;
  await broker.createTopic('t', Object.fromEntries(set.map((pair) => pair.split('='))), partitions);
  const [random, value] = [seededRandom(1), Buffer.alloc(messageBytes - KEY_BYTES)];
  const record = () => ({
    key: Buffer.from(`${random.below(keys)}`.padStart(KEY_BYTES)),
    value,
    timestamp: broker.nowMs,
  });
  const samples = [];
  for (let [atMs, batches] = [0, 0]; atMs < seconds * 1000; atMs += STEP_MS) {
    for (; batches * batchRecords < (recordsPerSecond * (atMs + STEP_MS)) / 1000; batches++) {
      clock.jump(1);
      await broker.append('t', buildBatch(Array.from({ length: batchRecords }, record), {}), batches % partitions);
    }
    clock.jump(-(broker.nowMs % STEP_MS));
    await clock.advance(STEP_MS);
    const local = Array.from({ length: partitions }, (_, index) => weigh(disk, `/data/t-${index}`, BLOCK_BYTES));
    const sample = {
      local: sumOf(local, ({ sizeBytes }) => sizeBytes),
      files: local[0].files,
      remote: weigh(disk, '/store', 1).sizeBytes,
    };
    if (atMs > seconds * 500) samples.push(sample);
  }
  const most = (name: 'local' | 'files' | 'remote') => Math.max(...samples.map((sample) => sample[name]));
  return {
    peak: most('local'),
    average: sumOf(samples, ({ local }) => local) / samples.length,
    files: most('files'),
    remote: most('remote'),
  };
}

const expectWithin = (share: number, planned: number | null | undefined, real: number, what: string) =>
  expect(Math.abs(Number(planned) / real - 1), `${what}: ${planned} planned, ${real} used`).toBeLessThan(share);

test.each(Object.entries(WORKLOADS))('the plan is within a tenth of what a run uses: %s', async (name, workload) => {
  const broker = await Clinic.start(name === 'tiered' ? TIERED : {});
  const planned = planDisk(workload, broker.source);
  const used = await liveThrough(broker, workload);
  expectWithin(0.1, planned.peakBytes, used.peak, 'the peak');
  expectWithin(0.1, planned.averageBytes, used.average, 'the average');
  expectWithin(0.35, planned.partition?.files, used.files, 'the files');
  if (name === 'tiered') expectWithin(0.1, planned.remote?.peakBytes, used.remote, 'the store');

  const measured = await planTopic(broker.source, 't', {});
  expectWithin(0.1, measured.recordsPerSecond, workload.recordsPerSecond, 'the measured rate');
  expectWithin(0.1, measured.peakBytes, used.peak, 'the peak by the measured rate');
});

test('asks for the rate of a topic whose writes compaction has hidden, and measures the rest', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'cleanup.policy': 'compact' });
  await broker.write('t', { count: 10 });
  await broker.run('compact', 't');
  await expect(planTopic(broker.source, 't', {})).rejects.toThrow('Compaction has left too little');
  expect((await planTopic(broker.source, 't', { recordsPerSecond: 1 })).keys).toBeGreaterThan(0);
});

test('plans a maximum age and a budget', () => {
  const plan = (...set: string[]) =>
    planDisk({ messageBytes: 1000, recordsPerSecond: 1000, partitions: 4, set }, DEFAULTS);
  const { bytesPerDay } = plan();
  for (const policy of ['delete', 'compact']) {
    const aged = plan('klamm.retention.max.ms=1d', `cleanup.policy=${policy}`);
    expect(aged.partition).toMatchObject({ boundBy: 'klamm.retention.max.ms', rollsBy: 'klamm.retention.max.ms' });
    expect(Number(aged.peakBytes) / bytesPerDay).toBeCloseTo(1.01, 2);
  }
  const BUDGET = 'klamm.log.dir.max.bytes=100GB';
  const trimmed = plan(BUDGET);
  expect(Number(trimmed.peakBytes) / 1e11).toBeCloseTo(0.98, 2);
  expect(Number(trimmed.budget?.keptMs) / ((1e11 / bytesPerDay) * 86_400_000)).toBeCloseTo(0.94, 1);
  expect(plan(BUDGET, 'retention.ms=1h').budget?.outcome).toBe('fits');
  expect(plan(BUDGET, 'cleanup.policy=compact,delete').budget?.outcome).toBe('rejects');
});

test("sizes a compacted topic's remote tier by its keys, and its disk by local retention", () => {
  const set = ['cleanup.policy=compact', 'remote.storage.enable=true', 'local.retention.ms=1h', 'segment.bytes=64MiB'];
  const layers = { ...DEFAULTS.layers, file: allowingTiers(new Map()) };
  const { remote, partition } = planDisk({ messageBytes: 1000, recordsPerSecond: 100, keys: 1e7, set }, { layers });
  expect(partition?.boundBy).toBe('retention.ms');
  // The clean part, as much again that is dirty, and the copy of a pass.
  expect(Number(remote?.peakBytes) / 1.07e10).toBeCloseTo(3, 0);
});

const DEFAULTS = { layers: { broker: new Map(), cluster: new Map(), file: new Map() } };

test('replicas multiply the disk, and a topic without limits has a rate and no size', () => {
  const request = { messageBytes: 1024, recordsPerSecond: 5000, partitions: 12 };
  const [one, three] = [1, 3].map((replicationFactor) => planDisk({ ...request, replicationFactor }, DEFAULTS));
  const inCluster = { layers: { ...DEFAULTS.layers, file: new Map([['klamm.etcd.endpoints', 'etcd:1']]) } };
  expect(planDisk(request, inCluster)).toEqual(three);
  expect(three.peakBytes).toBe(3 * Number(one.peakBytes));
  expect(one.partition).toMatchObject({
    boundBy: 'retention.ms',
    rollsBy: 'segment.bytes',
    overshootBytes: 1024 * MIB,
  });
  const endless = planDisk({ ...request, set: ['retention.ms=-1'] }, DEFAULTS);
  expect(endless).toMatchObject({ peakBytes: null, partition: null, bytesPerDay: one.bytesPerDay });
});

test.each([
  [{ messageBytes: 10 }, 'Give --message-size and --rate'],
  [{ messageBytes: 10, recordsPerSecond: 1, set: ['cleanup.policy=compact'] }, 'Give --keys'],
  [{ messageBytes: 10, recordsPerSecond: 1, keys: 5 }, '--keys is for a compacted topic'],
  [{ messageBytes: 10, recordsPerSecond: 1, set: ['retention.ms=soon'] }, 'is not a duration'],
  [{ messageBytes: 10, recordsPerSecond: 1, set: ['retention=1'] }, 'Unknown topic config name'],
])('a plan for %j is rejected', (request, message) => {
  expect(() => planDisk(request, DEFAULTS)).toThrow(message);
});
