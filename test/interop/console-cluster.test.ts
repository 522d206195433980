// The console of three brokers in Chromium, from the only one that serves HTTP.
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Browser } from 'playwright-core';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { sumOf } from '../../src/platform/lists.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { askConsole } from '../console/serve.ts';
import { GroupRequests } from '../groups/requests.ts';
import { mirrorJson } from '../mirror/support.ts';
import { DAY, HOUR, MINUTE } from '../reports/clinic.ts';
import { AUTHORIZER, aclOf, grant, PASSWORD } from '../security/secured.ts';
import { HOST, startKlamm } from '../support/broker-process.ts';
import { consoleUrlOf, launchBrowser, openTab, type Tab } from '../support/browser.ts';
import { type KlammCluster, QUICK_CLUSTER, startCluster } from '../support/cluster.ts';
import { installed } from '../support/kafka-install.ts';
import { temporaryDir } from '../support/leftovers.ts';
import { outputOf } from '../support/run-command.ts';
import { runKlamm } from '../support/run-klamm.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';

/** The broker that serves the console has no replica of partition 1. */
const ASSIGNMENT = [
  [1, 2],
  [2, 3],
  [3, 1],
];
const GROUPS = { audit: [0, 0, 0], billing: [12, 25, 31], idle: [40, 44, 48] };
/**
 * The first check comes 30 s after the start, as by default. A machine that is too slow for it waits for the next, so
 * that comes sooner than the default of 300000, which KLAMM_CHECK_INTERVAL_MS can ask for.
 */
const CHECK_INTERVAL_MS = Number(process.env.KLAMM_CHECK_INTERVAL_MS ?? 20_000);
const CHECK_TIMEOUT_MS = CHECK_INTERVAL_MS + 2 * MINUTE;

let browser: Browser;
let cluster: KlammCluster;
let tab: Tab;
let url: string;
let previewed: { records: number; startOffsets: number[]; losses: string[]; checkAtMs: number };

const klamm = (...words: string[]) => outputOf(runKlamm(...words, '--bootstrap-server', cluster.broker(1).address));
const as = (user: string) => ({ headers: { authorization: `Basic ${btoa(`${user}:${PASSWORD}`)}` } });
const text = (wanted: string | RegExp) => tab.page.getByText(wanted).first().waitFor();
const rowsOf = (name: string) => tab.page.getByRole('table', { name, exact: true }).locator('tbody tr');
const partitionOf = (partition: number) => tab.page.getByRole('region', { name: `Partition ${partition}` });
const numberIn = (shown: string) => Number(shown.replaceAll(',', ''));
const startOffsets = () => Promise.all(cluster.brokers.map((leader, at) => leader.startOffset('orders', at)));
async function cellsOf(table: string) {
  await rowsOf(table).first().waitFor();
  return rowsOf(table).evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => `${cell.textContent}`)));
}

beforeAll(async () => {
  browser = await launchBrowser();
  cluster = await startCluster({
    settings: {
      ...QUICK_CLUSTER,
      ...AUTHORIZER,
      'min.insync.replicas': 1,
      'log.retention.check.interval.ms': CHECK_INTERVAL_MS,
      'super.users': 'User:ANONYMOUS;User:admin',
      'sasl.enabled.mechanisms': 'SCRAM-SHA-256',
      'klamm.first.users': JSON.stringify({ admin: PASSWORD, alice: PASSWORD }),
    },
    perBroker: (nodeId) => ({
      moreListeners: [`SASL_PLAINTEXT://${HOST}:0`],
      settings: nodeId === 1 ? {} : { 'klamm.http.listener': 'off' },
    }),
  });
  url = await consoleUrlOf(cluster.broker(1));
  await cluster.createTopic('orders', { assignment: ASSIGNMENT, settings: { 'segment.ms': 1000 } });
  await cluster.createTopic('single', { assignment: [[1], [3]] });
  tab = await openTab(browser, url, {
    reducedMotion: 'reduce',
    httpCredentials: { username: 'admin', password: PASSWORD },
  });
}, 120_000);
afterAll(() => Promise.all([browser?.close(), cluster?.close()]));
afterEach(() => expect(tab.faults.splice(0)).toEqual([]));

/** Gives the earliest of the leaders' next checks. What is due by then goes at any check that follows a change. */
async function nextCheck() {
  const timeOf = async (partition: number) => {
    const response = await fetch(
      `${url}api/explain?topic=orders&partition=${partition}&set=retention.ms=1d`,
      as('admin'),
    );
    return (await response.json()).change.checkAtMs;
  };
  return Math.min(...(await Promise.all([...ASSIGNMENT.keys()].map(timeOf))));
}

test(
  'a change is previewed for all partitions, with what falls due before the check',
  async () => {
    const { page, go } = tab;
    const checkAtMs = await nextCheck();
    // With retention.ms=1d, the third segment falls due shortly before the check, and the fourth after it.
    const times = [checkAtMs - 3 * DAY, checkAtMs - 2 * DAY, checkAtMs - DAY - 1000, checkAtMs - DAY + HOUR];
    for (const [partition, leader] of cluster.brokers.entries()) {
      for (const [day, atMs] of times.entries()) {
        const records = Array.from({ length: 10 + partition }, (_, at) => `order-${partition}-${day}-${at}=v`);
        await leader.append('orders', batchOf(records.join(' '), atMs + partition), partition);
      }
    }
    for (const [group, offsets] of Object.entries(GROUPS)) {
      const coordinator = cluster.broker(await coordinatorOf(group));
      const requests = await new GroupRequests(coordinator, group).ready();
      for (const [partition, offset] of offsets.entries())
        await until('the commit', async () => (await requests.commit('orders', offset, { partition })) === 0);
    }

    await go('#/topics/orders/settings?set=retention.ms=1d');
    const answer = page.waitForResponse(/console\/preview/);
    await text(/would be freed at the next check, in .*: \d+ records/);
    const { change } = await (await answer).json();
    const effects = await page.locator('.effects li').allTextContents();
    const firstKept = ASSIGNMENT.map((_, at) => partitionOf(at).locator('.span:not(.due)').first().textContent());
    previewed = {
      records: numberIn(/: ([\d,]+) records/.exec(effects[0])?.[1] ?? ''),
      startOffsets: (await Promise.all(firstKept)).map(Number),
      losses: effects.flatMap((effect) => /^Group (\w+ would lose \d+)/.exec(effect)?.[1] ?? []).sort(),
      checkAtMs: change.checkAtMs,
    };
    await page.getByRole('button', { name: 'Apply, and delete records' }).click();
    await text('The change is in force');
    expect(previewed.records).toBeGreaterThan(0);
  },
  2 * MINUTE,
);

async function coordinatorOf(key: string) {
  const find = async () => (await cluster.broker(1).send(FindCoordinator, 3, { key })).nodeId;
  return until('a coordinator', async () => Math.max(0, await find()));
}

test("every broker is listed, and another's replica, files and configs are shown", async () => {
  const { page, go } = tab;
  await go('#/brokers');
  await text('3 of 3');
  const rows = await cellsOf('Brokers');
  expect(rows.map(([, listeners]) => listeners.split(',')[0])).toEqual(
    cluster.brokers.map(({ address }) => `PLAINTEXT://${address}`),
  );
  await text(cluster.broker(3).directory);
  await page.getByRole('link', { name: 'Broker 2' }).click();
  await text('Disk of broker 2');
  await go('#/topics/orders/1?segment=33');
  await text('00000000000000000033.timeindex');
  await page.getByRole('link', { name: 'Broker 3' }).click();
  await page.locator('[aria-current]', { hasText: 'Broker 3' }).waitFor();
  await go('#/settings?broker=3');
  await page.locator('.setting', { hasText: /^klamm\.http\.listener.*offbroker, static/ }).waitFor();
});

test('a key is found in whichever partition it is', async () => {
  const { page, go } = tab;
  await go('#/topics/orders/records');
  await page.getByLabel('Filter by key').fill('-3-9');
  await text('3 of 3 partitions searched to the end');
  const found = (await cellsOf('Records')).map(([partition, offset, , key]) => `${partition} ${offset} ${key}`);
  expect(found).toEqual(['2 45 order-2-3-9', '1 42 order-1-3-9', '0 39 order-0-3-9']);
  await page.getByRole('link', { name: '42' }).click();
  await page.getByRole('complementary', { name: 'Partition 1, offset 42' }).getByText('order-1-3-9').waitFor();
});

test('backups and mirrors are drawn, on a page that fits a phone', async () => {
  const { page, go } = tab;
  const source = await startKlamm();
  onTestFinished(() => source.close());
  await source.createTopic('copied', {}, 3);
  await mirrorJson(cluster.broker(1), '--create', '--name', 'old', '--source', source.address);
  const store = pathToFileURL(temporaryDir()).href;
  await klamm('backup', '--to', store);
  await page.setViewportSize({ width: 320, height: 700 });
  onTestFinished(() => page.setViewportSize({ width: 1280, height: 800 }));
  await go('#/brokers');
  await page
    .getByRole('region', { name: 'Backups' })
    .filter({ hasText: store })
    .getByText(/\d+s old/)
    .waitFor();
  await rowsOf('Topics of mirror old')
    .filter({ hasText: /^copiedfollowing30$/ })
    .waitFor();
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(320);
  await source.kill();
  await text('3 not following');
});

test("other brokers show a user no more than that user's rights allow", async () => {
  const rights = [
    'Describe Cluster',
    'Describe Topic orders',
    'DescribeConfigs Topic orders',
    'Describe Group billing',
  ];
  await grant(
    cluster.broker(1),
    rights.map((each) => aclOf('alice', each)),
  );
  const ask = (name: string, query = {}) =>
    askConsole(
      url,
      name,
      { topic: 'orders', partition: 1, id: 'billing', set: 'retention.ms=1', ...query },
      as('alice'),
    );
  await until('the ACLs', async () => (await ask('group')).partitions?.count === 3);
  for (const name of ['home', 'doctor', 'topic', 'partition', 'groups', 'group', 'preview', 'brokers', 'history'])
    expect(JSON.stringify(await ask(name)), name).not.toMatch(/audit|"idle|single|copied|"error"/);
  expect((await ask('segment', { segment: 33 })).batches).toEqual([]);
  for (const [name, query] of [
    ['records'],
    ['search', { at: 1 }],
    ['layout'],
    ['settings', { topic: undefined, broker: 2 }],
  ] as const)
    expect((await ask(name, query)).error.code).toBe('KLAMM_FORBIDDEN');
});

test('after a change of the password, the page asks for the login', async () => {
  const own = await openTab(browser, url, {
    httpCredentials: { username: 'alice', password: PASSWORD },
  });
  onTestFinished(() => own.page.close());
  await own.go('#/groups');
  await own.page.getByRole('link', { name: 'billing' }).waitFor();
  await klamm(
    'configs',
    '--alter',
    '--entity-type',
    'users',
    '--entity-name',
    'alice',
    '--add-config',
    'SCRAM-SHA-256=[password=another],SCRAM-SHA-512=[password=another]',
  );
  await own.page.locator('.status[data-state="Signed out"]').waitFor();
  await own.page.getByRole('button', { name: 'Sign in' }).waitFor();
});

test(
  'the check deletes what the preview said, when it said',
  async () => {
    const isDone = async () => (await startOffsets()).every((offset) => offset > 0);
    await until('the check', isDone, { timeoutMs: CHECK_TIMEOUT_MS, everyMs: 200 });
    expect(Date.now()).toBeGreaterThanOrEqual(previewed.checkAtMs);
    const starts = await startOffsets();
    const losses = Object.entries(GROUPS).flatMap(([group, offsets]) => {
      const lost = sumOf([...offsets.entries()], ([partition, offset]) => Math.max(0, starts[partition] - offset));
      return lost > 0 ? `${group} would lose ${lost}` : [];
    });
    expect(previewed).toMatchObject({ startOffsets: starts, records: sumOf(starts, (offset) => offset), losses });
  },
  CHECK_TIMEOUT_MS + MINUTE,
);

test('lag equals that of `klamm consumer-groups --describe`, also for groups that have lost records', async () => {
  const printed = await klamm('consumer-groups', '--describe', '--all-groups');
  const lines = printed
    .split('\n')
    .map((line) => line.split(/ +/))
    .filter(([, topic]) => topic === 'orders');
  expect(lines).toHaveLength(9);
  const totals: [string, number][] = [];
  for (const group of Object.keys(GROUPS)) {
    const own = lines
      .filter(([name]) => name === group)
      .map(([, topic, partition, offset, , lag]) => [`${topic}-${partition}`, offset, lag]);
    await tab.go(`#/groups?id=${group}`);
    await tab.page.locator('h1', { hasText: group }).waitFor();
    expect((await cellsOf('Partitions')).map((cells) => cells.slice(0, 3))).toEqual(own.sort());
    totals.push([group, sumOf(own, ([, , lag]) => Number(lag))]);
  }
  await tab.go('#/groups');
  expect((await cellsOf('Groups')).map(([group, , , lag]) => [group, numberIn(lag)])).toEqual(totals);
  await tab.go('#/topics/orders');
  await partitionOf(1).locator('.lane', { hasText: 'audit44 behind' }).waitFor();
  const ahead = await new GroupRequests(cluster.broker(await coordinatorOf('idle')), 'idle').ready();
  expect(await ahead.commit('orders', 500, { partition: 1 })).toBe(0);
  await partitionOf(1).locator('.lane', { hasText: 'idlebeyond the end' }).waitFor();
});

test('a broker that is down is named, and its partitions are marked', async () => {
  const { page, go } = tab;
  await cluster.broker(3).kill();
  await text('Broker 3 is down. What no other broker has is left out.');
  await partitionOf(2)
    .filter({ hasText: /leader 1replicas 3, 1ISR 1under-replicated/ })
    .waitFor();
  await go('#/topics/single');
  await partitionOf(1)
    .filter({ hasText: /leader none.*offline.*Broker 3 is down/ })
    .waitFor();
  await page.getByRole('link', { name: 'Only those' }).click();
  await partitionOf(0).waitFor({ state: 'detached' });
  await go('#/topics/single/records?partition=all');
  await text('Partition 1 was not searched to its end. single-1 has no leader');
  await go('#/topics/single/settings?set=retention.ms=1');
  await text('It also applies to 1 partition that cannot be read');
  await go('#/');
  for (const hasText of ['orders2 under-replicated', 'single1 offline'])
    await rowsOf('Topics').filter({ hasText }).waitFor();
  await text('Broker 3 is down, so the charts lack it');
  await go('#/brokers');
  await rowsOf('Brokers').filter({ hasText: 'Broker 3down' }).waitFor();
});

test('a broker of the last release is named, is not said to be down, and is asked once', async () => {
  const mixed = await startCluster({
    brokers: 2,
    settings: { 'min.insync.replicas': 1, 'offsets.topic.num.partitions': 2, 'offsets.topic.replication.factor': 2 },
    perBroker: (nodeId) => (nodeId === 2 ? { program: join(installed('released'), 'bin', 'klamm.js') } : {}),
  });
  onTestFinished(() => mixed.close());
  await mixed.createTopic('t', { assignment: [[1], [2]] });
  await until('a coordinator', async () => (await mixed.broker(1).send(FindCoordinator, 3, { key: 'g' })).nodeId > 0);
  const own = await consoleUrlOf(mixed.broker(1));
  const startMs = Date.now();
  const ask = (name: string) => askConsole(own, name, { topic: 't', id: 'g', set: 'retention.ms=1', at: '0_1' });
  for (const name of ['home', 'doctor', 'topic', 'groups', 'group', 'search', 'preview', 'brokers', 'history'])
    expect(JSON.stringify(await ask(name)), name).toContain('hung up on the question, as an earlier release does');
  expect((await ask('group')).error.message).toMatch(/^No broker that answers has a group g/);
  expect((await ask('pulse')).downBrokerIds).toEqual([]);
  const { page, go } = await openTab(browser, own);
  onTestFinished(() => page.close());
  await go('#/');
  await page.locator('.named', { hasText: /^t1 not shown$/ }).waitFor();
  expect(await page.getByText(/Broker 2 is down|\d offline/).count()).toBe(0);
  // It logs each request that it does not know, and is then left alone for 30 s.
  const warnings =
    mixed
      .broker(2)
      .output()
      .match(/are not served/g) ?? [];
  expect(warnings.length).toBeLessThanOrEqual(1 + 3 * Math.floor((Date.now() - startMs) / 30_000));
  expect(await mixed.broker(2).append('t', batchOf('k=v', Date.now()), 1)).toBe(0);
}, 120_000);
