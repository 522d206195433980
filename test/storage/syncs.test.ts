// Each change here promises to outlast a loss of power once it has returned, and some promise more while they run.
import { describe, expect, test } from 'vitest';
import { openOn } from '../../src/library/log/open.ts';
import { formatMetadata } from '../../src/metadata/local/local-controller.ts';
import { readFile, replaceFile, writeFile } from '../../src/platform/disk/files.ts';
import { inlineRunner, runToEnd } from '../../src/platform/threads/jobs.ts';
import { buildEmptyBatch } from '../../src/record/build.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { replaceAborted } from '../../src/storage/format/index-format.ts';
import { listRepair, readSegmentList } from '../../src/storage/format/segment-list.ts';
import { markEndUnknownNow } from '../../src/storage/format/unknown-end.ts';
import { DiskHealth } from '../../src/storage/health/disk-health.ts';
import {
  appendAsFollower,
  checkedFollowerBatches,
  forgetUnknownEnd,
  skipOffsets,
} from '../../src/storage/log/append-as-follower.ts';
import { readAgain } from '../../src/storage/log/checks.ts';
import { applyRetention, swapIn } from '../../src/storage/log/removal.ts';
import { unmarkMember } from '../../src/storage/manager/membership.ts';
import { removeOutdatedNotes } from '../../src/storage/manager/saved-offsets.ts';
import { keepSideCopies } from '../../src/storage/manager/side-copies.ts';
import { restartLog, truncateLog } from '../../src/storage/manager/truncate.ts';
import { clearLeftovers } from '../../src/storage/recovery/leftovers.ts';
import { loadJob } from '../../src/storage/recovery/load.ts';
import { stageIndexes } from '../../src/storage/recovery/reindex.ts';
import { setAsideSegments, truncateSegment } from '../../src/storage/recovery/set-aside.ts';
import { openStore } from '../../src/storage/remote/stores/open.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import { Repairer } from '../../src/tools/verify/repairer.ts';
import { expectDurable, expectDurableAt, type Files, filesOf, lossesOf, syncAll } from '../support/durability.ts';
import { ManualClock, settle } from '../support/manual-clock.ts';
import { MemoryDisk, systemError } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf } from '../support/wire-batches.ts';
import { afterPowerLosses, failWhere, fill, SMALL_SEGMENTS, startOn, startWithTopic, stop } from './support.ts';

const DIR = '/data/t-0';
const LOG = pathOf(DIR, 0, '.log');
const ID = 'AAAAAAAAAAAAAAAAAAAAAg';

function diskWith(files: Files) {
  const disk = new MemoryDisk();
  disk.makeDirectory(DIR);
  for (const [path, text] of Object.entries(files)) {
    disk.makeDirectory(path.slice(0, path.lastIndexOf('/')));
    writeFile(disk, path, Buffer.from(text, 'latin1'));
  }
  syncAll(disk);
  return disk;
}

/** Gives the states that a loss of power could leave at any step of the change. */
async function lossesDuring(disk: MemoryDisk, change: () => unknown) {
  const states: MemoryDisk[] = [];
  disk.before = (operation, path) => {
    // A rename between directories is atomic on a real disk, and on this one only once its target is synced.
    if (operation === 'sync' && path.endsWith('set-aside')) return;
    if (/^(write|sync|rename|remove|truncate)/.test(operation)) states.push(...lossesOf(disk));
  };
  await change();
  disk.before = () => {};
  return [...states, ...lossesOf(disk)];
}

describe('a change of files outlasts a loss of power', () => {
  const COPY = batchOf('a=1').toString('latin1');
  const CHANGES: Record<string, [before: Files, change: (disk: MemoryDisk) => unknown, durable?: RegExp]> = {
    'a replaced file': [{ '/data/a': 'old' }, (disk) => replaceFile(disk, '/data/a', 'new')],
    'new metadata': [
      {},
      (disk) => formatMetadata({ machine: testMachine({ disk }), directory: '/data', nodeId: 1, directoryId: ID }),
    ],
    'an unknown end': [{}, (disk) => markEndUnknownNow(disk, DIR, { cause: 'of a test', reachedOffset: 1 })],
    'the list of holes': [{}, (disk) => listRepair(disk, DIR, [], [{ baseOffset: 1, endOffset: 2 }])],
    'leaving a cluster': [{ '/data/klamm-cluster': '' }, (disk) => unmarkMember(disk, '/data')],
    'removed notes': [{ [`${DIR}/klamm-start-5`]: '' }, (disk) => removeOutdatedNotes(disk, '/data')],
    'a finished swap': [{ [`${LOG}.swap`]: COPY }, (disk) => runToEnd(clearLeftovers(disk, DIR))],
    'kept side copies': [
      { [`${DIR}/partition.metadata`]: 'id', [`${DIR}/set-aside/${LOG.slice(DIR.length + 1)}.0.damaged`]: COPY },
      (disk) => keepSideCopies(testMachine({ disk }), '/data', { topic: 't', partition: 0 }),
      /stray/,
    ],
    'a copy that a repair keeps': [{ [LOG]: 'old' }, (disk) => new Repairer(disk).keep(LOG)],
    'a removal by a repair': [{ [LOG]: 'old' }, (disk) => new Repairer(disk).repair(LOG, undefined, 'a test')],
    'a replacement by a repair': [{ [LOG]: 'old' }, (disk) => new Repairer(disk).repair(LOG, 'new', 'a test')],
  };

  test.each(Object.keys(CHANGES))('%s', async (name) => {
    const [before, change, durable] = CHANGES[name];
    const disk = diskWith(before);
    await change(disk);
    expect(filesOf(disk)).not.toEqual(before);
    expectDurable(disk, durable);
  });
});

describe('a loss of power at any step', () => {
  test.each([
    ['a segment is set aside', 'old bytes', (disk) => setAsideSegments(disk, DIR, [0])],
    ['its end is set aside', 'bytes', (disk) => runToEnd(truncateSegment(disk, DIR, 0, 4))],
    ['a repair replaces it', 'old bytes', (disk) => new Repairer(disk).repair(LOG, 'new', 'a test')],
  ])('leaves a copy of the bytes while %s', async (_, kept, change) => {
    const disk = diskWith({ [LOG]: 'old bytes' });
    for (const state of await lossesDuring(disk, () => change(disk)))
      expect(Object.values(filesOf(state)).join()).toContain(kept);
    expectDurable(disk);
  });

  test('leaves the old aborted transactions or the new', async () => {
    const path = pathOf(DIR, 0, '.txnindex');
    const disk = diskWith({ [path]: 'old' });
    const states = await lossesDuring(disk, () => replaceAborted(disk, path, Buffer.from('new')));
    expect(new Set(states.map((state) => filesOf(state)[path]))).toEqual(new Set(['old', 'new']));
  });

  test('leaves staged indexes whole, once their names last', () => {
    const disk = diskWith({});
    stageIndexes(disk, DIR, 0, { offsetIndex: Buffer.from('offsets'), timeIndex: Buffer.from('times') } as never);
    disk.sync(DIR);
    expectDurable(disk);
  });
});

/** It has twelve records in three segments, and all of its files are synced. */
async function startFilled(topic = {}) {
  const broker = await startWithTopic({ ...SMALL_SEGMENTS, ...topic });
  await fill(broker, 12);
  const { disk } = broker.machine;
  syncAll(disk);
  return { broker, disk, stored: broker.stored('t') };
}

describe('a log', () => {
  test('has synced a closed segment, its indexes, its snapshot and its epochs when its flush ends', async () => {
    const broker = await startWithTopic({ ...SMALL_SEGMENTS, 'klamm.write.caching': true });
    const { log } = broker.stored('t');
    await fill(broker, 12);
    log.assignEpochStartOffset(7);
    appendAsFollower(log, checkedFollowerBatches(buildEmptyBatch(12, 12, 7), 12, 7));
    log.roll();
    await log.flusher.flushClosed();
    expectDurable(broker.machine.disk, /t-0\/(\d+\.\w+|leader-epoch-checkpoint)$/);
  });

  test('has synced a new leader epoch when a flush ends, though no segment has closed', async () => {
    const broker = await startWithTopic({ 'klamm.write.caching': true });
    const { log } = broker.stored('t');
    await fill(broker, 2);
    await log.flusher.flushAll();
    log.assignEpochStartOffset(7);
    appendAsFollower(log, checkedFollowerBatches(buildEmptyBatch(2, 2, 7), 2, 7));
    await log.flusher.flushAll();
    expectDurable(broker.machine.disk, /t-0\/leader-epoch-checkpoint$/);
  });

  test('syncs a closed segment with no further request', async () => {
    const broker = await startWithTopic({ ...SMALL_SEGMENTS, 'klamm.write.caching': true });
    await fill(broker, 8);
    expectDurable(broker.machine.disk, /t-0\/0+\.log$/);
  });

  test('syncs cached records after flush.ms', async () => {
    const { broker, disk } = await startFilled({ 'klamm.write.caching': true, 'flush.ms': 50 });
    await broker.append('t', batchOf('a=1'));
    await broker.machine.clock.advance(100);
    expectDurable(disk, /t-0.*\.log$/);
  });

  test('has synced its records and indexes at a clean stop', async () => {
    const { broker } = await startFilled({ 'klamm.write.caching': true });
    await broker.append('t', batchOf('a=1'));
    expectDurable(await stop(broker), /t-0\/\d+\.\w+$|cleanshutdown/);
  });

  test('is no longer taken for cleanly stopped once it has opened', async () => {
    const disk = await stop((await startFilled()).broker);
    syncAll(disk);
    const path = '/data/.kafka_cleanshutdown';
    const states: MemoryDisk[] = [];
    disk.before = (operation, each) => {
      if (operation === 'open' && each.startsWith(DIR) && !disk.view().stat(path) && states.length === 0)
        states.push(...lossesOf(disk));
    };
    await startOn(disk);
    expect(new Set(states.map((state) => state.stat(path)))).toEqual(new Set([undefined]));
  });

  test.each([3, 7, 11])('stays truncated to offset %i', async (offset) => {
    const { disk, stored } = await startFilled();
    await truncateLog(stored, offset);
    expectDurable(disk, /t-0\/\d+\.(log|snapshot)$/);
  });

  test("keeps its new start and its producers' snapshot when it begins again", async () => {
    const { disk, stored } = await startFilled();
    await restartLog(stored, { offset: 100, producerSnapshot: readFile(disk, pathOf(DIR, 5, '.snapshot')) });
    expect(disk.stat(pathOf(DIR, 100, '.snapshot'))).toBeDefined();
    expectDurable(disk, /t-0\/\d+\.(log|snapshot)$/);
  });

  test('stays in service at its old end if that snapshot has no room', async () => {
    const { disk, stored } = await startFilled();
    const state = { offset: 100, producerSnapshot: readFile(disk, pathOf(DIR, 5, '.snapshot')) };
    const { logEndOffset } = stored.log;
    failWhere(disk, /^write .*100\.snapshot$/, 'ENOSPC');
    await expect(restartLog(stored, state)).rejects.toThrow('There is no room for its producers');
    expect([stored.log.isUsable, stored.log.logEndOffset]).toEqual([true, logEndOffset]);
    disk.before = () => {};
    await restartLog(stored, state);
    expect(stored.log.logEndOffset).toBe(100);
  });

  test('keeps skipped offsets, and then forgets its unknown end for good', async () => {
    const { disk, stored } = await startFilled();
    markEndUnknownNow(disk, DIR, { cause: 'of a test', reachedOffset: 20 });
    disk.latency = settle;
    await skipOffsets(stored.log, 20, 0);
    expectDurable(disk, /t-0.*\.log$/);
    await forgetUnknownEnd(stored.log);
    expectDurable(disk, /unknown-end/);
  });

  test('keeps an acknowledged deletion of records', async () => {
    const { broker, disk } = await startFilled();
    await broker.deleteRecords('t', 2);
    expectDurable(disk, /klamm-start/);
  });

  test('has synced, before it serves, the names that a kill has left unsynced', async () => {
    const { disk: killed } = await startFilled();
    const disk = killed.kill();
    const id = `${DIR}/partition.metadata`;
    const text = readFile(disk, id);
    disk.remove(id);
    writeFile(disk, id, text);
    await startOn(disk);
    expectDurable(disk, /partition\.metadata/);
  });
});

test('a directory that serves as the remote store keeps what is put there, and what is removed stays so', async () => {
  const disk = diskWith({});
  const store = await openStore({ scheme: 'file', url: new URL('file:///data') } as never, testMachine({ disk }));
  await store.put('a/b/c', { pieces: [Buffer.from('text')] } as never);
  expect(filesOf(disk)).toEqual({ '/data/a/b/c': 'text' });
  expectDurable(disk);
  await store.remove('a/b/c');
  expectDurable(disk);
});

describe('one step is on the disk before the next begins', () => {
  const CACHING = { 'klamm.write.caching': true };
  const load = (disk: MemoryDisk, logStartOffset = 0) => {
    const input = { dir: DIR, stoppedCleanly: false, recoveryPoint: 0, indexIntervalBytes: 4096, logStartOffset };
    return inlineRunner(disk, new ManualClock()).run(loadJob, { ...input, maxLeaderEpoch: 9 }, { onReport() {} });
  };

  test("a new log's directory, before its first write, even if no checkpoint can be saved", async () => {
    const { broker, disk } = await startFilled();
    failWhere(disk, /^open .*checkpoint\.tmp$/, 'EMFILE');
    await broker.createTopic('u');
    await broker.append('u', batchOf('a=1'));
    expectDurable(disk, /u-0.*\.log$/);
  });

  test("a new log's line in the checkpoint, before its first write", async () => {
    const { broker, disk } = await startFilled();
    await expectDurableAt(disk, /^write .*u-0.*\.log$/, /recovery-point-offset-checkpoint$/, async () => {
      await broker.createTopic('u');
      await broker.append('u', batchOf('a=1'));
    });
    expect(filesOf(disk)['/data/recovery-point-offset-checkpoint']).toContain('u 0 ');
  });

  test('the next segment, before retention deletes the last one', async () => {
    const { broker, disk, stored } = await startFilled();
    await broker.configure('t', { 'retention.ms': 1 });
    await expectDurableAt(disk, /^rename .*\d\.log$/, /t-0\/0+12\.log$/, () => applyRetention(stored.log));
    expectDurable(disk, /t-0.*\.log$/);
  });

  test('the names of a swap, before the old segment goes', async () => {
    const { disk, stored } = await startFilled();
    for (const kind of ['.log', '.index', '.timeindex'] as const)
      writeFile(disk, pathOf(DIR, 0, kind, '.cleaned'), readFile(disk, pathOf(DIR, 0, kind)));
    syncAll(disk);
    await expectDurableAt(disk, /^rename .*\d\.log$/, /\.swap$/, () => swapIn(stored.log, [0]));
    expectDurable(disk, /\.log(\.swap)?$/);
  });

  test('the removal of an abandoned swap, before that of the files which show it', async () => {
    const disk = diskWith({ [LOG]: '', [`${LOG}.swap`]: 'a', [pathOf(DIR, 0, '.index', '.cleaned')]: '' });
    await expectDurableAt(disk, /^remove .*\.cleaned$/, /\.swap$/, () => runToEnd(clearLeftovers(disk, DIR)));
  });

  test('newer values, before the cleaner reads', async () => {
    const topic = { ...SMALL_SEGMENTS, ...CACHING, 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0 };
    const broker = await startWithTopic(topic, { 'log.initial.task.delay.ms': 0, 'log.cleaner.backoff.ms': 100 });
    const { disk, clock } = broker.machine;
    await expectDurableAt(disk, /^open .*\.log\.cleaned$/, /t-0\/0+\.log$/, async () => {
      disk.latency = (path) => (/t-0.*\.log$/.test(path) ? clock.sleep(1000) : settle());
      await clock.advance(90);
      for (let count = 0; count < 40; count++) await broker.append('t', batchOf('a=1'));
      await clock.advanceUntil(() => broker.stored('t').cleanerState.firstDirtyOffset > 0, 20_000);
    });
  });

  test('a segment, before its rebuilt indexes', async () => {
    const { broker, disk, stored } = await startFilled(CACHING);
    await broker.append('t', batchOf('a=1'));
    await expectDurableAt(disk, /^open .*index\.tmp$/, /t-0.*\.log$/, () =>
      readAgain(stored.log, stored.log.segments.active),
    );
  });

  test("each segment's removal in a truncation, before the next one's", async () => {
    const { disk, stored } = await startFilled();
    await expectDurableAt(disk, /^(remove|truncate) .*\d\.log$/, /t-0.*\.log$/, () => truncateLog(stored, 3));
  });

  test("the recall of a segment's slices, before a truncation changes its file", async () => {
    const { disk, stored } = await startFilled();
    const files = stored.log.segments.all.map(({ data }) => data);
    const recalled = new Set<unknown>();
    for (const file of files) file.whenClosed(() => recalled.add(file));
    const counts = new Set<number>();
    disk.before = (operation, path) => {
      if (/^(remove|truncate) .*\d\.log$/.test(`${operation} ${path}`)) counts.add(recalled.size);
    };
    await truncateLog(stored, 3);
    expect([...counts]).toEqual([files.length]);
    for (const file of files) expect(() => file.use(() => {})).toThrow('was truncated');
  });

  test('a truncation, before the log is recovered', async () => {
    const { disk, stored } = await startFilled();
    await expectDurableAt(disk, /^list \/data\/t-0$/, /t-0.*\.log$/, () => truncateLog(stored, 3));
  });

  test('the shorter list of segments, before a truncation removes any', async () => {
    const { disk, stored } = await startFilled();
    const listed: number[] = [];
    disk.before = (operation, path) => {
      if (operation === 'remove' && path.endsWith('.log') && listed.length === 0)
        listed.push(...lossesOf(disk).map((state) => readSegmentList(state, DIR).segments.at(-1)?.endOffset ?? 0));
    };
    await truncateLog(stored, 3);
    expect(new Set(listed)).toEqual(new Set([0]));
  });

  test("the removal of a log's old producers and epochs, before it begins again", async () => {
    const { disk, stored } = await startFilled();
    const producerSnapshot = readFile(disk, pathOf(DIR, 5, '.snapshot'));
    await expectDurableAt(disk, /^write .*100\.snapshot$/, /0(05|10)\.snapshot$|epoch/, () =>
      restartLog(stored, { offset: 100, producerSnapshot }),
    );
  });

  test('the new segment and its snapshot, before recovery sets aside a log that ends below its start', async () => {
    const disk = (await startFilled()).disk.kill();
    const states = await lossesDuring(disk, () => load(disk, 100));
    const emptied = states.filter((state) => !state.stat(LOG));
    const snapshot = pathOf(DIR, 100, '.snapshot');
    expect(new Set(emptied.map((state) => filesOf(state)[snapshot]))).toEqual(new Set([filesOf(disk)[snapshot]]));
  });

  test('what recovery removes: snapshots and aborts beyond the end', async () => {
    const disk = (await startFilled()).disk.kill();
    writeFile(disk, pathOf(DIR, 50, '.snapshot'), readFile(disk, pathOf(DIR, 5, '.snapshot')));
    writeFile(disk, pathOf(DIR, 10, '.txnindex'), Buffer.alloc(34, 1));
    syncAll(disk);
    await load(disk);
    expectDurable(disk, /50\.snapshot$|10\.txnindex$/);
  });

  test('a snapshot of the metadata, before the segment that follows it', async () => {
    const broker = await startWithTopic({}, { 'metadata.log.max.record.bytes.between.snapshots': 2000 });
    const hasSnapshot = () =>
      Object.keys(filesOf(broker.machine.disk.view())).some((path) => /\.checkpoint$/.test(path));
    await expectDurableAt(broker.machine.disk, /^open .*metadata-0.*\.log$/, /\.checkpoint$/, async () => {
      for (let count = 0; count < 50 && !hasSnapshot(); count++) await broker.createTopic(`u${count}`);
      await broker.createTopic('v');
    });
    expect(hasSnapshot()).toBe(true);
  });

  test('the undoing of a change of the metadata, before it is rejected', async () => {
    const { broker, disk } = await startFilled();
    disk.before = (operation, path) => {
      if (operation !== 'sync' || !/metadata-0.*\.log$/.test(path)) return;
      // The bytes have reached the disk, though the sync reports an error. No snapshot can be written either.
      failWhere(disk, /\.part$/, 'EMFILE');
      disk.view().sync(path);
      throw systemError('EMFILE', path);
    };
    await expect(broker.createTopic('u')).rejects.toThrow();
    expectDurable(disk, /metadata-0.*\.log$/);
  });

  test("a copy of the metadata's torn tail, before the tail goes", async () => {
    const disk = (await startFilled()).disk.kill();
    const path = Object.keys(filesOf(disk)).findLast((each) => /metadata-0.*\.log$/.test(each));
    writeFile(disk, path, Buffer.concat([readFile(disk, path), Buffer.from('torn')]));
    syncAll(disk);
    await startOn(disk);
    expect(Object.values(filesOf(disk))).toContain('torn');
    expectDurable(disk, /\.damaged$/);
  });
});

test('a repair syncs the names that a killed one has left in the log directory', async () => {
  const disk = await stop((await startFilled()).broker);
  disk.remove('/data/cleaner-offset-checkpoint');
  disk.rename('/data/.kafka_cleanshutdown', '/data/left');
  await repair(disk, '/data');
  expectDurable(disk, /left$/);
});

test('a sync outside the log directories reaches the disk too', async () => {
  const disk = diskWith({});
  await replaceFile(new DiskHealth(testMachine({ disk }), 1024).machine.disk, '/a', 'text');
  expectDurable(disk);
});

test('with write caching, a program has its records synced by flush, and hears of a failed sync at close', async () => {
  const machine = testMachine();
  const log = await openOn(machine, '/data', { 'klamm.write.caching': true });
  await log.append({ value: 'a' });
  await log.flush();
  expectDurable(machine.disk, /\.log$/);
  await log.append({ value: 'b' });
  failWhere(machine.disk, /^sync .*\.log$/);
  await expect(log.close()).rejects.toMatchObject({ code: expect.stringMatching(/_OFFLINE$/) });
});

test('the list of segments survives a loss of power once a closed segment is flushed', async () => {
  const broker = await startWithTopic(SMALL_SEGMENTS);
  await fill(broker, 6);
  await broker.stored('t').log.flusher.flushAll();
  for (const disk of afterPowerLosses(broker.machine.disk, 20))
    expect(readSegmentList(disk, '/data/t-0').segments[0]).toMatchObject({ baseOffset: 0, endOffset: 5 });
});
