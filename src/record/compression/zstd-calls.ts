// What the system's libzstd and its WebAssembly build share: a call returns a size, or a negated error number.
const OUTPUT_TOO_SMALL = -70;
const GROWTH = 4;

export const Parameter = { level: 100, statesContentSize: 200 } as const;

/** No less than the library's own bound. */
export function maxPackedBytes(plainBytes: number): number {
  return plainBytes + (plainBytes >>> 8) + 128;
}

export function sizeFrom(result: number): number {
  if (result < 0) throw new Error(`zstd gave error ${-result}`);
  return result;
}

/** Tries with more and more room, and returns the plain size, or undefined if `limitBytes` is not enough. */
export function inflateWithin(
  firstBytes: number,
  limitBytes: number,
  attempt: (roomBytes: number) => number,
): number | undefined {
  for (let roomBytes = firstBytes; ; roomBytes *= GROWTH) {
    const result = attempt(Math.min(roomBytes, limitBytes));
    if (result !== OUTPUT_TOO_SMALL) return sizeFrom(result);
    if (roomBytes >= limitBytes) return undefined;
  }
}
