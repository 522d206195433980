// The far side of a CallThread.
import { parentPort, workerData } from 'node:worker_threads';
import { assert } from '../errors.ts';
import type { Calls } from './service.ts';
import { type CallNotice, type CallOrder, failureOf, type JsonCall } from './worker-messages.ts';

/** Code that was loaded by `cachingRequire` has this, which writes its cache. */
declare const SAVE_CODE: (() => void) | undefined;

const tell = (notice: CallNotice, moved?: ArrayBuffer[]): void => parentPort?.postMessage(notice, moved);

export const tellCaller = (event: string): void => tell({ kind: 'event', event });

function serve(respond: (name: string, input: never, signal: AbortSignal) => unknown): void {
  assert(parentPort, 'calls are served on a worker');
  const running = new Map<number, AbortController>();
  parentPort.on('message', async (order: CallOrder) => {
    if (order.kind === 'ping') return tell(order);
    const { id } = order;
    if (order.kind === 'cancel') return running.get(id)?.abort();
    const abort = new AbortController();
    running.set(id, abort);
    try {
      const output = await respond(order.name, order.input as never, abort.signal);
      tell({ kind: 'done', id, output }, output instanceof Uint8Array ? [output.buffer as ArrayBuffer] : []);
    } catch (thrown) {
      tell({ ...failureOf(thrown), id });
    } finally {
      running.delete(id);
    }
  });
}

/** Runs a thread that `launchBroker` has started, whose calls cross as JSON and bytes. */
export function serveCalls(respond: (name: string, input: unknown, bytes?: Uint8Array) => Promise<unknown>): void {
  serve(async (name, { text, bytes }: JsonCall) => {
    const output = await respond(name, JSON.parse(text), bytes);
    // The thread is terminated next, and so has no exit at which to do this.
    if (name === 'close' && typeof SAVE_CODE === 'function') SAVE_CODE();
    return output instanceof Uint8Array ? output : JSON.stringify({ output });
  });
}

/** Runs a thread that `threadService` has started. */
export function serveService<Data>(open: (data: Data) => Calls): void {
  const calls = open(workerData as Data);
  serve((name, input, signal) => calls[name]?.(input, signal));
}
