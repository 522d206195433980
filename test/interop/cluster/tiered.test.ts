import { rmSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { QUICK_CLUSTER, startCluster } from '../../support/cluster.ts';
import { removeDir, temporaryDir } from '../../support/leftovers.ts';
import { until } from '../../support/until.ts';
import { checkNumbered, writeNumbered } from '../../tiering/numbered.ts';
import { localLog, PATIENT, tiered } from '../../tiering/real-broker.ts';

const SCRAM = 'org.apache.kafka.common.security.scram.ScramLoginModule';

test('brokers that log in to each other keep a tiered topic through the loss of its leader and that disk', async () => {
  const store = temporaryDir();
  onTestFinished(() => removeDir(store));
  const settings = {
    ...QUICK_CLUSTER,
    'inter.broker.listener.name': 'SASL_PLAINTEXT',
    'listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config': `${SCRAM} required username="broker" password="secret";`,
    'klamm.first.user.name': 'broker',
    'klamm.first.user.password': 'secret',
    'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
    'super.users': 'User:broker;User:ANONYMOUS',
    'remote.log.storage.system.enable': true,
    'klamm.remote.url': `${pathToFileURL(store)}`,
    'remote.log.manager.task.interval.ms': 100,
    'log.retention.check.interval.ms': 100,
    'log.initial.task.delay.ms': 0,
    'min.insync.replicas': 1,
  };
  const perBroker = () => ({ moreListeners: ['SASL_PLAINTEXT://127.0.0.1:0'] });
  const cluster = await startCluster({ brokers: 2, settings, perBroker });
  onTestFinished(() => cluster.close());
  const [one, two] = cluster.brokers;
  const untilLocalFrom = (broker: typeof one, offset: number) =>
    until(`only offsets from ${offset} on the disk`, () => `${localLog(broker, 't').bases}` === `${offset}`, PATIENT);
  await cluster.createTopic('t', { assignment: [[1, 2]], settings: tiered() });
  await writeNumbered(one, 't', 2500);
  await untilLocalFrom(two, 2000);

  await one.kill();
  rmSync(one.directory, { recursive: true });
  await writeNumbered(await cluster.leaderOf('t'), 't', 4500);
  await untilLocalFrom(two, 4000);
  await one.start();
  await cluster.untilInSync('t');
  expect(one.output()).toContain('now ends at 4000, since what lies before that is in remote storage');

  await two.stop();
  expect(await checkNumbered(await cluster.leaderOf('t'), 't')).toEqual([0, 4500]);
});
