// One directory and one server.properties, served by Kafka and Klamm in turn under clients that never stop.
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, unlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { readMetadataImage } from '../../src/metadata/read-image.ts';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { DescribeAcls } from '../../src/protocol/messages/describe-acls.ts';
import { DescribeClientQuotas } from '../../src/protocol/messages/describe-client-quotas.ts';
import { DescribeUserScramCredentials } from '../../src/protocol/messages/describe-user-scram-credentials.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { unflushedMarkOf } from '../../src/storage/format/file-names.ts';
import { EARLIEST, ShareGroupRequests, ShareReader } from '../share/requests.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { SHORT_SESSION, startKafka } from '../support/kafka-process.ts';
import { spawnChild } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';

const PIPELINE = fileURLToPath(new URL('swap/Pipeline.java', import.meta.url));
const PATIENT = { timeoutMs: 150_000, everyMs: 100 };
const CONFIGS = {
  // The rest of the file that Kafka ships.
  'inter.broker.listener.name': 'PLAINTEXT',
  'listener.security.protocol.map': 'CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL',
  'num.network.threads': 3,
  'socket.send.buffer.bytes': 102_400,
  'share.coordinator.state.topic.replication.factor': 1,
  'log.retention.hours': 168,
  // What the test needs.
  ...SHORT_SESSION,
  'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  'allow.everyone.if.no.acl.found': true,
  'offsets.topic.num.partitions': 2,
  'transaction.state.log.num.partitions': 2,
  'share.coordinator.state.topic.num.partitions': 2,
  'group.initial.rebalance.delay.ms': 0,
  'log.cleaner.backoff.ms': 200,
  'log.cleaner.dedupe.buffer.size': 4_000_000,
};
const COMPACTED = { 'cleanup.policy': 'compact', 'internal.segment.bytes': 1000, 'min.cleanable.dirty.ratio': 0.01 };
const ACL = {
  resourceType: 2,
  resourceName: 'guarded',
  resourcePatternType: 3,
  principal: 'User:*',
  host: '*',
  operation: 2,
  permissionType: 3,
};
const DENIED_RANGE = { ...ACL, host: '127.0.0.0/8', operation: 3, permissionType: 2 };
const ENTITY = [{ entityType: 'user', entityName: 'ann' }];

const valuesIn = (shorthand: string) => [...shorthand.matchAll(/=(\d+)/g)].map(([, value]) => Number(value));

async function grantAccess(kafka: BrokerProcess) {
  await kafka.send(CreateAcls, 3, { creations: [ACL, DENIED_RANGE] });
  const secret = { salt: Buffer.from('salt'), saltedPassword: Buffer.alloc(32, 7) };
  await kafka.send(AlterUserScramCredentials, 0, {
    upsertions: [{ name: 'ann', mechanism: 1, iterations: 5000, ...secret }],
  });
  await kafka.send(AlterClientQuotas, 1, {
    entries: [{ entity: ENTITY, ops: [{ key: 'producer_byte_rate', value: 1234 }] }],
  });
}

async function expectAccess(kafka: BrokerProcess) {
  const any = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
  const nulls = { resourceNameFilter: null, principalFilter: null, hostFilter: null };
  expect((await kafka.send(DescribeAcls, 3, { ...any, ...nulls })).resources).toMatchObject([
    { resourceName: 'guarded', acls: { length: 2 } },
  ]);
  expect((await kafka.send(DescribeUserScramCredentials, 0, { users: null })).results).toMatchObject([
    { user: 'ann', credentialInfos: [{ mechanism: 1, iterations: 5000 }] },
  ]);
  expect((await kafka.send(DescribeClientQuotas, 1, { components: [] })).entries).toEqual([
    { entity: ENTITY, values: [{ key: 'producer_byte_rate', value: 1234 }] },
  ]);
}

/**
 * Each turn's records are accepted, rejected, released and left locked, in that order. The first record of all is never
 * finished, so the start stays behind it, and only the stored batches keep the others from coming again.
 */
async function shareTurn(broker: BrokerProcess, topicId: string, turn: number) {
  const group = await new ShareGroupRequests(broker, 'workers').ready();
  // The members of earlier turns are still in the group.
  await until('the share group', async () => (await group.shareBeat(`m${turn}`, 0, ['jobs'])).errorCode === 0, PATIENT);
  await group.untilAssigned(`m${turn}`, ['jobs']);
  const reader = new ShareReader(await broker.connect(), 'workers', `m${turn}`, topicId);
  const first = 1 + 4 * turn;
  if (turn > 0) {
    const lagOf = async () => (await group.startIn('jobs')).lag;
    await until('the lag', async () => (await lagOf()) >= 0, PATIENT);
    expect(await lagOf()).toBe(3);
  }
  await broker.append('jobs', batchOf(`${turn === 0 ? 'stuck=0 ' : ''}a=1 b=2 c=3 d=4`, Date.now()));
  const counts = new Map<number, number>();
  const expected = [0, ...(turn > 0 ? [first - 2, first - 1] : []), first, first + 1, first + 2, first + 3];
  await until('the unfinished records', async () => {
    for (const range of (await reader.send({ maxWaitMs: 200 })).responses[0]?.partitions[0].acquiredRecords ?? [])
      for (let offset = range.firstOffset; offset <= range.lastOffset; offset++)
        counts.set(offset, range.deliveryCount);
    return counts.size >= expected.length;
  });
  expect([...counts.keys()].sort((a, b) => a - b)).toEqual(expected);
  if (turn > 0) expect(counts.get(first - 2)).toBe(2);
  const earlier = turn > 0 ? `accept ${first - 2}-${first - 1}, ` : '';
  expect(await reader.acknowledge(`${earlier}accept/reject/release ${first}-${first + 2}`)).toBe(0);
}

/** First with the link that stops Kafka in time, and then without it, as from another container. */
async function startKafkaByMistake(klamm: BrokerProcess, file: string) {
  const dir = join(klamm.directory, '__cluster_metadata-0');
  const logOf = () =>
    readdirSync(dir).flatMap((name) => (name.endsWith('.log') ? [name, readFileSync(join(dir, name))] : []));
  const tryKafka = () => runCommand(javaCommand(QUICK_JVM, 'kafka.Kafka', file));
  const before = logOf();
  expect(await tryKafka()).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('in-use-by-klamm') });
  expect(logOf()).toEqual(before);
  unlinkSync(join(dir, 'in-use-by-klamm.cleaned'));
  expect(await tryKafka()).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('Failed to acquire lock') });
}

test('Kafka, Klamm, Kafka, Klamm, Kafka: nothing is lost or repeated, after a stop or a kill of either', async () => {
  const kafka = await startKafka({ settings: CONFIGS });
  onTestFinished(() => kafka.close());
  const { directory } = kafka;
  const file = join(kafka.scratch, 'server.properties');
  for (const topic of ['input', 'middle', 'output', 'held', 'retried', 'guarded']) await kafka.createTopic(topic);
  await kafka.createTopic('latest', COMPACTED);
  const jobsId = await kafka.createTopic('jobs');
  await new ShareGroupRequests(kafka, 'workers').configure({ ...EARLIEST, 'share.delivery.count.limit': 10 });
  await grantAccess(kafka);
  const rejection = await runKlamm('start', file, '--override', 'klamm.http.listener=off');
  expect(rejection).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('KLAMM_DIRECTORY_LOCKED') });

  const { child } = spawnChild(javaCommand([...QUICK_JVM, '-Dlog.level=OFF'], PIPELINE, kafka.address), {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  let held = await TransactionalProducer.start(kafka, 'held', 'bumping');
  const producerIds = [await kafka.newProducerId()];
  const numbered = (turn: number) =>
    batchOf(`turn=${turn}`, Date.now(), { producerId: producerIds[0], producerEpoch: 0, baseSequence: turn });

  /** Checks what the turns before left, and leaves as much again once the pipeline and the cleaner have moved on. */
  async function takeTurn(broker: BrokerProcess, turn: number) {
    for (const topic of ['output', 'latest', 'held', 'retried', 'jobs']) await broker.untilLeading(topic);
    await until('the denial', async () => (await broker.fetch('guarded', 0)).errorCode === 29, PATIENT);
    await until(
      'a write',
      async () => (await broker.produce('guarded', batchOf('a=1', Date.now()))).errorCode === 0,
      PATIENT,
    );
    const earlier = Array.from({ length: turn }, (_, each) => each);
    for (const each of earlier) expect((await broker.configsOf(`turn-${each}`))['retention.bytes']).toBe(`${each + 1}`);
    await broker.createTopic(`turn-${turn}`, { 'retention.bytes': turn + 1 });

    if (turn > 0) expect(await broker.append('retried', numbered(turn - 1))).toBe(turn - 1);
    if (turn > 1) {
      // After any start, Kafka knows only a producer's last batch.
      const outcome = broker.kind === 'kafka' ? { errorCode: 45 } : { errorCode: 0, baseOffset: turn - 2 };
      expect(await broker.produce('retried', numbered(turn - 2))).toMatchObject(outcome);
    }
    expect(await broker.append('retried', numbered(turn))).toBe(turn);
    producerIds.push(await broker.newProducerId());

    held = held.copy(broker);
    await held.settle();
    expect(valuesIn(await readCommitted(broker, 'held'))).toEqual(earlier.slice(0, -1));
    if (turn > 0) expect(await held.end('commit')).toMatchObject({ errorCode: 0 });
    expect(await held.write('held', `turn=${turn}`)).toMatchObject({ errorCode: 0 });

    await shareTurn(broker, jobsId, turn);

    const from = await broker.endOffset('input');
    const isPast = async () => (valuesIn(await readCommitted(broker, 'output')).at(-1) ?? -1) > from + 20;
    await until(`the pipeline to move on in turn ${turn}`, isPast, PATIENT);
    const hasShrunk = async () => valuesIn(await readShorthand(broker, 'latest'))[0] >= from;
    await until(`the cleaner to move on in turn ${turn}`, hasShrunk, PATIENT);
  }

  await takeTurn(kafka, 0);
  await kafka.stop();
  const listeners = /^listeners=(.*)/m.exec(readFileSync(file, 'utf8'))[1];
  const klamm = await startKlamm({ directory, file, settings: { listeners } });
  onTestFinished(() => klamm.close());
  await takeTurn(klamm, 1);
  await startKafkaByMistake(klamm, file);
  await klamm.createTopic('after-the-mistake');
  expect(klamm.output()).toContain('Another program has changed');
  const beforeKill = await klamm.endOffset('input');
  await klamm.kill();
  // As a kill during a roll leaves it. After Kafka's cleaning, it would have Klamm take a gap for lost records.
  const mark = unflushedMarkOf(join(directory, 'latest-0'), 0);
  writeFileSync(mark, '');
  await takeTurn(await kafka.start(), 2);
  expect(existsSync(mark)).toBe(false);
  const afterRecovery = await kafka.endOffset('input');
  await kafka.kill();
  await takeTurn(await klamm.start(), 3);
  expect(await klamm.stop()).toBe(0);
  expect(klamm.output()).not.toMatch(/"level":"error"|is forgotten|was left open|stray/);
  await takeTurn(await kafka.start(), 4);

  child.stdin.write('\n');
  const [response] = await once(createInterface(child.stdout), 'line');
  expect(response).toMatch(/^\d+$/);
  const all = Array.from({ length: Number(response) }, (_, number) => number);
  await until(
    'the pipeline to drain',
    async () => valuesIn(await readCommitted(kafka, 'output')).includes(all.length - 1),
    PATIENT,
  );
  const input = valuesIn(await readCommitted(kafka, 'input'));
  // If the kill left two batches unacknowledged, Kafka rejects the retry of the first, and the client writes both anew.
  const isKafkasRepeat = (value: number, offset: number) =>
    offset >= beforeKill && offset < afterRecovery && input.indexOf(value) < offset;
  expect(input.filter((value, offset) => !isKafkasRepeat(value, offset))).toEqual(all);
  for (const topic of ['middle', 'output']) expect(valuesIn(await readCommitted(kafka, topic)), topic).toEqual(input);
  expect(valuesIn(await readShorthand(kafka, 'latest')).slice(-10)).toEqual(all.slice(-10));
  expect(new Set(producerIds).size).toBe(producerIds.length);
  await kafka.untilLeading('after-the-mistake');
  await expectAccess(kafka);
  expect(readdirSync(directory).filter((name) => name.endsWith('-stray'))).toEqual([]);

  await kafka.stop();
  const copy = join(kafka.scratch, 'imported');
  for (const args of [
    ['verify', directory],
    ['explain', directory],
    ['import', directory, '--to', copy],
  ])
    expect(await runKlamm(...args), args[0]).toMatchObject({ exitCode: 0 });
  expect(JSON.parse((await runKlamm('doctor', directory, '--json')).stdout)).toHaveProperty('findings');
  // The denied range has come along, and Kafka would ignore it at a lower level.
  expect(readMetadataImage(nodeDisk, copy).level).toBe(33);
}, 600_000);

test("Klamm's own configs outlast a snapshot of Kafka's, but not their topic", async () => {
  const caching = { 'klamm.write.caching': 'true' };
  const klamm = await startKlamm();
  onTestFinished(() => klamm.close());
  const { directory } = klamm;
  for (const topic of ['t', 'recreated']) await klamm.createTopic(topic, caching);
  await klamm.append('t', batchOf('a=1', Date.now()));
  await klamm.configure('t', { 'remote.log.delete.on.disable': true });
  const configs = [{ name: 'klamm.write.caching', value: 'false' }];
  const resources = ['', '1'].map((resourceName) => ({ resourceType: 4, resourceName, configs }));
  await klamm.send(IncrementalAlterConfigs, 1, { resources });
  await klamm.stop();
  const stored = (type: number, name: string) =>
    Object.fromEntries(readMetadataImage(nodeDisk, directory).configs(type, name));
  const generation = stored(2, 't')['klamm.remote.generation'];
  expect(generation).toMatch(/^\d+$/);

  const kafka = await startKafka({ directory, settings: { 'metadata.log.max.snapshot.interval.ms': 200 } });
  onTestFinished(() => kafka.close());
  await until('the leader', async () => (await kafka.fetch('t', 0)).highWatermark === 1, PATIENT);
  await kafka.configure('t', { 'retention.ms': 999_999_999 });
  expect(await kafka.configsOf('t')).not.toHaveProperty(['klamm.write.caching']);
  await kafka.deleteTopic('recreated');
  await kafka.createTopic('recreated');
  await kafka.createTopic('in-the-snapshot');
  const dir = join(directory, '__cluster_metadata-0');
  const isLatest = (name: string) =>
    name.endsWith('.checkpoint') && readFileSync(join(dir, name)).includes('in-the-snapshot');
  await until("Kafka's snapshot", () => readdirSync(dir).some(isLatest), PATIENT);
  await kafka.stop();
  expect(stored(2, 't')).toMatchObject({ ...caching, 'klamm.remote.generation': generation });
  for (const name of ['', '1']) expect(stored(4, name)['klamm.write.caching']).toBe('false');

  await klamm.start();
  expect(await klamm.configsOf('t')).toMatchObject({ ...caching, 'retention.ms': '999999999' });
  expect(await klamm.configsOf('recreated')).not.toHaveProperty(['klamm.write.caching']);
}, 300_000);

test('a new directory goes to Kafka 4.3 and back, and to 4.4 once it has been upgraded for a range', async () => {
  const settings = {
    'authorizer.class.name': CONFIGS['authorizer.class.name'],
    'allow.everyone.if.no.acl.found': true,
  };
  const klamm = await startKlamm({ settings });
  onTestFinished(() => klamm.close());
  const { directory } = klamm;
  await klamm.createTopic('guarded');
  await klamm.append('guarded', batchOf('a=1', Date.now()));
  await klamm.stop();

  const earlier = await startKafka({ directory, settings, release: 'kafka-4.3' });
  onTestFinished(() => earlier.close());
  await earlier.untilLeading('guarded');
  await earlier.append('guarded', batchOf('b=2', Date.now()));
  await earlier.stop();

  await klamm.start();
  expect(await readShorthand(klamm, 'guarded')).toBe('0:a=1 1:b=2');
  const deny = async () => (await klamm.send(CreateAcls, 3, { creations: [ACL, DENIED_RANGE] })).results[1];
  const upgrade = ['upgrade', '--release-version', '4.4'];
  expect(await deny()).toMatchObject({ errorCode: 35, errorMessage: expect.stringContaining(upgrade.join(' ')) });
  const tool = javaCommand(QUICK_JVM, 'org.apache.kafka.tools.FeatureCommand', '--bootstrap-server', klamm.address);
  expect(await runCommand([...tool, ...upgrade])).toMatchObject({ exitCode: 0 });
  expect(await deny()).toMatchObject({ errorCode: 0 });
  expect(await klamm.fetch('guarded', 0)).toMatchObject({ errorCode: 29 });
  await klamm.stop();
  expect(readMetadataImage(nodeDisk, directory).level).toBe(33);

  const kafka = await startKafka({ directory, settings });
  onTestFinished(() => kafka.close());
  await kafka.untilLeading('guarded');
  expect(await kafka.fetch('guarded', 0)).toMatchObject({ errorCode: 29 });
  expect(await kafka.append('guarded', batchOf('c=3', Date.now()))).toBe(2);
}, 300_000);
