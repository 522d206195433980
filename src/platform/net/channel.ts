import { Inbox } from './inbox.ts';
import { addressOf, type Socket } from './network.ts';
import { descriptorOf, withOnread } from './node-network.ts';
import { Outbox, type Output } from './outbox.ts';
import type { NetworkThread } from './threads/network-thread.ts';
import { ThreadSocket } from './threads/thread-socket.ts';

/** Reading goes on this far behind a frame that waits, so that a peer's leaving is noticed. */
const MAX_BACKLOG_BYTES = 64 * 1024;

export interface ChannelEvents {
  /** Bytes have come or gone, or the peer has finished sending. The listener must end by calling `settle`. */
  onActivity(): void;
  /** This is called once, and never from inside another call. It has a cause only if the fault was on this side. */
  onClose(cause: unknown): void;
}

/** An accepted socket that carries frames in, and bytes and file slices out. The socket may be on a network thread. */
export class Channel {
  readonly inbox: Inbox;
  /** It changes when the socket moves. */
  outbox!: Output;
  /** This is set while the socket is on a network thread. */
  thread: ThreadSocket | undefined = undefined;
  readonly address: string;
  /** The peer's address and port. */
  readonly peer: string;
  /** The peer will send no more. */
  hasEnded = false;
  readonly #events: ChannelEvents;
  #socket!: Socket | ThreadSocket;
  #destination: NetworkThread | undefined;
  #isPaused = false;
  #cause: unknown;

  constructor(accepted: Socket | ThreadSocket, maxFrameBytes: number, events: ChannelEvents) {
    this.inbox = new Inbox(maxFrameBytes);
    this.address = addressOf(accepted);
    this.peer = `${this.address}:${accepted.remotePort}`;
    this.#events = events;
    if (accepted instanceof ThreadSocket) this.#useThread(accepted);
    else this.#useSocket(accepted);
  }

  #useSocket(accepted: Socket): void {
    const events = this.#events;
    const socket = withOnread(accepted, this.inbox.readInto(events.onActivity));
    const outbox = new Outbox(socket, descriptorOf(socket), {
      onProgress: () => events.onActivity(),
      onBroken: (cause) => this.close(cause),
    });
    socket.on('data', (chunk) => this.#received(chunk));
    socket.on('end', () => this.#ended());
    // A reset is a peer's usual way to leave, and `close` follows it.
    socket.on('error', () => {});
    socket.on('close', () => {
      outbox.clear();
      if (this.#socket === socket) this.#closed(undefined);
    });
    this.#use(socket, outbox, undefined);
  }

  #useThread(socket: ThreadSocket): void {
    socket.events = {
      onData: (chunk) => this.#received(chunk),
      onProgress: () => this.#events.onActivity(),
      onEnd: () => this.#ended(),
      onReturn: (returned, unsent) => {
        this.#useSocket(returned);
        this.outbox.sendPieces(unsent);
        this.#events.onActivity();
      },
      onClose: (cause) => this.#closed(cause),
    };
    this.#use(socket, socket, socket);
  }

  #use(socket: Socket | ThreadSocket, outbox: Output, thread: ThreadSocket | undefined): void {
    this.#socket = socket;
    this.outbox = outbox;
    this.thread = thread;
    this.#isPaused = false;
    socket.resume();
  }

  #received(chunk: Buffer): void {
    this.inbox.append(chunk);
    this.#events.onActivity();
  }

  #ended(): void {
    this.hasEnded = true;
    this.#events.onActivity();
  }

  #closed(cause: unknown): void {
    this.inbox.clear();
    this.#events.onClose(this.#cause ?? cause);
  }

  get isClosed(): boolean {
    return this.#socket.destroyed;
  }

  get canMove(): boolean {
    return !(this.#socket instanceof ThreadSocket) && !this.hasEnded && descriptorOf(this.#socket) >= 0;
  }

  /** Hands the socket over at the first `settle` at which the thread is ready, and no frame or output waits. */
  moveTo(thread: NetworkThread): void {
    this.#destination = thread;
  }

  #move(thread: NetworkThread): void {
    const { missingBytes } = this.inbox;
    if (!thread.isReady || missingBytes === undefined || !this.outbox.isEmpty) return;
    this.#destination = undefined;
    const moved = this.canMove && thread.adopt(this.#socket as Socket, missingBytes);
    if (moved) this.#useThread(moved);
  }

  /** Ends the loan of the frames that were taken, and reads on only if few are left. */
  settle(): void {
    const { inbox } = this;
    inbox.keep();
    if (this.#destination) this.#move(this.#destination);
    const isFull = inbox.heldBytes >= MAX_BACKLOG_BYTES && inbox.hasFrame;
    // The pause is repeated each time, since a `resume` of the same tick starts the reading again afterwards.
    if (isFull) this.#socket.pause();
    else if (this.#isPaused && !this.isClosed) this.#socket.resume();
    this.#isPaused = isFull;
  }

  /** Drops whatever is unsent. */
  close(cause?: unknown): void {
    this.#cause ??= cause;
    this.#socket.destroy();
  }
}
