// The network thread itself. It reads, decrypts and inspects, encrypts and sends, and decides nothing.

import { parentPort, workerData } from 'node:worker_threads';
import { copyShared } from '../../bytes.ts';
import { assert } from '../../errors.ts';
import { returnFreeMemory } from '../../ffi.ts';
import { linux } from '../../linux.ts';
import { failureOf } from '../../threads/worker-messages.ts';
import { systemClock } from '../../time/clock.ts';
import type { Socket } from '../network.ts';
import { type Accepted, descriptorOf, socketOn, takeDescriptor, withOnread } from '../node-network.ts';
import { Outbox, Piece } from '../outbox.ts';
import { type SecureAccept, secureAcceptor } from '../tls.ts';
import { Gatherer } from './gatherer.ts';
import { LentFile } from './loans.ts';
import {
  type DataNotice,
  type Marks,
  type Notice,
  type Order,
  Outgoing,
  type Part,
  type ServerTls,
  type Shared,
} from './messages.ts';

const SIZE_BYTES = 4;
/** A socket is not read while the owner has this much of it to handle. */
const MAX_UNRELEASED_BYTES = 2 * 1024 * 1024;
/** Less output than this is reported with the next other notice, or after a while, so as not to wake the owner for it. */
const MIN_REPORTED_BYTES = 64 * 1024;
const REPORT_DELAY_MS = 10;
const LINGER_MS = 50;
/** Each listener has one, and each reload of its certificates makes another. */
const MAX_ACCEPTORS = 32;
/** Freed memory goes back to the system when the number of sockets has changed by this much. */
const SOCKETS_PER_TRIM = 64;
const TRIM_DELAY_MS = 10;

/** Does work on one socket's frames that would otherwise be the owner's. */
export interface Inspector {
  /** Whether it has any use for frames. */
  readonly isActive: boolean;
  /** Takes what the owner has told the socket. */
  note(note: never): void;
  /**
   * The frame is `bytes[at..end)`, without its size. It is a copy, so the owner sees no change to it. The read that
   * brought it was taken up at `startedMs`, by the monotonic clock.
   */
  inspect(
    bytes: Buffer,
    at: number,
    end: number,
    startedMs: number,
    mark: (found: Buffer, value: number) => void,
  ): void;
}

/** What a thread's sockets share: the way to the owner. */
class Hub {
  readonly shared = workerData as Shared;
  readonly sockets = new Map<number, ServedSocket>();
  readonly notices: Outgoing<Notice>;
  readonly #arena = Buffer.from(this.shared.arena);
  /** One for each `data` notice that the owner has not released. Positions grow, and wrap round in the arena. */
  readonly #unreleased: { socket: ServedSocket; position: number; sizeBytes: number }[] = [];
  #position = 0;
  #releasedCount = 0;
  readonly #unreported = new Set<ServedSocket>();
  #isReportDue = false;
  #countAtTrim = 0;
  readonly #acceptors = new Map<number, SecureAccept>();

  constructor(post: (notices: Notice[]) => void) {
    this.notices = new Outgoing((notices) => {
      for (const socket of this.#unreported) notices.push(socket.takeReport());
      this.#unreported.clear();
      post(notices);
      this.#trim();
    });
  }

  /** A crowd that comes cannot use what other threads have freed, nor can they use what a crowd leaves here. */
  #trim(): void {
    if (Math.abs(this.sockets.size - this.#countAtTrim) < SOCKETS_PER_TRIM) return;
    this.#countAtTrim = this.sockets.size;
    // Node frees a closed socket's TLS session in a later turn.
    setTimeout(returnFreeMemory, TRIM_DELAY_MS);
  }

  /** Copies the bytes for the owner. They end where the notice does. */
  deliver(socket: ServedSocket, bytes: Buffer): DataNotice {
    const position = this.#makeRoom(bytes.length);
    const start = position % this.#arena.length;
    copyShared(bytes, this.#arena, start);
    this.#position = position + bytes.length;
    socket.unreleasedBytes += bytes.length;
    const [last, entry] = [this.notices.last, this.#unreleased.at(-1)];
    // Requests that the owner gets together share their writes.
    if (last?.[0] === 'data' && entry?.socket === socket && last[3] === start) {
      last[3] += bytes.length;
      entry.sizeBytes += bytes.length;
      return last;
    }
    const notice: DataNotice = ['data', socket.id, start, start + bytes.length, 0, undefined];
    this.#unreleased.push({ socket, position, sizeBytes: bytes.length });
    this.notices.add(notice);
    return notice;
  }

  /** Blocks while the arena is full. Pausing each socket after its read would let thousands bring a read each. */
  #makeRoom(sizeBytes: number): number {
    const { length } = this.#arena;
    assert(sizeBytes <= length, 'a read or a held frame fits the arena');
    for (;;) {
      // The shared count runs ahead of the orders.
      const releasedCount = Atomics.load(this.shared.releasedCount, 0);
      const oldest = this.#unreleased[(releasedCount - this.#releasedCount) | 0];
      if (!oldest) return 0;
      const leftBytes = length - (this.#position % length);
      const position = this.#position + (sizeBytes > leftBytes ? leftBytes : 0);
      if (position + sizeBytes - oldest.position <= length) return position;
      this.notices.flush();
      Atomics.wait(this.shared.releasedCount, 0, releasedCount);
    }
  }

  release(count: number): void {
    this.#releasedCount = (this.#releasedCount + count) | 0;
    for (const { socket, sizeBytes } of this.#unreleased.splice(0, count)) {
      socket.unreleasedBytes -= sizeBytes;
      socket.steer();
    }
  }

  report(socket: ServedSocket, isUrgent: boolean): void {
    if (isUrgent) {
      this.#unreported.delete(socket);
      this.notices.add(socket.takeReport());
      return;
    }
    this.#unreported.add(socket);
    if (this.#isReportDue) return;
    this.#isReportDue = true;
    setTimeout(() => {
      this.#isReportDue = false;
      for (const each of this.#unreported) this.report(each, true);
    }, REPORT_DELAY_MS);
  }

  acceptorFor({ id, options, clientAuth }: ServerTls): SecureAccept {
    if (this.#acceptors.size > MAX_ACCEPTORS) this.#acceptors.clear();
    const accept = this.#acceptors.get(id) ?? secureAcceptor(options, clientAuth);
    this.#acceptors.set(id, accept);
    return accept;
  }
}

class ServedSocket {
  readonly id: number;
  readonly inspector: Inspector;
  unreleasedBytes = 0;
  readonly #hub: Hub;
  readonly #gatherer: Gatherer;
  #socket: Socket;
  /** It is made when the owner first asks to read, which is after any handshake. */
  #outbox: Outbox | undefined;
  #isWanted = false;
  #isPaused = true;
  #hasEnded = false;
  #lingering: NodeJS.Timeout | undefined;
  /** These count the `send` orders that the owner has not heard of again. */
  #queuedCount = 0;
  #sentCount = 0;
  #unreportedBytes = 0;

  constructor(hub: Hub, id: number, socket: Socket, missingBytes: number, inspector: Inspector) {
    this.id = id;
    this.inspector = inspector;
    this.#hub = hub;
    this.#gatherer = new Gatherer(missingBytes, (bytes, framesAt, framesEnd) => this.#pass(bytes, framesAt, framesEnd));
    this.#socket = socket;
    socket.on('error', () => {});
  }

  async secure(tls: ServerTls): Promise<void> {
    try {
      const { socket, peerCertificate } = await this.#hub.acceptorFor(tls)(this.#socket);
      this.#socket = socket;
      this.#hub.notices.add(['secured', this.id, peerCertificate && new Uint8Array(peerCertificate)]);
    } catch (error) {
      // OpenSSL's message has its source file and line too.
      if (error instanceof Error && 'reason' in error) error.message = String(error.reason);
      this.close(error);
    }
  }

  read(isWanted: boolean): void {
    this.#isWanted = isWanted;
    this.#outbox ??= this.#open();
    this.steer();
  }

  #open(): Outbox {
    const gatherer = this.#gatherer;
    const take = (bytes: Buffer): boolean => {
      gatherer.gathers = this.inspector.isActive;
      gatherer.take(bytes);
      this.steer();
      return true;
    };
    const socket = withOnread(this.#socket, {
      buffer: () => gatherer.nextTarget(),
      callback: (sizeBytes, target) => take((target as Buffer).subarray(0, sizeBytes)),
    });
    this.#socket = socket;
    socket.on('data', take);
    const end = (): void => {
      this.#hasEnded = true;
      gatherer.giveUp();
      this.#hub.notices.add(['end', this.id]);
    };
    socket.on('end', end);
    socket.on('error', () => {});
    socket.on('close', () => this.close());
    // The client may have left while the owner was hearing of its handshake.
    if ((socket as Accepted).readableEnded) end();
    if (socket.destroyed) queueMicrotask(() => this.close());
    return new Outbox(socket, descriptorOf(socket), {
      onProgress: () => this.#noteProgress(),
      onBroken: (cause) => this.close(cause),
    });
  }

  steer(): void {
    const mustPause = !this.#isWanted || this.unreleasedBytes >= MAX_UNRELEASED_BYTES;
    // The pause is repeated each time, since a `resume` of the same tick starts the reading again afterwards.
    if (mustPause) this.#socket.pause();
    else if (this.#isPaused && !this.#socket.destroyed) this.#socket.resume();
    this.#isPaused = mustPause;
  }

  #pass(bytes: Buffer, framesAt: number, framesEnd: number): void {
    const notice = this.#hub.deliver(this, bytes);
    if (framesAt === framesEnd || !this.inspector.isActive) return;
    const startedMs = systemClock.monotonicMs();
    const shift = notice[3] - bytes.length - bytes.byteOffset;
    const mark = (found: Buffer, value: number): void => {
      assert(found.buffer === bytes.buffer, 'an inspector marks bytes of its frame');
      notice[5] ??= new Map() as Marks;
      notice[5].set(found.byteOffset + shift, value);
    };
    for (let at = framesAt, end = at; at < framesEnd; at = end) {
      end = at + SIZE_BYTES + bytes.readUInt32BE(at);
      this.inspector.inspect(bytes, at + SIZE_BYTES, end, startedMs, mark);
    }
    notice[4] += systemClock.monotonicMs() - startedMs;
  }

  send(parts: readonly Part[]): void {
    const { shared, notices } = this.#hub;
    // The owner has pinned the files, and counts no memory for a copy of them.
    const pieces = parts.map((part) => {
      if (typeof part === 'string') return new Piece(Buffer.from(part, 'latin1'), 0, part.length, true);
      const file = new LentFile(part, shared.loans, (error) => notices.add(['unreadable', part[0], failureOf(error)]));
      return new Piece(file, part[2], part[3], true);
    });
    for (const { sizeBytes } of pieces) this.#unreportedBytes += sizeBytes;
    this.#queuedCount++;
    this.#outbox?.sendPieces(pieces);
    this.#noteProgress();
  }

  #noteProgress(): void {
    const isDone = this.#outbox?.isEmpty === true;
    if (isDone && this.#lingering) this.close();
    if (isDone) {
      this.#sentCount += this.#queuedCount;
      this.#queuedCount = 0;
    }
    this.#hub.report(this, isDone && this.#unreportedBytes >= MIN_REPORTED_BYTES);
  }

  takeReport(): Notice {
    const count = this.#sentCount;
    this.#sentCount = 0;
    if (this.#queuedCount === 0) this.#unreportedBytes = 0;
    return ['sent', this.id, count, this.#outbox?.writeCount ?? 0];
  }

  giveBack(): void {
    const descriptor = this.#outbox?.isEmpty && !this.#hasEnded ? takeDescriptor(this.#socket) : -1;
    if (descriptor >= 0) {
      this.#gatherer.giveUp();
      this.#hub.sockets.delete(this.id);
    }
    this.#hub.notices.add(['returned', this.id, descriptor]);
  }

  /** The owner would have written its last responses before it closed, had they not been on their way here. */
  destroy(): void {
    if (this.#outbox?.isEmpty !== false) this.close();
    else {
      this.read(false);
      this.#lingering = setTimeout(() => this.close(), LINGER_MS);
    }
  }

  /** No lent file is touched after this. */
  close(cause?: unknown): void {
    if (!this.#hub.sockets.delete(this.id)) return;
    clearTimeout(this.#lingering);
    this.#socket.destroy();
    this.#outbox?.clear();
    this.#gatherer.giveUp();
    this.#hub.notices.add(['closed', this.id, cause === undefined ? undefined : failureOf(cause)]);
  }
}

/** Runs a thread that a NetworkThread has started. */
export function serveSockets(newInspector: () => Inspector): void {
  const port = parentPort;
  assert(port && linux(), 'sockets are served on a worker, with the system calls of Linux');
  const hub = new Hub((notices) => port.postMessage(notices));
  port.on('message', (orders: Order[]) => {
    for (const order of orders) {
      if (order[0] === 'stop') {
        // A notice may hold a descriptor, which only the owner can still close.
        hub.notices.flush();
        port.close();
      } else if (order[0] === 'release') hub.release(order[1]);
      else if (order[0] === 'adopt') {
        const [, id, descriptor, missingBytes] = order;
        Atomics.add(hub.shared.adoptedCount, 0, 1);
        hub.sockets.set(id, new ServedSocket(hub, id, socketOn(descriptor), missingBytes, newInspector()));
      } else {
        // The socket may have closed since the order was given.
        const socket = hub.sockets.get(order[1]);
        if (order[0] === 'send') socket?.send(order[2]);
        else if (order[0] === 'read') socket?.read(order[2]);
        else if (order[0] === 'note') socket?.inspector.note(order[2] as never);
        else if (order[0] === 'secure') void socket?.secure(order[2]);
        else if (order[0] === 'return') socket?.giveBack();
        else socket?.destroy();
      }
    }
  });
  hub.notices.add(['ready']);
}
