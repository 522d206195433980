import type { CachedFile } from './file-cache.ts';

/**
 * Bytes that stay in their file until they are sent. They were in the page cache when the slice was made. The
 * file may close at the next `await`, so whoever keeps a slice pins the file or copies the bytes before that.
 */
export interface FileSlice {
  readonly file: CachedFile;
  readonly position: number;
  readonly sizeBytes: number;
}

/** Bytes in memory that are sent from where they lie. They too are valid only until the next `await`. */
export interface MemorySlice {
  readonly bytes: Buffer;
  readonly sizeBytes: number;
}

/** Copies the bytes. */
export function bytesOfSlice(slice: FileSlice | MemorySlice): Buffer {
  if ('bytes' in slice) return Buffer.from(slice.bytes);
  const bytes = Buffer.allocUnsafe(slice.sizeBytes);
  return bytes.subarray(0, slice.file.open().read(bytes, slice.position));
}
