// TxnOffsetCommit, versions 0 to 5. From version 5 it adds the group's partition to the transaction by itself.
import { commitOffsets, refuseCommit } from '../../groups/commit.ts';
import { expectGroupId, refusalOf } from '../../groups/refusal.ts';
import type { Shard } from '../../groups/shard.ts';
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
  const refuse = (error: unknown) => {
    const { errorCode } = refusalOf(error);
    if (errorCode === ErrorCode.NOT_ENOUGH_REPLICAS) return refuseCommit(commit, ErrorCode.COORDINATOR_NOT_AVAILABLE);
    if (errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER) return refuseCommit(commit, ErrorCode.NOT_COORDINATOR);
    const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && version < 4;
    return refuseCommit(commit, isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode);
  };
  return { topics: await groups.run(groupId, commitOnceAdmitted).catch(refuse) };
});
