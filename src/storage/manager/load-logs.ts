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
import { believedOffsets } from './saved-offsets.ts';
import type { LogSpec, StoredLog } from './stored-log.ts';

/** Starting a worker takes about this long, so a shorter load is faster without one. */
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
  // The records that a kill has left unsynced are committed only once they are synced. A failure is in the log already.
  await Promise.allSettled(recovered.map((log) => log.flusher.whenStored()));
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
  const onReport = (message: string): void => context.logger.warn(message);
  try {
    const mark = readOffsetMark(context.disk, dir);
    const saved = believedOffsets(directory, stored, mark);
    const { recoveryPoint, highWatermark, cleanedOffset, ignoredStartOffset } = saved;
    if (ignoredStartOffset !== undefined) {
      onReport(`${dir}: the checkpoint lacks its checksum, so its start of ${ignoredStartOffset} is ignored.`);
    }
    const [wasMade, wasCleaned] = [recoveryPoint !== undefined, cleanedOffset !== undefined];
    const input = {
      dir,
      stoppedCleanly: directory.stoppedCleanly,
      recoveryPoint: recoveryPoint ?? 0,
      logStartOffset: saved.logStartOffset,
      highWatermark: saved.claimedHighWatermark,
      indexIntervalBytes: config.indexIntervalBytes,
      wasMade,
      isReplicated,
      isDense: wasMade && !isReplicated && !config.compacts && !wasCleaned,
      // A single node may have been given records from a cluster, whose epochs were higher.
      maxLeaderEpoch: isReplicated ? spec.leaderEpoch : Infinity,
    };
    const log = new Log(context, dir, await runner.run(loadJob, input, { onReport }), config);
    log.maybeIncrementHighWatermark(Math.min(highWatermark ?? 0, log.logEndOffset));
    log.segments.wereCleaned = wasCleaned;
    stored.hasLostHighWatermark = saved.hasLostHighWatermark;
    stored.hasExactHighWatermark = directory.stoppedCleanly && highWatermark !== undefined && mark?.hasLed === true;
    stored.purgedOffset = mark?.purgedOffset ?? 0;
    stored.savedMark = mark;
    // If recovery has shortened the log, new records will take offsets that the checkpoint calls clean.
    const firstDirtyOffset = (cleanedOffset ?? 0) > log.segments.active.baseOffset ? 0 : cleanedOffset;
    stored.cleanerState = { firstDirtyOffset, tombstonesDueAtMs: undefined };
    retireOrphanedSnapshots(log);
    log.flusher.schedule();
    if (log.segments.active.baseOffset > log.recoveryPoint) log.flusher.inBackground(log.flusher.flushClosed());
    stored.log = log;
  } catch (error) {
    context.logger.error(`${dir} is offline until the next start, since it did not load: ${messageOf(error)}`);
  }
}
