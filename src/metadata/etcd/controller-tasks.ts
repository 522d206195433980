import type { ClusterConfig } from '../../config/cluster-config.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { MetadataStore } from '../../platform/stores/metadata-store.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { type Draft, logEndKey } from '../decisions/draft.ts';
import { rebalanceLeaders } from '../decisions/elect-leaders.ts';
import { type LogEnd, type LogState, NO_LEADER } from '../decisions/election.ts';
import { resign, updateBrokers } from '../decisions/membership.ts';
import type { TopicImage } from '../image.ts';
import type { Elections } from './elections.ts';
import type { EtcdMetadataLog } from './etcd-metadata-log.ts';
import { Key } from './layout.ts';
import type { LogEnds } from './registered-brokers.ts';
import type { Session } from './session.ts';
import type { SharedController } from './shared-controller.ts';

/** So many fit one request. The rest follow as these get leaders. */
const MAX_REPORTED_LOGS = 4000;

export interface MemberParts {
  machine: Machine;
  config: ClusterConfig;
  nodeId: number;
  snapshotBytes: number;
  store: MetadataStore;
  metadataLog: EtcdMetadataLog;
  session: Session;
  controller: SharedController;
  elections: Elections;
}

/** What the broker knows of its own disks. */
export interface LocalLogs {
  /** As loading has found it. */
  stateOf(topic: TopicImage, index: number): LogState;
  /** Whether it is offline, lacks records or cannot be written to, so that the others do better without it. */
  isUnfit(topic: TopicImage, index: number): boolean;
  /** Null if the log has failed or its end is lost, and undefined while its end cannot be told. */
  endOf(topic: TopicImage, index: number): LogEnd | null | undefined;
  isCordoned(): boolean;
}

/** What a serving broker does unasked. Each looks after itself, and the controller after the rest. */
export class ControllerTasks {
  readonly #parts: MemberParts;
  readonly #logs: LocalLogs;
  #rebalanceDueMs: number;
  #settled = '';
  #isSnapshotting = false;

  constructor(parts: MemberParts, logs: LocalLogs) {
    this.#parts = parts;
    this.#logs = logs;
    this.#rebalanceDueMs = parts.machine.clock.monotonicMs() + parts.config.rebalanceIntervalMs;
  }

  async run(): Promise<void> {
    const { controller, elections, nodeId, machine, config, metadataLog } = this.#parts;
    await elections.runIfNeeded((draft) => {
      const isCordoned = this.#logs.isCordoned();
      const own = draft.image.brokers.get(nodeId);
      if (own?.fenced || own?.isCordoned !== isCordoned) updateBrokers(draft, [nodeId], { fenced: false, isCordoned });
      else resign(draft, nodeId, this.#hosted(this.#logs.isUnfit));
    });
    await this.#reportLogEnds();
    if (controller.controllerId !== nodeId) return;

    const { registered } = controller;
    const situation = JSON.stringify([metadataLog.end.offset, this.#lapsed(), registered.ids, [...registered.reports]]);
    if (situation !== this.#settled) await elections.runIfNeeded((draft) => this.#fenceLapsed(draft));
    this.#settled = situation;
    if (machine.clock.monotonicMs() >= this.#rebalanceDueMs) {
      this.#rebalanceDueMs = machine.clock.monotonicMs() + config.rebalanceIntervalMs;
      await elections.runIfNeeded(rebalanceLeaders);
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
