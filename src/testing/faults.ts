import { badArgument } from '../library/arguments.ts';
import { DelayedResponse } from '../network/request-handler.ts';
import { KlammError } from '../platform/errors.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import type { ApiHandler } from '../server/api-handler.ts';
import type { BrokerContext } from '../server/context.ts';
import type { FaultRule } from './fault-rule.ts';
import { byTopicFor, type Fields, nameOf } from './rejections.ts';
import { ownCopy, strike, type Victim } from './strike.ts';

/** A consumer that leaves must first see its fetch answered. */
export const MAX_FETCH_WAIT_MS = 50;
const MAX_FAULTS = 100_000;

interface Planted {
  readonly rule: FaultRule | 'full-disk';
  hits: number;
}

/** A test broker's faults. They outlast a restart. */
export class Faults {
  /** By id. Those that have ended are kept for their counts. */
  readonly #all: Planted[] = [];
  /** Oldest first, which is the order in which they get a request. */
  readonly #active = new Set<Planted>();
  /** The requests that are being delayed, by the function that ends the delay. */
  readonly #held = new Map<(isServed: boolean) => void, Planted>();

  add(rule: Planted['rule']): number {
    if (this.#all.length === MAX_FAULTS) {
      throw new KlammError('KLAMM_BUSY', `This broker has had ${MAX_FAULTS} faults, the most. Start another.`);
    }
    const fault = { rule, hits: 0 };
    this.#active.add(fault);
    return this.#all.push(fault) - 1;
  }

  hitsOf(id: number): number {
    return this.#find(id).hits;
  }

  remove(id: number): void {
    const fault = this.#find(id);
    this.#active.delete(fault);
    for (const [release, holder] of this.#held) if (holder === fault) release(true);
  }

  clear(): void {
    this.#active.clear();
    this.dropHeld();
  }

  /** The delayed requests never take effect, and their connections close. */
  dropHeld(): void {
    for (const release of this.#held.keys()) release(false);
  }

  get fullDisk(): Planted | undefined {
    for (const fault of this.#active) if (fault.rule === 'full-disk') return fault;
    return undefined;
  }

  #find(id: number): Planted {
    const fault = this.#all[id];
    if (fault) return fault;
    throw badArgument(`No fault has the id ${id}. Use the one that injectFault or fillDisk gave.`);
  }

  wrap(handler: ApiHandler): ApiHandler {
    const handle: ApiHandler['handle'] = (request: Fields, call, broker) => {
      const faults = [...this.#active].flatMap((fault) => {
        const { rule } = fault;
        return rule !== 'full-disk' && rule.request === handler.api.name ? [{ fault, rule }] : [];
      });
      if (handler.api.key === Fetch.key) {
        request.maxWaitMs = Math.min(request.maxWaitMs as number, MAX_FETCH_WAIT_MS);
        // A fetch in a session need not name its topics, so sessions end while there is a fault to match.
        if (faults.length > 0) {
          if ((request.sessionEpoch as number) > 0) return { errorCode: ErrorCode.FETCH_SESSION_ID_NOT_FOUND };
          request.sessionEpoch = -1;
        }
      }
      const hit = faults.find(({ rule }) => matches(rule, request, broker));
      if (!hit) return handler.handle(request as never, call, broker);
      if (++hit.fault.hits === hit.rule.times) this.#active.delete(hit.fault);
      return this.#hold(hit.fault, hit.rule, { handler, request: ownCopy(request) as Fields, call, broker });
    };
    return { ...handler, handle };
  }

  /** As on a slow broker, the request takes effect even if its client has given up meanwhile. */
  #hold(fault: Planted, rule: FaultRule, victim: Omit<Victim, 'response'>): DelayedResponse<unknown> {
    const later = new DelayedResponse<unknown>(true);
    const release = (isServed: boolean): void => {
      timer.cancel();
      this.#held.delete(release);
      strike(isServed ? rule : { ...rule, drop: 'before' }, {
        ...victim,
        response: (outcome) => later.onResponse(outcome),
      });
    };
    const timer = victim.broker.machine.clock.after(rule.delayMs, () => release(true));
    this.#held.set(release, fault);
    return later;
  }
}

function matches({ request: name, topic, errorCode }: FaultRule, request: Fields, broker: BrokerContext): boolean {
  const topics = byTopicFor(name)?.topicsIn(request, broker);
  if (!topics) return true;
  if (topic !== undefined) return topics.some((each) => nameOf(each, broker) === topic);
  // With no topic there is no place for the error.
  return topics.length > 0 || errorCode === undefined;
}
