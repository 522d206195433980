// Writes a damaged segment anew. Its good batches are copied, and empty batches, such as the cleaner leaves, take the
// lost offsets: consumers step over them, and no offset is ever given out twice.

import type { Disk, File } from '../../platform/disk/disk.ts';
import { buildEmptyBatch } from '../../record/build.ts';
import { buildMarker, type MarkerFields } from '../../record/control.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { listRepair, SEGMENT_LIST_FILE } from '../../storage/format/segment-list.ts';
import { markEndUnknownNow, readUnknownEnd } from '../../storage/format/unknown-end.ts';
import { type FileWindow, withWindow } from '../../storage/scan/file-window.ts';
import type { PartitionContext } from './context.ts';
import type { DamagedRange, DamagedRanges } from './damaged-ranges.ts';
import { type MarkerPlan, planMarkers } from './lost-markers.ts';
import type { Repairer } from './repairer.ts';
import { offsetsText } from './report.ts';

function markersIn({ lost }: DamagedRange, { markers }: MarkerPlan): [number, MarkerFields][] {
  return lost
    ? [...markers].filter(([offset]) => offset >= lost.first && offset <= lost.last).sort(([a], [b]) => a - b)
    : [];
}

function fillerBatchesOf(range: DamagedRange, plan: MarkerPlan): Buffer[] {
  const { lost, leaderEpoch } = range;
  if (!lost) return [];
  const batches: Buffer[] = [];
  let next = lost.first;
  for (const [baseOffset, marker] of markersIn(range, plan)) {
    if (baseOffset > next) batches.push(buildEmptyBatch(next, baseOffset - 1, leaderEpoch));
    batches.push(buildMarker({ ...marker, baseOffset, leaderEpoch }));
    next = baseOffset + 1;
  }
  return next > lost.last ? batches : [...batches, buildEmptyBatch(next, lost.last, leaderEpoch)];
}

function copyAround(source: FileWindow, ranges: readonly DamagedRange[], plan: MarkerPlan, target: File): void {
  let [read, written] = [0, 0];
  const append = (chunks: Iterable<Buffer>): void => {
    for (const chunk of chunks) {
      target.write([chunk], written);
      written += chunk.length;
    }
  };
  for (const range of ranges) {
    append(source.chunks(read, range.position));
    append(range.repairedHeader ? [range.repairedHeader] : fillerBatchesOf(range, plan));
    read = range.repairedHeader ? range.position + HEADER_BYTES : range.end;
  }
  append(source.chunks(read, source.sizeBytes));
}

function describe(range: DamagedRange, plan: MarkerPlan): string {
  const { position, end, lost } = range;
  if (range.repairedHeader) return `repaired the header at byte ${position}, and lost nothing`;
  const markers = markersIn(range, plan).map(([offset, { commits, producerId }]) => {
    return `. Wrote the ${commits ? 'commit' : 'abort'} of producer ${producerId} again at offset ${offset}`;
  });
  const removal = end > position ? `took out ${end - position} bytes at byte ${position}` : range.cause;
  return `${removal}${lost ? `, and gave up ${offsetsText(lost)}` : ''}${markers.join('')}`;
}

/** Leaves the indexes empty, which is valid for any segment, and the next pass fills them. */
export function salvage(
  disk: Disk,
  { dir, segmentList }: PartitionContext,
  ranges: DamagedRanges,
  repairer: Repairer,
): void {
  const plan = planMarkers(disk, dir, ranges);
  const bySegment = new Map<number, DamagedRange[]>();
  for (const range of ranges.all) {
    if (!bySegment.has(range.baseOffset)) bySegment.set(range.baseOffset, []);
    bySegment.get(range.baseOffset)?.push(range);
  }
  const last = ranges.all.find(({ hidesEnd }) => hidesEnd);
  if (last && !readUnknownEnd(disk, dir)) {
    const reachedOffset = last.lost ? last.lost.last + 1 : last.baseOffset;
    markEndUnknownNow(disk, dir, { cause: 'the end of its log is missing', reachedOffset });
  }
  for (const [baseOffset, own] of bySegment) {
    const path = pathOf(dir, baseOffset, '.log');
    const original = repairer.keep(path);
    const fill = (target: File): void => {
      withWindow(disk, path, (source) => copyAround(source, own, plan, target));
      for (const index of [pathOf(dir, baseOffset, '.index'), pathOf(dir, baseOffset, '.timeindex')]) {
        repairer.keep(index);
        repairer.replace(index, () => {});
      }
      const filled = own.flatMap(({ lost }) => (lost ? { baseOffset: lost.first, endOffset: lost.last + 1 } : []));
      if (segmentList === 'stale') disk.remove(`${dir}/${SEGMENT_LIST_FILE}`);
      else listRepair(disk, dir, [baseOffset], filled);
    };
    repairer.replace(path, fill, disk.stat(path)?.modifiedMs);
    for (const range of own) {
      repairer.note({
        path,
        message: describe(range, plan),
        ...(original && { original }),
        ...(range.lost && { lostOffsets: range.lost }),
      });
    }
  }
  for (const message of plan.remarks) repairer.note({ path: dir, message });
}
