import type { Clock, Timer } from '../platform/time/clock.ts';
import type { Api, RequestOf, ResponseOf } from '../protocol/api.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { CreatePartitions } from '../protocol/messages/create-partitions.ts';
import { CreateTopics } from '../protocol/messages/create-topics.ts';
import { DeleteTopics } from '../protocol/messages/delete-topics.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { Metadata } from '../protocol/messages/metadata.ts';
import { Produce } from '../protocol/messages/produce.ts';
import { ShareFetch } from '../protocol/messages/share-fetch.ts';
import {
  type Allowance,
  type ChargeMutations,
  FETCH_RATE,
  MUTATION_RATE,
  PRODUCE_RATE,
  type Quotas,
  REQUEST_PERCENTAGE,
} from '../security/quotas.ts';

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

/** From these versions on, a mutation beyond the quota is rejected. Before them it is made, and earns a pause. */
const REJECTS_MUTATIONS_FROM = new Map<Api, number>([
  [CreateTopics, 6],
  [CreatePartitions, 3],
  [DeleteTopics, 5],
  [Metadata, 0],
]);

/** What the quotas ask of one request. */
export interface Metering {
  readonly stamp: Stamp;
  readonly chargeMutations?: ChargeMutations | undefined;
}

type Allowances = Record<'produce' | 'fetch' | 'time' | 'mutations', Allowance | undefined>;

/** As in Kafka, a client that is over its quota gets its response at once and is told to pause, and is not read meanwhile. */
export class Throttle {
  readonly #quotas: Quotas;
  readonly #clock: Clock;
  readonly #user: string;
  readonly #onUnmuted: () => void;
  /** A connection seldom changes its client id. */
  #known: (Allowances & { version: number; clientId: string }) | undefined;
  /** The time of the connection's current turn counts against this. */
  #payer: Allowance | undefined;
  #muting: { timer: Timer; untilMs: number } | undefined;

  /** A connection's user never changes once it has one. */
  constructor(quotas: Quotas, clock: Clock, user: string | undefined, onUnmuted: () => void) {
    this.#quotas = quotas;
    this.#clock = clock;
    this.#user = user ?? 'ANONYMOUS';
    this.#onUnmuted = onUnmuted;
  }

  get isMuted(): boolean {
    return this.#muting !== undefined;
  }

  /** This comes before the handler, and may lower what a fetch asks for. */
  enter(api: Api, version: number, request: unknown, sizeBytes: number, clientId: string): Metering | undefined {
    const { produce, fetch, time, mutations } = this.#allowancesOf(clientId);
    this.#payer = time ?? this.#payer;
    let pauseMsOf: ((response: object) => number) | undefined;
    let chargeMutations: ChargeMutations | undefined;
    if (produce && api === Produce) {
      // A write with acks=0 gets no response, so its pause begins here.
      const pauseMs = this.#mute(this.#quotas.record(produce, sizeBytes));
      if (pauseMs > 0 && !time) return { stamp: (response) => ({ ...response, throttleTimeMs: pauseMs }) };
      if (pauseMs > 0) pauseMsOf = () => this.#quotas.record(produce, 0);
    } else if (fetch && (api.key === Fetch.key || api === ShareFetch)) {
      this.#limitFetch(request as RequestOf<typeof Fetch>, fetch);
      pauseMsOf = (response) => this.#quotas.record(fetch, sizeOf(response));
    } else if (mutations && REJECTS_MUTATIONS_FROM.has(api)) {
      const meter = this.#meterMutations(mutations, version >= (REJECTS_MUTATIONS_FROM.get(api) ?? 0));
      chargeMutations = meter.charge;
      // A topic that cannot be created automatically just stays unknown.
      if (api !== Metadata) pauseMsOf = meter.pauseMs;
    }
    if (!pauseMsOf && !chargeMutations && !time) return undefined;
    const stamp: Stamp = (response) => {
      const pauseMs = Math.max(pauseMsOf?.(response) ?? 0, time ? this.#quotas.recordTime(time, 0) : 0);
      return pauseMs > 0 ? { ...response, throttleTimeMs: this.#mute(pauseMs) } : response;
    };
    return { stamp, chargeMutations };
  }

  /**
   * A turn is counted whole, since requests that are read together share their appends and their write to the socket.
   * The pause for it comes with the next response.
   */
  endTurn(startedMs: number): void {
    if (this.#payer) this.#quotas.recordTime(this.#payer, this.#clock.monotonicMs() - startedMs);
    this.#payer = undefined;
  }

  end(): void {
    this.#muting?.timer.cancel();
  }

  #allowancesOf(clientId: string): Allowances {
    const version = this.#quotas.source.quotasVersion;
    if (this.#known?.version === version && this.#known.clientId === clientId) return this.#known;
    const [produce, fetch, time, mutations] = [PRODUCE_RATE, FETCH_RATE, REQUEST_PERCENTAGE, MUTATION_RATE].map((key) =>
      this.#quotas.allowanceOf(key, this.#user, clientId),
    );
    this.#known = { version, clientId, produce, fetch, time, mutations };
    return this.#known;
  }

  #limitFetch(fetch: RequestOf<typeof Fetch>, allowance: Allowance): void {
    // A new connection must not be a way round the pause.
    const roomBytes = this.#quotas.record(allowance, 0) > 0 ? 0 : Math.floor(this.#quotas.burstBytes(allowance));
    fetch.maxBytes = Math.min(fetch.maxBytes, roomBytes);
    fetch.minBytes = Math.min(fetch.minBytes, Math.max(1, roomBytes));
  }

  #meterMutations(allowance: Allowance, rejects: boolean): { charge: ChargeMutations; pauseMs(): number } {
    const debtMs = (count = 0): number => this.#quotas.recordMutations(allowance, count);
    // In a cluster, a change that another broker has overtaken is decided again, and must not count twice.
    const charged = new Set<string>();
    let isOver = false;
    return {
      charge(topic, partitionCount) {
        if (charged.has(topic)) return;
        if (rejects && debtMs() > 0) {
          isOver = true;
          throw new ApiError(
            ErrorCode.THROTTLING_QUOTA_EXCEEDED,
            `The client is over its ${MUTATION_RATE}. Try again in ${Math.ceil(debtMs() / 1000)} s.`,
          );
        }
        charged.add(topic);
        if (debtMs(partitionCount) > 0 && !rejects) isOver = true;
      },
      pauseMs: () => (isOver ? debtMs() : 0),
    };
  }

  /** A shorter pause does not end a longer one. */
  #mute(pauseMs: number): number {
    if (pauseMs === 0) return 0;
    const untilMs = this.#clock.monotonicMs() + pauseMs;
    if (this.#muting && this.#muting.untilMs >= untilMs) return pauseMs;
    this.#muting?.timer.cancel();
    const timer = this.#clock.after(pauseMs, () => {
      this.#muting = undefined;
      this.#onUnmuted();
    });
    this.#muting = { timer, untilMs };
    return pauseMs;
  }
}
