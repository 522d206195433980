import type { Log } from '../log/log.ts';
import { KlammError } from '../platform/errors.ts';
import type { Heritage } from '../storage/cut.ts';
import { type Catalog, endOffsetOf, type Gap, gapsIn } from './catalog.ts';
import { downloadPart } from './download.ts';
import { reachedOffsetOf, readHoldings } from './holdings.ts';
import { epochsAcrossTiers } from './manifest.ts';
import type { Shelf } from './shelf.ts';

/**
 * Where a new follower begins, if its leader has only the records from `localOffset` on: at the end of the remote segment
 * that reaches there, since that comes with the producers' state. A store without that segment is not the leader's, or
 * has lost it, and a follower that went on would pass for a shorter log.
 */
export async function findHeritage(
  shelf: Shelf,
  folder: string,
  generation: number,
  localOffset: number,
): Promise<Heritage & { catalog: Catalog }> {
  const { deletedBefore, segments } = await readHoldings(shelf, folder, { deletedBefore: 0, segments: [], generation });
  const index = segments.findIndex((each) => each.baseOffset < localOffset && each.endOffset >= localOffset);
  const last = segments[index];
  if (!last) {
    const advice = "Check that klamm.remote.url is the leader's, or put the objects back.";
    const message = `The remote store lacks offset ${localOffset - 1} in ${folder}, which the leader has moved there. ${advice}`;
    throw new KlammError('KLAMM_REMOTE_DAMAGED', message);
  }
  return {
    offset: last.endOffset,
    producerSnapshot: await downloadPart(shelf, folder, last, '.snapshot'),
    catalog: { deletedBefore, segments: segments.slice(0, index + 1), generation },
  };
}

/** Where a log that has nothing local begins: at the end of all that the store holds. */
export async function findHeritageAtEnd(
  shelf: Shelf,
  folder: string,
  generation: number,
): Promise<Heritage & { catalog: Catalog; lost: readonly Gap[]; reachedOffset: number }> {
  const holdings = await readHoldings(shelf, folder, { deletedBefore: 0, segments: [], generation });
  const { deletedBefore, segments, endOffset, lost } = holdings;
  const last = segments.findLast((each) => each.endOffset === endOffset && !lost.includes(each));
  return {
    offset: endOffset,
    producerSnapshot: last && (await downloadPart(shelf, folder, last, '.snapshot')),
    catalog: { deletedBefore, segments, generation },
    lost,
    reachedOffset: reachedOffsetOf(holdings),
  };
}

/** Whether the store has all of this log's local records, and more. */
export function continues({ catalog, lost }: { catalog: Catalog; lost: readonly Gap[] }, log: Log): boolean {
  const [lastOffset, uploadedOffset] = [log.endOffset - 1, endOffsetOf(catalog)];
  const isSameBranch =
    lastOffset < Math.max(log.startOffset, catalog.deletedBefore) ||
    epochsAcrossTiers(catalog.segments, []).epochAt(lastOffset) === log.epochs.epochAt(lastOffset);
  const hasGap = [...gapsIn(catalog, uploadedOffset), ...lost].some(
    (gap) => gap.endOffset > log.startOffset && gap.baseOffset <= lastOffset,
  );
  return uploadedOffset > log.endOffset && isSameBranch && !hasGap;
}
