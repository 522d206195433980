// Klamm's own retention on a real clock, with kcat and MinIO. What has gone is judged by searching files and objects.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { GetObjectCommand, ListObjectsV2Command, NoSuchKey, S3Client } from '@aws-sdk/client-s3';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { coalesce } from '../../src/platform/semaphore.ts';
import { KlammProcess } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { BrokerCluster, QUICK_CLUSTER, startCluster } from '../support/cluster.ts';
import { mapFiles, usedBytesOf } from '../support/disk-usage.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { S3_KEYS, startMinio } from '../support/stores.ts';
import { until } from '../support/until.ts';

const BUDGET_BYTES = 16 << 20;
const GRACE_MS = 5000;
/** A loaded machine gets this beyond a deadline. Tests on the virtual clock hold the deadlines to the millisecond. */
const SLACK_MS = 10_000;
const POLLING = { timeoutMs: 90_000, everyMs: 250 };
const BUCKET = 'the bucket';
/** All of a topic's records are uploaded, and leave the disks. */
const REMOTE = { 'remote.storage.enable': true, 'local.retention.bytes': 0 };
const NO_DELAY = { 'file.delete.delay.ms': 0 };

let minio: Awaited<ReturnType<typeof startMinio>>;
let s3: S3Client;
beforeAll(async () => {
  minio = await startMinio();
  const credentials = {
    accessKeyId: S3_KEYS['klamm.remote.access.key.id'],
    secretAccessKey: S3_KEYS['klamm.remote.secret.access.key'],
  };
  s3 = new S3Client({ endpoint: minio.endpoint, region: 'us-east-1', forcePathStyle: true, credentials });
});
afterAll(async () => {
  s3?.destroy();
  await minio?.close();
});

/** Keys and values are written as `<<topic.word>>`, so that one search finds them all. */
function marksIn(bytes: Buffer): string[] {
  const marks: string[] = [];
  for (let at = bytes.indexOf('<<'); at >= 0; at = bytes.indexOf('<<', at + 1)) {
    marks.push(...(/^<<[\w.-]+>>/.exec(bytes.toString('latin1', at, at + 64)) ?? []));
  }
  return marks;
}

class Site {
  readonly cluster: BrokerCluster;
  /** The marks on each running broker and in the bucket, as of the latest search. */
  found = new Map<string, string[]>();
  peakBytes = 0;
  readonly search = coalesce(() => this.#search());
  readonly #prefix: string;
  readonly #objects = new Map<string, string[]>();

  constructor(cluster: BrokerCluster, prefix: string) {
    this.cluster = cluster;
    this.#prefix = prefix;
  }

  get running() {
    return this.cluster.brokers.filter(({ isRunning }) => isRunning);
  }

  get disks() {
    return this.running.map((broker) => `broker ${this.cluster.brokers.indexOf(broker) + 1}`);
  }

  get #addresses() {
    return this.running.map(({ address }) => address).join();
  }

  klamm(...args: string[]) {
    return runKlamm(...args, '--bootstrap-server', this.#addresses);
  }

  kcat(args: string[], inputFile?: string) {
    return outputOf(runCommand(['kcat', '-b', this.#addresses, '-X', 'fetch.wait.max.ms=20', ...args], inputFile));
  }

  async #search() {
    await sleep(POLLING.everyMs);
    const inBucket = await until('a search of the bucket', () => this.#searchBucket());
    const onDisks = this.running.map((broker, at) => {
      this.peakBytes = Math.max(this.peakBytes, usedBytesOf(broker));
      const marks = mapFiles(broker, (path, stats) => (stats.isFile() ? marksIn(readFileSync(path)) : []));
      return [this.disks[at], marks.flat()] as const;
    });
    this.found = new Map([...onDisks, [BUCKET, inBucket]]);
  }

  /** Gives undefined if an object went meanwhile, since its records may be in one that was not listed. */
  async #searchBucket() {
    const [Bucket, marks] = [minio.bucket, [] as string[]];
    const { Contents = [], IsTruncated } = await s3.send(new ListObjectsV2Command({ Bucket, Prefix: this.#prefix }));
    expect(IsTruncated).toBe(false);
    try {
      for (const { Key, ETag } of Contents) {
        if (!this.#objects.has(Key + ETag)) {
          const { Body } = await s3.send(new GetObjectCommand({ Bucket, Key }));
          this.#objects.set(Key + ETag, marksIn(Buffer.from(await Body.transformToByteArray())));
        }
        marks.push(...this.#objects.get(Key + ETag));
      }
    } catch (error) {
      if (error instanceof NoSuchKey) return undefined;
      throw error;
    }
    return marks;
  }

  /** Broker 1 leads it, until that is killed. */
  async createTopic(name: string, settings: Settings) {
    await this.cluster.createTopic(name, { assignment: [this.cluster.brokers.map((_, at) => at + 1)], settings });
    return new Topic(this, name, settings);
  }
}

class Topic {
  readonly name: string;
  readonly #site: Site;
  readonly #settings: Settings;

  constructor(site: Site, name: string, settings: Settings) {
    this.name = name;
    this.#site = site;
    this.#settings = settings;
  }

  /** Where its records belong. */
  get #homes() {
    const disks = 'local.retention.bytes' in this.#settings ? [] : this.#site.disks;
    return 'remote.storage.enable' in this.#settings ? [...disks, BUCKET] : disks;
  }

  mark(word: string) {
    return `<<${this.name}.${word}>>`;
  }

  configure(settings: Settings) {
    return this.#site.cluster.firstRunning.configure(this.name, settings);
  }

  /** Takes records as `key=value key=`, where the second is a tombstone. Gives the times between which they are stamped. */
  async write(records: string, { moreLines = '', flags = [] as string[] } = {}) {
    const [path, fromMs] = [join(this.#site.cluster.brokers[0].scratch, this.name), Date.now()];
    writeFileSync(path, `${records.replace(/\w+/g, (word) => this.mark(word)).replaceAll(' ', '\n')}\n${moreLines}`);
    await this.#site.kcat(['-P', '-t', this.name, '-K=', '-Z', '-X', 'enable.idempotence=true', ...flags], path);
    return { fromMs, toMs: Date.now() };
  }

  /** Gives records as `offset:key=value`. */
  async read(how = ['-C', '-e', '-t']) {
    const output = await this.#site.kcat(['-q', '-f', '%o:%k=%s ', ...how, this.name]);
    return output.replaceAll(`<<${this.name}.`, '').replaceAll('>>', '').trim();
  }

  async placesOf(word: string) {
    await this.#site.search();
    return [...this.#site.found].flatMap(([place, marks]) => (marks.includes(this.mark(word)) ? place : []));
  }

  async untilStored(word: string) {
    const isStored = (places: string[]) => this.#homes.every((home) => places.includes(home));
    await until(`${this.mark(word)} to be stored`, () => this.placesOf(word).then(isStored), {
      ...POLLING,
      everyMs: 0,
    });
  }

  async untilGone(word: string, { fromMs = 0, byMs = Date.now() + POLLING.timeoutMs } = {}) {
    for (;;) {
      const [askedMs, homes, places] = [Date.now(), this.#homes, await this.placesOf(word)];
      const missing = homes.filter((home) => this.#site.found.has(home) && !places.includes(home));
      if (Date.now() < fromMs) expect(missing, `${this.mark(word)} went early`).toEqual([]);
      if (askedMs > byMs + SLACK_MS) expect(places, `${this.mark(word)} is overdue`).toEqual([]);
      if (places.length === 0) return;
    }
  }
}

/** A scenario yields twice: for broker 1 to be killed, and for it to return. A single node returns at once. */
type Scenario = AsyncGenerator<void>;

async function* maximumAge(site: Site, name: string, settings: Settings): Scenario {
  const topic = await site.createTopic(name, settings);
  const { fromMs, toMs } = await topic.write('a=old');
  await topic.untilStored('old');
  yield;
  // The age is chosen only now, so that the record is still there however long the failover took.
  const ageMs = Date.now() - fromMs + 4000;
  await topic.configure({ 'klamm.retention.max.ms': ageMs });
  const gone = topic.untilGone('old', { fromMs: fromMs + ageMs, byMs: toMs + ageMs + GRACE_MS });
  const [young] = await Promise.all([sleep(4000).then(() => topic.write('b=young')), gone]);
  const records = await topic.read();
  if (Date.now() < young.fromMs + ageMs) expect(records).toBe('1:b=young');
  yield;
  await topic.untilGone('old', { byMs: Date.now() + GRACE_MS });
  await topic.untilGone('young', { byMs: Math.max(Date.now(), young.toMs + ageMs) + GRACE_MS });
  expect(await topic.read()).toBe('');
}

async function* budget(site: Site): Scenario {
  const [busy, quiet] = [await site.createTopic('busy', {}), await site.createTopic('quiet', {})];
  await quiet.write('a=kept');
  const moreLines = `x=${'.'.repeat(1021)}\n`.repeat((1.25 * BUDGET_BYTES) / 1024);
  const overfill = async (word: string) => {
    await busy.write(`a=${word}`);
    await busy.untilStored(word);
    await Promise.all([busy.write('a=next', { moreLines, flags: ['-X', 'batch.size=100000'] }), busy.untilGone(word)]);
  };
  await overfill('first');
  await busy.write('a=missed');
  yield;
  await overfill('second');
  yield;
  await busy.untilGone('missed');
  await overfill('third');
  expect(await quiet.read()).toBe('0:a=kept');
  expect(site.peakBytes / BUDGET_BYTES).toBeGreaterThan(0.9);
  expect(site.peakBytes / BUDGET_BYTES).toBeLessThan(1.05);
}

async function* waitingGroup(site: Site, name: string, settings: Settings): Scenario {
  const due = { ...settings, ...NO_DELAY, 'retention.ms': 1, 'segment.ms': 1 };
  const topic = await site.createTopic(name, { ...due, 'klamm.retention.groups': name });
  const unheld = await site.createTopic(`${name}-unheld`, due);
  const consumeOne = () => topic.read(['-c', '1', '-X', 'auto.offset.reset=earliest', '-G', name]);
  for (const record of ['a=first', 'b=second']) await topic.write(record);
  await unheld.write('a=unheld');
  await unheld.untilGone('unheld');
  await topic.untilStored('first');
  yield;
  expect(await consumeOne()).toBe('0:a=first');
  await topic.untilGone('first');
  yield;
  await topic.untilGone('first');
  await topic.untilStored('second');
  expect(await consumeOne()).toBe('1:b=second');
  await topic.untilGone('second');
}

async function* erasure(site: Site, name: string, settings: Settings): Scenario {
  const topic = await site.createTopic(name, settings);
  await topic.write('a=kept customer=address b=kept');
  await topic.write('c=tagged', { flags: ['-H', `owner=${topic.mark('customer')}`] });
  for (const word of ['address', 'tagged']) await topic.untilStored(word);
  const expectErased = async () => {
    const places = await Promise.all(['customer', 'address', 'tagged'].map((word) => topic.placesOf(word)));
    expect(places, name).toEqual([[], [], []]);
  };
  yield;
  const terms = ['--key', topic.mark('customer'), '--header', `owner=${topic.mark('customer')}`];
  const { stdout, stderr } = await site.klamm('erase', '--topic', name, ...terms, '--execute', '--json');
  expect(stdout, stderr).not.toBe('');
  const { id, unreached } = JSON.parse(stdout);
  expect(unreached).toMatchObject(site.cluster.brokers.length > 1 ? [{ broker: 1, cause: 'broker-down' }] : []);
  await expectErased();
  yield;
  await expectErased();
  await outputOf(site.klamm('erase', '--receipt', id));
  await topic.write('customer=later');
  expect(await topic.read()).toBe('0:a=kept 2:b=kept 4:customer=later');
}

async function* tieredCompaction(site: Site, name: string, settings: Settings): Scenario {
  const policy = { 'cleanup.policy': 'compact', 'delete.retention.ms': 0, 'min.cleanable.dirty.ratio': 0 };
  const topic = await site.createTopic(name, { ...settings, ...policy, ...NO_DELAY, 'segment.ms': 1 });
  for (const records of ['a=superseded deleted=value b=kept', 'c=kept']) await topic.write(records);
  await topic.untilStored('superseded');
  yield;
  for (const records of ['a=latest deleted=', 'd=kept']) await topic.write(records);
  for (const word of ['superseded', 'value']) await topic.untilGone(word);
  yield;
  for (const word of ['superseded', 'value', 'deleted']) await topic.untilGone(word);
  expect(await topic.read()).toBe('2:b=kept 3:c=kept 4:a=latest 6:d=kept');
}

/** The cleaner has work all the time, and must not merge the cold key into ever younger segments. */
async function* coldKey(site: Site): Scenario {
  const [segmentMs, retentionMs] = [1000, 8000];
  const policy = { 'cleanup.policy': 'compact,delete', 'min.cleanable.dirty.ratio': 0, ...NO_DELAY };
  const topic = await site.createTopic('cold', { ...policy, 'segment.ms': segmentMs, 'retention.ms': retentionMs });
  await topic.write('missed=value');
  yield;
  const { fromMs, toMs } = await topic.write('cold=value');
  let isOver = false;
  const keepWriting = async () => {
    for (; !isOver; await sleep(300)) await topic.write('hot=value');
  };
  const gone = topic.untilGone('cold', { fromMs: fromMs + retentionMs, byMs: toMs + segmentMs + retentionMs });
  await Promise.all([keepWriting(), gone.finally(() => (isOver = true))]);
  yield;
  await topic.untilGone('missed', { byMs: Date.now() });
}

async function start(brokerCount: number, prefix: string) {
  const settings = {
    ...minio.settings(prefix),
    'remote.log.storage.system.enable': true,
    'remote.log.manager.task.interval.ms': 250,
    // An upload that the kill cuts short is left for this long.
    'klamm.remote.orphan.grace.ms': 2000,
    'log.retention.check.interval.ms': 250,
    'log.cleaner.backoff.ms': 250,
    'log.initial.task.delay.ms': 0,
    'group.initial.rebalance.delay.ms': 0,
    'offsets.topic.num.partitions': 3,
    'klamm.log.dir.max.bytes': BUDGET_BYTES,
    'klamm.log.dir.reserve.bytes': 1 << 20,
  };
  if (brokerCount > 1) return startCluster({ settings: { ...QUICK_CLUSTER, ...settings } });
  const single = new BrokerCluster();
  single.brokers.push(new KlammProcess({ settings }));
  return single.startOrClose();
}

test.concurrent.for([1, 3])('retention keeps its word through a kill, on %i broker(s)', async (count, context) => {
  const prefix = `brokers-${count}`;
  const cluster = await start(count, prefix);
  context.onTestFinished(() => cluster.close());
  const site = new Site(cluster, prefix);
  const scenarios = [
    maximumAge(site, 'aged', {}),
    maximumAge(site, 'aged-compacted', { 'cleanup.policy': 'compact' }),
    maximumAge(site, 'aged-remote', REMOTE),
    budget(site),
    waitingGroup(site, 'held', {}),
    waitingGroup(site, 'held-remote', REMOTE),
    erasure(site, 'erased', {}),
    erasure(site, 'erased-remote', REMOTE),
    erasure(site, 'erased-compacted', { ...REMOTE, 'cleanup.policy': 'compact' }),
    tieredCompaction(site, 'compacted-both', { 'remote.storage.enable': true }),
    tieredCompaction(site, 'compacted-remote', REMOTE),
    coldKey(site),
  ];
  const runPhase = () =>
    Promise.all(scenarios.map((scenario) => scenario.next())).catch((error) => {
      console.error(cluster.output());
      throw error;
    });
  await runPhase();
  // A group's first request creates the offsets topic, which needs all three brokers.
  await site.kcat(['-q', '-e', '-G', 'first', 'quiet']);
  await cluster.untilInSync();
  await cluster.broker(1).kill();
  if (count === 1) await cluster.start();
  for (const { topic } of await cluster.partitions()) await cluster.leaderOf(topic);
  await runPhase();
  await cluster.start();
  await cluster.untilInSync();
  await runPhase();
});
