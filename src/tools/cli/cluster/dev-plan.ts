// What a local cluster consists of.
import { join } from 'node:path';
import { mistake, splitPair } from '../definitions/shared.ts';

export const HOST = '127.0.0.1';
/** So that the first broker has the ports of a single node. */
const HTTP_PORT_OFFSET = 200;
const OWN_CONFIGS =
  /^((node|broker)\.id|(metadata\.)?log\.dirs?|(advertised\.)?listeners|klamm\.(etcd\.endpoints|http\.listener))$/;

export interface DevBroker {
  readonly nodeId: number;
  readonly port: number;
  readonly httpPort: number;
  /** Its data. Its configs and its log lie beside that, as `.properties` and `.log`. */
  readonly path: string;
}

export function planBrokers(dir: string, count: number, firstPort: number): DevBroker[] {
  if (dir.includes(',')) throw mistake('log.dirs cannot hold a path with a comma. Choose another with --dir.');
  return Array.from({ length: count }, (_, index) => ({
    nodeId: index + 1,
    port: firstPort + index,
    httpPort: firstPort + index + HTTP_PORT_OFFSET,
    path: join(dir, `broker-${index + 1}`),
  }));
}

/** What every broker has. */
export function sharedConfigs(count: number, overrides: readonly string[]): Map<string, string> {
  const given = overrides.map((pair) => splitPair(pair, '--override'));
  const [own] = given.find(([key]) => OWN_CONFIGS.test(key)) ?? [];
  if (own) throw mistake(`${own} is chosen for each broker. Use --port, --dir and --etcd.`);
  const replicas = String(Math.min(count, 3));
  const inSync = count < 3 ? '1' : '2';
  return new Map([
    ['default.replication.factor', replicas],
    ['offsets.topic.replication.factor', replicas],
    ['transaction.state.log.replication.factor', replicas],
    ['min.insync.replicas', inSync],
    ['transaction.state.log.min.isr', inSync],
    ...given,
  ]);
}

const escaped = (text: string): string =>
  text.replace(/[\\\p{Cc}]/gu, (each) =>
    each === '\\' ? '\\\\' : `\\u${each.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );

export function propertiesOf(broker: DevBroker, endpoints: string, shared: ReadonlyMap<string, string>): string {
  const settings: [string, string][] = [
    ['node.id', String(broker.nodeId)],
    ['log.dirs', broker.path],
    ['listeners', `PLAINTEXT://${HOST}:${broker.port}`],
    ['klamm.http.listener', `${HOST}:${broker.httpPort}`],
    ['klamm.etcd.endpoints', endpoints],
    ...shared,
  ];
  const lines = settings.map(([key, value]) => `${escaped(key)}=${escaped(value)}\n`);
  return `# Written anew by each run of klamm cluster dev.\n${lines.join('')}`;
}

export function etcdCommand(dir: string, clientPort: number, peerPort: number): string[] {
  const [client, peer] = [clientPort, peerPort].map((port) => `http://${HOST}:${port}`);
  return [
    'etcd',
    `--data-dir=${join(dir, 'etcd')}`,
    `--listen-client-urls=${client}`,
    `--advertise-client-urls=${client}`,
    `--listen-peer-urls=${peer}`,
    `--initial-advertise-peer-urls=${peer}`,
    `--initial-cluster=default=${peer}`,
    '--auto-compaction-retention=1h',
  ];
}
