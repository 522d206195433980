// What the console's reports have in common.

import type { PartitionImage } from '../../metadata/image.ts';
import type { NodeSource } from '../source/source.ts';
import { isUnderReplicated } from '../source/view.ts';

export interface Page<Row> {
  readonly from: number;
  readonly limit: number;
  readonly count: number;
  readonly rows: readonly Row[];
}

/** A link may outlive the rows that it was for, and then shows the last page. */
export function pageOf<Row>(rows: readonly Row[], wantedFrom: number, limit: number): Page<Row> {
  const from = wantedFrom < rows.length ? wantedFrom : Math.max(0, limit * (Math.ceil(rows.length / limit) - 1));
  return { from, limit, count: rows.length, rows: rows.slice(from, from + limit) };
}

export const matches = (name: string, filter: string): boolean => name.toLowerCase().includes(filter.toLowerCase());

/** Where a partition lives in its cluster, as the metadata says. */
export interface Placement extends Pick<PartitionImage, 'leader' | 'replicas' | 'isr'> {
  /** Kafka gives up leadership when it stops, so a directory's partition without a leader is only `stopped`. */
  readonly health: 'in-sync' | 'under-replicated' | 'offline' | 'stopped';
}

export function placementOf(source: NodeSource, partition: PartitionImage): Placement {
  const { leader, replicas, isr } = partition;
  if (leader < 0) return { leader, replicas, isr, health: source.origin === 'broker' ? 'offline' : 'stopped' };
  return { leader, replicas, isr, health: isUnderReplicated(partition) ? 'under-replicated' : 'in-sync' };
}

/** The index is the partition. A directory without a metadata log gives none. */
export function placementsOf(source: NodeSource, topic: string): Placement[] {
  return source.image?.topics.get(topic)?.partitions.map((each) => placementOf(source, each)) ?? [];
}

export interface Pulse {
  readonly origin: NodeSource['origin'];
  /** This names the node, or is the directory's path. */
  readonly name: string;
  /** The commands that pages suggest use this address. It is null where it is not known. */
  readonly bootstrapServer: string | null;
  readonly nowMs: number;
  readonly nodeId: number;
  /** These are all of the cluster's brokers, whether they are up or not. A directory has none. */
  readonly brokerIds: readonly number[];
  /** The metadata has these as down. */
  readonly downBrokerIds: readonly number[];
}
