// `klamm configs`: the configs of topics, brokers and groups, and the quotas and SCRAM credentials of users.

import { type ConfigEntry, describeConfigs, onOwner, Resource, SOURCES, suggestName } from '../../../client/admin.ts';
import { accepted, ask, type Cluster } from '../../../client/cluster.ts';
import { listGroups } from '../../../client/groups.ts';
import { alterQuotas, describeQuotas } from '../../../client/quotas.ts';
import { printValue } from '../../../config/definition.ts';
import { inJavaOrder } from '../../../config/java-order.ts';
import { plainConfigs } from '../../../config/typed-values.ts';
import { KlammError } from '../../../platform/errors.ts';
import { inNameOrder } from '../../../platform/lists.ts';
import { systemRandom } from '../../../platform/random.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { AlterUserScramCredentials } from '../../../protocol/messages/alter-user-scram-credentials.ts';
import { DescribeUserScramCredentials } from '../../../protocol/messages/describe-user-scram-credentials.ts';
import { IncrementalAlterConfigs } from '../../../protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../../protocol/messages/list-config-resources.ts';
import { MAX_ITERATIONS, MIN_ITERATIONS, SALT_BYTES, SCRAM, saltPassword } from '../../../security/sasl/scram.ts';
import { readPropertiesFile, withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, commaList, exactlyOne, mistake, splitPair } from '../flags.ts';
import { type JsonFlag, printExact, printListing } from './print.ts';

type ShortFlag = (typeof TYPES)[keyof typeof TYPES][number];

interface ConfigsFlags extends ConnectFlags, JsonFlag, Partial<Record<ShortFlag, string | true>> {
  describe?: true;
  alter?: true;
  all?: true;
  addConfig?: string;
  addConfigFile?: string;
  deleteConfig?: string[];
  entityType?: string[];
  /** Null stands for an --entity-default, which takes a name's place in the order. */
  entityName?: (string | null)[];
}

const USES = { describe: ['all', 'json'], alter: ['addConfig', 'addConfigFile', 'deleteConfig'] } as const;

export async function configs(flags: ConfigsFlags): Promise<void> {
  checkUses(flags, exactlyOne(flags, ['describe', 'alter']), USES);
  const entities = entitiesOf(flags);
  const [{ type, name }] = entities;
  const changes = flags.alter && changesOf(flags);
  await withCluster(flags, async (cluster) => {
    if (!changes) {
      const found = await (isResource(type)
        ? describeResources(cluster, type, name, flags.all)
        : describeUsers(cluster, entities));
      return printListing(
        flags,
        found.map(({ data }) => data),
        found.flatMap(({ lines }) => lines),
      );
    }
    await (isResource(type)
      ? alterResource(cluster, type, name ?? '', changes)
      : alterUsers(cluster, entities, changes));
    const subject = name ? `config for ${type.slice(0, -1)} ${name}` : `default config for ${type} in the cluster`;
    await printExact([`Completed updating ${subject}.`]);
  });
}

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
  /** The name is null for the type's default, and undefined for every entity of the type. */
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

function entitiesOf(flags: ConfigsFlags): [Entity, ...Entity[]] {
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
  return text.split(/,(?![^[\]]*\])/).map((pair, index) => {
    if (index > 0 && !pair.includes('='))
      throw mistake('--add-config takes key=value. Put a list in brackets: key=[a,b].');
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

function changesOf({ addConfig, addConfigFile, deleteConfig = [] }: ConfigsFlags): Changes {
  const added = plainConfigs(addConfig === undefined ? readPropertiesFile(addConfigFile) : parseConfigs(addConfig));
  const deleted = [...new Set(deleteConfig.flatMap((names) => commaList(names)))];
  if (added.size + deleted.length === 0)
    throw mistake('--alter needs --add-config, --add-config-file or --delete-config.');
  const both = deleted.find((name) => added.has(name));
  if (both !== undefined) throw mistake(`${both} is both added and deleted. Leave one out.`);
  return { added, deleted };
}

const Operation = { set: 0, delete: 1 } as const;

/** Each resource type has the config source of the values that were set on the entity itself. */
const RESOURCES = {
  topics: [Resource.topic, 'DYNAMIC_TOPIC_CONFIG'],
  brokers: [Resource.broker, 'DYNAMIC_BROKER_CONFIG'],
  'broker-loggers': [Resource.brokerLogger, 'DYNAMIC_BROKER_LOGGER_CONFIG'],
  groups: [Resource.group, 'DYNAMIC_GROUP_CONFIG'],
  'client-metrics': [Resource.clientMetrics, 'DYNAMIC_CLIENT_METRICS_CONFIG'],
} as const;

type ResourceType = keyof typeof RESOURCES;

function isResource(type: Entity['type']): type is ResourceType {
  return type in RESOURCES;
}

async function namesOf(cluster: Cluster, type: ResourceType): Promise<string[]> {
  if (type === 'topics') return (await cluster.describe()).map(({ name }) => name);
  if (type.startsWith('broker')) return [...cluster.brokers.keys()].sort((a, b) => a - b).map(String);
  const resourceType = RESOURCES[type][0];
  const list = ask(`list the ${type} that have configs`, ListConfigResources, { resourceTypes: [resourceType] });
  const { configResources } = await cluster.onAny(list);
  const configured = configResources
    .filter((each) => each.resourceType === resourceType)
    .map((each) => each.resourceName);
  const groups = type === 'groups' ? await listGroups(cluster) : [];
  return [...new Set([...configured, ...groups.map(({ groupId }) => groupId)])].sort();
}

function configLine({ name, value, isSensitive, synonyms }: ConfigEntry): string {
  const others = synonyms.map((synonym) => `${SOURCES[synonym.source] ?? 'UNKNOWN'}:${synonym.name}=${synonym.value}`);
  return `  ${name}=${value} sensitive=${isSensitive} synonyms={${others.join(', ')}}`;
}

function missing(type: ResourceType, name: string): KlammError {
  const message = `There is no ${type.slice(0, -1)} '${name}'. \`klamm configs --describe --entity-type ${type}\` shows them.`;
  return new KlammError('KLAMM_NO_SUCH_ENTITY', message);
}

/** One entity, for --json and in Kafka's words. */
interface Described {
  data: object;
  lines: string[];
}

const inLineOrder = (a: Described, b: Described): number => (`${a.lines}` < `${b.lines}` ? -1 : 1);

async function describeResources(
  cluster: Cluster,
  type: ResourceType,
  asked: Entity['name'],
  showsAll = false,
): Promise<Described[]> {
  const known = await namesOf(cluster, type);
  // Configs of a group or a subscription may be asked for before it exists.
  const mayBeNew = showsAll && (type === 'groups' || type === 'client-metrics');
  if (asked && !known.includes(asked) && !mayBeNew) throw missing(type, asked);
  const names = asked === undefined ? [...known, ...(type === 'brokers' ? [''] : [])] : [asked ?? ''];
  const found: Described[] = [];
  for (const name of names) {
    const [resourceType, ownSource] = RESOURCES[type];
    const source = name === '' ? 'DYNAMIC_DEFAULT_BROKER_CONFIG' : ownSource;
    const entries = (await describeConfigs(cluster, resourceType, name))
      .filter(({ configSource }) => showsAll || SOURCES[configSource] === source)
      .sort(inNameOrder);
    const subject = name === '' ? `${type} in the cluster` : `${type.slice(0, -1)} ${name}`;
    const lines = [
      `${name === '' ? 'Default' : showsAll ? 'All' : 'Dynamic'} configs for ${subject} are:`,
      ...entries.map(configLine),
    ];
    const configs = entries.map(({ name, value, configSource, isSensitive, synonyms }) => {
      const others = synonyms.map((synonym) => ({ ...synonym, source: SOURCES[synonym.source] ?? 'UNKNOWN' }));
      return { name, value, source: SOURCES[configSource] ?? 'UNKNOWN', isSensitive, synonyms: others };
    });
    found.push({ data: { entity: { [type]: name || null }, configs }, lines });
  }
  return found;
}

export async function alterResource(
  cluster: Cluster,
  type: ResourceType,
  resourceName: string,
  changes: Changes,
): Promise<void> {
  if (type.startsWith('broker') && resourceName !== '' && !cluster.brokers.has(Number(resourceName)))
    throw missing(type, resourceName);
  const resourceType = RESOURCES[type][0];
  const configs = [
    ...changes.deleted.map((name) => ({ name, value: '', configOperation: Operation.delete })),
    ...[...changes.added].map(([name, value]) => ({ name, value, configOperation: Operation.set })),
  ];
  const what = `change the configs of ${resourceName || 'the cluster'}`;
  const body = { resources: [{ resourceType, resourceName, configs }] };
  const alter = ask(what, IncrementalAlterConfigs, body, ({ responses }) => responses[0]);
  await onOwner(cluster, resourceType, resourceName, alter).catch(suggestName(configs));
}

/** Kafka's tool prints in this order. Each row has the type, its name on the wire, and its name in print. */
const KINDS = [
  ['users', 'user', 'user-principal'],
  ['clients', 'client-id', 'client-id'],
  ['ips', 'ip', 'ip'],
] as const;

function wireTypeOf({ type }: Entity): string {
  return KINDS.find(([own]) => own === type)?.[1] ?? type;
}

async function quotasOf(cluster: Cluster, entities: readonly Entity[]): Promise<Described[]> {
  const wanted = entities.map((entity) => ({ entityType: wireTypeOf(entity), entityName: entity.name }));
  return (await describeQuotas(cluster, wanted))
    .map(({ entity, values }) => {
      const parts = KINDS.flatMap(([, wireType, word]) =>
        entity
          .filter(({ entityType }) => entityType === wireType)
          .map(({ entityName }) => (entityName === null ? `the default ${word}` : `${word} '${entityName}'`)),
      );
      const byKey = new Map(values.map(({ key, value }) => [key, value]));
      const quotas = inJavaOrder([...byKey.keys()], 1).map((key) => `${key}=${printValue(byKey.get(key) ?? 0)}`);
      const names = KINDS.flatMap(([type, wireType]) =>
        entity.filter(({ entityType }) => entityType === wireType).map(({ entityName }) => [type, entityName]),
      );
      const data = { entity: Object.fromEntries(names), quotas: Object.fromEntries(byKey) };
      return { data, lines: [`Quota configs for ${parts.join(', ')} are ${quotas.join(', ')}`] };
    })
    .sort(inLineOrder);
}

async function describeUsers(cluster: Cluster, entities: readonly [Entity, ...Entity[]]): Promise<Described[]> {
  const quotas = await quotasOf(cluster, entities);
  const [{ type, name }, other] = entities;
  return type === 'users' && name !== null && !other ? [...quotas, ...(await credentialsOf(cluster, name))] : quotas;
}

async function alterUsers(cluster: Cluster, entities: readonly [Entity, ...Entity[]], changes: Changes): Promise<void> {
  const keys = [...changes.added.keys(), ...changes.deleted];
  if (keys.some(isMechanism)) {
    const [{ type, name }, other] = entities;
    if (type !== 'users' || !name || other)
      throw mistake('A password belongs to one user. Name only that, with --user.');
    if (!keys.every(isMechanism)) throw mistake('Change passwords and quotas in separate commands.');
    return alterPasswords(cluster, name, changes);
  }
  const ops = [
    ...changes.deleted.map((key) => [key, null] as const),
    ...[...changes.added].map(([key, text]) => {
      if (text === '' || !Number.isFinite(Number(text)))
        throw mistake(`A quota is a number, and the value of ${key} is not.`);
      return [key, Number(text)] as const;
    }),
  ];
  const entity = entities.map((each) => ({ entityType: wireTypeOf(each), entityName: each.name ?? null }));
  await alterQuotas(cluster, entity, ops);
}

type Mechanism = keyof typeof SCRAM;

function isMechanism(name: string): name is Mechanism {
  return Object.hasOwn(SCRAM, name);
}

async function credentialsOf(cluster: Cluster, user: string | undefined): Promise<Described[]> {
  const users = user === undefined ? null : [{ name: user }];
  const { results } = await cluster.onAny(ask('describe passwords', DescribeUserScramCredentials, { users }));
  const nameOf = (code: number): string =>
    Object.entries(SCRAM).find(([, scram]) => scram.code === code)?.[0] ?? 'UNKNOWN';
  return results
    .filter(({ errorCode }) => errorCode !== ErrorCode.RESOURCE_NOT_FOUND)
    .map((result) => {
      const { credentialInfos } = accepted(`describe the passwords of ${result.user}`, result);
      const credentials = credentialInfos.map(({ mechanism, iterations }) => ({
        mechanism: nameOf(mechanism),
        iterations,
      }));
      const text = credentials.map(({ mechanism, iterations }) => `${mechanism}=iterations=${iterations}`).join(', ');
      const lines = [`SCRAM credential configs for user-principal '${result.user}' are ${text}`];
      return { data: { entity: { users: result.user }, credentials }, lines };
    })
    .sort(inLineOrder);
}

/** A password is salted here, so that it never reaches the broker, and no message repeats it. */
async function upsertionOf(name: string, mechanism: Mechanism, text: string) {
  const [, count = '-1', password] = /^(?:iterations=(-?\d+),)?password=(.+)$/s.exec(text) ?? [];
  const iterations = count === '-1' ? MIN_ITERATIONS : Number(count);
  if (password === undefined) throw mistake(`Write it like ${mechanism}=[iterations=8192,password=secret].`);
  if (iterations < MIN_ITERATIONS || iterations > MAX_ITERATIONS) {
    throw mistake(`${mechanism} takes from ${MIN_ITERATIONS} to ${MAX_ITERATIONS} iterations.`);
  }
  const salt = systemRandom.bytes(SALT_BYTES);
  const saltedPassword = await saltPassword(SCRAM[mechanism], password, salt, iterations);
  return { name, mechanism: SCRAM[mechanism].code, iterations, salt, saltedPassword };
}

/** Every name in `changes` is a mechanism. Kafka takes one change for a user in each request. */
async function alterPasswords(cluster: Cluster, name: string, { added, deleted }: Changes): Promise<void> {
  const upsertions = await Promise.all(
    [...added].map(([mechanism, text]) => upsertionOf(name, mechanism as Mechanism, text)),
  );
  const bodies = [
    ...upsertions.map((upsertion) => ({ upsertions: [upsertion] })),
    ...deleted.map((mechanism) => ({ deletions: [{ name, mechanism: SCRAM[mechanism as Mechanism].code }] })),
  ];
  const what = `change the password of ${name}`;
  for (const body of bodies) {
    await cluster.onController(ask(what, AlterUserScramCredentials, body, ({ results }) => results[0]));
  }
}
