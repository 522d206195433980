// What the pages are told, by a broker and by its directory.

import { describe, expect, onTestFinished, test } from 'vitest';
import { serveDirectory } from '../../src/http/console/on-directory.ts';
import { buildBatch } from '../../src/record/build.ts';
import { CODECS } from '../../src/record/header.ts';
import { placementOf } from '../../src/reports/console/page.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { Clinic, DAY, HOUR, MIB } from '../reports/clinic.ts';
import { seededRandom } from '../support/random.ts';
import { TransactionalProducer } from '../transactions/producer.ts';
import { askConsole } from './serve.ts';

const urlOf = (clinic: Clinic) => `http://${clinic.httpAddress}/`;

async function directoryUrlOf({ machine, settings }: Clinic) {
  const served = await serveDirectory({ machine, path: '/data', settings, port: 0, secret: 'secret' });
  onTestFinished(() => served.close());
  return served.url;
}

const offsetsIn = ({ records }) => records.map(({ offset }) => offset);

describe.each([
  ['a broker', urlOf],
  ['a directory', directoryUrlOf],
])('on %s', (_, open) => {
  test('paging either way meets each record that the cleaner left once, with or without a key', async () => {
    const clinic = await Clinic.start();
    const random = seededRandom(7);
    const settings = { 'cleanup.policy': 'compact', 'segment.ms': HOUR, 'min.cleanable.dirty.ratio': 0 };
    await clinic.createTopic('t', settings);
    const written: { offset: number; key: string; timestamp: number }[] = [];
    for (let batch = 0; batch < 40; batch++) {
      const keys = Array.from({ length: 1 + random.below(60) }, () => `key-${random.below(batch < 30 ? 12 : 400)}`);
      const records = keys.map((key) => ({ key: Buffer.from(key), value: Buffer.alloc(300), timestamp: clinic.nowMs }));
      const first = await clinic.append('t', buildBatch(records, { codec: CODECS[batch % CODECS.length] }));
      written.push(...keys.map((key, index) => ({ offset: first + index, key, timestamp: clinic.nowMs })));
      if (batch % 4 === 3) await clinic.pass(2 * HOUR);
    }
    const [{ segments }] = (await clinic.explain('t')).partitions;
    const activeOffset = Number(segments.at(-1)?.baseOffset);
    const kept = written.filter(({ offset, key }) =>
      written.every((later) => later.key !== key || later.offset <= offset || later.offset >= activeOffset),
    );
    expect(kept.length).toBeLessThan(written.length / 2);

    const url = await open(clinic);
    for (const key of ['', 'y-1', 'absent']) {
      const wanted = offsetsIn({ records: kept.filter((each) => each.key.includes(key)) });
      const [forward, backward]: number[][] = [[], []];
      for (let offset = 0; offset < written.length; ) {
        const page = await askConsole(url, 'records', { topic: 't', key, offset });
        forward.push(...offsetsIn(page));
        offset = page.searched.to;
      }
      for (let before = written.length; before > 0; ) {
        const page = await askConsole(url, 'records', { topic: 't', key, before });
        backward.push(...offsetsIn(page));
        before = page.searched.from;
      }
      expect([forward, backward.reverse()]).toEqual([wanted, wanted]);
    }
    const time = written[written.length - 200].timestamp;
    const [found] = offsetsIn(await askConsole(url, 'records', { topic: 't', time }));
    expect(found).toBe(kept.find(({ timestamp }) => timestamp >= time)?.offset);
    expect(await askConsole(url, 'records', { topic: 't', time: '2999-01-01' })).toMatchObject({ records: [] });
  });

  test('records of transactions say how they ended', async () => {
    const clinic = await Clinic.start();
    await clinic.createTopic('t', { 'retention.ms': -1 });
    const producer = await TransactionalProducer.start(clinic, 'id', 'bumping');
    for (const how of ['abort', 'commit'] as const) {
      await producer.write('t', 'k=v');
      await producer.end(how);
    }
    await producer.write('t', 'k=v');
    const url = await open(clinic);
    const { records } = await askConsole(url, 'records', { topic: 't', offset: 0 });
    expect(records.map(({ kind }) => kind)).toEqual(['aborted', 'abort-marker', 'record', 'commit-marker', 'unstable']);
    expect((await askConsole(url, 'partition', { topic: 't' })).picture.lastStable.offset).toBe(4);
  });

  test('many segments are drawn as fewer runs that keep their bytes, and a run opens into its segments', async () => {
    const clinic = await Clinic.start();
    await clinic.createTopic('t', { 'internal.segment.bytes': 200 });
    for (let count = 0; count < 700; count++) await clinic.write('t');
    await clinic.commit('g', 't', 175);
    const url = await open(clinic);
    const { picture, sizeBytes, refreshMs } = await askConsole(url, 'partition', { topic: 't' });
    const sumOf = (field: string) => picture.spans.reduce((sum, span) => sum + span[field], 0);
    expect(picture.spans.length).toBeLessThanOrEqual(200);
    expect([sumOf('count'), sumOf('sizeBytes')]).toEqual([700, sizeBytes]);
    expect([picture.groups[0].atBytes, picture.highWatermark.atBytes]).toEqual([sizeBytes / 4, sizeBytes]);
    expect(refreshMs).toBeGreaterThanOrEqual(2 * 700);
    const { baseOffset: start, endOffset: end, count } = picture.spans[3];
    const zoomed = (await askConsole(url, 'partition', { topic: 't', start, end })).picture;
    expect(zoomed.spans.map((span) => span.baseOffset)).toEqual(Array.from({ length: count }, (_, at) => start + at));
    expect(zoomed.logStart.atBytes).toBeLessThan(0);
  });

  test('a mistake is named', async () => {
    const clinic = await Clinic.start();
    await clinic.createTopic('t');
    const url = await open(clinic);
    const mistakes = [
      ['topic', { topic: 'absent' }, 'KLAMM_UNKNOWN_TOPIC'],
      ['records', { topic: 't', partition: 1 }, 'KLAMM_UNKNOWN_PARTITION'],
      ['records', { topic: 't', time: 'soon' }, 'KLAMM_BAD_VALUE'],
      ['segment', { topic: 't', segment: -1 }, 'KLAMM_BAD_USAGE'],
      ['group', { id: 'absent' }, 'KLAMM_UNKNOWN_GROUP'],
      ['preview', { topic: 't', set: 'cleanup.policy=shred' }, 'KLAMM_BAD_SETTING'],
      ['preview', { topic: 't', reset: 'colour' }, 'KLAMM_BAD_SETTING'],
      ['preview', { topic: 't' }, 'KLAMM_BAD_USAGE'],
    ] as const;
    for (const [name, query, code] of mistakes) expect((await askConsole(url, name, query)).error?.code).toBe(code);
  });
});

test('a search stops at its limit and goes on from there, and a long value is cut', async () => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t');
  await clinic.write('t', { key: () => 'needle', valueBytes: 5000 });
  for (let count = 0; count < 80; count++) await clinic.write('t', { count: 10, valueBytes: MIB / 11 });
  const url = urlOf(clinic);
  const first = await askConsole(url, 'records', { topic: 't', key: 'needle' });
  expect(first).toMatchObject({ records: [], problem: null });
  const [found] = (await askConsole(url, 'records', { topic: 't', key: 'needle', before: first.searched.from }))
    .records;
  expect([atob(found.value.base64).length, found.value.sizeBytes]).toEqual([1024, 5000]);
  const { records } = await askConsole(url, 'records', { topic: 't', offset: 0, opened: 1 });
  expect(records.map(({ value }) => atob(value.base64).length)).toEqual([5000]);
});

test('a damaged batch ends a list with its cause', async () => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t');
  for (let count = 0; count < 3; count++) await clinic.write('t');
  const file = clinic.machine.disk.open(pathOf('/data/t-0', 0, '.log'), 'write');
  file.write([Buffer.from('x')], (2 * file.size()) / 3 - 10);
  file.close();
  const url = await directoryUrlOf(clinic);
  const page = await askConsole(url, 'records', { topic: 't', offset: 0 });
  expect([offsetsIn(page), page.problem]).toEqual([[0], expect.stringContaining('offset 1 is damaged')]);
});

test('what a preview marks is what the change deletes, and giving a setting up is previewed too', async () => {
  const clinic = await Clinic.start({ 'log.retention.ms': 2.5 * DAY });
  await clinic.createTopic('t', { 'segment.ms': HOUR, 'retention.ms': 30 * DAY });
  for (let day = 0; day < 5; day++) await clinic.write('t', { count: 10, atMs: clinic.nowMs - (4 - day) * DAY });
  const url = urlOf(clinic);
  const { change, topic } = await askConsole(url, 'preview', { topic: 't', reset: 'retention.ms' });
  expect(change.deletedRecords).toBe(20);
  expect(topic.partitions.rows[0].picture.spans.map(({ isDue }) => isDue)).toEqual([true, true, false, false, false]);
  const apply = (body: object) => askConsole(url, 'settings', {}, { method: 'POST', body: JSON.stringify(body) });
  expect((await apply({ topic: 't', set: ['segment.ms=0'], reset: ['retention.ms'] })).error.code).toBe(
    'KLAMM_BAD_SETTING',
  );
  await clinic.pass();
  expect(await clinic.startOffset('t')).toBe(0);
  expect(await apply({ topic: 't', reset: ['retention.ms'] })).toEqual({});
  await clinic.pass();
  expect(await clinic.startOffset('t')).toBe(20);
  expect((await askConsole(url, 'segment', { topic: 't', segment: 10 })).error.code).toBe('KLAMM_SEGMENT_GONE');
});

test("a topic's configs show klamm.write.caching when it is inherited, and can change it", async () => {
  const clinic = await Clinic.start({ 'klamm.write.caching': true });
  await clinic.createTopic('t');
  const url = urlOf(clinic);
  const shown = async () =>
    (await askConsole(url, 'settings', { topic: 't' })).settings.find(({ name }) => name === 'klamm.write.caching');
  expect(await shown()).toMatchObject({ value: 'true', source: 'file' });
  const body = JSON.stringify({ topic: 't', set: ['klamm.write.caching=false'] });
  expect(await askConsole(url, 'settings', {}, { method: 'POST', body })).toEqual({});
  expect(await shown()).toMatchObject({ value: 'false', source: 'topic' });
});

test("a directory's console wants its secret and its own origin, and changes nothing", async () => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t');
  const url = await directoryUrlOf(clinic);
  const responses = await Promise.all([
    askConsole(url.replace('secret', 'guess'), 'home'),
    askConsole(url.replace('secret/', ''), 'home'),
    askConsole(url, 'home', {}, { headers: { origin: 'http://elsewhere.invalid' } }),
    askConsole(url, 'settings', {}, { method: 'POST', body: '{"topic":"t","set":["retention.ms=1"]}' }),
  ]);
  const codes = ['FORBIDDEN', 'FORBIDDEN', 'FOREIGN_ORIGIN', 'BAD_METHOD'].map((code) => `KLAMM_${code}`);
  expect(responses.map(({ error }) => error.code)).toEqual(codes);
});

test('a replica that a reassignment is still filling leaves a partition in sync, as in the metrics', () => {
  const healthOf = (adding?: number[]) =>
    placementOf({ origin: 'broker' }, { leader: 1, replicas: [1, 2], isr: [1], adding }).health;
  expect([healthOf([2]), healthOf()]).toEqual(['in-sync', 'under-replicated']);
});
