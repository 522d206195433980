import type { PartitionImage } from '../../metadata/image.ts';

/** Where a partition lives in its cluster, as the metadata says. */
export interface Placement extends Pick<PartitionImage, 'leader' | 'replicas' | 'isr'> {
  readonly health: 'in-sync' | 'under-replicated' | 'offline';
}

export function healthOf({ leader, replicas, isr }: PartitionImage): Placement['health'] {
  if (leader < 0) return 'offline';
  return isr.length < replicas.length ? 'under-replicated' : 'in-sync';
}

export function placementOf(image: PartitionImage | undefined): Placement | null {
  return image ? { leader: image.leader, replicas: image.replicas, isr: image.isr, health: healthOf(image) } : null;
}
