// Klamm speaks gRPC to etcd, because etcd's HTTP gateway cannot take the user from a client certificate. No call is
// retried here, since only the metadata log can settle a write that timed out.
import type * as Grpc from '@grpc/grpc-js';
import type * as Protobuf from 'protobufjs';
import { messageOf } from '../../platform/errors.ts';
import { loadPackage } from '../../platform/lazy.ts';
import { nodeTls } from '../../platform/net/tls.ts';

// The methods and fields of etcd's v3 API that Klamm uses. Protocol Buffers skips the fields that are not named here.

const { root } = loadPackage<typeof Protobuf>('protobufjs').parse(`
  syntax = "proto3";
  service Auth { rpc Authenticate(User) returns (Token); }
  service KV {
    rpc Txn(TxnRequest) returns (TxnResponse);
    rpc Compact(CompactionRequest) returns (Empty);
  }
  service Lease {
    rpc LeaseGrant(LeaseGrantRequest) returns (LeaseResponse);
    rpc LeaseRevoke(LeaseId) returns (Empty);
    rpc LeaseKeepAlive(stream LeaseId) returns (stream LeaseResponse);
  }
  service Maintenance { rpc Status(Empty) returns (StatusResponse); }
  service Watch { rpc Watch(stream WatchRequest) returns (stream WatchResponse); }

  message Empty {}
  message User { string name = 1; string password = 2; }
  message Token { string token = 2; }
  message KeyRange { bytes key = 1; bytes rangeEnd = 2; }
  message RangeRequest { bytes key = 1; bytes rangeEnd = 2; int64 limit = 3; }
  message PutRequest { bytes key = 1; bytes value = 2; int64 lease = 3; }
  message RequestOp { oneof request { RangeRequest range = 1; PutRequest put = 2; KeyRange deleteRange = 3; } }
  enum CompareTarget { VERSION = 0; CREATE = 1; VALUE = 3; }
  // Field 1 is the operator, whose default is equality.
  message Compare { CompareTarget target = 2; bytes key = 3; oneof operand { int64 createRevision = 5; bytes value = 7; } }
  message TxnRequest { repeated Compare compare = 1; repeated RequestOp success = 2; }
  message KeyValue { bytes key = 1; int64 createRevision = 2; bytes value = 5; }
  message RangeResponse { repeated KeyValue kvs = 2; }
  message ResponseOp { RangeResponse range = 1; }
  message ResponseHeader { int64 revision = 3; }
  message TxnResponse { ResponseHeader header = 1; bool succeeded = 2; repeated ResponseOp responses = 3; }
  message CompactionRequest { int64 revision = 1; }
  message LeaseGrantRequest { int64 ttl = 1; }
  message LeaseId { int64 id = 1; }
  message LeaseResponse { int64 id = 2; int64 ttl = 3; }
  message StatusResponse { int64 dbSizeInUse = 9; int64 dbSizeQuota = 12; }
  message WatchRequest { KeyRange create = 1; }
  message WatchResponse { bool canceled = 4; }
`);

/** By method. An int64 arrives as a decimal string, since a lease's id does not fit in a number. */
export interface Responses {
  'Auth/Authenticate': { token: string };
  'KV/Txn': {
    header: { revision: string };
    succeeded: boolean;
    responses: { range: { kvs: { key: Buffer; createRevision: string; value: Buffer }[] } | null }[];
  };
  'KV/Compact': object;
  'Lease/LeaseGrant': { id: string };
  'Lease/LeaseRevoke': object;
  'Lease/LeaseKeepAlive': { ttl: string };
  'Maintenance/Status': { dbSizeInUse: string; dbSizeQuota: string };
  'Watch/Watch': { canceled: boolean };
}

type Method = keyof Responses;

/** The first three arguments of a gRPC call. */
function definitionOf<M extends Method>(
  method: M,
): [path: string, encode: (request: object) => Buffer, decode: (bytes: Buffer) => Responses[M]] {
  const { requestType, responseType } = root.lookup(method.split('/')) as Protobuf.Method;
  const [request, response] = [root.lookupType(requestType), root.lookupType(responseType)];
  return [
    `/etcdserverpb.${method}`,
    (fields) => request.encode(request.fromObject(fields)).finish() as Buffer,
    (bytes) => response.toObject(response.decode(bytes), { longs: String, defaults: true }) as Responses[M],
  ];
}

const { Client, credentials, Metadata } = loadPackage<typeof Grpc>('@grpc/grpc-js');

export interface Access {
  readonly tls: Record<'rootCertificate' | 'certChain' | 'privateKey', Buffer | undefined> | undefined;
  readonly user: { name: string; password: string } | undefined;
}

const CALL_TIMEOUT_MS = 10_000;
/** Heartbeats wait for authentication, so a silent member must not use up a whole session. */
const AUTHENTICATION_TIMEOUT_MS = 3000;
const AUTHENTICATION_OFF = /authentication is not enabled/;
/** Without a token, etcd takes the common name in a client's certificate for the user. */
const NEEDS_USER = /user name is empty|permission denied/;
const GRPC_OPTIONS: Grpc.ChannelOptions = {
  // A shared pool would remember its failures, and back off for minutes.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.max_receive_message_length': -1,
  'grpc.enable_http_proxy': 0,
  'grpc.service_config_disable_resolution': 1,
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
};

function securityOf(endpoint: string, tls: Access['tls']): [Grpc.ChannelCredentials, Grpc.ChannelOptions] {
  if (!tls) return [credentials.createInsecure(), GRPC_OPTIONS];
  const host = new URL(endpoint).hostname.replace(/^\[|\]$/g, '');
  const secured = credentials.createSsl(tls.rootCertificate, tls.privateKey, tls.certChain, {
    checkServerIdentity: (_, certificate) => nodeTls().checkServerIdentity(host, certificate),
  });
  // gRPC would send an IP address as the server's name, which Node rejects from version 25 on.
  const name = /^[\d.]+$|:/.test(host) && { 'grpc.ssl_target_name_override': 'etcd.invalid' };
  return [secured, { ...GRPC_OPTIONS, ...name }];
}

function metadataOf(token: string | undefined): Grpc.Metadata {
  const metadata = new Metadata();
  if (token) metadata.set('token', token);
  // With this header, a member that is cut off from the others rejects calls at once and ends its watches.
  metadata.set('hasleader', 'true');
  return metadata;
}

/** A connection to one member of etcd. After a failure its owner closes it, and opens one to the next member. */
export class Connection {
  readonly endpoint: string;
  readonly #access: Access;
  /** Each service has its own socket, so that a large read does not hold up the renewal of a lease. */
  readonly #clients = new Map<string, Grpc.Client>();
  readonly #calls = new Set<{ cancel(): void }>();
  #token: Promise<string | undefined> | undefined;
  #isClosed = false;

  constructor(endpoint: string, access: Access) {
    this.endpoint = endpoint;
    this.#access = access;
  }

  call<M extends Method>(method: M, request: object): Promise<Responses[M]> {
    return this.#withToken((token) => this.#unary(method, request, CALL_TIMEOUT_MS, token));
  }

  /** Sends one request on a stream, and passes on the responses until `onResponse` returns a result. */
  stream<M extends Method, Result>(
    method: M,
    request: object,
    timeoutMs: number,
    onResponse: (response: Responses[M]) => Result | undefined,
  ): Promise<Result> {
    return this.#withToken((token) => {
      const options = { deadline: Date.now() + timeoutMs };
      const stream = this.#clientFor(method).makeBidiStreamRequest(...definitionOf(method), metadataOf(token), options);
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
    });
  }

  /** Whether a user is configured, although etcd has authentication off. */
  isUserUnused(): Promise<boolean> {
    return this.#withToken(async (token) => this.#access.user !== undefined && token === undefined);
  }

  close(): void {
    this.#isClosed = true;
    for (const call of this.#calls) call.cancel();
    for (const client of this.#clients.values()) client.close();
  }

  /** etcd has done nothing of what it rejects for lack of a user, so the work can be tried again with a token. */
  async #withToken<T>(work: (token: string | undefined) => Promise<T>): Promise<T> {
    this.#token ??= this.#authenticate();
    const used = this.#token;
    const token = await used;
    try {
      return await work(token);
    } catch (error) {
      if (token !== undefined || !this.#access.user || !NEEDS_USER.test(messageOf(error))) throw error;
      if (this.#token === used) this.#token = this.#authenticate();
      return work(await this.#token);
    }
  }

  /** There is no token without a user, or while etcd has authentication off. */
  async #authenticate(): Promise<string | undefined> {
    const { user } = this.#access;
    try {
      return user && (await this.#unary('Auth/Authenticate', user, AUTHENTICATION_TIMEOUT_MS)).token;
    } catch (error) {
      if (!AUTHENTICATION_OFF.test(messageOf(error))) throw error;
      return undefined;
    }
  }

  #unary<M extends Method>(method: M, request: object, timeoutMs: number, token?: string): Promise<Responses[M]> {
    return new Promise((resolve, reject) => {
      const call = this.#clientFor(method).makeUnaryRequest(
        ...definitionOf(method),
        request,
        metadataOf(token),
        { deadline: Date.now() + timeoutMs },
        (error, response) => {
          this.#calls.delete(call);
          if (response) resolve(response);
          else reject(error);
        },
      );
      this.#calls.add(call);
    });
  }

  #clientFor(method: Method): Grpc.Client {
    if (this.#isClosed) throw new Error('the connection is closed');
    const service = method.slice(0, method.indexOf('/'));
    const client =
      this.#clients.get(service) ??
      new Client(this.endpoint.replace(/^https?:\/\//, ''), ...securityOf(this.endpoint, this.#access.tls));
    this.#clients.set(service, client);
    return client;
  }
}
