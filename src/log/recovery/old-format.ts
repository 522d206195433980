// A message in format v0 or v1: offset (8), length of the rest (4), CRC-32 of what follows (4), magic (1), ...
import type * as Native from '@node-rs/crc32';
import type { File } from '../../platform/disk.ts';
import { loadPackage } from '../../platform/lazy.ts';
import { At, PREFIX_BYTES } from '../../record/header.ts';

const MIN_MESSAGE_BYTES = 26;
const MAX_MESSAGE_BYTES = 128 << 20;

/** Whether a whole message in format v0 or v1, with a good checksum, starts at `position`. */
export function isOldMessage(data: File, position: number): boolean {
  const head = Buffer.alloc(MIN_MESSAGE_BYTES);
  if (data.read(head, position) < head.length || head.readUInt8(At.magic) > 1) return false;
  const sizeBytes = PREFIX_BYTES + head.readInt32BE(At.length);
  if (sizeBytes < MIN_MESSAGE_BYTES || sizeBytes > Math.min(MAX_MESSAGE_BYTES, data.size() - position)) return false;
  const message = Buffer.alloc(sizeBytes);
  data.read(message, position);
  return (
    loadPackage<typeof Native>('@node-rs/crc32').crc32(message.subarray(At.magic)) === head.readUInt32BE(PREFIX_BYTES)
  );
}
