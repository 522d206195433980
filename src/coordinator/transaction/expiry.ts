import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { RETRY_WINDOW_MS } from '../../storage/scan/producer-budget.ts';
import { placesFor, type Store } from './store.ts';
import { isUnfinished } from './transaction.ts';

/** Beyond this, the longest unused id expires early. */
export const MAX_TRANSACTIONAL_IDS = 100_000;

/** Those that have no unfinished transaction, the longest unused first. */
export function* idleIds(store: Store, isBusy: (id: string) => boolean): Generator<[id: string, updatedMs: number]> {
  for (const [id, { transaction, home }] of store.entries) {
    if (!isUnfinished(transaction) && !isBusy(id) && home.fold && home.stored?.servedLog)
      yield [id, transaction.updatedMs];
  }
}

/**
 * Forgets idle ids until there is room for `newId`, and returns whether it had to. One that was used lately stays: its
 * producer may not have heard of its commit yet, and would take the id's absence for a failure.
 */
export function makeRoom(store: Store, newId: string, isBusy: (id: string) => boolean, nowMs: number): boolean {
  const hasRoom = (): boolean => store.places + placesFor(newId) <= MAX_TRANSACTIONAL_IDS;
  if (hasRoom()) return false;
  for (const [id, updatedMs] of idleIds(store, isBusy)) {
    if (nowMs - updatedMs < RETRY_WINDOW_MS) continue;
    void store.put(id, null);
    if (hasRoom()) return true;
  }
  const message = `All ${MAX_TRANSACTIONAL_IDS} transactional ids that Klamm can hold are in a transaction, or were used in the last ${RETRY_WINDOW_MS} ms.`;
  throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
}
