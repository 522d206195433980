import { codeOf } from '../errors.ts';
import { type Clock, withTimeout } from '../time/clock.ts';

export interface Address {
  host: string;
  port: number;
}

export interface TlsIdentity {
  readonly key: string;
  readonly chain: readonly string[];
}

/** Keys and certificates are in PEM. */
export interface TlsOptions {
  readonly key?: string | undefined;
  readonly chain?: readonly string[] | undefined;
  /** These keys have other algorithms, for a peer that cannot use the first. */
  readonly otherIdentities?: readonly TlsIdentity[] | undefined;
  /** Without these certificates, a client trusts the authorities that Node does. */
  readonly trusted?: readonly string[] | undefined;
  readonly protocols?: readonly string[] | undefined;
  /** In OpenSSL's notation. */
  readonly ciphers?: string | undefined;
}

export type ClientAuth = 'required' | 'requested' | 'none';

export interface DialTls extends TlsOptions {
  /** Whether the certificate must name the host that was dialed. */
  readonly checksHost: boolean;
}

/** An ordered stream of bytes. This is a subset of Node's socket, so that real sockets need no wrapper. */
export interface Socket {
  readonly remoteAddress?: string | undefined;
  readonly remotePort?: number | undefined;
  readonly localPort?: number | undefined;
  readonly destroyed: boolean;
  on(event: 'data', listener: (chunk: Buffer) => void): unknown;
  /** `close` comes once, and last, even if the socket never connected. No event comes from inside a call. */
  on(event: 'end' | 'close', listener: () => void): unknown;
  on(event: 'error', listener: (error: Error) => void): unknown;
  /** The socket borrows the bytes until it calls `onWritten`, which waits while the peer has no room. */
  write(bytes: Uint8Array, onWritten?: (error?: Error | null) => void): unknown;
  pause(): unknown;
  resume(): unknown;
  destroy(): unknown;
}

/** Lets a socket read into its owner's buffers. A socket that cannot do so emits `data` events instead. */
export interface ReadInto {
  buffer(): Buffer;
  callback(sizeBytes: number, target: Uint8Array): boolean;
}

export interface ListenEvents<Accepted = Socket> {
  /** The socket is paused, and stays open for writing when its peer has finished sending. */
  onAccept(socket: Accepted): void;
  /** One connection could not be accepted. The port stays open. */
  onError(error: Error): void;
}

export interface Binding {
  readonly port: number;
  /** Returns false if the system's own size stays in force. */
  setBufferSize(buffer: 'send' | 'receive', sizeBytes: number): boolean;
  /** Frees the port, and leaves accepted sockets open. */
  close(): void;
}

export interface DialOptions {
  readonly tls?: DialTls | undefined;
  readonly readInto?: ReadInto;
  /** With TLS, this is called once the peer's certificate has been verified. Write nothing before it. */
  onConnect(): void;
}

/** Failures are the system's errors, with codes such as ECONNREFUSED, or OpenSSL's. */
export interface Network {
  readonly hostname: string;
  /** This is set if accepted sockets may be handed to network threads, which run `entry`. */
  readonly threads?: { readonly entry: URL };
  /** An empty host means every interface, and port 0 means any free port. */
  listen(address: Address, events: ListenEvents): Promise<Binding>;
  dial(address: Address, options: DialOptions): Socket;
}

const PROBE_TIMEOUT_MS = 1000;

/** Returns the peer's IP address. An IPv4 address keeps its own form on a socket that serves both kinds. */
export function addressOf(socket: Pick<Socket, 'remoteAddress'>): string {
  return socket.remoteAddress?.replace(/^::ffff:/, '') ?? '';
}

/** Finds out whether anything listens at an address, and sends nothing to it. */
export async function probePort(
  { network, clock }: { network: Network; clock: Clock },
  address: Address,
): Promise<'open' | 'refused' | 'unknown'> {
  let socket: Socket | undefined;
  const state = new Promise<'open' | 'refused' | 'unknown'>((resolve) => {
    socket = network.dial(address, { onConnect: () => resolve('open') });
    socket.on('error', (error) => resolve(codeOf(error) === 'ECONNREFUSED' ? 'refused' : 'unknown'));
  });
  return withTimeout(clock, PROBE_TIMEOUT_MS, state, () => 'unknown' as const).finally(() => socket?.destroy());
}
