import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { BrokerImage } from '../brokers.ts';
import { PRODUCER_IDS_PER_BLOCK } from '../controller.ts';
import { SUPPORTED_FEATURES } from '../features.ts';
import type { TopicImage } from '../image.ts';
import { partitionRecord } from '../partition.ts';
import type { Draft } from './draft.ts';
import { type LogState, NO_LEADER, trustedOf, withLogState, without } from './election.ts';

/**
 * Registers a broker before it opens any log. The partitions that its last process led pass to other brokers, and it
 * leaves the ISR of each log that may have lost records.
 */
export function register(
  draft: Draft,
  broker: Pick<BrokerImage, 'id' | 'epoch' | 'incarnationId' | 'rack' | 'logDirs' | 'isCordoned'>,
  stateOf: (topic: TopicImage, index: number) => LogState,
): void {
  // A directory that has gone stays on the list until `serve`, by when its logs are known to be lost.
  const logDirs = [...new Set([...broker.logDirs, ...(draft.image.brokers.get(broker.id)?.logDirs ?? [])])];
  putWithLogs(
    draft,
    { ...broker, logDirs, features: SUPPORTED_FEATURES, endpoints: [], fenced: true, inControlledShutdown: false },
    stateOf,
  );
}

/** Changes a broker, which leaves the ISR of each log that is not whole. */
export function putWithLogs(
  draft: Draft,
  broker: BrokerImage,
  stateOf: (topic: TopicImage, index: number) => LogState,
): void {
  draft.putBroker(broker);
  draft.settleAll((partition, topic, index) =>
    partition.replicas.includes(broker.id) ? withLogState(partition, broker.id, stateOf(topic, index)) : partition,
  );
}

/** Fences, unfences or retires brokers, with the elections that follow. */
export function updateBrokers(draft: Draft, ids: readonly number[], fields: Partial<BrokerImage>): void {
  for (const id of ids) {
    const broker = draft.image.brokers.get(id);
    if (broker) draft.putBroker({ ...broker, ...fields });
  }
  draft.settleAll();
}

/**
 * A broker gives up the partitions whose logs have failed, lack records or cannot grow, where another is in sync to
 * carry on. A log that only cannot grow stays eligible, since it may hold the last copy of committed records.
 */
export function resign(
  draft: Draft,
  brokerId: number,
  failed: Iterable<readonly [TopicImage, number]>,
  isWhole: (topic: TopicImage, index: number) => boolean,
): void {
  for (const [topic, index] of failed) {
    const partition = topic.partitions[index];
    if (!partition?.isr.includes(brokerId) && !partition?.eligible?.includes(brokerId)) continue;
    if (without(trustedOf(partition), [brokerId]).length === 0) continue;
    const isr = without(partition.isr, [brokerId]);
    if (partition.isr.includes(brokerId) && !isr.some((id) => draft.stateOf(id) === 'active')) continue;
    const others = without(partition.eligible, [brokerId]);
    if (isWhole(topic, index) && !partition.isr.includes(brokerId)) continue;
    draft.putPartition(topic, index, {
      ...partition,
      isr,
      eligible: isWhole(topic, index) ? [...others, brokerId] : others,
    });
  }
}

/** New partitions no longer go to the broker. Its partitions keep it as a replica until they are reassigned. */
export function unregister(draft: Draft, brokerId: number): void {
  const broker = draft.image.brokers.get(brokerId);
  if (!broker) throw notRegistered(brokerId);
  if (draft.stateOf(brokerId) !== 'down') throw stillRunning(brokerId);
  draft.records.push({ type: 'UnregisterBroker', brokerId, brokerEpoch: broker.epoch });
}

export function notRegistered(brokerId: number): ApiError {
  return new ApiError(ErrorCode.BROKER_ID_NOT_REGISTERED, `Broker ID ${brokerId} is not currently registered`);
}

export function stillRunning(brokerId: number): ApiError {
  return new ApiError(ErrorCode.INVALID_REQUEST, `Broker ${brokerId} is running. Stop it first.`);
}

/**
 * Makes metadata from a backup safe, which is older than the logs by up to `lostChanges`. Its epochs and producer ids
 * may have been used since, and its ISRs prove nothing, so each partition goes to its most complete log.
 */
export function resetAfterRestore({ image, records }: Draft, brokerId: number, lostChanges: number): void {
  const nextProducerId = image.nextProducerId + lostChanges * PRODUCER_IDS_PER_BLOCK;
  records.push({ type: 'ProducerIds', brokerId, brokerEpoch: -1, nextProducerId });
  for (const { id, partitions } of image.topics.values()) {
    for (const [index, partition] of partitions.entries()) {
      const epochs = {
        leaderEpoch: partition.leaderEpoch + lostChanges,
        partitionEpoch: partition.partitionEpoch + lostChanges,
      };
      const doubts = { leader: NO_LEADER, isr: [], eligible: undefined, lastKnown: partition.replicas };
      records.push(partitionRecord(id, index, { ...partition, ...epochs, ...doubts }));
    }
  }
}
