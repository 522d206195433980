// Fills in the placeholders of a broker's static configs, and keeps what the providers gave out of sight.

import { ConfigError, splitList } from './definition.ts';
import { brokerDefinitionOf } from './definitions/broker.ts';
import type { Environment } from './jaas.ts';
import { isProviderConfig, namesUnknownProvider, PROVIDERS, placeholderFiller } from './providers.ts';
import type { Assignment } from './sources.ts';

const HIDDEN = 'klamm.hidden.configs';
/** Clients are told these addresses and directories anyway, and commands find the broker by them. */
const PUBLIC = /listeners?$|log\.dirs?$/;
/** A shorter part would be found all over a message. */
const MIN_SECRET_LENGTH = 3;

function asConfigError(error: unknown): ConfigError {
  if (error instanceof ConfigError) return error;
  throw error;
}

/**
 * Only values that are in force are filled in. The result lacks the providers' classes and parameters, and each config
 * whose placeholder has an error.
 */
export function withProvidedValues(given: readonly Assignment[], env: Environment) {
  const winners = new Map(given.map((assignment) => [assignment.key, assignment]));
  const values = new Map(given.map(({ key, value }) => [key, value]));
  const errors: ConfigError[] = [];
  const failed = new Set<string>();
  const located = (error: unknown): ConfigError => {
    const { configName, message } = asConfigError(error);
    failed.add(configName);
    return new ConfigError(configName, `${winners.get(configName)?.where}: ${message}`);
  };
  let fill: ReturnType<typeof placeholderFiller> | undefined;
  try {
    fill = placeholderFiller(values, env);
  } catch (error) {
    errors.push(located(error));
  }
  const listed = splitList(values.get(PROVIDERS) ?? '');
  const isRead = (key: string): boolean => listed.some((name) => key.startsWith(`${PROVIDERS}.${name}.`));
  const filled = given.map((assignment): Assignment => {
    const { key, value } = assignment;
    if (winners.get(key) !== assignment || isProviderConfig(key) || !brokerDefinitionOf(key)) return assignment;
    try {
      if (namesUnknownProvider(value, values)) {
        const advice = `Add its provider to ${PROVIDERS}, or give the value.`;
        throw new ConfigError(key, `${key} has a placeholder that no provider fills in. ${advice}`);
      }
      const result = fill?.(key, value);
      if (!result && value.includes('${')) failed.add(key);
      return result?.provided.length ? { ...assignment, ...result } : assignment;
    } catch (error) {
      errors.push(located(error));
      return assignment;
    }
  });
  return { assignments: filled.filter(({ key }) => !failed.has(key) && !isRead(key)), errors };
}

/** A number, a switch or one of a few words is no secret once it has passed its check. Free text may be. */
export function hideProvided(configs: Map<string, string>, assignments: Iterable<Assignment>): void {
  const names = [...assignments].flatMap(({ key, provided }) => {
    const definition = provided && brokerDefinitionOf(key);
    const isFreeText = (definition?.type === 'string' || definition?.type === 'list') && !definition.rule?.choices;
    return isFreeText && !PUBLIC.test(key) ? key : [];
  });
  if (names.length > 0) configs.set(HIDDEN, [...splitList(configs.get(HIDDEN) ?? ''), ...names].join(','));
}

/** Takes what providers gave out of a message, which may quote a value whole or one item of it. */
export function withoutProvided(message: string, provided: readonly string[] = []): string {
  return provided
    .flatMap((part) => [part.trim(), ...splitList(part)])
    .filter((part) => part.length >= MIN_SECRET_LENGTH)
    .reduce((text, part) => text.replaceAll(part, '[hidden]'), message);
}
