import type { Clock } from '../../platform/time/clock.ts';

/** What a reader has not finished is safe from eviction for this long after its last look. */
const HOLD_MS = 5000;
/** A failure is remembered this long, so that eager consumers do not hammer a store that is in trouble. */
const FAILURE_MS = 1000;
const IDLE_MS = 60_000;
const AHEAD_SHARE = 0.75;
/** Bounds the number of entries, and so of downloads that wait. */
const MIN_CHARGE_BYTES = 64 * 1024;

export interface Download<Value> {
  /** Neither `value` nor `error` is set while the download is under way. */
  value?: Value;
  error?: unknown;
  /** The reader is done with this download, so it may be evicted. */
  isSpent: boolean;
}

interface CacheEvents<Value> {
  onOutcome(): void;
  onEvicted?(value: Value): void;
}

interface Entry<Value> extends Download<Value> {
  readonly chargeBytes: number;
  usedAtMs: number;
}

/**
 * Holds at most its budget, downloads under way included. When more readers come than fit they take turns, since
 * evicting what has yet to be read would have each download everything many times over.
 */
export class DownloadCache<Value> {
  readonly #clock: Clock;
  readonly #budgetBytes: number;
  readonly #events: CacheEvents<Value>;
  /** The least recently used entry comes first. */
  readonly #entries = new Map<string, Entry<Value>>();
  #heldBytes = 0;

  constructor(clock: Clock, budgetBytes: number, events: CacheEvents<Value>) {
    this.#clock = clock;
    this.#events = events;
    this.#budgetBytes = budgetBytes;
  }

  /** Gives undefined if there is no room now. Read-ahead leaves part of the budget to the fetches that wait. */
  want(key: string, sizeBytes: number, isAhead: boolean, load: () => Promise<Value>): Download<Value> | undefined {
    const nowMs = this.#clock.monotonicMs();
    const known = this.#entries.get(key);
    if (known?.error && nowMs - known.usedAtMs < FAILURE_MS) return known;
    if (known) this.#drop(key, known);
    const entry = known && !known.error ? known : this.#admit(sizeBytes, isAhead, load);
    if (!entry) return undefined;
    entry.usedAtMs = nowMs;
    this.#entries.set(key, entry);
    this.#heldBytes += entry.chargeBytes;
    return entry;
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  hasRoomAhead(sizeBytes: number): boolean {
    return this.#survey().neededBytes + sizeBytes <= this.#budgetBytes * AHEAD_SHARE;
  }

  /** Gives back the memory of readers who have left. */
  sweep(): void {
    const idleSinceMs = this.#clock.monotonicMs() - IDLE_MS;
    for (const [key, entry] of this.#entries) {
      if (entry.usedAtMs < idleSinceMs && (entry.value || entry.error)) this.#evict(key, entry);
    }
  }

  #survey(): { spare: [string, Entry<Value>][]; neededBytes: number } {
    const heldSinceMs = this.#clock.monotonicMs() - HOLD_MS;
    const spare = [...this.#entries].filter(([, { value, error, isSpent, usedAtMs }]) => {
      return error || (value && (isSpent || usedAtMs < heldSinceMs));
    });
    return { spare, neededBytes: spare.reduce((rest, [, entry]) => rest - entry.chargeBytes, this.#heldBytes) };
  }

  #admit(sizeBytes: number, isAhead: boolean, load: () => Promise<Value>): Entry<Value> | undefined {
    const chargeBytes = Math.max(sizeBytes, MIN_CHARGE_BYTES);
    const { spare, neededBytes } = this.#survey();
    // One batch can be larger than the whole budget, and must still be read.
    const mayExceed = neededBytes === 0 && !isAhead;
    if (!mayExceed && neededBytes + chargeBytes > this.#budgetBytes * (isAhead ? AHEAD_SHARE : 1)) return undefined;
    for (const [key, entry] of spare) if (this.#heldBytes + chargeBytes > this.#budgetBytes) this.#evict(key, entry);
    const entry: Entry<Value> = { chargeBytes, isSpent: false, usedAtMs: 0 };
    const settle = (outcome: Partial<Download<Value>>): void => {
      Object.assign(entry, outcome, { usedAtMs: this.#clock.monotonicMs() });
      this.#events.onOutcome();
    };
    load().then(
      (value) => settle({ value }),
      (error: unknown) => settle({ error }),
    );
    return entry;
  }

  #evict(key: string, entry: Entry<Value>): void {
    this.#drop(key, entry);
    if (entry.value) this.#events.onEvicted?.(entry.value);
  }

  #drop(key: string, entry: Entry<Value>): void {
    this.#entries.delete(key);
    this.#heldBytes -= entry.chargeBytes;
  }
}
