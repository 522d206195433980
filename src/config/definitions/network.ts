import {
  ANY_ITEMS,
  atLeast,
  between,
  type ConfigRow,
  invalidValue,
  type Rule,
  requirement,
  splitList,
} from '../definition.ts';
import { MAX_PORT } from '../hosts.ts';

const OVERRIDE = /^(?:(\d+(?:\.\d+){3})|\[?([\da-f]*:[\da-f:]*)\]?):(\d{1,9})$/i;

/** Returns undefined if an entry is not `address:count`. */
export function parseOverrides(text: string): Map<string, number> | undefined {
  const overrides = new Map<string, number>();
  for (const entry of splitList(text)) {
    const [, v4, v6, count] = OVERRIDE.exec(entry) ?? [];
    if (count === undefined || (v6 && !URL.canParse(`http://[${v6}]`))) return undefined;
    // A URL spells an IPv6 address as sockets do.
    overrides.set(v4 ?? new URL(`http://[${v6}]`).hostname.slice(1, -1), Number(count));
  }
  return overrides;
}

const OVERRIDES: Rule = {
  allows: 'address:count pairs',
  rejection: (name, value) =>
    parseOverrides(String(value))
      ? undefined
      : `${name} takes IP addresses with counts, such as 127.0.0.1:200,[::1]:200`,
};
const BYTES_OR_NONE = requirement(
  '1048576 or more, or -1',
  'at least 1048576, or -1',
  (value) => value === -1 || value >= 2 ** 20,
);

// biome-ignore format: a table
export const LIMIT_CONFIGS = [
  ['max.connections', 'int', '20000', atLeast(0), 'both',
    'The most connections at a time. Half of the limit on open files, less 64, counts if that is lower.'],
  ['max.connections.per.ip', 'int', '10000', atLeast(0), 'both',
    'The most connections from one address.'],
  ['max.connections.per.ip.overrides', 'string', '', OVERRIDES, 'both',
    'Other limits for some addresses.'],
  ['queued.max.request.bytes', 'long', '134217728', BYTES_OR_NONE, 'nowhere',
    'The memory for half-received requests and unsent responses. Beyond it, the connection that has stalled longest is closed.'],
  ['klamm.partial.request.timeout.ms', 'int', '60000', atLeast(1), 'nowhere',
    'A connection that takes longer than this to send one request is closed.'],
  ['klamm.max.partitions', 'int', '200000', atLeast(1), 'both',
    'Clients cannot create partitions beyond this many.'],
  ['quota.window.num', 'int', '11', between(2, 1000), 'nowhere',
    'Over how many windows the rates of quotas are measured.'],
  ['quota.window.size.seconds', 'int', '1', atLeast(1), 'nowhere',
    'The length of each window of quota.window.num.'],
  ['controller.quota.window.num', 'int', '11', atLeast(1), 'nowhere',
    "A client may spend this many windows' worth of its controller_mutation_rate at once."],
  ['controller.quota.window.size.seconds', 'int', '1', atLeast(1), 'nowhere',
    'The length of each window of controller.quota.window.num.'],
] as const satisfies readonly ConfigRow[];

/** Parses `host:port`, where an IPv6 host is in brackets. */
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

const REGISTRY_URLS: Rule = {
  allows: 'http or https URLs',
  rejection(name, value) {
    const urls = String(value).split(/,(?=\s*https?:)/i);
    const isValid = value === '' || urls.every((url) => /^\s*https?:\/\//i.test(url) && URL.canParse(url));
    return isValid ? undefined : invalidValue(name, '[hidden]', 'Give a URL such as http://registry:8081');
  },
};

// biome-ignore format: a table
export const HTTP_CONFIGS = [
  ['klamm.http.listener', 'string', '127.0.0.1:9292', ADDRESS, 'nowhere',
    'Where metrics, health and reports are served. If it is not set and the default port is taken, a free one is used.'],
  ['klamm.http.tls.enable', 'boolean', 'false', null, 'nowhere',
    'Whether klamm.http.listener serves HTTPS, with the ssl configs of a listener named HTTP.'],
  ['klamm.http.allowed.hosts', 'list', '', ANY_ITEMS, 'nowhere',
    "Names by which HTTP clients may call this machine, besides localhost, its own name and its listeners' hosts."],
  ['klamm.console.schema.registry.url', 'password', null, REGISTRY_URLS, 'nowhere',
    'The schema registry by which the console decodes Avro, Protobuf and JSON Schema. It may hold user:password@.'],
] as const satisfies readonly ConfigRow[];
