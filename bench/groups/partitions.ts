import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { cpuSecondsOf } from '../kernel.ts';
import type { Group } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { formatCount } from '../units.ts';
import { costOf, descriptorCount, memoryMb, secondsOf } from '../usage.ts';

const TOPICS = ['a', 'b', 'c', 'd', 'e'];
const PARTITIONS_PER_TOPIC = 1000;
const KILLED_TOPICS = 50;
const SETTLE_MS = 8000;
const IDLE_MS = 5000;

export const partitions: Group = {
  name: 'partitions',
  lines: [
    {
      name: 'many',
      ownBroker: () => ({}),
      async measure(broker, scale) {
        const count = Math.ceil(PARTITIONS_PER_TOPIC * scale);
        const inEach = async (work: (topic: string, partition: number) => Promise<unknown>) => {
          for (const topic of TOPICS) await Promise.all(Array.from({ length: count }, (_, at) => work(topic, at)));
        };
        const createSeconds = await secondsOf(async () => {
          for (const topic of TOPICS) await broker.createTopic(topic, {}, count);
        });
        const batch = eventBatch(1, 100);
        await inEach((topic, partition) => broker.append(topic, batch, partition));
        assert.equal(typeof (await broker.stop()), 'number', `${broker.kind} did not stop by itself`);
        const startSeconds = await secondsOf(async () => {
          await broker.start();
          for (const topic of TOPICS) await broker.untilLeading(topic, count);
        });
        await sleep(SETTLE_MS * scale);
        const idle = await costOf(broker, () => sleep(IDLE_MS * scale));
        const many = `${formatCount(TOPICS.length * count)} partitions`;
        const figures = [
          { title: `Create ${many}`, unit: 's', value: createSeconds },
          { title: `Clean start with ${many}`, unit: 's', value: startSeconds },
          { title: `Idle memory with ${many}`, unit: 'MB', value: memoryMb(broker) },
          { title: `Idle CPU with ${many}`, unit: '% of a core', value: (100 * idle.cpuSeconds) / idle.seconds },
          { title: `Open files with ${many}`, unit: 'descriptors', value: descriptorCount(broker) },
        ];
        await inEach(async (topic, partition) => {
          assert.equal(await broker.endOffset(topic, partition), 1, `${topic}-${partition} lost its record`);
        });
        return figures;
      },
    },
    {
      name: 'kill',
      only: 'klamm',
      runs: 1,
      ownBroker: () => ({}),
      async measure(broker, scale) {
        const topics = Array.from({ length: Math.ceil(KILLED_TOPICS * scale) }, (_, at) => `topic-${at}`);
        const all = Array.from({ length: PARTITIONS_PER_TOPIC }, (_, partition) => partition);
        const batch = eventBatch(1, 100);
        for (const topic of topics) {
          await broker.createTopic(topic, {}, all.length);
          await Promise.all(all.map((partition) => broker.append(topic, batch, partition)));
        }
        await broker.kill();
        const seconds = await secondsOf(async () => {
          await broker.start();
          for (const topic of topics) await broker.untilLeading(topic, all.length);
        });
        const title = `Start after kill -9 with ${formatCount(topics.length * all.length)} partitions`;
        const figures = [
          { title, unit: 's', value: seconds },
          { title, unit: 's of CPU', value: cpuSecondsOf(broker.pid) },
        ];
        for (const topic of topics) {
          const ends = await Promise.all(all.map((partition) => broker.endOffset(topic, partition)));
          assert.deepEqual(new Set(ends), new Set([1]), `${topic} lost a record`);
        }
        return figures;
      },
    },
  ],
};
