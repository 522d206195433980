// The pages of one partition. In a cluster they are made by a broker that has its files.

import { KlammError } from '../../platform/errors.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/file-names.ts';
import { expectPartition, type NodeSource, type Question } from '../source/source.ts';
import { type RecordsRequest, readRecordPage } from './records.ts';
import { inspectSegment } from './segment.ts';
import { partitionPage } from './topic.ts';

export type Asked = Omit<Parameters<Question<unknown, unknown>['answer']>[0], 'broker'>;

/** A question that needs no broker, so that a directory can answer it too. */
const pageOf = <Args extends PartitionName, Answer>(
  name: string,
  answer: (asked: Asked, args: Args) => Promise<Answer>,
) => ({
  name: `console-${name}`,
  answer,
});

export const PARTITION = pageOf('partition', ({ source }, request: Parameters<typeof partitionPage>[1]) =>
  partitionPage(source, request),
);

export const SEGMENT = pageOf(
  'segment',
  ({ source, rights }, request: Omit<Parameters<typeof inspectSegment>[1], 'mayRead'>) =>
    inspectSegment(source, { ...request, mayRead: rights?.has('Read', 'Topic', request.topic) ?? true }),
);

/** The broker that asks has checked the caller's right to read. */
export const RECORDS = pageOf('records', ({ source, signal }, request: RecordsRequest) =>
  readRecordPage(source, request, signal),
);

/** Asks `brokerId`, or else the leader, or else a replica that stands in for it. */
export async function askReplica<Args extends PartitionName, Answer>(
  asked: Asked,
  question: ReturnType<typeof pageOf<Args, Answer>>,
  args: Args,
  brokerId?: number,
): Promise<Answer> {
  const { source } = asked;
  if (!source.brokers) return question.answer(asked, args);
  const id = brokerId ?? (await expectPartition(source, args)).brokerId ?? source.nodeId;
  const isHere = ({ topic, partition }: PartitionName): boolean => topic === args.topic && partition === args.partition;
  const commits = question.name === PARTITION.name ? (await source.readCommits()).filter(isHere) : undefined;
  return source.brokers.askOne(id, question, args, { commits });
}

/** Only a leader gives records. The result is undefined outside a cluster, and for a partition that does not exist. */
export function leaderOf({ brokers, image }: NodeSource, place: PartitionName): number | undefined {
  const leader = brokers && image?.topics.get(place.topic)?.partitions[place.partition]?.leader;
  if (leader === undefined || leader >= 0) return leader;
  throw new KlammError('KLAMM_READ_FAILED', `${dirNameOf(place)} has no leader, so its records cannot be read.`);
}
