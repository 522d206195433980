// What Klamm adds to Kafka's tool. The output itself is compared with Kafka's in test/interop.
import { mkdirSync, writeFileSync } from 'node:fs';
import { afterAll, expect, test } from 'vitest';
import { buildBatch } from '../../src/record/build.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { runCommand } from '../support/run-command.ts';
import { KLAMM_COMMAND, runKlamm } from '../support/run-klamm.ts';
import { batchOf } from '../support/wire-batches.ts';

const dir = temporaryDir();
afterAll(() => removeDir(dir));

function segment(baseOffset: number, ...batches: Buffer[]) {
  const path = pathOf(dir, baseOffset, '.log');
  writeFileSync(path, Buffer.concat(batches));
  return path;
}

const hostile = { key: Buffer.from([0xff]), value: Buffer.from('\u001b[2J\u009b\n'), timestamp: 70 };
const path = segment(
  0,
  batchOf('a=1 b=2 a=3', [10, 30, 20]),
  batchOf('c=4 a', [40, 50], { baseOffset: 3, codec: 'lz4' }),
  buildBatch([{ ...hostile, headers: [{ name: 'h\u0007', value: Buffer.from('1') }] }], { baseOffset: 5 }),
);

async function objectsOf(...flags: string[]) {
  const { stdout } = await runKlamm('dump-log', '--json', path, ...flags);
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

test.each([
  ['--from-offset 2 --to-offset 3 --deep-iteration', '[0 2 [3 3'],
  ['--from-offset 4', '[3 [5'],
  ['--from-time 25 --to-time 40 --deep-iteration', '[0 1 [3 3'],
  ['--from-time 11 --to-time 19', ''],
  ['--key a', '[0 0 2 [3 4'],
  ['--key a --from-time 1970-01-01T00:00:00.030Z', '[3 4'],
])('%s shows the batches and records %s', async (flags, shown) => {
  const words = (await objectsOf(...flags.split(' '))).slice(2).map((each) => each.offset ?? `[${each.baseOffset}`);
  expect(words.join(' ')).toBe(shown);
});

test('reads what was set aside', async () => {
  const aside = `${dir}/set-aside/00000000000000000000.log.0.damaged`;
  mkdirSync(`${dir}/set-aside`);
  writeFileSync(aside, batchOf('kept=1'));
  expect((await runKlamm('dump-log', '--print-data-log', aside)).stdout).toContain('key: kept payload: 1');
});

test('gives every byte of a record in JSON', async () => {
  const records = (await objectsOf('--print-data-log')).filter(({ type }) => type === 'record');
  expect(records.slice(-2)).toMatchObject([
    { offset: 4, timestamp: 50, key: 'a', value: null },
    { keyBase64: '/w==', value: hostile.value.toString(), headers: [{ key: 'h\u0007', value: '1' }] },
  ]);
});

test("gives a pipe users' bytes as they are, and a terminal their escapes", async () => {
  const args = ['dump-log', '--print-data-log', '--from-offset', '5', path];
  expect((await runKlamm(...args)).stdout).toContain(`[h\u0007] key: \ufffd payload: ${hostile.value}\n`);
  const [node, ...rest] = KLAMM_COMMAND;
  const { stdout } = await runCommand([
    node,
    '--import',
    'data:text/javascript,process.stdout.isTTY=true',
    ...rest,
    ...args,
  ]);
  expect(stdout).toContain(String.raw`[h\u0007] key: ${'\ufffd'} payload: \u001b[2J\u009b\u000a`);
});

test('ends quietly when its reader has seen enough', async () => {
  const long = segment(100, ...Array.from({ length: 5000 }, (_, at) => batchOf('a=1', 1, { baseOffset: 100 + at })));
  const piped = await runCommand([
    'bash',
    '-o',
    'pipefail',
    '-c',
    '"$@" | head -n 1',
    'bash',
    ...KLAMM_COMMAND,
    'dump-log',
    long,
  ]);
  expect(piped).toEqual({ exitCode: 0, stdout: `Dumping ${long}\n`, stderr: '' });
});

test.each([
  [[], /No file is named/],
  [[`${dir}/none.log`], /does not exist/],
  [[segment(7, batchOf('a=1'), Buffer.alloc(100))], /7\.log, byte 70: no batch can have 12 bytes/],
  [[path, '--value-decoder-class', 'com.example.Avro'], /cannot load the Java class com.example.Avro/],
  [[path, '--from-offset', '5', '--to-offset', '4'], /ends before it begins/],
  [[pathOf(dir, 0, '.index'), '--key', 'a'], /The filters choose records/],
])('says in one line what is wrong with %j', async (args, message) => {
  const { exitCode, stderr } = await runKlamm('dump-log', ...args);
  expect([exitCode, stderr.trim().split('\n')]).toEqual([1, [expect.stringMatching(message)]]);
});

test("a partition's directory stands for its segments, in order", async () => {
  const partition = `${dir}/t-0`;
  mkdirSync(partition);
  expect(await runKlamm('dump-log', partition)).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining('no segments'),
  });
  for (const baseOffset of [10, 2])
    writeFileSync(pathOf(partition, baseOffset, '.log'), batchOf('a=1', 0, { baseOffset }));
  const { stdout } = await runKlamm('dump-log', '--key', 'a', partition);
  expect(stdout.match(/\| offset: \d+/g)).toEqual(['| offset: 2', '| offset: 10']);
});
