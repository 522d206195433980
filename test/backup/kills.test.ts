// Each command is killed at every one of its steps, and then run again.
import { expect, it, vi } from 'vitest';
import { order, SECRET } from '../erasure/support.ts';
import { GroupRequests } from '../groups/requests.ts';
import { type VirtualBroker, type VirtualWorld, withBrokers } from '../max-age/virtual-brokers.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';
import { readCommitted, TransactionalProducer } from '../transactions/producer.ts';
import { backUp, keysIn, restored, restoreOnto, spareBroker, startProcess, startRestored, survey } from './commands.ts';

vi.setConfig({ testTimeout: 180_000 });

const settings = { 'offsets.topic.num.partitions': 1, 'transaction.state.log.num.partitions': 1 };
const topic = { 'internal.segment.bytes': 300 };

async function fill(world: VirtualWorld, broker: VirtualBroker) {
  const producer = await TransactionalProducer.start(broker, 'x', 'bumping');
  for (const how of ['commit', 'abort'] as const) {
    await producer.write('t', `${how}=1`, { timestamp: world.nowMs });
    await producer.end(how);
  }
  await broker.append('t', batchOf(`${SECRET}=1 a=1`, world.nowMs));
  await (await new GroupRequests(broker, 'g').ready()).commit('t', 2);
}

const stateOf = async (broker: VirtualBroker) => [
  await readCommitted(broker, 't'),
  await new GroupRequests(broker, 'g').offsets(),
];

it('leaves only whole backups if it is killed before any request to a broker or the store, or after one', () =>
  withBrokers({ settings, topic }, async (world, broker) => {
    await fill(world, broker);
    await backUp(world);
    const states = new Map([['1', await stateOf(broker)]]);
    let step = 0;
    for (let isKilled = true; isKilled; step++) {
      await broker.append('t', batchOf(`step=${step}`, world.nowMs));
      const [process, state] = [startProcess(world), await stateOf(broker)];
      let left = step;
      const before = () => void (left-- === 0 && process.kill());
      // The store carries out the operation at which the process dies.
      process.bucket.fault = before;
      const taking = backUp(world, { process, before, keep: 2 });
      taking.catch(() => {});
      await Promise.race([process.killed, taking]);
      isKilled = left < 0;
      await world.clock.sleep(10);
      const all = await survey(world);
      expect(all.flatMap(({ faults }) => faults)).toEqual([]);
      const number = all.at(-1).id.split('-')[0];
      if (!states.has(number)) states.set(number, state);
      const copy = await restored(world);
      expect(await stateOf(copy)).toEqual(states.get(number));
      copy.kill();

      const next = await backUp(world, { keep: 1 });
      states.set(next.id.split('-')[0], state);
      const [only, ...others] = await survey(world);
      expect([only.faults, others]).toEqual([[], []]);
      const storedBytes = keysIn(world, 'data/').map((key) => world.objects.objects.get(key).bytes.length);
      expect(storedBytes.reduce((sum, each) => sum + each)).toBe(only.sizeBytes);
    }
    expect(step).toBeGreaterThan(35);
  }));

it.each(['is killed', 'loses power'])(
  'leaves no directory that opens with a part of the data if a restore %s at any step',
  (how) =>
    withBrokers({ settings, topic }, async (world, broker) => {
      await fill(world, broker);
      const { id: backupId } = await backUp(world);
      await order(broker);
      await backUp(world);
      const state = await stateOf(broker);
      broker.kill();
      const outcomes = { refused: 0, whole: 0, untouched: 0 };
      for (let step = 0, isKilled = true; isKilled; step++) {
        const spare = spareBroker(world, { 'log.dirs': '/data' });
        const { disk } = spare;
        const process = startProcess(world, disk);
        let left = step;
        disk.before = (operation) => {
          if (/^(stat|list|read|space)/.test(operation) || left-- !== 0) return;
          const random = seededRandom(step);
          spare.disk = how === 'is killed' ? disk.kill(random) : disk.losePower(random);
          process.kill();
        };
        const restoring = restoreOnto(world, spare, { backupId }, process);
        restoring.catch(() => {});
        await Promise.race([process.killed, restoring]);
        isKilled = left < 0;
        if (!isKilled) spare.disk = disk.losePower(seededRandom(step));
        if (spare.disk.stat('/data/meta.properties')) outcomes.whole++;
        else {
          if (!spare.disk.stat('/data/meta.properties.restoring')) outcomes.untouched++;
          else await expect(spare.start().finally(() => outcomes.refused++)).rejects.toThrow('has not finished');
          expect(isKilled).toBe(true);
          // A run clears what the last has left, so a loss of power leaves it little that a kill does not.
          if (how === 'loses power' && step % 8 !== 0) continue;
          await restoreOnto(world, spare, { backupId });
        }
        await startRestored(spare);
        expect(await stateOf(spare)).toEqual(state);
        expect(spare.has(SECRET)).toBe(false);
        spare.kill();
      }
      expect(outcomes.refused).toBeGreaterThan(100);
      expect(outcomes.whole).toBeGreaterThan(1);
    }),
);
