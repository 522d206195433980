// Rewritten remote segments, beside a broker of the last release.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { stopCleanly } from '../../faults/stage.ts';
import { startCluster } from '../../support/cluster.ts';
import { installed } from '../../support/kafka-install.ts';
import { removeDir, temporaryDir } from '../../support/leftovers.ts';
import { until } from '../../support/until.ts';
import { batchOf, readShorthand } from '../../support/wire-batches.ts';
import { BRISK, localLog, PATIENT, storeLister } from '../../tiering/real-broker.ts';

test('a broker of the release serves the segments that have replaced those in its catalog, and keeps them', async () => {
  const root = temporaryDir();
  onTestFinished(() => removeDir(root));
  const store = { 'klamm.remote.url': `${pathToFileURL(root)}` };
  const program = join(installed('released'), 'bin', 'klamm.js');
  const settings = { ...BRISK, ...store, 'auto.leader.rebalance.enable': false };
  const cluster = await startCluster({ brokers: 2, settings, perBroker: (id) => (id === 2 ? { program } : {}) });
  onTestFinished(() => cluster.close());
  const [current, old] = cluster.brokers;
  const configs = {
    'remote.storage.enable': true,
    'internal.segment.bytes': 300,
    'local.retention.bytes': 0,
    'min.insync.replicas': 1,
  };
  await cluster.createTopic('t', { assignment: [[1, 2]], settings: configs });
  for (const key of 'abcabcad') await current.append('t', batchOf(`${key}=${'.'.repeat(200)}`, Date.now()));
  const isRemote = () => cluster.brokers.every((each) => localLog(each, 't').bases[0] === 8);
  await until('all records to be remote', isRemote, PATIENT);

  await stopCleanly(old);
  await current.configure('t', { 'cleanup.policy': 'compact,delete', 'min.cleanable.dirty.ratio': 0 });
  const readFrom = (broker) =>
    readShorthand(broker, 't').then(
      (text) => text.replaceAll('.', ''),
      () => '',
    );
  const expected = '4:b= 5:c= 6:a= 7:d=';
  await until('the compaction', async () => (await readFrom(current)) === expected, PATIENT);
  await old.start();
  await cluster.untilInSync('t');
  await stopCleanly(current);
  const segmentKeys = async () => (await storeLister(store)()).filter((key) => /\d{20}-/.test(key));
  const before = await segmentKeys();
  await until('the release to serve it', async () => (await readFrom(old)) === expected, PATIENT);
  await old.append('t', batchOf('e=1', Date.now()));
  await until('its upload', () => localLog(old, 't').bases[0] === 9, PATIENT);
  expect(await segmentKeys()).toEqual(expect.arrayContaining(before));
  expect(old.output()).not.toMatch(/KLAMM_REMOTE_CONFLICT|has lost/);
});
