import fs from 'node:fs';
import { codeOf, KlammError, messageOf } from '../errors.ts';

const CAUSES: Readonly<Record<string, string>> = {
  ENOENT: 'it does not exist',
  EISDIR: 'it is a directory',
  EACCES: 'this user may not read it',
};

function rejection(path: string, cause: string): KlammError {
  return new KlammError('KLAMM_UNREADABLE_FILE', `Cannot read ${path}: ${cause}. Check the path.`);
}

/** A system's error about a path from the command line, in plain words. */
export function unreadable(path: string, error: unknown): KlammError {
  return rejection(path, CAUSES[codeOf(error) ?? ''] ?? messageOf(error));
}

/** Reads a file that was named on the command line. It may be a pipe, which has no size or positions. */
export function readUserFile(path: string, maxBytes: number): Buffer {
  const bytes = Buffer.allocUnsafe(maxBytes + 1);
  let sizeBytes = 0;
  let descriptor: number | undefined;
  try {
    descriptor = fs.openSync(path, 'r');
    for (let readBytes = -1; readBytes !== 0 && sizeBytes < bytes.length; sizeBytes += readBytes) {
      readBytes = fs.readSync(descriptor, bytes, sizeBytes, bytes.length - sizeBytes, null);
    }
  } catch (error) {
    throw unreadable(path, error);
  } finally {
    if (descriptor !== undefined) fs.closeSync(descriptor);
  }
  if (sizeBytes > maxBytes) throw rejection(path, `it has more than ${maxBytes} bytes`);
  return bytes.subarray(0, sizeBytes);
}

/** For a file that is read again while the broker serves, where a pipe could hold up everything. */
export function readRegularFile(path: string, maxBytes: number): Buffer {
  let isRegular = true;
  try {
    isRegular = fs.statSync(path).isFile();
  } catch {
    // The read meets the same error, and explains it.
  }
  if (isRegular) return Buffer.from(readUserFile(path, maxBytes));
  throw new KlammError('KLAMM_UNREADABLE_FILE', `Cannot read ${path}: it is not a plain file. Check the path.`);
}

/** Whether two paths lead to one file or directory, whatever links are on the way. */
export function isSameFile(first: string, second: string): boolean {
  const [a, b] = [first, second].map((path) => fs.statSync(path, { bigint: true, throwIfNoEntry: false }));
  return a !== undefined && a.dev === b?.dev && a.ino === b.ino;
}

export interface RereadableInput {
  /** Gives again the last `sizeBytes` of standard input, once it has been read to its end. */
  reread(sizeBytes: number): AsyncIterable<Buffer>;
}

/** Each chunk of a file is read on another thread, and `process.stdin` would take small ones. */
const INPUT_FILE = { fd: 0, autoClose: false, highWaterMark: 512 * 1024 };

export function standardInput(): AsyncIterable<Buffer> {
  return fs.fstatSync(0).isFile() ? fs.createReadStream('', INPUT_FILE) : process.stdin;
}

/** Gives undefined unless standard input is a plain file that has content. */
export function rereadableInput(): RereadableInput | undefined {
  const before = fs.fstatSync(0);
  if (!before.isFile() || before.size === 0) return undefined;
  return {
    reread(sizeBytes) {
      const { size, mtimeMs } = fs.fstatSync(0);
      if (size !== before.size || mtimeMs !== before.mtimeMs)
        throw new KlammError('KLAMM_UNREADABLE_FILE', 'The input changed while it was read. Let its writer finish.');
      return fs.createReadStream('', { ...INPUT_FILE, start: size - sizeBytes, end: size - 1 });
    },
  };
}
