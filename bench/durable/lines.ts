// The lines of the durable group that run on one broker.
import { join } from 'node:path';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import type { Settings } from '../../test/support/broker-requests.ts';
import { checkStored, kcat, RECORDS, runPerfTest, VALUE_BYTES, writeLines } from '../groups/clients.ts';
import { checkRejections, SHAPES, type Shape } from '../groups/produce.ts';
import type { Figure, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { PARTITIONS, produceLoad } from '../load/produce.ts';
import { MAX_IN_FLIGHT } from '../load/pump.ts';
import { wideLoad } from '../load/wide.ts';
import { flushDisk, withTopic } from '../topics.ts';
import { GB, MB } from '../units.ts';
import { costOf } from '../usage.ts';
import { checkSyncCount, checkSynced, programs, runWriter, titleWith, withDelay } from './syncs.ts';

export const SECONDS = 2;
/** There is a connection for each of the usual partitions. */
export const MAX_REQUESTS_AT_ONCE = PARTITIONS * MAX_IN_FLIGHT;
const DISK_SECONDS = 1;
const WIDE = { topic: 'wide', partitions: 200, title: '200 partitions a request' };

export interface DurableLine extends Line {
  /** The same bytes with no broker. */
  disk?(scale: number): Promise<Figure[]>;
}

export function rateOf(title: string, { recordCount, valueBytes }: Shape, requestsPerSecond: number): Figure {
  if (recordCount === 1) return { title, unit: 'requests/s', value: requestsPerSecond };
  return { title, unit: 'MB/s', value: (requestsPerSecond * recordCount * valueBytes) / MB };
}

/** The writers share the requests that a load has in flight, and each writes the batch to all its files. */
async function diskRate(batch: Buffer, writers: number, files: number, delayMs: number, scale: number) {
  const requestsPerRound = MAX_REQUESTS_AT_ONCE / writers;
  const bytes = requestsPerRound * batch.length;
  const args = [DISK_SECONDS * scale, Math.ceil((GB * scale) / (bytes * files)), writers, files, bytes];
  const { count, seconds, syncs } = await runWriter([programs().disk], args, delayMs);
  checkSyncCount(syncs, count, 1);
  return (count * requestsPerRound) / seconds;
}

export function shapeLine(size: keyof typeof SHAPES, delayMs: number, settings: Settings = {}): DurableLine {
  const shape = SHAPES[size];
  const isFlushed = 'flush.messages' in settings;
  const title = titleWith(delayMs, `${isFlushed ? 'flush.messages=1: produce' : 'Produce'} ${shape.what}`);
  const newBatch = () => eventBatch(shape.recordCount, shape.valueBytes);
  return {
    name: `${isFlushed ? 'flush-' : ''}${size}+${delayMs}ms`,
    measure: (broker, scale) =>
      withTopic(broker, { partitions: PARTITIONS, settings }, async (topic) => {
        const batch = newBatch();
        await flushDisk(broker);
        const limits = { maxBytes: GB * scale, maxSeconds: SECONDS * scale };
        const { requests, cost, syncs } = await withDelay(delayMs, () => produceLoad(broker, topic, batch, limits));
        if (broker.kind === 'klamm' || isFlushed) {
          checkSynced(broker.directory, `${topic}-`);
          checkSyncCount(syncs, requests, MAX_REQUESTS_AT_ONCE);
        }
        await checkRejections(broker, topic, batch, shape.recordCount);
        return [rateOf(title, shape, requests / cost.seconds)];
      }),
    ...(!isFlushed && {
      disk: async (scale) => [rateOf(title, shape, await diskRate(newBatch(), PARTITIONS, 1, delayMs, scale))],
    }),
  };
}

const createWideTopic = (broker: BrokerProcess) => broker.createTopic(WIDE.topic, {}, WIDE.partitions);

export function wideLine(delayMs: number): DurableLine {
  const figure = (what: string, value: number) => ({ title: titleWith(delayMs, what), unit: 'requests/s', value });
  return {
    name: `wide+${delayMs}ms`,
    prepare: createWideTopic,
    async measure(broker, scale) {
      await flushDisk(broker);
      const { requests, cost, syncs } = await withDelay(delayMs, () =>
        wideLoad(broker, WIDE.topic, WIDE.partitions, eventBatch(3, 100), SECONDS * scale),
      );
      if (broker.kind === 'klamm') {
        checkSynced(broker.directory, `${WIDE.topic}-`);
        checkSyncCount(syncs, requests, MAX_REQUESTS_AT_ONCE);
      }
      return [figure(`Produce to ${WIDE.title}`, requests / cost.seconds)];
    },
    async disk(scale) {
      const batch = eventBatch(3, 100);
      const joined = Buffer.alloc(WIDE.partitions * batch.length, batch);
      return [
        figure(`Produce to ${WIDE.title}`, await diskRate(batch, 1, WIDE.partitions, delayMs, scale)),
        figure('The same bytes in one file', await diskRate(joined, 1, 1, delayMs, scale)),
      ];
    },
  };
}

/** Each makes its input, and gives the function that sends it. */
const CLIENTS = {
  java: (broker: BrokerProcess, topic: string, count: number) => () => runPerfTest(broker, topic, count),
  kcat(broker: BrokerProcess, topic: string, count: number) {
    const args = ['-P', '-t', topic, '-l', writeLines(broker, count)];
    return () => kcat(broker, args, join(broker.scratch, 'received'));
  },
};

export function clientLine(client: keyof typeof CLIENTS, delayMs: number): DurableLine {
  const title = titleWith(delayMs, client === 'java' ? 'kafka-producer-perf-test' : 'kcat produces');
  return {
    name: `${client}+${delayMs}ms`,
    measure: (broker, scale) =>
      withTopic(broker, {}, async (topic) => {
        const count = Math.ceil(RECORDS * scale);
        const send = CLIENTS[client](broker, topic, count);
        await flushDisk(broker);
        const { seconds, syncs } = await withDelay(delayMs, () => costOf(broker, send));
        if (broker.kind === 'klamm') {
          checkSynced(broker.directory, `${topic}-`);
          checkSyncCount(syncs, count, count);
        }
        await checkStored(broker, topic, count, 'none');
        return [{ title, unit: 'MB/s', value: (count * VALUE_BYTES) / MB / seconds }];
      }),
  };
}
