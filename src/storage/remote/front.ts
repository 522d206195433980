import type { Semaphore } from '../../platform/semaphore.ts';
import type { FrontRead, RemoteFront } from '../log/expired-front.ts';
import { arrivalBoundOf } from '../policy/max-age.ts';
import type { Manifest } from './catalog.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';

const NO_BATCHES = Buffer.alloc(0);

/** Lets the search for expired records go through a log's remote part. Each read takes one of `slots`. */
export function remoteFrontOf(remote: RemoteLog, remoteStorage: RemoteStorage, slots: Semaphore): RemoteFront {
  const segmentAt = (offset: number): Manifest | undefined => remote.segments[remote.indexOf(offset)];
  const readChunk = async (segment: Manifest, offset: number, timestamp: number): Promise<FrontRead> => {
    const { chunks } = await remoteStorage.downloadMap(remote.prefix, segment);
    const later = chunks.filter(({ endOffset }) => endOffset > offset);
    const chunk = later.find(({ maxTimestamp }) => maxTimestamp >= timestamp);
    const olderOffset = (chunk ? later[later.indexOf(chunk) - 1] : later.at(-1))?.endOffset ?? offset;
    if (!chunk) return { olderOffset, batches: NO_BATCHES, endOffset: segment.endOffset };
    const batches = await remoteStorage.downloadChunk(remote.prefix, segment, chunk);
    remote.traffic.fetchedBytes += batches.length;
    return { olderOffset, batches, endOffset: chunk.endOffset };
  };
  return {
    segmentFrom(offset) {
      const segment = segmentAt(offset);
      if (!segment || segment.baseOffset > offset) remote.expectKnown();
      return segment;
    },
    arrivalFrom(offset) {
      const segment = segmentAt(offset);
      return segment && { endOffset: segment.endOffset, atMs: arrivalBoundOf(segment, remote.log.config) };
    },
    async read(offset, timestamp) {
      const segment = segmentAt(offset);
      const nothing = { olderOffset: offset, batches: NO_BATCHES, endOffset: offset };
      if (!segment) return nothing;
      const reading = slots.run(() => readChunk(segment, offset, timestamp));
      // A segment that is rewritten or deleted while it is being read is no fault.
      return reading.catch((error: unknown) => (remote.has(segment) ? Promise.reject(error) : nothing));
    },
  };
}
