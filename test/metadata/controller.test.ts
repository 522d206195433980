import { expect, test } from 'vitest';
import { configRecord } from '../../src/metadata/records.ts';
import { settle } from '../support/manual-clock.ts';
import { create, formattedMachine, open, remove, topicNames } from './fixtures.ts';

test('decides each change on the image that the one before left', async () => {
  const controller = await open(await formattedMachine());
  const outcomes = await Promise.all([create(controller, 'a'), create(controller, 'a'), remove(controller, 'a')]);
  expect(outcomes.map(([{ errorCode }]) => errorCode)).toEqual([0, 36, 0]);
});

test('tells listeners what changed, once it is in the image', async () => {
  const controller = await open(await formattedMachine());
  const seen = [];
  controller.subscribe(async (change) =>
    seen.push([[...change.topicNames], change.brokerConfigs, topicNames(controller)]),
  );
  await create(controller, 'a');
  await controller.change(() => ({ records: [configRecord(2, 'a', 'retention.ms', '1')] }));
  await controller.change(() => ({ records: [configRecord(4, '1', 'log.retention.ms', '1')] }));
  await controller.nextProducerId();
  await remove(controller, 'a');
  expect(seen).toEqual([
    [['a'], false, ['a']],
    [['a'], false, ['a']],
    [[], true, ['a']],
    [['a'], false, []],
  ]);
});

test('holds back the response, the next change and closing until the listeners are done', async () => {
  const controller = await open(await formattedMachine());
  let release = () => {};
  const gate = new Promise((resolve) => {
    release = resolve;
  });
  controller.subscribe(() => gate);
  const done = [];
  const all = [create(controller, 'a'), create(controller, 'b'), controller.close()].map((each, index) =>
    each.then(() => done.push(index)),
  );
  await settle();
  expect([done, topicNames(controller)]).toEqual([[], ['a']]);
  release();
  await Promise.all(all);
  expect(topicNames(controller)).toEqual(['a', 'b']);
  await expect(create(controller, 'c')).rejects.toThrow('shutting down');
});

test('goes on after a decision or a listener throws', async () => {
  const machine = await formattedMachine();
  const controller = await open(machine);
  controller.subscribe(() => Promise.reject(new Error('no room')));
  await expect(controller.change(() => JSON.parse('{'))).rejects.toThrow(SyntaxError);
  expect(await create(controller, 'a')).toMatchObject([{ errorCode: 0 }]);
  expect(machine.logged).toMatchObject([{ level: 'error', message: expect.stringContaining('no room') }]);
});

test('gives out producer ids in blocks of 1,000, and abandons a block at a restart', async () => {
  const machine = await formattedMachine();
  const controller = await open(machine);
  const ids = await Promise.all(Array.from({ length: 2500 }, () => controller.nextProducerId()));
  expect(ids.sort((a, b) => a - b)).toEqual(Array.from({ length: 2500 }, (_, index) => index));
  expect(await (await open(machine)).nextProducerId()).toBe(3000);
});
