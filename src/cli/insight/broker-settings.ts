import { BROKER_SETTINGS } from '../../config/broker-settings.ts';
import { readAssignments } from '../../config/sources.ts';
import { parseValue, refusalOf } from '../../config/values.ts';
import { KlammError } from '../../platform/errors.ts';
import type { TargetFlags } from '../definitions/insight.ts';
import { propertiesFileAt } from '../properties-file.ts';

/** The file may be that of any Kafka, so only what a report uses is read and checked. */
const BEARS_ON_REPORTS = /^(log\.|remote\.log\.|metadata\.log\.dir$|transaction\.max\.timeout\.ms$)/;

/** From --config and --override. Undefined if neither is given. */
export function readBrokerSettings({ config, override = [] }: TargetFlags): Map<string, string> | undefined {
  if (config === undefined && override.length === 0) return undefined;
  const file = propertiesFileAt(config);
  const settings = new Map<string, string>();
  for (const { key, value, source, where } of readAssignments({ file, overrides: override, env: {} })) {
    const definition = BEARS_ON_REPORTS.test(key) ? BROKER_SETTINGS.get(key) : undefined;
    if (!definition && source === 'file') continue;
    // An older Kafka allowed what is refused today, such as small segments.
    const isOldButReadable = definition && source === 'file' && parseValue(definition.type, value.trim()) !== undefined;
    const refusal = definition
      ? refusalOf(definition, value.trim())
      : `${key} is no broker setting that reports use. Those begin with "log."; for a topic's setting, use --set.`;
    if (refusal !== undefined && !isOldButReadable) throw new KlammError('KLAMM_BAD_SETTING', `${where}: ${refusal}`);
    settings.set(key, value.trim());
  }
  return settings;
}
