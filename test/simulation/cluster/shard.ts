// The entry of the bundle. It runs the seeds that its parent sends, one at a time.
import { simulate } from './simulate.ts';

function forbid(owner: object, name: string) {
  owner[name] = () => {
    throw new Error(`${name} was called during a run. Take time and randomness from Machine.`);
  };
}

for (const name of ['setTimeout', 'setInterval']) forbid(globalThis, name);
forbid(Date, 'now');
forbid(Math, 'random');
forbid(performance, 'now');

/** What a cache still holds must not depend on when the collector has run. */
globalThis.WeakRef = class<T> {
  readonly deref: () => T;
  constructor(target: T) {
    this.deref = () => target;
  }
} as never;

process.on('message', async ({ seed, withTrace }: { seed: number; withTrace: boolean }) => {
  const before = process.cpuUsage();
  const outcome = await simulate(seed);
  const { user, system } = process.cpuUsage(before);
  process.send({ ...outcome, trace: withTrace || outcome.failure ? outcome.trace : [], cpuMs: (user + system) / 1000 });
});
