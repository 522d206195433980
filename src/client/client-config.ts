import { DEFAULT_SERVER, MAX_PORT } from '../config/hosts.ts';
import { plainValue } from '../config/typed-values.ts';
import { KlammError } from '../platform/errors.ts';
import type { Address } from '../platform/net/network.ts';
import { clientSecurityOf } from '../security/client-security.ts';

export const MAX_INT32 = 2 ** 31 - 1;

/** Holds properties as text, and remembers which were read, so that the unused ones can be reported. */
export class Properties {
  readonly #values: Map<string, string>;
  readonly #asked = new Set<string>();

  /** If a name is repeated, its last value counts. */
  constructor(entries: Iterable<readonly [string, string]> = []) {
    this.#values = new Map(entries);
  }

  text(name: string): string | undefined {
    this.#asked.add(name);
    return this.#values.get(name);
  }

  whole(name: string, fallback: number, min = 0, max: number = MAX_INT32): number {
    const text = this.text(name)?.trim();
    if (text === undefined) return fallback;
    const plain = plainValue(name, text);
    if (/^-?\d+$/.test(plain) && Number(plain) >= min && Number(plain) <= max) return Number(plain);
    throw badProperty(name, text, `a whole number from ${min} to ${max}`);
  }

  choice<const T extends string>(name: string, choices: readonly T[], fallback: T): T {
    const text = this.text(name)?.trim();
    const choice = text === undefined ? fallback : choices.find((each) => each.toLowerCase() === text.toLowerCase());
    if (choice === undefined) throw badProperty(name, text ?? '', `one of ${choices.join(', ')}`);
    return choice;
  }

  flag(name: string, fallback: boolean): boolean {
    return this.choice(name, ['true', 'false'], `${fallback}`) === 'true';
  }

  unused(): string[] {
    return [...this.#values.keys()].filter((name) => !this.#asked.has(name));
  }
}

function badProperty(name: string, text: string, allowed: string): KlammError {
  return new KlammError('KLAMM_BAD_SETTING', `${name} is "${text}". Make it ${allowed}.`);
}

export type ClientConfig = ReturnType<typeof readClientConfig>;

function parseServer(text: string): Address {
  const [, bracketed, bare, port] = /^(?:\w+:\/\/)?(?:\[([\w:.%]+)\]|([\w.-]+)):(\d+)$/.exec(text.trim()) ?? [];
  const host = bracketed ?? bare;
  if (host && Number(port) >= 1 && Number(port) <= MAX_PORT) return { host, port: Number(port) };
  throw new KlammError('KLAMM_BAD_VALUE', `"${text}" is not a broker's address. Write it like ${DEFAULT_SERVER}.`);
}

/** Reads the properties of Kafka's Java clients, and applies their defaults. */
export function readClientConfig(properties: Properties) {
  const requestTimeoutMs = properties.whole('request.timeout.ms', 30_000, 1);
  const apiTimeoutMs = properties.whole('default.api.timeout.ms', Math.max(60_000, requestTimeoutMs), 1);
  const retryBackoffMs = properties.whole('retry.backoff.ms', 20);
  return {
    servers: (properties.text('bootstrap.servers') ?? DEFAULT_SERVER).split(',').map(parseServer),
    clientId: properties.text('client.id') ?? 'klamm',
    connectTimeoutMs: Math.min(properties.whole('socket.connection.setup.timeout.ms', 10_000, 1), apiTimeoutMs),
    requestTimeoutMs: Math.min(requestTimeoutMs, apiTimeoutMs),
    security: clientSecurityOf({ get: (name) => properties.text(name) }),
    /** How long one call goes on retrying. */
    apiTimeoutMs,
    retryBackoffMs,
    retryBackoffMaxMs: properties.whole('retry.backoff.max.ms', Math.max(1000, retryBackoffMs)),
  };
}
