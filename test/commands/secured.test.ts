import { afterAll, beforeAll, expect, test } from 'vitest';
import { aclOf, grant, type Secured, startSecured } from '../security/secured.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { Commands } from './support.ts';

let secured: Secured;

beforeAll(async () => {
  secured = await startSecured('klamm', startKlamm);
});

afterAll(() => secured?.broker.close());

test('a user whom configs has added copies a topic over TLS, with only the documented rights', async () => {
  const { broker, pki } = secured;
  const [admin, carol] = [new Commands(broker.address), new Commands(`${HOST}:${secured.portOf('SASL_SSL')}`)];
  const properties = [
    'security.protocol=SASL_SSL',
    'sasl.mechanism=SCRAM-SHA-512',
    'sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="carol" password="a,b=c";',
    'ssl.truststore.type=PEM',
    `ssl.truststore.location=${pki.write('trusted.pem', pki.authority.certificate)}`,
  ];
  const login = `--command-config ${pki.write('carol.properties', properties.join('\n'))}`;
  await admin.ok('configs --alter --user carol --add-config SCRAM-SHA-512=[password=a,b=c]');
  await broker.createTopic('from');
  expect(await carol.rejection(`produce --topic from ${login}`, 'x')).toContain('TOPIC_AUTHORIZATION_FAILED');

  await grant(broker, [aclOf('carol', 'Write Topic from')]);
  await carol.ok(`produce --topic from ${login}`, 'x');
  const rights = ['Read Topic from', 'DescribeConfigs Topic from', 'Read Group klamm-repartition-to'];
  for (const operation of ['Create', 'Write', 'Read', 'DescribeConfigs']) rights.push(`${operation} Topic to`);
  await grant(
    broker,
    rights.map((right) => aclOf('carol', right)),
  );
  expect(await carol.ok(`repartition from to --partitions 2 ${login}`)).toBe(
    'Copied 1 record. to holds all of from.\n',
  );

  await admin.ok('configs --alter --user carol --delete-config SCRAM-SHA-512');
  expect(await carol.rejection(`topics --list ${login}`)).toContain('KLAMM_AUTHENTICATION_FAILED');
});

test('a badly written password is not repeated', async () => {
  const line = await new Commands(secured.broker.address).rejection(
    'configs --alter --user d --add-config SCRAM-SHA-256=[pasword=secret7]',
  );
  expect(line).not.toContain('secret7');
});

test('a client without the TLS or the login that a listener needs is told so', async () => {
  for (const listener of ['SSL', 'SASL_PLAINTEXT'] as const) {
    const line = await new Commands(`${HOST}:${secured.portOf(listener)}`).rejection('topics --list');
    expect(line).toMatch(/security\.protocol|plaintext/);
  }
});

test('sets, shows and deletes a quota', async () => {
  const klamm = new Commands(secured.broker.address);
  await klamm.ok('configs --alter --user erin --client-defaults --add-config producer_byte_rate=2048');
  expect(await klamm.ok('configs --describe --entity-type users --entity-type clients')).toBe(
    "Quota configs for user-principal 'erin', the default client-id are producer_byte_rate=2048.0\n",
  );
  await klamm.ok('configs --alter --user erin --client-defaults --delete-config producer_byte_rate');
  expect(await klamm.ok('configs --describe --user erin --client-defaults')).toBe('');
});

test('a user who may only look gets the difference from apply, and cannot make the change', async () => {
  const { broker, pki } = secured;
  await new Commands(broker.address).ok('configs --alter --user erin --add-config SCRAM-SHA-512=[password=secret8]');
  await broker.createTopic('reviewed');
  await grant(broker, [aclOf('erin', 'DescribeConfigs Topic reviewed'), aclOf('erin', 'Describe Topic reviewed')]);
  const erin = new Commands(`${HOST}:${secured.portOf('SASL_PLAINTEXT')}`);
  const properties =
    'security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\nsasl.username=erin\nsasl.password=secret8';
  const login = `--command-config ${pki.write('erin.properties', properties)}`;
  const file = pki.write('reviewed.yaml', 'topics: { reviewed: { config: { retention.ms: 1d } } }');
  expect(await erin.run(`apply ${file} ${login}`)).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/\+ retention.ms: 1d .*nothing would be deleted yet/s),
    stderr: expect.stringContaining('cannot make every change'),
  });
  expect((await erin.run(`apply ${file} --execute ${login}`)).stderr).toMatch(
    /AUTHORIZATION_FAILED.*\nNothing was changed/,
  );
  const hidden = pki.write('hidden.yaml', 'topics: { from: { delete: true } }');
  expect(await erin.rejection(`apply ${hidden} --check ${login}`)).toContain('Cannot tell whether from exists');
  expect(await erin.run(`topics --export ${login}`)).toMatchObject({
    stdout: expect.stringMatching(/^topics:\n {2}reviewed:.*config: \{\}\n$/s),
    stderr: expect.stringContaining('the file is not complete'),
  });
});
