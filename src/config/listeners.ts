import { ConfigError, splitList, toList } from './definition.ts';
import { MAX_PORT } from './hosts.ts';
import { brokerValue, type ConfigLayers } from './precedence.ts';
import { type ListenerSecurity, resolveListenerSecurity } from './security-config.ts';

interface Endpoint {
  readonly name: string;
  /** An empty host binds every interface. */
  readonly host: string;
  /** Port 0 binds a free port. */
  readonly port: number;
}

export interface Listener extends Endpoint, ListenerSecurity {
  /** An empty host advertises this machine's name. */
  readonly advertisedHost: string;
  /** Port 0 advertises the port that was bound. */
  readonly advertisedPort: number;
}

const ENDPOINT = /^([\w-]+):\/\/(?:\[([\w%.:-]*)\]|([\w%.:-]*)):(\d{1,5})$/;
export const PROTOCOLS = ['PLAINTEXT', 'SSL', 'SASL_PLAINTEXT', 'SASL_SSL'];
const PROTOCOL_MAP = 'listener.security.protocol.map';
const IPV4 = /^\d+(\.\d+){3}$/;
const ANY_ADDRESS = /^(0\.0\.0\.0|[0:]*:[0:]*)$/;

function parseEndpoint(configName: string, text: string): Endpoint {
  const [, name, bracketed, bare, port] = ENDPOINT.exec(text) ?? [];
  if (name === undefined || Number(port) > MAX_PORT) {
    const form = `NAME://host:port with a port up to ${MAX_PORT}, such as PLAINTEXT://localhost:9092`;
    throw new ConfigError(configName, `Each entry of ${configName} must be ${form}, and "${text}" is not.`);
  }
  return { name: name.toUpperCase(), host: bracketed ?? bare ?? '', port: Number(port) };
}

export function controllerNames(layers: ConfigLayers): string[] {
  return ['CONTROLLER', ...toList(brokerValue('controller.listener.names', layers)).map((name) => name.toUpperCase())];
}

/** Returns the entries of `listeners` or `advertised.listeners` that are not controller listeners. */
export function clientEndpoints(configName: 'listeners' | 'advertised.listeners', layers: ConfigLayers): Endpoint[] {
  const endpoints = toList(brokerValue(configName, layers)).map((text) => parseEndpoint(configName, text));
  const repeated = endpoints.find(({ name }, at) => endpoints.findIndex((other) => other.name === name) < at);
  if (repeated) {
    throw new ConfigError(configName, `${configName} names ${repeated.name} twice. Give each listener its own name.`);
  }
  return endpoints.filter(({ name }) => !controllerNames(layers).includes(name));
}

export function protocolsByName(layers: ConfigLayers): Map<string, string> {
  const protocols = new Map(PROTOCOLS.map((protocol) => [protocol, protocol]));
  for (const entry of splitList(String(brokerValue(PROTOCOL_MAP, layers))).filter(Boolean)) {
    const [name = '', protocol = '', ...rest] = entry.split(':').map((part) => part.trim().toUpperCase());
    if (!PROTOCOLS.includes(protocol) || rest.length > 0) {
      const form = `NAME:PROTOCOL, with one of ${PROTOCOLS.join(', ')}`;
      throw new ConfigError(PROTOCOL_MAP, `Each entry of ${PROTOCOL_MAP} must be ${form}, and "${entry}" is not.`);
    }
    protocols.set(name, protocol);
  }
  return protocols;
}

function protocolOf({ name }: Endpoint, protocols: ReadonlyMap<string, string>): string {
  const protocol = protocols.get(name);
  if (protocol !== undefined) return protocol;
  const message = `The listener ${name} has no security protocol. Add ${name}:PLAINTEXT to ${PROTOCOL_MAP}.`;
  throw new ConfigError('listeners', message);
}

/** One port may serve an IPv4 address and an IPv6 one. */
function clash(a: Endpoint, b: Endpoint): boolean {
  const splitByFamily = (IPV4.test(a.host) && b.host.includes(':')) || (IPV4.test(b.host) && a.host.includes(':'));
  return a.port === b.port && a.port !== 0 && !splitByFamily;
}

function checkAdvertised(advertised: readonly Endpoint[], bound: readonly Endpoint[]): void {
  for (const { name, host } of advertised) {
    if (!bound.some((endpoint) => endpoint.name === name)) {
      const message = `advertised.listeners names ${name}, but listeners does not. Add it there, or remove it here.`;
      throw new ConfigError('advertised.listeners', message);
    }
    if (ANY_ADDRESS.test(host)) {
      const message = `${host} cannot be advertised: clients cannot connect to it. Give ${name} a host that they reach.`;
      throw new ConfigError('advertised.listeners', message);
    }
  }
  const open = advertised.length === 0 && bound.find(({ host }) => host === '0.0.0.0');
  if (open) {
    const example = `advertised.listeners=${open.name}://localhost:${open.port}`;
    const message = `0.0.0.0 cannot be advertised. Say where clients reach ${open.name}, for example with ${example}`;
    throw new ConfigError('listeners', message);
  }
}

export function resolveListeners(layers: ConfigLayers): Listener[] {
  const bound = clientEndpoints('listeners', layers);
  const advertised = clientEndpoints('advertised.listeners', layers);
  const protocols = protocolsByName(layers);
  if (bound.length === 0) {
    const message = "listeners has only a controller's. Add one for clients, such as PLAINTEXT://localhost:9092.";
    throw new ConfigError('listeners', message);
  }
  for (const [at, endpoint] of bound.entries()) {
    protocolOf(endpoint, protocols);
    const rival = bound.slice(0, at).find((other) => clash(endpoint, other));
    if (rival) {
      const message = `The listeners ${rival.name} and ${endpoint.name} share port ${rival.port}. Give each its own.`;
      throw new ConfigError('listeners', message);
    }
  }
  checkAdvertised(advertised, bound);
  return bound.map((endpoint) => {
    const told = advertised.find(({ name }) => name === endpoint.name) ?? endpoint;
    const security = resolveListenerSecurity(endpoint.name, protocolOf(endpoint, protocols), layers);
    return {
      ...endpoint,
      ...security,
      advertisedHost: ANY_ADDRESS.test(told.host) ? '' : told.host,
      advertisedPort: told.port,
    };
  });
}
