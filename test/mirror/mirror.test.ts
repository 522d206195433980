// `klamm mirror` between two single nodes, through the command.
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterConfigs } from '../../src/protocol/messages/alter-configs.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { DeleteAcls } from '../../src/protocol/messages/delete-acls.ts';
import { DescribeAcls } from '../../src/protocol/messages/describe-acls.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { JoinGroup } from '../../src/protocol/messages/join-group.ts';
import { LeaveGroup } from '../../src/protocol/messages/leave-group.ts';
import { DescribeMirrors, PutMirror, StopMirror } from '../../src/protocol/mirror-messages.ts';
import { AUTHORIZER, aclOf, grant, PASSWORD, startSecured } from '../security/secured.ts';
import { GROUP_RESOURCE, groupAtStart, ShareGroupRequests } from '../share/requests.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { claimPorts } from '../support/kafka-process.ts';
import { commit, scrape } from '../support/metrics.ts';
import { runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../support/run-klamm.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';
import { readCommitted, stableOffset, TransactionalProducer } from '../transactions/producer.ts';
import { committedOffset, contentsOf, mirror, mirrorJson, PATIENT, untilCopied } from './support.ts';

const SMALL = { 'offsets.topic.num.partitions': 1, 'transaction.state.log.num.partitions': 1 };
const EVERY_ACL = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
const UNNAMED = { resourceNameFilter: null, principalFilter: null, hostFilter: null };
const now = (shorthand: string, fields = {}) => batchOf(shorthand, Date.now(), fields);

async function start(settings: Settings = {}) {
  const broker = await startKlamm({ settings: { ...SMALL, ...settings } });
  onTestFinished(() => broker.close());
  return broker;
}

/** The source keeps its port through restarts. */
async function pair(atSource: Settings = {}, atCopy: Settings = {}) {
  const ports = await claimPorts();
  onTestFinished(() => void ports.claim.close());
  return Promise.all([start({ listeners: `PLAINTEXT://127.0.0.1:${ports.broker}`, ...atSource }), start(atCopy)]);
}

const follow = (source: BrokerProcess, copy: BrokerProcess, ...args: string[]) =>
  mirrorJson(copy, '--create', '--name', 'old', '--source', source.address, ...args);
const described = async (copy: BrokerProcess) => (await copy.send(DescribeMirrors, 0, {})).mirrors[0];

test('records keep their offsets and bytes, with gaps, markers and the start, also through a kill of each side', async () => {
  const [source, copy] = await pair();
  await source.createTopic('keys', { 'cleanup.policy': 'compact' });
  for (const shorthand of ['a=1', 'b=1', 'a=2', 'a=3', 'c=1']) await source.append('keys', now(shorthand));
  expect(await runKlamm('compact', 'keys', '--bootstrap-server', source.address)).toMatchObject({ exitCode: 0 });
  // The gaps are then in a log whose policy does not explain them.
  await source.configure('keys', { 'cleanup.policy': 'delete' });
  await source.createTopic('t', {}, 2);
  const producer = await TransactionalProducer.start(source, 'x', 'bumping');
  await source.append('t', now('a=0 b=0 c=0'));
  await source.append('t', now('d=0 e=0 f=0'));
  for (const how of ['commit', 'abort'] as const) {
    await producer.write('t', `${how}=1`);
    await producer.end(how);
  }
  await source.deleteRecords('t', 4);
  await source.append('t', now('z=1 z=2'), 1);
  await source.deleteRecords('t', 2, { partition: 1 });

  expect(await follow(source, copy)).toMatchObject({ name: 'old', topics: ['keys', 't'], notes: [] });
  const untilAllCopied = () =>
    Promise.all([untilCopied(source, copy, 'keys'), untilCopied(source, copy, 't'), untilCopied(source, copy, 't', 1)]);
  await untilAllCopied();
  expect(await readShorthand(copy, 'keys')).toBe('1:b=1 3:a=3 4:c=1');
  expect(await readCommitted(copy, 't')).toBe('3:d=0 4:e=0 5:f=0 6:commit=1');

  await copy.kill();
  await source.append('keys', now('d=1'));
  await source.deleteRecords('t', 7);
  await copy.start();
  await untilAllCopied();
  await source.kill();
  await source.start();
  await source.append('t', now('g=1'), 1);
  await untilAllCopied();
  expect((await mirror(copy, '--describe')).stdout).toBe(
    [
      `The mirror old follows ${source.address}: 2 topics and 0 groups, with a lag of 0 records.`,
      '',
      'TOPIC  PARTITION  END-OFFSET  SOURCE-END-OFFSET  LAG  STATE',
      'keys           0           6                  6    0  following',
      't              0          10                 10    0  following',
      't              1           3                  3    0  following',
      '',
    ].join('\n'),
  );
  expect((await scrape(copy))['klamm_mirror_lag_records{mirror="old",partition="1",topic="t"}']).toBe(0);
  await copy.stop();
  expect(await runKlamm('verify', copy.directory)).toMatchObject({ exitCode: 0 });
});

test('new topics, partitions, configs and offsets follow, and nobody else changes a copy', async () => {
  const [source, copy] = await pair({ 'log.retention.hours': 1000 }, { 'log.retention.check.interval.ms': 50 });
  await source.createTopic('other');
  expect(await follow(source, copy, '--include', 'orders.*')).toMatchObject({ topics: [] });
  await source.createTopic('orders', { 'segment.ms': 5000, 'klamm.retention.max.ms': 1e10 });
  await source.append('orders', now('a=1 b=2 c=3'));
  await commit(source, 'billing', 'orders', 2);
  await untilCopied(source, copy, 'orders');
  expect(await copy.configsOf('orders')).toEqual(await source.configsOf('orders'));
  await expect.poll(() => committedOffset(copy, 'billing', 'orders'), PATIENT).toBe(2);

  await source.send(CreatePartitions, 3, {
    topics: [{ name: 'orders', count: 2, assignments: null }],
    timeoutMs: 1000,
  });
  const configs = [{ name: 'retention.bytes', value: '1000000' }];
  await source.send(AlterConfigs, 2, { resources: [{ resourceType: 2, resourceName: 'orders', configs }] });
  await source.append('orders', now('d=4'), 1);
  await commit(source, 'billing', 'orders', 1);
  await untilCopied(source, copy, 'orders', 1);
  await expect.poll(() => copy.configsOf('orders'), PATIENT).toEqual(await source.configsOf('orders'));
  await expect.poll(() => committedOffset(copy, 'billing', 'orders'), PATIENT).toBe(1);

  expect(await copy.produce('orders', now('x=1'))).toMatchObject({
    errorCode: ErrorCode.POLICY_VIOLATION,
    errorMessage: expect.stringContaining('the mirror old keeps, so it takes no writes'),
  });
  const local = await TransactionalProducer.start(copy, 'local', 'older');
  expect((await local.write('orders', 'x=1')).errorCode).toBe(ErrorCode.POLICY_VIOLATION);
  expect((await local.end('abort')).errorCode).toBe(ErrorCode.NONE);
  await expect(copy.configure('orders', { 'retention.ms': 1 })).rejects.toThrow('retention.ms follows its source');
  const growth = { topics: [{ name: 'orders', count: 3, assignments: null }], timeoutMs: 1000 };
  expect((await copy.send(CreatePartitions, 3, growth)).results[0].errorCode).toBe(ErrorCode.POLICY_VIOLATION);
  expect(await contentsOf(copy, 'orders')).toEqual(await contentsOf(source, 'orders'));
  expect((await described(copy)).partitions.map(({ topic }) => topic)).toEqual(['orders', 'orders']);
});

test('a group that has moved already is not sent back to its offset at the source', async () => {
  const [source, copy] = await pair({}, { 'group.initial.rebalance.delay.ms': 0 });
  await source.createTopic('t');
  await source.append('t', now('a=1 b=2 c=3'));
  await commit(source, 'g', 't', 1);
  await follow(source, copy);
  await expect.poll(() => committedOffset(copy, 'g', 't'), PATIENT).toBe(1);
  const protocols = [{ name: 'range', metadata: Buffer.alloc(10) }];
  const joining = { groupId: 'g', sessionTimeoutMs: 60_000, rebalanceTimeoutMs: 60_000, protocolType: 'consumer' };
  const { memberId } = await copy.send(JoinGroup, 3, { ...joining, protocols });
  await expect
    .poll(async () => (await described(copy)).notes, PATIENT)
    .toEqual([expect.stringContaining('g has members')]);
  await copy.send(LeaveGroup, 2, { groupId: 'g', memberId });
  await commit(copy, 'g', 't', 3);
  await copy.restart();
  await mirrorJson(copy, '--stop', '--name', 'old');
  expect(await committedOffset(copy, 'g', 't')).toBe(3);
});

test("a consumer that joins no group keeps its offset through a restart, and the others follow the source's back", async () => {
  const [source, copy] = await pair();
  await source.createTopic('t');
  await source.append('t', now('a=1 b=2 c=3'));
  for (const group of ['moved', 'reset']) await commit(source, group, 't', 2);
  await follow(source, copy);
  await expect.poll(async () => (await described(copy)).groups, PATIENT).toEqual(['moved', 'reset']);
  await expect.poll(() => committedOffset(copy, 'reset', 't'), PATIENT).toBe(2);
  await commit(copy, 'moved', 't', 3);
  await copy.stop();
  await commit(source, 'reset', 't', 1);
  await copy.start();
  await mirrorJson(copy, '--stop', '--name', 'old');
  expect([await committedOffset(copy, 'moved', 't'), await committedOffset(copy, 'reset', 't')]).toEqual([3, 1]);
});

test('a copy that --include no longer matches gets its new partitions, and one that is trimmed here is named', async () => {
  const [source, copy] = await pair();
  for (const name of ['dropped', 'left', 'trimmed']) await source.createTopic(name);
  await source.append('trimmed', now('a=1 b=2 c=3'));
  await follow(source, copy);
  await untilCopied(source, copy, 'trimmed');
  await copy.deleteRecords('trimmed', 2);
  await mirrorJson(copy, '--alter', '--name', 'old', '--include', 'trimmed');
  await copy.deleteTopic('dropped');
  await source.send(CreatePartitions, 3, { topics: [{ name: 'left', count: 2, assignments: null }], timeoutMs: 1000 });
  await source.append('left', now('a=1'), 1);
  expect(await mirrorJson(copy, '--stop', '--name', 'old')).toMatchObject({
    topics: ['left', 'trimmed'],
    notes: [
      expect.stringContaining('left no longer matches --include'),
      expect.stringContaining('trimmed-0 lacks the first 2 of the offsets that the source has'),
    ],
  });
  expect(await contentsOf(copy, 'left', 1)).toEqual(await contentsOf(source, 'left', 1));
});

test('a tiered copy whose last batch is only in the store compares it too', async () => {
  const store = mkdtempSync(`${tmpdir()}/klamm-mirror-store-`);
  onTestFinished(() => rmSync(store, { recursive: true, force: true }));
  const [source, copy] = await pair(
    {},
    {
      'remote.log.storage.system.enable': true,
      'klamm.remote.url': pathToFileURL(store).href,
      'remote.log.manager.task.interval.ms': 50,
      'log.retention.check.interval.ms': 50,
      'log.initial.task.delay.ms': 0,
    },
  );
  const names = ['regrown', 'whole'];
  for (const name of names) await source.createTopic(name);
  await source.append('whole', now('a=1'));
  await source.stop();
  cpSync(source.directory, `${source.scratch}/earlier`, { recursive: true });
  await source.start();
  await source.append('regrown', now('a=1'));
  await follow(source, copy);
  for (const name of names) await copy.configure(name, { 'remote.storage.enable': true, 'local.retention.ms': 1 });
  const segmentsOf = (name: string) => readdirSync(`${copy.directory}/${name}-0`).filter((file) => /\.log$/.test(file));
  await expect.poll(() => names.flatMap(segmentsOf), PATIENT).toEqual(names.map(() => '00000000000000000001.log'));

  await Promise.all([copy.stop(), source.stop()]);
  rmSync(source.directory, { recursive: true });
  cpSync(`${source.scratch}/earlier`, source.directory, { recursive: true });
  await source.start();
  for (const shorthand of ['a=2', 'b=2']) for (const name of names) await source.append(name, now(shorthand));
  await copy.start();
  await untilCopied(source, copy, 'whole');
  await expect
    .poll(async () => (await described(copy)).partitions[0].fault, PATIENT)
    .toMatch(/other records at offset 0/);
  expect(await readShorthand(copy, 'regrown')).toBe('0:a=1');
});

test('a share group goes on with its backlog and its configs, and is not sent back once it has moved', async () => {
  const shares = { 'share.coordinator.state.topic.num.partitions': 1 };
  const [source, copy] = await pair(shares, shares);
  await source.createTopic('t');
  await source.append('t', now('a=0 b=1 c=2 d=3'));
  const { group, readerOn } = await groupAtStart(source, 's', 't', { 'share.isolation.level': 'read_committed' });
  await group.alterStart('t', 1);
  await follow(source, copy);
  const moved = await new ShareGroupRequests(copy, 's').ready();
  await expect.poll(() => moved.startIn('t'), PATIENT).toEqual({ startOffset: 1, lag: 3 });
  const resources = [{ resourceType: GROUP_RESOURCE, resourceName: 's', configurationKeys: ['share.isolation.level'] }];
  expect((await copy.send(DescribeConfigs, 4, { resources })).results[0].configs[0].value).toBe('read_committed');

  const reader = readerOn(await source.connect());
  await reader.nextRecords();
  await reader.acknowledge('accept 1-1');
  await expect.poll(() => moved.startIn('t'), PATIENT).toEqual({ startOffset: 2, lag: 2 });
  await moved.alterStart('t', 3);
  expect(await mirror(copy, '--stop', '--name', 'old')).toMatchObject({ stdout: expect.stringContaining('1 group') });
  expect(await moved.startIn('t')).toEqual({ startOffset: 3, lag: 1 });
});

test('a stop aborts open transactions, and no producer here is taken for one of the source', async () => {
  const [source, copy] = await pair({}, { 'transaction.abort.timed.out.transaction.cleanup.interval.ms': 20 });
  await source.createTopic('t');
  const [theirs, ours] = [await source.newProducerId(), await copy.newProducerId()];
  const [open, local] = await Promise.all(
    [source, copy].map((each) => TransactionalProducer.start(each, 'x', 'older')),
  );
  expect([ours, local.producerId]).toEqual([theirs, open.producerId]);
  const first = { producerId: theirs, producerEpoch: 0, baseSequence: 0 };
  await source.append('t', now('a=1', first));
  await open.recover();
  await open.write('t', 'open=1');
  await commit(source, 'g', 't', 1);
  await follow(source, copy);
  await untilCopied(source, copy, 't');
  // Neither the start nor the search for hanging transactions may end the source's.
  await copy.restart();
  await untilCopied(source, copy, 't');
  expect(await stableOffset(copy, 't')).toBe(1);

  const stop = await mirrorJson(copy, '--stop', '--name', 'old');
  expect(stop).toMatchObject({ isStopped: true, behind: [], abortedTransactions: 1, groups: ['g'] });
  await source.append('t', now('late=1'));
  expect(await copy.newProducerId()).toBeGreaterThan(2 ** 32);
  const own = now('b=1', first);
  expect(await copy.append('t', own)).toBe(3);
  // The replay brings the source's producers back.
  await copy.kill();
  await copy.start();
  expect(await copy.append('t', own)).toBe(3);
  expect((await local.write('t', 'c=1')).errorCode).toBe(ErrorCode.NONE);
  await local.end('commit');
  await expect.poll(() => readCommitted(copy, 't'), PATIENT).toBe('0:a=1 3:b=1 4:c=1');
  await copy.configure('t', { 'retention.ms': 1e9 });
  expect((await mirror(copy, '--describe')).stdout).toBe('There is no mirror.\n');
});

test('a stop is refused while the copy is behind or the source is away, unless it is forced', async () => {
  const [source, copy] = await pair();
  await source.createTopic('t');
  await follow(source, copy);
  let isWriting = true;
  const writing = (async () => {
    for (let count = 0; isWriting && count < 1e6; count++) await source.append('t', now('a=1'));
  })();
  const refused = await mirror(copy, '--stop', '--name', 'old', '--wait', '1s').finally(() => (isWriting = false));
  await writing;
  expect(refused).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/is behind, so it goes on\. t-0 /) });
  await untilCopied(source, copy, 't');
  await source.kill();
  expect(await copy.send(StopMirror, 0, { name: 'old' })).toMatchObject({ isStopped: false });
  expect((await copy.produce('t', now('b=1'))).errorCode).toBe(ErrorCode.POLICY_VIOLATION);
  const forced = await mirrorJson(copy, '--stop', '--name', 'old', '--force');
  expect(forced).toMatchObject({ isStopped: true, behind: [expect.stringContaining('Cannot connect')] });
  await copy.append('t', now('b=1'));
});

test('a partition halts for good if the source loses records or makes the topic again, and the others go on', async () => {
  const [source, copy] = await pair();
  const names = ['regrown', 'remade', 'short', 'whole'];
  for (const name of names) await source.createTopic(name);
  for (const name of names) await source.append(name, now('a=1'));
  await source.stop();
  cpSync(source.directory, `${source.scratch}/earlier`, { recursive: true });
  await source.start();
  for (const name of ['regrown', 'short']) await source.append(name, now('b=1 c=1'));
  await follow(source, copy);
  for (const name of names) await untilCopied(source, copy, name);

  await Promise.all([copy.stop(), source.stop()]);
  rmSync(source.directory, { recursive: true });
  cpSync(`${source.scratch}/earlier`, source.directory, { recursive: true });
  await source.start();
  for (const shorthand of ['b=2 c=2', 'd=2']) await source.append('regrown', now(shorthand));
  await source.deleteTopic('remade');
  await source.createTopic('remade', { 'cleanup.policy': 'compact' });
  await source.append('whole', now('b=1'));
  await copy.start();
  const faults = async () => (await described(copy)).partitions.map(({ isHalted, fault }) => (isHalted ? fault : ''));
  const wanted = [
    /other records at offset 1/,
    /made another of the same name/,
    /ends at offset 1, and had reached 3/,
    /^$/,
  ];
  await expect.poll(faults, PATIENT).toEqual(wanted.map((pattern) => expect.stringMatching(pattern)));
  await untilCopied(source, copy, 'whole');
  expect(copy.output()).toContain('The mirror old has stopped copying regrown-0.');

  // The source's start passes the copy's end, so that no batch could be compared.
  await source.append('short', now('b=3 c=3 d=3 e=3'));
  await source.deleteRecords('short', 4);
  await copy.restart();
  expect(await mirror(copy, '--stop', '--name', 'old')).toMatchObject({ exitCode: 1 });
  expect(await readShorthand(copy, 'short')).toBe('0:a=1 1:b=1 2:c=1');
  expect((await copy.configsOf('remade'))['cleanup.policy']).toBe('delete');
  expect((await scrape(copy))['klamm_mirror_halted{mirror="old",partition="0",topic="short"}']).toBe(1);
  await copy.deleteTopic('regrown');
  await untilCopied(source, copy, 'regrown');
});

test('ACLs follow over TLS and SASL, give no right over anything else here, and the password shows nowhere', async () => {
  const secured = await startSecured('klamm', startKlamm, { settings: SMALL });
  const source = secured.broker;
  onTestFinished(() => source.close());
  const target = await startSecured('klamm', startKlamm, { settings: { ...SMALL, ...AUTHORIZER } });
  const copy = target.broker;
  onTestFinished(() => copy.close());
  await Promise.all([source.createTopic('orders'), copy.createTopic('own')]);
  await source.append('orders', now('a=1'));
  const rights = ['Read Topic *', 'DescribeConfigs Topic *', 'Describe Cluster', 'Describe Group *'];
  const bobs = ['Write Topic ord*', 'deny Read Topic orders', 'Alter Cluster', 'Read Topic elsewhere'];
  await grant(source, [...rights.map((each) => aclOf('alice', each)), ...bobs.map((each) => aclOf('bob', each))]);
  await grant(copy, [aclOf('carol', 'Read Topic orders')]);
  const fileFor = (password: string) =>
    secured.pki.write(
      'source.properties',
      `\uFEFFsecurity.protocol=SASL_SSL\r\nsasl.mechanism=PLAIN\r\nssl.truststore.type=PEM\r\nssl.truststore.location=${secured.pki.dir}/authority.pem\r\nsasl.username=alice\r\nsasl.password=${password}\r\n`,
    );
  const flags = ['--create', '--name', 'old', '--source', `127.0.0.1:${secured.portOf('SASL_SSL')}`, '--source-config'];
  expect(await mirror(copy, ...flags, fileFor('wrong'))).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining('Check the user and the password'),
  });
  expect(await mirrorJson(copy, ...flags, fileFor(PASSWORD))).toMatchObject({ topics: ['orders'], notes: [] });
  await untilCopied(source, copy, 'orders');
  const acls = async () =>
    (await copy.send(DescribeAcls, 3, { ...EVERY_ACL, ...UNNAMED })).resources
      .flatMap(({ resourceName, acls }) =>
        acls.map((acl) => `${acl.principal} ${acl.permissionType} ${acl.operation} ${resourceName}`),
      )
      .sort();
  const alices = ['User:alice 3 10 orders', 'User:alice 3 3 orders', 'User:alice 3 8 *'];
  expect(await acls()).toEqual([...alices, 'User:bob 2 3 orders', 'User:bob 3 4 ord', 'User:carol 3 3 orders']);
  await source.send(DeleteAcls, 3, { filters: [{ ...EVERY_ACL, ...UNNAMED, principalFilter: 'User:bob' }] });
  await expect.poll(acls, PATIENT).toEqual([...alices, 'User:carol 3 3 orders']);

  const stranger = await target.as('bob');
  const asked = [
    stranger.send(PutMirror, 0, { name: 'x', source: source.address, properties: null }),
    stranger.send(StopMirror, 0, { name: 'old', isForced: true }),
    stranger.send(DescribeMirrors, 0, {}),
  ];
  for (const response of asked) expect((await response).errorCode).toBe(ErrorCode.CLUSTER_AUTHORIZATION_FAILED);
  const configs = await runKlamm(
    'configs',
    '--describe',
    '--entity-type',
    'brokers',
    '--all',
    '--bootstrap-server',
    copy.address,
  );
  expect(configs.stdout).toContain('log.dirs');
  expect(configs.stdout + copy.output() + JSON.stringify(await described(copy))).not.toContain(PASSWORD);
});

test('a mirror that cannot work is refused with its cause, and nothing is stored', async () => {
  const [source, copy] = await pair();
  await Promise.all([source.createTopic('both'), copy.createTopic('both'), source.createTopic('t')]);
  const refusal = async (fields: object) =>
    (await copy.send(PutMirror, 0, { name: 'old', source: source.address, properties: null, ...fields })).errorMessage;
  expect(await refusal({})).toContain('Both clusters have both.');
  expect(await refusal({ include: '(' })).toContain('--include is no pattern');
  expect(await refusal({ name: 'a/b' })).toContain("A mirror's name has");
  expect(await refusal({ source: copy.address })).toContain("this cluster's own id");
  expect(await refusal({ source: 'nonsense' })).toMatch(/^"nonsense" is not a broker's address/);
  expect(await refusal({ properties: [{ name: 'security.protocol', value: 'TLS' }] })).toContain('must be one of');
  expect(await refusal({ alters: true })).toContain('There is no such mirror');
  expect(await described(copy)).toBeUndefined();
  expect(await refusal({ include: 't' })).toBeNull();
  expect(await refusal({ include: 't' })).toContain('The mirror old exists');
  await source.createTopic('u');
  expect(await mirrorJson(copy, '--alter', '--name', 'old', '--include', 't,u')).toMatchObject({ topics: ['t', 'u'] });
});

test("the commands on the mirror's page print what it shows", async () => {
  const [source, copy] = await pair();
  const page = readFileSync(new URL('../../docs/mirror.md', import.meta.url), 'utf8')
    .replaceAll('localhost:19092', source.address)
    .replaceAll('localhost:9092', copy.address);
  const steps = [...page.matchAll(/^```console\n(.*?)^```$/gms)].flatMap(([, block]) => block.split(/^\$ /m).slice(1));
  expect(steps.length).toBeGreaterThan(5);
  const klamm = `klamm() { [[ $* = *--bootstrap-server* ]] || set -- "$@" --bootstrap-server ${copy.address}; "${KLAMM_COMMAND.join('" "')}" "$@"; }`;
  for (const step of steps) {
    const [command, ...lines] = step.split('\n');
    const run = () => runCommand(['bash', '-c', `set -o pipefail; ${klamm}; ${command}`]);
    const expected = { exitCode: 0, stdout: lines.join('\n') };
    if (command.includes('--describe')) await expect.poll(run, PATIENT).toMatchObject(expected);
    else expect(await run(), command).toMatchObject(expected);
  }
});
