// The bare server keeps a partition in one file. Its batches are all of one size, so an offset gives a position.
import { fstatSync, openSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { At, HEADER_BYTES, PREFIX_BYTES } from '../../src/record/header.ts';

export const fileOf = (directory: string, topic: string, partition: number) => join(directory, `${topic}-${partition}`);

export function readAt(file: number, position: number, sizeBytes: number): Buffer {
  const bytes = Buffer.allocUnsafe(sizeBytes);
  return bytes.subarray(0, readSync(file, bytes, 0, sizeBytes, position));
}

/** The caller closes `file`. */
export function openBatches(path: string) {
  const file = openSync(path, 'r');
  const header = readAt(file, 0, HEADER_BYTES);
  const fileBytes = fstatSync(file).size;
  const batchBytes = PREFIX_BYTES + header.readUInt32BE(At.length);
  const recordCount = header.readInt32BE(At.recordCount);
  return { file, fileBytes, batchBytes, recordCount, endOffset: (fileBytes / batchBytes) * recordCount };
}
