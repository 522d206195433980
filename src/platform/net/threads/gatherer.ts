// A network thread passes a socket's bytes on as they are, and the owner's inbox applies every limit to them. The thread
// only cuts the stream so that a frame arrives whole and inspected where that is cheap. Any other frame goes piece by piece.

import { systemClock } from '../../time/clock.ts';
import { Deadline } from '../../time/deadline.ts';
import { returnBuffer, takeBuffer } from '../buffer-pool.ts';

const SIZE_BYTES = 4;
const READ_BYTES = 256 * 1024;
/** A shorter rest is read together with whatever follows it. */
const MIN_DIRECT_READ_BYTES = 32 * 1024;
/** The owner's budget and timeout do not see a frame that is held here, so these bound one, all, and the time. */
const MAX_HELD_FRAME_BYTES = 2 * 1024 * 1024;
const MAX_HELD_BYTES = 64 * 1024 * 1024;
const MAX_HELD_MS = 1000;

const scratch = Buffer.allocUnsafeSlow(READ_BYTES);
let totalHeldBytes = 0;

/** The bytes are borrowed. `bytes[framesAt..framesEnd)` are whole frames, each with its size. */
type Pass = (bytes: Buffer, framesAt: number, framesEnd: number) => void;

export class Gatherer {
  /** Whether frames are worth holding until they are whole. */
  gathers = false;
  readonly #pass: Pass;
  readonly #deadline = new Deadline(systemClock, () => this.giveUp());
  /** What is still to come of the frame that has begun. */
  #missingBytes: number;
  /** A size that a read has split is put together here. */
  #size = 0;
  #sizeBytesSeen = 0;
  #held: Buffer | undefined;
  #heldBytes = 0;

  constructor(missingBytes: number, pass: Pass) {
    this.#missingBytes = missingBytes;
    this.#pass = pass;
  }

  nextTarget(): Buffer {
    if (!this.#held || this.#missingBytes < MIN_DIRECT_READ_BYTES) return scratch;
    return this.#held.subarray(this.#heldBytes, this.#heldBytes + this.#missingBytes);
  }

  /** The bytes are borrowed. They were read into `nextTarget`, or anywhere else. */
  take(received: Buffer): void {
    const bytes = this.#held ? this.#fill(this.#held, received) : received;
    const framesAt = this.#skipBegun(bytes, 0);
    let framesEnd = framesAt;
    let frameBytes = 0;
    for (; framesEnd + SIZE_BYTES <= bytes.length; framesEnd += frameBytes) {
      frameBytes = SIZE_BYTES + bytes.readUInt32BE(framesEnd);
      if (framesEnd + frameBytes > bytes.length) break;
    }
    const hasSize = framesEnd + SIZE_BYTES <= bytes.length;
    if (hasSize && this.gathers && frameBytes <= MAX_HELD_FRAME_BYTES && totalHeldBytes < MAX_HELD_BYTES) {
      if (framesEnd > 0) this.#pass(bytes.subarray(0, framesEnd), framesAt, framesEnd);
      this.#held = takeBuffer(frameBytes);
      totalHeldBytes += this.#held.length;
      this.#heldBytes = bytes.copy(this.#held, 0, framesEnd);
      this.#missingBytes = frameBytes - this.#heldBytes;
      this.#deadline.set(MAX_HELD_MS);
    } else if (bytes.length > 0) {
      if (framesEnd < bytes.length) this.#skipBegun(bytes, framesEnd, true);
      this.#pass(bytes, framesAt, framesEnd);
    }
  }

  /** Passes on what it holds. The buffer is not reused, since the socket's next read may still go into it. */
  giveUp(): void {
    this.#deadline.clear();
    const held = this.#held;
    if (!held) return;
    this.#held = undefined;
    totalHeldBytes -= held.length;
    this.#pass(held.subarray(0, this.#heldBytes), 0, 0);
  }

  /** Returns the bytes that follow the held frame. */
  #fill(held: Buffer, bytes: Buffer): Buffer {
    const takenBytes = Math.min(bytes.length, this.#missingBytes);
    if (bytes.buffer !== held.buffer) bytes.copy(held, this.#heldBytes, 0, takenBytes);
    this.#heldBytes += takenBytes;
    this.#missingBytes -= takenBytes;
    const rest = bytes.subarray(takenBytes);
    if (this.#missingBytes > 0) return rest;
    this.#held = undefined;
    totalHeldBytes -= held.length;
    this.#pass(held.subarray(0, this.#heldBytes), 0, this.#heldBytes);
    returnBuffer(held);
    return rest;
  }

  /** Goes through the frame that has begun, or that `begins` at `from`. Returns where that or the bytes end. */
  #skipBegun(bytes: Buffer, from: number, begins = false): number {
    let at = from;
    while (at < bytes.length && (this.#sizeBytesSeen > 0 || (begins && at === from))) {
      this.#size = (this.#size << 8) | (bytes[at++] as number);
      this.#sizeBytesSeen = (this.#sizeBytesSeen + 1) % SIZE_BYTES;
      if (this.#sizeBytesSeen === 0) this.#missingBytes = this.#size >>> 0;
    }
    const skippedBytes = Math.min(bytes.length - at, this.#missingBytes);
    this.#missingBytes -= skippedBytes;
    return at + skippedBytes;
  }
}
