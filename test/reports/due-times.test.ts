import { describe, expect, test } from 'vitest';
import { readRecords } from '../../src/record/cursor.ts';
import { explainTopic, type PartitionReport } from '../../src/reports/explain/topic.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import { CHECK_MS, Clinic, TIERED } from './clinic.ts';

/** For a longer run: EXPLAIN_SEEDS=1000 npx vitest run due-times */
const SEEDS = Number(process.env.EXPLAIN_SEEDS ?? 40);
const STEP_MS = CHECK_MS / 4;
/** Longer than any chain of the waits that `configsFor` draws. */
const SILENCE_MS = 70_000;
/** No two kinds of check keep time with each other. */
const APART = {
  'log.initial.task.delay.ms': 700,
  'log.retention.check.interval.ms': 4300,
  'log.cleaner.backoff.ms': 3100,
  'remote.log.manager.task.interval.ms': 1900,
};

function configsFor(random: SeededRandom, isTiered: boolean) {
  const policy = isTiered ? 'delete' : random.pick(['delete', 'compact', 'compact,delete']);
  const minLagMs = random.pick([0, 0, 3000, 9000]);
  return {
    'cleanup.policy': policy,
    'retention.ms': random.pick([-1, 8000, 15_000, 30_000]),
    'retention.bytes': random.pick([-1, -1, 3000]),
    'internal.segment.bytes': random.pick([700, 2000, 100_000]),
    'segment.ms': random.pick([2500, 600_000]),
    'min.cleanable.dirty.ratio': random.pick([0.1, 0.5, 0.9]),
    'min.compaction.lag.ms': minLagMs,
    'max.compaction.lag.ms': random.pick(['9223372036854775807', `${minLagMs + 2000 + random.below(20_000)}`]),
    'delete.retention.ms': random.pick([4000, 600_000]),
    ...(isTiered && { 'remote.storage.enable': true, 'local.retention.ms': random.pick([3000, 7000]) }),
  };
}

async function liveThrough(broker: Clinic, random: SeededRandom, isTiered: boolean) {
  await broker.createTopic('t', configsFor(random, isTiered));
  await broker.pass();
  for (let steps = 5 + random.below(50); steps > 0; steps--) {
    const choice = random.below(40);
    if (choice === 0) await broker.configure('t', configsFor(random, isTiered));
    else if (choice === 1) await broker.deleteRecords('t', random.below(1 + (await broker.endOffset('t'))));
    else if (choice < 14) await broker.machine.clock.advance(random.below(2500));
    else {
      const skewMs = random.chance(0.15) ? random.below(24_000) - 12_000 : 0;
      const batch = { count: 1 + random.below(3), valueBytes: random.below(150), atMs: broker.nowMs + skewMs };
      await broker.write('t', { ...batch, key: () => `k${random.below(12)}` });
    }
  }
  await broker.machine.clock.advance(0);
}

/** A tiered log has no gaps, and a fetch from its store would need the clock to move. */
async function countByReading(broker: Clinic, isTiered: boolean) {
  const startOffset = await broker.startOffset('t');
  if (isTiered) return (await broker.endOffset('t')) - startOffset;
  return (await fetchAllBatches(broker, 't')).flatMap(readRecords).filter(({ offset }) => offset >= startOffset).length;
}

/** The first times at which things were seen to have happened, in a silence. */
async function watch(broker: Clinic, { segments, cleaning, logStartOffset, endOffset }: PartitionReport) {
  const stored = broker.stored('t');
  const seen = new Map<string, number>();
  const note = (what: string, hasHappened: boolean) => hasHappened && !seen.has(what) && seen.set(what, broker.nowMs);
  for (let waitedMs = 0; waitedMs < SILENCE_MS; waitedMs += STEP_MS) {
    await broker.machine.clock.advance(STEP_MS);
    const { log, cleanerState } = stored;
    const localBase = log.segments.first.baseOffset;
    const remoteBase = log.summarise().remote?.segments[0]?.baseOffset ?? Infinity;
    for (const { baseOffset, endOffset: end, tier } of segments) {
      // A round takes a segment out of the log, and its local copy waits for the retention check.
      const base = !log.remote
        ? localBase
        : end > logStartOffset
          ? log.logStartOffset
          : tier === 'remote'
            ? remoteBase
            : localBase;
      note(`gone ${baseOffset}`, end > baseOffset && base >= end);
      note(`left ${baseOffset}`, end > baseOffset && localBase >= end);
    }
    const cleanedOffset = cleanerState.firstDirtyOffset ?? 0;
    note('pass', cleanedOffset > (cleaning?.firstDirtyOffset ?? Infinity) && cleanedOffset > localBase);
    note('reached', Math.max(cleanedOffset, localBase) >= (cleaning?.passLimitOffset ?? Infinity));
    note('rolled', log.segments.active.baseOffset === endOffset);
  }
  return (what: string) => seen.get(what) ?? Infinity;
}

describe('in a seeded history, the broker acts at each time that explain gives', () => {
  const checked = { deletions: 0, stays: 0, passes: 0, idleCleaners: 0, rolls: 0, localCopies: 0 };

  test.each(Array.from({ length: SEEDS }, (_, seed) => seed))('seed %i', async (seed) => {
    const isTiered = seed % 5 === 4;
    const broker = await Clinic.start({ ...(isTiered && TIERED), ...APART });
    await liveThrough(broker, seededRandom(seed), isTiered);
    const { nowMs, partitions } = await broker.explain('t');
    const [report] = partitions;

    expect(report.records).toBe(await countByReading(broker, isTiered));

    const timeOf = await watch(broker, report);
    const expectAt = (what: string, atMs: number, earliestMs = atMs) => {
      expect(timeOf(what), `${what} is not early`).toBeGreaterThanOrEqual(earliestMs);
      expect(timeOf(what), `${what} is on time`).toBeLessThanOrEqual(atMs + STEP_MS);
    };
    for (const { baseOffset, goesAtMs, leavesDiskAtMs, isProvisional, dueAtMs, sizeBytes, reason } of report.segments) {
      if (reason === 'not-uploaded')
        expectAt(`gone ${baseOffset}`, nowMs + APART['remote.log.manager.task.interval.ms'], nowMs);
      else if (goesAtMs === null && !report.cleaning?.untouchedUntilMs) {
        expect(timeOf(`gone ${baseOffset}`)).toBe(Infinity);
        checked.stays++;
      } else if (goesAtMs !== null && !isProvisional && sizeBytes > 0) {
        // The cleaner also looks for its own deadlines, and then deletes what is due.
        expectAt(`gone ${baseOffset}`, goesAtMs, report.cleaning ? Number(dueAtMs) : goesAtMs);
        checked.deletions++;
      }
      if (leavesDiskAtMs === null || sizeBytes === 0) continue;
      expectAt(`left ${baseOffset}`, leavesDiskAtMs);
      checked.localCopies++;
    }

    const { passAtMs = null, rollAtMs = null, untouchedUntilMs = null } = report.cleaning ?? {};
    // A pass for tombstones shrinks the clean part, which can only bring the next pass forward.
    const isExact = untouchedUntilMs === passAtMs;
    if (passAtMs !== null) {
      expect(timeOf('reached')).toBeLessThanOrEqual(passAtMs + STEP_MS);
      if (isExact) expect(timeOf('pass')).toBeGreaterThanOrEqual(passAtMs);
      checked.passes++;
    } else if (report.cleaning && isExact) {
      expect(timeOf('pass')).toBe(Infinity);
      checked.idleCleaners++;
    }
    if (rollAtMs !== null) {
      expectAt('rolled', rollAtMs);
      checked.rolls++;
    }
    expect(broker.complaints).toEqual([]);
  });

  test('and the histories reach every kind of promise', () => {
    for (const [kind, count] of Object.entries(checked)) expect(count, kind).toBeGreaterThan(1);
  });
});

test.each(Array.from({ length: SEEDS / 4 }, (_, seed) => seed))(
  "under a maximum age and a waiting group, the log's start passes each segment at its time (seed %i)",
  async (seed) => {
    const random = seededRandom(seed);
    const broker = await Clinic.start({ ...TIERED, ...APART });
    await broker.createTopic('t', {
      'retention.ms': random.pick([-1, 9000, 20_000]),
      'klamm.retention.max.ms': random.pick([25_000, 40_000]),
      'klamm.retention.groups': random.pick(['', 'billing']),
      'internal.segment.bytes': 400,
      ...(seed % 3 === 2 && { 'remote.storage.enable': true }),
    });
    for (let count = 0; count < 20; count++) {
      await broker.write('t', { atMs: broker.nowMs + (random.chance(0.1) ? 60_000 : 0) });
      await broker.machine.clock.advance(random.below(800));
    }
    await broker.commit('billing', 't', random.below(20));
    await broker.machine.clock.advance(2000);
    const { segments, logStartOffset } = (await broker.explain('t')).partitions[0];
    const { log } = broker.stored('t');
    const left = segments.filter(({ endOffset, sizeBytes }) => sizeBytes > 0 && endOffset > logStartOffset);
    expect(left.length).toBeGreaterThan(0);
    for (const { endOffset, goesAtMs, reason } of left) {
      const untilMs = Number(goesAtMs) - broker.nowMs;
      if (untilMs > 0) await broker.machine.clock.advance(untilMs - 1);
      if (untilMs > 0) expect(log.logStartOffset, 'not early').toBeLessThan(endOffset);
      // The maximum age moves the start within a second, and a segment that waits for that can miss a check meanwhile.
      const slackMs = 1000 + (reason === 'behind-older-segment' ? APART['log.retention.check.interval.ms'] : 0);
      for (let waitedMs = 0; waitedMs < slackMs && log.logStartOffset < endOffset; waitedMs += 50)
        await broker.machine.clock.advance(50);
      expect(log.logStartOffset, 'on time').toBeGreaterThanOrEqual(endOffset);
    }
  },
);

test.each([0, 1, 2, 3, 4, 9])('the files tell the same as the broker that has written them (seed %i)', async (seed) => {
  const isTiered = seed % 5 === 4;
  const broker = await Clinic.start(isTiered ? TIERED : {});
  await liveThrough(broker, seededRandom(100 + seed), isTiered);
  await broker.commit('readers', 't', 3);
  await broker.node.broker.storage.directories[0].saveCheckpoints();
  const essentials = ({ segments, groups, logStartOffset, endOffset }: PartitionReport) => ({
    range: [logStartOffset, endOffset],
    segments: segments.map(({ baseOffset, records, sizeBytes, tier, state, dueAtMs }) => [
      baseOffset,
      records,
      sizeBytes,
      tier,
      state,
      dueAtMs,
    ]),
    groups: groups.map(({ group, lagRecords, lossBy }) => [group, lagRecords, lossBy]),
  });
  const [live, read] = [await broker.explain('t'), await explainTopic(broker.files, { topic: 't' })];
  expect(read.partitions.map(essentials)).toEqual(live.partitions.map(essentials));
  expect(read.settings).toEqual(live.settings);
});

test('the first write from the given time closes the active segment, and one just before does not', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'segment.ms': 5000 });
  await broker.write('t');
  const { byWriteAtMs } = (await broker.explain('t')).partitions[0].rolling ?? {};
  await broker.write('t', { atMs: Number(byWriteAtMs) - 1 });
  expect(broker.baseOffsets('t')).toEqual([0]);
  await broker.write('t', { atMs: Number(byWriteAtMs) });
  expect(broker.baseOffsets('t')).toEqual([0, 2]);
});

test('a segment goes once the given bytes are written, and not before', async () => {
  const broker = await Clinic.start();
  await broker.createTopic('t', { 'internal.segment.bytes': 1000, 'retention.bytes': 5000, 'retention.ms': -1 });
  for (let count = 0; count < 8; count++) await broker.write('t');
  const { sizeBytes, partitions } = await broker.explain('t');
  const writesNeeded = Math.ceil(Number(partitions[0].segments[0].goesAfterBytes) / (sizeBytes / 8));
  for (let count = 1; count <= writesNeeded; count++) {
    expect(broker.baseOffsets('t')[0]).toBe(0);
    await broker.write('t');
    await broker.pass();
  }
  expect(broker.baseOffsets('t')[0]).toBeGreaterThan(0);
});
