// How healthy a partition's replicas are, as Kafka counts it.
import type { PartitionImage } from '../metadata/partition.ts';

/** Replicas that a reassignment is still filling do not count as missing. */
export const isUnderReplicated = ({ replicas, adding = [], isr }: PartitionImage): boolean =>
  isr.length < replicas.length - adding.length;

/** How many may leave the ISR before writes with `acks=all` are refused. Below 0, they are. */
export const spareReplicas = ({ replicas, isr }: PartitionImage, minInsyncReplicas: number): number =>
  isr.length - Math.min(minInsyncReplicas, replicas.length);
