import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { CODECS } from '../../src/record/header.ts';
import { Time } from '../support/broker-requests.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';
import type { Scenarios } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

const FIRST_VERSION_FOR = new Map([
  [-1, 1],
  [-2, 1],
  [-3, 7],
  [-4, 8],
  [-5, 9],
  [-6, 11],
  [-7, Infinity],
  [15, 1],
  [99, 1],
]);
const NOT_FOUND = { errorCode: 0, offset: -1, timestamp: -1 };

export const listOffsets: Scenarios = {
  async 'knows each special time from its own version of ListOffsets on'(stage) {
    const topic = await stage.topic();
    await stage.append(topic, batchOf('a=1 b=2 c=3', [10, 30, 20]));
    for (const version of versionsOf(ListOffsets)) {
      for (const [time, firstVersion] of FIRST_VERSION_FOR) {
        const response = await stage.listOffset(topic, time, { version, isolationLevel: version % 2 });
        stage.check(`v${version} at ${time}`, response, { errorCode: version >= firstVersion ? 0 : 35 });
      }
    }
  },

  async 'answers for each partition, known or not, and refuses one that is named twice'(stage) {
    const name = await stage.topic({}, 3);
    await stage.write(name, 'a=1');
    const at = (...indexes: number[]) => indexes.map((partitionIndex) => ({ partitionIndex, timestamp: Time.latest }));
    const topics = [
      { name, partitions: at(0, 1, 2, 2, 7) },
      { name: NO_TOPIC.name, partitions: at(0) },
    ];
    for (const version of [1, 11])
      stage.note(`v${version}`, await stage.send(ListOffsets, version, { replicaId: -1, topics }));
  },

  async 'finds a time inside a batch, in every codec'(stage) {
    for (const codec of CODECS) {
      const topic = await stage.topic();
      await stage.append(topic, batchOf('a=1 b=2 c=3', [10, 20, 30], { codec }));
      stage.check(`${codec} at 20`, await stage.listOffset(topic, 20), { offset: 1, timestamp: 20 });
      stage.check(`${codec} at 21`, await stage.listOffset(topic, 21), { offset: 2, timestamp: 30 });
      stage.check(`${codec} at 31`, await stage.listOffset(topic, 31), NOT_FOUND);
    }
  },

  async 'finds the first record with the largest timestamp'(stage) {
    const topic = await stage.topic();
    stage.check('empty', await stage.listOffset(topic, Time.maxTimestamp), NOT_FOUND);
    for (const time of [0, -1, -2, -4, -5, -6])
      stage.note(`empty at ${time}`, await stage.listOffset(topic, time, { version: 11 }));
    await stage.append(topic, batchOf('a=1 b=2 c=3', [10, 30, 20]));
    await stage.append(topic, batchOf('d=4 e=5', [30, 5]));
    stage.check('a tie', await stage.listOffset(topic, Time.maxTimestamp), { offset: 1, timestamp: 30 });
  },

  async 'finds the first match in offset order, across segments and with times out of order'(stage) {
    const topic = await stage.topic({ 'internal.segment.bytes': 4000, 'index.interval.bytes': 500 });
    const times = Array.from({ length: 60 }, (_, index) => 100 + 10 * index + ((index * 37) % 11) * 25);
    for (const time of times) await stage.append(topic, batchOfSize(300, time));
    const asked = [0, ...times.flatMap((time) => [time, time + 1])];
    const found = await Promise.all(asked.map(async (time) => (await stage.listOffset(topic, time)).offset));
    stage.check(
      'offsets',
      found,
      asked.map((time) => times.findIndex((stamped) => stamped >= time)),
    );
    const largest = Math.max(...times);
    stage.check('largest', await stage.listOffset(topic, Time.maxTimestamp), {
      offset: times.indexOf(largest),
      timestamp: largest,
    });
  },
};
