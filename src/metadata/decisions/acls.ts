import { addressRange } from '../../platform/net/address-range.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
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
import type { Decision } from '../controller.ts';
import type { MetadataImage } from '../image.ts';
import type { MetadataRecord } from '../records.ts';
import { type Outcome, SUCCESS } from './outcome.ts';

const MAX_ACLS = 200_000;
/** Created or deleted by one request. Kafka's figure. */
const MAX_CHANGED_ACLS = 10_000;
/** Each filter is tried on each ACL, while all clients wait. */
const MAX_COMPARISONS = 20_000_000;

export const NO_AUTHORIZER: Outcome = {
  errorCode: ErrorCode.SECURITY_DISABLED,
  errorMessage: 'No Authorizer is configured on the broker. Set authorizer.class.name.',
};

const invalid = (errorMessage: string): Outcome => ({ errorCode: ErrorCode.INVALID_REQUEST, errorMessage });

function keyOf({ resourceType, resourceName, patternType, principal, host, operation, permissionType }: Acl): string {
  return JSON.stringify([resourceType, resourceName, patternType, principal, host, operation, permissionType]);
}

function faultOf(acl: Acl): string | undefined {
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

function hostRejectionOf({ host, permissionType }: Acl): Outcome | undefined {
  if (host === '') return invalid('Host pattern cannot be null or empty');
  // Klamm writes a level at which Kafka would take a range for a name, and ignore it.
  if (host.includes('/')) {
    const errorMessage =
      'CIDR-based ACL host patterns require metadata version 4.4-IV1 or higher. Add one ACL for each address.';
    return { errorCode: ErrorCode.UNSUPPORTED_VERSION, errorMessage };
  }
  if (permissionType !== Permission.deny || host === WILDCARD || addressRange(host)) return undefined;
  return invalid('A host is * or an IP address. This denial would never match a client.');
}

/** One that exists already is a success, and is not stored twice. */
export function decideCreateAcls(image: MetadataImage, wanted: readonly Acl[], newId: () => Uuid): Decision<Outcome[]> {
  const known = new Set(Array.from(image.access.acls.values(), keyOf));
  const records: MetadataRecord[] = [];
  const result = wanted.map((acl) => {
    const fault = faultOf(acl);
    const rejection = fault ? invalid(fault) : hostRejectionOf(acl);
    if (rejection) return rejection;
    if (known.size === known.add(keyOf(acl)).size) return SUCCESS;
    if (records.length >= MAX_CHANGED_ACLS || known.size > MAX_ACLS) {
      const limits = `A request creates at most ${MAX_CHANGED_ACLS} ACLs, and there can be ${MAX_ACLS} in all.`;
      throw new ApiError(ErrorCode.POLICY_VIOLATION, limits);
    }
    records.push({ ...acl, type: 'AccessControlEntry', id: newId() });
    return SUCCESS;
  });
  return { records, result };
}

export function decideDeleteAcls(
  image: MetadataImage,
  filters: readonly AclFilter[],
): Decision<(Outcome & { matchingAcls: (Acl & Outcome)[] })[]> {
  const acls = [...image.access.acls.values()];
  const tooMany = new ApiError(
    ErrorCode.INVALID_REQUEST,
    `Cannot remove more than ${MAX_CHANGED_ACLS} ACLs in one request, or try so many filters. Split it.`,
  );
  if (filters.length * acls.length > MAX_COMPARISONS) throw tooMany;
  const doomed = new Set<Uuid>();
  let listedCount = 0;
  const result = filters.map((filter) => {
    const unknown = unknownPartOf(filter);
    if (unknown) return { ...invalid(`Invalid ${unknown}`), matchingAcls: [] };
    const found = acls.filter((acl) => isFoundBy(filter, acl));
    for (const { id } of found) doomed.add(id);
    listedCount += found.length;
    if (doomed.size > MAX_CHANGED_ACLS || listedCount > MAX_ACLS) throw tooMany;
    return { ...SUCCESS, matchingAcls: found.map((acl) => ({ ...acl, ...SUCCESS })) };
  });
  return { records: Array.from(doomed, (id) => ({ type: 'RemoveAccessControlEntry', id })), result };
}
