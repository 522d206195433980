import { isDiskFull } from '../../platform/disk/files.ts';
import { messageOf } from '../../platform/errors.ts';
import { inlineRunner, type JobRunner } from '../../platform/threads/jobs.ts';
import { dirNameOf } from '../format/dir-names.ts';
import { TOPIC_ID_FILE } from '../format/meta-properties.ts';
import { readOffsetMark } from '../format/offset-mark.ts';
import { Log } from '../log/log.ts';
import type { LogContext } from '../log/log-context.ts';
import { retireOrphanedSnapshots } from '../log/removal.ts';
import { loadJob } from '../recovery/load.ts';
import { believedCleanedOffset, believedOffset, believedStart } from './saved-offsets.ts';
import type { LogSpec, StoredLog } from './stored-log.ts';

/** Starting a worker takes about this long, so a load that is over sooner is better off without. */
const WORKERS_AFTER_MS = 100;

/** Loads on this thread, and on `threads - 1` workers too if it takes long. A log that fails stays offline. */
export async function loadLogs(context: LogContext, logs: Map<StoredLog, LogSpec>, threads: number): Promise<void> {
  const { disk, clock, workers } = context;
  const queue = logs.entries();
  const drain = async (runner: JobRunner): Promise<void> => {
    for (const [stored, spec] of queue) {
      if (!stored.directory.health.failure) await loadOne(context, runner, stored, spec);
      await clock.nextTurn();
    }
  };
  const inline = inlineRunner(disk, clock);
  // Only this thread can draw on a directory's reserve.
  const onWorker: JobRunner = {
    run: (...job) =>
      workers.run(...job).catch((error) => (isDiskFull(error) ? inline.run(...job) : Promise.reject(error))),
  };
  const lanes: Promise<void>[] = [];
  const timer = clock.after(WORKERS_AFTER_MS, () => {
    for (let lane = 1; lane < Math.min(threads, logs.size); lane++) lanes.push(drain(onWorker));
  });
  await drain(inline);
  timer.cancel();
  await Promise.all(lanes);
  const recovered = [...logs.keys()].flatMap(({ log, directory }) => (log && !directory.stoppedCleanly ? [log] : []));
  await Promise.all(recovered.map((log) => context.flushes.run(() => syncDir(log))));
}

/** After a kill, a new segment, a deletion or the directory's own id may be in the page cache alone. */
async function syncDir(log: Log): Promise<void> {
  try {
    for (const path of [`${log.dir}/${TOPIC_ID_FILE}`, log.dir]) await log.context.disk.syncAsync(path);
  } catch (error) {
    log.failSync(error);
  }
}

async function loadOne(context: LogContext, runner: JobRunner, stored: StoredLog, spec: LogSpec): Promise<void> {
  const { config, isReplicated = false } = spec;
  const { directory } = stored;
  const dir = `${directory.path}/${dirNameOf(stored)}`;
  const input = {
    dir,
    stoppedCleanly: directory.stoppedCleanly,
    recoveryPoint: directory.recoveryPoints.savedOffsetOf(stored) ?? 0,
    highWatermark: directory.highWatermarks.savedOffsetOf(stored) ?? 0,
    indexIntervalBytes: config.indexIntervalBytes,
    wasMade: directory.recoveryPoints.savedOffsetOf(stored) !== undefined,
    isReplicated,
    // A single node may have been given records from a cluster, whose epochs were higher.
    maxLeaderEpoch: isReplicated ? spec.leaderEpoch : Infinity,
  };
  try {
    const mark = readOffsetMark(context.disk, dir);
    const savedStart = directory.startOffsets.rowOf(stored);
    const logStartOffset = believedStart(savedStart, mark);
    const onReport = (message: string): void => context.logger.warn(message);
    if ((savedStart.offset ?? 0) > logStartOffset) {
      onReport(`${dir}: the checkpoint lacks its checksum, so its start of ${savedStart.offset} is ignored.`);
    }
    const cleanedOffset = believedCleanedOffset(directory.cleanerOffsets.rowOf(stored), mark) ?? Infinity;
    // A log that the checkpoint does not list may have been imported, with any history.
    const isDense = input.wasMade && !isReplicated && !config.compacts && cleanedOffset === Infinity;
    const loaded = await runner.run(loadJob, { ...input, logStartOffset, isDense }, { onReport });
    const log = new Log(context, dir, loaded, config);
    const highWatermark = believedOffset(directory.highWatermarks.rowOf(stored), mark);
    log.maybeIncrementHighWatermark(Math.min(highWatermark ?? 0, log.logEndOffset));
    stored.hasLostHighWatermark = highWatermark === undefined && directory.highWatermarks.mayMention(stored);
    stored.hasExactHighWatermark = directory.stoppedCleanly && highWatermark !== undefined && mark?.hasLed === true;
    stored.purgedOffset = mark?.purgedOffset ?? 0;
    stored.savedMark = mark;
    log.segments.wereCleaned = cleanedOffset !== Infinity;
    // If recovery has shortened the log, new records will take offsets that the checkpoint calls clean.
    const allDirty = log.segments.wereCleaned ? 0 : undefined;
    const firstDirtyOffset = cleanedOffset <= log.segments.active.baseOffset ? cleanedOffset : allDirty;
    stored.cleanerState = { firstDirtyOffset, tombstonesDueAtMs: undefined };
    retireOrphanedSnapshots(log);
    log.flusher.schedule();
    if (log.segments.active.baseOffset > loaded.recoveryPoint) log.flusher.inBackground(log.flusher.flushClosed());
    stored.log = log;
  } catch (error) {
    context.logger.error(`${dir} is offline until the next start, since it did not load: ${messageOf(error)}`);
  }
}
