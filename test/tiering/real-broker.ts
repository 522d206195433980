// A broker's process with a real store, and a look into that store.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { scrape } from '../support/metrics.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { linkTo, signal } from './store-contract.ts';

// With keys given the SDK never looks for a metadata service, and this makes sure of it.
process.env.AWS_EC2_METADATA_DISABLED = 'true';

export const PATIENT = { timeoutMs: 280_000, everyMs: 100 };
export const BRISK = {
  'remote.log.storage.system.enable': true,
  'remote.log.manager.task.interval.ms': 50,
  'remote.log.manager.task.retry.backoff.max.ms': 1000,
  'klamm.remote.orphan.grace.ms': 500,
  'log.retention.check.interval.ms': 50,
  'log.initial.task.delay.ms': 0,
  'log.segment.delete.delay.ms': 0,
};

export const tiered = (segmentBytes = 1 << 20, localBytes = 1) => ({
  'remote.storage.enable': true,
  'segment.bytes': segmentBytes,
  'local.retention.bytes': localBytes,
});

export async function startTiered(store: Settings, directory?: string) {
  const broker = await startKlamm({ settings: { ...BRISK, ...store }, directory });
  onTestFinished(() => broker.close());
  return broker;
}

/** Runs a command that takes the broker's configs. */
export function runWithStore(store: Settings, directory: string, ...args: string[]) {
  const settings = { 'remote.log.storage.system.enable': true, 'log.dirs': directory, ...store };
  return runKlamm(...args, ...Object.entries(settings).flatMap((pair) => ['--override', pair.join('=')]));
}

export function localLog({ directory }: BrokerProcess, topic: string) {
  const dir = join(directory, `${topic}-0`);
  const names = readdirSync(dir).filter((name) => name.endsWith('.log'));
  const sizes = names.map((name) => statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0);
  return { bases: names.map((name) => Number.parseInt(name, 10)), sizeBytes: sizes.reduce((sum, each) => sum + each) };
}

export async function remoteMetric(broker: BrokerProcess, topic: string, name: string) {
  return (await scrape(broker))[`kafka_server_brokertopicmetrics_remote${name}{topic="${topic}"}`];
}

/** Until all closed segments are uploaded, and the disk holds no more than `localBytes`. */
export async function untilTiered(broker: BrokerProcess, topic: string, localBytes = 1 << 20) {
  const isDone = async () =>
    localLog(broker, topic).sizeBytes <= localBytes && (await remoteMetric(broker, topic, 'copylagsegments')) === 0;
  await until(`${topic} to be tiered`, isDone, PATIENT);
}

/** What `klamm explain` says of the bucket's old versions. */
export async function explainedVersions(broker: BrokerProcess, ...topic: string[]) {
  const output = await outputOf(runKlamm('explain', ...topic, '--json', '--bootstrap-server', broker.address));
  return JSON.parse(output).sideCopies.listed.filter(({ kind }) => kind === 'old-versions');
}

/** The result lists the keys of all objects. */
export function storeLister(store: Settings) {
  const link = linkTo(store);
  return async function keysIn(dir = ''): Promise<string[]> {
    const { objects, dirs } = await link.list(dir, signal);
    const inner = await Promise.all(dirs.map((name) => keysIn(`${dir}${name}/`)));
    return [...objects.map(({ name }) => dir + name), ...inner.flat()].sort();
  };
}
