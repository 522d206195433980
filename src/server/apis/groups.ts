// The requests that the group coordinator serves, and FindCoordinator.

import type { JoinResult } from '../../coordinator/group/classic/members.ts';
import { classicHeartbeat, join, leave, sync } from '../../coordinator/group/classic/requests.ts';
import { consumerHeartbeat, hasConsumerProtocol } from '../../coordinator/group/consumer/heartbeat.ts';
import { describeClassic, describeConsumer } from '../../coordinator/group/describe.ts';
import { callerOf, expectGroupId, rejectionOf } from '../../coordinator/group/membership.ts';
import {
  commitOffsets,
  deleteGroup,
  deleteOffsets,
  fetchOffsets,
  noOffset,
  type OffsetQuery,
  rejectCommit,
  withoutRepeats,
} from '../../coordinator/group/offset-requests.ts';
import type { GroupShard } from '../../coordinator/group/shard.ts';
import type { TransactionalWrite } from '../../coordinator/transaction/verification.ts';
import { messageOf } from '../../platform/errors.ts';
import { inTurns, into, mapEach } from '../../platform/time/turns.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ConsumerGroupDescribe } from '../../protocol/messages/consumer-group-describe.ts';
import { ConsumerGroupHeartbeat } from '../../protocol/messages/consumer-group-heartbeat.ts';
import { DeleteGroups } from '../../protocol/messages/delete-groups.ts';
import { DescribeGroups } from '../../protocol/messages/describe-groups.ts';
import { FindCoordinator } from '../../protocol/messages/find-coordinator.ts';
import { Heartbeat } from '../../protocol/messages/heartbeat.ts';
import { JoinGroup } from '../../protocol/messages/join-group.ts';
import { LeaveGroup } from '../../protocol/messages/leave-group.ts';
import { ListGroups } from '../../protocol/messages/list-groups.ts';
import { OffsetCommit } from '../../protocol/messages/offset-commit.ts';
import { OffsetDelete } from '../../protocol/messages/offset-delete.ts';
import { OffsetFetch } from '../../protocol/messages/offset-fetch.ts';
import { SyncGroup } from '../../protocol/messages/sync-group.ts';
import { TxnOffsetCommit } from '../../protocol/messages/txn-offset-commit.ts';
import { authorizedOperations as operationsOn } from '../access/rule.ts';
import { auditReset, mayBeReset } from '../audited.ts';
import { serve } from '../context.ts';
import { nodesFor } from '../nodes.ts';
import { loadShares } from '../share/load.ts';

const SHARE_KEY_TYPE = 2;
const SHARE_KEYS_FROM_VERSION = 6;
const SHARE_KEY = /^.+:[\w-]{22}:-?\d+$/s;

const NO_BYTES = Buffer.alloc(0);

/** An empty buffer costs several times as much to make as a small one. */
const copyOf = (bytes: Buffer): Buffer => (bytes.length > 0 ? Buffer.from(bytes) : NO_BYTES);

function nowhere(errorCode: number, errorMessage: string) {
  return { errorCode, errorMessage, nodeId: -1, host: '', port: -1 };
}

/** The first request of each kind makes its coordinator's topic. */
export const findCoordinator = serve(FindCoordinator, async ({ key, keyType, coordinatorKeys }, call, broker) => {
  const isShare = keyType === SHARE_KEY_TYPE && call.version >= SHARE_KEYS_FROM_VERSION;
  const topic = isShare
    ? (await loadShares(broker)).states.topic
    : [broker.groups.topic, broker.transactions.topic][keyType];
  const rejection = topic
    ? await topic.ensure().catch((error) => nowhere(ErrorCode.COORDINATOR_NOT_AVAILABLE, messageOf(error)))
    : nowhere(ErrorCode.INVALID_REQUEST, `Klamm has no coordinator for keys of type ${keyType}.`);
  const nodes = nodesFor(broker, call);
  const find = (id: string) => {
    if (rejection) return rejection;
    if (isShare && !SHARE_KEY.test(id))
      return nowhere(ErrorCode.INVALID_REQUEST, 'The key must be GROUP:TOPIC_ID:PARTITION.');
    const leader = topic?.leaderFor(id);
    const node = nodes.find(({ nodeId }) => nodeId === leader);
    if (!node)
      return nowhere(ErrorCode.COORDINATOR_NOT_AVAILABLE, `The key's partition of ${topic?.name} has no leader.`);
    return { errorMessage: null, nodeId: node.nodeId, host: node.host, port: node.port };
  };
  return { ...find(key), coordinators: coordinatorKeys.map((each) => ({ key: each, ...find(each) })) };
});

/** The response waits until the rest of the group has joined. */
export const joinGroup = serve(JoinGroup, async (request, call, { groups }) => {
  const { groupId, memberId, groupInstanceId, protocolType, sessionTimeoutMs, reason } = request;
  const { version } = call;
  const parameters = {
    ...callerOf(call),
    sessionTimeoutMs,
    rebalanceTimeoutMs: version === 0 ? sessionTimeoutMs : request.rebalanceTimeoutMs,
    protocols: new Map(request.protocols.map(({ name, metadata }) => [name, copyOf(metadata)])),
  };
  const response: JoinResult = await groups
    .runInTurn(groupId, (shard) =>
      join(shard, { groupId, memberId, groupInstanceId, protocolType, parameters, version, reason }),
    )
    .catch(rejectionOf);
  return { memberId, protocolName: version >= 7 ? null : '', ...response };
});

/** The response waits until the leader's assignment is stored. */
export const syncGroup = serve(SyncGroup, (request, { version }, { groups }) => {
  if (version >= 5 && (request.protocolType === null || request.protocolName === null)) {
    return { errorCode: ErrorCode.INCONSISTENT_GROUP_PROTOCOL };
  }
  const shares = new Map(request.assignments.map(({ memberId, assignment }) => [memberId, copyOf(assignment)]));
  return groups.runInTurn(request.groupId, (shard) => sync(shard, request, shares)).catch(rejectionOf);
});

export const heartbeat = serve(Heartbeat, (request, _call, { groups }) =>
  groups.run(request.groupId, (shard) => ({ errorCode: classicHeartbeat(shard, request) })).catch(rejectionOf),
);

/** From version 3 a request names several members. */
export const leaveGroup = serve(LeaveGroup, ({ groupId, memberId, members }, { version }, { groups }) =>
  groups
    .run(groupId, (shard) => {
      if (version >= 3) return { members: leave(shard, groupId, members) };
      return { errorCode: leave(shard, groupId, [{ memberId, groupInstanceId: null }])[0]?.errorCode };
    })
    .catch(rejectionOf),
);

/** In version 1 a member brings its own id, and may subscribe to a pattern. */
export const consumerGroupHeartbeat = serve(ConsumerGroupHeartbeat, (request, call, { groups, controller }) => {
  if (!hasConsumerProtocol(controller.image)) {
    const errorMessage = 'The consumer protocol needs the feature group.version at 1. Use group.protocol=classic.';
    return { errorCode: ErrorCode.UNSUPPORTED_VERSION, errorMessage };
  }
  return groups.runInTurn(request.groupId, (shard) => consumerHeartbeat(shard, request, call)).catch(rejectionOf);
});

/** This describes classic groups. Before version 6 a missing group is only called dead. */
export const describeGroups = serve(DescribeGroups, async (request, call, { groups }) => ({
  groups: await forEachId(request.groups, (groupId) => {
    const authorizedOperations = request.includeAuthorizedOperations ? operationsOn(call, 'Group', groupId) : undefined;
    return groups
      .run(groupId, (shard) => ({ ...describeClassic(shard, groupId), authorizedOperations }))
      .catch((error: unknown) => {
        const rejection = rejectionOf(error);
        if (rejection.errorCode !== ErrorCode.GROUP_ID_NOT_FOUND) throw error;
        return { groupState: 'Dead', ...(call.version >= 6 ? rejection : { authorizedOperations }) };
      });
  }),
}));

export const consumerGroupDescribe = serve(ConsumerGroupDescribe, async (request, call, { groups, controller }) => {
  if (!hasConsumerProtocol(controller.image)) {
    return { groups: request.groupIds.map((groupId) => ({ groupId, errorCode: ErrorCode.UNSUPPORTED_VERSION })) };
  }
  const describe = async (groupId: string) => {
    const authorizedOperations = request.includeAuthorizedOperations ? operationsOn(call, 'Group', groupId) : undefined;
    expectGroupId(groupId);
    return groups.run(groupId, (shard) => ({ ...describeConsumer(shard, groupId), authorizedOperations }));
  };
  return { groups: await forEachId(request.groupIds, describe) };
});

/** Serves each group once, in turn, so that repeats cannot multiply the response. A rejection is its group's result. */
async function forEachId<Result>(groupIds: readonly string[], action: (groupId: string) => Promise<Result>) {
  const results = [];
  for (const groupId of new Set(groupIds)) results.push({ groupId, ...(await action(groupId).catch(rejectionOf)) });
  return results;
}

function filterOf(words: readonly string[]): (word: string) => boolean {
  const wanted = new Set(words.map((word) => word.trim().toLowerCase()));
  return (word) => wanted.size === 0 || wanted.has(word.toLowerCase());
}

export const listGroups = serve(ListGroups, async ({ statesFilter, typesFilter }, _call, { groups, machine }) => {
  const [isWantedState, isWantedType] = [filterOf(statesFilter), filterOf(typesFilter)];
  const all = await groups.list();
  if (!groups.runtime.isComplete) return { errorCode: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS };
  const listing = mapEach(all, ({ id: groupId, membership: { protocolType, state: groupState, type: groupType } }) =>
    isWantedState(groupState) && isWantedType(groupType) ? { groupId, protocolType, groupState, groupType } : undefined,
  );
  return inTurns(machine.clock, into('groups', listing));
});

export const deleteGroups = serve(DeleteGroups, async ({ groupsNames }, _call, broker) => ({
  results: await forEachId(groupsNames, (groupId) =>
    broker.groups.run(groupId, (shard) =>
      shard.groups.get(groupId)?.membership.type === 'share'
        ? loadShares(broker).then(({ groups }) => groups.delete(groupId))
        : deleteGroup(shard, groupId),
    ),
  ),
}));

/** Version 10 names topics by id. */
export const offsetCommit = serve(OffsetCommit, async (request, call, broker) => {
  const { version } = call;
  const topics = version >= 10 ? request.topics : request.topics.map(({ name, partitions }) => ({ name, partitions }));
  const commit = {
    ...request,
    generationId: request.generationIdOrMemberEpoch,
    topics,
    version,
    isToldWhy: version >= 9,
  };
  let isReset = false;
  const results = await broker.groups
    .run(request.groupId, (shard) => {
      isReset = mayBeReset(commit, shard, call);
      return commitOffsets(shard, commit);
    })
    .catch((error) => rejectCommit(commit, rejectionOf(error).errorCode));
  if (isReset) auditReset(commit, results, call, broker);
  return { topics: results };
});

/** From version 5 the request adds the group's partition to the transaction by itself, and 6 names topics by id. */
export const txnOffsetCommit = serve(TxnOffsetCommit, async (request, { version }, { groups, transactions }) => {
  const { groupId, transactionalId, producerId, producerEpoch } = request;
  const transaction = { producerId, producerEpoch };
  const topics = version >= 6 ? request.topics : request.topics.map(({ name, partitions }) => ({ name, partitions }));
  const committer = { generationId: request.generationIdOrMemberEpoch, version: undefined, isToldWhy: version >= 6 };
  const commit = { ...request, ...committer, topics, retentionTimeMs: -1, transaction };
  let write: TransactionalWrite | undefined;
  const verifyAndCommit = (shard: GroupShard) => {
    expectGroupId(groupId);
    const { partition } = shard.log;
    // After a wait this runs again, and the verification goes by the write's identity.
    if (write?.partition !== partition) write = { transactionalId, ...transaction, partition, adds: version >= 5 };
    transactions.verify(write);
    return commitOffsets(shard, commit);
  };
  const reject = (error: unknown) => {
    const { errorCode } = rejectionOf(error);
    if (errorCode === ErrorCode.NOT_ENOUGH_REPLICAS) return rejectCommit(commit, ErrorCode.COORDINATOR_NOT_AVAILABLE);
    if (errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER) return rejectCommit(commit, ErrorCode.NOT_COORDINATOR);
    const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && version < 4;
    return rejectCommit(commit, isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode);
  };
  return { topics: await groups.run(groupId, verifyAndCommit).catch(reject) };
});

/** From version 8 a request asks about several groups, and version 10 names topics by id. */
export const offsetFetch = serve(OffsetFetch, async (request, { version }, { groups }) => {
  const respond = async (query: OffsetQuery) => {
    const { groupId } = query;
    try {
      return {
        groupId,
        topics: await groups.run(groupId, (shard) => fetchOffsets(shard, query, request.requireStable)),
      };
    } catch (error) {
      const { errorCode } = rejectionOf(error);
      // Version 1 has no place for an error but the partitions.
      const topics = (version === 1 ? query.topics : [])?.map(({ name, partitionIndexes }) => ({
        name,
        partitions: partitionIndexes.map((index) => noOffset(index, errorCode)),
      }));
      return { groupId, topics, errorCode };
    }
  };
  if (version < 8)
    return respond({ groupId: request.groupId, topics: request.topics, memberId: null, memberEpoch: -1 });
  const responses = [];
  for (const query of withoutRepeats(request.groups)) {
    const byName = query.topics?.map(({ name, partitionIndexes }) => ({ name, partitionIndexes })) ?? null;
    responses.push(await respond(version >= 10 ? query : { ...query, topics: byName }));
  }
  return { groups: responses };
});

export const offsetDelete = serve(OffsetDelete, (request, _call, { groups }) =>
  groups
    .run(request.groupId, (shard) => {
      expectGroupId(request.groupId);
      return { topics: deleteOffsets(shard, request) };
    })
    .catch(rejectionOf),
);
