// Kafka's config providers fill in placeholders of the form ${provider:path:key} or ${provider:key}.
//
// Only the configs that a process starts with come here. Nothing that a client has set ever does, since it could then
// read the broker's files and variables.

import { isAbsolute, join, relative, sep } from 'node:path';
import { readRegularFile } from '../platform/disk/user-file.ts';
import { codeOf, KlammError, messageOf } from '../platform/errors.ts';
import { ConfigError, splitList } from './definition.ts';
import type { Environment } from './jaas.ts';
import { decodeText, parseProperties } from './properties.ts';

export const PROVIDERS = 'config.providers';
const PACKAGE = 'org.apache.kafka.common.config.provider';
const PLACEHOLDER = /\$\{([\w.-]+):(?:((?:[A-Za-z]:[\\/])?[^}:]*):)?([^}]*)\}/g;
const MAX_FILE_BYTES = 1024 * 1024;

/** Returns a value, or throws an error that says why there is none and repeats no value. */
type Provider = (path: string, key: string) => string;

const missing = (cause: string): KlammError => new KlammError('KLAMM_BAD_SETTING', cause);

export function isProviderConfig(name: string): boolean {
  return name === PROVIDERS || name.startsWith(`${PROVIDERS}.`);
}

export function hasPlaceholder(text: string): boolean {
  return text.search(PLACEHOLDER) >= 0;
}

function pathGuard(configName: string, text: string | undefined): (path: string) => void {
  const allowed = splitList(text ?? '');
  if (!allowed.every(isAbsolute)) throw new ConfigError(configName, `${configName} takes absolute paths.`);
  return (path) => {
    if (path === '') throw missing('It needs a path and a key, with a colon between them.');
    const isWithin = (root: string): boolean => isAbsolute(path) && relative(root, path).split(sep)[0] !== '..';
    if (allowed.length > 0 && !allowed.some(isWithin)) throw missing(`${path} is not within ${configName}.`);
  };
}

function fileProvider(guard: (path: string) => void): Provider {
  return (path, key) => {
    guard(path);
    const property = parseProperties(readRegularFile(path, MAX_FILE_BYTES), path).findLast((each) => each.key === key);
    if (!property) throw missing(`${path} has no property ${key}.`);
    return property.value;
  };
}

function directoryProvider(guard: (path: string) => void): Provider {
  return (path, key) => {
    guard(path);
    if (/[/\\]/.test(key)) throw missing('Its key must be the name of a file in that very directory.');
    return decodeText(readRegularFile(join(path, key), MAX_FILE_BYTES)).replace(/^\ufeff/, '');
  };
}

function variableProvider(configName: string, pattern: string | undefined, env: Environment): Provider {
  let allowed: RegExp;
  try {
    allowed = new RegExp(`^(?:${pattern ?? '.*'})$`);
  } catch {
    throw new ConfigError(configName, `${configName} is not a regular expression.`);
  }
  return (path, key) => {
    if (path !== '') throw missing('It takes only the name of a variable, with no path and no default.');
    if (!allowed.test(key)) throw missing(`${key} does not match ${configName}.`);
    const value = Object.hasOwn(env, key) ? env[key] : undefined;
    if (value === undefined) throw missing(`The variable ${key} is not set.`);
    return value;
  };
}

function providerOf(name: string, configs: ReadonlyMap<string, string>, env: Environment): Provider {
  const prefix = `${PROVIDERS}.${name}`;
  const className = configs.get(`${prefix}.class`)?.trim();
  const isForVariables = className === `${PACKAGE}.EnvVarConfigProvider`;
  const parameter = `${prefix}.param.${isForVariables ? 'allowlist.pattern' : 'allowed.paths'}`;
  const value = configs.get(parameter)?.trim();
  if (isForVariables) return checked(variableProvider(parameter, value, env));
  if (className === `${PACKAGE}.FileConfigProvider`) return checked(fileProvider(pathGuard(parameter, value)));
  if (className === `${PACKAGE}.DirectoryConfigProvider`)
    return checked(directoryProvider(pathGuard(parameter, value)));
  const cause = className ? 'names Java code, which Klamm cannot run' : 'is not set';
  const advice = `Set it to ${PACKAGE}.FileConfigProvider, .DirectoryConfigProvider or .EnvVarConfigProvider.`;
  throw new ConfigError(className ? `${prefix}.class` : PROVIDERS, `${prefix}.class ${cause}. ${advice}`);

  /** A misspelt limit would leave the provider free to read everything. */
  function checked(provider: Provider): Provider {
    const stray = [...configs.keys()].find((key) => key.startsWith(`${prefix}.param.`) && key !== parameter);
    if (stray) throw new ConfigError(stray, `${stray} is not a parameter of this provider. It has only ${parameter}.`);
    return provider;
  }
}

export interface Filled {
  readonly value: string;
  /** These parts of the value came from providers. */
  readonly provided: readonly string[];
}

/**
 * Returns a function that fills in one config's value, once: what a provider gives is taken as it is. Both throw
 * ConfigErrors. Kafka would leave a placeholder that it cannot fill, which then serves as a password that anyone can guess.
 */
export function placeholderFiller(configs: ReadonlyMap<string, string>, env: Environment) {
  const names = splitList(configs.get(PROVIDERS) ?? '').filter(Boolean);
  const providers = new Map(names.map((name) => [name, providerOf(name, configs, env)]));
  return (configName: string, text: string): Filled => {
    const provided: string[] = [];
    const value = text.replace(PLACEHOLDER, (whole, name: string, path: string | undefined, key: string) => {
      const provider = providers.get(name);
      if (!provider) return whole;
      try {
        const part = provider(path ?? '', key);
        provided.push(part);
        return part;
      } catch (error) {
        if (!codeOf(error)) throw error;
        const cause = error instanceof KlammError ? error.message : messageOf(error);
        throw new ConfigError(configName, `${whole} in ${configName} cannot be filled in. ${cause}`);
      }
    });
    return { value, provided };
  };
}

/** Whether the text has a placeholder that none of these configs' providers fills. */
export function namesUnknownProvider(text: string, configs: ReadonlyMap<string, string>): boolean {
  const names = splitList(configs.get(PROVIDERS) ?? '');
  return [...text.matchAll(PLACEHOLDER)].some(([, name = '']) => !names.includes(name));
}
