import type { ClusterConfig } from '../../config/cluster-config.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { sharedRun } from '../../platform/semaphore.ts';
import type { Condition, MetadataStore } from '../../platform/stores/metadata-store.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { Key } from './layout.ts';

const MIN_RENEW_TIMEOUT_MS = 1000;

/** The value of a session's key. */
export interface SessionOwner {
  readonly incarnationId: Uuid;
  readonly host: string;
  readonly directory: string;
  readonly directoryId: Uuid | undefined;
}

/** Whoever has the lock of the same directory on the same machine knows that the earlier owner is dead. */
export function isSameDirectory(value: string, own: Omit<SessionOwner, 'incarnationId'>): boolean {
  const { host, directory, directoryId }: SessionOwner = JSON.parse(value);
  return host === own.host && directory === own.directory && directoryId === own.directoryId;
}

export function nodeIdTaken(nodeId: number, value: string): KlammError {
  const { host, directory }: SessionOwner = JSON.parse(value);
  const message = `Node ${nodeId} is running on ${host}, in ${directory}. Give each broker its own node.id.`;
  return new KlammError('KLAMM_DUPLICATE_NODE', message);
}

export async function readSession(store: MetadataStore, nodeId: number): Promise<string | undefined> {
  const { entries } = await store.transact([], [{ get: Key.sessions + nodeId }]);
  return entries[0]?.[0]?.value.toString();
}

interface SessionParts {
  store: MetadataStore;
  machine: Pick<Machine, 'clock' | 'logger'>;
  config: ClusterConfig;
  nodeId: number;
  owner: SessionOwner;
}

/** A broker's lease, and the key under it that says that this process is the node. Each write depends on that key. */
export class Session {
  readonly value: string;
  readonly guard: Condition;
  lease: string | undefined;
  readonly #parts: SessionParts;
  #isInTouch = true;
  #renewedMs = 0;
  #unsteadyUntilMs = -Infinity;

  constructor(parts: SessionParts) {
    this.#parts = parts;
    this.value = JSON.stringify(parts.owner);
    this.guard = [Key.sessions + parts.nodeId, this.value];
  }

  get isInTouch(): boolean {
    return this.#isInTouch;
  }

  /**
   * This is false for one session timeout after this broker was out of touch. If etcd was down, live brokers' leases
   * have run out too, and they need that long to get new ones.
   */
  get isSteady(): boolean {
    const nowMs = this.#parts.machine.clock.monotonicMs();
    return nowMs >= this.#unsteadyUntilMs && nowMs - this.#renewedMs <= this.#parts.config.sessionTimeoutMs / 2;
  }

  /** Puts the key under a new lease. Throws KLAMM_DUPLICATE_NODE if another process has it. */
  readonly acquire = sharedRun(() => this.#acquire());

  async #acquire(): Promise<void> {
    const { store, config, nodeId, owner, machine } = this.#parts;
    const isFirst = this.lease === undefined;
    const [key] = this.guard;
    const lease = await store.grant(Math.ceil(config.sessionTimeoutMs / 1000));
    const found = await readSession(store, nodeId);
    if (found !== undefined && found !== this.value && !(isFirst && isSameDirectory(found, owner))) {
      throw nodeIdTaken(nodeId, found);
    }
    // A key that is overwritten keeps its age, and the oldest session makes the controller, so the key is deleted.
    if (found !== undefined && found !== this.value) await store.transact([[key, found]], [{ delete: key }]);
    const operations = [{ put: key, value: this.value, lease }, { delete: Key.ends + nodeId }];
    const { succeeded } = await store.transact([[key, found === this.value ? found : undefined]], operations);
    if (!succeeded) throw new KlammError('KLAMM_ETCD_UNAVAILABLE', `Another process is starting as node ${nodeId}.`);
    this.lease = lease;
    this.#renewedMs = machine.clock.monotonicMs();
    if (!isFirst) this.#unsteadyUntilMs = this.#renewedMs + config.sessionTimeoutMs;
  }

  /** Sends one heartbeat. It rejects only with KLAMM_DUPLICATE_NODE. */
  async renew(): Promise<void> {
    const { store, config, machine } = this.#parts;
    const { clock, logger } = machine;
    const { lease } = this;
    try {
      const isAlive = await store.renew(lease as string, Math.max(MIN_RENEW_TIMEOUT_MS, config.sessionTimeoutMs / 4));
      if (!isAlive && lease === this.lease) await this.acquire();
    } catch (error) {
      if (error instanceof KlammError && error.code === 'KLAMM_DUPLICATE_NODE') throw error;
      if (this.#isInTouch) logger.warn(`${messageOf(error)} Leaders go on serving, and changes wait.`);
      this.#isInTouch = false;
      return;
    }
    const nowMs = clock.monotonicMs();
    if (nowMs - this.#renewedMs > config.sessionTimeoutMs / 2) this.#unsteadyUntilMs = nowMs + config.sessionTimeoutMs;
    if (!this.#isInTouch) logger.info('etcd responds again.');
    [this.#isInTouch, this.#renewedMs] = [true, nowMs];
  }
}
