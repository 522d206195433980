import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import type { SeededRandom } from '../support/random.ts';

/** Removes, shortens or alters one index of a topic, and tells what it did. No promise depends on indexes. */
export function spoilIndex(disk: MemoryDisk, directories: string[], random: SeededRandom): string {
  const within = (dirs: string[], pattern: RegExp) =>
    dirs.flatMap((dir) => {
      const names = disk.stat(dir) ? disk.list(dir).map(({ name }) => name) : [];
      return names.filter((name) => pattern.test(name)).map((name) => `${dir}/${name}`);
    });
  const path = random.pick(within(within(directories, /^[ab]-\d$/), /\.(time)?index$/));
  if (!path) return 'no index to spoil';
  const bytes = readFile(disk, path);
  const how = random.pick(['remove', 'shorten', 'alter', 'alter']);
  if (how === 'alter' && bytes.length > 0) bytes[random.below(bytes.length)] ^= 1 << random.below(8);
  if (how === 'remove') disk.remove(path);
  else writeFile(disk, path, bytes.subarray(0, how === 'alter' ? undefined : 4 * random.below(bytes.length / 4)));
  return `${how} ${path}`;
}
