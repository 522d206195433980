import { expectLiveBrokers } from '../../../client/admin.ts';
import { ask, type Cluster } from '../../../client/cluster.ts';
import { flatten, inOrder, nameOf } from '../../../client/leaders.ts';
import { DescribeLogDirs } from '../../../protocol/messages/describe-log-dirs.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, commaList } from '../flags.ts';
import { inJavasWords, type JsonFlag, printListing } from './print.ts';

interface LogDirsFlags extends ConnectFlags, JsonFlag {
  topicList?: string;
  brokerList?: string;
}

async function directoriesOf(cluster: Cluster, broker: number, topics: ReadonlySet<string>): Promise<object[]> {
  const describe = ask('describe the log directories', DescribeLogDirs, { topics: null });
  const { results } = await cluster.onBroker(broker, describe);
  return results.map(({ logDir, errorCode, topics: held }) => ({
    partitions: flatten(held.filter(({ name }) => topics.size === 0 || topics.has(name)))
      .sort(inOrder)
      .map((replica) => ({
        partition: nameOf(replica),
        size: replica.partitionSize,
        offsetLag: replica.offsetLag,
        isFuture: replica.isFutureKey,
      })),
    error: errorCode === 0 ? null : inJavasWords({ errorCode }).className,
    logDir,
  }));
}

export function logDirs(flags: LogDirsFlags): Promise<void> {
  return withCluster(flags, async (cluster) => {
    const live = [...cluster.brokers.keys()].sort((a, b) => a - b);
    const asked = commaList(flags.brokerList);
    expectLiveBrokers(cluster, asked);
    const ids = live.filter((id) => asked.length === 0 || asked.map(Number).includes(id));
    const topics = new Set(commaList(flags.topicList));
    const describe = async (broker: number) => ({ broker, logDirs: await directoriesOf(cluster, broker, topics) });
    const brokers = await Promise.all(ids.map(describe));
    const report = { brokers, version: 1 };
    await printListing(flags, report, [
      'Querying brokers for log directories information',
      `Received log directory information from brokers ${ids}`,
      JSON.stringify(report),
    ]);
  });
}
