import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { readRecords } from '../../src/record/cursor.ts';
import { Attribute, readHeader } from '../../src/record/header.ts';
import { until } from '../support/until.ts';
import { batchOf, fetchAllBatches } from '../support/wire-batches.ts';
import { COMPACT, DAY_MS, type Scenarios } from './harness/stage.ts';

export const tombstones: Scenarios = {
  async 'gives a tombstone its horizon at the first cleaning, and never moves it'(stage) {
    const topic = await stage.topic({ 'delete.retention.ms': DAY_MS });
    await stage.append(topic, batchOf('a=1 b=1 a', [10, 20, 30]));
    await stage.write(topic, '| c=1');
    const beforeMs = Date.now();
    await stage.compact(topic);
    const [batch] = await fetchAllBatches(stage, topic);
    const { attributes, baseTimestamp: horizonMs } = readHeader(batch, 0);
    stage.note('batch', batch);
    stage.check('attributes', attributes, Attribute.deleteHorizon);
    stage.check('a day from the cleaning', horizonMs >= beforeMs + DAY_MS && horizonMs <= Date.now() + DAY_MS, true);
    stage.check(
      'record times',
      readRecords(batch).map(({ timestamp }) => timestamp),
      [20, 30],
    );

    await stage.configure(topic, { 'delete.retention.ms': 0 });
    await stage.write(topic, 'b=2 | z=1');
    await stage.untilCleaned(topic, 5);
    stage.check('thinned again', await stage.read(topic), '2:a 3:c=1 4:b=2 5:z=1');
    stage.check(
      'same horizon',
      readHeader((await fetchAllBatches(stage, topic))[0], 0).baseTimestamp === horizonMs,
      true,
    );
  },

  async 'keeps a tombstone past its horizon until new data brings another cleaning'(stage) {
    const topic = await stage.topic({ 'delete.retention.ms': 100 });
    await stage.write(topic, 'a=1 a | b=1');
    await stage.compact(topic);
    const { baseTimestamp: horizonMs } = readHeader((await fetchAllBatches(stage, topic))[0], 0);
    await until('the horizon', () => Date.now() > horizonMs);
    await stage.letBackgroundRun();
    stage.check('with no new data', await stage.read(topic), '1:a 2:b=1');
    await stage.write(topic, '| z=1');
    await stage.untilCleaned(topic, 3);
    stage.check('after a roll', await stage.read(topic), '2:b=1 3:z=1');
  },

  async 'compacts A=1, B=x, A=2, C=y, B=null to A=2 and C=y after two more rolls'(stage) {
    const topic = await stage.topic({ ...COMPACT, 'segment.ms': 1, 'delete.retention.ms': 0 });
    for (const record of ['A=1', 'B=x', 'A=2', 'C=y', 'B', 'later=1', 'last=1']) {
      await sleep(5);
      await stage.untilCleaned(topic, await stage.append(topic, batchOf(record, Date.now())));
    }
    stage.check('log', await stage.read(topic), '2:A=2 3:C=y 5:later=1 6:last=1');
  },

  async 'keeps the last batch before the active segment as a bare header'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 ~=2 | z=1');
    await stage.compact(topic);
    const last = '2-2 none epoch 0 times 691201000/691201000 [2:z=1@691201000]';
    const because = 'Kafka 4.4 keeps it only at the high watermark, and Klamm always, as Kafka 4.3 does';
    const batches = {
      kafka: [[expect.any(String)], [last]],
      klamm: [[expect.any(String)], ['1-1 none epoch 0 times -1/1000 []'], [last]],
    };
    stage.differs('batches', await fetchAllBatches(stage, topic), { because, ...batches });
    stage.check('at 1', await stage.fetch(topic, 1), { records: [last] });
  },
};
