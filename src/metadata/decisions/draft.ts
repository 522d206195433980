import { assert } from '../../platform/errors.ts';
import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { type BrokerImage, brokerRecord } from '../brokers.ts';
import type { MetadataImage, TopicImage } from '../image.ts';
import {
  brokenInvariantOf,
  changedPartition,
  isSameList,
  LEADER_UNCHANGED,
  type PartitionImage,
} from '../partition.ts';
import { type MetadataRecord, type RecordOf, ResourceType } from '../records.ts';
import { type ElectionReason, type ElectionRules, type LogEnd, NO_LEADER, settle, without } from './election.ts';

/** What elections go by, besides the image. */
interface Circumstances {
  policyOf(topic: string): Pick<ElectionRules, 'minInsyncReplicas' | 'allowsUnclean' | 'isSynced'>;
  hasSession(brokerId: number): boolean;
  logEndOf(brokerId: number, key: string): LogEnd | null | undefined;
}

/** The key of a reported log end. A report holds only in the leader epoch in which the partition lost its leader. */
export function logEndKey(topicId: Uuid, index: number, { leaderEpoch }: PartitionImage): string {
  return `${topicId}/${index}/${leaderEpoch}`;
}

/** Gathers one decision's changes to brokers and partitions. Each partition may be changed once. */
export class Draft {
  readonly image: MetadataImage;
  readonly records: MetadataRecord[] = [];
  readonly elections: { name: string; leader: number; reason: ElectionReason }[] = [];
  readonly #circumstances: Circumstances;
  readonly #brokers: Map<number, BrokerImage>;
  readonly #policies = new Map<string, ReturnType<Circumstances['policyOf']>>();

  constructor(image: MetadataImage, circumstances: Circumstances) {
    this.image = image;
    this.#circumstances = circumstances;
    this.#brokers = new Map(image.brokers);
  }

  putBroker(broker: BrokerImage): void {
    assert(broker.epoch >= (this.#brokers.get(broker.id)?.epoch ?? -1), "a broker's epoch never falls");
    this.#brokers.set(broker.id, broker);
    this.records.push(brokerRecord(broker));
  }

  readonly stateOf: ElectionRules['stateOf'] = (id) => {
    const broker = this.#brokers.get(id);
    if (!broker) return 'down';
    if (!broker.fenced) return broker.inControlledShutdown ? 'leaving' : 'active';
    return broker.endpoints.length === 0 && this.#circumstances.hasSession(id) ? 'starting' : 'down';
  };

  rulesFor(topic: TopicImage, index: number): ElectionRules {
    const policy = this.#policies.get(topic.name) ?? this.#circumstances.policyOf(topic.name);
    this.#policies.set(topic.name, policy);
    const key = (): string => logEndKey(topic.id, index, topic.partitions[index] as PartitionImage);
    return { ...policy, stateOf: this.stateOf, logEndOf: (id) => this.#circumstances.logEndOf(id, key()) };
  }

  /** Stores `wanted` as far as the brokers allow. With `evenIfSame`, the partition epoch rises in any case. */
  putPartition(topic: TopicImage, index: number, wanted: PartitionImage, evenIfSame = false): void {
    const { partition, reason } = settle(wanted, this.rulesFor(topic, index));
    const before = topic.partitions[index] as PartitionImage;
    const record = changeRecord(topic.id, index, before, partition);
    // A partition that was stored in a broken state must not block the elections of all the others.
    const broken = brokenInvariantOf(before) ? undefined : brokenInvariantOf(changedPartition(before, record), before);
    assert(!broken, `${broken}, in a change of ${topic.name}-${index}`);
    const { isr, replicas, addingReplicas, removingReplicas, eligibleLeaderReplicas, lastKnownElr } = record;
    const lists = isr ?? replicas ?? addingReplicas ?? removingReplicas ?? eligibleLeaderReplicas ?? lastKnownElr;
    if (evenIfSame || lists || record.leader !== LEADER_UNCHANGED) this.records.push(record);
    if (reason) this.elections.push({ name: `${topic.name}-${index}`, leader: partition.leader, reason });
  }

  /** Elects leaders and trims ISRs for every partition, after `alter` has changed it. */
  settleAll(alter?: (partition: PartitionImage, topic: TopicImage, index: number) => PartitionImage): void {
    const isActive = (id: number): boolean => this.stateOf(id) === 'active';
    for (const topic of this.image.topics.values()) {
      for (const [index, before] of topic.partitions.entries()) {
        const wanted = alter?.(before, topic, index) ?? before;
        const isMoving = before.adding ?? before.removing;
        const isCalm = wanted === before && !isMoving && isActive(before.leader) && before.isr.every(isActive);
        if (!isCalm) this.putPartition(topic, index, wanted);
      }
    }
  }
}

function changed(before: readonly number[] = [], after: readonly number[] = []): number[] | null {
  return isSameList(before, after) ? null : [...after];
}

function changeRecord(
  topicId: Uuid,
  partitionId: number,
  before: PartitionImage,
  after: PartitionImage,
): RecordOf<'PartitionChange'> {
  const replicas = changed(before.replicas, after.replicas);
  // As in Kafka, a new leader epoch shuts out a replica that has been removed.
  const namesLeader = after.leader !== before.leader || without(before.replicas, after.replicas).length > 0;
  return {
    type: 'PartitionChange',
    partitionId,
    topicId,
    isr: changed(before.isr, after.isr),
    leader: namesLeader ? after.leader : LEADER_UNCHANGED,
    replicas,
    removingReplicas: changed(before.removing, after.removing),
    addingReplicas: changed(before.adding, after.adding),
    leaderRecoveryState: -1,
    directories: replicas?.map(() => ZERO_UUID) ?? null,
    eligibleLeaderReplicas: changed(before.eligible, after.eligible),
    lastKnownElr: changed(before.lastKnown, after.lastKnown),
  };
}

/**
 * A new `min.insync.replicas` may let high watermarks pass the eligible replicas, so these records clear them first.
 */
export function forgetEligible(image: MetadataImage, records: readonly MetadataRecord[]): MetadataRecord[] {
  const edits = records.flatMap((each) => (each.type === 'Config' && each.name === 'min.insync.replicas' ? each : []));
  const topics = edits.some(({ resourceType }) => resourceType === ResourceType.broker)
    ? [...image.topics.values()]
    : edits.flatMap(({ resourceName }) => image.topics.get(resourceName) ?? []);
  return topics.flatMap(({ id, partitions }) =>
    partitions.flatMap((before, index) => {
      if (before.leader === NO_LEADER || !(before.eligible ?? before.lastKnown)) return [];
      return changeRecord(id, index, before, { ...before, eligible: undefined, lastKnown: undefined });
    }),
  );
}
