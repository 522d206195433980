// Real object stores on loopback, as scripts/install-interop.sh has installed them.
import { mkdirSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { delimiter, join } from 'node:path';
import { installed, QUICK_JVM } from './kafka-install.ts';
import { removeFolder, spawnChild, temporaryFolder } from './leftovers.ts';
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
  const [folder, address] = [temporaryFolder(), `127.0.0.1:${await freePort()}`];
  // A folder in a new drive becomes a bucket.
  mkdirSync(join(folder, 'data', BUCKET), { recursive: true });
  const env = {
    HOME: folder,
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
      const command = [
        join(installed('minio'), 'minio'),
        'server',
        '--quiet',
        '--address',
        address,
        join(folder, 'data'),
      ];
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
      removeFolder(folder);
    },
  };
  await minio.start();
  return minio;
}

export async function startHdfs() {
  const [folder, jars] = [temporaryFolder(), installed('hdfs')];
  const flags = [
    ...QUICK_JVM,
    '--add-opens=java.base/java.lang=ALL-UNNAMED',
    '-Duser.name=klamm',
    `-Djava.io.tmpdir=${folder}`,
  ];
  const command = ['java', ...flags, '-cp', [jars, join(jars, '*')].join(delimiter), 'MiniHdfs', folder];
  const { child, exited } = spawnChild(command, { cwd: folder, env: { ...process.env, HADOOP_USER_NAME: 'klamm' } });
  const chunks: Buffer[] = [];
  for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => chunks.push(chunk));
  const portOf = () => {
    const output = Buffer.concat(chunks).toString();
    if (child.exitCode !== null) throw new Error(`HDFS did not start:\n${output.slice(-4000)}`);
    return /^port (\d+)\n/m.exec(output)?.[1];
  };
  const port = await until('HDFS to start', portOf, { timeoutMs: START_TIMEOUT_MS });
  return {
    settings: (prefix: string, user = 'klamm') => ({
      'klamm.remote.url': `webhdfs://${user}@127.0.0.1:${port}/${prefix}`,
    }),
    async close() {
      child.kill('SIGKILL');
      await exited;
      removeFolder(folder);
    },
  };
}
