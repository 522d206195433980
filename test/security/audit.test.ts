// What the broker's log says of who changed what, and its levels.

import { afterAll, beforeAll, expect, test } from 'vitest';
import { parseHttpAddress } from '../../src/config/definitions/network.ts';
import { deedsOf } from '../../src/metadata/deeds.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { configRecord } from '../../src/metadata/records.ts';
import { authenticate, connect, type OutboundConnection } from '../../src/network/outbound-connection.ts';
import { createLogger } from '../../src/platform/logger.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { AlterConfigs } from '../../src/protocol/messages/alter-configs.ts';
import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { AlterReplicaLogDirs } from '../../src/protocol/messages/alter-replica-log-dirs.ts';
import { AlterShareGroupOffsets } from '../../src/protocol/messages/alter-share-group-offsets.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { DeleteAcls } from '../../src/protocol/messages/delete-acls.ts';
import { DeleteRecords } from '../../src/protocol/messages/delete-records.ts';
import { DeleteShareGroupOffsets } from '../../src/protocol/messages/delete-share-group-offsets.ts';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { ListConfigResources } from '../../src/protocol/messages/list-config-resources.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetDelete } from '../../src/protocol/messages/offset-delete.ts';
import { WriteStampedMarkers } from '../../src/protocol/own-transaction-fields.ts';
import { audit, withoutSecrets } from '../../src/security/audit.ts';
import { callForText } from '../../src/tools/cli/broker-http.ts';
import { GroupRequests } from '../groups/requests.ts';
import { soon } from '../replication/rig.ts';
import { WholeCluster } from '../replication/whole-cluster.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';
import { aclOf, credentialFor, PASSWORD, type Secured, startSecured } from './secured.ts';

const ALICE = 'User:alice (127.0.0.1, client id "ops")';
let secured: Secured;
let alice: OutboundConnection;

beforeAll(async () => {
  const settings = { 'super.users': 'User:ANONYMOUS;User:alice', 'klamm.hidden.configs': 'log.roll.jitter.ms' };
  secured = await startSecured('klamm', startKlamm, { settings });
  alice = await connect({ host: HOST, port: secured.portOf('SASL_PLAINTEXT') }, { clientId: 'ops' });
  await authenticate(alice, { mechanism: 'PLAIN', user: 'alice', password: PASSWORD });
}, 60_000);
afterAll(() => {
  alice?.close();
  return secured?.broker.close();
});

/** The broker writes its log to a file before it responds. */
async function linesOf(work: () => Promise<unknown>, logger = 'klamm.audit.logger') {
  const before = secured.broker.output().length;
  await work();
  const lines = secured.broker.output().slice(before).split('\n').filter(Boolean);
  return lines.map((line) => JSON.parse(line)).filter((line) => line.logger === logger);
}

const deedsIn = async (work: () => Promise<unknown>) =>
  (await linesOf(work)).map(({ message }) => message.replace(`${ALICE} `, ''));

const newTopic = (name: string, configs: { name: string; value: string }[] = []) => ({
  name,
  numPartitions: 2,
  replicationFactor: 1,
  configs,
});

type Edit = [name: string, value: string | null, operation?: number];

async function alter(resourceType: number, resourceName: string, edits: Edit[], validateOnly = false) {
  const configs = edits.map(([name, value, configOperation = 0]) => ({ name, value, configOperation }));
  const request = { resources: [{ resourceType, resourceName, configs }], validateOnly };
  const [{ errorCode, errorMessage }] = (await alice.send(IncrementalAlterConfigs, 1, request)).responses;
  return `${errorCode} ${errorMessage}`;
}

test("tells of a topic's life, with the principal, the address and the client id", async () => {
  const topics = [newTopic('orders', [{ name: 'retention.ms', value: '-1' }])];
  expect(await linesOf(() => alice.send(CreateTopics, 7, { topics }))).toMatchObject([
    {
      message: `${ALICE} created the topic orders: partitions=2, replication.factor=1, retention.ms=-1.`,
      event: 'topic-created',
      principal: 'User:alice',
      address: '127.0.0.1',
      clientId: 'ops',
      topic: 'orders',
    },
  ]);
  await secured.broker.append('orders', batchOf('a=1 b=2 c=3'));
  const partitions = [0, 9].map((partitionIndex) => ({ partitionIndex, offset: -1 }));
  const deeds = await deedsIn(async () => {
    await alice.send(CreatePartitions, 3, { topics: [{ name: 'orders', count: 3, assignments: null }] });
    await alter(2, 'orders', [
      ['klamm.retention.groups', 'a,b'],
      ['retention.ms', null, 1],
    ]);
    await alice.send(AlterConfigs, 2, { resources: [{ resourceType: 2, resourceName: 'orders', configs: [] }] });
    await alice.send(DeleteRecords, 2, { topics: [{ name: 'orders', partitions }], timeoutMs: 5000 });
    await alice.send(DeleteTopics, 5, { topicNames: ['orders'] });
    await alice.send(Metadata, 12, { topics: [{ name: 'by-accident' }], allowAutoTopicCreation: true });
  });
  expect(deeds).toEqual([
    'raised the partitions of the topic orders from 2 to 3.',
    expect.stringMatching(/^changed the configs of the topic orders: (?=.*retention.ms removed)(?=.*groups="a,b")/),
    'changed the configs of the topic orders: klamm.retention.groups removed.',
    'deleted the records of orders-0 below offset 3.',
    'deleted the topic orders.',
    'created the topic by-accident: partitions=1, replication.factor=1.',
  ]);
});

test('says nothing of what is only validated, rejected or denied', async () => {
  const bob = await secured.as('bob');
  const deeds = await deedsIn(async () => {
    await alice.send(CreateTopics, 7, { topics: [newTopic('dry')], validateOnly: true });
    await alice.send(CreateTopics, 7, { topics: [newTopic('bad name')] });
    await alter(4, '', [['log.retention.ms', '5']], true);
    await alter(4, '', [['log.retention.ms', 'soon']]);
    await bob.send(DeleteTopics, 5, { topicNames: ['by-accident'] });
    await bob.send(DeleteRecords, 2, { topics: [{ name: 'by-accident', partitions: [{ offset: -1 }] }] });
    await new GroupRequests(bob, 'g').delete();
  });
  bob.close();
  expect(deeds).toEqual([]);
});

test('tells of users, quotas, ACLs and configs, and never of a secret', async () => {
  const entity = [
    { entityType: 'user', entityName: 'eve' },
    { entityType: 'client-id', entityName: null },
  ];
  const anyAcl = { resourceTypeFilter: 1, resourceNameFilter: null, patternTypeFilter: 1, hostFilter: null };
  const deeds = await deedsIn(async () => {
    for (const password of ['hunter2', 'hunter3'])
      await alice.send(AlterUserScramCredentials, 0, { upsertions: [credentialFor('eve', 'SCRAM-SHA-256', password)] });
    await alice.send(AlterUserScramCredentials, 0, { deletions: [{ name: 'eve', mechanism: 1 }] });
    await alice.send(AlterClientQuotas, 1, { entries: [{ entity, ops: [{ key: 'producer_byte_rate', value: 1e9 }] }] });
    await alice.send(CreateAcls, 3, { creations: [aclOf('eve', 'deny Write Topic pre* from 10.0.0.1')] });
    await alice.send(DeleteAcls, 3, {
      filters: [{ ...anyAcl, principalFilter: 'User:eve', operation: 1, permissionType: 1 }],
    });
    await alter(4, '', [['log.roll.jitter.ms', '4711']]);
    await alter(4, '1', [
      ['listener.name.ssl.ssl.truststore.certificates', secured.pki.authority.certificate],
      ['listener.name.ssl.ssl.truststore.location', ''],
    ]);
    await alter(32, 'g\n"', [['consumer.session.timeout.ms', '50000']]);
  });
  const rule = 'deny "User:eve" Write on the prefixed Topic "pre" from "10.0.0.1".';
  expect(deeds).toEqual([
    ...['created', 'changed', 'deleted'].map((verb) => `${verb} the SCRAM-SHA-256 credential of the user "eve".`),
    'set the quota producer_byte_rate of the user "eve" with the default client-id to 1000000000.',
    `created an ACL: ${rule}`,
    `deleted an ACL: ${rule}`,
    'changed the configs of all brokers: log.roll.jitter.ms=(hidden).',
    expect.stringMatching(/^changed the configs of broker 1: .*ssl.truststore.certificates=\(hidden\)/),
    'changed the configs of the group "g\\n\\"": consumer.session.timeout.ms=50000.',
  ]);
  expect(secured.broker.output()).not.toMatch(/hunter|BEGIN CERT|=4711/);
});

test.each([
  ['s3://key:p/a@ss@bucket/x?token=1', '(hidden)'],
  ['s3://key:p/a@ss@bucket/x?sig=1', 's3://(hidden)@bucket/x?(hidden)'],
  ['x.PlainLoginModule required user_a="b";', '(hidden)'],
  ['compact,delete', 'compact,delete'],
])('shows the value %s as %s', (value, shown) => {
  expect(withoutSecrets(value)).toBe(shown);
});

test('hides the value of a config that it does not know', () => {
  const [deed] = deedsOf([configRecord(4, '1', 'plugin.key', 'hunter2')], new MetadataImage(), []);
  expect(JSON.stringify(deed)).not.toContain('hunter2');
});

test("keeps a client's text within its quotes, on one line of bounded length", () => {
  const lines: string[] = [];
  const actor = { user: 'a (1.1.1.1) b', clientAddress: '::1', clientId: `")\n\u001b[2J\u202e${'x'.repeat(30_000)}` };
  audit(
    createLogger((line) => lines.push(line), 'text'),
    actor,
    [{ event: 'e', text: 'did it' }],
  );
  expect(lines).toEqual([
    expect.stringMatching(
      /^\S+ INFO {2}"User:a \(1\.1\.1\.1\) b" \(::1, client id "\\"\)\\n\\u001b\[2J\\u202ex{1,1000}\.\.\."\) did it\.\n$/,
    ),
  ]);
});

test('tells of a reset and a deletion of offsets, but not of each commit by a consumer without a group', async () => {
  await secured.broker.createTopic('read');
  const group = await new GroupRequests(alice, 'billing').ready();
  const deeds = await deedsIn(async () => {
    for (const offset of [5, 6, 7, 2, 3]) await group.commit('read', offset);
    await alice.send(OffsetDelete, 0, { groupId: 'billing', topics: [{ name: 'read', partitions: [{}] }] });
    await group.delete();
  });
  expect(deeds).toEqual([
    ...[5, 2].map((offset) => `set the offsets of the group "billing", without being a member: read-0 to ${offset}.`),
    'deleted the offsets of the group "billing" in read-0.',
    'deleted the group "billing".',
  ]);
});

test("tells of a transaction that is aborted by hand, but not of a coordinator's markers", async () => {
  await secured.broker.createTopic('hung');
  const deeds = await deedsIn(async () => {
    for (const [producerId, decidedMs] of [
      [7, -1],
      [8, Date.now()],
    ]) {
      const topics = [{ name: 'hung', partitionIndexes: [0, 9] }];
      await alice.send(WriteStampedMarkers, 1, { markers: [{ producerId, decidedMs, topics }] });
    }
  });
  expect(deeds).toEqual(['aborted the transaction of producer 7, past its coordinator, in hung-0.']);
});

test('tells of an erasure without its key, and of what is done over HTTP', async () => {
  const { broker } = secured;
  await broker.createTopic('users', { 'cleanup.policy': 'compact' });
  const address = parseHttpAddress(/"url":"http:\/\/([^"]+)"/.exec(broker.output())[1]);
  const target = { ...address, credentials: { user: 'alice', password: PASSWORD } };
  const deeds = await deedsIn(async () => {
    await callForText(target, '/api/console/settings', { body: { topic: 'users', set: ['segment.ms=1d'] } });
    await callForText(target, '/api/compact', { body: { topic: 'users' } });
    await runKlamm(
      'erase',
      '--topic',
      'users',
      '--key',
      'customer-7',
      '--execute',
      '--bootstrap-server',
      broker.address,
    );
  });
  expect(deeds).toEqual([
    'User:alice (127.0.0.1, HTTP) changed the configs of the topic users: segment.ms=86400000.',
    'User:alice (127.0.0.1, HTTP) compacted the topic users.',
    expect.stringMatching(/^User:ANONYMOUS \(127.0.0.1, client id ".*"\) ordered the erasure \S+ in users\.$/),
  ]);
  expect(broker.output()).not.toContain('customer-7');
});

test('tells of a reset of a share group', async () => {
  await secured.broker.createTopic('jobs');
  await new GroupRequests(alice, 'workers').ready();
  const topics = [
    { topicName: 'jobs', partitions: [0, 9].map((partitionIndex) => ({ partitionIndex, startOffset: 0 })) },
  ];
  const deeds = await deedsIn(async () => {
    await alice.send(AlterShareGroupOffsets, 0, { groupId: 'workers', topics });
    await alice.send(DeleteShareGroupOffsets, 0, { groupId: 'workers', topics });
  });
  expect(deeds.filter((deed) => !deed.startsWith('The broker created'))).toEqual([
    'set the offsets of the share group "workers": jobs-0 to 0.',
    'deleted the offsets of the share group "workers" in jobs.',
  ]);
});

test('in a cluster, only the broker that was asked tells of a move or an election', async () => {
  const { cluster, one, two } = await WholeCluster.start({}, { settings: { 'log.dirs': '/data,/more' } });
  const partitions = [0, 9].map((partitionIndex) => ({ partitionIndex, replicas: [2, 1, 3] }));
  await two.client.send(AlterPartitionReassignments, 0, { topics: [{ name: 't', partitions }] });
  await cluster.inSync('1,2,3');
  await two.client.send(ElectLeaders, 2, { electionType: 0, topicPartitions: [{ topic: 't', partitions: [0] }] });
  await soon('the election', () => cluster.partition.leader === 2);
  await two.client.send(AlterReplicaLogDirs, 2, {
    dirs: [{ path: '/more', topics: [{ name: 't', partitions: [0] }] }],
  });
  const deedsOn = ({ messages }: typeof one) => messages.match(/(?<=^User:ANONYMOUS \(.*?\) ).*/gm);
  expect(deedsOn(one)).toEqual(['created the topic t: partitions=1, replication.factor=3.']);
  expect(deedsOn(two)).toEqual([
    'reassigned t-0 to [2,1,3].',
    'elected the preferred leader of t-0.',
    'moved the replica of t-0 to "/more".',
  ]);
});

const VALID = 'as it is not a supported log level. Valid log levels are DEBUG, ERROR, FATAL, INFO, TRACE, WARN';

// These are Kafka 4.4's responses.
// biome-ignore format: a table
test.each<[string, Edit[], string]>([
  ['01', [['root', 'WARN']], '0 null'],
  ['', [['root', 'WARN']], '42 Node id must be an integer, but it is: '],
  ['99', [['root', 'WARN']], '42 Unexpected node id. Expected 1, but received 99'],
  ['1', [['nope', 'WARN']], '40 Logger nope does not exist!'],
  ['1', [['nope', '', 1]], '40 Logger nope does not exist!'],
  ['1', [['root', 'warn']], `40 Cannot set the log level of root to warn ${VALID}`],
  ['1', [['root', 'OFF']], `40 Cannot set the log level of root to OFF ${VALID}`],
  ['1', [['root', null]], '42 Null value not supported for : root'],
  ['1', [['root', '', 1]], '42 Removing the log level of the root logger is not allowed'],
  ['1', [['root', 'WARN', 2]], '42 APPEND operation is not allowed for the BROKER_LOGGER resource'],
  ['1', [['root', 'WARN', 3]], '42 SUBTRACT operation is not allowed for the BROKER_LOGGER resource'],
  ['1', [['root', 'WARN', 9]], '42 Unknown operation type 9 is not allowed for the BROKER_LOGGER resource'],
  ['1', [['root', 'WARN'], ['root', 'ERROR']], '42 Error due to duplicate config keys'],
  ['1', [['kafka.request.logger', null, 1]], '0 null'],
])('validates the levels of broker "%s", %j', async (name, edits, response) => {
  expect(await alter(8, name, edits, true)).toBe(response);
});

test('describes and lists loggers as Kafka does', async () => {
  const resources = ['1', '', 'x', '99'].map((resourceName) => ({
    resourceType: 8,
    resourceName,
    configurationKeys: ['root', 'nope'],
  }));
  const { results } = await alice.send(DescribeConfigs, 4, { resources, includeDocumentation: true });
  const root = { name: 'root', value: 'INFO', readOnly: false, configSource: 6, isSensitive: false, synonyms: [] };
  expect(results[0].configs).toEqual([{ ...root, configType: 0, documentation: '' }]);
  expect(results.slice(1).map(({ errorCode, errorMessage }) => `${errorCode} ${errorMessage}`)).toEqual([
    '42 Broker id must not be empty',
    '42 Broker id must be an integer, but it is: x',
    '42 Unexpected broker id, expected 1 but received 99',
  ]);
  const logger = { resourceType: 8, resourceName: '1' };
  expect((await alice.send(ListConfigResources, 1, { resourceTypes: [8] })).configResources).toEqual([logger]);
  const { responses } = await alice.send(AlterConfigs, 2, { resources: [{ ...logger, configs: [] }] });
  expect(responses).toMatchObject([{ errorCode: 42, errorMessage: 'Unknown resource type 8' }]);
});

test('changes its levels while it runs, all or none, and always says who did', async () => {
  const { broker } = secured;
  const requests = () => linesOf(() => alice.send(Metadata, 12, { topics: [] }), 'kafka.request.logger');
  const configs = (...args: string[]) =>
    runKlamm('configs', '--broker-logger', '1', ...args, '--bootstrap-server', broker.address);
  expect(
    await alter(8, '1', [
      ['root', 'DEBUG'],
      ['nope', 'WARN'],
    ]),
  ).toMatch(/^40 /);
  expect(await requests()).toEqual([]);
  expect((await configs('--alter', '--add-config', 'root=DEBUG')).stdout).toBe(
    'Completed updating config for broker-logger 1.\n',
  );
  expect(await requests()).toMatchObject([{ level: 'debug', api: 'Metadata', principal: 'User:alice' }]);

  await alter(8, '1', [['root', 'WARN']]);
  const { stdout } = await configs('--describe');
  expect(stdout).toContain(
    'Dynamic configs for broker-logger 1 are:\n  kafka.authorizer.logger=WARN sensitive=false synonyms={}\n',
  );
  expect(await deedsIn(() => alice.send(CreateTopics, 7, { topics: [newTopic('heard')] }))).toHaveLength(1);
  const deeds = await deedsIn(async () => {
    await alter(8, '1', [['klamm.audit.logger', null, 1]]);
    await alice.send(CreateTopics, 7, { topics: [newTopic('unheard')] });
    await alter(8, '1', [['root', 'INFO']]);
  });
  expect(deeds).toEqual(
    ['klamm.audit.logger removed', 'root=INFO'].map((each) => `changed the levels of this log: ${each}.`),
  );

  const bob = await secured.as('bob');
  const resources = [{ resourceType: 8, resourceName: '1', configs: [{ name: 'root', value: 'FATAL' }] }];
  expect((await bob.send(IncrementalAlterConfigs, 1, { resources })).responses).toMatchObject([{ errorCode: 31 }]);
  bob.close();
});
