import { BatchCursor } from '../../record/batch-cursor.ts';
import { findByTime, readRecords } from '../../record/cursor.ts';
import { type BatchHeader, NO_TIMESTAMP } from '../../record/header.ts';
import type { FoundRecord } from '../log/search.ts';
import type { Manifest } from './catalog.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';

/** The batches of a segment that reach both `timestamp` and the log's start. Only chunks that have one are read. */
async function* batchesFrom(
  remoteStorage: RemoteStorage,
  remote: RemoteLog,
  segment: Manifest,
  timestamp: () => number,
): AsyncGenerator<[Buffer, BatchHeader]> {
  if (segment.maxTimestamp < timestamp()) return;
  const { chunks } = await remoteStorage.downloadMap(remote.prefix, segment);
  for (const chunk of chunks) {
    if (chunk.maxTimestamp < timestamp() || chunk.endOffset <= remote.startOffset) continue;
    const bytes = await remoteStorage.downloadChunk(remote.prefix, segment, chunk);
    remote.traffic.fetchedBytes += bytes.length;
    const cursor = BatchCursor.over(bytes);
    for (let header = cursor.next(); header; header = cursor.next()) {
      if (header.maxTimestamp >= timestamp()) yield [cursor.bytes(), header];
    }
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
    for await (const [batch, { leaderEpoch }] of batchesFrom(remoteStorage, remote, segment, () => timestamp)) {
      const record = findByTime(batch, timestamp, remote.startOffset);
      if (record) return { ...record, leaderEpoch };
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
  let newest = NO_TIMESTAMP;
  // The first comes last: its own largest timestamp may be that of a deleted record, and only reading it tells.
  for (const segment of remoteOnly(remote).reverse()) {
    if (segment.baseOffset >= remote.startOffset) {
      newest = Math.max(newest, segment.maxTimestamp);
      continue;
    }
    for await (const [batch, header] of batchesFrom(remoteStorage, remote, segment, () =>
      Math.max(floor, newest + 1),
    )) {
      const isWhole = header.baseOffset > remote.startOffset;
      const kept = isWhole ? [] : readRecords(batch).filter(({ offset }) => offset >= remote.startOffset);
      newest = kept.reduce(
        (max, { timestamp }) => Math.max(max, timestamp),
        Math.max(newest, isWhole ? header.maxTimestamp : -1),
      );
    }
  }
  return newest >= Math.max(floor, 0) ? searchRemoteByTime(remoteStorage, remote, newest) : undefined;
}
