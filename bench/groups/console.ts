import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Browser } from 'playwright-core';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { GroupRequests } from '../../test/groups/requests.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { consoleUrlOf, launchBrowser, openTab } from '../../test/support/browser.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { produceTimesMs } from '../load/steady.ts';
import { formatCount, percentile } from '../units.ts';
import { secondsOf } from '../usage.ts';

const MANY = 10_000;
const CLOSED_MS = 3000;
const SETTLE_MS = 1000;
const LOAD_TOPIC = 'load';

/** Each page's address, and what it has once it can be used. */
const PAGES = {
  'first page': ['', 'table[aria-label=Topics] a'],
  topic: ['#/topics/t', '.span'],
  segment: ['#/topics/t/0?segment=0', 'main:has(.span) table[aria-label=Batches] a'],
  records: ['#/topics/t/records', 'table[aria-label=Records] a'],
  groups: ['#/groups', 'table[aria-label=Groups] a'],
  preview: ['#/topics/t/settings?set=retention.ms=1', '.preview .span'],
  'live tail': [`#/topics/${LOAD_TOPIC}/records?tail=1`, 'table[aria-label=Records] a'],
} as const;
type PageName = keyof typeof PAGES;

/** In a new tab, with nothing cached. */
async function load(browser: Browser, broker: BrokerProcess, name: PageName) {
  // The browser shares the cores here, as it does not with a real broker, so it is spared its animations.
  const tab = await openTab(browser, await consoleUrlOf(broker), { reducedMotion: 'reduce' });
  const [fragment, selector] = PAGES[name];
  const seconds = await secondsOf(async () => {
    await tab.go(fragment);
    await tab.page.waitForFunction((wanted) => document.querySelector(wanted), selector);
  });
  assert.deepEqual(tab.faults, []);
  return { page: tab.page, timeMs: 1000 * seconds };
}

/** With the page open until it has refreshed its report at least once, and closed before and after that. */
async function produceFigures(browser: Browser, broker: BrokerProcess, name: PageName, what: string, scale: number) {
  const timesOver = (durationMs: number, ...also: Promise<unknown>[]) =>
    produceTimesMs(broker, LOAD_TOPIC, () => Promise.all([sleep(durationMs * scale), ...also]));
  await timesOver(CLOSED_MS / 2);
  const before = await timesOver(CLOSED_MS);
  const { page } = await load(browser, broker, name);
  await page.waitForFunction(() => !document.querySelector('.loading'));
  // A new tab keeps the browser busy for a moment, and it shares the cores.
  await sleep(SETTLE_MS);
  const refreshing = page.waitForResponse(/console\/(home|partition|records)\?|console\/home$/);
  const open = await timesOver(2 * CLOSED_MS, refreshing);
  await page.close();
  await sleep(SETTLE_MS);
  const closed = [...before, ...(await timesOver(CLOSED_MS))];
  return [
    { title: `Produce p99 with ${what}, console closed`, unit: 'ms', value: percentile(closed, 99) },
    { title: `Produce p99 with ${what}, ${name} open`, unit: 'ms', value: percentile(open, 99) },
  ];
}

function lineOf(
  name: string,
  watched: PageName,
  fill: (broker: BrokerProcess, count: number) => Promise<string>,
): Line {
  return {
    name,
    only: 'klamm',
    ownBroker: () => ({ 'offsets.topic.num.partitions': 1 }),
    runs: 1,
    async measure(broker, scale) {
      await broker.createTopic(LOAD_TOPIC);
      const what = await fill(broker, Math.ceil(MANY * scale));
      const browser = await launchBrowser();
      try {
        // The browser's own start is not the page's.
        const blank = await openTab(browser, await consoleUrlOf(broker));
        await blank.go('health');
        await blank.page.close();
        await sleep(SETTLE_MS);
        const figures: Figure[] = [];
        for (const each of watched === 'live tail' ? [] : (Object.keys(PAGES).slice(0, -1) as PageName[])) {
          const { page, timeMs } = await load(browser, broker, each);
          figures.push({ title: `Console with ${what}: ${each}`, unit: 'ms', value: timeMs });
          await page.close();
        }
        return [...figures, ...(await produceFigures(browser, broker, watched, what, scale))];
      } finally {
        await browser.close();
      }
    },
  };
}

async function commitStart(broker: BrokerProcess): Promise<void> {
  assert.equal(await (await new GroupRequests(broker, 'readers').ready()).commit('t', 0), 0);
}

export const webConsole: Group = {
  name: 'console',
  lines: [
    lineOf('partitions', 'first page', async (broker, count) => {
      // One request may not create so many.
      await broker.createTopic('t', {}, Math.ceil(count / 2));
      await broker.send(CreatePartitions, 3, { topics: [{ name: 't', count, assignments: null }], timeoutMs: 120_000 });
      await broker.untilLeading('t', count);
      await Promise.all(Array.from({ length: count }, (_, at) => broker.append('t', eventBatch(1, 100), at)));
      await commitStart(broker);
      return `${formatCount(count)} partitions`;
    }),
    lineOf('segments', 'segment', async (broker, count) => {
      const batch = eventBatch(1, 100);
      await broker.createTopic('t', { 'internal.segment.bytes': batch.length });
      for (let each = 0; each < count; each++) await broker.append('t', batch);
      await commitStart(broker);
      return `${formatCount(count)} segments`;
    }),
    lineOf('tail', 'live tail', async () => 'one partition'),
  ],
};
