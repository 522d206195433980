// What the console's reports have in common.
import type { Fetched } from '../../client/fetch.ts';
import type { MetadataImage, PartitionImage } from '../../metadata/image.ts';
import { KlammError } from '../../platform/errors.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { expectTopic, type NodeSource, narrowed, type PartitionView } from '../source/view.ts';

export interface FileLine {
  readonly path: string;
  readonly sizeBytes: number;
  readonly tier: 'local' | 'remote';
}

export interface Subject {
  readonly source: NodeSource;
  /** Undefined for a directory without a metadata log. */
  readonly image: MetadataImage | undefined;
  readonly runner: JobRunner;
  /** Batches from the one that reaches `offset` on. The first is whole, however large. */
  read(view: PartitionView, offset: number, maxBytes: number): Promise<Fetched>;
  /** Below this, `read` has nothing. */
  firstReadableOffset(view: PartitionView): number;
  /** Of the first record that is at least so new. */
  offsetAt(view: PartitionView, timeMs: number): Promise<number | undefined>;
  remoteObjects(view: PartitionView, baseOffset: number): FileLine[];
  /** By group, where a coordinator is there to say. */
  readGroupStates(): Promise<Map<string, string>>;
  /** Since the broker started. */
  bytesWrittenTo(topic: string): number | null;
}

export interface Place {
  readonly topic: string;
  readonly partition: number;
}

export async function expectView({ source }: Subject, { topic, partition }: Place): Promise<PartitionView> {
  const { partitions, offline } = narrowed(await expectTopic(source, topic), partition);
  if (partitions[0]) return partitions[0];
  throw new KlammError('KLAMM_READ_FAILED', `${topic}-${partition} cannot be read. ${offline[0]?.cause}`);
}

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

/**
 * A source with some of its methods replaced. A copy would not do, since a directory's methods need the object itself.
 */
export function sourceWith(source: NodeSource, replaced: Partial<NodeSource>): NodeSource {
  return new Proxy(source, {
    get(target, key) {
      const member = Reflect.get(replaced, key) ?? Reflect.get(target, key);
      return typeof member === 'function' ? member.bind(target) : member;
    },
  });
}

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
