import { expect, test } from 'vitest';
import { DescribeErasures, FindErasable } from '../../src/protocol/erasure-messages.ts';
import { failWhere } from '../storage/support.ts';
import { filesWith, taggedBatch } from '../support/purging.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { flipByte, Rig } from '../tiering/rig.ts';
import { countsOf, erase, order, outcomeOf, SECRET, wantedOf } from './support.ts';

const KEPT = '0:a=1 3:b=1';

/** The key is in the store, and in the active segment. */
async function startFilled(configs = {}) {
  const rig = await Rig.withTopic(configs);
  await rig.broker.append('t', batchOf(`a=1 ${SECRET}=x`, rig.clock.wallMs()));
  rig.broker.stored('t').log.roll();
  await rig.broker.append('t', batchOf(`${SECRET}=y b=1`, rig.clock.wallMs()));
  await rig.rounds();
  expect(rig.broker.baseOffsets('t')).toEqual([2]);
  return rig;
}

const holdersOf = ({ store, broker }: Rig, text = SECRET) => [
  ...filesWith(store, text, '/store'),
  ...filesWith(broker.machine.disk, text),
];

test('lists and erases both tiers, and has the receipt after a restart', async () => {
  const rig = await startFilled();
  const found = await rig.broker.send(FindErasable, 0, wantedOf(undefined, ['t']));
  expect([countsOf(found), holdersOf(rig).length]).toEqual([['t-0 disk 1', 't-0 store 1'], 2]);
  const id = await order(rig.broker);
  await rig.broker.append('t', batchOf(`${SECRET}=new`, rig.clock.wallMs()));
  await outcomeOf(rig.broker, id);
  expect([...holdersOf(rig, `${SECRET}\x02x`), ...holdersOf(rig, `${SECRET}\x02y`)]).toEqual([]);
  await rig.rounds();
  await rig.start(await rig.stop());
  const status = await outcomeOf(rig.broker, id);
  expect([countsOf(status), status.obstacles]).toEqual([['t-0 disk 1', 't-0 store 1'], []]);
  expect([await readShorthand(rig.broker, 't'), rig.broker.stored('t').log.erasures]).toEqual([
    `${KEPT} 4:${SECRET}=new`,
    [],
  ]);
});

test("a header takes its key's earlier value out of the store", async () => {
  const rig = await startFilled({ 'cleanup.policy': 'compact' });
  await rig.broker.append('t', taggedBatch('a=2', { customer: '17' }, rig.clock.wallMs()));
  expect((await erase(rig.broker, wantedOf({ headers: { customer: '17' } }))).obstacles).toEqual([]);
  expect(await readShorthand(rig.broker, 't')).not.toContain('a=');
});

test('does not end before the segments that the start has passed meanwhile are gone', async () => {
  const rig = await startFilled();
  rig.broker.stored('t').log.roll();
  await rig.rounds();
  let release: (() => void) | undefined;
  rig.store.before = (operation, path) => {
    if (operation === 'open' && path.endsWith('.log')) release ??= rig.hang();
  };
  const id = await order(rig.broker);
  await rig.clock.advanceUntil(() => release !== undefined, 500);
  // DeleteRecords would also begin a round, which deletes at once unless it has uploads to make.
  rig.broker.stored('t').log.remote.deleteBefore(4);
  release();
  expect([(await outcomeOf(rig.broker, id)).obstacles, holdersOf(rig)]).toEqual([[], []]);
});

test('hides the records while the store rejects, and goes on when it does not', async () => {
  const rig = await startFilled();
  failWhere(rig.store, /^write/, 'EACCES');
  const id = await order(rig.broker);
  expect((await outcomeOf(rig.broker, id)).obstacles).toMatchObject([{ cause: 'store-failed' }]);
  expect(await readShorthand(rig.broker, 't')).toBe(KEPT);
  failWhere(rig.store, /never/);
  await rig.rounds(30);
  expect([(await outcomeOf(rig.broker, id)).obstacles, holdersOf(rig)]).toEqual([[], []]);
});

test('names a corrupt object until it is put back', async () => {
  const rig = await startFilled();
  const flip = () => flipByte(rig.store, rig.pathOf(0, '.log'), 65);
  flip();
  const id = await order(rig.broker);
  expect((await outcomeOf(rig.broker, id)).obstacles).toMatchObject([{ cause: 'store-unreached' }]);
  flip();
  await rig.rounds(31);
  expect([(await rig.broker.send(DescribeErasures, 0, { id })).obstacles, holdersOf(rig)]).toEqual([[], []]);
});
