const HIGH_UNIT = 2 ** 32;

/** A big-endian int64. One that a number cannot hold exactly becomes an infinity: it is never rounded. */
export function readInt64(bytes: Buffer, at: number): number {
  const high = bytes.readInt32BE(at);
  const low = bytes.readInt32BE(at + 4);
  // Most values fit 32 bits, and this way they stay small integers to the engine.
  if (high === low >> 31) return low;
  const value = high * HIGH_UNIT + (low >>> 0);
  return Number.isSafeInteger(value) ? value : value * Infinity;
}

/** Infinity is written as Java's `Long.MAX_VALUE`, and its negative as `Long.MIN_VALUE`. */
export function writeInt64(bytes: Buffer, at: number, value: number): void {
  if (Number.isFinite(value)) {
    bytes.writeInt32BE(Math.floor(value / HIGH_UNIT), at);
    bytes.writeInt32BE(value | 0, at + 4);
  } else {
    bytes.writeBigInt64BE(value > 0 ? 2n ** 63n - 1n : -(2n ** 63n), at);
  }
}

/** The same memory as a Buffer, for bytes that have crossed from another thread. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** For memory that may be shared between threads, which `set` and `copy` would go through a byte at a time. */
export function copyShared(source: Uint8Array, target: Buffer, at: number): void {
  if (source.length > 0) target.fill(source, at, at + source.length);
}

let closedPort: InstanceType<typeof MessageChannel>['port1'] | undefined;

/**
 * Frees the memory behind `bytes` now, and leaves every view of it empty. The collector lets hundreds of megabytes of
 * large buffers pile up, and does not run at all while the thread is idle.
 */
export function discard(bytes: Uint8Array): void {
  if (!closedPort) {
    closedPort = new MessageChannel().port1;
    closedPort.close();
  }
  closedPort.postMessage(null, [bytes.buffer as ArrayBuffer]);
}

/** Up to this size a loop is faster than Buffer's `copy`, which makes a view first. */
const MAX_LOOPED_BYTES = 64;

/** The ranges must not overlap, and the target must have room. Returns the number of bytes. */
export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): number {
  const sizeBytes = Math.min(end, source.length) - start;
  if (sizeBytes < 0) return source.copy(target, at, start, end);
  if (sizeBytes > MAX_LOOPED_BYTES) target.set(new Uint8Array(source.buffer, source.byteOffset + start, sizeBytes), at);
  else for (let index = 0; index < sizeBytes; index++) target[at + index] = source[start + index] as number;
  return sizeBytes;
}
