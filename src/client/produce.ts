import type { KlammError } from '../platform/errors.ts';
import { ApiVersions } from '../protocol/messages/api-versions.ts';
import { InitProducerId } from '../protocol/messages/init-producer-id.ts';
import { Produce } from '../protocol/messages/produce.ts';
import type { Cluster } from './cluster.ts';
import { type ConfigEntry, valueIn } from './configs.ts';
import { askLeaders, byTopic, type TopicPartition } from './leaders.ts';
import { accepted, type Verdict } from './rejection.ts';

const MAX_BATCH_BYTES = 1024 * 1024;
/** Room for a codec that makes a batch larger, as each does with random bytes. */
const COMPRESSION_MARGIN = 0.9;

export interface OutgoingBatch extends TopicPartition {
  readonly bytes: Buffer;
}

export interface SendOptions {
  acks: number;
  maxRetries: number;
}

/** How large a batch may grow before compression, by its topic's configs. */
export function batchLimitOf(settings: readonly ConfigEntry[]): number {
  const limits = ['max.message.bytes', 'segment.bytes'].map((name) => Number(valueIn(settings, name) ?? Infinity));
  return Math.floor(COMPRESSION_MARGIN * Math.min(MAX_BATCH_BYTES, ...limits));
}

export function newProducer(cluster: Cluster): Promise<{ producerId: number; producerEpoch: number }> {
  const body = { transactionalId: null, transactionTimeoutMs: cluster.settings.requestTimeoutMs };
  return cluster.onAny(async (connection) =>
    accepted('get a producer id', await connection.call(InitProducerId, body)),
  );
}

/** At most one batch for each partition. With `acks=0` every batch counts as taken. */
export function sendBatches<B extends OutgoingBatch>(
  cluster: Cluster,
  batches: readonly B[],
  { acks, maxRetries }: SendOptions,
): Promise<Map<B, (Verdict & { baseOffset: number }) | KlammError>> {
  return askLeaders(cluster, batches, {
    what: 'write to',
    lane: 'data',
    maxRetries,
    async send(connection, own) {
      const topics = byTopic(own, ({ partition, bytes }) => ({ index: partition, records: bytes }));
      const topicData = topics.map(({ name, partitions }) => ({ name, partitionData: partitions }));
      const body = { acks, timeoutMs: cluster.settings.requestTimeoutMs, topicData };
      if (acks === 0) {
        await connection.post(Produce, connection.requireVersion(Produce), body);
        // Responses come in order, so this one shows that the broker has read the records.
        await connection.send(ApiVersions, 0, {});
        return own.map(({ topic, partition }) => ({ topic, partition, errorCode: 0, baseOffset: -1 }));
      }
      return (await connection.call(Produce, body)).responses.flatMap(({ name, partitionResponses }) =>
        partitionResponses.map(({ index, errorCode, errorMessage, recordErrors, baseOffset }) => ({
          topic: name,
          partition: index,
          errorCode,
          errorMessage: recordErrors[0]?.batchIndexErrorMessage ?? errorMessage,
          baseOffset,
        })),
      );
    },
  });
}
