import { closeSync, openSync, writeSync } from 'node:fs';
import { expect } from 'vitest';
import { At, CODECS } from '../../src/record/header.ts';
import { Time } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize, fetchAllBatches, patched } from '../support/wire-batches.ts';
import { COMPACT, DAY_MS, ROLL_MS, type Scenarios } from './harness/stage.ts';

function overwrite(file: string, bytes: Buffer) {
  const descriptor = openSync(file, 'r+');
  writeSync(descriptor, bytes, 0, bytes.length, 0);
  closeSync(descriptor);
}

export const cleaner: Scenarios = {
  async 'leaves the active segment alone, and lets nothing in it supersede'(stage) {
    const topic = await stage.topic(COMPACT);
    await stage.write(topic, 'a=1 a=2 a=3');
    await stage.letBackgroundRun();
    stage.check('after silence', await stage.read(topic), '0:a=1 1:a=2 2:a=3');
    await stage.write(topic, '| a=4');
    await stage.untilCleaned(topic, 3);
    stage.check('after a roll', await stage.read(topic), '2:a=3 3:a=4');
  },

  async 'keeps the offset span and codec of a batch that it thins'(stage) {
    for (const codec of CODECS) {
      const topic = await stage.topic();
      await stage.append(topic, batchOf('a=1 b=1 c=1 d=1 e=1', [10, 20, 30, 40, 50], { codec }));
      await stage.write(topic, 'd=2 e=2 | z=1');
      await stage.compact(topic);
      const thinned = `0-4 ${codec} epoch 0 times 10/30 [0:a=1@10 1:b=1@20 2:c=1@30]`;
      stage.check(`${codec} at 3`, await stage.fetch(topic, 3, { maxBytes: 1 }), { records: [thinned] });
    }
  },

  async 'does not move the start of the log'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, `${'a=old '.repeat(10)}a=new | z=1`);
    await stage.compact(topic);
    stage.check('earliest', await stage.listOffset(topic, Time.earliest), { offset: 0 });
    stage.check('time 0', await stage.listOffset(topic, 0), { offset: 10 });
    stage.check('a fetch at 0', await stage.fetch(topic, 0), { records: [expect.stringMatching(/^10-10/)] });
  },

  async 'merges small segments, and lets a fetch cross the empty ones that it cannot merge'(stage) {
    const merged = await stage.topic();
    await stage.write(merged, 'a=1 | b=1 | a=2 | c=1 | z=1');
    await stage.compact(merged);
    stage.check('merged', [stage.segmentsOf(merged), await stage.read(merged)], [[0, 4], '1:b=1 2:a=2 3:c=1 4:z=1']);

    const emptied = await stage.topic({ 'internal.segment.bytes': 300 });
    for (let count = 0; count < 4; count++) await stage.append(emptied, batchOfSize(300));
    await stage.compact(emptied);
    stage.note('segments', stage.segmentsOf(emptied));
    stage.check('a fetch at 0', await stage.fetch(emptied, 0), { records: [expect.stringMatching(/^2-2/)] });
  },

  async 'cleans only above the dirty ratio'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 b=1 | a=2');
    await stage.compact(topic, { 'min.cleanable.dirty.ratio': 0.5 });
    await stage.write(topic, 'b=2 | c=1');
    await stage.letBackgroundRun();
    stage.check('at exactly a half', await stage.read(topic), '0:a=1 1:b=1 2:a=2 3:b=2 4:c=1');
    await stage.write(topic, '| z=1');
    await stage.untilCleaned(topic, 5);
    stage.check('above it', await stage.read(topic), '2:a=2 3:b=2 4:c=1 5:z=1');
  },

  async 'holds back segments younger than min.compaction.lag.ms'(stage) {
    const topic = await stage.topic({ 'segment.ms': 1000 });
    await stage.write(topic, 'a=1 a=2');
    const nowMs = Date.now();
    await stage.append(topic, batchOf('a=3 a=4', nowMs));
    await stage.append(topic, batchOf('z=1', nowMs + 2000));
    await stage.configure(topic, { ...COMPACT, 'min.compaction.lag.ms': DAY_MS });
    await stage.untilCleaned(topic, 2);
    await stage.letBackgroundRun();
    stage.check('held back', await stage.read(topic), '1:a=2 2:a=3 3:a=4 4:z=1');
    await stage.compact(topic, { 'min.compaction.lag.ms': 0 });
    stage.check('released', await stage.read(topic), '3:a=4 4:z=1');
  },

  async 'meets max.compaction.lag.ms, whatever the dirty ratio'(stage) {
    const settings = { ...COMPACT, 'min.cleanable.dirty.ratio': 1, 'max.compaction.lag.ms': 1000 };
    const [topic, nowMs] = [await stage.topic(settings), Date.now()];
    await stage.append(topic, batchOf('a=1 a=2 a=3', nowMs));
    await until('the lag to pass', () => Date.now() > nowMs + 1500);
    await (stage.kind === 'klamm' ? stage.untilCleaned(topic, 3) : stage.letBackgroundRun());
    stage.differs('after silence', await stage.read(topic), {
      because: 'Kafka waits for the next append',
      kafka: '0:a=1 1:a=2 2:a=3',
      klamm: '2:a=3',
    });
    await stage.append(topic, batchOf('b=1', Date.now()));
    await stage.untilCleaned(topic, 3);
    stage.check('after a later append', await stage.read(topic), '2:a=3 3:b=1');
  },

  async 'takes several passes over more keys than its map holds'(stage) {
    const topic = await stage.topic();
    const keys = Array.from({ length: 50_000 }, (_, index) => `k${index}`);
    for (const value of ['old', 'new']) {
      for (let at = 0; at < keys.length; at += 10_000) {
        await stage.append(
          topic,
          batchOf(
            keys
              .slice(at, at + 10_000)
              .map((key) => `${key}=${value}`)
              .join(' '),
          ),
        );
      }
    }
    await stage.write(topic, '| z=1');
    await stage.compact(topic);
    const expected = [...keys.map((key, index) => `${50_000 + index}:${key}=new`), '100000:z=1'].join(' ');
    stage.check('each last value is left, and no other', (await stage.read(topic)) === expected, true);
  },

  async 'drops a record without a key once the policy becomes compact'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, '~=1 a=1 =2 | z=1');
    await stage.compact(topic);
    stage.check('log', await stage.read(topic), '1:a=1 2:=2 3:z=1');
  },

  async "keeps a live producer's last batch as a bare header"(stage) {
    const [topic, producerId, nowMs] = [await stage.topic(), await stage.newProducerId(), Date.now()];
    const fields = { producerId, producerEpoch: 0, codec: 'gzip' } as const;
    await stage.append(topic, batchOf('a=1', nowMs, { ...fields, baseSequence: 0 }));
    await stage.append(topic, batchOf('a=2 a=3', nowMs, { ...fields, baseSequence: 1 }));
    await stage.append(topic, batchOf('a=4', nowMs));
    await stage.configure(topic, { 'segment.ms': 1 });
    await stage.append(topic, batchOf('z=1', nowMs + 2));
    await stage.compact(topic);
    const [first] = await fetchAllBatches(stage, topic);
    stage.check('the first batch', first, ['1-2 none epoch 0 sequence 0/1 times -1/recent []']);
    stage.check('log', await stage.read(topic), '3:a=4 4:z=1');
  },

  async 'goes on with other partitions when one cannot be cleaned'(stage) {
    const topic = await stage.topic();
    await stage.append(topic, batchOf('a=1 a=2'));
    await stage.append(topic, batchOf('z=1', 2 * ROLL_MS));
    const [sound] = await fetchAllBatches(stage, topic);
    overwrite(
      stage.fileOf(topic, 0),
      patched(sound, (batch) => batch.writeInt32BE(3, At.recordCount)),
    );
    await stage.configure(topic, COMPACT);
    const complaint = new RegExp(`^(WARN|ERROR|.*"level":"(warn|error)").*${topic}-0`, 'm');
    await until('the cleaner to fail', () => complaint.test(stage.broker.output()));
    await stage.letBackgroundRun();
    overwrite(stage.fileOf(topic, 0), sound);
    await (stage.kind === 'klamm' ? stage.untilCleaned(topic, 2) : stage.letBackgroundRun());
    stage.differs('once mended', await stage.read(topic), {
      because: 'Kafka does not try again until it restarts',
      kafka: '0:a=1 1:a=2 2:z=1',
      klamm: '1:a=2 2:z=1',
    });
  },
};
