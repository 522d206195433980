// `klamm cluster replicate` only adds replicas. It moves and drops none.
import { accepted, type Cluster } from '../../../client/cluster.ts';
import { nameOf } from '../../../client/leaders.ts';
import { type Assignment, reassign } from '../../../client/reassignments.ts';
import { KlammError } from '../../../platform/errors.ts';
import { Metadata } from '../../../protocol/messages/metadata.ts';
import { counted, listed } from '../../../reports/words.ts';
import { reassignmentsIn } from '../admin/topics.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake, topicPattern } from '../flags.ts';
import { printLines, remark, showProgress } from '../output.ts';

interface ReplicateFlags extends ConnectFlags {
  replicationFactor: number;
  topic?: string;
  dryRun?: boolean;
}

const POLL_MS = 250;
const REMARK_EVERY_MS = 15_000;

async function assignmentsIn(cluster: Cluster): Promise<(Assignment & { inSyncCount: number })[]> {
  return (await cluster.describe()).flatMap(({ name: topic, partitions }) =>
    partitions.map(({ partitionIndex: partition, replicaNodes: replicas, isrNodes }) => {
      return { topic, partition, replicas, inSyncCount: isrNodes.length };
    }),
  );
}

/** Copying takes as long as there is data, so only the user ends this wait early. */
async function untilCopied(cluster: Cluster, isChosen: (topic: string) => boolean, factor: number): Promise<void> {
  let remarkAtMs = cluster.clock.monotonicMs() + REMARK_EVERY_MS;
  const progress = showProgress('Partitions in sync');
  try {
    for (;;) {
      const chosen = (await assignmentsIn(cluster)).filter((each) => isChosen(each.topic));
      const waiting = chosen.filter((each) => each.inSyncCount < factor);
      if (waiting.length === 0) return;
      if (cluster.clock.monotonicMs() >= remarkAtMs) {
        remark(`Still waiting for replicas of ${listed(waiting.map(nameOf))}. If that stalls, run klamm doctor.`);
        remarkAtMs = cluster.clock.monotonicMs() + REMARK_EVERY_MS;
      }
      progress.update(chosen.length - waiting.length, chosen.length);
      await cluster.sleep(POLL_MS);
    }
  } finally {
    progress.clear();
  }
}

/** Gives the assignments that bring each chosen partition up to `factor` replicas. */
async function planFor(cluster: Cluster, isChosen: (topic: string) => boolean, factor: number): Promise<Assignment[]> {
  const { brokers } = await cluster.onAny((connection) => connection.call(Metadata, { topics: [] }));
  if (brokers.length < factor) {
    const up = counted(brokers.length, 'broker');
    throw mistake(`${factor} replicas need as many brokers, and the cluster has ${up} up. Start the others first.`);
  }
  const all = await assignmentsIn(cluster);
  const moves = await reassignmentsIn(cluster);
  const countOf = (each: Assignment): number =>
    each.replicas.length - (moves.get(nameOf(each))?.removingReplicas.length ?? 0);
  const short = all.filter((each) => isChosen(each.topic) && countOf(each) < factor);
  const moving = short.map(nameOf).filter((name) => moves.has(name));
  if (moving.length > 0) {
    throw mistake(
      `Replicas of ${listed(moving)} are being reassigned. Nothing was changed. Run this when that is over.`,
    );
  }
  return planReplicas(all, short, new Map(brokers.map(({ nodeId, rack }) => [nodeId, rack])), factor);
}

async function submit(cluster: Cluster, plan: readonly Assignment[]): Promise<void> {
  for (const each of await reassign(cluster, plan)) accepted(`add replicas to ${nameOf(each)}`, each);
}

/** Resolves once the new replicas are in sync. */
export async function addReplicas(
  cluster: Cluster,
  isChosen: (topic: string) => boolean,
  factor: number,
): Promise<void> {
  await submit(cluster, await planFor(cluster, isChosen, factor));
  await untilCopied(cluster, isChosen, factor);
}

export function replicate(flags: ReplicateFlags): Promise<void> {
  const { replicationFactor: factor, topic } = flags;
  const matches = topic === undefined ? () => true : topicPattern(topic);
  return withCluster(flags, async (cluster) => {
    const plan = await planFor(cluster, matches, factor);
    if (topic !== undefined && ![...cluster.topics.keys()].some(matches)) {
      throw new KlammError('KLAMM_NO_SUCH_TOPIC', `No topic matches "${topic}". \`klamm topics --list\` shows them.`);
    }
    if (flags.dryRun) {
      const partitions = plan.map(({ topic, partition, replicas }) => ({ topic, partition, replicas }));
      return printLines([JSON.stringify({ version: 1, partitions })]);
    }
    await submit(cluster, plan);
    if (plan.length > 0) await printLines([`Adding replicas to ${counted(plan.length, 'partition')}.`]);
    await untilCopied(cluster, matches, factor);
    const subject = topic === undefined ? 'Every partition' : `Every partition of ${topic}`;
    await printLines([`${subject} has at least ${counted(factor, 'replica')} in sync.`]);
  });
}

function tally(counts: Map<number, number>, ids: readonly number[], step = 1): void {
  for (const id of ids) counts.set(id, (counts.get(id) ?? 0) + step);
}

/** `racks` has the brokers that may be given replicas, at least `factor` of them. `all` counts towards their load. */
export function planReplicas(
  all: readonly Assignment[],
  short: readonly Assignment[],
  racks: ReadonlyMap<number, string | null>,
  factor: number,
): Assignment[] {
  const [held, led] = [new Map<number, number>(), new Map<number, number>()];
  for (const { replicas } of all) {
    tally(held, replicas);
    tally(led, replicas.slice(0, 1));
  }
  for (const { replicas } of short) tally(led, replicas.slice(0, 1), -1);
  const by = (counts: Map<number, number>, a: number, b: number): number => (counts.get(a) ?? 0) - (counts.get(b) ?? 0);
  return short.map((each) => {
    const replicas = [...each.replicas];
    const inRackOf = (id: number): number => replicas.filter((other) => racks.get(other) === racks.get(id)).length;
    while (replicas.length < factor) {
      const free = [...racks.keys()].filter((id) => !replicas.includes(id));
      const chosen = free.sort((a, b) => inRackOf(a) - inRackOf(b) || by(held, a, b) || a - b)[0] as number;
      replicas.push(chosen);
      tally(held, [chosen]);
    }
    const leader = replicas.filter((id) => racks.has(id)).sort((a, b) => by(led, a, b))[0] as number;
    tally(led, [leader]);
    const at = replicas.indexOf(leader);
    return { ...each, replicas: [...replicas.slice(at), ...replicas.slice(0, at)] };
  });
}
