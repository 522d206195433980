// Calls a running broker over HTTP, and finds that address, which may be a free port that the broker fell back to.
import { type IncomingMessage, request } from 'node:http';
import { hostname, networkInterfaces } from 'node:os';
import { text } from 'node:stream/consumers';
import { parseHttpAddress } from '../../config/definitions/network.ts';
import { addressText, isLoopback, isWildcard } from '../../config/hosts.ts';
import { HTTP_LISTENER, HTTP_TLS } from '../../http/listener.ts';
import { parseObject } from '../../http/route.ts';
import type { BrokerIdentity } from '../../http/routes.ts';
import { ResourceType } from '../../metadata/records.ts';
import type { OutboundConnection } from '../../network/outbound-connection.ts';
import { isSameFile, readUserFile } from '../../platform/disk/user-file.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { Address, DialTls } from '../../platform/net/network.ts';
import { connectSecurely } from '../../platform/net/tls.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeConfigs } from '../../protocol/messages/describe-configs.ts';
import { Metadata } from '../../protocol/messages/metadata.ts';
import { credentialsOf } from '../../security/client-security.ts';
import { tokenFor } from '../../security/oauth/login.ts';
import { clientTlsOf } from '../../security/tls/client.ts';
import { propertiesOf, withCluster } from './connect.ts';
import type { ConnectFlags } from './flags.ts';

const DEFAULT_TIMEOUT_MS = 60_000;

export interface HttpTarget extends Address {
  /** If this id is given, another cluster's broker rejects the call. */
  readonly clusterId?: string | undefined;
  readonly tls?: DialTls | undefined;
  readonly credentials?: { readonly user: string; readonly password: string } | undefined;
  /** Gives a token for each call, since a command may outlast one. */
  readonly token?: (() => Promise<string>) | undefined;
}

export interface CallOptions {
  readonly query?: Readonly<Record<string, string | readonly string[] | undefined>>;
  /** A body makes the call a POST. */
  readonly body?: object;
  /** The call fails after this long a silence. 0 means no limit. */
  readonly timeoutMs?: number;
}

export function searchParamsOf(query: NonNullable<CallOptions['query']>): URLSearchParams {
  return new URLSearchParams(
    Object.entries(query).flatMap(([name, values = []]) =>
      [values].flat().map((value): [string, string] => [name, value]),
    ),
  );
}

async function send(target: HttpTarget, path: string, options: CallOptions): Promise<IncomingMessage> {
  const { query = {}, body, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  const search = searchParamsOf(query).toString();
  const { tls, credentials, clusterId } = target;
  const token = await target.token?.();
  return new Promise((resolve, reject) => {
    const call = request({
      host: target.host,
      port: target.port,
      path: search ? `${path}?${search}` : path,
      method: body ? 'POST' : 'GET',
      headers: {
        ...(clusterId && { 'klamm-cluster-id': clusterId }),
        ...(token && { authorization: `Bearer ${token}` }),
      },
      auth: credentials && `${credentials.user}:${credentials.password}`,
      ...(tls ? { createConnection: () => connectSecurely(target, tls).setTimeout(timeoutMs) } : { agent: false }),
      timeout: timeoutMs,
    });
    call.on('response', resolve).on('error', reject);
    call.on('timeout', () => call.destroy(new Error(`no response for ${timeoutMs} ms`)));
    call.end(body && JSON.stringify(body));
  });
}

function notKlamm(target: HttpTarget): KlammError {
  return new KlammError('KLAMM_NO_HTTP', `What responds at ${addressText(target)} is not Klamm. Check the address.`);
}

/** Gives the response's text. A rejection is thrown as the broker's own `KlammError`. */
export async function callForText(target: HttpTarget, path: string, options: CallOptions = {}): Promise<string> {
  const { status, content } = await send(target, path, options)
    .then(async (response) => ({ status: response.statusCode, content: await text(response) }))
    .catch((cause) => {
      const message = `No response from the broker's HTTP side at ${addressText(target)} (${messageOf(cause)}). Check that it runs, and its klamm.http.listener.`;
      throw new KlammError('KLAMM_NO_HTTP', message, { cause });
    });
  if (status === 200) return content;
  const { code, message } = Object(parseObject(content)?.error);
  throw /^KLAMM_\w+$/.test(code) ? new KlammError(code, String(message)) : notKlamm(target);
}

export async function callForJson<T>(target: HttpTarget, path: string, options: CallOptions = {}): Promise<T> {
  const content = await callForText(target, path, options);
  try {
    return JSON.parse(content);
  } catch {
    throw notKlamm(target);
  }
}

const MAX_LOCK_BYTES = 300;
const IDENTITY_TIMEOUT_MS = 10_000;

function isThisMachine(host: string): boolean {
  const addresses = Object.values(networkInterfaces()).flatMap((each = []) => each.map(({ address }) => address));
  return isLoopback(host) || host === hostname() || addresses.includes(host);
}

/** Asks the broker that `client` is connected to, at `dialedHost`. Throws `KLAMM_NO_HTTP` for Apache Kafka. */
export async function findByClient(
  client: Pick<OutboundConnection, 'send'>,
  dialedHost: string,
): Promise<HttpTarget & { usesTls: boolean }> {
  const { clusterId, controllerId } = await client.send(Metadata, 4, { topics: [] });
  const describe = async (resourceName: string) => {
    const resource = { resourceType: ResourceType.broker, resourceName, configurationKeys: [HTTP_LISTENER, HTTP_TLS] };
    return (await client.send(DescribeConfigs, 1, { resources: [resource] })).results[0];
  };
  // No request asks a broker for its id. A broker describes only itself, and names its id when asked for another.
  const guessed = await describe(String(controllerId));
  const [, ownId] = /^Unexpected broker id, expected (\d+)/.exec(guessed?.errorMessage ?? '') ?? [];
  const result = ownId === undefined ? guessed : await describe(ownId);
  if (result?.errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED) {
    throw new KlammError('KLAMM_FORBIDDEN', "Finding the broker's HTTP address needs DescribeConfigs on the cluster.");
  }
  const configOf = (name: string) => result?.configs.find((config) => config.name === name)?.value;
  const value = configOf(HTTP_LISTENER);
  const rejection = (message: string): KlammError => new KlammError('KLAMM_NO_HTTP', message);
  if (!value) throw rejection('This needs a Klamm broker, and that one is not.');
  const bound = parseHttpAddress(value);
  if (!bound) throw rejection(`That broker has ${HTTP_LISTENER}=off. Start it without that config.`);
  if (isLoopback(bound.host) && !isThisMachine(dialedHost)) {
    throw rejection(`That broker serves HTTP only on its own ${value}. Run this there, or change ${HTTP_LISTENER}.`);
  }
  const host = isLoopback(bound.host) ? bound.host : dialedHost;
  return { host, port: bound.port, clusterId: clusterId ?? undefined, usesTls: configOf(HTTP_TLS) === 'true' };
}

/** Finds the Klamm that is running on a log directory, if there is one and it can be reached. */
export async function findByDirectory(
  directory: string,
): Promise<(HttpTarget & { bootstrapServer: string | undefined }) | undefined> {
  try {
    const bound = parseHttpAddress(readUserFile(`${directory}/.lock`, MAX_LOCK_BYTES).toString().trim());
    if (!bound) return undefined;
    const address = { host: isWildcard(bound.host) ? '127.0.0.1' : bound.host, port: bound.port };
    // The file may be a crash's leftover, or part of a copy from anywhere.
    if (!isThisMachine(address.host)) return undefined;
    const identity = await callForJson<BrokerIdentity>(address, '/api/broker', { timeoutMs: IDENTITY_TIMEOUT_MS });
    const isOurs = identity.directories?.some((path) => isSameFile(path, directory));
    return isOurs
      ? { ...address, clusterId: identity.clusterId, bootstrapServer: identity.bootstrapServer }
      : undefined;
  } catch (error) {
    if (codeOf(error)) return undefined;
    throw error;
  }
}

/** Finds the HTTP listener of the broker with this id, or else of the one that --bootstrap-server names, with the same user and the same TLS stores. */
export function findBrokerHttp(flags: ConnectFlags, brokerId?: number): Promise<HttpTarget> {
  const properties = propertiesOf(flags);
  const given = { get: (name: string) => properties.text(name) };
  const [credentials, tls] = [credentialsOf(given), clientTlsOf(given)];
  return withCluster(properties, async (cluster) => {
    const find = (connection: OutboundConnection) =>
      findByClient({ send: (api, _version, body) => connection.call(api, body) }, connection.address.host);
    if (brokerId !== undefined) await cluster.describe([]);
    const { usesTls, ...target } = await (brokerId === undefined
      ? cluster.onAny(find)
      : cluster.onBroker(brokerId, find));
    const { security } = cluster.config;
    const { sasl } = security;
    const token = sasl?.mechanism === 'OAUTHBEARER' ? () => tokenFor(sasl) : undefined;
    const isGuarded = security.tls !== undefined || sasl?.mechanism.startsWith('SCRAM');
    if ((credentials || token) && isGuarded && !usesTls && !isLoopback(target.host)) {
      const advice = "Set klamm.http.tls.enable=true on the broker, or run this on the broker's machine.";
      throw new KlammError(
        'KLAMM_INSECURE',
        `This would send the ${token ? 'token' : 'password'} in the clear, over HTTP. ${advice}`,
      );
    }
    return { ...target, credentials, token, tls: usesTls ? tls : undefined };
  });
}

/** `hint` says what to do instead if the broker is not Klamm, or is out of reach. */
export async function findKlamm(flags: ConnectFlags, hint: string): Promise<HttpTarget> {
  try {
    return await findBrokerHttp(flags);
  } catch (error) {
    if (!(error instanceof KlammError) || !['KLAMM_NO_HTTP', 'KLAMM_UNREACHABLE'].includes(error.code)) throw error;
    throw new KlammError(error.code, `${error.message} ${hint}`, { cause: error });
  }
}
