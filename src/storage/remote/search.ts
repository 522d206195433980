import { codeOf } from '../../platform/errors.ts';
import type { Semaphore } from '../../platform/semaphore.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { findByTime, readRecords } from '../../record/cursor.ts';
import { type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import type { FoundRecord } from '../log/search.ts';
import type { Manifest } from './catalog.ts';
import type { RemoteIo } from './io/remote-io.ts';
import type { RemoteLog } from './remote-log.ts';
import { RemoteStorage } from './remote-storage.ts';
import type { Chunk } from './segment-map.ts';

interface Search {
  readonly timestamp: number | undefined;
  readonly timeoutMs: number;
  locally(): Promise<FoundRecord | undefined>;
}

/** The first record of either tier at or after `timestamp`, or with no timestamp the first of the newest. */
export async function searchBothTiers(
  remote: RemoteLog,
  { timestamp, locally, timeoutMs }: Search,
  { io, closing, slots }: { io: RemoteIo; closing: AbortSignal; slots: Semaphore },
): Promise<FoundRecord | undefined> {
  const { log } = remote;
  const abort = new AbortController();
  const late = new ApiError(ErrorCode.REQUEST_TIMED_OUT, 'The remote store did not respond in time.');
  const timer = log.context.clock.after(timeoutMs, () => abort.abort(late));
  const leave = (): void => abort.abort(new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, 'The broker is stopping.'));
  if (closing.aborted) leave();
  closing.addEventListener('abort', leave);
  const remoteStorage = new RemoteStorage(io, abort.signal);
  // A search that the catalog settles must not queue behind those that wait for the store.
  const remotely = (from: number, search: typeof searchRemoteByTime): Promise<FoundRecord | undefined> => {
    const mustRead = remote.segments.some(
      (each) => each.maxTimestamp >= from && each.baseOffset < log.localLogStartOffset,
    );
    return mustRead ? slots.run(() => search(remoteStorage, remote, from)) : search(remoteStorage, remote, from);
  };
  try {
    // A segment that leaves the disk between the two searches would be missed by both.
    for (let startOffset = log.localLogStartOffset; ; startOffset = log.localLogStartOffset) {
      const local = await locally();
      const [from, search] =
        timestamp === undefined ? [local?.timestamp ?? 0, searchRemoteNewest] : [timestamp, searchRemoteByTime];
      const { segments } = remote;
      const remotePart = await remotely(from, search).catch(async (error: unknown) => {
        if (codeOf(error) === 'KLAMM_REMOTE_DAMAGED') await remote.recheck();
        // A segment may have been replaced or deleted under the search.
        if (codeOf(error) !== 'KLAMM_REMOTE_DAMAGED' || segments.every((each) => remote.has(each))) throw error;
        return 'again' as const;
      });
      abort.signal.throwIfAborted();
      if (remotePart === 'again') continue;
      const found = remotePart ?? local;
      // A gap may have held the record that is sought.
      const [gap] = remote.gaps;
      if (gap && (timestamp === undefined || !found || found.offset >= gap.baseOffset)) remote.rejectGap(gap);
      if (found !== local || log.localLogStartOffset === startOffset) return found;
    }
  } finally {
    timer.cancel();
    closing.removeEventListener('abort', leave);
  }
}

/** A chunk's batches that have records and reach `timestamp`. It is read only if it reaches that and the log's start. */
async function* batchesOf(
  remoteStorage: RemoteStorage,
  remote: RemoteLog,
  segment: Manifest,
  chunk: Chunk,
  timestamp: number,
): AsyncGenerator<[Buffer, BatchHeader]> {
  if (chunk.maxTimestamp < timestamp || chunk.endOffset <= remote.startOffset) return;
  const bytes = await remoteStorage.downloadChunk(remote.prefix, segment, chunk);
  remote.traffic.fetchedBytes += bytes.length;
  const cursor = BatchCursor.over(bytes);
  for (let header = cursor.next(); header; header = cursor.next()) {
    if (header.maxTimestamp >= timestamp && header.recordCount !== 0) yield [cursor.bytes(), header];
  }
}

function remoteOnly(remote: RemoteLog): Manifest[] {
  remote.expectKnown();
  return remote.segments.filter(({ baseOffset }) => baseOffset < remote.log.localLogStartOffset);
}

/** As `searchByTime`, among the segments that are no longer local. */
async function searchRemoteByTime(
  remoteStorage: RemoteStorage,
  remote: RemoteLog,
  timestamp: number,
): Promise<FoundRecord | undefined> {
  for (const segment of remoteOnly(remote)) {
    if (segment.maxTimestamp < timestamp) continue;
    for (const chunk of (await remoteStorage.downloadMap(remote.prefix, segment)).chunks) {
      for await (const [batch, { leaderEpoch }] of batchesOf(remoteStorage, remote, segment, chunk, timestamp)) {
        const record = findByTime(batch, timestamp, remote.startOffset);
        if (record) return { ...record, leaderEpoch };
      }
    }
  }
  return undefined;
}

/** The first of their records with the largest timestamp, if that is at least `floor`. */
async function searchRemoteNewest(
  remoteStorage: RemoteStorage,
  remote: RemoteLog,
  floor: number,
): Promise<FoundRecord | undefined> {
  // A segment's or a chunk's largest timestamp may be that of a deleted record or an emptied batch, so it is read.
  const tooOld = Math.max(floor - 1, NO_TIMESTAMP);
  let newest = tooOld;
  for (const segment of newestFirst(remoteOnly(remote))) {
    if (segment.maxTimestamp <= newest) break;
    for (const chunk of newestFirst((await remoteStorage.downloadMap(remote.prefix, segment)).chunks)) {
      for await (const [batch, header] of batchesOf(remoteStorage, remote, segment, chunk, newest + 1)) {
        if (header.baseOffset > remote.startOffset) newest = Math.max(newest, header.maxTimestamp);
        else
          for (const { offset, timestamp } of readRecords(batch))
            if (offset >= remote.startOffset) newest = Math.max(newest, timestamp);
      }
    }
  }
  return newest > tooOld ? searchRemoteByTime(remoteStorage, remote, newest) : undefined;
}

function newestFirst<T extends { maxTimestamp: number }>(all: readonly T[]): T[] {
  return all.toSorted((a, b) => b.maxTimestamp - a.maxTimestamp);
}
