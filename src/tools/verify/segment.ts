import { readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader, HEADER_BYTES, readHeader } from '../../record/header.ts';
import { unflushedMarkOf } from '../../storage/format/file-names.ts';
import { MAX_RELATIVE_OFFSET } from '../../storage/format/index-format.ts';
import { DerivedFiles } from '../../storage/scan/derived-files.ts';
import { type FileWindow, withWindow } from '../../storage/scan/file-window.ts';
import type { SegmentFile } from '../../storage/scan/partition-files.ts';
import type { Check, Surroundings } from './context.ts';
import type { EpochCheck } from './epoch-check.ts';
import type { Hole, Holes } from './holes.ts';
import type { ProducerCheck } from './producer-check.ts';
import { claimedEndOffset, isRepetition, isTorn, recogniseMarker, withFrameRepaired } from './remains.ts';
import { type Finding, offsetsText, type PartitionReport } from './report.ts';
import { SegmentIndexes } from './segment-indexes.ts';
import { type BadBytes, piecesOf, recordsFault } from './walk.ts';

/** What the check of a partition carries from one segment to the next. */
export interface PartitionState {
  check: Check;
  log: Surroundings;
  report: PartitionReport;
  holes: Holes;
  epochs: EpochCheck;
  producers: ProducerCheck;
  /** Batches have skipped offsets, as they do in a compacted log. */
  hasGaps: boolean;
}

export interface SegmentPlace extends SegmentFile {
  sizeBytes: number;
  /** Only the directory's list of segments knows of the file. */
  isGone: boolean;
  isLast: boolean;
  isFlushed: boolean;
  /** The directory's list says that it had more. */
  lacksBytes: boolean;
  /** The next segment's base. Recovery drops an empty one that follows unflushed batches, so that does not count. */
  limit: number;
  /** The base of the next segment. For the last, the offset that the log is known to have reached. */
  endOffset: number;
  /** Something other than its indexes shows that its batches, once synced, reached this far. Otherwise 0. */
  reachedOffset: number;
}

/** As a start would take it. */
const isDense = ({ isUncompacted, isCheckpointed }: Surroundings): boolean => isUncompacted && isCheckpointed;

function addBatch(state: PartitionState, header: BatchHeader, bytes: () => Buffer): void {
  const { report, producers } = state;
  state.hasGaps ||= header.baseOffset > report.endOffset && state.holes.count === 0;
  report.batches++;
  report.records += header.recordCount;
  report.endOffset = header.lastOffset + 1;
  state.epochs.add(header);
  if (state.log.isMetadata) return;
  state.holes.noteBatch(header);
  producers.reach(header.lastOffset);
  if (!(header.attributes & Attribute.control)) {
    producers.addData(header);
    return;
  }
  const marker = readMarker(bytes());
  if (marker) producers.addMarker(header, marker);
}

function addHole(
  state: PartitionState,
  segment: SegmentPlace,
  hole: Hole,
  finding: Pick<Finding, 'severity' | 'kind' | 'message'>,
): void {
  const { lost, position } = hole;
  state.holes.add(hole, state.producers.producers);
  if (lost) state.producers.isComplete = false;
  const place = { path: segment.path, position, ...(lost && { lostOffsets: lost }) };
  const isRepairable = !state.log.isMetadata && (!hole.isDoubtful || state.check.dropsDoubtful);
  state.check.findings.add({ ...finding, ...place, isRepairable });
}

function holeFor(
  state: PartitionState,
  segment: SegmentPlace,
  bad: Pick<BadBytes, 'position' | 'end' | 'cause'>,
  endOffset: number,
): Hole {
  const { baseOffset, isFlushed } = segment;
  const first = state.report.endOffset;
  const last = Math.min(endOffset - 1, baseOffset + MAX_RELATIVE_OFFSET);
  const lost = last >= first ? { first, last } : undefined;
  const { position, end, cause } = bad;
  return {
    baseOffset,
    position,
    end,
    cause,
    lost,
    leaderEpoch: state.epochs.latestEpoch,
    isFlushed,
    marker: undefined,
  };
}

/** For a segment whose good batches end here. What a crash takes from an unsynced tail does not count. */
function hidesEnd({ log, report }: PartitionState, { isLast, lacksBytes, reachedOffset }: SegmentPlace): boolean {
  return isLast && !log.stoppedCleanly && (lacksBytes || reachedOffset > report.endOffset);
}

function addBadBytes(
  state: PartitionState,
  segment: SegmentPlace,
  { file, derived }: { file: FileWindow; derived: DerivedFiles },
  bad: BadBytes,
): void {
  const first = state.report.endOffset;
  const isOpenEnd = !bad.following && segment.isLast;
  const knownEnd = bad.following?.baseOffset ?? segment.endOffset;
  const room = { first, limit: isOpenEnd && !segment.isFlushed ? first + MAX_RELATIVE_OFFSET : knownEnd };
  const repaired = withFrameRepaired(file, bad, { room, derived, leaderEpoch: state.epochs.latestEpoch });
  if (repaired && !recordsFault(readHeader(repaired, 0), () => repaired, state.check.opensRecords)) {
    const hole = {
      ...holeFor(state, segment, bad, first),
      repairedHeader: Buffer.from(repaired.subarray(0, HEADER_BYTES)),
    };
    addHole(state, segment, hole, {
      severity: 'damage',
      kind: 'bad-batch',
      message: `${bad.cause}. Its records are whole`,
    });
    addBatch(state, readHeader(repaired, 0), () => repaired);
    return;
  }
  const isZero = file.isZero(bad.position, bad.end);
  if (isOpenEnd && !segment.isFlushed && !hidesEnd(state, segment) && (isZero || isTorn(file, bad))) {
    const message = isZero ? 'the file ends in zeros that were never written over' : 'the last write was cut short';
    addHole(state, segment, holeFor(state, segment, bad, first), {
      severity: 'notice',
      kind: 'torn-tail',
      message,
    });
    return;
  }
  const endOffset = isOpenEnd ? Math.max(knownEnd, claimedEndOffset(file, bad, first)) : knownEnd;
  const open = state.producers.producers.all().filter((producer) => producer.transactionFirstOffset >= 0);
  const hole: Hole = { ...holeFor(state, segment, bad, endOffset), marker: recogniseMarker(file, bad, open) };
  hole.hidesEnd = isOpenEnd && hidesEnd(state, segment);
  hole.isDoubtful = bad.holdsWholeBatch && !(room.limit <= first && isRepetition(file, bad));
  const loss = hole.lost ? `held ${offsetsText(hole.lost)}` : 'hold no offset that is known to be missing';
  const message = hole.isDoubtful
    ? `${bad.cause}. ${bad.end - bad.position} bytes hold whole records whose offsets cannot be known, so a repair leaves the partition alone. Restore the file from a copy, or give them up with --repair --drop-doubtful`
    : `${isZero ? 'there are only zeros' : bad.cause}. ${bad.end - bad.position} bytes are unreadable, and ${loss}`;
  addHole(state, segment, hole, {
    severity: 'damage',
    kind: hole.isDoubtful ? 'doubtful-offset' : 'bad-batch',
    message,
  });
  state.report.endOffset = hole.lost && !bad.following ? hole.lost.last + 1 : first;
}

/** For a segment whose bytes are all good, and yet stop short. */
function addShortEnd(state: PartitionState, segment: SegmentPlace, sizeBytes: number, indexesGoOn: boolean): void {
  const cause = 'a file was cut short or removed';
  const hole = holeFor(state, segment, { position: sizeBytes, end: sizeBytes, cause }, segment.endOffset);
  hole.hidesEnd = hidesEnd(state, segment);
  if (!hole.lost) {
    const message = `the log's end is missing: ${cause}`;
    const isKnown = state.holes.all.at(-1)?.hidesEnd === true;
    if (hole.hidesEnd && !isKnown)
      addHole(state, segment, hole, { severity: 'damage', kind: 'missing-records', message });
    return;
  }
  const message = `no batch has ${offsetsText(hole.lost)}`;
  const admitsNoGap = state.log.isUncompacted && !state.hasGaps;
  // After a loss of power, a start would end the log here, and so lose the good batches that follow.
  const wasCut = segment.isFlushed
    ? indexesGoOn || (admitsNoGap && !segment.isLast)
    : segment.limit < Infinity &&
      (admitsNoGap || state.check.disk.stat(unflushedMarkOf(state.log.dir, segment.baseOffset)));
  if (wasCut || segment.lacksBytes || segment.reachedOffset > hole.lost.first) {
    addHole(state, segment, hole, { severity: 'damage', kind: 'missing-records', message: `${message}: ${cause}` });
    state.report.endOffset = hole.lost.last + 1;
  } else if (!segment.isFlushed && (segment.isLast || state.log.isUncompacted)) {
    const finding = { path: segment.path, message: `${message}, which a loss of power took before they were synced` };
    state.check.findings.add({ severity: 'notice', kind: 'gap', ...finding, isRepairable: false });
  }
}

export function checkSegment(state: PartitionState, segment: SegmentPlace): void {
  const { check, log, report, producers } = state;
  const { baseOffset, isFlushed, isLast } = segment;
  const hasDerivedFiles = !log.isMetadata && segment.stage === '';
  const indexes = new SegmentIndexes(check, log, baseOffset);
  const holesBefore = state.holes.count;
  report.endOffset = Math.max(report.endOffset, baseOffset);
  if (segment.isGone) {
    addShortEnd(state, segment, 0, false);
    return;
  }
  try {
    if (hasDerivedFiles) indexes.open();
    producers.beginSegment(baseOffset);
    withWindow(check.disk, segment.path, (file) => {
      const flushed = isLast && {
        flushedOffset: segment.reachedOffset,
        stoppedCleanly: isFlushed,
        isDense: isDense(log),
      };
      const bounds = { baseOffset, endOffset: segment.limit, sizeBytes: file.sizeBytes, ...flushed };
      const derived = new DerivedFiles(check.disk, log.dir, bounds, segment.stage);
      for (const piece of piecesOf(file, { bounds, derived, opensRecords: check.opensRecords })) {
        if ('header' in piece) {
          const { header, position } = piece;
          indexes.add(header, position);
          addBatch(state, header, () => file.view(position, header.sizeBytes));
        } else addBadBytes(state, segment, { file, derived }, piece);
        check.onBytes('header' in piece ? piece.header.sizeBytes : piece.end - piece.position);
      }
      report.sizeBytes += file.sizeBytes;
      const indexesGoOn = indexes.finish(isFlushed);
      addShortEnd(state, segment, file.sizeBytes, indexesGoOn && state.holes.count === holesBefore);
    });
    // A repair makes the indexes of a damaged segment anew in any case.
    if (hasDerivedFiles && state.holes.count === holesBefore) indexes.report(isFlushed);
    if (hasDerivedFiles) producers.endSegment(baseOffset, isFlushed);
  } finally {
    indexes.close();
  }
}
