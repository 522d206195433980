// A start, a reopened log and a repair build on files that they find or make, which must then outlast a loss of power.

import { describe, expect, test, vi } from 'vitest';
import { encodeSnapshot } from '../../src/metadata/local/format.ts';
import { formatMetadata, openLocalController } from '../../src/metadata/local/local-controller.ts';
import { readMetadataImage } from '../../src/metadata/read-image.ts';
import { configRecord, ResourceType } from '../../src/metadata/records.ts';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { inlineRunner, runToEnd } from '../../src/platform/threads/jobs.ts';
import { AcceptLoss } from '../../src/protocol/own-messages.ts';
import { healLog } from '../../src/storage/manager/heal.ts';
import { truncateLog } from '../../src/storage/manager/truncate.ts';
import { loadJob } from '../../src/storage/recovery/load.ts';
import { repair } from '../../src/tools/verify/repair.ts';
import type { MemoryBroker } from '../simulation/memory-broker.ts';
import { expectDurable, expectDurableAt, lossesOf, syncAll } from '../support/durability.ts';
import { ManualClock, settle } from '../support/manual-clock.ts';
import { MemoryDisk, systemError } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOf, batchOfSize, readShorthand } from '../support/wire-batches.ts';
import { flipByte } from '../tiering/rig.ts';
import { CACHING, failWhere, fileOf, fill, namesIn, SMALL_SEGMENTS, startOn, startWithTopic, stop } from './support.ts';

const DIR = '/data/t-0';
const CHECKPOINTS = /^open .*offset-checkpoint\.tmp$/;

/** The log has twelve records, in segments that begin at 0, 5 and 10. */
async function stoppedWithRecords() {
  const broker = await startWithTopic();
  await fill(broker, 12);
  const disk = await stop(broker);
  syncAll(disk);
  return disk;
}

function removeSegments(disk: MemoryDisk, pattern: RegExp) {
  for (const name of namesIn(disk, DIR)) if (pattern.test(name)) disk.remove(`${DIR}/${name}`);
  syncAll(disk);
}

async function expectRecordsAfterLoss(disk: MemoryDisk, topic: string, records: string) {
  for (const state of lossesOf(disk, 10)) expect(await readShorthand(await startOn(state), topic)).toBe(records);
}

describe('an acknowledged record outlasts a loss of power', () => {
  test('in a directory whose name a kill has left unsynced', async () => {
    const broker = await startWithTopic();
    const killed = broker.machine.disk;
    const disk = await new Promise<MemoryDisk>((resolve) => {
      killed.before = (operation, path) => void (operation === 'sync' && path === '/data' && resolve(killed.kill()));
      void broker.createTopic('u');
    });
    failWhere(disk, CHECKPOINTS, 'EMFILE');
    await (await startOn(disk)).append('u', batchOf('a=1'));
    await expectRecordsAfterLoss(disk, 'u', '0:a=1');
  });

  test('in a directory that was made anew when its loss was accepted', async () => {
    const disk = await stop(await startWithTopic());
    disk.remove(DIR);
    const broker = await startOn(disk);
    await broker.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset: 0 });
    await broker.append('t', batchOf('a=1'));
    await expectRecordsAfterLoss(disk, 't', '0:a=1');
  });

  test("under the partition's own name, in a copy that Kafka had finished", async () => {
    const disk = await stop(await startWithTopic());
    disk.rename(DIR, `${DIR}.${'0'.repeat(32)}-future`);
    failWhere(disk, CHECKPOINTS, 'EMFILE');
    await (await startOn(disk)).append('t', batchOf('a=1'));
    expectDurable(disk, /t-0.*\.log$/);
  });
});

test("a new node's first log does not pass for a lost one if the power fails before it is made", async () => {
  const disk = new MemoryDisk();
  const broker = await startOn(disk);
  let states: MemoryDisk[] = [];
  disk.before = (operation, path) => {
    if (operation === 'makeDirectory' && path === DIR) states = lossesOf(disk);
  };
  await broker.createTopic('t');
  expect(states).not.toEqual([]);
  for (const state of states) expect((await (await startOn(state)).produce('t', batchOf('a=1'))).errorCode).toBe(0);
});

describe('with write caching, closed segments that missed their sync get it', () => {
  async function startUnsynced() {
    const broker = await startWithTopic({ ...SMALL_SEGMENTS, ...CACHING });
    failWhere(broker.machine.disk, /^sync .*t-0.*\.log$/, 'EMFILE');
    await fill(broker, 12);
    return broker;
  }

  test('after a kill', async () => {
    const disk = (await startUnsynced()).machine.disk.kill();
    await startOn(disk);
    await settle();
    expectDurable(disk, /t-0\/0+5?\.log$/);
  });

  test('after a truncation', async () => {
    const broker = await startUnsynced();
    const { disk } = broker.machine;
    disk.before = (operation, path) => {
      if (operation === 'sync' && path === fileOf(0, '.log')) throw systemError('EMFILE', path);
      if (operation === 'truncate' && path === fileOf(10, '.log')) disk.before = () => {};
    };
    await truncateLog(broker.stored('t'), 11);
    await settle();
    expectDurable(disk, /t-0\/0+5?\.log$/);
  });
});

describe('healing keeps the new bytes, and has on the disk', () => {
  test.each([
    ['the removal of what was derived from the old bytes', /^rename .*\.log\.tmp$/, /5\.(time)?index$|10\.snapshot$/],
    ['the new segment, before the list calls it whole', /^rename .*klamm-segments\.tmp$/, /t-0.*\.log$/],
    ['the rebuilt indexes, before the log is used', /^open .*checkpoint\.tmp$/, /5\.(time)?index$/],
  ])('%s', async (_, operations, files) => {
    const disk = await stoppedWithRecords();
    const whole = readFile(disk, fileOf(5, '.log'));
    flipByte(disk, fileOf(5, '.log'), 300);
    syncAll(disk);
    const broker = await startOn(disk);
    await broker.fetch('t', 6);
    const fetchSpan = async ({ baseOffset, endOffset }) => ({
      bytes: whole.subarray((baseOffset - 5) * 200, (endOffset - 5) * 200),
      nextOffset: endOffset,
    });
    await expectDurableAt(disk, operations, files, () => healLog(broker.stored('t'), fetchSpan, (step) => step()));
    for (const state of lossesOf(disk)) expect(readFile(state, fileOf(5, '.log'))).toEqual(whole);
  });
});

describe('recovery has on the disk', () => {
  const load = (disk: MemoryDisk, offsets: { recoveryPoint: number; logStartOffset: number }) => {
    const input = { dir: DIR, stoppedCleanly: true, indexIntervalBytes: 4096, ...offsets };
    return inlineRunner(disk, new ManualClock()).run(loadJob, input, { onReport() {} });
  };

  test('the segment after a lost end, before the list names it', async () => {
    const disk = await stoppedWithRecords();
    withFile(disk, fileOf(10, '.log'), 'write', (file) => file.truncate(200));
    syncAll(disk);
    await expectDurableAt(disk, /^rename .*klamm-segments\.tmp$/, /t-0.*\.log$/, () =>
      load(disk, { recoveryPoint: 12, logStartOffset: 0 }),
    );
    expect(disk.stat(fileOf(12, '.log'))).toBeDefined();
  });

  test('the first segment of a log that had none', async () => {
    const disk = new MemoryDisk();
    disk.makeDirectory(DIR);
    syncAll(disk);
    await load(disk, { recoveryPoint: 0, logStartOffset: 7 });
    for (const state of lossesOf(disk)) expect(namesIn(state, DIR)).toContain('00000000000000000007.log');
  });
});

test.each([
  ['one segment', /5\.log$/],
  ['every segment and their list', /\.log$|^klamm-segments$/],
])('a repair has synced what stands in for %s before it works on that', async (_, lost) => {
  const disk = await stoppedWithRecords();
  removeSegments(disk, lost);
  await expectDurableAt(disk, /^list \/data\/t-0$/, /t-0\/\d+\.log$/, () => repair(disk, '/data'));
  expect(namesIn(disk, DIR).filter((name) => lost.test(name))).not.toEqual([]);
});

describe('the metadata that a node has served outlasts a loss of power', () => {
  const nodeOn = (disk: MemoryDisk) => ({
    machine: testMachine({ disk }),
    directory: '/data',
    nodeId: 1,
    directoryId: 'AAAAAAAAAAAAAAAAAAAAAg',
  });
  const open = (disk: MemoryDisk, snapshotBytes = Infinity) => openLocalController({ ...nodeOn(disk), snapshotBytes });
  const setRetention = (controller, value: string) =>
    controller.change(() => ({ records: [configRecord(ResourceType.broker, '', 'log.retention.ms', value)] }));

  function expectKept(disk: MemoryDisk, { image }) {
    const configsOf = (each) => [...each.configs(ResourceType.broker, '')];
    for (const state of lossesOf(disk)) expect(configsOf(readMetadataImage(state, '/data'))).toEqual(configsOf(image));
  }

  async function formatted() {
    const disk = new MemoryDisk();
    await formatMetadata(nodeOn(disk));
    syncAll(disk);
    return disk;
  }

  test('in a directory that Kafka has formatted', async () => {
    const { image } = await open(await formatted());
    const disk = new MemoryDisk();
    disk.makeDirectory('/data');
    writeFile(disk, '/data/bootstrap.checkpoint', runToEnd(encodeSnapshot(image, [], 0, 0)));
    syncAll(disk);
    const controller = await open(disk);
    await setRetention(controller, '1');
    expectKept(disk, controller);
  });

  test('after a kill at any sync of a snapshot and a change', async () => {
    for (let step = 0; ; step++) {
      const killed = await formatted();
      const first = await open(killed, 1);
      let left = step;
      killed.before = (operation) => void (operation === 'sync' && left-- === 0 && killed.kill());
      await setRetention(first, '1').catch(() => {});
      if (!killed.isDead) return expect(step).toBeGreaterThan(3);
      const disk = killed.view();
      const controller = await open(disk);
      expectKept(disk, controller);
      await setRetention(controller, '2');
      expectKept(disk, controller);
    }
  });
});

describe('a start after a kill with many logs', () => {
  const COUNT = 70;
  const partitions = Array.from({ length: COUNT }, (_, partition) => partition);
  const PARTITION_FILES = /^\/data\/many-\d+\/(partition\.metadata|\d+\.log)$/;

  /** Nothing that a partition's directory holds has been synced. */
  async function killedUnsynced() {
    const broker = await startWithTopic();
    const { disk } = broker.machine;
    const { syncAsync } = disk;
    disk.syncAsync = async (path) => (path.includes('/many-') ? undefined : syncAsync.call(disk, path));
    await broker.createTopic('many', {}, COUNT);
    disk.latency = () => new Promise(() => {});
    for (const partition of partitions) await broker.produce('many', batchOf('a=1'), { partition, acks: 1 });
    const killed = disk.kill();
    killed.sync('/data');
    return killed;
  }

  async function expectAllAfterLoss(disk: MemoryDisk) {
    expectDurable(disk, PARTITION_FILES);
    const broker = await startOn(lossesOf(disk, 1)[0]);
    for (const partition of partitions) expect(await broker.endOffset('many', partition)).toBe(1);
  }

  test('syncs them with one call, and rewrites only an epoch file that is wrong', async () => {
    const disk = await killedUnsynced();
    const wrong = '/data/many-3/leader-epoch-checkpoint';
    writeFile(disk, wrong, '0\n2\n0 0\n7 1\n');
    const [view, alone] = [disk.view(), new Set<string>()];
    const shared = vi.spyOn(disk, 'syncPaths').mockImplementation((paths) => view.syncPaths(paths));
    disk.before = (operation, path) => void (operation === 'sync' && path.includes('/many-') && alone.add(path));
    await startOn(disk);
    await settle();
    expect(shared).toHaveBeenCalledTimes(1);
    expect([...alone]).toEqual([`${wrong}.tmp`, '/data/many-3']);
    expect(readFile(disk, wrong)?.toString()).not.toContain('7 1');
    expectDurable(disk, /many-\d+\/leader-epoch-checkpoint$/);
    await expectAllAfterLoss(disk);
  });

  test('replaces an index that is wrong, and leaves one that only lags for the stop to complete', async () => {
    const disk = await killedUnsynced();
    const sizesOf = (each: MemoryDisk) =>
      [0, 1].map((partition) => each.stat(`/data/many-${partition}/${'0'.repeat(20)}.timeindex`).sizeBytes);
    writeFile(disk, `/data/many-1/${'0'.repeat(20)}.timeindex`, Buffer.alloc(24, 1));
    const broker = await startOn(disk);
    expect(sizesOf(disk)).toEqual([0, 12]);
    const stopped = await stop(broker);
    expect(sizesOf(stopped)).toEqual([12, 12]);
    expectDurable(stopped, /many-\d+\/\d+\.timeindex$/);
  });

  test('keeps what was committed through a loss of power during that start, after it, and after the next rolls', async () => {
    const first = await startWithTopic();
    await first.createTopic('many', SMALL_SEGMENTS, COUNT);
    const ends = partitions.map(() => 0);
    const write = (broker: MemoryBroker, acks: number, countOf: (partition: number) => number) =>
      Promise.all(
        partitions.map(async (partition) => {
          for (let left = countOf(partition); left > 0; left--)
            await broker.produce('many', batchOfSize(200, 1000 + ends[partition]++), { partition, acks });
        }),
      );
    // The logs differ in whether they have rolled, before their last sync and after it.
    await write(first, -1, (partition) => partition % 7);
    await settle();
    await first.node.broker.storage.directories[0].saveCheckpoints();
    let committed = [...ends];
    first.machine.disk.latency = () => new Promise(() => {});
    await write(first, 1, (partition) => partition % 5);

    const disk = first.machine.disk.kill();
    const losses: [MemoryDisk, number[]][] = [];
    const losePower = () => losses.push([disk.view().losePower(seededRandom(losses.length)), committed]);
    const shared = vi.spyOn(disk, 'syncPaths');
    let syncCount = 0;
    disk.latency = settle;
    disk.before = (operation, path) => {
      if (operation === 'sync' && (!path.includes('/many-') || ++syncCount % 40 === 0)) losePower();
    };
    const second = await startOn(disk);
    expect(shared).toHaveResolvedWith(true);
    expect(losses.length).toBeGreaterThan(5);
    [disk.before, disk.latency] = [() => {}, undefined];
    for (const count of [0, 5]) {
      await write(second, -1, () => count);
      committed = [...ends];
      losePower();
      await settle();
      await second.node.broker.storage.directories[0].saveCheckpoints();
      losePower();
    }

    for (const [lost, least] of losses) {
      const broker = await startOn(lost);
      for (const partition of partitions) {
        const endOffset = await broker.endOffset('many', partition);
        expect(endOffset).toBeGreaterThanOrEqual(least[partition]);
        for (let offset = 0; partition % 6 === 0 && offset < endOffset; offset += 2)
          expect(await broker.listOffset('many', 1000 + offset, { partition })).toMatchObject({ offset });
      }
      expect(broker.complaints.filter((each) => !each.includes('set-aside'))).toEqual([]);
    }
  });

  test.each([
    ['is not to be had', async () => false],
    ['fails', () => Promise.reject(systemError('EIO', '/data'))],
  ])('syncs each where that call %s', async (_, syncPaths) => {
    const disk = Object.assign(await killedUnsynced(), { syncPaths });
    await startOn(disk);
    await settle();
    await expectAllAfterLoss(disk);
  });
});
