// Calls cross as JSON text. Cloned objects would belong to another realm than a test runner's sandbox, whose equality
// checks and `instanceof` would then fail. No timer is used, since the caller's may be fakes.
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import { KlammError } from '../errors.ts';

export interface ThreadCall {
  id: number;
  name: string;
  input: unknown;
}

export type ThreadMessage =
  | { id: number; output?: unknown; error?: { code: string | undefined; message: string; stack?: string | undefined } }
  | { event: unknown };

type Reply = Extract<ThreadMessage, { id: number }>;

export interface CallThreadOptions {
  /** A module beside this bundle that calls `serveCalls`. */
  entry: string;
  /** If this is false, only a call under way keeps the process running. */
  keepsAlive: boolean;
  onEvent(event: unknown): void;
}

/** A thread that serves named calls. */
export class CallThread {
  /** Resolves once the thread is gone, with the error that calls get from then on. */
  readonly exited: Promise<KlammError>;
  readonly #worker: Worker;
  readonly #keepsAlive: boolean;
  readonly #waiting = new Map<number, (reply: Reply) => void>();
  #nextId = 0;
  #end: KlammError | undefined;

  constructor({ entry, keepsAlive, onEvent }: CallThreadOptions) {
    this.#keepsAlive = keepsAlive;
    // The host's own flags, such as --input-type, may not suit a worker.
    this.#worker = new Worker(join(dirname(fileURLToPath(import.meta.url)), entry), { execArgv: [] });
    this.#worker.on('message', (text: string) => {
      const message: ThreadMessage = JSON.parse(text);
      if ('id' in message) this.#waiting.get(message.id)?.(message);
      else onEvent(message.event);
    });
    this.#worker.on('error', (error) => {
      this.#end ??= died(error);
    });
    this.exited = new Promise((resolve) => {
      this.#worker.once('exit', () => {
        this.#end ??= died(undefined);
        for (const [id, response] of this.#waiting) response({ id, error: this.#end });
        resolve(this.#end);
      });
    });
  }

  async call<Output>(name: string, input: unknown = {}): Promise<Output> {
    const id = this.#nextId++;
    const { output, error } = this.#end ? { error: this.#end } : await this.#send({ id, name, input });
    if (!error) return output as Output;
    // The error is made here, so that its stack leads to the caller's own line.
    if (error.code?.startsWith('KLAMM_')) throw new KlammError(error.code as KlammError['code'], error.message);
    throw new KlammError('KLAMM_INTERNAL', `${name} failed: ${error.message}`, { cause: error });
  }

  async #send(call: ThreadCall): Promise<Reply> {
    this.#worker.postMessage(JSON.stringify(call));
    this.#worker.ref();
    const reply = await new Promise<Reply>((resolve) => this.#waiting.set(call.id, resolve));
    this.#waiting.delete(call.id);
    if (this.#waiting.size === 0 && !this.#keepsAlive && !this.#end) this.#worker.unref();
    return reply;
  }

  /** Ends the thread, with its sockets, files and own threads. Calls fail with `reason` from here on. */
  async end(reason: KlammError): Promise<void> {
    this.#end ??= reason;
    this.#worker.ref();
    await Promise.all([this.#worker.terminate(), this.exited]);
  }
}

function died(cause: Error | undefined): KlammError {
  const hint = cause && 'code' in cause && cause.code === 'MODULE_NOT_FOUND' ? ' Keep klamm out of your bundle.' : '';
  const message = `The broker's thread stopped: ${cause?.message ?? 'it exited'}.${hint}`;
  return new KlammError('KLAMM_BROKER_DIED', message, { cause });
}
