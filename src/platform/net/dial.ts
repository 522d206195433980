import { connect, isIP, type Socket } from 'node:net';
import { contextOptionsOf, nodeTls, type TlsOptions } from './tls.ts';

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

export interface DialTls extends TlsOptions {
  /** Whether the certificate must name the host that was dialed. */
  readonly checksHost: boolean;
}

/** The socket emits `secureConnect` once the peer's certificate has passed. */
export function connectSecurely({ host, port }: Address, tls: DialTls): Socket {
  const socket = nodeTls().connect({
    ...contextOptionsOf(tls),
    ...(tls.checksHost ? {} : { checkServerIdentity: () => undefined }),
    ...(isIP(host) ? {} : { servername: host }),
    host,
    port,
    rejectUnauthorized: true,
  });
  return socket.setNoDelay(true);
}

/** Opens a connection, or rejects with the system's error or OpenSSL's. */
export function dial({ host, port }: Address, events: DialEvents, tls?: DialTls): Promise<DialedSocket> {
  return new Promise((resolve, reject) => {
    let cause: Error | undefined;
    const socket = tls ? connectSecurely({ host, port }, tls) : connect({ host, port, noDelay: true });
    socket.on('error', (error) => {
      cause = error;
      reject(error);
    });
    socket.once(tls ? 'secureConnect' : 'connect', () => {
      socket.on('data', events.onData).once('close', () => events.onClose(cause));
      resolve({ write: (bytes) => void socket.write(bytes), close: () => void socket.destroy() });
    });
  });
}
