// `klamm-unknown-end`, in a partition's folder, says that the log once went further than it does now. Consumers may
// have read those offsets, so the log takes no writes until `klamm accept-loss` has moved its end and removed the file.
// It is one line of JSON, and is replaced whole. Kafka ignores it.

import type { Disk } from '../platform/disk.ts';
import { replaceFile } from '../platform/files.ts';

const UNKNOWN_END_FILE = 'klamm-unknown-end';

export interface UnknownEnd {
  /** A clause that follows "since", such as "it was restored from the remote store". */
  readonly cause: string;
  /** The log is known to have reached this offset. It may have gone further. */
  readonly reachedOffset: number;
}

export function markEndUnknown(disk: Disk, folder: string, unknownEnd: UnknownEnd): Promise<void> {
  return replaceFile(disk, `${folder}/${UNKNOWN_END_FILE}`, `${JSON.stringify(unknownEnd)}\n`);
}
