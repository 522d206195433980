import type { Boundary } from './checking-cursor.ts';

const MAX_DESCRIBED_FLAWS = 10;

/** Bytes of a segment that hold no good batch, and the offsets that they may have held. */
export interface Flaw {
  from: Boundary;
  to: Boundary;
  cause: string;
}

/** A badly damaged segment must not flood the broker's log. */
export function describeFlaws(path: string, flaws: readonly Flaw[]): string[] {
  const lines = flaws.slice(0, MAX_DESCRIBED_FLAWS).map((flaw) => describeFlaw(path, flaw));
  const more = flaws.length - lines.length;
  return more > 0 ? [...lines, `${path} is damaged in ${more} more places, which \`klamm verify\` lists.`] : lines;
}

export function describeFlaw(path: string, { from, to, cause }: Flaw): string {
  const [first, last] = [from.nextOffset, to.nextOffset - 1];
  const offsets = first === last ? `Offset ${first}` : `Offsets ${first} to ${last}`;
  const loss = last < first ? 'No offset is missing' : `${offsets} cannot be read`;
  return `${path}, byte ${from.position}: ${cause}. ${loss}. Restore the file from a copy, or run \`klamm verify --repair\`.`;
}
