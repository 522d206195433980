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

    it('rejects input that is cut short or in another format', () => {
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

  // Each verdict is that of Kafka 4.4's consumer on the same bytes. test/scenarios has more, as its broker judges them.
  const admit =
    (codec, ...parts: Buffer[]) =>
    () =>
      codecs.decompress(codec, Buffer.concat(parts), 1e7, true);

  it.each([-5, 3, 19])('admits zstd of level %i only if it copies from within its window', (level) => {
    const noise = random.bytes(300_000);
    const packed = Buffer.from(pack('zstd', Buffer.concat([text, noise, noise]), { zstd: level }));
    expect(admit('zstd', packed)()).toHaveLength(text.length + 2 * noise.length);
    if (level < 0) return;
    // A frame that states its size gets a window in place of that.
    const blocks = packed.subarray(packed[4] === 0 ? 6 : 9);
    const withWindow = (code: string) => [Buffer.from(`28b52ffd00${code}`, 'hex'), blocks];
    expect(admit('zstd', ...withWindow('50'))()).toBeDefined();
    // Node's zstd has forgotten those bytes, so it rejects in its own words.
    expect(admit('zstd', ...withWindow('38'))).toThrow(/beyond its frame's window|Data corruption detected/);
    expect(codecs.decompress('zstd', Buffer.concat(withWindow('38')), 1e7)).toBeDefined();
  });

  it('admits no zstd block that only an old library inflates, nor one above 128 KiB', () => {
    const damaged =
      '28b52ffd0000450100f04000000002613231004c00140202623e3231330054322804026346333100041200a3035b251807';
    const ofVersion07 = '27b52ffd0058' + '40000178' + 'c00000';
    for (const frame of [damaged, ofVersion07]) expect(admit('zstd', Buffer.from(frame, 'hex'))).toThrow();
    expect(admit('zstd', Buffer.from('28b52ffd0058' + '03001078', 'hex'))()).toHaveLength(128 * 1024);
    expect(admit('zstd', Buffer.from('28b52ffd0058' + '0b001078', 'hex'))).toThrow();
  });

  it('admits a zstd frame of several blocks only if each is sound and they have the stated size', () => {
    const frame = (...parts: string[]) => admit('zstd', Buffer.from(`28b52ffd${parts.join('')}`, 'hex'));
    // One literal and one match, of 128 KiB together and of a byte more.
    const [full, overfull] = ['54000008780154010034fcff01', '54000008780154010034fdff01'];
    const [emptyCompressed, emptyLast] = ['040000', '010000'];
    expect(frame('0058', full, full, emptyLast)()).toHaveLength(256 * 1024);
    expect(frame('8058', '00000400', full, full, emptyLast)()).toHaveLength(256 * 1024);
    expect(frame('8058', '01000400', full, full, emptyLast)).toThrow();
    expect(frame('0058', full, overfull, emptyLast)).toThrow();
    expect(frame('0058', overfull, full, emptyLast)).toThrow();
    expect(frame('0058', full, emptyCompressed, full, emptyLast)).toThrow();
    expect(frame('0089', full, full, emptyLast)).toThrow();
  });

  it('reads a stored zstd block that counts no sequences in two bytes, as it admits one', () => {
    const frame = Buffer.from('28b52ffd0000' + '250000' + '0878' + '8000', 'hex');
    expect(`${admit('zstd', frame)()}`).toBe('x');
    expect(`${codecs.decompress('zstd', frame, 1e6)}`).toBe('x');
  });

  it('admits no LZ4 block that ends in a match, or that follows an empty one', () => {
    const frame = (block: string) => [
      Buffer.from('04224d18604082', 'hex'),
      Buffer.of(block.length / 2, 0, 0, 0),
      Buffer.from(`${block}00000000`, 'hex'),
    ];
    expect(`${admit('lz4', ...frame('18610100506262626262'))()}`).toBe(`${'a'.repeat(13)}bbbbb`);
    expect(admit('lz4', ...frame('1861010000'))).toThrow('damaged');
    expect(admit('lz4', ...frame('1061').toSpliced(1, 0, Buffer.from('0100000000', 'hex')))).toThrow('empty');
  });

  it("admits no run of gzip members or snappy headers that could end Java's stack", () => {
    for (const codec of ['gzip', 'snappy']) {
      const empty = (count: number) => Array(count).fill(Buffer.from(pack(codec, Buffer.alloc(0))));
      expect(admit(codec, ...empty(999), pack(codec, small))()).toEqual(small);
      expect(admit(codec, ...empty(1000), pack(codec, small))).toThrow('more than 1000');
    }
  });

  it('rejects the LZ4 frames that Kafka rejects', () => {
    const flipped = (frame, at) => Buffer.from(frame.with(at, frame.at(at) ^ 1));
    const read = (frame) => () => codecs.decompress('lz4', frame, 1e6);
    expect(read(withLz4Header([0x40, 0x40]))).toThrow('linked');
    expect(read(withLz4Header([0x61, 0x40]))).toThrow('flag');
    expect(read(flipped(compressFrameSync(small), 6))).toThrow("header's checksum");
    expect(read(flipped(compressFrameSync(small, { blockChecksums: true }), -5))).toThrow("block's checksum");
  });
});
