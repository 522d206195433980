import { gzipSync } from 'node:zlib';
import { xxh32 } from '@node-rs/xxhash';
import { compressFrameSync } from 'lz4-napi';
import { compressSync as rawSnappy } from 'snappy';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { DEFAULT_LEVELS } from '../../src/record/compression/format.ts';
import { Sink } from '../../src/record/sink.ts';
import { seededRandom } from '../support/random.ts';

const random = seededRandom(1);
const text = Buffer.from(Array.from({ length: 30_000 }, () => `word${random.below(500)}`).join(' '));
const small = text.subarray(0, 3000);
const COMPRESSED = ['gzip', 'snappy', 'lz4', 'zstd'] as const;

function withLz4Header(descriptor: number[], frame = compressFrameSync(small)) {
  const checksum = (xxh32(Buffer.from(descriptor)) >>> 8) & 255;
  return Buffer.concat([frame.subarray(0, 4), Buffer.of(...descriptor, checksum), frame.subarray(7)]);
}

describe.each(['tuned', 'portable'])('on the %s path', (path) => {
  let codecs: typeof import('../../src/record/compression/codecs.ts');
  beforeAll(async () => {
    vi.stubEnv('KLAMM_PORTABLE', path === 'portable' ? '1' : '');
    vi.resetModules();
    codecs = await import('../../src/record/compression/codecs.ts');
  });
  afterAll(() => vi.unstubAllEnvs());

  const pack = (codec, plain, levels = {}) => {
    const output = new Sink(Buffer.alloc(0));
    codecs.compress(codec, plain, output, { ...DEFAULT_LEVELS, ...levels });
    return output.written();
  };
  const gives = (codec, packed, plain) => codecs.decompress(codec, packed, plain.length)?.equals(plain);

  describe.each(COMPRESSED)('%s', (codec) => {
    it('restores text, noise and more than the scratch buffer holds, up to exactly the limit', () => {
      for (const plain of [small, text, random.bytes(70_000), Buffer.concat(Array(12).fill(text))]) {
        const packed = pack(codec, plain);
        expect(gives(codec, packed, plain)).toBe(true);
        expect(codecs.decompress(codec, packed, plain.length - 1)).toBeUndefined();
      }
    });

    it('refuses input that is cut short or in another format', () => {
      expect(() => codecs.decompress(codec, pack(codec, small).subarray(0, -4), 1e6)).toThrow(`as ${codec}`);
      expect(() => codecs.decompress(codec, small, 1e6)).toThrow(`as ${codec}`);
    });
  });

  it.each(['gzip', 'snappy', 'zstd'])('reads several %s streams as one, under one limit', (codec) => {
    const packed = Buffer.concat([pack(codec, text.subarray(0, 100)), pack(codec, text.subarray(100))]);
    expect(gives(codec, packed, text)).toBe(true);
    expect(codecs.decompress(codec, packed, text.length - 1)).toBeUndefined();
  });

  it.each(['gzip', 'zstd'])('honours the level of %s', (codec) => {
    expect(pack(codec, text, { [codec]: 9 }).length).toBeLessThan(pack(codec, text, { [codec]: 1 }).length);
  });

  it('reads gzip that is too large for chunks, up to exactly the limit', () => {
    const plain = Buffer.alloc(17 << 20, 'abc');
    const packed = gzipSync(plain, { level: 1 });
    expect(gives('gzip', packed, plain)).toBe(true);
    expect(codecs.decompress('gzip', packed, plain.length - 1)).toBeUndefined();
  });

  it('reads gzip from another writer', () => {
    expect(gives('gzip', gzipSync(text, { level: 0 }), text)).toBe(true);
  });

  it('reads raw snappy, writes the xerial framing, and believes no huge stated size', () => {
    expect(gives('snappy', rawSnappy(text), text)).toBe(true);
    expect(pack('snappy', text).toString('hex', 0, 16)).toBe('82534e41505059000000000100000001');
    expect(codecs.decompress('snappy', Buffer.from('ffffffff0f00', 'hex'), 1e6)).toBeUndefined();
  });

  it('reads a zstd frame that states no size, after a skippable one', () => {
    const packed = Buffer.from('502a4d180100000000' + '28b52ffd0058' + '180000616263' + '23000078', 'hex');
    expect(gives('zstd', packed, Buffer.from('abcxxxx'))).toBe(true);
  });

  it('reads LZ4 frames with checksums, a content size or larger blocks', () => {
    expect(gives('lz4', compressFrameSync(text, { contentChecksum: true, blockChecksums: true }), text)).toBe(true);
    expect(gives('lz4', withLz4Header([0x68, 0x70, 0xb8, 0x0b, 0, 0, 0, 0, 0, 0]), small)).toBe(true);
  });

  it('refuses the LZ4 frames that Kafka refuses', () => {
    const flipped = (frame, at) => Buffer.from(frame.with(at, frame.at(at) ^ 1));
    const read = (frame) => () => codecs.decompress('lz4', frame, 1e6);
    expect(read(withLz4Header([0x40, 0x40]))).toThrow('linked');
    expect(read(withLz4Header([0x61, 0x40]))).toThrow('flag');
    expect(read(flipped(compressFrameSync(small), 6))).toThrow("header's checksum");
    expect(read(flipped(compressFrameSync(small, { blockChecksums: true }), -5))).toThrow("block's checksum");
  });
});
