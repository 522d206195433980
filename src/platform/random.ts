export interface Random {
  /** The bytes are unpredictable, unless a test has seeded them. */
  bytes(count: number): Buffer;
  /** A whole number from 0 up to, but without, `limit`. */
  below(limit: number): number;
}

/** The most that `getRandomValues` fills in one call. */
const MAX_FILL_BYTES = 65_536;

export const systemRandom: Random = {
  bytes(count) {
    const bytes = Buffer.alloc(count);
    for (let at = 0; at < count; at += MAX_FILL_BYTES) crypto.getRandomValues(bytes.subarray(at, at + MAX_FILL_BYTES));
    return bytes;
  },
  below: (limit) => Math.floor(Math.random() * limit),
};
