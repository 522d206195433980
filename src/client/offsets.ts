import type { KlammError } from '../platform/errors.ts';
import { ListOffsets } from '../protocol/messages/list-offsets.ts';
import type { Cluster } from './cluster.ts';
import { allResponded, askLeaders, byTopic, flatten, type TopicPartition } from './leaders.ts';

/** ListOffsets takes these in place of a timestamp. */
export const Position = {
  latest: -1,
  earliest: -2,
  'max-timestamp': -3,
  'earliest-local': -4,
  'latest-tiered': -5,
  'earliest-pending-upload': -6,
} as const;

/** The first version that knows each position. An older broker would read the position as a timestamp. */
const FIRST_VERSIONS = new Map([
  [-3, 7],
  [-4, 8],
  [-5, 9],
  [-6, 11],
]);

export type Isolation = 'read_uncommitted' | 'read_committed';

export function isolationLevelOf(isolation: Isolation): number {
  return isolation === 'read_committed' ? 1 : 0;
}

/** An offset of -1 says that no record is that recent. */
export function listOffsets<P extends TopicPartition>(
  cluster: Cluster,
  partitions: readonly P[],
  timestamp: number,
  isolation: Isolation = 'read_uncommitted',
): Promise<Map<P, { errorCode: number; offset: number; timestamp: number } | KlammError>> {
  return askLeaders(cluster, partitions, {
    what: 'get an offset of',
    async send(connection, own) {
      const body = {
        replicaId: -1,
        isolationLevel: isolationLevelOf(isolation),
        timeoutMs: cluster.config.requestTimeoutMs,
        topics: byTopic(own, ({ partition }) => ({ partitionIndex: partition, timestamp })),
      };
      const minVersion = FIRST_VERSIONS.get(timestamp) ?? 0;
      return flatten((await connection.call(ListOffsets, body, { minVersion })).topics);
    },
  });
}

/** Returns an offset for each partition, in order. A partition with no record that recent gives its end offset. */
export async function offsetsAt(
  cluster: Cluster,
  partitions: readonly TopicPartition[],
  timestamp: number,
  isolation?: Isolation,
): Promise<number[]> {
  // The ends come first, so that a record which arrives between the two requests is not passed over.
  const ends = timestamp >= 0 ? await offsetsAt(cluster, partitions, Position.latest, isolation) : [];
  const responses = allResponded(await listOffsets(cluster, partitions, timestamp, isolation));
  return partitions.map((partition, index) => {
    const offset = responses.get(partition)?.offset ?? -1;
    return offset >= 0 ? offset : (ends[index] ?? offset);
  });
}
