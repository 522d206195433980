// How healthy a partition's replicas are, as Kafka counts it.
import { neededInSync } from '../metadata/decisions/election.ts';
import type { PartitionImage } from '../metadata/partition.ts';

/** Replicas that a reassignment is still filling do not count as missing. */
export const isUnderReplicated = ({ replicas, adding = [], isr }: PartitionImage): boolean =>
  isr.length < replicas.length - adding.length;

/** How many may leave the ISR before writes with `acks=all` are rejected. Below 0, they are. */
export const spareReplicas = (partition: PartitionImage, minInsyncReplicas: number): number =>
  partition.isr.length - neededInSync(partition, minInsyncReplicas);
