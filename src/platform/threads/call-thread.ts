import type * as Threads from 'node:worker_threads';
import type { KlammError } from '../errors.ts';
import { loadPackage } from '../lazy.ts';
import type { CallNotice, CallOrder, Reply } from './worker-messages.ts';

interface CallThreadOptions extends Pick<Threads.WorkerOptions, 'workerData' | 'resourceLimits'> {
  /** A module that calls `serveCalls` or `serveService`. */
  readonly entry: URL | string;
  /** If this is false, only a call under way keeps the process running. */
  readonly keepsAlive: boolean;
  /** Gives the error for the calls of a thread that has stopped by itself. */
  died(cause: Error | undefined): KlammError;
  onNotice(notice: CallNotice): void;
}

/** A thread that serves named calls, which may overlap. No timer is used, since a test's may be fakes. */
export class CallThread {
  /** Resolves once the thread is gone, with the error that calls get from then on. */
  readonly exited: Promise<KlammError>;
  readonly waiting = new Map<number, { resolve(reply: Reply): void; reject(error: unknown): void }>();
  readonly #worker: Threads.Worker;
  readonly #keepsAlive: boolean;
  #nextId = 0;
  #end: KlammError | undefined;

  constructor({ entry, keepsAlive, died, onNotice, ...options }: CallThreadOptions) {
    const { Worker } = loadPackage<typeof Threads>('node:worker_threads');
    this.#keepsAlive = keepsAlive;
    // The host's own flags, such as --input-type, may not suit a worker.
    this.#worker = new Worker(entry, { ...options, execArgv: [] });
    this.#worker.on('message', (notice: CallNotice) => {
      onNotice(notice);
      if ('id' in notice) this.waiting.get(notice.id)?.resolve(notice);
    });
    this.#worker.on('error', (error) => {
      this.#end ??= died(error);
    });
    this.exited = new Promise((resolve) => {
      this.#worker.once('exit', () => {
        this.#end ??= died(undefined);
        for (const { reject } of this.waiting.values()) reject(this.#end);
        resolve(this.#end);
      });
    });
  }

  post(order: CallOrder, moved?: ArrayBuffer[]): void {
    this.#worker.postMessage(order, moved);
  }

  /** Rejects only if the call is given up, which cancels it, or the thread is gone. */
  async call(name: string, input: unknown, signal?: AbortSignal, moved?: ArrayBuffer[]): Promise<Reply> {
    if (this.#end) throw this.#end;
    const id = this.#nextId++;
    const giveUp = (): void => this.waiting.get(id)?.reject(signal?.reason);
    this.post({ kind: 'call', id, name, input }, moved);
    this.#worker.ref();
    signal?.addEventListener('abort', giveUp);
    try {
      return await new Promise((resolve, reject) => this.waiting.set(id, { resolve, reject }));
    } catch (error) {
      this.post({ kind: 'cancel', id });
      throw error;
    } finally {
      this.waiting.delete(id);
      signal?.removeEventListener('abort', giveUp);
      if (this.waiting.size === 0 && !this.#keepsAlive && !this.#end) this.#worker.unref();
    }
  }

  /** Ends the thread, with its sockets, files and own threads. Calls fail with `reason` from here on. */
  async end(reason: KlammError): Promise<void> {
    this.#end ??= reason;
    this.#worker.ref();
    await Promise.all([this.#worker.terminate(), this.exited]);
  }
}
