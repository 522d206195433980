// The configs that hold back the copying of a reassignment. They stay until --verify or --cancel clears them.

import type { Cluster } from '../../../client/cluster.ts';
import { nameOf } from '../../../client/leaders.ts';
import type { Assignment, DirMove, Reassignment } from '../../../client/reassignments.ts';
import { inJavaOrder } from '../../../config/java-order.ts';
import { groupBy } from '../../../platform/lists.ts';
import { remark } from '../output.ts';
import { alterResource, type Changes } from './configs.ts';
import { printExact } from './print.ts';

const RATES = ['leader.replication.throttled.rate', 'follower.replication.throttled.rate'];
const DIR_RATE = 'replica.alter.log.dirs.io.max.bytes.per.second';
const [SOURCES, DESTINATIONS] = ['leader.replication.throttled.replicas', 'follower.replication.throttled.replicas'];

const setting = (names: readonly string[], value: number): Changes => ({
  added: new Map(names.map((name) => [name, `${value}`])),
  deleted: [],
});

/** Only a broker itself takes a change of its configs, and replicas are often moved because one is down. */
async function alterBrokers(cluster: Cluster, brokerIds: readonly number[], changes: Changes): Promise<void> {
  for (const id of new Set(brokerIds)) {
    if (cluster.brokers.has(id)) await alterResource(cluster, 'brokers', `${id}`, changes);
    else remark(`Warning: broker ${id} is not up, so its throttles stay as they are.`);
  }
}

/** A topic's lists are written whole, so they also cover the reassignments that are `active` already. */
export async function throttleCopying(
  cluster: Cluster,
  { active, current, planned }: { active: Reassignment[]; current: Assignment[]; planned: Assignment[] },
  bytesPerSecond: number,
): Promise<void> {
  const moves = new Map(
    [...current.map((each) => ({ ...each, addingReplicas: [] as readonly number[] })), ...active].map((each) => {
      const sources = each.replicas.filter((id) => !each.addingReplicas.includes(id));
      return [nameOf(each), { ...each, sources, destinations: each.addingReplicas }];
    }),
  );
  for (const each of planned) {
    const move = moves.get(nameOf(each));
    if (move) move.destinations = each.replicas.filter((id) => !move.sources.includes(id));
  }
  for (const [topic, own] of groupBy(moves.values(), (move) => move.topic)) {
    const listOf = (side: 'sources' | 'destinations'): string =>
      `${own.flatMap((move) => move[side].map((id) => `${move.partition}:${id}`)).sort()}`;
    const added = new Map([
      [SOURCES, listOf('sources')],
      [DESTINATIONS, listOf('destinations')],
    ]);
    await alterResource(cluster, 'topics', topic, { added, deleted: [] });
  }
  const brokerIds = [...moves.values()].flatMap(({ sources, destinations }) => [...sources, ...destinations]);
  await alterBrokers(cluster, brokerIds, setting(RATES, bytesPerSecond));
  await printExact([`The inter-broker throttle limit was set to ${bytesPerSecond} B/s`]);
}

export async function throttleDirMoves(cluster: Cluster, moves: DirMove[], bytesPerSecond: number): Promise<void> {
  const brokerIds = moves.map(({ brokerId }) => brokerId);
  await alterBrokers(cluster, brokerIds, setting([DIR_RATE], bytesPerSecond));
  await printExact([`The replica-alter-dir throttle limit was set to ${bytesPerSecond} B/s`]);
}

/** `print` is given Kafka's lines. */
export async function clearThrottles(cluster: Cluster, plan: readonly Assignment[], print = printExact): Promise<void> {
  const announce = (kind: string, names: readonly unknown[]): Promise<void> =>
    print([`Clearing ${kind}-level throttles on ${kind}${names.length === 1 ? '' : 's'} ${names}`]);
  const brokerIds = [...new Set([...cluster.brokers.keys(), ...plan.flatMap(({ replicas }) => replicas)])];
  await announce(
    'broker',
    brokerIds.sort((a, b) => a - b),
  );
  await alterBrokers(cluster, brokerIds, { added: new Map(), deleted: [...RATES, DIR_RATE] });
  const topics = inJavaOrder([...new Set(plan.map(({ topic }) => topic))]);
  await announce('topic', topics);
  for (const topic of topics) {
    await alterResource(cluster, 'topics', topic, { added: new Map(), deleted: [SOURCES, DESTINATIONS] });
  }
}
