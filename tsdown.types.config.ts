// The package's types. They take longer than all the bundles, so only `prepare` makes them, and not every build.
import { defineConfig } from 'tsdown';

export default defineConfig(
  [
    { js: '.js', dts: '.d.ts' },
    { js: '.cjs', dts: '.d.cts' },
  ].map((extensions) => ({
    entry: { index: 'src/library/index.ts', testing: 'src/testing/index.ts' },
    outDir: 'types',
    outExtensions: () => extensions,
    dts: { emitDtsOnly: true },
    // For Buffer and `await using`, whatever the user's `types` and `lib`.
    banner: { dts: '/// <reference types="node" />\n/// <reference lib="esnext.disposable" />' },
    checks: { pluginTimings: false },
    logLevel: 'warn',
  })),
);
