// What the pages are told, by a broker and by its directory.

import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import avro from 'avsc';
import { describe, expect, onTestFinished, test } from 'vitest';
import { TopicSearch } from '../../src/console/topic-search.ts';
import { serveDirectory } from '../../src/http/console/on-directory.ts';
import { buildBatch } from '../../src/record/build.ts';
import { CODECS } from '../../src/record/header.ts';
import { placementOf } from '../../src/reports/console/page.ts';
import { lagOf } from '../../src/reports/sentences.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { Clinic, DAY, HOUR, MIB, MINUTE, TIERED } from '../reports/clinic.ts';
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
      ['search', { topic: 't', at: '0.x' }, 'KLAMM_BAD_USAGE'],
      ['search', { topic: 'absent', at: 0 }, 'KLAMM_UNKNOWN_TOPIC'],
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

test.each([
  ['a broker', urlOf],
  ['a directory', directoryUrlOf],
])('on %s, a list names a damaged batch and passes it, either way', async (_, open) => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t');
  for (let count = 0; count < 3; count++) await clinic.write('t', { count: 11 });
  const file = clinic.machine.disk.open(pathOf('/data/t-0', 0, '.log'), 'write');
  file.write([Buffer.from('x')], (2 * file.size()) / 3 - 10);
  file.close();
  const url = await open(clinic);
  const good = Array.from({ length: 33 }, (_, offset) => offset).filter((offset) => offset < 11 || offset > 21);
  for (const [query, offsets] of [
    [{ offset: 0 }, good],
    [{ offset: 11 }, good.slice(11)],
    [{}, good.toReversed()],
  ] as const) {
    const page = await askConsole(url, 'records', { topic: 't', ...query });
    expect([offsetsIn(page), page.searched.to, page.problem]).toEqual([offsets, 33, null]);
    expect(page.damage).toEqual([expect.stringMatching(/^Offsets 11 to 21 are left out.*offset 11 is damaged/)]);
  }
});

test('a segment that is due has the time of the check that deletes it, on the default interval', async () => {
  const clinic = await Clinic.start({ 'log.retention.check.interval.ms': 5 * MINUTE });
  await clinic.createTopic('t', { 'retention.ms': 37_000 });
  await clinic.pass();
  await clinic.write('t');
  const timeOf = async () => (await askConsole(urlOf(clinic), 'partition', { topic: 't' })).segments.rows[0].goesAtMs;
  const goesAtMs = await timeOf();
  await clinic.machine.clock.advance(MINUTE);
  const { topics } = await askConsole(urlOf(clinic), 'home');
  expect([await timeOf(), topics.rows[0].nextDeletionAtMs]).toEqual([goesAtMs, goesAtMs]);
  await clinic.machine.clock.advance(goesAtMs - clinic.nowMs - 1000);
  expect(await clinic.startOffset('t')).toBe(0);
  await clinic.pass();
  expect(await clinic.startOffset('t')).toBe(1);
});

test('groups are sorted by their lag, which counts the records that they have lost', async () => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t', { 'segment.ms': HOUR, 'retention.ms': DAY });
  await clinic.write('t', { count: 900, atMs: clinic.nowMs - 2 * DAY });
  await clinic.write('t', { count: 100 });
  for (const [group, offset] of Object.entries({ a: 1180, b: 900, c: 0 })) await clinic.commit(group, 't', offset);
  await clinic.pass();
  const lagsBy = async (sort?: string) =>
    (await askConsole(urlOf(clinic), 'groups', { sort })).groups.rows.map((row) => `${row.group} ${lagOf(row)}`);
  expect(await lagsBy()).toEqual(['c 1000', 'b 100', 'a 0']);
  expect(await lagsBy('name')).toEqual(['a 0', 'b 100', 'c 1000']);
  expect((await clinic.run('explain', 't')).stdout).toContain('At offset 0, 1,000 behind. 900 offsets were deleted');
});

test('the picture and the bars show what only a group keeps, and how near the maximum age is', async () => {
  const clinic = await Clinic.start();
  const limits = { 'retention.ms': 2.5 * DAY, 'klamm.retention.max.ms': 7 * DAY, 'klamm.retention.groups': 'g' };
  await clinic.createTopic('t', { 'segment.ms': HOUR, ...limits });
  const firstMs = clinic.nowMs - 5 * DAY;
  for (let day = 0; day < 5; day++) await clinic.write('t', { count: 10, atMs: firstMs + day * DAY });
  await clinic.commit('g', 't', 15);
  await clinic.pass();
  const { partitions, limits: drawn } = await askConsole(urlOf(clinic), 'topic', { topic: 't' });
  const { spans } = partitions.rows[0].picture;
  expect(spans.map(({ baseOffset, fate }) => `${baseOffset} ${fate}`)).toEqual([
    '10 waiting',
    '20 waiting',
    '30 null',
    '40 null',
  ]);
  expect(drawn).toEqual({
    maxAge: { maxAgeMs: 7 * DAY, oldestMs: firstMs + DAY },
    waiting: { groups: ['g'], heldBackBytes: 2 * spans[0].sizeBytes, sizeBytes: 4 * spans[0].sizeBytes },
  });
});

test('topics by size are in the order of both tiers together', async () => {
  const clinic = await Clinic.start(TIERED);
  await clinic.createTopic('local');
  await clinic.createTopic('tiered', { 'remote.storage.enable': true, 'segment.ms': HOUR, 'local.retention.ms': 1 });
  await clinic.write('local', { count: 10 });
  await clinic.write('tiered', { count: 100, atMs: clinic.nowMs - DAY });
  await clinic.write('tiered');
  for (let round = 0; round < 3; round++) await clinic.pass();
  const [first, second] = (await askConsole(urlOf(clinic), 'home', { sort: 'size' })).topics.rows;
  expect([first.topic, first.sizeBytes < second.sizeBytes]).toEqual(['tiered', true]);
});

test("a directory's configs show nothing as set that was not given", async () => {
  const { settings } = await askConsole(await directoryUrlOf(await Clinic.start()), 'settings');
  const tiering = settings.find(({ name }) => name === 'remote.log.storage.system.enable');
  expect(tiering).toMatchObject({ value: 'false', source: 'default' });
});

test('a broker keeps an hour of its sizes and rates, and no more, though nobody looks', async () => {
  const clinic = await Clinic.start({ 'log.retention.check.interval.ms': HOUR, 'log.cleaner.backoff.ms': HOUR });
  const read = async () => (await askConsole(urlOf(clinic), 'history')).samples;
  await clinic.createTopic('t');
  await clinic.machine.clock.advance(10 * MINUTE);
  await clinic.write('t', { count: 1000 });
  await clinic.machine.clock.advance(55 * MINUTE);
  const [samples, { sizeBytes }] = [await read(), await clinic.explain('t')];
  expect(samples.length).toBeLessThanOrEqual(362);
  expect(Math.round((clinic.nowMs - samples[0][0]) / MINUTE)).toBe(60);
  const busy = samples.filter(([, , , bytesIn]) => bytesIn > 0);
  expect(busy).toEqual([[expect.any(Number), sizeBytes, 0, Math.round(sizeBytes / 10), 0]]);
  expect(Math.round((clinic.nowMs - busy[0][0]) / MINUTE)).toBe(55);
  expect([samples[0][1], samples.at(-1)[1]]).toEqual([0, sizeBytes]);
});

test.each([
  ['a broker', urlOf],
  ['a directory', directoryUrlOf],
])('on %s, a search of all partitions gives each match once, by time, and names one that fails', async (_, open) => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t', {}, 30);
  const random = seededRandom(3);
  const written: { partition: number; offset: number; key: string }[] = [];
  for (let index = 0; index < 400; index++) {
    const [partition, key] = [random.below(2) * random.below(30), `key-${index}`];
    const offset = await clinic.write('t', { partition, key: () => key, atMs: clinic.nowMs - HOUR + index });
    written.push({ partition, offset, key });
  }
  const url = await open(clinic);
  const { partitions } = await askConsole(url, 'layout', { topic: 't' });
  async function searchAll(key: string, time?: number, more: number[] = []) {
    const search = new TopicSearch([...more, ...partitions], time !== undefined, (params) =>
      askConsole(url, 'search', { topic: 't', key, time, ...params }),
    );
    const pages: string[][] = [];
    do {
      await search.go(new AbortController().signal, () => {});
      pages.push(search.found.records.map(({ partition, offset }) => `${partition} ${offset}`));
    } while (search.found.hasMore && pages.length < 20);
    // No later page moves a record in among those that were shown.
    for (const page of pages) expect(pages.at(-1)?.slice(0, page.length)).toEqual(page);
    return { ...search.found, places: pages.at(-1) };
  }
  const placesOf = (some: typeof written) => some.map(({ partition, offset }) => `${partition} ${offset}`);
  expect((await searchAll('')).places).toEqual(placesOf(written).reverse());
  const wanted = written.slice(100).filter(({ key }) => key.includes('y-1'));
  expect((await searchAll('y-1', clinic.nowMs - HOUR + 100)).places).toEqual(placesOf(wanted));
  expect(await searchAll('absent', undefined, [30])).toMatchObject({
    doneCount: 30,
    gaps: [expect.stringContaining('Partition 30 was not searched to its end. t has no partition 30')],
  });
});

test('a search asks for 200 partitions at once, and again for those that a full response left out', async () => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t', {}, 210);
  const partitions = Array.from({ length: 210 }, (_, partition) => partition);
  for (const partition of partitions) await clinic.write('t', { partition, count: 3, atMs: clinic.nowMs - partition });
  async function searchFor(key: string) {
    const pageCounts: number[] = [];
    const search = new TopicSearch(partitions, false, async (params) => {
      const response = await askConsole(urlOf(clinic), 'search', { topic: 't', key, ...params });
      pageCounts.push(response.pages.length);
      return response;
    });
    await search.go(new AbortController().signal, () => {});
    return { ...search.found, pageCounts };
  }
  expect(await searchFor('absent')).toMatchObject({ doneCount: 210, pageCounts: [200, 10] });
  expect(await searchFor('')).toMatchObject({ doneCount: 210, pageCounts: [167, 43] });
  const { error } = await askConsole(urlOf(clinic), 'search', { topic: 't', at: partitions.join('_') });
  expect(error.message).toContain('at most 200 partitions');
});

test('a search that is stopped and resumed while it waits for a response gives each record once', async () => {
  const clinic = await Clinic.start();
  await clinic.createTopic('t');
  await clinic.write('t', { count: 2 });
  const search = new TopicSearch([0], false, (params) =>
    askConsole(urlOf(clinic), 'search', { topic: 't', ...params }),
  );
  const stop = new AbortController();
  const first = search.go(stop.signal, () => {});
  stop.abort();
  await Promise.all([first, search.go(new AbortController().signal, () => {})]);
  expect(offsetsIn(search.found)).toEqual([1, 0]);
});

test('keys and values are decoded by the schema registry, or say why not', async () => {
  const schema = JSON.stringify({ type: 'record', name: 'Note', fields: [{ name: 'text', type: 'string' }] });
  const registry = createServer(({ url }, response) => {
    response.statusCode = url === '/schemas/ids/1' ? 200 : url === '/schemas/ids/2' ? 404 : 403;
    response.end(JSON.stringify({ schema, error_code: 40_403 }));
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void registry.close());
  await once(registry, 'listening');
  const address = `http://ann:secret@127.0.0.1:${(registry.address() as AddressInfo).port}`;
  const clinic = await Clinic.start({ 'klamm.console.schema.registry.url': address });
  await clinic.createTopic('t');
  const framed = (schemaId: number, text: string) =>
    Buffer.concat([Buffer.from([0, 0, 0, 0, schemaId]), avro.Type.forSchema(JSON.parse(schema)).toBuffer({ text })]);
  const values = [
    framed(1, 'hi'),
    framed(1, 'x'.repeat(2000)),
    framed(1, 'x'.repeat(50_000)),
    framed(2, ''),
    framed(3, ''),
  ];
  const key = Buffer.from('plain');
  await clinic.append(
    't',
    buildBatch(
      values.map((value) => ({ key, value, timestamp: clinic.nowMs })),
      {},
    ),
  );
  const { records } = await askConsole(urlOf(clinic), 'records', { topic: 't', offset: 0 });
  expect(records.map(({ value }) => value.decoded)).toEqual([
    { schemaId: 1, type: 'AVRO', json: '{"text":"hi"}', isCut: false },
    { schemaId: 1, type: 'AVRO', json: `{"text":"${'x'.repeat(1015)}`, isCut: true },
    { problem: 'It is too large to decode until it is opened.' },
    { problem: 'It is not decoded, since the registry has no schema 2.' },
    { problem: expect.stringContaining('rejected the credentials') },
  ]);
  const { pages } = await askConsole(urlOf(clinic), 'search', { topic: 't', at: '0.1' });
  expect(pages[0].records[0].value.decoded).toMatchObject({ problem: expect.stringContaining('credentials') });
  expect(records[0].key).toEqual({ base64: btoa('plain'), sizeBytes: 5 });
  await clinic.machine.clock.advance(11_000);
  const opened = await askConsole(urlOf(clinic), 'records', { topic: 't', offset: 2, opened: 1 });
  expect(JSON.parse(opened.records[0].value.decoded.json).text).toHaveLength(50_000);
  expect(JSON.stringify([records, await askConsole(urlOf(clinic), 'settings')])).not.toContain('ann:');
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
