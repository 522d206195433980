// `klamm-last-run`, in each log directory of a cluster's broker, is a line of JSON that names the run in which the
// directory was last used. etcd knows the latest run, so a directory restored from a copy shows. Kafka ignores the
// file.

import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { parseDirName } from '../format/file-names.ts';
import { readTopicId } from '../format/meta-properties.ts';
import { markEndUnknownNow, readUnknownEnd } from '../format/unknown-end.ts';
import type { ClaimedDirectory } from './log-directory.ts';
import { readProgress } from './membership.ts';

const LAST_RUN_FILE = 'klamm-last-run';

export const OLD_COPY_CAUSE = "its log directory is a copy from before the broker's last run ended";

interface RunNote {
  readonly brokerEpoch: number;
  /** This is written before the broker tells the cluster that it is stopping. */
  readonly isStopping: boolean;
}

/** What the cluster knows of a broker's latest run. */
interface Registration {
  readonly epoch: number;
  readonly endpoints: readonly unknown[];
  readonly logDirs: readonly Uuid[];
  readonly inControlledShutdown: boolean;
}

function readNote(disk: Disk, path: string): (RunNote & { failedPaths: string[] }) | undefined {
  try {
    const note = JSON.parse(readFile(disk, `${path}/${LAST_RUN_FILE}`)?.toString() ?? '');
    return Number.isSafeInteger(note.brokerEpoch) && Array.isArray(note.failedPaths) ? note : undefined;
  } catch {
    return undefined;
  }
}

/** Returns whether any directory took the note. The others name each that did not, or it would pass for an old copy. */
export async function noteRun(disk: Disk, directories: readonly ClaimedDirectory[], note: RunNote): Promise<boolean> {
  const failedPaths = directories.filter(({ failure }) => failure).map(({ path }) => path);
  for (const { path } of directories) {
    if (failedPaths.includes(path)) continue;
    try {
      await replaceFile(disk, `${path}/${LAST_RUN_FILE}`, `${JSON.stringify({ ...note, failedPaths })}\n`);
    } catch (failure) {
      await disk.removeAsync(`${path}/${LAST_RUN_FILE}`).catch(() => {});
      const marked = directories.map((each) => (each.path === path ? { ...each, failure } : each));
      return noteRun(disk, marked, note);
    }
  }
  return failedPaths.length < directories.length;
}

/** Returns the highest broker epoch that any of the directories has seen, or -1. */
export function lastEpochIn(disk: Disk, directories: readonly ClaimedDirectory[]): number {
  return Math.max(...directories.map(({ path }) => readNote(disk, path)?.brokerEpoch ?? -1));
}

/** The paths of the directories that lack some of the broker's latest run. */
export function findOldCopies(
  disk: Disk,
  directories: readonly ClaimedDirectory[],
  latest: Registration | undefined,
): string[] {
  // A broker has endpoints once it serves, which is after it has noted its run.
  if (!latest?.endpoints.length) return [];
  // An older release notes neither its runs nor the id of the last change that it read.
  if (!directories.some(({ path, failure }) => !failure && readProgress(disk, path).lastId)) return [];
  const notes = directories.map(({ path }) => readNote(disk, path));
  const excused = notes.flatMap((note) => (note?.brokerEpoch === latest.epoch ? note.failedPaths : []));
  return directories.flatMap(({ path, id, failure }, index) => {
    const note = notes[index];
    if (!note || failure || excused.includes(path) || !latest.logDirs.includes(id)) return [];
    const missesStop = note.brokerEpoch === latest.epoch && latest.inControlledShutdown && !note.isStopping;
    return note.brokerEpoch < latest.epoch || missesStop ? path : [];
  });
}

/** Marks each log's end as unknown, since it may have gone further. With another replica in sync, that costs little. */
export function markOldCopy(disk: Disk, path: string): void {
  for (const { name, isDirectory } of disk.list(path)) {
    const [dir, parsed] = [`${path}/${name}`, parseDirName(name)];
    if (!isDirectory || !parsed || parsed.fate || !readTopicId(disk, dir) || readUnknownEnd(disk, dir)) continue;
    markEndUnknownNow(disk, dir, { cause: OLD_COPY_CAUSE, reachedOffset: 0 });
  }
}
