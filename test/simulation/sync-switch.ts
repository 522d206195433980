// The side of sync-mutants.ts that runs among the tests.
import { afterEach, beforeEach, describe } from 'vitest';

/** What a call that has been taken out gives, where that is not a promise of nothing. */
const RESULTS = {
  whenStored: undefined,
  syncTogether: Promise.resolve(true),
  syncPaths: Promise.resolve(true),
  syncFileSystem: Promise.resolve(true),
};
const STAND_IN = Symbol('no sync');

/** By test, the syncs that it reaches when it passes with all of them in place. */
const reachedBy = new Map<number, Set<string>>();
let reached = new Set<string>();
let takenOut = '';
let result: unknown;

Object.defineProperty(Object.prototype, STAND_IN, { value: () => result });
globalThis.syncSwitch = (name: string, method: string) => {
  reached.add(name);
  if (name !== takenOut) return method;
  result = method in RESULTS ? RESULTS[method] : Promise.resolve();
  return STAND_IN;
};

/** Runs a test file without one sync, until a test fails. The first round has the name '', and takes out none. */
export function round(sync: string, load: () => Promise<unknown>) {
  describe(sync || 'with every sync', async () => {
    let [index, isCaught] = [-1, false];
    beforeEach(({ skip }) => {
      index++;
      if (sync && (isCaught || !reachedBy.get(index)?.has(sync))) skip();
      [takenOut, reached] = [sync, new Set()];
    });
    afterEach(({ task }) => {
      takenOut = '';
      if (task.result?.state === 'fail') isCaught = true;
      else if (!sync) reachedBy.set(index, new Set(reached));
    });
    await load();
  });
}
