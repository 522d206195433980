import type { File } from '../../platform/disk/disk.ts';
import type { Machine } from '../../platform/machine.ts';
import { createLatch, type Latch } from '../../platform/semaphore.ts';

/** With this many files waiting, one sync of their file system costs less than a sync of each. */
const MIN_SHARERS = 8;
/** A write, or the sync of a few bytes, that takes this long shows that the disk is slow. */
const SLOW_MS = 100;
/** A disk that has been slow counts as slow for this many times as long, so that it seldom gets to stall the loop. */
const SLOW_FACTOR = 30;
const MAX_SLOW_MS = 600_000;
/** After a shared sync that was slow or not to be had, files are synced singly for this long. */
const SHARING_PAUSE_MS = 1000;

interface Operation {
  run(): Promise<void>;
  /** The file, or one of the files, if the operation is a sync of open files. */
  readonly file: File | undefined;
  /** The operation has little to do, so its time tells how the disk is. */
  readonly isSmall: boolean;
  resolve(): void;
  reject(error: unknown): void;
  startedMs: number;
}

/**
 * The syncs and deferred writes of one log directory. They wait on Node's four file threads, which all directories
 * share, so each directory takes only some of them and a slow one takes fewer.
 */
export class DiskQueue {
  /** The directory's share of the file threads while it is not slow. */
  maxRunning = 1;
  readonly #machine: Pick<Machine, 'clock' | 'disk'>;
  readonly #running = new Set<Operation>();
  #waiting: Operation[] = [];
  #isPumpDue = false;
  #round: Latch | undefined;
  #isRoundDue = false;
  #slowUntilMs = -Infinity;
  #sharingResumesMs = -Infinity;

  constructor(machine: Pick<Machine, 'clock' | 'disk'>) {
    this.#machine = machine;
  }

  isSlowAt(nowMs: number): boolean {
    for (const { isSmall, startedMs } of this.#running) if (isSmall) this.noteDuration(startedMs, nowMs);
    return nowMs < this.#slowUntilMs;
  }

  noteDuration(startedMs: number, nowMs: number): void {
    if (nowMs - startedMs < SLOW_MS) return;
    this.#slowUntilMs = Math.max(this.#slowUntilMs, nowMs + Math.min(MAX_SLOW_MS, SLOW_FACTOR * (nowMs - startedMs)));
  }

  /**
   * Resolves once a sync could begin, and the sockets have had their turn. A log that waits for this before it asks for
   * a sync gets all the writes that arrive meanwhile into it.
   */
  nextRound(): Promise<void> {
    this.#round ??= createLatch();
    this.#maybeBeginRound();
    return this.#round.opened;
  }

  #maybeBeginRound(): void {
    if (!this.#round || this.#isRoundDue || this.#waiting.length > 0 || this.#running.size >= this.maxRunning) return;
    this.#isRoundDue = true;
    void this.#machine.clock.nextTurn().then(() => {
      this.#round?.open();
      [this.#round, this.#isRoundDue] = [undefined, false];
    });
  }

  run(run: () => Promise<void>, isSmall: boolean, file?: File): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ run, file, isSmall, resolve, reject, startedMs: 0 });
      if (this.#isPumpDue) return;
      this.#isPumpDue = true;
      // The other logs of the same round get to join.
      void Promise.resolve().then(() => {
        this.#isPumpDue = false;
        this.#pump();
      });
    });
  }

  #pump(): void {
    const nowMs = this.#machine.clock.monotonicMs();
    const maxRunning = Math.max(1, this.maxRunning - (this.isSlowAt(nowMs) ? 1 : 0));
    while (this.#waiting.length > 0 && this.#running.size < maxRunning) {
      const operation = this.#takeNext(nowMs);
      operation.startedMs = nowMs;
      this.#running.add(operation);
      operation.run().then(
        () => {
          operation.resolve();
          this.#end(operation);
        },
        (error: unknown) => {
          operation.reject(error);
          this.#end(operation);
        },
      );
    }
    this.#maybeBeginRound();
  }

  #end(operation: Operation): void {
    this.#running.delete(operation);
    if (operation.isSmall) this.noteDuration(operation.startedMs, this.#machine.clock.monotonicMs());
    this.#pump();
  }

  #takeNext(nowMs: number): Operation {
    const { clock, disk } = this.#machine;
    const waiting = this.#waiting;
    const { file } = waiting[0] as Operation;
    const mayShare = file && waiting.length >= MIN_SHARERS && nowMs >= this.#sharingResumesMs;
    const sharers = mayShare ? waiting.filter((each) => each.file) : [];
    if (sharers.length < MIN_SHARERS) return waiting.shift() as Operation;
    this.#waiting = waiting.filter((each) => !each.file);
    const run = async (): Promise<void> => {
      const isSynced = await disk.syncTogether(sharers.map((each) => each.file as File));
      const endedMs = clock.monotonicMs();
      // A shared sync also waits for the writes of other programs, which may be what took long.
      if (!isSynced || endedMs - nowMs > Math.max(SLOW_MS, sharers.length))
        this.#sharingResumesMs = endedMs + SHARING_PAUSE_MS;
      if (isSynced) for (const { resolve } of sharers) resolve();
      else this.#waiting = [...sharers, ...this.#waiting];
    };
    const reject = (error: unknown): void => {
      for (const sharer of sharers) sharer.reject(error);
    };
    const isSmall = sharers.every((each) => each.isSmall);
    return { run, file, isSmall, resolve() {}, reject, startedMs: 0 };
  }
}
