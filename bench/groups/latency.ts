import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { readHeader } from '../../src/record/header.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { fetchBody } from '../../test/support/broker-requests.ts';
import { payloadOf, splitBatches } from '../../test/support/wire-batches.ts';
import type { Group } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { withTopic } from '../topics.ts';
import { percentile } from '../units.ts';

const SAMPLES = 3000;
const MAX_WAIT_MS = 30_000;

export async function deliveryTimesMs(broker: BrokerProcess, topic: string, count: number): Promise<number[]> {
  const consumer = await broker.connect();
  const batch = eventBatch(1, 100);
  const timesMs: number[] = [];
  for (let offset = 0; offset < count; offset++) {
    const receive = async () => {
      const { responses } = await consumer.send(Fetch, 12, fetchBody(topic, offset, { maxWaitMs: MAX_WAIT_MS }));
      const arrivedAtMs = performance.now();
      const [got] = splitBatches(responses[0].partitions[0].records);
      assert(got && readHeader(got, 0).baseOffset === offset, 'The waiting consumer did not get the new record');
      assert(payloadOf(got).equals(payloadOf(batch)), 'The record arrived changed');
      return arrivedAtMs;
    };
    const send = async () => {
      // By now the fetch is waiting in the broker.
      await sleep(1);
      const sentAtMs = performance.now();
      await broker.append(topic, batch);
      return sentAtMs;
    };
    const [arrivedAtMs, sentAtMs] = await Promise.all([receive(), send()]);
    timesMs.push(arrivedAtMs - sentAtMs);
  }
  consumer.close();
  return timesMs;
}

export const latency: Group = {
  name: 'latency',
  lines: [
    {
      name: 'delivery',
      async measure(broker, scale) {
        const timesMs = await withTopic(broker, {}, (topic) => deliveryTimesMs(broker, topic, SAMPLES * scale));
        return [50, 99].map((percent) => ({
          title: `From producer to waiting consumer, p${percent}`,
          unit: 'ms',
          value: percentile(timesMs, percent),
        }));
      },
    },
  ],
};
