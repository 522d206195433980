import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ErrorCode } from '../../../src/protocol/error-codes.ts';
import { IncrementalAlterConfigs } from '../../../src/protocol/messages/incremental-alter-configs.ts';
import { type ClusterOptions, QUICK_CLUSTER, startCluster } from '../../support/cluster.ts';
import { until } from '../../support/until.ts';

const login = { username: 'klamm', password: 'correct horse', prefix: '/klamm/' };
const AS_USER = {
  ...QUICK_CLUSTER,
  'klamm.etcd.prefix': login.prefix,
  'klamm.etcd.username': login.username,
  'klamm.etcd.password': login.password,
};

async function start(options: ClusterOptions) {
  const cluster = await startCluster({ brokers: 3, ...options });
  onTestFinished(() => cluster.close());
  return cluster;
}

test.each([
  ['the system has', false],
  ['3.6', true],
])(
  'with the etcd that %s, brokers with a user start before authentication is on, and go on after',
  async (_, isRecent) => {
    const cluster = await start({ settings: AS_USER, etcd: { isRecent } });
    expect(cluster.broker(1).output()).toContain('has authentication off');
    await cluster.createTopic('before');
    await cluster.etcd.demandAuthentication(login);
    await cluster.createTopic('after');
    await cluster.broker(1).stop();
    await cluster.start();
    await cluster.createTopic('later');
    for (const broker of cluster.brokers.slice(1)) expect(broker.output()).not.toMatch(/KLAMM_ETCD|ERROR/);
  },
);

test('a user who may not compact is told so at the start, and etcd never fills', async () => {
  const settings = { ...AS_USER, 'metadata.log.max.record.bytes.between.snapshots': 200_000 };
  const cluster = await start({ settings, etcd: { isRecent: true, login, flags: ['--quota-backend-bytes=8000000'] } });
  const broker = cluster.broker(1);
  expect(broker.output()).toMatch(/only root may compact.*--auto-compaction-retention/);
  await cluster.createTopic('t');
  let changes = 0;
  const change = async () => {
    const value = Array.from({ length: 2000 }, (_, at) => `${at}:${changes}`).join();
    const configs = [{ name: 'leader.replication.throttled.replicas', configOperation: 0, value }];
    const resources = [{ resourceType: 2, resourceName: 't', configs }];
    changes++;
    return (await broker.send(IncrementalAlterConfigs, 1, { resources, validateOnly: false })).responses[0];
  };
  const rejection = await until(
    'a change to be rejected',
    async () => {
      const response = await change();
      return response.errorCode !== ErrorCode.NONE && response;
    },
    { everyMs: 1, timeoutMs: 100_000 },
  );
  expect(rejection.errorMessage).toMatch(/KLAMM_ETCD_NEARLY_FULL.*only root/);
  expect(cluster.brokers.map((each) => each.output()).join()).not.toContain('under klamm.etcd.prefix');

  await broker.kill();
  await cluster.start();
  expect(await cluster.etcd.ctl('alarm', 'list')).toBe('');
  await cluster.etcd.compact();
  await cluster.etcd.ctl('defrag');
  expect((await change()).errorCode).toBe(ErrorCode.NONE);
});

test('a snapshot of 3.6 is restored with etcdutl', async () => {
  const cluster = await start({ settings: QUICK_CLUSTER, etcd: { isRecent: true } });
  const snapshot = join(cluster.etcd.scratch, 'snapshot.db');
  await cluster.createTopic('t');
  await cluster.etcd.ctl('snapshot', 'save', snapshot);
  await Promise.all(cluster.brokers.map((broker) => broker.stop()));
  await cluster.etcd.restore(snapshot);
  await cluster.start();
  await expect(cluster.createTopic('t')).rejects.toThrow(/exists/i);
});
