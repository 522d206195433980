// The store never tells of records that a loss of power could take from the log, and a restore outlasts one.
import { describe, expect, test } from 'vitest';
import { openStore } from '../../src/storage/remote/stores/open.ts';
import { restore } from '../../src/tools/restore/restore.ts';
import { CACHING } from '../storage/support.ts';
import { expectDurable, expectDurableAt, filesOf, lossesOf, syncAll } from '../support/durability.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { BROKER, Rig, ROUND_MS } from './rig.ts';

describe('with write caching, the log has synced', () => {
  /** Asserts that the matching local files would outlast a loss of power when the store gets a matching object. */
  async function expectDurableAtUpload(rig: Rig, object: RegExp, files: RegExp) {
    const { disk } = rig.broker.machine;
    const matching = (each: MemoryDisk) => Object.entries(filesOf(each)).filter(([path]) => files.test(path));
    const pairs: [left: unknown, written: unknown][] = [];
    rig.store.before = (operation, path) => {
      if (operation !== 'rename' || !object.test(path)) return;
      for (const state of lossesOf(disk)) pairs.push([matching(state), matching(disk.view())]);
    };
    await rig.rounds(10);
    expect(pairs).not.toEqual([]);
    for (const [left, written] of pairs) expect(left).toEqual(written);
  }

  test('a segment, before the store has it', async () => {
    const rig = await Rig.withTopic(CACHING);
    rig.broker.machine.disk.latency = async (path, operation) => {
      if (operation === 'sync' && /t-0\/0+\.log$/.test(path)) await rig.clock.sleep(4 * ROUND_MS);
    };
    await rig.fill(6);
    await expectDurableAtUpload(rig, /\.manifest/, /t-0\/0+\.log$/);
  });

  test('the marker of a transaction, before the store tells how that ended', async () => {
    const rig = await Rig.withTopic(CACHING);
    const producer = await TransactionalProducer.start(rig.broker, 'id', 'older');
    await producer.write('t', 'a=1', { timestamp: rig.clock.wallMs() });
    await rig.fill(5);
    await producer.end('abort');
    await expectDurableAtUpload(rig, /\.manifest/, /t-0.*\.log$/);
  });

  test('its records up to a new start, before the store has that start', async () => {
    const rig = await Rig.withTopic(CACHING);
    await rig.rounds();
    await rig.fill(3);
    await rig.broker.deleteRecords('t', 2);
    await expectDurableAtUpload(rig, /start/, /t-0.*\.log$/);
  });
});

test('a directory that serves as the store leaves no sync more than 16 MiB to write', async () => {
  const disk = new MemoryDisk();
  disk.makeDirectory('/store');
  const store = await openStore({ scheme: 'file', url: new URL('file:///store') } as never, testMachine({ disk }));
  const sizes = [0];
  disk.before = (operation, path) => {
    if (operation === 'sync' && path.endsWith('.tmp')) sizes.push(disk.view().stat(path).sizeBytes);
  };
  await store.put('a', { pieces: [Buffer.alloc(16 << 20), Buffer.alloc(1)] } as never);
  expect(sizes).toEqual([0, 16 << 20, (16 << 20) + 1]);
});

describe('a restore has on the disk', () => {
  /** The segments at 0 and 5 are in the store alone. */
  async function stoppedTiered() {
    const rig = await Rig.withTopic();
    await rig.fill(12);
    await rig.rounds();
    const disk = await rig.stop();
    syncAll(disk);
    return { rig, disk };
  }

  function restoreOn(rig: Rig, disk: MemoryDisk, isLocal: boolean, directories: object = { 'log.dirs': '/data' }) {
    const settings = new Map(Object.entries({ ...BROKER, ...directories }).map(([name, value]) => [name, `${value}`]));
    const options = { settings, isLocal, topics: [], clusterId: undefined, isDryRun: false, onProgress() {} };
    return restore(rig.attach(testMachine({ disk, clock: rig.clock, seed: 9 })), options);
  }

  test("the removal of an empty broker's identity, before it writes a partition", async () => {
    const { rig } = await stoppedTiered();
    const empty = new Rig();
    await empty.start();
    const disk = await empty.stop();
    await expectDurableAt(disk, /^makeDirectory \/data\/t-0$/, /meta\.properties$/, () => restoreOn(rig, disk, false));
  });

  test("a directory's partitions, before its identity", async () => {
    const [{ rig }, disk] = [await stoppedTiered(), new MemoryDisk()];
    await expectDurableAt(disk, /^rename .*meta\.properties\.tmp$/, /t-0/, () =>
      restoreOn(rig, disk, false, { 'log.dirs': '/more', 'metadata.log.dir': '/data' }),
    );
  });

  test('the downloaded segments, before the list names them', async () => {
    const { rig, disk } = await stoppedTiered();
    await expectDurableAt(disk, /^rename .*klamm-segments\.tmp$/, /t-0.*\.log$/, () => restoreOn(rig, disk, true));
    expect(disk.stat('/data/t-0/00000000000000000000.log').sizeBytes).toBe(1000);
    expectDurable(disk, /t-0.*\.log$/);
  });
});
