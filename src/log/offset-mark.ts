// Kafka's checkpoints have no checksum, so each partition's folder has an empty file whose name repeats what matters:
//
//   klamm-start-S[-cleaned-C][-purged-P][-led]
//
// It changes by a rename, before the checkpoints do, so a crash leaves the old one or the new. A start that follows
// another program's removes it, and for a folder without one the checkpoints are all that there is.
import type { Disk } from '../platform/disk.ts';
import { writeFile } from '../platform/files.ts';

const MARK = /^klamm-start-(\d{1,16})(?:-cleaned-(\d{1,16}))?(?:-purged-(\d{1,16}))?(-led)?$/;

export interface OffsetMark {
  /** 0 if the log starts with its first segment. */
  readonly logStartOffset: number;
  /** The cleaner's checkpoint. */
  readonly cleanedOffset: number | undefined;
  /** Tombstones and markers below it may have been removed. */
  readonly purgedOffset: number;
  /** It was the leader when it closed, so its high watermark is exact. */
  readonly hasLed: boolean;
}

function pathOf(folder: string, { logStartOffset, cleanedOffset, purgedOffset, hasLed }: OffsetMark): string {
  const cleaned = cleanedOffset === undefined ? '' : `-cleaned-${cleanedOffset}`;
  const purged = purgedOffset === 0 ? '' : `-purged-${purgedOffset}`;
  return `${folder}/klamm-start-${logStartOffset}${cleaned}${purged}${hasLed ? '-led' : ''}`;
}

function listMarks(disk: Disk, folder: string): RegExpExecArray[] {
  return disk.list(folder).flatMap(({ name }) => {
    const match = MARK.exec(name);
    return match ? [match] : [];
  });
}

/** There are several where an old copy has been laid over the folder. Then each offset is the one that is safe. */
export function readOffsetMark(disk: Disk, folder: string): OffsetMark | undefined {
  const marks = listMarks(disk, folder);
  if (marks.length === 0) return undefined;
  const valuesOf = (group: number): number[] => marks.map((mark) => Number(mark[group] ?? 0));
  return {
    logStartOffset: Math.max(...valuesOf(1)),
    cleanedOffset: marks.some((mark) => mark[2]) ? Math.min(...valuesOf(2)) : undefined,
    purgedOffset: Math.min(...valuesOf(3)),
    hasLed: marks.length === 1 && marks[0]?.[4] !== undefined,
  };
}

/** The caller syncs the folder. */
export function writeOffsetMark(disk: Disk, folder: string, mark: OffsetMark): void {
  const path = pathOf(folder, mark);
  const [first, ...others] = listMarks(disk, folder)
    .map(([name]) => `${folder}/${name}`)
    .sort((a, b) => Number(b === path) - Number(a === path));
  if (first === undefined) writeFile(disk, path, '');
  else if (first !== path) disk.rename(first, path);
  for (const other of others) disk.remove(other);
}

/** The caller syncs the folder. Returns whether there were any. */
export function removeOffsetMarks(disk: Disk, folder: string): boolean {
  const marks = listMarks(disk, folder);
  for (const [name] of marks) disk.remove(`${folder}/${name}`);
  return marks.length > 0;
}

export function isSameMark(a: OffsetMark, b: OffsetMark | undefined): boolean {
  return (
    a.logStartOffset === b?.logStartOffset &&
    a.cleanedOffset === b.cleanedOffset &&
    a.purgedOffset === b.purgedOffset &&
    a.hasLed === b.hasLed
  );
}
