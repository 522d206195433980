import { readdirSync } from 'node:fs';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';
import { COMPACT, DAY_MS, type Scenarios } from './harness/stage.ts';

/** The default. */
const A_WEEK = { 'retention.ms': 7 * DAY_MS };
const ONE_BATCH_A_SEGMENT = { 'internal.segment.bytes': 1024 };

export const retention: Scenarios = {
  async 'expires records stamped in seconds at once, and refuses a fetch below the new start'(stage) {
    const topic = await stage.topic(A_WEEK);
    await stage.append(topic, batchOf('a=1 b=2', Math.floor(Date.now() / 1000)));
    await stage.append(topic, batchOf('c=3', Date.now()));
    await stage.untilStartIs(topic, 2);
    stage.check('range', await stage.range(topic), { start: 2, end: 3 });
    stage.check('at 0', await stage.fetch(topic, 0), { errorCode: 1 });
    stage.check('at 2', await stage.fetch(topic, 2), { errorCode: 0, logStartOffset: 2 });
  },

  async 'rolls and deletes an active segment that has wholly expired'(stage) {
    const topic = await stage.topic(A_WEEK);
    await stage.append(topic, batchOf('a=1 b=2 c=3', Date.now() - 8 * DAY_MS));
    await stage.untilStartIs(topic, 3);
    await stage.letBackgroundRun();
    stage.check('range', await stage.range(topic), { start: 3, end: 3 });
    stage.check('segments', stage.segmentsOf(topic), [3]);
    stage.check('the next offset', await stage.append(topic, batchOf('d=4', Date.now())), 3);
  },

  async 'keeps expired segments behind a young one'(stage) {
    const topic = await stage.topic({ ...A_WEEK, ...ONE_BATCH_A_SEGMENT });
    for (const days of [0, 30, 30, 0]) await stage.append(topic, batchOfSize(1024, Date.now() - days * DAY_MS));
    await stage.letBackgroundRun();
    stage.check('segments', stage.segmentsOf(topic), [0, 1, 2, 3]);
    await stage.deleteRecords(topic, 1);
    await stage.untilStartIs(topic, 3);
    stage.check('once that is deleted', await stage.range(topic), { start: 3, end: 4 });
  },

  async 'treats retention.bytes as a floor'(stage) {
    for (const [limitBytes, start] of [
      [2500, 2],
      [2048, 3],
      [0, 5],
    ]) {
      const topic = await stage.topic(ONE_BATCH_A_SEGMENT);
      for (let count = 0; count < 5; count++) await stage.append(topic, batchOfSize(1024));
      await stage.configure(topic, { 'retention.bytes': limitBytes });
      await stage.untilStartIs(topic, start);
      stage.check(`five segments under ${limitBytes}`, await stage.range(topic), { start, end: 5 });
    }
  },

  async 'ages a segment with no timestamps by its file, and keeps one from the future'(stage) {
    const [unstamped, future] = [await stage.topic(A_WEEK), await stage.topic({ 'retention.ms': 1 })];
    await stage.append(unstamped, batchOf('a=1', -1));
    await stage.append(future, batchOf('a=1', Date.now() + 1_800_000));
    await stage.letBackgroundRun();
    stage.check('starts', [await stage.startOffset(unstamped), await stage.startOffset(future)], [0, 0]);
    await stage.configure(unstamped, { 'retention.ms': 1 });
    await stage.untilStartIs(unstamped, 1);
  },

  async 'expires records only under a policy that includes delete'(stage) {
    const policies = { compact: 0, '': 0, 'compact,delete': 2, 'delete,compact': 2 };
    for (const [policy, start] of Object.entries(policies)) {
      const topic = await stage.topic({ ...COMPACT, ...A_WEEK, 'cleanup.policy': policy });
      await stage.write(topic, 'a=1 | b=2');
      await (start ? stage.untilStartIs(topic, start) : stage.letBackgroundRun());
      stage.check(`policy "${policy}"`, await stage.range(topic), { start, end: 2 });
    }
  },

  async 'renames expired files at once, and unlinks them after the delay'(stage) {
    const waitingIn = (topic: string) =>
      readdirSync(stage.dirOf(topic)).filter((name) => /(?<!unflushed)\.deleted$/.test(name));
    const [slow, quick] = [
      await stage.topic({ 'file.delete.delay.ms': DAY_MS }),
      await stage.topic({ 'file.delete.delay.ms': 0 }),
    ];
    for (const topic of [slow, quick]) {
      await stage.write(topic, 'a=1');
      await stage.configure(topic, A_WEEK);
      await stage.untilStartIs(topic, 1);
    }
    await stage.letBackgroundRun();
    await until('the files to go', () => waitingIn(quick).length === 0);
    stage.check('segments', [stage.segmentsOf(slow), stage.segmentsOf(quick)], [[1], [1]]);
    stage.check(
      'waiting',
      waitingIn(slow)
        .sort()
        .map((name) => name.slice(19)),
      ['0.index.deleted', '0.log.deleted', '0.timeindex.deleted'],
    );
  },
};
