import { isInternalTopic } from '../metadata/topic-names.ts';
import type { Disk, File } from '../platform/disk/disk.ts';

export interface TestDiskOptions {
  /** Nothing in a temporary directory need survive a loss of power, and syncs are most of a start's waiting. */
  skipsSyncs: boolean;
  isFull(): boolean;
  onRejection(): void;
}

const NO_SYNCS = { sync(): void {}, syncAsync: async (): Promise<void> => {} };

/** What the broker writes for itself goes on, as it does out of the reserve on a disk that is really full. */
function holdsRecords(path: string): boolean {
  const topic = /([^/]+)-\d+\/\d+\.log(\.cleaned)?$/.exec(path)?.[1];
  return topic !== undefined && topic !== '__cluster_metadata' && !isInternalTopic(topic);
}

/** The real disk, with no room while it is said to be full. */
export function testDisk(real: Disk, { skipsSyncs, isFull, onRejection }: TestDiskOptions): Disk {
  const syncs = skipsSyncs ? NO_SYNCS : {};
  return {
    ...real,
    ...syncs,
    open(path, mode) {
      const file = real.open(path, mode);
      const write: File['write'] = (chunks, position) => {
        if (isFull() && holdsRecords(path) && chunks.some(({ length }) => length > 0)) {
          onRejection();
          throw Object.assign(new Error(`ENOSPC: no space left on device, write '${path}'`), { code: 'ENOSPC' });
        }
        file.write(chunks, position);
      };
      return Object.assign(Object.create(file), syncs, { write });
    },
    space: (path) => ({ ...real.space(path), ...(isFull() && { usableBytes: 0 }) }),
  };
}
