import type { BrokerImage } from '../brokers.ts';
import type { TopicImage } from '../image.ts';
import type { Draft } from './draft.ts';
import { distrust, type LogState, without } from './election.ts';

/**
 * The first thing that a process does, before it opens a log. What its predecessor led passes to others, and it
 * leaves the ISR of each log that may have lost something.
 */
export function register(
  draft: Draft,
  broker: Pick<BrokerImage, 'id' | 'epoch' | 'incarnationId' | 'rack' | 'logDirs' | 'isCordoned'>,
  stateOf: (topic: TopicImage, index: number) => LogState,
): void {
  draft.putBroker({ ...broker, endpoints: [], fenced: true, inControlledShutdown: false });
  draft.settleAll((partition, topic, index) =>
    partition.replicas.includes(broker.id) ? distrust(partition, broker.id, stateOf(topic, index)) : partition,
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

/** A broker gives up the partitions whose logs have failed, where another is in sync to carry on. */
export function resign(draft: Draft, brokerId: number, failed: Iterable<readonly [TopicImage, number]>): void {
  for (const [topic, index] of failed) {
    const partition = topic.partitions[index];
    if (!partition?.isr.includes(brokerId) && !partition?.eligible?.includes(brokerId)) continue;
    const isr = without(partition.isr, [brokerId]);
    if (partition.isr.includes(brokerId) && !isr.some((id) => draft.stateOf(id) === 'active')) continue;
    draft.putPartition(topic, index, { ...partition, isr, eligible: without(partition.eligible, [brokerId]) });
  }
}
