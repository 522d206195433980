// What becomes of one request that a fault has hit, once its delay is over.

import type { Call } from '../network/request-handler.ts';
import { DelayedResponse } from '../network/request-handler.ts';
import type { ApiHandler } from '../server/api-handler.ts';
import type { BrokerContext } from '../server/context.ts';
import type { FaultRule } from './fault-rule.ts';
import { type Fields, nameOf, rejectionFor } from './rejections.ts';

export interface Victim {
  handler: ApiHandler;
  request: Fields;
  call: Call;
  broker: BrokerContext;
  /** An error closes the connection. */
  response(outcome: unknown): void;
}

const dropped = (): Error => new Error('A test has injected this fault.');

export function strike({ drop, errorCode, topic }: FaultRule, victim: Victim): void {
  const { handler, request, broker, response } = victim;
  const rejection = rejectionFor(handler.api.name);
  if (drop === 'before') response(dropped());
  else if (drop === 'after') serve({ ...victim, response: () => response(dropped()) });
  else if (errorCode === undefined || !rejection) serve(victim);
  else if ('rejectWhole' in rejection) response(rejection.rejectWhole(request as never, errorCode));
  else {
    const topics = rejection.topicsIn(request, broker);
    const spared = topics.filter((each) => topic !== undefined && nameOf(each, broker) !== topic);
    const rejected = topics.filter((each) => !spared.includes(each)).map((each) => rejection.reject(each, errorCode));
    const merge = (outcome: unknown): void => {
      // Closing the connection is the only way to tell a producer that wants no answers.
      if (request.acks === 0) response(dropped());
      else if (outcome instanceof Error) response(outcome);
      else {
        const served = ((outcome as Fields)[rejection.responseField] ?? []) as unknown[];
        response({ ...(outcome as Fields), [rejection.responseField]: [...served, ...rejected] });
      }
    };
    // Metadata's response has the brokers too.
    if (spared.length === 0 && handler.api.name !== 'Metadata') merge({});
    else serve({ ...victim, request: { ...request, ...rejection.withTopics(spared) }, response: merge });
  }
}

/**
 * As a connection does it. The response is passed on in the turn in which it is given, since it may hold file slices.
 */
function serve({ handler, request, call, broker, response }: Victim): void {
  const fail = (error: unknown): void => response(error instanceof Error ? error : new Error(String(error)));
  try {
    const outcome = handler.handle(request as never, call, broker);
    if (outcome instanceof DelayedResponse) outcome.onResponse = response;
    else if (outcome instanceof Promise) outcome.then(response, fail);
    else response(outcome);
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
