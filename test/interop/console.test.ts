// Every page in Chromium: on a running Klamm, and on a directory that Kafka wrote.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Browser, Locator } from 'playwright-core';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { DeleteTopics } from '../../src/protocol/messages/delete-topics.ts';
import { buildBatch } from '../../src/record/build.ts';
import { serveConsole } from '../console/serve.ts';
import { GroupRequests } from '../groups/requests.ts';
import { DAY, HOUR } from '../reports/clinic.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { consoleUrlOf, launchBrowser, openTab, type Tab } from '../support/browser.ts';
import { startKafka } from '../support/kafka-process.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import { TransactionalProducer } from '../transactions/producer.ts';

const CONFIGS = {
  'offsets.topic.num.partitions': 1,
  'transaction.state.log.num.partitions': 1,
  'log.cleaner.backoff.ms': 100,
  'log.retention.hours': 144,
};
const markup = (name: string) => `<img src=x onerror=alert(1) class=injected>${name}</td>&amp;`;
const GROUP = `${markup('group')}/?#%41\u202e`;
const SHOWN_GROUP = GROUP.replace('\u202e', '\\u202e');
const JSON_VALUE = `{"id":12345678901234567890,"note":"${markup('value')}"}`;
const START_MS = Date.now();

let browser: Browser;
let tab: Tab;
beforeAll(async () => {
  browser = await launchBrowser();
});
afterAll(() => browser?.close());
afterEach(() => expect(tab.faults.splice(0)).toEqual([]));

/** `orders-0` gets a segment for each of five days, of 10, 20, 30, 40 and 50 records. */
async function fill(broker: BrokerProcess) {
  await broker.createTopic('orders', { 'segment.ms': HOUR }, 2);
  for (let day = 0, offset = 0; day < 5; day++) {
    const records = Array.from({ length: 10 * (day + 1) }, () => `order-${offset++}=${'v'.repeat(200)}`);
    await broker.append('orders', batchOf(records.join(' '), START_MS - (5 - day) * DAY));
  }
  await broker.createTopic('users', { 'cleanup.policy': 'compact', 'segment.ms': HOUR, 'retention.ms': DAY });
  await broker.append('users', batchOf('ada=London ada=Paris', START_MS - DAY));
  await broker.append('users', batchOf('bob=Oslo', START_MS));
  await broker.createTopic('odd');
  const headers = [{ name: markup('name'), value: Buffer.from(markup('header')) }];
  const odd = [
    { key: Buffer.from(markup('key')), value: Buffer.from(JSON_VALUE), headers, timestamp: START_MS },
    { key: null, value: Buffer.from([0, 255, 65]), timestamp: START_MS },
  ];
  await broker.append('odd', buildBatch(odd, { codec: 'gzip' }));
  for (const [group, offset] of [
    ['billing', 30],
    [GROUP, 150],
  ] as const) {
    const requests = await new GroupRequests(broker, group).ready();
    await until('the commit', async () => (await requests.commit('orders', offset)) === 0);
  }
  const checkpoint = join(broker.directory, 'cleaner-offset-checkpoint');
  await until('the cleaner', () => (statSync(checkpoint, { throwIfNoEntry: false })?.size ?? 0) > 4);
}

const text = (wanted: string | RegExp) => tab.page.getByText(wanted).first().waitFor();
const link = (name: string) => tab.page.getByRole('link', { name, exact: true });
const rowsOf = (table: string) => tab.page.getByRole('table', { name: table }).locator('tbody tr');
async function cellsOf(row: Locator) {
  await row.first().waitFor();
  return row.first().locator('td').allTextContents();
}
const firstRecordIs = (offset: number) => rowsOf('Records').first().getByText(`${offset}`, { exact: true }).waitFor();
const boxOf = (found: Locator) => found.evaluate((element) => element.getBoundingClientRect().toJSON());

function pageTests() {
  test('the first page has the topics, both charts and the findings', async () => {
    const { page, go } = tab;
    await go('');
    const cells = await cellsOf(rowsOf('Topics').filter({ hasText: 'orders' }));
    expect(cells).toEqual(expect.arrayContaining(['32.1 KiB', '2', '6', '6d', '5d']));
    await until('two charts', async () => (await page.locator('.chart canvas').count()) === 2);
    await page.getByLabel(/^Go to \d+ finding/).click();
    await page.locator('.finding summary:focus').waitFor();
    await page.locator('.finding summary', { hasText: 'users' }).first().click();
    await text(/^klamm configs --alter --topic users .* --bootstrap-server /);
    await page.keyboard.press('/');
    await page.keyboard.type('nothing');
    await text('No topic matches');
    expect(page.url()).toContain('filter=nothing');
  });

  test('a topic is drawn to scale, with its marks and groups where their offsets are', async () => {
    const { page, go } = tab;
    await go('#/topics/orders');
    const partition = page.getByRole('region', { name: 'Partition 0' });
    await partition.getByText('replicas 1').waitFor();
    expect(await page.getByText('offline').count()).toBe(0);
    const spans = await Promise.all((await partition.locator('.span').all()).map(boxOf));
    expect(spans.map(({ width }) => Math.round(width / spans[0].width))).toEqual([1, 2, 3, 4, 5]);
    const places = ['.mark.start', '.lane:has-text("billing") i', '.mark.high'].map((each) =>
      boxOf(partition.locator(each)),
    );
    const wanted = [spans[0].left, spans[2].left, spans[4].right];
    for (const [index, { left }] of (await Promise.all(places)).entries()) expect(left).toBeCloseTo(wanted[index], -1);
    await partition.getByText(/loses records in (2d 23h|3d)/).waitFor();
    await go('#/topics/users');
    await text('first dirty offset 2');
    expect(await page.locator('.span').evaluateAll((all) => all.map(({ className }) => className))).toEqual([
      'span clean',
      'span active',
    ]);
  });

  test('a segment opens by keyboard, with its explanation, files and batches, and its link can be shared', async () => {
    const { page, go } = tab;
    await go('#/topics/orders/0');
    await page.locator('.span[tabindex="0"]').focus();
    for (const key of ['Home', 'ArrowRight', 'Enter']) await page.keyboard.press(key);
    await text('00000000000000000010.timeindex');
    await page.keyboard.press('Escape');
    await page.locator('.span:focus[aria-label^="Segment 10,"]').waitFor();
    await page.goBack();
    await page.reload();
    await page.getByRole('complementary', { name: 'Segment 10' }).getByText('Within retention.ms').waitFor();
    expect((await cellsOf(rowsOf('Batches'))).slice(0, 2)).toEqual(['10–29', '20']);
    await rowsOf('Batches').getByRole('link').click();
    await firstRecordIs(10);
  });

  test('records are paged, sought by offset and time, and filtered by key', async () => {
    const { page, go } = tab;
    await go('#/topics/orders/records');
    await firstRecordIs(149);
    await link('Older').click();
    await firstRecordIs(99);
    for (const [sought, offset] of [
      ['42', 42],
      ['2d12h ago', 60],
      [`${new Date(START_MS - 3.5 * DAY).toISOString().slice(0, 19).replace('T', ' ')} UTC`, 30],
      [`${START_MS - DAY}`, 100],
    ] as const) {
      await page.getByLabel('Offset or time').fill(sought);
      await page.keyboard.press('Enter');
      await firstRecordIs(offset);
    }
    await page.getByLabel('Filter by key').fill('order-77');
    await text('2 of 2 partitions searched to the end');
    await text('No key matches');
    await link('Newest').click();
    await firstRecordIs(77);
    expect(await rowsOf('Records').count()).toBe(1);
    await page.getByLabel('Partition', { exact: true }).selectOption('1');
    await text('This partition is empty');
    await go('#/topics/orders/records?time=soon');
    await text('"soon" is not a time');
  });

  test('markup in a key, a value or a header stays text, as JSON, text and hex', async () => {
    const { page, go } = tab;
    await go('#/topics/odd/records?record=0');
    await text('Headers');
    const blocks = () => page.locator('.panel pre').allTextContents();
    expect(await blocks()).toEqual([
      markup('key'),
      `{\n  "id": 12345678901234567890,\n  "note": "${markup('value')}"\n}`,
    ]);
    expect(await page.locator('.headers .data').allTextContents()).toEqual([markup('name'), markup('header')]);
    expect((await cellsOf(rowsOf('Records').nth(1))).slice(1, 3)).toEqual([markup('key'), JSON_VALUE]);
    expect((await cellsOf(rowsOf('Records'))).slice(1, 3)).toEqual(['null', '00 ff 41']);
    for (const [format, shown] of [
      ['Text', JSON_VALUE],
      ['Hex', '0000  7b 22 69 64'],
      ['JSON', '{\n'],
    ]) {
      await link(format).click();
      await until(format, async () => (await blocks())[1].startsWith(shown));
      expect(await page.locator('.injected').count()).toBe(0);
    }
  });

  test("groups have their lag and time left, and markup in a group's id stays text", async () => {
    const { page, go } = tab;
    await go('#/groups');
    const cells = await cellsOf(rowsOf('Groups').filter({ hasText: 'billing' }));
    expect(cells.slice(-4)).toEqual(['orders', '120', '', expect.stringMatching(/^in (2d 23h|3d)$/)]);
    await link(SHOWN_GROUP).click();
    expect((await cellsOf(rowsOf('Partitions'))).slice(0, 3)).toEqual(['orders-0', '150', '0']);
    expect(await page.locator('h1 bdi').textContent()).toBe(SHOWN_GROUP);
    await link('orders-0').click();
    await page.locator('.lane').getByText(SHOWN_GROUP, { exact: true }).waitFor();
    expect(await page.locator('.injected').count()).toBe(0);
    await go('#/topics/users/settings?set=klamm.retention.groups=a%E2%80%AEb');
    await text('to a\\u202eb');
  });

  test('configs have their sources, and a change is previewed', async () => {
    const { page, go } = tab;
    await go('#/settings');
    await page.locator('.setting', { hasText: /^log\.retention\.hours.*144broker, static/ }).waitFor();
    await go('#/topics/orders/settings');
    await page.locator('.setting', { hasText: /^retention\.ms.*6dbroker, staticas log.retention.hours/ }).waitFor();
    await page.locator('.setting', { hasText: /^segment\.ms.*1htopic/ }).waitFor();
    await page.getByLabel('Change retention.ms').click();
    await page.getByLabel('New value of retention.ms').fill('2d12h');
    await page.keyboard.press('Enter');
    await text('60 records in 3 segments');
    await text('Group billing would lose 30 unread records');
    expect(await page.locator('.span.due').count()).toBe(3);
    await go('#/topics/orders/settings?set=segment.bytes=1');
    await text('That change would be rejected');
    expect(await page.getByRole('button', { name: 'Apply' }).count()).toBe(0);
  });

  test('no page is wider than a phone, and one that does not exist says where to go', async () => {
    const { page, go } = tab;
    await page.setViewportSize({ width: 320, height: 700 });
    onTestFinished(() => page.setViewportSize({ width: 1280, height: 800 }));
    const pages = {
      topics: '.finding',
      'topics/orders': '.span',
      'topics/orders/0?segment=0': '.files',
      'topics/odd/records?record=0': '.headers',
      'topics/orders/records?partition=all': '[aria-label=Records] td',
      'topics/orders/settings?set=retention.ms=1': '.preview .span',
      groups: '[aria-label=Groups] td',
      [`groups?id=${encodeURIComponent(GROUP)}`]: '[aria-label=Partitions] td',
      settings: '.setting',
    };
    for (const [path, selector] of Object.entries(pages)) {
      await go(`#/${path}`);
      await page.locator(selector).first().waitFor();
      expect([path, await page.evaluate(() => document.documentElement.scrollWidth)]).toEqual([path, 320]);
    }
    await go('#/topics/absent');
    await link('See what there is').click();
    await rowsOf('Topics').first().waitFor();
  });
}

describe('on a running Klamm', () => {
  let broker: BrokerProcess;
  beforeAll(async () => {
    const settings = { ...CONFIGS, 'log.initial.task.delay.ms': 0, 'log.retention.check.interval.ms': 100 };
    broker = await startKlamm({ settings });
    tab = await openTab(browser, await consoleUrlOf(broker), { reducedMotion: 'reduce' });
    await tab.go('');
    await text('No topics yet');
    await tab.go('#/groups');
    await text('No groups yet');
    await fill(broker);
  });
  afterAll(() => Promise.all([tab?.page.close(), broker?.close()]));

  pageTests();

  test('the theme follows the system until one is chosen, which lasts', async () => {
    const { page } = tab;
    const isDark = async () =>
      (await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor)) < 'rgb(2';
    await page.emulateMedia({ colorScheme: 'dark' });
    expect(await isDark()).toBe(true);
    await page.getByLabel('Light or dark').click();
    await until('the light theme', async () => !(await isDark()));
    await page.reload();
    await page.getByLabel('Light or dark').waitFor();
    expect(await isDark()).toBe(false);
  });

  test('the tail and the picture follow new writes', async () => {
    await tab.go('#/topics/odd/records?tail=1');
    await firstRecordIs(1);
    await broker.append('odd', batchOf('new=one', Date.now()));
    await firstRecordIs(2);
    expect(await rowsOf('Records').count()).toBe(3);
    await link('Segments').click();
    await text('high watermark 3');
    await broker.append('odd', batchOf('new=two', Date.now()));
    await text('high watermark 4');
  });

  test('a list learns how a transaction ended, what is new, and that its topic was made again', async () => {
    const { page, go } = tab;
    await broker.createTopic('again');
    const producer = await TransactionalProducer.start(broker, 'id', 'bumping');
    await producer.write('again', 'first=v');
    await go('#/topics/again/records?tail=1');
    await text('not yet stable');
    await producer.end('abort');
    await rowsOf('Records')
      .filter({ hasText: /first.*aborted/ })
      .waitFor();

    await page.getByTitle('Pause updates').click();
    await broker.send(DeleteTopics, 5, { topicNames: ['again'], timeoutMs: 30_000 });
    await broker.createTopic('again');
    await broker.append('again', batchOf('x=v y=v z=v', Date.now()));
    await page.getByTitle('Resume updates').click();
    const keysAre = (keys: string) =>
      until(keys, async () => (await page.locator('td.clipped').allTextContents()).join('') === keys);
    await keysAre('zyx');
    await link('Newest').click();
    await page.locator('.records[aria-busy=false]:not(.tail)').waitFor();
    await broker.append('again', batchOf('w=v', Date.now()));
    await keysAre('wzyx');

    await go('#/topics/again/records?offset=2');
    await keysAre('zw');
    await page.getByTitle('Pause updates').click();
    await broker.append('again', batchOf('u=v', Date.now()));
    await page.getByRole('button', { name: 'Seek' }).click();
    await keysAre('zwu');
    await page.getByTitle('Resume updates').click();
  });

  test('the next page is shown from its top, and Back returns to where a page was left', async () => {
    const { page, go } = tab;
    await go('#/topics/orders/records');
    await link('Older').press('Enter');
    await firstRecordIs(99);
    for (const seen of [rowsOf('Records').first(), page.locator(':focus')])
      expect((await boxOf(seen)).top).toSatisfy((top) => top > 0 && top < 400);
    await go('#/settings');
    await text('At their defaults');
    await page.evaluate(() => scrollTo(0, 2000));
    await link('Groups').dispatchEvent('click');
    await rowsOf('Groups').first().waitFor();
    await page.goBack();
    await until('the place', () => page.evaluate(() => scrollY === 2000));
  });

  test('the focus outlives a closed record, a discarded preview and a deleted segment', async () => {
    const { page, go } = tab;
    await go('#/topics/orders/records');
    for (const offset of [149, 120]) {
      await link(`${offset}`).press('Enter');
      await page.locator(`aside:focus[aria-label="Offset ${offset}"]`).waitFor();
    }
    await page.keyboard.press('Escape');
    await page.locator('a:focus', { hasText: '120' }).waitFor();
    await go('#/topics/orders/settings?set=retention.ms=9d');
    await page.locator('.premise').waitFor();
    await link('Discard').press('Enter');
    await page.locator('main:focus').waitFor();

    await broker.createTopic('brief', { 'segment.ms': HOUR, 'retention.ms': -1 });
    for (const atMs of [START_MS - DAY, START_MS]) await broker.append('brief', batchOf('k=v', atMs));
    await go('#/topics/brief/0');
    await page.getByLabel(/^Segment 0,/).focus();
    const body = JSON.stringify({ topic: 'brief', set: ['retention.ms=2h'], reset: [] });
    await page.evaluate(async (body) => (await fetch('api/console/settings', { method: 'POST', body })).ok, body);
    await page.locator('.span:focus[aria-label^="Segment 1,"]').waitFor();
    await go('#/topics/brief/records?offset=0');
    await text('Offset 0 is before the first that can be read here, 1.');
  });

  test('a fix has its effect, and then the commands for afterwards', async () => {
    const { page, go } = tab;
    // Only a full disk brings such a fix about.
    const fix = {
      summary: 'Empty it',
      commands: [['first']],
      effect: 'That frees 1 GiB.',
      afterwards: [['klamm', 'configs']],
    };
    const findings = [{ kind: 'disk-fills', severity: 'critical', title: 'Full', evidence: [], fixes: [fix] }];
    await page.route('**/doctor*', (route) => route.fulfill({ json: { findings, omitted: {} } }));
    onTestFinished(() => page.unrouteAll());
    await go('#/');
    await page.locator('.finding summary', { hasText: 'Full' }).click();
    expect(await page.locator('.finding').innerText()).toMatch(
      /first.*That frees 1 GiB.*Once that is done.*klamm configs --bootstrap-server/s,
    );
  });

  test('a broker that hangs is not called live, and a paused preview cannot be applied', async () => {
    const { page, go } = tab;
    await go('#/topics/orders/settings?set=retention.ms=9d');
    await page.locator('.actions button.primary:enabled').waitFor();
    await page.getByTitle('Pause updates').click();
    await text('Resume updates to apply the change');
    expect(await page.getByRole('button', { name: 'Apply' }).isDisabled()).toBe(true);
    const dotColour = () =>
      page.locator('.status').evaluate((dot) => getComputedStyle(dot, '::before').backgroundColor);
    const pausedColour = await dotColour();
    await page.getByTitle('Resume updates').click();
    broker.pause();
    const hungColour = await text('Klamm does not respond')
      .then(dotColour)
      .finally(() => broker.resume());
    expect(hungColour).not.toBe(pausedColour);
    await page.locator('.status[data-state=Live]').waitFor();
  });

  test('a link changes nothing, and Apply deletes what the preview said', async () => {
    await tab.go('#/topics/orders/settings?set=retention.ms=2d12h');
    await text('60 records in 3 segments');
    expect((await broker.configsOf('orders'))['retention.ms']).toBe(`${6 * DAY}`);
    await tab.page.getByRole('button', { name: 'Apply, and delete records' }).click();
    await text('The change is in force');
    await tab.go('#/topics/orders/0?segment=0');
    await text('log start offset 60');
    await text('This segment was deleted');
  });

  test('it says when the broker is away, keeps what it had, and carries on', async () => {
    const address = new URL(tab.page.url()).host;
    await broker.stop();
    await text('Klamm does not respond');
    await text('log start offset 60');
    await broker.start({ 'klamm.http.listener': address });
    await broker.append('orders', batchOf('k=v', Date.now()));
    await text('high watermark 151');
  });
});

describe('on a directory that Kafka wrote', () => {
  let kafka: BrokerProcess;
  let served: Awaited<ReturnType<typeof serveConsole>>;
  let before: string[];
  const listing = () =>
    readdirSync(kafka.directory, { recursive: true, encoding: 'utf8' }).map(
      (name) => `${name} ${statSync(join(kafka.directory, name)).mtimeMs}`,
    );
  beforeAll(async () => {
    kafka = await startKafka({ settings: CONFIGS });
    await fill(kafka);
    await kafka.stop();
    before = listing();
    served = await serveConsole(['console', kafka.directory, '--config', join(kafka.scratch, 'server.properties')]);
    tab = await openTab(browser, served.url, { reducedMotion: 'reduce' });
  });
  afterAll(() => Promise.all([tab?.page.close(), served?.stop(), kafka?.close()]));

  pageTests();

  test('it offers no Apply, and has changed no file', async () => {
    await tab.go('#/topics/orders/settings?set=retention.ms=1d');
    await text('This console only reads');
    expect(await tab.page.getByRole('button', { name: 'Apply' }).count()).toBe(0);
    expect([await served.stop(), listing()]).toEqual([0, before]);
  });
});
