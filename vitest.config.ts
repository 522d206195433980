import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    // Many tests mostly wait for a process, and Vitest would leave one core of two idle.
    maxWorkers: Math.min(8, availableParallelism() + 1),
    projects: [
      {
        test: {
          name: 'core',
          include: ['test/**/*.test.ts'],
          exclude: ['test/interop/**', 'test/clients/**'],
          testTimeout: 60_000,
          hookTimeout: 60_000,
          // These tests start Node hundreds of times, and none needs a bundle of certificates that is slow to read.
          env: { NODE_EXTRA_CA_CERTS: '' },
        },
      },
      { test: { name: 'interop', include: ['test/interop/**/*.test.ts'], testTimeout: 300_000, hookTimeout: 300_000 } },
      {
        test: {
          name: 'clients',
          include: ['test/clients/*.test.ts'],
          testTimeout: 300_000,
          hookTimeout: 300_000,
          // Several JVMs at once are as much as a small machine takes before sessions time out.
          fileParallelism: false,
        },
      },
    ],
  },
});
