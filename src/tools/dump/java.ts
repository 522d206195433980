// Numbers and text as Java has them, where that shows in a dump.
import { readInt64 } from '../../platform/bytes.ts';

/** A dump shows what lies in a file, so a number beyond 2^53 is neither rounded nor rejected. */
export type Long = number | bigint;

const SEQUENCE_SPAN = 2 ** 31;
const REPLACEMENT = '\ufffd';

export function longAt(bytes: Buffer, at: number): Long {
  const value = readInt64(bytes, at);
  return Number.isFinite(value) ? value : bytes.readBigInt64BE(at);
}

export function plus(a: Long, b: Long): Long {
  if (typeof a === 'number' && typeof b === 'number' && Number.isSafeInteger(a + b)) return a + b;
  const sum = BigInt.asIntN(64, BigInt(a) + BigInt(b));
  return Number.isSafeInteger(Number(sum)) ? Number(sum) : sum;
}

/** Sequences wrap around to 0, in both directions. */
export function sequenceAfter(sequence: number, delta: number): number {
  const sum = sequence + delta;
  return sum >= SEQUENCE_SPAN ? sum - SEQUENCE_SPAN : sum < 0 && delta < 0 ? sum + SEQUENCE_SPAN : sum;
}

export function optionalLong(value: Long | null): string {
  return value === null ? 'OptionalLong.empty' : `OptionalLong[${value}]`;
}

/** Java puts one replacement character for an encoded surrogate, where Node puts one for each of its bytes. */
export function javaText(bytes: Buffer): string {
  const text = bytes.toString();
  if (!text.includes(REPLACEMENT)) return text;
  const marked = bytes.toString('latin1').replace(/\xed[\xa0-\xbf][\x80-\xbf]?/g, '\xff');
  return Buffer.from(marked, 'latin1').toString();
}
