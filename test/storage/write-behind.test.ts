import { expect, test } from 'vitest';
import { readFile, withFile, writeFile } from '../../src/platform/disk/files.ts';
import { DiskHealth } from '../../src/storage/health/disk-health.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';

const PATHS = ['/data/a', '/data/b', '/data/c'];

test.each(Array.from({ length: 40 }, (_, seed) => seed))(
  'deferred writes read as if they had been made, and end so on the disk, with seed %i',
  async (seed) => {
    const random = seededRandom(seed);
    const bare = testMachine();
    const model = new MemoryDisk();
    const health = new DiskHealth(bare, 4);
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
