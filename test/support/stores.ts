// Real object stores on loopback, as scripts/install-interop.sh has installed them.
import type { ChildProcess } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { installed, QUICK_JVM } from './kafka-install.ts';
import { removeDir, spawnChild, temporaryDir } from './leftovers.ts';
import { until } from './until.ts';

export const S3_KEYS = {
  'klamm.remote.region': 'us-east-1',
  'klamm.remote.access.key.id': 'klamm-test',
  'klamm.remote.secret.access.key': 'not-a-real-secret',
};
/** With keys given the SDK never looks for a metadata service, and this makes sure of it. Brokers inherit it. */
process.env.AWS_EC2_METADATA_DISABLED = 'true';

const BUCKET = 'segments';
const START_TIMEOUT_MS = 180_000;

async function freePort() {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

export async function startMinio() {
  const [dir, address] = [temporaryDir(), `127.0.0.1:${await freePort()}`];
  // A directory in a new drive becomes a bucket.
  mkdirSync(join(dir, 'data', BUCKET), { recursive: true });
  const env = {
    HOME: dir,
    MINIO_ROOT_USER: S3_KEYS['klamm.remote.access.key.id'],
    MINIO_ROOT_PASSWORD: S3_KEYS['klamm.remote.secret.access.key'],
    MINIO_BROWSER: 'off',
    MINIO_UPDATE: 'off',
    MINIO_CALLHOME_ENABLE: 'off',
  };
  let run: ReturnType<typeof spawnChild>;
  const minio = {
    endpoint: `http://${address}`,
    bucket: BUCKET,
    settings: (prefix: string, scheme = 's3') => ({
      'klamm.remote.url': `${scheme}://${BUCKET}/${prefix}`,
      'klamm.remote.endpoint': minio.endpoint,
      ...S3_KEYS,
    }),
    async start() {
      const command = [join(installed('minio'), 'minio'), 'server', '--quiet', '--address', address, join(dir, 'data')];
      run = spawnChild(command, { stdio: 'ignore', env });
      const isReady = () =>
        fetch(`${minio.endpoint}/minio/health/cluster`).then(
          ({ ok }) => ok,
          () => false,
        );
      await until('MinIO to start', isReady, { timeoutMs: START_TIMEOUT_MS, everyMs: 50 });
    },
    pid: () => run.child.pid,
    signal: (signal: NodeJS.Signals) => run.child.kill(signal),
    async kill() {
      run.child.kill('SIGKILL');
      await run.exited;
    },
    async close() {
      await minio.kill();
      removeDir(dir);
    },
  };
  await minio.start();
  return minio;
}

export async function startHdfs() {
  const [dir, jars] = [temporaryDir(), installed('hdfs')];
  const flags = [
    ...QUICK_JVM,
    '--add-opens=java.base/java.lang=ALL-UNNAMED',
    '-Duser.name=klamm',
    `-Djava.io.tmpdir=${dir}`,
  ];
  const env = { ...process.env, HADOOP_USER_NAME: 'klamm' };
  const command = ['java', ...flags, '-cp', [jars, join(jars, '*')].join(delimiter), 'MiniHdfs', dir];
  const { child, exited } = spawnChild(command, { cwd: dir, env });
  const printed = outputWatch('HDFS', child);
  const ports = (await printed(/^ports (\d+ \d+)\n/m)).split(' ');
  let failovers = 0;
  const configsAt =
    (hosts: string) =>
    (prefix: string, user = 'klamm') => ({
      'klamm.remote.url': `webhdfs://${user}@${hosts}/${prefix}`,
    });
  const runs = [{ child, exited }];
  return {
    settings: configsAt(ports.map((port) => `127.0.0.1:${port}`).join(',')),
    /** Makes the other name node the active one. */
    async failOver() {
      child.stdin?.write('\n');
      await printed(new RegExp(`^failover (${++failovers})\n`, 'm'));
    },
    /** Gives the configs for going through it. */
    async startHttpFs() {
      const port = await freePort();
      const properties = { 'httpfs.http.hostname': '127.0.0.1', 'httpfs.http.port': port };
      const site = Object.entries(properties).map(
        ([name, value]) => `<property><name>${name}</name><value>${value}</value></property>`,
      );
      writeFileSync(join(dir, 'httpfs-site.xml'), `<configuration>${site.join('')}</configuration>`);
      writeFileSync(join(dir, 'httpfs-signature.secret'), 'not-a-real-secret');
      const logging = [
        'rootLogger=INFO,out',
        'appender.out=org.apache.log4j.ConsoleAppender',
        'appender.out.layout=org.apache.log4j.SimpleLayout',
      ];
      writeFileSync(join(dir, 'httpfs-log4j.properties'), logging.map((line) => `log4j.${line}\n`).join(''));
      const ownedPartitions = ['home', 'config', 'log', 'temp'].map((name) => `-Dhttpfs.${name}.dir=${dir}`);
      const classPath = [dir, join(installed('httpfs'), '*')].join(delimiter);
      const main = 'org.apache.hadoop.fs.http.server.HttpFSServerWebServer';
      const run = spawnChild(['java', ...flags, ...ownedPartitions, '-cp', classPath, main], { cwd: dir, env });
      runs.push(run);
      await outputWatch('HttpFS', run.child)(new RegExp(`Started ServerConnector.*127.0.0.1:(${port})`));
      return configsAt(`127.0.0.1:${port}`);
    },
    async close() {
      for (const run of runs) run.child.kill('SIGKILL');
      await Promise.all(runs.map((run) => run.exited));
      removeDir(dir);
    },
  };
}

/** The result waits until the process has printed a match, and gives its first group. */
function outputWatch(name: string, child: ChildProcess) {
  const chunks: Buffer[] = [];
  for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => chunks.push(chunk));
  return (pattern: RegExp) => {
    const match = () => {
      const output = Buffer.concat(chunks).toString();
      if (child.exitCode !== null) throw new Error(`${name} has exited:\n${output.slice(-4000)}`);
      return pattern.exec(output)?.[1];
    };
    return until(`${name} to print ${pattern}`, match, { timeoutMs: START_TIMEOUT_MS });
  };
}
