// `--update` pins Kafka's responses anew, for test/security/oauth.test.ts.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CLIENT_SECRET, OAUTH_MODULE, OAUTH_PACKAGE } from '../security/identity-provider.ts';
import { oauthTranscript, startWithTokens, type WithTokens } from '../security/oauth-transcript.ts';
import { Pki } from '../security/secured.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { QUICK_JVM } from '../support/kafka-install.ts';
import { startKafka } from '../support/kafka-process.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { outputOf, runCommand } from '../support/run-command.ts';

test('Kafka still gives the pinned responses to tokens', async () => {
  const kafka = await startWithTokens('kafka', startKafka);
  onTestFinished(() => kafka.close());
  await expect(await oauthTranscript(kafka)).toMatchFileSnapshot('../security/answers/oauth.txt');
});

describe('on Klamm', () => {
  let setup: WithTokens;
  beforeAll(async () => {
    setup = await startWithTokens('klamm', startKlamm);
    await setup.broker.createTopic('of-alice-1');
  });
  afterAll(() => setup?.close());

  test('Java gets tokens, and writes on through their expiry and a change of key', async () => {
    const { provider, broker, portOf } = setup;
    const allowed = `-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=${provider.url}/token`;
    const tools = startKafkaTools([...QUICK_JVM, allowed]);
    onTestFinished(() => tools.close());
    const lines = [
      `bootstrap.servers=${HOST}:${portOf('SIGNED')}`,
      'security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER',
      `sasl.login.callback.handler.class=${OAUTH_PACKAGE}.OAuthBearerLoginCallbackHandler`,
      `sasl.oauthbearer.token.endpoint.url=${provider.url}/token`,
      `sasl.jaas.config=${OAUTH_MODULE} clientId="alice" clientSecret="${CLIENT_SECRET}" scope="a" extension_zone="b";`,
      'sasl.login.refresh.window.factor=0.5\nsasl.login.refresh.min.period.seconds=0\nsasl.login.refresh.buffer.seconds=0',
    ];
    const file = new Pki().write('client.properties', lines.join('\n'));
    await outputOf(
      tools.run('kafka-topics', [
        '--bootstrap-server',
        `${HOST}:${portOf('SIGNED')}`,
        '--command-config',
        file,
        '--list',
      ]),
    );
    provider.lifetimeSeconds = 4;
    const rotation = setInterval(provider.rotate, 2000);
    onTestFinished(() => clearInterval(rotation));
    const load = ['--topic', 'of-alice-1', '--num-records', 120, '--record-size', 10, '--throughput', 20];
    expect(await outputOf(tools.run('kafka-producer-perf-test', [...load, '--command-config', file]))).toMatch(
      /^120 records sent/m,
    );
    expect(provider.tokenCount).toBeGreaterThan(2);
    expect(provider.fetchCount).toBeGreaterThan(2);
    expect(broker.output()).not.toContain('A token is rejected');
  });

  test("kcat reads them with librdkafka's unsigned token, which a listener with keys rejects", async () => {
    const properties = [
      'security.protocol=SASL_PLAINTEXT',
      'sasl.mechanism=OAUTHBEARER',
      'enable.sasl.oauthbearer.unsecure.jwt=true',
      'sasl.oauthbearer.config=principal=alice scope=in',
    ].flatMap((each) => ['-X', each]);
    const kcat = (port: number, ...args: string[]) =>
      runCommand(['kcat', '-b', `${HOST}:${port}`, ...properties, ...args]);
    const offsets = await outputOf(kcat(setup.portOf('UNSIGNED'), '-Ce', '-t', 'of-alice-1', '-f', '%o\\n'));
    expect(offsets.trim().split('\n')).toHaveLength(120);
    expect((await kcat(setup.portOf('SIGNED'), '-L', '-m', '2')).stderr).toContain('invalid_token');
  });
});
