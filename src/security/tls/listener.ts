import { isDeepStrictEqual } from 'node:util';
import { ConfigError } from '../../config/definition.ts';
import type { TlsConfig } from '../../config/security-config.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { loadPackage, nodeCrypto } from '../../platform/lazy.ts';
import type { Machine } from '../../platform/machine.ts';
import { addressOf, type Socket } from '../../platform/net/network.ts';
import type { Accepted } from '../../platform/net/node-network.ts';
import type { ServerTls } from '../../platform/net/threads/messages.ts';
import { ThreadSocket } from '../../platform/net/threads/thread-socket.ts';
import { type SecureAccept, secureAcceptor } from '../../platform/net/tls.ts';
import { withSuites } from './ciphers.ts';
import { badStore } from './store-content.ts';
import { openStores, readStoreFiles, type StoreFiles } from './stores.ts';

// A certificate's subject exactly as Java prints it (RFC 2253), because ACLs that Kafka stored name users so.
//
// In DER a value is a tag (1), a length (1, or 0x80 + n and n bytes) and the content. The subject is a sequence of
// sets of (object identifier, value), and follows the version, serial number, algorithm, issuer and validity.

interface Der {
  readonly tag: number;
  readonly content: Buffer;
  readonly whole: Buffer;
}

const VERSION_TAG = 0xa0;
const KEYWORDS: Readonly<Record<string, string>> = {
  '2.5.4.3': 'CN',
  '2.5.4.6': 'C',
  '2.5.4.7': 'L',
  '2.5.4.8': 'ST',
  '2.5.4.9': 'STREET',
  '2.5.4.10': 'O',
  '2.5.4.11': 'OU',
  '0.9.2342.19200300.100.1.1': 'UID',
  '0.9.2342.19200300.100.1.25': 'DC',
};
const UTF8_TAG = 0x0c;
const BMP_TAG = 0x1e;
/** These are the tags of printable, T61, IA5 and general strings. */
const LATIN_TAGS = [0x13, 0x14, 0x16, 0x1b];

/** OpenSSL has parsed these bytes before, so they are well formed. */
function valuesIn(bytes: Buffer): Der[] {
  const values: Der[] = [];
  for (let at = 0; at < bytes.length; ) {
    const first = bytes.readUInt8(at + 1);
    const lengthBytes = first < 0x80 ? 0 : first - 0x80;
    const start = at + 2 + lengthBytes;
    const end = start + (first < 0x80 ? first : bytes.readUIntBE(at + 2, lengthBytes));
    values.push({ tag: bytes.readUInt8(at), content: bytes.subarray(start, end), whole: bytes.subarray(at, end) });
    at = end;
  }
  return values;
}

const inside = (value: Der | undefined): Der[] => (value ? valuesIn(value.content) : []);

function dotted(identifier: Buffer): string {
  const arcs: bigint[] = [];
  let arc = 0n;
  for (const byte of identifier) {
    arc = (arc << 7n) | BigInt(byte & 0x7f);
    if (byte >= 0x80) continue;
    const top = arc < 80n ? arc / 40n : 2n;
    arcs.push(...(arcs.length === 0 ? [top, arc - 40n * top] : [arc]));
    arc = 0n;
  }
  return arcs.join('.');
}

function textOf({ tag, content }: Der): string | undefined {
  if (tag === UTF8_TAG) return content.toString();
  if (tag === BMP_TAG) return Buffer.from(content).swap16().toString('utf16le');
  return LATIN_TAGS.includes(tag) ? content.toString('latin1') : undefined;
}

function escaped(text: string): string {
  return text
    .replace(/[,=+<>#;"\\]/g, '\\$&')
    .replaceAll('\0', '\\00')
    .replace(/^[ \r]+|[ \r]+$/g, (spaces) => spaces.replace(/[ \r]/g, '\\$&'));
}

function attributeText(attribute: Der): string {
  const [type, value] = inside(attribute) as [Der, Der];
  const identifier = dotted(type.content);
  const keyword = KEYWORDS[identifier];
  const text = keyword && textOf(value);
  return `${keyword ?? identifier}=${text === undefined ? `#${value.whole.toString('hex')}` : escaped(text)}`;
}

function subjectOf(certificate: Buffer): string {
  const fields = inside(inside(valuesIn(certificate)[0])[0]);
  const subject = fields[fields[0]?.tag === VERSION_TAG ? 5 : 4];
  return inside(subject)
    .reverse()
    .map((set) => inside(set).map(attributeText).join('+'))
    .join(',');
}

// ssl.principal.mapping.rules is a comma-separated list. Each rule is DEFAULT, or RULE:pattern/replacement/ with an
// optional L or U.

const CONFIG = 'ssl.principal.mapping.rules';
const PART = String.raw`((?:\\.|[^\\/])*)`;

/** Returns undefined if the subject does not match the rule. */
type PrincipalRule = (subject: string) => string | undefined;

function compile(pattern: string, replacement: string, letterCase: string): PrincipalRule {
  const { RE2JS } = loadPackage<typeof import('re2js')>('re2js');
  let compiled: ReturnType<typeof RE2JS.compile>;
  try {
    compiled = RE2JS.compile(pattern);
  } catch (error) {
    throw new ConfigError(CONFIG, `${CONFIG} has a pattern that cannot be used: ${messageOf(error)}`);
  }
  return (subject) => {
    if (!compiled.matches(subject)) return undefined;
    // As in Kafka, each match is replaced, and `.*` matches once more at the end.
    const matcher = compiled.matcher(subject);
    const expand = (whole: string, literal: string | undefined, digits: string | undefined): string => {
      if (literal !== undefined) return literal;
      let group = digits ?? '';
      while (group.length > 1 && Number(group) > compiled.groupCount()) group = group.slice(0, -1);
      if (Number(group) > compiled.groupCount()) return whole;
      return (matcher.group(Number(group)) ?? '') + digits?.slice(group.length);
    };
    let name = '';
    let at = 0;
    for (; matcher.find(); at = matcher.end()) {
      name += subject.slice(at, matcher.start()) + replacement.replace(/\\(.)|\$(\d+)/g, expand);
    }
    name += subject.slice(at);
    if (letterCase === '') return name;
    return letterCase === 'L' ? name.toLowerCase() : name.toUpperCase();
  };
}

/** The first rule that matches gives the principal's name. */
export function compilePrincipalRules(text: string): PrincipalRule {
  const rules: PrincipalRule[] = [];
  const next = new RegExp(String.raw`\s*(?:DEFAULT|RULE:${PART}/${PART}/([LU]?))\s*(?:,|$)`, 'y');
  do {
    const [whole, pattern, replacement = '', letterCase = ''] = next.exec(text) ?? [];
    if (whole === undefined) {
      const form = 'DEFAULT or RULE:pattern/replacement/, such as RULE:^CN=([^,]*).*$/$1/L';
      throw new ConfigError(CONFIG, `Rule ${rules.length + 1} of ${CONFIG} must be ${form}`);
    }
    rules.push(pattern === undefined ? (subject) => subject : compile(pattern, replacement, letterCase));
  } while (next.lastIndex < text.length);
  return (subject) => rules.reduce<string | undefined>((name, rule) => name ?? rule(subject), undefined);
}

/** The store files are checked only when a client connects, so an idle broker does nothing. */
const MIN_CHECK_INTERVAL_MS = 1000;

let acceptorCount = 0;

interface Acceptor {
  readonly accept: SecureAccept;
  /** A network thread makes its own `accept` from this. */
  readonly forThreads: ServerTls;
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
    const forThreads = { id: acceptorCount++, options, clientAuth: config.clientAuth };
    return { accept: secureAcceptor(options, config.clientAuth), forThreads, validFrom, validTo };
  } catch (error) {
    throw badStore(`The listener ${listener} cannot use its key and certificates: ${messageOf(error)}`);
  }
}

interface Peer {
  /** It is on a network thread if the accepted socket was. */
  readonly socket: Accepted | ThreadSocket;
  readonly user: string | undefined;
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
  async secure(accepted: Socket | ThreadSocket, wantsUser: boolean): Promise<Peer> {
    this.#refresh();
    this.#reportIfOutOfDate();
    const { socket, peerCertificate } =
      accepted instanceof ThreadSocket
        ? { socket: accepted, peerCertificate: await accepted.secure(this.#acceptor.forThreads) }
        : await this.#acceptor.accept(accepted);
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
export type Handshaker = (accepted: Socket | ThreadSocket) => Promise<Peer | undefined>;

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
