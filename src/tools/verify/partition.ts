import { basename } from 'node:path';
import { listDir, snapshotPath } from '../../metadata/local/metadata-dir.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { readTopicId, TOPIC_ID_FILE, topicIdText } from '../../storage/format/meta-properties.ts';
import { decodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import { isExpected, type ListedSegment, readSegmentList } from '../../storage/format/segment-list.ts';
import { describeUnknownEnd, readUnknownEnd, UNKNOWN_END_FILE } from '../../storage/format/unknown-end.ts';
import { withWindow } from '../../storage/scan/file-window.ts';
import {
  afterSwaps,
  listPartition,
  type PartitionFiles,
  type SegmentFile,
  segmentsOf,
  swapPathsOf,
} from '../../storage/scan/partition-files.ts';
import { walkFile } from './corrupt-bytes.ts';
import { DamagedRanges } from './damaged-ranges.ts';
import { EpochCheck } from './epoch-check.ts';
import { ProducerCheck } from './producer-check.ts';
import {
  type Check,
  offsetsText,
  type PartitionContext,
  type PartitionReport,
  readSmallFile,
  wrongFile,
} from './report.ts';
import { checkSegment, type PartitionState, type PlacedSegment } from './segment.ts';

const DERIVED_KINDS = ['.index', '.timeindex', '.txnindex'] as const;

export interface CheckedPartition {
  report: PartitionReport;
  ranges: DamagedRanges;
}

interface Listed {
  /** The entries whose files are gone, or have fewer bytes. */
  lacking: ListedSegment[];
  /** The log was flushed up to this offset. It is 0 if the list says nothing. */
  endOffset: number;
}

function readListed(disk: Disk, { dir, segmentList, logStartOffset }: PartitionContext, files: PartitionFiles): Listed {
  if (segmentList !== 'trusted') return { lacking: [], endOffset: 0 };
  const swapped = afterSwaps(disk, swapPathsOf(dir, files));
  const lacks = (entry: ListedSegment): boolean => {
    const found = swapped.stat(pathOf(dir, entry.baseOffset, '.log'));
    return found ? found.sizeBytes < entry.sizeBytes : isExpected(entry, logStartOffset);
  };
  const { segments } = readSegmentList(disk, dir);
  const lacking = segments.filter(lacks);
  // A running broker takes a segment off the list before it removes or replaces the file.
  const still = new Set(
    lacking.length > 0 ? readSegmentList(disk, dir).segments.map((each) => JSON.stringify(each)) : [],
  );
  return {
    lacking: lacking.filter((each) => still.has(JSON.stringify(each))),
    endOffset: segments.at(-1)?.endOffset ?? 0,
  };
}

type ExpectedSegment = Pick<PlacedSegment, keyof SegmentFile | 'sizeBytes' | 'isGone'>;

/** The segments that are there, and those that the list says should be. */
function expectedSegments(disk: Disk, dir: string, files: PartitionFiles, { lacking }: Listed): ExpectedSegment[] {
  const present = runToEnd(segmentsOf(disk, dir, files));
  const bases = new Set(present.map(({ baseOffset }) => baseOffset));
  const segments = present.map((file) => ({ ...file, sizeBytes: disk.stat(file.path)?.sizeBytes ?? 0, isGone: false }));
  for (const { baseOffset } of lacking.filter((each) => !bases.has(each.baseOffset))) {
    segments.push({ baseOffset, stage: '', path: pathOf(dir, baseOffset, '.log'), sizeBytes: 0, isGone: true });
  }
  return segments.sort((a, b) => a.baseOffset - b.baseOffset);
}

/** A checkpoint has no checksum, so after a clean stop the log's end is the offset that two files reach, if two do. */
function knownEnd(
  disk: Disk,
  log: PartitionContext,
  files: PartitionFiles,
): { endOffset: number; flushedOffset: number } {
  const isWhole = (offset: number): boolean =>
    !!decodeSnapshot(readSmallFile(disk, pathOf(log.dir, offset, '.snapshot')));
  const claims = [log.recoveryPoint, log.highWatermark, files['.snapshot'].findLast(isWhole) ?? 0].sort(
    (a, b) => b - a,
  );
  const [highest = 0, second = 0] = claims;
  if (!log.stoppedCleanly) return { endOffset: highest, flushedOffset: log.recoveryPoint };
  return { endOffset: second || highest, flushedOffset: second || highest };
}

function placeSegments(
  check: Check,
  log: PartitionContext,
  files: PartitionFiles,
  segments: ExpectedSegment[],
  listed: Listed,
): PlacedSegment[] {
  const bases = new Set(files['.log']);
  const orphans = files.swaps.length > 0 ? [] : files['.timeindex'].filter((offset) => !bases.has(offset));
  const known = knownEnd(check.disk, log, files);
  const endOffset = Math.max(known.endOffset, listed.endOffset);
  const flushedOffset = Math.max(known.flushedOffset, listed.endOffset);
  const recoveryPoint = Math.max(log.recoveryPoint, listed.endOffset);
  const lacking = new Set(listed.lacking.map(({ baseOffset }) => baseOffset));
  const places: PlacedSegment[] = [];
  for (const segment of segments.toReversed()) {
    const next = places.at(-1);
    const end = next?.baseOffset ?? endOffset;
    const isFlushed = log.stoppedCleanly || (next !== undefined && end <= recoveryPoint);
    places.push({
      ...segment,
      isLast: !next,
      isFlushed,
      lacksBytes: lacking.has(segment.baseOffset),
      limit: !next ? Infinity : isFlushed || next.sizeBytes > 0 ? end : next.limit,
      endOffset: end,
      reachedOffset: next
        ? orphans.some((offset) => offset > segment.baseOffset && offset < end)
          ? end
          : 0
        : flushedOffset,
    });
  }
  return places.reverse();
}

function checkIdentity(check: Check, { dir, topicId, needsTopicId }: PartitionContext): void {
  const path = `${dir}/${TOPIC_ID_FILE}`;
  const found = readTopicId(check.disk, dir);
  if (!needsTopicId || (found && (!topicId || found === topicId))) return;
  if (found) {
    const message = `it names the topic id ${found}, and the metadata ${topicId}, so a start will set the directory aside`;
    check.findings.add({ severity: 'problem', kind: 'identity', path, message });
    return;
  }
  const message = 'it is missing or damaged, so a start would not serve the partition';
  if (!topicId) {
    const advice = `${message}. The broker's log gives the two lines that belong in it`;
    check.findings.add({ severity: 'problem', kind: 'identity', path, message: advice });
    return;
  }
  wrongFile(check, { severity: 'problem', kind: 'identity', path, message }, () => topicIdText(topicId));
}

function checkLeftovers(check: Check, { dir }: PartitionContext, files: PartitionFiles): void {
  const leftover = (path: string, message: string) =>
    ({ severity: 'notice', kind: 'leftover', path, message }) as const;
  for (const offset of files.swaps) {
    const path = pathOf(dir, offset, '.log', '.swap');
    check.findings.add({
      ...leftover(path, 'a stop came before this cleaned segment was in place'),
      isRepairable: true,
    });
  }
  const bases = new Set([...files['.log'], ...files.swaps]);
  for (const kind of DERIVED_KINDS) {
    for (const offset of files[kind].filter((each) => !bases.has(each))) {
      wrongFile(check, leftover(pathOf(dir, offset, kind), 'its segment is gone'));
    }
  }
}

function checkEndIsKnown({ disk, findings }: Check, { dir }: PartitionContext): void {
  const unknownEnd = readUnknownEnd(disk, dir);
  if (!unknownEnd) return;
  const message = describeUnknownEnd(basename(dir), unknownEnd).replace(/\.$/, '');
  findings.add({ severity: 'damage', kind: 'unknown-end', path: `${dir}/${UNKNOWN_END_FILE}`, message });
}

/** A repair gives a directory without segments an empty one, and then treats that segment as truncated. */
function checkEmptyDir(check: Check, log: PartitionContext, files: PartitionFiles): void {
  const lostOffsets = { first: log.logStartOffset, last: knownEnd(check.disk, log, files).flushedOffset - 1 };
  if (lostOffsets.last < lostOffsets.first) return;
  const message = `there is no segment, though the log has had ${offsetsText(lostOffsets)}`;
  const finding = { severity: 'damage', kind: 'missing-records', path: log.dir, lostOffsets, message } as const;
  check.findings.add({ ...finding, isRepairable: !log.isMetadata });
}

/** A start reads only the newest snapshot, so damage to an older one costs nothing. */
function checkMetadataSnapshots({ disk, findings, opensRecords }: Check, dir: string): void {
  const { snapshots } = listDir(disk, dir);
  for (const snapshot of snapshots) {
    const path = snapshotPath(dir, snapshot);
    withWindow(disk, path, (file) => {
      const bounds = { baseOffset: 0, endOffset: Infinity, sizeBytes: file.sizeBytes };
      for (const part of walkFile(file, { bounds, opensRecords })) {
        if ('header' in part) continue;
        const severity = snapshot === snapshots.at(-1) ? 'damage' : 'notice';
        findings.add({ severity, kind: 'metadata', path, position: part.position, message: part.cause });
      }
    });
  }
}

/** Reads all of a partition's files once. */
export function checkPartition(check: Check, log: PartitionContext): CheckedPartition {
  if (log.isMetadata) checkMetadataSnapshots(check, log.dir);
  const files = listPartition(check.disk, log.dir);
  const listed = readListed(check.disk, log, files);
  const segments = expectedSegments(check.disk, log.dir, files, listed);
  const startOffset = Math.max(segments[0]?.baseOffset ?? 0, log.logStartOffset);
  const report = {
    name: basename(log.dir),
    segments: segments.length,
    sizeBytes: 0,
    batches: 0,
    records: 0,
    startOffset,
    endOffset: 0,
  };
  const [epochs, producers] = [new EpochCheck(check, log), new ProducerCheck(check, log, files['.snapshot'])];
  const state: PartitionState = { check, log, report, ranges: new DamagedRanges(), epochs, producers, hasGaps: false };
  if (segments.length === 0) checkEmptyDir(check, log, files);
  for (const segment of placeSegments(check, log, files, segments, listed)) {
    if (segment.baseOffset >= report.endOffset) checkSegment(state, segment);
    else {
      const message = 'it is empty, and hides the end of the segment before it';
      wrongFile(check, { severity: 'problem', kind: 'leftover', path: segment.path, message });
    }
  }
  if (segments.length === 0) report.endOffset = startOffset;
  if (!log.isMetadata) {
    if (segments.length > 0) producers.finish(report.endOffset);
    epochs.finish(startOffset);
    if (report.sizeBytes > 0) checkIdentity(check, log);
    checkEndIsKnown(check, log);
    checkLeftovers(check, log, listPartition(check.disk, log.dir));
  }
  return { report, ranges: state.ranges };
}
