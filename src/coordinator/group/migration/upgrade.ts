// The first member of the consumer protocol turns a running classic group into a consumer group. The classic members
// stay, each in an epoch that is the group's generation, and with the partitions that it has.
import type { MetadataImage } from '../../../metadata/image.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { ClassicGroup } from '../classic/group.ts';
import { type ClassicMember, type JoinParameters, NO_BYTES } from '../classic/members.ts';
import { MemberState, storedAssignment } from '../consumer/current-assignment.ts';
import { FIRST_EPOCH, type MemberMetadata } from '../consumer/group.ts';
import type { PartitionKey } from '../consumer/partitions.ts';
import { targetRecord } from '../consumer/target-assignment.ts';
import type { Change } from '../records.ts';
import { keysOfNamed, readAssignment, readSubscription } from './embedded.ts';

type Subscription = NonNullable<ReturnType<typeof readSubscription>>;

/** What a consumer group stores of a classic member. */
export function classicMetadata(
  instanceId: string | null,
  { clientId, clientHost, rebalanceTimeoutMs, sessionTimeoutMs, protocols }: JoinParameters,
  { topics, rackId }: Subscription,
): MemberMetadata {
  const supportedProtocols = [...protocols].map(([name, metadata]) => ({ name, metadata }));
  return {
    instanceId,
    rackId: rackId || null,
    clientId,
    clientHost,
    subscribedTopicNames: [...new Set(topics)].sort(),
    subscribedTopicRegex: '',
    rebalanceTimeoutMs,
    serverAssignor: null,
    classicMemberMetadata: { sessionTimeoutMs, supportedProtocols },
  };
}

function cannotUpgrade({ id }: ClassicGroup, reason: string): ApiError {
  const message = `Cannot upgrade classic group ${id} to consumer group because ${reason}.`;
  return new ApiError(ErrorCode.GROUP_ID_NOT_FOUND, message);
}

function readMember(group: ClassicGroup, member: ClassicMember, image: MetadataImage) {
  const { protocols } = member.parameters;
  // No protocol has been chosen during the first rebalance, and a later one may be about to change it.
  const [firstMetadata = NO_BYTES] = protocols.values();
  const subscription = readSubscription(protocols.get(group.protocolName ?? '') ?? firstMetadata);
  const assignment = readAssignment(member.assignment);
  if (!subscription || !assignment) throw cannotUpgrade(group, 'the embedded consumer protocol is malformed');
  if (assignment.userData?.length) {
    throw cannotUpgrade(
      group,
      'its assignor sends data of its own to the members. Switch to a standard assignor first',
    );
  }
  return {
    memberId: member.id,
    metadata: classicMetadata(member.instanceId, member.parameters, subscription),
    assigned: keysOfNamed(assignment.assignedPartitions, image),
    owned: keysOfNamed(subscription.ownedPartitions, image),
  };
}

/** Returns the records, which must be written in one batch. Throws an ApiError if the group has to stay classic. */
export function upgradeRecords(group: ClassicGroup): Change[] {
  const { id: groupId, generationId } = group;
  const { config, image } = group.shard.context;
  if (!config.migration.mayUpgrade) throw cannotUpgrade(group, 'online upgrade is disabled');
  if (group.protocolType !== 'consumer') {
    throw cannotUpgrade(group, 'the group does not use the consumer embedded protocol');
  }
  if (group.members.size > config.maxConsumerMembers) {
    throw cannotUpgrade(group, 'the group size exceeds the consumer group maximum size');
  }
  const members = group.members.all.map((member) => readMember(group, member, image));
  const held = new Set(members.flatMap(({ assigned }) => [...assigned]));
  if (held.size < members.reduce((count, { assigned }) => count + assigned.size, 0)) {
    throw cannotUpgrade(group, 'its assignor gives one partition to several members');
  }

  const heldSince = (keys: Iterable<PartitionKey>) => new Map([...keys].map((key) => [key, generationId]));
  const memberRecords = members.flatMap(({ memberId, metadata, assigned, owned }): Change[] => {
    // In the middle of a cooperative rebalance a member still reads partitions that are assigned to nobody.
    const revoking = heldSince([...owned].filter((key) => !held.has(key)));
    for (const key of revoking.keys()) held.add(key);
    const state = revoking.size > 0 ? MemberState.unrevoked : MemberState.stable;
    const current = {
      epoch: generationId,
      previousEpoch: generationId,
      state,
      assigned: heldSince(assigned),
      revoking,
    };
    const key = { groupId, memberId };
    return [
      { kind: 'member', key, value: metadata },
      targetRecord(groupId, memberId, assigned),
      { kind: 'currentAssignment', key, value: storedAssignment(current) },
    ];
  });
  const epoch = Math.max(FIRST_EPOCH, generationId);
  return [
    ...group.tombstones(),
    { kind: 'epoch', key: { groupId }, value: { epoch } },
    ...memberRecords,
    { kind: 'targetEpoch', key: { groupId }, value: { assignmentEpoch: epoch } },
  ];
}
