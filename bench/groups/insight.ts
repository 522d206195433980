import assert from 'node:assert/strict';
import { readdirSync, statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { buildBatch } from '../../src/record/build.ts';
import { planDisk } from '../../src/reports/plan/plan.ts';
import { findByClient } from '../../src/tools/cli/broker-http.ts';
import { type BrokerProcess, HOST } from '../../test/support/broker-process.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { formatCount } from '../units.ts';
import { memoryMb, secondsOf } from '../usage.ts';

const CHECKS = {
  'log.initial.task.delay.ms': 0,
  'log.retention.check.interval.ms': 500,
  'log.cleaner.backoff.ms': 500,
};
const RUN_MS = 50_000;
const TICK_MS = 40;
/** A writer that is held up for longer is not the even one that was planned for. */
const MAX_STALL_MS = 2000;
const KEY_BYTES = 8;
const MANY = 10_000;

const WORKLOAD = { messageBytes: 1000, recordsPerSecond: 500, batchRecords: 10, partitions: 2 };
const SEGMENTS = ['segment.bytes=1048576', 'file.delete.delay.ms=1000'];
const PLANS = {
  'retention.ms': { ...WORKLOAD, set: [...SEGMENTS, 'retention.ms=15000'] },
  'retention.bytes': { ...WORKLOAD, set: [...SEGMENTS, 'retention.ms=-1', 'retention.bytes=3000000'] },
  compaction: { ...WORKLOAD, keys: 3000, set: [...SEGMENTS, 'cleanup.policy=compact'] },
};

/** As `du` counts it, so Kafka's sparse indexes take only what they use. */
function diskBytesOf(dir: string): number {
  const paths = [dir, ...readdirSync(dir).map((name) => `${dir}/${name}`)];
  return paths.reduce((sum, path) => sum + 512 * (statSync(path, { throwIfNoEntry: false })?.blocks ?? 0), 0);
}

/** Writes at an even rate, and gives the most that the topic's directories took. */
async function peakOf(broker: BrokerProcess, topic: string, keys: number): Promise<number> {
  const { messageBytes, recordsPerSecond, batchRecords, partitions } = WORKLOAD;
  const value = Buffer.alloc(messageBytes - KEY_BYTES);
  const dirs = Array.from({ length: partitions }, (_, index) => `${broker.directory}/${topic}-${index}`);
  const keyOf = () => Buffer.from(`${Math.floor((Math.random() * keys) / partitions)}`.padStart(KEY_BYTES));
  let [peakBytes, batches] = [0, 0];
  for (const startMs = Date.now(); Date.now() - startMs < RUN_MS; await sleep(TICK_MS)) {
    const sent = [];
    for (; batches * batchRecords < (recordsPerSecond * (Date.now() - startMs)) / 1000; batches++) {
      const records = Array.from({ length: batchRecords }, () => ({ key: keyOf(), value, timestamp: Date.now() }));
      sent.push(broker.append(topic, buildBatch(records, {}), batches % partitions));
    }
    await Promise.all(sent);
    const lateMs = Date.now() - startMs - (1000 * batches * batchRecords) / recordsPerSecond;
    assert(lateMs < MAX_STALL_MS, `The writes fell ${Math.round(lateMs)} ms behind. The machine is too busy.`);
    peakBytes = Math.max(
      peakBytes,
      dirs.reduce((sum, dir) => sum + diskBytesOf(dir), 0),
    );
  }
  return peakBytes;
}

/** It is as long at any scale, since the logs must reach their steady state. */
const plan: Line = {
  name: 'plan',
  ownBroker: () => CHECKS,
  measure(broker) {
    const file = new Map(Object.entries(CHECKS).map(([name, value]) => [name, `${value}`]));
    const layers = { broker: new Map(), cluster: new Map(), file };
    const runs = Object.entries(PLANS).map(async ([topic, request]): Promise<Figure> => {
      const settings = Object.fromEntries(request.set.map((pair) => pair.split('=')));
      await broker.createTopic(topic, settings, request.partitions);
      const usedBytes = await peakOf(broker, topic, 'keys' in request ? request.keys : 1);
      const plannedBytes = Number(planDisk(request, { layers }).peakBytes);
      const value = 100 * Math.abs(plannedBytes / usedBytes - 1);
      return { title: `Error of the planned peak, under ${topic}`, unit: '% of the disk used', value };
    });
    return Promise.all(runs);
  },
};

/** The first response of each route also loads its code, and counts records. */
async function timeRoutes(broker: BrokerProcess, what: string): Promise<Figure[]> {
  const { port } = await findByClient(broker.client, HOST);
  const figures: Figure[] = [];
  for (const [name, path] of [
    ['Overview', 'overview'],
    ['A page of explain', 'explain?topic=t0&waitMs=30000'],
    ['Doctor', 'doctor'],
  ]) {
    const ask = async () => {
      const response = await fetch(`http://${HOST}:${port}/api/${path}`);
      assert.equal(response.status, 200, await response.text());
    };
    figures.push({ title: `${name} with ${what}, the first time`, unit: 'ms', value: 1000 * (await secondsOf(ask)) });
    figures.push({ title: `${name} with ${what}, again`, unit: 'ms', value: 1000 * (await secondsOf(ask)) });
  }
  return figures;
}

const partitions: Line = {
  name: 'partitions',
  only: 'klamm',
  ownBroker: () => ({}),
  async measure(broker, scale) {
    const count = Math.ceil((MANY / 2) * scale);
    for (const topic of ['t0', 't1']) {
      await broker.createTopic(topic, {}, count);
      await Promise.all(Array.from({ length: count }, (_, at) => broker.append(topic, eventBatch(1, 100), at)));
    }
    return timeRoutes(broker, `${formatCount(2 * count)} partitions`);
  },
};

const segments: Line = {
  name: 'segments',
  only: 'klamm',
  ownBroker: () => ({ 'log.initial.task.delay.ms': 0 }),
  async measure(broker, scale) {
    const count = Math.ceil(MANY * scale);
    const batch = eventBatch(1, 100);
    await broker.createTopic('t0', { 'internal.segment.bytes': batch.length, 'retention.ms': -1 });
    const emptyMb = memoryMb(broker);
    for (let each = 0; each < count; each++) await broker.append('t0', batch);
    const what = `${formatCount(count)} segments`;
    const figures = await timeRoutes(broker, what);
    await broker.restart();
    await sleep(8000);
    const value = (1000 * (memoryMb(broker) - emptyMb)) / count;
    return [...figures, { title: `Idle memory with ${what}`, unit: 'KB for each', value }];
  },
};

export const insight: Group = { name: 'insight', lines: [plan, partitions, segments] };
