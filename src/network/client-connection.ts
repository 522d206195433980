import { type Client, connect } from '../client/client.ts';
import type { ConnectionConfig } from '../client/client-config.ts';
import { accepted } from '../client/rejection.ts';
import { addressText } from '../config/hosts.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { type Address, dial } from '../platform/net/dial.ts';
import type { Clock } from '../platform/time/clock.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { SaslHandshake } from '../protocol/messages/sasl-handshake.ts';
import { authenticate, RENEWAL_SHARE } from './authenticate.ts';

type Range = readonly [min: number, max: number];

/**
 * Where a request changes its shape, the versions of the one shape that callers build. Kafka 2.4 and later serve each.
 */
const SHAPES: Readonly<Record<string, Range>> = {
  DeleteTopics: [1, 5],
  Fetch: [4, 12],
  FindCoordinator: [1, 3],
  JoinGroup: [5, 9],
  LeaveGroup: [3, 5],
  ListOffsets: [2, 11],
  Metadata: [4, 12],
  OffsetCommit: [7, 9],
  OffsetFetch: [2, 7],
  Produce: [3, 11],
};

const CAUSES: Readonly<Record<string, string>> = {
  ECONNREFUSED: 'nothing listens there',
  ENOTFOUND: 'the host name is not known',
  EAI_AGAIN: 'the host name could not be looked up',
};

/** Unlike a lost connection, these do not pass. */
const TLS_FAULT = /^ERR_(SSL|TLS)|CERT|SIGNATURE/;

export interface CallOptions {
  /** How long the broker may hold this request on purpose, on top of the timeout. */
  heldMs?: number;
  /** The first version that has a field on which the caller depends. */
  minVersion?: number;
}

/** A connection that has agreed on versions. A request that is not answered in time closes it. */
export class Connection {
  readonly address: Address;
  readonly #client: Client;
  readonly #settings: ConnectionConfig;
  readonly #clock: Clock;
  readonly #served = new Map<number, Range>();
  #authenticationDueMs = -Infinity;
  #loggingIn: Promise<void> | undefined;
  /** A broker that enforces a quota reads nothing for the time that its last response named. */
  #throttledMs = 0;

  private constructor(address: Address, client: Client, settings: ConnectionConfig, clock: Clock) {
    this.address = address;
    this.#client = client;
    this.#settings = settings;
    this.#clock = clock;
  }

  static async open(address: Address, settings: ConnectionConfig, clock: Clock): Promise<Connection> {
    const client = await reach(address, settings, clock);
    const connection = new Connection(address, client, settings, clock);
    try {
      // Every broker takes version 0, so no second try is needed.
      const response = await connection.#timed(ApiVersions, client.send(ApiVersions, 0, {}));
      for (const { apiKey, minVersion, maxVersion } of accepted('agree on versions', response).apiKeys) {
        connection.#served.set(apiKey, [minVersion, maxVersion]);
      }
      await connection.#authenticated();
      return connection;
    } catch (error) {
      client.close();
      throw error;
    }
  }

  get isClosed(): boolean {
    return this.#client.isClosed;
  }

  /** The highest version that both sides speak, or -1. */
  versionOf(api: Api): number {
    if (api.isOwn) return api.maxVersion;
    const [ourMin, ourMax] = SHAPES[api.name] ?? [api.minVersion, api.maxVersion];
    const [theirMin, theirMax] = this.#served.get(api.key) ?? [0, -1];
    const version = Math.min(ourMax, theirMax);
    return version >= Math.max(ourMin, theirMin) ? version : -1;
  }

  async call<A extends Api>(api: A, body: RequestBodyOf<A>, options: CallOptions = {}): Promise<ResponseBodyOf<A>> {
    const version = this.#require(api, options.minVersion);
    if (this.#settings.security.login) await this.#authenticated();
    const response = await this.#timed(api, this.#client.send(api, version, body), options.heldMs);
    this.#throttledMs = Math.max(0, (response as { throttleTimeMs?: number }).throttleTimeMs ?? 0);
    return response;
  }

  /** Sends a request that gets no response, and resolves once the broker has read it. */
  async post<A extends Api>(api: A, body: RequestBodyOf<A>): Promise<void> {
    if (this.#settings.security.login) await this.#authenticated();
    this.#client.post(api, this.#require(api), body);
    await this.#timed(api, this.#client.send(ApiVersions, 0, {}));
  }

  close(): void {
    this.#client.close();
  }

  /** Callers all wait for the same login, and go on in the order in which they came. */
  #authenticated(): Promise<void> | undefined {
    const { login } = this.#settings.security;
    const startMs = this.#clock.monotonicMs();
    if (login && startMs >= this.#authenticationDueMs) {
      this.#authenticationDueMs = Infinity;
      this.#loggingIn = this.#timed(SaslHandshake, authenticate(this.#client, login)).then(
        ({ lifetimeMs }) => {
          this.#authenticationDueMs = startMs + lifetimeMs * RENEWAL_SHARE;
        },
        (error: unknown) => {
          this.close();
          throw error;
        },
      );
    }
    return this.#loggingIn;
  }

  #require(api: Api, minVersion = 0): number {
    const version = this.versionOf(api);
    if (version >= minVersion) return version;
    const lack =
      version < 0 ? `does not serve ${api.name} requests` : `serves ${api.name} only up to version ${version}`;
    throw new KlammError(
      'KLAMM_UNSUPPORTED',
      `The broker at ${addressText(this.address)} ${lack}, so it cannot do this.`,
    );
  }

  #timed<T>(api: Api, response: Promise<T>, heldMs = 0): Promise<T> {
    const limitMs = this.#settings.requestTimeoutMs + heldMs + this.#throttledMs;
    return within(response, limitMs, this.#clock, () => {
      this.close();
      const message = `${addressText(this.address)} did not answer ${api.name} within ${limitMs} ms.`;
      return new KlammError('KLAMM_TIMED_OUT', `${message} Check the broker, or raise request.timeout.ms.`);
    });
  }
}

function within<T>(work: Promise<T>, limitMs: number, clock: Clock, giveUp: () => Error): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = clock.after(limitMs, () => reject(giveUp()));
    work.then(resolve, reject).finally(() => timer.cancel());
  });
}

async function reach(address: Address, settings: ConnectionConfig, clock: Clock): Promise<Client> {
  const connecting = connect(address, {
    clientId: settings.clientId,
    dial: (to, events) => dial(to, events, settings.security.tls),
  });
  try {
    return await within(connecting, settings.connectTimeoutMs, clock, () => {
      connecting.then((late) => late.close()).catch(() => {});
      return new Error(`it did not respond within ${settings.connectTimeoutMs} ms`);
    });
  } catch (cause) {
    if (cause instanceof KlammError) throw cause;
    if (settings.security.tls && TLS_FAULT.test(codeOf(cause) ?? '')) {
      const fault = Object(cause).reason ?? messageOf(cause);
      const advice = 'Check security.protocol, the host name and ssl.truststore.location.';
      throw new KlammError('KLAMM_TLS_FAILED', `TLS with ${addressText(address)} has failed: ${fault}. ${advice}`, {
        cause,
      });
    }
    const reason = CAUSES[codeOf(cause) ?? ''] ?? (messageOf(cause) || codeOf(cause));
    throw new KlammError('KLAMM_UNREACHABLE', `Cannot connect to ${addressText(address)}: ${reason}.`, { cause });
  }
}
