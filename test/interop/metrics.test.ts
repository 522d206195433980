import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { FAMILIES } from '../../src/metrics/families.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { metricsUrlOf } from '../support/jmx-exporter.ts';
import { installed } from '../support/kafka-install.ts';
import { startKafka } from '../support/kafka-process.ts';
import { commit, parseMetrics, scrapeText } from '../support/metrics.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';

const example = (name: string) => fileURLToPath(new URL(`../../examples/prometheus/${name}`, import.meta.url));
const promtool = (args: string[], input?: string) =>
  runCommand([join(installed('promtool'), 'promtool'), ...args], input);

/** kafka_exporter's names, and two that other versions of the JMX exporter and its rules give. */
const FROM_ELSEWHERE = /^kafka_consumergroup_|ms_count\b|networkprocessoravgidle_percent/;
/** What depends on timing, on retries, or on how a broker stores its own records. */
const VARYING =
  /ms\b|ms_count|idle|_secs|numgroups|retentionsizeinpercent|connection_count|requestmetrics|brokertopicmetrics_\w+$|__consumer_offsets/;

let klamm: BrokerProcess;
beforeAll(async () => {
  klamm = await startKlamm({ settings: { 'offsets.topic.num.partitions': 1 } });
  await work(klamm);
});
afterAll(() => klamm.close());

async function work(broker: BrokerProcess) {
  await broker.createTopic('a.b', { 'max.message.bytes': 500, 'internal.segment.bytes': 1000 }, 2);
  await broker.createTopic('keyed', { 'cleanup.policy': 'compact' });
  for (let count = 0; count < 5; count++) await broker.append('a.b', batchOfSize(400, Date.now()));
  await broker.produce('a.b', batchOfSize(600, Date.now()));
  for (const words of ['a=1 b=2', '~=keyless']) await broker.produce('keyed', batchOf(words, Date.now()));
  await broker.deleteRecords('a.b', 1);
  for (const offset of [2, 99]) await broker.fetch('a.b', offset);
  await commit(broker, 'readers', 'a.b', 2);
}

it('gives the series and values that the JMX exporter gives for Kafka after the same requests', async () => {
  const kafka = await startKafka({ settings: { 'offsets.topic.num.partitions': 1 } });
  onTestFinished(() => kafka.close());
  await work(kafka);
  const exported = await (await fetch(await metricsUrlOf(kafka))).text();
  const theirs = parseMetrics(exported.replaceAll(`\\"${kafka.directory}\\"`, klamm.directory));
  // Kafka makes a topic's meter when it first counts something.
  const ours = Object.entries(parseMetrics(await scrapeText(klamm))).filter(
    ([series, value]) =>
      series.startsWith('kafka_') && !FROM_ELSEWHERE.test(series) && (value > 0 || !series.includes('_total{topic')),
  );
  const nameOf = (series: string) => series.replace(/="[^"]*"/g, '');
  const theirNames = new Set(Object.keys(theirs).map(nameOf));
  expect(ours.map(([series]) => nameOf(series)).filter((name) => !theirNames.has(name))).toEqual([]);
  const steady = ours.filter(([series]) => !VARYING.test(series) || /errors_total.*(Produce|Fetch)"/.test(series));
  expect(steady.length).toBeGreaterThan(60);
  expect(Object.fromEntries(steady)).toEqual(Object.fromEntries(steady.map(([series]) => [series, theirs[series]])));
});

it("passes promtool's checks, but for the style of Kafka's own names", async () => {
  const file = join(klamm.scratch, 'metrics.txt');
  writeFileSync(file, await scrapeText(klamm));
  const { exitCode, stderr } = await promtool(['check', 'metrics'], file);
  // 3 is for style alone.
  expect(exitCode).toBe(3);
  expect(stderr.split('\n').filter((line) => !/^$|^kafka_|snake_case/.test(line))).toEqual([]);
});

it('has alert rules that promtool accepts, that pass their tests, and that name only what is served', async () => {
  await outputOf(promtool(['check', 'config', example('prometheus.yml')]));
  expect(await outputOf(promtool(['test', 'rules', example('alerts.test.yml')]))).toContain('SUCCESS');
  const [rules, tests] = ['alerts.yml', 'alerts.test.yml'].map((name) => readFileSync(example(name), 'utf8'));
  // Not those of a scrape, which has a tiered topic's metrics only if there is one.
  const served = new Set(FAMILIES.map(({ name }) => name));
  expect(rules.match(/\b(kafka|klamm)_\w+/g)?.filter((name) => !served.has(name))).toEqual([]);
  expect(new Set(tests.match(/Klamm\w+/g))).toEqual(new Set(rules.match(/Klamm\w+/g)));
});
