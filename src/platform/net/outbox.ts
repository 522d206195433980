import { constants } from 'node:os';
import type { File } from '../disk/disk.ts';
import { NotReady } from '../disk/not-ready.ts';
import { type Linux, linux } from '../linux.ts';
import { returnBuffer, takeBuffer } from './buffer-pool.ts';
import type { Socket } from './network.ts';
import { setOption } from './options.ts';
import { type Message, type Piece, piecesOf } from './piece.ts';

/** A full socket gives no event of its own, so this much goes through Node, whose callback says that there is room. */
const WAKING_WRITE_BYTES = 64 * 1024;
const PORTABLE_WRITE_BYTES = 512 * 1024;
/** A peer that never reads keeps its write in memory, so the writes shrink once many are under way. */
const MAX_GENEROUS_WRITING_BYTES = 16 * 1024 * 1024;
const FRUGAL_WRITE_BYTES = 16 * 1024;
const MAX_SENDFILE_BYTES = 4 * 1024 * 1024;
/** Beyond this one packet more does not matter, and corking measured slower. */
const MAX_CORKED_BYTES = 128 * 1024;
/** What a piece costs beyond its bytes. */
const PIECE_BYTES = 128;
const GATHER_BYTES = 256 * 1024;

/** Where small pieces are joined for one system call. */
const gathered = Buffer.allocUnsafeSlow(GATHER_BYTES);

/** Of all outboxes' writes that Node has not finished. */
let writingBytes = 0;

export interface OutboxEvents {
  /** The peer has taken bytes for which it had had no room. */
  onProgress(): void;
  /** With a cause, unless it is only that the peer has gone. */
  onBroken(cause?: unknown): void;
}

/** A connection's one output queue. It sends at once what the socket takes, and keeps the rest. */
export class Outbox {
  /** The memory of the pieces in the queue, which is freed when the last of them has gone. */
  heldBytes = 0;
  /** Of the writes that have had to wait for the peer, and have ended. */
  writeCount = 0;
  readonly #socket: Socket;
  readonly #descriptor: number;
  readonly #kernel: Linux | undefined;
  readonly #events: OutboxEvents;
  #queue: Piece[] = [];
  #first = 0;
  /** For Node's write or for the disk. Nothing may overtake either. */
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
    // A closed socket's descriptor may be another's by now.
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
      const sentBytes = kernel.sendfile(this.#descriptor, file.descriptor, piece.position, sizeBytes);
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

/** After `sendfile` has failed. False if the peer has gone, and it throws if the disk has failed. */
function shouldReadInstead(file: File, errno: number): boolean {
  const { EIO, EPIPE, ECONNRESET } = constants.errno;
  // Some file systems and sandboxes lack the call. Any other cause may be either side's, and a read and a write tell.
  if (errno !== EIO) return errno !== EPIPE && errno !== ECONNRESET;
  const error = Object.assign(new Error('EIO: i/o error, sendfile'), { code: 'EIO' });
  file.noteFailedRead?.(error);
  throw error;
}

/** Gathering it would only be one more copy. */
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
