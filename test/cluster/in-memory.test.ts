// The real `startBroker`, three times in this thread, with nothing of the real machine.
import { expect, test, vi } from 'vitest';
import { connect } from '../../src/network/outbound-connection.ts';
import { startBroker } from '../../src/node/start-broker.ts';
import { CreateTopics } from '../../src/protocol/messages/create-topics.ts';
import { MemoryEtcd } from '../../src/testing/memory-etcd.ts';
import { Node } from '../replication/rig.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryNetwork } from '../support/memory-network.ts';
import { MemoryObjectStore } from '../support/memory-object-store.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOfSize, fetchAllBatches } from '../support/wire-batches.ts';
import { BROKER, TIERED } from '../tiering/rig.ts';

test('brokers replicate, tier and fail over on a machine in memory', async () => {
  const [clock, random] = [new ManualClock(), seededRandom(1)];
  const [network, etcd, bucket] = [new MemoryNetwork(clock), new MemoryEtcd(clock), new MemoryObjectStore(clock)];
  network.delayMs = () => random.below(4);
  network.chunkBytes = (sizeBytes) => 1 + random.below(2 * sizeBytes);
  async function run<T>(work: Promise<T>) {
    let isOver = false;
    const ending = work.finally(() => {
      isOver = true;
    });
    ending.catch(() => {});
    for (let steps = 0; steps < 10_000 && !isOver; steps++) {
      // A start loads modules on demand, which takes real time.
      await vi.dynamicImportSettled();
      await clock.advance(10);
    }
    expect(isOver).toBe(true);
    return ending;
  }
  async function start(id: number) {
    const [host, metadataStore, objectStore] = [network.host(`b${id}`), etcd.connect(), bucket.connect()];
    const machine = testMachine({ seed: id, clock, network: host, metadataStore, objectStore });
    const configs = {
      ...BROKER,
      'node.id': id,
      'log.dirs': '/data',
      listeners: `PLAINTEXT://b${id}:9092`,
      'klamm.http.listener': 'off',
      'klamm.etcd.endpoints': 'etcd:1',
      'klamm.log.dir.reserve.bytes': 0,
    };
    const settings = new Map(Object.entries(configs).map(([name, value]) => [name, `${value}`]));
    const running = await startBroker({ machine, settings, descriptorLimit: 1024 });
    const client = await connect({ host: `b${id}`, port: 9092 }, { network: network.host('client'), clock });
    const kill = () => [host.kill(), metadataStore.close(), objectStore.kill(), machine.disk.kill()];
    return Object.assign(new Node(id), { client, running, kill });
  }

  const [one, two, three] = await run(Promise.all([1, 2, 3].map(start)));
  const configs = Object.entries(TIERED).map(([name, value]) => ({ name, value: `${value}` }));
  const assignments = [{ partitionIndex: 0, brokerIds: [1, 2, 3] }];
  const topics = [{ name: 't', numPartitions: -1, replicationFactor: -1, assignments, configs }];
  await run(one.client.send(CreateTopics, 7, { topics }));
  for (let count = 0; count < 12; count++) await run(one.append('t', batchOfSize(200, clock.wallMs())));
  await clock.advance(5000);
  expect([...bucket.objects.keys()].filter((key) => key.endsWith('.manifest'))).toHaveLength(2);

  one.kill();
  await clock.advance(5000);
  expect(await run(two.append('t', batchOfSize(200, clock.wallMs())))).toBe(12);
  expect(await run(fetchAllBatches(two, 't'))).toHaveLength(13);
  for (const { running } of [two, three]) await run(running.close());
  network.close();
});
