import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import type { Clock } from '../platform/clock.ts';
import { Content } from './route.ts';

const HEADERS = { 'cache-control': 'no-store', 'x-content-type-options': 'nosniff', 'x-frame-options': 'DENY' };

function asJson(value: unknown): Content {
  const text = JSON.stringify(value ?? {}, (_key, item) => (typeof item === 'bigint' ? String(item) : item));
  return new Content('application/json; charset=utf-8', `${text}\n`);
}

export async function reply(
  response: ServerResponse,
  answer: unknown,
  { clock, signal }: { clock: Clock; signal: AbortSignal },
): Promise<void> {
  const { type, body } = answer instanceof Content ? answer : asJson(answer);
  for (const [name, value] of Object.entries({ ...HEADERS, 'content-type': type })) response.setHeader(name, value);
  if (typeof body === 'string' || body instanceof Uint8Array) return void response.end(body);
  for await (const piece of body) {
    if (!response.write(piece)) await once(response, 'drain', { signal });
    await clock.nextTurn();
    signal.throwIfAborted();
  }
  response.end();
}
