import { expect, test } from 'vitest';
import { configRecord } from '../../src/metadata/records.ts';
import { startRig } from './rig.ts';

test("the last fifth of etcd's quota is kept for elections, starts and internal topics", async () => {
  const { rig, nodes } = await startRig();
  const [first, second] = nodes;
  const usage = { usedBytes: 799, quotaBytes: 1000 };
  const connect = rig.etcd.connect.bind(rig.etcd);
  const measured = (store: typeof first.store) => Object.assign(store, { usage: async () => usage });
  rig.etcd.connect = () => measured(connect());
  for (const { store } of nodes) measured(store);
  await rig.run(second.create('fits', [2]));

  usage.usedBytes = 800;
  await expect(rig.run(second.create('waits', [2]))).rejects.toThrow(/KLAMM_ETCD_NEARLY_FULL.*only root/);
  const caching = { 'klamm.write.caching': 'true' };
  await expect(rig.run(second.create('waits', [2], caching))).rejects.toThrow('KLAMM_ETCD_NEARLY_FULL');
  const records = [configRecord(4, '', 'klamm.write.caching', 'true')];
  await expect(rig.run(second.controller.change(() => ({ records })))).rejects.toThrow('KLAMM_ETCD_NEARLY_FULL');
  await rig.run(second.create('__consumer_offsets', [2]));
  await first.kill();
  await rig.letLeasesEnd();
  expect(second.partition().leader).toBe(2);
  await rig.run(first.start());
  expect([second.fencedIds, [...first.controller.image.topics.keys()].sort()]).toEqual([
    [],
    ['__consumer_offsets', 'fits', 't'],
  ]);
});
