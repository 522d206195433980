// Breaks the source in one way at a time, in memory, and shows that a simulation or a test fails.
// npm run test:mutants [-- WORD]
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { startVitest } from 'vitest/node';
import { featuresOf } from '../test/simulation/cluster/retention/features.ts';
import { Simulator } from '../test/simulation/cluster/runner.ts';
import type { Outcome } from '../test/simulation/cluster/simulate.ts';
import { applyMutant, CLUSTER_MUTANTS, type Mutant, NODE_MUTANTS } from '../test/simulation/mutants.ts';
import { takeOutSyncs } from '../test/simulation/sync-mutants.ts';

const MAX_NODE_SEEDS = 200;
const MAX_CLUSTER_SEEDS = Number(process.env.KLAMM_SEEDS ?? 3000);

/** The first line of the first failure, if a seed finds one. */
async function simulateNode(mutant: Mutant): Promise<string | undefined> {
  const vitest = await startVitest(
    'test',
    ['test/simulation/crashes.test.ts'],
    {
      config: false,
      watch: false,
      bail: 1,
      testNamePattern: 'promises',
      testTimeout: 0,
      reporters: [{}],
      env: { KLAMM_SEEDS: `${MAX_NODE_SEEDS}` },
    },
    { plugins: [{ name: 'mutate', enforce: 'pre', transform: (source, path) => applyMutant(mutant, source, path) }] },
  );
  const failed = vitest.state.getTestModules().flatMap(({ children }) => [...children.allTests('failed')]);
  await vitest.close();
  return /^KLAMM_SEED=.*/.exec(failed[0]?.result().errors?.[0]?.message ?? '')?.[0];
}

/** The same for a cluster. A seed that fails without the mutant too proves nothing. */
async function simulateCluster(mutant: Mutant, symptom: RegExp, feature?: string): Promise<string | undefined> {
  const [broken, sound] = [await Simulator.build(mutant), await Simulator.build()];
  try {
    const seeds = Array.from({ length: MAX_CLUSTER_SEEDS }, (_, seed) => seed).filter(
      (seed) => !feature || featuresOf(seed).includes(feature),
    );
    const processCount = Number(process.env.KLAMM_PROCESSES ?? availableParallelism());
    const shows = ({ failure = '' }: Outcome): boolean => symptom.test(failure);
    const outcomes = await broken.run(seeds, { processCount, onOutcome: shows });
    const failed = outcomes.find(shows);
    if (!failed) return undefined;
    const [control] = await sound.run([failed.seed]);
    if (control?.failure) throw new Error(`Seed ${failed.seed} fails without a mutant: ${control.failure}`);
    return `KLAMM_SEED=${failed.seed}: ${failed.failure?.split('\n')[0]}`;
  } finally {
    broken.close();
    sound.close();
  }
}

const chosen = [
  ...Object.entries(NODE_MUTANTS).map(
    ([name, mutant]) => [`node: ${name}`, mutant, () => simulateNode(mutant)] as const,
  ),
  ...Object.entries(CLUSTER_MUTANTS).map(([name, [file, pattern, replacement, symptom, feature]]) => {
    const mutant: Mutant = [file, pattern, replacement];
    return [`cluster: ${name}`, mutant, () => simulateCluster(mutant, symptom, feature)] as const;
  }),
].filter(([name]) => name.includes(process.argv[2] ?? ''));
const syncs = await takeOutSyncs(process.argv[2] ?? '');
let caught = syncs.caughtCount;
for (const [name, mutant, simulate] of chosen) {
  const [file, pattern] = mutant;
  if (!pattern.test(readFileSync(`src/${file}`, 'utf8'))) throw new Error(`${pattern} no longer matches src/${file}`);
  const failure = await simulate();
  if (failure) caught++;
  console.log(`${name}: ${failure ?? 'NOT CAUGHT'}`);
}
const count = chosen.length + syncs.count;
console.log(`${caught} of ${count} are caught.`);
process.exitCode = caught > 0 && caught === count ? 0 : 1;
