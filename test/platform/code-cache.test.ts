import * as fs from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, it } from 'vitest';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { ROOT, runIn, runProgram } from '../support/user-project.ts';

const NOBODY = 65_534;
const isRoot = process.geteuid?.() === 0;
let [dir, home, cache] = ['', '', ''];

beforeEach(() => {
  dir = temporaryDir();
  home = join(dir, 'home');
  cache = join(home, '.cache/klamm/code');
  fs.mkdirSync(home, { mode: 0o700 });
  const loader = JSON.stringify(join(ROOT, 'dist/code-cache.cjs'));
  fs.writeFileSync(join(dir, 'entry.cjs'), `require(${loader}).cachingRequire(__dirname, 'test')('./main.cjs');`);
  build('one');
});
afterEach(() => removeDir(dir));

const build = (word: string) => fs.writeFileSync(join(dir, 'main.cjs'), `process.stdout.write('${word}');`);
const files = () => fs.readdirSync(cache).map((name) => join(cache, name));

function run(env: Record<string, string> = {}, ...flags: string[]): Promise<string> {
  const variables = { HOME: home, XDG_CACHE_HOME: '', NODE_DISABLE_COMPILE_CACHE: '', ...env };
  return outputOf(runIn(dir, [process.execPath, ...flags, 'entry.cjs'], variables));
}

/** Leaves the code of `one` as the cache of `two`, so that the output tells whether the cache was used. */
async function swapCode(): Promise<string> {
  await run();
  const [one = ''] = files();
  build('two');
  expect(await run()).toBe('two');
  const two = files().find((path) => path !== one) as string;
  fs.renameSync(one, two);
  expect(await run()).toBe('one');
  return two;
}

it('runs from the cache, but not from that of another source of the same length', async () => {
  const path = await swapCode();
  expect([fs.statSync(cache).mode & 0o777, fs.statSync(path).mode & 0o777]).toEqual([0o700, 0o600]);
  expect(await run({ NODE_DISABLE_COMPILE_CACHE: '1' })).toBe('two');
});

it('replaces a file that is damaged, short, open to others, a link, or for other flags', async () => {
  const path = await swapCode();
  const sound = fs.readFileSync(path);
  const flipped = sound.map((byte, at) => (at === sound.length - 20 ? byte ^ 1 : byte));
  fs.writeFileSync(join(dir, 'target'), sound, { mode: 0o600 });
  const harms = [
    () => fs.writeFileSync(path, flipped),
    () => fs.truncateSync(path, sound.length >> 1),
    () => fs.truncateSync(path, 0),
    () => fs.chmodSync(path, 0o620),
    ...(isRoot ? [() => fs.chownSync(path, NOBODY, NOBODY)] : []),
    () => [fs.rmSync(path), fs.symlinkSync(join(dir, 'target'), path)],
  ];
  for (const harm of harms) {
    fs.writeFileSync(path, sound);
    harm();
    const { ino } = fs.lstatSync(path);
    expect(await run()).toBe('two');
    expect(fs.lstatSync(path).ino).not.toBe(ino);
  }
  expect(fs.readFileSync(join(dir, 'target'))).toEqual(sound);
  fs.writeFileSync(path, sound);
  expect(await run({}, '--no-opt')).toBe('two');
});

it('neither reads nor writes where another user can change the directory or one above it', async () => {
  await swapCode();
  for (const path of [cache, home, dir]) {
    fs.chmodSync(path, 0o770);
    expect(await run()).toBe('two');
    fs.chmodSync(path, 0o700);
    if (!isRoot) continue;
    fs.chownSync(path, NOBODY, NOBODY);
    expect(await run()).toBe('two');
    fs.chownSync(path, 0, 0);
  }
  expect(await run()).toBe('one');
});

it('runs where no cache can be made, and makes no home', async () => {
  for (const HOME of ['', 'home', join(dir, 'main.cjs'), join(dir, 'absent')]) expect(await run({ HOME })).toBe('one');
  fs.chmodSync(home, 0o777);
  expect(await run()).toBe('one');
  expect(fs.readdirSync(dir, { recursive: true }).sort()).toEqual(['entry.cjs', 'home', 'main.cjs']);
});

it('leaves one file after starts at the same time', async () => {
  expect(await Promise.all([run(), run(), run(), run()])).toEqual(['one', 'one', 'one', 'one']);
  expect(files()).toHaveLength(1);
});

it('removes its oldest files above 32 MiB, and no others', async () => {
  fs.mkdirSync(cache, { recursive: true, mode: 0o700 });
  for (const [age, name] of ['new.v8', 'old.v8', 'half-written.v8.k3x', 'notes'].entries()) {
    fs.writeFileSync(join(cache, name), '');
    fs.truncateSync(join(cache, name), 20 << 20);
    fs.utimesSync(join(cache, name), 1000 - age, 1000 - age);
  }
  await run();
  expect(fs.readdirSync(cache).sort()).toEqual(['new.v8', 'notes', expect.stringMatching(/^test\.main/)]);
});

it('keeps the code of a broker that a program has closed at once', async () => {
  const source = `import { startTestBroker } from 'klamm/testing'; await (await startTestBroker()).close();`;
  await outputOf(runProgram(source, { env: { XDG_CACHE_HOME: join(home, '.cache'), NODE_DISABLE_COMPILE_CACHE: '' } }));
  expect(fs.readdirSync(cache)).toContainEqual(expect.stringMatching(/^test-broker-thread\.broker-/));
});
