import type { RemoteConfig } from '../../config/remote-config.ts';
import type { RemoteMode } from '../../config/remote-marks.ts';
import { messageOf } from '../../platform/errors.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { ownersPrefix, progressPrefix, topicsPrefix } from './keys.ts';
import { OldVersions, type OldVersionsParts } from './old-versions.ts';
import { beatIntervalMs } from './ownership.ts';
import { type RemoteLogManagerParts, scheduleOf, type TopicState } from './parts.ts';
import type { RemoteStorage } from './remote-storage.ts';
import type { RemoteTopics, TopicNote } from './remote-topics.ts';

const CLEANUP_INTERVAL_MS = 86_400_000;

interface MaintenanceParts extends RemoteLogManagerParts, Pick<OldVersionsParts, 'mayWrite' | 'partitionOf'> {
  readonly remoteStorage: RemoteStorage;
  readonly remoteTopics: RemoteTopics;
  currentConfig(): RemoteConfig;
  /** Gives undefined until the first update. */
  states(): ReadonlyMap<Uuid, TopicState> | undefined;
  /** Resolves once no update is under way. */
  whenUpdated(): Promise<void>;
  onRound(): void;
}

/** The work on the store that belongs to no partition: heartbeats, topics' notes, deleted topics and old versions. */
export class RemoteMaintenance {
  readonly versions: OldVersions;
  readonly #parts: MaintenanceParts;
  readonly #rounds: ScheduledTask;
  /** Sweeps run apart from the rounds, since a long one must not delay a heartbeat. Only a bucket is swept. */
  readonly #sweeps: ScheduledTask | undefined;
  #cleanupDueAtMs = -Infinity;

  constructor(parts: MaintenanceParts) {
    const { machine, config, states } = parts;
    this.#parts = parts;
    const intervalMs = Math.min(config.taskIntervalMs, beatIntervalMs(config));
    this.#rounds = new ScheduledTask(machine, { ...scheduleOf(config), intervalMs }, () => this.#maintain());
    const modeOf = (id: Uuid): RemoteMode | undefined => states()?.get(id)?.mode;
    this.versions = new OldVersions({ ...parts, roundMs: config.taskIntervalMs, modeOf });
    const isBucket = config.store.scheme === 's3' || config.store.scheme === 'gs';
    this.#sweeps = isBucket ? new ScheduledTask(machine, scheduleOf(config), () => this.#sweepVersions()) : undefined;
  }

  runSoon(): void {
    this.#rounds.run().catch(() => {});
  }

  publish(note: TopicNote): Promise<void> {
    const { remoteTopics, states } = this.#parts;
    return remoteTopics.publish(note, () => states()?.get(note.id)?.note !== undefined);
  }

  async #maintain(): Promise<void> {
    const { isDeleted, isDeletionHeld, isOff, machine, remoteTopics: topics, states } = this.#parts;
    this.#parts.onRound();
    if (isOff) return;
    await this.#parts.mayWrite();
    try {
      for (const { note } of states()?.values() ?? []) if (note && !topics.isPublished(note)) await this.publish(note);
      for (const id of topics.topicIds) {
        const modeOf = (): RemoteMode | undefined => states()?.get(id)?.mode;
        const isGone = (): boolean => !modeOf() && isDeleted(id);
        const isDiscarded = (): boolean => !isDeletionHeld() && modeOf()?.isDiscarded === true;
        if (!isGone()) {
          if (isDiscarded()) await topics.withdraw(id, modeOf()?.generation ?? 0, isDiscarded);
        } else if (topics.isDeleted(id)) await topics.remove(id, () => isGone() && !isDeletionHeld());
        else await topics.lookFor(id);
      }
      await this.#removeTemporaries();
    } catch (error) {
      if (!this.#parts.remoteStorage.signal.aborted)
        machine.logger.warn(`The store's topics are not up to date: ${messageOf(error)}`);
      throw error;
    }
  }

  /** Each partition's task cleans up under its own prefix, and this covers the other prefixes. */
  async #removeTemporaries(): Promise<void> {
    const { machine, remoteStorage, clusterId } = this.#parts;
    const [nowMs, { orphanGraceMs }] = [machine.clock.wallMs(), this.#parts.currentConfig()];
    if (nowMs < this.#cleanupDueAtMs || this.#parts.isDeletionHeld()) return;
    const prefixes = [ownersPrefix(clusterId), topicsPrefix(clusterId), progressPrefix(clusterId)];
    const young = await Promise.all(
      prefixes.map((prefix) => remoteStorage.removeTemporaries(prefix, nowMs - orphanGraceMs)),
    );
    this.#cleanupDueAtMs = nowMs + (young.includes(true) ? orphanGraceMs : CLEANUP_INTERVAL_MS);
  }

  async #sweepVersions(): Promise<void> {
    const { whenUpdated, states, remoteStorage } = this.#parts;
    // The logs that say what is deleted must be attached first.
    await whenUpdated();
    if (states()) await this.versions.round(remoteStorage);
  }

  async stop(): Promise<void> {
    await Promise.all([this.#rounds.stop(), this.#sweeps?.stop()]);
  }
}
