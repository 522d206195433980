// The caller's side. Each method is one of the controls, which check its arguments on the broker's thread.

import { isDate } from 'node:util/types';
import { badArgument, choiceOf, expectNoMore, fieldsOf, wholeNumberOf } from '../library/arguments.ts';
import { type Broker, DISPOSE, launchBroker } from '../library/broker.ts';
import { temporaryDir } from '../platform/disk/temporary-dir.ts';
import { packSeeds, unpackPlaces, unpackRecords } from './packing.ts';
import type {
  ClusterBroker,
  Fault,
  GroupOffset,
  PartitionState,
  ReadOptions,
  TestBroker,
  TestBrokerOptions,
  TestCluster,
  TestClusterOptions,
  TestControls,
  TopicOptions,
} from './types.ts';

type Call = <Output = void>(name: string, input: object, records?: Uint8Array) => Promise<Output>;
type Place = Pick<ClusterBroker, 'id' | 'bootstrapServers' | 'httpUrl' | 'directory'>;
type Controls = Omit<TestControls, keyof Broker>;

async function launch(options: TestBrokerOptions, more: { from?: unknown; brokers?: unknown }) {
  const dir = temporaryDir('klamm-');
  try {
    const { broker, thread, started } = await launchBroker<{ brokers: [Place, ...Place[]] }>(options, {
      entry: 'test-broker-thread.cjs',
      // A test that fails before its `close` must not hang the run.
      keepsAlive: false,
      more: toJson({ ...more, topics: options.topics, temporaryPath: dir.path }) as object,
      cleanUp: dir.remove,
    });
    const call: Call = (name, input, records) => thread.call(name, toJson(input), records);
    return { common: { ...broker, ...controlsOver(call) }, places: started.brokers, call };
  } catch (error) {
    dir.remove();
    throw error;
  }
}

/** Runs a broker for a test: on a thread of its own, on a free port, in a temporary directory. */
export async function startTestBroker(options: TestBrokerOptions = {}): Promise<TestBroker> {
  fieldsOf("startTestBroker's argument", options, ['topics', 'from', 'config', 'onLog']);
  const { common, places } = await launch(options, { from: (options.from as URL | undefined)?.href ?? options.from });
  return { ...common, directory: places[0].directory };
}

/** Runs a cluster for a test. Its brokers share a thread and have their metadata in memory, so it needs no etcd. */
export async function startTestCluster(options: TestClusterOptions = {}): Promise<TestCluster> {
  fieldsOf("startTestCluster's argument", options, ['brokers', 'topics', 'config', 'onLog']);
  const { common, places, call } = await launch(options, { brokers: options.brokers ?? 3 });
  const brokers = places.map((place): ClusterBroker => {
    const control =
      (name: string) =>
      (...more: unknown[]) =>
        bare(call, name, { broker: place.id }, more);
    return {
      ...place,
      httpUrl: place.httpUrl,
      kill: control('kill'),
      stop: control('stop'),
      start: control('start'),
      isolate: control('isolate'),
      heal: control('heal'),
    };
  });
  const brokerFrom = async (name: string, input: object) => (await call<{ broker: number }>(name, input)).broker;
  return {
    ...common,
    brokers,
    broker(id) {
      const broker = brokers.find((each) => each.id === id);
      if (broker) return broker;
      if (typeof id !== 'object') wholeNumberOf("A broker's id", id);
      const hint = typeof id === 'object' ? ' Is an await missing?' : '';
      throw badArgument(`No broker has the id ${String(id)}. They are numbered from 1 to ${brokers.length}.${hint}`);
    },
    leaderOf: (topic, partition) => brokerFrom('leaderOf', { topic, partition }),
    coordinatorOf: (group) => brokerFrom('coordinatorOf', { group }),
    partitions: async (topic) => (await call<{ partitions: PartitionState[] }>('partitions', { topic })).partitions,
  };
}

/** A control takes a method's arguments and its options in one object, where one must not replace the other. */
function inputOf(options: unknown = {}, given: object = {}): object {
  const fields = fieldsOf('The options', options);
  const repeated = Object.keys(given).find((name) => name in fields);
  if (repeated !== undefined) throw badArgument(`The options have no field "${repeated}".`);
  return { ...fields, ...given };
}

/** Calls a control whose method takes no options. */
async function bare<Output = void>(call: Call, name: string, input: object, more: readonly unknown[]): Promise<Output> {
  expectNoMore(name, more);
  return await call<Output>(name, input);
}

function controlsOver(call: Call): Controls {
  const faultOf = ({ id }: { id: number }): Fault => {
    const remove = (): Promise<void> => call('removeFault', { id });
    return { remove, [DISPOSE]: remove, hits: async () => (await call<{ hits: number }>('faultHits', { id })).hits };
  };
  const read = async (topic: string, options?: ReadOptions & { encoding?: string | undefined }): Promise<unknown> => {
    const input = inputOf(options, { topic });
    const encoding = choiceOf('encoding', options?.encoding ?? 'utf8', ['utf8', 'buffer', 'base64']);
    return unpackRecords(await call<Uint8Array>('read', input), topic, encoding);
  };
  return {
    createTopic: async (topic, options) => {
      const { records, ...input } = inputOf(options, { topic }) as TopicOptions;
      await call('createTopic', input, packSeeds(records ?? []));
    },
    produce: async (topic, records, ...more) => {
      expectNoMore('produce', more);
      return unpackPlaces(await call<Uint8Array>('produce', { topic }, packSeeds(records)));
    },
    read: read as Controls['read'],
    waitForGroup: async (group, options) => await call('waitForGroup', inputOf(options, { group })),
    setOffsets: (group, offsets, ...more) => bare(call, 'setOffsets', { group, offsets }, more),
    readOffsets: async (group, ...more) =>
      (await bare<{ offsets: GroupOffset[] }>(call, 'readOffsets', { group }, more)).offsets,
    advanceTime: (duration, ...more) => bare(call, 'advanceTime', { duration }, more),
    compact: (topic, ...more) => bare(call, 'compact', { topic }, more),
    injectFault: async (fault) => faultOf(await call('injectFault', inputOf(fault))),
    fillDisk: async (options) => faultOf(await call('fillDisk', inputOf(options))),
    restart: async (options) => await call('restart', inputOf(options)),
    reset: (...more) => bare(call, 'reset', {}, more),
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
