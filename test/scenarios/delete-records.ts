import { expect } from 'vitest';
import { DeleteRecords } from '../../src/protocol/messages/delete-records.ts';
import { Time } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { COMPACT, ROLL_MS, type Scenarios } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

export const deleteRecords: Scenarios = {
  async 'moves the start in every version of DeleteRecords'(stage) {
    for (const version of versionsOf(DeleteRecords)) {
      const topic = await stage.topic();
      await stage.write(topic, 'a=1 b=2 c=3');
      const upTo = (offset: number, partition = 0) => stage.deleteRecords(topic, offset, { version, partition });
      stage.check(`v${version} to 2`, await upTo(2), { errorCode: 0, lowWatermark: 2 });
      stage.check('below the start', await upTo(1), { errorCode: 0, lowWatermark: 2 });
      stage.check('past the end', await upTo(4), { errorCode: 1 });
      stage.check('to -2', await upTo(-2), { errorCode: 1 });
      stage.check('to the end', await upTo(-1), { errorCode: 0, lowWatermark: 3 });
      stage.check('unknown partition', await upTo(0, 1), { errorCode: 3 });
      stage.check('unknown topic', await stage.deleteRecords(NO_TOPIC.name, 0, { version }), { errorCode: 3 });
      stage.check('the next write', await stage.produce(topic, batchOf('d=4')), { baseOffset: 3, logStartOffset: 3 });
    }
  },

  async 'deletes no records of a topic that only compacts'(stage) {
    for (const [policy, errorCode] of [
      ['compact', 44],
      ['compact,delete', 0],
      ['', 0],
    ] as const) {
      const topic = await stage.topic({ ...COMPACT, 'cleanup.policy': policy });
      await stage.write(topic, 'a=1');
      stage.check(`policy "${policy}"`, await stage.deleteRecords(topic, 1), { errorCode });
    }
  },

  async 'lets the log start inside a batch'(stage) {
    const topic = await stage.topic();
    await stage.append(topic, batchOf('a=1 b=2 c=3 d=4 e=5'));
    await stage.deleteRecords(topic, 3);
    stage.check('time 0', await stage.listOffset(topic, 0), { offset: 3 });
    stage.check('earliest', await stage.listOffset(topic, Time.earliest), { offset: 3 });
    stage.check('at 2', await stage.fetch(topic, 2), { errorCode: 1 });
    stage.check('at 3', await stage.fetch(topic, 3), {
      logStartOffset: 3,
      records: [expect.stringMatching(/^0-4 .*\[0:a/)],
    });
  },

  async 'removes the segments below the start, but never the active one'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 | b=2 | c=3');
    await stage.deleteRecords(topic, -1);
    await until('two segments to go', () => stage.segmentsOf(topic).length === 1);
    await stage.letBackgroundRun();
    stage.check('segments', stage.segmentsOf(topic), [2]);
  },

  async 'finds no deleted record by its time'(stage) {
    const topic = await stage.topic({ 'internal.segment.bytes': 100 });
    await stage.append(topic, batchOf('a=1 b=2', [ROLL_MS, 10]));
    await stage.append(topic, batchOf('c=3', 50));
    await stage.deleteRecords(topic, 1);
    stage.differs('the largest timestamp', (await stage.listOffset(topic, Time.maxTimestamp)).offset, {
      because: 'Kafka answers with an offset below the start',
      kafka: 0,
      klamm: 2,
    });
    stage.differs(
      'a time that the first segment has only below the start',
      (await stage.listOffset(topic, 40)).offset,
      {
        because: 'Kafka gives up after that segment',
        kafka: -1,
        klamm: 2,
      },
    );
  },

  async 'does not bring deleted records back at a restart'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 b=2 c=3');
    await stage.deleteRecords(topic, 1);
    await stage.kill();
    stage.differs('after a kill', await stage.startOffset(topic), {
      because: 'Kafka saves the start once a minute',
      klamm: 1,
    });
    await stage.deleteRecords(topic, 2);
    await stage.restart();
    stage.check('after a clean stop', await stage.read(topic), '2:c=3');
  },
};
