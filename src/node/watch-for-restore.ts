import { type ConfigLayers, DELETION_HOLD, staticLayers } from '../config/precedence.ts';
import { resolveReplicationConfig } from '../config/replication-config.ts';
import { isActive } from '../metadata/brokers.ts';
import type { Controller } from '../metadata/controller.ts';
import { resetAfterRestore } from '../metadata/decisions/brokers.ts';
import type { BrokerLifecycle } from '../metadata/etcd/broker-lifecycle.ts';
import type { EtcdMetadataLog } from '../metadata/etcd/etcd-metadata-log.ts';
import { Key } from '../metadata/etcd/layout.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { probePort } from '../platform/net/network.ts';
import { coalesce } from '../platform/semaphore.ts';
import type { MetadataStore } from '../platform/stores/metadata-store.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';
import { markMember, readProgress } from '../storage/manager/membership.ts';

const NOTE_INTERVAL_MS = 5000;
/** Epochs are raised by this much more, to cover the changes that came after this broker's last note. */
const UNSEEN_CHANGES = 100_000;
const PROBE_INTERVAL_MS = 200;

interface Parts {
  machine: Machine;
  store: MetadataStore;
  metadataLog: EtcdMetadataLog;
  controller: Controller;
  lifecycle: BrokerLifecycle;
  nodeId: number;
  /** The log directory that is marked as a member's. */
  directory: string;
  /** Runs if there has been a restore since this broker last ran, whoever found it. */
  onRestored(): Promise<void>;
}

/**
 * Makes the metadata safe to use if etcd has less than this broker once read, and from then on keeps a note of how far
 * it has read. Gives the function that writes the last note.
 */
export async function watchForRestore(parts: Parts): Promise<() => Promise<void>> {
  const { machine, store, metadataLog, controller, lifecycle, nodeId, directory } = parts;
  const { disk, logger } = machine;
  const noted = readProgress(disk, directory);
  const { entries } = await store.transact([], [{ get: Key.restores }]);
  let restores = Number(entries[0]?.[0]?.value.toString() ?? 0);
  const lostChanges = Math.max(0, noted.offset - metadataLog.end.offset);
  // Brokers that were empty or behind may have started first, and made a restored metadata log as long as the lost one.
  const { offset, lastId } = noted;
  const hasLost = lastId === undefined ? lostChanges > 0 : !(await metadataLog.hasPassed({ offset, lastId }));
  if (noted.restores > restores || (noted.restores === restores && hasLost)) {
    const effect =
      'Each partition waits for all of its replicas, and then the most complete one leads. Deletion is on hold until klamm release.';
    logger.warn(`${store.name} has been restored from a backup, and lacks changes that this broker saw. ${effect}`);
    // The factor clears what an earlier restore added, if the backup is from before that too.
    restores = noted.restores + 1;
    await lifecycle.decideAtStart((draft) => {
      resetAfterRestore(draft, nodeId, restores * UNSEEN_CHANGES + lostChanges);
      draft.records.push(configRecord(ResourceType.broker, '', DELETION_HOLD, 'true'));
    });
    await store.transact([], [{ put: Key.restores, value: String(restores) }]);
  }

  if (restores !== noted.restores) await parts.onRestored();

  let written = noted;
  const note = coalesce(async () => {
    const { offset, lastId } = metadataLog.position;
    if (lastId === written.lastId && restores === written.restores) return;
    const progress = { restores, offset, lastId };
    try {
      await markMember(disk, directory, progress);
      written = progress;
    } catch (error) {
      logger.warn(`${directory}: the note of how far the metadata has been read was not saved: ${messageOf(error)}`);
    }
  });
  // A config is acknowledged only once the note is saved, so that no kill can hide its loss. Elections do not wait.
  controller.subscribe(async ({ brokerConfigs, topicConfigs }) => {
    const saving = note();
    if (brokerConfigs || topicConfigs) await saving;
  });
  const ticking = new ScheduledTask(machine, { intervalMs: NOTE_INTERVAL_MS }, note);
  return async () => {
    await ticking.stop();
    return note();
  };
}

type HoldParts = Pick<Parts, 'machine' | 'controller' | 'lifecycle' | 'nodeId'> & {
  settings: ReadonlyMap<string, string>;
};

/**
 * Only a broker that saw the lost changes can tell that etcd has been restored, so a broker that starts while no other
 * is up puts its own deletion on hold until a second broker serves.
 */
export class LoneStartHold {
  readonly #parts: HoldParts;
  /** The cluster's configs when the hold began, or undefined while there is no hold. */
  #configs: ReadonlyMap<string, string> | undefined;
  #probing: ScheduledTask | undefined;
  #isClosed = false;

  constructor(parts: HoldParts) {
    this.#parts = parts;
  }

  async open(): Promise<void> {
    if (await this.#isFound()) return;
    const { machine, controller } = this.#parts;
    this.#configs = controller.image.configs(ResourceType.broker, '');
    machine.logger.info('No other broker is up. Until one is, this broker deletes nothing, in case etcd is a backup.');
  }

  /** The hold shows as the cluster's own, so that `klamm release` ends it too. */
  cover(layers: ConfigLayers): ConfigLayers {
    if (layers.cluster !== this.#configs && layers.cluster.has(DELETION_HOLD)) this.#configs = undefined;
    return this.#configs ? { ...layers, cluster: new Map(layers.cluster).set(DELETION_HOLD, 'true') } : layers;
  }

  close(): void {
    this.#isClosed = true;
    void this.#probing?.stop();
  }

  /** Calls `onFound` once a second broker serves, if this one has had to wait. */
  watch(onFound: () => Promise<void>): void {
    if (this.#isClosed || !this.#configs) return;
    const { machine } = this.#parts;
    const intervalMs = (): number => (this.#configs ? PROBE_INTERVAL_MS : Infinity);
    this.#probing = new ScheduledTask(machine, { intervalMs }, async () => {
      if (!(await this.#isFound())) return;
      this.#configs = undefined;
      if (!this.#isClosed) await onFound().catch((error: unknown) => machine.logger.error(messageOf(error)));
    });
  }

  /** A backup has the sessions of its time, so only an open port shows that a broker is up. */
  async #isFound(): Promise<boolean> {
    const { machine, controller, lifecycle, nodeId, settings } = this.#parts;
    const others = [...controller.image.brokers.values()].filter(({ id }) => id !== nodeId);
    if (others.length === 0) return true;
    const listener = resolveReplicationConfig(staticLayers(settings)).listener.name;
    const addresses = others
      .filter(isActive)
      .flatMap(({ endpoints }) => endpoints.filter(({ name }) => name === listener));
    if (!(await Promise.all(addresses.map((address) => probePort(machine, address)))).includes('open')) return false;
    // A decision reads the metadata log to its end, and so brings any hold that the other has just set.
    return lifecycle.decide(() => true).catch(() => false);
  }
}
