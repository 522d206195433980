import { readdirSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { describe, expect, it, onTestFinished } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { MemoryBroker } from '../simulation/memory-broker.ts';
import { startKlamm } from '../support/broker-process.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { segmentsIn, untilCleaned } from '../support/log-files.ts';
import { runCommand } from '../support/run-command.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';
import { runProgram } from '../support/user-project.ts';
import { batchOf, readShorthand } from '../support/wire-batches.ts';

const preload = fileURLToPath(new URL('../support/like-windows.cjs', import.meta.url));
const env = { NODE_OPTIONS: `--require ${JSON.stringify(preload)}` };

describe.runIf(process.platform === 'linux')('on a disk that rejects what Windows may', () => {
  it('plain calls do fail', async () => {
    const script = `
      const [directory] = process.argv.slice(1);
      fs.openSync(directory + '/a', 'w');
      const calls = [() => fs.renameSync(directory, directory + '2'), () => fs.rmSync(directory + '/a'), () => fs.fsyncSync(fs.openSync(directory))];
      for (const call of calls) try { call(); } catch ({ code }) { console.log(code); }`;
    const { stdout } = await runCommand([process.execPath, '--require', preload, '-e', script, temporaryDir()]);
    expect(stdout).toBe('EBUSY\nEBUSY\nEPERM\n');
  });

  it('a broker rolls, deletes, compacts, recovers and stops, under its readers', async () => {
    const settings = {
      'log.initial.task.delay.ms': 0,
      'log.retention.check.interval.ms': 20,
      'log.cleaner.backoff.ms': 20,
      'log.segment.delete.delay.ms': 0,
      'metadata.log.max.record.bytes.between.snapshots': 500,
    };
    const broker = await startKlamm({ settings, env });
    onTestFinished(() => broker.close());
    const namesIn = (dir = '') => readdirSync(`${broker.directory}/${dir}`).join(' ');
    const expectNoComplaints = () => expect(broker.output().match(/.*("error"|like Windows).*/g)).toBeNull();
    const small = { 'internal.segment.bytes': 100 };
    await broker.createTopic('keyed', { ...small, 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0 });
    await broker.createTopic('short', { ...small, 'retention.bytes': 1 });
    await broker.createTopic('gone', small);
    for (let count = 0; count < 12; count++) {
      for (const topic of ['keyed', 'short', 'gone']) {
        await broker.append(topic, batchOf(`k=${count}`, Date.now()));
        await broker.fetch(topic, Math.max(0, count - 1));
      }
    }
    await untilCleaned(broker.directory, 'keyed', 11);
    await until('retention', () => segmentsIn(`${broker.directory}/short-0`).length === 1);
    await broker.deleteTopic('gone');
    await until('the removals', () => !/gone|deleted/.test(namesIn() + namesIn('keyed-0') + namesIn('short-0')));
    await broker.createTopic('gone', small);
    for (const word of ['new=1', 'new=2']) await broker.append('gone', batchOf(word, Date.now()));
    expectNoComplaints();

    await broker.kill();
    await broker.start();
    await expect(startKlamm({ directory: broker.directory, env })).rejects.toThrow('KLAMM_DIRECTORY_LOCKED');
    expect(await broker.stop()).toBe(0);
    expectNoComplaints();
    expect(namesIn()).toMatch(/^(?!.*\.lock).*cleanshutdown/);

    writeFileSync(`${broker.directory}/gone-0/${'0'.repeat(20)}.timeindex`, Buffer.alloc(12, 1));
    await broker.start();
    await until(
      'the index to be rebuilt',
      async () => (await broker.listOffset('gone', 1)).offset === 0 && broker.output().includes('Rebuilt'),
    );
    const contents = await Promise.all(['keyed', 'gone'].map((topic) => readShorthand(broker, topic)));
    expect(contents).toEqual(['10:k=10 11:k=11', '0:new=1 1:new=2']);
    expectNoComplaints();
  });

  it("a log stays online while the cleaner's swaps meet the syncs of its rolls", async () => {
    const broker = await startKlamm({
      settings: { 'log.initial.task.delay.ms': 0, 'log.cleaner.backoff.ms': 20 },
      env,
    });
    onTestFinished(() => broker.close());
    const compacted = { 'internal.segment.bytes': 100, 'cleanup.policy': 'compact', 'min.cleanable.dirty.ratio': 0 };
    await broker.createTopic('keyed', compacted);
    for (let count = 0; count < 150; count++) await broker.append('keyed', batchOf(`k=${count}`, Date.now()));
    await untilCleaned(broker.directory, 'keyed', 149);
    expect(broker.output().match(/.*("error"|like Windows).*/g)).toBeNull();
  });

  it('a test broker jumps in time, resets and removes its directory', async () => {
    const source = `
      import { existsSync } from 'node:fs';
      import { startTestBroker } from 'klamm/testing';
      const onLog = ({ level, message }) => level === 'info' || console.log(message);
      const broker = await startTestBroker({ topics: { t: { records: [{ value: 'x' }] } }, onLog });
      await broker.advanceTime('8d');
      const afterJump = await broker.read('t');
      await broker.reset();
      const afterReset = await broker.read('t');
      await broker.close();
      console.log(afterJump.length, afterReset.length, existsSync(broker.directory));`;
    expect(await runProgram(source, { env })).toEqual({ exitCode: 0, stdout: '0 1 false\n', stderr: '' });
  });
});

it("leaves a topic's directory alone when the file system takes another topic's name for the same", async () => {
  const machine = testMachine();
  for (const method of ['open', 'stat', 'list', 'rename'] as const) {
    const plain = machine.disk[method].bind(machine.disk);
    machine.disk[method] = (path: string, other: never) => plain(path.replace('/Orders-', '/orders-'), other) as never;
  }
  const broker = await MemoryBroker.open(machine);
  onTestFinished(() => broker.node.close());
  await broker.createTopic('orders');
  await broker.append('orders', batchOf('a=1'));
  await broker.createTopic('Orders');
  expect((await broker.produce('Orders', batchOf('b=2'))).errorCode).toBe(ErrorCode.KAFKA_STORAGE_ERROR);
  expect(broker.complaints).toEqual([expect.stringContaining('differs only in case')]);
  await broker.deleteTopic('Orders');
  expect(machine.disk.list('/data').flatMap(({ name }) => name.match(/^orders.*/i) ?? [])).toEqual(['orders-0']);
  expect(await readShorthand(broker, 'orders')).toBe('0:a=1');
});
