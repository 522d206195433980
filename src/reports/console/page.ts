// What the console's reports have in common.

import type { PartitionImage } from '../../metadata/image.ts';
import type { NodeSource } from '../source/source.ts';
import { isUnderReplicated } from '../source/view.ts';

/** One page of a list. */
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
  /** Kafka gives up leading when it stops, so in a directory, having no leader is `stopped` and no fault. */
  readonly health: 'in-sync' | 'under-replicated' | 'offline' | 'stopped';
}

export function placementOf(source: NodeSource, partition: PartitionImage): Placement {
  const { leader, replicas, isr } = partition;
  if (leader < 0) return { leader, replicas, isr, health: source.origin === 'broker' ? 'offline' : 'stopped' };
  return { leader, replicas, isr, health: isUnderReplicated(partition) ? 'under-replicated' : 'in-sync' };
}

/** By partition. Empty for a directory without a metadata log. */
export function placementsOf(source: NodeSource, topic: string): Placement[] {
  return source.image?.topics.get(topic)?.partitions.map((each) => placementOf(source, each)) ?? [];
}

export interface Pulse {
  readonly origin: NodeSource['origin'];
  /** The node, or the directory's path. */
  readonly name: string;
  /** For the commands that pages suggest. Null where it is not known. */
  readonly bootstrapServer: string | null;
  readonly nowMs: number;
  /** Since the broker started, over all topics. */
  readonly traffic: { readonly bytesIn: number; readonly bytesOut: number } | null;
}
