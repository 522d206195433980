import { isDiskFull } from '../../platform/disk/files.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { Reserve } from './reserve.ts';

/** What a device or a file system that has failed answers. Node has no names for EUCLEAN, ESTALE and EBADMSG. */
const DISK_FAULT = /^(EIO|EROFS|ENODEV|ENXIO|ENOTCONN|EREMOTEIO|ESTALE|Unknown system error -(117|116|74))$/;
/** Doubled each time that it proves too little. */
const FIRST_RELEASE_BYTES = 16 << 10;
/** With less than this free, a disk that has been full still counts as full. */
const MIN_ROOM_BYTES = 64 << 10;
/** For this long after a write was rejected, the disk counts as full unless that write would fit. */
const REJECTION_MS = 60_000;

export function isDiskFault(error: unknown): boolean {
  return DISK_FAULT.test(codeOf(error) ?? '');
}

/** Whether one log directory is full or offline. */
export class DirectoryHealth {
  readonly path: string;
  /** Why it is offline, which it stays until the next start. */
  failure: KlammError | undefined;
  /** A write has been rejected for lack of room, and `lookForRoom` has found none since. */
  isFull = false;
  readonly #machine: Machine;
  readonly #reserve: Reserve;
  /** The largest of late. */
  #rejected = { sizeBytes: 0, untilMs: -Infinity };

  constructor(machine: Machine, path: string, reserveBytes: number) {
    this.#machine = machine;
    this.path = path;
    this.#reserve = new Reserve(machine, path, reserveBytes);
  }

  fail(what: string, cause: unknown): KlammError {
    if (!this.failure) {
      const message = `${this.path} is offline, since ${what} (${messageOf(cause)}). Check the disk and restart.`;
      this.failure = new KlammError('KLAMM_DIRECTORY_OFFLINE', message, { cause });
      this.#machine.logger.error(messageOf(this.failure));
    }
    return this.failure;
  }

  /** Draws the consequences of an error that an operation on `path` has met, and returns the error. */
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

  /** Appends do not wait for this: each tries for itself. */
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
