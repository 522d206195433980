import { expect, onTestFinished, test } from 'vitest';
import { resolveReplicationConfig } from '../../src/config/replication-config.ts';
import { nodeNetwork } from '../../src/platform/net/node-network.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { AcceptLoss, DescribeLosses, FetchSpan } from '../../src/protocol/own-messages.ts';
import { ReadPositions } from '../../src/protocol/read-positions.ts';
import { startProvider } from '../security/identity-provider.ts';
import { fetchBody } from '../support/broker-requests.ts';
import { issue } from '../support/certificates.ts';
import { batchOf } from '../support/wire-batches.ts';
import { Rig, soon } from './rig.ts';

const JAAS = 'listener.name.inner.plain.sasl.jaas.config';
const jaas = (user: string, password: string) =>
  `org.apache.kafka.common.security.plain.PlainLoginModule required username="${user}" password="${password}" user_broker="secret" user_other="secret";`;
const authority = issue({ CN: 'authority' }, { isAuthority: true });
const pems = ({ key, certificate }) => ({
  'ssl.keystore.key': key,
  'ssl.keystore.certificate.chain': certificate,
  'ssl.truststore.certificates': authority.certificate,
});
const identity = issue({ CN: 'broker' }, { issuer: authority, hosts: ['127.0.0.1'] });
const inner = (protocol: string) => ({
  listeners: 'PLAINTEXT://127.0.0.1:0,INNER://127.0.0.1:0',
  'listener.security.protocol.map': `INNER:${protocol}`,
  'inter.broker.listener.name': 'INNER',
  'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  'super.users': 'User:broker;User:CN=broker',
  'sasl.enabled.mechanisms': 'PLAIN',
  'ssl.client.auth': 'required',
  [JAAS]: jaas('broker', 'secret'),
  ...pems(identity),
});

/** Clients, who are anonymous, may do all to the topic and nothing to the cluster. */
async function start(settings: (id: number) => Record<string, string | number>) {
  const rig = new Rig(settings);
  rig.network = nodeNetwork;
  const [one, two] = await rig.open(2);
  const acl = { resourceType: 2, resourceName: 't', patternType: 3, host: '*', operation: 2, permissionType: 3 };
  await rig.publish([{ type: 'AccessControlEntry', id: `${'A'.repeat(21)}Q`, principal: 'User:*', ...acl }]);
  await rig.createTopic('t', {}, [[1, 2]]);
  return { rig, one, two };
}

test.each(['SSL', 'SASL_PLAINTEXT', 'SASL_SSL'])('replicates over %s', async (protocol) => {
  const { rig, one } = await start(() => inner(protocol));
  await one.append('t', batchOf(`a=${'x'.repeat(300_000)}`));
  await rig.untilLevel('t');
});

test("reads groups' offsets from another broker over SASL_SSL, with ACLs on", async () => {
  const { rig, one } = await start(() => inner('SASL_SSL'));
  await rig.createTopic('__consumer_offsets', {}, [[2]]);
  await rig.configure('t', { 'klamm.retention.groups': 'g' });
  const { holds } = one.broker.groups;
  await soon('the hold', () =>
    holds.refresh().then(() => holds.holdOf('/data/t-0', ['g'], 0).reason === 'not-committed'),
  );
});

test('goes on copying when its login runs out', async () => {
  const { one } = await start(() => ({ ...inner('SASL_PLAINTEXT'), 'connections.max.reauth.ms': 100 }));
  const sinceMs = performance.now();
  await soon(
    'writes over several logins',
    async () => (await one.append('t', batchOf('a=1'))) > 0 && performance.now() - sinceMs > 400,
  );
});

test("goes on copying under a quota of time that would stop the brokers' user for an hour", async () => {
  const { rig, one } = await start(() => ({ ...inner('SASL_PLAINTEXT'), 'quota.window.size.seconds': 3600 }));
  const entity = [{ entityType: 'user', entityName: 'broker' }];
  await rig.publish([{ type: 'ClientQuota', entity, key: 'request_percentage', value: 1e-9, remove: false }]);
  for (let count = 0; count < 5; count++) await one.append('t', batchOf('a=1'));
  await rig.untilLevel('t');
});

test('goes on copying with tokens that expire, and through a change of their key', async () => {
  const provider = await startProvider();
  onTestFinished(() => provider.close());
  provider.lifetimeSeconds = 2;
  const { one } = await start(() => ({
    ...inner('SASL_PLAINTEXT'),
    ...provider.settings,
    ...provider.loginOf('broker'),
    'sasl.enabled.mechanisms': 'OAUTHBEARER',
  }));
  await one.append('t', batchOf('a=1'));
  provider.rotate();
  const { tokenCount } = provider;
  await soon(
    'two more tokens',
    async () => (await one.append('t', batchOf('a=1'))) > 0 && provider.tokenCount > tokenCount + 1,
  );
  await one.append('t', batchOf('a=1'));
  expect(one.messages).not.toMatch(/rejected|Closing/);
});

test.each([
  ['a wrong password', 'SASL_PLAINTEXT', { [JAAS]: jaas('broker', 'hunter2') }, 'Check the user and the password'],
  ['a user without ClusterAction', 'SASL_PLAINTEXT', { [JAAS]: jaas('other', 'secret') }, 'super.users'],
  [
    'a leader that it does not trust',
    'SSL',
    { 'ssl.truststore.certificates': issue({ CN: 'other' }).certificate },
    'certificate',
  ],
])('copies nothing with %s, and says why', async (_, protocol, faulty, cause) => {
  const { one, two } = await start((id) => ({ ...inner(protocol), ...(id === 2 && faulty) }));
  await one.produce('t', batchOf('a=1'), { acks: 1 });
  await soon('the warning', () => /cannot be fetched.*/.exec(two.messages)?.[0].includes(cause));
  expect([two.log('t').logEndOffset, one.log('t').highWatermark]).toEqual([0, 0]);
  expect(two.messages).not.toContain('hunter2');
});

test('does not let a client commit records by fetching as a follower', async () => {
  const { rig, one, two } = await start(() => inner('SASL_PLAINTEXT'));
  rig.cutOff(two);
  await one.produce('t', batchOf('a=1'), { acks: 1 });
  const { responses } = await one.send(Fetch, 12, { ...fetchBody('t', 1), replicaId: 2 });
  expect([responses[0].partitions[0].errorCode, one.log('t').highWatermark]).toEqual([
    ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    0,
  ]);
});

test.each([
  [{ 'inter.broker.listener.name': 'NONE' }, 'Set inter.broker.listener.name to one of PLAINTEXT, INNER'],
  [{ 'security.inter.broker.protocol': 'SSL' }, 'Set only one of'],
  [{ 'sasl.mechanism.inter.broker.protocol': 'GSSAPI' }, 'to one of PLAIN'],
  [
    {
      'sasl.enabled.mechanisms': 'OAUTHBEARER',
      'sasl.oauthbearer.jwks.endpoint.url': 'file:///keys.json',
      'sasl.oauthbearer.expected.audience': 'a',
      'sasl.oauthbearer.expected.issuer': 'i',
    },
    'Set sasl.oauthbearer.token.endpoint.url',
  ],
  [{ 'sasl.enabled.mechanisms': 'SCRAM-SHA-256' }, 'listener.name.inner.scram-sha-256.sasl.jaas.config'],
  [{ 'replica.lag.time.max.ms': '100' }, 'replica.fetch.wait.max.ms is above'],
])('rejects the configs %j', (settings, advice) => {
  const file = new Map(Object.entries({ ...inner('SASL_PLAINTEXT'), ...settings }));
  expect(() => resolveReplicationConfig({ broker: new Map(), cluster: new Map(), file })).toThrow(advice);
});

test("a client with all rights on a topic may send none of Klamm's own requests", async () => {
  const { one } = await start(() => inner('SSL'));
  await one.append('t', batchOf('a=1'));
  const span = { topicId: one.partition('t').topic.id, partition: 0, baseOffset: 0, endOffset: 1 };
  const responses = [
    await one.client.send(FetchSpan, 0, span),
    await one.client.send(DescribeLosses, 0, {}),
    await one.client.send(ReadPositions, 0, {}),
    await one.client.send(AcceptLoss, 0, { topic: 't', partition: 0, nextOffset: 9 }),
  ];
  expect(responses.map(({ errorCode }) => errorCode)).toEqual(Array(4).fill(ErrorCode.CLUSTER_AUTHORIZATION_FAILED));
});
