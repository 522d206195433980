// Moves a segment's objects between a file and the store.
import { createHash } from 'node:crypto';
import { asBuffer } from '../../../platform/bytes.ts';
import type { File } from '../../../platform/disk/disk.ts';
import { codeOf, KlammError } from '../../../platform/errors.ts';
import type { StoreConfig } from '../../../platform/stores/object-store.ts';
import { RateLimiter } from '../../../platform/time/rate-limiter.ts';
import { BatchCursor } from '../../../record/batch-cursor.ts';
import { type BatchHeader, isLegacy, readHeader } from '../../../record/header.ts';
import { upgradeBatch } from '../../../record/upgrade.ts';
import type { AbortedTransaction } from '../../format/index-format.ts';
import { type Manifest, PART_NAMES, type Part, type PartName } from '../catalog.ts';
import { checksumOf, keySummaryKind } from '../keys.ts';
import { CHUNK_BYTES, type Chunk, encodeMap } from '../segment-map.ts';
import { KEY_ENTRY_BYTES, KeySummaryWriter, RecordSurvey } from './record-survey.ts';
import type { Outline } from './segment-outline.ts';
import { StoreClient, type StoreMachine } from './store-client.ts';

const MAX_PIECE_BYTES = 1024 * 1024;
/** A key summary is stored in objects of about this size, so that none has to be held whole. */
const KEY_PART_BYTES = 4 * 1024 * 1024;
/** A key summary that would be more than this share of its segment saves too little. */
const MAX_SUMMARY_SHARE = 0.5;
/** A walk over a segment keeps this many chunks under way. */
const CHUNKS_AHEAD = 4;

export interface Located extends Part {
  readonly key: string;
}

export interface Run {
  readonly key: string;
  readonly parts: readonly (Part & { readonly into: Uint8Array })[];
}

/** What is to be learnt of a segment's records, which costs inflating them. */
export interface SurveyOrder {
  /** This is set for a compacted log. It is in hex. */
  readonly hashKey: string | undefined;
}

export interface OutgoingSegment {
  /** The segment's key, without a suffix. */
  readonly key: string;
  readonly baseOffset: number;
  readonly file: File;
  readonly outline: Outline;
  readonly aborted: readonly AbortedTransaction[];
  readonly txnIndex: Buffer;
  readonly snapshot: Buffer;
  readonly survey: SurveyOrder | undefined;
}

type RecordFacts = Pick<Manifest, 'oldestMs' | 'hasUntimed' | 'firstOffset' | 'cleaning' | 'keys'>;
export type SegmentFacts = RecordFacts &
  Pick<Manifest, 'sizeBytes' | 'recordCount' | 'blankFromOffset' | 'maxTimestamp' | 'firstBatchTimestamp' | 'parts'>;

/** `stored` is `batch` itself, unless that has been made from a v0 or v1 message. */
export function* batchesIn(chunk: Buffer): Generator<[batch: Buffer, header: BatchHeader, stored: Buffer]> {
  const cursor = BatchCursor.over(chunk);
  for (let header = cursor.next(); header; header = cursor.next()) {
    const stored = cursor.bytes();
    const batch = isLegacy(header.magic) ? upgradeBatch(stored, header) : stored;
    yield [batch, batch === stored ? header : readHeader(batch, 0), stored];
  }
}

export class Transfer {
  readonly machine: StoreMachine;
  readonly client: StoreClient;
  readonly limiter: RateLimiter;
  readonly #url: string;
  /** Only S3 checks a digest, which costs more than all the rest of a write. */
  readonly #needsDigests: boolean;

  constructor(config: StoreConfig, machine: StoreMachine) {
    this.machine = machine;
    this.client = new StoreClient(config, machine);
    this.limiter = new RateLimiter(machine.clock, 0);
    this.#url = config.url;
    this.#needsDigests = config.scheme === 's3' || config.scheme === 'gs';
  }

  async getPart({ key, ...part }: Located, signal: AbortSignal): Promise<Buffer> {
    if (part.sizeBytes === 0) return Buffer.allocUnsafeSlow(0);
    const bytes = await this.client.get(key, part, signal);
    if (bytes?.length === part.sizeBytes && checksumOf(bytes) === part.crc32c) return bytes;
    throw this.#damaged(key, bytes && part);
  }

  async fillParts({ key, parts }: Run, signal: AbortSignal): Promise<void> {
    const start = parts[0]?.position ?? 0;
    const targets = parts.map(({ into }) => asBuffer(into));
    const readBytes = await this.client.fill(key, start, targets, signal);
    if (readBytes === undefined) throw this.#damaged(key, undefined);
    const bad = parts.find(
      (part) => part.position + part.sizeBytes > start + readBytes || checksumOf(part.into) !== part.crc32c,
    );
    if (bad) throw this.#damaged(key, bad);
  }

  /** Yields a segment's chunks in order, each after its checksum. */
  async *download(key: string, chunks: readonly Chunk[], signal: AbortSignal): AsyncGenerator<Buffer> {
    const coming: Promise<Buffer>[] = [];
    for (let next = 0, done = 0; done < chunks.length; done++) {
      // The first chunk comes alone, since many walks end there.
      for (const chunk of chunks.slice(next, done === 0 ? 1 : done + CHUNKS_AHEAD)) {
        const bytes = this.getPart({ ...chunk, key: `${key}.log` }, signal);
        bytes.catch(() => {});
        coming.push(bytes);
        next++;
      }
      yield await (coming.shift() as Promise<Buffer>);
      await this.pause(signal);
    }
  }

  /** Lets the downloads of consumers go on beside long work. */
  async pause(signal: AbortSignal): Promise<void> {
    await this.machine.clock.nextTurn();
    signal.throwIfAborted();
  }

  put(key: string, bytes: Uint8Array, signal: AbortSignal): Promise<void> {
    const md5 = this.#needsDigests ? createHash('md5').update(bytes).digest('base64') : '';
    async function* whole(): AsyncGenerator<Uint8Array> {
      yield bytes;
    }
    return this.client.put(key, () => ({ sizeBytes: bytes.length, md5, pieces: whole() }), signal);
  }

  /** Uploads all of a segment's objects but the manifest. */
  async putSegment(segment: OutgoingSegment, signal: AbortSignal): Promise<SegmentFacts> {
    const { key, file, aborted, outline } = segment;
    const { sizeBytes, md5, chunks, recordCount, blankFromOffset, maxTimestamp, firstBatchTimestamp } = outline;
    const body = (signal: AbortSignal) => ({ sizeBytes, md5, pieces: this.#piecesOf(file, sizeBytes, signal) });
    await this.client.put(`${key}.log`, body, signal);
    const recordFacts = segment.survey && (await this.#survey(segment, segment.survey, signal));
    const contents: Record<PartName, Buffer> = {
      map: encodeMap({ chunks, aborted }),
      '.index': outline.offsetIndex,
      '.timeindex': outline.timeIndex,
      '.txnindex': segment.txnIndex,
      '.snapshot': segment.snapshot,
    };
    await this.put(`${key}.indexes`, Buffer.concat(PART_NAMES.map((name) => contents[name])), signal);
    let end = 0;
    const parts = PART_NAMES.map((name) => {
      end += contents[name].length;
      return [name, partOf(contents[name], end - contents[name].length)];
    });
    const facts = { sizeBytes, recordCount, maxTimestamp, firstBatchTimestamp, parts: Object.fromEntries(parts) };
    return { ...facts, ...(blankFromOffset !== undefined && { blankFromOffset }), ...recordFacts };
  }

  /** Reads the records, and uploads their key summary. */
  async #survey(segment: OutgoingSegment, { hashKey }: SurveyOrder, signal: AbortSignal): Promise<RecordFacts> {
    const { key, file, outline } = segment;
    const isWorthKeys = outline.recordCount * KEY_ENTRY_BYTES <= outline.sizeBytes * MAX_SUMMARY_SHARE;
    const keys =
      hashKey && isWorthKeys ? new KeySummaryWriter(Buffer.from(hashKey, 'hex'), segment.baseOffset) : undefined;
    const [survey, parts] = [new RecordSurvey(segment.aborted, keys?.add), [] as Part[]];
    const putKeys = async (entries: Buffer): Promise<void> => {
      await this.put(key + keySummaryKind(parts.length), entries, signal);
      parts.push(partOf(entries, 0));
    };
    const window = Buffer.allocUnsafeSlow(Math.min(outline.sizeBytes, CHUNK_BYTES));
    for (const { position, sizeBytes } of outline.chunks) {
      const chunk = sizeBytes > window.length ? Buffer.allocUnsafeSlow(sizeBytes) : window.subarray(0, sizeBytes);
      if (file.read(chunk, position) < sizeBytes) throw shrank();
      try {
        for (const [batch, header] of batchesIn(chunk)) survey.add(batch, header);
      } catch (error) {
        // Records that cannot be read must not keep the segment on the disk. Whatever rewrites it will report them.
        if (codeOf(error) === undefined) throw error;
        return hashKey && parts.length > 0 ? { keys: { hashKey: '', parts } } : {};
      }
      if (keys && keys.sizeBytes >= KEY_PART_BYTES) await putKeys(keys.take());
      await this.pause(signal);
    }
    if (keys?.sizeBytes) await putKeys(keys.take());
    if (!hashKey) return survey.ages;
    return { ...survey.ages, cleaning: survey.cleaning, ...(keys && { keys: { hashKey, parts } }) };
  }

  async *#piecesOf(file: File, sizeBytes: number, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const { limiter } = this;
    for (let position = 0; position < sizeBytes; ) {
      // Under a low limit small pieces keep the connection from looking dead.
      const pieceBytes = Math.min(sizeBytes - position, MAX_PIECE_BYTES, Math.ceil(limiter.bytesPerSecond / 20));
      await Promise.all([limiter.take(pieceBytes, signal), this.machine.clock.nextTurn()]);
      signal.throwIfAborted();
      const piece = Buffer.allocUnsafeSlow(pieceBytes);
      if (file.read(piece, position) < pieceBytes) throw shrank();
      position += pieceBytes;
      yield piece;
    }
  }

  #damaged(key: string, part: Part | undefined): KlammError {
    const fault = part ? `is damaged within bytes ${part.position} to ${part.position + part.sizeBytes}` : 'is missing';
    const advice = 'Put it back from a backup of the store, or pass over its records with `klamm delete-records`.';
    return new KlammError('KLAMM_REMOTE_DAMAGED', `${this.#url}/${key} ${fault}. ${advice}`);
  }
}

const shrank = (): KlammError => new KlammError('KLAMM_TRUNCATED', 'A segment shrank during its upload.');

function partOf(bytes: Buffer, position: number): Part {
  return { position, sizeBytes: bytes.length, crc32c: checksumOf(bytes) };
}
