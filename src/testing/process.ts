// A test's brokers share a thread, so the system cannot end one of them. Each run of a broker gets a machine that can be
// taken away: its timers stop, its sockets and files close, and what it waits for never comes.

import type { Disk, File, Lock } from '../platform/disk/disk.ts';
import type { Logger } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import type { Address, Binding, Network, Socket } from '../platform/net/network.ts';
import { type Accepted, REPLACED } from '../platform/net/node-network.ts';
import { inlineRunner } from '../platform/threads/jobs.ts';
import type { Clock, Timer } from '../platform/time/clock.ts';

const never = (): Promise<never> => new Promise(() => {});
const failure = (code: string, cause: string): Error => Object.assign(new Error(`${code}: ${cause}`), { code });
const unreachable = (): Error => failure('EHOSTUNREACH', 'a test has cut this link');

/** One run of a broker, from its start to its end. */
export class BrokerProcess {
  readonly machine: Machine;
  #hasEnded = false;
  readonly #timers = new Set<Timer>();
  readonly #bindings = new Set<Binding>();
  /** The address is that of a socket which this process has dialed. */
  readonly #sockets = new Map<Socket, Address | undefined>();
  readonly #files = new Set<File>();
  readonly #locks = new Set<Lock>();
  readonly #clients = new Set<{ close(): unknown }>();
  readonly #diskWork = new Set<Promise<unknown>>();
  readonly #mayReach: (address: Address) => boolean;

  constructor(real: Machine, mayReach: (address: Address) => boolean) {
    this.#mayReach = mayReach;
    const [clock, disk] = [this.#clockOver(real.clock), this.#diskOver(real.disk)];
    this.machine = {
      ...real,
      clock,
      disk,
      logger: this.#loggerOver(real.logger),
      network: this.#networkOver(real.network),
      // Jobs stay on this thread, where they meet the same disk and cost no thread's start.
      workers: inlineRunner(disk, clock),
      openMetadataStore: (config) => this.#open(() => real.openMetadataStore(config)),
      openObjectStore: (config) => this.#open(() => real.openObjectStore(config)),
      startService: (thread, open) => {
        const service = real.startService(thread, open);
        this.#clients.add(service);
        return {
          call: (...call) => (this.#hasEnded ? never() : this.#whileAlive(service.call(...call))) as never,
          close: () => service.close().finally(() => this.#clients.delete(service)),
        };
      },
    };
  }

  /** Breaks the connections to addresses that may no longer be reached. */
  cutLinks(): void {
    for (const [socket, address] of this.#sockets) if (address && !this.#mayReach(address)) socket.destroy();
  }

  /** As with SIGKILL, what has been written stays and nothing more is. Resolves once the directories are free. */
  async end(): Promise<void> {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    for (const timer of this.#timers) timer.cancel();
    for (const binding of this.#bindings) binding.close();
    for (const socket of this.#sockets.keys()) socket.destroy();
    // A descriptor's number could be given out again under a write that is still on its way.
    await Promise.allSettled([...this.#diskWork, ...[...this.#clients].map(async (client) => client.close())]);
    for (const file of this.#files) file.close();
    for (const lock of this.#locks) await lock.release();
  }

  #whileAlive<T>(work: Promise<T>): Promise<T> {
    return work.finally(() => (this.#hasEnded ? never() : undefined));
  }

  async #open<Client extends { close(): unknown }>(open: () => Promise<Client>): Promise<Client> {
    const client = await open();
    if (this.#hasEnded) {
      client.close();
      return never();
    }
    const close = client.close.bind(client);
    this.#clients.add(client);
    return Object.assign(client, { close: () => (this.#clients.delete(client) ? close() : undefined) });
  }

  #loggerOver(real: Logger): Logger {
    const at =
      (level: 'info' | 'warn' | 'error'): Logger['info'] =>
      (...entry) =>
        this.#hasEnded ? undefined : real[level](...entry);
    return { ...real, info: at('info'), warn: at('warn'), error: at('error') };
  }

  #clockOver(real: Clock): Clock {
    return {
      ...real,
      after: (delayMs, callback, options) => {
        if (this.#hasEnded) return { cancel() {} };
        const fire = (): void => {
          this.#timers.delete(timer);
          callback();
        };
        const timer = real.after(delayMs, fire, options);
        this.#timers.add(timer);
        return { cancel: () => void (this.#timers.delete(timer) && timer.cancel()) };
      },
      nextTurn: () => this.#whileAlive(real.nextTurn()),
    };
  }

  #networkOver(real: Network): Network {
    const own = (socket: Socket, address?: Address): void => {
      this.#sockets.set(socket, address);
      socket.on('close', () => this.#sockets.delete(socket));
      if (!address) (socket as Accepted).once(REPLACED, own);
    };
    return {
      hostname: real.hostname,
      listen: async (address, events) => {
        const onAccept = (socket: Socket): void => {
          own(socket);
          events.onAccept(socket);
        };
        const binding = await real.listen(address, { ...events, onAccept });
        this.#bindings.add(binding);
        return binding;
      },
      dial: (address, options) => {
        const socket = real.dial(address, options);
        own(socket, address);
        if (this.#hasEnded || !this.#mayReach(address)) (socket as Accepted).destroy(unreachable());
        return socket;
      },
    };
  }

  /** Listeners of sockets that close still run after the end. Their calls to the disk fail or never return. */
  #guard<Part extends object>(part: Part, names: readonly string[]): Part {
    const guarded: Record<string, unknown> = Object.create(part);
    for (const name of names) {
      const method = (part as Record<string, (...input: unknown[]) => unknown>)[name];
      if (!method) continue;
      const waits = /Async$|^(load|lock|isLocked|syncTogether|syncPaths|release)$/.test(name);
      guarded[name] = (...input: unknown[]): unknown => {
        if (this.#hasEnded && waits) return never();
        if (this.#hasEnded) throw failure('EIO', 'a test has killed this broker');
        if (!waits) return method.apply(part, input);
        const work = method.apply(part, input) as Promise<unknown>;
        this.#diskWork.add(work);
        return this.#whileAlive(work.finally(() => this.#diskWork.delete(work)));
      };
    }
    return guarded as Part;
  }

  #diskOver(real: Disk): Disk {
    const disk: Disk = {
      ...real,
      open: (path, mode) => {
        const file = real.open(path, mode);
        this.#files.add(file);
        const closes = {
          close: () => void (this.#files.delete(file) && file.close()),
          closeAsync: async () => void (this.#files.delete(file) && (await file.closeAsync())),
        };
        return this.#guard(Object.assign(Object.create(file), closes), FILE_METHODS);
      },
      lock: async (path) => {
        const lock = await real.lock(path);
        if (!lock) return undefined;
        this.#locks.add(lock);
        const release = async (): Promise<void> => void (this.#locks.delete(lock) && (await lock.release()));
        return this.#guard({ ...lock, release }, ['release']);
      },
    };
    return this.#guard(disk, Object.keys(disk));
  }
}

const FILE_METHODS: readonly (keyof File)[] = [
  'size',
  'isCached',
  'read',
  'readAsync',
  'load',
  'write',
  'writeAsync',
  'truncate',
  'truncateAsync',
  'sync',
  'syncAsync',
  'close',
  'closeAsync',
];
