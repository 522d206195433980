import { accepted, errorName } from '../../../client/cluster.ts';
import { byTopic, inOrder, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { ElectLeaders } from '../../../protocol/messages/elect-leaders.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, exactlyOne, mistake } from '../flags.ts';
import { readPartitionsFile } from './partitions-file.ts';
import { inJavasWords, type JsonFlag, printListing, reportFailure } from './print.ts';

const ElectionType = { preferred: 0, unclean: 1 } as const;

interface ElectionFlags extends ConnectFlags, JsonFlag, Partial<TopicPartition> {
  electionType: keyof typeof ElectionType;
  allTopicPartitions?: true;
  pathToJsonFile?: string;
}

/** Null stands for all. */
function partitionsOf(flags: ElectionFlags): TopicPartition[] | null {
  const { topic, partition, pathToJsonFile } = flags;
  exactlyOne(flags, ['topic', 'allTopicPartitions', 'pathToJsonFile']);
  if (topic !== undefined && partition !== undefined) return [{ topic, partition }];
  if ((topic ?? partition) !== undefined) throw mistake('Give --topic and --partition together.');
  return pathToJsonFile === undefined ? null : readPartitionsFile(pathToJsonFile, 'leader-election', () => ({}));
}

export async function leaderElection(flags: ElectionFlags): Promise<void> {
  const wanted = partitionsOf(flags);
  const nested = wanted && byTopic(wanted, ({ partition }) => partition);
  const topicPartitions = nested?.map(({ name, partitions }) => ({ topic: name, partitions })) ?? null;
  const electionType = ElectionType[flags.electionType];
  const { replicaElectionResults } = await withCluster(flags, (cluster) =>
    cluster.onController(async (connection) => {
      const body = { electionType, topicPartitions, timeoutMs: cluster.config.requestTimeoutMs };
      // Version 0 knows only the preferred election.
      return accepted('elect leaders', await connection.call(ElectLeaders, body, { minVersion: electionType }));
    }),
  );
  const results = replicaElectionResults
    .flatMap(({ topic, partitionResult }) =>
      partitionResult.map((each) => ({ ...each, topic, partition: each.partitionId })),
    )
    .sort(inOrder);
  const namesWith = (code: number): string =>
    results
      .filter(({ errorCode }) => errorCode === code)
      .map(nameOf)
      .join(', ');
  const [elected, unchanged] = [namesWith(ErrorCode.NONE), namesWith(ErrorCode.ELECTION_NOT_NEEDED)];
  const failed = results.filter(
    ({ errorCode }) => errorCode !== ErrorCode.NONE && errorCode !== ErrorCode.ELECTION_NOT_NEEDED,
  );
  const election = `leader election (${flags.electionType.toUpperCase()})`;
  const data = results.map(({ topic, partition, errorCode, errorMessage }) => {
    const isElected = errorCode === ErrorCode.NONE;
    return {
      topic,
      partition,
      isElected,
      error: isElected ? null : errorName(errorCode),
      message: errorMessage || null,
    };
  });
  await printListing(flags, data, [
    ...(elected ? [`Successfully completed ${election} for partitions ${elected}`] : []),
    ...(unchanged ? [`Valid replica already elected for partitions ${unchanged}`] : []),
    ...failed.map((each) => `Error completing ${election} for partition: ${nameOf(each)}: ${inJavasWords(each).text}`),
  ]);
  if (failed.length > 0) reportFailure(`${failed.length} replica(s) could not be elected.`);
}
