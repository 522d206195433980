import { defineConfig } from 'tsdown';

export default defineConfig({
  entry: { cli: 'src/cli/main.ts', worker: 'src/app/worker.ts' },
  target: 'node20.19',
  fixedExtension: false,
  dts: false,
  logLevel: 'warn',
});
