import { existsSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { readSegment, type SegmentRecord } from 'klamm';
import { describe, expect, it } from 'vitest';
import { buildMarker } from '../../src/record/control.ts';
import { Attribute, CODECS } from '../../src/record/header.ts';
import { FIELD, FIELD_NAMES, hasField, unpackField } from '../support/field.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { legacyMessage } from '../support/legacy-messages.ts';
import { batchOf, shorthandOf } from '../support/wire-batches.ts';

const dir = temporaryDir();

function segmentOf(...parts: Buffer[]) {
  writeFileSync(`${dir}/0.log`, Buffer.concat(parts));
  return `${dir}/0.log`;
}

async function read(...args: Parameters<typeof readSegment>) {
  const records: SegmentRecord[] = [];
  try {
    for await (const record of readSegment(...args)) records.push(record);
    return { records };
  } catch (error) {
    return { records, error };
  }
}

it('reads every format and codec, and a batch larger than its window', async () => {
  const old = [0, 1].map((magic) =>
    legacyMessage(magic, { offset: magic, key: Buffer.from('v'), value: Buffer.from(`${magic}`) }),
  );
  const packed = CODECS.map((codec, index) => batchOf(`c=${codec}`, 1, { codec, baseOffset: 2 + index }));
  const { records, error } = await read(
    segmentOf(...old, ...packed, batchOf(`big=${'x'.repeat(600_000)}`, 1, { baseOffset: 9 })),
  );
  expect([error, records.pop()?.value?.length]).toEqual([undefined, 600_000]);
  expect(records.map(shorthandOf).join(' ')).toBe('0:v=0 1:v=1 2:c=none 3:c=gzip 4:c=snappy 5:c=lz4 6:c=zstd');
});

it('gives markers only on request', async () => {
  const producer = { producerId: 7, producerEpoch: 0 };
  const marker = buildMarker({ ...producer, baseOffset: 1, commits: false, coordinatorEpoch: 0, timestamp: 1 });
  const path = segmentOf(batchOf('a=1', 1, { ...producer, attributes: Attribute.transactional }), marker);
  const data = { offset: 0, producerId: 7, transactional: true, control: null };
  expect((await read(path)).records).toMatchObject([data]);
  expect((await read(path, { control: true })).records).toMatchObject([data, { offset: 1, control: 'abort' }]);
});

const SOUND = batchOf('a=1');
it.each([
  ['nothing', Buffer.alloc(0), undefined],
  ['the zeros of a preallocated file', Buffer.alloc(300_000), undefined],
  ['zeros with records behind them', Buffer.concat([Buffer.alloc(300_000), SOUND]), 'KLAMM_CORRUPT_BATCH'],
  ['half a batch', SOUND.subarray(0, 65), 'KLAMM_CORRUPT_BATCH'],
  ['a wrong checksum', Buffer.from(SOUND).fill(1, SOUND.length - 2), 'KLAMM_CORRUPT_BATCH'],
  ['an offset that goes back', SOUND, 'KLAMM_CORRUPT_BATCH'],
])('gives what comes before %s, and then ends or throws', async (_, tail, code) => {
  const { records, error } = await read(segmentOf(SOUND, tail));
  expect([records.length, error?.code]).toEqual([1, code]);
  if (code) expect(error.message).toContain(`0.log, byte ${SOUND.length}`);
});

it('names a path that is no file', async () => {
  for (const path of [dir, `${dir}/missing.log`]) {
    expect((await read(path)).error).toMatchObject({
      code: 'KLAMM_UNREADABLE_FILE',
      message: expect.stringContaining(path),
    });
  }
});

it.runIf(process.platform === 'linux')('closes its file when the reader breaks off', async () => {
  const path = segmentOf(SOUND, SOUND);
  const isOpen = () =>
    readdirSync('/proc/self/fd').some(
      (name) => existsSync(`/proc/self/fd/${name}`) && readlinkSync(`/proc/self/fd/${name}`) === path,
    );
  const reading = readSegment(path);
  await reading.next();
  expect(isOpen()).toBe(true);
  await reading.return?.();
  expect(isOpen()).toBe(false);
});

describe.runIf(hasField)("Kafka's own segments", () => {
  it.each(FIELD_NAMES)("of %s hold the records that Kafka's dump-log counted", async (name) => {
    const directory = unpackField(name, dir);
    const { partitions } = JSON.parse(readFileSync(`${FIELD}/expected.json`, 'utf8'))[name];
    for (const [partition, { logStart, first, last, records }] of Object.entries(partitions)) {
      const files = readdirSync(`${directory}/${partition}`).filter((file) => file.endsWith('.log'));
      const reads = await Promise.all(files.sort().map((file) => read(`${directory}/${partition}/${file}`)));
      const offsets = reads
        .flatMap((each) => each.records.map(({ offset }) => offset))
        .filter((offset) => offset >= logStart);
      expect(reads.filter(({ error }) => error)).toEqual([]);
      expect([offsets[0], offsets.at(-1), offsets.length], partition).toEqual([first, last, records]);
    }
  });
});
