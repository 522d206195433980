import type * as Threads from 'node:worker_threads';
import { KlammError, messageOf } from '../errors.ts';
import { loadPackage } from '../lazy.ts';
import { systemClock, type Timer, withTimeout } from '../time/clock.ts';
import { errorOf, type ServiceNotice, type ServiceOrder } from './worker-messages.ts';

/** Asynchronous functions with plain data in and out. The bytes that they return must own their memory. */
export type Calls = Record<string, (input: never, signal: AbortSignal) => Promise<unknown>> & {
  close(): Promise<void>;
};

/** A set of `Calls`, on any thread. Unlike jobs, the calls overlap and may wait on the network. */
export interface Service<C extends Calls> {
  call<Name extends keyof C & string>(
    name: Name,
    input: Parameters<C[Name]>[0],
    signal: AbortSignal,
  ): ReturnType<C[Name]>;
  close(): Promise<void>;
}

export function localService<C extends Calls>(calls: C): Service<C> {
  return { call: (name, input, signal) => calls[name]?.(input as never, signal) as never, close: calls.close };
}

export interface ServiceThreadOptions {
  /** A module that calls `serveService`. */
  readonly entry: URL;
  readonly data: unknown;
  /** If the thread is stuck for this long, as on a share that hangs, the calls under way fail with `stalled`. */
  readonly stallMs: number;
  readonly stalled: KlammError;
}

/** A thread that is stuck in the kernel cannot be ended, and must not hold up a stop. */
const MAX_CLOSE_MS = 2000;
/** Frequent small collections free a download's buffers before so many pile up that V8 starts a full one. */
const LIMITS = { maxYoungGenerationSizeMb: 3 };

/** The thread starts at the first call, and again if it has died. */
export function threadService<C extends Calls>({ entry, data, stallMs, stalled }: ServiceThreadOptions): Service<C> {
  const waiting = new Map<number, { resolve(output: unknown): void; reject(error: unknown): void }>();
  let worker: Threads.Worker | undefined;
  let watch: Timer | undefined;
  let [nextId, silentChecks] = [0, 0];

  function failAll(error: KlammError): void {
    for (const { reject } of waiting.values()) reject(error);
  }

  // Silence is counted in checks and not in time, so that a stall of this thread does not pass for one of the service.
  function check(): void {
    watch = waiting.size > 0 ? systemClock.after(stallMs / 4, check) : undefined;
    if (watch && ++silentChecks > 4) failAll(stalled);
    else if (watch) worker?.postMessage({ kind: 'ping' } satisfies ServiceOrder);
  }

  function start(): Threads.Worker {
    const { Worker } = loadPackage<typeof Threads>('node:worker_threads');
    let cause = 'it exited';
    return new Worker(entry, { workerData: data, execArgv: [], resourceLimits: LIMITS })
      .on('message', (notice: ServiceNotice) => {
        silentChecks = 0;
        if (notice.kind === 'done') waiting.get(notice.id)?.resolve(notice.output);
        if (notice.kind === 'failed') waiting.get(notice.id)?.reject(errorOf(notice));
      })
      .on('error', (error) => {
        cause = messageOf(error);
      })
      .on('exit', () => {
        worker = undefined;
        failAll(
          new KlammError('KLAMM_WORKER_DIED', `A worker thread stopped: ${cause}. The next call gets a new one.`),
        );
      });
  }

  async function call(name: string, input: unknown, signal: AbortSignal): Promise<unknown> {
    signal.throwIfAborted();
    const id = nextId++;
    const giveUp = (): void => waiting.get(id)?.reject(signal.reason);
    worker ??= start();
    worker.postMessage({ kind: 'call', id, name, input } satisfies ServiceOrder);
    if (!watch) [silentChecks, watch] = [0, systemClock.after(stallMs / 4, check)];
    signal.addEventListener('abort', giveUp);
    try {
      return await new Promise((resolve, reject) => waiting.set(id, { resolve, reject }));
    } catch (error) {
      worker?.postMessage({ kind: 'cancel', id } satisfies ServiceOrder);
      throw error;
    } finally {
      waiting.delete(id);
      signal.removeEventListener('abort', giveUp);
    }
  }

  return {
    call: call as Service<C>['call'],
    async close() {
      watch?.cancel();
      if (worker) await withTimeout(systemClock, MAX_CLOSE_MS, worker.terminate(), () => {});
    },
  };
}
