import { backupStoreAt } from '../config/backup-config.ts';
import { DELETION_HOLD, isDeletionHeld } from '../config/precedence.ts';
import { formatDuration } from '../config/units.ts';
import type { Route } from '../http/route.ts';
import { badArgument } from '../library/arguments.ts';
import type { Addresses } from '../library/broker.ts';
import { updateBrokers } from '../metadata/decisions/brokers.ts';
import { Key } from '../metadata/etcd/layout.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { discardNode, targetOf } from '../node/new-directories.ts';
import { KlammError } from '../platform/errors.ts';
import { type Logger, type LoggerLevels, withLevels } from '../platform/logger.ts';
import type { Address } from '../platform/net/network.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { backgroundClock, sleep, systemClock } from '../platform/time/clock.ts';
import { ApiError } from '../protocol/error-codes.ts';
import type { BrokerContext } from '../server/context.ts';
import { type Brokers, unrestAmong, untilMetadataSettles } from './brokers.ts';
import { Faults } from './faults.ts';
import { MemoryEtcd } from './memory-etcd.ts';
import { clusterSettings, namesDirectory, singleSettings } from './settings.ts';
import { TestNode, type Whereabouts } from './test-node.ts';
import { JumpBook } from './time-jumps.ts';
import { createTopics, type DynamicConfigs, dynamicConfigsOf, resetTo, type TopicSpec } from './topics.ts';

const POLL_MS = 5;
/** Brokers that have come or gone settle within milliseconds, unless something is wrong. */
const SETTLE_TIMEOUT_MS = 30_000;

export interface RigOptions {
  settings: ReadonlyMap<string, string>;
  logger: Logger;
  /** An empty directory, for when the configs name no directory. */
  temporaryPath: string;
  topics: readonly TopicSpec[];
  /** Where the backup is that a single node begins from. */
  from?: string | undefined;
  /** This is undefined for a single node. */
  brokerCount?: number | undefined;
}

export interface Wait {
  /** This completes the sentence "Waited in vain for". */
  what: string;
  timeoutMs: number;
  signal?: AbortSignal | undefined;
  /** What is still missing, as a sentence, or undefined once nothing is. */
  hindrance(): Promise<string | undefined> | string | undefined;
}

/** A test's broker, or the brokers of its cluster, on this thread. */
export class Rig {
  readonly faults = new Faults();
  readonly jumps = new JumpBook();
  readonly #nodes: readonly [TestNode, ...TestNode[]];
  /** A single node has none. */
  readonly #etcd: MemoryEtcd | undefined;
  readonly #topics: readonly TopicSpec[];
  readonly #from: string | undefined;
  readonly #turns = new Semaphore(1);
  readonly #closing = new AbortController();
  #firstConfigs: DynamicConfigs = new Map();

  constructor({ settings, logger, temporaryPath, topics, from, brokerCount }: RigOptions) {
    this.#etcd = brokerCount === undefined ? undefined : new MemoryEtcd(backgroundClock);
    const all =
      brokerCount === undefined
        ? [singleSettings(settings, temporaryPath, from !== undefined)]
        : clusterSettings(settings, temporaryPath, brokerCount);
    this.#nodes = all.map((own, at) => {
      const node: TestNode = new TestNode({
        settings: own,
        logger: this.isCluster ? loggerOf(logger, at + 1) : logger,
        isTemporary: !namesDirectory(settings),
        faults: this.faults,
        etcd: this.#etcd,
        mayReach: (address) => this.#mayReach(node, address),
        onLoaded: (broker) => this.jumps.applyTo(broker),
      });
      return node;
    }) as [TestNode, ...TestNode[]];
    this.#topics = topics;
    this.#from = from;
  }

  get isCluster(): boolean {
    return this.#etcd !== undefined;
  }

  get whereabouts(): Whereabouts[] {
    return this.#nodes.map(({ whereabouts }) => whereabouts);
  }

  get addresses(): Addresses {
    const all = this.whereabouts;
    return { bootstrapServers: all.map((each) => each.bootstrapServers).join(','), httpUrl: all[0]?.httpUrl };
  }

  async start(httpRoutes: readonly Route[] = []): Promise<void> {
    // A broker that is down still takes the controls. Another one decides who may call them.
    const standIn = () => (this.isCluster ? (this.#connected[0] ?? this.#nodes[0].lastBroker) : undefined);
    try {
      await this.#inTurn(async () => {
        for (const node of this.#nodes) await node.listenForHttp({ httpRoutes, standIn });
        await this.#restore();
        await this.#start(this.#nodes);
        this.#firstConfigs = dynamicConfigsOf(this.#brokers);
        await this.#createMissingTopics();
      });
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  get #connected(): BrokerContext[] {
    return this.#nodes.flatMap(({ broker, isIsolated }) => (broker && !isIsolated ? broker : []));
  }

  get #brokers(): Brokers {
    const [first, ...others] = this.#connected;
    if (first) return [first, ...others];
    const message = this.isCluster
      ? 'Every broker is down or isolated. Start or heal one.'
      : 'The broker is down, since its restart failed. Restart it again.';
    throw new KlammError('KLAMM_BROKER_DOWN', message);
  }

  nodeOf(id: number): TestNode {
    const node = this.#nodes.find((each) => each.whereabouts.id === id);
    if (node) return node;
    throw badArgument(`No broker has the id ${id}. Use ${this.whereabouts.map((each) => each.id).join(', ')}.`);
  }

  #mayReach(from: TestNode, address: Address): boolean {
    const to = this.#nodes.find((node) => node.isAt(address));
    return !to || to === from || !(from.isIsolated || to.isIsolated);
  }

  /** A backup, or a directory of the caller's, may have some of the topics. */
  #createMissingTopics(): Promise<void> {
    const brokers = this.#brokers;
    return createTopics(
      brokers,
      this.#topics.filter(({ name }) => !brokers[0].replicas.byName.has(name)),
    );
  }

  async #restore(): Promise<void> {
    if (this.#from === undefined) return;
    const [{ machine, settings }] = this.#nodes;
    const { withBackupStore } = await import('../backup/format/store.ts');
    const { restoreBackup } = await import('../backup/restore/restore.ts');
    await withBackupStore(machine, backupStoreAt(this.#from, settings, 'from'), (store) =>
      restoreBackup(machine, store, { settings, isThrowaway: true }),
    );
  }

  /** A backup's old records stay until a test asks for time to pass, or for compaction. */
  async endDeletionHold(brokers: Brokers): Promise<void> {
    const [{ controller, layers }] = brokers;
    if (this.#from !== undefined && isDeletionHeld(layers)) {
      const records = [configRecord(ResourceType.broker, '', DELETION_HOLD, null)];
      await controller.change(() => ({ records, result: undefined }));
    }
    // A broker that has started alone holds deletion until it finds a second one.
    const isLone = (broker: BrokerContext): boolean => isDeletionHeld(broker.layers);
    if (brokers.length < 2 || brokers.every(isLone)) return;
    await this.settle('the brokers to meet', () => (brokers.some(isLone) ? 'One holds deletion.' : undefined));
  }

  /** Tasks run one at a time in the order of their calls, so none meets a restart or a reset half way. */
  #inTurn<T>(task: () => Promise<T>): Promise<T> {
    return this.#turns.run(() => {
      this.#closing.signal.throwIfAborted();
      return task();
    });
  }

  use<T>(task: (brokers: Brokers) => Promise<T>): Promise<T> {
    return this.#inTurn(async () => {
      const brokers = this.#brokers;
      await untilMetadataSettles(brokers);
      // A replica that has truncated its log has opened it anew.
      for (const broker of brokers) this.jumps.applyTo(broker);
      return task(brokers);
    });
  }

  /** One at a time, since a broker that finds no other serving holds deletion for a while. */
  async #start(nodes: readonly TestNode[]): Promise<void> {
    for (const node of nodes) {
      if (node.broker) continue;
      await node.start();
      const { storage } = node.lastBroker as BrokerContext;
      // The maximum age has set its timers without the jumps.
      for (const stored of storage.logs) if (stored.log?.ageing) await storage.maxAge.catchUp(stored);
    }
    await this.#untilCalm({ awaitsFollowers: !this.faults.mayHinderReplication });
  }

  startNode(node: TestNode): Promise<void> {
    return this.#inTurn(() => this.#start([node]));
  }

  endNode(node: TestNode, how: 'stop' | 'kill'): Promise<void> {
    return this.#inTurn(async () => {
      await node[how]();
      await this.#untilCalm({ awaitsFollowers: false });
    });
  }

  isolate(node: TestNode): Promise<void> {
    return this.#inTurn(async () => {
      const cluster = node.broker?.controller.cluster;
      if (!cluster) throw new KlammError('KLAMM_BROKER_DOWN', `Broker ${node.id} is down. Start it first.`);
      node.isIsolated = true;
      for (const each of this.#nodes) each.cutLinks();
      await this.#untilCalm({ awaitsFollowers: false });
      // Until its next heartbeat, a stop would wait for the metadata store.
      await this.settle('the broker to notice', () => (cluster.isInTouch ? 'It has sent no heartbeat.' : undefined));
    });
  }

  heal(node: TestNode): Promise<void> {
    return this.#inTurn(() => {
      node.isIsolated = false;
      return this.#start([]);
    });
  }

  /** The brokers that are away are fenced now, as they would be when their sessions ran out. */
  async #untilCalm({ awaitsFollowers }: { awaitsFollowers: boolean }): Promise<void> {
    const etcd = this.#etcd;
    if (!etcd) return;
    const away = this.#nodes.filter(({ broker, isIsolated }) => !broker || isIsolated).map(({ id }) => id);
    for (const id of away) {
      const lease = etcd.keys.get(Key.sessions + id)?.lease;
      if (lease !== undefined) etcd.revoke(lease);
    }
    if (this.#connected.length === 0) return;
    await this.settle('the cluster to settle', async () => {
      const brokers = this.#brokers;
      await brokers[0].controller.cluster?.decide((draft) => {
        const unfenced = away.filter((id) => draft.image.brokers.get(id)?.fenced === false);
        if (unfenced.length > 0) updateBrokers(draft, unfenced, { fenced: true });
      });
      await untilMetadataSettles(brokers);
      return unrestAmong(brokers, awaitsFollowers);
    });
    for (const broker of this.#connected) this.jumps.applyTo(broker);
  }

  restart(downForMs: number, how: 'stop' | 'kill'): Promise<void> {
    return this.#inTurn(async () => {
      await Promise.all(this.#nodes.map((node) => node[how]()));
      await this.#untilCalm({ awaitsFollowers: false });
      await this.sleep(downForMs);
      await this.#start(this.#nodes);
    });
  }

  reset(): Promise<void> {
    return this.#inTurn(async () => {
      this.faults.clear();
      this.#lookForRoom();
      for (const node of this.#nodes) node.isIsolated = false;
      if (this.isCluster) await this.#start(this.#nodes);
      const brokers = this.#brokers;
      this.jumps.clear();
      if (this.#from === undefined) return resetTo(brokers, this.#topics, this.#firstConfigs);
      const [node] = this.#nodes;
      await node.stop();
      discardNode(targetOf(node.machine, brokers[0].config));
      await this.#restore();
      await this.#start([node]);
      await this.#createMissingTopics();
    });
  }

  /** Runs in its turn, and needs no broker to be up. */
  addFault(rule: Parameters<Faults['add']>[0]): Promise<number> {
    if (rule.broker !== undefined) this.nodeOf(rule.broker);
    return this.#inTurn(async () => this.faults.add(rule));
  }

  removeFault(id: number): void {
    this.faults.remove(id);
    this.#lookForRoom();
  }

  /** Without this, a broker would report a full disk until its own next check. */
  #lookForRoom(): void {
    for (const { broker } of this.#nodes)
      for (const { health } of broker?.storage.directories ?? []) health.lookForRoom();
  }

  /** Rejects as soon as the broker is closed. */
  sleep(delayMs: number): Promise<void> {
    return sleep(systemClock, delayMs, this.#closing.signal);
  }

  async waitUntil({ what, timeoutMs, signal, hindrance }: Wait): Promise<void> {
    const deadlineMs = systemClock.monotonicMs() + timeoutMs;
    for (;;) {
      // A partition that is being made, deleted or handed over is a state to wait through.
      const missing = await (async () => hindrance())().catch((error: unknown) => {
        if (error instanceof ApiError) return error.message;
        throw error;
      });
      if (missing === undefined) return;
      if (systemClock.monotonicMs() >= deadlineMs || signal?.aborted) {
        throw new KlammError('KLAMM_TIMEOUT', `Waited ${formatDuration(timeoutMs)} in vain for ${what}. ${missing}`);
      }
      await this.sleep(POLL_MS);
    }
  }

  /** Waits for something that the brokers do by themselves. */
  settle(what: string, hindrance: Wait['hindrance']): Promise<void> {
    return this.waitUntil({ what, timeoutMs: SETTLE_TIMEOUT_MS, hindrance });
  }

  async close(): Promise<void> {
    this.#closing.abort(new KlammError('KLAMM_BROKER_CLOSED', 'The broker has been closed. Start another.'));
    this.faults.clear();
    // Nothing of a cluster is kept, so nothing is gained by a clean stop.
    const end = (node: TestNode): Promise<void> => (this.isCluster ? node.kill() : node.stop());
    try {
      await this.#turns.run(() => Promise.all(this.#nodes.map(end)));
    } finally {
      for (const node of this.#nodes) node.closeHttp();
    }
  }
}

/** The brokers of a cluster share one log, so each entry says whose it is. Each broker has its own levels. */
function loggerOf(shared: Logger, nodeId: number): Logger {
  const writers = shared.levels?.unfiltered ?? { ...shared, debug: shared.info };
  const at =
    (level: keyof LoggerLevels['unfiltered']): Logger['info'] =>
    (message, fields) =>
      writers[level](`[${nodeId}] ${message}`, { ...fields, nodeId });
  return withLevels({ debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') });
}
