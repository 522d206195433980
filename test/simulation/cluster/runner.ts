// The simulator runs from a bundle, in which a dynamic import takes no real time, and in processes of its own.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { Rolldown } from 'tsdown';
import { applyMutant, type Mutant } from '../mutants.ts';
import type { Outcome } from './simulate.ts';

/** The bundle must lie where it finds the packages that are loaded on demand. */
const CACHE = fileURLToPath(new URL('../../../node_modules/.cache', import.meta.url));
/** A run takes a fraction of a second, unless it loops without ever waiting. */
const MAX_RUN_SECONDS = 120;
/** A run's objects die young and its code is used again. The collector's helpers only spin when all cores are busy. */
const V8_FLAGS = [
  '--min-semi-space-size=64',
  '--max-semi-space-size=64',
  '--single-threaded-gc',
  '--no-flush-bytecode',
];

export type TimedOutcome = Outcome & { cpuMs: number };

interface RunOptions {
  processCount?: number;
  /** Otherwise only a failure has its trace. */
  withTrace?: boolean;
  /** Returns true to begin no further seeds. */
  onOutcome?(outcome: TimedOutcome): boolean | undefined;
}

export class Simulator {
  readonly #directory: string;

  private constructor(directory: string) {
    this.#directory = directory;
  }

  static async build(mutant?: Mutant): Promise<Simulator> {
    mkdirSync(CACHE, { recursive: true });
    const directory = mkdtempSync(`${CACHE}/simulator-`);
    await Rolldown.build({
      input: fileURLToPath(new URL('./shard.ts', import.meta.url)),
      platform: 'node',
      external: (id) => !/^[./\0]/.test(id),
      logLevel: 'silent',
      plugins: mutant ? [{ name: 'mutate', transform: (source, path) => applyMutant(mutant, source, path) }] : [],
      output: { file: `${directory}/shard.mjs`, codeSplitting: false, sourcemap: true, topLevelVar: true },
    });
    return new Simulator(directory);
  }

  async run(seeds: readonly number[], { processCount = 1, withTrace = false, onOutcome }: RunOptions = {}) {
    const outcomes: TimedOutcome[] = [];
    let next = 0;
    const work = async () => {
      // Stacks take about a twelfth of the time, and only a replay needs them.
      const stacks = seeds.length === 1 ? '--enable-source-maps' : '--stack-trace-limit=0';
      const execArgv = [...V8_FLAGS, stacks];
      if (process.env.KLAMM_PROFILE) execArgv.push('--cpu-prof');
      const child = fork(`${this.#directory}/shard.mjs`, { execArgv });
      const exited = once(child, 'exit');
      while (next < seeds.length) {
        const seed = seeds[next++];
        // Ticks are counted, since a long run may be suspended.
        let seconds = 0;
        const timer = setInterval(() => ++seconds > MAX_RUN_SECONDS && child.kill('SIGKILL'), 1000);
        child.send({ seed, withTrace });
        const [outcome] = await Promise.race([once(child, 'message'), exited]).finally(() => clearInterval(timer));
        if (!outcome?.hash) throw new Error(`The simulator hung or died. Replay that with: ${replayCommand(seed)}`);
        outcomes.push(outcome);
        if (onOutcome?.(outcome)) next = seeds.length;
      }
      child.disconnect();
      await exited;
    };
    await Promise.all(Array.from({ length: Math.min(processCount, seeds.length) }, work));
    return outcomes.sort((a, b) => a.seed - b.seed);
  }

  close() {
    rmSync(this.#directory, { recursive: true });
  }
}

const replayCommand = (seed: number) => `KLAMM_SEED=${seed} npm run test:simulation`;

export function describeFailure({ seed, failure, hash }: Outcome): string {
  return `Seed ${seed} fails, with the trace ${hash}: ${failure}\n  Replay it with: ${replayCommand(seed)}`;
}
