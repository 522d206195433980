// Makes the source's ACLs hold here too. An ACL's id is a digest of the ACL and the mirror's name, which tells the
// mirror's own ACLs from all others without any further state.

import { EVERY_ACL } from '../client/acls.ts';
import { accepted, type Cluster } from '../client/cluster.ts';
import { aclRejectionOf, keyOfAcl, MAX_ACLS, MAX_CHANGED_ACLS } from '../metadata/decisions/security.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { mirrorOf, mirrorsIn } from '../metadata/mirrors.ts';
import type { MetadataRecord } from '../metadata/records.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { nodeCrypto } from '../platform/lazy.ts';
import type { Uuid } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { DescribeAcls } from '../protocol/messages/describe-acls.ts';
import { type Acl, coversName, Operation, Pattern, Permission, Resource } from '../security/acl.ts';
import type { MirrorParts } from './parts.ts';

function idOf(name: string, acl: Acl): Uuid {
  return nodeCrypto()
    .createHash('sha256')
    .update(`${name} ${keyOfAcl(acl)}`)
    .digest()
    .toString('base64url', 0, 16);
}

/** No ACL of the source may give a right over this cluster, or change who may use a topic of its own. */
function wantedOf(acl: Acl, mirrored: readonly string[], others: readonly string[]): Acl[] {
  const { resourceType, operation } = acl;
  if (resourceType === Resource.Group || resourceType === Resource.TransactionalId) return [acl];
  if (resourceType === Resource.Cluster) return operation === Operation.IdempotentWrite ? [acl] : [];
  if (resourceType !== Resource.Topic) return [];
  const covered = mirrored.filter((topic) => coversName(acl, topic));
  if (covered.length > 0 && !others.some((topic) => coversName(acl, topic))) return [acl];
  return covered.map((resourceName) => ({ ...acl, resourceName, patternType: Pattern.literal }));
}

function decide(image: MetadataImage, name: string, theirs: readonly Acl[], included: readonly string[]) {
  const own = [...image.topics.keys()].filter((topic) => !isInternalTopic(topic));
  const others = own.filter((topic) => mirrorOf(image, topic) !== name);
  // A copy outlives the source's topic, and stays as closed as it was.
  const mirrored = [...new Set([...included, ...own]).values()].filter(
    (topic) => !image.topics.has(topic) || mirrorOf(image, topic) === name,
  );
  const wanted = new Map(theirs.flatMap((acl) => wantedOf(acl, mirrored, others)).map((acl) => [keyOfAcl(acl), acl]));
  const records: MetadataRecord[] = [];
  for (const acl of image.access.acls.values()) {
    if (!wanted.delete(keyOfAcl(acl)) && acl.id === idOf(name, acl))
      records.push({ type: 'RemoveAccessControlEntry', id: acl.id });
  }
  // Denials come first and old ACLs go last, in case that takes several changes.
  const added = [...wanted.values()].sort((a, b) => a.permissionType - b.permissionType);
  if (image.access.acls.size + added.length > MAX_ACLS) throw new Error(`There would be more than ${MAX_ACLS} ACLs.`);
  const faults = added.map((acl) => aclRejectionOf(acl, image.level));
  const creations = added.flatMap((acl, index): MetadataRecord | [] =>
    faults[index]?.errorCode ? [] : { ...acl, type: 'AccessControlEntry', id: idOf(name, acl) },
  );
  const rejected = added.flatMap((acl, index) => (faults[index]?.errorCode ? { acl, ...faults[index] } : []));
  const all = mirrorsIn(image).has(name) ? [...creations, ...records] : [];
  return { records: all.slice(0, MAX_CHANGED_ACLS), result: { rejected, isWhole: all.length <= MAX_CHANGED_ACLS } };
}

/** Resolves to notes on what does not follow. Rejects if the copies would be more open here than at the source. */
export async function followAcls(
  name: string,
  cluster: Cluster,
  included: readonly string[],
  { controller, hasAuthorizer }: MirrorParts,
): Promise<string[]> {
  const response = await cluster.onAny((connection) => connection.call(DescribeAcls, EVERY_ACL));
  if (response.errorCode === ErrorCode.SECURITY_DISABLED) return [];
  if (!hasAuthorizer)
    return ['The source has an authorizer and this broker has none, so every client of this one may read the copies.'];
  if (response.errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
    return ["No ACL follows, since the mirror's user lacks Describe on the source's cluster."];
  const theirs = accepted("read the source's ACLs", response).resources.flatMap(({ acls, ...resource }) =>
    acls.map((acl) => ({ ...resource, ...acl })),
  );
  const trial = decide(controller.image, name, theirs, included);
  const denial = trial.result.rejected.find(({ acl }) => acl.permissionType === Permission.deny);
  if (denial)
    throw new Error(
      `The source denies ${denial.acl.principal} in a way that cannot be stored here. ${denial.errorMessage}`,
    );
  for (let isWhole = trial.records.length === 0; !isWhole; ) {
    ({ isWhole } = await controller.changeAs({ part: `The mirror ${name}` }, (image) =>
      decide(image, name, theirs, included),
    ));
  }
  return trial.result.rejected.map(
    ({ acl, errorMessage }) => `An ACL of ${acl.principal} does not follow. ${errorMessage}`,
  );
}
