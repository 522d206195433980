import { expect, test } from 'vitest';
import { verify } from '../../src/tools/verify/verify.ts';
import { BROKER_CHOICES, TOPIC_CHOICES } from '../simulation/choices.ts';
import { Simulation, seedsToRun } from '../simulation/simulation.ts';
import { startWithTopic, stop } from '../storage/support.ts';
import type { MemoryDisk } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { batchOf } from '../support/wire-batches.ts';
import { readBatches } from '../transactions/producer.ts';
import { EAGER_CLEANER, EAGERLY_COMPACTED, FEW_PARTITIONS, writeTransactions } from './support.ts';

function alarmsOn(disk: MemoryDisk) {
  const { before } = disk;
  disk.before = () => {};
  const { findings, stoppedCleanly } = verify(disk, '/data', { opensRecords: true });
  disk.before = before;
  // A loss of power can tear a new log's epoch file, which is then rightly reported until Klamm next saves it.
  const isTorn = ({ kind, message }) => !stoppedCleanly && kind === 'epochs' && message.includes('damaged');
  return findings.filter((finding) => finding.severity !== 'notice' && !isTorn(finding));
}

test.each(seedsToRun(6))('finds nothing wrong with what a broker leaves at any moment, with seed %i', async (seed) => {
  const [simulation, random] = [new Simulation(seed, TOPIC_CHOICES, BROKER_CHOICES), seededRandom(seed)];
  const alarms: { path: string }[] = [];
  simulation.onOperation = (operation, path) => {
    const disk = simulation.broker?.machine.disk;
    if (!disk || !random.chance(/rename|remove/.test(operation) ? 0.1 : 0.005)) return;
    alarms.push(...alarmsOn(disk).map((finding) => ({ ...finding, before: `${operation} ${path}` })));
  };
  await simulation.explain(async () => {
    for (let step = 0; step < 150; step++) {
      await simulation.step();
      if (simulation.broker && random.chance(0.02)) simulation.crash(random.pick(['kill', 'power']));
    }
    if (!simulation.broker) await simulation.start();
    const disk = simulation.broker?.machine.disk as MemoryDisk;
    await simulation.stop();
    alarms.push(...alarmsOn(simulation.broker?.machine.disk ?? disk.kill()));
  });
  const isSpoiled = ({ path }) =>
    ['alter', 'shorten'].some((how) => simulation.trace.some((line) => line.endsWith(` ${how} ${path}`)));
  expect(alarms.filter((alarm) => !isSpoiled(alarm)).slice(0, 3)).toEqual([]);
});

test.each(seedsToRun(4))(
  'finds nothing wrong while the cleaner takes transactions apart, with seed %i',
  async (seed) => {
    const broker = await startWithTopic(EAGERLY_COMPACTED, { ...FEW_PARTITIONS, ...EAGER_CLEANER });
    const { clock, disk } = broker.machine;
    await writeTransactions(broker, ['t'], seededRandom(seed), clock.wallMs());
    const markerCount = async () => (await readBatches(broker, 't')).split(/abort|commit/).length;
    const before = await markerCount();
    for (let pass = 0; pass < 5; pass++) {
      await broker.append('t', batchOf(`k${pass}=${'x'.repeat(600)}`, clock.wallMs()));
      await clock.advance(300);
      expect(alarmsOn(disk)).toEqual([]);
    }
    expect(await markerCount()).toBeLessThan(before);
    expect(alarmsOn(await stop(broker))).toEqual([]);
  },
);
