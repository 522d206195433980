// Takes out each sync in the source in turn, and finds a test that then fails. The source is compiled once, with a
// switch at every such call, and a test runs again only for the calls that it reaches.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { startVitest } from 'vitest/node';

const SWITCH = import.meta.resolve('./sync-switch.ts');

const METHOD =
  /(\?\.|\.)(sync(?:Async|Together|Names|FileSystem)?|f(?:data)?syncSync|whenStored|flush(?:All|Closed|Sealed))\(/;
const FUNCTION = /(?<![.\w])(f(?:data)?sync)\(/;
const CALL = new RegExp(`${METHOD.source}|${FUNCTION.source}`, 'g');

/** The test files under test/, the quickest first, each with the source whose syncs it is asked about. */
const CATCHERS: [file: string, source: RegExp][] = [
  ['platform/syncs', /^platform\//],
  ['storage/acknowledging', /^(storage|replication|platform|coordinator|metadata)\//],
  ['storage/syncs', /^(storage|metadata|platform|library|tools\/verify)\//],
  ['storage/restart-syncs', /^(storage\/(manager|recovery)|metadata|tools\/verify)\//],
  ['transactions/syncs', /^coordinator\//],
  ['tiering/syncs', /^(storage\/remote|tools\/restore)\//],
  ['storage/write-behind', /^storage\/health\//],
  ['replication/syncs', /^(replication|storage\/manager)\//],
  ['library/log-faults', /^library\//],
  ['metadata/crashes', /^metadata\//],
  ['cleaner/clean-job', /^storage\/cleaner\//],
  ['log/losses', /^storage\/(format|recovery|log|manager)\//],
  ['storage/checkpoints', /^storage\/manager\//],
  ['storage/side-copies', /^storage\/manager\/side-copies/],
  ['verify/repair', /^tools\/verify\//],
  ['import/import', /^tools\/import\//],
  ['transactions/crashes', /^coordinator\//],
  ['tiering/crashes', /^storage\/remote\//],
  ['tiering/healing', /^(storage\/manager\/heal|tools\/restore)/],
  ['cluster/move', /^tools\/migrate\//],
  ['simulation/crashes', /^(storage|metadata)\//],
];

function nameOf(file: string, source: string, at: number, method: string): string {
  const lines = source.slice(0, at).split('\n');
  return `${file}:${lines.length}:${lines.at(-1).length + 1} ${method}`;
}

/** Each is named by its file under src/, its line, its column and its method. */
function listSyncs(): string[] {
  const files = readdirSync('src', { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'));
  return files.sort().flatMap((file) => {
    const source = readFileSync(`src/${file}`, 'utf8');
    return [...source.matchAll(CALL)].map((call) => nameOf(file, source, call.index, call[2] ?? call[3]));
  });
}

function addSwitches(source: string, path: string): string | undefined {
  const root = `${resolve('src')}/`;
  if (!path.startsWith(root)) return undefined;
  return source.replace(CALL, (_, dot, method, bare, at) => {
    const name = nameOf(path.slice(root.length), source, at, method ?? bare);
    const key = `[globalThis.syncSwitch('${name}', '${method ?? bare}')](`;
    return bare ? `({ ${bare} })${key}` : `${dot === '?.' ? dot : ''}${key}`;
  });
}

/** Gives, by sync, the first test in the file that passes with it and fails without it. */
async function tryFile(file: string, syncs: string[]): Promise<Map<string, string>> {
  const directory = resolve(`test/simulation/.mutants-${process.pid}`);
  const path = resolve(`test/${file}.test.ts`);
  const rounds = ['', ...syncs].map(
    (sync, at) => `round(${JSON.stringify(sync)}, () => import('${path}?round=${at}'));`,
  );
  mkdirSync(directory);
  try {
    writeFileSync(`${directory}/rounds.ts`, `import { round } from '${SWITCH}';\n${rounds.join('\n')}`);
    const vitest = await startVitest(
      'test',
      [],
      {
        config: false,
        watch: false,
        include: [`${directory}/rounds.ts`],
        testTimeout: 60_000,
        hookTimeout: 60_000,
        reporters: [{}],
        dangerouslyIgnoreUnhandledErrors: true,
      },
      { plugins: [{ name: 'mutate', enforce: 'pre', transform: addSwitches }] },
    );
    const [module] = vitest.state.getTestModules();
    await vitest.close();
    if (module.errors().length > 0) throw new Error(`${path} did not load: ${module.errors()[0].message}`);
    const caught = new Map<string, string>();
    for (const [at, suite] of [...module.children.suites()].entries()) {
      const [failed] = suite.children.allTests('failed');
      if (failed && at === 0) console.log(`${file} fails with every sync in place: ${failed.name}`);
      else if (failed) caught.set(suite.name, `${file} > ${failed.name}`);
    }
    return caught;
  } finally {
    rmSync(directory, { recursive: true });
  }
}

/** Prints a line for each sync whose name matches the word, and gives the numbers of those tried and of those caught. */
export async function takeOutSyncs(word: string): Promise<{ count: number; caughtCount: number }> {
  const left = new Set(listSyncs().filter((name) => new RegExp(word).test(`sync: ${name}`)));
  const count = left.size;
  for (const [file, source] of CATCHERS) {
    const syncs = [...left].filter((name) => source.test(name));
    for (const [name, test] of syncs.length > 0 ? await tryFile(file, syncs) : []) {
      left.delete(name);
      console.log(`sync: ${name}: ${test}`);
    }
  }
  for (const name of left) console.log(`sync: ${name}: NOT CAUGHT`);
  return { count, caughtCount: count - left.size };
}
