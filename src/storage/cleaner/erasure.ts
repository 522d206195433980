// An erasure names keys and headers by digest, so that what is stored in order to erase a key does not hold it. A digest
// is 4 bytes of a SipHash, which is cheap enough to take of every record, and 16 of an HMAC-SHA-256, which decides.

import { createHmac } from 'node:crypto';
import { asBuffer } from '../../platform/bytes.ts';
import type { RecordCursor } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';
import { sipHash128 } from './offset-map.ts';

const QUICK_BYTES = 4;
export const DIGEST_BYTES = 20;

/** An order to erase, as it applies to one partition. */
export interface Erasure {
  readonly id: string;
  /** The log end offset and the leader epoch when it was ordered. */
  readonly endOffset: number;
  readonly leaderEpoch: number;
  /** These are 16 random bytes. */
  readonly salt: Uint8Array;
  /** The digests of the keys, one after another. */
  readonly keys: Uint8Array;
  /** The digests of `headerBytesOf` each header. */
  readonly headers: Uint8Array;
}

/** The name's length comes first, so that no other name and value give the same bytes. */
export function headerBytesOf(name: string, value: Uint8Array): Buffer {
  return Buffer.concat([Buffer.from(`${Buffer.byteLength(name)} ${name}`), value]);
}

const quickHash = new Int32Array(4);

function wordsOf(salt: Uint8Array): Int32Array {
  return Int32Array.from([0, 4, 8, 12], (at) => asBuffer(salt).readInt32LE(at));
}

export function digestOf(salt: Uint8Array, bytes: Uint8Array): Buffer {
  const digest = Buffer.alloc(DIGEST_BYTES);
  sipHash128(wordsOf(salt), bytes, 0, bytes.length, quickHash);
  digest.writeInt32LE(quickHash[0] as number);
  createHmac('sha256', salt).update(bytes).digest().copy(digest, QUICK_BYTES);
  return digest;
}

class DigestSet {
  readonly #salt: Uint8Array;
  readonly #saltWords: Int32Array;
  readonly #digests: Buffer;
  /** The positions of the digests, by their first bytes. */
  readonly #byQuickHash = new Map<number, number[]>();

  constructor(salt: Uint8Array, digests: Uint8Array) {
    this.#salt = salt;
    this.#saltWords = wordsOf(salt);
    this.#digests = asBuffer(digests);
    for (let at = 0; at < digests.length; at += DIGEST_BYTES) {
      // A number of 30 bits needs no allocation.
      const quick = this.#digests.readInt32LE(at) >> 2;
      this.#byQuickHash.set(quick, [...(this.#byQuickHash.get(quick) ?? []), at]);
    }
  }

  get isEmpty(): boolean {
    return this.#digests.length === 0;
  }

  has(bytes: Buffer, at: number, sizeBytes: number): boolean {
    sipHash128(this.#saltWords, bytes, at, sizeBytes, quickHash);
    const positions = this.#byQuickHash.get((quickHash[0] as number) >> 2);
    if (!positions) return false;
    const digest = digestOf(this.#salt, bytes.subarray(at, at + sizeBytes));
    return positions.some((position) => digest.compare(this.#digests, position, position + DIGEST_BYTES) === 0);
  }
}

export class ErasureMatcher {
  readonly #erasure: Erasure;
  readonly #keys: DigestSet;
  readonly #headers: DigestSet;

  constructor(erasure: Erasure) {
    this.#erasure = erasure;
    this.#keys = new DigestSet(erasure.salt, erasure.keys);
    this.#headers = new DigestSet(erasure.salt, erasure.headers);
  }

  /**
   * Whether a batch was written before the order. After a truncation, later writes can get offsets below the end, but
   * in a later epoch. A replica's divergent tail can lie beyond the end, but in an earlier one.
   */
  covers({ baseOffset, leaderEpoch }: BatchHeader): boolean {
    const erasure = this.#erasure;
    if (baseOffset < erasure.endOffset) return leaderEpoch <= erasure.leaderEpoch;
    return leaderEpoch >= 0 && leaderEpoch < erasure.leaderEpoch;
  }

  hasKeyOf({ bytes, keyAt, keyBytes }: RecordCursor): boolean {
    return keyBytes >= 0 && !this.#keys.isEmpty && this.#keys.has(bytes, keyAt, keyBytes);
  }

  hasHeaderOf(cursor: RecordCursor): boolean {
    if (this.#headers.isEmpty) return false;
    return cursor.headers().some(({ name, value }) => {
      const bytes = value && headerBytesOf(name, value);
      return bytes !== null && this.#headers.has(bytes, 0, bytes.length);
    });
  }
}
