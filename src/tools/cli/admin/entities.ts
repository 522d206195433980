import { readPropertiesFile } from '../connect.ts';
import type { ConfigsFlags } from '../definitions/configs.ts';
import { commaList, mistake, splitPair } from '../definitions/shared.ts';

/** Each type, with its short flags. */
const TYPES = {
  topics: ['topic'],
  users: ['user', 'userDefaults'],
  clients: ['client', 'clientDefaults'],
  brokers: ['broker', 'brokerDefaults'],
  'broker-loggers': ['brokerLogger'],
  ips: ['ip', 'ipDefaults'],
  groups: ['group'],
  'client-metrics': ['clientMetrics'],
} as const;

export interface Entity {
  type: keyof typeof TYPES;
  /** Null for the type's default, and undefined for every entity of the type. */
  name: string | null | undefined;
}

export interface Changes {
  added: ReadonlyMap<string, string>;
  deleted: readonly string[];
}

function longEntities({ entityType = [], entityName = [] }: ConfigsFlags): Entity[] {
  if (entityName.length > entityType.length)
    throw mistake('Each --entity-name or --entity-default needs an --entity-type.');
  return entityType.map((type, index) => {
    if (!Object.hasOwn(TYPES, type))
      throw mistake(`"${type}" is no entity type. Use one of ${Object.keys(TYPES).join(', ')}.`);
    return { type: type as Entity['type'], name: entityName[index] };
  });
}

export function entitiesOf(flags: ConfigsFlags): [Entity, ...Entity[]] {
  const short = Object.entries(TYPES).flatMap(([type, names]) =>
    names.flatMap((flag) => {
      const value = flags[flag];
      return value === undefined ? [] : [{ type: type as Entity['type'], name: value === true ? null : value }];
    }),
  );
  const entities = [...longEntities(flags), ...short];
  const [first, ...others] = entities;
  if (!first) throw mistake('Say what to configure, as in --topic orders or --entity-type brokers.');
  if (others.length > 0 && `${entities.map(({ type }) => type).sort()}` !== 'clients,users') {
    throw mistake('Only a user and a client can be named together.');
  }
  for (const { type, name } of entities) {
    // An unset shell variable must not change the defaults of a whole cluster.
    if (name === '') throw mistake('The name is empty. For the defaults, use --entity-default.');
    if (name === undefined && flags.alter) throw mistake(`--alter needs the name of one of the ${type}.`);
    if (name === null && TYPES[type].length === 1) throw mistake(`There is no default for ${type}. Name one.`);
    if (type.startsWith('broker') && name && !/^\d{1,9}$/.test(name))
      throw mistake(`"${name}" is no broker id. Give a number.`);
  }
  return [first, ...others];
}

function parseConfigs(text: string): [string, string][] {
  // A comma ends a config unless the next bracket is a closing one.
  return text.split(/,(?![^[\]]*\])/).map((pair) => {
    const [name, value] = splitPair(pair, '--add-config');
    return [
      name,
      value
        .trim()
        .replace(/^\[(.*)\]$/s, '$1')
        .trim(),
    ];
  });
}

export function changesOf({ addConfig, addConfigFile, deleteConfig = [] }: ConfigsFlags): Changes {
  const added = new Map(addConfig === undefined ? readPropertiesFile(addConfigFile) : parseConfigs(addConfig));
  const deleted = [...new Set(deleteConfig.flatMap((names) => commaList(names)))];
  if (added.size + deleted.length === 0)
    throw mistake('--alter needs --add-config, --add-config-file or --delete-config.');
  const both = deleted.find((name) => added.has(name));
  if (both !== undefined) throw mistake(`${both} is both added and deleted. Leave one out.`);
  return { added, deleted };
}
