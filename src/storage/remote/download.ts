import { asBuffer } from '../../platform/bytes.ts';
import { readHeader } from '../../record/header.ts';
import type { Manifest, PartName } from './manifest.ts';
import type { RemoteStorage } from './remote-storage.ts';
import { decodeMap, type SegmentMap } from './segment-map.ts';

const CHUNKS_AT_ONCE = 4;

export async function downloadPart(
  { io, signal }: RemoteStorage,
  dir: string,
  { name, parts }: Manifest,
  part: PartName,
): Promise<Buffer> {
  return asBuffer(await io.call('getPart', { ...parts[part], key: `${dir}${name}.indexes` }, signal));
}

export async function downloadMap(remoteStorage: RemoteStorage, dir: string, segment: Manifest): Promise<SegmentMap> {
  return decodeMap(await downloadPart(remoteStorage, dir, segment, 'map'));
}

/** A segment's `.log`, in order. Each piece has passed its checksum. */
export async function* downloadRecords(
  remoteStorage: RemoteStorage,
  dir: string,
  segment: Manifest,
): AsyncGenerator<Uint8Array> {
  const { chunks } = await downloadMap(remoteStorage, dir, segment);
  const key = `${dir}${segment.name}.log`;
  for (let at = 0; at < chunks.length; at += CHUNKS_AT_ONCE) {
    const some = chunks.slice(at, at + CHUNKS_AT_ONCE);
    yield* await Promise.all(
      some.map((chunk) => remoteStorage.io.call('getPart', { ...chunk, key }, remoteStorage.signal)),
    );
  }
}

/** The rest of one chunk, from the first batch that reaches `offset`. Undefined if the segment has no such batch. */
export async function downloadFrom(
  remoteStorage: RemoteStorage,
  dir: string,
  segment: Manifest,
  offset: number,
): Promise<Buffer | undefined> {
  const chunk = (await downloadMap(remoteStorage, dir, segment)).chunks.find(({ endOffset }) => endOffset > offset);
  if (!chunk) return undefined;
  const bytes = asBuffer(
    await remoteStorage.io.call('getPart', { ...chunk, key: `${dir}${segment.name}.log` }, remoteStorage.signal),
  );
  let position = 0;
  for (let header = readHeader(bytes, 0); header.lastOffset < offset; header = readHeader(bytes, position))
    position += header.sizeBytes;
  return bytes.subarray(position);
}
