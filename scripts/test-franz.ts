// Runs franz-go's own suite on one node, and on three brokers with three replicas: npm run test:franz [-- PATTERN]
// It fails unless the cluster passes each test that the node does. Run scripts/install-clients.sh first.
import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { UNSHARE } from '../test/faults/network.ts';
import { startKlamm } from '../test/support/broker-process.ts';
import { startCluster } from '../test/support/cluster.ts';
import { installed } from '../test/support/kafka-install.ts';
import { spawnChild } from '../test/support/leftovers.ts';
import { runCommand } from '../test/support/run-command.ts';

// Some of its unit tests dial fixed ports on loopback, so it gets a loopback of its own.
if (!process.env.KLAMM_UNSHARED) {
  const again = ['sh', '-ec', 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec "$@"', 'sh', process.execPath];
  const env = { ...process.env, KLAMM_UNSHARED: '1' };
  const { exited } = spawnChild([...UNSHARE, ...again, ...process.execArgv, ...process.argv.slice(1)], {
    stdio: 'inherit',
    env,
  });
  process.exit((await exited) ?? 1);
}

const SUITE = join(dirname(installed('kafka')), 'franz-suite');
/**
 * It stops polling once it has seen two topics, and `__consumer_offsets` may be one of them. One broker answers for all
 * three at once, but on several the order is luck.
 */
const RACY = { name: 'Test848RegexBrokerResolves', tries: 25 };
const dir = mkdtempSync(join(tmpdir(), 'klamm-franz-'));

async function passedOn(servers: string, replicas: number): Promise<Set<string>> {
  const env = [
    'env',
    `--chdir=${SUITE}/module/pkg/kgo`,
    `KGO_SEEDS=${servers}`,
    `KGO_TEST_RF=${replicas}`,
    'KGO_TEST_RECORDS=5000',
  ];
  const flags = ['-test.v', '-test.parallel=8', '-test.timeout=20m', `-test.run=${process.argv[2] ?? '.'}`];
  const { stdout, stderr } = await runCommand([...env, `${SUITE}/kgo.test`, ...flags]);
  const path = join(dir, `replicas-${replicas}.log`);
  writeFileSync(path, stdout + stderr);
  const named = (verdict: string) =>
    [...stdout.matchAll(new RegExp(`^--- ${verdict}: (\\S+)`, 'gm'))].map(([, name]) => name);
  const [passed, skipped, failed] = ['PASS', 'SKIP', 'FAIL'].map(named);
  console.log(
    `KGO_TEST_RF=${replicas}: ${passed.length} pass, ${skipped.length} skip, ${failed.length} fail. See ${path}.`,
  );
  for (let retry = 1; failed.includes(RACY.name) && !passed.includes(RACY.name) && retry < RACY.tries; retry++) {
    const { exitCode } = await runCommand([...env, `${SUITE}/kgo.test`, `-test.run=^${RACY.name}$`]);
    console.log(`${RACY.name} ${exitCode === 0 ? 'passes' : 'fails'} in try ${retry + 1}.`);
    if (exitCode === 0) passed.push(RACY.name);
  }
  return new Set(passed);
}

const node = await startKlamm();
const onNode = await passedOn(node.address, 1).finally(() => node.close());
const cluster = await startCluster();
const onCluster = await passedOn(cluster.bootstrapServers, 3).finally(() => {
  writeFileSync(join(dir, 'brokers.log'), cluster.output(1_000_000));
  return cluster.close();
});
const missing = [...onNode].filter((name) => !onCluster.has(name));
console.log(
  missing.length > 0 ? `Only the node passes ${missing.join(', ')}.` : 'The cluster passes all that the node does.',
);
process.exit(onNode.size > 0 && missing.length === 0 ? 0 : 1);
