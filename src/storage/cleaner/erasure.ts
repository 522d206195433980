// An erasure names keys and headers by digest, so that what is stored in order to erase a key does not hold it. A
// digest is 4 bytes of a hash that is cheap enough to take of every record, and 16 of an HMAC-SHA-256, which decides.

import { asBuffer } from '../../platform/bytes.ts';
import { nodeCrypto } from '../../platform/lazy.ts';
import { groupBy } from '../../platform/lists.ts';
import type { RecordCursor } from '../../record/cursor.ts';
import type { BatchHeader } from '../../record/header.ts';

const QUICK_BYTES = 4;
export const DIGEST_BYTES = 20;
export const SALT_BYTES = 16;
/** An erasure with this leader epoch covers the offsets below its end, in whatever epoch they were written. */
export const ANY_EPOCH = -1;
export const EVERYTHING = { endOffset: Infinity, leaderEpoch: ANY_EPOCH } as const;
/** A key that has matched is remembered up to this size, so that its other records need no HMAC. */
const MAX_REMEMBERED_BYTES = 256;
/** A table has at least this many slots, so that with few digests nearly every lookup meets an empty one. */
const MIN_SLOT_BITS = 10;

/** An order to erase, as it applies to one partition. */
export interface Erasure {
  readonly id: string;
  /** The log end offset and the leader epoch when it was ordered. */
  readonly endOffset: number;
  readonly leaderEpoch: number;
  /** With ANY_EPOCH, the end is what one log's history of epochs makes of this pair, which is the order's own. */
  readonly ordered?: { readonly endOffset: number; readonly leaderEpoch: number };
  /** No checksum covers a batch's epoch, and nothing heals a side copy's. So there a later epoch spares no record. */
  readonly isForCopy?: boolean;
  readonly salt: Uint8Array;
  /** The digests of the keys, one after another. */
  readonly keys: Uint8Array;
  readonly headers: Uint8Array;
}

function quickHashOf(seed: number, bytes: Uint8Array, start: number, sizeBytes: number): number {
  const end = start + sizeBytes;
  let hash = Math.imul(seed ^ sizeBytes, 0x85ebca6b);
  let at = start;
  for (; at + 4 <= end; at += 4) {
    const low = (bytes[at] as number) | ((bytes[at + 1] as number) << 8);
    hash = Math.imul(hash ^ (low | ((bytes[at + 2] as number) << 16) | ((bytes[at + 3] as number) << 24)), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  for (; at < end; at++) hash = Math.imul(hash ^ (hash >>> 13) ^ (bytes[at] as number), 0xc2b2ae35);
  return Math.imul(hash ^ (hash >>> 16), 0x9e3779b1);
}

/** The parts are a key, or a header's name and value. */
export function digestOf(salt: Uint8Array, ...parts: Uint8Array[]): Buffer {
  const digest = Buffer.alloc(DIGEST_BYTES);
  const hmac = nodeCrypto().createHmac('sha256', salt);
  let quickHash = asBuffer(salt).readInt32LE(0);
  for (const part of parts) {
    quickHash = quickHashOf(quickHash, part, 0, part.length);
    hmac.update(`${part.length} `).update(part);
  }
  digest.writeInt32LE(quickHash);
  hmac.digest().copy(digest, QUICK_BYTES);
  return digest;
}

/** The digests of the keys, or of the headers, of the erasures that share a salt. One hash of a record serves all. */
class DigestTable {
  readonly salt: Uint8Array;
  readonly seed: number;
  readonly #digests: Buffer;
  /** For each digest, its erasure's place among all, and its own place in that erasure. */
  readonly #owners: Int32Array;
  readonly #places: Int32Array;
  /** A slot holds a quick hash and 1 more than a digest's number. Collisions take the next free slot. */
  readonly #slots: Int32Array;
  readonly #shift: number;

  constructor(erasures: readonly Erasure[], owners: readonly number[], kind: 'keys' | 'headers') {
    const own = owners.map((owner) => erasures[owner] as Erasure);
    this.salt = (own[0] as Erasure).salt;
    this.seed = asBuffer(this.salt).readInt32LE(0);
    this.#digests = Buffer.concat(own.map((erasure) => erasure[kind]));
    const count = this.#digests.length / DIGEST_BYTES;
    [this.#owners, this.#places] = [new Int32Array(count), new Int32Array(count)];
    this.#shift = Math.min(32 - MIN_SLOT_BITS, Math.clz32(4 * count));
    const slots = new Int32Array(2 << (32 - this.#shift));
    this.#slots = slots;
    let number = 0;
    for (const [index, erasure] of own.entries()) {
      const firstPlace = kind === 'keys' ? 0 : erasure.keys.length / DIGEST_BYTES;
      for (let place = 0; place < erasure[kind].length / DIGEST_BYTES; place++, number++) {
        this.#owners[number] = owners[index] as number;
        this.#places[number] = firstPlace + place;
        const quickHash = this.#digests.readInt32LE(number * DIGEST_BYTES);
        let at = (quickHash >>> this.#shift) << 1;
        while (slots[at + 1] !== 0) at = (at + 2) & (slots.length - 1);
        slots[at] = quickHash;
        slots[at + 1] = number + 1;
      }
    }
  }

  mayHave(quickHash: number): boolean {
    const slots = this.#slots;
    for (let at = (quickHash >>> this.#shift) << 1; slots[at + 1] !== 0; at = (at + 2) & (slots.length - 1)) {
      if (slots[at] === quickHash) return true;
    }
    return false;
  }

  find(digest: Buffer): Match[] {
    const [slots, matches] = [this.#slots, [] as Match[]];
    for (
      let at = (digest.readInt32LE(0) >>> this.#shift) << 1;
      slots[at + 1] !== 0;
      at = (at + 2) & (slots.length - 1)
    ) {
      const number = (slots[at + 1] as number) - 1;
      if (digest.compare(this.#digests, number * DIGEST_BYTES, (number + 1) * DIGEST_BYTES) !== 0) continue;
      matches.push({ owner: this.#owners[number] as number, place: this.#places[number] as number });
    }
    return matches;
  }
}

interface Match {
  readonly owner: number;
  readonly place: number;
}

/** Each fetch that is filtered makes a matcher, so the latest tables are kept for as long as their first digests. */
const latestTables = new WeakMap<Uint8Array, { sources: Uint8Array[]; tables: DigestTable[] }>();

function tablesOf(erasures: readonly Erasure[], kind: 'keys' | 'headers'): DigestTable[] {
  const sources = erasures.map((erasure) => erasure[kind]);
  const first = sources.find(({ length }) => length > 0);
  if (!first) return [];
  const latest = latestTables.get(first);
  const isSame = latest?.sources.length === sources.length && sources.every((each, at) => each === latest.sources[at]);
  if (isSame) return latest.tables;
  const owners = erasures.flatMap((erasure, owner) => (erasure[kind].length > 0 ? owner : []));
  const bySalt = groupBy(owners, (owner) => asBuffer((erasures[owner] as Erasure).salt).toString('hex'));
  const tables = [...bySalt.values()].map((each) => new DigestTable(erasures, each, kind));
  latestTables.set(first, { sources, tables });
  return tables;
}

/**
 * Whether a batch was written before the order. After a truncation, later writes can get offsets below the end, but in
 * a later epoch. A replica's divergent tail can lie beyond the end, but in an earlier one.
 */
export function covers(
  order: Pick<Erasure, 'endOffset' | 'leaderEpoch' | 'ordered' | 'isForCopy'>,
  { baseOffset, leaderEpoch }: Pick<BatchHeader, 'baseOffset' | 'leaderEpoch'>,
): boolean {
  const { ordered } = order;
  // A history that has lost its beginning must not make later writes pass for earlier ones.
  if (ordered && baseOffset >= ordered.endOffset && leaderEpoch >= ordered.leaderEpoch) return false;
  if (baseOffset < order.endOffset)
    return order.isForCopy || order.leaderEpoch === ANY_EPOCH || leaderEpoch <= order.leaderEpoch;
  return leaderEpoch >= 0 && leaderEpoch < order.leaderEpoch;
}

/** Finds the records that any of some erasures name. */
export class ErasureMatcher {
  /** The place of an erasure that names the record for which `match` has last returned a cause. */
  owner = 0;
  readonly #erasures: readonly Erasure[];
  readonly #keys: readonly DigestTable[];
  readonly #headers: readonly DigestTable[];
  readonly #remembered = new Map<DigestTable, Map<string, Match[]>>();
  #matched = new Set<number>();

  constructor(erasures: readonly Erasure[]) {
    this.#erasures = erasures;
    this.#keys = tablesOf(erasures, 'keys');
    this.#headers = tablesOf(erasures, 'headers');
  }

  /** The places of the digests that have matched since the last call. An erasure's headers follow its keys. */
  takeMatched(): number[] {
    const matched = [...this.#matched];
    this.#matched = new Set();
    return matched;
  }

  match(cursor: RecordCursor, header: BatchHeader): 'erased-key' | 'erased-header' | undefined {
    const { bytes, keyAt, keyBytes } = cursor;
    let cause: 'erased-key' | 'erased-header' | undefined;
    for (let index = 0; index < this.#headers.length; index++) {
      const table = this.#headers[index] as DigestTable;
      cursor.visitHeaders((nameAt, nameBytes, valueAt, valueBytes) => {
        if (valueBytes < 0) return;
        const quickHash = quickHashOf(quickHashOf(table.seed, bytes, nameAt, nameBytes), bytes, valueAt, valueBytes);
        if (!table.mayHave(quickHash)) return;
        const parts = [bytes.subarray(nameAt, nameAt + nameBytes), bytes.subarray(valueAt, valueAt + valueBytes)];
        if (this.#confirm(table, parts, header, cursor)) cause = 'erased-header';
      });
    }
    for (let index = 0; keyBytes >= 0 && index < this.#keys.length; index++) {
      const table = this.#keys[index] as DigestTable;
      if (!table.mayHave(quickHashOf(table.seed, bytes, keyAt, keyBytes))) continue;
      if (this.#confirm(table, [bytes.subarray(keyAt, keyAt + keyBytes)], header, cursor)) cause = 'erased-key';
    }
    return cause;
  }

  #confirm(table: DigestTable, parts: Buffer[], header: BatchHeader, { offsetDelta }: RecordCursor): boolean {
    const remembered = this.#remembered.get(table) ?? new Map<string, Match[]>();
    this.#remembered.set(table, remembered);
    const isShort = parts.every(({ length }) => length <= MAX_REMEMBERED_BYTES);
    const name = isShort ? parts.map((part) => part.toString('hex')).join() : undefined;
    const matches = (name !== undefined && remembered.get(name)) || table.find(digestOf(table.salt, ...parts));
    if (name !== undefined && matches.length > 0) remembered.set(name, matches);
    // A log forgets its epochs below its start, so an end that was found by them can lie inside a batch.
    const record = { baseOffset: header.baseOffset + offsetDelta, leaderEpoch: header.leaderEpoch };
    const match = matches.find(({ owner }) => covers(this.#erasures[owner] as Erasure, record));
    if (!match) return false;
    this.owner = match.owner;
    this.#matched.add(match.place);
    return true;
  }
}
