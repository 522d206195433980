// TCP in memory, on the injected clock. test/platform/network.test.ts holds it to what real sockets do. It draws no
// random numbers itself, so a run replays exactly if its clock and its hooks do.

import type { Address, Binding, DialOptions, ListenEvents, Network, Socket } from '../../src/platform/net/network.ts';
import type { Clock } from '../../src/platform/time/clock.ts';

/** A write is not reported as done while more than this waits to be read, as if the kernels' buffers were full. */
const WINDOW_BYTES = 256 * 1024;
const FIRST_FREE_PORT = 32_768;
const LOOPBACK = new Set(['localhost', '127.0.0.1', '::1']);

/**
 * - `stall`: bytes and attempts to connect wait until the link heals.
 * - `reset`: open connections are reset, and so is each new one.
 * - `reject`: new connections are rejected, as by a firewall, and open ones go on.
 */
export type Blockage = 'stall' | 'reset' | 'refuse';

type Packet = Buffer | 'connect' | 'accepted' | 'end' | 'ECONNRESET' | 'ECONNREFUSED';

const systemError = (code: string) => Object.assign(new Error(`${code} in memory`), { code });

export class MemoryNetwork {
  /** How long a write, or the opening or closing of a connection, is under way. Each connection keeps its order. */
  delayMs: (from: string, to: string) => number = () => 0;
  /** How many of the bytes that have arrived go into the next read. */
  chunkBytes: (sizeBytes: number) => number = (sizeBytes) => sizeBytes;
  readonly clock: Clock;
  /** The latest process on each host. */
  readonly hosts = new Map<string, MemoryHost>();
  /** The sockets whose next packet cannot pass. */
  readonly stalled = new Set<MemorySocket>();
  readonly #blockages = new Map<string, Blockage>();
  #nextPort = FIRST_FREE_PORT;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /** Gives the network of the process on this host, which is a new process if the last one was killed. */
  host(name: string): MemoryHost {
    const known = this.hosts.get(name);
    if (known?.state === 'up') return known;
    const host = new MemoryHost(this, name);
    this.hosts.set(name, host);
    this.#retryStalled();
    return host;
  }

  /** Blocks one direction. */
  block(from: string, to: string, blockage: Blockage = 'stall') {
    this.#blockages.set(`${from} ${to}`, blockage);
    if (blockage === 'reset') this.reset(from, to);
    this.#retryStalled();
  }

  /** Heals one direction, or with no arguments every link. */
  heal(from?: string, to?: string) {
    if (from === undefined) this.#blockages.clear();
    else this.#blockages.delete(`${from} ${to}`);
    this.#retryStalled();
  }

  /** Resets the open connections between two hosts, whichever of them dialed. Bytes under way are lost. */
  reset(one: string, other: string) {
    for (const socket of this.hosts.get(one)?.sockets ?? []) if (socket.remoteAddress === other) socket.sever();
    for (const socket of this.hosts.get(other)?.sockets ?? []) if (socket.remoteAddress === one) socket.sever();
  }

  /** Closes every socket. Their owners then give back what they hold of the buffers that a whole process shares. */
  close() {
    for (const host of this.hosts.values()) host.kill({ tellsPeers: false });
  }

  blockageOf(from: string, to: string): Blockage | undefined {
    if (this.hosts.get(to)?.state === 'off') return 'stall';
    return this.#blockages.size === 0 ? undefined : this.#blockages.get(`${from} ${to}`);
  }

  freePort() {
    return this.#nextPort++;
  }

  #retryStalled() {
    for (const socket of this.stalled) socket.schedule();
    this.stalled.clear();
  }
}

/** One process's view of the network. A host has one address, which is its name. */
export class MemoryHost implements Network {
  readonly hostname: string;
  /** A host that is `killed` rejects connections, and one that is `off` is silent. */
  state: 'up' | 'killed' | 'off' = 'up';
  readonly listeners = new Map<number, ListenEvents>();
  readonly sockets = new Set<MemorySocket>();
  readonly #network: MemoryNetwork;

  constructor(network: MemoryNetwork, hostname: string) {
    this.#network = network;
    this.hostname = hostname;
  }

  async listen({ port: wanted }: Address, events: ListenEvents): Promise<Binding> {
    if (this.state !== 'up') throw systemError('ENETDOWN');
    if (this.listeners.has(wanted)) throw systemError('EADDRINUSE');
    const port = wanted || this.#network.freePort();
    this.listeners.set(port, events);
    const close = () => void (this.listeners.get(port) === events && this.listeners.delete(port));
    return { port, setBufferSize: () => true, close };
  }

  dial({ host, port }: Address, { tls, onConnect }: DialOptions): Socket {
    if (tls) throw new Error('The network in memory has no TLS. Give this machine nodeNetwork.');
    const here = { host: this.hostname, port: this.#network.freePort() };
    const there = { host: LOOPBACK.has(host) ? this.hostname : host, port };
    const socket = new MemorySocket(this.#network, here, there);
    socket.connect(this, new MemorySocket(this.#network, there, here), onConnect);
    return socket;
  }

  /** With `tellsPeers` this is `kill -9`, after which the kernel resets the connections. Without, it is a power cut. */
  kill({ tellsPeers = true } = {}) {
    this.state = tellsPeers ? 'killed' : 'off';
    this.listeners.clear();
    for (const socket of this.sockets) socket.shut(undefined, tellsPeers ? 'ECONNRESET' : undefined);
  }
}

/** One end of a connection. It holds the packets that are on their way to it. */
class MemorySocket implements Socket {
  readonly remoteAddress: string;
  readonly remotePort: number;
  readonly localPort: number;
  destroyed = false;
  readonly #network: MemoryNetwork;
  readonly #hostname: string;
  readonly #listeners: Record<string, ((argument?: unknown) => void)[]> = {};
  readonly #underWay: { packet: Packet; dueMs: number }[] = [];
  #peer!: MemorySocket;
  #host: MemoryHost | undefined;
  /** Only the end that dialed has this. As in Node, that end closes when its peer has finished sending. */
  #onConnect: (() => void) | undefined;
  #arrived: Buffer[] = [];
  /** Reaches the owner after the bytes that came before it. */
  #ending: 'end' | 'ECONNRESET' | 'ECONNREFUSED' | undefined;
  /** Counts bytes that are under way too. */
  #unreadBytes = 0;
  #waitingWrites: ((error?: Error) => void)[] = [];
  #isPaused = true;
  #isTurnDue = false;
  #hasTimer = false;

  constructor(network: MemoryNetwork, here: Address, there: Address) {
    this.#network = network;
    this.#hostname = here.host;
    this.localPort = here.port;
    this.remoteAddress = there.host;
    this.remotePort = there.port;
  }

  connect(host: MemoryHost, peer: MemorySocket, onConnect: () => void) {
    [this.#host, this.#peer, peer.#peer] = [host, peer, this];
    this.#onConnect = onConnect;
    this.#isPaused = false;
    host.sockets.add(this);
    // What is left of a killed process reaches nobody.
    if (host.state === 'up') this.#send('connect');
    else this.shut('ENETDOWN', undefined);
  }

  on(event: string, listener: (argument?: never) => void) {
    this.#listeners[event] ??= [];
    this.#listeners[event].push(listener as never);
    return this;
  }

  write(bytes: Uint8Array, onWritten?: (error?: Error) => void) {
    if (this.destroyed) return queueMicrotask(() => onWritten?.(systemError('EPIPE')));
    this.#peer.#unreadBytes += bytes.length;
    if (bytes.length > 0) this.#send(Buffer.from(bytes));
    if (onWritten) this.#waitingWrites.push(onWritten);
    this.#finishWrites();
  }

  pause() {
    this.#isPaused = true;
  }

  resume() {
    this.#isPaused = false;
    this.schedule();
  }

  /** As in TCP, closing with unread bytes resets the connection. */
  destroy() {
    this.shut(undefined, this.#arrived.length > 0 ? 'ECONNRESET' : 'end');
  }

  /** Closes this end, with an error for its owner if there is a `code`, and with a last packet for its peer. */
  shut(code: string | undefined, farewell: Packet | undefined) {
    if (this.destroyed) return;
    this.destroyed = true;
    this.#arrived = [];
    this.#host?.sockets.delete(this);
    if (farewell) this.#send(farewell);
    queueMicrotask(() => {
      for (const onWritten of this.#waitingWrites.splice(0)) onWritten(systemError('ECANCELED'));
      if (code) this.#emit('error', systemError(code));
      this.#emit('close');
    });
  }

  sever() {
    this.#underWay.length = 0;
    this.#peer.#underWay.length = 0;
    this.shut('ECONNRESET', undefined);
    this.#peer.shut('ECONNRESET', undefined);
  }

  /** Arranges the next delivery. What is due already costs no timer. */
  schedule() {
    const { clock } = this.#network;
    const waitMs = this.#underWay.length > 0 ? this.#underWay[0].dueMs - clock.monotonicMs() : Infinity;
    if (waitMs <= 0 || this.#isReadable) this.#takeTurn();
    else if (waitMs < Infinity && !this.#hasTimer) {
      this.#hasTimer = true;
      clock.after(waitMs, () => {
        this.#hasTimer = false;
        this.#deliver();
      });
    }
  }

  get #isReadable() {
    return !this.destroyed && !this.#isPaused && (this.#arrived.length > 0 || this.#ending !== undefined);
  }

  #takeTurn() {
    if (this.#isTurnDue) return;
    this.#isTurnDue = true;
    void this.#network.clock.nextTurn().then(() => {
      this.#isTurnDue = false;
      this.#deliver();
    });
  }

  #send(packet: Packet) {
    const network = this.#network;
    const dueMs = network.clock.monotonicMs() + network.delayMs(this.#hostname, this.remoteAddress);
    if (this.#peer.#underWay.push({ packet, dueMs }) === 1) this.#peer.schedule();
  }

  #deliver() {
    const network = this.#network;
    const blockage = network.blockageOf(this.remoteAddress, this.#hostname);
    const nowMs = network.clock.monotonicMs();
    while (blockage !== 'stall' && this.#underWay.length > 0 && this.#underWay[0].dueMs <= nowMs) {
      if (blockage === 'reset') this.sever();
      else this.#receive(this.#underWay.shift().packet, blockage);
    }
    if (this.#isReadable) this.#read();
    if (blockage !== 'stall') return this.schedule();
    if (this.#underWay.length > 0) network.stalled.add(this);
    if (this.#isReadable) this.#takeTurn();
  }

  #receive(packet: Packet, blockage: Blockage | undefined) {
    if (this.destroyed) {
      if (typeof packet !== 'string' && !this.#peer.destroyed) this.#send('ECONNRESET');
    } else if (typeof packet !== 'string') this.#arrived.push(packet);
    else if (packet === 'connect') this.#accept(blockage);
    else if (packet === 'accepted') this.#onConnect();
    else if (packet === 'end' || (this.#arrived.length > 0 && !this.#isPaused)) this.#ending = packet;
    else this.shut(packet, undefined);
  }

  #accept(blockage: Blockage | undefined) {
    const host = this.#network.hosts.get(this.#hostname);
    const events = blockage === 'refuse' ? undefined : host?.listeners.get(this.localPort);
    if (!events) return this.shut(undefined, 'ECONNREFUSED');
    this.#host = host;
    host.sockets.add(this);
    this.#send('accepted');
    events.onAccept(this);
  }

  /** Makes one read, as a turn of the event loop does. */
  #read() {
    if (this.#arrived.length === 0) {
      const ending = this.#ending;
      this.#ending = undefined;
      if (ending !== 'end') return this.shut(ending, undefined);
      this.#emit('end');
      if (this.#onConnect) this.destroy();
      return;
    }
    const bytes = this.#arrived.length === 1 ? this.#arrived[0] : Buffer.concat(this.#arrived);
    const sizeBytes = Math.max(1, Math.min(bytes.length, this.#network.chunkBytes(bytes.length)));
    this.#arrived = sizeBytes < bytes.length ? [bytes.subarray(sizeBytes)] : [];
    this.#unreadBytes -= sizeBytes;
    this.#peer.#finishWrites();
    this.#emit('data', sizeBytes < bytes.length ? bytes.subarray(0, sizeBytes) : bytes);
  }

  #finishWrites() {
    if (this.#waitingWrites.length === 0 || this.#peer.#unreadBytes > WINDOW_BYTES) return;
    for (const onWritten of this.#waitingWrites.splice(0)) queueMicrotask(onWritten);
  }

  #emit(event: string, argument?: unknown) {
    for (const listener of this.#listeners[event] ?? []) listener(argument);
  }
}
