// How a list of records stays true while it is shown.
import type { Follow, Responses } from './api.ts';

type Records = Responses['records'];

/** A list that is not a live tail is checked this often. */
export const IN_PLACE_MS = 3000;

/** The topic was created again or cut short, or a listed record's transaction has ended. */
function isOutdated(shown: Records, next: Records): boolean {
  const hasEnded = shown.records.some(({ kind, offset }) => kind === 'unstable' && offset < next.lastStableOffset);
  return hasEnded || next.topicId !== shown.topicId || next.endOffset < shown.endOffset;
}

/** The list keeps its place, and loses only the records that are deleted. */
export const IN_PLACE: Follow<Records> = {
  params: () => ({ limit: 0, time: null }),
  merge(last, next) {
    // A list that was short for lack of records has room for the new ones.
    const hasMore = last.isForward && !last.isFull && last.searched.to === last.endOffset;
    const hasFailed = last.problem !== null && last.searchedBytes === 0;
    if (isOutdated(last, next) || hasFailed || (hasMore && next.endOffset > last.endOffset)) return undefined;
    const { startOffset, endOffset, partitionCount } = next;
    const records = last.records.filter(({ offset }) => offset >= startOffset);
    return { ...last, startOffset, endOffset, partitionCount, records };
  },
};

/** New records come on top. If more came than one response holds, the older ones go, so that the list has no gap. */
export const newest = (maxRecords: number): Follow<Records> => ({
  // The records of an open transaction are read again, since they may have been committed or aborted.
  params: ({ records, searched }) => ({
    floor: records.findLast(({ kind }) => kind === 'unstable')?.offset ?? searched.to,
  }),
  merge(last, next) {
    const kept = last.records.filter(({ offset }) => offset < next.searched.from && offset >= next.startOffset);
    if (isOutdated({ ...last, records: kept }, next)) return undefined;
    if (next.searched.from > last.searched.to) return next;
    const all = [...next.records, ...kept];
    const records = all.slice(0, maxRecords);
    const from = all.length > records.length ? (records.at(-1)?.offset ?? 0) : last.searched.from;
    const damage = [...new Set([...next.damage, ...last.damage])].slice(0, maxRecords);
    return { ...next, records, damage, searched: { from, to: next.searched.to } };
  },
});
