// What the owner of the logs and a network thread tell each other. One message carries all that a turn of the event
// loop has brought, in order. Its items are tuples, since the names of fields would cost more to clone than the values.

import type { Failure } from '../../threads/worker-messages.ts';
import type { ClientAuth, TlsOptions } from '../network.ts';

/** The memory that the two share. */
export interface Shared {
  /** A ring of the bytes that the thread has received and the owner has not yet released. */
  readonly arena: SharedArrayBuffer;
  /** How many `data` notices the owner is done with. The thread waits on this while the arena is full. */
  readonly releasedCount: Int32Array;
  /** The state of each loan of a file. */
  readonly loans: Int32Array;
  /** How many descriptors the thread has taken over. If it dies, the others are the owner's to close. */
  readonly adoptedCount: Int32Array;
}

export type LentSlice = [slot: number, descriptor: number, position: number, sizeBytes: number, path: string];

/** Bytes cross as Latin-1 text, which is cloned with one copy and no allocation outside the heap. */
export type Part = string | LentSlice;

/** The thread keeps what it builds from these under `id`. */
export interface ServerTls {
  readonly id: number;
  readonly options: TlsOptions;
  readonly clientAuth: ClientAuth;
}

/** What the thread's inspector has found, by the place of the bytes in the arena. */
export type Marks = Map<number, number>;

export type Order =
  /** The socket is paused. Its next frame begins after `missingBytes`. */
  | [kind: 'adopt', id: number, descriptor: number, missingBytes: number]
  | [kind: 'secure', id: number, tls: ServerTls]
  | [kind: 'read', id: number, isWanted: boolean]
  | [kind: 'send', id: number, parts: Part[]]
  | [kind: 'note', id: number, note: unknown]
  | [kind: 'return', id: number]
  | [kind: 'destroy', id: number]
  /** The owner is done with so many more `data` notices, and any pause that they called for has been ordered. */
  | [kind: 'release', count: number]
  | [kind: 'stop'];

/** The bytes lie in the arena. */
export type DataNotice = [
  kind: 'data',
  id: number,
  start: number,
  end: number,
  inspectedMs: number,
  marks: Marks | undefined,
];

export type Notice =
  | DataNotice
  | [kind: 'ready']
  | [kind: 'secured', id: number, peerCertificate: Uint8Array | undefined]
  /** The thread is done with so many more `send` orders. */
  | [kind: 'sent', id: number, count: number, writeCount: number]
  | [kind: 'unreadable', slot: number, failure: Failure]
  | [kind: 'end', id: number]
  /** The descriptor is -1 if the socket stays on the thread. */
  | [kind: 'returned', id: number, descriptor: number]
  | [kind: 'closed', id: number, failure: Failure | undefined];

/** Gathers items, and posts them together at the end of the turn. */
export class Outgoing<Item> {
  #items: Item[] = [];
  readonly #post: (items: Item[]) => void;

  constructor(post: (items: Item[]) => void) {
    this.#post = post;
  }

  /** The latest item, while it can still be changed. */
  get last(): Item | undefined {
    return this.#items.at(-1);
  }

  add(item: Item): void {
    if (this.#items.push(item) === 1) setImmediate(() => this.flush());
  }

  flush(): void {
    const items = this.#items;
    if (items.length === 0) return;
    this.#items = [];
    this.#post(items);
  }
}
