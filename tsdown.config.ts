import { defineConfig } from 'tsdown';

const SHARED = { target: 'node20.19', fixedExtension: false, dts: false, logLevel: 'warn' } as const;

// Builds share no chunks, so a thread loads a few files, and nothing that the command line does on loading.
export default defineConfig([
  { ...SHARED, entry: { cli: 'src/cli/main.ts' } },
  {
    ...SHARED,
    entry: {
      worker: 'src/app/worker.ts',
      'remote-thread': 'src/app/remote-thread.ts',
      'broker-thread': 'src/library/broker-thread.ts',
      'test-broker-thread': 'src/testing/thread.ts',
    },
    // With it, common code can land in one entry, which another would then run.
    inputOptions: { experimental: { chunkOptimization: false } },
  },
  {
    ...SHARED,
    entry: { index: 'src/library/index.ts', testing: 'src/testing/index.ts' },
    // Jest's own `require` cannot load an ES module.
    format: ['esm', 'cjs'],
    checks: { legacyCjs: false },
  },
]);
