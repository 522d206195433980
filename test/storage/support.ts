import { Semaphore } from '../../src/platform/semaphore.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { ageReplicas, TimeJumps } from '../../src/testing/time-jumps.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import type { Settings } from '../support/broker-requests.ts';
import { ManualClock, settle } from '../support/manual-clock.ts';
import { type MemoryDisk, systemError } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOfSize } from '../support/wire-batches.ts';

export const MARKER = '/data/.kafka_cleanshutdown';
/** Five of `fill`'s batches make a segment. */
export const SMALL_SEGMENTS = { 'internal.segment.bytes': 1000, 'index.interval.bytes': 0, 'retention.ms': -1 };

/** For a test of records that are acknowledged and not synced. */
export const CACHING = { 'klamm.write.caching': true };

export const fileOf = (baseOffset: number, kind, topic = 't') => pathOf(`/data/${topic}-0`, baseOffset, kind);
export const namesIn = (disk: MemoryDisk, dir: string) => disk.list(dir).map(({ name }) => name);

/** A broker with the topic `t`. */
export async function startWithTopic(topicSettings: Settings = SMALL_SEGMENTS, settings: Settings = {}) {
  const broker = await MemoryBroker.open(testMachine(), settings);
  await broker.createTopic('t', topicSettings);
  return broker;
}

export const startOn = (disk: MemoryDisk, settings: Settings = {}) =>
  MemoryBroker.open(testMachine({ disk, clock: new ManualClock(), seed: 2 }), settings);

/** Gives the disk as the next start finds it. */
export async function stop({ node, machine }: MemoryBroker) {
  await node.close();
  return machine.disk.kill();
}

/** Some of the states that a loss of power could leave now. */
export const afterPowerLosses = (disk: MemoryDisk, count = 30) =>
  Array.from({ length: count }, (_, seed) => disk.losePower(seededRandom(seed)));

/** Appends batches of one record, whose timestamps are 1000 more than their offsets. */
export async function fill(broker: MemoryBroker, count: number, { topic = 't', sizeBytes = 200 } = {}) {
  const endOffset = await broker.endOffset(topic);
  for (let at = 0; at < count; at++) await broker.append(topic, batchOfSize(sizeBytes, 1000 + endOffset + at));
  await settle();
}

/** Fails the operations whose name and path match. */
export function failWhere(disk: MemoryDisk, pattern: RegExp, code = 'EIO') {
  disk.before = (operation, path) => {
    if (pattern.test(`${operation} ${path}`)) throw systemError(code, path);
  };
}

/** Syncs of the matching paths never end. */
export function stallSyncs(disk: MemoryDisk, pattern: RegExp) {
  disk.latency = (path) => (pattern.test(path) ? new Promise(() => {}) : Promise.resolve());
}

export const offsetMarkIn = (disk: MemoryDisk) =>
  `/data/t-0/${namesIn(disk, '/data/t-0').find((name) => name.startsWith('klamm-start'))}`;

export function age(broker: MemoryBroker, byMs: number, tiers?: { catchUp(): Promise<boolean> }): Promise<void> {
  const { config, storage } = broker.node.broker;
  const stored = broker.stored('t');
  const jumps = stored.log.ageing instanceof TimeJumps ? stored.log.ageing : new TimeJumps();
  const replica = { stored, cleaner: config.storage.cleaner, maxAge: storage.maxAge, tiers };
  return ageReplicas([replica], byMs, { jumps, turns: new Semaphore(1) });
}
