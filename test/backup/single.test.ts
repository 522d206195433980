import { expect, it } from 'vitest';
import { renderMetrics } from '../../src/metrics/families.ts';
import { writeFile } from '../../src/platform/disk/files.ts';
import { ReachBackups } from '../../src/protocol/backup-messages.ts';
import { ForgetErasure } from '../../src/protocol/erasure-messages.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { order, SECRET, wantedOf } from '../erasure/support.ts';
import { GroupRequests } from '../groups/requests.ts';
import { TIERED, type VirtualBroker, type VirtualWorld, withBrokers } from '../max-age/virtual-brokers.ts';
import { EARLIEST, ShareGroupRequests, ShareReader } from '../share/requests.ts';
import { legacyMessage, legacyWrapper } from '../support/legacy-messages.ts';
import { taggedBatch } from '../support/purging.ts';
import { batchOf, fetchAllBatches, readShorthand } from '../support/wire-batches.ts';
import { PROTOCOLS, readCommitted, stableOffset, TransactionalProducer } from '../transactions/producer.ts';
import { backUp, keysIn, restored, restoreOnto, spareBroker, startProcess, survey, URL } from './commands.ts';

const settings = {
  'offsets.topic.num.partitions': 2,
  'transaction.state.log.num.partitions': 2,
  'share.coordinator.state.topic.num.partitions': 1,
  'group.initial.rebalance.delay.ms': 0,
  'log.initial.task.delay.ms': 0,
  'log.retention.check.interval.ms': 100,
  'log.cleaner.backoff.ms': 100,
};
const SMALL = { 'internal.segment.bytes': 300 };
const COMPACTED = { ...SMALL, 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0, 'delete.retention.ms': 0 };

const write = (world: VirtualWorld, broker: VirtualBroker, shorthand: string, topic = 't') =>
  broker.append(topic, batchOf(shorthand, world.nowMs));
const compact = ({ broker }: VirtualBroker, topic = 't') =>
  Promise.all(broker.storage.logs.filter((each) => each.topic === topic).map((each) => broker.storage.compact(each)));
/** Gives a time that lies after all that has happened, and before all that follows. */
async function moment(world: VirtualWorld) {
  await world.clock.sleep(50);
  const timeMs = world.nowMs;
  await world.clock.sleep(50);
  return timeMs;
}
const latestOf = (shorthand: string) =>
  Object.fromEntries(shorthand.split(' ').map((word) => word.slice(word.indexOf(':') + 1).split('=')));

it('restores batches byte for byte, with the start, the configs, producers and groups without their members', () =>
  withBrokers({ settings: { ...settings, 'log.retention.ms': -1 }, topic: SMALL }, async (world, broker) => {
    const retried = batchOf('i=1', 1000, { producerId: 7, producerEpoch: 0, baseSequence: 0 });
    for (let count = 0; count < 8; count++) await broker.append('t', batchOf('a=1 b=2', 1000, { codec: 'gzip' }));
    await broker.append('t', retried);
    await broker.deleteRecords('t', 3);
    await broker.createTopic('empty', {}, 2);
    const [classic, modern] = [await new GroupRequests(broker, 'g').ready(), new GroupRequests(broker, 'h')];
    await classic.commit('t', 9, { by: await classic.lead() });
    await modern.commit('t', 1000);
    await modern.enter('m', ['t']);
    expect(await backUp(world)).toMatchObject({ topicCount: 2, partitionCount: 3, warnings: [] });

    const copy = await restored(world, {}, { 'log.dirs': '/data' });
    expect(await fetchAllBatches(copy, 't')).toEqual(await fetchAllBatches(broker, 't'));
    expect([await copy.startOffset('t'), await copy.endOffset('empty', 1)]).toEqual([3, 0]);
    expect(await copy.append('t', retried)).toBe(16);
    expect(await write(world, copy, 'n=1')).toBe(17);
    // The old broker's file had this, and the new one's default would delete every record.
    expect(await copy.configsOf('t')).toMatchObject({ 'retention.ms': '-1' });
    expect(copy.log.config.isDeletionHeld).toBe(true);
    expect(await new GroupRequests(copy, 'g').offsets()).toEqual({ 't-0': 9 });
    expect(await new GroupRequests(copy, 'h').offsets()).toEqual({ 't-0': 17 });
    expect(await new GroupRequests(copy, 'g').describe()).toMatchObject({ groupState: 'Empty' });
    expect(await new GroupRequests(copy, 'h').describeConsumers()).toMatchObject({ errorCode: 0, members: [] });
    expect(copy.broker.clusterId).not.toBe(broker.broker.clusterId);
    await expect(restoreOnto(world, copy)).rejects.toThrow(/holds .*, and a restore needs an empty broker/);
  }));

it('sends only what is new, builds anew on a damaged backup, and keeps what --keep says', () =>
  withBrokers({ settings }, async (world, broker) => {
    await write(world, broker, `a=${'x'.repeat(5000)}`);
    const first = await backUp(world);
    expect((await backUp(world)).sentBytes).toBe(0);
    await write(world, broker, 'b=1');
    expect((await backUp(world)).sentBytes).toBe(batchOf('b=1').length);

    const [key] = keysIn(world, 'data/1-');
    world.objects.objects.get(key).bytes[100] ^= 1;
    expect((await survey(world, { verifies: false })).flatMap(({ faults }) => faults)).toEqual([]);
    const fault = `${URL}/${key} does not match its checksum.`;
    expect((await survey(world)).map(({ faults }) => faults)).toEqual([[fault], [fault], [fault]]);
    const spare = spareBroker(world);
    await expect(restoreOnto(world, spare)).rejects.toThrow(fault);
    await expect(spare.start()).rejects.toThrow('holds a restore that has not finished');
    world.objects.objects.delete(key);
    await expect(restoreOnto(world, spare, { isDryRun: true })).rejects.toThrow(`${key} is missing`);

    const healed = await backUp(world, { keep: 1 });
    expect(healed.warnings).toEqual([expect.stringContaining('is missing. Its partition is copied anew')]);
    expect(healed.removedIds).toEqual([first.id, expect.any(String), expect.any(String)]);
    expect(keysIn(world, 'data/')).toHaveLength(1);
    expect(await readShorthand(await restored(world), 't')).toBe(await readShorthand(broker, 't'));
    world.objects.objects.get(keysIn(world, 'manifests/')[0]).bytes[60] ^= 1;
    await expect(restored(world)).rejects.toThrow(`manifests/${healed.id} does not match its checksum`);
  }));

it('loses no key while the topic is written, compacted and trimmed, and keeps to its rate', () =>
  withBrokers({ settings, topic: { ...COMPACTED, 'internal.segment.bytes': 5000 } }, async (world, broker) => {
    await broker.createTopic('short', { ...SMALL, 'retention.ms': 300 });
    let [round, isOver] = [0, false];
    const writeRound = async () => {
      for (let key = 0; key < 30; key++) await write(world, broker, `k${key}=${`${round}`.padStart(1000, '0')}`);
      await write(world, broker, `s=${round++}`, 'short');
    };
    await writeRound();
    await write(world, broker, 'gone=1');
    await backUp(world);
    // The cleaner removes this tombstone between two backups.
    await write(world, broker, 'gone');
    await writeRound();
    await compact(broker);
    await compact(broker);
    await writeRound();
    const startOffset = await broker.startOffset('short');
    const writing = (async () => {
      while (!isOver) await writeRound().then(() => world.clock.sleep(300));
    })();
    const beganMs = world.nowMs;
    const { sizeBytes } = await backUp(world, { bytesPerSecond: 16_000 });
    expect(world.nowMs - beganMs).toBeGreaterThan((0.5 * sizeBytes) / 16);
    isOver = true;
    await writing;
    const copy = await restored(world);
    const latest = latestOf(await readShorthand(copy, 't'));
    expect(Object.keys(latest)).toHaveLength(30);
    for (const value of Object.values(latest)) expect(Number(value)).toBeGreaterThanOrEqual(2);
    expect(await copy.startOffset('short')).toBeLessThanOrEqual(startOffset + 1);
    expect(await readShorthand(copy, 'short')).toContain('s=2');
    // The holds have ended.
    await world.when('retention', async () => (await broker.startOffset('short')) === round);
  }));

it('takes another cut if a compaction on request comes between', () =>
  withBrokers({ settings, topic: { ...COMPACTED, 'min.cleanable.dirty.ratio': 1 } }, async (world, broker) => {
    await write(world, broker, 'a=1 b=1');
    let isDone = false;
    const before = async (request: string) => {
      if (isDone || request !== 'Fetch t') return;
      isDone = true;
      await write(world, broker, 'a=2');
      await compact(broker);
    };
    await backUp(world, { before });
    expect(await readShorthand(await restored(world), 't')).toBe('1:b=1 2:a=2');
  }));

it('has the remote records of a tiered topic, which outlast the remote tier', () => {
  const topic = { ...SMALL, 'remote.storage.enable': true, 'local.retention.ms': 1 };
  const tiered = { ...settings, ...TIERED, 'remote.log.manager.task.interval.ms': 100 };
  return withBrokers({ settings: tiered, topic }, async (world, broker) => {
    for (let count = 0; count < 20; count++) await write(world, broker, `a=${count}`);
    await world.when('uploads', () => broker.log.localLogStartOffset > 10);
    const all = await readShorthand(broker, 't');
    await backUp(world);
    await broker.deleteTopic('t');
    const isRemote = (key: string) => !key.startsWith('backup.') && key.endsWith('.log');
    await world.when('the deletion', () => ![...world.objects.objects.keys()].some(isRemote));
    const plain = await restored(world);
    expect(await readShorthand(plain, 't')).toBe(all);
    expect(await plain.configsOf('t')).toMatchObject({ 'remote.storage.enable': 'false' });
    const again = await restored(world, {}, tiered);
    await world.when('new uploads', () => [...world.objects.objects.keys()].some(isRemote));
    expect(await readShorthand(again, 't')).toBe(all);
  });
});

it.each(PROTOCOLS)('keeps transactions whole at the cut and at any moment, in the %s protocol', (protocol) =>
  withBrokers({ settings, partitionCount: 2 }, async (world, broker) => {
    const producer = await TransactionalProducer.start(broker, 'x', protocol);
    const group = await new GroupRequests(broker, 'g').ready();
    const send = (value: string, partition: number, timestamp = world.nowMs) =>
      producer.write('t', `k=${value}`, { partition, timestamp });
    const moments: [timeMs: number, first: string, second: string, offset: number | undefined][] = [];
    await send('a', 0);
    moments.push([await moment(world), '', '', undefined]);
    // A client's clock that is ahead must not tear its transaction.
    await send('a', 1, world.nowMs + 60_000);
    await producer.end('commit');
    await group.commit('t', 2);
    moments.push([await moment(world), '0:k=a', '0:k=a', 2]);
    await send('b', 0);
    await producer.end('abort');
    await send('c', 0);
    await send('c', 1, 1000);
    moments.push([await moment(world), '0:k=a', '0:k=a', 2]);
    await producer.end('commit');
    await group.commit('t', 6);
    await send('d', 0);
    const { cutMs } = await backUp(world);
    moments.push([cutMs, '0:k=a 4:k=c', '0:k=a 2:k=c', 6]);
    await expect(restored(world, { toTimeMs: cutMs + 1 })).rejects.toThrow('before that time');

    for (const [toTimeMs, first, second, offset] of moments) {
      const copy = await restored(world, { toTimeMs });
      expect([await readCommitted(copy, 't', 0), await readCommitted(copy, 't', 1)]).toEqual([first, second]);
      expect(await stableOffset(copy, 't')).toBe(await copy.endOffset('t'));
      expect((await new GroupRequests(copy, 'g').offsets())['t-0']).toBe(offset);
      expect((await producer.copy(copy).end('commit')).errorCode).not.toBe(ErrorCode.NONE);
      const next = await TransactionalProducer.start(copy, 'x', protocol);
      await next.write('t', 'k=next');
      await next.end('commit');
      await world.when('the marker', async () => (await readCommitted(copy, 't')).endsWith('k=next'));
      expect((await readCommitted(copy, 't')).replace(/ ?\d+:k=next/, '')).toBe(first);
    }
  }),
);

it('finishes a commit of whose markers the cut has only some', () =>
  withBrokers({ settings, partitionCount: 2 }, async (world, broker) => {
    const producer = await TransactionalProducer.start(broker, 'x', 'bumping');
    for (const partition of [0, 1]) await producer.write('t', 'k=a', { partition, timestamp: world.nowMs });
    const resume = broker.partition.leaderState.pauseHighWatermark();
    const ending = producer.end('commit');
    const toTimeMs = await moment(world);
    await backUp(world);
    resume();
    await ending;
    for (const copy of [await restored(world), await restored(world, { toTimeMs })])
      expect([await readCommitted(copy, 't', 0), await readCommitted(copy, 't', 1)]).toEqual(['0:k=a', '0:k=a']);
  }));

it('goes back to before a deletion of records and of a topic, and picks topics', () =>
  withBrokers({ settings }, async (world, broker) => {
    await broker.createTopic('u');
    await write(world, broker, 'a=1 b=1');
    await write(world, broker, 'u=1', 'u');
    await backUp(world);
    await write(world, broker, 'c=1');
    const toTimeMs = await moment(world);
    await write(world, broker, 'bad=1');
    await broker.deleteRecords('t', 2);
    await broker.deleteTopic('u');
    await broker.createTopic('u');
    await write(world, broker, 'bad=1', 'u');
    await backUp(world);

    const spare = spareBroker(world);
    const plan = await restoreOnto(world, spare, { toTimeMs, isDryRun: true });
    expect(spare.disk.stat('/data')).toBeUndefined();
    const copy = await restored(world, { toTimeMs });
    expect(copy.report.partitions).toEqual(plan.partitions);
    expect([await readShorthand(copy, 't'), await readShorthand(copy, 'u')]).toEqual(['0:a=1 1:b=1 2:c=1', '0:u=1']);
    expect(copy.report.losses).toEqual([expect.stringMatching(/^u was deleted before backup 2-/)]);
    expect([...(await restored(world, { topics: ['u'] })).broker.controller.image.topics.keys()]).toEqual(['u']);
    await expect(restored(world, { topics: ['v'] })).rejects.toThrow('has no topic v. It has t and u.');
  }));

it('reports the keys and the groups whose state at the moment compaction has taken', () =>
  withBrokers({ settings, topic: { ...COMPACTED, 'min.cleanable.dirty.ratio': 1 } }, async (world, broker) => {
    const [old, young] = [await new GroupRequests(broker, 'old').ready(), new GroupRequests(broker, 'young')];
    await write(world, broker, 'same=1');
    await old.commit('t', 1);
    await backUp(world);
    await write(world, broker, 'changed=1');
    for (const group of [old, young]) await group.commit('t', 2);
    const toTimeMs = await moment(world);
    await write(world, broker, 'changed=2');
    for (const group of [old, young]) await group.commit('t', 3);
    await compact(broker);
    await compact(broker, '__consumer_offsets');
    await backUp(world);

    const copy = await restored(world, { toTimeMs });
    expect(await readShorthand(copy, 't')).toBe('0:same=1');
    expect(copy.report.rewritten).toEqual([{ topic: 't', partition: 0, keys: ['changed'] }]);
    expect(await new GroupRequests(copy, 'old').offsets()).toEqual({ 't-0': 1 });
    expect(copy.report.losses.join('\n')).toMatch(/"old" are where they were at/);
    expect(copy.report.losses.join('\n')).toMatch(/any offsets that "young" had then/);
  }));

it('has what a share group had acknowledged, at the cut and at a moment', () =>
  withBrokers({ settings }, async (world, broker) => {
    const topicId = broker.broker.controller.image.topics.get('t').id;
    const join = async (via: VirtualBroker, memberId: string) => {
      const group = await new ShareGroupRequests(via, 's').ready();
      await group.untilAssigned(memberId, ['t']);
      return new ShareReader(via, 's', memberId, topicId);
    };
    await new ShareGroupRequests(broker, 's').configure(EARLIEST);
    await write(world, broker, 'a=0 a=1 a=2 a=3');
    const reader = await join(broker, 'm');
    await reader.next();
    await reader.acknowledge('accept 0, accept 2');
    const toTimeMs = await moment(world);
    await reader.acknowledge('accept 1');
    await backUp(world);
    expect(await (await join(await restored(world), 'n')).next()).toMatch(/^3#\d$/);
    const copy = await restored(world, { toTimeMs });
    expect((await new ShareGroupRequests(copy, 's').describeShares()).members).toEqual([]);
    expect(await (await join(copy, 'n')).next()).toMatch(/^1#\d 3#\d$/);
  }));

it("writes no erased record to the restored disk, once the order has reached the broker's own store", () =>
  withBrokers({ settings: { ...settings, 'klamm.backup.url': URL }, topic: COMPACTED }, async (world, broker) => {
    await write(world, broker, `${SECRET}=1 a=1 tagged=earlier`);
    await broker.append('t', taggedBatch('tagged=later', { customer: '17' }, world.nowMs));
    const first = await backUp(world);
    const id = await order(broker, wantedOf({ keys: [SECRET], headers: { customer: '17' } }));
    expect((await broker.send(ReachBackups, 0, { id })).places).toMatchObject([{ url: URL, isReached: true }]);
    await world.when('the erasure', async () => (await broker.send(ForgetErasure, 0, { id })).errorCode === 0);
    await write(world, broker, `${SECRET}=after`);
    await backUp(world);

    const copy = await restored(world, { backupId: first.id });
    expect(await readShorthand(copy, 't')).toBe('1:a=1');
    expect(copy.contents()).not.toMatch(/customer|earlier|later/);
    expect(copy.report.notes).toContain('Left out by orders to erase: 2 records.');
    expect(await readShorthand(await restored(world), 't')).toBe(`1:a=1 4:${SECRET}=after`);
    // Once the older backup is gone, so are the bytes.
    await backUp(world, { keep: 1 });
    expect(world.storeContents()).not.toMatch(/earlier|later/);
  }));

it('tells that an order has reached a store that the broker cannot, only once a backup has gone there', () =>
  withBrokers({ settings }, async (world, broker) => {
    await write(world, broker, `${SECRET}=1 a=1`);
    const first = await backUp(world);
    const id = await order(broker);
    expect((await broker.send(ReachBackups, 0, { id })).places).toMatchObject([{ url: URL, isReached: false }]);
    await backUp(world);
    expect((await broker.send(ReachBackups, 0, { id })).places).toMatchObject([{ isReached: true }]);
    expect(await readShorthand(await restored(world, { backupId: first.id }), 't')).toBe('1:a=1');
    world.objects.objects.delete(keysIn(world, 'erasures/')[0]);
    await expect(restored(world)).rejects.toThrow(`erasures/${id} is missing`);
    const { report } = await restored(world, { skippedOrderIds: [id] });
    expect(report.losses).toEqual([expect.stringContaining('may be back')]);
    await backUp(world);
    await expect(restored(world, { skippedOrderIds: [id] })).rejects.toThrow('is whole in the store');
    world.objects.objects.get(keysIn(world, 'erasures/')[0]).bytes[50] ^= 1;
    await expect(restored(world)).rejects.toThrow(`--skip-erasure ${id}`);
    await backUp(world, { isFull: true });
    expect(await readShorthand(await restored(world, { backupId: first.id }), 't')).toBe('1:a=1');
  }));

it('leaves out what has passed a maximum age that was set after the backup', () =>
  withBrokers({ settings: { ...settings, 'klamm.backup.url': URL } }, async (world, broker) => {
    await broker.append('t', batchOf('future=1', world.nowMs + 600_000));
    await backUp(world);
    await world.clock.sleep(8000);
    await broker.append('t', batchOf('backfill=1 young=1', [world.nowMs - 9000, world.nowMs]));
    await backUp(world);
    await broker.configure('t', { 'klamm.retention.max.ms': 6000 });
    await world.clock.sleep(2000);
    const copy = await restored(world);
    expect(await copy.served()).toBe('2:young=1');
    expect(copy.contents()).not.toMatch(/future|backfill/);
    expect(copy.log.config.maxAgeMs).toBe(6000);
  }));

it('takes backups by itself, at the same pace after a restart, and shows their age', () => {
  const own = { 'klamm.backup.url': URL, 'klamm.backup.interval.ms': 10_000, 'klamm.backup.keep': 2 };
  return withBrokers({ settings: { ...settings, ...own } }, async (world, broker) => {
    const metric = async (name: string) => {
      let text = '';
      for await (const piece of renderMetrics(broker.broker)) text += piece;
      return Number(
        text
          .split('\n')
          .find((line) => line.startsWith(`${name}{url="${URL}"}`))
          ?.split(' ')[1],
      );
    };
    await write(world, broker, 'a=1');
    await world.clock.sleep(15_000);
    await broker.stop();
    await broker.start();
    await world.clock.sleep(12_000);
    const [second, third, ...more] = await survey(world);
    expect([second.id[0], third.id[0], more]).toEqual(['2', '3', []]);
    expect(third.cutMs - second.cutMs).toBeGreaterThanOrEqual(10_000);
    expect(await metric('klamm_backup_age_seconds')).toBeLessThan(10);
    expect(await readShorthand(await restored(world), 't')).toBe('0:a=1');
    world.objects.isAway = true;
    await world.clock.sleep(20_000);
    expect(await metric('klamm_backup_age_seconds')).toBeGreaterThan(20);
    expect(await metric('klamm_backup_failures_total')).toBeGreaterThan(0);
    world.objects.isAway = false;
    await world.when('a backup', async () => (await metric('klamm_backup_age_seconds')) < 5, { everyMs: 1000 });
  });
});

it('carries on where a killed backup was, and rejects a second one meanwhile', () =>
  withBrokers({ settings }, async (world, broker) => {
    for (let count = 0; count < 60; count++) await write(world, broker, `a=${'x'.repeat(8000)}`);
    const process = startProcess(world);
    backUp(world, { process, bytesPerSecond: 20_000 }).catch(() => {});
    await world.clock.sleep(1000);
    await expect(backUp(world)).rejects.toThrow(`Another backup to ${URL} is under way`);
    await world.clock.sleep(5000);
    process.kill();
    await expect(restored(world)).rejects.toThrow('only a backup that was not finished');
    const { sentBytes, sizeBytes } = await backUp(world);
    expect(sentBytes).toBeLessThan(0.6 * sizeBytes);
    expect(await fetchAllBatches(await restored(world), 't')).toEqual(await fetchAllBatches(broker, 't'));
  }));

it('has messages of the old formats as they lie, and spreads the logs over several directories', () =>
  withBrokers({ settings, topic: { 'retention.ms': -1, ...SMALL } }, async (world, broker) => {
    await broker.createTopic('u');
    await write(world, broker, 'u=1', 'u');
    await broker.stop();
    const recordAt = (offset: number) => ({ offset, key: 'k', value: 'v'.repeat(100), timestamp: 1000 });
    const wrapped = [1, 3, 5].map((offset) => legacyWrapper(1, 'gzip', [recordAt(offset), recordAt(offset + 1)]));
    writeFile(broker.disk, pathOf('/data/t-0', 0, '.log'), Buffer.concat([legacyMessage(0, recordAt(0)), ...wrapped]));
    broker.disk.remove('/data/.kafka_cleanshutdown');
    await broker.start();
    await broker.deleteRecords('t', 2);
    await backUp(world);
    const copy = await restored(world, {}, { 'log.dirs': '/data,/more' });
    expect(await readShorthand(copy, 't')).toMatch(/^2:k.* 6:k=v+$/);
    expect(await fetchAllBatches(copy, 't')).toEqual(wrapped);
    expect([await readShorthand(copy, 'u'), !!copy.disk.stat('/more/u-0')]).toEqual(['0:u=1', true]);
  }));

it('builds on no backup whose offsets the log has since given to other records', () =>
  withBrokers({ settings, topic: { 'klamm.write.caching': true } }, async (world, broker) => {
    await write(world, broker, 'a=lost');
    await backUp(world);
    broker.kill();
    writeFile(broker.disk, pathOf('/data/t-0', 0, '.log'), '');
    await broker.start();
    for (const shorthand of ['a=kept', 'b=1']) await write(world, broker, shorthand);
    await backUp(world);
    expect(await readShorthand(await restored(world), 't')).toBe('0:a=kept 1:b=1');
  }));

it('has nothing of a batch from after the moment in which the log starts', () =>
  withBrokers({ settings }, async (world, broker) => {
    const toTimeMs = await moment(world);
    await write(world, broker, 'a=1 b=1 c=1');
    await broker.deleteRecords('t', 1);
    await backUp(world);
    const copy = await restored(world, { toTimeMs });
    expect([await copy.startOffset('t'), await copy.endOffset('t')]).toEqual([1, 1]);
    expect(copy.report.losses).toEqual([expect.stringContaining('no backup has those')]);
  }));
