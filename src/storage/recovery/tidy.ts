import type { Disk } from '../../platform/disk/disk.ts';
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
import { scanSegment } from './scan.ts';

/** The offsets that name a directory's files, in rising order. */
export type Listing = Record<FileKind | 'unflushed', number[]>;

/** An index that was being rebuilt, or a segment that was being downloaded. */
const UNFINISHED = /index\.tmp$|^\d{20}\.(log|snapshot)\.tmp$/;

function listFiles(disk: Disk, dir: string, unflushed: number[] = []): LogFileName[] {
  return disk.list(dir).flatMap(({ name }) => {
    if (UNFLUSHED_MARK.test(name)) unflushed.push(Number.parseInt(name, 10));
    if (UNFINISHED.test(name)) disk.remove(`${dir}/${name}`);
    const file = parseFileName(name);
    if (file && !Number.isSafeInteger(file.offset)) {
      throw new KlammError('KLAMM_OFFSET_TOO_LARGE', `${dir}/${name}: Klamm handles offsets up to 2^53 - 1.`);
    }
    return file ?? [];
  });
}

/** Finishes or undoes what a stop interrupted: deletions, cleanings and swaps. A crash in here is safe too. */
export function* tidyDir(disk: Disk, dir: string): Steps<Listing> {
  const unflushed: number[] = [];
  let files = listFiles(disk, dir, unflushed);
  if (files.some((file) => file.stage !== '')) {
    yield* settleStages(disk, dir, files);
    disk.sync(dir);
    files = listFiles(disk, dir);
  }
  const listing: Listing = { '.log': [], '.index': [], '.timeindex': [], '.txnindex': [], '.snapshot': [], unflushed };
  const segments = new Set(files.filter((file) => file.kind === '.log').map((file) => file.offset));
  for (const { offset, kind } of files.sort((a, b) => a.offset - b.offset)) {
    if (kind === '.snapshot' || segments.has(offset)) listing[kind].push(offset);
    else disk.remove(pathOf(dir, offset, kind));
  }
  return listing;
}

/** A cleaned segment replaces those that begin from its base and below this. */
export function* endOfSwap(disk: Disk, dir: string, baseOffset: number): Steps<number> {
  const options = { dir, baseOffset, indexIntervalBytes: Infinity, fromOffset: 0, keptBelowOffset: Infinity };
  const { nextOffset } = yield* scanSegment(disk, { ...options, stage: '.swap' });
  return Math.max(nextOffset, baseOffset + 1);
}

function* settleStages(disk: Disk, dir: string, files: LogFileName[]): Steps<void> {
  const pathTo = (file: LogFileName): string => pathOf(dir, file.offset, file.kind, file.stage);
  const staged = (stage: string): LogFileName[] => files.filter((file) => file.stage === stage);
  // A swap counts only once none of its files is still `.cleaned`, so those must outlast it.
  const firstUnfinished = staged('.cleaned').reduce((lowest, file) => Math.min(lowest, file.offset), Infinity);
  const abandoned = staged('.swap').filter((file) => file.offset >= firstUnfinished);
  for (const file of abandoned) disk.remove(pathTo(file));
  if (abandoned.length > 0) disk.sync(dir);
  for (const file of [...staged('.cleaned'), ...staged('.deleted')]) disk.remove(pathTo(file));

  const swaps = staged('.swap').filter((file) => file.offset < firstUnfinished);
  for (const { offset: baseOffset } of swaps.filter((file) => file.kind === '.log')) {
    const endOffset = yield* endOfSwap(disk, dir, baseOffset);
    const replaced = staged('').filter(({ offset, kind }) => {
      return kind === '.log' && offset >= baseOffset && offset < endOffset;
    });
    for (const offset of new Set([baseOffset, ...replaced.map((file) => file.offset).sort((a, b) => a - b)])) {
      for (const kind of SEGMENT_KINDS) disk.remove(pathOf(dir, offset, kind));
    }
  }
  // Once the .log has its name, nothing more is removed on its account.
  for (const kind of SEGMENT_KINDS) {
    for (const file of swaps) if (file.kind === kind) disk.rename(pathTo(file), pathOf(dir, file.offset, kind));
  }
  for (const file of swaps) if (file.kind === '.snapshot') disk.remove(pathTo(file));
}
