// A cleaned segment takes the place of older ones in three steps, each with the `.log` first:
//
//   1. `.cleaned` to `.swap`, and a sync of the directory. Until all are renamed, recovery undoes the swap.
//   2. The old segments to `.deleted`, oldest first. From here on, recovery finishes the swap.
//   3. `.swap` to the plain name, and a sync of the directory.
import { assert } from '../../platform/errors.ts';
import { parseFileName, pathOf, SEGMENT_KINDS } from '../format/file-names.ts';
import { listedAsBegun } from '../format/segment-list.ts';
import type { Log } from './log.ts';
import { retire, retireOrphanedSnapshots } from './removal.ts';
import { Segment } from './segment.ts';

/** `replaces` are the bases of consecutive closed segments. The `.cleaned` files have the first one's name. */
export async function swapIn(log: Log, replaces: readonly number[]): Promise<void> {
  const { context, dir, segments } = log;
  const { disk } = context;
  const baseOffset = replaces[0] as number;
  // Renaming over a large file would free its blocks on this thread.
  const earlier = pathOf(dir, baseOffset, '.log', '.deleted');
  if (disk.stat(earlier)) await disk.removeAsync(earlier);
  log.expectUsable();
  const index = segments.indexOf(baseOffset);
  const old = segments.all.slice(index, Math.min(index + replaces.length, segments.all.length - 1));
  const isUnchanged = replaces.every((offset, place) => old[place]?.baseOffset === offset);
  assert(isUnchanged, 'no segment leaves a log while it is being cleaned');

  const hasAborted = disk.stat(pathOf(dir, baseOffset, '.txnindex', '.cleaned')) !== undefined;
  const kinds = SEGMENT_KINDS.filter((kind) => kind !== '.txnindex' || hasAborted);
  try {
    segments.list.wasCleaned = true;
    segments.list.replace(old, listedAsBegun(baseOffset));
    for (const kind of kinds) {
      disk.rename(pathOf(dir, baseOffset, kind, '.cleaned'), pathOf(dir, baseOffset, kind, '.swap'));
    }
    await disk.syncAsync(dir);
    for (const segment of old) retire(log, segment);
    for (const kind of kinds) disk.rename(pathOf(dir, baseOffset, kind, '.swap'), pathOf(dir, baseOffset, kind));
    const cleaned = new Segment(log, baseOffset, 'read');
    cleaned.hasAborted = hasAborted;
    segments.replace(index, old.length, cleaned);
    retireOrphanedSnapshots(log);
    await disk.syncAsync(dir);
    segments.listFlushed([cleaned]);
  } catch (error) {
    throw log.fail('a cleaned segment could not be swapped in', error);
  }
}

/** What a failed pass left must go before the next swap, which recovery would otherwise take for unfinished. */
export async function removeCleanedFiles({ context: { disk }, dir }: Log): Promise<void> {
  for (const { name } of disk.list(dir)) {
    if (parseFileName(name)?.stage === '.cleaned') await disk.removeAsync(`${dir}/${name}`);
  }
}
