/** Whom a quota is for: a user, a client id or both. A null name is the default for all that have none of their own. */
export type Entity = readonly { readonly entityType: string; readonly entityName: string | null }[];

export const USER = 'user';
export const CLIENT_ID = 'client-id';
export const IP = 'ip';

export const PRODUCE_RATE = 'producer_byte_rate';
export const FETCH_RATE = 'consumer_byte_rate';

export interface Quota {
  readonly entity: Entity;
  readonly values: ReadonlyMap<string, number>;
}

/** The same in whatever order the parts come. */
export function entityKey(entity: Entity): string {
  return entity
    .map(({ entityType, entityName }) => JSON.stringify([entityType, entityName]))
    .sort()
    .join();
}
