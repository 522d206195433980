import { expect, it } from 'vitest';
import { OffsetMap, sipHash128 } from '../../src/storage/cleaner/offset-map.ts';
import { seededRandom } from '../support/random.ts';

const counting = (length) => Uint8Array.from({ length }, (_, index) => index);

// From OpenSSL's SipHash: the key is the bytes 0 to 15, and the message the bytes from 0 on.
it.each([
  [0, 'e77ebcb22788a5befd62db6add303001'],
  [1, 'fc6f370460d3eda85e0573cc2b2ff063'],
  [3, '6bc5ccfa1edcf79f4823187712ebd743'],
  [4, '0c784e71ac2b285a9f8e92e78fbf2c25'],
  [7, '1084b923f2aae0c3a62f2ec80848ab77'],
  [8, 'aa12fee1d5e3dab4724f16ab35f9c799'],
  [9, '81ddb8042cf33994f4720e0094137c42'],
  [15, 'c17e5505b2bd526c2921cdec1e7e0109'],
  [16, 'd0a8d95715518eebb513b0f83d9e1793'],
  [63, '4c5800e34efe426f079f6b0aa75260ad'],
])('hashes %i bytes as SipHash-1-3-128 does', (length, expected) => {
  const digest = new Int32Array(4);
  sipHash128(new Int32Array(counting(16).buffer), Uint8Array.of(9, ...counting(70)), 1, length, digest);
  expect(Buffer.from(digest.buffer).toString('hex')).toBe(expected);
});

it('knows which ranges of offsets hold no latest record, but only among those that were all put', () => {
  const base = 2 ** 40;
  const mapOf = (isSparse: boolean) => {
    const map = new OffsetMap(counting(16), 1 << 20, 0.9);
    for (const [index, key] of [...'aaaaaaaaabaaaaaaaaaa'].entries()) map.put(Buffer.from(key), 0, 1, base + index);
    map.seal({ isSparse });
    return (first: number, last: number) => map.supersedesAll(base + first, base + last);
  };
  const isAllOld = mapOf(false);
  expect([isAllOld(0, 8), isAllOld(10, 18), isAllOld(4, 4)]).toEqual([true, true, true]);
  expect([isAllOld(0, 9), isAllOld(9, 12), isAllOld(10, 19), isAllOld(-1, 3), isAllOld(20, 21)]).not.toContain(true);
  expect(mapOf(true)(0, 8)).toBe(false);
});

it.each([
  ['with room to spare', 1 << 22],
  ['when it fills', 150_000],
])('knows the latest offset of each key as it grows, %s', (_, bufferBytes) => {
  const random = seededRandom(1);
  const map = new OffsetMap(random.bytes(16), bufferBytes, 0.9);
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
