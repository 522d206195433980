import { expect, it } from 'vitest';
import { KeyMap } from '../../src/cleaner/key-map.ts';
import { sipHash128 } from '../../src/cleaner/siphash.ts';
import { seededRandom } from '../support/random.ts';

const counting = (length) => Uint8Array.from({ length }, (_, index) => index);

// The reference vectors: the key is the bytes 0 to 15, and the message the bytes from 0 on.
it.each([
  [0, 'a3817f04ba25a8e66df67214c7550293'],
  [1, 'da87c1d86b99af44347659119b22fc45'],
  [3, '9c70b60c5267a94e5f33b6b02985ed51'],
  [4, 'f88164c12d9c8faf7d0f6e7c7bcd5579'],
  [7, 'a1f1ebbed8dbc153c0b84aa61ff08239'],
  [8, '3b62a9ba6258f5610f83e264f31497b4'],
  [9, '264499060ad9baabc47f8b02bb6d71ed'],
  [15, '5493e99933b0a8117e08ec0f97cfc3d9'],
  [16, '6ee2a4ca67b054bbfd3315bf85230577'],
  [63, '5150d1772f50834a503e069a973fbd7c'],
])('hashes %i bytes as SipHash-2-4-128 does', (length, expected) => {
  const digest = new Int32Array(4);
  sipHash128(new Int32Array(counting(16).buffer), Uint8Array.of(9, ...counting(70)), 1, length, digest);
  expect(Buffer.from(digest.buffer).toString('hex')).toBe(expected);
});

it.each([
  ['with room to spare', 1 << 22],
  ['when it fills', 150_000],
])('knows the latest offset of each key as it grows, %s', (_, bufferBytes) => {
  const random = seededRandom(1);
  const map = new KeyMap(random.bytes(16), bufferBytes, 0.9);
  const keys = Array.from({ length: 40_000 }, () => Buffer.from(`key-${random.below(20_000)}`));
  const latest = new Map<string, number>();
  const base = 2 ** 40;
  let count = 0;
  for (; count < keys.length && map.put(keys[count], 0, keys[count].length, base + count); count++) {
    latest.set(String(keys[count]), count);
  }
  map.seal();
  expect(map.size).toBe(Math.min(new Set(keys.map(String)).size, 0.9 * (bufferBytes / 20)));
  expect(map.takenBytes).toBeLessThanOrEqual(Math.min(bufferBytes, 70 * map.size));
  const wrong = keys.filter((key, index) => {
    const isLatest = index >= count || latest.get(String(key)) === index;
    const supersedesOlder = map.supersedes(key, 0, key.length, 5);
    return map.supersedes(key, 0, key.length, base + index) === isLatest || supersedesOlder !== latest.has(String(key));
  });
  expect(wrong).toEqual([]);
  map.release();
  expect(map.takenBytes).toBe(0);
});
