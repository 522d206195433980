// All that serves share groups, apart from the fold of their members. A broker loads it when it first needs it.

import { describeShareGroup } from '../../coordinator/group/share/heartbeat.ts';
import { ShareGroups } from '../../coordinator/group/share/share-groups.ts';
import { ShareCoordinator } from '../../coordinator/share/coordinator.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { BrokerContext } from '../context.ts';
import { shareAcknowledge } from './acknowledge.ts';
import { alterOffsets, deleteOffsets, describeOffsets } from './offsets.ts';
import { ShareSessions } from './sessions.ts';
import { shareFetch } from './share-fetch.ts';

export function createShareService(broker: BrokerContext) {
  const states = new ShareCoordinator(broker.groups.parts);
  const sessions = new ShareSessions(broker, states);
  /** A broker of an earlier release would serve none of the partitions and states that it leads. */
  const checkNewGroup = (): void => {
    const [brokerId] = broker.groups.parts.layers().earlierBrokerIds ?? [];
    if (brokerId === undefined) return;
    const message = `Broker ${brokerId} runs an earlier release, which has no share groups. Upgrade it, or unregister it if it is gone.`;
    throw new ApiError(ErrorCode.UNSUPPORTED_VERSION, message);
  };
  return {
    states,
    sessions,
    groups: new ShareGroups(broker.groups, states, checkNewGroup),
    shareFetch,
    shareAcknowledge,
    describeShareGroup,
    describeOffsets,
    alterOffsets,
    deleteOffsets,
    async close(): Promise<void> {
      sessions.close();
      await states.close();
    },
  };
}

export type ShareService = ReturnType<typeof createShareService>;
