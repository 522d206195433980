import { isIP, Socket } from 'node:net';
import type { SecureContextOptions, TLSSocket } from 'node:tls';
import { assert } from '../errors.ts';
import { lazy, loadPackage } from '../lazy.ts';
import type { Address, Socket as AnySocket, ClientAuth, DialTls, TlsOptions } from './network.ts';

export const nodeTls = lazy(() => loadPackage<typeof import('node:tls')>('node:tls'));

/** OpenSSL's note that the certificate before it is trusted for clients and for servers. */
const TRUST_NOTE = Buffer.from('3016301406082b0601050507030206082b06010505070301', 'hex');

/**
 * As in Java, whatever is in a trust store is trusted, even if it is not a root. Node's servers have no option for
 * that.
 */
function asAnchor(pem: string): string {
  const der = Buffer.from(pem.replace(/-----[A-Z ]+-----/g, ''), 'base64');
  const body = Buffer.concat([der, TRUST_NOTE])
    .toString('base64')
    .replace(/.{1,64}/g, '$&\n');
  return `-----BEGIN TRUSTED CERTIFICATE-----\n${body}-----END TRUSTED CERTIFICATE-----\n`;
}

function contextOptionsOf(options: TlsOptions): SecureContextOptions {
  const { key, chain = [], otherIdentities = [], trusted, protocols = [], ciphers } = options;
  const identities = key === undefined ? undefined : [{ key, chain }, ...otherIdentities];
  const offers = (protocol: string): boolean => protocols.length === 0 || protocols.includes(protocol);
  return {
    key: identities?.map((each) => each.key),
    cert: identities?.map((each) => each.chain.join('')),
    ca: trusted?.map(asAnchor),
    minVersion: offers('TLSv1.2') ? 'TLSv1.2' : 'TLSv1.3',
    maxVersion: offers('TLSv1.3') ? 'TLSv1.3' : 'TLSv1.2',
    ciphers,
    // Without parameters, OpenSSL passes over the DHE suites.
    ...(/(^|:)DHE-/.test(ciphers ?? '') && { dhparam: 'auto' }),
  };
}

/** The socket emits `secureConnect` once the peer's certificate has been verified. */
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

export interface Secured {
  readonly socket: Socket;
  /** The certificate is in DER, and has been verified against the trust store. */
  readonly peerCertificate: Buffer | undefined;
}

/** Does the server's side of a handshake on an accepted socket, which is closed if that fails. */
export type SecureAccept = (accepted: AnySocket) => Promise<Secured>;

function endsOf(socket: Socket): string {
  return `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;
}

/** Throws OpenSSL's error if the key, the certificates or the ciphers cannot be used. */
export function secureAcceptor(options: TlsOptions, clientAuth: ClientAuth): SecureAccept {
  type Handshake = { resolve(secured: Secured): void; reject(cause: unknown): void };
  const handshakes = new Map<string, Handshake>();
  const bySocket = new WeakMap<object, Handshake>();
  const server = nodeTls().createServer({
    ...contextOptionsOf(options),
    requestCert: clientAuth !== 'none',
    rejectUnauthorized: clientAuth === 'required',
  });
  server.on('tlsClientError', (error, socket: TLSSocket & { _parent?: object }) => {
    // A closed socket has forgotten its addresses. Without the link to its parent only the cause is lost.
    const handshake = socket._parent && bySocket.get(socket._parent);
    handshake?.reject(socket.authorizationError ? untrusted(socket) : error);
    socket.destroy();
  });
  server.on('secureConnection', (socket) => {
    const handshake = handshakes.get(endsOf(socket));
    const peerCertificate =
      clientAuth === 'none' ? undefined : (socket.getPeerCertificate()?.raw as Buffer | undefined);
    if (handshake && (peerCertificate ? socket.authorized : clientAuth !== 'required')) {
      socket.disableRenegotiation();
      // An error before the socket's owner listens must not end the process.
      socket.on('error', () => {});
      handshake.resolve({ socket, peerCertificate });
    } else {
      handshake?.reject(untrusted(socket));
      socket.destroy();
    }
  });
  return (accepted) => {
    assert(accepted instanceof Socket, 'TLS needs a real socket');
    const ends = endsOf(accepted);
    const { allowHalfOpen } = accepted;
    return new Promise<Secured>((resolve, reject) => {
      const handshake: Handshake = {
        resolve(secured) {
          secured.socket.allowHalfOpen = allowHalfOpen;
          resolve(secured);
        },
        reject,
      };
      handshakes.set(ends, handshake);
      bySocket.set(accepted, handshake);
      // A handshake's own error comes just after this event, and says more.
      accepted.once('close', () => setImmediate(reject, undefined));
      // A client that leaves in the middle, as a health check does, must not be waited for.
      accepted.allowHalfOpen = false;
      server.emit('connection', accepted);
    }).finally(() => handshakes.delete(ends));
  };
}

function untrusted(socket: TLSSocket): Error {
  return new Error(`its certificate is not trusted (${socket.authorizationError ?? 'it has none'})`);
}
