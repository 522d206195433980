import { type Uuid, ZERO_UUID } from '../../platform/uuid.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { type BrokerImage, isActive } from '../brokers.ts';
import type { MetadataImage } from '../image.ts';
import { partitionRecord } from '../partition.ts';
import type { MetadataRecord } from '../records.ts';

/** Kafka's limit on the partitions, and on the records, of one request. */
export const MAX_RECORDS_PER_REQUEST = 10_000;

/** Where new partitions can go: on one node, in one of its log directories, or on a cluster's brokers. */
export interface Placement {
  nodeId: number;
  /** This is called once for each partition, and returns undefined if every directory is cordoned. */
  nextDirectoryId(): Uuid | undefined;
  cluster?: { readonly brokers: ReadonlyMap<number, BrokerImage>; spread(): Spread };
}

export function badAssignment(message: string): ApiError {
  return new ApiError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, message);
}

/** Checks the replicas that a client chose for a partition. */
export function checkAssignment(brokerIds: readonly number[], { nodeId, cluster }: Placement): void {
  const includes = (what: string): ApiError => badAssignment(`The manual partition assignment includes ${what}.`);
  if (brokerIds.length === 0) throw includes('an empty replica list');
  const sorted = brokerIds.toSorted((a, b) => a - b);
  for (const [index, id] of sorted.entries()) {
    if (!(cluster?.brokers.has(id) ?? id === nodeId)) throw includes(`broker ${id}, but no such broker is registered`);
    if (id === sorted[index - 1]) throw includes(`the broker ${id} more than once`);
  }
}

/** A new partition also needs a leader, and as many replicas as its topic's other partitions have. */
export function checkNewAssignment(brokerIds: readonly number[], factor: number, placement: Placement): void {
  checkAssignment(brokerIds, placement);
  if (brokerIds.length !== factor) {
    throw badAssignment(
      `The manual partition assignment includes a partition with ${brokerIds.length} replica(s), but this is not consistent with previous partitions, which have ${factor} replica(s).`,
    );
  }
  const brokers = placement.cluster?.brokers;
  if (!brokers || brokerIds.some((id) => isActive(brokers.get(id)))) return;
  throw badAssignment('All brokers specified in the manual partition assignment are fenced or in controlled shutdown.');
}

function unreachable(factor: number, cause: string): ApiError {
  return new ApiError(
    ErrorCode.INVALID_REPLICATION_FACTOR,
    `Unable to replicate the partition ${factor} time(s): ${cause}`,
  );
}

function tooFewBrokers(factor: number, count: number, advice = ''): ApiError {
  return unreachable(
    factor,
    `The target replication factor of ${factor} cannot be reached because only ${count} broker(s) are registered or some brokers have all their log directories cordoned.${advice}`,
  );
}

/**
 * The replicas of `count` new partitions. `factorConfig` names the broker config that the factor comes from, if any.
 */
export function chooseReplicas(
  count: number,
  factor: number,
  { nodeId, cluster }: Placement,
  factorConfig?: string,
): number[][] {
  const spread = cluster?.spread();
  const brokerCount = spread?.brokerCount ?? 1;
  if (factor > brokerCount) {
    const advice = cluster && factorConfig && ` Start more brokers, or set a lower ${factorConfig} on every broker.`;
    throw tooFewBrokers(factor, brokerCount, advice);
  }
  if (!spread) return new Array(count).fill([nodeId]);
  if (!spread.hasActiveBroker) throw unreachable(factor, 'All brokers are currently fenced.');
  return spread.place(count, factor);
}

/** The records of a topic's partitions from `first` on. */
export function newPartitions(
  topicId: Uuid,
  first: number,
  assignments: readonly (readonly number[])[],
  { cluster, nextDirectoryId }: Placement,
): MetadataRecord[] {
  return assignments.map((replicas, index) => {
    const directoryId = nextDirectoryId();
    if (directoryId === undefined) throw tooFewBrokers(1, 1);
    const isr = cluster ? replicas.filter((id) => isActive(cluster.brokers.get(id))) : replicas;
    const directories = cluster ? replicas.map(() => ZERO_UUID) : [directoryId];
    const fresh = { leader: isr[0] as number, leaderEpoch: 0, partitionEpoch: 0, replicas, isr, directories };
    return partitionRecord(topicId, first + index, fresh);
  });
}

interface Candidate {
  readonly broker: BrokerImage;
  leaders: number;
  replicas: number;
  /** These two count only the partitions that are being placed. */
  newLeaders: number;
  newReplicas: number;
}

function least(candidates: readonly Candidate[], scoreOf: (candidate: Candidate) => number[]): Candidate {
  const scored = candidates.map((candidate) => ({ candidate, score: scoreOf(candidate) }));
  const order = (a: number[], b: number[]): number => a.reduce((found, each, at) => found || each - (b[at] ?? 0), 0);
  return scored.reduce((best, each) => (order(each.score, best.score) < 0 ? each : best)).candidate;
}

/** Chooses brokers for the new partitions of one decision. */
export class Spread {
  readonly #candidates: Candidate[];

  constructor(image: MetadataImage) {
    this.#candidates = [...image.brokers.values()]
      .filter((broker) => !broker.isCordoned)
      .sort((a, b) => a.id - b.id)
      .map((broker) => ({ broker, leaders: 0, replicas: 0, newLeaders: 0, newReplicas: 0 }));
    const byId = new Map(this.#candidates.map((candidate) => [candidate.broker.id, candidate]));
    for (const { partitions } of image.topics.values()) {
      for (const { replicas } of partitions) {
        for (const [at, id] of replicas.entries()) {
          const candidate = byId.get(id);
          if (candidate) candidate.replicas++;
          if (candidate && at === 0) candidate.leaders++;
        }
      }
    }
  }

  /** As in Kafka, a broker that is down counts, so that topics can be made during a restart. */
  get brokerCount(): number {
    return this.#candidates.length;
  }

  get hasActiveBroker(): boolean {
    return this.#candidates.some(({ broker }) => isActive(broker));
  }

  /** Each partition covers as many racks as it can. Then a topic is spread evenly, and then the whole cluster. */
  place(count: number, factor: number): number[][] {
    for (const candidate of this.#candidates) Object.assign(candidate, { newLeaders: 0, newReplicas: 0 });
    const active = this.#candidates.filter(({ broker }) => isActive(broker));
    return Array.from({ length: count }, () => {
      const leader = least(active, (each) => [each.newLeaders, each.newReplicas, each.leaders, each.replicas]);
      const chosen = [leader];
      while (chosen.length < factor) {
        const others = this.#candidates.filter((candidate) => !chosen.includes(candidate));
        const inRack = (rack: string | null): number => chosen.filter(({ broker }) => broker.rack === rack).length;
        chosen.push(
          least(others, ({ broker, newReplicas, replicas }) => {
            return [inRack(broker.rack), Number(!isActive(broker)), newReplicas, replicas];
          }),
        );
      }
      for (const candidate of chosen) {
        candidate.replicas++;
        candidate.newReplicas++;
      }
      leader.newLeaders++;
      // The first follower takes over from a dead leader, so a leader's partitions should not all have the same one.
      const followers = chosen.slice(1).sort((a, b) => a.broker.id - b.broker.id);
      followers.push(...followers.splice(0, leader.leaders++ % Math.max(1, followers.length)));
      return [leader, ...followers].map(({ broker }) => broker.id);
    });
  }
}
