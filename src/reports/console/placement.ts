import type { PartitionImage } from '../../metadata/image.ts';
import type { Subject } from './subject.ts';

/** Where a partition lives in its cluster, as the metadata says. */
export interface Placement extends Pick<PartitionImage, 'leader' | 'replicas' | 'isr'> {
  /** Kafka gives up leading when it stops, so in a directory, having no leader is `stopped` and no fault. */
  readonly health: 'in-sync' | 'under-replicated' | 'offline' | 'stopped';
}

export function placementOf({ source }: Subject, { leader, replicas, isr }: PartitionImage): Placement {
  if (leader < 0) return { leader, replicas, isr, health: source.origin === 'broker' ? 'offline' : 'stopped' };
  return { leader, replicas, isr, health: isr.length < replicas.length ? 'under-replicated' : 'in-sync' };
}

/** By partition. Empty for a directory without a metadata log. */
export function placementsOf(subject: Subject, topic: string): Placement[] {
  return subject.image?.topics.get(topic)?.partitions.map((each) => placementOf(subject, each)) ?? [];
}
