// `klamm demo`: a temporary broker, and an ordinary client that plays the demo's script.
import { pathToFileURL } from 'node:url';
import { createTopic } from '../../../client/admin.ts';
import type { Cluster } from '../../../client/cluster.ts';
import { fetchFrom } from '../../../client/fetch.ts';
import { offsetsAt } from '../../../client/leaders.ts';
import { Membership } from '../../../client/membership.ts';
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
import { buildBatch, type NewRecord } from '../../../record/build.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { type Interrupt, watchInterrupts } from '../interrupt.ts';
import { printLines, remark } from '../output.ts';

// What the demo's shop writes and reads. Retention limits every topic, so the demo can run for any length of time.

interface DemoTopic {
  readonly name: string;
  readonly shows: string;
  readonly partitions: number;
  readonly configs: Readonly<Record<string, string | number | boolean>>;
  /** This is the average for each partition. */
  readonly recordsPerSecond: number;
  /** The topic begins with this much history. */
  readonly historyMs: number;
  make(partition: number): Omit<NewRecord, 'timestamp'>;
}

interface DemoGroup {
  readonly id: string;
  readonly topic: string;
  /** The group trails the writes by this much, at so many seconds into the demo. */
  delayMs(seconds: number): number;
}

const below = (count: number): number => Math.floor(Math.random() * count);
const oneOf = (words: string): string => words.split(' ')[below(words.split(' ').length)] ?? '';
const json = (value: object): Buffer => Buffer.from(JSON.stringify(value));
const traced = () => [
  {
    name: 'trace-id',
    value: Buffer.from(
      below(2 ** 48)
        .toString(16)
        .padStart(12, '0'),
    ),
  },
];
const CITIES = 'Graz Bergen Porto Kyoto Quito Tartu Ghent Hobart';
const GOODS = 'rope helmet lamp boots map flask';

const TOPICS: readonly DemoTopic[] = [
  {
    name: 'orders',
    shows: 'tiering: closed segments are uploaded, and their local copies deleted after 20 s',
    partitions: 3,
    configs: {
      'remote.storage.enable': true,
      'segment.ms': 4000,
      'local.retention.ms': 20_000,
      'retention.ms': 55_000,
    },
    recordsPerSecond: 60,
    historyMs: 48_000,
    make: () => ({
      key: Buffer.from(`order-${100_000 + below(900_000)}`),
      value: json({
        customer: `user-${below(900)}`,
        items: Array.from({ length: 1 + below(3) }, () => ({ sku: oneOf(GOODS), quantity: 1 + below(4) })),
        totalCents: 500 + below(40_000),
        shipTo: oneOf(CITIES),
      }),
      headers: traced(),
    }),
  },
  {
    name: 'clicks',
    shows: 'retention: a segment rolls every 3 s, and is deleted after 40 s',
    partitions: 4,
    configs: { 'segment.ms': 3000, 'retention.ms': 40_000 },
    recordsPerSecond: 120,
    historyMs: 36_000,
    make: () => ({
      key: Buffer.from(`user-${below(900)}`),
      value: json({ page: `/shop/${oneOf(GOODS)}`, from: oneOf('search home mail'), loadMs: 40 + below(900) }),
    }),
  },
  {
    name: 'profiles',
    shows: "compaction: the cleaner keeps each key's latest record",
    partitions: 3,
    configs: { 'cleanup.policy': 'compact', 'segment.ms': 3000, 'delete.retention.ms': 20_000 },
    recordsPerSecond: 40,
    historyMs: 20_000,
    make: (partition) => ({
      key: Buffer.from(`user-${300 * partition + below(300)}`),
      value: below(40) === 0 ? null : json({ city: oneOf(CITIES), plan: oneOf('free plus team'), visits: below(500) }),
    }),
  },
  {
    name: 'sensors',
    shows: 'retention by size, of binary values',
    partitions: 2,
    configs: { 'segment.ms': 2000, 'retention.ms': -1, 'retention.bytes': 160 * 1024 },
    recordsPerSecond: 80,
    historyMs: 24_000,
    make: () => ({
      key: Buffer.from(`gauge-${below(16)}`),
      value: Buffer.from(Float32Array.from({ length: 12 }, () => 20 + Math.random()).buffer),
    }),
  },
];

/** The group stands still for most of each period, and then catches up. */
const inBursts = (periodSeconds: number, phaseSeconds: number) => (seconds: number) =>
  1000 * ((seconds + phaseSeconds) % periodSeconds);

const GROUPS: readonly DemoGroup[] = [
  { id: 'billing', topic: 'orders', delayMs: (seconds) => 5000 + 3000 * Math.sin(seconds / 5) },
  { id: 'warehouse', topic: 'orders', delayMs: inBursts(45, 26) },
  { id: 'analytics', topic: 'clicks', delayMs: () => 1000 },
  { id: 'nightly-export', topic: 'clicks', delayMs: inBursts(39, 31) },
  { id: 'search-index', topic: 'profiles', delayMs: () => 2500 },
];

/** The partitions differ in their rates, and each rate rises and falls in waves. */
function recordsIn({ recordsPerSecond }: DemoTopic, partition: number, atMs: number, spanMs: number): number {
  const waves = 1 + 0.45 * Math.sin(atMs / 4100 + partition) + 0.2 * Math.sin(atMs / 1700 + 2 * partition);
  return Math.max(1, Math.round((recordsPerSecond * waves * (1.15 - 0.15 * partition) * spanMs) / 1000));
}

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
  for (const { name, partitions, configs: own } of TOPICS) {
    const configs = Object.entries(own).map(([key, value]) => ({ name: key, value: `${value}` }));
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
