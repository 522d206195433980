import { bytesOf } from '../platform/lists.ts';
import { type Message, type Output, type Piece, piecesOf } from '../platform/net/outbox.ts';
import type { Api } from '../protocol/api.ts';
import { encode } from '../protocol/codec.ts';
import { writeResponseHeader } from '../protocol/header.ts';
import { Writer } from '../protocol/writer.ts';
import type { DelayedResponse } from './request-handler.ts';
import type { Stamp } from './throttle.ts';

const MAX_UNSENT_RESPONSES = 1024;
/** This limits the responses that wait behind an earlier one. */
const MAX_EARLY_BYTES = 1024 * 1024;
/** Responses are gathered for one write until they are this large. */
const MAX_GATHERED_BYTES = 64 * 1024;
const MAX_SPARE_WRITERS = 4;
const SIZE_BYTES = 4;
const NO_PIECES: readonly Piece[] = [];

/** A connection has a writer only between a response and the next flush. */
const spareWriters: Writer[] = [];

/** A request that has been read, and whose response has not been sent. */
export class InFlightRequest {
  readonly api: Api;
  readonly version: number;
  readonly correlationId: number;
  /** The time is by the monotonic clock. */
  readonly startedMs: number;
  /** This is set while the handler still owes the response. */
  delayed: DelayedResponse<unknown> | undefined;
  /** The response, if it came before its turn. */
  early: readonly Piece[] | undefined;
  /** This is set if a client quota applies. */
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
  /** The size of all responses so far. */
  totalBytes = 0;
  readonly #channel: { readonly outbox: Output };
  #first: InFlightRequest | undefined;
  #last: InFlightRequest | undefined;
  #count = 0;
  #earlyBytes = 0;
  #gathered: Writer | undefined;

  constructor(channel: { readonly outbox: Output }) {
    this.#channel = channel;
  }

  /** The oldest request that has no response yet. */
  get first(): InFlightRequest | undefined {
    return this.#first;
  }

  get isFull(): boolean {
    return (
      this.#count >= MAX_UNSENT_RESPONSES || this.#earlyBytes >= MAX_EARLY_BYTES || this.#channel.outbox.isBackedUp
    );
  }

  enter(request: InFlightRequest): void {
    if (this.#last) this.#last.next = request;
    else this.#first = request;
    this.#last = request;
    this.#count++;
  }

  /** Nothing of the response is borrowed after this returns. Without a response, the request just leaves the queue. */
  give(request: InFlightRequest, response: object | undefined): void {
    if (request !== this.#first) {
      this.#setAside(request, response);
      return;
    }
    if (response) {
      this.#gathered ??= spareWriters.pop() ?? new Writer();
      this.totalBytes += writeResponse(this.#gathered, request, response);
      // The next request could close a slice's file.
      if (this.#gathered.slices.length > 0 || this.#gathered.at >= MAX_GATHERED_BYTES) this.flush();
    }
    for (let next = this.#leave(request); next?.early; next = this.#leave(next)) {
      if (next.early.length === 0) continue;
      this.flush();
      this.#earlyBytes -= bytesOf(next.early);
      this.#channel.outbox.sendPieces(next.early);
    }
  }

  flush(): void {
    const writer = this.#gathered;
    if (!writer) return;
    this.#gathered = undefined;
    this.#channel.outbox.send(messageIn(writer));
    spare(writer);
  }

  /** Gives up this request and all behind it, and tells their handlers. */
  abandon(from: InFlightRequest): void {
    if (from.isAbandoned) return;
    let before: InFlightRequest | undefined;
    this.#count = 0;
    for (let request = this.#first; request && request !== from; request = request.next) {
      before = request;
      this.#count++;
    }
    if (before) before.next = undefined;
    else this.#first = undefined;
    this.#last = before;
    for (let request: InFlightRequest | undefined = from; request; request = request.next) {
      for (const piece of request.early ?? NO_PIECES) piece.release();
      request.isAbandoned = true;
      request.delayed?.onAbandoned?.();
    }
  }

  #setAside(request: InFlightRequest, response: object | undefined): void {
    request.early = NO_PIECES;
    if (!response) return;
    const writer = spareWriters.pop() ?? new Writer();
    const sizeBytes = writeResponse(writer, request, response);
    this.totalBytes += sizeBytes;
    this.#earlyBytes += sizeBytes;
    request.early = piecesOf(messageIn(writer));
    for (const piece of request.early) piece.keep();
    spare(writer);
  }

  #leave(request: InFlightRequest): InFlightRequest | undefined {
    this.#count--;
    this.#first = request.next;
    if (!request.next) this.#last = undefined;
    return request.next;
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
