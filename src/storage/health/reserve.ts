// `.klamm-reserve` holds room back for what must be written in order to free a full disk. Its bytes mean nothing,
// and Kafka ignores the file.
import { withFile } from '../../platform/disk/files.ts';
import type { Machine } from '../../platform/machine.ts';

const RESERVE_FILE = '.klamm-reserve';

/** Random, and as large as the unit in which file systems compress, so that it takes the room that it claims. */
const FILLER_BYTES = 128 << 10;
/** A small file system must still have room for records. */
const MAX_SHARE_OF_DISK = 1 / 16;

export class Reserve {
  readonly #machine: Pick<Machine, 'disk' | 'random'>;
  readonly #directory: string;
  readonly #wantedBytes: number;
  #targetBytes: number | undefined;
  /** Undefined until the file has been looked at. */
  #heldBytes: number | undefined;

  constructor(machine: Pick<Machine, 'disk' | 'random'>, directory: string, wantedBytes: number) {
    this.#machine = machine;
    this.#directory = directory;
    this.#wantedBytes = wantedBytes;
  }

  get #path(): string {
    return `${this.#directory}/${RESERVE_FILE}`;
  }

  #bytesOf(share: number): number {
    this.#targetBytes ??= Math.min(
      this.#wantedBytes,
      this.#machine.disk.space(this.#directory).totalBytes * MAX_SHARE_OF_DISK,
    );
    return Math.floor(share * this.#targetBytes);
  }

  /** Brings it to its full size, whatever has been done to the file. Throws if the disk has no room. */
  restore(): void {
    this.#heldBytes = this.#machine.disk.stat(this.#path)?.sizeBytes ?? 0;
    if (this.#heldBytes > this.#bytesOf(1)) this.release(this.#heldBytes, 1);
    this.expect(1);
  }

  /** Sees to it that this share of it is there. Throws if the disk has no room. */
  expect(share: number): void {
    const sizeBytes = this.#bytesOf(share);
    if ((this.#heldBytes ?? 0) >= sizeBytes) return;
    const { disk, random } = this.#machine;
    withFile(disk, this.#path, 'write', (file) => {
      let filler: Buffer | undefined;
      for (this.#heldBytes = file.size(); this.#heldBytes < sizeBytes; this.#heldBytes = file.size()) {
        filler ??= random.bytes(Math.min(FILLER_BYTES, sizeBytes - this.#heldBytes));
        file.write([filler.subarray(0, sizeBytes - this.#heldBytes)], this.#heldBytes);
      }
    });
  }

  /** Gives up to `sizeBytes` back to the disk, but keeps `keptShare`. Returns whether it gave any. */
  release(sizeBytes: number, keptShare: number): boolean {
    const { disk } = this.#machine;
    const heldBytes = disk.stat(this.#path)?.sizeBytes ?? 0;
    const leftBytes = Math.max(this.#bytesOf(keptShare), heldBytes - sizeBytes);
    if (leftBytes >= heldBytes) return false;
    this.#heldBytes = leftBytes;
    withFile(disk, this.#path, 'write', (file) => file.truncate(leftBytes));
    return true;
  }
}

/** The share of the reserve that a write to this file must leave. `name` is relative to the log directory. */
export function keptShareFor(name: string): number {
  const [dir, file] = name.split('/');
  // The checkpoints and the metadata are what deleting a topic or lowering its retention writes.
  if (file === undefined || dir === '__cluster_metadata-0') return 0;
  // A group has to store its state in order to read.
  const isRecords = file.endsWith('.log') && !/^__consumer_offsets-\d+$/.test(dir as string);
  return isRecords || file.endsWith('.cleaned') || file === 'partition.metadata' ? 1 : 0.5;
}
