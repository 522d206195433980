import type { ClusterConfig } from '../../config/cluster-config.ts';
import { messageOf } from '../../platform/errors.ts';
import { probePort } from '../../platform/net/network.ts';
import type { MetadataStore } from '../../platform/stores/metadata-store.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { resign, updateBrokers } from '../decisions/brokers.ts';
import { type Draft, logEndKey } from '../decisions/draft.ts';
import { type LogEnd, type LogState, NO_LEADER } from '../decisions/election.ts';
import { rebalanceLeaders } from '../decisions/partitions.ts';
import type { TopicImage } from '../image.ts';
import { Key, type LogEnds } from './layout.ts';
import type { SharedController, SharedParts } from './shared-controller.ts';

/** This many log ends fit in one request. The rest are reported as these partitions get leaders. */
const MAX_REPORTED_LOGS = 4000;

export interface LifecycleParts extends Omit<SharedParts, 'file'> {
  config: ClusterConfig;
  snapshotBytes: number;
  store: MetadataStore;
  controller: SharedController;
}

/** What the broker knows of its own disks. */
export interface LocalLogs {
  /** The state in which loading found the log. */
  stateOf(topic: TopicImage, index: number): LogState;
  /** Whether the log is offline, lacks records or cannot be written to, so that the ISR does better without it. */
  isUnfit(topic: TopicImage, index: number): boolean;
  /** Returns null if the log has failed or its end is lost, and undefined while its end is not known. */
  endOf(topic: TopicImage, index: number): LogEnd | null | undefined;
  isCordoned(): boolean;
}

/** A serving broker's background changes. Each broker reports on itself, and the controller fences and rebalances. */
export class ControllerTasks {
  readonly #parts: LifecycleParts;
  readonly #logs: LocalLogs;
  #rebalanceDueMs: number;
  #settled = '';
  #isSnapshotting = false;

  constructor(parts: LifecycleParts, logs: LocalLogs) {
    this.#parts = parts;
    this.#logs = logs;
    this.#rebalanceDueMs = parts.machine.clock.monotonicMs() + parts.config.rebalanceIntervalMs;
  }

  async run(): Promise<void> {
    const { controller, nodeId, machine, config, metadataLog } = this.#parts;
    const isWhole = (topic: TopicImage, index: number): boolean =>
      this.#logs.stateOf(topic, index) === 'whole' && this.#logs.endOf(topic, index) !== null;
    await controller.decideIfNeeded((draft) => {
      const isCordoned = this.#logs.isCordoned();
      const own = draft.image.brokers.get(nodeId);
      if (own?.fenced || own?.isCordoned !== isCordoned) updateBrokers(draft, [nodeId], { fenced: false, isCordoned });
      else resign(draft, nodeId, this.#hosted(this.#logs.isUnfit), isWhole);
    });
    await this.#reportLogEnds();
    if (controller.controllerId !== nodeId) return;

    const { registered } = controller;
    const situation = JSON.stringify([metadataLog.end.offset, this.#lapsed(), registered.ids, [...registered.reports]]);
    if (situation !== this.#settled) await controller.decideIfNeeded((draft) => this.#fenceLapsed(draft));
    this.#settled = situation;
    if (machine.clock.monotonicMs() >= this.#rebalanceDueMs) {
      this.#rebalanceDueMs = machine.clock.monotonicMs() + config.rebalanceIntervalMs;
      await controller.decideIfNeeded(rebalanceLeaders);
    }
    if (metadataLog.bytesSinceSnapshot >= this.#parts.snapshotBytes && !this.#isSnapshotting) void this.#snapshot();
  }

  #lapsed(): number[] {
    const { controller, session, nodeId } = this.#parts;
    if (!session.isSteady) return [];
    const unfenced = [...controller.image.brokers.values()].filter(({ id, fenced }) => !fenced && id !== nodeId);
    return unfenced.map(({ id }) => id).filter((id) => !controller.registered.sessions.has(id));
  }

  #fenceLapsed(draft: Draft): void {
    updateBrokers(draft, this.#lapsed(), { fenced: true });
  }

  *#hosted(isWanted: (topic: TopicImage, index: number) => boolean): Generator<readonly [TopicImage, number]> {
    const { controller, nodeId } = this.#parts;
    for (const topic of controller.image.topics.values()) {
      const { partitions } = topic;
      for (let index = 0; index < partitions.length; index++) {
        if (partitions[index]?.replicas.includes(nodeId) && isWanted(topic, index)) yield [topic, index];
      }
    }
  }

  async #reportLogEnds(): Promise<void> {
    const { controller, store, session, nodeId } = this.#parts;
    const ends: LogEnds = {};
    let count = 0;
    for (const [topic, index] of this.#hosted(({ partitions }, index) => partitions[index]?.leader === NO_LEADER)) {
      const [end, partition] = [this.#logs.endOf(topic, index), topic.partitions[index]];
      if (end !== undefined && partition) ends[logEndKey(topic.id, index, partition)] = end;
      if (++count === MAX_REPORTED_LOGS) break;
    }
    const value = JSON.stringify(ends);
    if (value === (controller.registered.reports.get(nodeId) ?? '{}')) return;
    await store.transact([session.guard], [{ put: Key.ends + nodeId, value, lease: session.lease as string }]);
  }

  async #snapshot(): Promise<void> {
    const { controller, metadataLog, session, store, machine, config } = this.#parts;
    this.#isSnapshotting = true;
    try {
      const { writing } = await controller.inTurn(() => ({
        writing: metadataLog.snapshot(randomUuid(machine.random), [...controller.image.records()], session.guard),
      }));
      const revision = await writing;
      if (revision && config.compactsHistory) await store.compact(revision);
    } catch (error) {
      machine.logger.warn(`The metadata in etcd was not compacted this time. ${messageOf(error)}`);
    } finally {
      this.#isSnapshotting = false;
    }
  }
}

/** A firewall looks like a closed port, so a broker that proves to be alive is not probed again for this long. */
const PROBE_PAUSE_MS = 10 * 60_000;

/**
 * Fences a broker whose process has died, without waiting for its lease. A mistake costs an election and no record:
 * the broker takes a new session, and serves again.
 */
export class FailureDetector {
  readonly #parts: LifecycleParts;
  readonly #listener: string;
  readonly #probing = new Set<number>();
  readonly #fenced = new Map<number, { epoch: number; atMs: number }>();

  constructor(parts: LifecycleParts, listener: string) {
    this.#parts = parts;
    this.#listener = listener;
  }

  async check(brokerId: number): Promise<void> {
    const { controller, store, session, machine, nodeId } = this.#parts;
    const broker = controller.image.brokers.get(brokerId);
    const address = broker?.endpoints.find(({ name }) => name === this.#listener);
    const held = controller.registered.sessions.get(brokerId);
    if (!broker || broker.fenced || !address || brokerId === nodeId || this.#probing.has(brokerId)) return;
    const before = this.#fenced.get(brokerId);
    if (before?.epoch === broker.epoch && machine.clock.monotonicMs() < before.atMs + PROBE_PAUSE_MS) return;
    // The session may be that of a successor, which has yet to register and to listen.
    if (held !== undefined && !held.includes(broker.incarnationId)) return;
    this.#probing.add(brokerId);
    try {
      if ((await probePort(machine, address)) !== 'refused') return;
      const key = Key.sessions + brokerId;
      await store.transact([session.guard, [key, held]], [{ delete: key }]);
      this.#fenced.set(brokerId, { epoch: broker.epoch, atMs: machine.clock.monotonicMs() });
      await controller.decide((draft) => {
        const isGone = draft.stateOf(brokerId) !== 'down' && !controller.registered.sessions.has(brokerId);
        if (isGone) updateBrokers(draft, [brokerId], { fenced: true });
      });
    } finally {
      this.#probing.delete(brokerId);
    }
  }
}
