import { KlammError } from '../platform/errors.ts';
import { BROKER_CONFIGS } from './definitions/broker.ts';
import { parseProperties } from './properties.ts';

export interface ConfigSources {
  readonly file?: { readonly path: string; readonly bytes: Uint8Array } | undefined;
  /** Each override has the form `key=value`. */
  readonly overrides: readonly string[];
  readonly env: Readonly<Record<string, string | undefined>>;
  /** A program that embeds the broker passes these configs. */
  readonly config?: Readonly<Record<string, string>>;
}

/** One static config, and where it was given. */
export interface Assignment {
  readonly key: string;
  readonly value: string;
  readonly source: 'image' | 'file' | 'variable' | 'override' | 'config';
  /** Errors show this place, such as `server.properties, line 3`. */
  readonly where: string;
  /** These parts of the value came from config providers, and may be secrets. */
  readonly provided?: readonly string[];
}

const PREFIX = 'KAFKA_';
/** A container image gives its own values this prefix. They rank below everything that its user sets. */
const IMAGE_PREFIX = 'KLAMM_DEFAULT_';
/** These variables are for Kafka's scripts and its JVM, and are not configs. */
const SCRIPT_VARIABLE = /^KAFKA_(VERSION|HOME|DEBUG|OPTS|\w+_OPTS|(TOOLS_)?LOG4J_\w+|JMX_\w+)$/;
/** Kubernetes and Docker define these variables for a service whose name begins with `kafka`. */
const SERVICE_VARIABLE = /_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)$/;
const SERVICE_ADDRESS = /^(tcp|udp|sctp):\/\//;
const SEPARATORS: Readonly<Record<string, string>> = { _: '.', __: '_', ___: '-' };

function variableOf(key: string): string {
  return PREFIX + key.toUpperCase().replaceAll('_', '__').replaceAll('-', '___').replaceAll('.', '_');
}

/** Returns a config's name as that source spells it. */
export function spelling(source: Assignment['source'], key: string): string {
  return source === 'variable' ? variableOf(key) : key;
}

function keyOf(variable: string, prefix: string): string {
  return variable
    .slice(prefix.length)
    .toLowerCase()
    .replace(/_{1,3}/g, (run) => SEPARATORS[run] ?? run);
}

function fromImage([name, value]: [string, string | undefined]): Assignment[] {
  if (!name.startsWith(IMAGE_PREFIX) || value === undefined) return [];
  return [{ key: keyOf(name, IMAGE_PREFIX), value, source: 'image', where: name }];
}

function fromVariable([name, value]: [string, string | undefined]): Assignment[] {
  if (!name.startsWith(PREFIX) || value === undefined) return [];
  const key = keyOf(name, PREFIX);
  const foreign = SCRIPT_VARIABLE.test(name) || SERVICE_VARIABLE.test(name) || SERVICE_ADDRESS.test(value);
  return foreign && !BROKER_CONFIGS.has(key) ? [] : [{ key, value, source: 'variable', where: name }];
}

function fromOverride(text: string, index: number): Assignment {
  const at = text.indexOf('=');
  if (at < 1) {
    // The text may be a secret that a space has separated from its key.
    throw new KlammError('KLAMM_BAD_SETTING', `--override number ${index + 1} must have the form key=value.`);
  }
  return { key: text.slice(0, at).trim(), value: text.slice(at + 1), source: 'override', where: '--override' };
}

/** The assignments run from the lowest precedence up, so the last one for a key wins. */
export function readAssignments({ file, overrides, env, config = {} }: ConfigSources): Assignment[] {
  const fromFile = (file ? parseProperties(file.bytes, file.path) : []).map(
    ({ key, value, line }): Assignment => ({ key, value, source: 'file', where: `${file?.path}, line ${line}` }),
  );
  const fromConfig = Object.entries(config).map(
    ([key, value]): Assignment => ({ key, value, source: 'config', where: 'config' }),
  );
  const variables = Object.entries(env);
  return [
    ...variables.flatMap(fromImage),
    ...fromFile,
    ...variables.flatMap(fromVariable),
    ...overrides.map(fromOverride),
    ...fromConfig,
  ];
}
