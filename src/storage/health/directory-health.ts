import { isDiskFull, withFile } from '../../platform/disk/files.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { DirectoryBudget } from './directory-budget.ts';
import { DiskQueue } from './disk-queue.ts';
import { WriteBehind } from './write-behind.ts';

/** The errors of a device or file system that has failed. Node has no names for EUCLEAN, ESTALE and EBADMSG. */
const DISK_FAULT = /^(EIO|EROFS|ENODEV|ENXIO|ENOTCONN|EREMOTEIO|ESTALE|Unknown system error -(117|116|74))$/;
/** The reserve gives back this much at first, and twice as much each time that the write still fails. */
const FIRST_RELEASE_BYTES = 16 << 10;
/** With less than this free, a disk that has been full still counts as full. */
const MIN_ROOM_BYTES = 64 << 10;
/** For this long after a write was rejected, the disk counts as full unless that write would fit. */
const REJECTION_MS = 60_000;
/** A directory's flushes may hold this share of the descriptors, and its deferred writes as many again. */
const DESCRIPTOR_SHARE = 1 / 8;
/** This many logs of one directory can share a sync. */
const MAX_FLUSHES = 2048;

export function isDiskFault(error: unknown): boolean {
  return DISK_FAULT.test(codeOf(error) ?? '');
}

/** Whether one log directory is full, slow or offline. */
export class DirectoryHealth {
  readonly path: string;
  /** Why the directory is offline. It stays so until the next start. */
  failure: KlammError | undefined;
  /** A write has been rejected for lack of room, and `lookForRoom` has found none since. */
  isFull = false;
  /** This is set while `klamm.log.dir.max.bytes` is. */
  budget: DirectoryBudget | undefined;
  readonly queue: DiskQueue;
  readonly writeBehind: WriteBehind;
  /** Each flush of a log holds a descriptor while it waits for the disk. */
  readonly flushes: Semaphore;
  readonly #machine: Machine;
  readonly #reserve: Reserve;
  /** The largest write that has been rejected lately. */
  #rejected = { sizeBytes: 0, untilMs: -Infinity };

  constructor(machine: Machine, path: string, reserveBytes: number, descriptorLimit: number) {
    this.#machine = machine;
    this.path = path;
    this.queue = new DiskQueue(machine);
    const maxFiles = Math.max(1, Math.floor(descriptorLimit * DESCRIPTOR_SHARE));
    const onFailure = (error: unknown): KlammError => this.fail('a write failed', error);
    this.writeBehind = new WriteBehind(machine, path, this.queue, maxFiles, onFailure);
    this.flushes = new Semaphore(Math.min(MAX_FLUSHES, maxFiles));
    this.#reserve = new Reserve(machine, path, reserveBytes, (file) => this.budget?.usage.recount(file));
  }

  fail(what: string, cause: unknown): KlammError {
    if (!this.failure) {
      const message = `${this.path} is offline, since ${what} (${messageOf(cause)}). Check the disk and restart.`;
      this.failure = new KlammError('KLAMM_DIRECTORY_OFFLINE', message, { cause });
      this.#machine.logger.error(messageOf(this.failure));
    }
    return this.failure;
  }

  /** Marks the directory as offline or full if the error calls for that, and returns the error. */
  note(error: unknown, operation: string, path: string): unknown {
    if (isDiskFault(error)) this.fail(`${operation} ${path} failed`, error);
    if (isDiskFull(error) && !this.isFull) {
      this.isFull = true;
      this.#machine.logger.warn(
        `${this.path} is full. Records are rejected until there is room: lower retention, delete a topic or enlarge the disk.`,
      );
    }
    return error;
  }

  noteRejected(sizeBytes: number): void {
    if (sizeBytes < this.#rejectedBytes) return;
    this.#rejected = { sizeBytes, untilMs: this.#machine.clock.monotonicMs() + REJECTION_MS };
  }

  get #rejectedBytes(): number {
    return this.#machine.clock.monotonicMs() < this.#rejected.untilMs ? this.#rejected.sizeBytes : 0;
  }

  /** Runs a write that may be repeated, with the room of all but `keptShare` of the reserve. */
  withRoom<T>(keptShare: number, write: () => T): T {
    this.#reserve.expect(keptShare);
    for (let releaseBytes = FIRST_RELEASE_BYTES; ; releaseBytes *= 2) {
      try {
        return write();
      } catch (error) {
        if (!isDiskFull(error) || !this.#reserve.release(releaseBytes, keptShare)) throw error;
        this.note(error, 'writing to', this.path);
      }
    }
  }

  /**
   * Restores the reserve, and notes if the disk has room again. Appends do not wait for this, since each just tries.
   */
  lookForRoom(): void {
    if (this.failure) return;
    const { disk, logger } = this.#machine;
    try {
      this.#reserve.restore();
      if (!this.isFull || disk.space(this.path).usableBytes < MIN_ROOM_BYTES + this.#rejectedBytes) return;
      this.isFull = false;
      logger.info(`${this.path} has room again.`);
    } catch (error) {
      if (!isDiskFull(this.note(error, 'keeping the reserve in', this.path))) throw error;
    }
  }
}

// `.klamm-reserve` holds room back for what must be written in order to free a full disk. Its bytes mean nothing,
// and Kafka ignores the file.

const RESERVE_FILE = '.klamm-reserve';

/**
 * The filler is random and as large as a file system's unit of compression, so that it takes the room that it claims.
 */
const FILLER_BYTES = 128 << 10;
/** On a slow disk each call takes long whatever its size, so the default reserve is written in one. */
const FILLERS_PER_WRITE = 32;
/** A small file system must still have room for records. */
const MAX_SHARE_OF_DISK = 1 / 16;

class Reserve {
  readonly #machine: Pick<Machine, 'disk' | 'random'>;
  readonly #directory: string;
  readonly #wantedBytes: number;
  readonly #onResize: (path: string) => void;
  #targetBytes: number | undefined;
  /** This is undefined until the file has been looked at. */
  #heldBytes: number | undefined;

  constructor(
    machine: Pick<Machine, 'disk' | 'random'>,
    directory: string,
    wantedBytes: number,
    onResize: (path: string) => void,
  ) {
    this.#onResize = onResize;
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

  /** Brings the reserve to its full size, whatever has been done to the file. Throws if the disk has no room. */
  restore(): void {
    this.#heldBytes = this.#machine.disk.stat(this.#path)?.sizeBytes ?? 0;
    if (this.#heldBytes > this.#bytesOf(1)) this.release(this.#heldBytes, 1);
    this.expect(1);
  }

  /** Ensures that this share of the reserve is held. Throws if the disk has no room. */
  expect(share: number): void {
    const sizeBytes = this.#bytesOf(share);
    if ((this.#heldBytes ?? 0) >= sizeBytes) return;
    const { disk, random } = this.#machine;
    withFile(disk, this.#path, 'write', (file) => {
      let filler: Buffer | undefined;
      for (this.#heldBytes = file.size(); this.#heldBytes < sizeBytes; this.#heldBytes = file.size()) {
        filler ??= random.bytes(Math.min(FILLER_BYTES, sizeBytes - this.#heldBytes));
        const chunks: Buffer[] = [];
        for (let at = this.#heldBytes; at < sizeBytes && chunks.length < FILLERS_PER_WRITE; at += filler.length)
          chunks.push(filler.subarray(0, sizeBytes - at));
        file.write(chunks, this.#heldBytes);
      }
    });
    this.#onResize(this.#path);
  }

  /** Gives up to `sizeBytes` back to the disk, but keeps `keptShare`. Returns whether it gave any. */
  release(sizeBytes: number, keptShare: number): boolean {
    const { disk } = this.#machine;
    const heldBytes = disk.stat(this.#path)?.sizeBytes ?? 0;
    const leftBytes = Math.max(this.#bytesOf(keptShare), heldBytes - sizeBytes);
    if (leftBytes >= heldBytes) return false;
    this.#heldBytes = leftBytes;
    withFile(disk, this.#path, 'write', (file) => file.truncate(leftBytes));
    this.#onResize(this.#path);
    return true;
  }
}

/** The share of the reserve that a write to this file must leave. `name` is relative to the log directory. */
export function keptShareFor(name: string): number {
  const [dir, file] = name.split('/');
  // The checkpoints and the metadata are what deleting a topic or lowering its retention writes.
  if (file === undefined || dir === '__cluster_metadata-0') return 0;
  // Consumer offsets may draw on the reserve, since a group has to store its state in order to read.
  const isRecords = file.endsWith('.log') && !/^__consumer_offsets-\d+$/.test(dir as string);
  return isRecords || file.endsWith('.cleaned') || file === 'partition.metadata' ? 1 : 0.5;
}
