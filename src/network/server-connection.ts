import type { SaslConfig } from '../config/security-config.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { Channel } from '../platform/net/channel.ts';
import type { Socket } from '../platform/net/network.ts';
import { decode } from '../protocol/codec.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { readRequestHeader } from '../protocol/header.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { SaslAuthenticate } from '../protocol/messages/sasl-authenticate.ts';
import { Reader } from '../protocol/reader.ts';
import type { Rights } from '../security/rights.ts';
import { type ApiHandler, type Call, NO_RESPONSE } from '../server/api-handler.ts';
import type { BrokerContext } from '../server/context.ts';
import type { FetchRequest } from '../server/fetch/fetch-read.ts';
import { replicaOf } from '../server/fetch/follower-fetch.ts';
import { maxRequestElements } from '../server/limits/elements.ts';
import { Throttle } from '../server/limits/throttle.ts';
import { type Meters, metersOf } from '../server/meters.ts';
import { Authenticator } from './authenticator.ts';
import { type BufferBudget, BufferWatch } from './buffer-budget.ts';
import { DelayedResponse } from './delayed-response.ts';
import { IdleWatch } from './idle-watch.ts';
import { InFlightRequest, ResponseQueue } from './response-queue.ts';

/** After this much output, or this long, a connection lets the others have a turn. */
const MAX_BYTES_PER_TURN = 8 * 1024 * 1024;
const MAX_TURN_MS = 20;

/** What a client newer than the broker is told, in version 0, so that it can ask again. */
const USE_OLDER_VERSION = {
  errorCode: ErrorCode.UNSUPPORTED_VERSION,
  apiKeys: [{ apiKey: ApiVersions.key, minVersion: ApiVersions.minVersion, maxVersion: ApiVersions.maxVersion }],
};

export interface ConnectionOptions {
  readonly broker: BrokerContext;
  readonly listener: Call['listener'];
  /** By API key. */
  readonly handlers: ReadonlyMap<number, ApiHandler>;
  /** Who the client's certificate says that it is. */
  readonly user?: string | undefined;
  /** If the client must log in. */
  readonly sasl?: SaslConfig | undefined;
  readonly budget: BufferBudget;
  /** The client has logged in, or has sent a request where there is no login. */
  onProven(): void;
  onClose(connection: Connection): void;
}

/** Turns one client's frames into calls of handlers, in order. */
export class Connection {
  readonly #options: ConnectionOptions;
  readonly #channel: Channel;
  readonly #responses: ResponseQueue;
  readonly #idle: IdleWatch;
  readonly #buffers: BufferWatch;
  /** Made once the broker has a quota. */
  #throttle: Throttle | undefined;
  readonly #meters: Meters;
  readonly #authenticator: Authenticator | undefined;
  readonly #maxElements = (): number => maxRequestElements(this.#options.broker.controller.image);
  #user: string | undefined;
  #rights: Rights | undefined;
  #turnStartedMs = 0;
  /** The handler whose `endRun` is due. */
  #run: ApiHandler | undefined;
  /** The request that the next must wait for. */
  #holder: InFlightRequest | undefined;
  #isServing = false;
  #isScheduled = false;
  #isFinishing = false;
  /** It takes no more requests, and closes once the earlier ones are answered. */
  #isEnding = false;

  constructor(socket: Socket, options: ConnectionOptions) {
    const { config, machine } = options.broker;
    this.#options = options;
    this.#channel = new Channel(socket, config.requestMaxBytes, {
      onActivity: () => this.#serve(),
      onClose: (cause) => this.#closed(cause),
    });
    this.#responses = new ResponseQueue(this.#channel.outbox);
    this.#idle = new IdleWatch(machine.clock, config.connectionsMaxIdleMs, () => this.close());
    this.#buffers = new BufferWatch(
      this.#channel,
      options.budget,
      machine.clock,
      config.limits.partialRequestTimeoutMs,
    );
    this.#meters = metersOf(options.broker);
    this.#meters.countConnection(options.listener.name, 1);
    this.#become(options.user);
    this.#authenticator = options.sasl && this.#demandAuthentication(options.sasl);
  }

  #become(user: string | undefined): void {
    this.#user = user;
    this.#rights = this.#options.broker.security.authorizer?.rightsOf(user, this.#channel.address);
  }

  #demandAuthentication(sasl: SaslConfig): Authenticator {
    const { broker } = this.#options;
    const { inbox } = this.#channel;
    inbox.limit(sasl.requestMaxBytes, 'sasl.server.max.receive.size');
    return new Authenticator(sasl, broker, {
      onSuccess: (user) => {
        this.#become(user);
        this.#options.onProven();
        inbox.limit(broker.config.requestMaxBytes, 'socket.request.max.bytes');
        // Reading may have paused behind a frame that was too large until now.
        this.#schedule();
      },
      onFailure: (cause) => this.#fail(undefined, cause),
      onTimeout: (cause) => this.#channel.close(cause),
    });
  }

  close(): void {
    this.#channel.close();
  }

  #closed(cause: unknown): void {
    if (cause) this.#report(cause, 'warn');
    this.#idle.cancel();
    this.#buffers.end();
    this.#throttle?.end();
    this.#authenticator?.end();
    this.#meters.countConnection(this.#options.listener.name, -1);
    if (this.#responses.first) this.#responses.abandon(this.#responses.first);
    this.#options.onClose(this);
  }

  get #canServe(): boolean {
    const channel = this.#channel;
    if (this.#throttle?.isMuted) return false;
    return channel.inbox.hasFrame && !this.#holder && !this.#isEnding && !this.#responses.isFull && !channel.isClosed;
  }

  #serve(): void {
    const turnEndBytes = this.#responses.totalBytes + MAX_BYTES_PER_TURN;
    const { clock } = this.#options.broker.machine;
    this.#turnStartedMs = clock.monotonicMs();
    this.#isServing = true;
    // The end of a run can bring the very answers that the next request waits for.
    while (this.#canServe && this.#responses.totalBytes < turnEndBytes) {
      this.#serveNext();
      if (!this.#canServe) this.#endRun();
      else if (clock.monotonicMs() - this.#turnStartedMs > MAX_TURN_MS) break;
    }
    this.#endRun();
    this.#isServing = false;
    this.#channel.settle();
    this.#finishTurn();
  }

  #finishTurn(): void {
    const channel = this.#channel;
    this.#responses.flush();
    this.#idle.touch();
    this.#buffers.update();
    if (this.#isEnding || (channel.hasEnded && !channel.inbox.hasFrame)) {
      const { first } = this.#responses;
      // A client that has left is not kept waiting for records, but one that only stopped sending gets its responses.
      if (first ? channel.hasEnded && first.later?.onAbandoned : channel.outbox.isEmpty) channel.close();
    } else if (this.#canServe) this.#schedule();
  }

  /** Not at once, since this may be inside another connection's handler. */
  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    void this.#options.broker.machine.clock.nextTurn().then(() => {
      this.#isScheduled = false;
      this.#serve();
    });
  }

  /** With no header there is no way to say that a login has failed, but to close the connection. */
  #serveBareMessage(authenticator: Authenticator): void {
    const { inbox, outbox } = this.#channel;
    const message = inbox.bytes.subarray(inbox.takeFrame(), inbox.at);
    const place = new InFlightRequest(SaslAuthenticate, 0, 0, this.#turnStartedMs);
    this.#responses.enter(place);
    const replying = authenticator.authenticate(message).then(({ authBytes }) => {
      if (!authBytes) return NO_RESPONSE;
      const bytes = Buffer.concat([Buffer.alloc(4), authBytes]);
      bytes.writeInt32BE(authBytes.length);
      outbox.send({ bytes, at: bytes.length, slices: [] });
      return NO_RESPONSE;
    });
    this.#await(place, replying);
  }

  #serveNext(): void {
    const { inbox } = this.#channel;
    const { broker, listener, handlers } = this.#options;
    let place: InFlightRequest | undefined;
    const authenticator = this.#authenticator;
    try {
      if (authenticator?.wantsBareMessage) {
        this.#serveBareMessage(authenticator);
        return;
      }
      const reader = new Reader(inbox.bytes, inbox.takeFrame(), inbox.at);
      if (inbox.frameCount === 1 && !authenticator) this.#options.onProven();
      const sizeBytes = reader.end - reader.at;
      const key = reader.int16();
      const version = reader.int16();
      const handler = handlers.get(key);
      if (handler !== this.#run) this.#endRun();
      if (this.#isEnding) return;
      if (!handler || version < handler.api.minVersion || version > handler.api.maxVersion) {
        if (key !== ApiVersions.key) throw unsupported(key, version, handler);
        place = new InFlightRequest(ApiVersions, 0, reader.int32(), this.#turnStartedMs);
        this.#responses.enter(place);
        this.#responses.give(place, USE_OLDER_VERSION);
        return;
      }
      const { api } = handler;
      authenticator?.admit(api);
      const { correlationId, clientId } = readRequestHeader(reader, api, version);
      reader.maxElements = this.#maxElements;
      const request = decode(api.request, version, reader);
      place = new InFlightRequest(api, version, correlationId, this.#turnStartedMs);
      this.#responses.enter(place);
      const { quotas } = broker.security;
      if (quotas.source.quotas.size > 0 && !(key === Fetch.key && replicaOf(request as FetchRequest, broker))) {
        this.#throttle ??= new Throttle(quotas, broker.machine.clock, () => this.#schedule());
        place.stamp = this.#throttle.enter(api, request, sizeBytes, this.#user, clientId ?? '');
      }
      this.#run = handler;
      this.#await(
        place,
        handler.handle(
          request as never,
          {
            version,
            clientId,
            clientAddress: this.#channel.address,
            listener,
            user: this.#user,
            rights: this.#rights,
            authenticator,
          },
          broker,
        ),
      );
    } catch (error) {
      this.#fail(place, error);
    }
  }

  #endRun(): void {
    const run = this.#run;
    this.#run = undefined;
    try {
      run?.endRun?.(this.#options.broker);
    } catch (error) {
      // Which of the run's responses will still come is unknown.
      this.#fail(this.#responses.first, error);
    }
  }

  #await(place: InFlightRequest, result: unknown): void {
    const later = result instanceof Promise ? laterOf(result) : result;
    if (!(later instanceof DelayedResponse)) {
      if (!place.isAbandoned) this.#response(place, later);
      return;
    }
    // The handler may have brought about the failure of an earlier request.
    if (place.isAbandoned) later.onAbandoned?.();
    place.later = later;
    if (later.holdsConnection) this.#holder = place;
    later.onResponse = (outcome) => {
      if (!place.later || place.isAbandoned) return;
      place.later = undefined;
      if (this.#holder === place) this.#holder = undefined;
      this.#response(place, outcome);
      if (this.#isServing) return;
      // Writes that are committed together are answered one after another, and should share a packet.
      if (this.#responses.first) this.#finishSoon();
      else this.#finishTurn();
    };
  }

  #finishSoon(): void {
    if (this.#isFinishing) return;
    this.#isFinishing = true;
    queueMicrotask(() => {
      this.#isFinishing = false;
      if (!this.#channel.isClosed) this.#finishTurn();
    });
  }

  #response(place: InFlightRequest, outcome: unknown): void {
    try {
      if (outcome instanceof Error) this.#fail(place, outcome, 'warn');
      else if (outcome instanceof Rejection) this.#fail(place, outcome.cause);
      else {
        const response = outcome === NO_RESPONSE ? undefined : (outcome as object);
        this.#responses.give(place, response && place.stamp ? place.stamp(response) : response);
        this.#meters.countResponse(place, response, this.#options.broker);
      }
    } catch (error) {
      this.#fail(place, error);
    }
  }

  #fail(place: InFlightRequest | undefined, cause: unknown, level: 'warn' | 'error' = levelOf(cause)): void {
    this.#isEnding = true;
    this.#report(cause, level);
    if (place) this.#responses.abandon(place);
  }

  #report(cause: unknown, level: 'warn' | 'error'): void {
    const { peer } = this.#channel;
    const stack = level === 'error' && cause instanceof Error ? cause.stack : undefined;
    const message = `Closing the connection from ${peer}. ${messageOf(cause)}`;
    this.#options.broker.machine.logger[level](message, { peer, code: codeOf(cause), stack });
  }
}

/** A handler's failure, as opposed to the error that it gives on purpose. */
class Rejection {
  readonly cause: unknown;

  constructor(cause: unknown) {
    this.cause = cause;
  }
}

function laterOf(promise: Promise<unknown>): DelayedResponse<unknown> {
  const later = new DelayedResponse<unknown>(true);
  promise.then(
    (outcome) => later.onResponse(outcome),
    (cause) => later.onResponse(new Rejection(cause)),
  );
  return later;
}

function levelOf(thrown: unknown): 'warn' | 'error' {
  return thrown instanceof KlammError ? 'warn' : 'error';
}

function unsupported(key: number, version: number, handler: ApiHandler | undefined): KlammError {
  const message = handler
    ? `${handler.api.name} is served in versions ${handler.api.minVersion} to ${handler.api.maxVersion}, not ${version}.`
    : `Requests with the API key ${key} are not served.`;
  return new KlammError('KLAMM_UNSUPPORTED_REQUEST', `${message} ApiVersions lists what a client may send.`);
}
