// The yardstick is a plain copy of the same files to the same store: `cp` and a sync, or curl to and from MinIO.
import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type BrokerProcess, startKlamm } from '../../test/support/broker-process.ts';
import { spawnChild } from '../../test/support/leftovers.ts';
import { outputOf, runCommand } from '../../test/support/run-command.ts';
import { KLAMM_COMMAND } from '../../test/support/run-klamm.ts';
import { S3_KEYS, startMinio } from '../../test/support/stores.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { FILL_BATCH_RECORDS, fillTopic, PARTITIONS, recordCountOf } from '../load/produce.ts';
import { produceTimesMs } from '../load/steady.ts';
import { flushDisk } from '../topics.ts';
import { formatSize, GB, MB, percentile } from '../units.ts';
import { peakMemoryMb, secondsOf } from '../usage.ts';

const TOPIC = 'saved';
const SIZE_BYTES = 5 * GB;
const QUIET_MS = 5000;

interface Store {
  name: string;
  url: string;
  flags: string[];
  /** Plain copies, each of which ends with its bytes on the disk. */
  put(paths: string[]): Promise<unknown>;
  get(paths: string[], dir: string): Promise<unknown>;
}

const run = (...command: string[]) => outputOf(runCommand(command));
const nameOf = (path: string) => path.split('/').slice(-2).join('-');

/** Runs a command with `--json`, and watches its memory. */
async function klamm(...args: string[]) {
  let [output, peakMb] = ['', 0];
  const { child, exited } = spawnChild([...KLAMM_COMMAND, ...args, '--json'], { stdio: ['ignore', 'pipe', 'inherit'] });
  child.stdout.on('data', (piece) => {
    output += piece;
  });
  const watch = setInterval(() => {
    try {
      peakMb = peakMemoryMb(child);
    } catch {
      // It has just exited.
    }
  }, 50);
  const seconds = await secondsOf(async () => assert.equal(await exited, 0)).finally(() => clearInterval(watch));
  return { seconds, peakMb, report: JSON.parse(output) };
}

function segmentsOf({ directory }: BrokerProcess): string[] {
  const dirs = readdirSync(directory).filter((name) => name.startsWith(`${TOPIC}-`));
  return dirs.flatMap((dir) =>
    readdirSync(join(directory, dir)).flatMap((name) => (name.endsWith('.log') ? join(directory, dir, name) : [])),
  );
}

async function measureSpeed(broker: BrokerProcess, scale: number, store: Store): Promise<Figure[]> {
  await fillTopic(broker, TOPIC, SIZE_BYTES * scale);
  const paths = segmentsOf(broker);
  const sizeBytes = paths.reduce((sum, path) => sum + statSync(path).size, 0);
  const settled = async <T>(work: () => Promise<T>) => flushDisk(broker).then(work);
  const backUp = () => klamm('backup', '--to', store.url, ...store.flags, '--bootstrap-server', broker.address);
  const [plainDir, restoredDir] = [join(broker.scratch, 'plain-back'), join(broker.scratch, 'restored')];
  mkdirSync(plainDir);

  const plainOut = await settled(() => secondsOf(() => store.put(paths)));
  const plainIn = await settled(() => secondsOf(() => store.get(paths, plainDir)));
  assert.equal(
    readdirSync(plainDir).reduce((sum, name) => sum + statSync(join(plainDir, name)).size, 0),
    sizeBytes,
  );
  rmSync(plainDir, { recursive: true });
  const backup = await settled(backUp);
  assert.equal(backup.report.sentBytes, sizeBytes);
  const restore = await settled(() =>
    klamm('restore', '--from', store.url, ...store.flags, '--override', `log.dirs=${restoredDir}`),
  );
  const restored = await startKlamm({ directory: restoredDir });
  const count = await recordCountOf(restored, TOPIC).finally(() => restored.close());
  assert.equal(count, await recordCountOf(broker, TOPIC));

  const batch = eventBatch(FILL_BATCH_RECORDS, 100);
  const batchCount = Math.ceil(sizeBytes / 100 / batch.length);
  for (let at = 0; at < batchCount; at++) await broker.append(TOPIC, batch, at % PARTITIONS);
  const second = await backUp();
  const rows = (title: string, own: typeof backup, plainSeconds: number): Figure[] => [
    { title: `${title}: a plain copy`, unit: 'MB/s', value: sizeBytes / MB / plainSeconds },
    { title, unit: 'MB/s', value: sizeBytes / MB / own.seconds },
    { title, unit: '% of a plain copy', value: (100 * plainSeconds) / own.seconds },
    { title: `${title}: peak memory`, unit: 'MB', value: own.peakMb },
  ];
  return [
    ...rows(`Backup of ${formatSize(SIZE_BYTES * scale)} to ${store.name}`, backup, plainOut),
    ...rows(`Restore from ${store.name}`, restore, plainIn),
    {
      title: `Second backup to ${store.name}: records sent`,
      unit: '% of the new bytes',
      value: (100 * second.report.sentBytes) / (batchCount * batch.length),
    },
    { title: `Second backup to ${store.name}, of 1% more`, unit: 's', value: second.seconds },
  ];
}

function folderStore({ scratch }: BrokerProcess): Store {
  const [url, plain] = [join(scratch, 'backups'), join(scratch, 'plain')];
  for (const dir of [url, plain]) mkdirSync(dir);
  const copy = async (pairs: string[][]) => {
    for (const [from, to] of pairs) await run('cp', '--reflink=never', from, to);
    await run('sync', ...pairs.map(([, to]) => to));
  };
  return {
    name: 'a directory',
    url,
    flags: [],
    put: (paths) => copy(paths.map((path) => [path, join(plain, nameOf(path))])),
    get: (paths, dir) => copy(paths.map((path) => [join(plain, nameOf(path)), join(dir, nameOf(path))])),
  };
}

async function withMinio(broker: BrokerProcess, scale: number): Promise<Figure[]> {
  const minio = await startMinio();
  const { 'klamm.remote.url': url, ...access } = minio.settings('backups');
  const user = `${S3_KEYS['klamm.remote.access.key.id']}:${S3_KEYS['klamm.remote.secret.access.key']}`;
  const signing = [
    '--aws-sigv4',
    'aws:amz:us-east-1:s3',
    '--user',
    user,
    '-H',
    'x-amz-content-sha256: UNSIGNED-PAYLOAD',
  ];
  const curl = (path: string, ...args: string[]) =>
    run(
      'curl',
      '-sSf',
      '--noproxy',
      '*',
      ...signing,
      ...args,
      `${minio.endpoint}/${minio.bucket}/plain/${nameOf(path)}`,
    );
  return measureSpeed(broker, scale, {
    name: 'MinIO',
    url,
    flags: Object.entries(access).flatMap((entry) => ['--override', entry.join('=').replace('remote', 'backup')]),
    put: (paths) => Promise.all(paths.map((path) => curl(path, '-T', path))),
    get: (paths, dir) =>
      Promise.all(
        paths.map((path) => curl(path, '-o', join(dir, nameOf(path))).then(() => run('sync', join(dir, nameOf(path))))),
      ),
  }).finally(() => minio.close());
}

/** The store is on the broker's own disk and the command on its cores, which is the worst case. */
async function measureLatency(broker: BrokerProcess, scale: number): Promise<Figure[]> {
  await fillTopic(broker, TOPIC, GB * scale);
  const store = folderStore(broker);
  const figures: Figure[] = [];
  for (const [topic, kind, caches] of [
    ['synced', 'Produce p99', false],
    ['cached', 'Produce p99 with write caching', true],
  ] as const) {
    await broker.createTopic(topic, { 'klamm.write.caching': caches });
    const p99 = async (during: () => Promise<unknown>) => {
      await flushDisk(broker);
      return percentile(await produceTimesMs(broker, topic, during), 99);
    };
    const backUp = (...flags: string[]) =>
      klamm('backup', '--to', store.url, '--full', '--bootstrap-server', broker.address, ...flags);
    await p99(() => sleep((QUIET_MS / 2) * scale));
    const usual = await p99(() => sleep(QUIET_MS * scale));
    figures.push({ title: `${kind}, with no backup`, unit: 'ms', value: usual });
    for (const flags of [[], ['--rate', '100MiB']]) {
      const [title, during] = [[`${kind}, during a backup`, ...flags].join(' '), await p99(() => backUp(...flags))];
      figures.push({ title, unit: 'ms', value: during }, { title, unit: 'times the usual', value: during / usual });
    }
  }
  return figures;
}

const line = (name: string, measure: Line['measure']): Line => ({
  name,
  only: 'klamm',
  ownBroker: () => ({}),
  runs: 1,
  measure,
});

export const backup: Group = {
  name: 'backup',
  lines: [
    line('folder', (broker, scale) => measureSpeed(broker, scale, folderStore(broker))),
    line('minio', withMinio),
    line('latency', measureLatency),
  ],
};
