import { afterEach, expect, test, vi } from 'vitest';
import { MemoryDisk } from '../support/memory-disk.ts';
import { BROKER_CHOICES, TOPIC_CHOICES } from './choices.ts';
import { type CrashKind, Simulation, seedsToRun } from './simulation.ts';

const USUAL_SEEDS = 40;
const CRASHES_PER_SEED = 10;
/** A crash that has not met its operation by then comes between two steps. */
const MAX_STEPS_PER_CRASH = 60;

/** Where a crash aims, and among how many such operations. Most of these are too rare to be met by chance. */
const TARGETS: [RegExp, number][] = [
  [/./, 1500],
  [/./, 100],
  [/^(write|sync|rename|remove|truncate)/, 300],
  [/^write .*\d\.log$/, 30],
  [/^sync .*\d\.log$/, 10],
  [/\.(cleaned|swap)$/, 60],
  [/^(rename|remove) .*\d\.(log|index|timeindex|snapshot)/, 20],
  [/^sync .*-\d$/, 10],
  [/^sync .*index$/, 10],
  [/^sync .*data$/, 10],
  [/partition\.metadata|cleanshutdown/, 8],
];

async function crashOnce(simulation: Simulation): Promise<void> {
  const { random } = simulation;
  const kind = random.pick<CrashKind>(['kill', 'power']);
  const [target, range] = random.pick(TARGETS);
  let left = random.below(range);
  simulation.onOperation = (operation, path) => {
    if (!target.test(`${operation} ${path}`) || left-- !== 0) return;
    simulation.note(`at ${operation} ${path}`);
    if (random.chance(0.15)) simulation.failOperation(operation, path, kind);
    simulation.crash(kind);
  };
  const maxSteps = random.pick([4, MAX_STEPS_PER_CRASH, MAX_STEPS_PER_CRASH]);
  for (let steps = 0; left >= 0 && steps < maxSteps; steps++) await simulation.step();
  if (left >= 0) simulation.crash(kind);
  simulation.onOperation = () => {};
}

async function simulate(seed: number): Promise<readonly string[]> {
  const simulation = new Simulation(seed, TOPIC_CHOICES, BROKER_CHOICES);
  await simulation.explain(async () => {
    for (let crashes = 0; crashes < CRASHES_PER_SEED; crashes++) await crashOnce(simulation);
    await simulation.start();
    for (const model of simulation.workload.partitions) {
      await simulation.act('produce', (broker) => simulation.workload.produce(broker, model));
    }
    await simulation.stop();
    await simulation.start();
  });
  return simulation.trace;
}

test.each(seedsToRun(USUAL_SEEDS))(`keeps its promises through ${CRASHES_PER_SEED} crashes, with seed %i`, simulate);

test('a seed replays', async () => {
  const trace = await simulate(3);
  expect(trace.filter((line) => line.includes('CRASH'))).toHaveLength(CRASHES_PER_SEED);
  expect(await simulate(3)).toEqual(trace);
});

/** Runs the usual seeds on a disk whose `.log` files have one method that does nothing. */
async function simulateWithout(method: 'truncate' | 'syncAsync'): Promise<void> {
  const { open } = MemoryDisk.prototype;
  vi.spyOn(MemoryDisk.prototype, 'open').mockImplementation(function (path, mode) {
    const file = open.call(this, path, mode);
    return /\/[ab]-\d\/\d+\.log$/.test(path) ? { ...file, [method]: async () => {} } : file;
  });
  for (let seed = 0; seed < USUAL_SEEDS; seed++) await simulate(seed);
}

afterEach(() => void vi.restoreAllMocks());

test('the simulation fails if the torn tail is not cut', async () => {
  await expect(simulateWithout('truncate')).rejects.toThrow(
    /^KLAMM_SEED=\d+: .*(torn|lost|verify --repair|gave error)/,
  );
});

test('the simulation fails if a flush does not reach the disk', async () => {
  await expect(simulateWithout('syncAsync')).rejects.toThrow(/^KLAMM_SEED=\d+: .*(lost|verify --repair|gave error)/);
});
