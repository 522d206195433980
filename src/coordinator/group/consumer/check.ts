import type { RequestOf } from '../../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../../protocol/error-codes.ts';
import type { ConsumerGroupHeartbeat } from '../../../protocol/messages/consumer-group-heartbeat.ts';
import type { Shared } from '../host.ts';
import { checkPattern } from './pattern.ts';

/** A field is null, or -1, where nothing has changed since the member's last heartbeat. */
export type Beat = RequestOf<typeof ConsumerGroupHeartbeat>;

/** The epochs that are requests. A static member that is `away` keeps its partitions until its session ends. */
export const Epoch = { joining: 0, leaving: -1, away: -2 } as const;

/** Throws an ApiError if the request makes no sense in any group. */
export function checkHeartbeat(request: Beat, version: number, shared: Shared): void {
  const { assignors } = shared.settings;
  const fault = faultOf(request, version);
  if (fault) throw new ApiError(ErrorCode.INVALID_REQUEST, fault);
  const { serverAssignor, subscribedTopicRegex } = request;
  if (serverAssignor !== null && !assignors.includes(serverAssignor)) {
    const message = `ServerAssignor ${serverAssignor} is not supported. Supported assignors: ${assignors.join(', ')}.`;
    throw new ApiError(ErrorCode.UNSUPPORTED_ASSIGNOR, message);
  }
  if (subscribedTopicRegex) checkPattern(subscribedTopicRegex, shared);
}

function faultOf(request: Beat, version: number): string | undefined {
  const { memberEpoch, instanceId } = request;
  const needsMemberId = version >= 1 || memberEpoch > 0 || memberEpoch === Epoch.leaving;
  if (needsMemberId && request.memberId.trim() === '') return 'The member id is empty.';
  if (request.groupId.trim() === '') return 'The group id is empty.';
  if (instanceId?.trim() === '') return 'The instance id is empty.';
  if (request.rackId?.trim() === '') return 'The rack id is empty.';
  if (memberEpoch < Epoch.away) return `There is no member epoch ${memberEpoch}.`;
  if (memberEpoch === Epoch.away && instanceId === null)
    return 'Only a member with an instance id can leave for a while.';
  if (memberEpoch !== Epoch.joining) return undefined;
  if (request.rebalanceTimeoutMs === -1) return 'A member that joins must give its rebalance timeout.';
  if (request.topicPartitions?.length !== 0) return 'A member that joins must give an empty list of partitions.';
  const isSubscribed = request.subscribedTopicNames !== null || request.subscribedTopicRegex !== null;
  return isSubscribed ? undefined : 'A member that joins must give topics or a pattern.';
}
