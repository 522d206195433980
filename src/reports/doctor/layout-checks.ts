// Topics whose records are in too many files, or mostly in one partition.

import { formatBytes, formatDuration } from '../../config/units.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { bytesOf, maxOf, sumOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { planRoll, type RollReason, rollAgeMsOf } from '../../storage/policy/roll.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import { measureWrites } from '../growth.ts';
import type { PartitionView, TopicView } from '../source/view.ts';
import { counted, formatCount, formatShare } from '../words.ts';
import {
  alsoIn,
  type CheckContext,
  configure,
  type Finding,
  type Fix,
  fix,
  MIB,
  roundDuration,
  words,
  worstOf,
} from './finding.ts';

const SMALL_BYTES = 4 * MIB;
const MANY_SEGMENTS = 100;
/** A fix aims at this many segments. */
const FEW_SEGMENTS = 20;
const DEFAULT_INDEX_BYTES = 10 * MIB;
/** A hot partition has this many times the others' average, over enough records to rule out sticky batches. */
const HOT_FACTOR = 4;
const MIN_HOT_RECORDS = 10_000;

interface Roll {
  segment: SegmentSummary;
  next: SegmentSummary;
  reason: RollReason;
}

/** Finds the small segments that today's configs would roll at the same point again. */
function smallRolls({ log: { segments }, config }: PartitionView, nowMs: number): Roll[] {
  if (segments.length <= MANY_SEGMENTS) return [];
  return segments.flatMap((segment, index): Roll[] => {
    const next = segments[index + 1];
    if (!next || segment.sizeBytes >= SMALL_BYTES) return [];
    // The entries count double, since the size of the batch that did not fit is not known.
    const entries = Math.ceil((2 * segment.sizeBytes) / Math.max(1, config.indexIntervalBytes));
    const jitterMs = Math.min(config.segmentJitterMs, config.segmentMs);
    const state = { ...segment, openedMs: nowMs, jitterMs, offsetEntries: entries, timeEntries: entries };
    const maxTimestamp = next.firstBatchTimestamp;
    const batch = { sizeBytes: Math.min(segment.sizeBytes, next.sizeBytes), maxTimestamp, lastOffset: next.baseOffset };
    const reason = planRoll(state, batch, config, nowMs);
    // A maximum age needs its short segments, and only they keep it cheap.
    return reason && reason !== 'max-age' ? [{ segment, next, reason }] : [];
  });
}

function explainRolls(view: PartitionView, rolls: readonly Roll[]): [cause: string, fix: Fix] {
  const { topic, config, log } = view;
  const countOf = (wanted: RollReason): number => rolls.filter(({ reason }) => reason === wanted).length;
  const change = (summary: string, settings: Record<string, string | number>): Fix => {
    const merge = config.compacts ? [words`klamm compact ${topic}`] : [];
    const rest = config.compacts ? 'and merge the old ones' : 'while the old ones expire';
    return fix(`${summary}, ${rest}`, configure(topic, settings), ...merge);
  };
  if (countOf('size') > rolls.length / 2) {
    const sizeBytes = Math.min(1024, Math.max(16, Math.ceil(bytesOf(log.segments) / FEW_SEGMENTS / MIB))) * MIB;
    const name = config.segmentBytes < MIB ? 'internal.segment.bytes' : 'segment.bytes';
    return [
      `${name} rolls them at ${formatBytes(config.segmentBytes)}.`,
      change(`Make them ${formatBytes(sizeBytes)}`, { [name]: sizeBytes }),
    ];
  }
  if (countOf('index-full') > rolls.length / 2) {
    const cause = `Their indexes are full at segment.index.bytes (${formatBytes(config.segmentIndexBytes)}).`;
    return [
      cause,
      change('Let the indexes grow', { 'segment.index.bytes': DEFAULT_INDEX_BYTES, 'index.interval.bytes': 4096 }),
    ];
  }
  const ageMs = rollAgeMsOf(config);
  const name = ageMs < config.segmentMs ? 'max.compaction.lag.ms' : 'segment.ms';
  const [first, last] = [rolls[0], rolls.at(-1)] as [Roll, Roll];
  const spanMs = last.next.firstBatchTimestamp - first.segment.firstBatchTimestamp;
  const longerMs = roundDuration(Math.max(spanMs / FEW_SEGMENTS, 4 * ageMs));
  const settings = { [name]: longerMs, ...(config.segmentMs < longerMs && { 'segment.ms': longerMs }) };
  return [
    `${name} rolls one every ${formatDuration(ageMs)}.`,
    change(`Roll one every ${formatDuration(longerMs)}`, settings),
  ];
}

export function smallSegments({ name, partitions }: TopicView, { nowMs }: CheckContext): Finding | undefined {
  const cases = partitions
    .map((view) => ({ view, rolls: smallRolls(view, nowMs) }))
    .filter(({ rolls }) => rolls.length >= MANY_SEGMENTS);
  const worst = worstOf(cases, ({ rolls }) => rolls.length);
  if (!worst) return undefined;
  const { view, rolls } = worst;
  const [cause, remedy] = explainRolls(view, rolls);
  const averageBytes = sumOf(rolls, ({ segment }) => segment.sizeBytes) / rolls.length;
  return {
    kind: 'small-segments',
    severity: 'warning',
    title: `${name} has many small segments`,
    evidence: [
      `${dirNameOf(view)} has ${counted(rolls.length, 'segment')} of ${formatBytes(averageBytes)} on average. ${cause}`,
      'Each is four files and a sync, and slows every start and retention check.',
      ...alsoIn(cases),
    ],
    fixes: [remedy],
  };
}

/** A partition count that shares no factor with the old count separates keys that hashed together. */
function nextPrime(after: number): number {
  const isPrime = (count: number): boolean => {
    for (let factor = 2; factor * factor <= count; factor++) if (count % factor === 0) return false;
    return true;
  };
  let count = after + 1;
  while (!isPrime(count)) count++;
  return count;
}

export function hotPartition({ name, partitions }: TopicView, { activeUntilMs }: CheckContext): Finding | undefined {
  if (partitions.length < 2 || isInternalTopic(name)) return undefined;
  const loads = partitions.map((view) => ({ view, ...measureWrites(view, activeUntilMs) }));
  // Retention leaves the busiest partition the shortest history, so rates are compared and not amounts.
  const longestMs = maxOf(loads, ({ spanMs }) => spanMs, 1);
  const rateOf = ({ isStartDeleted, records, spanMs }: (typeof loads)[number]): number =>
    records / (isStartDeleted ? Math.max(1, spanMs) : longestMs);
  const hottest = worstOf(loads, rateOf);
  if (!hottest || hottest.records < MIN_HOT_RECORDS) return undefined;
  const total = sumOf(loads, rateOf);
  if (rateOf(hottest) < (HOT_FACTOR * (total - rateOf(hottest))) / (loads.length - 1)) return undefined;
  const count = nextPrime(loads.length);
  const copy = words`klamm repartition ${name} ${`${name}-by-${count}`} --partitions ${count}`;
  return {
    kind: 'hot-partition',
    severity: 'warning',
    title: `${dirNameOf(hottest.view)} takes ${formatShare(rateOf(hottest) / total)} of the writes to ${name}`,
    evidence: [
      `It took ${formatCount(hottest.records)} records in ${formatDuration(hottest.spanMs)}. An even share of ${counted(loads.length, 'partition')} is ${formatShare(1 / loads.length)}.`,
      'One consumer does most of the work, and retention.bytes, which counts by partition, keeps its records the shortest.',
    ],
    fixes: [
      fix('See which keys are hot. If it is one, its producers must split it', words`klamm keys ${name}`),
      fix(
        'If several hot keys share the partition, copy the topic to another number of partitions, and move its clients',
        copy,
      ),
    ],
  };
}
