// Kafka's Java clients and tools on a secured Klamm, and stores that keytool has made.
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { authenticate } from '../../src/network/outbound-connection.ts';
import { AlterClientQuotas } from '../../src/protocol/messages/alter-client-quotas.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { quotaOf } from '../security/quotas-transcript.ts';
import { PASSWORD, portOf, REAUTH_MS, reach, type Secured, startSecured } from '../security/secured.ts';
import { LOGINS, letAliceIn, MUTUAL, REAUTH, WAYS_IN, type WayIn, wrongPasswordMessage } from '../security/ways-in.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import type { Identity } from '../support/certificates.ts';
import { type KafkaTools, startKafkaTools } from '../support/kafka-tools.ts';
import { outputOf, runCommand } from '../support/run-command.ts';

let secured: Secured;
let tools: KafkaTools;
let alice: Identity;

beforeAll(async () => {
  tools = startKafkaTools();
  secured = await startSecured('klamm', startKlamm);
  alice = await letAliceIn(secured);
});
afterAll(() => Promise.all([tools?.close(), secured?.broker.close()]));

function flagsFor({ listener, protocol, mechanism }: WayIn, { password = PASSWORD, showsCertificate = true } = {}) {
  const { pki } = secured;
  const module = `org.apache.kafka.common.security.${mechanism === 'PLAIN' ? 'plain.Plain' : 'scram.Scram'}LoginModule`;
  const keyStore = pki.write('alice.pem', alice.key + alice.certificate);
  const lines = [
    `security.protocol=${protocol}`,
    `ssl.truststore.type=PEM\nssl.truststore.location=${pki.dir}/authority.pem`,
    showsCertificate && `ssl.keystore.type=PEM\nssl.keystore.location=${keyStore}`,
    mechanism &&
      `sasl.mechanism=${mechanism}\nsasl.jaas.config=${module} required username="alice" password="${password}";`,
  ];
  const file = pki.write('client.properties', lines.filter(Boolean).join('\n'));
  return ['--bootstrap-server', `${HOST}:${secured.portOf(listener)}`, '--command-config', file];
}

test.each(WAYS_IN)('Java writes and reads in a group over $name', async (way) => {
  const topic = `in-${way.name}`;
  await secured.broker.createTopic(topic);
  const input = secured.pki.write('input', `${way.name}\n`);
  await outputOf(tools.run('kafka-console-producer', [...flagsFor(way), '--topic', topic], input));
  const reading = ['--topic', topic, '--group', topic, '--from-beginning', '--max-messages', 1, '--timeout-ms', 60_000];
  expect(await outputOf(tools.run('kafka-console-consumer', [...flagsFor(way), ...reading]))).toBe(`${way.name}\n`);
});

test.each(LOGINS)("Java gets Kafka's error for a wrong password over $name", async (way) => {
  const { exitCode, stdout } = await tools.run('kafka-topics', [...flagsFor(way, { password: 'wrong' }), '--list']);
  expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: expect.stringContaining(wrongPasswordMessage(way)) });
});

test('Java without a certificate is told that TLS has failed', async () => {
  const { exitCode, stdout } = await tools.run('kafka-topics', [
    ...flagsFor(MUTUAL, { showsCertificate: false }),
    '--list',
  ]);
  expect({ exitCode, stdout }).toEqual({
    exitCode: 1,
    stdout: expect.stringMatching(/SSL handshake failed|post-handshake/),
  });
});

test('Java logs in again on the same connection, and loses nothing', async () => {
  const { broker } = secured;
  await broker.createTopic('in-reauth');
  // A byte a millisecond, after a burst of 10,000. The pause after the first record outlasts a login, at any speed.
  await broker.send(AlterClientQuotas, 1, { entries: [quotaOf({ 'client-id': 'paced' }, 1000)] });
  const load = [
    ...['--topic', 'in-reauth', '--num-records', 2, '--record-size', 10_000 + REAUTH_MS, '--throughput', -1],
    ...['--command-property', 'client.id=paced', 'max.in.flight.requests.per.connection=1'],
  ];
  const output = await outputOf(
    tools.run('kafka-producer-perf-test', [...flagsFor(REAUTH), ...load, '--print-metrics']),
  );
  expect(Number(/successful-reauthentication-total\S* *: (\d+)/.exec(output)?.[1])).toBeGreaterThan(0);
  expect(await broker.endOffset('in-reauth')).toBe(2);
});

test('kafka-configs manages users, and kafka-acls their rights', async () => {
  const run = (tool: 'kafka-acls' | 'kafka-configs', line: string) =>
    outputOf(tools.run(tool, ['--bootstrap-server', secured.broker.address, ...line.split(' ')]));
  const user = '--entity-type users --entity-name frank';
  const errorCode = async () => {
    const client = await secured.as('frank', 'SCRAM-SHA-512');
    return (await client.send(Metadata, 12, { topics: [{ name: 'managed' }] })).topics[0].errorCode;
  };
  await secured.broker.createTopic('managed');
  await run('kafka-configs', `--alter ${user} --add-config SCRAM-SHA-512=[iterations=8192,password=${PASSWORD}]`);
  expect(await run('kafka-configs', `--describe ${user}`)).toContain("'frank' are SCRAM-SHA-512=iterations=8192");
  expect(await errorCode()).toBe(29);
  await run('kafka-acls', '--add --allow-principal User:frank --producer --topic man --resource-pattern-type prefixed');
  expect(await run('kafka-acls', '--list --topic managed --resource-pattern-type match')).toContain(
    '(principal=User:frank, host=*, operation=WRITE, permissionType=ALLOW)',
  );
  expect(await errorCode()).toBe(0);
  await run('kafka-acls', '--remove --force --topic man --resource-pattern-type prefixed');
  expect(await errorCode()).toBe(29);
  await run('kafka-configs', `--alter ${user} --delete-config SCRAM-SHA-512`);
  await expect(errorCode()).rejects.toThrow('invalid credentials');
});

test("a broker serves with keytool's JKS key store, and with a trust store of Java 8", async () => {
  const at = (name: string) => join(secured.pki.dir, name);
  const keytool = (line: string) => outputOf(runCommand(['keytool', '-J-XX:TieredStopAtLevel=1', ...line.split(' ')]));
  const old = `-keystore ${at('old.jks')} -storetype JKS -storepass hunter2`;
  await keytool(`-genkeypair ${old} -keypass hunter2 -keyalg EC -dname CN=keytool -ext san=ip:${HOST}`);
  const certificate = await keytool(`-exportcert -rfc ${old}`);
  // The ciphers are those of Java 8, which OpenSSL 3 no longer has.
  const trust = `-keystore ${at('trust.p12')} -storepass hunter2 -J-Dkeystore.pkcs12.legacy`;
  await keytool(`-importcert -noprompt -file ${at('authority.pem')} ${trust}`);
  const start = (location: string) =>
    startKlamm({
      moreListeners: [`SASL_SSL://${HOST}:0`],
      settings: {
        'ssl.keystore.location': location,
        'ssl.keystore.password': 'hunter2',
        'ssl.truststore.location': at('trust.p12'),
        'ssl.truststore.password': 'hunter2',
        'listener.name.sasl_ssl.ssl.client.auth': 'required',
        'klamm.first.user.name': 'admin',
        'klamm.first.user.password': PASSWORD,
      },
    });
  const broker = await start(at('old.jks'));
  onTestFinished(() => broker.close());
  const client = await reach(portOf(broker, 'SASL_SSL'), { ...secured.pki.tlsFor(alice), trusted: [certificate] });
  expect(await authenticate(client, { mechanism: 'SCRAM-SHA-512', user: 'admin', password: PASSWORD })).toEqual({
    lifetimeMs: Infinity,
  });
});
