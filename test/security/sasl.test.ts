import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Properties, readClientConfig } from '../../src/client/client-config.ts';
import { PASSWORD_MECHANISMS, type PasswordMechanism } from '../../src/config/definitions/security.ts';
import { jaasOptions } from '../../src/config/jaas.ts';
import { authenticate, connect } from '../../src/network/outbound-connection.ts';
import { AlterUserScramCredentials } from '../../src/protocol/messages/alter-user-scram-credentials.ts';
import { DescribeAcls } from '../../src/protocol/messages/describe-acls.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { SaslAuthenticate } from '../../src/protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../../src/protocol/messages/sasl-handshake.ts';
import { prove } from '../../src/security/client-security.ts';
import { type BrokerProcess, HOST, startKlamm } from '../support/broker-process.ts';
import { fetchBody, produceBody } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';
import { AUTHORIZER, aclOf, addUser, grant, PASSWORD, portOf, reach } from './secured.ts';

const REAUTH_MS = 1500;

let broker: BrokerProcess;

beforeAll(async () => {
  broker = await startKlamm({
    moreListeners: ['SASL_PLAINTEXT', 'BRIEF', 'OWN'].map((name) => `${name}://${HOST}:0`),
    settings: {
      ...AUTHORIZER,
      'super.users': 'User:ANONYMOUS;User:admin',
      'listener.security.protocol.map': 'BRIEF:SASL_PLAINTEXT,OWN:SASL_PLAINTEXT',
      'sasl.enabled.mechanisms': PASSWORD_MECHANISMS.join(),
      'klamm.first.user.name': 'admin',
      'klamm.first.user.password': PASSWORD,
      'klamm.authentication.timeout.ms': 3000,
      'listener.name.brief.connections.max.reauth.ms': REAUTH_MS,
      'listener.name.own.plain.sasl.jaas.config': `Plain required user_local="${PASSWORD}";`,
    },
  });
  await broker.createTopic('t');
}, 60_000);
afterAll(() => broker?.close());

const fresh = (listener = 'SASL_PLAINTEXT') => reach(portOf(broker, listener));

async function as(user: string, mechanism: PasswordMechanism = 'PLAIN', password = PASSWORD, listener?: string) {
  const client = await fresh(listener);
  onTestFinished(() => client.close());
  await authenticate(client, { mechanism, user, password });
  return client;
}

test.each(PASSWORD_MECHANISMS)('the first user logs in with %s, and only with the password', async (mechanism) => {
  const client = await as('admin', mechanism);
  expect((await client.send(Metadata, 12, { topics: null })).topics).toHaveLength(1);
  for (const wrong of ['wrong', `${PASSWORD} `]) await expect(as('admin', mechanism, wrong)).rejects.toThrow(/nvalid/);
});

test('a listener with PLAIN users of its own admits no stored user that way', async () => {
  await as('local', 'PLAIN', PASSWORD, 'OWN');
  await expect(as('admin', 'PLAIN', PASSWORD, 'OWN')).rejects.toThrow('Invalid');
  await expect(as('local')).rejects.toThrow('Invalid');
});

test('a changed or deleted password stops working at once, though it had been checked before', async () => {
  await addUser(broker, 'erin');
  await as('erin');
  await addUser(broker, 'erin', 'another');
  await expect(as('erin')).rejects.toThrow('Invalid');
  await as('erin', 'PLAIN', 'another');
  for (const mechanism of [1, 2])
    await broker.send(AlterUserScramCredentials, 0, { deletions: [{ name: 'erin', mechanism }] });
  await expect(as('erin', 'PLAIN', 'another')).rejects.toThrow('Invalid');
});

test('a recorded SCRAM exchange cannot be played again', async () => {
  const said: string[] = [];
  const talker = async () => {
    const client = await fresh();
    await client.send(SaslHandshake, 1, { mechanism: 'SCRAM-SHA-256' });
    return (message: string) => client.send(SaslAuthenticate, 1, { authBytes: Buffer.from(message) });
  };
  const say = await talker();
  await prove({ mechanism: 'SCRAM-SHA-256', user: 'admin', password: PASSWORD }, async (message) => {
    said.push(message);
    return String((await say(message)).authBytes);
  });
  const replay = await talker();
  expect([(await replay(said[0])).errorCode, (await replay(said[1])).errorCode]).toEqual([0, 58]);
});

test('a client rejects a broker that does not know the password', async () => {
  const challenge = (message: string) => `r=${message.split('r=')[1]}x,s=AAAA,i=4096`;
  const login = { mechanism: 'SCRAM-SHA-512', user: 'a', password: 'b' } as const;
  await expect(prove(login, async (said) => (said.startsWith('n,') ? challenge(said) : 'v=AAAA'))).rejects.toThrow(
    'prove',
  );
});

test('a large request is rejected before a login, and served straight behind one', async () => {
  await expect((await fresh()).exchange(Buffer.of(0, 0, 0x40, 1))).rejects.toThrow('closed');
  await until('the warning', () => broker.output().includes('sasl.server.max.receive.size is 16384'));
  await addUser(broker, 'hasty');
  await grant(broker, [aclOf('hasty', 'Write Topic t')]);
  for (const password of [PASSWORD, 'wrong']) {
    const client = await fresh();
    const before = await broker.endOffset('t');
    await Promise.allSettled([
      client.send(SaslHandshake, 1, { mechanism: 'PLAIN' }),
      client.send(SaslAuthenticate, 1, { authBytes: Buffer.from(`\0hasty\0${password}`) }),
      client.send(Produce, 9, produceBody('t', password === PASSWORD ? batchOfSize(900_000) : batchOf('a=1'))),
    ]);
    expect((await broker.endOffset('t')) - before).toBe(password === PASSWORD ? 1 : 0);
  }
});

test('a client that does not log in is closed, and one that has is not', async () => {
  const [authenticated, silent] = [await as('admin'), await fresh()];
  await until('the timeout', () => silent.isClosed);
  expect(authenticated.isClosed).toBe(false);
});

test("Klamm's own client logs in again before its time is up", async () => {
  const properties = {
    'security.protocol': 'SASL_PLAINTEXT',
    'sasl.mechanism': 'SCRAM-SHA-512',
    'sasl.username': 'admin',
    'sasl.password': PASSWORD,
  };
  const { security } = readClientConfig(new Properties(Object.entries(properties)));
  const connection = await connect({ host: HOST, port: portOf(broker, 'BRIEF') }, { ...security, versions: {} });
  onTestFinished(() => connection.close());
  const endMs = performance.now() + 1.2 * REAUTH_MS;
  await until(
    'a whole lifetime',
    async () => (await connection.call(Metadata, { topics: [] })) && performance.now() > endMs,
  );
  expect((await connection.call(Metadata, { topics: [] })).brokers).toHaveLength(1);
});

test('a fetch that is waiting gets no records once its user has been denied', async () => {
  await addUser(broker, 'reader');
  await grant(broker, [aclOf('reader', 'Read Topic t')]);
  const client = await as('reader');
  const waiting = client.send(Fetch, 12, fetchBody('t', await broker.endOffset('t'), { maxWaitMs: 30_000 }));
  await grant(broker, [aclOf('reader', 'deny Read Topic t')]);
  await broker.append('t', batchOf('secret=1'));
  expect((await waiting).responses[0].partitions[0]).toMatchObject({ errorCode: 29, records: Buffer.of() });
  expect(broker.output()).toContain('User:reader from 127.0.0.1 is denied Read on Topic:t');
});

test('users and ACLs outlast a restart, the first user is not made again, and no password is shown', async () => {
  await addUser(broker, 'admin', 'changed');
  await grant(broker, [aclOf('kept', 'Read Group g')]);
  const resources = [{ resourceType: 4, resourceName: '1', configurationKeys: null }];
  const described = await broker.send(DescribeConfigs, 4, { resources, includeSynonyms: true });
  expect(JSON.stringify(described) + broker.output()).not.toContain(PASSWORD);
  await broker.restart();
  await expect(as('admin')).rejects.toThrow('Invalid');
  const filter = { resourceTypeFilter: 1, patternTypeFilter: 1, operation: 1, permissionType: 1 };
  const client = await as('admin', 'SCRAM-SHA-256', 'changed');
  const found = await client.send(DescribeAcls, 3, {
    ...filter,
    resourceNameFilter: null,
    hostFilter: null,
    principalFilter: 'User:kept',
  });
  expect(found.resources).toMatchObject([{ resourceName: 'g' }]);
});

test('JAAS options may be quoted and escaped, and a broken line is not repeated', () => {
  expect([...jaasOptions('s', String.raw`a.B required user_a="x \"y\"; \\" b='c' d=e ;`)]).toEqual([
    ['user_a', 'x "y"; \\'],
    ['b', 'c'],
    ['d', 'e'],
  ]);
  for (const broken of ['a.B required p="hunter2"', 'p="hunter2";', 'a.B required p="hunter2;']) {
    expect(() => jaasOptions('s', broken)).toThrow(/^(?!.*hunter2).*one login module/);
  }
});
