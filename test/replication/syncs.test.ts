import { expect, onTestFinished, test } from 'vitest';
import { failWhere } from '../storage/support.ts';
import { batchOf } from '../support/wire-batches.ts';
import { type Node, soon, startRig } from './rig.ts';

/** The syncs of the node's segments go on only after the result is called. */
function holdSyncs({ disk }: Node) {
  let release: () => void;
  const held = new Promise<void>((resolve) => {
    release = resolve;
  });
  disk.latency = async (path, operation) => void (operation === 'sync' && /t-0.*log$/.test(path) && (await held));
  onTestFinished(release);
  return release;
}

test.each([1, 2])('a write is neither acknowledged nor served until broker %i has synced it', async (id) => {
  const { rig, one } = await startRig();
  await one.append('t', batchOf('a=1'));
  const release = holdSyncs(rig.nodes.get(id));
  const producing = (await one.apart()).produce('t', batchOf('a=2'));
  await soon('the copies', () => [...rig.nodes.values()].every((node) => node.log('t').logEndOffset === 2));
  // A write to another topic takes a whole round of fetches.
  await rig.createTopic('u');
  await one.append('u', batchOf('b=1'));
  expect(await one.endOffset('t')).toBe(1);
  release();
  await producing;
  await soon('the commit', async () => (await one.endOffset('t')) === 2);
});

test('a follower whose sync has failed leaves the ISR before the write is acknowledged', async () => {
  const { rig, one, two } = await startRig({}, { 'replica.lag.time.max.ms': 1000 });
  await one.append('t', batchOf('a=1'));
  failWhere(two.disk, /^sync .*\.log$/);
  await one.produce('t', batchOf('a=2'));
  expect(rig.isr('t')).not.toContain('2');
});

test('a follower that becomes the only replica in sync serves its records once it has synced them', async () => {
  const { rig, one, two } = await startRig({ 'min.insync.replicas': 1 });
  await one.append('t', batchOf('a=1'));
  const release = holdSyncs(two);
  await one.produce('t', batchOf('a=2'), { acks: 1 });
  await soon('the copy', () => two.log('t').logEndOffset === 2);
  await rig.change('t', { leader: 2, isr: [2], replicas: [2] });
  expect(two.log('t').highWatermark).toBeLessThan(2);
  release();
  await soon('the commit', () => two.log('t').highWatermark === 2);
});
