// The pages of a topic and of one partition. A picture has `explain`'s segments side by side, with the position of each
// mark among their bytes.

import { resolveStorageConfig } from '../../config/broker-config.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';
import { oldestTimeOf } from '../../storage/policy/max-age.ts';
import { heldBackBytes, holdOf } from '../../storage/policy/retention.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { type BudgetUse, readBudgets } from '../budget.ts';
import { describePolicy } from '../configs.ts';
import { type CleaningReport, reportCleaning } from '../explain/cleaning.ts';
import {
  type RemoteReport,
  reportRemote,
  reportRolling,
  reportSegments,
  reportWaiting,
  type SegmentReport,
} from '../explain/segments.ts';
import { finiteOrNull, type GroupLag, indexCommits, lagsIn } from '../lag.ts';
import { describeErasures } from '../sentences.ts';
import { expectPartition, expectTopic, type NodeSource } from '../source/source.ts';
import { type PartitionView, type TopicTotals, type TopicView, totalsOf } from '../source/view.ts';
import { type Page, type Placement, pageOf, placementOf, placementsOf } from './page.ts';

const PAGE_PARTITIONS = 12;
const TROUBLES: readonly unknown[] = ['offline', 'under-replicated'];
const PAGE_SEGMENTS = 25;
const MAX_SPANS = { topic: 120, partition: 200 };

export interface PartitionLine {
  readonly partition: number;
  readonly placement: Placement | null;
  readonly segmentCount: number;
  /** The picture is null if no replica can be read. */
  readonly picture: Picture | null;
  readonly offlineCause: string | null;
}

/** How near the partitions are to what Klamm's own retention configs allow. Each is null unless its config is set. */
export interface Limits {
  readonly maxAge: { readonly maxAgeMs: number; readonly oldestMs: number | null } | null;
  /** Retention would delete `heldBackBytes` of `sizeBytes` now, if it did not wait for these groups. */
  readonly waiting: {
    readonly groups: readonly string[];
    readonly heldBackBytes: number;
    readonly sizeBytes: number;
  } | null;
}

export interface TopicPage extends TopicTotals {
  readonly limits: Limits;
  readonly nowMs: number;
  readonly policy: string;
  readonly partitionCount: number;
  /** This many partitions are offline or under-replicated. */
  readonly troubledCount: number;
  readonly partitions: Page<PartitionLine>;
  readonly caveats: readonly string[];
}

export interface PartitionPage extends Pick<TopicPage, 'nowMs' | 'limits' | 'policy' | 'sizeBytes' | 'caveats'> {
  readonly placement: Placement | null;
  /** The page is of this broker's replica. */
  readonly brokerId: number;
  readonly segmentCount: number;
  /** The picture and the segments show only the range that was requested. */
  readonly picture: Picture;
  readonly segments: Page<DrawnSegment>;
  readonly rolling: string | null;
  readonly cleaning: CleaningReport | null;
  readonly remote: RemoteReport | null;
  readonly waiting: string | null;
  readonly budget: BudgetUse | null;
  /** These sentences are about erasures that are not finished. */
  readonly erasures: readonly string[];
  readonly damage: readonly string[];
}

export interface DrawnSegment extends SegmentReport {
  /** Only a group keeps a `waiting` segment, and the maximum age has taken a part of an `expiring` one. */
  readonly fate: 'waiting' | 'expiring' | null;
}

function withFates({ log, config }: PartitionView, segments: readonly SegmentReport[], nowMs: number): DrawnSegment[] {
  const heldOffset = holdOf(log, config)?.offset ?? Infinity;
  let heldBytes = heldBackBytes(log, config, nowMs);
  return segments.map((segment) => {
    const isHeld = heldBytes > 0 && segment.endOffset > heldOffset && segment.reason !== 'below-start-offset';
    if (isHeld) heldBytes -= segment.sizeBytes;
    const isExpiring = segment.reason === 'spans-max-age' || segment.reason === 'behind-younger-records';
    return { ...segment, fate: isExpiring ? 'expiring' : isHeld ? 'waiting' : null };
  });
}

interface Explained {
  segments: DrawnSegment[];
  cleaning: CleaningReport | null;
  lags: GroupLag[];
}

/** Explains partitions as `klamm explain` does, but counts no records. */
async function explainerFor(source: NodeSource, nowMs: number): Promise<(view: PartitionView) => Promise<Explained>> {
  const commitsFor = indexCommits(await source.readCommits());
  const { cleaner } = resolveStorageConfig(source.layers);
  return async (view) => {
    const cleaning = reportCleaning(view, cleaner, nowMs);
    const segments = reportSegments(view, cleaning, { from: 0, limit: Infinity, counts: [] }, nowMs);
    await source.pause(segments.length);
    return { segments: withFates(view, segments, nowMs), cleaning, lags: lagsIn(view, commitsFor(view), nowMs) };
  };
}

function limitsOf({ config, partitions }: Pick<TopicView, 'config' | 'partitions'>, nowMs: number): Limits {
  const { maxAgeMs, retentionGroups: groups } = config;
  const readable = (maxAgeMs < Infinity || groups ? partitions : []).flatMap(({ log }) => {
    const { segments, logStartOffset } = acrossTiers(log);
    return segments.filter(({ endOffset }) => endOffset > logStartOffset);
  });
  const oldestMs = readable.reduce((least, segment) => Math.min(least, oldestTimeOf(segment)), Infinity);
  return {
    maxAge: maxAgeMs < Infinity ? { maxAgeMs, oldestMs: finiteOrNull(oldestMs) } : null,
    waiting: groups
      ? {
          groups,
          heldBackBytes: sumOf(partitions, ({ log }) => heldBackBytes(log, config, nowMs)),
          sizeBytes: bytesOf(readable),
        }
      : null,
  };
}

export async function drawTopic(
  source: NodeSource,
  topic: TopicView,
  { from, onlyTroubled }: { from: number; onlyTroubled: boolean },
): Promise<TopicPage> {
  const nowMs = source.nowMs();
  const explain = await explainerFor(source, nowMs);
  const placed = placementsOf(source, topic.name);
  const views = new Map(topic.partitions.map((view) => [view.partition, view]));
  const causes = new Map(topic.offline.map(({ partition, cause }) => [partition, cause]));
  const numbers = [...new Set([...placed.keys(), ...views.keys(), ...causes.keys()])].sort((a, b) => a - b);
  const troubled = numbers.filter((at) => causes.has(at) || TROUBLES.includes(placed[at]?.health));
  const page = pageOf(onlyTroubled ? troubled : numbers, from, PAGE_PARTITIONS);
  const rows: PartitionLine[] = [];
  for (const partition of page.rows) {
    const view = views.get(partition);
    rows.push({
      partition,
      placement: placed[partition] ?? null,
      segmentCount: view ? acrossTiers(view.log).segments.length : 0,
      picture: view ? drawPicture(view, await explain(view), MAX_SPANS.topic) : null,
      offlineCause: causes.get(partition) ?? null,
    });
  }
  return {
    nowMs,
    policy: describePolicy(topic, source.layers),
    limits: limitsOf(topic, nowMs),
    partitionCount: numbers.length,
    troubledCount: troubled.length,
    ...totalsOf(topic),
    partitions: { ...page, rows },
    caveats: [...source.caveats],
  };
}

export async function topicPage(
  source: NodeSource,
  request: { topic: string; from: number; onlyTroubled: boolean },
): Promise<TopicPage> {
  return drawTopic(source, await expectTopic(source, request.topic), request);
}

/** If retention has deleted the requested range of offsets, the page shows the whole log. */
export async function partitionPage(
  source: NodeSource,
  request: PartitionName & { fromOffset: number; toOffset: number; from: number },
): Promise<PartitionPage> {
  const { image } = source;
  const view = await expectPartition(source, request);
  const nowMs = source.nowMs();
  const explained = await (await explainerFor(source, nowMs))(view);
  const { cleaning, segments: all } = explained;
  const use = (await readBudgets(source)).find(({ path }) => path === view.directory);
  const placed = image?.topics.get(view.topic)?.partitions[view.partition];
  const inRange = all.filter(({ baseOffset }) => baseOffset >= request.fromOffset && baseOffset < request.toOffset);
  const segments = inRange.length > 0 ? inRange : all;
  return {
    nowMs,
    policy: describePolicy({ name: view.topic, config: view.config }, source.layers),
    limits: limitsOf({ config: view.config, partitions: [view] }, nowMs),
    brokerId: source.nodeId,
    placement: placed ? placementOf(source, placed) : null,
    sizeBytes: bytesOf(view.log.segments),
    segmentCount: all.length,
    picture: drawPicture(view, { ...explained, segments }, MAX_SPANS.partition),
    segments: pageOf(segments, request.from, PAGE_SEGMENTS),
    rolling: reportRolling(view, cleaning?.rollAtMs ?? null, nowMs)?.why ?? null,
    cleaning,
    remote: reportRemote(view, nowMs),
    waiting: reportWaiting(view, nowMs)?.why ?? null,
    budget: use ? { path: use.path, maxBytes: use.maxBytes, usedBytes: use.usedBytes, shortage: use.shortage } : null,
    erasures: describeErasures(await source.readErasures(), view.topic, nowMs),
    damage: view.damage,
    caveats: [...source.caveats],
  };
}

/** A span is one segment, or a run of similar segments where there are too many to draw. */
export interface Span extends Pick<DrawnSegment, 'baseOffset' | 'endOffset' | 'sizeBytes' | 'state' | 'tier' | 'fate'> {
  readonly count: number;
  readonly atBytes: number;
  /** Retention deletes the span at the next check. */
  readonly isDue: boolean;
}

export interface Mark {
  readonly offset: number;
  /** Offsets are taken to be spread evenly over a segment. A mark below 0 or above the size is outside the picture. */
  readonly atBytes: number;
}

export interface Picture {
  readonly sizeBytes: number;
  readonly spans: readonly Span[];
  readonly logStart: Mark;
  readonly highWatermark: Mark;
  /** This mark is null unless a transaction is open. */
  readonly lastStable: Mark | null;
  readonly cleanerPoint: Mark | null;
  /** `klamm.retention.groups` keeps the records from this mark on. */
  readonly heldFrom: Mark | null;
  /** The group that is furthest behind comes first. */
  readonly groups: readonly (GroupLag & Mark)[];
  readonly groupCount: number;
}

const MAX_GROUPS = 100;

function spansOf(segments: readonly DrawnSegment[], maxSpans: number): Span[] {
  // Any two neighbours that stay apart hold more than this, which bounds their number.
  const mergedBytes = segments.length > maxSpans ? (2 * bytesOf(segments)) / maxSpans : -1;
  const spans: Span[] = [];
  for (const { baseOffset, endOffset, sizeBytes, state, tier, isDue, fate } of segments) {
    const last = spans.at(-1);
    const isAlike = last?.state === state && last.tier === tier && last.isDue === isDue && last.fate === fate;
    if (isAlike && last.sizeBytes + sizeBytes <= mergedBytes) {
      spans[spans.length - 1] = { ...last, endOffset, sizeBytes: last.sizeBytes + sizeBytes, count: last.count + 1 };
    } else {
      const atBytes = last ? last.atBytes + last.sizeBytes : 0;
      spans.push({ baseOffset, endOffset, sizeBytes, state, tier, isDue, fate, count: 1, atBytes });
    }
  }
  return spans;
}

/** `segments` are consecutive, and may be a part of the log. */
function drawPicture(
  view: PartitionView,
  parts: { segments: readonly DrawnSegment[]; cleaning: CleaningReport | null; lags: readonly GroupLag[] },
  maxSpans: number,
): Picture {
  const { logStartOffset, highWatermark, lastStableOffset } = acrossTiers(view.log);
  const spans = spansOf(parts.segments, maxSpans);
  const sizeBytes = bytesOf(spans);
  const heldOffset = holdOf(view.log, view.config)?.offset ?? Infinity;
  const markAt = (offset: number): Mark => {
    const span = spans.findLast(({ baseOffset }) => baseOffset <= offset);
    if (!span) return { offset, atBytes: -1 };
    if (offset > span.endOffset) return { offset, atBytes: sizeBytes + 1 };
    const share = (offset - span.baseOffset) / Math.max(1, span.endOffset - span.baseOffset);
    return { offset, atBytes: Math.round(span.atBytes + share * span.sizeBytes) };
  };
  const furthest = parts.lags.toSorted((a, b) => a.committedOffset - b.committedOffset).slice(0, MAX_GROUPS);
  return {
    sizeBytes,
    spans,
    logStart: markAt(logStartOffset),
    highWatermark: markAt(highWatermark),
    lastStable: lastStableOffset < highWatermark ? markAt(lastStableOffset) : null,
    cleanerPoint: parts.cleaning && markAt(parts.cleaning.firstDirtyOffset),
    heldFrom: heldOffset < highWatermark ? markAt(Math.max(heldOffset, logStartOffset)) : null,
    groups: furthest.map((lag) => ({ ...lag, ...markAt(lag.committedOffset) })),
    groupCount: parts.lags.length,
  };
}
