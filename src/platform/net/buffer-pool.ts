import { discard } from '../bytes.ts';

const MIN_BUFFER_BYTES = 4096;
/** Larger buffers are rare, and are freed. */
const MAX_POOLED_BUFFER_BYTES = 2 * 1024 * 1024;
const MAX_POOLED_BYTES = 16 * 1024 * 1024;
/** Smaller buffers for which the pool has no room can wait for the collector. */
const MIN_DISCARDED_BYTES = 128 * 1024;

/** The free buffers, by the logarithm of their size. */
const free: Buffer[][] = [];
let pooledBytes = 0;

function sizeClassOf(sizeBytes: number): number {
  return 32 - Math.clz32(Math.max(sizeBytes, MIN_BUFFER_BYTES) - 1);
}

/** Returns a buffer of at least this size, with old bytes in it. */
export function takeBuffer(sizeBytes: number): Buffer {
  const sizeClass = sizeClassOf(sizeBytes);
  const buffer = free[sizeClass]?.pop();
  if (!buffer) return Buffer.allocUnsafeSlow(2 ** sizeClass);
  pooledBytes -= buffer.length;
  return buffer;
}

export function returnBuffer(buffer: Buffer): void {
  if (buffer.length > MAX_POOLED_BUFFER_BYTES || pooledBytes + buffer.length > MAX_POOLED_BYTES) {
    if (buffer.length >= MIN_DISCARDED_BYTES) discard(buffer);
    return;
  }
  const sizeClass = sizeClassOf(buffer.length);
  free[sizeClass] ??= [];
  free[sizeClass].push(buffer);
  pooledBytes += buffer.length;
}
