import type { Outbox } from '../platform/net/outbox.ts';
import { type Message, type Piece, piecesOf } from '../platform/net/piece.ts';
import type { Api } from '../protocol/api.ts';
import { encode } from '../protocol/codec.ts';
import { writeResponseHeader } from '../protocol/header.ts';
import { Writer } from '../protocol/writer.ts';
import type { Stamp } from '../server/limits/throttle.ts';
import type { DelayedResponse } from './delayed-response.ts';

const MAX_UNSENT_RESPONSES = 1024;
/** Of responses that wait for an earlier one. */
const MAX_EARLY_BYTES = 1024 * 1024;
/** Answers are gathered for one write up to here. */
const MAX_GATHERED_BYTES = 64 * 1024;
const MAX_SPARE_WRITERS = 4;
const SIZE_BYTES = 4;
const NO_PIECES: readonly Piece[] = [];

/** A connection has a writer only between a response and the next flush. */
const spareWriters: Writer[] = [];

/** A request's place in its connection's line. */
export class InFlightRequest {
  readonly api: Api;
  readonly version: number;
  readonly correlationId: number;
  /** By the monotonic clock. */
  readonly startedMs: number;
  /** While the response is awaited from one. */
  later: DelayedResponse<unknown> | undefined;
  /** The response, if it came before its turn. */
  early: readonly Piece[] | undefined;
  /** If a quota applies. */
  stamp: Stamp | undefined;
  isAbandoned = false;
  next: InFlightRequest | undefined;

  constructor(api: Api, version: number, correlationId: number, startedMs: number) {
    this.api = api;
    this.version = version;
    this.correlationId = correlationId;
    this.startedMs = startedMs;
  }
}

/** Sends a connection's responses in the order of its requests, whatever the order in which they are given. */
export class ResponseQueue {
  /** Of all responses so far. */
  totalBytes = 0;
  readonly #outbox: Outbox;
  #first: InFlightRequest | undefined;
  #last: InFlightRequest | undefined;
  #count = 0;
  #earlyBytes = 0;
  #gathered: Writer | undefined;

  constructor(outbox: Outbox) {
    this.#outbox = outbox;
  }

  /** The oldest request that is unanswered. */
  get first(): InFlightRequest | undefined {
    return this.#first;
  }

  get isFull(): boolean {
    return this.#count >= MAX_UNSENT_RESPONSES || this.#earlyBytes >= MAX_EARLY_BYTES || this.#outbox.isBackedUp;
  }

  enter(place: InFlightRequest): void {
    if (this.#last) this.#last.next = place;
    else this.#first = place;
    this.#last = place;
    this.#count++;
  }

  /** Nothing of the response is borrowed after this returns. With none, the place is given up. */
  give(place: InFlightRequest, response: object | undefined): void {
    if (place !== this.#first) {
      this.#setAside(place, response);
      return;
    }
    if (response) {
      this.#gathered ??= spareWriters.pop() ?? new Writer();
      this.totalBytes += writeResponse(this.#gathered, place, response);
      // The next request could close a slice's file.
      if (this.#gathered.slices.length > 0 || this.#gathered.at >= MAX_GATHERED_BYTES) this.flush();
    }
    for (let next = this.#leave(place); next?.early; next = this.#leave(next)) {
      if (next.early.length === 0) continue;
      this.flush();
      this.#earlyBytes -= sizeOf(next.early);
      this.#outbox.sendPieces(next.early);
    }
  }

  flush(): void {
    const writer = this.#gathered;
    if (!writer) return;
    this.#gathered = undefined;
    this.#outbox.send(messageIn(writer));
    spare(writer);
  }

  /** Gives up this place and all behind it, and tells their handlers. */
  abandon(from: InFlightRequest): void {
    if (from.isAbandoned) return;
    let before: InFlightRequest | undefined;
    this.#count = 0;
    for (let place = this.#first; place && place !== from; place = place.next) {
      before = place;
      this.#count++;
    }
    if (before) before.next = undefined;
    else this.#first = undefined;
    this.#last = before;
    for (let place: InFlightRequest | undefined = from; place; place = place.next) {
      for (const piece of place.early ?? NO_PIECES) piece.release();
      place.isAbandoned = true;
      place.later?.onAbandoned?.();
    }
  }

  #setAside(place: InFlightRequest, response: object | undefined): void {
    place.early = NO_PIECES;
    if (!response) return;
    const writer = spareWriters.pop() ?? new Writer();
    const sizeBytes = writeResponse(writer, place, response);
    this.totalBytes += sizeBytes;
    this.#earlyBytes += sizeBytes;
    place.early = piecesOf(messageIn(writer));
    for (const piece of place.early) piece.keep();
    spare(writer);
  }

  #leave(place: InFlightRequest): InFlightRequest | undefined {
    this.#count--;
    this.#first = place.next;
    if (!place.next) this.#last = undefined;
    return place.next;
  }
}

/** The codec knows only the sizes of slices, but all that handlers give it are slices of files. */
function messageIn(writer: Writer): Message {
  return writer as unknown as Message;
}

function spare(writer: Writer): void {
  writer.reset();
  if (spareWriters.length < MAX_SPARE_WRITERS) spareWriters.push(writer);
}

function sizeOf(pieces: readonly Piece[]): number {
  return pieces.reduce((sum, piece) => sum + piece.sizeBytes, 0);
}

/** Returns the size on the wire. A response that cannot be encoded leaves the writer as it was. */
function writeResponse(writer: Writer, { api, version, correlationId }: InFlightRequest, response: object): number {
  const start = writer.reserve(SIZE_BYTES);
  try {
    writeResponseHeader(writer, api, version, correlationId);
    encode(api.response, version, response as never, writer);
    let sizeBytes = writer.at - start;
    for (const { slice } of writer.slices) sizeBytes += slice.sizeBytes;
    writer.bytes.writeInt32BE(sizeBytes - SIZE_BYTES, start);
    return sizeBytes;
  } catch (error) {
    writer.at = start;
    writer.slices = [];
    throw error;
  }
}
