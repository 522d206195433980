// Klamm's commands against three Klamm brokers, beside Kafka's own tools. ../commands.test.ts does the same on Kafka.
import { join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { type KlammCluster, startCluster } from '../../support/cluster.ts';
import { type KafkaTools, startKafkaTools } from '../../support/kafka-tools.ts';
import { removeDir, temporaryDir } from '../../support/leftovers.ts';
import { testLikeKafkasTools } from '../like-kafkas-tools.ts';

const dir = temporaryDir();
const logDirs = [join(dir, 'a'), join(dir, 'b')];
let cluster: KlammCluster;
let tools: KafkaTools;

beforeAll(async () => {
  tools = startKafkaTools();
  cluster = await startCluster({
    settings: {
      'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
      'super.users': 'User:ANONYMOUS',
      'auto.leader.rebalance.enable': false,
      'offsets.topic.num.partitions': 3,
      'transaction.state.log.num.partitions': 3,
      'share.coordinator.state.topic.num.partitions': 1,
    },
    perBroker: (nodeId) => (nodeId === 1 ? { settings: { 'log.dirs': logDirs.join(',') } } : {}),
  });
});

afterAll(async () => {
  await Promise.all([tools?.close(), cluster?.close()]);
  removeDir(dir);
});

testLikeKafkasTools('klamm', () => ({ address: cluster.broker(1).address, logDirs, tools }));
