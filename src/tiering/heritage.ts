import { KlammError } from '../platform/errors.ts';
import type { Heritage } from '../storage/cut.ts';
import type { Catalog } from './catalog.ts';
import { downloadPart } from './download.ts';
import { readHoldings } from './holdings.ts';
import type { Shelf } from './shelf.ts';

/**
 * Where a new follower begins, if its leader has only the records from `localOffset` on: at the end of the remote segment
 * that reaches there, since that comes with the producers' state.
 */
export async function findHeritage(
  shelf: Shelf,
  folder: string,
  localOffset: number,
): Promise<Heritage & { catalog: Catalog }> {
  const { deletedBefore, segments, lost } = await readHoldings(shelf, folder);
  const index = segments.findIndex((each) => each.baseOffset < localOffset && each.endOffset >= localOffset);
  const last = segments[index];
  if (!last) {
    const missing = lost.find(({ endOffset }) => endOffset >= localOffset);
    if (missing)
      throw new KlammError(
        'KLAMM_REMOTE_DAMAGED',
        `The remote segment ${folder}${missing.name} is missing, whole or in part.`,
      );
    const catalog = { deletedBefore, segments: segments.filter(({ endOffset }) => endOffset <= localOffset) };
    return { offset: localOffset, producerSnapshot: undefined, catalog };
  }
  const producerSnapshot = await downloadPart(shelf, folder, last, '.snapshot');
  return {
    offset: last.endOffset,
    producerSnapshot,
    catalog: { deletedBefore, segments: segments.slice(0, index + 1) },
  };
}

/** Where a log that has nothing local begins: at the end of all that the store holds. */
export async function findHeritageAtEnd(
  shelf: Shelf,
  folder: string,
): Promise<Heritage & { catalog: Catalog; reachedOffset: number }> {
  const { deletedBefore, segments, endOffset, lost } = await readHoldings(shelf, folder);
  const last = segments.findLast((each) => each.endOffset === endOffset && !lost.includes(each));
  const producerSnapshot = last && (await downloadPart(shelf, folder, last, '.snapshot'));
  return { offset: endOffset, producerSnapshot, catalog: { deletedBefore, segments }, reachedOffset: endOffset };
}
