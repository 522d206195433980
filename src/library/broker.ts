import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { BrokerSettings } from '../config/config-types.ts';
import { codeOf, KlammError } from '../platform/errors.ts';
import { CallThread } from '../platform/threads/call-thread.ts';
import type { JsonCall } from '../platform/threads/worker-messages.ts';
import { configTexts, fieldsOf, mustBe } from './arguments.ts';

/** One event of a broker's log. Some have further fields. */
export interface BrokerLogEntry {
  time: string;
  level: 'debug' | 'info' | 'warn' | 'error';
  message: string;
  [field: string]: unknown;
}

export interface BrokerOptions {
  /** `KAFKA_*` variables are not read. */
  config?: BrokerSettings | undefined;
  /** Without it, the broker logs nothing. */
  onLog?: ((entry: BrokerLogEntry) => void) | undefined;
}

export interface Broker extends AsyncDisposable {
  /** The `host:port` of the first listener, as it is advertised. */
  readonly bootstrapServers: string;
  /** Where metrics and health are served. Undefined unless `klamm.http.listener` is set. */
  readonly httpUrl: string | undefined;
  /** Resolves after `close`. Rejects if the broker dies, which unless it is handled ends the process. */
  readonly closed: Promise<void>;
  /** Stops cleanly, and leaves no port, file or thread open. It may be called again. */
  close(): Promise<void>;
}

/** What a broker's thread is started with. */
export interface Launch {
  config: Record<string, string>;
  logs: boolean;
}

export type Addresses = Pick<Broker, 'bootstrapServers' | 'httpUrl'>;

/** Compilers that rewrite `await using` fall back on this name, where a sandbox lacks the symbol. */
export const DISPOSE: typeof Symbol.asyncDispose = Symbol.asyncDispose ?? Symbol.for('Symbol.asyncDispose');

function died(cause: Error | undefined): KlammError {
  const hint = codeOf(cause) === 'MODULE_NOT_FOUND' ? ' Keep klamm out of your bundle.' : '';
  const message = `The broker's thread stopped: ${cause?.message ?? 'it exited'}.${hint}`;
  return new KlammError('KLAMM_BROKER_DIED', message, { cause });
}

/**
 * Calls cross as JSON text. Cloned objects would belong to another realm than a test runner's sandbox, whose equality
 * checks and `instanceof` would then fail. Bytes are handed over as they are, beside the input or as the output.
 */
async function callAsJson<Output>(
  thread: CallThread,
  name: string,
  input: unknown = {},
  bytes?: Uint8Array,
): Promise<Output> {
  const order: JsonCall = { text: JSON.stringify(input), bytes };
  const moved = bytes ? [bytes.buffer as ArrayBuffer] : [];
  const reply = await thread.call(name, order, undefined, moved).catch((error: KlammError) => error);
  if ('output' in reply)
    return typeof reply.output === 'string' ? JSON.parse(reply.output).output : (reply.output as Output);
  // The error is made here, so that its stack leads to the caller's own line.
  if (reply.code?.startsWith('KLAMM_')) throw new KlammError(reply.code as KlammError['code'], reply.message);
  throw new KlammError('KLAMM_INTERNAL', `${name} failed: ${reply.message}`, { cause: reply });
}

/** Starts a thread that serves the calls `start` and `close`. `cleanUp` runs once that is gone, for whatever reason. */
export async function launchBroker<Started>(
  { config, onLog }: BrokerOptions,
  how: { entry: string; keepsAlive: boolean; more?: object; cleanUp?(): void },
) {
  if (onLog !== undefined && typeof onLog !== 'function') throw mustBe('onLog', 'a function', onLog);
  const launch: Launch = { config: configTexts('config', config), logs: onLog !== undefined };
  const thread = new CallThread({
    entry: join(dirname(fileURLToPath(import.meta.url)), how.entry),
    keepsAlive: how.keepsAlive,
    died,
    onNotice: (notice) => notice.kind === 'event' && onLog?.(JSON.parse(notice.event)),
  });
  const call = <Output>(name: string, input?: unknown, bytes?: Uint8Array) =>
    callAsJson<Output>(thread, name, input, bytes);
  const farewell = new KlammError('KLAMM_BROKER_CLOSED', 'The broker has been closed. Start another.');
  const started = await call<Addresses & Started>('start', { ...launch, ...how.more }).catch(async (error) => {
    await thread.end(farewell);
    throw error;
  });
  let closing: Promise<void> | undefined;
  const gone = thread.exited.finally(how.cleanUp);
  const closed = gone.then((reason) => (closing ? undefined : Promise.reject(reason)));
  const close = (): Promise<void> => {
    closing ??= call<void>('close').finally(() => Promise.all([thread.end(farewell), gone]));
    return closing;
  };
  const { bootstrapServers, httpUrl } = started;
  const broker: Broker = { bootstrapServers, httpUrl, closed, close, [DISPOSE]: close };
  return { thread: { call }, started, broker };
}

/** Runs a broker on a thread of its own. With no configs it is on `localhost:9092`, with its data in `./klamm-data`. */
export async function startBroker(options: BrokerOptions = {}): Promise<Broker> {
  fieldsOf("startBroker's argument", options, ['config', 'onLog']);
  return (await launchBroker(options, { entry: 'broker-thread.cjs', keepsAlive: true })).broker;
}
