import type { Clock } from '../platform/time/clock.ts';

/** A quota applies to a user, a client id or both. A null name is the default for those that have no quota. */
export type Entity = readonly { readonly entityType: string; readonly entityName: string | null }[];

export const USER = 'user';
export const CLIENT_ID = 'client-id';
export const IP = 'ip';

export const PRODUCE_RATE = 'producer_byte_rate';
export const FETCH_RATE = 'consumer_byte_rate';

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
}

/** A byte rate, and the name of the meter that counts the traffic of all clients that share it. */
export interface Allowance {
  readonly bytesPerSecond: number;
  readonly meter: string;
}

/** Client ids are the clients' own choice, so there could be any number of them, and long ones. */
const MAX_METERS = 50_000;
const MAX_METERED_ID_LENGTH = 256;
const MAX_INT32 = 2 ** 31 - 1;

/** Measures byte rates as Kafka does, over a few windows, so a client may send several windows' worth in one burst. */
export class Quotas {
  readonly source: QuotaSource;
  readonly #windows: QuotaWindows;
  readonly #clock: Clock;
  /** The meters are ordered by their latest window, oldest first, which is the order of eviction. */
  readonly #meters = new Map<string, { startMs: number; bytes: number }[]>();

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
        const bytesPerSecond = this.source.quotas.get(entityKey([...byUser, ...byClient]))?.values.get(key);
        if (bytesPerSecond === undefined) continue;
        const sharers = [byUser.length > 0 && user, byClient.length > 0 && clientId.slice(0, MAX_METERED_ID_LENGTH)];
        return { bytesPerSecond, meter: JSON.stringify([key, ...sharers]) };
      }
    }
    return undefined;
  }

  /** Returns the most that one response may hold without exceeding the quota by itself. */
  burstBytes({ bytesPerSecond }: Allowance): number {
    return (bytesPerSecond * (this.#windows.quotaWindowCount - 1) * this.#windows.quotaWindowMs) / 1000;
  }

  /** Counts the bytes, and returns the throttle time that brings the client's rate back within its quota. */
  record({ bytesPerSecond, meter }: Allowance, sizeBytes: number): number {
    const { quotaWindowCount, quotaWindowMs } = this.#windows;
    const nowMs = this.#clock.monotonicMs();
    const windows = this.#meters.get(meter) ?? [];
    while (windows[0] && nowMs - windows[0].startMs >= quotaWindowCount * quotaWindowMs) windows.shift();
    const latest = windows.at(-1);
    if (latest && nowMs - latest.startMs < quotaWindowMs) latest.bytes += sizeBytes;
    else {
      windows.push({ startMs: nowMs, bytes: sizeBytes });
      this.#meters.delete(meter);
      this.#meters.set(meter, windows);
      if (this.#meters.size > MAX_METERS) this.#meters.delete(this.#meters.keys().next().value as string);
    }
    const totalBytes = windows.reduce((sum, { bytes }) => sum + bytes, 0);
    const spanMs = Math.max(nowMs - (windows[0]?.startMs ?? nowMs), (quotaWindowCount - 1) * quotaWindowMs);
    return Math.min(MAX_INT32, Math.max(0, Math.round((totalBytes * 1000) / bytesPerSecond - spanMs)));
  }
}
