// Why each segment of a partition is kept, when the active segment rolls, and how far the uploads have come.

import type { LogConfig } from '../../config/log-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { budgetSegmentBytes, trimLimitOf } from '../../storage/policy/budget.ts';
import { describeHold, type GroupHold } from '../../storage/policy/group-hold.ts';
import { graceMsOf, type MaxAgeVerdict } from '../../storage/policy/max-age.ts';
import {
  heldBackBytes,
  holdOf,
  planUploads,
  type RetentionVerdict,
  uploadLag,
} from '../../storage/policy/retention.ts';
import { planRoll } from '../../storage/policy/roll.ts';
import { acrossTiers, earliestTimeOf, newestTimeOf, type SegmentSummary } from '../../storage/policy/summary.ts';
import { budgetedLogOf } from '../budget.ts';
import { bytesUntilOverSize, finiteOrNull } from '../lag.ts';
import { activeOf, type PartitionView, type RecordCount, remoteOnlyCount, spanOf } from '../source/view.ts';
import { checkFrom, type Fate, localCheckFrom, timetableOf } from '../timetable.ts';
import { counted, formatMoment } from '../words.ts';
import type { CleaningReport } from './cleaning.ts';

/** These are given where the maximum age comes before `retention.*`. */
type AgeReason = 'within-max-age' | 'past-max-age' | 'spans-max-age' | 'behind-younger-records';

export interface SegmentReport {
  readonly baseOffset: number;
  /** This is the first offset after the segment. */
  readonly endOffset: number;
  /** The count leaves out markers and what is below the log start offset. It is null while the count is running. */
  readonly records: number | null;
  readonly markers: number | null;
  readonly sizeBytes: number;
  /** The segment's age counts from its newest record, or else from its file's time. An empty segment has null. */
  readonly newestMs: number | null;
  /** A segment in `both` is in remote storage, and still has its local copy. */
  readonly tier: 'local' | 'both' | 'remote';
  /** Closed segments of a compacted topic are `clean` or `dirty`. */
  readonly state: 'active' | 'closed' | 'clean' | 'dirty';
  readonly reason: RetentionVerdict['reason'] | AgeReason | 'over-budget';
  readonly why: string;
  /** The segment is due for deletion from this time on, if nothing more is written. It is null if time is not enough. */
  readonly dueAtMs: number | null;
  /** The check at this time deletes it, or the maximum age does. A directory knows no checks, and gives `dueAtMs`. */
  readonly goesAtMs: number | null;
  /** Its oldest record passes `klamm.retention.max.ms` at this time. */
  readonly expiresAtMs: number | null;
  /** It is gone by the next check. */
  readonly isDue: boolean;
  /** `retention.bytes` deletes the segment once this much more is written. */
  readonly goesAfterBytes: number | null;
  /** `klamm.log.dir.max.bytes` may take it sooner, depending on what is written to any topic. */
  readonly mayGoForBudget: boolean;
  /** A tiered segment's local copy is deleted at this time, provided that it is uploaded by then. */
  readonly leavesDiskAtMs: number | null;
  /** A pass of the cleaner comes before `goesAtMs`, and changes that time if it merges or empties segments. */
  readonly isProvisional: boolean;
  /** The cleaner's next pass reaches the segment at this time. */
  readonly cleanedAtMs: number | null;
}

export interface SegmentPage {
  readonly from: number;
  readonly limit: number;
  /** The counts are for every segment of the log, and not only for the page. */
  readonly counts: readonly (RecordCount | undefined)[];
}

export function reportSegments(
  view: PartitionView,
  cleaning: CleaningReport | null,
  { from, limit, counts }: SegmentPage,
  nowMs: number,
): SegmentReport[] {
  const { config } = view;
  const log = acrossTiers(view.log);
  const fates = timetableOf(view, nowMs);
  const roomBytes = bytesUntilOverSize({ log, config });
  const localIndex = remoteOnlyCount(view.log);
  const trimLimitOffset = view.budgetBytes === undefined ? 0 : trimLimitOf(budgetedLogOf(view));
  const uploadedOffset = view.log.remote?.segments.at(-1)?.endOffset ?? 0;
  return log.segments.slice(from, from + limit).map((segment, place) => {
    const index = from + place;
    const { baseOffset, endOffset, sizeBytes } = segment;
    const fate = fates[index] as Fate;
    const { verdict, leavesDiskAtMs } = fate;
    const cleaned = index < localIndex ? (cleaning?.remote ?? null) : cleaning;
    const state = segment === activeOf(log) ? 'active' : stateOf(segment, cleaned);
    const goesAfterBytes = verdict.reason === 'empty-active-segment' ? Infinity : (roomBytes[index] as number);
    const isInPass = index < localIndex ? state === 'dirty' : baseOffset < (cleaning?.passLimitOffset ?? -1);
    const passAtMs = isInPass ? (cleaned?.passAtMs ?? Infinity) : Infinity;
    const localTier = sizeBytes > 0 && endOffset <= uploadedOffset ? 'both' : 'local';
    const tier = index < localIndex ? 'remote' : localTier;
    // DeleteRecords has emptied the segment, so it is deleted as soon as it rolls.
    const isEmptied = state === 'active' && sizeBytes > 0 && endOffset <= log.logStartOffset;
    const closesAtMs = isEmptied
      ? Math.min(localCheckFrom(view, cleaning?.rollAtMs ?? Infinity), leavesDiskAtMs)
      : Infinity;
    const goesAtMs = Math.min(fate.goesAtMs, closesAtMs);
    const sooner = fate.isTrimmed ? OVER_BUDGET : reportAge(fate, view, segment, nowMs);
    const isWaiting =
      config.tiering?.copies && tier === 'local' && state !== 'active' && verdict.reason !== 'not-uploaded';
    const onDisk = isWaiting
      ? '; not uploaded yet'
      : tier === 'both'
        ? describeCopy(leavesDiskAtMs, goesAtMs, nowMs)
        : '';
    const remains = describeRemains(segment, log.logStartOffset, tier === 'remote' ? undefined : counts[index]);
    return {
      baseOffset,
      endOffset,
      records: counts[index]?.records ?? null,
      markers: counts[index]?.markers ?? null,
      sizeBytes,
      newestMs: sizeBytes === 0 ? null : Math.round(newestTimeOf(segment)),
      tier,
      state,
      reason: sooner?.reason ?? verdict.reason,
      why: isEmptied
        ? 'its records are deleted, but its files stay until it rolls'
        : (sooner?.why ?? whyOf({ verdict, segment, state, config, goesAfterBytes, nowMs })) + onDisk + remains,
      leavesDiskAtMs: finiteOrNull(Math.ceil(leavesDiskAtMs)),
      dueAtMs: finiteOrNull(
        Math.ceil(Math.min(fate.dueAtMs, goesAtMs, isEmptied ? (cleaning?.rollAtMs ?? goesAtMs) : Infinity)),
      ),
      goesAtMs: finiteOrNull(Math.ceil(goesAtMs)),
      expiresAtMs:
        fate.passedAtMs < Infinity && fate.age
          ? finiteOrNull(Math.ceil(Math.min(fate.age.firstExpiryMs, fate.age.lastExpiryMs)))
          : null,
      isDue: goesAtMs <= checkFrom(view, nowMs),
      mayGoForBudget: sizeBytes > 0 && endOffset <= trimLimitOffset,
      goesAfterBytes: finiteOrNull(goesAfterBytes),
      isProvisional: goesAtMs < fate.passedAtMs && (cleaning?.untouchedUntilMs ?? Infinity) < goesAtMs,
      cleanedAtMs: passAtMs < goesAtMs ? passAtMs : null,
    };
  });
}

/** The log's start may lie inside a segment, whose file then has more than clients can read. */
function describeRemains(
  { baseOffset, endOffset }: SegmentSummary,
  startOffset: number,
  count: RecordCount | undefined,
): string {
  if (startOffset <= baseOffset || startOffset >= endOffset) return '';
  if (!count) return `; the deleted records below offset ${startOffset} may still be in its file`;
  return count.deletedRecords ? `; its file still has ${counted(count.deletedRecords, 'deleted record')}` : '';
}

/** Records that are deleted for clients, and whose bytes are still in the log's files. */
export interface RemainsReport {
  /** The count is null while it is running, and if some are in remote storage alone. */
  readonly records: number | null;
  /** They lie from here to below the log start offset. */
  readonly fromOffset: number;
  /** The last of their segments is deleted at this time, if nothing more is written. */
  readonly goesAtMs: number | null;
  /** Those that are past `klamm.retention.max.ms` go by this time. It is null if there are none, or that is no sooner. */
  readonly expiredGoAtMs: number | null;
  readonly why: string;
}

/** Gives null if no file is known, or likely, to have such records. */
export function reportRemains(
  view: PartitionView,
  cleaning: CleaningReport | null,
  counts: SegmentPage['counts'],
  nowMs: number,
): RemainsReport | null {
  const { segments, logStartOffset } = acrossTiers(view.log);
  const localIndex = remoteOnlyCount(view.log);
  const holding = segments.flatMap(({ baseOffset, sizeBytes }, index) => {
    const count = index < localIndex ? undefined : counts[index];
    const records = count ? (count.deletedRecords ?? 0) : null;
    return baseOffset < logStartOffset && sizeBytes > 0 && records !== 0 ? { baseOffset, index, records } : [];
  });
  const [first, last] = [holding[0], holding.at(-1)];
  if (!first || !last) return null;
  const records = holding.some((each) => each.records === null) ? null : sumOf(holding, (each) => each.records ?? 0);
  const goesAtMs = reportSegments(view, cleaning, { from: last.index, limit: 1, counts }, nowMs)[0]?.goesAtMs ?? null;
  const what = records === null ? 'Records that are deleted may' : `The bytes of ${counted(records, 'deleted record')}`;
  const until =
    goesAtMs === null
      ? 'which has no date'
      : goesAtMs > nowMs
        ? `at ${formatMoment(goesAtMs, nowMs)}`
        : 'at the next check';
  // The maximum age rewrites a segment without its expired records, and leaves any that DeleteRecords has hidden.
  const { age, passedAtMs } = timetableOf(view, nowMs)[last.index] as Fate;
  const hasExpired = age !== undefined && passedAtMs < Infinity && age.firstExpiryMs <= nowMs;
  const purgedAtMs = hasExpired ? graceEndOf(age, view, segments[last.index] as SegmentSummary) : Infinity;
  const expiredGoAtMs = Math.max(purgedAtMs, nowMs) < (goesAtMs ?? Infinity) ? Math.ceil(purgedAtMs) : null;
  const who =
    expiredGoAtMs === null
      ? 'They'
      : `Those past klamm.retention.max.ms ${describeGrace(purgedAtMs, nowMs)}. Any others`;
  const why = `${what} remain in the files, below offset ${logStartOffset}. ${who} go with segment ${last.baseOffset}, ${until}.`;
  return { records, fromOffset: first.baseOffset, goesAtMs, expiredGoAtMs, why };
}

/** A running broker has the grace period for a record that arrived expired, too. */
function graceEndOf(age: MaxAgeVerdict, { config, checks }: PartitionView, { modifiedMs }: SegmentSummary): number {
  return Math.max(age.firstExpiryMs, checks ? modifiedMs : 0) + graceMsOf(config);
}

const describeGrace = (endMs: number, nowMs: number): string =>
  endMs > nowMs ? `go within ${formatDuration(endMs - nowMs)}` : 'are overdue';

const OVER_BUDGET = { reason: 'over-budget', why: 'the log directory is over klamm.log.dir.max.bytes' } as const;

/** Gives undefined if the maximum age takes nothing of the segment before retention does. */
function reportAge(
  fate: Fate,
  view: PartitionView,
  segment: SegmentSummary,
  nowMs: number,
): { reason: AgeReason; why: string } | undefined {
  const { verdict, passedAtMs, goesAtMs } = fate;
  if (passedAtMs === Infinity) return undefined;
  const age = fate.age as MaxAgeVerdict;
  if (passedAtMs <= nowMs) return { reason: 'past-max-age', why: 'past klamm.retention.max.ms' };
  if (age.firstExpiryMs <= nowMs) {
    const why = `it has records past klamm.retention.max.ms, whose bytes ${describeGrace(graceEndOf(age, view, segment), nowMs)}`;
    return { reason: age.reason === 'behind-younger-records' ? age.reason : 'spans-max-age', why };
  }
  if (goesAtMs < passedAtMs) return undefined;
  const isUnread = verdict.reason === 'waiting-for-group' && !verdict.hold.isFollower;
  return {
    reason: 'within-max-age',
    why: `within klamm.retention.max.ms${isUnread ? `; ${describeHold(verdict.hold)}` : ''}`,
  };
}

function describeCopy(leavesDiskAtMs: number, goesAtMs: number, nowMs: number): string {
  if (leavesDiskAtMs >= goesAtMs) return '';
  return `; its local copy is deleted ${leavesDiskAtMs <= nowMs ? 'at the next check' : `in ${formatDuration(leavesDiskAtMs - nowMs)}`}`;
}

function stateOf({ endOffset }: SegmentSummary, cleaning: { firstDirtyOffset: number } | null): SegmentReport['state'] {
  if (!cleaning) return 'closed';
  return endOffset <= cleaning.firstDirtyOffset ? 'clean' : 'dirty';
}

interface Case {
  verdict: RetentionVerdict;
  segment: SegmentSummary;
  state: SegmentReport['state'];
  config: LogConfig;
  goesAfterBytes: number;
  nowMs: number;
}

const COMPACTED = {
  clean: "it holds keys' latest records",
  dirty: 'not compacted yet',
  active: 'the cleaner never cleans the active segment',
  closed: '',
};

function whyOf({ verdict, segment, state, config, goesAfterBytes, nowMs }: Case): string {
  const bySize =
    goesAfterBytes < Infinity ? `; ${formatBytes(goesAfterBytes)} of writes would put it beyond retention.bytes` : '';
  switch (verdict.reason) {
    case 'expired':
      return 'past retention.ms, and waits for the next check';
    case 'over-size':
      return 'beyond retention.bytes, and waits for the next check';
    case 'below-start-offset':
      return 'its records are deleted, and it waits for the next check';
    case 'too-young':
      if (segment.maxTimestamp < 0) return `no timestamps, and its file is within retention.ms${bySize}`;
      if (segment.firstBatchTimestamp < 0 || segment.firstBatchTimestamp + config.retentionMs >= nowMs) {
        return `within retention.ms${bySize}`;
      }
      return `its first record is ${formatDuration(nowMs - segment.firstBatchTimestamp)} old, but its newest is within retention.ms${bySize}`;
    case 'future-timestamp':
      return `a record's timestamp is ${formatDuration(newestTimeOf(segment) - nowMs)} in the future${bySize}`;
    case 'behind-older-segment':
      return `segment ${verdict.blockedBy} must be deleted first${bySize}`;
    case 'no-time-limit':
      return bySize ? `within retention.bytes${bySize}` : 'retention has no limit';
    case 'policy-does-not-delete':
      if (config.compacts) return COMPACTED[state];
      if (config.tiering) return "the broker's cleanup.policy is compact, and only its own compacts a tiered topic";
      return 'cleanup.policy is empty, so nothing is deleted';
    case 'deletion-held':
      return 'deletion is on hold until klamm release';
    case 'not-below-high-watermark':
      return 'its last records are not yet below the high watermark';
    case 'waiting-for-group':
      return verdict.hold.isFollower ? 'it waits for groups, so the leader decides' : describeHold(verdict.hold);
    case 'not-uploaded':
      return 'it is not in remote storage yet';
    case 'empty-active-segment':
      return 'empty, and waits for a write';
  }
}

/** How far `klamm.retention.groups` lets retention go. */
export interface WaitingReport {
  /** Records from this offset on stay. It is null if no group is waited for. */
  readonly offset: number | null;
  readonly reason: GroupHold['reason'];
  readonly group: string | null;
  /** Retention would delete these bytes now, in either tier, if it did not wait. */
  readonly heldBackBytes: number;
  readonly why: string;
}

/** Gives null unless the topic has the config. */
export function reportWaiting(view: PartitionView, nowMs: number): WaitingReport | null {
  const { log, config } = view;
  const hold = holdOf(log, config);
  if (!hold) return null;
  const sizeBytes = heldBackBytes(log, config, nowMs);
  const name = dirNameOf(view);
  // Compaction of superseded values waits for no group.
  const what = config.compacts && !config.deletes ? 'tombstones' : 'records';
  const until = config.maxAgeMs < Infinity ? ' up to their maximum age' : '';
  if (hold.reason === 'committed' && hold.offset >= activeOf(log).endOffset) {
    const why = `Nothing in ${name} waits, since its groups have read it to its end.`;
    return { offset: hold.offset, reason: hold.reason, group: hold.group, heldBackBytes: sizeBytes, why };
  }
  const kept =
    hold.reason === 'no-group'
      ? `Nothing in ${name} waits`
      : hold.offset > 0
        ? `${name} keeps its ${what} from offset ${hold.offset} on${until}`
        : `${name} keeps all its ${what}${until}`;
  return {
    offset: finiteOrNull(hold.offset),
    reason: hold.reason,
    group: 'group' in hold ? hold.group : null,
    heldBackBytes: sizeBytes,
    why: `${kept}, since ${describeHold(hold)}.${sizeBytes > 0 ? ` That holds back ${formatBytes(sizeBytes)} that are due for deletion.` : ''}`,
  };
}

/** When the active segment rolls. Without a write, only `max.compaction.lag.ms` and its own expiry roll it. */
export interface RollingReport {
  /** A write with this timestamp or a later one rolls the segment. Jitter can only make that sooner. */
  readonly byWriteAtMs: number | null;
  /** A write that takes the segment past this many more bytes rolls it too. A budget may roll it sooner. */
  readonly roomBytes: number;
  readonly why: string;
}

/** Gives null for an empty segment, which never rolls. */
export function reportRolling(view: PartitionView, lagRollAtMs: number | null, nowMs: number): RollingReport | null {
  const { config } = view;
  const active = activeOf(view.log);
  if (active.sizeBytes === 0) return null;
  const { firstBatchTimestamp, endOffset } = active;
  const openedMs = earliestTimeOf(active);
  // A budget's segments grow with their log, up to this size.
  const budgetBytes = budgetSegmentBytes((view.budgetBytes ?? Infinity) / (config.compacts ? 2 : 1), 1, Infinity);
  const state = { ...active, openedMs, budgetBytes, jitterMs: 0, offsetEntries: 0, timeEntries: 0 };
  const reason = planRoll(
    state,
    { sizeBytes: HEADER_BYTES, maxTimestamp: nowMs, lastOffset: endOffset },
    config,
    nowMs,
  );
  // Without timestamps the age counts from the broker's start, which is not known here.
  const [ageConfig, spanMs] = spanOf(config);
  // A maximum age also goes by arrival, so a timestamp in the future does not delay its roll.
  const fromMs =
    ageConfig === 'klamm.retention.max.ms' ? Math.min(firstBatchTimestamp, active.modifiedMs) : firstBatchTimestamp;
  const byWriteAtMs = firstBatchTimestamp >= 0 ? Math.ceil(fromMs) + spanMs + 1 : Infinity;
  const roomBytes = Math.max(0, Math.min(config.segmentBytes, budgetBytes) - active.sizeBytes);

  const bySize =
    budgetBytes < config.segmentBytes
      ? `after at most ${formatBytes(roomBytes)} more for klamm.log.dir.max.bytes`
      : `after ${formatBytes(roomBytes)} more`;
  let why = `The active segment rolls ${bySize}.`;
  if (lagRollAtMs !== null) {
    why = `The active segment rolls ${bySize}, or at ${formatMoment(lagRollAtMs, nowMs)} by max.compaction.lag.ms.`;
  } else if (reason === 'budget') {
    why = 'The active segment is as large as klamm.log.dir.max.bytes allows, and waits for a write to roll it.';
  } else if (reason === 'size' || ((reason === 'age' || reason === 'max-age') && byWriteAtMs < Infinity)) {
    why = `The active segment is ${reason === 'size' ? 'full' : `older than ${ageConfig}${ageConfig === 'klamm.retention.max.ms' ? ' lets a segment span' : ''}`}, and waits for a write to roll it.`;
  } else if (byWriteAtMs < Infinity) {
    why = `The active segment rolls ${bySize}, or with the first write from ${formatMoment(byWriteAtMs, nowMs)} on.`;
  }
  return { byWriteAtMs: finiteOrNull(byWriteAtMs), roomBytes, why };
}

export interface RemoteReport {
  /** These bytes are in the store. The newest of them may be local too. */
  readonly sizeBytes: number;
  readonly segmentCount: number;
  /** A read below this goes to the store. */
  readonly localStartOffset: number;
  /** These closed segments are ready for upload, and are not uploaded yet. */
  readonly uploadLagSegments: number;
  readonly uploadLagBytes: number;
  readonly problem: string | null;
  readonly why: string;
}

/** Gives null for a log that is not tiered. */
export function reportRemote(view: PartitionView, nowMs: number): RemoteReport | null {
  const { log, config } = view;
  if (!config.tiering) return null;
  const { segments = [], problem } = log.remote ?? {};
  const lag = uploadLag(log, config, nowMs);
  const backlog =
    lag.segments > 0
      ? `Waiting for upload: ${counted(lag.segments, 'segment')} of ${formatBytes(lag.sizeBytes)}.`
      : 'Uploads are up to date.';
  const lagging = planUploads(log, config, nowMs).flatMap((verdict) => ('dueAtMs' in verdict ? verdict.dueAtMs : []));
  const sentences = [
    `Remote storage holds ${formatBytes(bytesOf(segments))} in ${counted(segments.length, 'segment')}, and the local log starts at offset ${log.logStartOffset}.`,
    config.tiering.copies ? backlog : 'remote.log.copy.disable stops further uploads.',
    ...lagging
      .slice(0, 1)
      .map(
        (atMs) =>
          `remote.copy.lag.ms keeps ${counted(lagging.length, 'closed segment')} back, the first until ${formatMoment(checkFrom(view, atMs), nowMs)}.`,
      ),
    ...(problem === undefined ? [] : [`Remote storage is failing, so local segments are kept: ${problem}`]),
  ];
  return {
    sizeBytes: bytesOf(segments),
    segmentCount: segments.length,
    localStartOffset: log.logStartOffset,
    uploadLagSegments: lag.segments,
    uploadLagBytes: lag.sizeBytes,
    problem: problem ?? null,
    why: sentences.join(' '),
  };
}
