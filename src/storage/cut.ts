// A follower gives up what its leader lacks by closing its log, cutting the files and recovering them, so that producers,
// indexes and epochs are rebuilt by the code that does it after a crash. The recovery point is lowered first, and
// segments go from the last to the first, so a crash leaves a log that is only longer than it should be.
import { EPOCH_FILE } from '../log/epochs.ts';
import { parseFileName, pathOf, SEGMENT_KINDS } from '../log/file-names.ts';
import { Log } from '../log/log.ts';
import { loadJob } from '../log/recovery/load.ts';
import { cutSegment, setAsideSegments } from '../log/recovery/set-aside.ts';
import type { Segment } from '../log/segment.ts';
import { withFile, writeFile } from '../platform/files.ts';
import { inlineRunner, type JobRunner } from '../platform/jobs.ts';
import { whenReady } from '../platform/not-ready.ts';
import type { StoredLog } from './stored-log.ts';

/** Reading more than this is worth the start of a worker. */
const MAX_INLINE_BYTES = 16 << 20;

/** Where an emptied log begins, and what the records before that have left behind. */
export interface Heritage {
  readonly offset: number;
  readonly producerSnapshot?: Uint8Array | undefined;
}

/**
 * Removes every batch that reaches `offset`, to the set-aside folder if it `keepsBytes`. Nothing may be appended
 * meanwhile. Afterwards `stored.log` is a new one.
 */
export function truncateLog(stored: StoredLog, offset: number, { keepsBytes = false } = {}): Promise<void> {
  return alone(stored, async (log) => {
    const { segments, context, folder } = log;
    if (offset <= log.startOffset) return restart(stored, log, { offset }, keepsBytes);
    const index = segments.indexOf(offset);
    const segment = segments.all[index] as Segment;
    const sizeBytes = await whenReady(() => {
      try {
        const flaw = segment.flaws.find(({ to }) => to.nextOffset > offset);
        return flaw && flaw.from.nextOffset <= offset
          ? flaw.from.position
          : (segment.locate(offset)?.position ?? segment.sizeBytes);
      } catch (error) {
        throw segments.mend(error);
      }
    });
    await reopen(stored, log, { keptOffset: segment.baseOffset, startOffset: log.startOffset, sizeBytes }, async () => {
      await removeSegments(log, index + 1, keepsBytes);
      if (keepsBytes)
        for (const _ of cutSegment(context.disk, folder, segment.baseOffset, sizeBytes)) await context.clock.nextTurn();
      withFile(context.disk, segment.data.path, 'write', (file) => file.truncate(sizeBytes));
      await context.disk.syncAsync(pathOf(folder, segment.baseOffset, '.log'));
    });
  });
}

export function restartLog(stored: StoredLog, heritage: Heritage): Promise<void> {
  return alone(stored, (log) => restart(stored, log, heritage, false));
}

function restart(
  stored: StoredLog,
  log: Log,
  { offset, producerSnapshot }: Heritage,
  keepsBytes: boolean,
): Promise<void> {
  const { context, folder } = log;
  const { disk } = context;
  return reopen(stored, log, { keptOffset: 0, startOffset: offset, sizeBytes: 0 }, async () => {
    await removeSegments(log, 0, keepsBytes);
    for (const { name } of disk.list(folder)) {
      if (parseFileName(name)?.kind === '.snapshot') disk.remove(`${folder}/${name}`);
    }
    disk.remove(`${folder}/${EPOCH_FILE}`);
    await disk.syncAsync(folder);
    if (!producerSnapshot) return;
    writeFile(disk, pathOf(folder, offset, '.snapshot'), producerSnapshot);
    await disk.syncAsync(pathOf(folder, offset, '.snapshot'));
  });
}

/** Runs a task that changes a log's files, with no retention or cleaning beside it. */
export async function alone(stored: StoredLog, task: (log: Log) => Promise<void>): Promise<void> {
  const release = await stored.holdCleaning();
  try {
    const log = stored.expectLog();
    await stored.work('retention', () => task(log));
  } finally {
    release();
  }
}

async function removeSegments(
  { segments, context: { disk }, folder }: Log,
  fromIndex: number,
  keepsBytes: boolean,
): Promise<void> {
  for (const { baseOffset } of segments.all.slice(fromIndex).reverse()) {
    if (keepsBytes) setAsideSegments(disk, folder, [baseOffset]);
    for (const kind of SEGMENT_KINDS) await disk.removeAsync(pathOf(folder, baseOffset, kind));
    await disk.syncAsync(folder);
  }
}

interface Outcome {
  /** The files stay as they are below this. */
  keptOffset: number;
  startOffset: number;
  /** Of the segment that will be the last. */
  sizeBytes: number;
}

function reopen(stored: StoredLog, log: Log, outcome: Outcome, changeFiles: () => Promise<void>): Promise<void> {
  const { keptOffset, startOffset, sizeBytes } = outcome;
  const { segments, context, folder } = log;
  const how = { what: "it could not be cut back to its leader's", startOffset, isLong: sizeBytes > MAX_INLINE_BYTES };
  return replaceLog(stored, log, how, async () => {
    await log.abandon();
    log.flusher.lowerTo(keptOffset);
    await forgetCleaning(stored, keptOffset);
    segments.list.replace(segments.all.filter(({ baseOffset }) => baseOffset >= keptOffset));
    await context.disk.syncAsync(folder);
    await changeFiles();
  });
}

/** Closes a log, changes its segments from `changedOffset` on without moving its end, and opens it again. */
export function reloadClosed(
  stored: StoredLog,
  log: Log,
  changedOffset: number,
  changeFiles: () => Promise<void>,
): Promise<void> {
  const how = { what: 'its healed segments could not be put in place', startOffset: log.startOffset, isLong: true };
  return replaceLog(stored, log, how, async () => {
    await log.close();
    await forgetCleaning(stored, changedOffset);
    await changeFiles();
  });
}

async function forgetCleaning(stored: StoredLog, fromOffset: number): Promise<void> {
  if ((stored.cleanerState.firstDirtyOffset ?? 0) > fromOffset) {
    stored.cleanerState = { firstDirtyOffset: fromOffset, tombstonesDueAtMs: undefined };
  }
  await saveCheckpoints(stored);
}

async function saveCheckpoints({ directory }: StoredLog): Promise<void> {
  await Promise.all(directory.checkpoints.map((checkpoint) => checkpoint.save()));
}

async function replaceLog(
  stored: StoredLog,
  log: Log,
  { what, startOffset, isLong }: { what: string; startOffset: number; isLong: boolean },
  closeAndChange: () => Promise<void>,
): Promise<void> {
  const { context } = log;
  const onWorker: JobRunner = { run: (...job) => context.checks.run(() => context.workers.run(...job)) };
  try {
    await closeAndChange();
    stored.log = await reload(isLong ? onWorker : inlineRunner(context.disk, context.clock), log, startOffset);
    await saveCheckpoints(stored);
  } catch (error) {
    throw (stored.log ?? log).fail(what, error);
  }
}

async function reload(runner: JobRunner, old: Log, logStartOffset: number): Promise<Log> {
  const { context, folder } = old;
  const { recoveryPoint } = old.flusher;
  const { indexIntervalBytes } = old.config;
  const input = {
    folder,
    stoppedCleanly: false,
    recoveryPoint,
    logStartOffset,
    indexIntervalBytes,
    maxLeaderEpoch: old.epochs.latestEpoch,
  };
  const loaded = await runner.run(loadJob, input, { onReport: (message) => context.logger.warn(message) });
  await context.disk.syncAsync(folder);
  const log = new Log(context, folder, loaded, old.config);
  log.highWatermark = Math.max(log.startOffset, Math.min(old.highWatermark, log.endOffset));
  log.segments.wereCleaned = old.segments.wereCleaned;
  log.flusher.schedule();
  log.flusher.inBackground(log.flusher.flushClosed());
  return log;
}
