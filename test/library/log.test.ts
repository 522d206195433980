import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { type Log, type LogRecord, type LogSettings, openLog } from 'klamm';
import { describe, expect, it, onTestFinished } from 'vitest';
import { startKlamm } from '../support/broker-process.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { segmentsIn } from '../support/log-files.ts';
import { until } from '../support/until.ts';
import { ROOT, runIn, runProgram, userProject } from '../support/user-project.ts';
import { batchOf, readShorthand, shorthandOf } from '../support/wire-batches.ts';

const DAY_MS = 86_400_000;

async function open(config: LogSettings = {}, directory = temporaryDir()) {
  const logged: Record<string, unknown>[] = [];
  const log = await openLog(directory, config, { onLog: (entry) => logged.push(entry) });
  onTestFinished(() => log.close());
  return { log, directory, logged };
}

async function all(records: AsyncIterable<LogRecord>) {
  const list: LogRecord[] = [];
  for await (const record of records) list.push(record);
  return list;
}

const words = async (log: Log, from?: number) => (await all(log.read(from))).map(shorthandOf).join(' ');
const failure = (code: string, text = '') => ({ code, message: expect.stringContaining(text) });

describe('appending and reading', () => {
  it('honours limit and signal, in mid-batch too, and rejects what it does not know', async () => {
    const { log } = await open();
    const records = Array.from({ length: 1500 }, () => ({ value: 'x' }));
    await Promise.all([log.append(records), log.append(records)]);
    for (const [from, limit] of [
      [0, 5],
      [1498, 5],
      [7, 1],
      [7, 0],
      [1, 2000],
      [2999, 5],
      [3, Infinity],
    ]) {
      const offsets = (await all(log.read(from, { limit }))).map(({ offset }) => offset);
      expect(offsets).toEqual(Array.from({ length: Math.min(limit, 3000 - from) }, (_, at) => from + at));
    }
    expect(await all(log.follow(2998, { limit: 2 }))).toHaveLength(2);
    await expect(all(log.read(0, { signal: AbortSignal.abort() }))).rejects.toMatchObject({ name: 'AbortError' });
    expect(() => log.read(0, { limit: -1 })).toThrow('limit must be');
    expect(() => log.read(0, { max: 5 } as never)).toThrow('no field "max"');
    for (const [name, input] of Object.entries({ append: [], offsetForTime: 0, deleteBefore: 0 }))
      await expect(log[name](input, { sync: true })).rejects.toThrow('no field "sync"');
  });

  it.each(['producer', 'gzip', 'zstd'])('gives back what it was given, with compression.type=%s', async (codec) => {
    const { log, directory } = await open({ 'compression.type': codec });
    const bytes = new Uint8Array([9, 0, 255, 9]).subarray(1, 3);
    const twice = [
      { name: 'h', value: 'x' },
      { name: 'h', value: null },
    ];
    expect(await log.append({ key: 'é', value: bytes, headers: { a: '' }, timestamp: 5 })).toBe(0);
    expect(
      await log.append([
        { value: '', headers: twice, timestamp: new Date(7) },
        { key: '', value: null, timestamp: 6 },
      ]),
    ).toBe(1);
    expect(await log.append([])).toBe(3);
    await log.close();
    const [empty, x] = [Buffer.alloc(0), Buffer.from('x')];
    const records = await all((await open({}, directory)).log.read());
    expect(records).toEqual([
      {
        offset: 0,
        timestamp: 5,
        key: Buffer.from('é'),
        value: Buffer.from(bytes),
        headers: [{ name: 'a', value: empty }],
      },
      { offset: 1, timestamp: 7, key: null, value: empty, headers: [{ name: 'h', value: x }, twice[1]] },
      { offset: 2, timestamp: 6, key: empty, value: null, headers: [] },
    ]);
    const copy = (await open()).log;
    await copy.append(records);
    expect(await all(copy.read())).toEqual(records);
  });

  it('keeps the order of calls that are not awaited, and reads from any offset across segments', async () => {
    const { log, directory } = await open({ 'internal.segment.bytes': 150_000, 'flush.messages': 1 });
    const pair = (at: number) =>
      [at, at + 1].map((offset) => ({ value: `${offset}`.padEnd(offset === 50 ? 100_000 : 100) }));
    const offsets = Array.from({ length: 1500 }, (_, index) => 2 * index);
    expect(await Promise.all(offsets.map((offset) => log.append(pair(offset))))).toEqual(offsets);
    expect(segmentsIn(`${directory}/log-0`).length).toBeGreaterThan(2);
    for (const from of [0, 51, 1777, 2999, 3000]) {
      const values = (await all(log.read(from))).map(({ value }) => Number(String(value)));
      expect(values).toEqual(Array.from({ length: 3000 - from }, (_, index) => from + index));
    }
  });

  it('ends a read where the log ended when it was asked for', async () => {
    const { log } = await open();
    await log.append({ key: 'a', value: '1' });
    const reading = log.read();
    await log.append({ key: 'b', value: '2' });
    expect((await all(reading)).map(shorthandOf)).toEqual(['0:a=1']);
  });

  it('finds the first record that is as new as a time', async () => {
    const { log } = await open();
    await log.append([10, 30, 20, 40].map((timestamp) => ({ value: '', timestamp })));
    expect(await Promise.all([0, 11, new Date(31), 41].map((time) => log.offsetForTime(time)))).toEqual([0, 1, 3, 4]);
  });

  it('finds each record of long appends by offset and by time, again and again', async () => {
    const { log } = await open();
    // The times go back and forth, and a few records are longer than a part of a map.
    const records = Array.from({ length: 1200 }, (_, at) => ({
      value: `${at} `.repeat(at % 97 === 0 ? 2000 : at % 40),
      timestamp: 1000 + 3 * at + ((at * 7919) % 500),
    }));
    for (let at = 0; at < records.length; at += 400) await log.append(records.slice(at, at + 400));
    for (const start of [0, 450]) {
      await log.deleteBefore(start);
      for (let at = start; at < records.length; at++) {
        const limit = [1, 2, 70, 500][at % 4];
        const read = await all(log.read(at, { limit }));
        const shown = read.map(({ offset, value, timestamp }) => `${offset} ${timestamp} ${value}`);
        const wanted = records
          .slice(at, at + limit)
          .map((each, index) => `${at + index} ${each.timestamp} ${each.value}`);
        expect(shown.join()).toBe(wanted.join());
        const time = records[at].timestamp + (at % 2);
        const found = records.findIndex(({ timestamp }, index) => index >= start && timestamp >= time);
        expect(await log.offsetForTime(time)).toBe(found < 0 ? records.length : found);
      }
    }
  });

  it('gives no record that has been damaged since its append was last looked into', async () => {
    const { log, directory } = await open();
    await log.append(Array.from({ length: 500 }, (_, at) => ({ value: `<${at}>`.padEnd(100) })));
    const valueAt = async (offset: number) => String((await log.read(offset).next()).value.value).trim();
    expect(await valueAt(400)).toBe('<400>');
    const path = `${directory}/log-0/${'0'.repeat(20)}.log`;
    writeFileSync(path, readFileSync(path, 'latin1').replace('<400>', '<444>'), { encoding: 'latin1', flag: 'r+' });
    // This one lies in another part, which is as it was when the whole batch passed its check.
    expect(await valueAt(7)).toBe('<7>');
    await expect(valueAt(400)).rejects.toMatchObject(failure('KLAMM_CORRUPT_BATCH', `${path}, byte 0`));
  });

  it('gives the records before damage, and then names the file and the byte', async () => {
    const { log, directory } = await open();
    for (const value of ['sound', 'spoilt']) await log.append({ value });
    const path = `${directory}/log-0/${'0'.repeat(20)}.log`;
    writeFileSync(path, readFileSync(path, 'latin1').replace('spoilt', 'spoils'), { encoding: 'latin1', flag: 'r+' });
    const reading = log.read();
    expect(String((await reading.next()).value.value)).toBe('sound');
    await expect(reading.next()).rejects.toMatchObject(failure('KLAMM_CORRUPT_BATCH', `${path}, byte 73`));
  });
});

describe('following', () => {
  it('gives every follower each record once, and ends when the log closes', async () => {
    const { log } = await open({ 'flush.messages': 1 });
    await log.append({ value: '0' });
    const seen = [[], []] as number[][];
    const following = seen.map(async (offsets, from) => {
      for await (const { offset } of log.follow(from)) offsets.push(offset);
    });
    for (let count = 0; count < 3; count++) await log.append({ value: '' });
    await until('the followers', () => seen.every((offsets) => offsets.includes(3)));
    await Promise.all([log.close(), ...following]);
    expect(seen).toEqual([
      [0, 1, 2, 3],
      [1, 2, 3],
    ]);
  });

  it('throws when its signal aborts', async () => {
    const { log } = await open();
    const stop = new AbortController();
    const waiting = all(log.follow(0, { signal: stop.signal }));
    stop.abort(new Error('enough'));
    await expect(waiting).rejects.toThrow('enough');
  });

  it('does not let a read that the closing cut short pass for whole', async () => {
    const { log } = await open();
    for (let count = 0; count < 3; count++) await log.append({ value: 'x'.repeat(70_000) });
    const reading = log.read();
    await reading.next();
    await log.close();
    const calls = [
      () => all(reading),
      () => log.append({ value: '' }),
      () => log.flush(),
      () => log.offsetForTime(0),
      () => all(log.follow()),
    ];
    for (const call of calls) {
      await expect(call()).rejects.toMatchObject(failure('KLAMM_LOG_CLOSED'));
    }
  });
});

describe('background work', () => {
  it('keeps old records until retention is asked for, and tells a reader whom that overtakes', async () => {
    const first = await open({ 'segment.ms': 1000 });
    for (const timestamp of [1, 5000, Date.now()]) await first.log.append({ key: 'k', value: 'v', timestamp });
    await first.log.close();
    const { log, logged } = await open({ 'retention.ms': DAY_MS }, first.directory);
    await until('retention', () => log.startOffset === 2);
    expect(await words(log)).toBe('2:k=v');
    await expect(words(log, 1)).rejects.toMatchObject(failure('KLAMM_OFFSET_OUT_OF_RANGE', 'deleted'));
    await expect(words(log, 4)).rejects.toMatchObject(failure('KLAMM_OFFSET_OUT_OF_RANGE', 'beyond'));
    expect(logged.some(({ message }) => String(message).includes('deleted 2 segments'))).toBe(true);
  });

  it('looks up the records that compaction has left of a long append', async () => {
    const { log } = await open({ 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 1 });
    const offsetsFrom = async (from: number) => (await all(log.read(from, { limit: 3 }))).map(({ offset }) => offset);
    const recordOf = (key: number) => ({ key: `${key}`, value: 'x'.repeat(100) });
    const keys = Array.from({ length: 600 }, (_, at) => at);
    await log.append(keys.map(recordOf));
    expect(await offsetsFrom(300)).toEqual([300, 301, 302]);
    await log.append(keys.filter((key) => key % 100 >= 40).map(recordOf));
    await until('compaction', async () => (await all(log.read())).length === keys.length);
    const left = (await all(log.read())).map(({ offset }) => offset);
    for (const from of keys)
      expect(await offsetsFrom(from)).toEqual(left.filter((offset) => offset >= from).slice(0, 3));
  });

  it('compacts', async () => {
    const { log } = await open({ 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 1 });
    await log.append(['a', 'b', 'a'].map((key, index) => ({ key, value: `${index}` })));
    await until('compaction', async () => (await words(log)) === '1:b=1 2:a=2');
    expect(await words(log, 0)).toBe('1:b=1 2:a=2');
  });
});

describe('mistakes', () => {
  it('names a value that JSON cannot show', async () => {
    const { log } = await open();
    await expect(log.append({ value: { id: 1n } as never })).rejects.toThrow('not [object Object]');
  });

  it.each([
    [{ key: 'k' }, 'KLAMM_BAD_ARGUMENT', 'value must be'],
    [{ key: 'k', value: { a: 1 } }, 'KLAMM_BAD_ARGUMENT', 'value must be'],
    [{ key: 'k', value: new Date(0) }, 'KLAMM_BAD_ARGUMENT', 'not [object Date]'],
    [{ key: 'k', value: '', time: 1 }, 'KLAMM_BAD_ARGUMENT', '"time"'],
    [{ key: 'k', value: '', timestamp: 0.5 }, 'KLAMM_BAD_ARGUMENT', 'timestamp'],
    [{ key: 'k', value: '', headers: new Map() }, 'KLAMM_BAD_ARGUMENT', 'headers'],
    ['text', 'KLAMM_BAD_ARGUMENT', 'A record must be'],
    [{ value: '' }, 'KLAMM_WRITE_REFUSED', 'Record 1: Compacted'],
    [{ key: 'k', value: '', timestamp: 2 ** 50 }, 'KLAMM_WRITE_REFUSED', 'Record 1: Timestamp'],
    [{ key: 'k', value: 'x'.repeat(200) }, 'KLAMM_WRITE_REFUSED', 'max.message.bytes'],
  ])('the record %j takes the rest of its append with it', async (record, code, text) => {
    const { log } = await open({ 'cleanup.policy': 'compact', 'max.message.bytes': 200 });
    await expect(log.append([{ key: 'k', value: '' }, record as never])).rejects.toMatchObject(failure(code, text));
    expect(log.endOffset).toBe(0);
  });

  it.each([{ retentionMs: 1 }, { 'retention.ms': 'soon' }, { 'segment.bytes': 1 }, { 'min.insync.replicas': 2 }])(
    'the configs %j are rejected before anything is made',
    async (config) => {
      const directory = temporaryDir();
      await expect(openLog(directory, config as never)).rejects.toMatchObject(
        failure('KLAMM_BAD_SETTING', Object.keys(config)[0]),
      );
      expect(readdirSync(directory)).toEqual([]);
    },
  );

  it("rejects a directory that is open, a file, or another's", async () => {
    const { directory } = await open();
    await expect(openLog(directory)).rejects.toMatchObject(failure('KLAMM_DIRECTORY_LOCKED'));
    const other = temporaryDir();
    mkdirSync(`${other}/holiday-2020`);
    for (const path of [other, `${directory}/log-0`, `${directory}/meta.properties`]) {
      await expect(openLog(path)).rejects.toMatchObject(failure('KLAMM_BAD_DIRECTORY', path));
    }
    expect(readdirSync(other)).toEqual(['holiday-2020']);
    for (const path of ['', 'a,b', undefined])
      await expect(openLog(path as never)).rejects.toMatchObject(failure('KLAMM_BAD_ARGUMENT'));
  });
});

it('is the topic "log" to a broker, and is rejected once that has made other topics', async () => {
  const { log, directory } = await open();
  await log.append({ key: 'a', value: '1', timestamp: 1 });
  await log.close();
  const broker = await startKlamm({ directory });
  onTestFinished(() => broker.close());
  await broker.append('log', batchOf('b=2'));
  expect([await readShorthand(broker, 'log'), (await broker.configsOf('log'))['retention.ms']]).toEqual([
    '0:a=1 1:b=2',
    '-1',
  ]);
  await broker.kill();
  const again = (await open({}, directory)).log;
  expect(await words(again)).toBe('0:a=1 1:b=2');
  await again.close();
  await (await broker.start()).createTopic('orders');
  await broker.stop();
  await expect(openLog(directory)).rejects.toMatchObject(failure('KLAMM_BAD_DIRECTORY', 'orders'));
});

it('prints nothing, lets a program end without closing it, and has the records next time', async () => {
  const source = `require('klamm').openLog(${JSON.stringify(temporaryDir())}).then(async (log) => console.log(await log.append({ value: 'x' })));`;
  for (const stdout of ['0\n', '1\n']) {
    expect(await runProgram(source, { name: 'program.cjs' })).toEqual({ exitCode: 0, stdout, stderr: '' });
  }
});

it('runs the example of an event-sourced store', async () => {
  const project = userProject();
  for (const name of ['bank.js', 'bank.test.js', 'package.json']) {
    writeFileSync(`${project}/${name}`, readFileSync(`${ROOT}examples/event-store/${name}`));
  }
  const { stdout } = await runIn(project, [process.execPath, '--test', '--test-reporter=tap', 'bank.test.js']);
  expect(stdout).toMatch(/# pass 3\n# fail 0/);
});

it('keeps its program running while an append waits for others to share its sync', async () => {
  const { exitCode, stdout } = await runProgram(`
    import { openLog } from 'klamm';
    const log = await openLog('./notes');
    for (let round = 0; round < 100; round++) {
      const first = log.append({ value: 'a' });
      await new Promise(setImmediate);
      await Promise.all([first, log.append({ value: 'b' })]);
      await log.append({ value: 'c' });
    }
    await log.close();
    console.log('closed');
  `);
  expect([exitCode, stdout]).toEqual([0, 'closed\n']);
});
