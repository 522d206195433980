// Some packages are large, and new releases of the AWS SDK will not run on Node 20. So these are development
// dependencies, and the build puts one small copy of each in dist/vendor, where `loadPackage` finds it on first use.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Rolldown, UserConfig } from 'tsdown';

const PACKAGES = Object.entries({
  'aws-s3': '@aws-sdk/client-s3',
  'aws-config': '@smithy/core/config',
  grpc: '@grpc/grpc-js',
  protobuf: 'protobufjs',
  'protobuf-descriptor': 'protobufjs/ext/descriptor',
  avro: 'avsc',
  parquet: 'hyparquet-writer',
  forge: 'node-forge',
  jose: 'jose',
  re2: 're2js',
  yaml: 'yaml',
  csv: 'csv-parse/sync',
});

export const VENDOR_FILES = Object.fromEntries(PACKAGES.map(([file, name]) => [name, `./vendor/${file}.cjs`]));

const read = (path: string): string => readFileSync(path, 'utf8');

function noticeOf(directory: string): [title: string, text: string] {
  const { name, version, license } = JSON.parse(read(join(directory, 'package.json')));
  const files = readdirSync(directory).filter((file) => /licen[cs]e|notice/i.test(file));
  // A few of AWS's packages only name their licence, whose text is the same as that of Klamm's own.
  if (files.length === 0 && license !== 'Apache-2.0') throw new Error(`${name} is bundled, but has no licence file.`);
  const paths = files.length === 0 ? ['LICENSE'] : files.map((file) => join(directory, file));
  return [`${name} ${version} (${license})`, paths.map(read).join('\n')];
}

/** Writes the version and the licence of each package that has code in the bundle. */
export function licenseFile(fileName: string): Rolldown.Plugin {
  return {
    name: 'license-file',
    generateBundle(_, bundle) {
      const modules = Object.values(bundle).flatMap((file) => (file.type === 'chunk' ? file.moduleIds : []));
      const directories = modules.flatMap((id) => /^.*node_modules[\\/](@[^\\/]+[\\/])?[^\\/]+/.exec(id)?.[0] ?? []);
      const titlesByText = new Map<string, string>();
      for (const [title, text] of [...new Set(directories)].map(noticeOf).sort())
        titlesByText.set(text, `${titlesByText.get(text) ?? ''}${title}\n`);
      const source = [...titlesByText].map(([text, titles]) => `${titles}\n${text}`).join('\n\n');
      this.emitFile({ type: 'asset', fileName, source });
    },
  };
}

export const VENDOR_BUILD: UserConfig = {
  entry: 'package.json',
  outDir: 'dist/vendor',
  format: 'cjs',
  checks: { legacyCjs: false, pluginTimings: false },
  minify: true,
  // gRPC loads proto-loader only for services that a server offers.
  deps: { onlyBundle: false, neverBundle: ['@grpc/proto-loader'] },
  inputOptions(options) {
    // tsdown insists on a file as its entry, whereas its bundler also takes the names of packages.
    options.input = Object.fromEntries(PACKAGES);
  },
  outputOptions: { keepNames: true, comments: { legal: true } },
  plugins: licenseFile('LICENSES.txt'),
};
