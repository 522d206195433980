import type { Disk, File } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';
import { assert, KlammError } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import type { BatchHeader } from '../../record/header.ts';
import { type FileKind, pathOf, SEGMENT_KINDS } from '../format/file-names.ts';
import { type AbortedTransaction, encodeAborted } from '../format/index-format.ts';
import { MemoryIndexer } from '../format/indexer.ts';
import type { Pace } from './segment-reader.ts';

export const MAX_SEGMENT_BYTES = 2 ** 31 - 1;

export interface OutputTools {
  disk: Disk;
  dir: string;
  indexIntervalBytes: number;
  /** The segments of a pass use this buffer in turn. */
  buffer: Buffer;
  pace: Pace;
  /** The file is synced each time it has grown by this much. Otherwise it is synced only at its end. */
  syncEveryBytes?: number;
}

/** The `.cleaned` files of one new segment. Until `begin`, batches are only counted, in case nothing changes. */
export class CleanedSegment {
  sizeBytes = 0;
  readonly baseOffset: number;
  readonly #tools: OutputTools;
  readonly #indexer: MemoryIndexer;
  #file: File | undefined;
  #bufferedBytes = 0;
  #syncedBytes = 0;
  #hasBegun = false;

  constructor(tools: OutputTools, baseOffset: number) {
    this.#tools = tools;
    this.baseOffset = baseOffset;
    this.#indexer = new MemoryIndexer(baseOffset, tools.indexIntervalBytes);
  }

  get hasBegun(): boolean {
    return this.#hasBegun;
  }

  /** Starts to write, with the batches counted so far, which are the start of `source`. */
  *begin(source?: File): Steps<void> {
    const { disk, buffer, pace } = this.#tools;
    this.#hasBegun = true;
    this.#file = disk.open(this.#path('.log'), 'replace');
    for (let position = 0; position < this.sizeBytes; position += buffer.length) {
      const chunk = buffer.subarray(0, Math.min(buffer.length, this.sizeBytes - position));
      if (source?.read(chunk, position) !== chunk.length) {
        throw new KlammError('KLAMM_CORRUPT_BATCH', `a segment in ${this.#tools.dir} shrank during its cleaning.`);
      }
      this.#write([chunk], position);
      pace.spend(2 * chunk.length);
      yield pace.pause();
    }
  }

  append(batch: Buffer, header: BatchHeader): void {
    if (this.sizeBytes + batch.length > MAX_SEGMENT_BYTES) {
      const fault = `${this.#path('.log')} would outgrow 2 GiB, since its rebuilt batches are larger than the old ones.`;
      throw new KlammError('KLAMM_SEGMENT_TOO_LARGE', `${fault} Give the topic a lower segment.bytes.`);
    }
    this.#indexer.add(header, this.sizeBytes);
    const { buffer, pace } = this.#tools;
    if (this.#file) {
      pace.spend(batch.length);
      if (this.#bufferedBytes + batch.length > buffer.length) this.#flush(batch);
      else this.#bufferedBytes += batch.copy(buffer, this.#bufferedBytes);
    }
    this.sizeBytes += batch.length;
  }

  /** Leaves all the files whole and synced. */
  *finish(aborted: readonly AbortedTransaction[], modifiedMs: number): Steps<void> {
    const { disk } = this.#tools;
    this.#flush();
    this.#close();
    const { offsetIndex, timeIndex } = this.#indexer.finish();
    writeFile(disk, this.#path('.index'), offsetIndex);
    writeFile(disk, this.#path('.timeindex'), timeIndex);
    if (aborted.length > 0) writeFile(disk, this.#path('.txnindex'), encodeAborted(aborted));
    else disk.remove(this.#path('.txnindex'));
    for (const kind of SEGMENT_KINDS) {
      if (kind === '.txnindex' && aborted.length === 0) continue;
      disk.setModified(this.#path(kind), modifiedMs);
      disk.sync(this.#path(kind));
      yield;
    }
  }

  discard(): void {
    if (!this.#hasBegun) return;
    const removals = SEGMENT_KINDS.map((kind) => () => this.#tools.disk.remove(this.#path(kind)));
    for (const step of [() => this.#close(), ...removals]) {
      try {
        step();
      } catch {
        // The fault that ended the pass is the one to report, and the next start removes what is left.
      }
    }
  }

  #flush(...more: Buffer[]): void {
    const buffered = this.#tools.buffer.subarray(0, this.#bufferedBytes);
    this.#write([buffered, ...more], this.sizeBytes - buffered.length);
    this.#bufferedBytes = 0;
  }

  #write(chunks: Buffer[], position: number): void {
    assert(this.#file, 'only a segment that has begun is written');
    this.#file.write(chunks, position);
    const endPosition = position + sumOf(chunks, ({ length }) => length);
    if (endPosition - this.#syncedBytes < (this.#tools.syncEveryBytes ?? Infinity)) return;
    this.#file.sync();
    this.#syncedBytes = endPosition;
  }

  #close(): void {
    const file = this.#file;
    this.#file = undefined;
    file?.close();
  }

  #path(kind: FileKind): string {
    return pathOf(this.#tools.dir, this.baseOffset, kind, '.cleaned');
  }
}
