// `klamm demo`: a temporary broker, and an ordinary client that plays the demo's script.
import { pathToFileURL } from 'node:url';
import { createTopic } from '../../../client/admin.ts';
import type { Cluster } from '../../../client/cluster.ts';
import { fetchFrom } from '../../../client/fetch.ts';
import { Membership } from '../../../client/membership.ts';
import { offsetsAt } from '../../../client/offsets.ts';
import { sendBatches } from '../../../client/producer.ts';
import { HTTP_LISTENER } from '../../../http/listener.ts';
import { addressesOf } from '../../../library/embedded.ts';
import { createMachine } from '../../../node/machine.ts';
import { startBroker } from '../../../node/start-broker.ts';
import { descriptorLimit } from '../../../platform/disk/node-disk.ts';
import { temporaryDir } from '../../../platform/disk/temporary-dir.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { createLogger } from '../../../platform/logger.ts';
import { bind } from '../../../platform/net/node-network.ts';
import { buildBatch } from '../../../record/build.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { type Interrupt, watchInterrupts } from '../interrupt.ts';
import { printLines, remark } from '../output.ts';
import { type DemoGroup, type DemoTopic, GROUPS, recordsIn, TOPICS } from './script.ts';

const HOST = '127.0.0.1';
const READ_EVERY_MS = 1000;

/** The demo's broker does every few seconds what a broker usually does every few minutes. */
const CONFIGS = {
  'remote.log.storage.system.enable': 'true',
  'remote.log.manager.task.interval.ms': '3000',
  'log.initial.task.delay.ms': '0',
  'log.retention.check.interval.ms': '2000',
  'log.cleaner.backoff.ms': '2000',
  'log.segment.delete.delay.ms': '1000',
  'offsets.topic.num.partitions': '1',
  'offsets.topic.segment.bytes': '1048576',
};

/** A visitor may delete a topic or a group, and the rest of the demo goes on. Each error is printed once. */
async function repeat(
  cluster: Cluster,
  interrupt: Interrupt,
  everyMs: number,
  step: () => Promise<void>,
): Promise<void> {
  let lastCause = '';
  while (!interrupt.hasCome) {
    await step().catch((error: unknown) => {
      if (!(error instanceof KlammError)) throw error;
      if (error.message !== lastCause && !interrupt.hasCome) remark(messageOf(error));
      lastCause = error.message;
    });
    await cluster.sleep(everyMs);
  }
}

/** The port is not 9092, where real clients may be looking, and not 0, so that the console can name it in commands. */
async function freePort(): Promise<number> {
  const binding = await bind({ host: HOST, port: 0 }, { onAccept: (socket) => socket.destroy(), onError() {} });
  binding.close();
  return binding.port;
}

export async function demo(port: number | undefined): Promise<void> {
  const interrupt = watchInterrupts();
  // Both directories are removed when the process exits.
  const [data, store] = [temporaryDir('klamm-demo-'), temporaryDir('klamm-demo-store-')];
  const settings = new Map(Object.entries(CONFIGS));
  settings.set('log.dirs', data.path).set('klamm.remote.url', pathToFileURL(store.path).href);
  settings.set('listeners', `PLAINTEXT://${HOST}:${await freePort()}`);
  if (port !== undefined) settings.set(HTTP_LISTENER, `${HOST}:${port}`);
  const logger = { ...createLogger((line) => process.stderr.write(line), 'text'), info: () => {} };
  const broker = await startBroker({ machine: createMachine(logger), settings, descriptorLimit: descriptorLimit() });
  const { bootstrapServers, httpUrl } = addressesOf(broker, settings);
  try {
    await withCluster(propertiesOf({ bootstrapServer: bootstrapServers }), async (cluster) => {
      await setUp(cluster);
      await printLines([
        `Open ${httpUrl}/`,
        '',
        ...TOPICS.map(({ name, shows }) => `  ${name.padEnd(10)}${shows}`),
        '',
        `Kafka's clients can connect to ${bootstrapServers}. Ctrl-C stops the demo, and removes ${data.path}.`,
      ]);
      const playing = Promise.all([
        repeat(cluster, interrupt, TICK_MS, () => write(cluster, TOPICS, cluster.clock.wallMs(), TICK_MS)),
        ...GROUPS.map((group) => repeat(cluster, interrupt, READ_EVERY_MS, readerFor(cluster, group))),
      ]);
      await Promise.race([playing, interrupt.arrival]);
    });
  } finally {
    await broker.close();
  }
}

const TICK_MS = 250;
const HISTORY_TICK_MS = 500;
const MEMBER = { instanceId: null, sessionTimeoutMs: 45_000, heartbeatIntervalMs: 3000 };

/** Writes one batch to each partition, with the records of the `spanMs` before `atMs`. */
async function write(cluster: Cluster, topics: readonly DemoTopic[], atMs: number, spanMs: number): Promise<void> {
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

/** Segments roll by their records' timestamps, so a history can be written in a moment. */
async function setUp(cluster: Cluster): Promise<void> {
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

/** Makes a member of the group. Each call fetches, and commits the offsets that the group has reached by then. */
function readerFor(cluster: Cluster, { id, topic, delayMs }: DemoGroup): () => Promise<void> {
  const member = new Membership(cluster, { groupId: id, ...MEMBER });
  const startMs = cluster.clock.wallMs();
  let places: { topic: string; partition: number; offset: number }[] = [];
  return async () => {
    if (places.length === 0 || member.heartbeatError)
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
