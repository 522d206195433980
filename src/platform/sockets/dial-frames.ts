import { connect, type OnReadOpts } from 'node:net';
import { type Address, connectSecurely, type DialedSocket, type DialTls } from './dial.ts';
import { Inbox } from './inbox.ts';

const MAX_FRAME_BYTES = 2 ** 31 - 1;

export interface FrameEvents {
  /** The frame comes without its size, and is borrowed until this returns. If this throws, the socket closes. */
  onFrame(frame: Buffer): void;
  /** Called once, also if the connection was never made. */
  onClose(cause: unknown): void;
}

/** As `dial`, for a stream of large answers: they are read into reused buffers. Writes wait for the connection. */
export function dialFrames(address: Address, events: FrameEvents, tls?: DialTls): DialedSocket {
  const inbox = new Inbox(MAX_FRAME_BYTES);
  let cause: unknown;
  const deliver = (): boolean => {
    try {
      while (inbox.hasFrame && !socket.destroyed) events.onFrame(inbox.bytes.subarray(inbox.takeFrame(), inbox.at));
    } catch (error) {
      cause ??= error;
      socket.destroy();
    }
    if (socket.destroyed) inbox.clear();
    else inbox.keep();
    return true;
  };
  const onread: OnReadOpts = {
    buffer: () => inbox.nextTarget(),
    callback(sizeBytes, target) {
      inbox.filled(target, sizeBytes);
      return deliver();
    },
  };
  const socket = tls
    ? connectSecurely(address, tls)
    : connect({ host: address.host, port: address.port, noDelay: true, onread });
  if (tls) {
    // Nothing, and above all no password, goes to a peer whose certificate has not passed.
    socket.cork();
    socket.once('secureConnect', () => socket.uncork());
    socket.on('data', (chunk) => {
      inbox.append(chunk);
      deliver();
    });
  }
  socket.on('error', (error) => {
    cause ??= error;
  });
  socket.once('close', () => {
    inbox.clear();
    events.onClose(cause);
  });
  return { write: (bytes) => void socket.write(bytes), close: () => void socket.destroy() };
}
