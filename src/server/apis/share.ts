// The requests of share groups. The work is in `share/`, which loads with the first of them.

import { callerOf, expectGroupId, rejectionOf } from '../../coordinator/group/membership.ts';
import { withoutRepeats } from '../../coordinator/group/offset-requests.ts';
import type { StateOperation } from '../../coordinator/share/coordinator.ts';
import { hasShareGroups } from '../../metadata/features.ts';
import { type Call, DelayedResponse } from '../../network/request-handler.ts';
import { allInTurns } from '../../platform/time/turns.ts';
import type { Api, ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { AlterShareGroupOffsets } from '../../protocol/messages/alter-share-group-offsets.ts';
import { DeleteShareGroupOffsets } from '../../protocol/messages/delete-share-group-offsets.ts';
import { DeleteShareGroupState } from '../../protocol/messages/delete-share-group-state.ts';
import { DescribeShareGroupOffsets } from '../../protocol/messages/describe-share-group-offsets.ts';
import { InitializeShareGroupState } from '../../protocol/messages/initialize-share-group-state.ts';
import { ReadShareGroupState } from '../../protocol/messages/read-share-group-state.ts';
import { ReadShareGroupStateSummary } from '../../protocol/messages/read-share-group-state-summary.ts';
import { ShareAcknowledge } from '../../protocol/messages/share-acknowledge.ts';
import { ShareFetch } from '../../protocol/messages/share-fetch.ts';
import { ShareGroupDescribe } from '../../protocol/messages/share-group-describe.ts';
import { ShareGroupHeartbeat } from '../../protocol/messages/share-group-heartbeat.ts';
import { WriteShareGroupState } from '../../protocol/messages/write-share-group-state.ts';
import { DENIED, authorizedOperations as operationsOn } from '../access/rule.ts';
import { type BrokerContext, type HandlerResult, serve } from '../context.ts';
import { loadShares } from '../share/load.ts';
import type { ShareService } from '../share/service.ts';

/** An ApiError becomes the result. */
function withShares<T>(broker: BrokerContext, action: (shares: ShareService) => T | Promise<T>) {
  const message =
    'Share groups need the feature share.version. Turn it on with klamm features upgrade --feature share.version=1.';
  const loading = hasShareGroups(broker.controller.image)
    ? loadShares(broker)
    : Promise.reject(new ApiError(ErrorCode.UNSUPPORTED_VERSION, message));
  return loading.then(action).catch(rejectionOf);
}

export const shareGroupHeartbeat = serve(ShareGroupHeartbeat, (request, call, broker) =>
  withShares(broker, ({ groups }) => groups.heartbeat(request, callerOf(call))),
);

export const shareGroupDescribe = serve(ShareGroupDescribe, async (request, call, broker) => {
  const groups = [];
  for (const groupId of new Set(request.groupIds)) {
    const described = await withShares(broker, async ({ describeShareGroup }) => {
      const authorizedOperations = request.includeAuthorizedOperations
        ? operationsOn(call, 'Group', groupId)
        : undefined;
      expectGroupId(groupId);
      return {
        ...(await broker.groups.run(groupId, (shard) => describeShareGroup(shard, groupId))),
        authorizedOperations,
      };
    });
    groups.push({ ...described, groupId });
  }
  return { groups };
});

export const shareFetch = serve(ShareFetch, (request, call, broker) => {
  const delayed = new DelayedResponse<HandlerResult<ResponseOf<typeof ShareFetch>>>(true);
  withShares(broker, (shares) => shares.shareFetch(request, call, broker, shares.sessions, delayed)).then(
    (rejection) => rejection && delayed.onResponse(rejection),
    (error: Error) => delayed.onResponse(error),
  );
  return delayed;
});

export const shareAcknowledge = serve(ShareAcknowledge, (request, call, broker) =>
  withShares(broker, (shares) => shares.shareAcknowledge(request, call, shares.sessions)),
);

/** A group without topics is described in all that it has. */
export const describeShareGroupOffsets = serve(DescribeShareGroupOffsets, async (request, _call, broker) => {
  const groups = [];
  for (const query of withoutRepeats(request.groups)) {
    const described = await withShares(broker, (shares) => shares.describeOffsets(query, broker, shares.states));
    groups.push({ ...described, groupId: query.groupId });
  }
  return { groups };
});

export const alterShareGroupOffsets = serve(AlterShareGroupOffsets, (request, _call, broker) =>
  withShares(broker, (shares) => shares.alterOffsets(request, broker, shares.groups)),
);

export const deleteShareGroupOffsets = serve(DeleteShareGroupOffsets, (request, _call, broker) =>
  withShares(broker, (shares) => shares.deleteOffsets(request, broker, shares.groups)),
);

interface StateRequest {
  readonly groupId: string;
  readonly topics: readonly { topicId: string; partitions: readonly { partition: number }[] }[];
}

/** Brokers send these to the share coordinator. Their order does not matter, so none holds up its connection. */
function serveState<A extends Api>(api: A, operation: StateOperation) {
  const respond = async ({ groupId, topics }: StateRequest, { rights }: Call, broker: BrokerContext) => {
    const isDenied = rights?.allows('ClusterAction', 'Cluster') === false;
    const resultOf = async (topicId: string, fields: { partition: number }) => {
      const key = { groupId, topicId, partition: fields.partition };
      const result = isDenied
        ? DENIED.Cluster
        : await withShares(broker, ({ states }) => states.serve(operation, key, fields));
      return { ...result, partition: fields.partition };
    };
    const results = (groupId === '' ? [] : topics).map(async ({ topicId, partitions }) => ({
      topicId,
      partitions: await allInTurns(broker.machine.clock, partitions, (fields) => resultOf(topicId, fields)),
    }));
    return { results: await Promise.all(results) };
  };
  return serve(api, (request, call, broker) => {
    const delayed = new DelayedResponse<HandlerResult<ResponseOf<A>>>(false);
    const give = (outcome: unknown): void => delayed.onResponse(outcome as never);
    respond(request as StateRequest, call, broker).then(give, give);
    return delayed;
  });
}

export const initializeShareGroupState = serveState(InitializeShareGroupState, 'initialize');
export const readShareGroupState = serveState(ReadShareGroupState, 'read');
export const writeShareGroupState = serveState(WriteShareGroupState, 'write');
export const deleteShareGroupState = serveState(DeleteShareGroupState, 'delete');
export const readShareGroupStateSummary = serveState(ReadShareGroupStateSummary, 'summarise');
