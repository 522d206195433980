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

const COMMON_JS = {
  ...SHARED,
  format: 'cjs',
  outputOptions: { ...SHARED.outputOptions, strict: true },
  // A command's own build imports at once what the others load on demand.
  checks: { legacyCjs: false, ineffectiveDynamicImport: false, pluginTimings: false },
} as const;

// Each has a build of its own. Shared chunks would be many, which slows a start, and one program could run another.
const PROGRAMS = {
  cli: 'src/tools/cli/main.ts',
  broker: 'src/tools/broker-programs.ts',
  'cli-dump-log': 'src/tools/cli/main-dump-log.ts',
  worker: 'src/node/worker.ts',
  'network-thread': 'src/node/network-thread.ts',
  'remote-thread': 'src/node/remote-thread.ts',
};

const WITH_COMMANDER = ['cli', 'broker', 'cli-dump-log'];
const BROKER_PROGRAMS = ['cli-start', 'broker-thread', 'test-broker-thread'];

/** Node starts each program at a file of two lines, which runs the build through the code cache. */
function entryFiles(build: string): Rolldown.Plugin {
  return {
    name: 'entry-files',
    generateBundle() {
      for (const name of build === 'broker' ? BROKER_PROGRAMS : [build]) {
        const source = [
          `const load = require('./code-cache.cjs').cachingRequire(__dirname, '${name}');`,
          `load('./${build}.main.cjs')${build === 'broker' ? `.programs['${name}']()` : ''};\n`,
        ].join('\n');
        this.emitFile({ type: 'asset', fileName: `${name}.cjs`, source });
      }
    },
  };
}

/** The commands that run a broker call into the broker's build, so that the build of all commands needs no copy of it. */
const BORROWED_COMMANDS: Rolldown.Plugin = {
  name: 'borrowed-commands',
  load(id) {
    const name = /[\\/]cli[\\/](?:demo[\\/])?(start|demo)\.ts$/.exec(id)?.[1];
    const command = `(await require('./broker.main.cjs').commands.${name}()).${name}`;
    return name && `export const ${name} = async (...input) => ${command}(...input);`;
  },
  resolveId: (id) => (id === './broker.main.cjs' ? { id, external: true } : null),
};

export default defineConfig([
  { ...SHARED, ...VENDOR_BUILD },
  { ...COMMON_JS, entry: { 'code-cache': 'src/platform/code-cache.ts' } },
  ...Object.entries(PROGRAMS).map(([name, path]) => ({
    ...COMMON_JS,
    entry: { [`${name}.main`]: path },
    // Finding and loading its files would take a tenth of a short command's time.
    deps: { alwaysBundle: ['commander'], onlyBundle: WITH_COMMANDER.includes(name) ? ['commander'] : [] },
    plugins: [
      entryFiles(name),
      name === 'cli' && BORROWED_COMMANDS,
      WITH_COMMANDER.includes(name) && licenseFile(`${name}.LICENSES.txt`),
    ],
    // The commands repeat much of the broker, and an install has to stay small. Stack traces keep their names.
    ...(name === 'cli' && { minify: { compress: false, mangle: false, codegen: { removeWhitespace: true } } }),
    outputOptions: {
      ...COMMON_JS.outputOptions,
      // V8 caches scripts, and a script cannot `import()`.
      dynamicImportInCjs: false,
      ...(name === 'broker' && { codeSplitting: { groups: [{ name: 'broker', tags: ['$initial' as const] }] } }),
    },
  })),
  {
    ...COMMON_JS,
    entry: { index: 'src/library/index.ts', testing: 'src/testing/index.ts' },
    // Jest's own `require` cannot load an ES module. `import` gets the same copy, and so the same `KlammError`.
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
