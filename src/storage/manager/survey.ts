import type { Disk } from '../../platform/disk/disk.ts';
import { isDiskFull } from '../../platform/disk/files.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { inlineRunner, type JobRunner } from '../../platform/threads/jobs.ts';
import { EPOCH_FILE } from '../format/epochs.ts';
import {
  dirNameOf,
  fatedDirName,
  MOVED_MARK,
  type PartitionName,
  parseDirName,
  parseFileName,
} from '../format/file-names.ts';
import { readTopicId, TOPIC_ID_FILE } from '../format/meta-properties.ts';
import { readOffsetMark } from '../format/offset-mark.ts';
import { Log } from '../log/log.ts';
import type { LogContext } from '../log/log-context.ts';
import { retireOrphanedSnapshots } from '../log/removal.ts';
import { type LoadedLog, loadJob } from '../recovery/load.ts';
import { METADATA_DIR } from './claim.ts';
import type { LogDirectory } from './log-directory.ts';
import { believedOffsets } from './saved-offsets.ts';
import type { LogSpec, StoredLog } from './stored-log.ts';

const KAFKAS_OWN_DIRS = new Set([METADATA_DIR, 'remote-log-index-cache']);

export interface FoundDir {
  directory: LogDirectory<StoredLog>;
  /** `blank` has no records and names no topic, so a log may be made in it. `unreadable` must be left alone. */
  state: 'log' | 'blank' | 'unreadable';
}

/** A copy that Kafka or Klamm has made to move a partition between directories. */
interface Future {
  directory: LogDirectory<StoredLog>;
  path: string;
  spec: LogSpec | undefined;
}

/** Finds the directory of each wanted log, and puts the other partition directories out of the way. */
export function surveyDirs(
  context: LogContext,
  directories: readonly LogDirectory<StoredLog>[],
  specs: readonly LogSpec[],
): Map<LogSpec, FoundDir> {
  const { disk, logger, trash } = context;
  const wanted = new Map(specs.map((spec) => [dirNameOf(spec), spec]));
  const found = new Map<LogSpec, FoundDir>();
  const futures: Future[] = [];
  for (const directory of directories) {
    for (const { name, isDirectory } of disk.list(directory.path)) {
      if (!isDirectory || KAFKAS_OWN_DIRS.has(name)) continue;
      const path = `${directory.path}/${name}`;
      const parsed = parseDirName(name);
      if (!parsed)
        logger.warn(`${path} is no partition's directory. Klamm leaves it alone, but Kafka would not start.`);
      else if (parsed.fate === 'delete') trash.removeAfter(0, [path]);
      else if (parsed.fate === 'future') futures.push({ directory, path, spec: wanted.get(dirNameOf(parsed)) });
      if (!parsed || parsed.fate) continue;

      const spec = wanted.get(name);
      const state = examine(context, directory, parsed, spec);
      if (!spec || !state) continue;
      const other = found.get(spec);
      if (other && other.state !== 'blank' && state !== 'blank') {
        const message = `${name} is in both ${other.directory.path} and ${directory.path}. Move one of them away.`;
        throw new KlammError('KLAMM_DUPLICATE_PARTITION', message);
      }
      if (!other || other.state === 'blank') found.set(spec, { directory, state });
    }
  }
  for (const future of futures) settleFuture(context, future, found);
  return found;
}

/**
 * Kafka names the new directory in the metadata only once the copy has caught up. Such a copy takes the place of an
 * original that is gone. While the original is there, it holds all that the copy does.
 */
function settleFuture(
  { disk, logger, random, trash }: LogContext,
  future: Future,
  found: Map<LogSpec, FoundDir>,
): void {
  const { directory, path, spec } = future;
  const isOwn = disk.stat(`${path}/${MOVED_MARK}`) !== undefined;
  const isFinished = isOwn || spec?.directoryId === directory.id;
  if (spec && !found.has(spec) && isFinished && readTopicId(disk, path) === spec.topicId) {
    disk.rename(path, `${directory.path}/${dirNameOf(spec)}`);
    disk.sync(directory.path);
    disk.remove(`${directory.path}/${dirNameOf(spec)}/${MOVED_MARK}`);
    found.set(spec, { directory, state: 'log' });
    logger.warn(`${path} is a finished copy, and its original is gone. It is served in its place.`);
  } else if (isOwn && spec && found.get(spec)?.state === 'log') {
    // The rename comes first, so that no crash leaves a part of the copy to be served.
    const doomed = `${directory.path}/${fatedDirName(spec, 'delete', random)}`;
    disk.rename(path, doomed);
    disk.sync(directory.path);
    trash.removeAfter(0, [doomed]);
  } else {
    logger.warn(`${path} is a copy that Kafka did not finish. It is left alone.`);
  }
}

/** Moves away what an earlier topic has left where a log is about to be created. Records are never written over. */
export function clearDir(context: LogContext, directory: LogDirectory<StoredLog>, spec: LogSpec): void {
  const path = `${directory.path}/${dirNameOf(spec)}`;
  if (!context.disk.stat(path)) return;
  // Where the file system ignores case, as on macOS and Windows, that may be another topic's directory.
  if (!context.disk.list(directory.path).some(({ name }) => name === dirNameOf(spec))) {
    const message = `${path} is taken by a topic whose name differs only in case. Delete ${spec.topic}, and choose another name.`;
    throw new KlammError('KLAMM_LOG_OFFLINE', message);
  }
  const state = examine(context, directory, spec, spec);
  if (state === undefined || (state !== 'unreadable' && hasNoRecords(context.disk, path))) return;
  throw new KlammError('KLAMM_LOG_OFFLINE', `${path} has appeared since the start. Restart to load it.`);
}

function hasNoRecords(disk: Disk, dir: string): boolean {
  return disk.list(dir).every(({ name }) => {
    const file = parseFileName(name);
    return !file || (file.offset === 0 && !disk.stat(`${dir}/${name}`)?.sizeBytes);
  });
}

/** Returns undefined for a directory that is not `spec`'s, after renaming it as a stray, as Kafka does. */
function examine(
  { disk, logger, random }: LogContext,
  directory: LogDirectory<StoredLog>,
  name: PartitionName,
  spec: LogSpec | undefined,
): FoundDir['state'] | undefined {
  const path = `${directory.path}/${dirNameOf(name)}`;
  try {
    const topicId = readTopicId(disk, path);
    if (spec && topicId === spec.topicId) return 'log';
    if (spec && topicId === undefined) {
      if (hasNoRecords(disk, path)) return 'blank';
      // The records are most likely this topic's, and an empty log in their place would give out their offsets again.
      throw new Error(
        `its ${TOPIC_ID_FILE} is missing or damaged. Stop the broker and run klamm verify --repair, or write "version: 0" and "topic_id: ${spec.topicId}" to that file, on two lines. If the records are another topic's, move the directory away.`,
      );
    }
    const stray = `${directory.path}/${fatedDirName(name, 'stray', random)}`;
    disk.rename(path, stray);
    const cause = topicId
      ? `No topic has its id, ${topicId}, with this partition on this broker`
      : 'Its partition.metadata is missing or damaged';
    logger.warn(`${path} is not served. ${cause}. Its files are kept in ${stray}.`);
    return undefined;
  } catch (error) {
    logger.error(`${path} is offline: ${messageOf(error)}`);
    return 'unreadable';
  }
}

/** Starting a worker takes about this long, so a shorter load is faster without one. */
const WORKERS_AFTER_MS = 100;
/** While this many logs load in that time, they are small and cached, and a worker would cost as much as it saves. */
const MIN_QUICK_LOADS = 32;
/** A shared sync also waits for other programs' writes, which is not worth it for fewer logs than this. */
const MIN_SYNC_SHARERS = 64;
/** The event loop looks at the paths of this many logs in one turn. */
const MAX_SYNC_SHARERS = 1000;

/** Loads on this thread, and on `threads - 1` workers too if it takes long. A log that fails stays offline. */
export async function loadLogs(context: LogContext, logs: Map<StoredLog, LogSpec>, threads: number): Promise<void> {
  const { disk, clock, workers } = context;
  const queue = logs.entries();
  const withRightEpochFile = new Set<Log>();
  let loadedLately = 0;
  const drain = async (runner: JobRunner): Promise<void> => {
    for (const [stored, spec] of queue) {
      const loaded = stored.directory.health.failure ? undefined : await loadOne(context, runner, stored, spec);
      if (loaded?.isEpochFileRight && stored.log) withRightEpochFile.add(stored.log);
      loadedLately++;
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
  const considerWorkers = (): void => {
    if (loadedLately >= MIN_QUICK_LOADS) timer = clock.after(WORKERS_AFTER_MS, considerWorkers);
    else for (let lane = 1; lane < Math.min(threads, logs.size); lane++) lanes.push(drain(onWorker));
    loadedLately = 0;
  };
  let timer = clock.after(WORKERS_AFTER_MS, considerWorkers);
  await drain(inline);
  timer.cancel();
  await Promise.all(lanes);
  const recovered = [...logs.keys()].flatMap(({ log, directory }) => (log && !directory.stoppedCleanly ? [log] : []));
  const synced = new Set<Log>();
  for (const directory of new Set([...logs.keys()].map((stored) => stored.directory))) {
    const own = directory.stoppedCleanly ? [] : [...directory.logs].flatMap(({ log }) => log ?? []);
    for (let at = 0; own.length >= MIN_SYNC_SHARERS && at < own.length; at += MAX_SYNC_SHARERS) {
      const sharers = own.slice(at, at + MAX_SYNC_SHARERS);
      if (await syncTogether(disk, sharers, withRightEpochFile)) for (const log of sharers) synced.add(log);
    }
  }
  await Promise.all(recovered.flatMap((log) => (synced.has(log) ? [] : context.flushes.run(() => syncDir(log)))));
  // The records that a kill has left unsynced are committed only once they are synced. A failure is logged already.
  await Promise.allSettled(recovered.map((log) => log.flusher.whenStored()));
}

/**
 * Syncs what a kill may have left in the page cache with one call, where each log would make up to seven, and resolves
 * to whether it could. No log is being written to yet.
 */
async function syncTogether(disk: Disk, logs: readonly Log[], withRightEpochFile: ReadonlySet<Log>): Promise<boolean> {
  const sharers = logs.map((log) => {
    const epochFiles = withRightEpochFile.has(log) ? [`${log.dir}/${EPOCH_FILE}`] : [];
    return { log, paths: [`${log.dir}/${TOPIC_ID_FILE}`, log.dir, ...epochFiles, ...log.flusher.unsyncedPaths] };
  });
  if (!(await disk.syncPaths?.(sharers.flatMap(({ paths }) => paths)))) return false;
  for (const { log, paths } of sharers) {
    log.flusher.noteSynced(paths);
    // The file needed only its sync, so there is nothing to write.
    if (withRightEpochFile.has(log)) await log.saveEpochs(log.logEndOffset, async () => {});
  }
  return true;
}

/** After a kill, a new segment, a deletion or the directory's own id may be in the page cache alone. */
async function syncDir(log: Log): Promise<void> {
  try {
    for (const path of [`${log.dir}/${TOPIC_ID_FILE}`, log.dir]) await log.context.disk.syncAsync(path);
  } catch (error) {
    log.failSync(error);
  }
}

async function loadOne(
  context: LogContext,
  runner: JobRunner,
  stored: StoredLog,
  spec: LogSpec,
): Promise<LoadedLog | undefined> {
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
      defersIndexes: directory.logs.size >= MIN_SYNC_SHARERS,
      isDense: wasMade && !isReplicated && !config.compacts && !wasCleaned,
      // A single node may have been given records from a cluster, whose epochs were higher.
      maxLeaderEpoch: isReplicated ? spec.leaderEpoch : Infinity,
    };
    const loaded = await runner.run(loadJob, input, { onReport });
    const log = new Log(context, dir, loaded, config);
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
    return loaded;
  } catch (error) {
    context.logger.error(`${dir} is offline until the next start, since it did not load: ${messageOf(error)}`);
    return undefined;
  }
}
