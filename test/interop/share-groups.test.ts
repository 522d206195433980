// Kafka's share consumers and their tool, against one Klamm and against three that are killed in turn.
import { createInterface } from 'node:readline';
import { expect, onTestFinished, test } from 'vitest';
import { EARLIEST, ShareGroupRequests } from '../share/requests.ts';
import { startKlamm } from '../support/broker-process.ts';
import { QUICK_CLUSTER, startCluster } from '../support/cluster.ts';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { spawnChild } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

const PATIENT = { timeoutMs: 150_000, everyMs: 20 };
/** Each round kills the next broker. */
const ROUNDS = Number(process.env.KLAMM_SHARE_KILLS ?? 3);

test('kafka-share-groups and the console share consumer work', async () => {
  const klamm = await startKlamm({ settings: { 'share.coordinator.state.topic.num.partitions': 2 } });
  const tools = startKafkaTools();
  onTestFinished(() => Promise.all([klamm.close(), tools.close()]).then(() => {}));
  const run = (tool: Parameters<typeof tools.run>[0], words: string) =>
    outputOf(tools.run(tool, ['--bootstrap-server', klamm.address, ...words.split(' ')]));
  const groups = async (words: string) => (await run('kafka-share-groups', words)).replace(/ +/g, ' ');
  const consume = (words: string) => run('kafka-console-share-consumer', `--topic jobs --group workers ${words}`);
  await klamm.createTopic('jobs');
  await klamm.append('jobs', batchOf('a=1 b=2 c=3', Date.now()));
  await run('kafka-configs', '--alter --group workers --add-config share.auto.offset.reset=earliest');
  expect(await run('kafka-configs', '--describe --group workers')).toContain('share.auto.offset.reset=earliest');

  expect(await consume('--max-messages 3')).toBe('1\n2\n3\n');
  await klamm.append('jobs', batchOf('d=4', Date.now()));
  expect(await groups('--list --state')).toMatch(/workers Empty/);
  expect(await groups('--describe --group workers')).toMatch(/workers jobs 0 3 1/);
  expect(await groups('--describe --group workers --state')).toMatch(/Empty 0/);
  expect(await groups('--reset-offsets --group workers --topic jobs --to-earliest --execute')).toMatch(
    /workers jobs 0 0/,
  );
  expect(await consume('--max-messages 4 --reject')).toBe('1\n2\n3\n4\n');
  expect(await groups('--describe --group workers')).toMatch(/workers jobs 0 4 0/);
  expect(await groups('--delete-offsets --group workers --topic jobs')).toMatch(/jobs Successful/);
  expect(await groups('--delete --group workers')).toContain('successful');
  expect(await groups('--list')).toBe('');
}, 200_000);

interface ConsumerEvent {
  timestamp: number;
  name: string;
  success?: boolean;
  partitions?: { partition: number; offsets: number[] }[];
}

/** The tool acknowledges each offset by its remainder. A released record comes back until it reaches the limit. */
const PATTERN = ['accept', 'accept', 'accept', 'reject', 'accept', 'accept', 'release'];
const DELIVERY_LIMIT = 4;

test(
  'through kills and failovers, every record is delivered, none after it is finished, and none beyond its limit',
  async () => {
    const settings = { ...QUICK_CLUSTER, 'share.coordinator.state.topic.num.partitions': 3, 'min.insync.replicas': 2 };
    const cluster = await startCluster({ settings });
    onTestFinished(() => cluster.close());
    const partitions = [0, 1, 2];
    await cluster.createTopic('jobs', { partitions: partitions.length });
    const configs = { ...EARLIEST, 'share.delivery.count.limit': DELIVERY_LIMIT };
    expect(await new ShareGroupRequests(cluster.firstRunning, 'workers').configure(configs)).toMatchObject({
      errorCode: 0,
    });

    /** These are the times of each record's deliveries and of its acknowledged end, by `PARTITION OFFSET`. */
    const [deliveries, finishes] = [new Map<string, number[]>(), new Map<string, number>()];
    const note = ({ timestamp, name, success, partitions = [] }: ConsumerEvent) => {
      for (const { partition, offsets } of partitions) {
        for (const offset of offsets) {
          const key = `${partition} ${offset}`;
          if (name === 'records_consumed') deliveries.set(key, [...(deliveries.get(key) ?? []), timestamp]);
          else if (success && PATTERN[offset % PATTERN.length] !== 'release' && !finishes.has(key))
            finishes.set(key, timestamp);
        }
      }
    };
    for (const mode of ['sync', 'async']) {
      const args = ['--bootstrap-server', cluster.bootstrapServers, '--topic', 'jobs', '--group-id', 'workers'];
      args.push('--acknowledgement-mode', mode, '--ack-pattern', PATTERN.join());
      const command = javaCommand(
        [...QUICK_JVM, '-Dlog.level=OFF'],
        'org.apache.kafka.tools.VerifiableShareConsumer',
        ...args,
      );
      const { child } = spawnChild(command, { stdio: ['ignore', 'pipe', 'inherit'] });
      onTestFinished(() => void child.kill('SIGKILL'));
      createInterface(child.stdout).on('line', (line) => note(JSON.parse(line)));
    }

    const batch = () => batchOf(Array.from({ length: 20 }, () => 'k=v').join(' '), Date.now());
    const write = async (partition: number) => {
      const leader = await cluster.leaderOf('jobs', partition);
      await leader.produce('jobs', batch(), { partition }).catch(() => {});
    };
    /** Writes until the consumers have finished so many more records. */
    const work = (count: number) => {
      const goal = finishes.size + count;
      const probe = () => Promise.all(partitions.map(write)).then(() => finishes.size >= goal);
      return until(`${goal} records to be finished`, probe, PATIENT);
    };
    await until('a first delivery', () => (deliveries.size > 0 ? true : write(0).then(() => false)), {
      ...PATIENT,
      everyMs: 200,
    });
    for (let round = 0; round < ROUNDS; round++) {
      await work(300);
      const victim = cluster.brokers[round % cluster.brokers.length];
      await Promise.all(partitions.map(write));
      await victim.kill();
      await work(300);
      await victim.start();
      await cluster.untilInSync();
    }

    const ends = await Promise.all(
      partitions.map(
        async (partition) =>
          (await (await cluster.leaderOf('jobs', partition)).listOffset('jobs', -1, { partition })).offset,
      ),
    );
    const group = new ShareGroupRequests(cluster.firstRunning, 'workers');
    for (const partition of partitions) {
      const isDone = async () => (await group.startIn('jobs', partition)).startOffset === ends[partition];
      await until(`the group to finish partition ${partition}`, isDone, { ...PATIENT, everyMs: 200 });
    }
    const all = ends.flatMap((end, partition) => Array.from({ length: end }, (_, offset) => `${partition} ${offset}`));
    const timesOf = (key: string) => deliveries.get(key) ?? [];
    expect(all.filter((key) => timesOf(key).length === 0)).toEqual([]);
    expect(all.filter((key) => timesOf(key).some((atMs) => atMs > (finishes.get(key) ?? Infinity)))).toEqual([]);
    expect(all.filter((key) => timesOf(key).length > DELIVERY_LIMIT)).toEqual([]);
    expect(all.some((key) => timesOf(key).length === DELIVERY_LIMIT)).toBe(true);
    expect(cluster.output(1_000_000)).not.toContain('"level":"error"');
    console.log(`${all.length} records, ${ROUNDS} kills.`);
  },
  200_000 * ROUNDS,
);
