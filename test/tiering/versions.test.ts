import { describe, expect, onTestFinished, test } from 'vitest';
import { localService } from '../../src/platform/threads/service.ts';
import { remoteCalls } from '../../src/storage/remote/io/remote-io.ts';
import { OldVersions, type PartitionFacts } from '../../src/storage/remote/old-versions.ts';
import { RemoteStorage } from '../../src/storage/remote/remote-storage.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { testMachine } from '../support/test-machine.ts';
import { MockBucket } from './mock-bucket.ts';
import { writeNumbered } from './numbered.ts';
import { explainedVersions, PATIENT, startTiered, tiered, untilTiered } from './real-broker.ts';
import { signal, storeConfigOf } from './store-contract.ts';

const HOUR_MS = 3_600_000;
const padded = (offset: number) => String(offset).padStart(20, '0');
const segment = (base: number, topic = 't', attempt = 'ab') =>
  `c/${topic}/0/${padded(base)}-${padded(base + 10)}-0-${attempt}.log`;

describe.each(['s3', 'gs'] as const)('in a %s:// bucket with versioning', (scheme) => {
  async function open() {
    const bucket = new MockBucket(scheme);
    const clock = new ManualClock();
    const machine = testMachine({ clock });
    const calls = remoteCalls(storeConfigOf(await bucket.start()), machine);
    onTestFinished(() => calls.close());
    const remoteStorage = new RemoteStorage(localService(calls), signal);
    const state = {
      isHeld: false,
      generation: 0,
      facts: { deletedBefore: 20, leads: true, hasReplaced: () => false } as PartitionFacts,
    };
    const versions = new OldVersions({
      machine,
      clusterId: 'c',
      roundMs: 1000,
      mayWrite: async () => {},
      isDeletionHeld: () => state.isHeld,
      isDeleted: (id) => id !== 't',
      modeOf: (id) => (id === 't' ? { isDiscarded: false, generation: state.generation } : undefined),
      partitionOf: (id) => (id === 't' ? state.facts : undefined),
    });
    await remoteStorage.write('c/owners/beat', {});
    return {
      bucket,
      remoteStorage,
      state,
      /** As a program that knows nothing of versions leaves them. */
      leave(...keys: string[]) {
        for (const key of keys) for (const text of ['abc', undefined]) bucket.write(key, text);
      },
      async sweep(afterMs = 24 * HOUR_MS) {
        await clock.advance(afterMs);
        await versions.round(remoteStorage);
        return versions.groups;
      },
    };
  }

  test('an overwrite and a deletion leave no version, and spare a key with a longer name', async () => {
    const { bucket, remoteStorage } = await open();
    for (const key of ['c/owners/beat', 'c/a', 'c/a', 'c/ab']) await remoteStorage.write(key, {});
    await remoteStorage.remove('c/a');
    expect([bucket.currentKeys, bucket.oldKeys(true)]).toEqual([['c/ab', 'c/owners/beat'], []]);
  });

  test('a locked object is deleted all the same, stays deleted, and is reported until the lock ends', async () => {
    const { bucket, remoteStorage, sweep } = await open();
    await remoteStorage.write(segment(0), {});
    expect(await sweep()).toEqual([]);
    bucket.isLocked = () => true;
    await remoteStorage.remove(segment(0));
    expect(await sweep(10_000)).toMatchObject([{ reason: 'refused', count: 1, cause: expect.stringContaining('403') }]);
    expect(bucket.currentKeys).toEqual(['c/owners/beat']);
    bucket.isLocked = () => false;
    expect([await sweep(HOUR_MS), bucket.oldKeys(true)]).toEqual([[], []]);
  });

  test('without the right to list versions, deletions go on and that is reported', async () => {
    const { bucket, remoteStorage, sweep } = await open();
    bucket.mayListVersions = false;
    await remoteStorage.remove('c/owners/beat');
    expect([bucket.currentKeys, await sweep()]).toMatchObject([[], [{ reason: 'not-listed' }]]);
  });

  test('a sweep deletes what is known to be deleted, and nothing that may be the only copy', async () => {
    const { bucket, state, leave, sweep } = await open();
    const [earlier, later] = [1, 2].map((generation) => segment(50, 't', `${'a'.repeat(12)}00000000000${generation}`));
    state.generation = 2;
    for (let beat = 0; beat < 9; beat++) bucket.write('c/owners/beat', 'x');
    leave(segment(0), segment(10), earlier, `c/t/0/${padded(10)}.start`, segment(0, 'gone'), 'c/topics/gone.json');
    // Somebody has deleted these by mistake, or they are not Klamm's. A restore of etcd has forgotten a topic.
    const kept = ['c/owners/store.1', segment(20), later, 'c/t/0/notes.txt', segment(0, 'forgotten'), 'other/t/0/x'];
    leave(...kept);
    bucket.write('c/topics/forgotten.json', '{}');
    for (const text of ['good', 'spoiled']) bucket.write(segment(30), text);
    const before = bucket.currentKeys;

    const groups = await sweep();
    expect([bucket.oldKeys(), bucket.currentKeys]).toEqual([[...kept, segment(30)].sort(), before]);
    expect(groups.find(({ topicId }) => topicId === 't')).toMatchObject({
      reason: 'not-known-deleted',
      count: 3,
      sizeBytes: 10,
      offsets: { baseOffset: 20, endOffset: 60 },
    });
  });

  test('nothing goes under a hold, or by a follower', async () => {
    const { bucket, state, leave, sweep } = await open();
    leave(segment(0));
    state.isHeld = true;
    expect(await sweep()).toMatchObject([{ reason: 'deletion-held' }]);
    Object.assign(state, { isHeld: false, facts: { deletedBefore: 20, leads: false } });
    expect([await sweep(), bucket.oldKeys()]).toMatchObject([[{ reason: 'left-to-leader' }], [segment(0)]]);
  });
});

test('explain shows the locked versions of deleted records, which go once they can', async () => {
  const bucket = new MockBucket('s3');
  bucket.isLocked = (key) => key.endsWith('.log');
  const broker = await startTiered(await bucket.start());
  await broker.createTopic('t', tiered());
  const end = await writeNumbered(broker, 't', 2500);
  await untilTiered(broker, 't');
  await broker.deleteRecords('t', end);
  const patiently = { timeout: PATIENT.timeoutMs, interval: 200 };
  await expect
    .poll(() => explainedVersions(broker, 't'), patiently)
    .toMatchObject([{ reason: 'refused', baseOffset: 0 }]);

  await broker.stop();
  bucket.isLocked = () => false;
  await broker.start();
  await expect.poll(() => bucket.oldKeys().filter((key) => key.endsWith('.log')), patiently).toEqual([]);
});
