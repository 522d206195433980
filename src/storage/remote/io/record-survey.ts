// What a segment's records hold that a maximum age or compaction must know, so that neither has to download it.
//
// A key summary has an entry for each committed record with a key, in order: the key's keyed 128-bit hash, as four
// little-endian words, and the offset from the segment's base (4). A rewrite makes it anew, so it keeps no trace of a
// record that has gone.

import { openRecords, type RecordCursor, timestampAt } from '../../../record/cursor.ts';
import { Attribute, type BatchHeader } from '../../../record/header.ts';
import { Transactions } from '../../cleaner/batch-filter.ts';
import { hashKeyWordsOf, sipHash128 } from '../../cleaner/offset-map.ts';
import { offsetAt } from '../../cleaner/segment-reader.ts';
import type { AbortedTransaction } from '../../format/index-format.ts';
import type { RemoteCleaningFacts } from '../../policy/summary.ts';
import type { AgeFacts } from '../catalog.ts';

export const KEY_ENTRY_BYTES = 20;
/** Markers whose transactions have gone are worth a download once they are this share of a segment. */
const SPENT_MARKER_SHARE = 0.1;

export type KeyVisitor = (cursor: RecordCursor, offset: number) => void;

/** It must meet every batch of one segment, in order, and in format v2. */
export class RecordSurvey {
  readonly #transactions: Transactions;
  readonly #onKey: KeyVisitor | undefined;
  #oldestMs = Number.MAX_SAFE_INTEGER;
  #firstOffset: number | undefined;
  #hasUntimed = false;
  #hasWaste = false;
  #sizeBytes = 0;
  readonly #tombstones = { hasUnstamped: false, horizonMs: Infinity };
  readonly #markers = { hasUnstamped: false, horizonMs: Infinity, sizeBytes: 0 };

  /** `onKey` meets each committed record that has a key. */
  constructor(aborted: readonly AbortedTransaction[], onKey?: KeyVisitor) {
    this.#transactions = new Transactions(aborted);
    this.#onKey = onKey;
  }

  add(batch: Buffer, header: BatchHeader): void {
    this.#sizeBytes += batch.length;
    if (header.attributes & Attribute.control) {
      if (!this.#transactions.meetControl(batch, header) || header.recordCount === 0) return;
      this.#markers.sizeBytes += batch.length;
      noteHorizon(this.#markers, header);
      return;
    }
    const isAborted = this.#transactions.meetData(header);
    let offset = header.baseOffset;
    for (const cursor = openRecords(batch, header); cursor.next(); ) {
      offset = offsetAt(cursor, header, offset);
      const timestamp = timestampAt(cursor, header);
      this.#firstOffset ??= offset;
      if (timestamp < 0) this.#hasUntimed = true;
      else if (timestamp < this.#oldestMs) this.#oldestMs = timestamp;
      if (isAborted || cursor.keyBytes < 0) {
        this.#hasWaste = true;
        continue;
      }
      if (cursor.valueBytes < 0) noteHorizon(this.#tombstones, header);
      this.#onKey?.(cursor, offset);
    }
  }

  get ages(): AgeFacts {
    const first = this.#firstOffset === undefined ? {} : { firstOffset: this.#firstOffset };
    return { oldestMs: this.#oldestMs, hasUntimed: this.#hasUntimed, ...first };
  }

  get cleaning(): RemoteCleaningFacts {
    const counts = this.#markers.sizeBytes >= SPENT_MARKER_SHARE * this.#sizeBytes;
    const awaited = counts ? [this.#tombstones, this.#markers] : [this.#tombstones];
    const horizonMs = Math.min(...awaited.map((each) => each.horizonMs));
    return {
      hasWaste: this.#hasWaste,
      hasUnstamped: awaited.some((each) => each.hasUnstamped),
      ...(horizonMs < Infinity && { horizonMs }),
      openProducerIds: this.#transactions.openProducerIds,
    };
  }
}

function noteHorizon(noted: { hasUnstamped: boolean; horizonMs: number }, header: BatchHeader): void {
  if (header.attributes & Attribute.deleteHorizon) noted.horizonMs = Math.min(noted.horizonMs, header.baseTimestamp);
  else noted.hasUnstamped = true;
}

/** Gathers the entries of a key summary. */
export class KeySummaryWriter {
  sizeBytes = 0;
  readonly #hashKey: Int32Array;
  readonly #baseOffset: number;
  readonly #digest = new Int32Array(4);
  #bytes = Buffer.allocUnsafeSlow(256 * KEY_ENTRY_BYTES);

  constructor(hashKey: Uint8Array, baseOffset: number) {
    this.#hashKey = hashKeyWordsOf(hashKey);
    this.#baseOffset = baseOffset;
  }

  readonly add: KeyVisitor = ({ bytes, keyAt, keyBytes }, offset) => {
    if (this.sizeBytes === this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], 2 * this.sizeBytes);
    sipHash128(this.#hashKey, bytes, keyAt, keyBytes, this.#digest);
    for (const word of this.#digest) this.sizeBytes = this.#bytes.writeInt32LE(word, this.sizeBytes);
    this.sizeBytes = this.#bytes.writeUInt32LE(offset - this.#baseOffset, this.sizeBytes);
  };

  /** Gives the entries since the last call. They are valid until the next is added. */
  take(): Buffer {
    const entries = this.#bytes.subarray(0, this.sizeBytes);
    this.sizeBytes = 0;
    return entries;
  }
}

export function readKeySummary(
  entries: Buffer,
  baseOffset: number,
  visit: (digest: Int32Array, offset: number) => void,
): void {
  const digest = new Int32Array(4);
  for (let at = 0; at < entries.length; at += KEY_ENTRY_BYTES) {
    for (let word = 0; word < digest.length; word++) digest[word] = entries.readInt32LE(at + 4 * word);
    visit(digest, baseOffset + entries.readUInt32LE(at + 16));
  }
}
