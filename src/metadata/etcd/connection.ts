// The only file that loads `etcd3`, which takes a third of a second. Its pool supplies the gRPC clients. Its retries
// and circuit breakers are left out: a write that timed out is the metadata log's to settle, and a breaker outlasts a
// lease.
import { Channel, type ChannelOptions, type ClientOptions, credentials } from '@grpc/grpc-js';
import { ConnectionPool } from 'etcd3/lib/connection-pool.js';
import type { IDuplexStream } from 'etcd3/lib/rpc.js';
import { messageOf } from '../../platform/errors.ts';
import { nodeTls } from '../../platform/net/tls.ts';
import type { Usage } from '../../platform/stores/metadata-store.ts';

type Service = 'KV' | 'Lease' | 'Watch' | 'Auth' | 'Maintenance';
type Start = (request: unknown[], rest: unknown[]) => unknown;
type Options = ConstructorParameters<typeof ConnectionPool>[0];
type Method = (...parameters: unknown[]) => unknown;

export interface Access {
  readonly tls: Record<'rootCertificate' | 'certChain' | 'privateKey', Buffer | undefined> | undefined;
  readonly login: { name: string; password: string } | undefined;
}

/** Heartbeats wait for it, so a silent member must not take a whole session. */
const AUTHENTICATION_TIMEOUT_MS = 3000;
const AUTHENTICATION_OFF = /authentication is not enabled/;
/** Without a token, etcd takes the name in a client's certificate for the user. */
const NEEDS_USER = /user name is empty|permission denied/;
/** The numbers of `dbSizeInUse` and `dbSizeQuota` in etcd's StatusResponse. */
const [USED_FIELD, QUOTA_FIELD] = [9, 12];
const GRPC_OPTIONS = {
  // A shared pool would remember its failures, and back off for minutes.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.max_receive_message_length': -1,
  'grpc.enable_http_proxy': 0,
  'grpc.service_config_disable_resolution': 1,
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
};

/** gRPC would send an IP address as the server's name, which Node rejects from version 25 on. */
function secureChannels(endpoint: string, tls: NonNullable<Access['tls']>): ClientOptions {
  const host = new URL(endpoint).hostname.replace(/^\[|\]$/g, '');
  const secured = credentials.createSsl(tls.rootCertificate, tls.privateKey, tls.certChain, {
    checkServerIdentity: (_, certificate) => nodeTls().checkServerIdentity(host, certificate),
  });
  const name: ChannelOptions = /^[\d.]+$|:/.test(host) ? { 'grpc.ssl_target_name_override': 'etcd.invalid' } : {};
  return { channelFactoryOverride: (address) => new Channel(address, secured, { ...GRPC_OPTIONS, ...name }) };
}

/** The message has only varints, of wire type 0, and fields that begin with their length. */
function usageOf(status: Buffer): Usage | undefined {
  let at = 0;
  const varint = (): number => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = status.readUInt8(at++);
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
  };
  const fields = new Map<number, number>();
  while (at < status.length) {
    const [tag, value] = [varint(), varint()];
    if (tag % 8 === 0) fields.set(tag / 8, value);
    else at += value;
  }
  const [usedBytes = 0, quotaBytes = 0] = [fields.get(USED_FIELD), fields.get(QUOTA_FIELD)];
  return quotaBytes > 0 ? { usedBytes, quotaBytes } : undefined;
}

/** To one member of etcd. After a failure it is closed, and another takes its place. */
export class Connection {
  readonly endpoint: string;
  readonly #pool: ConnectionPool;
  readonly #login: Access['login'];
  readonly #calls = new Set<{ cancel(): void }>();
  #token: Promise<string | undefined> | undefined;

  constructor(endpoint: string, { tls, login }: Access) {
    this.endpoint = endpoint;
    this.#login = login;
    const faultHandling = { host: () => ({ execute: (call: () => unknown) => call() }) };
    const options = { hosts: endpoint, grpcOptions: tls ? secureChannels(endpoint, tls) : GRPC_OPTIONS, faultHandling };
    this.#pool = new ConnectionPool(options as unknown as Options);
  }

  /** Undefined without a user, and while etcd has authentication off. */
  async #authenticate(): Promise<string | undefined> {
    if (!this.#login) return undefined;
    try {
      const start = await this.#begin('Auth', 'authenticate', undefined);
      return (await this.#unary<{ token: string }>(start, [this.#login], AUTHENTICATION_TIMEOUT_MS)).token;
    } catch (error) {
      if (!AUTHENTICATION_OFF.test(messageOf(error))) throw error;
      return undefined;
    }
  }

  /** etcd has done nothing of what it rejects for lack of a user, so the work can be tried again with one. */
  async #withToken<T>(work: (token: string | undefined) => Promise<T>): Promise<T> {
    this.#token ??= this.#authenticate();
    const used = this.#token;
    const token = await used;
    try {
      return await work(token);
    } catch (error) {
      if (token !== undefined || !this.#login || !NEEDS_USER.test(messageOf(error))) throw error;
      if (this.#token === used) this.#token = this.#authenticate();
      return work(await this.#token);
    }
  }

  /** Whether there is a user, and etcd does not ask for one. */
  isLoginUnused(): Promise<boolean> {
    return this.#withToken(async (token) => this.#login !== undefined && token === undefined);
  }

  async #begin(service: Service, method: string, token: string | undefined): Promise<Start> {
    const { client, metadata } = await this.#pool.withConnection(service, (parts) => parts);
    if (token) metadata.set('token', token);
    // A member that is cut off from the others then rejects at once, and ends its watches.
    metadata.set('hasleader', 'true');
    return (request, rest) => (client as unknown as Record<string, Method>)[method]?.(...request, metadata, ...rest);
  }

  call<Response>(service: Service, method: string, request: object, timeoutMs: number): Promise<Response> {
    return this.#withToken(async (token) =>
      this.#unary(await this.#begin(service, method, token), [request], timeoutMs),
    );
  }

  /** The definitions of `etcd3` are older than the quota's field, so the response is read here. */
  usage(timeoutMs: number): Promise<Usage | undefined> {
    const request = ['/etcdserverpb.Maintenance/Status', () => Buffer.alloc(0), usageOf, {}];
    return this.#withToken(async (token) =>
      this.#unary(await this.#begin('Maintenance', 'makeUnaryRequest', token), request, timeoutMs),
    );
  }

  #unary<Response>(start: Start, request: unknown[], timeoutMs: number): Promise<Response> {
    return new Promise((resolve, reject) => {
      const onResponse = (error: Error | null, response: Response): void => {
        this.#calls.delete(call);
        if (error) reject(error);
        else resolve(response);
      };
      const call = start(request, [{ deadline: Date.now() + timeoutMs }, onResponse]) as { cancel(): void };
      this.#calls.add(call);
    });
  }

  /** Sends one request on a stream, and passes on the responses until `onResponse` returns a result. */
  stream<Response, Result>(
    [service, method]: readonly [Service, string],
    request: object,
    timeoutMs: number,
    onResponse: (response: Response) => Result | undefined,
  ): Promise<Result> {
    return this.#withToken(async (token) =>
      this.#stream(await this.#begin(service, method, token), request, timeoutMs, onResponse),
    );
  }

  #stream<Response, Result>(
    start: Start,
    request: object,
    timeoutMs: number,
    onResponse: (response: Response) => Result | undefined,
  ): Promise<Result> {
    const stream = start([], [{ deadline: Date.now() + timeoutMs }]) as IDuplexStream<object, Response>;
    this.#calls.add(stream);
    return new Promise<Result>((resolve, reject) => {
      stream.on('error', reject);
      stream.on('end', () => reject(new Error('it ended the stream')));
      stream.on('data', (response) => {
        const result = onResponse(response);
        if (result !== undefined) resolve(result);
      });
      stream.write(request);
    }).finally(() => {
      this.#calls.delete(stream);
      stream.cancel();
    });
  }

  close(): void {
    for (const call of this.#calls) call.cancel();
    this.#pool.close();
  }
}
