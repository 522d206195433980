import { parentPort } from 'node:worker_threads';
import { assert } from '../errors.ts';
import type { ThreadCall, ThreadMessage } from './call-thread.ts';
import { failureOf } from './worker-messages.ts';

function tell(message: ThreadMessage): void {
  parentPort?.postMessage(JSON.stringify(message));
}

/** Sends an event to the `onEvent` of this thread's CallThread. */
export function tellCaller(event: unknown): void {
  tell({ event });
}

/** Runs a thread that a CallThread has started. Calls may overlap. */
export function serveCalls(response: (name: string, input: unknown) => Promise<unknown>): void {
  assert(parentPort, 'calls are served on a worker');
  parentPort.on('message', async (text: string) => {
    const { id, name, input }: ThreadCall = JSON.parse(text);
    try {
      tell({ id, output: await response(name, input) });
    } catch (thrown) {
      tell({ id, error: failureOf(thrown) });
    }
  });
}
