// Three Kafka brokers, of which the first is also the controller. `npm test` imports none of this.
import { openSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { HOST } from '../support/broker-process.ts';
import { javaCommand, QUICK_JVM } from '../support/kafka-install.ts';
import { CLUSTER_ID, claimPorts } from '../support/kafka-process.ts';
import { removeDir, spawnChild, temporaryDir } from '../support/leftovers.ts';

const SOURCE = fileURLToPath(new URL('Cluster.java', import.meta.url));
const CONFIGS = {
  'controller.listener.names': 'CONTROLLER',
  'offsets.topic.num.partitions': 3,
  'transaction.state.log.num.partitions': 1,
  'share.coordinator.state.topic.num.partitions': 1,
  'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
  'super.users': 'User:ANONYMOUS',
  'auto.leader.rebalance.enable': false,
  'group.initial.rebalance.delay.ms': 0,
  'log.cleaner.dedupe.buffer.size': 2 << 20,
  'broker.heartbeat.interval.ms': 200,
  'broker.session.timeout.ms': 60_000,
};

export async function startKafkaCluster() {
  const dir = temporaryDir();
  const claims = [await claimPorts(), await claimPorts(), await claimPorts()];
  const controller = `${HOST}:${claims[0].controller}`;
  const logDirs = [join(dir, 'data-1'), join(dir, 'more-1')];
  const log = join(dir, 'output');
  const command = javaCommand([...QUICK_JVM, '-Xmx800M'], SOURCE, CLUSTER_ID);
  const { child, exited } = spawnChild(command, { stdio: ['pipe', 'pipe', openSync(log, 'w')] });
  const responses = createInterface(child.stdout as NodeJS.ReadableStream)[Symbol.asyncIterator]();

  async function order(verb: 'start' | 'stop', nodeId: number) {
    child.stdin?.write(`${verb} ${join(dir, `${nodeId}.properties`)}\n`);
    if ((await responses.next()).done) throw new Error(`Kafka exited:\n${readFileSync(log, 'utf8').slice(-4000)}`);
  }

  for (const [index, { broker }] of claims.entries()) {
    const own = {
      'node.id': index + 1,
      'process.roles': index === 0 ? 'broker,controller' : 'broker',
      'controller.quorum.voters': `1@${controller}`,
      listeners: `PLAINTEXT://${HOST}:${broker}${index === 0 ? `,CONTROLLER://${controller}` : ''}`,
      'log.dirs': index === 0 ? logDirs.join(',') : join(dir, `data-${index + 1}`),
    };
    const lines = Object.entries({ ...CONFIGS, ...own }).map((entry) => entry.join('='));
    writeFileSync(join(dir, `${index + 1}.properties`), lines.join('\n'));
    await order('start', index + 1);
  }

  return {
    dir,
    /** The first broker's. */
    logDirs,
    ports: claims.map(({ broker }) => broker),
    order,
    async close() {
      child.kill('SIGKILL');
      await exited;
      for (const { claim } of claims) claim.close();
      removeDir(dir);
    },
  };
}
