// From the last release, which scripts/install-interop.sh builds, to this build.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { CreateTopics } from '../../../src/protocol/messages/create-topics.ts';
import { ElectLeaders } from '../../../src/protocol/messages/elect-leaders.ts';
import { IncrementalAlterConfigs } from '../../../src/protocol/messages/incremental-alter-configs.ts';
import { baseOffsetOf, offsetOf, segmentsOf } from '../../faults/replicas.ts';
import { PATIENT, stopCleanly, underLoad } from '../../faults/stage.ts';
import { GroupRequests } from '../../groups/requests.ts';
import { type BrokerProcess, KlammProcess } from '../../support/broker-process.ts';
import { startCluster } from '../../support/cluster.ts';
import { installed } from '../../support/kafka-install.ts';
import { removeDir, temporaryDir } from '../../support/leftovers.ts';
import { untilCleaned } from '../../support/log-files.ts';
import { commit } from '../../support/metrics.ts';
import { outputOf } from '../../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../../support/run-klamm.ts';
import { until } from '../../support/until.ts';
import { batchOf, readShorthand } from '../../support/wire-batches.ts';
import { checkNumbered, writeNumbered } from '../../tiering/numbered.ts';
import { runWithStore, startTiered, storeLister, tiered, untilTiered } from '../../tiering/real-broker.ts';
import { readCommitted, TransactionalProducer } from '../../transactions/producer.ts';

const released = () => join(installed('released'), 'bin', 'klamm.js');
const [, CURRENT] = KLAMM_COMMAND;
const PARTITIONS_THAT_SHRINK = ['tiered-0', 'tiered-1', 'tiered-2', 'toggled-0', 'trimmed-0'];

function scratch() {
  const path = temporaryDir();
  onTestFinished(() => removeDir(path));
  return path;
}

/** A follower that begins again at its leader's start has no segment for a moment. */
function localStartOf(broker: BrokerProcess, partition: string) {
  const [first] = segmentsOf(broker, partition);
  return first === undefined ? Number.NaN : baseOffsetOf(first);
}

test('a cluster that the release wrote upgrades one broker at a time, under load, and loses nothing', async () => {
  const options = { seed: 1, program: released(), dir: scratch() };
  const { history, violations } = await underLoad(options, async ({ cluster, load, tiering, revive }) => {
    /** Each mix of versions leads, uploads, deletes and compacts before the next broker is upgraded. */
    async function untilEachHasWorked() {
      await cluster.untilInSync();
      await cluster.firstRunning.send(ElectLeaders, 2, { electionType: 0, topicPartitions: null, timeoutMs: 10_000 });
      await load.untilWorking();
      const cleanedOffset = await offsetOf(cluster, 'keyed-0', 'endOffset');
      const starts = () =>
        cluster.brokers.flatMap((broker) => PARTITIONS_THAT_SHRINK.map((name) => localStartOf(broker, name)));
      const before = await until('a segment on every replica', () => [starts()].find((all) => !all.some(Number.isNaN)));
      await until('every replica to drop a segment', () => starts().every((start, at) => start > before[at]), PATIENT);
      for (const { directory } of cluster.brokers) await untilCleaned(directory, 'keyed', cleanedOffset);
    }

    await tiering.toggle();
    await untilEachHasWorked();
    for (const broker of cluster.brokers) {
      await stopCleanly(broker);
      await load.untilWorking();
      (broker as KlammProcess).program = CURRENT;
      await revive(broker);
      await untilEachHasWorked();
    }
  });
  expect(violations).toEqual([]);
  for (const kind of ['committed', 'aborted', 'copied', 'deleted', 'tombstone']) {
    expect(history.count(kind), kind).toBeGreaterThan(10);
  }
});

test('a broker of the release serves and alters a topic with klamm.write.caching, and does not lose that', async () => {
  const cluster = await startCluster({ brokers: 2, perBroker: (id) => (id === 2 ? { program: released() } : {}) });
  onTestFinished(() => cluster.close());
  const [current, old] = cluster.brokers;
  const configs = [{ name: 'klamm.write.caching', value: 'true' }];
  const resources = [{ resourceType: 4, resourceName: '', configs }];
  expect((await current.send(IncrementalAlterConfigs, 1, { resources })).responses[0].errorCode).toBe(0);
  const assignments = [{ partitionIndex: 0, brokerIds: [2, 1] }];
  const topics = [{ name: 't', numPartitions: -1, replicationFactor: -1, assignments, configs }];
  expect((await current.send(CreateTopics, 7, { topics, timeoutMs: 10_000 })).topics[0].errorCode).toBe(0);
  await old.untilLeading('t');
  await old.configure('t', { 'retention.ms': 999_999_999 });
  expect(await old.append('t', batchOf('a=1', Date.now()))).toBe(0);
  await until('the change', async () => (await current.configsOf('t'))['retention.ms'] === '999999999');
  expect((await current.configsOf('t'))['klamm.write.caching']).toBe('true');
  await stopCleanly(old);
  await old.start();
  expect(old.output()).not.toContain('"level":"error"');
});

test('klamm.retention.groups is rejected until the last broker of the release has been upgraded', async () => {
  const cluster = await startCluster({ brokers: 2, perBroker: (id) => (id === 2 ? { program: released() } : {}) });
  onTestFinished(() => cluster.close());
  const [current, old] = cluster.brokers;
  const topic = { name: 't', numPartitions: 1, replicationFactor: 2 };
  const topics = [{ ...topic, configs: [{ name: 'klamm.retention.groups', value: 'g' }] }];
  const create = async () => (await current.send(CreateTopics, 7, { topics, timeoutMs: 10_000 })).topics[0];
  expect((await create()).errorMessage).toContain('while broker 2 runs an earlier release');
  await stopCleanly(old);
  old.program = CURRENT;
  await old.start();
  await until('the topic', async () => (await create()).errorCode === 0);
});

test('klamm.log.dir.max.bytes waits for the last broker of the release to be upgraded', async () => {
  const settings = { 'klamm.log.dir.max.bytes': 50_000_000 };
  const cluster = await startCluster({
    brokers: 2,
    perBroker: (id) => (id === 2 ? { program: released() } : { settings }),
  });
  onTestFinished(() => cluster.close());
  const [current, old] = cluster.brokers;
  const resources = [
    { resourceType: 4, resourceName: '', configs: [{ name: 'klamm.log.dir.max.bytes', value: '60000000' }] },
  ];
  const set = async () => (await current.send(IncrementalAlterConfigs, 1, { resources })).responses[0];
  expect((await set()).errorMessage).toContain('while broker 2 runs an earlier release');
  await until('the warning', () => current.output().includes('=50000000 cannot apply while broker 2'));
  await stopCleanly(old);
  old.program = CURRENT;
  await old.start();
  await until('the change', async () => (await set()).errorCode === 0);
  await until('the budget', () => current.output().includes('(klamm.log.dir.max.bytes) is 57.2 MiB'));
});

test.each(['stop', 'kill'] as const)(
  'a directory and a store that the release wrote open whole after a %s',
  async (end) => {
    const store = { 'klamm.remote.url': `${pathToFileURL(scratch())}` };
    const settings = {
      ...store,
      'remote.log.storage.system.enable': true,
      'remote.log.manager.task.interval.ms': 50,
      'log.retention.check.interval.ms': 50,
      'log.initial.task.delay.ms': 0,
      'log.cleaner.backoff.ms': 50,
      'offsets.topic.num.partitions': 1,
      'transaction.state.log.num.partitions': 1,
    };
    const broker = await new KlammProcess({ program: released(), settings }).startOrClose();
    onTestFinished(() => broker.close());
    await broker.createTopic('far', tiered());
    await writeNumbered(broker, 'far', 3500);
    await untilTiered(broker, 'far');
    await broker.deleteRecords('far', 150);
    await broker.createTopic('keyed', {
      'cleanup.policy': 'compact',
      'internal.segment.bytes': 100,
      'min.cleanable.dirty.ratio': 0,
    });
    for (const record of ['a=1', 'b=1', 'a=2', 'b', 'c=1']) await broker.append('keyed', batchOf(record, Date.now()));
    await untilCleaned(broker.directory, 'keyed', 4);
    await broker.createTopic('atomic');
    const producer = await TransactionalProducer.start(broker, 'tx', 'bumping');
    for (const outcome of ['abort', 'commit'] as const) {
      await producer.write('atomic', `${outcome}=1`, { timestamp: Date.now() });
      await producer.end(outcome);
    }
    await commit(broker, 'group', 'far', 200);
    const list = storeLister(store);
    await until('the start to be stored', async () => (await list()).some((key) => /\/0*150\.start$/.test(key)));
    await broker[end]();

    const directory = join(scratch(), 'data');
    await outputOf(runWithStore(store, directory, 'restore'));
    const drill = await startTiered(store, directory);
    expect(await checkNumbered(drill, 'far')).toEqual([150, 3000]);
    await drill.stop();

    broker.program = CURRENT;
    await broker.start();
    expect(await readShorthand(broker, 'keyed')).toBe('2:a=2 3:b 4:c=1');
    await until('the last marker', async () => (await broker.endOffset('atomic')) === 4);
    expect(await readCommitted(broker, 'atomic')).toBe('2:commit=1');
    await until('the offset', async () => (await new GroupRequests(broker, 'group').offsets())['far-0'] === 200);
    await writeNumbered(broker, 'far', 5500);
    await untilTiered(broker, 'far');
    expect(await checkNumbered(broker, 'far')).toEqual([150, 5500]);
    await stopCleanly(broker);
    await outputOf(runWithStore(store, broker.directory, 'verify', broker.directory, '--remote'));
  },
);

test('reports name a broker of the release, which is not flooded with questions', async () => {
  const perBroker = (id: number) => (id === 2 ? { program: released() } : {});
  const cluster = await startCluster({ brokers: 2, perBroker });
  onTestFinished(() => cluster.close());
  const [current, old] = cluster.brokers;
  const assignments = [{ partitionIndex: 0, brokerIds: [2] }];
  await current.send(CreateTopics, 7, {
    topics: [{ name: 't', numPartitions: -1, replicationFactor: -1, assignments }],
  });
  const run = (...words: string[]) => runKlamm(...words, '--bootstrap-server', current.address);
  const preview = (await outputOf(run('explain', 't', '--set', 'retention.ms=1'))).replace(/\s+/g, ' ');
  expect(preview).toContain('t-0 cannot be read: Broker 2 hung up on the question, as an earlier release does.');
  expect(preview).toContain('The change would also apply to t-0');
  expect(await run('doctor')).toMatchObject({
    exitCode: 2,
    stdout: expect.stringContaining('Broker 2 was not examined'),
  });
  expect(old.output().match(/API key 20110/g)).toHaveLength(1);
});
