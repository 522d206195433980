// Moves of replicas between brokers, and between the log directories of one broker.

import { groupBy } from '../platform/lists.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { AlterPartitionReassignments } from '../protocol/messages/alter-partition-reassignments.ts';
import { AlterReplicaLogDirs } from '../protocol/messages/alter-replica-log-dirs.ts';
import { DescribeLogDirs } from '../protocol/messages/describe-log-dirs.ts';
import { ListPartitionReassignments } from '../protocol/messages/list-partition-reassignments.ts';
import { accepted, ask, type Cluster, type ResponseStatus } from './cluster.ts';
import { byTopic, flatten, inOrder, nameOf, type TopicPartition } from './leaders.ts';

const PARTITIONS_PER_REQUEST = 500;

export interface Assignment extends TopicPartition {
  /** The first replica is the preferred leader. */
  readonly replicas: readonly number[];
}

export interface Reassignment extends Assignment {
  readonly addingReplicas: readonly number[];
  readonly removingReplicas: readonly number[];
}

/** The controller is asked, since another broker may not know of the latest yet. */
export async function listReassignments(cluster: Cluster): Promise<Reassignment[]> {
  const body = { topics: null, timeoutMs: cluster.config.requestTimeoutMs };
  const { topics } = await cluster.onController(ask('list reassignments', ListPartitionReassignments, body));
  return flatten(topics)
    .map(({ topic, partition, replicas, addingReplicas, removingReplicas }) => {
      return { topic, partition, replicas, addingReplicas, removingReplicas };
    })
    .sort(inOrder);
}

/** Replicas of null cancel a partition's reassignment. Gives the partitions that were rejected; the others go ahead. */
export async function reassign(
  cluster: Cluster,
  plan: readonly (TopicPartition & { replicas: readonly number[] | null })[],
  { allowReplicationFactorChange = true } = {},
): Promise<(TopicPartition & ResponseStatus)[]> {
  const rejected: (TopicPartition & ResponseStatus)[] = [];
  for (let at = 0; at < plan.length; at += PARTITIONS_PER_REQUEST) {
    const some = plan.slice(at, at + PARTITIONS_PER_REQUEST);
    const topics = byTopic(some, ({ partition, replicas }) => ({ partitionIndex: partition, replicas }));
    const body = { topics, allowReplicationFactorChange, timeoutMs: cluster.config.requestTimeoutMs };
    const options = { minVersion: allowReplicationFactorChange ? 0 : 1 };
    const { responses } = await cluster.onController(async (connection) =>
      accepted('reassign partitions', await connection.call(AlterPartitionReassignments, body, options)),
    );
    rejected.push(...flatten(responses).filter(({ errorCode }) => errorCode !== ErrorCode.NONE));
  }
  return rejected.sort(inOrder);
}

export interface Replica extends TopicPartition {
  readonly brokerId: number;
}

export const replicaName = (replica: Replica): string => `${nameOf(replica)}-${replica.brokerId}`;

/** A replica has a future directory while it is being moved there. */
export type ReplicaDirs = Partial<Record<'current' | 'future', string>>;

/** Gives the directories by `replicaName`. It leaves out a replica that no live broker has in a live directory. */
export async function dirsOf(cluster: Cluster, replicas: readonly Replica[]): Promise<Map<string, ReplicaDirs>> {
  const dirs = new Map<string, ReplicaDirs>();
  for (const [brokerId, own] of groupBy(replicas, (replica) => replica.brokerId)) {
    if (!cluster.brokers.has(brokerId)) continue;
    const nested = byTopic(own, ({ partition }) => partition);
    const topics = nested.map(({ name, partitions }) => ({ topic: name, partitions }));
    const { results } = await cluster.onBroker(
      brokerId,
      ask('describe the log directories', DescribeLogDirs, { topics }),
    );
    for (const { logDir, topics: held } of results) {
      for (const replica of flatten(held)) {
        const name = replicaName({ ...replica, brokerId });
        dirs.set(name, { ...dirs.get(name), [replica.isFutureKey ? 'future' : 'current']: logDir });
      }
    }
  }
  return dirs;
}

export interface DirMove extends Replica {
  readonly logDir: string;
}

/** Gives the moves that have started. A broker that has yet to learn of a replica must be asked again. */
export async function startDirMoves(cluster: Cluster, moves: readonly DirMove[]): Promise<DirMove[]> {
  const started = new Set<string>();
  for (const [brokerId, own] of groupBy(moves, (move) => move.brokerId)) {
    const dirs = [...groupBy(own, ({ logDir }) => logDir)].map(([path, some]) => {
      return { path, topics: byTopic(some, ({ partition }) => partition) };
    });
    const { results } = await cluster.onBroker(brokerId, (connection) =>
      connection.call(AlterReplicaLogDirs, { dirs }),
    );
    for (const result of flatten(results.map((each) => ({ ...each, name: each.topicName })))) {
      if (result.errorCode === ErrorCode.REPLICA_NOT_AVAILABLE) continue;
      accepted(`move ${nameOf(result)} to another directory of broker ${brokerId}`, result);
      started.add(replicaName({ ...result, brokerId }));
    }
  }
  return moves.filter((move) => started.has(replicaName(move)));
}
