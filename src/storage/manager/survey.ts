import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { dirNameOf, fatedDirName, type PartitionName, parseDirName } from '../format/dir-names.ts';
import { parseFileName } from '../format/file-names.ts';
import { readTopicId, TOPIC_ID_FILE } from '../format/meta-properties.ts';
import type { LogContext } from '../log/log-context.ts';
import { METADATA_DIR } from './claim.ts';
import type { LogDirectory } from './log-directory.ts';
import type { LogSpec, StoredLog } from './stored-log.ts';

const KAFKAS_OWN_DIRS = new Set([METADATA_DIR, 'remote-log-index-cache']);

export interface FoundDir {
  directory: LogDirectory<StoredLog>;
  /** `blank` has no records and names no topic, so a log may be made in it. `unreadable` must be left alone. */
  state: 'log' | 'blank' | 'unreadable';
}

/** A copy that Kafka made to move a partition between directories. */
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
function settleFuture({ disk, logger }: LogContext, future: Future, found: Map<LogSpec, FoundDir>): void {
  const { directory, path, spec } = future;
  if (spec && !found.has(spec) && spec.directoryId === directory.id && readTopicId(disk, path) === spec.topicId) {
    disk.rename(path, `${directory.path}/${dirNameOf(spec)}`);
    disk.sync(directory.path);
    found.set(spec, { directory, state: 'log' });
    logger.warn(`${path} is a copy that Kafka had finished, and its original is gone. It is served in its place.`);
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
