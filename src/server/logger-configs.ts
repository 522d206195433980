// The levels of the broker's log, as the configs of a BROKER_LOGGER resource. As in Kafka, they last until a restart.

import { checkEdits, type Edit } from '../config/alter.ts';
import { parseValue } from '../config/definition.ts';
import type { DescribedConfig } from '../config/describe.ts';
import { invalidConfig, invalidRequest } from '../config/validate.ts';
import { isLevel, LEVELS, type Level, type LoggerLevels, LoggerName } from '../platform/logger.ts';
import { type Actor, audit } from '../security/audit.ts';
import type { BrokerContext } from './context.ts';

export const BROKER_LOGGER = 8;
const DYNAMIC_BROKER_LOGGER_CONFIG = 6;
const OPERATIONS = ['SET', 'DELETE', 'APPEND', 'SUBTRACT'] as const;
const NAMES: readonly string[] = Object.values(LoggerName);

function levelsOf({ machine }: BrokerContext): LoggerLevels {
  if (machine.logger.levels) return machine.logger.levels;
  throw invalidRequest('This broker logs through a program that embeds it, and has no levels.');
}

export function describeLoggers(resourceName: string, broker: BrokerContext): DescribedConfig[] {
  const { nodeId } = broker.config;
  const id = parseValue('int', resourceName);
  if (resourceName === '') throw invalidRequest('Broker id must not be empty');
  if (id === undefined) throw invalidRequest(`Broker id must be an integer, but it is: ${resourceName}`);
  if (Number(id) !== nodeId)
    throw invalidRequest(`Unexpected broker id, expected ${nodeId} but received ${resourceName}`);
  const levels = levelsOf(broker);
  return NAMES.map((name) => ({
    name,
    value: levels.of(name),
    readOnly: false,
    configSource: DYNAMIC_BROKER_LOGGER_CONFIG,
    isSensitive: false,
    synonyms: [],
    configType: 0,
    documentation: '',
  }));
}

function levelFor({ name, value, configOperation = 0 }: Edit): Level | undefined {
  const operation = OPERATIONS[configOperation];
  if (operation !== 'SET' && operation !== 'DELETE') {
    const what = operation ? `${operation} operation` : `Unknown operation type ${configOperation}`;
    throw invalidRequest(`${what} is not allowed for the BROKER_LOGGER resource`);
  }
  if (!NAMES.includes(name)) throw invalidConfig(`Logger ${name} does not exist!`);
  if (operation === 'DELETE') {
    if (name === LoggerName.root) throw invalidRequest('Removing the log level of the root logger is not allowed');
    return undefined;
  }
  if (isLevel(value)) return value;
  throw invalidConfig(
    `Cannot set the log level of ${name} to ${value} as it is not a supported log level. Valid log levels are ${LEVELS.toSorted().join(', ')}`,
  );
}

/** Makes all of the edits or none. */
export function alterLoggers(
  { resourceName, configs }: { resourceName: string; configs: readonly Edit[] },
  { validateOnly, actor }: { validateOnly: boolean; actor: Actor },
  broker: BrokerContext,
): void {
  const { nodeId } = broker.config;
  // An unknown operation has a message of its own here.
  checkEdits(configs.map((edit) => (OPERATIONS[edit.configOperation ?? 0] ? edit : { ...edit, configOperation: 0 })));
  const id = parseValue('int', resourceName);
  if (id === undefined) throw invalidRequest(`Node id must be an integer, but it is: ${resourceName}`);
  if (Number(id) !== nodeId)
    throw invalidRequest(`Unexpected node id. Expected ${nodeId}, but received ${resourceName}`);
  const wanted = configs.map((edit) => [edit.name, levelFor(edit)] as const);
  const levels = levelsOf(broker);
  if (validateOnly || wanted.length === 0) return;
  const changes = wanted.map(([name, level]) => (level ? `${name}=${level}` : `${name} removed`)).join(', ');
  // No level hides this line, or the log could be silenced without a trace.
  audit(levels.unfiltered, actor, [
    { event: 'levels-changed', text: `changed the levels of this log: ${changes}`, fields: { configs: changes } },
  ]);
  for (const [name, level] of wanted) levels.set(name, level);
}
