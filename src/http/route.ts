import { KlammError } from '../platform/errors.ts';
import type { Actor } from '../security/audit.ts';
import type { Rights } from '../security/authorizer.ts';
import type { BrokerContext } from '../server/context.ts';

/** What a caller must be allowed: `describe` reads the broker's state, and `alter` changes it. See `access.ts`. */
export type Right = 'nothing' | 'describe' | 'alter';

export interface HttpCall {
  readonly broker: BrokerContext;
  /** The broker's log names the caller by this. */
  readonly actor: Actor;
  /** These are set only with ACLs on. The route's right, and those on an argument `topic`, are already checked. */
  readonly rights: Rights | undefined;
  readonly query: URLSearchParams;
  /** A POST's JSON object, which may be empty. Its fields are unchecked. */
  readonly body: Readonly<Record<string, unknown>>;
  /** Aborts when the caller goes away or the broker stops. */
  readonly signal: AbortSignal;
}

/** A response that is not JSON. An iterable is sent piece by piece, and the broker has a turn between pieces. */
export class Content {
  readonly type: string;
  readonly body: string | Uint8Array | AsyncIterable<string>;

  constructor(type: string, body: Content['body']) {
    this.type = type;
    this.body = body;
  }
}

export interface Route {
  readonly method: 'GET' | 'POST';
  /** The path is matched exactly. Arguments go in the query or the body. */
  readonly path: string;
  readonly needs: Right;
  /** Returns or resolves to a `Content`, or to what is sent as JSON. A `KlammError` becomes status 400. */
  respond(call: HttpCall): unknown;
}

/** A rejection with a status of its own. */
export class HttpError extends KlammError {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;

  constructor(status: number, code: KlammError['code'], message: string, headers: HttpError['headers'] = {}) {
    super(code, message);
    this.status = status;
    this.headers = headers;
  }
}

export function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(text);
    return typeof value === 'object' && value !== null && !Array.isArray(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

export function badArgument(name: string, need: string): KlammError {
  return new KlammError('KLAMM_BAD_USAGE', `The argument ${name} must be ${need}.`);
}

export function whole(query: URLSearchParams, name: string, min = 0): number | undefined {
  const text = query.get(name);
  if (text === null) return undefined;
  if (/^\d{1,15}$/.test(text) && Number(text) >= min) return Number(text);
  throw badArgument(name, `a whole number from ${min} on`);
}

export function positive(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (text === null) return undefined;
  if (Number(text) > 0 && Number(text) <= Number.MAX_SAFE_INTEGER) return Number(text);
  throw badArgument(name, 'a number above 0');
}

export function topicIn(topic: unknown): string {
  if (typeof topic === 'string' && topic !== '') return topic;
  throw badArgument('topic', "a topic's name");
}
