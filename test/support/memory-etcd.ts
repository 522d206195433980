// etcd in memory, as far as Klamm uses it. test/cluster/journal-contract.ts holds it to what the real one does.
import type { Condition, Entry, Operation, Store, TxnResponse } from '../../src/metadata/etcd/store.ts';
import { KlammError } from '../../src/platform/errors.ts';
import { type Clock, systemClock, type Timer } from '../../src/platform/time/clock.ts';

const MAX_REQUEST_BYTES = 1.5 * 1024 * 1024;
const MAX_OPERATIONS = 128;

const unavailable = () => new KlammError('KLAMM_ETCD_UNAVAILABLE', 'etcd in memory does not respond.');
const isIn = (key: string, first: string, end?: string) =>
  end === undefined ? key === first : key >= first && key < end;

export class MemoryEtcd {
  readonly keys = new Map<string, Entry & { lease: string | undefined }>();
  readonly stores = new Set<MemoryStore>();
  /** While it is, no call is answered and leases still run out, as when its process is paused. */
  isAway = false;
  revision = 1;
  compactedRevision = 0;
  readonly #clock: Clock;
  readonly #leases = new Map<string, { ttlMs: number; timer?: Timer }>();

  constructor(clock = systemClock) {
    this.#clock = clock;
  }

  /** For `openEtcd`. */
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
    if (operations.some((each) => !('get' in each))) this.revision++;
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
    const first = 'get' in operation ? operation.get : operation.delete;
    const found = [...this.keys.values()].filter(({ key }) => isIn(key, first, operation.end));
    if ('get' in operation) return found.sort((a, b) => (a.key < b.key ? -1 : 1)).slice(0, operation.limit);
    for (const { key } of found) this.#remove(key);
    return [];
  }

  #remove(key: string) {
    this.keys.delete(key);
    this.#changed(key);
  }

  #changed(key: string) {
    for (const store of this.stores) store.tell(key);
  }

  grant(ttlSeconds: number) {
    const lease = String(this.revision++);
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
    this.#leases.get(id)?.timer?.cancel();
    this.#leases.delete(id);
    this.revision++;
    for (const { key, lease } of [...this.keys.values()]) if (lease === id) this.#remove(key);
  }
}

/** One broker's connection. */
export class MemoryStore implements Store {
  readonly name = 'etcd in memory';
  isCutOff = false;
  /** Decides the fate of each write: its response is `lost`, or it is `dropped`, or `held` until `release`. */
  fault: ((operations: readonly Operation[]) => 'lost' | 'dropped' | 'held' | undefined) | undefined;
  readonly #etcd: MemoryEtcd;
  readonly #clock: Clock;
  readonly #held: (() => void)[] = [];
  #watch: { key: string; end: string; onChange(): void } | undefined;

  constructor(etcd: MemoryEtcd, clock: Clock) {
    this.#etcd = etcd;
    this.#clock = clock;
  }

  get #isReachable() {
    return !this.isCutOff && !this.#etcd.isAway && this.#etcd.stores.has(this);
  }

  async #call<T>(work: () => T): Promise<T> {
    await this.#clock.nextTurn();
    if (!this.#isReachable) throw unavailable();
    return work();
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
    if (watch && this.#isReachable && isIn(changed, watch.key, watch.end)) queueMicrotask(watch.onChange);
  }

  close() {
    this.#etcd.stores.delete(this);
  }
}
