import type { Api } from '../../../src/protocol/api.ts';

export function versionsOf({ minVersion, maxVersion }: Api): number[] {
  return Array.from({ length: maxVersion - minVersion + 1 }, (_, index) => minVersion + index);
}

/** No topic has this name or this id. */
export const NO_TOPIC = { name: 'no-such-topic', id: 'bm8tc3VjaC10b3BpYy1pZA' };
