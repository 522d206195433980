import { accepted, type Cluster } from '../../../client/cluster.ts';
import { committedOffsets, listGroups } from '../../../client/groups.ts';
import { inOrder, nameOf } from '../../../client/leaders.ts';
import { codeOf, KlammError, messageOf } from '../../../platform/errors.ts';
import { withTimeout } from '../../../platform/time/clock.ts';
import { AcceptLoss, DescribeLosses } from '../../../protocol/own-messages.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake } from '../flags.ts';
import { printJson, printLines } from '../output.ts';
import { reportFailure } from './print.ts';

interface AcceptLossFlags extends ConnectFlags {
  topic?: string;
  partition?: number;
  nextOffset?: number;
  execute?: boolean;
  json?: boolean;
}

/** Nothing tells how far the lost records went, but no partition takes this many between two checkpoints of its end. */
const SKIPPED_OFFSETS = 1_000_000_000;
/** A coordinator may never respond, since its own partition may be among the lost. */
const GROUPS_TIMEOUT_MS = 10_000;

/**
 * The replica on `broker` has the most records, and will lead. Those from `endOffset` on are lost. `reachedOffset` is
 * the highest that a replica, the remote store or a group is known to have reached.
 */
type Loss = Awaited<ReturnType<typeof findLosses>>[number];

async function replicasOn(cluster: Cluster, broker: number) {
  const connection = await cluster.connectionTo(broker);
  const response = await connection.call(DescribeLosses, {}).catch((error: unknown) => {
    if (codeOf(error) !== 'KLAMM_DISCONNECTED') throw error;
    throw new KlammError(
      'KLAMM_DISCONNECTED',
      `Broker ${broker} closed the connection. It may be Kafka, or an older Klamm.`,
    );
  });
  return accepted('list the losses', response).replicas.map((replica) => ({ ...replica, broker }));
}

/** Gives each partition's highest committed offset, among the coordinators that respond. */
async function highestCommits(cluster: Cluster): Promise<Map<string, number>> {
  const highest = new Map<string, number>();
  const read = async (): Promise<void> => {
    for (const { groupId } of await listGroups(cluster)) {
      for (const commit of await committedOffsets(cluster, groupId, false).catch(() => [])) {
        highest.set(nameOf(commit), Math.max(commit.offset, highest.get(nameOf(commit)) ?? 0));
      }
    }
  };
  await withTimeout(cluster.clock, GROUPS_TIMEOUT_MS, read(), () => undefined).catch(() => {});
  return highest;
}

async function findLosses(cluster: Cluster, flags: AcceptLossFlags) {
  const replicas = (await Promise.all([...cluster.brokers.keys()].map((id) => replicasOn(cluster, id))))
    .flat()
    .filter(({ topic, partition }) => (flags.topic ?? topic) === topic && (flags.partition ?? partition) === partition);
  const causes = new Map(replicas.flatMap((replica) => (replica.cause ? [[nameOf(replica), replica.cause]] : [])));
  if (causes.size === 0) return [];
  const [commits] = await Promise.all([highestCommits(cluster), cluster.describe()]);
  const best = new Map<string, (typeof replicas)[number]>();
  for (const replica of replicas.toSorted((a, b) => a.lastEpoch - b.lastEpoch || a.endOffset - b.endOffset)) {
    const name = nameOf(replica);
    const reachedOffset = Math.max(replica.reachedOffset, best.get(name)?.reachedOffset ?? commits.get(name) ?? 0);
    if (causes.has(name)) best.set(name, { ...replica, reachedOffset });
  }
  const losses = [...best].map(([name, { topic, partition, broker, endOffset, reachedOffset }]) => {
    const hosts = cluster.topics.get(topic)?.partitions[partition]?.replicaNodes ?? [];
    const downBrokers = hosts.filter((id) => !cluster.brokers.has(id));
    const nextOffset = flags.nextOffset ?? reachedOffset + SKIPPED_OFFSETS;
    if (nextOffset < reachedOffset) {
      throw mistake(`${name} had reached offset ${reachedOffset}, so --next-offset must be at least that.`);
    }
    const cause = causes.get(name) ?? '';
    return { topic, partition, cause, broker, endOffset, reachedOffset, nextOffset, downBrokers };
  });
  return losses.sort(inOrder);
}

function describe(loss: Loss, isDone: boolean): string[] {
  const { cause, broker, endOffset, reachedOffset, nextOffset, downBrokers } = loss;
  const lost =
    reachedOffset > endOffset
      ? `Lost: offsets ${endOffset} to ${reachedOffset - 1}, and any that came after them.`
      : `Lost: any records that it had from offset ${endOffset} on.`;
  const down = `Broker ${downBrokers.join(' and ')} has a replica and is down. It may have more.`;
  return [
    `${nameOf(loss)}: ${cause}.`,
    `  ${lost}`,
    ...(downBrokers.length > 0 ? [`  ${down}`] : []),
    `  It ${isDone ? 'goes' : 'would go'} on from offset ${nextOffset}, on broker ${broker}.`,
  ];
}

export async function acceptLoss(flags: AcceptLossFlags): Promise<void> {
  if (flags.partition !== undefined && flags.topic === undefined) throw mistake('--partition needs --topic.');
  if (flags.nextOffset !== undefined && flags.partition === undefined) {
    throw mistake('--next-offset needs --topic and --partition.');
  }
  await withCluster(flags, async (cluster) => {
    if (flags.topic !== undefined)
      accepted(`describe the topic ${flags.topic}`, (await cluster.describe([flags.topic]))[0]);
    const outcomes: (Loss & { isAccepted: boolean })[] = [];
    for (const loss of await findLosses(cluster, flags)) {
      const accept = async (): Promise<boolean> => {
        const connection = await cluster.connectionTo(loss.broker);
        accepted(`accept the loss of ${nameOf(loss)}`, await connection.call(AcceptLoss, loss));
        return true;
      };
      const isAccepted = flags.execute && (await accept().catch((error: unknown) => reportFailure(messageOf(error))));
      outcomes.push({ ...loss, isAccepted: isAccepted === true });
    }
    if (flags.json) return printJson({ partitions: outcomes });
    if (outcomes.length === 0) return printLines(['No partition has an unknown end.']);
    const advice = flags.execute ? [] : ['', 'Nothing was changed. To give up these records, add --execute.'];
    return printLines([...outcomes.flatMap((loss) => describe(loss, loss.isAccepted)), ...advice]);
  });
}
