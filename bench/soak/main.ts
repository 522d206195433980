// A long mixed run of Klamm alone, at a light and steady rate. It fails if memory or descriptors keep growing.
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, InvalidArgumentError } from 'commander';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { withBroker } from '../brokers.ts';
import { PROMPT_DELETES } from '../topics.ts';
import { formatNumber } from '../units.ts';
import { costOf } from '../usage.ts';
import type { Activity, Work } from './activity.ts';
import { churn, SESSION_MS } from './churn.ts';
import { growthIn, headingOf, lineOf, MAX_GROWTH_PERCENT, type Period, type Sample, sampleOf } from './samples.ts';
import { streams } from './streams.ts';
import { tables } from './tables.ts';

const PERIODS = 6;
const SAMPLES_PER_PERIOD = 60;
const MAX_MINUTES = 7 * 24 * 60;
const SWEEP_MS = 2000;
const INTERNAL_SEGMENT_BYTES = 1 << 20;

/** What a broker keeps for days by default goes within a minute, so that the warm-up reaches the steady state. */
const CONFIGS = {
  ...PROMPT_DELETES,
  'log.retention.check.interval.ms': SWEEP_MS,
  'log.cleaner.backoff.ms': SWEEP_MS,
  'log.cleaner.delete.retention.ms': 30_000,
  'producer.id.expiration.ms': 30_000,
  'producer.id.expiration.check.interval.ms': SWEEP_MS,
  'transactional.id.expiration.ms': 30_000,
  'transaction.remove.expired.transaction.cleanup.interval.ms': SWEEP_MS,
  'transaction.state.log.num.partitions': 1,
  'transaction.state.log.segment.bytes': INTERNAL_SEGMENT_BYTES,
  'group.consumer.session.timeout.ms': SESSION_MS,
  'offsets.retention.minutes': 1,
  'offsets.retention.check.interval.ms': SWEEP_MS,
  'offsets.topic.num.partitions': 2,
  'offsets.topic.segment.bytes': INTERNAL_SEGMENT_BYTES,
};

function parseMinutes(text: string): number {
  const minutes = Number(text);
  if (minutes >= 1 && minutes <= MAX_MINUTES) return minutes;
  throw new InvalidArgumentError(`Give a number from 1 to ${MAX_MINUTES}.`);
}

/** A turn that is late is not made up for, so a stall is followed by no burst. */
async function repeat({ everyMs, step }: Activity, endMs: number) {
  for (let turn = 0; performance.now() < endMs; turn++) await Promise.all([step(turn), sleep(everyMs)]);
}

async function watch(broker: BrokerProcess, work: Work, minutes: number, periods: Period[]) {
  const startMs = performance.now();
  const everyMs = (60_000 * minutes) / PERIODS / SAMPLES_PER_PERIOD;
  while (periods.length < PERIODS) {
    const samples: Sample[] = [];
    while (samples.length < SAMPLES_PER_PERIOD) {
      const dueMs = startMs + everyMs * (periods.length * SAMPLES_PER_PERIOD + samples.length + 1);
      await sleep(Math.max(0, dueMs - performance.now()));
      samples.push(sampleOf(broker));
    }
    const period = { endMinute: (minutes * (periods.length + 1)) / PERIODS, work: { ...work }, samples };
    if (periods.push(period) === 1) console.log(headingOf(period));
    console.log(lineOf(period));
  }
}

async function soak(broker: BrokerProcess, minutes: number) {
  const work: Work = { Records: 0, Transactions: 0, Groups: 0, Connections: 0, Topics: 0 };
  const activities: Activity[] = [];
  for (const start of [...streams, ...tables, ...churn]) activities.push(await start(broker, work));
  const periods: Period[] = [];
  const endMs = performance.now() + 60_000 * minutes;
  const cost = await costOf(broker, () =>
    Promise.all([watch(broker, work, minutes, periods), ...activities.map((one) => repeat(one, endMs))]),
  );
  console.log("\nUse is given from each period's median to its peak. Work is the total so far.");
  console.log(`The broker took ${formatNumber((100 * cost.cpuSeconds) / cost.seconds)}% of a core.`);
  for (const { conclude } of activities) if (conclude) console.log(`- ${await conclude()}`);
  return periods;
}

const program = new Command('npm run bench:soak --')
  .description('Runs a mixed load with retention and compaction, and checks that memory and descriptors stay flat.')
  .option('--minutes <n>', 'under about 15, the warm-up may count as growth', parseMinutes, 120)
  .option('--node-flags <flags>', 'for Klamm, as in --node-flags="--heapsnapshot-signal=SIGUSR2"')
  .parse();
if (process.platform !== 'linux') program.error('The run reads /proc, so it needs Linux.');

const { minutes, nodeFlags } = program.opts<{ minutes: number; nodeFlags?: string }>();
const periods = await withBroker('klamm', { settings: CONFIGS, nodeFlags }, (broker) => soak(broker, minutes));
console.log(`\nGrowth from the second median to the highest after it, of which ${MAX_GROWTH_PERCENT}% is allowed:`);
for (const { name, percent } of growthIn(periods)) {
  const isFlat = percent <= MAX_GROWTH_PERCENT;
  console.log(`- ${name}: ${percent.toFixed(1)}%${isFlat ? '' : ', which is too much'}`);
  if (!isFlat) process.exitCode = 1;
}
