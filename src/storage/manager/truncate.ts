// A follower truncates its log by closing it, shortening the files and recovering them, so that producers, indexes and
// epochs are rebuilt by the code that does it after a crash. The recovery point is lowered first, and segments go from
// the last to the first, so a crash leaves a log that is only longer than it should be.

import { ifThereIsRoom, isDiskFull, withFile, writeFile } from '../../platform/disk/files.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { inlineRunner, type JobRunner } from '../../platform/threads/jobs.ts';
import { EPOCH_FILE } from '../format/epochs.ts';
import { pathOf, SEGMENT_KINDS } from '../format/file-names.ts';
import { listedAsBegun } from '../format/segment-list.ts';
import { Log } from '../log/log.ts';
import type { Segment } from '../log/segment.ts';
import { loadJob } from '../recovery/load.ts';
import { setAsideSegments, truncateSegment } from '../recovery/set-aside.ts';
import { listPartition } from '../scan/partition-files.ts';
import type { StoredLog } from './stored-log.ts';

/** Reading more than this is worth the start of a worker. */
const MAX_INLINE_BYTES = 16 << 20;

/** Where an emptied log begins, and what the records before that have left behind. */
export interface AuxiliaryState {
  readonly offset: number;
  readonly producerSnapshot?: Uint8Array | undefined;
}

/**
 * Removes every batch that reaches `offset`, to the set-aside directory if it `keepsBytes`. Nothing may be appended
 * meanwhile. Afterwards `stored.log` is a new one. If there is no room to keep the bytes, this rejects and the log stays
 * in service, so that retention goes on and a later try can succeed.
 */
export function truncateLog(stored: StoredLog, offset: number, { keepsBytes = false } = {}): Promise<void> {
  return runExclusively(stored, async (log) => {
    const { segments, context, dir } = log;
    if (offset <= log.localLogStartOffset) return restart(stored, log, { offset }, keepsBytes);
    const index = segments.indexOf(offset);
    const segment = segments.all[index] as Segment;
    const sizeBytes = await whenReady(() => {
      const corruptRange = segment.corruptRanges.find(({ to }) => to.nextOffset > offset);
      return corruptRange && corruptRange.from.nextOffset <= offset
        ? corruptRange.from.position
        : (segment.locate(offset)?.position ?? segment.sizeBytes);
    });
    const { baseOffset, data } = segment;
    const next = { startOffset: log.localLogStartOffset, sizeBytes, keepsFirst: index === 0 };
    const noRoom = `There is no room to set aside its records from offset ${offset}, which its leader lacks.`;
    if (keepsBytes && context.disk.space(dir).usableBytes < segment.sizeBytes - sizeBytes) throw new Error(noRoom);
    let hasRoom = true;
    await truncateFiles(stored, log, baseOffset, next, async () => {
      await removeSegments(log, index + 1, keepsBytes);
      try {
        for (const _ of keepsBytes ? truncateSegment(context.disk, dir, baseOffset, sizeBytes) : []) {
          await context.clock.nextTurn();
        }
      } catch (error) {
        if (!isDiskFull(error)) throw error;
        hasRoom = false;
        return;
      }
      withFile(context.disk, data.path, 'write', (file) => file.truncate(sizeBytes));
      await context.disk.syncAsync(data.path);
    });
    if (!hasRoom) throw new Error(noRoom);
  });
}

export function restartLog(stored: StoredLog, auxiliaryState: AuxiliaryState): Promise<void> {
  return runExclusively(stored, (log) => restart(stored, log, auxiliaryState, false));
}

async function restart(
  stored: StoredLog,
  log: Log,
  { offset, producerSnapshot }: AuxiliaryState,
  keepsBytes: boolean,
): Promise<void> {
  const { context, dir } = log;
  const { disk } = context;
  const next = { startOffset: offset, sizeBytes: 0 };
  await truncateFiles(stored, log, 0, next, async () => {
    await removeSegments(log, 0, keepsBytes);
    for (const each of listPartition(disk, dir)['.snapshot']) disk.remove(pathOf(dir, each, '.snapshot'));
    disk.remove(`${dir}/${EPOCH_FILE}`);
    await disk.syncAsync(dir);
    if (!producerSnapshot) return;
    const path = pathOf(dir, offset, '.snapshot');
    if (ifThereIsRoom(() => writeFile(disk, path, producerSnapshot))) return disk.syncAsync(path);
    // The log must not go on without its producers. It stays in service at its old end, from where it can try again.
    disk.remove(path);
    next.startOffset = log.logEndOffset;
  });
  if (next.startOffset !== offset) throw new Error(`There is no room for its producers as of offset ${offset}.`);
}

/** Runs a task that changes a log's files, with no retention or cleaning beside it. */
export async function runExclusively(stored: StoredLog, task: (log: Log) => Promise<void>): Promise<void> {
  const release = await stored.holdCleaning();
  try {
    const log = stored.expectLog();
    await stored.work('retention', () => task(log));
  } finally {
    release();
  }
}

async function removeSegments(
  { segments, context: { disk }, dir }: Log,
  fromIndex: number,
  keepsBytes: boolean,
): Promise<void> {
  for (const { baseOffset } of segments.all.slice(fromIndex).reverse()) {
    if (keepsBytes) setAsideSegments(disk, dir, [baseOffset]);
    for (const kind of SEGMENT_KINDS) await disk.removeAsync(pathOf(dir, baseOffset, kind));
    await disk.syncAsync(dir);
  }
}

/** What the log will be like when it is opened again. */
interface Reopening {
  startOffset: number;
  /** Recovery will read about this much. */
  sizeBytes: number;
  /** The first segment is the one that is shortened. It stays listed, or its loss would pass for retention. */
  keepsFirst?: boolean;
}

/** The files stay as they are below `keptOffset`. */
function truncateFiles(
  stored: StoredLog,
  log: Log,
  keptOffset: number,
  next: Reopening,
  change: () => Promise<void>,
): Promise<void> {
  const { segments, context, dir } = log;
  return replaceLog(stored, log, next, "it could not be truncated to match its leader's", async () => {
    await log.abandon();
    log.lowerRecoveryPoint(keptOffset);
    await forgetCleaning(stored, keptOffset);
    const leaving = segments.all.filter(({ baseOffset }) => baseOffset >= keptOffset);
    context.files.markTruncated(leaving.map(({ data }) => data));
    segments.list.replace(leaving, ...(next.keepsFirst ? [listedAsBegun(keptOffset)] : []));
    await context.disk.syncAsync(dir);
    await change();
  });
}

/** Closes a log, changes its segments from `changedOffset` on without moving its end, and opens it again. */
export function reloadClosed(
  stored: StoredLog,
  log: Log,
  changedOffset: number,
  change: () => Promise<void>,
): Promise<void> {
  const next = { startOffset: log.localLogStartOffset, sizeBytes: Infinity };
  return replaceLog(stored, log, next, 'its healed segments could not be put in place', async () => {
    await log.close();
    await forgetCleaning(stored, changedOffset);
    await change();
  });
}

/** Closes a log, and opens it again in the directory that `move` has put its files in. */
export function reloadElsewhere(stored: StoredLog, log: Log, move: () => Promise<string>): Promise<void> {
  const next = { startOffset: log.localLogStartOffset, sizeBytes: 0 };
  return replaceLog(stored, log, next, 'it could not be moved to another log directory', async () => {
    await log.close();
    return move();
  });
}

async function forgetCleaning(stored: StoredLog, fromOffset: number): Promise<void> {
  if ((stored.cleanerState.firstDirtyOffset ?? 0) > fromOffset) {
    stored.cleanerState = { firstDirtyOffset: fromOffset, tombstonesDueAtMs: undefined };
  }
  await stored.erasing?.lowerMarks(fromOffset);
  await stored.directory.expectCheckpointsSaved();
}

async function replaceLog(
  stored: StoredLog,
  old: Log,
  next: Reopening,
  fault: string,
  closeAndChange: () => Promise<string | undefined> | Promise<void>,
): Promise<void> {
  const { context } = old;
  const onWorker: JobRunner = { run: (...job) => context.checks.run(() => context.workers.run(...job)) };
  const runner = next.sizeBytes > MAX_INLINE_BYTES ? onWorker : inlineRunner(context.disk, context.clock);
  try {
    const dir = (await closeAndChange()) ?? old.dir;
    const input = {
      dir,
      stoppedCleanly: false,
      recoveryPoint: old.recoveryPoint,
      logStartOffset: next.startOffset,
      indexIntervalBytes: old.config.indexIntervalBytes,
      maxLeaderEpoch: old.epochs.latestEpoch,
    };
    const loaded = await runner.run(loadJob, input, { onReport: (message) => context.logger.warn(message) });
    await context.disk.syncAsync(dir);
    const log = new Log(context, dir, loaded, old.config);
    log.maybeIncrementHighWatermark(Math.min(old.highWatermark, log.logEndOffset));
    log.segments.wereCleaned = old.segments.wereCleaned;
    // The file of ages no longer counts, and the files' times are those of this change.
    log.ages?.copyArrivals(old.ages?.arrivals.from(0) ?? []);
    log.flusher.schedule();
    log.flusher.inBackground(log.flusher.flushClosed());
    stored.log = log;
    stored.erasing?.noteReopened();
    await stored.directory.expectCheckpointsSaved();
  } catch (error) {
    throw (stored.log ?? old).fail(fault, error);
  }
}
