// One pass over a closed segment before it goes up. The batches are checked, and
// the indexes are made afresh, since the local copy may soon be the one that is gone.
import { createHash } from 'node:crypto';
import type { File } from '../../../platform/disk/disk.ts';
import { readFile } from '../../../platform/disk/files.ts';
import { KlammError } from '../../../platform/errors.ts';
import { Attribute, NO_TIMESTAMP } from '../../../record/header.ts';
import { exactHeader } from '../../../record/upgrade.ts';
import { pathOf } from '../../format/file-names.ts';
import { MemoryIndexer } from '../../format/indexer.ts';
import { decodeSnapshot, encodeSnapshot } from '../../format/producer-snapshot.ts';
import { findAborted } from '../../format/txn-index.ts';
import { CheckingCursor } from '../../scan/checking-cursor.ts';
import { DerivedFiles } from '../../scan/derived-files.ts';
import { ProducerStateManager } from '../../scan/producers.ts';
import { checksumOf } from '../document.ts';
import type { PartName } from '../manifest.ts';
import { CHUNK_BYTES, type Chunk, encodeMap } from '../segment-map.ts';
import type { StoreMachine } from './store-client.ts';

export interface LocalSegment {
  readonly dir: string;
  readonly baseOffset: number;
  readonly endOffset: number;
  readonly sizeBytes: number;
  readonly indexIntervalBytes: number;
  /** The bases of this and the later segments that have a `.txnindex`. */
  readonly abortingOffsets: readonly number[];
}

export interface Survey {
  md5: string;
  recordCount: number;
  maxTimestamp: number;
  firstBatchTimestamp: number;
  /** A transaction runs on past the segment's end. */
  endsInTransaction: boolean;
  parts: Record<PartName, Buffer>;
}

/** `earlierSnapshot` is asked for only if neither end of the segment has a sound snapshot on the disk. */
export async function surveySegment(
  machine: StoreMachine,
  segment: LocalSegment,
  file: File,
  earlierSnapshot: () => Promise<Buffer | undefined>,
  signal: AbortSignal,
): Promise<Survey> {
  const { disk, clock } = machine;
  const { dir, baseOffset, endOffset, sizeBytes } = segment;
  const snapshotAt = (offset: number) => decodeSnapshot(readFile(disk, pathOf(dir, offset, '.snapshot')));
  const atEnd = snapshotAt(endOffset);
  const producers = new ProducerStateManager(
    atEnd ?? snapshotAt(baseOffset) ?? decodeSnapshot(await earlierSnapshot()),
  );

  const indexer = new MemoryIndexer(baseOffset, segment.indexIntervalBytes);
  const window = Buffer.allocUnsafeSlow(Math.min(sizeBytes, CHUNK_BYTES));
  const cursor = new CheckingCursor(file, segment, { window, derived: new DerivedFiles(disk, dir, segment) });
  const [md5, chunks] = [createHash('md5'), [] as Chunk[]];
  let gathered = Buffer.allocUnsafeSlow(Math.min(sizeBytes, CHUNK_BYTES));
  let open = { position: 0, sizeBytes: 0, endOffset: baseOffset, maxTimestamp: NO_TIMESTAMP };
  const closeChunk = (): void => {
    const bytes = gathered.subarray(0, open.sizeBytes);
    md5.update(bytes);
    chunks.push({ ...open, crc32c: checksumOf(bytes) });
    open = { ...open, position: open.position + open.sizeBytes, sizeBytes: 0, maxTimestamp: NO_TIMESTAMP };
  };
  const damaged = (cause: string): KlammError => {
    const place = `${pathOf(dir, baseOffset, '.log')}, byte ${cursor.position}`;
    return new KlammError(
      'KLAMM_CORRUPT_BATCH',
      `${place}: ${cause}. It is not uploaded. Run \`klamm verify --repair\`.`,
    );
  };

  let [recordCount, firstBatchTimestamp] = [0, NO_TIMESTAMP];
  for (let header = cursor.next(); header; header = cursor.next()) {
    if (open.sizeBytes > 0 && open.sizeBytes + header.sizeBytes > CHUNK_BYTES) {
      closeChunk();
      await clock.nextTurn();
      signal.throwIfAborted();
    }
    const batch = cursor.bytes();
    if (batch.length > gathered.length) gathered = Buffer.allocUnsafeSlow(batch.length);
    open.sizeBytes += batch.copy(gathered, open.sizeBytes);
    open.endOffset = header.lastOffset + 1;
    open.maxTimestamp = Math.max(open.maxTimestamp, header.maxTimestamp);
    indexer.add(header, cursor.position);
    if (cursor.position === 0) firstBatchTimestamp = header.maxTimestamp;
    if (!(header.attributes & Attribute.control)) recordCount += exactHeader(batch, header).recordCount;
    if (!atEnd) producers.replay(header, cursor);
  }
  if (cursor.damage) throw damaged(cursor.damage);
  if (open.sizeBytes > 0) closeChunk();

  const { offsetIndex, timeIndex } = indexer.finish();
  return {
    md5: md5.digest('base64'),
    recordCount,
    maxTimestamp: indexer.maxTimestamp,
    firstBatchTimestamp,
    endsInTransaction: producers.all().some(({ transactionFirstOffset }) => transactionFirstOffset >= 0),
    parts: {
      map: encodeMap({
        chunks,
        aborted: findAborted(disk, dir, segment.abortingOffsets, { fromOffset: 0, endOffset }),
      }),
      '.index': offsetIndex,
      '.timeindex': timeIndex,
      '.txnindex': readFile(disk, pathOf(dir, baseOffset, '.txnindex')) ?? Buffer.alloc(0),
      '.snapshot': encodeSnapshot(producers.all()),
    },
  };
}
