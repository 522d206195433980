// TxnOffsetCommit, versions 0 to 5. From version 5 it adds the group's partition to the transaction by itself.
import { commitOffsets, rejectCommit } from '../../coordinator/group/commit.ts';
import { expectGroupId, rejectionOf } from '../../coordinator/group/rejection.ts';
import type { Shard } from '../../coordinator/group/shard.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { TxnOffsetCommit } from '../../protocol/messages/txn-offset-commit.ts';
import { serve } from '../api-handler.ts';

export const txnOffsetCommit = serve(TxnOffsetCommit, async (request, { version }, { groups, transactions }) => {
  const { groupId, transactionalId, producerId, producerEpoch } = request;
  const transaction = { producerId, producerEpoch };
  const commit = { ...request, retentionTimeMs: -1, version: undefined, transaction };
  const commitOnceAdmitted = async (shard: Shard) => {
    expectGroupId(groupId);
    const write = { transactionalId, ...transaction, partition: shard.partition, adds: version >= 5 };
    for (let wait = transactions.admit(write); wait; wait = transactions.admit(write)) await wait;
    return commitOffsets(shard, commit);
  };
  const reject = (error: unknown) => {
    const { errorCode } = rejectionOf(error);
    if (errorCode === ErrorCode.NOT_ENOUGH_REPLICAS) return rejectCommit(commit, ErrorCode.COORDINATOR_NOT_AVAILABLE);
    if (errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER) return rejectCommit(commit, ErrorCode.NOT_COORDINATOR);
    const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && version < 4;
    return rejectCommit(commit, isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode);
  };
  return { topics: await groups.run(groupId, commitOnceAdmitted).catch(reject) };
});
