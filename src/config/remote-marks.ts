// What the brokers themselves keep in the metadata about the remote tier.
import type { ConfigEntry } from './validate.ts';
import { parseValue } from './values.ts';

type Settings = ReadonlyMap<string, string>;

/** Among the cluster's configs. It names an object that only the right store has. */
export const STORE_ID = 'klamm.remote.store.id';
/**
 * Among a topic's configs, where no client sees or sets it. Every upload carries it, and an order to delete the remote
 * part raises it. So a deletion that comes late cannot take a later upload, and a restore of etcd orders none.
 */
export const REMOTE_GENERATION = 'klamm.remote.generation';

/** What a topic's configs say of its remote part. */
export interface RemoteMode {
  readonly isTiered: boolean;
  /** Tiering is off, and `remote.log.delete.on.disable` is set. */
  readonly isDiscarded: boolean;
  readonly generation: number;
}

export function remoteModeOf(topic: Settings): RemoteMode {
  const isOn = (name: string): boolean => parseValue('boolean', topic.get(name) ?? 'false') === true;
  const isTiered = isOn('remote.storage.enable');
  const generation = Number(topic.get(REMOTE_GENERATION) ?? 0);
  return { isTiered, isDiscarded: !isTiered && isOn('remote.log.delete.on.disable'), generation };
}

/**
 * A topic's changes, with a new generation if they order a deletion. The time keeps it above any that a backup lacks.
 */
export function withGeneration(current: Settings, changes: readonly ConfigEntry[], nowMs: number): ConfigEntry[] {
  const own = changes.filter(({ name }) => name !== REMOTE_GENERATION);
  const next = new Map(current);
  for (const { name, value } of own) {
    if (value === null) next.delete(name);
    else next.set(name, value);
  }
  const { isDiscarded, generation } = remoteModeOf(current);
  if (isDiscarded || !remoteModeOf(next).isDiscarded) return own;
  return [...own, { name: REMOTE_GENERATION, value: String(Math.max(generation + 1, Math.floor(nowMs))) }];
}
