// The only file that loads `etcd3`, which takes a third of a second. Its pool supplies the gRPC clients. Its retries
// and circuit breakers are left out: a write that timed out is the journal's to settle, and a breaker outlasts a lease.
import { Channel, type ChannelOptions, type ClientOptions, credentials } from '@grpc/grpc-js';
import { ConnectionPool } from 'etcd3/lib/connection-pool.js';
import type { IDuplexStream } from 'etcd3/lib/rpc.js';
import { nodeTls } from '../../platform/sockets/tls.ts';

type Service = 'KV' | 'Lease' | 'Watch' | 'Auth';
type Options = ConstructorParameters<typeof ConnectionPool>[0];
type Method = (...parameters: unknown[]) => unknown;

export interface Access {
  readonly tls: Record<'rootCertificate' | 'certChain' | 'privateKey', Buffer | undefined> | undefined;
  readonly login: { name: string; password: string } | undefined;
}

/** Heartbeats wait for it, so a silent member must not take a whole session. */
const LOGIN_TIMEOUT_MS = 3000;
const GRPC_OPTIONS = {
  // A shared pool would remember its failures, and back off for minutes.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.max_receive_message_length': -1,
  'grpc.enable_http_proxy': 0,
  'grpc.service_config_disable_resolution': 1,
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
};

/** gRPC would send an IP address as the server's name, which Node refuses from version 25 on. */
function secureChannels(endpoint: string, tls: NonNullable<Access['tls']>): ClientOptions {
  const host = new URL(endpoint).hostname.replace(/^\[|\]$/g, '');
  const secured = credentials.createSsl(tls.rootCertificate, tls.privateKey, tls.certChain, {
    checkServerIdentity: (_, certificate) => nodeTls().checkServerIdentity(host, certificate),
  });
  const name: ChannelOptions = /^[\d.]+$|:/.test(host) ? { 'grpc.ssl_target_name_override': 'etcd.invalid' } : {};
  return { channelFactoryOverride: (address) => new Channel(address, secured, { ...GRPC_OPTIONS, ...name }) };
}

/** To one member of etcd. After a failure it is closed, and another takes its place. */
export class Connection {
  readonly endpoint: string;
  readonly #pool: ConnectionPool;
  readonly #login: Access['login'];
  readonly #calls = new Set<{ cancel(): void }>();
  #token: Promise<string> | undefined;

  constructor(endpoint: string, { tls, login }: Access) {
    this.endpoint = endpoint;
    this.#login = login;
    const faultHandling = { host: () => ({ execute: (call: () => unknown) => call() }) };
    const options = { hosts: endpoint, grpcOptions: tls ? secureChannels(endpoint, tls) : GRPC_OPTIONS, faultHandling };
    this.#pool = new ConnectionPool(options as unknown as Options);
  }

  async #begin(service: Service, method: string): Promise<(request: unknown[], rest: unknown[]) => unknown> {
    if (this.#login && service !== 'Auth') {
      this.#token ??= this.call<{ token: string }>('Auth', 'authenticate', this.#login, LOGIN_TIMEOUT_MS).then(
        ({ token }) => token,
      );
    }
    const token = service === 'Auth' ? undefined : await this.#token;
    const { client, metadata } = await this.#pool.withConnection(service, (parts) => parts);
    if (token) metadata.set('token', token);
    // A member that is cut off from the others then refuses at once, and ends its watches.
    metadata.set('hasleader', 'true');
    return (request, rest) => (client as unknown as Record<string, Method>)[method]?.(...request, metadata, ...rest);
  }

  async call<Response>(service: Service, method: string, request: object, timeoutMs: number): Promise<Response> {
    const start = await this.#begin(service, method);
    return new Promise((resolve, reject) => {
      const onAnswer = (error: Error | null, response: Response): void => {
        this.#calls.delete(call);
        if (error) reject(error);
        else resolve(response);
      };
      const call = start([request], [{ deadline: Date.now() + timeoutMs }, onAnswer]) as { cancel(): void };
      this.#calls.add(call);
    });
  }

  /** Sends one request on a stream, and passes on the answers until `onAnswer` returns a result. */
  async stream<Response, Result>(
    [service, method]: readonly [Service, string],
    request: object,
    timeoutMs: number,
    onAnswer: (response: Response) => Result | undefined,
  ): Promise<Result> {
    const start = await this.#begin(service, method);
    const stream = start([], [{ deadline: Date.now() + timeoutMs }]) as IDuplexStream<object, Response>;
    this.#calls.add(stream);
    return new Promise<Result>((resolve, reject) => {
      stream.on('error', reject);
      stream.on('end', () => reject(new Error('it ended the stream')));
      stream.on('data', (response) => {
        const result = onAnswer(response);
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
