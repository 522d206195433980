import { DEFAULT_SERVER, MAX_PORT } from '../config/hosts.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import { type ClientSecurity, clientSecurityOf } from '../security/client-security.ts';
import type { Properties } from './properties.ts';

/** What one connection needs. */
export interface ConnectionConfig {
  clientId: string;
  connectTimeoutMs: number;
  requestTimeoutMs: number;
  security: ClientSecurity;
}

export interface ClientConfig extends ConnectionConfig {
  servers: readonly Address[];
  /** How long one call goes on trying. */
  apiTimeoutMs: number;
  retryBackoffMs: number;
  retryBackoffMaxMs: number;
}

function parseServer(text: string): Address {
  const [, bracketed, bare, port] = /^(?:\w+:\/\/)?(?:\[([\w:.%]+)\]|([\w.-]+)):(\d+)$/.exec(text.trim()) ?? [];
  const host = bracketed ?? bare;
  if (host && Number(port) >= 1 && Number(port) <= MAX_PORT) return { host, port: Number(port) };
  throw new KlammError('KLAMM_BAD_VALUE', `"${text}" is not a broker's address. Write it like ${DEFAULT_SERVER}.`);
}

/** From the properties of Kafka's Java clients, with their defaults. */
export function readClientConfig(properties: Properties): ClientConfig {
  const requestTimeoutMs = properties.whole('request.timeout.ms', 30_000, 1);
  const apiTimeoutMs = properties.whole('default.api.timeout.ms', Math.max(60_000, requestTimeoutMs), 1);
  const retryBackoffMs = properties.whole('retry.backoff.ms', 20);
  return {
    servers: (properties.text('bootstrap.servers') ?? DEFAULT_SERVER).split(',').map(parseServer),
    clientId: properties.text('client.id') ?? 'klamm',
    connectTimeoutMs: Math.min(properties.whole('socket.connection.setup.timeout.ms', 10_000, 1), apiTimeoutMs),
    requestTimeoutMs: Math.min(requestTimeoutMs, apiTimeoutMs),
    security: clientSecurityOf({ get: (name) => properties.text(name) }),
    apiTimeoutMs,
    retryBackoffMs,
    retryBackoffMaxMs: properties.whole('retry.backoff.max.ms', Math.max(1000, retryBackoffMs)),
  };
}
