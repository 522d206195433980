// AddPartitionsToTxn, versions 0 to 5. Producers send up to version 3; the later ones are for brokers.
// A producer needs Write on its transactional id and on each topic, and a broker ClusterAction.

import { expectOwner } from '../../coordinator/transaction/rules.ts';
import { BUMPING } from '../../coordinator/transaction/transaction.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Call } from '../../network/request-handler.ts';
import type { RequestOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { AddPartitionsToTxn } from '../../protocol/messages/add-partitions-to-txn.ts';
import { serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { rejectionCode } from '../transaction-errors.ts';

const FIRST_VERSION_FOR_BROKERS = 4;

type Wanted = RequestOf<typeof AddPartitionsToTxn>['transactions'][number];

async function response(wanted: Wanted, { version, rights }: Call, { replicas, transactions }: BrokerContext) {
  const isFromBroker = version >= FIRST_VERSION_FOR_BROKERS;
  const results = (codeOf: (topic: string, index: number) => number) =>
    wanted.topics.map(({ name, partitions }) => ({
      name,
      resultsByPartition: partitions.map((index) => ({
        partitionIndex: index,
        partitionErrorCode: codeOf(name, index),
      })),
    }));
  if (!isFromBroker && rights?.allows('Write', 'TransactionalId', wanted.transactionalId) === false) {
    return results(() => ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
  }
  const faultOf = (topic: string, index: number): number | undefined => {
    const isBarred = !isFromBroker && (isInternalTopic(topic) || rights?.allows('Write', 'Topic', topic) === false);
    if (isBarred) return ErrorCode.TOPIC_AUTHORIZATION_FAILED;
    return replicas.byName.get(topic)?.partitions[index] ? undefined : ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  };
  if (wanted.topics.some(({ name, partitions }) => partitions.some((index) => faultOf(name, index)))) {
    return results((topic, index) => faultOf(topic, index) ?? ErrorCode.OPERATION_NOT_ATTEMPTED);
  }
  try {
    if (wanted.verifyOnly) {
      const { partitions } = expectOwner(await transactions.find(wanted.transactionalId), wanted);
      return results((topic, index) =>
        partitions.has(`${topic}-${index}`) ? ErrorCode.NONE : ErrorCode.TRANSACTION_ABORTABLE,
      );
    }
    const names = wanted.topics.flatMap(({ name, partitions }) => partitions.map((index) => `${name}-${index}`));
    await transactions.add(wanted, names, isFromBroker ? BUMPING : 0);
    return results(() => ErrorCode.NONE);
  } catch (error) {
    const errorCode = rejectionCode(error, { knowsFencing: version >= 2 });
    return results(() => errorCode);
  }
}

export const addPartitionsToTxn = serve(AddPartitionsToTxn, async (request, call, broker) => {
  if (call.version < FIRST_VERSION_FOR_BROKERS) {
    const wanted = {
      transactionalId: request.v3AndBelowTransactionalId,
      producerId: request.v3AndBelowProducerId,
      producerEpoch: request.v3AndBelowProducerEpoch,
      topics: request.v3AndBelowTopics,
      verifyOnly: false,
    };
    return { resultsByTopicV3AndBelow: await response(wanted, call, broker) };
  }
  if (call.rights?.allows('ClusterAction', 'Cluster') === false)
    return { errorCode: ErrorCode.CLUSTER_AUTHORIZATION_FAILED };
  const resultsByTransaction = [];
  for (const wanted of request.transactions) {
    resultsByTransaction.push({
      transactionalId: wanted.transactionalId,
      topicResults: await response(wanted, call, broker),
    });
  }
  return { resultsByTransaction };
});
