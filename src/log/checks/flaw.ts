import { readInt64 } from '../../platform/bytes.ts';
import type { Steps } from '../../platform/jobs.ts';
import { At, HEADER_BYTES, MAGIC, PREFIX_BYTES } from '../../record/header.ts';
import { BatchCursor, type ByteSource } from '../batch-cursor.ts';
import { MAX_RELATIVE_OFFSET } from '../index-format.ts';
import { type Boundary, CheckingCursor, type SegmentBounds } from './checking-cursor.ts';

const WINDOW_BYTES = 256 << 10;
const MAX_DESCRIBED_FLAWS = 10;
const HEAD_BYTES = At.magic + 1;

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

/** The first good batch after the bad one at `from`. */
export function* findGoodBatch(source: ByteSource, bounds: SegmentBounds, from: Boundary): Steps<Boundary | undefined> {
  const head = Buffer.allocUnsafe(HEADER_BYTES);
  const afterGap = { ...bounds, flushedOffset: undefined };
  const goodAt = (position: number): Boundary | undefined => {
    const header = new CheckingCursor(source, afterGap, { ...from, position }, head).next();
    return header && { position, nextOffset: header.baseOffset };
  };
  let found: Boundary | undefined;
  const window = Buffer.allocUnsafeSlow(Math.min(WINDOW_BYTES + HEAD_BYTES, bounds.sizeBytes - from.position));
  for (let start = from.position + 1; !found && start < bounds.sizeBytes; start += WINDOW_BYTES) {
    const count = Math.min(WINDOW_BYTES, source.read(window, start) - HEAD_BYTES);
    for (let at = 0; !found && at < count; at++) {
      if (!mayBeBatch(window, at, bounds.sizeBytes - start - at, from.nextOffset, bounds)) continue;
      found = goodAt(start + at);
      yield;
    }
    yield;
  }
  // A record's value may itself be a batch. Then the batches from there on do not lead to the bad one's end.
  const badBytes = new BatchCursor(source, from.position, bounds.sizeBytes, head).next()?.sizeBytes ?? 0;
  const claimedEnd = from.position + badBytes;
  if (!found || found.position >= claimedEnd) return found;
  const chain = new BatchCursor(source, found.position, claimedEnd, window);
  while (chain.next());
  if (!chain.damage) return found;
  return claimedEnd === bounds.sizeBytes ? undefined : (goodAt(claimedEnd) ?? found);
}

function mayBeBatch(bytes: Buffer, at: number, leftBytes: number, nextOffset: number, bounds: SegmentBounds): boolean {
  if ((bytes[at + At.magic] as number) > MAGIC) return false;
  const sizeBytes = PREFIX_BYTES + bytes.readInt32BE(at + At.length);
  if (sizeBytes <= HEAD_BYTES || sizeBytes > leftBytes) return false;
  const offset = readInt64(bytes, at);
  return offset >= nextOffset && offset < bounds.endOffset && offset - bounds.baseOffset <= MAX_RELATIVE_OFFSET;
}
