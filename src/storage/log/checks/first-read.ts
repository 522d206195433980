// What was written since this start was checked on its way in. Older bytes are checked when they are first read,
// and so are all once more after `forgetChecks`.

import { NotReady, whenReady } from '../../../platform/disk/not-ready.ts';
import { runToEnd } from '../../../platform/threads/jobs.ts';
import type { Boundary } from '../../scan/bounds.ts';
import { checkRange, checkRangeJob, type RangeInput, type RangeResult } from '../../scan/check-range.ts';
import type { Log } from '../log.ts';
import { BadIndex, type Located, type Segment } from '../segment.ts';
import { CheckedRanges } from './checked-ranges.ts';

/** Checking this much costs the event loop less than handing it to a worker does. */
const MAX_INLINE_BYTES = 32 << 10;
const MIN_CHECK_BYTES = 1 << 20;
/** The checks run ahead of a reader by as much as it has read, up to this. */
const MAX_AHEAD_BYTES = 16 << 20;

/** What has been learnt of a segment's bytes from before this start. */
export class Findings {
  readonly ranges = new CheckedRanges();
  /** A check has met something wrong. */
  isSuspect = false;
  /** All its batches, its time index and its largest timestamp have been checked. */
  isAudited = false;
  /** In the parts that have been checked. */
  hasTransactions = false;
  running: Promise<void> | undefined;
}

/** As `Segment.locate`, but the batch and those that led to it are checked. Throws as `expectChecked` does. */
export function locateChecked(log: Log, segment: Segment, offset: number): Located | undefined {
  if (!segment.inherited) return segment.locate(offset);
  return segment.locate(offset, (position, endPosition) => expectChecked(log, segment, position, endPosition));
}

/** Throws NotReady until the range has been checked, and BadIndex if that goes wrong. It begins with a batch. */
export function expectChecked(log: Log, segment: Segment, position: number, endPosition: number): void {
  if (!segment.inherited) return;
  const sizeBytes = segment.inherited.sizeBytes ?? segment.sizeBytes;
  // Only the cleaner leaves a closed segment empty.
  if (sizeBytes === 0 && !log.segments.mayHaveGaps) throw new BadIndex(segment);
  if (position >= sizeBytes) return;
  const wantedEnd = Math.min(endPosition, sizeBytes);
  segment.findings ??= new Findings();
  const { findings } = segment;
  const range = findings.ranges.at(position);
  if (range && range.to.position >= wantedEnd) {
    const aheadBytes = Math.min(MAX_AHEAD_BYTES, wantedEnd - range.position);
    const isFarEnough = range.to.position >= Math.min(sizeBytes, wantedEnd + aheadBytes);
    if (isFarEnough || findings.running || findings.isSuspect) return;
    // The reader that gets there meets the same fault again.
    start(log, segment, findings, inputFor(log, segment, range.to, range.to.position + aheadBytes)).catch(() => {});
    return;
  }
  if (findings.isSuspect) throw new BadIndex(segment);
  const input = inputFor(log, segment, range?.to ?? segment.indexedBefore(position), wantedEnd);
  if (sizeBytes - input.from.position > MAX_INLINE_BYTES) {
    throw new NotReady(findings.running ?? start(log, segment, findings, input));
  }
  accept(log, findings, input, runToEnd(checkRange(segment.data, input, log.context.disk)));
  expectChecked(log, segment, position, endPosition);
}

/**
 * Bytes can go bad at any time, and a consumer that is sent them tells nobody. What the log has now is checked when it
 * is next read.
 */
export function forgetChecks({ segments, logEndOffset: endOffset }: Log): void {
  for (const segment of segments.all) {
    const { inherited, findings, facts } = segment;
    if (findings?.running || findings?.isSuspect || segment.corruptRanges.length > 0 || facts?.sizeBytes === 0)
      continue;
    const isActive = segment === segments.active;
    if (inherited && inherited.sizeBytes === undefined && !findings) continue;
    segment.findings = Object.assign(new Findings(), {
      // Retention and the cleaner need not read it through again.
      isAudited: isAudited(segment),
      hasTransactions: !inherited || findings?.hasTransactions === true,
    });
    segment.inherited = isActive
      ? { sizeBytes: segment.sizeBytes, endOffset, ...(facts && { maxTimestamp: facts.maxTimestamp }) }
      : {};
  }
}

export function isAudited(segment: Segment): boolean {
  return !segment.inherited || segment.findings?.isAudited === true;
}

/** Before anything is done on the strength of a segment's times. Its facts must be known. Throws as `expectChecked`. */
export function expectAudited(log: Log, segment: Segment): void {
  if (isAudited(segment)) return;
  segment.findings ??= new Findings();
  const { findings } = segment;
  if (findings.isSuspect) throw new BadIndex(segment);
  const input = inputFor(log, segment, { position: 0, nextOffset: segment.baseOffset }, Infinity);
  const maxTimestamp = segment.inherited?.maxTimestamp ?? segment.facts?.maxTimestamp ?? Number.NaN;
  throw new NotReady(findings.running ?? start(log, segment, findings, { ...input, maxTimestamp }));
}

/** Afterwards the segment's facts are right, and its `corruptRanges` are known. */
export function audit(log: Log, segment: Segment): Promise<void> {
  return whenReady(() => {
    log.expectUsable();
    try {
      if (!segment.isRemoved) expectAudited(log, segment);
    } catch (error) {
      throw log.segments.repair(error);
    }
  });
}

function inputFor({ dir, segments, epochs }: Log, segment: Segment, from: Boundary, wantedEnd: number): RangeInput {
  const { baseOffset, inherited } = segment;
  const sizeBytes = inherited?.sizeBytes ?? segment.sizeBytes;
  const endOffset = inherited?.endOffset ?? segments.endOffsetOf(segments.indexOf(baseOffset));
  const untilPosition = Math.min(sizeBytes, Math.max(wantedEnd, from.position + MIN_CHECK_BYTES));
  return { dir, bounds: { baseOffset, endOffset, sizeBytes }, from, untilPosition, epochs: epochs.entries };
}

function start(log: Log, segment: Segment, findings: Findings, input: RangeInput): Promise<void> {
  const { checks, workers } = log.context;
  const running = checks
    .run(() => workers.run(checkRangeJob, input, { signal: log.closing }))
    .then(
      (result) => accept(log, findings, input, result),
      // A file that leaves while it is being read is no fault.
      (error: unknown) => (segment.isRemoved ? undefined : Promise.reject(error)),
    )
    .finally(() => {
      findings.running = undefined;
    });
  findings.running = running;
  return running;
}

function accept(log: Log, findings: Findings, { bounds, from, maxTimestamp }: RangeInput, result: RangeResult): void {
  const { to, isSound } = result;
  if (isSound && to.position === bounds.sizeBytes && to.nextOffset < bounds.endOffset && !log.segments.mayHaveGaps) {
    // Its batches end before the next segment begins.
    findings.isSuspect = true;
    return;
  }
  log.segments.noteWrongEpochs(result.wrongEpochs);
  findings.hasTransactions ||= result.hasTransactions;
  // A batch's base offset is known to be right only by the batch before it.
  const followsKnown = from.position === 0 || findings.ranges.at(from.position) !== undefined;
  findings.ranges.add(followsKnown ? from.position : from.position + 1, to);
  findings.isSuspect ||= !isSound;
  findings.isAudited ||= isSound && maxTimestamp !== undefined;
}
