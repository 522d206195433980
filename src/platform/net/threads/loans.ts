// A network thread sends slices from the owner's descriptors. Two rules keep it from sending the wrong bytes:
//
// - The owner pins a lent file until the thread is done with it, so the descriptor is not closed and given to another.
// - A log closes its files before it truncates them, and that recalls their loans. The thread holds a loan's word of shared
//   memory during each system call, so none is under way or follows after that. A retired file is sent to the end.

import type { File } from '../../disk/disk.ts';
import type { CachedFile } from '../../disk/file-cache.ts';
import { NodeFile } from '../../disk/node-disk.ts';
import { KlammError } from '../../errors.ts';
import type { Piece, SliceSource } from '../outbox.ts';
import type { LentSlice } from './messages.ts';

/** Beyond this many for one thread, slices are copied. */
const MAX_LOANS = 65_536;
/** A call on a socket that never blocks takes this long only if the disk hangs or the thread has died in it. */
const MAX_RECALL_MS = 5000;

/** A loan that is recalled during a call becomes `returned` when that call ends. */
const State = { lent: 0, inUse: 1, recalled: 2, returned: 3 } as const;

/** The owner's side. */
export class Loans {
  readonly states = new Int32Array(new SharedArrayBuffer(MAX_LOANS * Int32Array.BYTES_PER_ELEMENT));
  readonly #loans: ({ piece: Piece; file: File; withdraw(): void } | undefined)[] = [];
  readonly #freeSlots: number[] = [];

  /** Takes the piece over until `end`. Returns undefined for one that has to be copied. */
  lend(piece: Piece): LentSlice | undefined {
    if (!piece.largeFile() || (this.#freeSlots.length === 0 && this.#loans.length === MAX_LOANS)) return undefined;
    piece.keep();
    const file = piece.largeFile();
    if (!file) return undefined;
    const source = piece.source as CachedFile;
    const slot = this.#freeSlots.pop() ?? this.#loans.length;
    Atomics.store(this.states, slot, State.lent);
    const withdraw = source.whenClosed(() => source.isRetired || this.#recall(slot));
    this.#loans[slot] = { piece, file, withdraw };
    return [slot, file.descriptor, piece.position, piece.sizeBytes, source.path];
  }

  #recall(slot: number): void {
    if (Atomics.exchange(this.states, slot, State.recalled) === State.inUse)
      Atomics.wait(this.states, slot, State.recalled, MAX_RECALL_MS);
  }

  noteFailedRead(slot: number, error: unknown): void {
    this.#loans[slot]?.file.noteFailedRead?.(error);
  }

  /** The thread must have said that it is done with the slice, or have exited. */
  end(slot: number): void {
    const loan = this.#loans[slot];
    this.#loans[slot] = undefined;
    this.#freeSlots.push(slot);
    loan?.withdraw();
    loan?.piece.release();
  }
}

/** The thread's side of one loan. It never closes the descriptor. */
export class LentFile extends NodeFile implements SliceSource {
  readonly path: string;
  readonly noteFailedRead: (error: unknown) => void;
  readonly #states: Int32Array;
  readonly #slot: number;

  constructor([slot, descriptor, , , path]: LentSlice, states: Int32Array, noteFailedRead: (error: unknown) => void) {
    super(descriptor);
    this.path = path;
    this.noteFailedRead = noteFailedRead;
    this.#states = states;
    this.#slot = slot;
  }

  open(): File {
    return this;
  }

  use<T>(task: (file: File) => T): T {
    const [states, slot] = [this.#states, this.#slot];
    if (Atomics.compareExchange(states, slot, State.lent, State.inUse) !== State.lent) {
      const message = `${this.path} was closed or truncated while it was being sent. Fetch again.`;
      throw new KlammError('KLAMM_TRUNCATED', message);
    }
    try {
      return task(this);
    } finally {
      if (Atomics.compareExchange(states, slot, State.inUse, State.lent) !== State.inUse) {
        Atomics.store(states, slot, State.returned);
        Atomics.notify(states, slot);
      }
    }
  }

  override read(target: Uint8Array, position: number): number {
    try {
      return super.read(target, position);
    } catch (error) {
      this.noteFailedRead(error);
      throw error;
    }
  }

  /** The owner saw the bytes in the page cache. If they have left it since, only this thread waits for the disk. */
  expectWarm(): void {}
}
