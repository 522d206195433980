import { connect } from 'node:net';
import { KlammError } from '../errors.ts';
import { type Address, connectSecurely, type DialedSocket, type DialTls } from './dial.ts';

const SIZE_BYTES = 4;
const MAX_FRAME_BYTES = 256 * 1024 * 1024;
const SMALL_BUFFER_BYTES = 64 * 1024;
/** A large buffer is given up after this many frames in a row that did not need it. */
const SMALL_FRAMES_BEFORE_SHRINKING = 64;

export interface FrameEvents {
  /** The frame comes without its size, and is borrowed until this returns. If this throws, the socket closes. */
  onFrame(frame: Buffer): void;
  /** Called once, also if the connection was never made. */
  onClose(cause: unknown): void;
}

/** One buffer that every frame of a connection is read into, so that a stream of large ones makes no garbage. */
class FrameBuffer {
  #bytes = Buffer.allocUnsafeSlow(SMALL_BUFFER_BYTES);
  #end = 0;
  #smallFrames = 0;

  /** Never empty. */
  get room(): Buffer {
    return this.#end === 0 ? this.#bytes : this.#bytes.subarray(this.#end);
  }

  /** For bytes that have been put in `room`. */
  filled(sizeBytes: number, events: FrameEvents): void {
    const bytes = this.#bytes;
    let [at, neededBytes] = [0, 0];
    for (this.#end += sizeBytes; this.#end - at >= SIZE_BYTES; neededBytes = 0) {
      neededBytes = SIZE_BYTES + bytes.readUInt32BE(at);
      if (neededBytes > MAX_FRAME_BYTES) {
        throw new KlammError(
          'KLAMM_MALFORMED',
          `A response claims ${neededBytes} bytes. Check the listener's protocol.`,
        );
      }
      if (at + neededBytes > this.#end) break;
      this.#smallFrames = neededBytes > SMALL_BUFFER_BYTES ? 0 : this.#smallFrames + 1;
      events.onFrame(bytes.subarray(at + SIZE_BYTES, at + neededBytes));
      at += neededBytes;
    }
    const isOversized = bytes.length > SMALL_BUFFER_BYTES && this.#smallFrames > SMALL_FRAMES_BEFORE_SHRINKING;
    if (neededBytes > bytes.length) this.#bytes = Buffer.allocUnsafeSlow(2 ** Math.ceil(Math.log2(neededBytes)));
    else if (isOversized && at === this.#end) this.#bytes = Buffer.allocUnsafeSlow(SMALL_BUFFER_BYTES);
    if (at < this.#end && (at > 0 || bytes !== this.#bytes)) bytes.copy(this.#bytes, 0, at, this.#end);
    this.#end -= at;
  }
}

/** As `dial`, for a stream of large answers from a trusted peer. Writes wait for the connection. */
export function dialFrames({ host, port }: Address, events: FrameEvents, tls?: DialTls): DialedSocket {
  const buffer = new FrameBuffer();
  let cause: unknown;
  const take = (sizeBytes: number): boolean => {
    try {
      buffer.filled(sizeBytes, events);
    } catch (error) {
      cause ??= error;
      socket.destroy();
    }
    return !socket.destroyed;
  };
  const onread = { buffer: () => buffer.room, callback: take };
  const socket = tls ? connectSecurely({ host, port }, tls) : connect({ host, port, noDelay: true, onread });
  if (tls) {
    // Nothing, and above all no password, goes to a peer whose certificate has not passed.
    socket.cork();
    socket.once('secureConnect', () => socket.uncork());
    socket.on('data', (chunk) => {
      for (let at = 0; at < chunk.length && !socket.destroyed; ) {
        const sizeBytes = chunk.copy(buffer.room, 0, at);
        at += sizeBytes;
        take(sizeBytes);
      }
    });
  }
  socket.on('error', (error) => {
    cause ??= error;
  });
  socket.once('close', () => events.onClose(cause));
  return { write: (bytes) => void socket.write(bytes), close: () => void socket.destroy() };
}
