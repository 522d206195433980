import { mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { fetchBody } from '../support/broker-requests.ts';
import { segmentsIn, untilCleaned } from '../support/log-files.ts';
import { commit, scrape, scrapeText } from '../support/metrics.ts';
import { until } from '../support/until.ts';
import { batchOf, batchOfSize } from '../support/wire-batches.ts';

const TOPICS = 'kafka_server_brokertopicmetrics';
const REQUESTS = 'kafka_network_requestmetrics';
const CLEANER = 'kafka_log_logcleanermanager';
const HOUR_MS = 3_600_000;

let broker: BrokerProcess;
beforeAll(async () => {
  broker = await startKlamm({ settings: { 'log.cleaner.backoff.ms': 20, 'offsets.topic.num.partitions': 1 } });
});
afterAll(() => broker.close());

const untilIs = (series: string, value: number) => until(series, async () => (await scrape(broker))[series] === value);

it("gives a log's size, segments and offsets as they are on the disk, after a restart too", async () => {
  await broker.createTopic('sizes', { 'internal.segment.bytes': 1000, 'retention.bytes': 6000 }, 2);
  for (let count = 0; count < 5; count++) await broker.append('sizes', batchOfSize(400, Date.now()), 1);
  await broker.deleteRecords('sizes', 1, { partition: 1 });
  const labels = '{partition="1",topic="sizes"}';
  const expected = {
    [`kafka_log_log_size${labels}`]: 2000,
    [`kafka_log_log_numlogsegments${labels}`]: segmentsIn(`${broker.directory}/sizes-1`).length,
    [`kafka_log_log_logstartoffset${labels}`]: 1,
    [`kafka_log_log_logendoffset${labels}`]: 5,
    [`kafka_log_log_retentionsizeinpercent${labels}`]: 33,
    'kafka_log_log_size{partition="0",topic="sizes"}': 0,
  };
  expect(await scrape(broker)).toMatchObject({ ...expected, 'klamm_log_rolled_segments_total{reason="size"}': 2 });
  await broker.stop();
  await broker.start();
  expect(await scrape(broker)).toMatchObject(expected);
});

it("counts a topic's traffic without a producer's repeats, and keeps it in the total once the topic is gone", async () => {
  await broker.createTopic('traffic', { 'max.message.bytes': 300 });
  const before = await scrape(broker);
  const producer = { producerId: await broker.newProducerId(), producerEpoch: 0, baseSequence: 0 };
  const batch = batchOf('a=1 b=2 c=3', Date.now(), producer);
  for (const each of [batch, batch, batchOfSize(400)]) await broker.produce('traffic', each);
  for (const offset of [0, 0, 99]) await broker.fetch('traffic', offset);
  expect(await scrape(broker)).toMatchObject({
    [`${TOPICS}_bytesin_total{topic="traffic"}`]: batch.length,
    [`${TOPICS}_messagesin_total{topic="traffic"}`]: 3,
    [`${TOPICS}_bytesout_total{topic="traffic"}`]: 2 * batch.length,
    [`${TOPICS}_bytesrejected_total{topic="traffic"}`]: 400,
    [`${TOPICS}_totalproducerequests_total{topic="traffic"}`]: 3,
    [`${REQUESTS}_errors_total{error="MESSAGE_TOO_LARGE",request="Produce"}`]: 1,
    [`${REQUESTS}_errors_total{error="OFFSET_OUT_OF_RANGE",request="Fetch"}`]: 1,
  });
  await broker.deleteTopic('traffic');
  await broker.listOffset('traffic', -1);
  const after = await scrape(broker);
  expect(Object.keys(after).filter((series) => series.includes('"traffic"'))).toEqual([]);
  expect(after[`${TOPICS}_messagesin_total`] - before[`${TOPICS}_messagesin_total`]).toBe(3);
  expect(after[`${REQUESTS}_errors_total{error="UNKNOWN_TOPIC_OR_PARTITION",request="ListOffsets"}`]).toBe(1);
});

it("shows a waiting fetch and its connection, and counts the wait in the fetch's time", async () => {
  await broker.createTopic('quiet');
  await broker.fetch('quiet', 0, { maxWaitMs: 200 });
  const slowest = (await scrape(broker))[`${REQUESTS}_totaltimems{quantile="0.999",request="FetchConsumer"}`];
  expect(slowest).toBeGreaterThan(180);
  const connections = 'kafka_server_socket_server_metrics_connection_count{listener="PLAINTEXT",networkProcessor="0"}';
  const waiting = 'kafka_server_delayedoperationpurgatory_purgatorysize{delayedOperation="Fetch"}';
  const other = await broker.connect();
  other.send(Fetch, 12, fetchBody('quiet', 0, { maxWaitMs: 60_000 })).catch(() => {});
  await untilIs(waiting, 1);
  await untilIs(connections, 2);
  other.close();
  await untilIs(waiting, 0);
  await untilIs(connections, 1);
});

it("gives each group's lag, the time until it loses a record, and what it has lost", async () => {
  await broker.createTopic('lag', { 'retention.ms': 3 * HOUR_MS, 'internal.segment.bytes': 1000 });
  for (const ageMs of [2 * HOUR_MS, HOUR_MS, 0]) await broker.append('lag', batchOfSize(900, Date.now() - ageMs));
  const groups = { gone: 0, behind: 1, done: 3 };
  for (const [group, offset] of Object.entries(groups)) await commit(broker, group, 'lag', offset);
  await broker.deleteRecords('lag', 1);
  const metrics = await scrape(broker);
  const of = (name: string) =>
    Object.keys(groups).map((group) => metrics[`${name}{consumergroup="${group}",partition="0",topic="lag"}`]);
  expect(of('kafka_consumergroup_lag')).toEqual([3, 2, 0]);
  expect(of('klamm_consumergroup_lost_records')).toEqual([1, 0, 0]);
  const hours = of('klamm_consumergroup_seconds_until_loss').map((seconds) => Math.round(seconds / 360) / 10);
  expect(hours).toEqual([2, 2, Infinity]);
  expect(metrics.kafka_coordinator_group_groupmetadatamanager_numgroupsempty).toBe(3);
});

it("keeps a group's name from forging a metric", async () => {
  await broker.createTopic('names');
  await commit(broker, 'a"} 1\nforged{x="\\', 'names', 0);
  const text = await scrapeText(broker);
  expect(text).toContain(String.raw`kafka_consumergroup_members{consumergroup="a\"} 1\nforged{x=\"\\"} 0`);
  expect(text).not.toMatch(/^forged/m);
});

it('follows the cleaner through a pass, a wait and a partition that it cannot clean', async () => {
  const settings = { 'cleanup.policy': 'compact', 'internal.segment.bytes': 1000, 'min.cleanable.dirty.ratio': 1 };
  await broker.createTopic('dirt', settings);
  const append = async (count: number) => {
    for (let done = 0; done < count; done++) await broker.append('dirt', batchOfSize(900, Date.now()));
  };
  await append(5);
  await untilIs(`${CLEANER}_max_dirty_percent`, 100);
  await broker.configure('dirt', { 'min.cleanable.dirty.ratio': 0.9 });
  await untilCleaned(broker.directory, 'dirt', 4);
  await untilIs('kafka_log_logcleaner_cleaner_recopy_percent', 25);
  await append(3);
  await untilIs(`${CLEANER}_max_dirty_percent`, 75);

  const path = `${broker.directory}/dirt-0/${'5'.padStart(20, '0')}.log`;
  const sound = readFileSync(path);
  writeFileSync(path, Buffer.from(sound).fill(1, statSync(path).size - 9), { flag: 'r+' });
  await broker.configure('dirt', { 'min.cleanable.dirty.ratio': 0.1 });
  const directory = `{logDirectory="${broker.directory}"}`;
  await untilIs(`${CLEANER}_uncleanable_partitions_count${directory}`, 1);
  expect(await scrape(broker)).toMatchObject({ [`${CLEANER}_uncleanable_bytes${directory}`]: 2700 });
  writeFileSync(path, sound, { flag: 'r+' });
  await untilIs(`${CLEANER}_uncleanable_partitions_count${directory}`, 0);
});

it('leaves out a partition that is offline, and counts it', async () => {
  await broker.createTopic('lost');
  await broker.stop();
  const segment = `${broker.directory}/lost-0/${'0'.repeat(20)}.log`;
  rmSync(segment);
  mkdirSync(segment);
  await broker.start();
  const metrics = await scrape(broker);
  expect(metrics).toMatchObject({ kafka_controller_kafkacontroller_offlinepartitionscount: 1 });
  expect(metrics['kafka_log_log_size{partition="0",topic="lost"}']).toBeUndefined();
});
