import type { Random } from '../../src/platform/random.ts';

export interface SeededRandom extends Random {
  chance(probability: number): boolean;
  pick<T>(choices: readonly T[]): T;
}

/** One seed always gives the same run. */
export function seededRandom(seed: number): SeededRandom {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const fraction = () => {
    state = (state + 0x9e3779b9) | 0;
    let mixed = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
    return ((mixed ^ (mixed >>> 16)) >>> 0) / 2 ** 32;
  };
  const below = (limit: number) => Math.floor(fraction() * limit);
  return {
    below,
    bytes: (count) => {
      const bytes = Buffer.alloc(count);
      for (let at = 0; at < count; at++) bytes[at] = below(256);
      return bytes;
    },
    chance: (probability) => fraction() < probability,
    pick: (choices) => choices[below(choices.length)],
  };
}
