import type { IncomingMessage } from 'node:http';
import { HttpError } from './route.ts';

const MAX_BODY_BYTES = 4 * 1024 * 1024;

/** A request's JSON object. No body counts as an empty one. */
export async function readBody(request: IncomingMessage): Promise<Record<string, unknown>> {
  const tooLarge = (): HttpError =>
    new HttpError(413, 'KLAMM_BODY_TOO_LARGE', `A body may have ${MAX_BODY_BYTES} bytes. Send less at a time.`);
  if (Number(request.headers['content-length']) > MAX_BODY_BYTES) throw tooLarge();
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    sizeBytes += chunk.length;
    if (sizeBytes > MAX_BODY_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  const body = sizeBytes === 0 ? {} : parseObject(Buffer.concat(chunks).toString());
  if (body) return body;
  throw new HttpError(400, 'KLAMM_BAD_REQUEST', 'The body must be a JSON object.');
}

export function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(text);
    return typeof value === 'object' && value !== null && !Array.isArray(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
