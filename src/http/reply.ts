import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import type { Clock } from '../platform/time/clock.ts';
import { Content } from './route.ts';

/** A page runs only the console's own files, calls only its own origin, and cannot turn text into markup. */
const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
  ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((directive) => `${directive} 'none'`),
  "require-trusted-types-for 'script'",
];
const HEADERS = {
  'cache-control': 'no-store',
  'content-security-policy': POLICY.join('; '),
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'x-frame-options': 'DENY',
};

function asJson(value: unknown): Content {
  const text = JSON.stringify(value ?? {}, (_key, item) => (typeof item === 'bigint' ? String(item) : item));
  return new Content('application/json; charset=utf-8', `${text}\n`);
}

export async function reply(
  response: ServerResponse,
  respond: unknown,
  { clock, signal }: { clock: Clock; signal: AbortSignal },
): Promise<void> {
  const { type, body } = respond instanceof Content ? respond : asJson(respond);
  for (const [name, value] of Object.entries({ ...HEADERS, 'content-type': type })) response.setHeader(name, value);
  if (typeof body === 'string' || body instanceof Uint8Array) return void response.end(body);
  for await (const piece of body) {
    if (!response.write(piece)) await once(response, 'drain', { signal });
    await clock.nextTurn();
    signal.throwIfAborted();
  }
  response.end();
}
