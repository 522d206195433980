// Real stores and real clients. `npm run test:tiering` runs it at full size.
import { createHash } from 'node:crypto';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import * as sdk from '@aws-sdk/client-s3';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import type { BrokerProcess } from '../../support/broker-process.ts';
import type { Settings } from '../../support/broker-requests.ts';
import { javaCommand, QUICK_JVM } from '../../support/kafka-install.ts';
import { startKafka } from '../../support/kafka-process.ts';
import { scrape } from '../../support/metrics.ts';
import { seededRandom } from '../../support/random.ts';
import { outputOf, runCommand } from '../../support/run-command.ts';
import { runKlamm } from '../../support/run-klamm.ts';
import { S3_KEYS, startHdfs, startMinio } from '../../support/stores.ts';
import { until } from '../../support/until.ts';
import { batchOf, readShorthand } from '../../support/wire-batches.ts';
import { checkNumbered, digestOfNumbered, timeAt, writeNumbered } from '../../tiering/numbered.ts';
import {
  explainedVersions,
  localLog,
  PATIENT,
  remoteMetric,
  runWithStore,
  startTiered,
  storeLister,
  tiered,
  untilTiered,
} from '../../tiering/real-broker.ts';
import { bodyOf, linkTo, signal, testStoreContract } from '../../tiering/store-contract.ts';

const MIB = 1 << 20;
const SIZE =
  process.env.KLAMM_TIERING === 'full'
    ? { s3: 2_000_000, hdfs: 200_000, segmentBytes: 16 * MIB, localBytes: 64 * MIB, kills: 30, outageMs: 60_000 }
    : { s3: 12_000, hdfs: 6000, segmentBytes: 3 * MIB, localBytes: 1, kills: 3, outageMs: 1000 };
const READ_ALL = fileURLToPath(new URL('ReadAll.java', import.meta.url));

async function kcatDigest({ address }: BrokerProcess) {
  const line = `set -o pipefail; kcat -b ${address} -t t -p 0 -C -o 0 -e -q -X auto.offset.reset=error | sha256sum`;
  return (await outputOf(runCommand(['bash', '-c', line]))).slice(0, 64);
}

async function readAndRestore(store: Settings, count: number) {
  const broker = await startTiered(store);
  await broker.createTopic('t', tiered(SIZE.segmentBytes, SIZE.localBytes));
  await writeNumbered(broker, 't', count);
  await untilTiered(broker, 't', SIZE.localBytes + SIZE.segmentBytes);
  const { bases } = localLog(broker, 't');
  const sought = [0, 1234, bases[0] >> 1, bases[0] - 1, bases[0], count - 1];
  expect(bases[0]).toBeGreaterThan(count / 3);

  const digest = digestOfNumbered(count);
  expect(await kcatDigest(broker)).toBe(digest);
  const times = sought.map((offset) => `${timeAt(offset) - 5}`);
  const java = await outputOf(runCommand(javaCommand(QUICK_JVM, READ_ALL, broker.address, 't', ...times)));
  expect(java.trim().split('\n')).toEqual([digest, ...sought.map(String)]);

  await broker.kill();
  rmSync(broker.directory, { recursive: true });
  await outputOf(runWithStore(store, broker.directory, 'restore'));
  await broker.start();
  expect(await checkNumbered(broker, 't')).toEqual([0, bases.at(-1)]);
}

/** Once the broker has caught up, the store holds three objects for each segment, with no gap and no overlap. */
async function expectTidyStore(broker: BrokerProcess, store: Settings) {
  const list = storeLister(store);
  await untilTiered(broker, 't');
  const look = async () => {
    const keys = (await list()).filter((key) => !/\/(owners|topics|progress)\/|\.start$/.test(key));
    const ranges = keys.filter((key) => key.endsWith('.manifest')).map((key) => key.match(/\d{20}/g).map(Number));
    return {
      orphans: keys.length - 3 * ranges.length,
      breaks: ranges.filter(([base], at) => at > 0 && base !== ranges[at - 1][1]),
      holdsStart: ranges[0][0] <= start && start < ranges[0][1],
      end: ranges.at(-1)[1],
    };
  };
  const [start, end] = [await broker.startOffset('t'), localLog(broker, 't').bases[0]];
  await expect.poll(look, { timeout: 60_000 }).toEqual({ orphans: 0, breaks: [], holdsStart: true, end });
}

/** Compaction, an erasure and a maximum age each rewrite the store. */
async function rewriteAndRestore(store: Settings) {
  const broker = await startTiered(store);
  const [link, list] = [linkTo(store), storeLister(store)];
  const found = async (...texts: string[]) => {
    const bodies = [];
    for (const key of await list()) bodies.push(await link.get(key, undefined, signal));
    return texts.filter((text) => bodies.some((body) => body?.includes(text)));
  };
  const policy = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1, 'delete.retention.ms': 0 };
  await broker.createTopic('t', { ...tiered(), ...policy, 'internal.segment.bytes': 500 });
  const padding = '.'.repeat(90);
  for (const [word, hours] of [
    ['a=prior', 0],
    ['a=prior', 0],
    ['gone!=prior', 0],
    ['b=stale', 9],
    ['c=kept', 2],
    ['d=kept', 0],
    ['ann!=secret', 0],
    ['a=kept', 0],
  ] as const)
    await broker.append('t', batchOf(word + padding, Date.now() - hours * 3_600_000));
  await broker.append('t', batchOf('gone!', Date.now()));
  await untilTiered(broker, 't', 499);
  expect(await found('prior', 'stale')).toEqual(['prior', 'stale']);
  const at = ['--bootstrap-server', broker.address];
  await outputOf(runKlamm('compact', 't', ...at));
  expect(await found('prior', 'gone!', 'secret')).toEqual(['secret']);
  await outputOf(runKlamm('erase', '--key', 'ann!', '--execute', ...at));
  expect(await found('ann!', 'secret', 'stale')).toEqual(['stale']);
  await broker.configure('t', { 'klamm.retention.max.ms': 5 * 3_600_000 });
  await expect.poll(() => found('stale'), { timeout: 60_000 }).toEqual([]);
  // A fetch is empty if the store takes longer than remote.fetch.max.wait.ms.
  const read = async () => (await readShorthand(broker, 't')).replaceAll('.', '');
  await expect.poll(read, { timeout: 60_000 }).toBe('4:c=kept 5:d=kept 7:a=kept');

  await broker.stop();
  await outputOf(runWithStore(store, broker.directory, 'verify', broker.directory, '--remote'));
  rmSync(broker.directory, { recursive: true });
  await outputOf(runWithStore(store, broker.directory, 'restore'));
  await broker.start();
  await expect.poll(read, { timeout: 60_000 }).toBe('4:c=kept 5:d=kept 7:a=kept');
}

function clientOf(endpoint: string) {
  const credentials = {
    accessKeyId: S3_KEYS['klamm.remote.access.key.id'],
    secretAccessKey: S3_KEYS['klamm.remote.secret.access.key'],
  };
  const s3 = new sdk.S3Client({ endpoint, region: 'us-east-1', forcePathStyle: true, credentials });
  onTestFinished(() => s3.destroy());
  return s3;
}

describe('MinIO', () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  beforeAll(async () => {
    minio = await startMinio();
  });
  afterAll(() => minio?.close());

  describe('as s3://', () => testStoreContract((place) => minio.settings(place), 1000));
  // The paging is the same code.
  describe('as gs://', () => testStoreContract((place) => minio.settings(place, 'gs'), 10));

  test.each([
    [{ 'klamm.remote.url': 's3://no-such-bucket' }, 'Make the bucket'],
    [{ 'klamm.remote.secret.access.key': 'wrong' }, "Check the key's secret"],
  ])('says what is wrong with %o', async (change, advice) => {
    await expect(linkTo({ ...minio.settings('p'), ...change }).list('', signal)).rejects.toThrow(advice);
  });

  test('Java and kcat read and seek across the tiers, and a restore brings every upload back', () =>
    readAndRestore(minio.settings('read'), SIZE.s3));

  test('kills during uploads and deletions lose nothing and leave no orphan', async () => {
    const [store, random] = [minio.settings('kills'), seededRandom(1)];
    // The limit keeps an upload under way at any moment.
    const broker = await startTiered({ ...store, 'remote.log.manager.copy.max.bytes.per.second': 20 * MIB });
    await broker.createTopic('t', tiered());
    let [start, end, cutShort] = [0, 0, 0];
    for (let kill = 0; kill < SIZE.kills; kill++) {
      end = await writeNumbered(broker, 't', end + 8000);
      await until('an upload', async () => (await remoteMetric(broker, 't', 'copybytes_total')) > 0, PATIENT);
      start += random.below(4000);
      expect((await broker.deleteRecords('t', start)).lowWatermark).toBe(start);
      await sleep(random.below(100));
      await broker.kill();
      if (localLog(broker, 't').bases.length > 1) cutShort++;
      await broker.start();
    }
    expect(cutShort).toBeGreaterThan(0);
    await expectTidyStore(broker, store);
    expect(await checkNumbered(broker, 't')).toEqual([start, end]);
  });

  test.each(['frozen', 'dead'])('writes go on while the store is %s, and the uploads catch up', async (state) => {
    const store = minio.settings(state);
    const broker = await startTiered({ ...store, 'klamm.remote.timeout.ms': SIZE.outageMs * 2 });
    await broker.createTopic('t', tiered());
    let end = await writeNumbered(broker, 't', 4000);
    await until('an upload', () => localLog(broker, 't').bases[0] > 0, PATIENT);
    if (state === 'dead') await minio.kill();
    else minio.signal('SIGSTOP');
    for (const endMs = Date.now() + SIZE.outageMs; Date.now() < endMs || end < 7000; await sleep(50))
      end = await writeNumbered(broker, 't', end + 100);
    await until('the alarm', async () => (await scrape(broker)).klamm_remote_store_writable === 0, PATIENT);
    expect(await remoteMetric(broker, 't', 'copylagsegments')).toBeGreaterThan(1);
    if (state === 'dead') await minio.start();
    else minio.signal('SIGCONT');
    await expectTidyStore(broker, store);
    expect(await checkNumbered(broker, 't')).toEqual([0, end]);
  });

  test('a bucket with versioning keeps no deleted record but what is locked, and explain shows that', async () => {
    const Bucket = 'versioned';
    const s3 = clientOf(minio.endpoint);
    await s3.send(new sdk.CreateBucketCommand({ Bucket, ObjectLockEnabledForBucket: true }));
    const versionsOf = async (kind: RegExp) => {
      const { Versions = [] } = await s3.send(new sdk.ListObjectVersionsCommand({ Bucket }));
      return Versions.filter(({ Key }) => kind.test(Key));
    };
    const broker = await startTiered({
      ...minio.settings(''),
      'klamm.remote.url': `s3://${Bucket}/p`,
      'klamm.remote.takeover.ms': 500,
    });
    await broker.createTopic('t', tiered());
    const end = await writeNumbered(broker, 't', 5000);
    await untilTiered(broker, 't');
    const [{ Key, VersionId }] = await versionsOf(/\.log$/);
    const hold = (Status: 'ON' | 'OFF') =>
      s3.send(new sdk.PutObjectLegalHoldCommand({ Bucket, Key, VersionId, LegalHold: { Status } }));
    await hold('ON');
    await broker.deleteRecords('t', end);
    const patiently = { timeout: 60_000, interval: 200 };
    await expect
      .poll(() => versionsOf(/\.(log|indexes|manifest)$/), patiently)
      .toMatchObject([{ Key, IsLatest: false }]);
    await expect
      .poll(() => explainedVersions(broker, 't'), patiently)
      .toMatchObject([{ reason: 'refused', baseOffset: 0 }]);
    await expect.poll(async () => (await versionsOf(/owners/)).length, patiently).toBe(1);

    // The lock outlasts the topic, and the next start finds what is left.
    await broker.deleteTopic('t');
    await expect.poll(() => versionsOf(/\.(json|start)$/), patiently).toEqual([]);
    await broker.stop();
    await hold('OFF');
    await broker.start();
    await expect.poll(() => versionsOf(/\.log$/), patiently).toEqual([]);
  });

  test.each(['s3', 'gs'])('rewrites take records out of %s://, and a restore brings back the rest', (scheme) =>
    rewriteAndRestore(minio.settings(`rewrite-${scheme}`, scheme)),
  );

  test('compaction and an erasure leave no version of their records, and Kafka serves what is left', async () => {
    const Bucket = 'rewritten';
    const s3 = clientOf(minio.endpoint);
    await s3.send(new sdk.CreateBucketCommand({ Bucket, ObjectLockEnabledForBucket: true }));
    const countOf = async (text: string) => {
      const { Versions = [] } = await s3.send(new sdk.ListObjectVersionsCommand({ Bucket }));
      const bodies = Versions.filter(({ Key }) => /\d{20}-/.test(Key)).map(async ({ Key, VersionId }) => {
        const { Body } = await s3.send(new sdk.GetObjectCommand({ Bucket, Key, VersionId }));
        return Buffer.from(await Body.transformToByteArray());
      });
      return (await Promise.all(bodies)).filter((body) => body.includes(text)).length;
    };
    const store = { ...minio.settings(''), 'klamm.remote.url': `s3://${Bucket}/p` };
    const broker = await startTiered(store);
    const policy = { 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 1, 'delete.retention.ms': 0 };
    await broker.createTopic('t', { ...tiered(3 * MIB), ...policy, 'remote.copy.lag.ms': 1 });
    const write = async (count: number, value: string) => {
      for (let first = 0; first < count; first += 100) {
        const words = Array.from({ length: 100 }, (_, at) => `key-${first + at}!=${value.padEnd(1000, '.')}`);
        await broker.append('t', batchOf(words.join(' '), Date.now()));
      }
    };
    await write(8000, 'prior');
    await write(8000, 'newer');
    await broker.append('t', batchOf('key-1!', Date.now()));
    await untilTiered(broker, 't', 4 * MIB);
    expect(await countOf('prior')).toBeGreaterThan(1);
    const at = ['--bootstrap-server', broker.address];
    await outputOf(runKlamm('compact', 't', ...at));
    await outputOf(runKlamm('erase', '--key', 'key-2!', '--execute', ...at));
    expect(await Promise.all(['prior', 'key-1!', 'key-2!', 'key-3!'].map(countOf))).toEqual([0, 0, 0, 1]);
    const digest = await kcatDigest(broker);
    expect(digest).toBe(
      createHash('sha256')
        .update(`${'newer'.padEnd(1000, '.')}\n`.repeat(7998))
        .digest('hex'),
    );

    await broker.stop();
    await outputOf(runWithStore(store, broker.directory, 'restore', '--local'));
    await outputOf(runKlamm('verify', broker.directory));
    writeFileSync(`${broker.directory}/t-0/rewrite-0123456789abcdef.deleted`, 'left by a kill');
    const kafka = await startKafka({ directory: broker.directory });
    onTestFinished(() => kafka.close());
    await kafka.untilLeading('t');
    expect([await kcatDigest(kafka), (await kafka.configsOf('t'))['cleanup.policy']]).toEqual([digest, 'compact']);
    expect(existsSync(`${broker.directory}/t-0/rewrite-0123456789abcdef.deleted`)).toBe(false);
  });

  test('after restore --local, Kafka serves the whole topic', async () => {
    const store = minio.settings('leave');
    const broker = await startTiered(store);
    await broker.createTopic('t', tiered());
    const end = await writeNumbered(broker, 't', 5000);
    await broker.deleteRecords('t', 150);
    await untilTiered(broker, 't');
    await broker.stop();
    await outputOf(runWithStore(store, broker.directory, 'restore', '--local'));
    const kafka = await startKafka({ directory: broker.directory });
    onTestFinished(() => kafka.close());
    await kafka.untilLeading('t');
    expect(await checkNumbered(kafka, 't')).toEqual([150, end]);
    expect((await kafka.listOffset('t', timeAt(1234))).offset).toBe(1234);
  });
});

describe('HDFS', () => {
  let hdfs: Awaited<ReturnType<typeof startHdfs>>;
  beforeAll(async () => {
    hdfs = await startHdfs();
  });
  afterAll(() => hdfs?.close());

  testStoreContract((place) => hdfs.settings(place), 20);

  describe('through HttpFS', () => {
    let settings: typeof hdfs.settings;
    beforeAll(async () => {
      settings = await hdfs.startHttpFs();
    });
    testStoreContract((place) => settings(place), 20);
    test('rewrites take records out, and a restore brings back the rest', () =>
      rewriteAndRestore(settings('rewrite-httpfs')));
  });

  test('writes and reads go on through a failover of the name nodes, and back', async () => {
    const link = linkTo(hdfs.settings('failover'));
    await link.put('c/0', bodyOf(Buffer.of(0)), signal);
    for (const round of [1, 2]) {
      await hdfs.failOver();
      await link.put(`c/${round}`, bodyOf(Buffer.of(round)), signal);
      expect(await link.get(`c/${round - 1}`, undefined, signal)).toEqual(Buffer.of(round - 1));
    }
  });

  test('rewrites take records out, and a restore brings back the rest', () =>
    rewriteAndRestore(hdfs.settings('rewrite')));

  test("keeps its files from HDFS's other users", async () => {
    await linkTo(hdfs.settings('private')).put('c/a', bodyOf(Buffer.of(1)), signal);
    await expect(linkTo(hdfs.settings('private', 'stranger')).get('c/a', undefined, signal)).rejects.toThrow(
      'Permission denied',
    );
  });

  test('names the user that it rejects', async () => {
    await expect(linkTo(hdfs.settings('p', 'stranger')).put('c/a', bodyOf(Buffer.of(1)), signal)).rejects.toThrow(
      'Permission denied: user=stranger',
    );
  });

  test('Java and kcat read and seek across the tiers, and a restore brings every upload back', () =>
    readAndRestore(hdfs.settings('read'), SIZE.hdfs));
});
