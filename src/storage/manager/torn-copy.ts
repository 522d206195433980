// `klamm-running` is in a log directory from a broker's start to its clean stop. It holds the file system's identity of
// that very file, which a crash or a snapshot of the disk keeps, and a copy does not. Kafka ignores it.
//
// A copy of a killed broker's files, or of a snapshot, is sound. One that was made file by file beside a running broker
// can have a compacted segment without the later records that it rests on. Each partition's list of segments and the
// checkpoints are true at every instant, so files that contradict them come from different moments.

import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, withFile, writeFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { isLegacy } from '../../record/header.ts';
import { dirNameOf, parseDirName, parseFileName, pathOf } from '../format/file-names.ts';
import { METADATA_DIR } from '../format/meta-properties.ts';
import { readOffsetMark } from '../format/offset-mark.ts';
import { isExpected, readSegmentList } from '../format/segment-list.ts';
import { parseOffsets } from './checkpoint.ts';

const RUNNING_FILE = 'klamm-running';
const WINDOW_BYTES = 64 << 10;

/** Reads the batches' headers in some segments, and finds the first that lacks a record from `fromOffset` on. */
function scanTail(
  disk: Disk,
  dir: string,
  bases: readonly number[],
  fromOffset: number,
): { endOffset: number; gapOffset: number | undefined } {
  const window = Buffer.allocUnsafe(WINDOW_BYTES);
  let [endOffset, gapOffset] = [bases[0] ?? 0, undefined as number | undefined];
  for (const baseOffset of bases) {
    if (baseOffset > Math.max(endOffset, fromOffset)) gapOffset ??= endOffset;
    endOffset = baseOffset;
    withFile(disk, pathOf(dir, baseOffset, '.log'), 'read', (file) => {
      const cursor = new BatchCursor(file, 0, file.size(), window);
      for (let header = cursor.next(); header; header = cursor.next()) {
        const lacksRecords = !isLegacy(header.magic) && header.lastOffset - endOffset >= header.recordCount;
        if (lacksRecords && endOffset >= fromOffset) gapOffset ??= endOffset;
        endOffset = header.lastOffset + 1;
      }
    });
  }
  return { endOffset, gapOffset };
}

/** How a partition's files contradict each other. `committedOffset` is from the directory's checkpoint. */
function findTear(disk: Disk, dir: string, committedOffset: number): string | undefined {
  const files = disk.list(dir).flatMap(({ name }) => parseFileName(name) ?? []);
  const { segments, hasLosses } = readSegmentList(disk, dir);
  if (hasLosses) return undefined;
  const isSwapping = files.some(({ stage }) => stage === '.swap');
  const bases = files
    .flatMap(({ offset, kind, stage }) => (kind === '.log' && stage === '' ? offset : []))
    .sort((a, b) => a - b);
  const mark = readOffsetMark(disk, dir);
  const last = segments.at(-1);
  for (const [index, entry] of segments.entries()) {
    const path = pathOf(dir, entry.baseOffset, '.log');
    const sizeBytes = disk.stat(path)?.sizeBytes;
    if (!isExpected(entry, mark?.logStartOffset ?? 0) || (entry.sizeBytes === 0 && isSwapping)) continue;
    if (sizeBytes === undefined) return `${path} is missing`;
    const isClosed = entry.sizeBytes > 0 && segments[index + 1]?.baseOffset === entry.endOffset;
    if (sizeBytes < entry.sizeBytes || (isClosed && sizeBytes > entry.sizeBytes))
      return `${path} has ${sizeBytes} bytes, where the list of segments says ${entry.sizeBytes}`;
  }
  if (isSwapping) return undefined;
  // The cleaner lists a segment before it changes it, so those that the list has not closed are as they were written.
  const tail = bases.filter((baseOffset) => baseOffset >= (last?.baseOffset ?? 0));
  const { endOffset, gapOffset } = scanTail(disk, dir, tail, last?.endOffset ?? 0);
  if (endOffset < committedOffset) return `${dir} ends at offset ${endOffset}, and had reached ${committedOffset}`;
  const isClosedGap = gapOffset !== undefined && gapOffset < (tail.at(-1) ?? 0);
  return isClosedGap
    ? `${dir} has been compacted at offset ${gapOffset}, after its list of segments was copied`
    : undefined;
}

/** Throws if the directory is a torn copy, and changes nothing. */
export function expectUntorn({ disk, logger }: Machine, directory: string): void {
  const path = `${directory}/${RUNNING_FILE}`;
  const noted = readFile(disk, path)?.toString().trim();
  if (!noted || noted === (disk.identityOf?.(path) ?? noted)) return;
  const checkpoint = parseOffsets(readFile(disk, `${directory}/replication-offset-checkpoint`) ?? Buffer.alloc(0));
  // Kafka or an earlier release has run since, and has not kept the lists true.
  if (checkpoint?.rows.length && !checkpoint.isSealed) return;
  const committed = new Map(
    checkpoint?.rows.map(([topic, partition, offset]) => [dirNameOf({ topic, partition }), offset]),
  );
  for (const { name, isDirectory } of disk.list(directory)) {
    if (!isDirectory || name === METADATA_DIR || !parseDirName(name) || parseDirName(name)?.fate) continue;
    const tear = findTear(disk, `${directory}/${name}`, committed.get(name) ?? 0);
    if (tear === undefined) continue;
    throw new KlammError(
      'KLAMM_TORN_COPY',
      `${directory} is a torn copy of a running broker's directory: ${tear}. It may lack records that had been acknowledged long before. Nothing was changed. Take backups with klamm backup, or copy a stopped broker. If this copy is all there is, remove ${path} and start again.`,
    );
  }
  logger.warn(
    `${directory} is a copy of the directory of a broker that had not stopped cleanly. If that broker was running, the partitions, the groups' offsets and the transactions may come from different moments. klamm backup takes a consistent copy.`,
  );
}

/** Returns what removes the mark. Without one, a copy is only checked like any directory after a crash. */
export function markRunning(disk: Disk, directory: string): () => Promise<void> {
  if (!disk.identityOf) return async () => {};
  const path = `${directory}/${RUNNING_FILE}`;
  try {
    writeFile(disk, path, '');
    writeFile(disk, path, `${disk.identityOf(path)}\n`);
  } catch {
    // A disk that is full or failing says so as its logs are loaded, and must not stop the start here.
  }
  return () => disk.removeAsync(path).catch(() => {});
}
