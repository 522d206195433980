// The caller's side. Each method is one of the controls, which check its arguments on the broker's thread.

import { isDate } from 'node:util/types';
import { fieldsOf } from '../library/arguments.ts';
import { DISPOSE, launchBroker } from '../library/broker.ts';
import { temporaryDir } from '../platform/disk/temporary-dir.ts';
import type { Fault, ReadOptions, StoredRecord, TestBroker, TestBrokerOptions } from './types.ts';

/** Runs a broker for a test: on a thread of its own, on a free port, in a temporary directory. */
export async function startTestBroker(options: TestBrokerOptions = {}): Promise<TestBroker> {
  fieldsOf("startTestBroker's argument", options, ['topics', 'from', 'config', 'onLog']);
  const dir = temporaryDir('klamm-');
  try {
    const { broker, thread, started } = await launchBroker<{ directory: string }>(options, {
      entry: 'test-broker-thread.js',
      // A test that fails before its `close` must not hang the run.
      keepsAlive: false,
      more: {
        topics: toJson(options.topics),
        from: toJson((options.from as URL | undefined)?.href ?? options.from),
        temporaryPath: dir.path,
      },
      cleanUp: dir.remove,
    });
    const { directory } = started;
    return { ...broker, directory, ...controlsOver((name, input) => thread.call(name, toJson(input))) };
  } catch (error) {
    dir.remove();
    throw error;
  }
}

type Call = <Output = void>(name: string, input: object) => Promise<Output>;
type Controls = Omit<
  TestBroker,
  keyof AsyncDisposable | 'bootstrapServers' | 'httpUrl' | 'closed' | 'close' | 'directory'
>;

function controlsOver(call: Call): Controls {
  const spread = (options: unknown = {}): object => fieldsOf('The options', options);
  const faultOf = ({ id }: { id: number }): Fault => {
    const remove = (): Promise<void> => call('removeFault', { id });
    return { remove, [DISPOSE]: remove, hits: async () => (await call<{ hits: number }>('faultHits', { id })).hits };
  };
  const read = async (topic: string, options?: ReadOptions & { encoding?: string | undefined }): Promise<unknown> => {
    const isBinary = options?.encoding === 'buffer';
    const input = { ...spread(options), topic, ...(isBinary && { encoding: 'base64' }) };
    const { records } = await call<{ records: StoredRecord[] }>('read', input);
    return isBinary ? records.map(decodeRecord) : records;
  };
  return {
    createTopic: async (topic, options) => await call('createTopic', { ...spread(options), topic }),
    produce: async (topic, records) => (await call<{ records: StoredRecord[] }>('produce', { topic, records })).records,
    read: read as Controls['read'],
    waitForGroup: async (group, options) => await call('waitForGroup', { ...spread(options), group }),
    advanceTime: async (duration) => await call('advanceTime', { duration }),
    compact: async (topic) => await call('compact', { topic }),
    injectFault: async (fault) => faultOf(await call('injectFault', spread(fault))),
    fillDisk: async () => faultOf(await call('fillDisk', {})),
    restart: async (options) => await call('restart', spread(options)),
    reset: async () => await call('reset', {}),
  };
}

/** A date becomes a number only in `timestamp`. As a duration it would be a jump of decades. */
function fieldToJson([name, field]: [string, unknown]): [string, unknown] {
  return [name, toJson(name === 'timestamp' && isDate(field) ? field.getTime() : field)];
}

/** A copy of the arguments that JSON carries without loss. */
function toJson(value: unknown): unknown {
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return String(value);
  if (ArrayBuffer.isView(value)) {
    return { base64: Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('base64') };
  }
  if (Array.isArray(value)) return value.map(toJson);
  const kind = Object.prototype.toString.call(value);
  if (kind === '[object Object]') {
    return Object.fromEntries(Object.entries(value as object).map(fieldToJson));
  }
  // JSON would make a Map or a promise an empty object, which could pass for a valid one.
  return (typeof value === 'object' && value !== null) || typeof value === 'function' ? [kind] : value;
}

function decodeRecord({ key, value, headers, ...place }: StoredRecord): StoredRecord<Buffer> {
  const decode = (text: string | null): Buffer | null => (text === null ? null : Buffer.from(text, 'base64'));
  const decoded = Object.fromEntries(Object.entries(headers).map(([name, text]) => [name, decode(text)]));
  return { ...place, key: decode(key), value: decode(value), headers: decoded };
}
