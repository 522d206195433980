import type { ConfigRow } from '../definition.ts';
import { MAX_PORT } from '../hosts.ts';
import { ANY_ITEMS } from '../rules.ts';

/** The host and port of `host:port`, where an IPv6 host is in brackets. */
export function parseHttpAddress(text: string): { host: string; port: number } | undefined {
  const [, bracketed, bare, port] = /^(?:\[([\da-f.:]+)\]|([\w.-]*)):(\d{1,5})$/i.exec(text) ?? [];
  return Number(port) <= MAX_PORT ? { host: bracketed ?? bare ?? '', port: Number(port) } : undefined;
}

const ADDRESS = {
  allows: 'host:port, or off',
  rejection: (name: string, value: unknown): string | undefined =>
    value === 'off' || parseHttpAddress(String(value))
      ? undefined
      : `${name} must be host:port, such as 127.0.0.1:9292, or off.`,
};

// biome-ignore format: a table
export const HTTP_CONFIGS = [
  ['klamm.http.listener', 'string', '127.0.0.1:9292', ADDRESS, 'nowhere',
    'Where metrics, health and reports are served. If it is not set and the default port is taken, a free one is used.'],
  ['klamm.http.tls.enable', 'boolean', 'false', null, 'nowhere',
    'Whether klamm.http.listener serves HTTPS, with the ssl configs of a listener named HTTP.'],
  ['klamm.http.allowed.hosts', 'list', '', ANY_ITEMS, 'nowhere',
    "Names by which HTTP clients may call this machine, besides localhost, its own name and its listeners' hosts."],
] as const satisfies readonly ConfigRow[];
