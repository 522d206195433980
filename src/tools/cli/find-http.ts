// Finds a broker's HTTP address, which may be a free port that it fell back to.
import { hostname, networkInterfaces } from 'node:os';
import { parseHttpAddress } from '../../config/definitions/http.ts';
import { isLoopback, isWildcard } from '../../config/hosts.ts';
import { HTTP_LISTENER, HTTP_TLS } from '../../http/listener.ts';
import type { BrokerIdentity } from '../../http/status-routes.ts';
import { ResourceType } from '../../metadata/config-records.ts';
import type { OutboundConnection } from '../../network/outbound-connection.ts';
import { isSameFile, readUserFile } from '../../platform/disk/user-file.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeConfigs } from '../../protocol/messages/describe-configs.ts';
import { Metadata } from '../../protocol/messages/metadata.ts';
import { callForJson, type HttpTarget } from './http-client.ts';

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
  // No request asks a broker for its id. It describes only itself, and names itself when it is asked for another.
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

/** The Klamm that is running on a log directory. Undefined if there is none, or it cannot be reached. */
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
