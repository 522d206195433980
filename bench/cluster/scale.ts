// What metadata costs, for the table in docs/cluster.md.
import { setTimeout as sleep } from 'node:timers/promises';
import type { KlammCluster } from '../../test/support/cluster.ts';
import { until } from '../../test/support/until.ts';
import { eventBatch } from '../load/events.ts';
import { formatCount, MB } from '../units.ts';
import { costOf, memoryMb, secondsOf, sumOver } from '../usage.ts';
import { plainBrokerOf } from './failover.ts';
import { type ClusterLine, processesOf, TWO_IN_SYNC } from './line.ts';

const PARTITIONS = 3000;
const CHANGES = 200;
const IDLE_MS = 3000;

async function storedBytes({ etcd }: KlammCluster): Promise<number> {
  const { kvs }: { kvs: { key: string; value?: string }[] } = JSON.parse(
    await etcd.ctl('get', '', '--prefix', '-w', 'json'),
  );
  return kvs.reduce(
    (sum, { key, value = '' }) => sum + Buffer.byteLength(key, 'base64') + Buffer.byteLength(value, 'base64'),
    0,
  );
}

export const scaleLine: ClusterLine = {
  name: 'scale',
  settings: { ...TWO_IN_SYNC },
  only: 'klamm',
  async measure(given, scale) {
    const cluster = given as KlammCluster;
    const [count, changes] = [PARTITIONS, CHANGES].map((each) => Math.ceil(each * scale));
    const many = `${formatCount(count)} partitions of three replicas`;
    await cluster.createTopic('small');
    const changeSeconds = await secondsOf(async () => {
      for (let at = 0; at < changes; at++) await cluster.broker(1).configure('small', { 'retention.ms': 1e9 + at });
    });

    const before = { bytes: await storedBytes(cluster), mb: sumOver(cluster.brokers, memoryMb) };
    const createSeconds = await secondsOf(() => cluster.createTopic('many', { partitions: count }));
    const bytes = (await storedBytes(cluster)) - before.bytes;
    const batch = eventBatch(1, 100);
    const partitions = await cluster.partitions('many');
    await Promise.all(partitions.map((one) => cluster.broker(one.leaderId).append('many', batch, one.partitionIndex)));
    await sleep(IDLE_MS * scale);
    const idle = await costOf(processesOf(cluster), () => sleep(IDLE_MS * scale));
    const grownMb = sumOver(cluster.brokers, memoryMb) - before.mb;

    const victimId = await plainBrokerOf(cluster);
    const last = partitions.findLast(({ leaderId }) => leaderId === victimId)?.partitionIndex;
    const failoverSeconds = await secondsOf(async () => {
      await cluster.broker(victimId).kill();
      const isLed = ({ leaderId }: { leaderId: number }) => leaderId > 0 && leaderId !== victimId;
      await until('new leaders', async () => (await cluster.partitions('many')).every(isLed), { everyMs: 50 });
      await (await cluster.leaderOf('many', last)).append('many', batch, last);
    });
    const returnSeconds = await secondsOf(async () => {
      await cluster.start();
      await cluster.untilInSync();
    });
    return [
      { title: 'Changes of metadata, one after another', unit: 'changes/s', value: changes / changeSeconds },
      { title: `Create ${many}`, unit: 's', value: createSeconds },
      { title: 'In etcd, for each partition', unit: 'B', value: bytes / count },
      { title: "In a broker's memory, for each replica", unit: 'KB', value: (grownMb * MB) / 1000 / (3 * count) },
      {
        title: `Idle CPU of the cluster with ${many}`,
        unit: '% of a core',
        value: (100 * idle.cpuSeconds) / idle.seconds,
      },
      { title: `New leaders after kill -9, with ${many}`, unit: 's', value: failoverSeconds },
      { title: `The killed broker is back in sync, with ${many}`, unit: 's', value: returnSeconds },
    ];
  },
};
