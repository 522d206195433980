import { describe, expect, test } from 'vitest';
import { readFile, writeFile } from '../../src/platform/disk/files.ts';
import { afterPowerLosses, namesIn, startOn, startWithTopic, stop } from '../storage/support.ts';
import { seededRandom } from '../support/random.ts';
import { Rig } from '../tiering/rig.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';

const CONFIGS = { 'transaction.state.log.num.partitions': 1, 'log.cleaner.backoff.ms': 100 };

/** Three producers whose transactions overlap and cross segments. Some keys are written more than once. */
async function written() {
  const random = seededRandom(3);
  const broker = await startWithTopic({ 'internal.segment.bytes': 1200, 'retention.ms': -1 }, CONFIGS);
  const producers = [];
  for (const id of ['a', 'b', 'c']) producers.push(await TransactionalProducer.start(broker, id, 'bumping'));
  const open = new Set<TransactionalProducer>();
  for (let step = 0; step < 50; step++) {
    const producer = random.pick(producers);
    if (open.has(producer) && random.chance(0.55)) {
      await producer.end(random.pick(['commit', 'abort']));
      open.delete(producer);
    } else {
      await producer.write('t', `k${step % 12}=${step}`);
      open.add(producer);
    }
  }
  for (const producer of open) await producer.end('abort');
  const committed = await readCommitted(broker, 't');
  const disk = await stop(broker);
  const names = namesIn(disk, '/data/t-0').filter((name) => name.endsWith('.txnindex'));
  const files = names.map((name) => ({ path: `/data/t-0/${name}`, bytes: readFile(disk, `/data/t-0/${name}`) }));
  expect(files.length).toBeGreaterThan(2);
  return { committed, files, copy: () => afterPowerLosses(disk, 1)[0] };
}

test('a sound index of aborted transactions is left as it is', async () => {
  const { committed, files, copy } = await written();
  const broker = await startOn(copy(), CONFIGS);
  expect(await readCommitted(broker, 't', 0, 1)).toBe(committed);
  expect(broker.complaints).toEqual([]);
  for (const { path, bytes } of files) expect(readFile(broker.machine.disk, path)).toEqual(bytes);
});

describe('a wrong index of aborted transactions', () => {
  test('neither shows an aborted record nor hides a committed one', async () => {
    const { committed, files, copy } = await written();
    const random = seededRandom(1);
    for (const { path, bytes } of files) {
      // The low byte of each field of each entry, lowered or raised.
      const lowBytes = [...bytes.keys()].filter((at) => [9, 17, 25, 33].includes(at % 34));
      const altered = lowBytes.map((at) =>
        Buffer.from(bytes).fill(random.pick([0, bytes[at] ^ 1, bytes[at] + 9]), at, at + 1),
      );
      for (const wrong of [undefined, bytes.subarray(0, -34), bytes.subarray(0, -3), Buffer.alloc(68), ...altered]) {
        const disk = copy();
        if (wrong) writeFile(disk, path, wrong);
        else disk.remove(path);
        const seen = await readCommitted(await startOn(disk, CONFIGS), 't', 0, random.pick([1, 1 << 20]));
        expect(seen, `${path} as ${wrong?.toString('hex')}`).toBe(committed);
      }
    }
  });

  test('is made anew by a start that replays its segment, as after healing', async () => {
    const { files, copy } = await written();
    const disk = copy();
    for (const name of namesIn(disk, '/data/t-0'))
      if (/\.(txnindex|snapshot)$/.test(name)) disk.remove(`/data/t-0/${name}`);
    await startOn(disk, CONFIGS);
    for (const { path, bytes } of files.slice(0, -1)) expect(readFile(disk, path), path).toEqual(bytes);
  });

  test('does not reach the remote store', async () => {
    const rig = await Rig.withTopic({ 'internal.segment.bytes': 100 });
    rig.hang();
    const producer = await TransactionalProducer.start(rig.broker, 'a', 'bumping');
    for (const outcome of ['abort', 'commit'] as const) {
      await producer.write('t', `${outcome}=1`, { timestamp: rig.clock.wallMs() });
      await producer.end(outcome);
    }
    const disk = await rig.stop();
    rig.gate = undefined;
    const [name] = namesIn(disk, '/data/t-0').filter((each) => each.endsWith('.txnindex'));
    disk.remove(`/data/t-0/${name}`);
    await rig.start(disk);
    await rig.rounds();
    expect([rig.broker.baseOffsets('t'), await readCommitted(rig.broker, 't')]).toEqual([[3], '2:commit=1']);
  });

  test('does not let the cleaner put an aborted value in the place of a committed one', async () => {
    const { committed, files, copy } = await written();
    const disk = copy();
    for (const { path } of files) disk.remove(path);
    const broker = await startOn(disk, CONFIGS);
    await broker.configure('t', { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 100 });
    await broker.machine.clock.advance(2000);
    const latest = new Map(committed.split(' ').map((word) => [/:(\w+)=/.exec(word)[1], word]));
    expect((await readCommitted(broker, 't')).split(' ').sort()).toEqual([...latest.values()].sort());
    expect(broker.complaints[0]).toMatch(/^Rebuilt the entries of .*txnindex/);
  });
});
