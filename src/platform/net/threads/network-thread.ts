import { closeSync } from 'node:fs';
import type * as Threads from 'node:worker_threads';
import { KlammError, messageOf } from '../../errors.ts';
import { loadPackage } from '../../lazy.ts';
import { errorOf } from '../../threads/worker-messages.ts';
import type { Socket } from '../network.ts';
import { socketOn, takeDescriptor } from '../node-network.ts';
import { Loans } from './loans.ts';
import { type Notice, type Order, Outgoing, type Shared } from './messages.ts';
import { ThreadSocket } from './thread-socket.ts';

const ARENA_BYTES = 8 * 1024 * 1024;
/** A thread's garbage dies young, and a larger nursery would only take memory. */
const YOUNG_GENERATION_MB = 8;
const MAX_STOP_MS = 2000;

/** The owner's end of one network thread. */
export class NetworkThread {
  /** The thread has loaded, and has not been told to stop. */
  isReady = false;
  /** Resolves once the thread has gone and its sockets have closed, with the cause unless it was told to stop. */
  readonly exited: Promise<string | undefined>;
  readonly #worker: Threads.Worker;
  readonly #shared: Shared;
  readonly #loans = new Loans();
  readonly #sockets = new Map<number, ThreadSocket>();
  readonly #orders = new Outgoing<Order>((orders) => this.#worker.postMessage(orders));
  /** The latest descriptors that were posted, of which the thread may not have taken some yet. */
  readonly #posted: number[] = [];
  #postedCount = 0;
  #isStopping = false;

  constructor(entry: URL) {
    const { Worker } = loadPackage<typeof Threads>('node:worker_threads');
    this.#shared = {
      arena: new SharedArrayBuffer(ARENA_BYTES),
      releasedCount: new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT)),
      loans: this.#loans.states,
      adoptedCount: new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT)),
    };
    const resourceLimits = { maxYoungGenerationSizeMb: YOUNG_GENERATION_MB };
    this.#worker = new Worker(entry, { workerData: this.#shared, execArgv: [], resourceLimits });
    this.#worker.on('message', (notices: Notice[]) => this.#take(notices));
    let cause = 'it exited';
    this.#worker.on('error', (error) => {
      cause = messageOf(error);
    });
    this.exited = new Promise((resolve) =>
      this.#worker.on('exit', () => {
        this.isReady = false;
        for (const descriptor of this.#unadopted()) closeSync(descriptor);
        const error = new KlammError('KLAMM_WORKER_DIED', 'Its network thread has stopped.');
        for (const socket of this.#sockets.values()) socket.closed(error);
        this.#sockets.clear();
        resolve(this.#isStopping ? undefined : cause);
      }),
    );
  }

  get socketCount(): number {
    return this.#sockets.size;
  }

  /**
   * Takes over a connection that has nothing to send, and whose next frame begins after `missingBytes`. Returns undefined,
   * and leaves the socket as it is, if its descriptor cannot be had.
   */
  adopt(socket: Socket, missingBytes: number): ThreadSocket | undefined {
    const id = this.#postedCount;
    const adopted = new ThreadSocket(id, socket, (order) => this.#orders.add(order), this.#loans);
    const descriptor = takeDescriptor(socket);
    if (descriptor < 0) return undefined;
    this.#unadopted().push(descriptor);
    this.#postedCount++;
    this.#sockets.set(id, adopted);
    this.#orders.add(['adopt', id, descriptor, missingBytes]);
    return adopted;
  }

  #unadopted(): number[] {
    const count = (this.#postedCount - Atomics.load(this.#shared.adoptedCount, 0)) | 0;
    this.#posted.splice(0, this.#posted.length - count);
    return this.#posted;
  }

  /** The thread carries out the earlier orders first. */
  async stop(): Promise<void> {
    this.isReady = false;
    this.#isStopping = true;
    this.#orders.add(['stop']);
    const timer = setTimeout(() => void this.#worker.terminate(), MAX_STOP_MS);
    await this.exited;
    clearTimeout(timer);
  }

  #take(notices: readonly Notice[]): void {
    let dataCount = 0;
    for (const notice of notices) {
      if (notice[0] === 'ready') this.isReady = !this.#isStopping;
      else if (notice[0] === 'unreadable') this.#loans.noteFailedRead(notice[1], errorOf(notice[2]));
      else {
        if (notice[0] === 'data') dataCount++;
        const socket = this.#sockets.get(notice[1]);
        if (socket) this.#pass(notice, socket);
      }
    }
    if (dataCount === 0) return;
    Atomics.add(this.#shared.releasedCount, 0, dataCount);
    Atomics.notify(this.#shared.releasedCount, 0);
    this.#orders.add(['release', dataCount]);
  }

  #pass(notice: Exclude<Notice, ['ready'] | ['unreadable', ...unknown[]]>, socket: ThreadSocket): void {
    switch (notice[0]) {
      case 'data': {
        const [, , start, end, inspectedMs, marks] = notice;
        socket.received(Buffer.from(this.#shared.arena, start, end - start), marks, inspectedMs);
        break;
      }
      case 'sent':
        socket.sent(notice[2], notice[3]);
        break;
      case 'secured':
        socket.secured(notice[2]);
        break;
      case 'end':
        socket.ended();
        break;
      case 'returned':
        if (notice[2] >= 0) this.#sockets.delete(notice[1]);
        socket.returned(notice[2] >= 0 ? socketOn(notice[2]) : undefined);
        break;
      case 'closed':
        this.#sockets.delete(notice[1]);
        socket.closed(notice[2] && errorOf(notice[2]));
    }
  }
}
