// npm run test:simulation. docs/cluster.md describes the variables.
import { availableParallelism } from 'node:os';
import { coverageGaps, sumCounts } from './coverage.ts';
import { describeFailure, Simulator } from './runner.ts';

const MAX_FAILURES = 50;
const PROGRESS_EVERY = 500;
/** Fewer seeds may miss a kind of event by chance. */
const MIN_SEEDS_FOR_COVERAGE = 30;

function numberIn(name: string, usual: number): number {
  const value = process.env[name] ?? `${usual}`;
  if (/^\d+$/.test(value)) return Number(value);
  throw new Error(`${name} must be a whole number, not "${value}".`);
}

const isReplay = process.env.KLAMM_SEED !== undefined;
const firstSeed = numberIn('KLAMM_SEED', numberIn('KLAMM_FIRST_SEED', 0));
const seeds = Array.from({ length: isReplay ? 1 : numberIn('KLAMM_SEEDS', 500) }, (_, at) => firstSeed + at);
const processCount = Math.max(1, numberIn('KLAMM_PROCESSES', availableParallelism()));

const simulator = await Simulator.build();
let [runCount, failureCount] = [0, 0];
const onOutcome = (outcome) => {
  if (isReplay) console.log(`${outcome.trace.join('\n')}\nThe trace's hash is ${outcome.hash}.`);
  if (outcome.failure) console.log(describeFailure(outcome));
  failureCount += outcome.failure ? 1 : 0;
  if (++runCount % PROGRESS_EVERY === 0) console.log(`${runCount} seeds have run, and ${failureCount} have failed.`);
  return failureCount >= MAX_FAILURES;
};
const outcomes = await simulator
  .run(seeds, { processCount, withTrace: isReplay, onOutcome })
  .finally(() => simulator.close());

const counts = Object.entries(sumCounts(outcomes)).sort();
if (!isReplay) for (const [name, count] of counts) console.log(`${String(count).padStart(10)}  ${name}`);
const gaps = outcomes.length >= MIN_SEEDS_FOR_COVERAGE ? coverageGaps(outcomes) : [];
for (const gap of gaps) console.log(gap);
const cpuMs = Math.round(outcomes.reduce((sum, each) => sum + each.cpuMs, 0) / outcomes.length);
console.log(`${outcomes.length - failureCount} of ${outcomes.length} seeds pass, at ${cpuMs} ms of CPU each.`);
process.exitCode = failureCount + gaps.length > 0 ? 1 : 0;
