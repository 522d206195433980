// What becomes of one request that a fault has hit, once its delay is over.
import type { ApiHandler, Call } from '../broker/api-handler.ts';
import type { BrokerContext } from '../broker/context.ts';
import { Later } from '../broker/later.ts';
import type { FaultRule } from './fault-rule.ts';
import { type Fields, nameOf, refusalFor } from './refusals.ts';

export interface Victim {
  handler: ApiHandler;
  request: Fields;
  call: Call;
  broker: BrokerContext;
  /** An error closes the connection. */
  answer(outcome: unknown): void;
}

const dropped = (): Error => new Error('A test has injected this fault.');

export function strike({ drop, errorCode, topic }: FaultRule, victim: Victim): void {
  const { handler, request, broker, answer } = victim;
  const refusal = refusalFor(handler.api.name);
  if (drop === 'before') answer(dropped());
  else if (drop === 'after') serve({ ...victim, answer: () => answer(dropped()) });
  else if (errorCode === undefined || !refusal) serve(victim);
  else if ('refuseWhole' in refusal) answer(refusal.refuseWhole(request as never, errorCode));
  else {
    const topics = refusal.topicsIn(request, broker);
    const spared = topics.filter((each) => topic !== undefined && nameOf(each, broker) !== topic);
    const refused = topics.filter((each) => !spared.includes(each)).map((each) => refusal.refuse(each, errorCode));
    const merge = (outcome: unknown): void => {
      // Closing the connection is the only way to tell a producer that wants no answers.
      if (request.acks === 0) answer(dropped());
      else if (outcome instanceof Error) answer(outcome);
      else {
        const served = ((outcome as Fields)[refusal.responseField] ?? []) as unknown[];
        answer({ ...(outcome as Fields), [refusal.responseField]: [...served, ...refused] });
      }
    };
    // Metadata's answer has the brokers too.
    if (spared.length === 0 && handler.api.name !== 'Metadata') merge({});
    else serve({ ...victim, request: { ...request, ...refusal.withTopics(spared) }, answer: merge });
  }
}

/** As a connection does it. The answer is passed on in the turn in which it is given, since it may hold file slices. */
function serve({ handler, request, call, broker, answer }: Victim): void {
  const fail = (error: unknown): void => answer(error instanceof Error ? error : new Error(String(error)));
  try {
    const outcome = handler.handle(request as never, call, broker);
    if (outcome instanceof Later) outcome.onAnswer = answer;
    else if (outcome instanceof Promise) outcome.then(answer, fail);
    else answer(outcome);
    handler.endRun?.(broker);
  } catch (error) {
    fail(error);
  }
}

/** A request's bytes are borrowed from its connection. */
export function ownCopy(value: unknown): unknown {
  if (Buffer.isBuffer(value)) return Buffer.from(value);
  if (Array.isArray(value)) return value.map(ownCopy);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, ownCopy(field)]));
}
