// A copy's progress is the offsets of one consumer group, which a commit replaces all at once:
//
//   source partition   offset: all below it is copied      metadata: where the round in flight ends, or empty
//   target partition   offset: its end before that round   metadata: in partition 0, the `CopyIdentity` as JSON
//
// A round is stored here before it is sent, and gives each target partition at most one batch. So after a crash a
// partition has either all of its part or none, and its end offset tells which.
import type { Cluster } from '../../client/cluster.ts';
import { committedOffsets, type GroupOffset } from '../../client/groups.ts';
import { nameOf } from '../../client/leaders.ts';
import { Membership } from '../../client/membership.ts';

/** Every copy is the same static member, so the newest copy fences the others, and never waits for a dead one. */
const MEMBER = { instanceId: 'klamm-repartition', sessionTimeoutMs: 45_000, heartbeatIntervalMs: 1000 };

export interface CopyIdentity {
  source: string;
  sourceId: string;
  targetId: string;
  producerId: number;
  producerEpoch: number;
}

export interface Round {
  from: readonly number[];
  to: readonly number[];
  targetEnds: readonly number[];
}

export interface CopyProgress extends Round {
  identity: CopyIdentity;
  savedAtMs: number;
}

export function groupFor(target: string): string {
  return `klamm-repartition-${target}`;
}

export class ProgressStore {
  readonly member: Membership;
  readonly #cluster: Cluster;
  readonly #source: string;
  readonly #target: string;
  #stored = new Map<string, GroupOffset>();

  constructor(cluster: Cluster, source: string, target: string) {
    this.#cluster = cluster;
    this.#source = source;
    this.#target = target;
    this.member = new Membership(cluster, { groupId: groupFor(target), ...MEMBER });
  }

  /** Fences any other copy. The subscription keeps the offsets of both topics from expiring. */
  async fenceOthers(): Promise<void> {
    await this.member.join([this.#source, this.#target]);
  }

  async read(): Promise<CopyProgress | undefined> {
    const offsets = await committedOffsets(this.#cluster, groupFor(this.#target));
    this.#stored = new Map(offsets.map((entry) => [nameOf(entry), entry]));
    const [sources = [], targets = []] = [this.#source, this.#target].map((name) =>
      offsets.filter(({ topic }) => topic === name),
    );
    const isWhole = [sources, targets].every((entries) => entries.every(({ partition }, index) => partition === index));
    try {
      const { savedAtMs, ...identity } = JSON.parse(targets[0]?.metadata ?? '');
      if (!isWhole || typeof identity.producerId !== 'number') return undefined;
      const to = sources.map(({ offset, metadata }) => Number(metadata) || offset);
      return {
        identity,
        savedAtMs,
        from: sources.map(({ offset }) => offset),
        to,
        targetEnds: targets.map(({ offset }) => offset),
      };
    } catch {
      return undefined;
    }
  }

  /** Throws if another copy has taken over. */
  async save(identity: CopyIdentity, { from, to, targetEnds }: Round): Promise<void> {
    const header = JSON.stringify({ ...identity, savedAtMs: this.#cluster.clock.wallMs() });
    const entries: GroupOffset[] = [
      ...targetEnds.map((offset, partition) => ({
        topic: this.#target,
        partition,
        offset,
        metadata: partition === 0 ? header : '',
      })),
      ...from.map((offset, partition) => ({
        topic: this.#source,
        partition,
        offset,
        metadata: to[partition] === offset ? '' : `${to[partition]}`,
      })),
    ];
    const changed = entries.filter((entry, index) => {
      const stored = this.#stored.get(nameOf(entry));
      return index === 0 || stored?.offset !== entry.offset || stored.metadata !== entry.metadata;
    });
    await this.member.commit(changed);
    for (const entry of changed) this.#stored.set(nameOf(entry), entry);
  }
}
