// A file is visible while it is being written, so each is written as KEY.RANDOM.tmp and renamed.
//
// A name node renames over a file in one step. HttpFS cannot, so there the old file first becomes KEY.-old.RANDOM.tmp,
// and is deleted once the new one is in place. While KEY is missing, that file counts as KEY, so neither a reader nor
// a crash finds the object gone. Beside KEY it is a leftover like any other.
import { Readable } from 'node:stream';
import type { Random } from '../../../platform/random.ts';
import type { StoreConfig } from '../../../platform/stores/object-store.ts';
import {
  type Listing,
  type ObjectStore,
  type Range,
  readResponse,
  StoreRejection,
} from '../../../platform/stores/object-store.ts';
import { lentPieces } from './lean-http.ts';
import { NameNodes, NOT_WEBHDFS, parseObject } from './name-nodes.ts';

/** It sorts before the names of other temporary files, so a listing has it right after its key. */
const DISPLACED = '.-old.';
/** Each further try was overtaken by another writer of the same key. */
const MAX_TRIES = 8;
/** HDFS would let every user read the records. */
const PERMISSION = '640';

interface FileStatus {
  pathSuffix: string;
  type: string;
  length: number;
  modificationTime: number;
}

interface JsonResponse {
  boolean: boolean;
  FileStatus: FileStatus;
  DirectoryListing: { partialListing?: { FileStatuses?: { FileStatus?: FileStatus[] } }; remainingEntries?: number };
}

const notWebHdfs = (): StoreRejection => new StoreRejection(NOT_WEBHDFS, false);

/** WebHDFS, as name nodes and HttpFS serve it. */
export function webHdfsStore(config: StoreConfig, random: Random): ObjectStore {
  const nameNodes = new NameNodes(config);
  const temporaryName = (start: string): string => `${start}${random.bytes(4).toString('hex')}.tmp`;

  /** Undefined for a path that does not exist. An empty body gives an empty object. */
  async function ask(...request: Parameters<NameNodes['call']>): Promise<Partial<JsonResponse> | undefined> {
    const response = await nameNodes.call(...request);
    if (!response) return undefined;
    const parsed = parseObject<JsonResponse>((await readResponse(response)) || '{}');
    if (!parsed) throw notWebHdfs();
    return parsed;
  }

  async function sizeOf(key: string, signal: AbortSignal): Promise<number | undefined> {
    const response = await ask('GET', key, { op: 'GETFILESTATUS' }, signal);
    if (response && typeof response.FileStatus?.length !== 'number') throw notWebHdfs();
    return response?.FileStatus?.length;
  }

  /** False if `from` is missing, or if `to` exists and the server does not overwrite. */
  async function rename(from: string, to: string, signal: AbortSignal): Promise<boolean> {
    const query = { op: 'RENAME', destination: decodeURIComponent(nameNodes.root) + to, renameoptions: 'OVERWRITE' };
    const response = await ask('PUT', from, query, signal);
    if (!response) return false;
    if (response.boolean !== undefined) return response.boolean === true;
    // A name node's success has no body, which any server could send.
    if ((await sizeOf(from, signal)) !== undefined) throw notWebHdfs();
    return true;
  }

  async function unlink(key: string, signal: AbortSignal): Promise<void> {
    const response = await ask('DELETE', key, { op: 'DELETE' }, signal);
    if (!response || response.boolean === true) return;
    if (response.boolean !== false) throw notWebHdfs();
    // False is for a missing file too.
    if ((await sizeOf(key, signal)) !== undefined) throw new StoreRejection('it kept the file', true);
  }

  /** In the order of their names. */
  async function* pagesOf(dir: string, startAfter: string, signal: AbortSignal): AsyncGenerator<FileStatus[]> {
    for (let after = startAfter; ; ) {
      const response = await ask('GET', dir, { op: 'LISTSTATUS_BATCH', ...(after && { startAfter: after }) }, signal);
      if (!response && after === startAfter) return;
      if (!response) throw new StoreRejection('a directory vanished during its listing', true);
      const { partialListing, remainingEntries } = response.DirectoryListing ?? {};
      const entries = partialListing?.FileStatuses?.FileStatus;
      if (!Array.isArray(entries) || remainingEntries === undefined) throw notWebHdfs();
      yield entries;
      if (remainingEntries === 0) return;
      const last = entries.at(-1)?.pathSuffix ?? after;
      if (last <= after) throw new StoreRejection('a listing broke off', false);
      after = last;
    }
  }

  /** The files that hold an object: the one under its own name first, and then the displaced, newest first. */
  async function filesOf(key: string, signal: AbortSignal): Promise<string[]> {
    const dir = key.slice(0, key.lastIndexOf('/') + 1);
    const name = key.slice(dir.length);
    const found: FileStatus[] = [];
    for await (const entries of pagesOf(dir, name.slice(0, -1), signal)) {
      found.push(...entries.filter(({ pathSuffix }) => pathSuffix === name || pathSuffix.startsWith(name + DISPLACED)));
      if ((entries.at(-1)?.pathSuffix ?? '') > `${name}${DISPLACED}~`) break;
    }
    const rankOf = (file: FileStatus): number => (file.pathSuffix === name ? Infinity : file.modificationTime);
    return found.sort((a, b) => rankOf(b) - rankOf(a)).map(({ pathSuffix }) => dir + pathSuffix);
  }

  async function open(key: string, range: Range | undefined, signal: AbortSignal) {
    const part = range && { offset: String(range.position), length: String(range.sizeBytes) };
    try {
      const response = await nameNodes.call('GET', key, { op: 'OPEN', ...part }, signal);
      if (!response) return undefined;
      if (response.headers['content-type']?.startsWith('application/octet-stream')) return lentPieces(response);
      response.destroy();
      throw notWebHdfs();
    } catch (error) {
      // An offset past the end is a plain IOException, as many passing faults are.
      const mayBeShort = range && error instanceof StoreRejection && error.retryAfterMs === 0;
      if (mayBeShort && ((await sizeOf(key, signal)) ?? Infinity) <= range.position) return Readable.from([]);
      throw error;
    }
  }

  return {
    async put(key, body, signal) {
      const temporary = temporaryName(`${key}.`);
      await ask('PUT', temporary, { op: 'CREATE', permission: PERMISSION }, signal, body);
      if ((await sizeOf(temporary, signal)) !== body.sizeBytes) throw new StoreRejection('it kept only a part', true);
      const displaced: string[] = [];
      for (let tries = 1; !(await rename(temporary, key, signal)); tries++) {
        if ((await sizeOf(temporary, signal)) === undefined) throw new StoreRejection('the file vanished', true);
        if (tries === MAX_TRIES) throw new StoreRejection('it does not rename the file', true);
        const aside = temporaryName(key + DISPLACED);
        if (await rename(key, aside, signal)) displaced.push(aside);
      }
      for (const aside of displaced) await unlink(aside, signal);
    },

    async get(key, range, signal) {
      for (let tries = 1, file: string | undefined = key; file !== undefined; tries++) {
        const pieces = await open(file, range, signal);
        if (pieces) return pieces;
        if (tries === MAX_TRIES) throw new StoreRejection('it lists a file that it does not open', true);
        [file] = await filesOf(key, signal);
      }
      return undefined;
    },

    async *list(dir, signal) {
      // For each object, whether it is there under its own name.
      const listed = new Map<string, boolean>();
      for await (const entries of pagesOf(dir, '', signal)) {
        const page: Listing = { objects: [], dirs: [] };
        for (const { pathSuffix, type, length: sizeBytes, modificationTime: modifiedMs } of entries) {
          if (type === 'DIRECTORY') page.dirs.push(pathSuffix);
          if (type !== 'FILE') continue;
          const [name = pathSuffix] = pathSuffix.endsWith('.tmp') ? pathSuffix.split(DISPLACED) : [];
          if (!listed.has(name)) {
            listed.set(name, name === pathSuffix);
            page.objects.push({ name, sizeBytes, modifiedMs });
          } else if (listed.get(name)) page.objects.push({ name: pathSuffix, sizeBytes, modifiedMs });
        }
        yield page;
      }
    },

    async remove(key, signal) {
      // A displaced file would take the place of its key, so it goes first.
      for (const file of (await filesOf(key, signal)).reverse()) await unlink(file, signal);
    },

    async removeDir(dir, signal) {
      await unlink(dir, signal).catch((error: Error) => {
        if (!/PathIsNotEmptyDirectoryException|is non empty/.test(error.message)) throw error;
      });
    },

    close: () => nameNodes.close(),
  };
}
