import { appendFileSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { type LogRecord, type LogSettings, openLog } from 'klamm';
import { expect, onTestFinished, test } from 'vitest';
import { openOn } from '../../src/library/log/open.ts';
import { openReadOnly } from '../../src/library/log/read-only-log.ts';
import { spawnChild, temporaryDir } from '../support/leftovers.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';
import { until } from '../support/until.ts';
import { ROOT } from '../support/user-project.ts';
import { batchOf } from '../support/wire-batches.ts';
import { producerOf, start } from '../testing/support.ts';

async function both(config: LogSettings = {}) {
  const directory = temporaryDir();
  const writer = await openLog(directory, config);
  onTestFinished(() => writer.close());
  return { directory, writer, reader: await openLog(directory, {}, { readOnly: true }) };
}

async function valuesOf(records: AsyncIterable<LogRecord>) {
  const values: string[] = [];
  for await (const { value } of records) values.push(`${value}`);
  return values.join(' ');
}

const recordsOf = (values: string) => values.split(' ').map((value) => ({ value }));
const failure = (code: string) => ({ code: `KLAMM_${code}` });
const segmentsOf = (directory: string) =>
  readdirSync(`${directory}/log-0`).flatMap((name) => (name.endsWith('.log') ? `${directory}/log-0/${name}` : []));

test.each([false, true])('a reader sees appends and deletions at once, with preallocate=%s', async (preallocate) => {
  const { writer, reader } = await both({ preallocate, 'segment.bytes': 1 << 20 });
  expect([reader.endOffset, await valuesOf(reader.read())]).toEqual([0, '']);
  const following = valuesOf(reader.follow(0, { limit: 4 }));
  await writer.append([5, 9, 7].map((timestamp) => ({ value: `${timestamp}`, timestamp })));
  await writer.append({ value: 'd', timestamp: 20 });
  expect([reader.endOffset, await valuesOf(reader.read(1, { limit: 2 })), await following]).toEqual([
    4,
    '9 7',
    '5 9 7 d',
  ]);
  expect(await Promise.all([0, 6, 10, 21].map((time) => reader.offsetForTime(time)))).toEqual([0, 1, 3, 4]);
  await writer.deleteBefore(2);
  expect([reader.startOffset, await valuesOf(reader.read()), await reader.offsetForTime(0)]).toEqual([2, '7 d', 2]);
  for (const offset of [1, 5])
    await expect(valuesOf(reader.read(offset))).rejects.toMatchObject(failure('OFFSET_OUT_OF_RANGE'));
  const waiting = valuesOf(reader.follow(4));
  await reader.offsetForTime(0);
  await reader.close();
  expect(await waiting).toBe('');
  await expect(valuesOf(reader.read())).rejects.toMatchObject(failure('LOG_CLOSED'));
});

test('a reader changes no file, and leaves out a torn end', async () => {
  const { directory, writer } = await both();
  await writer.append(recordsOf('a b'));
  await writer.close();
  appendFileSync(segmentsOf(directory)[0], batchOf('k=torn').subarray(0, -1));
  const state = () =>
    ['', ...readdirSync(directory, { recursive: true })].map((name) => [
      name,
      statSync(`${directory}/${name}`).ctimeMs,
    ]);
  const before = state();
  const reader = await openLog(directory, {}, { readOnly: true });
  expect([await valuesOf(reader.read()), reader.endOffset]).toEqual(['a b', 2]);
  await expect((reader as typeof writer).append({ value: 'c' })).rejects.toMatchObject(failure('READ_ONLY'));
  expect(state()).toEqual(before);
  const second = await openLog(directory);
  await second.append({ value: 'c' });
  await second.close();
  expect(await valuesOf(reader.read())).toBe('a b c');

  await expect(openLog(`${directory}/none`, {}, { readOnly: true })).rejects.toMatchObject(failure('BAD_DIRECTORY'));
  await expect(openLog(directory, { readOnly: true } as never)).rejects.toThrow('third argument');
  await expect(openLog(directory, { 'retention.ms': 1 } as never, { readOnly: true })).rejects.toThrow(
    'for the writer',
  );
});

test('what a reader has shown survives a loss of power, even under write caching', async () => {
  for (let seed = 1; seed <= 10; seed++) {
    const disk = new MemoryDisk();
    const writer = await openOn(testMachine({ disk }), '/log', { 'klamm.write.caching': true });
    await writer.append(recordsOf('a b'));
    await writer.append(recordsOf('c'));
    expect(await valuesOf((await openReadOnly('/log', disk)).read())).toBe('a b c');
    const recovered = await openOn(testMachine({ disk: disk.losePower(seededRandom(seed)) }), '/log', {});
    expect(await valuesOf(recovered.read())).toBe('a b c');
    await Promise.allSettled([recovered.close(), writer.close()]);
  }
});

test('damage and a lost segment fail a read, after the records before them', async () => {
  const { directory, writer } = await both({ 'segment.bytes': 1 << 20 });
  for (const key of 'abcdefg') await writer.append({ key, value: Buffer.alloc(400_000) });
  await writer.append({ key: 'h', value: '' });
  await writer.close();
  const keysUntilFailure = async (from: number) => {
    let keys = '';
    try {
      for await (const { key } of (await openLog(directory, {}, { readOnly: true })).read(from)) keys += key;
    } catch (error) {
      return `${keys} ${error.code}`;
    }
  };
  const [, second, , last] = segmentsOf(directory);
  rmSync(second);
  writeFileSync(last, readFileSync(last).fill(1, 1000, 1001));
  expect([await keysUntilFailure(0), await keysUntilFailure(4)]).toEqual([
    'ab KLAMM_CORRUPT_BATCH',
    'ef KLAMM_CORRUPT_BATCH',
  ]);
});

test('records beyond the maximum age are hidden while no writer runs', async () => {
  const { directory, writer } = await both({ 'klamm.retention.max.ms': 3_600_000 });
  const timestamp = Date.now() - 3_600_000 + 500;
  await writer.append([{ value: 'old', timestamp }, { value: 'new' }, { value: 'older', timestamp }]);
  await writer.close();
  await until('the records to expire', () => Date.now() > timestamp + 3_600_000);
  const reader = await openLog(directory, {}, { readOnly: true });
  expect([reader.startOffset, await valuesOf(reader.read())]).toEqual([1, 'new']);
});

test("a broker's aborted transactions are left out, and an open one ends a read", async () => {
  const broker = await start({ topics: ['log'] });
  const reader = await openLog(broker.directory, {}, { readOnly: true });
  const producer = await producerOf(broker, { transactionalId: 'x' });
  const begin = async (value: string) => {
    const transaction = await producer.transaction();
    await transaction.send({ topic: 'log', messages: [{ value }] });
    return transaction;
  };
  await (await begin('a')).commit();
  await (await begin('aborted')).abort();
  const open = await begin('b');
  await broker.produce('log', recordsOf('c'));
  expect(await valuesOf(reader.read())).toBe('a');
  const following = valuesOf(reader.follow(0, { limit: 3 }));
  await open.commit();
  expect(await following).toBe('a b c');
});

/** Every fourth key is written once, and so must stay. Each value begins with its offset. */
const WRITER = `
  import { openLog } from 'klamm';
  const config = { 'cleanup.policy': 'compact,delete', 'min.cleanable.dirty.ratio': 0.01, 'segment.ms': 30, 'file.delete.delay.ms': 0 };
  const log = await openLog(process.argv[1], config, { onLog: ({ event }) => event === 'cleaning' && console.log(event) });
  for (let offset = 0; offset < 1e6; offset += 4) {
    const keys = [offset, 'x', 'y', 'z'];
    await log.append(keys.map((key, at) => ({ key: String(key), value: String(offset + at).padEnd(200) })));
    if (offset % 400 === 0) await log.deleteBefore(offset / 4);
    await new Promise((resolve) => setTimeout(resolve, 2));
  }`;

test('beside a process that rolls, compacts and deletes, no record is skipped, repeated or out of place', async () => {
  const directory = temporaryDir();
  const { child } = spawnChild([process.execPath, '--input-type=module', '-e', WRITER, directory], { cwd: ROOT });
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  const reader = await until('the log', () => openLog(directory, {}, { readOnly: true }).catch(() => undefined));
  const check = async (from: number, records: AsyncIterable<LogRecord>) => {
    let next = from;
    try {
      for await (const { offset, value } of records) {
        if (offset < next || offset > Math.ceil(next / 4) * 4 || Number(value) !== offset)
          throw new Error(`${offset} with the value ${value} came where ${next} was due`);
        next = offset + 1;
      }
    } catch (error) {
      if (error.code !== 'KLAMM_OFFSET_OUT_OF_RANGE' || reader.startOffset <= next) throw error;
      return Infinity;
    }
    return next;
  };
  const following = check(0, reader.follow(0));
  const cleanings = Number(process.env.KLAMM_CLEANINGS ?? 2);
  for (const deadlineMs = Date.now() + 20_000 * cleanings; output.split('cleaning').length <= cleanings; ) {
    const { startOffset, endOffset } = reader;
    expect(await check(startOffset, reader.read(startOffset))).toBeGreaterThanOrEqual(endOffset - 3);
    expect(Date.now()).toBeLessThan(deadlineMs);
  }
  child.kill('SIGKILL');
  await reader.close();
  expect(await following).toBeGreaterThan(0);
});
