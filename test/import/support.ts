import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { runImport } from '../../src/tools/import/import.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';

export const OPTIONS = { sources: ['/old'], target: '/data', nodeId: 1, topics: [], configs: [] };

export const importOn = (disk: MemoryDisk, options = {}) =>
  runImport(testMachine({ disk, seed: 5 }), { ...OPTIONS, ...options }, 1024);

export function put(disk: MemoryDisk, path: string, content: Buffer | string) {
  const dir = path.slice(0, path.lastIndexOf('/'));
  disk.makeDirectory(dir);
  writeFile(disk, path, content);
  for (let each = path; each !== ''; each = each.slice(0, each.lastIndexOf('/'))) disk.sync(each);
  disk.sync('/');
}

/** Every file below a directory, with its bytes. */
export function filesIn(disk: MemoryDisk, dir: string): [string, Buffer][] {
  return disk.list(dir).flatMap(({ name, isDirectory }): [string, Buffer][] => {
    const path = `${dir}/${name}`;
    return isDirectory ? filesIn(disk, path) : [[path, readFile(disk, path)]];
  });
}

/** As under ZooKeeper, where a directory holds no metadata. */
export function forgetMetadata(disk: MemoryDisk, directory = '/old') {
  disk.remove(`${directory}/__cluster_metadata-0`);
  put(disk, `${directory}/meta.properties`, 'version=0\nbroker.id=3\n');
}
