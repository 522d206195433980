// The one view of a partition's directory: which files are its segments, and what an interrupted swap or deletion has
// left. Nothing here writes, so tools use it beside a running broker. Recovery acts on the same view.
import type { Disk, ReadableDisk } from '../../platform/disk/disk.ts';
import { readFile } from '../../platform/disk/files.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Steps } from '../../platform/threads/jobs.ts';
import {
  type FileKind,
  type LogFileName,
  parseFileName,
  pathOf,
  SEGMENT_KINDS,
  UNFLUSHED_MARK,
} from '../format/file-names.ts';
import { decodeSnapshot, type Producer } from '../format/producer-snapshot.ts';
import { scanToEnd } from './scan-segment.ts';

/** An index that was being rebuilt, or a segment that was being downloaded or rewritten for the store. */
const TEMPORARY = /index\.tmp$|^\d{20}\.(log|snapshot)\.tmp$|^rewrite-[\da-f]+\.deleted$/;

/** Each kind has the offsets that name its files, in rising order. */
export interface PartitionFiles extends Record<FileKind, number[]> {
  /** The segments that have an unflushed mark. */
  unflushed: number[];
  /** The cleaned segments that are complete, and wait to replace older ones. */
  swaps: number[];
  /** The `.swap` files of every kind that are to get their plain names. */
  swapFiles: LogFileName[];
  /** The `.swap` files of a swap that does not count, since some of its files are still `.cleaned`. */
  abandoned: LogFileName[];
  /** The `.cleaned` and `.deleted` files. */
  leftovers: LogFileName[];
  /** The names of half-written files. */
  temporary: string[];
  /** All other names. */
  others: string[];
}

export function listPartition(disk: Disk, dir: string): PartitionFiles {
  const kinds = { '.log': [], '.index': [], '.timeindex': [], '.txnindex': [], '.snapshot': [] };
  const staged = { swaps: [], swapFiles: [], abandoned: [], leftovers: [] };
  const files: PartitionFiles = { ...kinds, ...staged, unflushed: [], temporary: [], others: [] };
  const parsed: LogFileName[] = [];
  for (const { name } of disk.list(dir)) {
    const file = parseFileName(name);
    if (file && !Number.isSafeInteger(file.offset)) {
      throw new KlammError('KLAMM_OFFSET_TOO_LARGE', `${dir}/${name}: Klamm handles offsets up to 2^53 - 1.`);
    }
    if (file) parsed.push(file);
    else if (UNFLUSHED_MARK.test(name)) files.unflushed.push(Number.parseInt(name, 10));
    else (TEMPORARY.test(name) ? files.temporary : files.others).push(name);
  }
  parsed.sort((a, b) => a.offset - b.offset);
  const firstUnfinished = parsed.find(({ stage }) => stage === '.cleaned')?.offset ?? Infinity;
  for (const file of parsed) {
    if (file.stage === '') files[file.kind].push(file.offset);
    else if (file.stage !== '.swap') files.leftovers.push(file);
    else (file.offset < firstUnfinished ? files.swapFiles : files.abandoned).push(file);
  }
  files.swaps = files.swapFiles.flatMap(({ kind, offset }) => (kind === '.log' ? offset : []));
  return files;
}

/** The segments that the swap at `baseOffset` replaces: those that begin among its offsets. */
export function* replacedBy(
  disk: ReadableDisk,
  dir: string,
  files: PartitionFiles,
  baseOffset: number,
): Steps<number[]> {
  const endOffset = Math.max((yield* scanToEnd(disk, dir, baseOffset, '.swap')).nextOffset, baseOffset + 1);
  return files['.log'].filter((offset) => offset >= baseOffset && offset < endOffset);
}

export interface SegmentFile {
  baseOffset: number;
  stage: '' | '.swap';
  path: string;
}

/** The segments as the next start will find them, once it has finished the cleaner's swaps. */
export function* segmentsOf(disk: ReadableDisk, dir: string, files: PartitionFiles): Steps<SegmentFile[]> {
  const plain = new Set(files['.log']);
  for (const swap of files.swaps) for (const offset of yield* replacedBy(disk, dir, files, swap)) plain.delete(offset);
  return [...new Set([...plain, ...files.swaps])]
    .sort((a, b) => a - b)
    .map((baseOffset) => {
      const stage = plain.has(baseOffset) ? '' : '.swap';
      return { baseOffset, stage, path: pathOf(dir, baseOffset, '.log', stage) };
    });
}

/** By a file's plain path, where it lies until an interrupted swap is finished. */
export type SwapPaths = ReadonlyMap<string, string>;

export function swapPathsOf(dir: string, { swaps, swapFiles }: PartitionFiles): SwapPaths {
  // Every kind is redirected, so that an old segment's `.txnindex` is not read as that of a cleaned one with none.
  const files = [...swapFiles, ...swaps.flatMap((offset) => SEGMENT_KINDS.map((kind) => ({ offset, kind })))];
  const paths = files.filter(({ kind }) => kind !== '.snapshot').map(({ offset, kind }) => pathOf(dir, offset, kind));
  return new Map(paths.map((path) => [path, `${path}.swap`]));
}

/** The same disk, on which the cleaned segments seem to have their plain names already. */
export function afterSwaps(disk: ReadableDisk, paths: SwapPaths | undefined): ReadableDisk {
  if (!paths?.size) return disk;
  return {
    open: (path, mode) => disk.open(paths.get(path) ?? path, mode),
    stat: (path) => disk.stat(paths.get(path) ?? path),
  };
}

/**
 * The newest sound producer snapshot up to `maxOffset`. A snapshot from before `firstBase` is of no use, since the
 * batches that would bring it up to date are gone.
 */
export function findSnapshot(
  disk: ReadableDisk,
  dir: string,
  files: PartitionFiles,
  { firstBase, maxOffset }: { firstBase: number; maxOffset: number },
): { offset: number; producers: Producer[] } | undefined {
  for (const offset of files['.snapshot'].toReversed()) {
    if (offset < firstBase || offset > maxOffset) continue;
    const producers = decodeSnapshot(readFile(disk, pathOf(dir, offset, '.snapshot')));
    if (producers) return { offset, producers };
  }
  return undefined;
}
