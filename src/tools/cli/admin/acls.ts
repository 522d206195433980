// `klamm acls`. Kafka's tool prints the parts of an ACL by the names of its Java constants.

import { createAcls, deleteAcls, describeAcls, EVERY_ACL, filterOf } from '../../../client/acls.ts';
import type { Cluster } from '../../../client/cluster.ts';
import { groupBy } from '../../../platform/lists.ts';
import { quoted } from '../../../platform/logger.ts';
import {
  type Acl,
  type AclFilter,
  CLUSTER_NAME,
  Operation,
  Pattern,
  Permission,
  Resource,
  WILDCARD,
} from '../../../security/acl.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, exactlyOne, mistake } from '../flags.ts';
import { remark } from '../output.ts';
import { type JsonFlag, printExact, printListing } from './print.ts';

/** Each flag that names resources, with their type. */
const NAMED = {
  topic: 'Topic',
  group: 'Group',
  transactionalId: 'TransactionalId',
  delegationToken: 'DelegationToken',
  userPrincipal: 'User',
} as const;
const ENTRY_FLAGS = ['allowPrincipal', 'denyPrincipal', 'allowHost', 'denyHost', 'operation'] as const;

type ListFlag = keyof typeof NAMED | (typeof ENTRY_FLAGS)[number] | 'principal';
type Switch = 'add' | 'remove' | 'list' | 'cluster' | 'producer' | 'consumer' | 'idempotent' | 'force';

interface AclsFlags extends ConnectFlags, JsonFlag, Partial<Record<ListFlag, string[]> & Record<Switch, true>> {
  resourcePatternType: keyof typeof Pattern;
}

const CHANGE_FLAGS = [...ENTRY_FLAGS, 'producer', 'consumer', 'idempotent'] as const;
const USES = { list: ['principal', 'json'], add: CHANGE_FLAGS, remove: CHANGE_FLAGS } as const;

type Type = Exclude<keyof typeof Resource, 'any'>;
type Operations = readonly Exclude<keyof typeof Operation, 'any'>[];

/** Every type also takes All. */
const OPERATIONS: Readonly<Record<Type, Operations>> = {
  Topic: ['Read', 'Write', 'Create', 'Delete', 'Alter', 'Describe', 'DescribeConfigs', 'AlterConfigs'],
  Group: ['Read', 'Delete', 'Describe', 'DescribeConfigs', 'AlterConfigs'],
  Cluster: ['Create', 'Alter', 'Describe', 'ClusterAction', 'DescribeConfigs', 'AlterConfigs', 'IdempotentWrite'],
  TransactionalId: ['Write', 'Describe', 'TwoPhaseCommit'],
  DelegationToken: ['Describe'],
  User: ['CreateTokens', 'DescribeTokens'],
};

const ROLES: Readonly<Record<'producer' | 'consumer' | 'idempotent', Partial<Record<Type, Operations>>>> = {
  producer: { Topic: ['Write', 'Create', 'Describe'], TransactionalId: ['Write', 'Describe'] },
  consumer: { Topic: ['Read', 'Describe'], Group: ['Read'] },
  idempotent: { Cluster: ['IdempotentWrite'] },
};

type AclResource = Pick<Acl, 'resourceType' | 'resourceName' | 'patternType'>;

/** A resource, or a filter of resources, and the ACLs that the flags give it. */
interface Change {
  resource: AclResource;
  acls: Acl[];
}

function constantsOf(table: Readonly<Record<string, number>>): (code: number) => string {
  const names = new Map(
    Object.entries(table).map(([name, code]) => [code, name.replace(/\B[A-Z]/g, '_$&').toUpperCase()]),
  );
  return (code) => names.get(code) ?? 'UNKNOWN';
}

const constantOf = {
  Resource: constantsOf(Resource),
  Pattern: constantsOf(Pattern),
  Operation: constantsOf(Operation),
  Permission: constantsOf(Permission),
};

function inWords(acl: Acl) {
  return {
    resourceType: constantOf.Resource(acl.resourceType),
    name: acl.resourceName,
    patternType: constantOf.Pattern(acl.patternType),
    principal: acl.principal,
    host: acl.host,
    operation: constantOf.Operation(acl.operation),
    permissionType: constantOf.Permission(acl.permissionType),
  };
}

function resourceText({ resourceType, resourceName, patternType }: AclResource): string {
  const [type, pattern] = [constantOf.Resource(resourceType), constantOf.Pattern(patternType)];
  return `ResourcePattern(resourceType=${type}, name=${resourceName}, patternType=${pattern})`;
}

function entryText(acl: Acl): string {
  const { principal, host, operation, permissionType } = inWords(acl);
  return `(principal=${principal}, host=${host}, operation=${operation}, permissionType=${permissionType})`;
}

const aclText = (acl: Acl): string => `(pattern=${resourceText(acl)}, entry=${entryText(acl)})`;

const entryLines = (acls: readonly Acl[], start = ''): string[] =>
  acls.map((acl, index) => `${index === 0 ? start : ''}\t${entryText(acl)}`);

function everyAclOn({ resourceType, resourceName, patternType }: AclResource): AclFilter {
  return {
    ...EVERY_ACL,
    resourceTypeFilter: resourceType,
    resourceNameFilter: resourceName,
    patternTypeFilter: patternType,
  };
}

const trimmed = (words: readonly string[] = []): string[] => [...new Set(words.map((word) => word.trim()))];

function principalsIn(words: readonly string[] | undefined): string[] {
  const bad = words?.find((word) => !word.includes(':'));
  if (bad !== undefined) throw mistake(`"${bad}" is no principal. Write it like User:${bad || 'alice'}.`);
  return trimmed(words);
}

function resourcesOf(flags: AclsFlags): (AclResource & { type: Type })[] {
  const patternType = Pattern[flags.resourcePatternType];
  const resources = Object.entries(NAMED).flatMap(([flag, type]) => {
    const given = flags[flag as keyof typeof NAMED];
    // A transactional id may begin or end with a blank.
    const names = type === 'TransactionalId' ? [...new Set(given)] : trimmed(given);
    return names.map((resourceName) => ({ type, resourceType: Resource[type], resourceName, patternType }));
  });
  const takesCluster = flags.idempotent || (flags.cluster && patternType === Pattern.literal);
  if (flags.cluster && !takesCluster) remark('Warning: --cluster counts only with the pattern type literal.');
  const cluster = { resourceType: Resource.Cluster, resourceName: CLUSTER_NAME, patternType: Pattern.literal };
  return takesCluster ? [...resources, { type: 'Cluster', ...cluster }] : resources;
}

function operationsOn(type: Type, flags: AclsFlags): Operations {
  if (flags.producer || flags.consumer) {
    const roles = (['producer', 'consumer', 'idempotent'] as const).filter((role) => flags[role]);
    return roles.flatMap((role) => ROLES[role][type] ?? []);
  }
  const valid = [...OPERATIONS[type], 'All'] as const;
  return trimmed(flags.operation ?? ['All']).map((word) => {
    const found = valid.find((name) => name.toLowerCase() === word.replaceAll('_', '').toLowerCase());
    if (found) return found;
    throw mistake(`A ${type} has no operation "${word}". Use one of ${valid.join(', ')}.`);
  });
}

function checkChange(flags: AclsFlags): void {
  const { producer, consumer } = flags;
  if ((producer || consumer) && (flags.operation || flags.denyPrincipal))
    throw mistake('--producer and --consumer choose what to allow, so they take no --operation or --deny-principal.');
  if (producer && !flags.topic) throw mistake('--producer needs --topic.');
  if (flags.idempotent && !producer) throw mistake('--idempotent needs --producer.');
  if (consumer && !(flags.topic && flags.group)) throw mistake('--consumer needs --topic and --group.');
  if (consumer && !producer && (flags.cluster || flags.transactionalId))
    throw mistake('--consumer alone takes no --cluster or --transactional-id.');
  if (flags.add && flags.resourcePatternType !== 'literal' && flags.resourcePatternType !== 'prefixed')
    throw mistake('--add takes the pattern type literal or prefixed.');
  // Kafka's tool passes over a host or an operation that has no principal, and then removes every ACL of the resource.
  if (flags.allowHost && !flags.allowPrincipal) throw mistake('--allow-host needs --allow-principal.');
  if (flags.denyHost && !flags.denyPrincipal) throw mistake('--deny-host needs --deny-principal.');
  if (!flags.allowPrincipal && !flags.denyPrincipal && (flags.add || flags.operation || producer || consumer))
    throw mistake('Say whose ACLs these are, with --allow-principal or --deny-principal.');
}

function changesOf(flags: AclsFlags): Change[] {
  checkChange(flags);
  const sides = [
    [Permission.allow, flags.allowPrincipal, flags.allowHost],
    [Permission.deny, flags.denyPrincipal, flags.denyHost],
  ] as const;
  const subjects = sides.flatMap(([permissionType, principals, hosts = [WILDCARD]]) =>
    principalsIn(principals).flatMap((principal) =>
      trimmed(hosts).map((host) => ({ principal, host, permissionType })),
    ),
  );
  const changes = resourcesOf(flags).flatMap(({ type, ...resource }) => {
    const operations = [...new Set(operationsOn(type, flags))];
    if (operations.length === 0) remark(`Warning: this role has no ACL on a ${type}, so that is left out.`);
    const acls = subjects.flatMap((subject) =>
      operations.map((operation) => ({ ...resource, ...subject, operation: Operation[operation] })),
    );
    return operations.length === 0 ? [] : { resource, acls };
  });
  if (changes.length === 0) throw mistake('Name a resource, as with --topic, --group or --cluster.');
  return changes;
}

/** A broker stores these ACLs, as Kafka does, though no request can match them. A denial then denies nothing. */
export function warnOfIdleAcls(acls: readonly Acl[]): void {
  const warnings = acls.flatMap(({ resourceType, resourceName: name, patternType, principal }) => {
    const isWildcard = name === WILDCARD && patternType === Pattern.literal;
    const advice = name.includes('*')
      ? 'For names with one beginning, use the pattern prefixed, without the *'
      : 'Name each topic by itself';
    return [
      ...(resourceType === Resource.Topic && !isWildcard && /[^\w.-]/.test(name)
        ? [`no topic can match ${quoted(name)}. ${advice}`]
        : []),
      ...(/^user:/i.test(principal) && !principal.startsWith('User:')
        ? [`no user can match ${quoted(principal)}. Begin it with User:`]
        : []),
      ...(/,\s*User:/.test(principal) ? [`${quoted(principal)} is read as one user. Name each by itself`] : []),
    ];
  });
  for (const warning of new Set(warnings)) remark(`Warning: ${warning}.`);
}

async function add(cluster: Cluster, { resource, acls }: Change): Promise<void> {
  const existing = new Set((await describeAcls(cluster, everyAclOn(resource))).map(aclText));
  const fresh = acls.filter((acl) => !existing.has(aclText(acl)));
  const known = acls.map(aclText).filter((text) => existing.has(text));
  await printExact(known.map((text) => `Acl ${text} already exists.`));
  if (fresh.length === 0) return;
  await printExact([`Adding ACLs for resource \`${resourceText(resource)}\`: `, ...entryLines(fresh, ' '), '']);
  await createAcls(cluster, fresh);
}

async function remove(cluster: Cluster, changes: readonly Change[], isForced: boolean): Promise<void> {
  const { createInterface } = await import('node:readline');
  const answers = isForced ? undefined : createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  for (const { resource, acls } of changes) {
    if (answers) {
      const end = `resource filter \`${resourceText(resource)}\`? (y/n)`;
      await printExact(
        acls.length === 0
          ? [`Are you sure you want to delete all ACLs for ${end}`]
          : ['Are you sure you want to remove ACLs: ', ...entryLines(acls, ' '), ` from ${end}`],
      );
      const answer = await answers.next();
      if (answer.done) throw mistake('The input ended without an answer. Add --force to remove ACLs unasked.');
      if (answer.value.trim().toLowerCase() !== 'y') continue;
    }
    await deleteAcls(cluster, acls.length === 0 ? [everyAclOn(resource)] : acls.map(filterOf));
  }
}

function listingOf(acls: readonly Acl[]): string[] {
  return [...groupBy(acls, resourceText)].flatMap(([resource, own]) => [
    `Current ACLs for resource \`${resource}\`:`,
    ...entryLines(own),
    '',
  ]);
}

async function list(cluster: Cluster, flags: AclsFlags): Promise<void> {
  const principals = principalsIn(flags.principal);
  const filters = resourcesOf(flags).map(everyAclOn);
  const found = await Promise.all(
    (filters.length > 0 ? filters : [EVERY_ACL]).map((each) => describeAcls(cluster, each)),
  );
  const acls = [...new Map(found.flat().map((acl) => [aclText(acl), acl]))]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([, acl]) => acl)
    .filter(({ principal }) => principals.length === 0 || principals.includes(principal));
  const lines = principals.flatMap((principal) => [
    `ACLs for principal \`${principal}\``,
    ...listingOf(acls.filter((acl) => acl.principal === principal)),
  ]);
  await printListing(flags, acls.map(inWords), principals.length > 0 ? lines : listingOf(acls));
}

export function acls(flags: AclsFlags): Promise<void> {
  const action = exactlyOne(flags, ['list', 'add', 'remove']);
  checkUses(flags, action, USES);
  const changes = action === 'list' ? [] : changesOf(flags);
  if (action === 'add') warnOfIdleAcls(changes.flatMap((change) => change.acls));
  return withCluster(flags, async (cluster) => {
    if (action === 'list') return list(cluster, flags);
    if (action === 'remove') return remove(cluster, changes, flags.force ?? false);
    for (const change of changes) await add(cluster, change);
  });
}
