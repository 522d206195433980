import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Disk, File } from '../../../platform/disk/disk.ts';
import { codeOf, messageOf } from '../../../platform/errors.ts';
import type { Machine } from '../../../platform/machine.ts';
import { returnBuffer, takeBuffer } from '../../../platform/net/buffer-pool.ts';
import type { Random } from '../../../platform/random.ts';
import {
  type Listing,
  type ObjectStore,
  type Range,
  type StoreConfig,
  StoreRejection,
} from '../../../platform/stores/object-store.ts';

/** Sends nothing yet. */
export async function openStore(
  config: StoreConfig,
  { disk, random }: Pick<Machine, 'disk' | 'random'>,
): Promise<ObjectStore> {
  switch (config.scheme) {
    case 'file':
      return directoryStore(disk, random, fileURLToPath(config.url));
    case 's3':
    case 'gs':
      return (await import('./s3.ts')).s3Store(config);
    default:
      return (await import('./webhdfs.ts')).webHdfsStore(config, random);
  }
}

const PIECE_BYTES = 2 * 1024 * 1024;
/** One sync of a whole segment could outlast the timeout, and would hold up reads. */
const SYNC_EVERY_BYTES = 16 * 1024 * 1024;

/** The pieces share one buffer, since fresh memory costs more than the read. */
async function* piecesOf(file: File, range: Range | undefined): AsyncGenerator<Uint8Array> {
  let buffer: Buffer | undefined;
  try {
    const end = Math.min(file.size(), range ? range.position + range.sizeBytes : Infinity);
    for (let position = range?.position ?? 0; position < end; position += PIECE_BYTES) {
      const sizeBytes = Math.min(PIECE_BYTES, end - position);
      buffer ??= takeBuffer(sizeBytes);
      yield buffer.subarray(0, file.read(buffer.subarray(0, sizeBytes), position));
    }
  } finally {
    if (buffer) returnBuffer(buffer);
    file.close();
  }
}

/**
 * A directory, as on a mounted share. It blocks its own thread on purpose: Node's file threads are shared with the
 * logs' syncs, and a share that hangs must not take those.
 */
function directoryStore(disk: Disk, random: Random, root: string): ObjectStore {
  /** A share that is not mounted must not pass for an empty one, nor fill the disk beneath it. */
  function expectRoot(): void {
    if (!disk.stat(root)?.isDirectory)
      throw new StoreRejection('there is no such directory. Make it, or mount it', false);
  }

  function unlessMissing<T>(attempt: () => T): T | undefined {
    try {
      return attempt();
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') throw new StoreRejection(messageOf(error), false);
      expectRoot();
      return undefined;
    }
  }

  return {
    async put(key, { pieces }) {
      const path = `${root}/${key}`;
      const temporary = `${path}.${random.bytes(4).toString('hex')}.tmp`;
      expectRoot();
      disk.makeDirectory(dirname(path));
      // An earlier release left the cluster's directory open to all.
      disk.makePrivate?.(root, key.split('/', 1));
      const file = disk.open(temporary, 'replace');
      try {
        try {
          let [position, syncedBytes] = [0, 0];
          for await (const piece of pieces) {
            file.write([piece], position);
            position += piece.length;
            if (position - syncedBytes < SYNC_EVERY_BYTES) continue;
            file.sync();
            syncedBytes = position;
          }
          file.sync();
        } finally {
          file.close();
        }
        disk.rename(temporary, path);
      } catch (error) {
        disk.remove(temporary);
        throw error;
      }
      for (let parent = key; parent !== '.'; parent = dirname(parent)) disk.sync(dirname(`${root}/${parent}`));
    },

    async get(key, range) {
      const file = unlessMissing(() => disk.open(`${root}/${key}`, 'read'));
      return file && piecesOf(file, range);
    },

    async *list(dir) {
      const listing: Listing = { objects: [], dirs: [] };
      for (const { name, isDirectory } of unlessMissing(() => disk.list(`${root}/${dir}`.slice(0, -1))) ?? []) {
        const status = isDirectory ? undefined : disk.stat(`${root}/${dir}${name}`);
        if (isDirectory) listing.dirs.push(name);
        else if (status) listing.objects.push({ name, sizeBytes: status.sizeBytes, modifiedMs: status.modifiedMs });
      }
      yield listing;
    },

    async remove(key) {
      expectRoot();
      disk.remove(`${root}/${key}`);
      // A manifest must not outlast the objects that it names.
      unlessMissing(() => disk.sync(dirname(`${root}/${key}`)));
    },

    async removeDir(dir) {
      const path = `${root}/${dir}`.slice(0, -1);
      if (unlessMissing(() => disk.list(path))?.length === 0) disk.remove(path);
    },

    close() {},
  };
}
