import { readInt64 } from '../../platform/bytes.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, type BatchHeader, HEADER_BYTES, NO_TIMESTAMP, readHeader } from '../../record/header.ts';
import { pathOf, unflushedMarkOf } from '../../storage/format/file-names.ts';
import { type IndexFormat, MAX_RELATIVE_OFFSET, OFFSET_INDEX, TIME_INDEX } from '../../storage/format/index-format.ts';
import { MemoryIndexer } from '../../storage/format/indexer.ts';
import { DerivedFiles } from '../../storage/scan/derived-files.ts';
import { FileWindow, isAllZero, withWindow } from '../../storage/scan/file-window.ts';
import type { SegmentFile } from '../../storage/scan/partition-files.ts';
import {
  type CorruptBytes,
  claimedEndOffset,
  isRepetition,
  isTorn,
  recogniseMarker,
  recordsFault,
  walkFile,
  withFrameRepaired,
} from './corrupt-bytes.ts';
import type { DamagedRange, DamagedRanges } from './damaged-ranges.ts';
import type { EpochCheck } from './epoch-check.ts';
import type { ProducerCheck } from './producer-check.ts';
import {
  type Check,
  type Finding,
  offsetsText,
  type PartitionContext,
  type PartitionReport,
  wrongFile,
} from './report.ts';

/** What the check of a partition carries from one segment to the next. */
export interface PartitionState {
  check: Check;
  log: PartitionContext;
  report: PartitionReport;
  ranges: DamagedRanges;
  epochs: EpochCheck;
  producers: ProducerCheck;
  /** Batches have skipped offsets, as they do in a compacted log. */
  hasGaps: boolean;
}

export interface PlacedSegment extends SegmentFile {
  sizeBytes: number;
  /** Only the directory's list of segments knows of the file. */
  isGone: boolean;
  isLast: boolean;
  isFlushed: boolean;
  /** The directory's list says that the file had more bytes. */
  lacksBytes: boolean;
  /** The next segment's base. An empty segment after unflushed batches does not count, since recovery drops it. */
  limit: number;
  /** The base of the next segment. For the last, the offset that the log is known to have reached. */
  endOffset: number;
  /** A file other than the indexes shows that the segment's synced batches reached this offset. Otherwise it is 0. */
  reachedOffset: number;
}

/** A start decides this in the same way. */
const isDense = ({ isUncompacted, isCheckpointed }: PartitionContext): boolean => isUncompacted && isCheckpointed;

function addBatch(state: PartitionState, header: BatchHeader, bytes: () => Buffer): void {
  const { report, producers } = state;
  state.hasGaps ||= header.baseOffset > report.endOffset && state.ranges.count === 0;
  report.batches++;
  report.records += header.recordCount;
  report.endOffset = header.lastOffset + 1;
  state.epochs.add(header);
  if (state.log.isMetadata) return;
  state.ranges.noteBatch(header);
  producers.reach(header.lastOffset);
  const isControl = (header.attributes & Attribute.control) !== 0;
  const marker = isControl ? readMarker(bytes()) : undefined;
  if (marker) producers.addMarker(header, marker);
  else if (!isControl) producers.producers.applyData(header);
}

function addRange(
  state: PartitionState,
  segment: PlacedSegment,
  range: DamagedRange,
  finding: Pick<Finding, 'severity' | 'kind' | 'message'>,
): void {
  const { lost, position } = range;
  state.ranges.add(range, state.producers.producers);
  if (lost) state.producers.isComplete = false;
  const place = { path: segment.path, position, ...(lost && { lostOffsets: lost }) };
  const isRepairable = !state.log.isMetadata && (!range.isDoubtful || state.check.dropsDoubtful);
  state.check.findings.add({ ...finding, ...place, isRepairable });
}

function rangeFor(
  state: PartitionState,
  segment: PlacedSegment,
  bad: Pick<CorruptBytes, 'position' | 'end' | 'cause'>,
  endOffset: number,
): DamagedRange {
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

/** Whether the log went on beyond the good batches that end here. An unsynced tail lost in a crash does not count. */
function hidesEnd({ log, report }: PartitionState, { isLast, lacksBytes, reachedOffset }: PlacedSegment): boolean {
  return isLast && !log.stoppedCleanly && (lacksBytes || reachedOffset > report.endOffset);
}

function addCorruptBytes(
  state: PartitionState,
  segment: PlacedSegment,
  { file, derived }: { file: FileWindow; derived: DerivedFiles },
  bad: CorruptBytes,
): void {
  const first = state.report.endOffset;
  const isOpenEnd = !bad.following && segment.isLast;
  const knownEnd = bad.following?.baseOffset ?? segment.endOffset;
  const room = { first, limit: isOpenEnd && !segment.isFlushed ? first + MAX_RELATIVE_OFFSET : knownEnd };
  const repaired = withFrameRepaired(file, bad, { room, derived, leaderEpoch: state.epochs.latestEpoch });
  if (repaired && !recordsFault(readHeader(repaired, 0), () => repaired, state.check.opensRecords)) {
    const range = {
      ...rangeFor(state, segment, bad, first),
      repairedHeader: Buffer.from(repaired.subarray(0, HEADER_BYTES)),
    };
    addRange(state, segment, range, {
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
    addRange(state, segment, rangeFor(state, segment, bad, first), {
      severity: 'notice',
      kind: 'torn-tail',
      message,
    });
    return;
  }
  const endOffset = isOpenEnd ? Math.max(knownEnd, claimedEndOffset(file, bad, first)) : knownEnd;
  const open = state.producers.producers.all().filter((producer) => producer.transactionFirstOffset >= 0);
  const range: DamagedRange = { ...rangeFor(state, segment, bad, endOffset), marker: recogniseMarker(file, bad, open) };
  range.hidesEnd = isOpenEnd && hidesEnd(state, segment);
  range.isDoubtful = bad.holdsWholeBatch && !(room.limit <= first && isRepetition(file, bad));
  const loss = range.lost ? `held ${offsetsText(range.lost)}` : 'hold no offset that is known to be missing';
  const message = range.isDoubtful
    ? `${bad.cause}. ${bad.end - bad.position} bytes hold whole records whose offsets cannot be known, so a repair leaves the partition alone. Restore the file from a copy, or give them up with --repair --drop-doubtful`
    : `${isZero ? 'there are only zeros' : bad.cause}. ${bad.end - bad.position} bytes are unreadable, and ${loss}`;
  addRange(state, segment, range, {
    severity: 'damage',
    kind: range.isDoubtful ? 'doubtful-offset' : 'bad-batch',
    message,
  });
  state.report.endOffset = range.lost && !bad.following ? range.lost.last + 1 : first;
}

/** Reports the offsets that a segment lacks although all of its bytes are good. */
function addShortEnd(state: PartitionState, segment: PlacedSegment, sizeBytes: number, indexesGoOn: boolean): void {
  const cause = 'a file was cut short or removed';
  const range = rangeFor(state, segment, { position: sizeBytes, end: sizeBytes, cause }, segment.endOffset);
  range.hidesEnd = hidesEnd(state, segment);
  if (!range.lost) {
    const message = `the log's end is missing: ${cause}`;
    const isKnown = state.ranges.all.at(-1)?.hidesEnd === true;
    if (range.hidesEnd && !isKnown)
      addRange(state, segment, range, { severity: 'damage', kind: 'missing-records', message });
    return;
  }
  const message = `no batch has ${offsetsText(range.lost)}`;
  const admitsNoGap = state.log.isUncompacted && !state.hasGaps;
  // After a loss of power, a start would end the log here, and so lose the good batches that follow.
  const wasTruncated = segment.isFlushed
    ? indexesGoOn || (admitsNoGap && !segment.isLast)
    : segment.limit < Infinity &&
      (admitsNoGap || state.check.disk.stat(unflushedMarkOf(state.log.dir, segment.baseOffset)));
  if (wasTruncated || segment.lacksBytes || segment.reachedOffset > range.lost.first) {
    addRange(state, segment, range, { severity: 'damage', kind: 'missing-records', message: `${message}: ${cause}` });
    state.report.endOffset = range.lost.last + 1;
  } else if (!segment.isFlushed && (segment.isLast || state.log.isUncompacted)) {
    const finding = { path: segment.path, message: `${message}, which a loss of power took before they were synced` };
    state.check.findings.add({ severity: 'notice', kind: 'gap', ...finding });
  }
}

export function checkSegment(state: PartitionState, segment: PlacedSegment): void {
  const { check, log, report, producers } = state;
  const { baseOffset, isFlushed, isLast } = segment;
  const hasDerivedFiles = !log.isMetadata && segment.stage === '';
  const indexes = new SegmentIndexes(check, log, baseOffset);
  const rangesBefore = state.ranges.count;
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
      for (const part of walkFile(file, { bounds, derived, opensRecords: check.opensRecords })) {
        if ('header' in part) {
          const { header, position } = part;
          indexes.add(header, position);
          addBatch(state, header, () => file.view(position, header.sizeBytes));
        } else addCorruptBytes(state, segment, { file, derived }, part);
        check.onBytes('header' in part ? part.header.sizeBytes : part.end - part.position);
      }
      report.sizeBytes += file.sizeBytes;
      const indexesGoOn = indexes.finish(isFlushed);
      addShortEnd(state, segment, file.sizeBytes, indexesGoOn && state.ranges.count === rangesBefore);
    });
    // A repair makes the indexes of a damaged segment anew in any case.
    if (hasDerivedFiles && state.ranges.count === rangesBefore) indexes.report(isFlushed);
    if (hasDerivedFiles) producers.endSegment(baseOffset, isFlushed);
  } finally {
    indexes.close();
  }
}

// One log has many right indexes: Kafka's versions, restarts and `index.interval.bytes` all choose other entries. So
// each entry is compared with the batches, and an index is wrong only if a lookup in it could be.

interface Entry {
  offset: number;
  /** A position, or a timestamp. */
  value: number;
}

/** Checks one index against a segment's batches, which it must be given in order. */
class IndexCheck {
  /** An entry tells of a batch after the segment's last. */
  pointsBeyondEnd = false;
  readonly #file: FileWindow;
  readonly #format: IndexFormat;
  readonly #baseOffset: number;
  #fault: string | undefined;
  #at = 0;
  #entry: Entry | undefined;
  #previous: Entry | undefined;
  #maxTimestamp = NO_TIMESTAMP;

  constructor(file: FileWindow, format: IndexFormat, baseOffset: number) {
    this.#file = file;
    this.#format = format;
    this.#baseOffset = baseOffset;
    this.#read();
  }

  add(header: BatchHeader, position: number, firstOffset: number): void {
    for (let entry = this.#entry; entry && !this.#fault; entry = this.#entry) {
      if (this.#format === OFFSET_INDEX) {
        if (entry.value > position) break;
        // Older Kafkas name the last offset of all the batches that they appended at once.
        if (entry.value < position || entry.offset < firstOffset || (this.#previous?.offset ?? -1) >= firstOffset) {
          this.#fault = `offset ${entry.offset} is not at byte ${entry.value}`;
        }
      } else {
        if (entry.offset > header.lastOffset) break;
        if (entry.value !== header.maxTimestamp || entry.value < this.#maxTimestamp || entry.offset < firstOffset) {
          this.#fault = `time ${entry.value} is not first reached at offset ${entry.offset}`;
        } else if (entry.value <= (this.#previous?.value ?? -Infinity)) this.#fault = 'its times do not rise';
      }
      this.#previous = entry;
      this.#at += this.#format.entryBytes;
      this.#read();
    }
    this.#maxTimestamp = Math.max(this.#maxTimestamp, header.maxTimestamp);
  }

  /** What is wrong, if anything. An index that is not sealed may be padded, and may lack its closing entry. */
  finish(endOffset: number, isSealed: boolean): string | undefined {
    if (this.#fault) return this.#fault;
    const stray = this.#entry ?? (this.#previous && this.#previous.offset >= endOffset ? this.#previous : undefined);
    // An entry with the time of a batch that is there has only a wrong offset.
    const reached = this.#format === OFFSET_INDEX ? -1 : this.#maxTimestamp;
    this.pointsBeyondEnd = this.#entry !== undefined && this.#entry.offset >= endOffset && this.#entry.value > reached;
    if (stray) return `it has an entry for offset ${stray.offset}, which matches no batch`;
    const { sizeBytes } = this.#file;
    if (!this.#file.isZero(this.#at, sizeBytes)) return `its bytes from ${this.#at} on are no entries`;
    if (!isSealed) return undefined;
    // A first record stamped 0 has an entry of nothing but zeros.
    const isZeroEntry = this.#at === 0 && this.#maxTimestamp === 0 && sizeBytes === this.#format.entryBytes;
    if (isZeroEntry && this.#format !== OFFSET_INDEX) return undefined;
    if (this.#at < sizeBytes) return 'it is padded with zeros, which Kafka would take for entries';
    const lacksEnd = this.#format !== OFFSET_INDEX && this.#maxTimestamp > (this.#previous?.value ?? NO_TIMESTAMP);
    return lacksEnd ? `it lacks the segment's largest time, ${this.#maxTimestamp}, which retention goes by` : undefined;
  }

  #read(): void {
    const { entryBytes } = this.#format;
    const bytes = this.#file.view(this.#at, entryBytes);
    this.#entry = undefined;
    if (bytes.length < entryBytes) return;
    if (isAllZero(bytes)) {
      if (this.#at > 0 || isAllZero(this.#file.view(entryBytes, entryBytes))) return;
    }
    this.#entry =
      this.#format === OFFSET_INDEX
        ? { offset: this.#baseOffset + bytes.readInt32BE(0), value: bytes.readInt32BE(4) }
        : { offset: this.#baseOffset + bytes.readInt32BE(8), value: readInt64(bytes, 0) };
  }
}

const INDEX_WINDOW_BYTES = 64 * 1024;

/** Both indexes of a segment. Open them before the log, so that a running broker cannot put them ahead of it. */
class SegmentIndexes {
  readonly #check: Check;
  readonly #indexes: {
    format: IndexFormat;
    path: string;
    file?: FileWindow;
    check?: IndexCheck;
    fault?: string | undefined;
  }[];
  readonly #baseOffset: number;
  readonly #rebuilt: MemoryIndexer | undefined;
  #nextOffset: number;

  constructor(check: Check, { dir, indexIntervalBytes }: PartitionContext, baseOffset: number) {
    this.#check = check;
    this.#baseOffset = this.#nextOffset = baseOffset;
    this.#indexes = [OFFSET_INDEX, TIME_INDEX].map((format) => ({
      format,
      path: pathOf(dir, baseOffset, format.kind),
    }));
    this.#rebuilt = check.repair && new MemoryIndexer(baseOffset, indexIntervalBytes);
  }

  open(): void {
    const { disk } = this.#check;
    for (const index of this.#indexes.filter(({ path }) => disk.stat(path))) {
      index.file = new FileWindow(disk.open(index.path, 'read'), index.path, INDEX_WINDOW_BYTES);
      index.check = new IndexCheck(index.file, index.format, this.#baseOffset);
    }
  }

  add(header: BatchHeader, position: number): void {
    for (const { check } of this.#indexes) check?.add(header, position, this.#nextOffset);
    this.#rebuilt?.add(header, position);
    this.#nextOffset = header.lastOffset + 1;
  }

  /** Returns whether an index has entries for batches after the segment's last. */
  finish(isSealed: boolean): boolean {
    for (const index of this.#indexes) index.fault = index.check?.finish(this.#nextOffset, isSealed);
    return this.#indexes.some(({ check }) => check?.pointsBeyondEnd);
  }

  report(isFlushed: boolean): void {
    const rebuilt = this.#rebuilt?.finish();
    const [offsets] = this.#indexes;
    // A salvage leaves an empty index, which makes lookups slow though not wrong.
    if (offsets?.file?.sizeBytes === 0 && rebuilt?.offsetIndex.length) offsets.fault = 'it is empty';
    this.close();
    for (const { format, path, check, fault } of this.#indexes) {
      // Kafka makes an index on first use.
      const message = check ? fault : this.#nextOffset > this.#baseOffset && 'it is missing';
      if (!message) continue;
      const finding = { severity: check && isFlushed ? 'problem' : 'notice', kind: 'index', path, message } as const;
      wrongFile(this.#check, finding, () => (format === OFFSET_INDEX ? rebuilt?.offsetIndex : rebuilt?.timeIndex));
    }
  }

  close(): void {
    for (const index of this.#indexes) {
      index.file?.close();
      delete index.file;
    }
  }
}
