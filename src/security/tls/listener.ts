import { isDeepStrictEqual } from 'node:util';
import type { TlsConfig } from '../../config/security-config.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { nodeCrypto } from '../../platform/lazy.ts';
import type { Machine } from '../../platform/machine.ts';
import { addressOf, type Socket } from '../../platform/net/network.ts';
import type { Accepted } from '../../platform/net/node-network.ts';
import { type SecureAccept, secureAcceptor } from '../../platform/net/tls.ts';
import { withSuites } from './ciphers.ts';
import { compilePrincipalRules, type PrincipalRule, subjectOf } from './principal.ts';
import { badStore, openStores, readStoreFiles, type StoreFiles } from './stores.ts';

/** The store files are checked only when a client connects, so an idle broker does nothing. */
const MIN_CHECK_INTERVAL_MS = 1000;

interface Acceptor {
  readonly accept: SecureAccept;
  readonly validFrom: string;
  readonly validTo: string;
  isReported?: boolean;
}

/** Throws if a listener could not serve with these configs. */
export function loadAcceptor(listener: string, config: TlsConfig, files?: StoreFiles): Acceptor {
  const options = { ...openStores(config.stores, files), ...withSuites(config.protocols, config.cipherSuites) };
  if (!options.key) throw badStore(`The listener ${listener} uses TLS, but has no key. Set ssl.keystore.location.`);
  if (config.clientAuth !== 'none' && !options.trusted) {
    const cause = 'asks clients for a certificate, but trusts nobody to sign one';
    throw badStore(`The listener ${listener} ${cause}. Set ssl.truststore.location.`);
  }
  try {
    const { validFrom, validTo } = new (nodeCrypto().X509Certificate)(options.chain?.[0] ?? '');
    return { accept: secureAcceptor(options, config.clientAuth), validFrom, validTo };
  } catch (error) {
    throw badStore(`The listener ${listener} cannot use its key and certificates: ${messageOf(error)}`);
  }
}

/** Accepts a listener's handshakes. It reloads changed stores, and keeps the old ones if the new ones are bad. */
class ReloadingAcceptor {
  readonly #listener: string;
  readonly #config: () => TlsConfig;
  readonly #machine: Pick<Machine, 'clock' | 'logger'>;
  readonly #nameOf: PrincipalRule;
  #acceptor: Acceptor;
  #tried: { config: TlsConfig; files: StoreFiles };
  #checkedMs: number;
  #lastFault: string | undefined;

  constructor(listener: string, config: () => TlsConfig, machine: Pick<Machine, 'clock' | 'logger'>) {
    this.#listener = listener;
    this.#config = config;
    this.#machine = machine;
    const first = config();
    this.#nameOf = compilePrincipalRules(first.principalRules);
    this.#tried = { config: first, files: readStoreFiles(first.stores) };
    this.#acceptor = loadAcceptor(listener, first, this.#tried.files);
    this.#reportIfOutOfDate();
    this.#checkedMs = machine.clock.monotonicMs();
  }

  /** The user comes from the client's certificate. Rejects with no cause if the client merely disconnected. */
  async secure(accepted: Socket, wantsUser: boolean): Promise<{ socket: Accepted; user: string | undefined }> {
    this.#refresh();
    this.#reportIfOutOfDate();
    const { socket, peerCertificate } = await this.#acceptor.accept(accepted);
    if (!peerCertificate || !wantsUser) return { socket, user: undefined };
    try {
      const subject = subjectOf(peerCertificate);
      const user = this.#nameOf(subject);
      if (user !== undefined) return { socket, user };
      const message = `No rule in ssl.principal.mapping.rules fits ${subject}. Add one, or end them with DEFAULT.`;
      throw new KlammError('KLAMM_AUTHENTICATION_FAILED', message);
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }

  /** Clients reject an expired certificate, and many do not tell the broker why. */
  #reportIfOutOfDate(): void {
    const { validFrom, validTo, isReported } = this.#acceptor;
    const nowMs = this.#machine.clock.wallMs();
    if (isReported || (nowMs >= Date.parse(validFrom) && nowMs <= Date.parse(validTo))) return;
    this.#acceptor.isReported = true;
    const message = `The certificate of ${this.#listener} is valid only from ${validFrom} to ${validTo}, so clients will reject it. Replace its key store.`;
    this.#machine.logger.warn(message, { listener: this.#listener, code: 'KLAMM_BAD_TLS_STORE' });
  }

  #refresh(): void {
    const { clock, logger } = this.#machine;
    const config = this.#config();
    const isFresh = clock.monotonicMs() - this.#checkedMs < MIN_CHECK_INTERVAL_MS;
    if (isFresh && isDeepStrictEqual(config, this.#tried.config)) return;
    this.#checkedMs = clock.monotonicMs();
    try {
      const next = { config, files: readStoreFiles(config.stores) };
      if (isDeepStrictEqual(next, this.#tried)) return;
      this.#tried = next;
      this.#acceptor = loadAcceptor(this.#listener, config, next.files);
      this.#lastFault = undefined;
      logger.info(`Reloaded the certificates of ${this.#listener}`, { listener: this.#listener });
    } catch (error) {
      const fault = messageOf(error);
      if (fault !== this.#lastFault) logger.warn(`${this.#listener} keeps its earlier certificates. ${fault}`);
      this.#lastFault = fault;
    }
  }
}

export interface HandshakeOptions {
  readonly listener: string;
  readonly config: () => TlsConfig;
  readonly machine: Pick<Machine, 'clock' | 'logger'>;
  readonly timeoutMs: number;
  /** Whether the client's certificate names its principal. */
  readonly wantsUser: boolean;
}

/** Resolves with undefined if the handshake fails, after it has closed the socket and logged the cause. */
export type Handshaker = (accepted: Socket) => Promise<{ socket: Accepted; user: string | undefined } | undefined>;

const NOT_TLS = ['ERR_SSL_WRONG_VERSION_NUMBER', 'ERR_SSL_HTTP_REQUEST', 'ERR_SSL_UNKNOWN_PROTOCOL'];

function explain(error: unknown): string {
  if (NOT_TLS.includes(codeOf(error) ?? '')) return "it does not speak TLS. Check the client's security.protocol.";
  return error instanceof Error && 'reason' in error ? String(error.reason) : messageOf(error);
}

/** Throws if the listener's stores cannot be used. */
export function tlsHandshaker({ listener, config, machine, timeoutMs, wantsUser }: HandshakeOptions): Handshaker {
  const acceptor = new ReloadingAcceptor(listener, config, machine);
  return async (accepted) => {
    const peer = `${addressOf(accepted)}:${accepted.remotePort}`;
    const report = (cause: string): void => {
      machine.logger.warn(`The TLS handshake of ${peer} has failed: ${cause}`, { peer, code: 'KLAMM_TLS_FAILED' });
    };
    const deadline = machine.clock.after(timeoutMs, () => {
      report(`it did not end within ${timeoutMs} ms.`);
      accepted.destroy();
    });
    try {
      return await acceptor.secure(accepted, wantsUser);
    } catch (error) {
      accepted.destroy();
      // Health checks connect and leave at once, which deserves no warning.
      if (error !== undefined && codeOf(error) !== 'ECONNRESET') report(explain(error));
      return undefined;
    } finally {
      deadline.cancel();
    }
  };
}
