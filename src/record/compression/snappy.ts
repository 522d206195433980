// Either one raw block, or the xerial framing: a 16-byte header (8 of magic, then two int32 versions),
// and for each block an int32 length and the block. A raw block opens with its plain size as a varint.
import type * as Snappy from 'snappy';
import { discard } from '../../platform/bytes.ts';
import { lazy, loadNative } from '../../platform/lazy.ts';
import { type Format, MAX_STREAMS } from './format.ts';
import { deflateSnappy, inflateSnappy } from './plain-blocks.ts';

const XERIAL_HEADER = Buffer.from('82534e41505059000000000100000001', 'hex');
const MAGIC_BYTES = 8;
const BLOCK_BYTES = 32 * 1024;
const MAX_SIZE_BYTES = 5;
/** Once the output is this large, each block is freed at once, or the blocks would take as much memory again. */
const MAX_COLLECTED_BYTES = 2 * 1024 * 1024;
/** Memory that the library owns is freed only between turns of the event loop. Copying is also faster. */
const OPTIONS = { copyOutputData: true };

const library = lazy(() => loadNative<typeof Snappy>('snappy'));

function hasXerialHeader(input: Buffer, at: number): boolean {
  if (input[at] !== XERIAL_HEADER[0] || input.length - at < XERIAL_HEADER.length) return false;
  return XERIAL_HEADER.compare(input, at, at + MAGIC_BYTES, 0, MAGIC_BYTES) === 0;
}

function inflateBlock(block: Buffer, limitBytes: number): Buffer | undefined {
  let plainBytes = 0;
  for (let at = 0; at < MAX_SIZE_BYTES && at < block.length; at++) {
    const byte = block.readUInt8(at);
    plainBytes += (byte & 127) * 128 ** at;
    if (byte >= 128) continue;
    if (plainBytes > limitBytes) return undefined;
    return (library()?.uncompressSync(block, OPTIONS) as Buffer) ?? inflateSnappy(block.subarray(at + 1), plainBytes);
  }
  throw new Error('a block does not state its size');
}

export const snappy: Format = {
  decompress(input, scratch, limitBytes, isStrict) {
    if (!hasXerialHeader(input, 0)) return inflateBlock(input, limitBytes);
    for (let at = 0, headers = 0; at + 4 <= input.length; ) {
      if (hasXerialHeader(input, at)) {
        if (isStrict && ++headers > MAX_STREAMS) throw new Error(`there are more than ${MAX_STREAMS} headers`);
        if (isStrict && at > 0 && input.readInt32BE(at + MAGIC_BYTES) < 1)
          throw new Error('a later header has no valid version');
        at += XERIAL_HEADER.length;
        continue;
      }
      const end = at + 4 + input.readUInt32BE(at);
      if (end > input.length) throw new Error('a block is truncated');
      const plain = inflateBlock(input.subarray(at + 4, end), limitBytes - scratch.at);
      if (!plain) return undefined;
      scratch.reserve(plain.length, limitBytes);
      scratch.append(plain);
      if (scratch.at > MAX_COLLECTED_BYTES && plain.length === plain.buffer.byteLength) discard(plain);
      at = end;
    }
    return scratch.written();
  },

  compress(plain, output) {
    output.append(XERIAL_HEADER);
    for (let at = 0; at < plain.length; at += BLOCK_BYTES) {
      const part = plain.subarray(at, at + BLOCK_BYTES);
      const block = library()?.compressSync(part, OPTIONS) ?? deflateSnappy(part);
      output.reserve(4);
      output.at = output.bytes.writeInt32BE(block.length, output.at);
      output.append(block);
    }
  },
};
