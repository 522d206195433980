// Rewritten remote segments, beside a broker of the last release.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { readRecords } from '../../../src/record/cursor.ts';
import { stopCleanly } from '../../faults/stage.ts';
import type { Settings } from '../../support/broker-requests.ts';
import { startCluster } from '../../support/cluster.ts';
import { installed } from '../../support/kafka-install.ts';
import { removeDir, temporaryDir } from '../../support/leftovers.ts';
import { runKlamm } from '../../support/run-klamm.ts';
import { until } from '../../support/until.ts';
import { batchOf, fetchAllBatches, readShorthand } from '../../support/wire-batches.ts';
import { BRISK, localLog, PATIENT, storeLister } from '../../tiering/real-broker.ts';

/** The first broker is of this build, and leads `t`. */
async function startMixed(configs: Settings, own: Settings[] = []) {
  const root = temporaryDir();
  onTestFinished(() => removeDir(root));
  const store = { 'klamm.remote.url': `${pathToFileURL(root)}` };
  const program = join(installed('released'), 'bin', 'klamm.js');
  const settings = { ...BRISK, ...store, 'auto.leader.rebalance.enable': false };
  const perBroker = (id: number) => ({ settings: own[id - 1], ...(id === 2 && { program }) });
  const cluster = await startCluster({ brokers: 2, settings, perBroker });
  onTestFinished(() => cluster.close());
  const tiered = { 'remote.storage.enable': true, 'min.insync.replicas': 1 };
  await cluster.createTopic('t', { assignment: [[1, 2]], settings: { ...tiered, ...configs } });
  const [current, old] = cluster.brokers;
  const segmentKeys = async () => (await storeLister(store)()).filter((key) => /\d{20}-/.test(key));
  return { cluster, current, old, segmentKeys };
}

test('a broker of the release serves the segments that have replaced those in its catalog, and keeps them', async () => {
  const { cluster, current, old, segmentKeys } = await startMixed({
    'internal.segment.bytes': 300,
    'local.retention.bytes': 0,
  });
  for (const key of 'abcabcad') await current.append('t', batchOf(`${key}=${'.'.repeat(200)}`, Date.now()));
  const isRemote = () => cluster.brokers.every((each) => localLog(each, 't').bases[0] === 8);
  await until('all records to be remote', isRemote, PATIENT);

  await stopCleanly(old);
  const eager = { 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 0 };
  await current.configure('t', { 'cleanup.policy': 'compact,delete', ...eager });
  await current.append('t', batchOf('c', Date.now()));
  const readFrom = (broker) =>
    readShorthand(broker, 't').then(
      (text) => text.replaceAll('.', ''),
      () => '',
    );
  // The release does not compact a tiered topic, so the tombstone waits for its upgrade.
  const expected = '4:b= 6:a= 7:d= 8:c';
  await until('the compaction', async () => (await readFrom(current)) === expected, PATIENT);
  await old.start();
  await cluster.untilInSync('t');
  await stopCleanly(current);
  const before = await segmentKeys();
  await until('the release to serve it', async () => (await readFrom(old)) === expected, PATIENT);
  await old.append('t', batchOf('e=1', Date.now()));
  await until('its upload', () => localLog(old, 't').bases[0] === 10, PATIENT);
  expect(await segmentKeys()).toEqual(expect.arrayContaining(before));
  expect(old.output()).not.toMatch(/KLAMM_REMOTE_CONFLICT|has lost/);
});

test("a broker of the release keeps its upload when an erasure has rewritten another leader's on both sides", async () => {
  const sizes = [1_050_000, 1_250_000].map((bytes) => ({ 'log.segment.bytes': bytes }));
  const { cluster, current, old, segmentKeys } = await startMixed({ 'local.retention.bytes': 1 }, sizes);
  const erased = [10, 25];
  let endOffset = 0;
  async function upload(leader: typeof old, baseOffset: number, limitOffset: number) {
    for (; endOffset <= limitOffset; endOffset++) {
      const key = erased.includes(endOffset) ? 'ann' : 'bob';
      await leader.append('t', batchOf(`${key}=${'.'.repeat(100_000)}`, Date.now()));
    }
    const manifest = new RegExp(`/0*${baseOffset}-0*${limitOffset}-.*manifest`);
    await until('the upload', async () => (await segmentKeys()).some((key) => manifest.test(key)), PATIENT);
  }
  async function passOver(from: typeof old, to: typeof old) {
    await stopCleanly(from);
    await to.untilLeading('t');
    await from.start();
    await cluster.untilInSync('t');
  }
  await upload(current, 10, 20);
  await passOver(current, old);
  await upload(old, 12, 24);
  await passOver(old, current);
  await upload(current, 20, 30);
  const receipt = await runKlamm('erase', '--key', 'ann', '--execute', '--json', '--bootstrap-server', current.address);
  expect(JSON.parse(receipt.stdout).unreached.map(({ cause }) => cause)).toEqual(['old-release']);
  // A second erasure begins with a listing, which deletes what has been replaced.
  await runKlamm('erase', '--key', 'cy', '--execute', '--bootstrap-server', current.address);

  await stopCleanly(current);
  await old.untilLeading('t');
  const offsets = () =>
    fetchAllBatches(old, 't').then((batches) => batches.flatMap(readRecords).map(({ offset }) => offset));
  // It cannot erase from its own disk, which has the second.
  await expect.poll(offsets, { timeout: 20_000 }).toEqual([...Array(31).keys()].filter((each) => each !== 10));
  expect(old.output()).not.toMatch(/KLAMM_REMOTE_CONFLICT|has lost/);
});
