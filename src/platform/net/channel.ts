import { Inbox } from './inbox.ts';
import { addressOf, type Socket } from './network.ts';
import { descriptorOf, withOnread } from './node-network.ts';
import { Outbox } from './outbox.ts';

/** Reading goes on this far behind a frame that waits, so that a peer's leaving is noticed. */
const MAX_BACKLOG_BYTES = 64 * 1024;

export interface ChannelEvents {
  /** Bytes have come or gone, or the peer has finished sending. The listener must end by calling `settle`. */
  onActivity(): void;
  /** This is called once, and never from inside another call. It has a cause only if the fault was on this side. */
  onClose(cause: unknown): void;
}

/** An accepted socket that carries frames in, and bytes and file slices out. */
export class Channel {
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  readonly address: string;
  /** The peer's address and port. */
  readonly peer: string;
  /** The peer will send no more. */
  hasEnded = false;
  readonly #socket: Socket;
  #isPaused = false;
  #cause: unknown;

  constructor(accepted: Socket, maxFrameBytes: number, events: ChannelEvents) {
    const inbox = new Inbox(maxFrameBytes);
    this.inbox = inbox;
    this.address = addressOf(accepted);
    this.peer = `${this.address}:${accepted.remotePort}`;
    const socket = withOnread(accepted, inbox.readInto(events.onActivity));
    this.#socket = socket;
    this.outbox = new Outbox(socket, descriptorOf(socket), {
      onProgress: () => events.onActivity(),
      onBroken: (cause) => this.close(cause),
    });
    socket.on('data', (chunk) => {
      inbox.append(chunk);
      events.onActivity();
    });
    socket.on('end', () => {
      this.hasEnded = true;
      events.onActivity();
    });
    // A reset is a peer's usual way to leave, and `close` follows it.
    socket.on('error', () => {});
    socket.on('close', () => {
      inbox.clear();
      this.outbox.clear();
      events.onClose(this.#cause);
    });
    socket.resume();
  }

  get isClosed(): boolean {
    return this.#socket.destroyed;
  }

  /** Ends the loan of the frames that were taken, and reads on only if few are left. */
  settle(): void {
    const { inbox } = this;
    inbox.keep();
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
