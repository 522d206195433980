// Only a broker that saw the lost changes can tell that etcd has been restored. One that was down at the time, or is
// empty, cannot. So a broker that starts while no other is up holds its own deletion until a second one serves.

import type { ConfigLayers } from '../config/precedence.ts';
import { DELETION_HOLD } from '../config/precedence.ts';
import { resolveReplicationConfig } from '../config/replication-config.ts';
import { isActive } from '../metadata/brokers.ts';
import { ResourceType } from '../metadata/config-records.ts';
import type { Controller } from '../metadata/controller.ts';
import type { Member } from '../metadata/etcd/member.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { probePort } from '../platform/net/network.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';

const PROBE_INTERVAL_MS = 200;

interface Parts {
  machine: Machine;
  controller: Controller;
  member: Member;
  nodeId: number;
  settings: ReadonlyMap<string, string>;
}

export class Witness {
  readonly #parts: Parts;
  /** The cluster's configs when the wait began. Undefined while there is no wait. */
  #configs: ReadonlyMap<string, string> | undefined;
  #probing: ScheduledTask | undefined;
  #isClosed = false;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  async open(): Promise<void> {
    if (await this.#isFound()) return;
    const { machine, controller } = this.#parts;
    this.#configs = controller.image.configs(ResourceType.broker, '');
    machine.logger.info('No other broker is up. Until one is, this broker deletes nothing, in case etcd is a backup.');
  }

  /** It shows as the cluster's hold, so that `klamm release` ends it too. */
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
    const { machine, controller, member, nodeId, settings } = this.#parts;
    const others = [...controller.image.brokers.values()].filter(({ id }) => id !== nodeId);
    if (others.length === 0) return true;
    const listener = resolveReplicationConfig({ broker: new Map(), cluster: new Map(), file: settings }).listener.name;
    const addresses = others
      .filter(isActive)
      .flatMap(({ endpoints }) => endpoints.filter(({ name }) => name === listener));
    if (!(await Promise.all(addresses.map((address) => probePort(machine, address)))).includes('open')) return false;
    // A decision reads the metadata log to its end, and so brings any hold that the other has just set.
    return member.decide(() => true).catch(() => false);
  }
}
