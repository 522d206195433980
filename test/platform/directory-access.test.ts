// Who else can get at a directory: the machine's other users, and a second process, in this container or another.
import { spawnSync } from 'node:child_process';
import { chmodSync, lstatSync, mkdirSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { openLog } from '../../src/library/index.ts';
import { hasLockSocket, showLockSocket } from '../../src/platform/disk/lock-socket.ts';
import { type BrokerOptions, startKlamm } from '../support/broker-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

const CONTAINER = ['unshare', '--map-root-user', '--net', '--pid', '--fork', '--kill-child', '--mount-proc'];
const hasContainers = spawnSync(CONTAINER[0], [...CONTAINER.slice(1), 'true']).status === 0;

function scratch() {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  return dir;
}

async function start(options: BrokerOptions) {
  const broker = await startKlamm(options);
  onTestFinished(() => broker.close());
  return broker;
}

const entriesUnder = (dir: string) => readdirSync(dir, { recursive: true, encoding: 'utf8' });
const openToOthers = (dir: string) =>
  entriesUnder(dir).filter((name) => {
    const status = lstatSync(join(dir, name), { throwIfNoEntry: false });
    return status && !status.isSymbolicLink() && status.mode & 0o077;
  });

describe.skipIf(process.platform === 'win32')("the machine's other users", () => {
  test('can read nothing that a broker, its store, an import or openLog makes', async () => {
    const dir = scratch();
    mkdirSync(`${dir}/store`, 0o700);
    const settings = {
      'remote.log.storage.system.enable': true,
      'klamm.remote.url': `${pathToFileURL(`${dir}/store`)}`,
      'remote.log.manager.task.interval.ms': 20,
    };
    const wrapper = ['sh', '-c', 'umask 0 && exec "$@"', 'sh'];
    const broker = await start({ directory: `${dir}/new/data`, settings, wrapper });
    await broker.createTopic('t', { 'remote.storage.enable': true, 'internal.segment.bytes': 100 });
    for (const word of ['a=1', 'b=2']) await broker.append('t', batchOf(word, Date.now()));
    await until('an upload', () => entriesUnder(`${dir}/store`).some((name) => name.endsWith('.manifest')));
    expect(openToOthers(dir)).toEqual([]);
    await broker.stop();
    expect(await runKlamm('import', broker.directory, '--to', `${dir}/imported`)).toMatchObject({ exitCode: 0 });
    await (await openLog(`${dir}/log`)).close();
    expect(openToOthers(dir)).toEqual([]);
  });

  test('are shut out of the directories that were left open, and the directory itself keeps its mode', async () => {
    const directory = `${scratch()}/data`;
    await (await openLog(directory)).close();
    const dirs = readdirSync(directory).filter((name) => name.endsWith('-0'));
    for (const name of ['.', ...dirs]) chmodSync(join(directory, name), 0o755);
    await (await openLog(directory)).close();
    expect(dirs).toContain('__cluster_metadata-0');
    expect([statSync(directory).mode & 0o777, openToOthers(directory)]).toEqual([0o755, []]);
  });
});

describe.skipIf(!hasContainers)('a process in another container', () => {
  test.each([
    ['1', '1'],
    ['1', '0'],
    ['0', '1'],
  ])('is kept out until the holder is killed, with KLAMM_PORTABLE=%s for that and %s for it', async (first, second) => {
    // The path is too long for a socket's address.
    const directory = `${scratch()}/${'d'.repeat(120)}`;
    const broker = await start({ directory, env: { KLAMM_PORTABLE: first } });
    const elsewhere = (...args: string[]) =>
      runCommand([...CONTAINER, 'env', `KLAMM_PORTABLE=${second}`, ...KLAMM_COMMAND, ...args]);
    const rivals = await Promise.all([
      elsewhere('start', '--override', `log.dirs=${directory}`),
      elsewhere('verify', '--repair', directory),
      elsewhere('import', directory, '--to', `${directory}.copy`),
    ]);
    for (const { stdout, stderr } of rivals) expect(stdout + stderr).toContain('is in use by');
    await broker.kill();
    expect(await elsewhere('verify', '--repair', directory)).toMatchObject({ exitCode: 0 });
    expect(readdirSync(directory).filter((name) => name.startsWith('.lock'))).toEqual([]);
  });
});

test.skipIf(process.platform !== 'linux')('of contenders that come at once, each sees another', async () => {
  const directory = scratch();
  const sockets = await Promise.all([1, 2, 3].map(() => showLockSocket(directory)));
  for (const { name } of sockets) expect(await hasLockSocket(directory, { own: name, removesDead: true })).toBe(true);
  for (const socket of sockets) socket.close();
  expect(readdirSync(directory)).toEqual([]);
});
