// A third coordinator, which counts by key in the topic of share groups, and knows nothing of nodes or clusters.
import { expect, onTestFinished, test } from 'vitest';
import type { FoldedRecord } from '../../src/coordinator/runtime/fold.ts';
import { CoordinatorRuntime, type Shard } from '../../src/coordinator/runtime/runtime.ts';
import type { ShardLog } from '../../src/coordinator/runtime/shard-log.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import type { BrokerContext } from '../../src/server/context.ts';
import { placementOn } from '../../src/server/topic-creation.ts';
import { soon, startRig } from '../replication/rig.ts';
import { CrashingBroker } from '../transactions/crashing-broker.ts';

const TOPIC = '__share_group_state';
const RELOAD_MS = 1000;

class Counters implements Shard {
  readonly log: ShardLog;
  readonly counts = new Map<string, number>();
  readonly #events: string[];

  constructor(log: ShardLog, events: string[]) {
    this.log = log;
    this.#events = events;
  }

  applyRecords(records: FoldedRecord[]) {
    for (const { key, value } of records) this.counts.set(`${key}`, Number(`${value}`));
  }

  onLoaded() {
    this.#events.push('loaded');
  }

  onUnloaded() {
    this.#events.push('unloaded');
  }

  increment(key: string) {
    this.log.append([{ key: Buffer.from(key), value: Buffer.from(`${(this.counts.get(key) ?? 0) + 1}`) }]);
    return this.counts.get(key);
  }
}

function startCounters(broker: BrokerContext, prepare = (_shard: Counters) => {}) {
  const events: string[] = [];
  const parts = { ...broker, layers: () => broker.layers, placement: () => placementOn(broker) };
  const runtime = new CoordinatorRuntime(parts, {
    topic: {
      name: TOPIC,
      partitionCount: 5,
      replicationFactor: 3,
      replicationFactorConfig: 'share.coordinator.state.topic.replication.factor',
      configs: { 'cleanup.policy': 'compact', 'min.insync.replicas': '2' },
      codec: 'none',
      errorWithoutTopic: ErrorCode.COORDINATOR_NOT_AVAILABLE,
    },
    contents: 'counters',
    reloadAfterMs: RELOAD_MS,
    newShard(log) {
      const shard = new Counters(log, events);
      prepare(shard);
      return shard;
    },
  });
  runtime.start();
  const increment = (key: string) => runtime.run(key, (shard) => shard.increment(key));
  return { runtime, events, increment };
}

function onOneNode(body: (broker: CrashingBroker, restart: () => Promise<BrokerContext>) => Promise<void>) {
  const broker = new CrashingBroker({});
  const whenStarted = () => broker.sleep(1).then(() => broker.broker.node.broker);
  const restart = () => {
    broker.crash('kill');
    return whenStarted();
  };
  return broker.run(() => whenStarted().then(() => body(broker, restart)));
}

async function onThreeNodes() {
  const { rig, one, two, three } = await startRig();
  await rig.createTopic(TOPIC, { 'min.insync.replicas': 2 });
  const [first, second] = [one, two].map(({ broker }) => startCounters(broker));
  onTestFinished(async () => void (await Promise.all([first.runtime.close(), second.runtime.close()])));
  return { rig, one, two, three, first, second };
}

test('creates its topic, has no shard for an empty partition, and loads the others unasked after a kill', () =>
  onOneNode(async (broker, restart) => {
    const before = startCounters(broker.broker.node.broker);
    await expect(before.increment('a')).rejects.toMatchObject({ errorCode: ErrorCode.COORDINATOR_NOT_AVAILABLE });
    await before.runtime.topic.ensure();
    await before.runtime.loadAll();
    expect([before.runtime.shards, before.runtime.isComplete]).toEqual([[], true]);
    expect([await before.increment('a'), await before.increment('a')]).toEqual([1, 2]);

    const after = startCounters(await restart());
    await broker.sleep(RELOAD_MS);
    expect(after.runtime.shards.map(({ counts }) => [...counts])).toEqual([[['a', 2]]]);
    await broker.deleteTopic(TOPIC);
    expect(after.events).toEqual(['loaded', 'unloaded']);
  }));

test('keeps a shard out of service until it can be loaded, and says so once', () =>
  onOneNode(async (broker, restart) => {
    const before = startCounters(broker.broker.node.broker);
    await before.runtime.topic.ensure();
    await before.increment('a');

    let isBroken = true;
    const after = startCounters(await restart(), (shard) => {
      if (isBroken) shard.onLoaded = () => Promise.reject(new Error('it is broken'));
    });
    await broker.sleep(5 * RELOAD_MS);
    await expect(after.increment('a')).rejects.toMatchObject({ errorCode: ErrorCode.COORDINATOR_NOT_AVAILABLE });
    expect(after.runtime.isComplete).toBe(false);
    expect(broker.broker.complaints.filter((line) => /counters .* out of service/.test(line))).toHaveLength(1);
    isBroken = false;
    await broker.sleep(2 * RELOAD_MS);
    expect([after.runtime.isComplete, await after.increment('a')]).toEqual([true, 2]);
  }));

test('moves a shard with the lead, and takes no write from the shard of an earlier term', async () => {
  const { rig, first, second } = await onThreeNodes();
  expect(await first.increment('a')).toBe(1);
  await expect(second.increment('a')).rejects.toMatchObject({ errorCode: ErrorCode.NOT_COORDINATOR });
  const earlier = first.runtime.shardFor('a');

  await rig.change(TOPIC, { leader: 2 });
  expect(first.events).toEqual(['loaded', 'unloaded']);
  expect(await second.increment('a')).toBe(2);
  await rig.change(TOPIC, { leader: 1 });
  expect(await first.increment('a')).toBe(3);
  expect(() => earlier.increment('a')).toThrow('no longer coordinates');
});

test('neither acknowledges nor shows a change that is not committed', async () => {
  const { rig, one, two, three, first, second } = await onThreeNodes();
  await first.increment('a');
  rig.cutOff(two, three);
  const requests = Promise.allSettled([first.increment('a'), first.runtime.run('a', ({ counts }) => counts.get('a'))]);
  await soon('the record', () => one.log(TOPIC).logEndOffset === 2);
  await rig.change(TOPIC, { leader: 2 });
  rig.reconnect(two, three);
  const rejected = { reason: { errorCode: ErrorCode.NOT_COORDINATOR } };
  expect(await requests).toMatchObject([rejected, rejected]);
  expect(await second.increment('a')).toBe(2);
});
