import { parseValue, rejectionOf } from '../../config/definition.ts';
import { BROKER_CONFIGS } from '../../config/definitions/broker.ts';
import { loadConfigs } from '../../config/load.ts';
import { withoutProvided, withProvidedValues } from '../../config/provided-configs.ts';
import { readAssignments } from '../../config/sources.ts';
import { plainValue } from '../../config/typed-values.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { propertiesFileAt } from './flags.ts';
import { remark } from './output.ts';

/** Reads a `server.properties`, `KAFKA_*` variables and `--override`. */
export function readBrokerConfigs(
  path: string | undefined,
  overrides: readonly string[] = [],
  warn = remark,
): ReadonlyMap<string, string> {
  if (path?.includes('=') && !path.includes('/') && !path.endsWith('.properties')) {
    throw new KlammError('KLAMM_BAD_SETTING', 'A config was given in place of the file. Put --override before it.');
  }
  const { settings, warnings } = loadConfigs({ file: propertiesFileAt(path), overrides, env: process.env });
  for (const warning of warnings) warn(warning);
  return settings;
}

/** The file may be that of any Kafka, so only what a report uses is read and checked. */
const BEARS_ON_REPORTS =
  /^((klamm\.|remote\.)?log\.|metadata\.log\.dir$|transaction\.max\.timeout\.ms$|klamm\.(write\.caching|deletion\.hold)$)/;

/** Reads --config and --override, and gives undefined if neither is given. */
export function readReportConfigs(flags: { config?: string; override?: string[] }): Map<string, string> | undefined {
  const { config, override = [] } = flags;
  if (config === undefined && override.length === 0) return undefined;
  const file = propertiesFileAt(config);
  const configs = new Map<string, string>();
  const given = readAssignments({ file, overrides: override, env: {} });
  const { assignments, errors } = withProvidedValues(given, process.env);
  // The secrets of a broker's file need not be within this user's reach.
  const unfilled = errors.find(({ configName }) => BEARS_ON_REPORTS.test(configName));
  if (unfilled) throw unfilled;
  for (const { key, value: typed, source, where, provided } of assignments) {
    const definition = BEARS_ON_REPORTS.test(key) ? BROKER_CONFIGS.get(key) : undefined;
    if (!definition && source === 'file') continue;
    const reject = (message: string) =>
      new KlammError('KLAMM_BAD_SETTING', `${where}: ${withoutProvided(message, provided)}`);
    let value: string;
    try {
      value = plainValue(key, typed);
    } catch (error) {
      throw reject(messageOf(error));
    }
    // An older Kafka allowed values that are rejected today, such as small segments.
    const isOldButReadable = definition && source === 'file' && parseValue(definition.type, value.trim()) !== undefined;
    const rejection = definition
      ? rejectionOf(definition, value.trim())
      : `${key} is no broker config that reports use. Those begin with "log." or "klamm.log."; for a topic's config, use --set.`;
    if (rejection !== undefined && !isOldButReadable) throw reject(rejection);
    configs.set(key, value.trim());
  }
  return configs;
}
