import assert from 'node:assert/strict';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import type { Settings } from '../../test/support/broker-requests.ts';
import type { BrokerCluster } from '../../test/support/cluster.ts';
import { until } from '../../test/support/until.ts';
import { deliveryTimesMs } from '../groups/latency.ts';
import { eventBatch } from '../load/events.ts';
import { PARTITIONS, produceLoad } from '../load/produce.ts';
import { GB, percentile } from '../units.ts';
import { memoryMb, peakMemoryMb, sumOver, throughputFigures } from '../usage.ts';
import { type ClusterLine, DEFAULTS, processesOf, TWO_IN_SYNC } from './line.ts';

const SECONDS = 2;
const SAMPLES = 2000;

let topicCount = 0;

function bytesOf({ directory }: BrokerProcess, topic: string): number {
  const dirs = readdirSync(directory).filter((name) => name.startsWith(`${topic}-`));
  const files = dirs.flatMap((dir) => readdirSync(join(directory, dir)).map((name) => join(directory, dir, name)));
  return files.reduce((sum, path) => sum + (path.endsWith('.log') ? statSync(path).size : 0), 0);
}

/** Lends a topic of three replicas. An acknowledgement with acks=all means that every replica has the bytes already. */
export async function withReplicatedTopic<T>(
  cluster: BrokerCluster,
  { partitions = 1, settings = {} }: { partitions?: number; settings?: Settings },
  use: (topic: string, leaders: BrokerProcess[]) => Promise<T>,
) {
  const topic = `bench${++topicCount}`;
  const assignment = Array.from({ length: partitions + 3 }, (_, at) => [0, 1, 2].map((step) => ((at + step) % 3) + 1));
  await cluster.createTopic(topic, { assignment, settings: { ...TWO_IN_SYNC, ...settings } });
  const leaders = await Promise.all(assignment.map((_, at) => cluster.leaderOf(topic, at)));
  // A follower may take half a second to begin on a new topic. A write to a spare partition on each leader waits for
  // it.
  await Promise.all(leaders.slice(partitions).map((one, at) => one.append(topic, eventBatch(1, 100), partitions + at)));
  const result = await use(topic, leaders);
  const sizes = cluster.brokers.map((broker) => bytesOf(broker, topic));
  assert(sizes[0] > 0 && new Set(sizes).size === 1, `The replicas hold ${sizes.join(', ')} bytes`);
  await cluster.firstRunning.deleteTopic(topic);
  const isGone = () =>
    cluster.brokers.every(({ directory }) => readdirSync(directory).every((name) => !name.startsWith(`${topic}-`)));
  await until(`the files of ${topic} to be deleted`, isGone);
  return result;
}

function produceLine(name: string, what: string, recordCount: number, valueBytes: number): ClusterLine {
  const title = `Three replicas: produce ${what}`;
  return {
    name,
    settings: DEFAULTS,
    warms: true,
    measure: (cluster, scale) =>
      withReplicatedTopic(cluster, { partitions: PARTITIONS }, async (topic, leaders) => {
        const options = { maxBytes: GB * scale, maxSeconds: SECONDS * scale, leaders, spenders: processesOf(cluster) };
        const { requests, cost } = await produceLoad(leaders[0], topic, eventBatch(recordCount, valueBytes), options);
        if (recordCount === 1) return [{ title, unit: 'requests/s', value: requests / cost.seconds }];
        return throughputFigures(title, requests * recordCount * valueBytes, cost);
      }),
  };
}

export const idleLine: ClusterLine = {
  name: 'idle',
  settings: DEFAULTS,
  measure: async (cluster) => [
    { title: 'Three brokers: idle memory', unit: 'MB', value: sumOver(processesOf(cluster), memoryMb) },
  ],
};

export const LOAD_LINES: ClusterLine[] = [
  produceLine('100b', 'one 100 B record per request', 1, 100),
  produceLine('16kb', '16 KB batches', 160, 100),
  produceLine('1mb', '1 MB batches', 1000, 1000),
  {
    name: 'latency',
    settings: DEFAULTS,
    warms: true,
    async measure(cluster, scale) {
      const timesMs = await withReplicatedTopic(cluster, {}, (topic, [leader]) =>
        deliveryTimesMs(leader, topic, SAMPLES * scale),
      );
      return [50, 99].map((percent) => ({
        title: `Three replicas: from producer to waiting consumer, p${percent}`,
        unit: 'ms',
        value: percentile(timesMs, percent),
      }));
    },
  },
  {
    name: 'memory',
    settings: DEFAULTS,
    measure: async (cluster) => [
      {
        title: 'Three brokers: peak memory under load',
        unit: 'MB',
        value: sumOver(processesOf(cluster), peakMemoryMb),
      },
    ],
  },
];
