import { KlammError } from '../../platform/errors.ts';
import type { Log } from '../log/log.ts';
import type { AuxiliaryState } from '../manager/truncate.ts';
import { type Catalog, endOffsetOf, type Gap, gapsIn } from './catalog.ts';
import { reachedOffsetOf, readRemoteContents } from './contents.ts';
import { downloadPart } from './download.ts';
import { epochsAcrossTiers } from './manifest.ts';
import type { RemoteStorage } from './remote-storage.ts';

/**
 * Where a new follower begins, if its leader has only the records from `localOffset` on: at the end of the remote
 * segment that reaches there, since that comes with the producers' state. A store without that segment is not the
 * leader's, or has lost it, and a follower that went on would pass for a shorter log.
 */
export async function findAuxiliaryState(
  remoteStorage: RemoteStorage,
  dir: string,
  generation: number,
  localOffset: number,
): Promise<AuxiliaryState & { catalog: Catalog }> {
  const { deletedBefore, segments } = await readRemoteContents(remoteStorage, dir, {
    deletedBefore: 0,
    segments: [],
    generation,
  });
  const index = segments.findIndex((each) => each.baseOffset < localOffset && each.endOffset >= localOffset);
  const last = segments[index];
  if (!last) {
    const advice = "Check that klamm.remote.url is the leader's, or put the objects back.";
    const message = `The remote store lacks offset ${localOffset - 1} in ${dir}, which the leader has moved there. ${advice}`;
    throw new KlammError('KLAMM_REMOTE_DAMAGED', message);
  }
  return {
    offset: last.endOffset,
    producerSnapshot: await downloadPart(remoteStorage, dir, last, '.snapshot'),
    catalog: { deletedBefore, segments: segments.slice(0, index + 1), generation },
  };
}

/** Where a log that has nothing local begins: at the end of all that the store holds. */
export async function findAuxiliaryStateAtEnd(
  remoteStorage: RemoteStorage,
  dir: string,
  generation: number,
): Promise<AuxiliaryState & { catalog: Catalog; lost: readonly Gap[]; reachedOffset: number }> {
  const contents = await readRemoteContents(remoteStorage, dir, { deletedBefore: 0, segments: [], generation });
  const { deletedBefore, segments, endOffset, lost } = contents;
  const last = segments.findLast((each) => each.endOffset === endOffset && !lost.includes(each));
  return {
    offset: endOffset,
    producerSnapshot: last && (await downloadPart(remoteStorage, dir, last, '.snapshot')),
    catalog: { deletedBefore, segments, generation },
    lost,
    reachedOffset: reachedOffsetOf(contents),
  };
}

/** Whether the store has all of this log's local records, and more. */
export function continues({ catalog, lost }: { catalog: Catalog; lost: readonly Gap[] }, log: Log): boolean {
  const [lastOffset, uploadedOffset] = [log.logEndOffset - 1, endOffsetOf(catalog)];
  const isSameBranch =
    lastOffset < Math.max(log.localLogStartOffset, catalog.deletedBefore) ||
    epochsAcrossTiers(catalog.segments, []).epochAt(lastOffset) === log.epochs.epochAt(lastOffset);
  const hasGap = [...gapsIn(catalog, uploadedOffset), ...lost].some(
    (gap) => gap.endOffset > log.localLogStartOffset && gap.baseOffset <= lastOffset,
  );
  return uploadedOffset > log.logEndOffset && isSameBranch && !hasGap;
}
