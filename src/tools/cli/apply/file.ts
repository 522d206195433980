// The file that `klamm apply` reads and `klamm topics --export` writes:
//
//   topics:
//     orders: { partitions: 6, replicationFactor: 3, config: { retention.ms: 30d } }
//     old: { delete: true }
//   acls:
//     - { principal: User:alice, topic: orders, allow: [Read, Describe] }
//   quotas:
//     - { user: alice, config: { producer_byte_rate: 1MiB } }
//
// What the file leaves out is undefined here, and stays in the cluster as it is.

import { MAX_INT32 } from '../../../client/client-config.ts';
import { ConfigError, type Configs, splitList } from '../../../config/definition.ts';
import { TOPIC_CONFIGS } from '../../../config/definitions/topic.ts';
import { plainValue, typedValue } from '../../../config/typed-values.ts';
import { keyOfAcl } from '../../../metadata/decisions/security.ts';
import { collisionKey, isInternalTopic, topicNameFault } from '../../../metadata/topic-names.ts';
import { groupBy } from '../../../platform/lists.ts';
import { type Acl, CLUSTER_NAME, Operation, Pattern, Permission, Resource, WILDCARD } from '../../../security/acl.ts';
import * as Quotas from '../../../security/quotas.ts';
import { type Field, readYamlFile, yamlPackage } from './yaml.ts';

export interface TopicSpec {
  readonly name: string;
  readonly partitions?: number | undefined;
  readonly replicationFactor?: number | undefined;
  /** These are plain values, with no units. */
  readonly config?: Configs | undefined;
  readonly isDeleted?: boolean | undefined;
}

export interface ClusterSpec {
  readonly topics: readonly TopicSpec[];
  readonly acls?: readonly Acl[] | undefined;
  readonly quotas?: readonly Quotas.Quota[] | undefined;
}

const MAX_REPLICAS = 32_767;
const RESOURCES = {
  topic: Resource.Topic,
  group: Resource.Group,
  transactionalId: Resource.TransactionalId,
  cluster: Resource.Cluster,
  delegationToken: Resource.DelegationToken,
  user: Resource.User,
} as const;
const ENTITIES = { user: Quotas.USER, client: Quotas.CLIENT_ID, ip: Quotas.IP } as const;
const QUOTA_NAMES = [
  Quotas.PRODUCE_RATE,
  Quotas.FETCH_RATE,
  Quotas.REQUEST_PERCENTAGE,
  Quotas.MUTATION_RATE,
  Quotas.CONNECTION_RATE,
] as const;

const keysOf = <T extends object>(table: T) => Object.keys(table) as (keyof T & string)[];
const keyFor = (table: object, code: unknown): string =>
  Object.entries(table).find(([, each]) => each === code)?.[0] ?? String(code);

function configValue(name: string, field: Field): string {
  const type = TOPIC_CONFIGS.get(name)?.type;
  if (type === 'boolean') return String(field.flag());
  const text = field.isList
    ? field
        .items()
        .map((item) => item.text())
        .join()
    : field.text().trim();
  try {
    return plainValue(name, text);
  } catch (error) {
    throw error instanceof ConfigError ? field.fault(error.message) : error;
  }
}

function readTopic([name, field]: [string, Field]): TopicSpec {
  const fault = topicNameFault(name);
  if (fault) throw field.fault(`no topic can have this name: ${fault}.`);
  if (isInternalTopic(name)) throw field.fault(`${name} is the broker's own topic. Leave it out.`);
  const given = field.fields(['partitions', 'replicationFactor', 'config', 'delete']);
  return {
    name,
    partitions: given.partitions?.whole(MAX_INT32),
    replicationFactor: given.replicationFactor?.whole(MAX_REPLICAS),
    config: given.config && new Map(given.config.entries().map(([key, value]) => [key, configValue(key, value)])),
    isDeleted: given.delete?.flag(),
  };
}

function nameIn(field: Field): string {
  if (field.text() !== '') return field.text();
  throw field.mustBe('a name');
}

function readAcls(entry: Field): Acl[] {
  const given = entry.fields(['principal', ...keysOf(RESOURCES), 'pattern', 'host', 'allow', 'deny']);
  const [kind, other] = keysOf(RESOURCES).filter((each) => given[each]);
  const resource = kind && given[kind];
  if (!resource || other) throw entry.fault(`an ACL needs exactly one of ${keysOf(RESOURCES).join(', ')}.`);
  if (!given.principal) throw entry.fault('an ACL needs a principal, such as User:alice.');
  if (!/^[^:]+:/.test(given.principal.text())) throw given.principal.mustBe('a type and a name, such as User:alice');
  if (kind === 'cluster' && !resource.flag()) throw resource.mustBe('true');
  const target = {
    principal: given.principal.text(),
    resourceType: RESOURCES[kind],
    resourceName: kind === 'cluster' ? CLUSTER_NAME : nameIn(resource),
    patternType: Pattern[given.pattern?.choice(['literal', 'prefixed']) ?? 'literal'],
    host: given.host ? nameIn(given.host) : WILDCARD,
  };
  const operations = keysOf(Operation).filter((each) => each !== 'any');
  const acls = (['allow', 'deny'] as const).flatMap((permission) => {
    const field = given[permission];
    return (field?.isList ? field.items() : field ? [field] : []).map((item) => ({
      ...target,
      operation: Operation[item.choice(operations)],
      permissionType: Permission[permission],
    }));
  });
  if (acls.length > 0) return acls;
  throw entry.fault('an ACL needs allow or deny, with operations such as [Read, Describe].');
}

function readQuota(entry: Field): Quotas.Quota {
  const given = entry.fields([...keysOf(ENTITIES), 'userDefaults', 'clientDefaults', 'ipDefaults', 'config']);
  const entity = keysOf(ENTITIES).flatMap((kind) => {
    const [name, isDefault] = [given[kind], given[`${kind}Defaults`]?.flag()];
    if (name && isDefault) throw entry.fault(`give ${kind} or ${kind}Defaults, and not both.`);
    return name || isDefault ? { entityType: ENTITIES[kind], entityName: name ? nameIn(name) : null } : [];
  });
  if (entity.length === 0)
    throw entry.fault('a quota needs a user, a client or an ip, or userDefaults: true or the like.');
  if (!given.config) throw entry.fault('a quota needs a config, such as producer_byte_rate: 1MiB.');
  const values = Object.entries(given.config.fields(QUOTA_NAMES)).map(([name, field]): [string, number] => {
    const value = Number(configValue(name, field));
    if (value > 0 && value < Infinity) return [name, value];
    throw field.mustBe('a number above 0');
  });
  return { entity, values: new Map(values) };
}

/** Reads each item, and rejects one that has the key of an earlier one. */
function distinct<Item, T>(
  items: readonly Item[],
  read: (item: Item) => T,
  keyOf: (value: T) => string,
  fault: (item: Item, earlier: T) => Error,
): T[] {
  const values = new Map<string, T>();
  for (const item of items) {
    const value = read(item);
    const earlier = values.get(keyOf(value));
    if (earlier) throw fault(item, earlier);
    values.set(keyOf(value), value);
  }
  return [...values.values()];
}

export function readClusterFile(path: string): ClusterSpec {
  const file = readYamlFile(path);
  const { topics, acls, quotas } = file.fields(['topics', 'acls', 'quotas']);
  if (!(topics ?? acls ?? quotas))
    throw file.fault('it has no topics, acls or quotas. `klamm topics --export` writes such a file.');
  return {
    topics: distinct(
      topics?.entries() ?? [],
      readTopic,
      ({ name }) => collisionKey(name),
      ([name, field], earlier) => field.fault(`${name} collides with ${earlier.name}, as . and _ count the same.`),
    ),
    acls: acls && [
      ...new Map(
        acls
          .items()
          .flatMap(readAcls)
          .map((acl) => [keyOfAcl(acl), acl]),
      ).values(),
    ],
    quotas:
      quotas &&
      distinct(
        quotas.items(),
        readQuota,
        ({ entity }) => Quotas.entityKey(entity),
        (field, { entity }) => field.fault(`${describeEntity(entity)} has quotas above already. Join the two.`),
      ),
  };
}

const kindOf = ({ entityType }: Quotas.Entity[number]): string => keyFor(ENTITIES, entityType);
const userFirst = (entity: Quotas.Entity): Quotas.Entity =>
  entity.toSorted((a) => (a.entityType === Quotas.USER ? -1 : 1));

export function describeEntity(entity: Quotas.Entity): string {
  return userFirst(entity)
    .map((part) => (part.entityName === null ? `the default ${kindOf(part)}` : `${kindOf(part)} ${part.entityName}`))
    .join(' with ');
}

/** Gives text such as `allow User:alice Read on topic orders`. */
export function describeAcl(acl: Acl): string {
  const kind = keyFor(RESOURCES, acl.resourceType);
  const named = acl.patternType === Pattern.prefixed ? `any ${kind} that begins with` : kind;
  const resource = acl.resourceType === Resource.Cluster ? 'the cluster' : `${named} ${acl.resourceName}`;
  const from = acl.host === WILDCARD ? '' : `, from ${acl.host}`;
  return `${keyFor(Permission, acl.permissionType)} ${acl.principal} ${keyFor(Operation, acl.operation)} on ${resource}${from}`;
}

/** A number or a boolean that stayed text would be written in quotes. */
function writtenValue(name: string, plain: string): unknown {
  if (TOPIC_CONFIGS.get(name)?.type === 'list' && (plain === '' || plain.includes(','))) return splitList(plain);
  const text = typedValue(name, plain);
  if (/^(0|-?[1-9]\d*)$/.test(text)) return BigInt(text);
  if (/^(true|false)$/.test(text)) return text === 'true';
  return /^\d+\.\d+$/.test(text) && String(Number(text)) === text ? Number(text) : text;
}

function writtenConfig(values: Iterable<readonly [string, string | number]>): Map<string, unknown> {
  const sorted = [...values].sort(([a], [b]) => (a < b ? -1 : 1));
  return new Map(sorted.map(([name, value]) => [name, writtenValue(name, String(value))]));
}

function writtenAcls(acls: readonly Acl[]): object[] {
  const targetOf = (acl: Acl): string => acl.principal + keyOfAcl({ ...acl, operation: 0, permissionType: 0 });
  return [...groupBy(acls, targetOf)]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([, own]) => {
      const [{ principal, resourceType, resourceName, patternType, host }] = own as [Acl];
      const byPermission = groupBy(
        own.sort((a, b) => b.permissionType - a.permissionType || a.operation - b.operation),
        ({ permissionType }) => keyFor(Permission, permissionType),
      );
      return {
        principal,
        [keyFor(RESOURCES, resourceType)]: resourceType === Resource.Cluster || resourceName,
        ...(patternType === Pattern.prefixed && { pattern: 'prefixed' }),
        ...(host !== WILDCARD && { host }),
        ...Object.fromEntries(
          [...byPermission].map(([name, each]) => [name, each.map(({ operation }) => keyFor(Operation, operation))]),
        ),
      };
    });
}

function writtenQuotas(quotas: readonly Quotas.Quota[]): object[] {
  return quotas
    .toSorted((a, b) => (describeEntity(a.entity) < describeEntity(b.entity) ? -1 : 1))
    .map(({ entity, values }) => ({
      ...Object.fromEntries(
        userFirst(entity).map((part) =>
          part.entityName === null ? [`${kindOf(part)}Defaults`, true] : [kindOf(part), part.entityName],
        ),
      ),
      config: writtenConfig(values),
    }));
}

/** The same cluster always gives the same text. Names such as `no` get quotes, for readers of the older YAML 1.1. */
export function clusterFileText({ topics, acls, quotas }: ClusterSpec): string {
  const { Document, isScalar, visit } = yamlPackage();
  const content = {
    topics: new Map(
      topics.map(({ name, partitions, replicationFactor, config = [] }) => [
        name,
        { partitions, replicationFactor, config: writtenConfig(config) },
      ]),
    ),
    acls: acls && writtenAcls(acls),
    quotas: quotas && writtenQuotas(quotas),
  };
  const document = new Document(content, { compat: 'yaml-1.1', aliasDuplicateObjects: false });
  visit(document, {
    Seq(_, list) {
      list.flow = list.items.every(isScalar);
    },
  });
  return document.toString({ lineWidth: 0, flowCollectionPadding: false });
}
