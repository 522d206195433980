import { KlammError } from '../../platform/errors.ts';
import type { Boundary } from './checking-cursor.ts';

const MAX_DESCRIBED_CORRUPT_RANGES = 10;

/** Bytes of a segment that hold no good batch, and the offsets that they may have held. */
export interface CorruptRange {
  from: Boundary;
  to: Boundary;
  cause: string;
}

/** A badly damaged segment must not flood the broker's log. */
export function describeCorruptRanges(path: string, corruptRanges: readonly CorruptRange[]): string[] {
  const lines = corruptRanges
    .slice(0, MAX_DESCRIBED_CORRUPT_RANGES)
    .map((corruptRange) => describeCorruptRange(path, corruptRange));
  const more = corruptRanges.length - lines.length;
  return more > 0 ? [...lines, `${path} is damaged in ${more} more places, which \`klamm verify\` lists.`] : lines;
}

export function describeCorruptRange(path: string, { from, to, cause }: CorruptRange): string {
  const [first, last] = [from.nextOffset, to.nextOffset - 1];
  const offsets = first === last ? `Offset ${first}` : `Offsets ${first} to ${last}`;
  const loss = last < first ? 'No offset is missing' : `${offsets} cannot be read`;
  return `${path}, byte ${from.position}: ${cause}. ${loss}. Restore the file from a copy, or run \`klamm verify --repair\`.`;
}

export function corruptBatch(path: string, position: number, cause: string): KlammError {
  return new KlammError('KLAMM_CORRUPT_BATCH', `${path}, byte ${position}: ${cause}.`);
}
