import { defineConfig, type Rolldown } from 'tsdown';
import { BUNDLED, consoleFiles } from './tsdown.console.ts';
import { licenseFile, VENDOR_BUILD, VENDOR_FILES } from './tsdown.vendor.ts';

const SHARED = {
  target: 'node20.19',
  fixedExtension: false,
  dts: false,
  logLevel: 'warn',
  // Its comments would name the place where a bundled package was installed.
  inputOptions: { experimental: { attachDebugInfo: 'none' } },
  // Every program has its own copy of the source, and Node keeps that text in memory.
  outputOptions: { comments: { legal: true, annotation: false, jsdoc: false } },
  // The build fails if an import would copy a package into a program. Packages in dist/vendor need `loadPackage`.
  deps: { onlyBundle: [] as string[] },
  define: { VENDOR_FILES: JSON.stringify(VENDOR_FILES) },
} as const;

// Each has a build of its own. Shared chunks would be many, which slows a start, and one program could run another.
const PROGRAMS = {
  cli: 'src/tools/cli/main.ts',
  broker: 'src/tools/broker-programs.ts',
  'cli-dump-log': 'src/tools/cli/main-dump-log.ts',
  worker: 'src/node/worker.ts',
  'remote-thread': 'src/node/remote-thread.ts',
};

const BROKER_ENTRIES: Rolldown.Plugin = {
  name: 'broker-entries',
  generateBundle() {
    for (const name of ['cli-start', 'broker-thread', 'test-broker-thread']) {
      const source = `import { programs } from './broker.js';\nawait programs['${name}']();\n`;
      this.emitFile({ type: 'asset', fileName: `${name}.js`, source });
    }
  },
};

export default defineConfig([
  { ...SHARED, ...VENDOR_BUILD },
  ...Object.entries(PROGRAMS).map(([name, path]) => ({
    ...SHARED,
    entry: { [name]: path },
    // Finding and loading its files would take a tenth of a short command's time.
    ...(['broker', 'cli-dump-log'].includes(name) && {
      deps: { alwaysBundle: ['commander'], onlyBundle: ['commander'] },
      plugins: [licenseFile(`${name}.LICENSES.txt`), name === 'broker' && BROKER_ENTRIES],
    }),
    // The commands repeat much of the broker, and an install has to stay small. Stack traces keep their names.
    ...(name === 'cli' && { minify: { compress: false, mangle: false, codegen: { removeWhitespace: true } } }),
    ...(name === 'broker' && {
      outputOptions: {
        ...SHARED.outputOptions,
        codeSplitting: { groups: [{ name: 'broker', tags: ['$initial' as const] }] },
      },
    }),
    // A command's own build imports at once what the others load on demand.
    checks: { ineffectiveDynamicImport: false, pluginTimings: false },
  })),
  {
    ...SHARED,
    entry: { index: 'src/library/index.ts', testing: 'src/testing/index.ts' },
    // Jest's own `require` cannot load an ES module. `import` gets the same copy, and so the same `KlammError`.
    format: 'cjs',
    checks: { legacyCjs: false, pluginTimings: false },
    plugins: {
      name: 'es-module-entries',
      generateBundle(_, bundle) {
        for (const chunk of Object.values(bundle)) {
          if (chunk.type !== 'chunk' || !chunk.isEntry) continue;
          const source = `export { ${chunk.exports.join(', ')} } from './${chunk.fileName}';\n`;
          this.emitFile({ type: 'asset', fileName: `${chunk.name}.js`, source });
        }
      },
    },
  },
  {
    ...SHARED,
    entry: { app: 'src/console/main.tsx' },
    outDir: 'dist/console',
    tsconfig: 'src/console/tsconfig.json',
    platform: 'browser',
    target: 'es2023',
    minify: true,
    // The pages share a few pure functions with the commands, and take nothing else from their files.
    deps: { onlyBundle: BUNDLED, neverBundle: [/^node:/] },
    treeshake: { moduleSideEffects: 'no-external' },
    plugins: {
      name: 'console-files',
      generateBundle() {
        for (const [fileName, source] of Object.entries(consoleFiles()))
          this.emitFile({ type: 'asset', fileName, source });
      },
    },
  },
]);
