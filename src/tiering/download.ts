import { asBuffer } from '../platform/bytes.ts';
import { readHeader } from '../record/header.ts';
import type { Manifest, PartName } from './manifest.ts';
import { decodeMap, type SegmentMap } from './segment-map.ts';
import type { Shelf } from './shelf.ts';

const CHUNKS_AT_ONCE = 4;

export async function downloadPart(
  { io, signal }: Shelf,
  folder: string,
  { name, parts }: Manifest,
  part: PartName,
): Promise<Buffer> {
  return asBuffer(await io.call('getPart', { ...parts[part], key: `${folder}${name}.indexes` }, signal));
}

export async function downloadMap(shelf: Shelf, folder: string, segment: Manifest): Promise<SegmentMap> {
  return decodeMap(await downloadPart(shelf, folder, segment, 'map'));
}

/** A segment's `.log`, in order. Each piece has passed its checksum. */
export async function* downloadRecords(shelf: Shelf, folder: string, segment: Manifest): AsyncGenerator<Uint8Array> {
  const { chunks } = await downloadMap(shelf, folder, segment);
  const key = `${folder}${segment.name}.log`;
  for (let at = 0; at < chunks.length; at += CHUNKS_AT_ONCE) {
    const some = chunks.slice(at, at + CHUNKS_AT_ONCE);
    yield* await Promise.all(some.map((chunk) => shelf.io.call('getPart', { ...chunk, key }, shelf.signal)));
  }
}

/** The rest of one chunk, from the first batch that reaches `offset`. Undefined if the segment has no such batch. */
export async function downloadFrom(
  shelf: Shelf,
  folder: string,
  segment: Manifest,
  offset: number,
): Promise<Buffer | undefined> {
  const chunk = (await downloadMap(shelf, folder, segment)).chunks.find(({ endOffset }) => endOffset > offset);
  if (!chunk) return undefined;
  const bytes = asBuffer(
    await shelf.io.call('getPart', { ...chunk, key: `${folder}${segment.name}.log` }, shelf.signal),
  );
  let position = 0;
  for (let header = readHeader(bytes, 0); header.lastOffset < offset; header = readHeader(bytes, position))
    position += header.sizeBytes;
  return bytes.subarray(position);
}
