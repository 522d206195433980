import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { parseHttpAddress } from '../../src/config/definitions/network.ts';
import { codeOf } from '../../src/platform/errors.ts';
import { callForText, type HttpTarget } from '../../src/tools/cli/broker-http.ts';
import { type BrokerProcess, HOST, startKlamm } from '../support/broker-process.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { AUTHORIZER, aclOf, addUser, grant, PASSWORD, type Secured, startSecured } from './secured.ts';

async function targetOf(broker: BrokerProcess): Promise<HttpTarget> {
  const [, address] = await until('HTTP', () => /"url":"https?:\/\/([^"]+)"/.exec(broker.output()));
  return parseHttpAddress(address) as HttpTarget;
}

const outcomeOf = (...call: Parameters<typeof callForText>) => callForText(...call).then(() => 'served', codeOf);

test('with ACLs and no way to log in, a caller is ANONYMOUS', async () => {
  const broker = await startKlamm({ settings: { ...AUTHORIZER, 'allow.everyone.if.no.acl.found': true } });
  onTestFinished(() => broker.close());
  const target = await targetOf(broker);
  expect(await outcomeOf(target, '/metrics')).toBe('served');
  await grant(broker, [aclOf('someone', 'Describe Cluster')]);
  expect(await outcomeOf(target, '/metrics')).toBe('KLAMM_FORBIDDEN');
});

describe('on a broker with authentication, HTTPS', () => {
  let secured: Secured;
  let target: HttpTarget;
  const as = (user: string, password = PASSWORD) => ({ ...target, credentials: { user, password } });

  beforeAll(async () => {
    const settings = { 'klamm.http.tls.enable': true, 'listener.name.http.ssl.client.auth': 'requested' };
    secured = await startSecured('klamm', startKlamm, { settings });
    const { broker, pki } = secured;
    target = { ...(await targetOf(broker)), tls: pki.tlsFor() };
    for (const topic of ['shown', 'hidden']) await broker.createTopic(topic, { 'cleanup.policy': 'compact' });
    await addUser(broker, 'watcher');
    const rights = [
      'Describe Cluster',
      'DescribeConfigs Cluster',
      'Describe Topic shown',
      'DescribeConfigs Topic shown',
    ];
    await grant(broker, [
      ...rights.map((words) => aclOf('watcher', words)),
      ...['Alter Cluster', 'AlterConfigs Topic shown'].map((words) => aclOf('alice', words)),
      aclOf('CN=scraper', 'Describe Cluster'),
    ]);
  }, 60_000);
  afterAll(() => secured?.broker.close());

  test('answers health checks to all, and nothing else without the right password', async () => {
    expect([await outcomeOf(target, '/health'), await outcomeOf(target, '/ready')]).toEqual(['served', 'served']);
    for (const caller of [target, as('watcher', 'wrong'), as('nobody'), as('nobody', ''), as('alice', 'wrong')]) {
      expect(await outcomeOf(caller, '/metrics')).toBe('KLAMM_AUTHENTICATION_FAILED');
    }
    expect(await outcomeOf({ ...target, tls: undefined }, '/health')).toBe('KLAMM_NO_HTTP');
  });

  test('takes stored users, PLAIN users and certificates, and obeys their ACLs', async () => {
    const { pki } = secured;
    const callers = [
      as('watcher'),
      as('alice'),
      as('bob'),
      { ...target, tls: pki.tlsFor(pki.issue({ CN: 'scraper' })) },
    ];
    const outcomes = await Promise.all(callers.map((caller) => outcomeOf(caller, '/metrics')));
    expect(outcomes).toEqual(['served', 'served', 'KLAMM_FORBIDDEN', 'served']);
  });

  test('reports only on the topics that the caller may see, and compacts only those it may alter', async () => {
    const overview = await callForText(as('watcher'), '/api/overview');
    expect([overview.includes('shown'), overview.includes('hidden')]).toEqual([true, false]);
    const outcomes = ['shown', 'hidden'].flatMap((topic) => [
      outcomeOf(as('watcher'), '/api/explain', { query: { topic } }),
      outcomeOf(as('watcher'), '/api/compact', { body: { topic } }),
      outcomeOf(as('alice'), '/api/compact', { body: { topic } }),
    ]);
    const no = 'KLAMM_FORBIDDEN';
    expect(await Promise.all(outcomes)).toEqual(['served', no, 'served', no, no, no]);
  });

  test('is reached by a command with the same properties as the broker', async () => {
    const run = (password: string) => {
      const file = secured.pki.write(
        'client.properties',
        `security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.truststore.type=PEM
        ssl.truststore.location=${secured.pki.dir}/authority.pem
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="watcher" password="${password}";`,
      );
      return runKlamm(
        'explain',
        '--topic',
        'shown',
        '--bootstrap-server',
        `${HOST}:${secured.portOf('SASL_SSL')}`,
        '--command-config',
        file,
      );
    };
    expect(await run(PASSWORD)).toMatchObject({ exitCode: 0, stderr: '', stdout: expect.stringContaining('shown') });
    const rejected = await run('hunter2');
    expect(rejected).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('KLAMM_AUTHENTICATION_FAILED') });
    expect(rejected.stderr).not.toContain('hunter2');
  });
});
