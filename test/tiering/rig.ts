import { openStore } from '../../src/storage/remote/stores/open.ts';
import { restore } from '../../src/tools/restore/restore.ts';
import { MemoryBroker, type TestMachine } from '../simulation/memory-broker.ts';
import type { Settings } from '../support/broker-requests.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryDisk } from '../support/memory-disk.ts';
import { testMachine } from '../support/test-machine.ts';
import { batchOfSize } from '../support/wire-batches.ts';

export const ROUND_MS = 1000;
export const BROKER = {
  'remote.log.storage.system.enable': true,
  'klamm.remote.url': 'file:///store',
  'remote.log.manager.task.interval.ms': ROUND_MS,
  'remote.log.manager.task.retry.backoff.max.ms': 4 * ROUND_MS,
  'log.retention.check.interval.ms': ROUND_MS,
  'log.initial.task.delay.ms': 0,
  'log.segment.delete.delay.ms': 0,
  'transaction.state.log.num.partitions': 1,
};
/** Five of `fill`'s batches make a segment, and only the active one stays local. */
export const TIERED = {
  'remote.storage.enable': true,
  'internal.segment.bytes': 1000,
  'local.retention.bytes': 1,
  'retention.ms': -1,
};

export class Rig {
  readonly clock: ManualClock;
  readonly store: MemoryDisk;
  /** Each call on the store's thread, by name. */
  readonly calls: string[] = [];
  /** While it is set, calls wait for it. */
  gate: Promise<void> | undefined;
  broker!: MemoryBroker;
  #seed = 1;

  constructor(clock = new ManualClock(), store = new MemoryDisk(clock.wallMs)) {
    this.clock = clock;
    this.store = store;
    store.makeDirectory('/store');
  }

  static async withTopic(topicSettings: Settings = {}, settings: Settings = {}) {
    const rig = new Rig();
    await rig.start(undefined, settings);
    await rig.broker.createTopic('t', { ...TIERED, ...topicSettings });
    return rig;
  }

  /**
   * Gives the machine this store, and watches its calls. Once the broker's disk has died, so has the store's thread.
   */
  attach(machine: TestMachine, beforeCall?: (name: string, input: never) => unknown) {
    const route =
      (name: string) =>
      (...input: unknown[]) => {
        if (machine.disk.isDead) throw new Error('the process is dead');
        return this.store[name]?.(...input);
      };
    const disk = new Proxy({}, { get: (_, name: string) => route(name) }) as MemoryDisk;
    machine.openObjectStore = (config) => openStore(config, { disk, random: machine.random });
    const { startService } = machine;
    machine.startService = (thread, open) => {
      const service = startService(thread, open);
      const call = async (name, input, signal: AbortSignal) => {
        if (beforeCall) await beforeCall(name, input as never);
        this.calls.push(name);
        if (this.gate)
          await Promise.race([this.gate, new Promise((resolve) => signal.addEventListener('abort', resolve))]);
        signal.throwIfAborted();
        return service.call(name, input, signal);
      };
      return { ...service, call };
    };
    return machine;
  }

  async start(disk = new MemoryDisk(this.clock.wallMs), settings: Settings = {}, seed = this.#seed++) {
    const machine = testMachine({ disk, clock: this.clock, seed });
    this.broker = await MemoryBroker.open(this.attach(machine), { ...BROKER, ...settings });
    return this.broker;
  }

  /** Gives the disk as the next start finds it. */
  async stop() {
    let isClosed = false;
    const closing = this.broker.node.close().finally(() => {
      isClosed = true;
    });
    await this.clock.advanceUntil(() => isClosed, 60_000);
    await closing;
    return this.broker.machine.disk.kill();
  }

  /** Holds every call until the result is called. */
  hang() {
    let open = () => {};
    this.gate = new Promise((resolve) => {
      open = resolve;
    });
    return () => {
      this.gate = undefined;
      open();
    };
  }

  /** Batches of one record, stamped with the time, which moves by a millisecond for each. */
  async fill(count: number, topic = 't', partition = 0) {
    for (let at = 0; at < count; at++) {
      await this.broker.append(topic, batchOfSize(200, this.clock.wallMs()), partition);
      this.clock.jump(1);
    }
  }

  rounds(count = 3) {
    return this.clock.advance(count * ROUND_MS);
  }

  /** Lets the clock run until the work has ended. */
  async until<T>(work: Promise<T>) {
    let hasEnded = false;
    work.finally(() => (hasEnded = true)).catch(() => {});
    await this.clock.advanceUntil(() => hasEnded, 600 * ROUND_MS);
    return work;
  }

  /** The paths of all objects. */
  objects(dir = '/store'): string[] {
    return this.store
      .list(dir)
      .flatMap(({ name, isDirectory }) => (isDirectory ? this.objects(`${dir}/${name}`) : `${dir}/${name}`))
      .sort();
  }

  /** Each segment's objects as `BASE-END.KIND`. */
  segmentObjects() {
    return this.objects().flatMap((path) => {
      const [, base, end, kind] = /(\d{20})-(\d{20})-[^.]+(.*)$/.exec(path) ?? [];
      return kind ? `${Number(base)}-${Number(end)}${kind}` : [];
    });
  }

  /** The base offsets of the finished uploads. */
  get uploaded() {
    return this.segmentObjects().flatMap((name) => (name.endsWith('.manifest') ? Number.parseInt(name, 10) : []));
  }

  pathOf(baseOffset: number, kind: string) {
    return this.objects().find(
      (path) => path.includes(`/${String(baseOffset).padStart(20, '0')}-`) && path.endsWith(kind),
    ) as string;
  }

  get trouble() {
    return this.broker.stored('t').log.summarise().remote.problem;
  }
}

export function flipByte(disk: MemoryDisk, path: string, position: number) {
  const [file, byte] = [disk.open(path, 'write'), Buffer.alloc(1)];
  file.read(byte, position);
  file.write([Buffer.of(byte[0] ^ 1)], position);
  file.close();
}

export async function restoreOn(rig: Rig, disk: MemoryDisk, isLocal: boolean) {
  const diskOf = (path: string) => (path.startsWith('/store') ? rig.store : disk);
  const route =
    (name: string) =>
    (path: string, ...rest: unknown[]) =>
      diskOf(path)[name]?.(path, ...rest);
  const machine = testMachine({
    disk: new Proxy({}, { get: (_, name: string) => route(name) }) as MemoryDisk,
    clock: rig.clock,
  });
  const settings = new Map(Object.entries({ ...BROKER, 'log.dirs': '/data' }).map(([key, value]) => [key, `${value}`]));
  return restore(machine, { settings, isLocal, isDryRun: false, topics: [], clusterId: undefined, onProgress() {} });
}
