import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { fetchBody } from '../support/broker-requests.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';
import type { Scenarios, Stage } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

/** Longer than a scenario may take, so a fetch that waits it out is a failure. */
const FOREVER_MS = 300_000;

/** A fetch on a connection of its own, which has had time to be put to wait. */
async function waitingFetch(stage: Stage, ...args: Parameters<typeof fetchBody>) {
  const client = await stage.broker.connect();
  const response = client.send(Fetch, 12, fetchBody(...args)).then(({ responses }) => responses[0].partitions[0]);
  const isWaiting = () => Promise.race([response.then(() => false), sleep(200, true)]);
  stage.check('it waits', await isWaiting(), true);
  return { response, isWaiting };
}

export const fetch: Scenarios = {
  async 'serves every version of Fetch, by name and by id, and converts nothing'(stage) {
    const topic = await stage.topic();
    await stage.append(topic, batchOf('a=1 b=2', [10, 20]));
    await stage.append(topic, batchOf('c=3', 30, { codec: 'zstd' }));
    for (const version of versionsOf(Fetch)) {
      const ask = (name: string, topicId: string, partition: number) => {
        const partitions = [{ partition, fetchOffset: 1, partitionMaxBytes: 1000 }];
        return stage.send(Fetch, version, {
          isolationLevel: version % 2,
          topics: [{ topic: name, topicId, partitions }],
        });
      };
      const response = await ask(topic, stage.idOf(topic), 0);
      const records = [expect.stringMatching(/^0-1 none/), expect.stringMatching(/^2-2 zstd/)];
      stage.check(`v${version}`, response, { responses: [{ partitions: [{ highWatermark: 3, records }] }] });
      stage.note('unknown partition', await ask(topic, stage.idOf(topic), 1));
      stage.note('unknown topic', await ask(NO_TOPIC.name, NO_TOPIC.id, 0));
    }
  },

  async 'gives empty records, never null, when it has none to give'(stage) {
    const topic = await stage.topic();
    stage.check('empty', await stage.fetch(topic, 0), { errorCode: 0, records: [], abortedTransactions: null });
    await stage.write(topic, 'a=1');
    const committed = await stage.fetch(topic, 1, { isolationLevel: 1 });
    stage.check('at the end', committed, { errorCode: 0, records: [], abortedTransactions: [] });
    const outOfRange = { errorCode: 1, records: [], highWatermark: -1, lastStableOffset: -1, logStartOffset: -1 };
    const waiting = { maxWaitMs: FOREVER_MS };
    for (const offset of [2, -1, 2 ** 40])
      stage.check(`at ${offset}`, await stage.fetch(topic, offset, waiting), outOfRange);
    stage.check('unknown partition', await stage.fetch(topic, 0, { partition: 1, ...waiting }), {
      errorCode: 3,
      records: [],
    });
    stage.note('no topics', await stage.send(Fetch, 12, { ...waiting, minBytes: 1, topics: [] }));
  },

  async 'gives the first batch whole, and cuts the rest at the limit'(stage) {
    const topic = await stage.topic();
    await stage.append(topic, batchOf('a=1 b=2 c=3'));
    for (const _ of [3, 4]) await stage.append(topic, batchOfSize(300));
    const whole = { records: ['0-2 none epoch 0 times 1000/1000 [0:a=1@1000 1:b=2@1000 2:c=3@1000]'] };
    for (const [offset, maxBytes] of [
      [0, 10],
      [1, 10],
      [2, 0],
    ]) {
      stage.check(`${maxBytes} bytes at ${offset}`, await stage.fetch(topic, offset, { maxBytes }), whole);
    }
    for (const maxBytes of [299, 300, 305, 599, 600]) {
      const { records } = await stage.fetch(topic, 3, { maxBytes });
      stage.check(`bytes given for ${maxBytes}`, records?.length, Math.max(300, maxBytes));
    }
  },

  async 'shares the limit among partitions in the order asked, and makes an exception only for the first'(stage) {
    const topic = await stage.topic({}, 3);
    for (const partition of [1, 1, 2, 2]) await stage.append(topic, batchOfSize(300), partition);
    const sizes = async (order: number[], maxBytes: number, partitionMaxBytes: number) => {
      const partitions = order.map((partition) => ({ partition, fetchOffset: 0, partitionMaxBytes }));
      const { responses } = await stage.send(Fetch, 12, { maxBytes, topics: [{ topic, partitions }] });
      return responses[0].partitions
        .map(({ partitionIndex, records }) => `${partitionIndex}:${records?.length}`)
        .join(' ');
    };
    stage.check('no room at all', await sizes([0, 1, 2], 0, 1000), '0:0 1:300 2:0');
    stage.check('no room in a partition', await sizes([2, 1, 0], 5000, 10), '2:300 1:0 0:0');
    stage.check('less than a batch left', await sizes([1, 2], 800, 1000), '1:600 2:0');
    stage.check('more than a batch left', await sizes([1, 2], 1000, 1000), '1:600 2:400');
    stage.check('room for all', await sizes([2, 0, 1], 5000, 1000), '2:600 0:0 1:600');
  },

  async 'reads from one segment at a time, and does not wait at a closed one'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 b=2 | c=3');
    const { records } = await stage.fetch(topic, 0, { minBytes: 100_000, maxWaitMs: FOREVER_MS });
    stage.check('batches', records, [expect.stringMatching(/^0-0/), expect.stringMatching(/^1-1/)]);
  },

  async 'holds a fetch until it has enough bytes'(stage) {
    const topic = await stage.topic();
    const { response, isWaiting } = await waitingFetch(stage, topic, 0, { minBytes: 600, maxWaitMs: FOREVER_MS });
    await stage.append(topic, batchOfSize(300));
    stage.check('with half of them', await isWaiting(), true);
    await stage.append(topic, batchOfSize(300));
    stage.check('with all', await response, { highWatermark: 2, records: [expect.any(String), expect.any(String)] });
  },

  async 'ends the wait with what there is when the time is up'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1');
    const beganMs = performance.now();
    stage.check('answer', await stage.fetch(topic, 0, { minBytes: 1000, maxWaitMs: 400 }), {
      records: [expect.any(String)],
    });
    stage.check('it waited', performance.now() - beganMs > 350, true);
    stage.check('for no bytes', await stage.fetch(topic, 1, { minBytes: 0, maxWaitMs: FOREVER_MS }), { records: [] });
  },

  async 'wakes every fetch that waits on a partition'(stage) {
    const topic = await stage.topic();
    const first = await waitingFetch(stage, topic, 0, { maxWaitMs: FOREVER_MS });
    const second = await waitingFetch(stage, topic, 0, { maxWaitMs: FOREVER_MS, isolationLevel: 1 });
    await stage.write(topic, 'a=1');
    for (const { response } of [first, second])
      stage.check('answer', await response, { records: [expect.any(String)] });
  },
};
