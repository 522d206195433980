import { inChunks } from '../../platform/lists.ts';
import { addressRange, canonicalAddress } from '../../platform/net/address-range.ts';
import { mapEach, type Pausable } from '../../platform/time/turns.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { AlterClientQuotas } from '../../protocol/messages/alter-client-quotas.ts';
import type { AlterUserScramCredentials } from '../../protocol/messages/alter-user-scram-credentials.ts';
import {
  type Acl,
  type AclFilter,
  CLUSTER_NAME,
  isFoundBy,
  Operation,
  Pattern,
  Permission,
  Resource,
  unknownPartOf,
  WILDCARD,
} from '../../security/acl.ts';
import {
  CLIENT_ID,
  CONNECTION_RATE,
  type Entity,
  entityKey,
  FETCH_RATE,
  IP,
  MUTATION_RATE,
  PRODUCE_RATE,
  REQUEST_PERCENTAGE,
  USER,
} from '../../security/quotas.ts';
import { keysOf, MAX_ITERATIONS, MIN_ITERATIONS, scramWithCode } from '../../security/sasl/scram.ts';
import type { Decision } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import { Level, type MetadataRecord } from '../records.ts';
import { type ApiResult, failure, invalid, repeated, SUCCESS } from './api-result.ts';

export const MAX_ACLS = 200_000;
/** One request creates or deletes at most this many, as in Kafka. */
export const MAX_CHANGED_ACLS = 10_000;
/** Each filter is tried on each ACL. */
const MAX_COMPARISONS = 20_000_000;
const ACLS_PER_STEP = 2000;

export const NO_AUTHORIZER = failure(
  ErrorCode.SECURITY_DISABLED,
  'No Authorizer is configured on the broker. Set authorizer.class.name.',
);

export function keyOfAcl({
  resourceType,
  resourceName,
  patternType,
  principal,
  host,
  operation,
  permissionType,
}: Acl): string {
  return JSON.stringify([resourceType, resourceName, patternType, principal, host, operation, permissionType]);
}

function aclFault(acl: Acl): string | undefined {
  const { resourceType, resourceName, patternType, principal, operation, permissionType } = acl;
  if (resourceType === Resource.Cluster && resourceName !== CLUSTER_NAME) {
    return `The only valid name for the CLUSTER resource is ${CLUSTER_NAME}`;
  }
  if (resourceName === '') return 'Invalid empty resource name';
  if (resourceType < Resource.Topic || resourceType > Resource.User) return `Invalid resourceType ${resourceType}`;
  if (patternType !== Pattern.literal && patternType !== Pattern.prefixed) return `Invalid patternType ${patternType}`;
  if (operation < Operation.All || operation > Operation.TwoPhaseCommit) return `Invalid operation ${operation}`;
  if (permissionType !== Permission.allow && permissionType !== Permission.deny) {
    return `Invalid permissionType ${permissionType}`;
  }
  return principal.includes(':') ? undefined : 'A principal is a type and a name, such as User:alice';
}

function hostRejectionOf({ host, permissionType }: Acl, level: number): ApiResult | undefined {
  if (host === '') return invalid('Host pattern cannot be null or empty');
  if (host.includes('/')) {
    // At a lower level Kafka would take a range for a host name, and ignore it.
    if (level < Level.withAddressRanges) {
      const upgrade = 'Run `klamm features upgrade --release-version 4.4`, after which Kafka 4.3 cannot open the data';
      const message = `CIDR-based ACL host patterns require metadata version 4.4-IV1 or higher. ${upgrade}.`;
      return failure(ErrorCode.UNSUPPORTED_VERSION, message);
    }
    // Kafka reads neither a zone nor an IPv4 address within an IPv6 one, so it would not enforce such a range.
    const isPortable = !/%|^\[?[0:]*:ffff:/i.test(host) && addressRange(host);
    return isPortable ? undefined : invalid(`Invalid CIDR notation '${host}': write it as 10.0.0.0/8 or 2001:db8::/32`);
  }
  if (permissionType !== Permission.deny || host === WILDCARD || addressRange(host)) return undefined;
  return invalid('A host is * or an IP address. This denial would never match a client.');
}

export function aclRejectionOf(acl: Acl, level: number): ApiResult | undefined {
  const fault = aclFault(acl);
  return fault ? invalid(fault) : hostRejectionOf(acl, level);
}

/** An ACL that exists already is a success, and is not stored twice. */
export function decideCreateAcls(
  image: MetadataImage,
  wanted: readonly Acl[],
  newId: () => Uuid,
): Decision<ApiResult[]> {
  const { acls, aclIndex } = image.access;
  const added = new Set<string>();
  const records: MetadataRecord[] = [];
  const result = wanted.map((acl) => {
    const rejection = aclRejectionOf(acl, image.level);
    if (rejection) return rejection;
    if (aclIndex.has(acl) || added.size === added.add(keyOfAcl(acl)).size) return SUCCESS;
    if (records.length >= MAX_CHANGED_ACLS || acls.size + added.size > MAX_ACLS) {
      const limits = `A request creates at most ${MAX_CHANGED_ACLS} ACLs, and there can be ${MAX_ACLS} in all.`;
      throw new ApiError(ErrorCode.POLICY_VIOLATION, limits);
    }
    records.push({ ...acl, type: 'AccessControlEntry', id: newId() });
    return SUCCESS;
  });
  return { records, result };
}

export function* decideDeleteAcls(
  image: MetadataImage,
  filters: readonly AclFilter[],
): Pausable<Decision<(ApiResult & { matchingAcls: (Acl & ApiResult)[] })[]>> {
  const acls = [...image.access.acls.values()];
  const tooMany = new ApiError(
    ErrorCode.INVALID_REQUEST,
    `Cannot remove more than ${MAX_CHANGED_ACLS} ACLs in one request, or try so many filters. Split it.`,
  );
  if (filters.length * acls.length > MAX_COMPARISONS) throw tooMany;
  const deleted = new Set<Uuid>();
  let listedCount = 0;
  const chunks = inChunks(acls, ACLS_PER_STEP);
  const result = [];
  for (const filter of filters) {
    const unknown = unknownPartOf(filter);
    const found = unknown ? [] : yield* mapEach(chunks, (some) => some.filter((acl) => isFoundBy(filter, acl)));
    const matchingAcls = found.flat();
    listedCount += matchingAcls.length;
    for (const { id } of matchingAcls) if (deleted.add(id).size > MAX_CHANGED_ACLS) throw tooMany;
    if (listedCount > MAX_ACLS) throw tooMany;
    const { errorCode, errorMessage } = unknown ? invalid(`Invalid ${unknown}`) : SUCCESS;
    result.push({ errorCode, errorMessage, matchingAcls: matchingAcls.map((acl) => Object.assign({}, acl, SUCCESS)) });
    yield;
  }
  return { records: Array.from(deleted, (id) => ({ type: 'RemoveAccessControlEntry', id })), result };
}

export type UserChanges = RequestOf<typeof AlterUserScramCredentials>;
type Change = UserChanges['deletions' | 'upsertions'][number];

/** This is the `metadata.version` level of Kafka 3.5. */
const FIRST_LEVEL_WITH_SCRAM = 11;
const MAX_USERS = 100_000;
const MAX_SALT_BYTES = 1024;

const unacceptable = (message: string): ApiResult => failure(ErrorCode.UNACCEPTABLE_CREDENTIAL, message);

function recordFor({ level, access }: MetadataImage, change: Change, hasRoom: boolean): MetadataRecord | ApiResult {
  const { name, mechanism } = change;
  const scram = scramWithCode(mechanism);
  if (level < FIRST_LEVEL_WITH_SCRAM) {
    return failure(ErrorCode.UNSUPPORTED_VERSION, 'The current metadata.version does not support SCRAM');
  }
  if (name === '') return unacceptable('Username must not be empty');
  if (!scram) return failure(ErrorCode.UNSUPPORTED_SASL_MECHANISM, 'Unknown SCRAM mechanism');
  if (!('salt' in change)) {
    if (access.users.get(name)?.has(mechanism)) return { type: 'RemoveUserScramCredential', name, mechanism };
    return failure(ErrorCode.RESOURCE_NOT_FOUND, 'Attempt to delete a user credential that does not exist');
  }
  const { salt, iterations, saltedPassword } = change;
  if (iterations < MIN_ITERATIONS) return unacceptable('Too few iterations');
  if (iterations > MAX_ITERATIONS) return unacceptable('Too many iterations');
  if (salt.length > MAX_SALT_BYTES) return unacceptable(`The salt has more than ${MAX_SALT_BYTES} bytes`);
  if (saltedPassword.length !== scram.keyBytes)
    return unacceptable(`The salted password needs ${scram.keyBytes} bytes`);
  if (!hasRoom && !access.users.has(name)) {
    return failure(ErrorCode.POLICY_VIOLATION, `There can be at most ${MAX_USERS} users. Delete some.`);
  }
  const { storedKey, serverKey } = keysOf(scram, saltedPassword);
  return { type: 'UserScramCredential', name, mechanism, salt, iterations, storedKey, serverKey };
}

/** As in Kafka, a request may name a user only once, even for two mechanisms. The salts are kept, not copied. */
export function decideUserChanges(
  image: MetadataImage,
  request: UserChanges,
): Decision<(ApiResult & { user: string })[]> {
  const changes = [...request.deletions, ...request.upsertions];
  const twice = repeated(changes.map(({ name }) => name));
  const duplicate = failure(
    ErrorCode.DUPLICATE_RESOURCE,
    'A user credential cannot be altered twice in the same request',
  );
  const records: MetadataRecord[] = [];
  const outcomes = new Map<string, ApiResult>();
  for (const change of changes) {
    const hasRoom = image.access.users.size + records.length < MAX_USERS;
    const decided = twice.has(change.name) ? duplicate : recordFor(image, change, hasRoom);
    if ('type' in decided) records.push(decided);
    outcomes.set(change.name, 'type' in decided ? SUCCESS : decided);
  }
  return { records, result: Array.from(outcomes, ([user, outcome]) => ({ user, ...outcome })) };
}

type Entry = RequestOf<typeof AlterClientQuotas>['entries'][number];

const MAX_ENTITIES = 100_000;
const CLIENT_QUOTAS = new Map([
  [PRODUCE_RATE, 'LONG'],
  [FETCH_RATE, 'LONG'],
  [REQUEST_PERCENTAGE, 'DOUBLE'],
  [MUTATION_RATE, 'DOUBLE'],
]);
const IP_QUOTAS = new Map([[CONNECTION_RATE, 'INT']]);

function entityFault(entity: Entity): string | undefined {
  const types = entity.map(({ entityType }) => entityType);
  const unknown = types.find((type) => type !== USER && type !== CLIENT_ID && type !== IP);
  if (entity.length === 0) return 'Invalid empty client quota entity';
  if (unknown !== undefined) return `Unhandled client quota entity type: ${unknown.slice(0, 100)}`;
  if (repeated(types).size > 0) return 'An entity names each type at most once';
  if (entity.some(({ entityName }) => entityName === '')) return 'An empty name is not supported';
  return types.includes(IP) && types.length > 1
    ? 'An IP entity cannot be combined with a user or a client id'
    : undefined;
}

function valueFault({ key, value }: Entry['ops'][number], [first]: Entity): string | undefined {
  const type = (first?.entityType === IP ? IP_QUOTAS : CLIENT_QUOTAS).get(key);
  if (!type) return `Invalid configuration key ${key.slice(0, 100)}`;
  // Kafka would look a host name up, once, and so limit whichever address it had then.
  if (key === CONNECTION_RATE && first?.entityName && !canonicalAddress(first.entityName)) {
    return `${first.entityName.slice(0, 100)} is not a valid IP address. Host names and ranges have no quotas.`;
  }
  if (!(value > 0)) return `Quota ${key} must be greater than 0`;
  if (type === 'DOUBLE') return Number.isFinite(value) ? undefined : `Quota ${key} must be finite`;
  if (type === 'INT' && value >= 2 ** 31) return `Proposed value for ${key} is too large for an INT.`;
  if (value > 2 ** 63) return `Proposed value for ${key} is too large for a LONG.`;
  return Number.isInteger(value) ? undefined : `${key} cannot be a fractional value.`;
}

/** Each entity is changed wholly or not at all. */
export function decideQuotas(
  { access }: MetadataImage,
  { entries, validateOnly }: RequestOf<typeof AlterClientQuotas>,
): Decision<(ApiResult & { entity: Entity })[]> {
  const twice = repeated(entries.map(({ entity }) => entityKey(entity)));
  const records: MetadataRecord[] = [];
  const results = new Map<string, ApiResult & { entity: Entity }>();
  for (const { entity, ops } of entries) {
    const name = entityKey(entity);
    const current = access.quotas.get(name)?.values;
    const isFull = !current && access.quotas.size + records.length >= MAX_ENTITIES;
    const fault =
      (twice.has(name) || repeated(ops.map(({ key }) => key)).size > 0
        ? 'An entity or a key is named twice'
        : undefined) ??
      entityFault(entity) ??
      ops.map((op) => (op.remove ? undefined : valueFault(op, entity))).find(Boolean) ??
      (isFull ? `At most ${MAX_ENTITIES} entities can have quotas` : undefined);
    results.set(name, { entity, ...(fault ? invalid(fault) : SUCCESS) });
    for (const { key, value, remove } of fault ? [] : ops) {
      if (remove ? current?.has(key) : current?.get(key) !== value) {
        records.push({ type: 'ClientQuota', entity, key, value: remove ? 0 : value, remove });
      }
    }
  }
  return { records: validateOnly ? [] : records, result: [...results.values()] };
}
