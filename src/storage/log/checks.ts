// What was written since this start was checked on its way in. Older bytes are checked when they are first read, and
// all bytes are checked again after `forgetChecks`. The results go into each segment's `SegmentTrust`.

import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import type { Boundary, LocatedBatch } from '../scan/bounds.ts';
import { checkRange, checkRangeJob, type RangeInput, type RangeResult } from '../scan/check-range.ts';
import type { Log } from './log.ts';
import type { Segment } from './segment.ts';

/** Checking this much costs the event loop less than handing it to a worker does. */
const MAX_INLINE_BYTES = 32 << 10;
const MIN_CHECK_BYTES = 1 << 20;
/** A search reads a few batches and no more, so it checks this much itself rather than start a worker. */
const MAX_SEARCH_INLINE_BYTES = 2 << 20;
/** Each checked range is remembered, so this bounds their number. */
const MIN_SEARCH_CHECK_BYTES = 128 << 10;
/** The checks run ahead of a reader by as much as it has read, up to this. */
const MAX_AHEAD_BYTES = 16 << 20;
/** A fault that keeps coming back has the log read through no more often than this. */
const DETECTION_INTERVAL_MS = 600_000;

const suspectedAtMs = new WeakMap<Log, number>();

/** As `Segment.locate`, but the batch and those that led to it are checked. May throw NotReady. */
export function locateChecked(log: Log, segment: Segment, offset: number): LocatedBatch | undefined {
  if (!segment.trust.needsChecks) return segment.locate(offset);
  return segment.locate(offset, (position, endPosition) => expectChecked(log, segment, position, endPosition));
}

/** Throws NotReady until the range has been checked, or the segment read through. A batch begins at `position`. */
export function expectChecked(log: Log, segment: Segment, position: number, endPosition: number): void {
  const { trust } = segment;
  if (!trust.needsChecks) return;
  const sizeBytes = trust.inheritedPart?.sizeBytes ?? segment.sizeBytes;
  // Only the cleaner leaves a closed segment empty.
  if (sizeBytes === 0 && !log.segments.mayHaveGaps) throw log.repair(segment);
  if (position >= sizeBytes) return;
  const wantedEnd = Math.min(endPosition, sizeBytes);
  const range = trust.checkedAt(position);
  if (range && range.to.position >= wantedEnd) {
    const aheadBytes = Math.min(MAX_AHEAD_BYTES, wantedEnd - range.position);
    const isFarEnough = range.to.position >= Math.min(sizeBytes, wantedEnd + aheadBytes);
    if (isFarEnough || trust.running || trust.state === 'suspect') return;
    // A failure is dropped here, since the reader that gets this far meets it again.
    start(log, segment, inputFor(log, segment, range.to, range.to.position + aheadBytes)).catch(() => {});
    return;
  }
  if (trust.state === 'suspect') throw log.repair(segment);
  const input = inputFor(log, segment, range?.to ?? segment.indexedBefore(position), wantedEnd);
  if (sizeBytes - input.from.position > MAX_INLINE_BYTES) throw new NotReady(start(log, segment, input));
  accept(log, segment, input, runToEnd(checkRange(segment.data, input, log.context.disk)));
  expectChecked(log, segment, position, endPosition);
}

/** As `expectChecked`, for a reader that is about to stop. Nothing is checked far ahead of it. */
export function expectSearchChecked(log: Log, segment: Segment, position: number, endPosition: number): void {
  const { trust } = segment;
  const wantedEnd = Math.min(endPosition, trust.inheritedPart?.sizeBytes ?? segment.sizeBytes);
  const range = trust.checkedAt(position);
  if (position >= wantedEnd || (range && range.to.position >= wantedEnd)) return;
  if (trust.state === 'inherited' && wantedEnd - position <= MAX_SEARCH_INLINE_BYTES) {
    const from = range?.to ?? segment.indexedBefore(position);
    const input = inputFor(log, segment, from, wantedEnd, MIN_SEARCH_CHECK_BYTES);
    if (wantedEnd - from.position <= MAX_SEARCH_INLINE_BYTES) {
      accept(log, segment, input, runToEnd(checkRange(segment.data, input, log.context.disk)));
      expectSearchChecked(log, segment, position, endPosition);
      return;
    }
  }
  expectChecked(log, segment, position, endPosition);
}

/** This comes before anything is done on the strength of a segment's times. The segment's facts must be known. */
export function expectAudited(log: Log, segment: Segment): void {
  const { trust, baseOffset, facts } = segment;
  if (trust.isAudited) return;
  if (trust.state === 'suspect') throw log.repair(segment);
  const input = inputFor(log, segment, { position: 0, nextOffset: baseOffset }, Infinity);
  const maxTimestamp = trust.inheritedPart?.maxTimestamp ?? facts?.maxTimestamp ?? Number.NaN;
  throw new NotReady(start(log, segment, { ...input, maxTimestamp }));
}

/** Afterwards the segment's facts are right, and its corrupt ranges are known. */
export function audit(log: Log, segment: Segment): Promise<void> {
  return whenReady(() => {
    log.expectUsable();
    if (!segment.isRemoved) expectAudited(log, segment);
  });
}

/** Audits the segments that another program has written to, and lists them as they are now. */
export async function auditChanged(log: Log): Promise<void> {
  const { segments } = log;
  if (segments.changed.length > 0) await whenReady(() => log.summarise());
  for (const segment of segments.changed) {
    await audit(log, segment);
    segment.trust.isChanged = false;
    if (segment !== segments.active) segments.listFlushed([segment]);
  }
}

function inputFor(
  { dir, segments, epochs }: Log,
  segment: Segment,
  from: Boundary,
  wantedEnd: number,
  minBytes = MIN_CHECK_BYTES,
): RangeInput {
  const { baseOffset, trust } = segment;
  const sizeBytes = trust.inheritedPart?.sizeBytes ?? segment.sizeBytes;
  const endOffset = trust.inheritedPart?.endOffset ?? segments.spanOf(segment).endOffset;
  const untilPosition = Math.min(sizeBytes, Math.max(wantedEnd, from.position + minBytes));
  return { dir, bounds: { baseOffset, endOffset, sizeBytes }, from, untilPosition, epochs: epochs.entries };
}

/** A segment has one check at a time. A reader that needs another asks again when that one ends. */
function start(log: Log, segment: Segment, input: RangeInput): Promise<void> {
  const { trust } = segment;
  trust.running ??= checkOnWorker(log, input)
    .then(
      (result) => accept(log, segment, input, result),
      // A file that is deleted while it is being read is no fault.
      (error: unknown) => (segment.isRemoved ? undefined : Promise.reject(error)),
    )
    .finally(() => {
      trust.running = undefined;
    });
  return trust.running;
}

function checkOnWorker({ context, closing }: Log, input: RangeInput): Promise<RangeResult> {
  return context.checks.run(() => context.workers.run(checkRangeJob, input, { signal: closing }));
}

function accept({ segments }: Log, segment: Segment, input: RangeInput, result: RangeResult): void {
  const { trust } = segment;
  const { bounds, from, maxTimestamp } = input;
  const { to, isSound, timeIndexChecksum } = result;
  if (isSound && to.position === bounds.sizeBytes && to.nextOffset < bounds.endOffset && !segments.mayHaveGaps) {
    // The batches end before the next segment begins.
    trust.noteSuspect();
    return;
  }
  segments.noteWrongEpochs(result.wrongEpochs);
  trust.noteChecked(from.position, result, maxTimestamp !== undefined);
  // The audit has not held the entries of later appends against their batches.
  const isWhole = isSound && trust.state === 'inherited' && bounds.sizeBytes === segment.sizeBytes;
  if (isWhole && timeIndexChecksum !== undefined) {
    segment.times.expectChecksum(timeIndexChecksum);
    segments.listAuditedTimes(segment);
  }
}

/** Has readers check the log's bytes again, since bytes can go bad at any time and a consumer would tell nobody. */
export function forgetChecks({ segments, logEndOffset: endOffset }: Log): void {
  for (const segment of segments.all) {
    const { facts, trust } = segment;
    if (facts?.sizeBytes === 0) continue;
    const isActive = facts && segment === segments.active;
    trust.forget(isActive ? { sizeBytes: facts.sizeBytes, maxTimestamp: facts.maxTimestamp, endOffset } : undefined);
  }
}

/** Checks a whole segment now, whatever is known about it. Afterwards its corrupt ranges are known. */
export async function recheck(log: Log, segment: Segment): Promise<void> {
  const { dir, segments } = log;
  log.expectUsable();
  if (segment.isRemoved) return;
  const bounds = { ...segments.spanOf(segment), sizeBytes: segments.sizeOf(segment) };
  // A file that is gone has no size, and must not pass for an empty one.
  if (bounds.sizeBytes === 0 && (segment.facts || log.context.disk.stat(segment.data.path))) return;
  const from = { position: 0, nextOffset: bounds.baseOffset };
  const input = { dir, bounds, from, untilPosition: bounds.sizeBytes, epochs: log.epochs.entries };
  const result = await checkOnWorker(log, input).catch((error) => (isLoss(error) ? undefined : Promise.reject(error)));
  if (segment.isRemoved) return;
  if (result) segments.noteWrongEpochs(result.wrongEpochs);
  const isWhole = result?.isSound && (result.to.nextOffset === bounds.endOffset || segments.mayHaveGaps);
  if (!isWhole || segment.trust.state === 'corrupt') await readAgain(log, segment);
}

/** Has a segment read through and reindexed, whatever its state. Resolves once its corrupt ranges are known. */
export async function readAgain(log: Log, doubted: Segment): Promise<void> {
  if (doubted === log.segments.active) log.roll('bad-index');
  await log.flusher.flushClosed();
  log.expectUsable();
  if (doubted.isRemoved) return;
  const segment = log.segments.reopen(doubted);
  await whenReady(() => {
    if (!segment.trust.wasReadThrough && !segment.isRemoved && log.isUsable) throw log.repair(segment);
  });
}

function isLoss(error: unknown): boolean {
  return codeOf(error) === 'ENOENT' || codeOf(error) === 'KLAMM_CORRUPT_BATCH';
}

/** Takes an error that a reader has met. If that points to damage which is not yet known, every segment is checked. */
export function lookForDamage(log: Log, error: unknown): void {
  const nowMs = log.context.clock.monotonicMs();
  const isDue = nowMs - (suspectedAtMs.get(log) ?? -Infinity) >= DETECTION_INTERVAL_MS;
  if (!isLoss(error) || !isDue || log.segments.corrupt.length > 0) return;
  suspectedAtMs.set(log, nowMs);
  const recheckAll = async (): Promise<void> => {
    for (const segment of [...log.segments.all]) await recheck(log, segment);
  };
  recheckAll().catch((cause: unknown) => log.warn(`Its segments could not be checked: ${messageOf(cause)}`));
}
