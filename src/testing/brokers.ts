// Finding things among the brokers of a test, of which a single node has one.

import { badArgument } from '../library/arguments.ts';
import { isActive } from '../metadata/brokers.ts';
import { without } from '../metadata/decisions/election.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { KlammError } from '../platform/errors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Partition } from '../replication/partition.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import type { BrokerContext } from '../server/context.ts';

/** The brokers that run and are not isolated. */
export type Brokers = readonly [BrokerContext, ...BrokerContext[]];

export interface Replica {
  readonly broker: BrokerContext;
  readonly partition: Partition;
}

const MAX_TOPICS_LISTED = 20;

/** Each broker has then applied all that is stored, and has the logs of a topic that a client was creating. */
export async function untilMetadataSettles(brokers: readonly BrokerContext[]): Promise<void> {
  await Promise.all(brokers.map(({ controller }) => controller.change(() => ({ records: [], result: undefined }))));
}

export function expectTopic([{ replicas }]: Brokers, name: string): HostedTopic {
  const topic = replicas.byName.get(name);
  if (topic) return topic;
  const others = [...replicas.byName.keys()].filter((each) => !isInternalTopic(each)).slice(0, MAX_TOPICS_LISTED);
  const known = others.length > 0 ? `The broker has ${others.join(', ')}.` : 'The broker has none.';
  throw new KlammError('KLAMM_UNKNOWN_TOPIC', `There is no topic "${name}". ${known}`);
}

export function expectPartition({ name, partitions }: HostedTopic, index: number): Partition {
  const partition = partitions[index];
  if (partition) return partition;
  throw badArgument(`${name} has no partition ${index}. Its last is ${partitions.length - 1}.`);
}

/** The replicas on these brokers of a partition that any of them has given. */
export function replicasOf(brokers: Brokers, { topic, index }: Partition): Replica[] {
  return brokers.flatMap((broker) => {
    const partition = broker.replicas.byId.get(topic.id)?.partitions[index];
    return partition?.isHosted ? [{ broker, partition }] : [];
  });
}

/** Throws an ApiError, which a wait takes as a state that may pass. */
export function leaderOf(brokers: Brokers, sought: Partition): Replica {
  const leader = replicasOf(brokers, sought).find(({ partition }) => partition.isAssignedLeader);
  if (leader) return leader;
  const message = `${sought.name} has no leader. Its replicas are on the brokers ${sought.image.replicas.join(', ')}.`;
  throw new ApiError(ErrorCode.LEADER_NOT_AVAILABLE, message);
}

/** Says what is still changing after brokers have come or gone, or gives undefined once nothing is. */
export function unrestAmong(brokers: Brokers, awaitsFollowers: boolean): string | undefined {
  const [{ controller, replicas }] = brokers;
  const ids = brokers.map(({ config }) => config.nodeId);
  const fenced = ids.find((id) => !isActive(controller.image.brokers.get(id)));
  if (fenced !== undefined) return `Broker ${fenced} is still fenced.`;
  for (const each of [...replicas.byName.values()].flatMap(({ partitions }) => partitions)) {
    const { leader, isr, adding } = each.image;
    // A log that is damaged or offline may never come back, and a reassignment may be throttled.
    const fit = replicasOf(brokers, each).filter(
      ({ partition }) => partition.stored?.servedLog && !partition.needsRepair,
    );
    if (leader < 0 && fit.length === each.image.replicas.length) return `${each.name} has no leader yet.`;
    const led = fit.find(({ broker }) => broker.config.nodeId === leader)?.partition;
    if (!led) continue;
    if (!led.leaderState) return `Broker ${leader} does not lead ${each.name} yet.`;
    if (!awaitsFollowers) continue;
    const fitIds = fit.map(({ broker }) => broker.config.nodeId);
    const [behind] = without(without(fitIds, isr), adding);
    if (behind !== undefined) return `Broker ${behind} is not in sync for ${each.name}.`;
    if (!led.leaderState.knowsEnd && led.hasEnoughReplicas(led.logFor(-1)))
      return `The followers of ${each.name} have not fetched from broker ${leader}.`;
  }
  return undefined;
}
