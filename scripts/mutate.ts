// Breaks the source in one way at a time, in memory, and shows that the simulation fails: npm run test:mutants [--
// WORD]
import { readFileSync } from 'node:fs';
import { startVitest } from 'vitest/node';
import { MUTANTS } from '../test/simulation/mutants.ts';

const MAX_SEEDS = '200';

/** The first line of the first failure, if a seed finds one. */
async function simulate([file, pattern, replacement]: (typeof MUTANTS)[string]): Promise<string | undefined> {
  if (!pattern.test(readFileSync(`src/${file}`, 'utf8'))) throw new Error(`${pattern} no longer matches src/${file}`);
  const transform = (source: string, path: string): string | undefined =>
    path.endsWith(`/src/${file}`) ? source.replace(pattern, replacement) : undefined;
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
      env: { KLAMM_SEEDS: MAX_SEEDS },
    },
    { plugins: [{ name: 'mutate', enforce: 'pre', transform }] },
  );
  const failed = vitest.state.getTestModules().flatMap(({ children }) => [...children.allTests('failed')]);
  await vitest.close();
  return /^KLAMM_SEED=.*/.exec(failed[0]?.result().errors?.[0]?.message ?? '')?.[0];
}

const chosen = Object.entries(MUTANTS).filter(([name]) => name.includes(process.argv[2] ?? ''));
let caught = 0;
for (const [name, mutant] of chosen) {
  const failure = await simulate(mutant);
  if (failure) caught++;
  console.log(`${name}: ${failure ?? `NOT CAUGHT by ${MAX_SEEDS} seeds`}`);
}
process.exitCode = caught > 0 && caught === chosen.length ? 0 : 1;
