import { BatchCursor } from '../../record/batch-cursor.ts';
import { findByTime, readRecords } from '../../record/cursor.ts';
import { type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import type { FoundRecord } from '../log/search.ts';
import type { Manifest } from './catalog.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';
import type { Chunk } from './segment-map.ts';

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
export async function searchRemoteByTime(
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
export async function searchRemoteNewest(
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
