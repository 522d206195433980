// A partition's folder as a broker would find it, without the mending that a broker would do.
import { emptyFacts } from '../../log/empty-segment.ts';
import { pathOf } from '../../log/file-names.ts';
import { decodeSnapshot } from '../../log/producer-snapshot.ts';
import { type Producer, Producers } from '../../log/producers.ts';
import { inspectSegment } from '../../log/recovery/inspect.ts';
import type { SegmentFacts } from '../../log/segment.ts';
import type { LogSummary } from '../../log/summary.ts';
import type { Disk } from '../../platform/disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { readFile } from '../../platform/files.ts';
import type { Job, Steps } from '../../platform/jobs.ts';
import { readMarker } from '../../record/control.ts';
import { Attribute, NO_TIMESTAMP } from '../../record/header.ts';
import { walkBatches } from '../segment-walk.ts';
import { listOffsets, type PartitionFolder } from './listing.ts';

export interface FoundLog {
  readonly log: LogSummary;
  readonly producers: readonly Producer[];
  readonly damage: readonly string[];
}

interface Walked {
  facts: SegmentFacts;
  nextOffset: number;
  damage?: string | undefined;
}

/** Closed segments are known from the ends of their indexes. Only what follows the last snapshot is walked. */
export const readLogJob: Job<PartitionFolder, FoundLog> = {
  name: 'read-log',
  *run({ folder, logStartOffset: checkpoint }, { disk }) {
    const entries = disk.list(folder);
    const bases = listOffsets(entries, '.log');
    const snapshot = newestSnapshot(disk, folder, listOffsets(entries, '.snapshot'), bases[0] ?? 0);
    const producers = new Producers(snapshot.producers);
    const walked: Walked[] = [];
    for (const [index, baseOffset] of bases.entries()) {
      const inspected = inspectSegment(disk, folder, baseOffset);
      const isBehindSnapshot = (bases[index + 1] ?? inspected?.nextOffset ?? Infinity) <= snapshot.offset;
      if (inspected && isBehindSnapshot) walked.push(inspected);
      else {
        const from = { producers, fromOffset: snapshot.offset, isActive: index === bases.length - 1 };
        walked.push(yield* walkSegment(disk, folder, baseOffset, from));
      }
      yield;
    }

    const endOffset = Math.max(walked.at(-1)?.nextOffset ?? 0, checkpoint);
    const segments = walked.map(({ facts }, index) => ({
      baseOffset: bases[index] as number,
      endOffset: bases[index + 1] ?? endOffset,
      ...facts,
    }));
    if (segments.length === 0) segments.push({ baseOffset: endOffset, endOffset, ...emptyFacts(0) });
    const logStartOffset = Math.max(checkpoint, bases[0] ?? 0);
    const lastStableOffset = Math.max(logStartOffset, Math.min(endOffset, producers.firstUnstableOffset(endOffset)));
    return {
      log: { logStartOffset, lastStableOffset, highWatermark: endOffset, segments },
      producers: producers.all(),
      damage: walked.flatMap(({ damage }) => damage ?? []),
    };
  },
};

function newestSnapshot(
  disk: Disk,
  folder: string,
  offsets: readonly number[],
  firstBase: number,
): { offset: number; producers: Producer[] } {
  for (const offset of offsets.filter((each) => each >= firstBase).reverse()) {
    const producers = decodeSnapshot(readFile(disk, pathOf(folder, offset, '.snapshot')));
    if (producers) return { offset, producers };
  }
  return { offset: 0, producers: [] };
}

function* walkSegment(
  disk: Disk,
  folder: string,
  baseOffset: number,
  { producers, fromOffset, isActive }: { producers: Producers; fromOffset: number; isActive: boolean },
): Steps<Walked> {
  const { sizeBytes: fileBytes = 0, modifiedMs = 0 } = disk.stat(pathOf(folder, baseOffset, '.log')) ?? {};
  let [nextOffset, maxTimestamp, firstBatchTimestamp] = [baseOffset, NO_TIMESTAMP, NO_TIMESTAMP];
  const stretch = { folder, baseOffset, fromPosition: 0, toPosition: fileBytes };
  const { position, damage } = yield* walkBatches(disk, stretch, (header, cursor) => {
    if (header.lastOffset < nextOffset || !Number.isSafeInteger(header.lastOffset)) {
      throw new KlammError('KLAMM_CORRUPT_BATCH', `the batch has offset ${header.baseOffset}, which is out of order`);
    }
    if (cursor.position === 0) firstBatchTimestamp = header.maxTimestamp;
    maxTimestamp = Math.max(maxTimestamp, header.maxTimestamp);
    nextOffset = header.lastOffset + 1;
    if (header.lastOffset < fromOffset) return true;
    const marker = header.attributes & Attribute.control ? readMarker(cursor.bytes()) : undefined;
    if (marker) producers.applyMarker(header, marker);
    else if (header.attributes & Attribute.transactional && !(header.attributes & Attribute.control)) {
      producers.applyData(header);
    }
    return true;
  });
  // The active segment may end in a batch that is being written, or in room that was set aside for more.
  const facts = { sizeBytes: isActive ? position : fileBytes, maxTimestamp, firstBatchTimestamp, modifiedMs };
  return { facts, nextOffset, damage: isActive ? undefined : damage };
}
