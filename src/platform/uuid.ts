import type { Random } from './random.ts';

/** Sixteen bytes as Kafka prints them: unpadded URL-safe base64. */
export type Uuid = string;

export const ZERO_UUID: Uuid = 'A'.repeat(22);

export function randomUuid(random: Random): Uuid {
  const bytes = random.bytes(16);
  // Kafka reserves the lowest ids, and a leading dash would read as a flag on a command line.
  bytes[0] = 1 + (bytes.readUInt8(0) % 0xf7);
  return bytes.toString('base64url');
}
