import type { SaslConfig } from '../config/security-config.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { LoggerName } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import { Channel } from '../platform/net/channel.ts';
import type { Socket } from '../platform/net/network.ts';
import type { ThreadSocket } from '../platform/net/threads/thread-socket.ts';
import { Deadline } from '../platform/time/deadline.ts';
import type { Api, RequestOf } from '../protocol/api.ts';
import { decode } from '../protocol/codec.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { readRequestHeader } from '../protocol/header.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { SaslAuthenticate } from '../protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../protocol/messages/sasl-handshake.ts';
import { Reader } from '../protocol/reader.ts';
import type { ReplicaFetch } from '../protocol/replica-fetch.ts';
import { describeActor } from '../security/audit.ts';
import type { Authorizer, Rights } from '../security/authorizer.ts';
import type { TokenValidator } from '../security/oauth/validator.ts';
import type { Quotas } from '../security/quotas.ts';
import type { Passwords } from '../security/sasl/server.ts';
import { Authenticator, type AuthenticatorContext } from './authenticator.ts';
import { type BufferBudget, BufferWatch } from './connection-quotas.ts';
import { type Call, DelayedResponse, NO_RESPONSE, type RequestHandler } from './request-handler.ts';
import { InFlightRequest, ResponseQueue } from './response-queue.ts';
import { Throttle } from './throttle.ts';

/** After this much output, or this long, a connection lets the other connections have a turn. */
const MAX_BYTES_PER_TURN = 8 * 1024 * 1024;
const MAX_TURN_MS = 20;

/** Besides Klamm's own requests, these are sent by brokers, from the given version on. */
const BETWEEN_BROKERS_FROM = new Map([
  ['AddPartitionsToTxn', 4],
  ['WriteTxnMarkers', 0],
  ['InitializeShareGroupState', 0],
  ['ReadShareGroupState', 0],
  ['WriteShareGroupState', 0],
  ['DeleteShareGroupState', 0],
  ['ReadShareGroupStateSummary', 0],
]);

/** A client that is newer than the broker gets this in version 0, so that it can ask again. */
const USE_OLDER_VERSION = {
  errorCode: ErrorCode.UNSUPPORTED_VERSION,
  apiKeys: [{ apiKey: ApiVersions.key, minVersion: ApiVersions.minVersion, maxVersion: ApiVersions.maxVersion }],
};

/** What a connection reads of the broker. Its handlers get the whole broker. */
export interface NetworkContext extends AuthenticatorContext {
  readonly machine: Pick<Machine, 'clock' | 'logger'>;
  readonly security: {
    readonly authorizer: Authorizer | undefined;
    readonly passwords: Passwords;
    readonly tokenValidators: ReadonlyMap<string, TokenValidator>;
    readonly quotas: Quotas;
  };
}

/** What all the connections of a broker share. */
export interface Server<Broker> {
  readonly broker: Broker;
  /** The handlers, by API key. */
  readonly handlers: ReadonlyMap<number, RequestHandler<Broker>>;
  readonly budget: BufferBudget;
  /** This is asked only about a request that has more elements than is usual. */
  readonly maxRequestElements: () => number;
  /** A follower's fetch is exempt from client quotas. */
  isFromFollower(fetch: RequestOf<typeof ReplicaFetch>): boolean;
  /** `response` is undefined for a request that gets none. */
  onResponse(request: InFlightRequest, response: object | undefined): void;
}

export interface ConnectionOptions {
  readonly listener: Call['listener'];
  /** The user that the client's certificate names. */
  readonly user?: string | undefined;
  /** This is set if the client must authenticate with SASL. */
  readonly sasl?: SaslConfig | undefined;
  /** The client has authenticated, or has sent a request to a listener without SASL. */
  onProven(): void;
  onClose(): void;
}

/** Turns one client's frames into calls of handlers, in order. */
export class ServerConnection<Broker extends NetworkContext> {
  readonly channel: Channel;
  readonly #server: Server<Broker>;
  readonly #options: ConnectionOptions;
  readonly #responses: ResponseQueue;
  readonly #idle: Deadline;
  readonly #buffers: BufferWatch;
  /** The throttle is made only once the broker has a client quota. */
  #throttle: Throttle | undefined;
  readonly #authenticator: Authenticator | undefined;
  #user: string | undefined;
  #rights: Rights | undefined;
  #closeListeners: Set<() => void> | undefined;
  #turnStartedMs = 0;
  #requestBytes = 0;
  /** The handler whose `endRun` is due. */
  #run: RequestHandler<Broker> | undefined;
  /** The next request must wait for this request's response. */
  #holder: InFlightRequest | undefined;
  #isServing = false;
  #isScheduled = false;
  #isFinishing = false;
  /** An ending connection takes no more requests, and closes once the earlier ones have their responses. */
  #isEnding = false;

  constructor(socket: Socket | ThreadSocket, server: Server<Broker>, options: ConnectionOptions) {
    const { config, machine } = server.broker;
    this.#server = server;
    this.#options = options;
    this.channel = new Channel(socket, config.requestMaxBytes, {
      onActivity: () => this.#serve(),
      onClose: (cause) => this.#closed(cause),
    });
    this.#responses = new ResponseQueue(this.channel);
    this.#idle = new Deadline(machine.clock, () => this.close());
    this.#idle.set(config.connectionsMaxIdleMs);
    this.#buffers = new BufferWatch(this.channel, server.budget, machine.clock, config.limits.partialRequestTimeoutMs);
    this.#become(options.user);
    this.#authenticator = options.sasl && this.#demandAuthentication(options.sasl);
  }

  /** The size of all requests and responses so far. */
  get trafficBytes(): number {
    return this.#requestBytes + this.#responses.totalBytes;
  }

  #become(user: string | undefined): void {
    this.#user = user;
    this.#rights = this.#server.broker.security.authorizer?.rightsOf(user, this.channel.address);
  }

  #demandAuthentication(sasl: SaslConfig): Authenticator {
    const { broker } = this.#server;
    const { inbox } = this.channel;
    inbox.limit(sasl.requestMaxBytes, 'sasl.server.max.receive.size');
    const { passwords, tokenValidators } = broker.security;
    const tokens = tokenValidators.get(this.#options.listener.name);
    return new Authenticator(sasl, { passwords, tokens, logger: broker.machine.logger }, broker, {
      onSuccess: (user) => {
        this.#become(user);
        this.#options.onProven();
        inbox.limit(broker.config.requestMaxBytes, 'socket.request.max.bytes');
        // Reading may have paused behind a frame that was too large until now.
        this.#schedule();
      },
      onFailure: (cause) => this.#fail(undefined, cause),
      onTimeout: (cause) => this.channel.close(cause),
    });
  }

  close(): void {
    this.channel.close();
  }

  /** Takes no more requests, and closes once each Produce has its response. Otherwise its batches would be sent again. */
  end(): void {
    let last: InFlightRequest | undefined;
    for (let request = this.#responses.first; request; request = request.next)
      if (request.api.key === Produce.key) last = request;
    if (!last) {
      this.close();
      return;
    }
    this.#isEnding = true;
    if (last.next) this.#responses.abandon(last.next);
  }

  whenClosed(listener: () => void): () => void {
    this.#closeListeners ??= new Set();
    this.#closeListeners.add(listener);
    if (this.channel.isClosed) queueMicrotask(listener);
    return () => void this.#closeListeners?.delete(listener);
  }

  #closed(cause: unknown): void {
    if (cause) this.#report(cause, 'warn');
    this.#idle.clear();
    this.#buffers.end();
    this.#throttle?.end();
    this.#authenticator?.end();
    if (this.#responses.first) this.#responses.abandon(this.#responses.first);
    for (const listener of this.#closeListeners ?? []) listener();
    this.#options.onClose();
  }

  get #canServe(): boolean {
    const channel = this.channel;
    if (this.#throttle?.isMuted) return false;
    return channel.inbox.hasFrame && !this.#holder && !this.#isEnding && !this.#responses.isFull && !channel.isClosed;
  }

  #serve(): void {
    const turnEndBytes = this.#responses.totalBytes + MAX_BYTES_PER_TURN;
    const { clock } = this.#server.broker.machine;
    this.#turnStartedMs = clock.monotonicMs();
    this.#isServing = true;
    // The end of a run can bring the very responses that the next request waits for.
    while (this.#canServe && this.#responses.totalBytes < turnEndBytes) {
      this.#serveNext();
      if (!this.#canServe) this.#endRun();
      else if (clock.monotonicMs() - this.#turnStartedMs > MAX_TURN_MS) break;
    }
    this.#endRun();
    this.#isServing = false;
    this.channel.settle();
    this.#finishTurn();
    this.#throttle?.endTurn(this.#turnStartedMs - (this.channel.thread?.inspectedMs ?? 0));
  }

  #finishTurn(): void {
    const channel = this.channel;
    this.#responses.flush();
    if (!channel.isClosed) this.#idle.set(this.#server.broker.config.connectionsMaxIdleMs);
    this.#buffers.update();
    if (this.#isEnding || (channel.hasEnded && !channel.inbox.hasFrame)) {
      const { first } = this.#responses;
      // A client that has left is not kept waiting for records, but one that only stopped sending gets its responses.
      if (first ? channel.hasEnded && first.delayed?.onAbandoned : channel.outbox.isEmpty) channel.close();
    } else if (this.#canServe) this.#schedule();
  }

  /** Serves in a later turn, since the caller may be inside another connection's handler. */
  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    void this.#server.broker.machine.clock.nextTurn().then(() => {
      this.#isScheduled = false;
      this.#serve();
    });
  }

  /** A message without a header has no error code, so a failed authentication only closes the connection. */
  #serveBareMessage(authenticator: Authenticator): void {
    const { inbox } = this.channel;
    const message = inbox.bytes.subarray(inbox.takeFrame(), inbox.at);
    const inFlight = new InFlightRequest(SaslAuthenticate, 0, 0, this.#turnStartedMs);
    this.#responses.enter(inFlight);
    const replying = authenticator.authenticate(message).then(({ authBytes }) => {
      if (!authBytes) return NO_RESPONSE;
      const bytes = Buffer.concat([Buffer.alloc(4), authBytes]);
      bytes.writeInt32BE(authBytes.length);
      this.channel.outbox.send({ bytes, at: bytes.length, slices: [] });
      return NO_RESPONSE;
    });
    this.#await(inFlight, replying);
  }

  #serveNext(): void {
    const { inbox } = this.channel;
    const { broker, handlers, maxRequestElements } = this.#server;
    let inFlight: InFlightRequest | undefined;
    const authenticator = this.#authenticator;
    try {
      if (authenticator?.wantsBareMessage) {
        this.#serveBareMessage(authenticator);
        return;
      }
      const reader = new Reader(inbox.bytes, inbox.takeFrame(), inbox.at);
      if (inbox.frameCount === 1 && !authenticator) this.#options.onProven();
      const sizeBytes = reader.end - reader.at;
      this.#requestBytes += sizeBytes;
      const key = reader.int16();
      const version = reader.int16();
      const handler = handlers.get(key);
      if (handler !== this.#run) this.#endRun();
      if (this.#isEnding) return;
      if (!handler || version < handler.api.minVersion || version > handler.api.maxVersion) {
        if (key !== ApiVersions.key) throw unsupported(key, version, handler);
        inFlight = new InFlightRequest(ApiVersions, 0, reader.int32(), this.#turnStartedMs);
        this.#responses.enter(inFlight);
        this.#responses.give(inFlight, USE_OLDER_VERSION);
        return;
      }
      const { api } = handler;
      authenticator?.admit(api);
      const { correlationId, clientId } = readRequestHeader(reader, api, version);
      if (broker.machine.logger.levels?.logsRequests) this.#logRequest(api, version, clientId, sizeBytes);
      reader.maxElements = maxRequestElements;
      const request = decode(api.request, version, reader);
      inFlight = new InFlightRequest(api, version, correlationId, this.#turnStartedMs);
      this.#responses.enter(inFlight);
      const metering =
        broker.security.quotas.source.quotas.size > 0 && !this.#isExempt(api, version, request)
          ? this.#throttleOf().enter(api, version, request, sizeBytes, clientId ?? '')
          : undefined;
      inFlight.stamp = metering?.stamp;
      this.#run = handler;
      this.#await(
        inFlight,
        handler.handle(
          request as never,
          {
            version,
            clientId,
            clientAddress: this.channel.address,
            listener: this.#options.listener,
            user: this.#user,
            rights: this.#rights,
            connection: this,
            thread: this.channel.thread,
            authenticator,
            chargeMutations: metering?.chargeMutations,
          },
          broker,
        ),
      );
    } catch (error) {
      this.#fail(inFlight, error);
    }
  }

  /** A request's body may hold records or a password, so only its header is told. */
  #logRequest({ name: api }: Api, version: number, clientId: string | null, sizeBytes: number): void {
    const { who, fields } = describeActor({ user: this.#user, clientAddress: this.channel.address, clientId });
    const details = { ...fields, logger: LoggerName.request, event: 'request', api, version, sizeBytes };
    this.#server.broker.machine.logger.levels?.unfiltered.debug(
      `${who} sent ${api} v${version}, of ${sizeBytes} bytes.`,
      details,
    );
  }

  /** Quotas must not hold up a login, or the work that brokers do for each other. */
  #isExempt(api: Api, version: number, request: unknown): boolean {
    if (this.#authenticator && (this.#user === undefined || api === SaslHandshake || api === SaslAuthenticate))
      return true;
    if (api.key === Fetch.key) return this.#server.isFromFollower(request as never);
    const isBetweenBrokers = api.isOwn === true || version >= (BETWEEN_BROKERS_FROM.get(api.name) ?? Infinity);
    return isBetweenBrokers && (this.#rights?.has('ClusterAction', 'Cluster') ?? true);
  }

  #throttleOf(): Throttle {
    const { security, machine } = this.#server.broker;
    this.#throttle ??= new Throttle(security.quotas, machine.clock, this.#user, () => this.#schedule());
    return this.#throttle;
  }

  #endRun(): void {
    const run = this.#run;
    this.#run = undefined;
    try {
      run?.endRun?.(this.#server.broker);
    } catch (error) {
      // Which of the run's responses will still come is unknown.
      this.#fail(this.#responses.first, error);
    }
  }

  #await(inFlight: InFlightRequest, result: unknown): void {
    const delayed = result instanceof Promise ? delayedResponseOf(result) : result;
    if (!(delayed instanceof DelayedResponse)) {
      if (!inFlight.isAbandoned) this.#respond(inFlight, delayed);
      return;
    }
    // The handler may have brought about the failure of an earlier request.
    if (inFlight.isAbandoned) delayed.onAbandoned?.();
    inFlight.delayed = delayed;
    if (delayed.holdsConnection) this.#holder = inFlight;
    delayed.onResponse = (outcome) => {
      if (!inFlight.delayed || inFlight.isAbandoned) return;
      inFlight.delayed = undefined;
      if (this.#holder === inFlight) this.#holder = undefined;
      this.#respond(inFlight, outcome);
      if (this.#isServing) return;
      // Writes that are committed together get their responses one after another, which should share a packet.
      if (this.#responses.first) this.#finishSoon();
      else this.#finishTurn();
    };
  }

  #finishSoon(): void {
    if (this.#isFinishing) return;
    this.#isFinishing = true;
    queueMicrotask(() => {
      this.#isFinishing = false;
      if (!this.channel.isClosed) this.#finishTurn();
    });
  }

  #respond(inFlight: InFlightRequest, outcome: unknown): void {
    try {
      if (outcome instanceof Error) this.#fail(inFlight, outcome, 'warn');
      else if (outcome instanceof HandlerFailure) this.#fail(inFlight, outcome.cause);
      else {
        const response = outcome === NO_RESPONSE ? undefined : (outcome as object);
        this.#responses.give(inFlight, response && inFlight.stamp ? inFlight.stamp(response) : response);
        this.#server.onResponse(inFlight, response);
      }
    } catch (error) {
      this.#fail(inFlight, error);
    }
  }

  #fail(inFlight: InFlightRequest | undefined, cause: unknown, level: 'warn' | 'error' = levelOf(cause)): void {
    this.#isEnding = true;
    this.#report(cause, level);
    if (inFlight) this.#responses.abandon(inFlight);
  }

  #report(cause: unknown, level: 'warn' | 'error'): void {
    const { peer } = this.channel;
    const stack = level === 'error' && cause instanceof Error ? cause.stack : undefined;
    const message = `Closing the connection from ${peer}. ${messageOf(cause)}`;
    this.#server.broker.machine.logger[level](message, { peer, code: codeOf(cause), stack });
  }
}

/** Wraps what a handler's promise rejected with, as opposed to an error that the handler returns on purpose. */
class HandlerFailure {
  readonly cause: unknown;

  constructor(cause: unknown) {
    this.cause = cause;
  }
}

function delayedResponseOf(promise: Promise<unknown>): DelayedResponse<unknown> {
  const delayed = new DelayedResponse<unknown>(true);
  promise.then(
    (outcome) => delayed.onResponse(outcome),
    (cause) => delayed.onResponse(new HandlerFailure(cause)),
  );
  return delayed;
}

function levelOf(thrown: unknown): 'warn' | 'error' {
  return thrown instanceof KlammError ? 'warn' : 'error';
}

function unsupported(key: number, version: number, handler: { api: Api } | undefined): KlammError {
  const message = handler
    ? `${handler.api.name} is served in versions ${handler.api.minVersion} to ${handler.api.maxVersion}, not ${version}.`
    : `Requests with the API key ${key} are not served.`;
  return new KlammError('KLAMM_UNSUPPORTED_REQUEST', `${message} ApiVersions lists what a client may send.`);
}
