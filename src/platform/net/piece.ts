import { copyShared } from '../bytes.ts';
import type { File } from '../disk/disk.ts';
import type { CachedFile } from '../disk/file-cache.ts';
import type { FileSlice, MemorySlice } from '../disk/file-slice.ts';
import { descriptorLimit } from '../disk/node-disk.ts';
import { KlammError } from '../errors.ts';
import { lazy } from '../lazy.ts';

/** `bytes[0..at)`, with each slice just before the byte that it names. */
export interface Message {
  readonly bytes: Buffer;
  readonly at: number;
  readonly slices: readonly { readonly at: number; readonly slice: FileSlice | MemorySlice }[];
}

/** Up to here, copying a slice costs less than its own system call and packet. */
const MAX_COPIED_SLICE_BYTES = 8 * 1024;

/**
 * Pinned files cannot be evicted, so slow readers get only a share of the descriptors. Beyond it, slices are copied.
 */
const maxPinnedFiles = lazy(() => Math.min(2048, descriptorLimit() / 8));
/** With the number of pieces that hold each. */
const pinned = new Map<CachedFile, number>();

function tryPin(file: CachedFile): boolean {
  const count = pinned.get(file) ?? 0;
  if (count === 0 && pinned.size >= maxPinnedFiles()) return false;
  if (count === 0) file.pin();
  pinned.set(file, count + 1);
  return true;
}

function unpin(file: CachedFile): void {
  const count = (pinned.get(file) ?? 0) - 1;
  if (count > 0) pinned.set(file, count);
  else if (pinned.delete(file)) file.unpin();
}

/** A stretch of output, in memory or in a file. It is borrowed until `keep`, and must then be released. */
export class Piece {
  source: Buffer | CachedFile;
  position: number;
  sizeBytes: number;
  /** `sendfile` has failed for it. */
  mustBeRead = false;
  #isKept = false;

  constructor(source: Buffer | CachedFile, position: number, sizeBytes: number) {
    this.source = source;
    this.position = position;
    this.sizeBytes = sizeBytes;
  }

  /** The open file, if the piece is large enough for `sendfile`. */
  largeFile(): File | undefined {
    if (this.source instanceof Uint8Array || this.sizeBytes <= MAX_COPIED_SLICE_BYTES || this.mustBeRead)
      return undefined;
    const file = this.source.open();
    return file.descriptor >= 0 ? file : undefined;
  }

  /** Throws NotReady if the next bytes have left the page cache while the piece waited for a slow reader. */
  expectWarm(sizeBytes: number): void {
    if (this.#isKept && !(this.source instanceof Uint8Array)) this.source.expectWarm(this.position, sizeBytes);
  }

  copyTo(target: Buffer, at: number, sizeBytes: number): void {
    const { source, position } = this;
    if (source instanceof Uint8Array) {
      if (sizeBytes <= MAX_COPIED_SLICE_BYTES) source.copy(target, at, position, position + sizeBytes);
      else copyShared(source.subarray(position, position + sizeBytes), target, at);
    } else if (source.open().read(target.subarray(at, at + sizeBytes), position) < sizeBytes) {
      throw new KlammError('KLAMM_TRUNCATED', `${source.path} was cut short while it was being sent. Fetch again.`);
    }
  }

  /** Makes the piece outlast the writer's buffer, and the file's deletion or eviction. */
  keep(): void {
    if (this.#isKept) return;
    if (this.source instanceof Uint8Array || this.sizeBytes <= MAX_COPIED_SLICE_BYTES || !tryPin(this.source)) {
      const copy = Buffer.allocUnsafe(this.sizeBytes);
      this.copyTo(copy, 0, copy.length);
      this.source = copy;
      this.position = 0;
    }
    this.#isKept = true;
  }

  release(): void {
    if (this.#isKept && !(this.source instanceof Uint8Array)) unpin(this.source);
    this.#isKept = false;
  }
}

export function piecesOf({ bytes, at: end, slices }: Message): Piece[] {
  const pieces: Piece[] = [];
  let start = 0;
  for (const { at, slice } of slices) {
    if (slice.sizeBytes === 0) continue;
    if (at > start) pieces.push(new Piece(bytes, start, at - start));
    if ('file' in slice) pieces.push(new Piece(slice.file, slice.position, slice.sizeBytes));
    else pieces.push(new Piece(slice.bytes, 0, slice.sizeBytes));
    start = at;
  }
  if (end > start) pieces.push(new Piece(bytes, start, end - start));
  return pieces;
}
