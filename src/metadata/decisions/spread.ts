import { type BrokerImage, isActive } from '../brokers.ts';
import type { MetadataImage } from '../image.ts';

interface Candidate {
  readonly broker: BrokerImage;
  leaders: number;
  replicas: number;
  /** Of the run of partitions being placed. */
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
      // The first follower takes over, so a dead broker's partitions should not all have the same one.
      const followers = chosen.slice(1).sort((a, b) => a.broker.id - b.broker.id);
      followers.push(...followers.splice(0, leader.leaders++ % Math.max(1, followers.length)));
      return [leader, ...followers].map(({ broker }) => broker.id);
    });
  }
}
