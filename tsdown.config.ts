import { defineConfig } from 'tsdown';

const PUBLIC = { index: 'src/library/index.ts', testing: 'src/testing/index.ts' };
const SHARED = { target: 'node20.19', fixedExtension: false, dts: false, logLevel: 'warn' } as const;

export default defineConfig([
  {
    ...SHARED,
    entry: {
      ...PUBLIC,
      cli: 'src/cli/main.ts',
      worker: 'src/app/worker.ts',
      'broker-thread': 'src/library/broker-thread.ts',
      'test-broker-thread': 'src/testing/thread.ts',
    },
  },
  // Jest's own `require` cannot load an ES module. The threads are outside its sandbox, and need no second build.
  { ...SHARED, entry: PUBLIC, format: 'cjs', checks: { legacyCjs: false } },
]);
