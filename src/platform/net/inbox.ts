// A frame is a size (4) and that many bytes. Small frames are read into one scratch buffer that all connections
// share, and handled there. A large frame is read straight into a pooled buffer. An idle connection holds neither.
import { copyShared } from '../bytes.ts';
import { KlammError } from '../errors.ts';
import { returnBuffer, takeBuffer } from './buffer-pool.ts';
import type { ReadInto } from './network.ts';

const SIZE_BYTES = 4;
/** The start of a frame up to this size is put back in front of the next read, which saves a short read for its end. */
const HEADROOM_BYTES = 32 * 1024;
const READ_BYTES = 256 * 1024;
/** Reading a little past a large frame shows the next one's size, and leaves little to move. */
const LOOKAHEAD_BYTES = 1024;
/**
 * A request's size is only a claim. Beyond this size, or once many inboxes hold buffers, a buffer grows only as the
 * bytes come.
 */
const MAX_TRUSTED_BYTES = 2 * 1024 * 1024;
const MAX_TRUSTING_ROOM_BYTES = 32 * 1024 * 1024;
const GROWTH = 2;
/** Past this size a frame gets all its room at once: pages cost nothing until written, but outgrown buffers do. */
const MAX_GROWN_BYTES = 8 * 1024 * 1024;
/** An inbox of responses gives up its buffer after this many frames in a row that did not need it. */
const MAX_SMALL_FRAMES = 64;

/** The size of the buffers that all inboxes of requests own. */
let totalRoomBytes = 0;

const NOTHING = Buffer.alloc(0);
const scratch = Buffer.allocUnsafeSlow(HEADROOM_BYTES + READ_BYTES);
const scratchTarget = scratch.subarray(HEADROOM_BYTES);

/**
 * What a connection has received and not yet handled: `bytes[at..#end)`. Responses come from a peer that this side
 * chose, so their sizes are trusted, and one buffer is kept between them: a follower's fetches then make no garbage.
 */
export class Inbox {
  bytes: Buffer = NOTHING;
  at = 0;
  /** The number of frames taken so far. */
  frameCount = 0;
  #end = 0;
  /** Whether `bytes` is from the pool. If not, it is borrowed until `keep`. */
  #ownsBytes = false;
  #maxFrameBytes: number;
  #limitName = 'socket.request.max.bytes';
  readonly #holdsResponses: boolean;
  /** The buffer is kept while `frameCount` is below this. */
  #keepUntilFrame = 0;

  constructor(maxFrameBytes: number, holds: 'requests' | 'responses' = 'requests') {
    this.#maxFrameBytes = maxFrameBytes;
    this.#holdsResponses = holds === 'responses';
  }

  /** Sets the limit from the next frame on. `name` is the config that the error names. */
  limit(maxFrameBytes: number, name: string): void {
    this.#maxFrameBytes = maxFrameBytes;
    this.#limitName = name;
  }

  get heldBytes(): number {
    return this.#end - this.at;
  }

  /** Whether `takeFrame` has a frame to give or to reject. */
  get hasFrame(): boolean {
    return this.heldBytes >= this.#neededBytes();
  }

  /** How much is still to come of a frame that has begun. It is undefined unless that frame is all that is held. */
  get missingBytes(): number | undefined {
    if (this.heldBytes === 0) return 0;
    return this.heldBytes < SIZE_BYTES || this.hasFrame ? undefined : this.#neededBytes() - this.heldBytes;
  }

  /** Passes over the next frame, which then ends at `at`, and returns where its content begins. */
  takeFrame(): number {
    const sizeBytes = this.bytes.readInt32BE(this.at);
    if (sizeBytes < 0 || sizeBytes > this.#maxFrameBytes) {
      throw new KlammError('KLAMM_MALFORMED', this.#describeBadSize(sizeBytes));
    }
    this.frameCount++;
    if (this.#holdsResponses && sizeBytes > HEADROOM_BYTES) this.#keepUntilFrame = this.frameCount + MAX_SMALL_FRAMES;
    const start = this.at + SIZE_BYTES;
    this.at = start + sizeBytes;
    return start;
  }

  /** Has a socket read straight into this inbox, and calls `onRead` after each read. */
  readInto(onRead: () => void): ReadInto {
    return {
      buffer: () => this.nextTarget(),
      callback: (sizeBytes, target) => {
        this.filled(target, sizeBytes);
        onRead();
        return true;
      },
    };
  }

  /**
   * Returns the target of the next read. Node asks just after a read and cannot be told otherwise later, so the inbox's
   * own buffer is offered only while it holds no whole frame: nothing can free it before that read.
   */
  nextTarget(): Buffer {
    if (this.#holdsResponses && this.#ownsBytes && this.#end === 0) return this.bytes;
    const neededBytes = this.#neededBytes();
    if (neededBytes <= HEADROOM_BYTES || neededBytes <= this.heldBytes) return scratchTarget;
    this.#makeRoom(0);
    return this.bytes.subarray(this.#end, this.at + neededBytes + LOOKAHEAD_BYTES);
  }

  /** Takes in what was read into a buffer from `nextTarget`. */
  filled(target: Uint8Array, sizeBytes: number): void {
    const { heldBytes } = this;
    if (target !== scratchTarget) {
      this.#end += sizeBytes;
    } else if (heldBytes > HEADROOM_BYTES) {
      this.append(scratchTarget.subarray(0, sizeBytes));
    } else {
      if (heldBytes > 0) this.bytes.copy(scratch, HEADROOM_BYTES - heldBytes, this.at, this.#end);
      this.#use(scratch, HEADROOM_BYTES - heldBytes, HEADROOM_BYTES + sizeBytes);
    }
  }

  /** Takes in bytes that were read elsewhere, and borrows them until `keep`. */
  append(chunk: Buffer): void {
    if (this.heldBytes === 0 && !this.#ownsBytes) {
      this.#use(chunk, 0, chunk.length);
    } else {
      this.#makeRoom(chunk.length);
      copyShared(chunk, this.bytes, this.#end);
      this.#end += chunk.length;
    }
  }

  /** Ends the loan of the frames that were taken, and saves the rest from the next connection's read. */
  keep(): void {
    if (this.heldBytes > 0) {
      if (!this.#ownsBytes) this.#makeRoom(0);
    } else if (this.#ownsBytes && this.frameCount < this.#keepUntilFrame) {
      this.at = 0;
      this.#end = 0;
    } else this.clear();
  }

  clear(): void {
    this.#use(NOTHING, 0, 0);
  }

  #describeBadSize(sizeBytes: number): string {
    if (!this.#holdsResponses) {
      const advice = "Check that the client's security.protocol is the listener's, or raise the limit.";
      return `A request claims ${sizeBytes} bytes, and ${this.#limitName} is ${this.#maxFrameBytes}. ${advice}`;
    }
    const isHttp = this.bytes.toString('latin1', this.at, this.at + SIZE_BYTES) === 'HTTP';
    const cause = isHttp ? 'The response is HTTP' : `A response claims ${sizeBytes} bytes`;
    return `${cause}. Check that the address is a Kafka listener, and that security.protocol is the listener's.`;
  }

  /** Returns what the first frame needs, with its size field. A frame that will be rejected needs only that field. */
  #neededBytes(): number {
    if (this.heldBytes < SIZE_BYTES) return SIZE_BYTES;
    const sizeBytes = this.bytes.readInt32BE(this.at);
    return sizeBytes < 0 || sizeBytes > this.#maxFrameBytes ? SIZE_BYTES : SIZE_BYTES + sizeBytes;
  }

  #makeRoom(extraBytes: number): void {
    const { heldBytes } = this;
    const isTrusting = totalRoomBytes < MAX_TRUSTING_ROOM_BYTES;
    const grownBytes = GROWTH * heldBytes > MAX_GROWN_BYTES ? Infinity : GROWTH * heldBytes;
    const trustedBytes = this.#holdsResponses ? Infinity : Math.max(isTrusting ? MAX_TRUSTED_BYTES : 0, grownBytes);
    const roomBytes = Math.max(heldBytes + extraBytes, Math.min(this.#neededBytes() + LOOKAHEAD_BYTES, trustedBytes));
    if (this.#ownsBytes && this.at + roomBytes <= this.bytes.length) return;
    const target = this.#ownsBytes && roomBytes <= this.bytes.length ? this.bytes : takeBuffer(roomBytes);
    this.bytes.copy(target, 0, this.at, this.#end);
    this.#use(target, 0, heldBytes);
    if (!this.#holdsResponses) totalRoomBytes += target.length;
    this.#ownsBytes = true;
  }

  #use(bytes: Buffer, at: number, end: number): void {
    if (this.#ownsBytes && !this.#holdsResponses) totalRoomBytes -= this.bytes.length;
    if (this.#ownsBytes && bytes !== this.bytes) returnBuffer(this.bytes);
    this.#ownsBytes = false;
    this.bytes = bytes;
    this.at = at;
    this.#end = end;
  }
}
