import type { Clock, Timer } from '../platform/time/clock.ts';
import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { ShareFetch } from '../protocol/messages/share-fetch.ts';
import { type Allowance, FETCH_RATE, PRODUCE_RATE, type Quotas } from '../security/quotas.ts';

/** A partition takes about this much of a fetch's response, besides its records. */
const PARTITION_BYTES = 40;

/** Gives a response its throttle time. */
export type Stamp = (response: object) => object;

function sizeOf({ responses = [] }: ResponseOf<typeof Fetch>): number {
  let sizeBytes = 0;
  for (const { partitions = [] } of responses) {
    for (const { records } of partitions) {
      sizeBytes += PARTITION_BYTES + (!records ? 0 : 'sizeBytes' in records ? records.sizeBytes : records.length);
    }
  }
  return sizeBytes;
}

/** As in Kafka, a client that is over its quota gets its response at once and is told to pause, and is not read meanwhile. */
export class Throttle {
  readonly #quotas: Quotas;
  readonly #clock: Clock;
  readonly #onUnmuted: () => void;
  /** A connection seldom changes its client id. */
  #known:
    | { version: number; clientId: string; produce: Allowance | undefined; fetch: Allowance | undefined }
    | undefined;
  #muting: Timer | undefined;

  constructor(quotas: Quotas, clock: Clock, onUnmuted: () => void) {
    this.#quotas = quotas;
    this.#clock = clock;
    this.#onUnmuted = onUnmuted;
  }

  get isMuted(): boolean {
    return this.#muting !== undefined;
  }

  /** This comes before the handler, and may lower what a fetch asks for. A connection's user never changes once it is served. */
  enter(api: Api, request: unknown, sizeBytes: number, user: string | undefined, clientId: string): Stamp | undefined {
    if (api !== Produce && api.key !== Fetch.key && api !== ShareFetch) return undefined;
    const quotas = this.#quotas;
    const version = quotas.source.quotasVersion;
    if (this.#known?.version !== version || this.#known.clientId !== clientId) {
      const find = (key: string): Allowance | undefined => quotas.allowanceOf(key, user ?? 'ANONYMOUS', clientId);
      this.#known = { version, clientId, produce: find(PRODUCE_RATE), fetch: find(FETCH_RATE) };
    }
    const allowance = api === Produce ? this.#known.produce : this.#known.fetch;
    if (!allowance) return undefined;
    if (api === Produce) {
      const throttleTimeMs = this.#charge(allowance, sizeBytes);
      return throttleTimeMs > 0 ? (response) => ({ ...response, throttleTimeMs }) : undefined;
    }
    const fetch = request as RequestOf<typeof Fetch>;
    // A new connection must not be a way round the pause.
    const roomBytes = quotas.record(allowance, 0) > 0 ? 0 : Math.floor(quotas.burstBytes(allowance));
    fetch.maxBytes = Math.min(fetch.maxBytes, roomBytes);
    fetch.minBytes = Math.min(fetch.minBytes, Math.max(1, roomBytes));
    return (response) => ({ ...response, throttleTimeMs: this.#charge(allowance, sizeOf(response)) });
  }

  end(): void {
    this.#muting?.cancel();
  }

  #charge(allowance: Allowance, sizeBytes: number): number {
    const throttleMs = this.#quotas.record(allowance, sizeBytes);
    if (throttleMs === 0) return 0;
    this.#muting?.cancel();
    this.#muting = this.#clock.after(throttleMs, () => {
      this.#muting = undefined;
      this.#onUnmuted();
    });
    return throttleMs;
  }
}
