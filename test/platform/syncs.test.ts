import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { forWindows } from '../../src/platform/disk/windows-disk.ts';
import { linux } from '../../src/platform/linux.ts';
import { failWhere } from '../storage/support.ts';
import { MemoryDisk } from '../support/memory-disk.ts';

// Linux cannot sync /dev/null, so its error shows that the system was asked.
describe.runIf(process.platform === 'linux')('the real disk', () => {
  const REJECTED = { code: 'EINVAL' };

  test('asks the system to sync a path', async () => {
    expect(() => nodeDisk.sync('/dev/null')).toThrow(expect.objectContaining(REJECTED));
    await expect(nodeDisk.syncAsync('/dev/null')).rejects.toMatchObject(REJECTED);
  });

  test('asks the system to sync an open file', async () => {
    const file = nodeDisk.open('/dev/null', 'read');
    onTestFinished(() => file.close());
    expect(() => file.sync()).toThrow(expect.objectContaining(REJECTED));
    await expect(file.syncAsync()).rejects.toMatchObject(REJECTED);
  });

  describe.runIf(linux())('syncs files together', () => {
    /** Two open files, on a file system that may be synced as a whole. */
    function openTwo(succeeds: boolean) {
      const files = [0, 1].map(() => nodeDisk.open(import.meta.filename, 'read'));
      const calls: unknown[] = [];
      vi.spyOn(linux(), 'maySyncFileSystem').mockReturnValue(true);
      vi.spyOn(linux(), 'syncFileSystem').mockImplementation(async (file) => calls.push(file) > 0 && succeeds);
      vi.spyOn(files[0], 'syncAsync').mockImplementation(async () => void calls.push('device'));
      onTestFinished(() => {
        vi.restoreAllMocks();
        for (const file of files) file.close();
      });
      return { files, calls };
    }

    test("through the oldest descriptor, and then flushes the device's cache", async () => {
      const { files, calls } = openTwo(true);
      expect(await nodeDisk.syncTogether(files.toReversed())).toBe(true);
      expect(calls).toEqual([files[0].descriptor, 'device']);
    });

    test('or paths, if all of them lie on one device', async () => {
      const { calls } = openTwo(true);
      const [file, directory] = [import.meta.filename, import.meta.dirname];
      expect(await nodeDisk.syncPaths([file, '/dev/null'])).toBe(false);
      expect(await nodeDisk.syncPaths([file, `${file}.absent`])).toBe(false);
      expect(calls).toEqual([]);
      expect(await nodeDisk.syncPaths([file, directory])).toBe(true);
      expect(calls).toHaveLength(1);
    });

    test('and claims nothing if the system reports an error', async () => {
      const { files } = openTwo(false);
      // The real device would never share a sync again.
      for (const file of files) Object.defineProperty(file, 'device', { value: -1 });
      expect(await nodeDisk.syncTogether(files)).toBe(false);
    });
  });
});

test.each(['sync', 'syncAsync'])("Windows's disk passes on a %s of a file, by path or by handle", async (method) => {
  const memory = new MemoryDisk();
  const disk = forWindows(memory);
  const file = disk.open('/a', 'write');
  failWhere(memory, /^sync/);
  await expect(async () => file[method]()).rejects.toMatchObject({ code: 'EIO' });
  await expect(async () => disk[method]('/a')).rejects.toMatchObject({ code: 'EIO' });
});
