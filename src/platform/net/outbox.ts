import { constants } from 'node:os';
import { copyShared } from '../bytes.ts';
import type { File } from '../disk/disk.ts';
import type { CachedFile } from '../disk/file-cache.ts';
import type { FileSlice, MemorySlice } from '../disk/file-slice.ts';
import { descriptorLimit } from '../disk/node-disk.ts';
import { NotReady } from '../disk/not-ready.ts';
import { KlammError } from '../errors.ts';
import { lazy } from '../lazy.ts';
import { type Linux, linux } from '../linux.ts';
import { returnBuffer, takeBuffer } from './buffer-pool.ts';
import type { Socket } from './network.ts';
import { setOption } from './node-network.ts';

/** A message is `bytes[0..at)`, with each slice inserted before the byte at the slice's `at`. */
export interface Message {
  readonly bytes: Buffer;
  readonly at: number;
  readonly slices: readonly { readonly at: number; readonly slice: FileSlice | MemorySlice }[];
}

/** What an outbox needs of a slice's file. */
export type SliceSource = Pick<CachedFile, 'path' | 'open' | 'use' | 'expectWarm'>;

/** Up to this size, copying a slice costs less than its own system call and packet. */
const MAX_COPIED_SLICE_BYTES = 8 * 1024;

/**
 * Pinned files cannot be evicted, so slow readers get only a share of the descriptors. Beyond it, slices are copied.
 */
const maxPinnedFiles = lazy(() => Math.min(2048, descriptorLimit() / 8));
/** The pinned files, each with the number of pieces that hold it. */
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
  source: Buffer | SliceSource;
  position: number;
  sizeBytes: number;
  /** `sendfile` has failed for this piece. */
  mustBeRead = false;
  #isKept: boolean;
  #pinned: CachedFile | undefined;

  /** Only a piece of memory or of a CachedFile can be borrowed. */
  constructor(source: Buffer | SliceSource, position: number, sizeBytes: number, isKept = false) {
    this.#isKept = isKept;
    this.source = source;
    this.position = position;
    this.sizeBytes = sizeBytes;
  }

  /** Returns the open file, if the piece is large enough for `sendfile`. */
  largeFile(): File | undefined {
    if (this.source instanceof Uint8Array || this.sizeBytes <= MAX_COPIED_SLICE_BYTES || this.mustBeRead)
      return undefined;
    const file = this.source.open();
    return file.descriptor >= 0 && !file.isDeferredBelow?.(this.position + this.sizeBytes) ? file : undefined;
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
    } else if (source.use((file) => file.read(target.subarray(at, at + sizeBytes), position)) < sizeBytes) {
      throw new KlammError('KLAMM_TRUNCATED', `${source.path} was cut short while it was being sent. Fetch again.`);
    }
  }

  /** Makes the piece outlast the writer's buffer, and the file's deletion or eviction. */
  keep(): void {
    if (this.#isKept) return;
    const file = this.source instanceof Uint8Array ? undefined : (this.source as CachedFile);
    if (file && this.sizeBytes > MAX_COPIED_SLICE_BYTES && tryPin(file)) this.#pinned = file;
    else {
      const copy = Buffer.allocUnsafe(this.sizeBytes);
      this.copyTo(copy, 0, copy.length);
      this.source = copy;
      this.position = 0;
    }
    this.#isKept = true;
  }

  release(): void {
    if (this.#pinned) unpin(this.#pinned);
    this.#pinned = undefined;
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

/** A full socket gives no event of its own, so this much goes through Node, whose callback says that there is room. */
const WAKING_WRITE_BYTES = 64 * 1024;
const PORTABLE_WRITE_BYTES = 512 * 1024;
/** A peer that never reads keeps its write in memory, so the writes shrink once many are under way. */
const MAX_GENEROUS_WRITING_BYTES = 16 * 1024 * 1024;
const FRUGAL_WRITE_BYTES = 16 * 1024;
const MAX_SENDFILE_BYTES = 4 * 1024 * 1024;
/** For larger slices one more packet does not matter, and corking measured slower. */
const MAX_CORKED_BYTES = 128 * 1024;
/** A piece costs this much memory beyond its bytes. */
const PIECE_BYTES = 128;
const GATHER_BYTES = 256 * 1024;

/** Small pieces are joined here, for one system call. */
const gathered = Buffer.allocUnsafeSlow(GATHER_BYTES);

/** The size of all outboxes' writes that Node has not finished. */
let writingBytes = 0;

export interface OutboxEvents {
  /** The peer has taken bytes for which it had had no room. */
  onProgress(): void;
  /** Sending has failed. There is no cause if the peer has merely gone. */
  onBroken(cause?: unknown): void;
}

/** Where a connection's responses go: its outbox, or the way to the outbox on its network thread. */
export type Output = Pick<Outbox, 'heldBytes' | 'writeCount' | 'isBackedUp' | 'isEmpty' | 'send' | 'sendPieces'>;

/** A connection's one output queue. It sends at once what the socket takes, and keeps the rest. */
export class Outbox {
  /** The memory of the pieces in the queue, which is freed when the last of them has gone. */
  heldBytes = 0;
  /** The number of finished writes that had to wait for the peer. */
  writeCount = 0;
  readonly #socket: Socket;
  readonly #descriptor: number;
  readonly #kernel: Linux | undefined;
  readonly #events: OutboxEvents;
  #queue: Piece[] = [];
  #first = 0;
  /** The outbox waits for Node's write or for the disk, and no later piece may overtake that. */
  #isWaiting = false;
  #isCorked = false;

  /** With a `descriptor` of -1, everything goes through Node. */
  constructor(socket: Socket, descriptor: number, events: OutboxEvents) {
    this.#socket = socket;
    this.#descriptor = descriptor;
    this.#kernel = descriptor >= 0 ? linux() : undefined;
    this.#events = events;
  }

  /** While this holds, the sender should make no more output. */
  get isBackedUp(): boolean {
    return this.#queue.length > 0;
  }

  get isEmpty(): boolean {
    return !this.isBackedUp && !this.#isWaiting;
  }

  /** The message is borrowed only until this returns. */
  send(message: Message): void {
    // A closed socket's descriptor may belong to another socket by now.
    if (this.#kernel && message.slices.length === 0 && this.isEmpty && !this.#socket.destroyed) {
      const sentBytes = this.#kernel.send(this.#descriptor, message.bytes, message.at, false);
      if (sentBytes === message.at) return;
      this.#queue = piecesOf(message);
      this.#advance(Math.max(0, sentBytes));
      this.#drainAndKeep(0);
    } else {
      this.sendPieces(piecesOf(message));
    }
  }

  sendPieces(pieces: readonly Piece[]): void {
    const firstNew = this.#queue.length;
    for (const piece of pieces) this.#queue.push(piece);
    this.#drainAndKeep(firstNew);
  }

  clear(): void {
    for (const piece of this.#queue) piece.release();
    this.#queue = [];
    this.#first = 0;
    this.heldBytes = 0;
  }

  #drainAndKeep(firstNew: number): void {
    try {
      this.#drain();
      for (let at = Math.max(firstNew, this.#first); at < this.#queue.length; at++) {
        const piece = this.#queue[at] as Piece;
        piece.keep();
        this.heldBytes += PIECE_BYTES + (piece.source instanceof Uint8Array ? piece.sizeBytes : 0);
      }
    } catch (error) {
      this.#break(error);
    }
  }

  #drain(): void {
    if (this.#socket.destroyed) this.clear();
    try {
      while (this.isBackedUp && !this.#isWaiting) {
        const sentBytes = this.#kernel ? this.#sendDirectly(this.#kernel) : 0;
        if (sentBytes > 0) this.#advance(sentBytes);
        else if (sentBytes === 0) this.#writeThroughNode(this.#kernel ? WAKING_WRITE_BYTES : PORTABLE_WRITE_BYTES);
        else this.#break();
      }
    } catch (error) {
      if (!(error instanceof NotReady)) throw error;
      this.#isWaiting = true;
      error.ready.then(
        () => this.#resume(),
        (cause) => this.#break(cause),
      );
    }
    this.#cork(false);
  }

  #cork(isCorked: boolean): void {
    if (isCorked === this.#isCorked || this.#socket.destroyed) return;
    this.#isCorked = isCorked;
    setOption(this.#descriptor, 'cork', isCorked ? 1 : 0);
  }

  #sendDirectly(kernel: Linux): number {
    const piece = this.#queue[this.#first] as Piece;
    const file = piece.largeFile();
    if (file) {
      const sizeBytes = Math.min(piece.sizeBytes, MAX_SENDFILE_BYTES);
      piece.expectWarm(sizeBytes);
      // `sendfile` cannot say that more follows, and the three bytes that end a response would be their own packet.
      this.#cork(sizeBytes <= MAX_CORKED_BYTES && this.#first + 1 < this.#queue.length);
      const sentBytes = (piece.source as SliceSource).use(({ descriptor }) =>
        kernel.sendfile(this.#descriptor, descriptor, piece.position, sizeBytes),
      );
      if (sentBytes >= 0 || !shouldReadInstead(file, -sentBytes)) return sentBytes;
      piece.mustBeRead = true;
    }
    if (isLargeMemory(piece)) {
      const hasMore = this.#first + 1 < this.#queue.length;
      return kernel.send(this.#descriptor, piece.source.subarray(piece.position), piece.sizeBytes, hasMore);
    }
    let sizeBytes = 0;
    for (let at = this.#first; at < this.#queue.length; at++) {
      const next = this.#queue[at] as Piece;
      if (sizeBytes === GATHER_BYTES || next.largeFile() || isLargeMemory(next))
        return kernel.send(this.#descriptor, gathered, sizeBytes, true);
      sizeBytes += copyFront(next, gathered, sizeBytes, GATHER_BYTES);
    }
    return kernel.send(this.#descriptor, gathered, sizeBytes, false);
  }

  #writeThroughNode(generousBytes: number): void {
    const maxBytes = writingBytes < MAX_GENEROUS_WRITING_BYTES ? generousBytes : FRUGAL_WRITE_BYTES;
    let sizeBytes = 0;
    for (let at = this.#first; at < this.#queue.length && sizeBytes < maxBytes; at++) {
      sizeBytes = Math.min(maxBytes, sizeBytes + (this.#queue[at] as Piece).sizeBytes);
    }
    const buffer = takeBuffer(sizeBytes);
    for (let at = this.#first, copiedBytes = 0; copiedBytes < sizeBytes; at++) {
      copiedBytes += copyFront(this.#queue[at] as Piece, buffer, copiedBytes, sizeBytes);
    }
    this.#advance(sizeBytes);
    this.#isWaiting = true;
    writingBytes += sizeBytes;
    this.#socket.write(buffer.subarray(0, sizeBytes), (error) => {
      writingBytes -= sizeBytes;
      this.writeCount++;
      if (error || this.#socket.destroyed) return this.#break();
      returnBuffer(buffer);
      this.#resume();
    });
  }

  #resume(): void {
    this.#isWaiting = false;
    this.#drainAndKeep(this.#queue.length);
    this.#events.onProgress();
  }

  #advance(sentBytes: number): void {
    for (let leftBytes = sentBytes; leftBytes > 0; ) {
      const piece = this.#queue[this.#first] as Piece;
      const takenBytes = Math.min(leftBytes, piece.sizeBytes);
      piece.position += takenBytes;
      piece.sizeBytes -= takenBytes;
      leftBytes -= takenBytes;
      if (piece.sizeBytes > 0) return;
      piece.release();
      this.#first++;
    }
    if (this.#first === this.#queue.length) this.clear();
  }

  #break(cause?: unknown): void {
    this.clear();
    this.#events.onBroken(cause);
  }
}

/** Judges a failed `sendfile`. It returns false if the peer has gone, and throws if the disk has failed. */
function shouldReadInstead(file: File, errno: number): boolean {
  const { EIO, EPIPE, ECONNRESET } = constants.errno;
  // Some file systems and sandboxes lack the call. Other errors may be the file's or the socket's, and a separate read
  // and write show which.
  if (errno !== EIO) return errno !== EPIPE && errno !== ECONNRESET;
  const error = Object.assign(new Error('EIO: i/o error, sendfile'), { code: 'EIO' });
  file.noteFailedRead?.(error);
  throw error;
}

/** A large piece is sent from where it lies, since gathering it would only add a copy. */
function isLargeMemory(piece: Piece): piece is Piece & { source: Buffer } {
  return piece.sizeBytes >= GATHER_BYTES && piece.source instanceof Uint8Array;
}

/** Copies as much of the piece as fits `target[at..end)`, and returns how much that is. */
function copyFront(piece: Piece, target: Buffer, at: number, end: number): number {
  const sizeBytes = Math.min(piece.sizeBytes, end - at);
  piece.expectWarm(sizeBytes);
  piece.copyTo(target, at, sizeBytes);
  return sizeBytes;
}
