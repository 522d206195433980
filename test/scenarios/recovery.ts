import { appendFileSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { readHeader } from '../../src/record/header.ts';
import { Time } from '../support/broker-requests.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';
import type { Scenarios, Stage } from './harness/stage.ts';

const BATCH_BYTES = 300;
const LAST_AT = 2 * BATCH_BYTES;

const withLength = (length: number) => (log: Buffer) => {
  log.writeInt32BE(length, LAST_AT + 8);
  return log;
};

/** Three batches that are not synced, a kill, and damage to the file. */
const survives = (damage: (log: Buffer) => Buffer, batchCount: number) => async (stage: Stage) => {
  const topic = await stage.topic(stage.broker.kind === 'klamm' ? { 'klamm.write.caching': true } : {});
  for (const timestamp of [10, 20, 30]) await stage.append(topic, batchOfSize(BATCH_BYTES, timestamp));
  const file = stage.fileOf(topic, 0);
  const before = readFileSync(file);
  await stage.kill(() => writeFileSync(file, damage(readFileSync(file))));
  stage.check('range', await stage.range(topic), { start: 0, end: batchCount });
  stage.check(
    'the file holds just those',
    readFileSync(file).equals(before.subarray(0, batchCount * BATCH_BYTES)),
    true,
  );
  stage.check('largest timestamp', await stage.listOffset(topic, Time.maxTimestamp), { timestamp: 10 * batchCount });
  stage.check('the next offset', await stage.append(topic, batchOf('a=1')), batchCount);
};

export const recovery: Scenarios = {
  'drops a last batch that is cut short': survives((log) => log.subarray(0, -10), 2),
  'drops a last batch that is cut inside its header': survives((log) => log.subarray(0, LAST_AT + 7), 2),
  'drops a last batch whose end is zeros': survives((log) => log.fill(0, log.length - 20), 2),
  'drops a last batch whose length is huge': survives(withLength(2 ** 31 - 1), 2),
  'drops a last batch whose length is negative': survives(withLength(-5), 2),
  'drops zeros after the last batch': survives((log) => Buffer.concat([log, Buffer.alloc(4096)]), 3),
  'ends the log before a damaged batch': survives((log) => log.fill('!', BATCH_BYTES + 100, BATCH_BYTES + 101), 1),

  async 'rebuilds indexes that are missing or padded with zeros'(stage) {
    const topic = await stage.topic({ 'internal.segment.bytes': 10 * BATCH_BYTES, 'index.interval.bytes': 500 });
    const times = Array.from({ length: 28 }, (_, offset) => (offset === 14 ? 5000 : 100 + 10 * offset));
    for (const time of times) await stage.append(topic, batchOfSize(BATCH_BYTES, time));
    stage.check('segments', stage.segmentsOf(topic), [0, 10, 20]);
    const kinds = ['.index', '.timeindex'] as const;
    await stage.kill(() => {
      for (const kind of kinds) {
        rmSync(stage.fileOf(topic, 10, kind));
        appendFileSync(stage.fileOf(topic, 20, kind), Buffer.alloc(2400));
      }
    });
    const firstAt = async (offset: number) => {
      const { records } = await stage.fetch(topic, offset, { maxBytes: 1 });
      return records && readHeader(records, 0).baseOffset;
    };
    stage.check('by offset', await Promise.all(times.map((_, offset) => firstAt(offset))), [...times.keys()]);
    const found = await Promise.all(times.map(async (time) => (await stage.listOffset(topic, time)).offset));
    stage.check(
      'by time',
      found,
      times.map((time) => times.findIndex((stamped) => stamped >= time)),
    );
    stage.check('largest timestamp', await stage.listOffset(topic, Time.maxTimestamp), { offset: 14, timestamp: 5000 });
    await stage.restart(() => {
      for (const file of [0, 10, 20].flatMap((base) => kinds.map((kind) => stage.fileOf(topic, base, kind)))) {
        stage.note(file.slice(-13), existsSync(file) && readFileSync(file).toString('hex'));
      }
    });
  },
};
