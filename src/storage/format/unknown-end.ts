// `klamm-unknown-end`, in a partition's directory, says that the log once went further than it does now. Consumers may
// have read those offsets, so the log takes no writes until `klamm accept-loss` has moved its end and removed the file.
// It is one line of JSON. The name alone is what counts, since a crash or a full disk can leave the file empty.
// Kafka ignores it.

import type { Disk } from '../../platform/disk/disk.ts';
import { ifThereIsRoom, readFile, replaceFile, writeFile } from '../../platform/disk/files.ts';

export const UNKNOWN_END_FILE = 'klamm-unknown-end';

export interface UnknownEnd {
  /** A clause that follows "since", such as "it was restored from the remote store". */
  readonly cause: string;
  /** The log is known to have reached this offset. It may have gone further. */
  readonly reachedOffset: number;
}

const UNTOLD: UnknownEnd = { cause: 'it has lost records', reachedOffset: 0 };

export function markEndUnknown(disk: Disk, dir: string, unknownEnd: UnknownEnd): Promise<void> {
  return replaceFile(disk, `${dir}/${UNKNOWN_END_FILE}`, `${JSON.stringify(unknownEnd)}\n`);
}

/** Recovery uses this synchronous form, which gets through on a full disk. */
export function markEndUnknownNow(disk: Disk, dir: string, unknownEnd: UnknownEnd): void {
  const path = `${dir}/${UNKNOWN_END_FILE}`;
  ifThereIsRoom(() => writeFile(disk, path, `${JSON.stringify(unknownEnd)}\n`));
  for (const each of [path, dir]) disk.sync(each);
}

export function readUnknownEnd(disk: Disk, dir: string): UnknownEnd | undefined {
  const text = readFile(disk, `${dir}/${UNKNOWN_END_FILE}`)?.toString();
  if (text === undefined) return undefined;
  try {
    const { cause, reachedOffset } = JSON.parse(text);
    return typeof cause === 'string' && Number.isSafeInteger(reachedOffset) ? { cause, reachedOffset } : UNTOLD;
  } catch {
    return UNTOLD;
  }
}

export function describeUnknownEnd(name: string, { cause, reachedOffset }: UnknownEnd): string {
  const reach = reachedOffset > 0 ? ` It had reached offset ${reachedOffset} at least.` : '';
  return `${name} takes no writes, since ${cause}, and its offsets must not be given out again.${reach} To go on without the lost records, run \`klamm accept-loss\`.`;
}
