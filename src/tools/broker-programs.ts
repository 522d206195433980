// The programs that are mostly a broker share one build, since a copy for each would add a sixth to an install.
// Importing the broker here keeps it in one file, and the build gives each program an entry of two lines.
import '../node/start-broker.ts';

export const programs = {
  'cli-start': () => import('./cli/main-start.ts'),
  'broker-thread': () => import('../library/broker-thread.ts'),
  'test-broker-thread': () => import('../testing/thread.ts'),
};

/** The build of all commands calls these, as tsdown.config.ts explains. */
export const commands = {
  start: () => import('./cli/start.ts'),
  demo: () => import('./cli/demo/demo.ts'),
};
