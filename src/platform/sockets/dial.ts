import { connect } from 'node:net';

export interface Address {
  host: string;
  port: number;
}

export interface DialedSocket {
  write(bytes: Uint8Array): void;
  close(): void;
}

export interface DialEvents {
  /** The bytes are the receiver's to keep. */
  onData(bytes: Buffer): void;
  /** Called once, and only for a socket that did connect. */
  onClose(cause: Error | undefined): void;
}

/** Opens a TCP connection, or rejects with the system's error. */
export function dial({ host, port }: Address, events: DialEvents): Promise<DialedSocket> {
  return new Promise((resolve, reject) => {
    let cause: Error | undefined;
    const socket = connect({ host, port, noDelay: true });
    socket.on('error', (error) => {
      cause = error;
      reject(error);
    });
    socket.once('connect', () => {
      socket.on('data', events.onData).once('close', () => events.onClose(cause));
      resolve({ write: (bytes) => void socket.write(bytes), close: () => void socket.destroy() });
    });
  });
}
