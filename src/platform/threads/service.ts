import { KlammError, messageOf } from '../errors.ts';
import { systemClock, type Timer, withTimeout } from '../time/clock.ts';
import { CallThread } from './call-thread.ts';
import { errorOf } from './worker-messages.ts';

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
  let thread: CallThread | undefined;
  let watch: Timer | undefined;
  let silentChecks = 0;

  // Silence is counted in checks and not in time, so that a stall of this thread does not pass for one of the service.
  function check(): void {
    watch = thread?.waiting.size ? systemClock.after(stallMs / 4, check) : undefined;
    if (watch && ++silentChecks > 4) for (const { reject } of thread?.waiting.values() ?? []) reject(stalled);
    else if (watch) thread?.post({ kind: 'ping' });
  }

  function died(cause: Error | undefined): KlammError {
    const reason = cause ? messageOf(cause) : 'it exited';
    return new KlammError('KLAMM_WORKER_DIED', `A worker thread stopped: ${reason}. The next call gets a new one.`);
  }

  function start(): CallThread {
    const onNotice = (): void => {
      silentChecks = 0;
    };
    const started = new CallThread({
      entry,
      workerData: data,
      resourceLimits: LIMITS,
      keepsAlive: true,
      died,
      onNotice,
    });
    void started.exited.then(() => {
      thread = undefined;
    });
    return started;
  }

  async function call(name: string, input: unknown, signal: AbortSignal): Promise<unknown> {
    signal.throwIfAborted();
    thread ??= start();
    if (!watch) [silentChecks, watch] = [0, systemClock.after(stallMs / 4, check)];
    const reply = await thread.call(name, input, signal);
    if (reply.kind === 'failed') throw errorOf(reply);
    return reply.output;
  }

  return {
    call: call as Service<C>['call'],
    async close() {
      watch?.cancel();
      if (thread) await withTimeout(systemClock, MAX_CLOSE_MS, thread.end(died(undefined)), () => {});
    },
  };
}
