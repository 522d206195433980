// Kafka's checkpoints have no checksum, so each partition's directory has an empty file whose name repeats what
// matters:
//
//   klamm-start-S[-cleaned-C][-purged-P][-led]
//
// It changes by a rename, before the checkpoints do, so a crash leaves the old one or the new. A start that follows
// another program's removes it, and for a directory without one the checkpoints are all that there is.
import type { Disk } from '../../platform/disk/disk.ts';
import { writeFile } from '../../platform/disk/files.ts';

const MARK = /^klamm-start-(\d{1,16})(?:-cleaned-(\d{1,16}))?(?:-purged-(\d{1,16}))?(-led)?$/;

export interface OffsetMark {
  /** 0 if the log starts with its first segment. */
  readonly logStartOffset: number;
  /** The cleaner's checkpoint. */
  readonly cleanedOffset: number | undefined;
  /** Tombstones and markers below this offset may have been removed. */
  readonly purgedOffset: number;
  /** The replica was the leader when its log closed, so its high watermark is exact. */
  readonly hasLed: boolean;
}

function pathOf(dir: string, { logStartOffset, cleanedOffset, purgedOffset, hasLed }: OffsetMark): string {
  const cleaned = cleanedOffset === undefined ? '' : `-cleaned-${cleanedOffset}`;
  const purged = purgedOffset === 0 ? '' : `-purged-${purgedOffset}`;
  return `${dir}/klamm-start-${logStartOffset}${cleaned}${purged}${hasLed ? '-led' : ''}`;
}

function listMarks(disk: Disk, dir: string): RegExpExecArray[] {
  return disk.list(dir).flatMap(({ name }) => {
    const match = MARK.exec(name);
    return match ? [match] : [];
  });
}

/** An old copy that was laid over the directory leaves several marks. Then the safest of each offset counts. */
export function readOffsetMark(disk: Disk, dir: string): OffsetMark | undefined {
  const marks = listMarks(disk, dir);
  if (marks.length === 0) return undefined;
  const valuesOf = (group: number): number[] => marks.map((mark) => Number(mark[group] ?? 0));
  return {
    logStartOffset: Math.max(...valuesOf(1)),
    cleanedOffset: marks.some((mark) => mark[2]) ? Math.min(...valuesOf(2)) : undefined,
    purgedOffset: Math.min(...valuesOf(3)),
    hasLed: marks.length === 1 && marks[0]?.[4] !== undefined,
  };
}

/** The caller syncs the directory. */
export function writeOffsetMark(disk: Disk, dir: string, mark: OffsetMark): void {
  const path = pathOf(dir, mark);
  const [first, ...others] = listMarks(disk, dir)
    .map(([name]) => `${dir}/${name}`)
    .sort((a, b) => Number(b === path) - Number(a === path));
  if (first === undefined) writeFile(disk, path, '');
  else if (first !== path) disk.rename(first, path);
  for (const other of others) disk.remove(other);
}

/** Returns whether there were any marks. The caller syncs the directory. */
export function removeOffsetMarks(disk: Disk, dir: string): boolean {
  const marks = listMarks(disk, dir);
  for (const [name] of marks) disk.remove(`${dir}/${name}`);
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
