import type { CachedFile } from '../../platform/disk/file-cache.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { findByTime, readRecords } from '../../record/cursor.ts';
import { type BatchHeader, isLegacy, NO_TIMESTAMP } from '../../record/header.ts';
import { corruptBatch } from '../scan/bounds.ts';
import { audit, expectAudited, expectSearchChecked } from './checks.ts';
import type { Log } from './log.ts';
import type { RangeCheck, Segment } from './segment.ts';

/** A search gives the thread back after this many batches. */
const BATCHES_PER_STEP = 256;
/** A search reads through this much of the segments that it passes over. The rest have had their ends inspected. */
const MAX_AUDITED_BYTES = 256 << 20;
const MAX_AUDITED_SEGMENTS = 256;
/** One buffer serves all searches, since their steps are synchronous. */
const window = Buffer.allocUnsafeSlow(256 << 10);
/** This spans the default index interval, and a batch as long. A larger one is read only if it reaches the time. */
const READ_AHEAD_BYTES = 8192;

export interface FoundRecord {
  offset: number;
  timestamp: number;
  leaderEpoch: number;
}

/** A visitor may see a batch twice. Unless it gives something else, it returns true to end the walk. */
type Visit<Result = boolean> = (header: BatchHeader, cursor: BatchCursor, file: CachedFile) => Result;

/**
 * The first record, in offset order and not below the log's start, that is at least as new as `timestamp`. `bytesOf`
 * gives a batch that reaches that time, and may leave out records which cannot be the result.
 */
export async function searchByTime(
  log: Log,
  timestamp: number,
  bytesOf: Visit<Buffer> = (_, cursor) => cursor.bytes(),
): Promise<FoundRecord | undefined> {
  let found: FoundRecord | undefined;
  await auditPassed(log, timestamp);
  await walk(log, timestamp, (header, cursor, file) => {
    const record = findByTime(bytesOf(header, cursor, file), timestamp, log.localLogStartOffset);
    found = record && { offset: record.offset, timestamp: record.timestamp, leaderEpoch: header.leaderEpoch };
    return found !== undefined;
  });
  if (found && found.timestamp > timestamp) expectNoCorruptRangeBefore(log, found.offset);
  return found;
}

/** Returns the first segment that goes beyond `offset` and reaches `timestamp`, by its place. May throw NotReady. */
function indexReaching({ segments, inspector }: Log, offset: number, timestamp: number): number {
  const { all, outline } = segments;
  if (!outline.learnTimes()) throw inspector.inspectUnknown();
  let index = Math.max(segments.indexOf(offset), outline.firstReaching(timestamp));
  for (; index < all.length; index++) {
    if (segments.endOffsetOf(index) > offset && (all[index]?.facts?.maxTimestamp ?? Infinity) >= timestamp) break;
  }
  return index;
}

/** Throws if records were lost just before `offset`, since one of them could be the true result. */
function expectNoCorruptRangeBefore({ segments, localLogStartOffset: startOffset }: Log, offset: number): void {
  const segment = segments.at(offset - 1);
  const corruptRange = segment.corruptRanges.find(
    ({ from, to }) => from.nextOffset < offset && to.nextOffset === offset,
  );
  if (corruptRange && offset > startOffset) throw segment.errorFor(corruptRange);
}

/**
 * Audits the segments that a search skips, the nearest first, unless the list of segments confirms their times. Audits
 * are remembered, so each search gets further.
 */
async function auditPassed(log: Log, timestamp: number): Promise<void> {
  const { segments } = log;
  if (segments.outline.firstUnconfirmed() === segments.all.length - 1 && segments.active.trust.isNewestKnown) return;
  const passed = await whenReady(() => {
    log.expectUsable();
    const index = indexReaching(log, -1, timestamp);
    return segments.all.slice(segments.outline.firstUnconfirmed(), index).filter(({ trust }) => !trust.isNewestKnown);
  });
  let leftBytes = MAX_AUDITED_BYTES;
  for (const segment of passed.slice(-MAX_AUDITED_SEGMENTS).reverse()) {
    if (segment.sizeBytes > leftBytes) continue;
    leftBytes -= segment.sizeBytes;
    await audit(log, segment);
  }
}

/** The first record with the largest timestamp, not below the log's start. */
export async function searchNewest(log: Log): Promise<FoundRecord | undefined> {
  await auditPassed(log, Infinity);
  const segments = await whenReady(() => {
    log.expectUsable();
    return log.inspector.summarise();
  });
  const logStartOffset = log.localLogStartOffset;
  const whole = segments.filter((segment) => segment.baseOffset >= logStartOffset);
  const claimed = whole.reduce((max, segment) => Math.max(max, segment.maxTimestamp), NO_TIMESTAMP);
  // The first segment's own largest timestamp may be that of a deleted record.
  const partEndOffset = whole.length < segments.length ? (whole[0]?.baseOffset ?? log.logEndOffset) : 0;
  const newest = await newestTimeBefore(log, partEndOffset, claimed);
  if (newest === NO_TIMESTAMP) return undefined;
  const found = await searchByTime(log, newest);
  if (found) return found;
  // A batch that the cleaner has emptied keeps its timestamp.
  const surviving = await newestTimeBefore(log, log.logEndOffset, NO_TIMESTAMP);
  return surviving === NO_TIMESTAMP ? undefined : searchByTime(log, surviving);
}

/** The largest timestamp of a record from the log's start to about `endOffset`, or `floor` if that is larger. */
async function newestTimeBefore(log: Log, endOffset: number, floor: number): Promise<number> {
  let newest = floor;
  if (endOffset <= log.localLogStartOffset) return newest;
  await walk(log, floor + 1, (header, cursor) => {
    // The header of a compressed v1 message does not say where its records begin.
    if (header.baseOffset < log.localLogStartOffset || isLegacy(header.magic)) {
      for (const { offset, timestamp } of readRecords(cursor.bytes())) {
        if (offset >= log.localLogStartOffset) newest = Math.max(newest, timestamp);
      }
    } else if (header.recordCount > 0) newest = Math.max(newest, header.maxTimestamp);
    return header.lastOffset + 1 >= endOffset;
  });
  return newest;
}

/** Visits the batches that reach `timestamp`. Only an offset is carried from one step to the next. */
async function walk(log: Log, timestamp: number, visit: Visit): Promise<void> {
  const endOffset = log.logEndOffset;
  for (let offset = 0; offset < endOffset; ) {
    if (offset > 0) await log.context.clock.nextTurn();
    offset = await whenReady(() => step(log, Math.max(offset, log.localLogStartOffset), timestamp, visit));
  }
}

/**
 * Throws NotReady until a segment's time index is known to be right. If only its checksum says so, the batches have
 * not been checked, and the result must be shown those that the search reads.
 */
function expectRightIndex(log: Log, segment: Segment): RangeCheck | undefined {
  const { trust, times } = segment;
  if (!trust.isAudited && trust.state === 'inherited' && trust.hasListedTimes && times.matchesChecksum()) {
    return (position, endPosition) => expectSearchChecked(log, segment, position, endPosition);
  }
  expectAudited(log, segment);
  return undefined;
}

/** Returns the offset to go on from, or Infinity. */
function step(log: Log, offset: number, timestamp: number, visit: Visit): number {
  log.expectUsable();
  const index = indexReaching(log, offset, timestamp);
  const segment = log.segments.all[index];
  if (!segment) return Infinity;
  const check = expectRightIndex(log, segment);
  const goodOffset = segment.firstGoodOffset(offset);
  const isFromStart = goodOffset <= segment.baseOffset && segment.corruptRanges.length === 0;
  const fromPosition = isFromStart ? 0 : (segment.locate(goodOffset, check)?.position ?? segment.sizeBytes);
  const position = Math.max(fromPosition, segment.positionBefore(timestamp, check));
  const corruptRange = segment.corruptRangeAfter(position);
  const cursor = new BatchCursor(
    segment.data,
    position,
    corruptRange?.from.position ?? segment.sizeBytes,
    window,
    READ_AHEAD_BYTES,
  );
  for (let header = cursor.next(), count = 1; header; header = cursor.next(), count++) {
    check?.(position, cursor.position + header.sizeBytes);
    if (header.maxTimestamp >= timestamp && visit(header, cursor, segment.data)) return Infinity;
    if (count >= BATCHES_PER_STEP && header.lastOffset >= offset) return header.lastOffset + 1;
  }
  if (cursor.damage && check) throw log.repair(segment);
  if (cursor.damage) throw corruptBatch(segment.data.path, cursor.position, cursor.damage);
  return corruptRange?.to.nextOffset ?? log.segments.endOffsetOf(index);
}
