import { buildBatch } from '../../src/record/build.ts';
import type { Codec } from '../../src/record/header.ts';
import { seededRandom } from '../../test/support/random.ts';

const ACTIONS = ['view', 'click', 'search', 'basket', 'checkout'];

/** Lines of JSON cut to one size, the same at every call. Like real events, they compress to under half. */
export function events(count: number, sizeBytes: number): Buffer[] {
  const random = seededRandom(sizeBytes);
  const visit = () =>
    JSON.stringify({ user: random.below(1e8), action: random.pick(ACTIONS), page: `/items/${random.below(1e4)}` });
  return Array.from({ length: count }, () => {
    let text = visit();
    while (text.length < sizeBytes) text += visit();
    return Buffer.from(text.slice(0, sizeBytes));
  });
}

export function eventBatch(count: number, sizeBytes: number, codec: Codec = 'none'): Buffer {
  const timestamp = Date.now();
  return buildBatch(
    events(count, sizeBytes).map((value) => ({ value, timestamp })),
    { codec },
  );
}
