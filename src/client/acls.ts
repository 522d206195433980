import { groupBy } from '../platform/lists.ts';
import { CreateAcls } from '../protocol/messages/create-acls.ts';
import { DeleteAcls } from '../protocol/messages/delete-acls.ts';
import { DescribeAcls } from '../protocol/messages/describe-acls.ts';
import { type Acl, type AclFilter, Operation, Pattern, Permission, Resource } from '../security/acl.ts';
import { accepted, ask, type Cluster } from './cluster.ts';

/** Kafka takes 10,000 changes in one request. */
const MAX_ACLS_A_REQUEST = 1000;

export const EVERY_ACL: AclFilter = {
  resourceTypeFilter: Resource.any,
  resourceNameFilter: null,
  patternTypeFilter: Pattern.any,
  principalFilter: null,
  hostFilter: null,
  operation: Operation.any,
  permissionType: Permission.any,
};

/** The filter that finds this ACL and no other. */
export function filterOf(acl: Acl): AclFilter {
  return {
    resourceTypeFilter: acl.resourceType,
    resourceNameFilter: acl.resourceName,
    patternTypeFilter: acl.patternType,
    principalFilter: acl.principal,
    hostFilter: acl.host,
    operation: acl.operation,
    permissionType: acl.permissionType,
  };
}

/** A broker without an authorizer rejects this with SECURITY_DISABLED. */
export async function describeAcls(cluster: Cluster, filter = EVERY_ACL): Promise<Acl[]> {
  const { resources } = await cluster.onAny(ask('list ACLs', DescribeAcls, filter));
  return resources.flatMap(({ acls, ...resource }) => acls.map((acl) => ({ ...resource, ...acl })));
}

function inRequests<T>(items: readonly T[]): Iterable<T[]> {
  let count = 0;
  return groupBy(items, () => Math.floor(count++ / MAX_ACLS_A_REQUEST)).values();
}

/** An ACL that exists already is no error. If one is rejected, others may have been created. */
export async function createAcls(cluster: Cluster, acls: readonly Acl[]): Promise<void> {
  for (const some of inRequests(acls)) {
    const creations = some.map((acl) => ({ ...acl, resourcePatternType: acl.patternType }));
    await cluster.onAny(async (connection) => {
      const { results } = await connection.call(CreateAcls, { creations });
      for (const [at, acl] of some.entries()) {
        accepted(`add the ACL of ${acl.principal} on ${acl.resourceName}`, results[at]);
      }
    });
  }
}

export async function deleteAcls(cluster: Cluster, all: readonly AclFilter[]): Promise<void> {
  for (const filters of inRequests(all)) {
    await cluster.onAny(async (connection) => {
      for (const result of (await connection.call(DeleteAcls, { filters })).filterResults) {
        for (const status of [result, ...result.matchingAcls]) accepted('remove ACLs', status);
      }
    });
  }
}
