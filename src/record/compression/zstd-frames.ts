// A frame, little-endian: magic (4), descriptor (1), then window, dictionary id and content size as the
// descriptor says. Each block has a 3-byte header: last (1 bit), type (2), size (21). A checksum (4) may follow.
import { SequenceWalk } from './zstd-sequences.ts';

const MAGIC = 0xfd2fb528;
const SKIPPABLE_MAGIC = 0x184d2a5;
const SINGLE_SEGMENT = 0x20;
const BlockType = { repeatedByte: 1, compressed: 2 } as const;
const MAX_BLOCK_BYTES = 128 * 1024;
/** The most that Java's consumer, or any stream decoder on its defaults, keeps of a frame's past. */
const MAX_WINDOW_BYTES = 2 ** 27;

type OnBlock = (type: number, at: number, sizeBytes: number) => void;

/** Where the frame's content size lies. It ends the header, and may be empty. */
function contentSizeField(input: Buffer, start: number): [start: number, end: number] {
  const descriptor = input.readUInt8(start + 4);
  const windowBytes = descriptor & SINGLE_SEGMENT ? 0 : 1;
  const dictionaryIdBytes = (1 << (descriptor & 3)) >> 1;
  const at = start + 5 + windowBytes + dictionaryIdBytes;
  return [at, at + (descriptor >> 6 ? 1 << (descriptor >> 6) : 1 - windowBytes)];
}

/** Beyond the input if the frame is cut short. */
export function frameEnd(input: Buffer, start: number, onBlock?: OnBlock): number {
  if (start + 8 > input.length) return Infinity;
  const magic = input.readUInt32LE(start);
  if (magic >>> 4 === SKIPPABLE_MAGIC) return start + 8 + input.readUInt32LE(start + 4);
  if (magic !== MAGIC) throw new Error('this is not a frame');
  const checksumBytes = input.readUInt8(start + 4) & 4 ? 4 : 0;
  for (let at = contentSizeField(input, start)[1]; at + 3 <= input.length; ) {
    const header = input.readUIntLE(at, 3);
    const type = (header >> 1) & 3;
    onBlock?.(type, at + 3, header >> 3);
    at += 3 + (type === BlockType.repeatedByte ? 1 : header >> 3);
    if (header & 1) return at + checksumBytes;
  }
  return Infinity;
}

/** Whether the input is one whole frame of several compressed blocks, as a client's large batch is. */
export function isLongFrame(input: Buffer): boolean {
  let count = 0;
  const end = frameEnd(input, 0, (type) => {
    if (type === BlockType.compressed) count++;
  });
  return count > 1 && end === input.length;
}

/** The window of a single segment is its whole content, which the limit on a batch keeps within the largest. */
function windowBytesOf(input: Buffer, start: number): number {
  if (input.readUInt32LE(start) !== MAGIC || input.readUInt8(start + 4) & SINGLE_SEGMENT) return MAX_WINDOW_BYTES;
  const code = input.readUInt8(start + 5);
  const windowBytes = 2 ** (7 + (code >> 3)) * (8 + (code & 7));
  if (windowBytes > MAX_WINDOW_BYTES) throw new Error('the window is above 128 MiB, and Kafka reads no larger one');
  return windowBytes;
}

/**
 * For frames that have inflated to `plainBytes` in one call. Java inflates them as a stream, with room for only the
 * window and a block, so it also needs them to keep within those.
 */
export function expectStreamable(input: Buffer, plainBytes: number): void {
  for (let at = 0; at < input.length; ) {
    const windowBytes = windowBytesOf(input, at);
    const maxBlockBytes = Math.min(windowBytes, MAX_BLOCK_BYTES);
    // Most batches are too small to break either limit.
    const walk = plainBytes > maxBlockBytes ? new SequenceWalk(input, windowBytes) : undefined;
    at = frameEnd(input, at, (type, blockAt, sizeBytes) => {
      const inflatedBytes = type === BlockType.compressed ? (walk?.measure(blockAt, blockAt + sizeBytes) ?? 0) : 0;
      if (Math.max(sizeBytes, inflatedBytes) > maxBlockBytes)
        throw new Error('a block is larger than its frame allows');
    });
  }
}

/** For one frame that has inflated to `plainBytes` block by block, so that the size of each has been checked. */
export function expectSoundStream(frame: Buffer, plainBytes: number): void {
  // A stream decoder lets these two faults pass, but a stored batch is read in one call, which does not.
  frameEnd(frame, 0, (type, _at, sizeBytes) => {
    if (type === BlockType.compressed && sizeBytes === 0) throw new Error('a compressed block is empty');
  });
  const [start, end] = contentSizeField(frame, 0);
  const statedBytes = frame.subarray(start, end).reduceRight((sum, byte) => 256 * sum + byte, 0);
  if (end > start && statedBytes + (end - start === 2 ? 256 : 0) !== plainBytes) {
    throw new Error('a frame does not have the size that it states');
  }
  // Nothing can copy from beyond a window that holds the whole frame.
  if (plainBytes > windowBytesOf(frame, 0)) expectStreamable(frame, plainBytes);
}
