// Once the last member of the consumer protocol has gone, the classic members get their classic group back.
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import { quoteGroup } from '../../../storage/policy/group-hold.ts';
import { chooseProtocol, type JoinParameters, NO_BYTES, storedMember } from '../classic/members.ts';
import type { CurrentAssignment } from '../consumer/current-assignment.ts';
import type { OwningShard } from '../membership.ts';
import type { Change, ValueOf } from '../records.ts';
import { writeAssignment } from './embedded.ts';

interface Downgrade {
  groupId: string;
  generation: number;
  members: readonly { id: string; metadata: ValueOf<'member'>; current: CurrentAssignment }[];
  /** The records that delete the consumer group. */
  tombstones: readonly Change[];
  mustRebalance: boolean;
}

function parametersOf(metadata: ValueOf<'member'>): JoinParameters {
  const { clientId, clientHost, rebalanceTimeoutMs, classicMemberMetadata: classic } = metadata;
  const protocols = new Map(classic?.supportedProtocols.map(({ name, metadata: bytes }) => [name, bytes]));
  return { clientId, clientHost, rebalanceTimeoutMs, sessionTimeoutMs: classic?.sessionTimeoutMs ?? 0, protocols };
}

export function protocolAfterDowngrade(members: Downgrade['members']): string | null {
  return chooseProtocol(members.map(({ metadata }) => ({ parameters: parametersOf(metadata) })));
}

/** Returns false, and changes nothing, if the records do not fit in a batch. The members can go on as they are then. */
export function downgrade(
  shard: OwningShard,
  { groupId, generation, members, tombstones, mustRebalance }: Downgrade,
): boolean {
  const { image, machine } = shard.context;
  const protocol = protocolAfterDowngrade(members);
  const value = {
    protocolType: 'consumer',
    generation,
    protocol,
    // A group that is stored without a leader rebalances when it is loaded, so a crash cannot lose the rebalance.
    leader: mustRebalance ? null : members[0]?.id,
    currentStateTimestamp: machine.clock.wallMs(),
    members: members.map(({ id, metadata, current }) => {
      const parameters = parametersOf(metadata);
      const subscription = parameters.protocols.get(protocol ?? '') ?? NO_BYTES;
      const assignment = writeAssignment(current.assigned.keys(), subscription, image);
      return storedMember({ id, instanceId: metadata.instanceId, parameters, assignment }, subscription);
    }),
  };
  try {
    shard.write([...tombstones, { kind: 'classic', key: { group: groupId }, value }]);
    return true;
  } catch (error) {
    if (!(error instanceof ApiError) || error.errorCode !== ErrorCode.MESSAGE_TOO_LARGE) throw error;
    machine.logger.warn(
      `The group ${quoteGroup(groupId)} stays a consumer group, with only classic members. ${error.message}`,
    );
    return false;
  }
}
