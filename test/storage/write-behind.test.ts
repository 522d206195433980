import { expect, test, vi } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { DiskHealth } from '../../src/storage/health/disk-health.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { afterPowerLosses, failWhere } from './support.ts';

const PATHS = ['/data/a', '/data/b', '/data/c'];

test.each(Array.from({ length: 40 }, (_, seed) => seed))(
  'deferred writes read as if they had been made, and end so on the disk, with seed %i',
  async (seed) => {
    const random = seededRandom(seed);
    const bare = testMachine();
    const model = new MemoryDisk();
    const health = new DiskHealth(bare, 1024);
    const { disk } = health.machine;
    for (const each of [bare.disk, model]) each.makeDirectory('/data');
    const { queue, writeBehind } = health.watch('/data', 0);
    bare.disk.latency = () => bare.clock.sleep(1 + random.below(20));
    queue.noteDuration(bare.clock.monotonicMs() - 10_000, bare.clock.monotonicMs());
    let deferredCount = 0;
    for (let step = 0; step < 60; step++) {
      const [path, other] = [random.pick(PATHS), random.pick(PATHS)];
      const [bytes, position] = [random.bytes(1 + random.below(30)), random.below(40)];
      const exists = model.stat(path) !== undefined;
      const act = random.pick([
        (on) => writeFile(on, path, bytes),
        (on) => withFile(on, path, 'write', (file) => file.write([bytes], position)),
        (on) => withFile(on, path, 'write', (file) => file.write([bytes], file.size())),
        (on) => withFile(on, path, 'write', (file) => file.truncate(position)),
        (on) => exists && path !== other && on.rename(path, other),
        (on) => on.remove(path),
        (on) => exists && on.sync(path),
      ]);
      for (const on of [disk, model]) act(on);
      if (writeBehind.of(path)) deferredCount++;
      if (random.chance(0.3)) await bare.clock.advance(random.below(20));
      for (const each of PATHS) {
        expect(readFile(disk, each)).toEqual(readFile(model, each));
        expect(disk.stat(each)?.sizeBytes).toBe(model.stat(each)?.sizeBytes);
      }
    }
    await bare.clock.advance(5000);
    for (const each of PATHS) expect(readFile(bare.disk, each)).toEqual(readFile(model, each));
    expect([bare.disk.openFiles, deferredCount > 10]).toEqual([0, true]);
  },
);

/** A disk that counts as slow, with one deferred write to /data/t-0/a. */
function withDeferredWrite() {
  const bare = testMachine();
  const health = new DiskHealth(bare, 1024);
  bare.disk.makeDirectory('/data/t-0');
  bare.disk.latency = () => bare.clock.sleep(10);
  health.watch('/data', 0).queue.noteDuration(bare.clock.monotonicMs() - 10_000, bare.clock.monotonicMs());
  const run = vi.spyOn(bare.workers, 'run').mockImplementation(async () => `${readFile(bare.disk, '/data/t-0/a')}`);
  writeFile(health.machine.disk, '/data/t-0/a', 'text');
  return { bare, run, ...health.machine };
}

test.each([[{ dir: '/data/t-0' }], [[{ dir: '/data/t-0' }]]])(
  'a job for %j sees the deferred writes',
  async (input) => {
    const { bare, workers } = withDeferredWrite();
    const running = workers.run({} as never, input);
    await bare.clock.advance(100);
    expect(await running).toBe('text');
  },
);

const SYNCS = {
  'a blocking sync of a path': async (disk) => disk.sync('/data/t-0/a'),
  'a blocking sync of a file': async (disk) => disk.open('/data/t-0/a', 'write').sync(),
  'a sync of a path': (disk) => disk.syncAsync('/data/t-0/a'),
  'a sync of a file': (disk) => disk.open('/data/t-0/a', 'write').syncAsync(),
};

test.each(Object.keys(SYNCS))('%s covers the deferred writes', async (name) => {
  const { bare, disk } = withDeferredWrite();
  for (const path of ['/', '/data', '/data/t-0']) bare.disk.sync(path);
  const found = SYNCS[name](disk).then(() =>
    afterPowerLosses(bare.disk).map((each) => `${readFile(each, '/data/t-0/a')}`),
  );
  await bare.clock.advance(100);
  expect(new Set(await found)).toEqual(new Set(['text']));
});

test.each(Object.keys(SYNCS))('%s fails once a deferred write has failed', async (name) => {
  const { bare, disk } = withDeferredWrite();
  failWhere(bare.disk, /^write/);
  await bare.clock.advance(100);
  const syncing = expect(SYNCS[name](disk)).rejects.toMatchObject({ code: 'KLAMM_DIRECTORY_OFFLINE' });
  await bare.clock.advance(100);
  await syncing;
});
