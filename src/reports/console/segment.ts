// One segment: why it is kept, its files and its batches.

import { batchesIn } from '../../client/fetch.ts';
import { resolveStorageConfig } from '../../config/broker-config.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { Attribute, type BatchHeader, CODECS } from '../../record/header.ts';
import type { PartitionName } from '../../storage/format/file-names.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { type CleaningReport, reportCleaning } from '../explain/cleaning.ts';
import { reportSegments, type SegmentReport } from '../explain/segments.ts';
import { countAcrossTiers, expectPartition, type NodeSource } from '../source/source.ts';
import { dirOf, type PartitionView, type RecordCount, type SegmentFile, segmentIndexOf } from '../source/view.ts';
import { type Contents, contentsJob } from './jobs.ts';

const PAGE_BATCHES = 20;
const COUNT_WAIT_MS = 200;
const REMOTE_READ_BYTES = 1024 * 1024;

export interface BatchLine extends Pick<BatchHeader, 'baseOffset' | 'lastOffset' | 'sizeBytes' | 'maxTimestamp'> {
  readonly records: number;
  /** The position is in the `.log` file. It is null for a batch that was read from the store. */
  readonly position: number | null;
  /** Traits are such things as the codec and the producer. */
  readonly traits: readonly string[];
}

export interface SegmentDetail {
  readonly nowMs: number;
  readonly segment: SegmentReport;
  readonly cleaning: CleaningReport | null;
  readonly files: readonly SegmentFile[];
  readonly batches: readonly BatchLine[];
  /** The next page of batches begins here, if there is one. */
  readonly nextOffset: number | null;
  /** This says why batches are missing. */
  readonly problem: string | null;
}

function lineOf({ header, position }: Contents['batches'][number]): BatchLine {
  const { baseOffset, lastOffset, sizeBytes, maxTimestamp, recordCount, attributes, producerId, magic } = header;
  const traits = [
    magic < 2 && `format v${magic}`,
    attributes & Attribute.codec && CODECS[attributes & Attribute.codec],
    attributes & Attribute.control ? 'marker' : attributes & Attribute.transactional && 'transactional',
    attributes & Attribute.deleteHorizon && 'delete horizon',
    producerId >= 0 && `producer ${producerId}`,
  ].filter((trait) => typeof trait === 'string');
  return { baseOffset, lastOffset, sizeBytes, maxTimestamp, records: recordCount, position, traits };
}

async function readRemote(
  source: NodeSource,
  view: PartitionView,
  offset: number,
  endOffset: number,
): Promise<Contents> {
  if (endOffset <= source.firstFetchableOffset(view)) {
    return { files: [], batches: [], damage: 'Its batches are in remote storage, which only a running broker reads.' };
  }
  const headers = [...batchesIn(view, await source.fetch(view, offset, REMOTE_READ_BYTES))].map(({ header }) => header);
  const own = headers.filter(({ baseOffset }) => baseOffset < endOffset).slice(0, PAGE_BATCHES);
  return { files: [], batches: own.map((header) => ({ header, position: null })), damage: undefined };
}

/** Describes the segment that holds `offset`, which may begin earlier after compaction. */
export async function inspectSegment(
  source: NodeSource,
  request: PartitionName & { offset: number; batchesFrom: number | undefined; mayRead: boolean },
): Promise<SegmentDetail> {
  const { runner } = source;
  const view = await expectPartition(source, request);
  const log = acrossTiers(view.log);
  const index = segmentIndexOf(log, request.offset);
  const summaries = log.segments.slice(index, index + 1);
  if (request.offset < (summaries[0]?.baseOffset ?? 0)) {
    const message = `It has been deleted, and the log now starts at offset ${log.logStartOffset}. Choose another.`;
    throw new KlammError('KLAMM_SEGMENT_GONE', message);
  }
  const nowMs = source.nowMs();
  const cleaning = reportCleaning(view, resolveStorageConfig(source.layers).cleaner, nowMs);
  const counts: (RecordCount | undefined)[] = [];
  [counts[index]] = await countAcrossTiers(source, view, summaries, COUNT_WAIT_MS);
  const segment = reportSegments(view, cleaning, { from: index, limit: 1, counts }, nowMs)[0] as SegmentReport;

  const { baseOffset, endOffset, sizeBytes: toPosition } = segment;
  const offset = Math.max(baseOffset, request.batchesFrom ?? 0);
  const limit = request.mayRead ? PAGE_BATCHES : 0;
  const readContents = (): Promise<Contents> | undefined => {
    if (segment.tier === 'remote') return limit > 0 ? readRemote(source, view, offset, endOffset) : undefined;
    return runner.run(contentsJob, {
      dir: dirOf(view),
      swapPaths: view.swapPaths,
      baseOffset,
      toPosition,
      offset,
      limit,
    });
  };
  const contents = await readContents()?.catch((error: unknown): Contents => {
    if (!codeOf(error)) throw error;
    return { files: [], batches: [], damage: messageOf(error) };
  });
  const batches = contents?.batches.map(lineOf) ?? [];
  const followingOffset = (batches.at(-1)?.lastOffset ?? Infinity) + 1;
  const hasMore = followingOffset < endOffset && (batches.length === limit || segment.tier === 'remote');
  return {
    nowMs,
    segment,
    cleaning,
    files: [...(contents?.files ?? []), ...source.remoteFiles(view, baseOffset)],
    batches,
    nextOffset: hasMore ? followingOffset : null,
    problem: request.mayRead ? (contents?.damage ?? null) : 'Listing batches needs Read on the topic. Ask for an ACL.',
  };
}
