import { canonicalAddress } from '../platform/net/address-range.ts';
import type { Clock } from '../platform/time/clock.ts';

/** A quota applies to a user, a client id or both. A null name is the default for those that have no quota. */
export type Entity = readonly { readonly entityType: string; readonly entityName: string | null }[];

export const USER = 'user';
export const CLIENT_ID = 'client-id';
export const IP = 'ip';

export const PRODUCE_RATE = 'producer_byte_rate';
export const FETCH_RATE = 'consumer_byte_rate';
export const REQUEST_PERCENTAGE = 'request_percentage';
export const MUTATION_RATE = 'controller_mutation_rate';
export const CONNECTION_RATE = 'connection_creation_rate';

export interface Quota {
  readonly entity: Entity;
  readonly values: ReadonlyMap<string, number>;
}

/** The key is the same in whatever order the entity's parts come. */
export function entityKey(entity: Entity): string {
  return entity
    .map(({ entityType, entityName }) => JSON.stringify([entityType, entityName]))
    .sort()
    .join();
}

export interface QuotaSource {
  /** The keys come from `entityKey`. */
  readonly quotas: ReadonlyMap<string, Quota>;
  /** The version rises with each change to the quotas. */
  readonly quotasVersion: number;
}

export interface QuotaWindows {
  readonly quotaWindowCount: number;
  readonly quotaWindowMs: number;
  /** A client may spend this long's worth of its mutation rate at once. */
  readonly mutationBurstSeconds: number;
}

/** A rate, and the name of the meter that counts the use of all clients that share it. */
export interface Allowance {
  readonly perSecond: number;
  readonly meter: string;
}

/** Counts the partitions of a topic that are about to be created or deleted. Throws an ApiError beyond the quota. */
export type ChargeMutations = (topic: string, partitionCount: number) => void;

/** Client ids are the clients' own choice, so there could be any number of them, and long ones. */
const MAX_METERS = 50_000;
const MAX_METERED_ID_LENGTH = 256;
const MAX_INT32 = 2 ** 31 - 1;

/** Makes a meter the last to be evicted. */
function touch<T>(meters: Map<string, T>, name: string, meter: T): void {
  meters.delete(name);
  meters.set(name, meter);
  if (meters.size > MAX_METERS) meters.delete(meters.keys().next().value as string);
}

/** Measures rates as Kafka does, over a few windows, so a client may use several windows' worth in one burst. */
export class Quotas {
  readonly source: QuotaSource;
  readonly #windows: QuotaWindows;
  readonly #clock: Clock;
  /** The meters are ordered by their latest window, oldest first, which is the order of eviction. */
  readonly #meters = new Map<string, { startMs: number; amount: number }[]>();
  /** Mutations are counted as tokens in a bucket, which one large request may overdraw. */
  readonly #buckets = new Map<string, { tokens: number; filledMs: number }>();
  /** The rates of connections by address, where null is the default. */
  #connectionRates: { version: number; rates: Map<string | null, number> } | undefined;

  constructor(source: QuotaSource, windows: QuotaWindows, clock: Clock) {
    this.source = source;
    this.#windows = windows;
    this.#clock = clock;
  }

  /** Finds the most specific quota with this key. A default gives each user, or each client id, the whole rate. */
  allowanceOf(key: string, user: string, clientId: string): Allowance | undefined {
    const partsOf = (entityType: string, name: string): Entity[] => [
      [{ entityType, entityName: name }],
      [{ entityType, entityName: null }],
      [],
    ];
    for (const byUser of partsOf(USER, user)) {
      for (const byClient of partsOf(CLIENT_ID, clientId)) {
        const perSecond = this.source.quotas.get(entityKey([...byUser, ...byClient]))?.values.get(key);
        if (perSecond === undefined) continue;
        const sharers = [byUser.length > 0 && user, byClient.length > 0 && clientId.slice(0, MAX_METERED_ID_LENGTH)];
        return { perSecond, meter: JSON.stringify([key, ...sharers]) };
      }
    }
    return undefined;
  }

  /** Returns the most that one response may hold without exceeding the quota by itself. */
  burstBytes({ perSecond }: Allowance): number {
    return (perSecond * (this.#windows.quotaWindowCount - 1) * this.#windows.quotaWindowMs) / 1000;
  }

  /** Counts the amount, and returns the throttle time that brings the client's rate back within its quota. */
  record({ perSecond, meter }: Allowance, amount: number): number {
    const { quotaWindowCount, quotaWindowMs } = this.#windows;
    const nowMs = this.#clock.monotonicMs();
    const windows = this.#meters.get(meter) ?? [];
    while (windows[0] && nowMs - windows[0].startMs >= quotaWindowCount * quotaWindowMs) windows.shift();
    const latest = windows.at(-1);
    if (latest && nowMs - latest.startMs < quotaWindowMs) latest.amount += amount;
    else {
      windows.push({ startMs: nowMs, amount });
      touch(this.#meters, meter, windows);
    }
    const total = windows.reduce((sum, each) => sum + each.amount, 0);
    const spanMs = Math.max(nowMs - (windows[0]?.startMs ?? nowMs), (quotaWindowCount - 1) * quotaWindowMs);
    return Math.min(MAX_INT32, Math.max(0, Math.round((total * 1000) / perSecond - spanMs)));
  }

  /** Counts time on the broker's thread. As in Kafka, the pause for that is at most one window. */
  recordTime(allowance: Allowance, spentMs: number): number {
    const percent = spentMs / 10;
    return Math.min(this.record(allowance, percent), this.#windows.quotaWindowMs);
  }

  /** Counts partitions that are created or deleted, and returns the time until the bucket is out of debt. */
  recordMutations({ perSecond, meter }: Allowance, count: number): number {
    const nowMs = this.#clock.monotonicMs();
    const burst = perSecond * this.#windows.mutationBurstSeconds;
    const last = this.#buckets.get(meter);
    const tokens = (last ? Math.min(burst, last.tokens + (perSecond * (nowMs - last.filledMs)) / 1000) : burst) - count;
    touch(this.#buckets, meter, { tokens, filledMs: nowMs });
    return Math.min(MAX_INT32, Math.max(0, Math.round((-tokens * 1000) / perSecond)));
  }

  /** Counts a new connection and returns 0, or else returns how long to hold it before it is closed. */
  recordConnection(address: string): number {
    if (this.source.quotas.size === 0) return 0;
    const rates = this.#ratesByAddress();
    const perSecond = rates.get(canonicalAddress(address) ?? null) ?? rates.get(null);
    if (perSecond === undefined) return 0;
    const allowance = { perSecond, meter: JSON.stringify([CONNECTION_RATE, address]) };
    const throttleMs = this.record(allowance, 1);
    // A client that keeps trying must not lock itself out.
    if (throttleMs > 0) this.record(allowance, -1);
    return Math.min(throttleMs, this.#windows.quotaWindowMs);
  }

  #ratesByAddress(): ReadonlyMap<string | null, number> {
    const { quotas, quotasVersion: version } = this.source;
    if (this.#connectionRates?.version === version) return this.#connectionRates.rates;
    const rates = new Map<string | null, number>();
    for (const { entity, values } of quotas.values()) {
      const [rate, name] = [values.get(CONNECTION_RATE), entity[0]?.entityName];
      const address = name && canonicalAddress(name);
      if (rate !== undefined && address !== undefined) rates.set(address, rate);
    }
    this.#connectionRates = { version, rates };
    return rates;
  }
}
