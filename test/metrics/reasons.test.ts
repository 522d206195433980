import { afterAll, beforeAll, expect, it } from 'vitest';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { scrape } from '../support/metrics.ts';
import { until } from '../support/until.ts';
import { batchOfSize } from '../support/wire-batches.ts';

const DAY_MS = 86_400_000;
const PROMPT = { 'log.initial.task.delay.ms': 0, 'log.retention.check.interval.ms': 20, 'log.cleaner.backoff.ms': 20 };
const SMALL = { 'internal.segment.bytes': 1000 };

let broker: BrokerProcess;
beforeAll(async () => {
  broker = await startKlamm({ settings: PROMPT });
});
afterAll(() => broker.close());

function entryFor(topic: string, event: string, reason: string) {
  return until(`a ${event} for ${reason}`, () => {
    const entries = broker
      .output()
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
    const isAbout = (entry) => entry.topic === topic || entry.folder?.endsWith(`/${topic}-0`);
    return entries.find((entry) => isAbout(entry) && entry.event === event && entry.reason === reason);
  });
}

it.each([
  ['roll', 'size', SMALL, [0, 0], 'segment.bytes (0.98 KiB)'],
  ['roll', 'age', { 'segment.ms': DAY_MS }, [2, 0], 'segment.ms (1d)'],
  ['roll', 'index-full', { 'segment.index.bytes': 12, 'index.interval.bytes': 1 }, [0, 0, 0], 'segment.index.bytes'],
  ['roll', 'retention', {}, [8], 'due for deletion'],
  ['roll', 'max-lag', { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 1 }, [0], 'max.compaction.lag.ms (1ms)'],
  [
    'deletion',
    'expired',
    {},
    [8],
    'deleted 1 segment (offsets 0 to 0, 900 B), since the newest record was older than retention.ms (7d)',
  ],
  ['deletion', 'over-size', { ...SMALL, 'retention.bytes': 500 }, [0, 0], 'retention.bytes (500 B)'],
  ['cleaning', 'dirty-ratio', { ...SMALL, 'cleanup.policy': 'compact' }, [0, 0], 'min.cleanable.dirty.ratio (0.5)'],
  ['cleaning', 'max-lag', { 'cleanup.policy': 'compact', 'max.compaction.lag.ms': 1 }, [0], 'max.compaction.lag.ms'],
])('logs a %s for the reason %s, with the config behind it', async (event, reason, settings, agesInDays, text) => {
  const topic = `${event}-${reason}`;
  await broker.createTopic(topic, settings);
  for (const days of agesInDays) await broker.append(topic, batchOfSize(900, Date.now() - days * DAY_MS));
  expect((await entryFor(topic, event, reason)).message).toContain(text);
});

it('logs the deletions that a client asks for, and counts the segments', async () => {
  await broker.createTopic('asked', SMALL);
  for (let count = 0; count < 3; count++) await broker.append('asked', batchOfSize(900, Date.now()));
  await broker.deleteRecords('asked', 2);
  expect(await entryFor('asked', 'deletion', 'delete-records')).toMatchObject({ startOffset: 2 });
  expect(await entryFor('asked', 'deletion', 'below-start-offset')).toMatchObject({ segments: 2, sizeBytes: 1800 });
  expect(await scrape(broker)).toMatchObject({ 'klamm_log_deleted_segments_total{reason="below-start-offset"}': 2 });
  await broker.deleteTopic('asked');
  await entryFor('asked', 'deletion', 'topic-deleted');
});
