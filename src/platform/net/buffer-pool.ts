import { discard } from '../bytes.ts';

const MIN_BUFFER_BYTES = 4096;
/** Larger buffers are rare, and are freed. */
const MAX_POOLED_BUFFER_BYTES = 2 * 1024 * 1024;
const MAX_POOLED_BYTES = 16 * 1024 * 1024;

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
  if (buffer.length > MAX_POOLED_BUFFER_BYTES) {
    discard(buffer);
    return;
  }
  if (pooledBytes + buffer.length > MAX_POOLED_BYTES) return;
  const sizeClass = sizeClassOf(buffer.length);
  free[sizeClass] ??= [];
  free[sizeClass].push(buffer);
  pooledBytes += buffer.length;
}
