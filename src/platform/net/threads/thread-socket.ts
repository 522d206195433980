import { asBuffer } from '../../bytes.ts';
import { bytesOf } from '../../lists.ts';
import { returnBuffer, takeBuffer } from '../buffer-pool.ts';
import type { Socket } from '../network.ts';
import { type Message, type Output, type Piece, piecesOf } from '../outbox.ts';
import type { Loans } from './loans.ts';
import type { Marks, Order, Part, ServerTls } from './messages.ts';

/** A connection makes no more responses while its thread has this much to send. */
const MAX_UNSENT_BYTES = 256 * 1024;

export interface ThreadSocketEvents {
  /** The bytes are borrowed until this returns. */
  onData(chunk: Buffer): void;
  /** The thread has sent more. */
  onProgress(): void;
  onEnd(): void;
  /** The connection is the owner's again, and these pieces are its next output. No event follows. */
  onReturn(socket: Socket, unsent: readonly Piece[]): void;
  /** This is called once, and never from inside another call. */
  onClose(cause: unknown): void;
}

/** One `send` order that the thread is not done with. */
interface Sending {
  readonly parts: readonly Part[];
  readonly sizeBytes: number;
  readonly heldBytes: number;
}

/** The owner's end of a socket that is on a network thread. It is also that socket's outbox. */
export class ThreadSocket implements Output {
  readonly remoteAddress: string | undefined;
  readonly remotePort: number | undefined;
  destroyed = false;
  events: ThreadSocketEvents | undefined;
  heldBytes = 0;
  writeCount = 0;
  /** How long the thread spent on inspecting the bytes that are being handled. */
  inspectedMs = 0;
  readonly #id: number;
  readonly #order: (order: Order) => void;
  readonly #loans: Loans;
  readonly #sending: Sending[] = [];
  #unsentBytes = 0;
  #isReading = false;
  #isEncrypted = false;
  #handshake: { resolve(peerCertificate: Buffer | undefined): void; reject(cause: unknown): void } | undefined;
  /** While the socket has been asked back, it is not known who will send these. */
  #withheld: Piece[] | undefined;
  #marks: Marks | undefined;
  #marked: ArrayBufferLike | undefined;

  constructor(id: number, peer: Socket, order: (order: Order) => void, loans: Loans) {
    this.#id = id;
    this.remoteAddress = peer.remoteAddress;
    this.remotePort = peer.remotePort;
    this.#order = order;
    this.#loans = loans;
  }

  /** Has the thread do the server's side of a handshake. Rejects with no cause if the client merely disconnected. */
  secure(tls: ServerTls): Promise<Buffer | undefined> {
    this.#isEncrypted = true;
    this.#order(['secure', this.#id, tls]);
    return new Promise((resolve, reject) => {
      this.#handshake = { resolve, reject };
    });
  }

  pause(): void {
    this.#read(false);
  }

  resume(): void {
    this.#read(true);
  }

  #read(isWanted: boolean): void {
    if (isWanted !== this.#isReading) this.#order(['read', this.#id, isWanted]);
    this.#isReading = isWanted;
  }

  /** Gives a note to the socket's inspector on the thread. */
  tell(note: unknown): void {
    this.#order(['note', this.#id, note]);
  }

  /** The inspector's mark on these bytes. They have one only where the thread put them, and only during `onData`. */
  markOn(bytes: Buffer): number | undefined {
    return bytes.buffer === this.#marked ? this.#marks?.get(bytes.byteOffset) : undefined;
  }

  /** The thread keeps a socket that has output to send, and a TLS session cannot leave it at all. */
  askBack(): void {
    if (this.#isEncrypted || this.#withheld || this.destroyed) return;
    this.#withheld = [];
    this.#order(['return', this.#id]);
  }

  /** The thread first sends what the socket takes of the earlier output. */
  destroy(cause?: unknown): void {
    if (this.destroyed) return;
    this.destroyed = true;
    this.#order(['destroy', this.#id]);
    for (const piece of this.#withheld?.splice(0) ?? []) piece.release();
    this.#handshake?.reject(cause);
    setImmediate(() => this.events?.onClose(cause));
  }

  get isBackedUp(): boolean {
    return this.#unsentBytes >= MAX_UNSENT_BYTES || this.#withheld !== undefined;
  }

  get isEmpty(): boolean {
    return this.#sending.length === 0 && !this.#withheld;
  }

  send(message: Message): void {
    if (message.slices.length > 0 || this.#withheld) this.sendPieces(piecesOf(message));
    else if (!this.destroyed) this.#send([message.bytes.toString('latin1', 0, message.at)]);
  }

  sendPieces(pieces: readonly Piece[]): void {
    const parts: Part[] = [];
    const kept = new Set<Piece>();
    try {
      if (this.destroyed) return;
      let copied: Piece[] = [];
      for (const piece of pieces) {
        if (this.#withheld) {
          piece.keep();
          this.#withheld.push(piece);
          kept.add(piece);
          continue;
        }
        const slice = this.#loans.lend(piece);
        if (slice) {
          kept.add(piece);
          parts.push(slice);
          if (copied.length > 0) parts.splice(-1, 0, textOf(copied));
          copied = [];
        } else copied.push(piece);
      }
      if (copied.length > 0) parts.push(textOf(copied));
      if (parts.length > 0) this.#send(parts);
    } catch (error) {
      this.#endLoans(parts);
      this.destroy(error);
    } finally {
      for (const piece of pieces) if (!kept.has(piece)) piece.release();
    }
  }

  #send(parts: Part[]): void {
    let [heldBytes, sizeBytes] = [0, 0];
    for (const part of parts) {
      if (typeof part === 'string') heldBytes += part.length;
      else sizeBytes += part[3];
    }
    sizeBytes += heldBytes;
    this.#sending.push({ parts: sizeBytes > heldBytes ? parts.filter(Array.isArray) : [], sizeBytes, heldBytes });
    this.#unsentBytes += sizeBytes;
    this.heldBytes += heldBytes;
    this.#order(['send', this.#id, parts]);
  }

  #endLoans(parts: readonly Part[]): void {
    for (const part of parts) if (typeof part !== 'string') this.#loans.end(part[0]);
  }

  #forget(count: number): void {
    for (const { parts, sizeBytes, heldBytes } of this.#sending.splice(0, count)) {
      this.#endLoans(parts);
      this.#unsentBytes -= sizeBytes;
      this.heldBytes -= heldBytes;
    }
  }

  // The rest is for the thread's notices.

  secured(peerCertificate: Uint8Array | undefined): void {
    this.#handshake?.resolve(peerCertificate && asBuffer(peerCertificate));
    this.#handshake = undefined;
  }

  received(chunk: Buffer, marks: Marks | undefined, inspectedMs: number): void {
    if (this.destroyed) return;
    this.#marks = marks;
    this.#marked = chunk.buffer;
    this.inspectedMs = inspectedMs;
    this.events?.onData(chunk);
    this.#marks = undefined;
    this.#marked = undefined;
    this.inspectedMs = 0;
  }

  sent(count: number, writeCount: number): void {
    this.#forget(count);
    this.writeCount = writeCount;
    if (!this.destroyed) this.events?.onProgress();
  }

  ended(): void {
    if (!this.destroyed) this.events?.onEnd();
  }

  /** `socket` is undefined if the thread has kept it. */
  returned(socket: Socket | undefined): void {
    const withheld = this.#withheld ?? [];
    this.#withheld = undefined;
    if (socket) this.#forget(Infinity);
    if (this.destroyed) socket?.destroy();
    else if (socket) this.events?.onReturn(socket, withheld);
    else {
      this.sendPieces(withheld);
      this.sent(0, this.writeCount);
    }
  }

  closed(cause: unknown): void {
    this.#forget(Infinity);
    this.destroy(cause);
  }
}

function textOf(pieces: readonly Piece[]): string {
  const buffer = takeBuffer(bytesOf(pieces));
  let at = 0;
  for (const piece of pieces) {
    piece.copyTo(buffer, at, piece.sizeBytes);
    at += piece.sizeBytes;
  }
  const text = buffer.toString('latin1', 0, at);
  returnBuffer(buffer);
  return text;
}
