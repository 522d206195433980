import { formatBytes } from '../../../config/units.ts';
import type { SideCopies, SideCopyReport } from '../../../reports/explain/side-copies.ts';
import { offsetsOf } from '../../../reports/sentences.ts';
import { counted } from '../../../reports/words.ts';
import { wrap } from './prose.ts';

/** Without --all. */
const MAX_SHOWN = 10;

function extentOf({ sizeBytes, baseOffset, endOffset }: SideCopyReport): string {
  const size = sizeBytes === null ? 'size unknown' : formatBytes(sizeBytes);
  if (baseOffset === null) return size;
  if (endOffset === null) return `${size}, offsets from ${baseOffset}`;
  return endOffset > baseOffset ? `${size}, offsets ${offsetsOf(baseOffset, endOffset)}` : size;
}

/** A broker of an earlier release reports none. */
export function sideCopiesText(copies: SideCopies | undefined, showsAll: boolean): string[] {
  if (!copies?.count) return [];
  const shown = showsAll ? copies.listed : copies.listed.slice(0, MAX_SHOWN);
  const more = counted(copies.count - shown.length, 'smaller one');
  return [
    `${counted(copies.count, 'copy', 'copies')} outside the logs, ${formatBytes(copies.sizeBytes)}`,
    ...shown.flatMap((copy) => [`  ${copy.location}: ${extentOf(copy)}`, ...wrap(copy.why, '    ')]),
    ...(shown.length < copies.count ? [`  ${more}${showsAll ? ' did not fit' : ', which --all lists'}`] : []),
  ];
}
