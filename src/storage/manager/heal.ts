// A damaged segment is written anew as `BASE.log.tmp`: its good bytes, with another copy's batches in the place of
// what it lacks. That file is synced and renamed over the old one, so a crash leaves either. The snapshots after it
// go first, since they may have been made without those batches, and loading the log again rebuilds all that is
// derived.

import type { File } from '../../platform/disk/disk.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { EPOCH_FILE } from '../format/epochs.ts';
import { pathOf } from '../format/file-names.ts';
import { listedAsItIs, type OffsetSpan } from '../format/segment-list.ts';
import type { Log } from '../log/log.ts';
import type { Segment } from '../log/segment.ts';
import type { Boundary } from '../scan/bounds.ts';
import { listPartition } from '../scan/partition-files.ts';
import type { StoredLog } from './stored-log.ts';
import { reloadClosed, runExclusively } from './truncate.ts';

const COPY_BYTES = 1 << 20;

/** A range of a segment whose bytes are not the records that should be there. */
interface MissingRange {
  readonly from: Boundary;
  readonly to: Boundary;
  /** This is set if a repair has filled the range with empty batches. */
  readonly hole?: OffsetSpan;
}

/** Checked, whole batches of a span from its start on, and where they end. */
export interface Piece {
  readonly bytes: Buffer;
  readonly nextOffset: number;
}

/** Resolves to undefined if no other copy has the span's start. */
type FetchSpan = (span: OffsetSpan) => Promise<Piece | undefined>;

interface Rewritten {
  readonly segment: Segment;
  readonly healed: MissingRange[];
  readonly left: MissingRange[];
}

export function hasMissingRanges(log: Log): boolean {
  return log.segments.corrupt.length > 0 || holesOf(log).length > 0;
}

function holesOf(log: Log): OffsetSpan[] {
  return log.segments.list.holes.filter(
    ({ endOffset }) => endOffset > log.localLogStartOffset && endOffset <= log.logEndOffset,
  );
}

/** Returns the missing ranges by segment, in order. May throw NotReady. */
function missingRangesOf(log: Log): Map<Segment, MissingRange[]> {
  const { segments } = log;
  const missing = new Map<Segment, MissingRange[]>(
    segments.corrupt.map((segment) => [segment, [...segment.corruptRanges]]),
  );
  for (const hole of holesOf(log)) {
    const segment = segments.at(hole.baseOffset);
    // A hole cannot be placed in a segment with corrupt ranges, so it waits until those are healed.
    if (segment.corruptRanges.length > 0) continue;
    if (segment === segments.active) log.roll('bad-index');
    const boundaryAt = (nextOffset: number): Boundary => {
      return { position: segment.locate(nextOffset)?.position ?? segment.sizeBytes, nextOffset };
    };
    const range = { from: boundaryAt(hole.baseOffset), to: boundaryAt(hole.endOffset), hole };
    missing.set(segment, [...(missing.get(segment) ?? []), range]);
  }
  return new Map([...missing].sort(([a], [b]) => a.baseOffset - b.baseOffset));
}

/**
 * Fetches what the log lacks, and returns the offsets that it has got back. If there are any, `stored.log` is a new
 * one. `withoutRole` runs the step for which the log is closed.
 */
export async function healLog(
  stored: StoredLog,
  fetchSpan: FetchSpan,
  withoutRole: (step: () => Promise<void>) => Promise<void>,
): Promise<OffsetSpan[]> {
  const rewritten: Rewritten[] = [];
  await runExclusively(stored, async (log) => {
    const missing = await whenReady(() => missingRangesOf(log));
    try {
      for (const [segment, own] of missing) {
        const outcome = await rewrite(log, segment, own, fetchSpan);
        if (outcome.healed.length > 0) rewritten.push(outcome);
      }
      log.expectUsable();
      if (rewritten.length > 0) await withoutRole(() => putInPlace(stored, log, rewritten));
    } finally {
      for (const segment of missing.keys()) await log.context.disk.removeAsync(stagedPathOf(segment));
    }
  });
  const spanOf = ({ from, to }: MissingRange): OffsetSpan => ({
    baseOffset: from.nextOffset,
    endOffset: to.nextOffset,
  });
  return rewritten.flatMap(({ healed }) => healed.map(spanOf));
}

function stagedPathOf({ data }: Segment): string {
  return `${data.path}.tmp`;
}

async function rewrite(log: Log, segment: Segment, missing: MissingRange[], fetchSpan: FetchSpan): Promise<Rewritten> {
  const { disk } = log.context;
  const outcome: Rewritten = { segment, healed: [], left: [] };
  const source = disk.open(segment.data.path, 'read');
  let target: File | undefined;
  let [read, written] = [0, 0];
  const chunk = Buffer.allocUnsafeSlow(COPY_BYTES);
  const copyUpTo = async (position: number): Promise<File> => {
    target ??= disk.open(stagedPathOf(segment), 'replace');
    for (let count = 1; read < position && count > 0; [read, written] = [read + count, written + count]) {
      log.expectUsable();
      count = await source.readAsync(chunk.subarray(0, Math.min(COPY_BYTES, position - read)), read);
      target.write([chunk.subarray(0, count)], written);
    }
    return target;
  };
  try {
    for (const range of missing) {
      const endOffset = range.to.nextOffset;
      let [baseOffset, addedBytes] = [Math.max(range.from.nextOffset, log.localLogStartOffset), 0];
      while (baseOffset < endOffset) {
        const piece = await fetchSpan({ baseOffset, endOffset });
        if (!piece) break;
        // Nothing is copied until a piece has come, since most tries at a lost range find nothing.
        (await copyUpTo(range.from.position)).write([piece.bytes], written + addedBytes);
        [baseOffset, addedBytes] = [piece.nextOffset, addedBytes + piece.bytes.length];
      }
      if (baseOffset < endOffset) {
        outcome.left.push(range);
        continue;
      }
      await copyUpTo(range.from.position);
      [read, written] = [range.to.position, written + addedBytes];
      outcome.healed.push(range);
    }
    if (outcome.healed.length === 0) return outcome;
    const whole = await copyUpTo(Infinity);
    whole.truncate(written);
    await whole.syncAsync();
    return outcome;
  } finally {
    source.close();
    target?.close();
  }
}

async function putInPlace(stored: StoredLog, log: Log, rewritten: readonly Rewritten[]): Promise<void> {
  const { context, dir, segments } = log;
  const { disk } = context;
  const firstOffset = (rewritten[0] as Rewritten).segment.baseOffset;
  await reloadClosed(stored, log, firstOffset, async () => {
    for (const offset of listPartition(disk, dir)['.snapshot']) {
      if (offset > firstOffset) disk.remove(pathOf(dir, offset, '.snapshot'));
    }
    for (const { segment, healed, left } of rewritten) {
      const { baseOffset, data } = segment;
      // The epochs may have been derived from the batches that stood in a hole.
      if (healed.some(({ hole }) => hole)) disk.remove(`${dir}/${EPOCH_FILE}`);
      for (const kind of ['.index', '.timeindex'] as const) disk.remove(pathOf(dir, baseOffset, kind));
      await disk.syncAsync(dir);
      // Retention and the cleaner go by the file's time where records have none.
      disk.setModified(stagedPathOf(segment), disk.stat(data.path)?.modifiedMs ?? context.clock.wallMs());
      // While the old file is open, the rename need not free its blocks on this thread.
      const old = disk.open(data.path, 'read');
      try {
        disk.rename(stagedPathOf(segment), data.path);
      } finally {
        await old.closeAsync();
      }
      await disk.syncAsync(dir);
      const { endOffset } = segments.spanOf(segment);
      const entry = listedAsItIs(disk, dir, { baseOffset, endOffset });
      const isShort = segment.trust.isShort && left.at(-1)?.to.nextOffset === endOffset;
      const modifiedMs = left.some(({ hole }) => !hole) ? 0 : entry.modifiedMs;
      segments.list.holes = segments.list.holes.filter((hole) => !healed.some((range) => range.hole === hole));
      segments.list.replace([], { ...entry, sizeBytes: entry.sizeBytes + Number(isShort), modifiedMs });
    }
  });
}
