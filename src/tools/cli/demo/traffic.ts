// Plays the demo's script through an ordinary client.
import type { Cluster } from '../../../client/cluster.ts';
import { fetchFrom } from '../../../client/fetch.ts';
import { Membership } from '../../../client/membership.ts';
import { offsetsAt } from '../../../client/offsets.ts';
import { sendBatches } from '../../../client/produce.ts';
import { createTopic } from '../../../client/topics.ts';
import { buildBatch } from '../../../record/build.ts';
import { type DemoGroup, type DemoTopic, recordsIn, TOPICS } from './script.ts';

export const TICK_MS = 250;
const HISTORY_TICK_MS = 500;
const MEMBER = { instanceId: null, sessionTimeoutMs: 45_000, heartbeatIntervalMs: 3000 };

/** One batch for each partition, of what came in the `spanMs` before `atMs`. */
export async function write(
  cluster: Cluster,
  topics: readonly DemoTopic[],
  atMs: number,
  spanMs: number,
): Promise<void> {
  const batches = topics.flatMap((topic) =>
    Array.from({ length: topic.partitions }, (_, partition) => {
      const count = recordsIn(topic, partition, atMs, spanMs);
      const records = Array.from({ length: count }, (_, index) => ({
        ...topic.make(partition),
        timestamp: Math.round(atMs - spanMs + (spanMs * (index + 1)) / count),
      }));
      return { topic: topic.name, partition, bytes: buildBatch(records) };
    }),
  );
  // A batch that is rejected, as after a visitor's change to a config, is simply left out.
  await sendBatches(cluster, batches, { acks: 1, maxRetries: 0 });
}

/** Segments roll by their records' times, so a past can be written in a moment. */
export async function setUp(cluster: Cluster): Promise<void> {
  for (const { name, partitions, settings } of TOPICS) {
    const configs = Object.entries(settings).map(([key, value]) => ({ name: key, value: `${value}` }));
    await createTopic(cluster, { name, numPartitions: partitions, replicationFactor: 1, configs });
  }
  const { clock } = cluster;
  const startMs = clock.wallMs();
  const firstMs = startMs - Math.max(...TOPICS.map(({ historyMs }) => historyMs));
  for (let atMs = firstMs; atMs < clock.wallMs() && atMs < 2 * startMs - firstMs; atMs += HISTORY_TICK_MS) {
    const begun = TOPICS.filter(({ historyMs }) => atMs >= startMs - historyMs);
    await write(cluster, begun, atMs, HISTORY_TICK_MS);
  }
}

/** A member of the group. Each call fetches, and commits what the group has got to by then. */
export function readerFor(cluster: Cluster, { id, topic, delayMs }: DemoGroup): () => Promise<void> {
  const member = new Membership(cluster, { groupId: id, ...MEMBER });
  const startMs = cluster.clock.wallMs();
  let places: { topic: string; partition: number; offset: number }[] = [];
  return async () => {
    if (places.length === 0 || member.trouble)
      places = (await member.join([topic])).map((each) => ({ ...each, offset: 0 }));
    const nowMs = cluster.clock.wallMs();
    const reached = await offsetsAt(cluster, places, Math.round(nowMs - delayMs((nowMs - startMs) / 1000)));
    const moving = places.filter(({ offset }, index) => (reached[index] ?? 0) > offset && offset > 0);
    if (moving.length > 0)
      await fetchFrom(cluster, moving, { isolation: 'read_uncommitted', partitionMaxBytes: 12_000 });
    places = places.map((place, index) => ({ ...place, offset: Math.max(place.offset, reached[index] ?? 0) }));
    await member.commit(places);
  };
}
