import { parentPort, workerData } from 'node:worker_threads';
import { assert } from '../errors.ts';
import type { Calls } from './service.ts';
import { failureOf, type ServiceNotice, type ServiceOrder } from './worker-messages.ts';

/** Runs a thread that `threadService` has started. */
export function serveService<Data>(open: (data: Data) => Calls): void {
  const port = parentPort;
  assert(port, 'a service is served on a worker');
  const calls = open(workerData as Data);
  const running = new Map<number, AbortController>();
  port.on('message', async (order: ServiceOrder) => {
    if (order.kind === 'ping') return port.postMessage(order satisfies ServiceNotice);
    const { id } = order;
    if (order.kind === 'cancel') return running.get(id)?.abort();
    const abort = new AbortController();
    running.set(id, abort);
    try {
      const output = await calls[order.name]?.(order.input as never, abort.signal);
      const moved = output instanceof Uint8Array ? [output.buffer as ArrayBuffer] : [];
      port.postMessage({ kind: 'done', id, output } satisfies ServiceNotice, moved);
    } catch (thrown) {
      port.postMessage({ ...failureOf(thrown), id } satisfies ServiceNotice);
    } finally {
      running.delete(id);
    }
  });
}
