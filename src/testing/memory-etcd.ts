// etcd in memory, as far as Klamm uses it, for test clusters and the simulator.
// test/cluster/journal-contract.ts holds it to what the real one does.

import { KlammError } from '../platform/errors.ts';
import type { Condition, Entry, MetadataStore, Operation, TxnResponse } from '../platform/stores/metadata-store.ts';
import { type Clock, sleep, systemClock, type Timer } from '../platform/time/clock.ts';

const MAX_REQUEST_BYTES = 1.5 * 1024 * 1024;
const MAX_OPERATIONS = 128;

const unavailable = () => new KlammError('KLAMM_ETCD_UNAVAILABLE', 'etcd in memory does not respond.');
const isIn = (key: string, first: string, end?: string) =>
  end === undefined ? key === first : key >= first && key < end;

export class MemoryEtcd {
  readonly keys = new Map<string, Entry & { lease: string | undefined }>();
  readonly stores = new Set<MemoryStore>();
  revision = 1;
  compactedRevision = 0;
  #isAway = false;
  #leaseCount = 0;
  readonly #clock: Clock;
  readonly #leases = new Map<string, { ttlMs: number; timer?: Timer }>();

  constructor(clock = systemClock) {
    this.#clock = clock;
  }

  /** While this is set, no call is answered and leases still run out, as when etcd's process is paused. */
  get isAway() {
    return this.#isAway;
  }

  set isAway(isAway: boolean) {
    this.#isAway = isAway;
    for (const store of this.stores) store.catchUp();
  }

  /** Gives one process's client. */
  readonly connect = () => {
    const store = new MemoryStore(this, this.#clock);
    this.stores.add(store);
    return store;
  };

  transact(conditions: readonly Condition[], operations: readonly Operation[]): TxnResponse {
    const sizeBytes = operations.reduce((sum, each) => sum + ('put' in each ? Buffer.byteLength(each.value) : 0), 0);
    if (sizeBytes > MAX_REQUEST_BYTES || Math.max(conditions.length, operations.length) > MAX_OPERATIONS) {
      throw new KlammError('KLAMM_ETCD_REFUSED', 'etcd in memory rejects: the request is too large.');
    }
    const succeeded = conditions.every(([key, value]) => this.keys.get(key)?.value.toString() === value);
    if (!succeeded) return { succeeded, revision: this.revision, entries: [] };
    if (operations.some((each) => 'put' in each && each.lease && !this.#leases.has(each.lease))) throw unavailable();
    const changes = (each: Operation) =>
      'put' in each || ('delete' in each && this.#find(each.delete, each.end).length);
    if (operations.some(changes)) this.revision++;
    return { succeeded, revision: this.revision, entries: operations.map((each) => this.#carryOut(each)) };
  }

  #carryOut(operation: Operation): Entry[] {
    if ('put' in operation) {
      const { put: key, value, lease } = operation;
      const createRevision = this.keys.get(key)?.createRevision ?? this.revision;
      this.keys.set(key, { key, value: Buffer.from(value), createRevision, lease });
      this.#changed(key);
      return [];
    }
    const found = this.#find('get' in operation ? operation.get : operation.delete, operation.end);
    if ('get' in operation) return found.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, operation.limit);
    for (const { key } of found) this.#remove(key);
    return [];
  }

  #find(first: string, end: string | undefined): Entry[] {
    if (end === undefined) return this.keys.has(first) ? [this.keys.get(first) as Entry] : [];
    const found: Entry[] = [];
    for (const entry of this.keys.values()) if (isIn(entry.key, first, end)) found.push(entry);
    return found;
  }

  #remove(key: string) {
    this.keys.delete(key);
    this.#changed(key);
  }

  #changed(key: string) {
    for (const store of this.stores) store.tell(key);
  }

  grant(ttlSeconds: number) {
    const lease = String(++this.#leaseCount);
    this.#leases.set(lease, { ttlMs: ttlSeconds * 1000 });
    this.renew(lease);
    return lease;
  }

  renew(id: string) {
    const lease = this.#leases.get(id);
    if (!lease) return false;
    lease.timer?.cancel();
    lease.timer = this.#clock.after(lease.ttlMs, () => this.revoke(id));
    return true;
  }

  revoke(id: string) {
    if (!this.#leases.has(id)) throw unavailable();
    this.#leases.get(id)?.timer?.cancel();
    this.#leases.delete(id);
    const leased = [...this.keys.values()].filter(({ lease }) => lease === id);
    if (leased.length > 0) this.revision++;
    for (const { key } of leased) this.#remove(key);
  }
}

/** One broker's connection. */
export class MemoryStore implements MetadataStore {
  readonly name = 'etcd in memory';
  /** How long a request takes to arrive, and then its response, and how long a watch takes to fire. */
  delayMs: (() => number) | undefined;
  /** Decides the fate of each write: its response is `lost`, or it is `dropped`, or `held` until `release`. */
  fault: ((operations: readonly Operation[]) => 'lost' | 'dropped' | 'held' | undefined) | undefined;
  readonly #etcd: MemoryEtcd;
  readonly #clock: Clock;
  readonly #held: (() => void)[] = [];
  #watch: { key: string; end: string; onChange(): void } | undefined;
  #isCutOff = false;
  #hasMissedChange = false;

  constructor(etcd: MemoryEtcd, clock: Clock) {
    this.#etcd = etcd;
    this.#clock = clock;
  }

  get isCutOff() {
    return this.#isCutOff;
  }

  set isCutOff(isCutOff: boolean) {
    this.#isCutOff = isCutOff;
    this.catchUp();
  }

  get #isReachable() {
    return !this.isCutOff && !this.#etcd.isAway && this.#etcd.stores.has(this);
  }

  #travel() {
    const delayMs = this.delayMs?.() ?? 0;
    return delayMs > 0 ? sleep(this.#clock, delayMs) : this.#clock.nextTurn();
  }

  async #call<T>(work: () => T): Promise<T> {
    await this.#travel();
    if (!this.#isReachable) throw unavailable();
    const result = work();
    if (!this.delayMs) return result;
    await this.#travel();
    if (!this.#isReachable) throw unavailable();
    return result;
  }

  transact(conditions: readonly Condition[], operations: readonly Operation[]) {
    const run = () => this.#etcd.transact(conditions, operations);
    return this.#call(() => {
      const fate = operations.some((each) => 'put' in each) ? this.fault?.(operations) : undefined;
      if (fate === undefined) return run();
      if (fate === 'lost') run();
      if (fate === 'held') this.#held.push(run);
      throw unavailable();
    });
  }

  release() {
    for (const run of this.#held.splice(0)) run();
  }

  grant = (ttlSeconds: number) => this.#call(() => this.#etcd.grant(ttlSeconds));
  renew = (lease: string) => this.#call(() => this.#etcd.renew(lease));
  revoke = (lease: string) => this.#call(() => this.#etcd.revoke(lease));

  compact(revision: number) {
    return this.#call(() => {
      this.#etcd.compactedRevision = revision;
    });
  }

  watch(key: string, end: string, onChange: () => void) {
    this.#watch = { key, end, onChange };
    this.tell(key);
  }

  tell(changed: string) {
    const watch = this.#watch;
    if (!watch || !isIn(changed, watch.key, watch.end)) return;
    this.#hasMissedChange = true;
    this.catchUp();
  }

  /** A real watch that has been broken fires when it is made again. */
  catchUp() {
    if (!this.#watch || !this.#hasMissedChange || !this.#isReachable) return;
    this.#hasMissedChange = false;
    const { onChange } = this.#watch;
    if (this.delayMs) void this.#travel().then(() => this.#etcd.stores.has(this) && onChange());
    else queueMicrotask(onChange);
  }

  close() {
    this.#etcd.stores.delete(this);
  }
}
