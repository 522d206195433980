// The stand-ins for the native packages, against those packages.
import { createHash } from 'node:crypto';
import native from '@node-rs/crc32';
import { xxh32 } from '@node-rs/xxhash';
import fc from 'fast-check';
import { xxHash32 } from 'js-xxhash';
import lz4 from 'lz4-napi';
import snappy from 'snappy';
import { expect, it } from 'vitest';
import { plainChecksums } from '../../src/platform/crc32c.ts';
import { deflateLz4, deflateSnappy, inflateLz4, inflateSnappy } from '../../src/record/compression/plain-blocks.ts';

const MAX_BYTES = 65_536;
const pieces = fc.array(
  fc.tuple(fc.uint8Array({ minLength: 1, maxLength: 400, size: 'max' }), fc.constantFrom(1, 1, 2, 7, 300)),
);
const plains = pieces.map((all) =>
  Buffer.concat(all.flatMap(([bytes, times]) => Array(times).fill(bytes))).subarray(0, MAX_BYTES),
);
const check = (property) => fc.assert(property, { seed: 1, numRuns: 200 });

function sized(block: Buffer, plainBytes: number) {
  const bytes = Buffer.concat([Buffer.alloc(4), block]);
  bytes.writeUInt32LE(plainBytes);
  return bytes;
}

const sizeEnd = (block: Buffer) => block.findIndex((byte) => byte < 128) + 1;

function attempt(inflate: () => Buffer | string) {
  try {
    return inflate().toString('hex');
  } catch {
    return undefined;
  }
}

it('gives the same checksums', () => {
  const plain = plainChecksums();
  check(
    fc.property(plains, fc.nat(2 ** 32 - 1), (bytes, before) => {
      expect(plain.crc32c(bytes, before)).toBe(native.crc32c(bytes, before));
      expect(plain.crc32(bytes)).toBe(native.crc32(bytes));
      expect(xxHash32(bytes)).toBe(xxh32(bytes));
    }),
  );
});

it("reads the packages' blocks, and writes blocks that they read", () => {
  check(
    fc.property(plains, (plain) => {
      const block = snappy.compressSync(plain);
      const readings = [
        inflateSnappy(block.subarray(sizeEnd(block)), plain.length),
        snappy.uncompressSync(deflateSnappy(plain)) as Buffer,
        inflateLz4(lz4.compressSync(plain).subarray(4), MAX_BYTES),
        lz4.uncompressSync(sized(deflateLz4(plain), plain.length)),
      ];
      expect(readings.map((each) => each.equals(plain))).toEqual([true, true, true, true]);
    }),
  );
  expect(deflateLz4(Buffer.alloc(MAX_BYTES, 'a record ')).length).toBeLessThan(300);
});

it('writes Snappy literals and copies of every length, near and far', () => {
  const noise = createHash('shake128', { outputLength: MAX_BYTES }).digest();
  const roundTrip = (plain: Buffer) => plain.equals(snappy.uncompressSync(deflateSnappy(plain)) as Buffer);
  const lengths = [...Array(300).keys(), 2046, 2047, 2048, 2049, 16_383, 16_384, 30_000];
  const repeats = (length: number) => [
    noise.subarray(0, length),
    Buffer.concat([noise.subarray(0, length), noise.subarray(1, 9), noise.subarray(-20)]),
    Buffer.concat([noise.subarray(0, 3000 + length), noise.subarray(1, length), noise.subarray(-20)]),
    Buffer.alloc(length),
  ];
  expect(lengths.filter((length) => !repeats(length).every(roundTrip))).toEqual([]);
  // Long runs of literals between the shortest matches grow the most.
  const worst = Buffer.from(noise);
  for (let at = 3000; at + 4 < worst.length; at += 65) worst.copy(worst, at, at - 2100, at - 2096);
  expect([noise, worst].map(roundTrip)).toEqual([true, true]);
  const text = Buffer.from(Array.from({ length: 1000 }, (_, at) => `{"id":${at * at},"state":"paid"}`).join());
  expect(deflateSnappy(text).length).toBeLessThan(1.1 * snappy.compressSync(text).length);
});

it('takes no damaged block that the packages reject', () => {
  check(
    fc.property(
      plains.filter(({ length }) => length > 0),
      fc.nat(),
      fc.nat(255),
      (plain, place, byte) => {
        const damage = (block: Buffer, from: number) => {
          block[from + (place % (block.length - from))] = byte;
          return block;
        };
        const whole = snappy.compressSync(plain);
        const block = damage(whole, sizeEnd(whole));
        expect(attempt(() => inflateSnappy(block.subarray(sizeEnd(block)), plain.length))).toBe(
          attempt(() => snappy.uncompressSync(block)),
        );
        const other = damage(deflateLz4(plain), 0);
        const ours = attempt(() => inflateLz4(other, MAX_BYTES));
        if (ours !== undefined) expect(ours).toBe(attempt(() => lz4.uncompressSync(sized(other, MAX_BYTES))));
      },
    ),
  );
});
