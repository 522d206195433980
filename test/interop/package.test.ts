// Klamm as its users get it: installed by npm, in an empty directory outside the checkout.
import { hash } from 'node:crypto';
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { serveConsole } from '../console/serve.ts';
import { launchBrowser, openTab } from '../support/browser.ts';
import { startCluster } from '../support/cluster.ts';
import { removeDir, spawnChild, temporaryDir } from '../support/leftovers.ts';
import { brokenLinksIn, pagesIn } from '../support/page-links.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { startMinio } from '../support/stores.ts';
import { until } from '../support/until.ts';
import { ROOT, runIn } from '../support/user-project.ts';
import { codecIn } from '../support/wire-batches.ts';
import { checkNumbered, writeNumbered } from '../tiering/numbered.ts';
import { BRISK, localLog, tiered, untilTiered } from '../tiering/real-broker.ts';

const NPM_INSTALL = ['npm', 'install', '--prefer-offline', '--no-audit', '--no-fund'];
/** npm installs the development packages in a clone, and builds it twice. */
const GIT_INSTALL_MS = 900_000;
const tool = (name: string) => join(ROOT, 'node_modules/.bin', name);
const scratch = temporaryDir();
const repository = join(scratch, 'repository');
let tarball: string;

/** Both ways in start from a commit of the files as they are now, so nothing that Git ignores can help. */
beforeAll(async () => {
  const listing = await outputOf(runIn(ROOT, ['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard']));
  for (const name of listing.split('\0')) {
    if (name && !name.startsWith('node_modules') && existsSync(ROOT + name))
      cpSync(ROOT + name, join(repository, name));
  }
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@localhost', '-c', 'commit.gpgsign=false'];
  for (const step of [['init'], ['add', '.'], [...author, 'commit', '-m', 'test']]) {
    await outputOf(runIn(repository, ['git', ...step]));
  }
  symlinkSync(join(ROOT, 'node_modules'), join(repository, 'node_modules'));
  await outputOf(runIn(repository, ['npm', 'pack', '--pack-destination', scratch]));
  tarball = join(scratch, String(readdirSync(scratch).find((name) => name.endsWith('.tgz'))));
});
afterAll(() => removeDir(scratch));

async function install(name: string, ...args: string[]) {
  const dir = join(scratch, name);
  mkdirSync(dir);
  writeFileSync(join(dir, 'package.json'), '{}');
  await outputOf(runIn(dir, [...NPM_INSTALL, ...args]));
  return dir;
}

/** The topic's own codec has the broker compress as well as check. */
async function expectToServeKcat(dir: string) {
  const settings = ['listeners=PLAINTEXT://127.0.0.1:0', 'klamm.http.listener=off'].flatMap((each) => [
    '--override',
    each,
  ]);
  const { child, exited } = spawnChild(['npx', '--no', 'klamm', 'start', ...settings], { cwd: dir, detached: true });
  // npx does not pass a signal on to its command, so it goes to both, as from a terminal.
  onTestFinished(async () => {
    if (child.exitCode === null) process.kill(-Number(child.pid), 'SIGINT');
    await exited;
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream?.on('data', (text) => (output += text));
  const address = await until('the broker', () => {
    if (child.exitCode !== null) throw new Error(output);
    return /Listening on PLAINTEXT:..([\d.:]+)"/.exec(output)?.[1];
  });
  const lines = Array.from({ length: 2000 }, (_, index) => `record ${index} of a batch worth compressing\n`).join('');
  writeFileSync(join(dir, 'lines'), lines);
  const klamm = [process.execPath, 'node_modules/klamm/bin/klamm.js'];
  for (const [sent, stored] of [
    ['snappy', 'lz4'],
    ['lz4', 'zstd'],
    ['zstd', 'snappy'],
  ]) {
    const creation = [
      'topics',
      '--bootstrap-server',
      address,
      '--create',
      '--topic',
      sent,
      '--config',
      `compression.type=${stored}`,
    ];
    await outputOf(runIn(dir, [...klamm, ...creation]));
    const kcat = ['kcat', '-b', address, '-t', sent];
    await outputOf(runCommand([...kcat, '-P', '-z', sent], join(dir, 'lines')));
    expect(
      await outputOf(runCommand([...kcat, '-C', '-e', '-X', 'check.crcs=true', '-X', 'fetch.wait.max.ms=10'])),
    ).toBe(lines);
    expect(codecIn(readFileSync(join(dir, `klamm-data/${sent}-0/${'0'.repeat(20)}.log`)))).toBe(stored);
  }
}

async function expectToShowTheConsole(dir: string) {
  const klamm = [process.execPath, join(dir, 'node_modules/klamm/bin/klamm.js')];
  const [demo, browser] = await Promise.all([serveConsole(['demo', '--port', '0'], klamm), launchBrowser()]);
  onTestFinished(async () => void (await Promise.all([demo.stop(), browser.close()])));
  const { page, faults, go } = await openTab(browser, demo.url);
  await go('#/topics/profiles');
  // It has a size only with the style sheet, and a record is opened by a worker.
  expect((await page.locator('.span').first().boundingBox())?.height).toBe(38);
  await page.getByRole('link', { name: 'Records', exact: true }).click();
  await page
    .getByText(/^user-\d+$/)
    .first()
    .waitFor();
  expect(faults).toEqual([]);
}

async function expectToReachEtcdAndS3(dir: string) {
  const minio = await startMinio();
  onTestFinished(() => minio.close());
  const cluster = await startCluster({
    brokers: 1,
    settings: { ...BRISK, ...minio.settings('installed') },
    perBroker: () => ({ program: join(dir, 'node_modules/klamm/bin/klamm.js') }),
  });
  onTestFinished(() => cluster.close());
  const broker = cluster.broker(1);
  await cluster.createTopic('t', { settings: { ...tiered(), 'min.insync.replicas': 1 } });
  await writeNumbered(broker, 't', 4000);
  await untilTiered(broker, 't');
  expect(localLog(broker, 't').bases[0]).toBeGreaterThan(0);
  expect(await checkNumbered(broker, 't')).toEqual([0, 4000]);
}

const PROGRAM = `
import { KlammError, type LogRecord, openLog, readSegment, startBroker } from 'klamm';
import { startTestBroker } from 'klamm/testing';

async function main(): Promise<void> {
  await using test = await startTestBroker({ topics: { orders: { records: [{ value: 'seeded' }] } } });
  const texts: (string | null)[] = (await test.read('orders')).map(({ value }) => value);
  await using log = await openLog(process.argv[1] + '-log', { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 1 });
  await log.append([{ key: 'k', value: 'old' }, { key: 'k', value: 'new' }]);
  for (let first: LogRecord | undefined; first?.offset !== 1; await new Promise((done) => setTimeout(done, 20))) {
    first = (await log.read().next()).value;
  }
  for await (const { value } of readSegment(process.argv[1] + '-log/log-0/${'0'.repeat(20)}.log')) {
    texts.push(value?.toString('utf8') ?? null);
  }
  // @ts-expect-error: a config's name is checked
  const rejection: unknown = await startBroker({ config: { 'log.dirz': '.' } }).catch((error: unknown) => error);
  console.log(...texts, rejection instanceof KlammError && rejection.code);
}
void main();
`;

/** The project's `types` do not name Node's, and the compiler checks the package's declarations too. */
async function expectToCompileAndRun(dir: string) {
  const compilerOptions = {
    strict: true,
    exactOptionalPropertyTypes: true,
    target: 'es2022',
    module: 'nodenext',
    types: [],
  };
  const files = ['imports.mts', 'requires.cts'];
  for (const name of files) writeFileSync(join(dir, name), PROGRAM);
  writeFileSync(join(dir, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
  expect(await runIn(dir, [tool('tsc')])).toMatchObject({ exitCode: 0, stdout: '' });
  for (const name of ['imports.mjs', 'requires.cjs']) {
    expect(await runIn(dir, [process.execPath, name])).toEqual({
      exitCode: 0,
      stdout: 'seeded new KLAMM_BAD_SETTING\n',
      stderr: '',
    });
  }
}

it('passes publint with nothing to suggest', async () => {
  expect(await outputOf(runCommand([tool('publint'), '--strict', tarball]))).toContain('All good');
});

function filesOfKlammIn(dir: string) {
  const root = join(dir, 'node_modules/klamm');
  const names = readdirSync(root, { recursive: true, encoding: 'utf8' }).filter((name) =>
    statSync(join(root, name)).isFile(),
  );
  return Object.fromEntries(names.map((name) => [name, hash('sha1', readFileSync(join(root, name)))]));
}

describe('once installed', () => {
  let packed: string;
  let cloned: string;
  beforeAll(async () => {
    [packed, cloned] = await Promise.all([install('packed', tarball), install('cloned', `git+file://${repository}`)]);
  }, GIT_INSTALL_MS);

  it('from the tarball, it serves kcat through npx', () => expectToServeKcat(packed));
  it('from the tarball, it shows the console', () => expectToShowTheConsole(packed));
  it('from a git URL, it serves kcat through npx', () => expectToServeKcat(cloned));
  it('takes less than 25 MB on disk, with all that it depends on', async () => {
    const kibibytes = Number.parseInt(await outputOf(runCommand(['du', '-sk', join(packed, 'node_modules')])), 10);
    expect(kibibytes * 1024).toBeLessThan(25_000_000);
  });
  it('holds the manual, and all that its links lead to', () => {
    const root = join(packed, 'node_modules/klamm');
    expect(pagesIn(root)).toEqual(pagesIn(ROOT));
    expect(pagesIn(root).flatMap((page) => brokenLinksIn(root, page))).toEqual([]);
  });
  it('reaches etcd and S3 with nothing more installed', () => expectToReachEtcdAndS3(packed));
  it('holds the licences of the packages that it bundles', () => {
    const read = (name: string) => readFileSync(join(packed, 'node_modules/klamm/dist', name), 'utf8');
    const titles = read('vendor/LICENSES.txt').match(/^\S+(?= [\d.]+ \()/gm);
    expect(titles).toEqual(
      expect.arrayContaining(['@aws-sdk/client-s3', '@grpc/grpc-js', 'jose', 'long', 'node-forge', 're2js']),
    );
    expect(read('broker.LICENSES.txt')).toMatch(/^commander .*Permission is hereby granted/s);
  });
  it('has the same code and types either way', () => expect(filesOfKlammIn(cloned)).toEqual(filesOfKlammIn(packed)));
});

it('compiles and runs in a strict TypeScript project, with import and require', async () =>
  expectToCompileAndRun(await install('typed', tarball, '@types/node@20')));

it('serves kcat with no native code, and with no install script run', async () => {
  const dir = await install('plain', '--omit=optional', '--ignore-scripts', tarball);
  const files = readdirSync(join(dir, 'node_modules'), { recursive: true, encoding: 'utf8' });
  expect(files.filter((name) => name.endsWith('.node'))).toEqual([]);
  await expectToServeKcat(dir);
});
