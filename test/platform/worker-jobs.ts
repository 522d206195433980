import { threadId } from 'node:worker_threads';
import { KlammError } from '../../src/platform/errors.ts';
import type { Job } from '../../src/platform/threads/jobs.ts';

/** Reports 1 up to its input, and gives the id of its thread. */
export const countJob: Job<number, number, number> = {
  name: 'count',
  *run(count, { report }) {
    for (let number = 1; number <= count; number++) yield void report(number);
    return threadId;
  },
};

/** Runs until it is cancelled. */
export const endlessJob: Job<{ sleepMs?: number }, never, string> = {
  name: 'endless',
  *run({ sleepMs }, { report }) {
    try {
      report('began');
      for (;;) yield sleepMs;
    } finally {
      report('tidied');
    }
  },
};

export const failingJob: Job<'typed' | 'system' | 'exit', void> = {
  name: 'failing',
  *run(how, { disk }) {
    yield;
    if (how === 'typed') throw new KlammError('KLAMM_TEST', 'As asked.');
    if (how === 'system') disk.open(`${import.meta.dirname}/missing`, 'read');
    process.exit(3);
  },
};
