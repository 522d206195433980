export interface Random {
  /** Unpredictable, unless a test has seeded it. */
  bytes(count: number): Buffer;
  /** A whole number from 0 up to, but without, `limit`. */
  below(limit: number): number;
}

export const systemRandom: Random = {
  bytes: (count) => crypto.getRandomValues(Buffer.alloc(count)),
  below: (limit) => Math.floor(Math.random() * limit),
};
