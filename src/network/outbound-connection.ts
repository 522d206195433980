import { addressText } from '../config/hosts.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { Inbox } from '../platform/net/inbox.ts';
import type { Address, DialTls, Socket } from '../platform/net/network.ts';
import { nodeNetwork } from '../platform/net/node-network.ts';
import { systemClock } from '../platform/time/clock.ts';
import { Deadline } from '../platform/time/deadline.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { decodeResponse, encodeRequest } from '../protocol/header.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { SaslAuthenticate } from '../protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../protocol/messages/sasl-handshake.ts';
import { prove, type SaslCredentials } from '../security/client-security.ts';

const MAX_REQUESTS_IN_FLIGHT = 65_536;
const MAX_RESPONSE_BYTES = 256 * 1024 * 1024;
const CORRELATION_ID_BYTES = 4;
/** A connection authenticates again once this share of its SASL session is over. */
const REAUTHENTICATION_SHARE = 0.8;

const CONNECT_FAULTS: Readonly<Record<string, string>> = {
  ECONNREFUSED: 'nothing listens there',
  ENOTFOUND: 'the host name is not known',
  EAI_AGAIN: 'the host name could not be looked up',
};
/** Unlike a lost connection, these faults are not retriable. */
const TLS_FAULT = /^ERR_(SSL|TLS)|CERT|SIGNATURE/;

export type VersionRange = readonly [min: number, max: number];

export interface OutboundOptions extends Pick<Machine, 'network' | 'clock'> {
  readonly clientId?: string | undefined;
  readonly tls?: DialTls | undefined;
  readonly sasl?: SaslCredentials | undefined;
  /** A timeout that is left out never expires. */
  readonly connectTimeoutMs?: number;
  readonly requestTimeoutMs?: number;
  /** The config that the error of a late response names. */
  readonly timeoutConfig?: string;
  /**
   * Makes the connection ask which versions the broker serves, as `call` needs. A request that is named here keeps to
   * its range. Brokers do not ask one another, since both are Klamm.
   */
  readonly versions?: Readonly<Record<string, VersionRange>>;
}

export interface CallOptions {
  /** How long the broker may delay this response on purpose, on top of the timeout. */
  heldMs?: number;
  /** The first version that has a field on which the caller depends. */
  minVersion?: number;
}

interface InFlightRequest {
  /** Undefined for raw bytes, whose response is not checked. */
  readonly correlationId: number | undefined;
  readonly deadline: Deadline;
  /** The frame is borrowed until this returns. */
  take(frame: Buffer): void;
  reject(error: unknown): void;
}

/**
 * A connection to a broker, for followers, coordinators and commands alike. Requests may be pipelined. Any fault, or a
 * response that is late, closes the connection and rejects every request in flight.
 */
export class OutboundConnection {
  readonly address: Address;
  /** Resolves once the connection is made and authenticated. A request that is made earlier waits for that. */
  readonly ready: Promise<void>;
  readonly #options: OutboundOptions;
  readonly #socket: Socket;
  readonly #inbox = new Inbox(MAX_RESPONSE_BYTES, 'responses');
  readonly #inFlight: InFlightRequest[] = [];
  readonly #served = new Map<number, VersionRange>();
  /** Set until the socket has connected. */
  #connecting: Pick<InFlightRequest, 'deadline' | 'reject'> | undefined;
  /** Requests wait for this while the connection is being set up, or authenticated again. */
  #handshake: Promise<void> | undefined;
  #reauthenticateAtMs = Infinity;
  #correlationId = 0;
  /** A broker that enforces a quota reads nothing for the time that its last response named. */
  #throttledMs = 0;
  #failure: unknown;

  constructor(address: Address, options: OutboundOptions) {
    const { network, tls, connectTimeoutMs = Infinity } = options;
    this.address = address;
    this.#options = options;
    let onConnect = (): void => {};
    const connected = new Promise<void>((resolve, reject) => {
      const late = (): void => this.#lose(new Error(`it did not respond within ${connectTimeoutMs} ms`));
      this.#connecting = { reject, deadline: this.#deadline(connectTimeoutMs, late) };
      onConnect = () => {
        this.#connecting?.deadline.clear();
        this.#connecting = undefined;
        resolve();
      };
    });
    const inbox = this.#inbox;
    const readInto = inbox.readInto(() => this.#takeResponses());
    this.#socket = network.dial(address, { tls, readInto, onConnect });
    this.#socket.on('data', (chunk) => {
      inbox.append(chunk);
      this.#takeResponses();
    });
    this.#socket.on('error', (cause) => this.#lose(cause));
    this.#socket.on('close', () => {
      this.#lose(undefined);
      inbox.clear();
    });
    this.ready = this.#holdRequests(connected.then(() => this.#negotiateVersions()).then(() => this.#authenticate()));
  }

  get isClosed(): boolean {
    return this.#failure !== undefined;
  }

  close(): void {
    this.#fail(this.#disconnected(undefined));
  }

  send<A extends Api>(api: A, version: number, body: RequestBodyOf<A>, heldMs = 0): Promise<ResponseBodyOf<A>> {
    return this.#inTurn(() => this.#send(api, version, body, heldMs));
  }

  /** As `send`, with no copy: the response's records lie in a reused buffer, and are borrowed until `use` returns. */
  borrow<A extends Api>(
    api: A,
    version: number,
    body: RequestBodyOf<A>,
    heldMs: number,
    use: (response: ResponseBodyOf<A>) => void,
  ): Promise<void> {
    return this.#inTurn(() =>
      this.#request(api, version, body, heldMs, (frame) => use(decodeResponse(api, version, frame))),
    );
  }

  /** Sends a request that gets no response, which is a produce with `acks=0`. */
  post<A extends Api>(api: A, version: number, body: RequestBodyOf<A>): Promise<void> {
    return this.#inTurn(async () => {
      if (this.#failure) throw this.#failure;
      this.#socket.write(encodeRequest(api, version, body, 0, this.#options.clientId));
    });
  }

  /** Writes bytes as they are, and gives the next response without its size. */
  exchange(bytes: Uint8Array): Promise<Buffer> {
    return this.#inTurn(() => this.#write(bytes, undefined, 'a request', 0, (frame) => Buffer.from(frame)));
  }

  /** Returns the highest version that both sides speak, or -1. */
  versionOf(api: Api): number {
    if (api.isOwn) return api.maxVersion;
    const [ourMin, ourMax] = this.#options.versions?.[api.name] ?? [api.minVersion, api.maxVersion];
    const [theirMin, theirMax] = this.#served.get(api.key) ?? [0, -1];
    const version = Math.min(ourMax, theirMax);
    return version >= Math.max(ourMin, theirMin) ? version : -1;
  }

  /** As `versionOf`, but it throws if the broker is too old. */
  requireVersion(api: Api, minVersion = 0): number {
    const version = this.versionOf(api);
    if (version >= minVersion) return version;
    const lack =
      version < 0 ? `does not serve ${api.name} requests` : `serves ${api.name} only up to version ${version}`;
    throw new KlammError('KLAMM_UNSUPPORTED', `The broker at ${this.#where} ${lack}, so it cannot do this.`);
  }

  /** As `send`, in the highest version that both sides speak. */
  async call<A extends Api>(api: A, body: RequestBodyOf<A>, options: CallOptions = {}): Promise<ResponseBodyOf<A>> {
    const response = await this.send(api, this.requireVersion(api, options.minVersion), body, options.heldMs);
    this.#throttledMs = Math.max(0, (response as { throttleTimeMs?: number }).throttleTimeMs ?? 0);
    return response;
  }

  get #where(): string {
    return addressText(this.address);
  }

  #deadline(delayMs: number, action: () => void): Deadline {
    const deadline = new Deadline(this.#options.clock, action);
    deadline.set(delayMs);
    return deadline;
  }

  /** Requests that wait for a handshake go out in the order in which they were made. */
  #inTurn<T>(request: () => Promise<T>): Promise<T> {
    if (!this.#handshake && this.#options.clock.monotonicMs() >= this.#reauthenticateAtMs) {
      void this.#holdRequests(this.#authenticate());
    }
    return this.#handshake ? this.#handshake.then(request) : request();
  }

  #holdRequests(handshake: Promise<void>): Promise<void> {
    this.#handshake = handshake;
    handshake.then(
      () => {
        this.#handshake = undefined;
      },
      (error: unknown) => this.#fail(error),
    );
    return handshake;
  }

  async #negotiateVersions(): Promise<void> {
    if (!this.#options.versions) return;
    // Every broker serves version 0, so no second attempt is needed.
    const { errorCode, apiKeys } = await this.#send(ApiVersions, 0, {}, 0);
    if (errorCode !== ErrorCode.NONE) {
      const message = `${this.#where} rejected ApiVersions with error ${errorCode}. Check that it is a Kafka listener.`;
      throw new KlammError('KLAMM_REFUSED', message);
    }
    for (const { apiKey, minVersion, maxVersion } of apiKeys) this.#served.set(apiKey, [minVersion, maxVersion]);
  }

  async #authenticate(): Promise<void> {
    const { sasl, clock } = this.#options;
    if (!sasl) return;
    const startMs = clock.monotonicMs();
    const { lifetimeMs } = await authenticate(
      { send: (api, version, body) => this.#send(api, version, body, 0) },
      sasl,
    );
    this.#reauthenticateAtMs = startMs + lifetimeMs * REAUTHENTICATION_SHARE;
  }

  #send<A extends Api>(api: A, version: number, body: RequestBodyOf<A>, heldMs: number): Promise<ResponseBodyOf<A>> {
    return this.#request(api, version, body, heldMs, (frame) => decodeResponse(api, version, Buffer.from(frame)));
  }

  async #request<A extends Api, T>(
    api: A,
    version: number,
    body: RequestBodyOf<A>,
    heldMs: number,
    read: (frame: Buffer) => T,
  ): Promise<T> {
    this.#correlationId = (this.#correlationId + 1) | 0;
    const bytes = encodeRequest(api, version, body, this.#correlationId, this.#options.clientId);
    return this.#write(bytes, this.#correlationId, api.name, heldMs, read);
  }

  #write<T>(
    bytes: Uint8Array,
    correlationId: number | undefined,
    name: string,
    heldMs: number,
    read: (frame: Buffer) => T,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      if (this.#inFlight.length >= MAX_REQUESTS_IN_FLIGHT) {
        const message = `${MAX_REQUESTS_IN_FLIGHT} requests to ${this.#where} are in flight. Wait for some responses.`;
        throw new KlammError('KLAMM_BUSY', message);
      }
      const { requestTimeoutMs = Infinity, timeoutConfig = 'request.timeout.ms' } = this.#options;
      const limitMs = requestTimeoutMs + heldMs + this.#throttledMs;
      const deadline = this.#deadline(limitMs, () => {
        const message = `${this.#where} did not respond to ${name} within ${limitMs} ms.`;
        reject(new KlammError('KLAMM_TIMED_OUT', `${message} Check the broker, or raise ${timeoutConfig}.`));
        this.close();
      });
      this.#inFlight.push({ correlationId, deadline, reject, take: (frame) => resolve(read(frame)) });
      this.#socket.write(bytes);
    });
  }

  #takeResponses(): void {
    const inbox = this.#inbox;
    try {
      while (inbox.hasFrame && !this.#failure) {
        const frame = inbox.bytes.subarray(inbox.takeFrame(), inbox.at);
        const [request] = this.#inFlight;
        const correlationId = frame.length < CORRELATION_ID_BYTES ? undefined : frame.readInt32BE(0);
        if (!request || (request.correlationId ?? correlationId) !== correlationId) {
          throw new KlammError('KLAMM_MALFORMED', `${this.#where} sent a response that was not due. Connect again.`);
        }
        request.deadline.clear();
        // The request stays in flight meanwhile, so that it is rejected if its response cannot be used.
        request.take(frame);
        this.#inFlight.shift();
      }
      inbox.keep();
    } catch (error) {
      this.#fail(error);
    }
  }

  #lose(cause: Error | undefined): void {
    if (!this.#failure) this.#fail(this.#connecting ? this.#cannotConnect(cause) : this.#disconnected(cause));
  }

  #fail(error: unknown): void {
    this.#failure ??= error;
    this.#socket.destroy();
    for (const waiter of [this.#connecting, ...this.#inFlight.splice(0)]) {
      waiter?.deadline.clear();
      waiter?.reject(this.#failure);
    }
  }

  #disconnected(cause: Error | undefined): KlammError {
    const reason = cause ? ` (${messageOf(cause)})` : '';
    const message = `The connection to ${this.#where} is closed${reason}. Connect again.`;
    return new KlammError('KLAMM_DISCONNECTED', message, { cause });
  }

  #cannotConnect(cause: Error | undefined): KlammError {
    const code = codeOf(cause) ?? '';
    if (this.#options.tls && TLS_FAULT.test(code)) {
      const fault = Object(cause).reason ?? messageOf(cause);
      const advice = 'Check security.protocol, the host name and ssl.truststore.location.';
      return new KlammError('KLAMM_TLS_FAILED', `TLS with ${this.#where} has failed: ${fault}. ${advice}`, { cause });
    }
    const reason = CONNECT_FAULTS[code] ?? (cause ? messageOf(cause) || code : 'it hung up');
    return new KlammError('KLAMM_UNREACHABLE', `Cannot connect to ${this.#where}: ${reason}.`, { cause });
  }
}

/** Resolves once the connection is ready. It uses the real network and clock unless it is given others. */
export async function connect(address: Address, options: Partial<OutboundOptions> = {}): Promise<OutboundConnection> {
  const connection = new OutboundConnection(address, { network: nodeNetwork, clock: systemClock, ...options });
  await connection.ready;
  return connection;
}

/** Authenticates a connection, which must send nothing else meanwhile. Resolves to how long the SASL session lasts. */
export async function authenticate(
  connection: Pick<OutboundConnection, 'send'>,
  sasl: SaslCredentials,
): Promise<{ lifetimeMs: number }> {
  const failed = (message: string): KlammError => new KlammError('KLAMM_AUTHENTICATION_FAILED', message);
  const { mechanism } = sasl;
  const { errorCode, mechanisms } = await connection.send(SaslHandshake, 1, { mechanism });
  if (errorCode === ErrorCode.UNSUPPORTED_SASL_MECHANISM) {
    throw failed(`The broker does not take ${mechanism}. Set sasl.mechanism to one of ${mechanisms.join(', ')}.`);
  }
  if (errorCode !== ErrorCode.NONE)
    throw failed('The listener expects no authentication now. Check security.protocol.');
  let lifetimeMs = Infinity;
  await prove(sasl, async (message) => {
    const response = await connection.send(SaslAuthenticate, 1, { authBytes: Buffer.from(message) });
    if (response.errorCode !== ErrorCode.NONE) {
      throw failed(
        `${response.errorMessage}. Check ${mechanism === 'OAUTHBEARER' ? 'the token' : 'the user and the password'}.`,
      );
    }
    if (response.sessionLifetimeMs > 0) lifetimeMs = response.sessionLifetimeMs;
    return response.authBytes.toString();
  });
  return { lifetimeMs };
}
