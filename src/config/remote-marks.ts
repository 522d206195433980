// The brokers keep some state of the remote tier in the metadata, as configs.

import { type Configs, parseValue } from './definition.ts';
import type { ConfigEntry } from './validate.ts';

/** This cluster config names an object that only the right remote store has. */
export const STORE_ID = 'klamm.remote.store.id';
/**
 * This topic config is hidden from clients. Every upload carries the generation, and an order to delete the remote
 * segments raises it. So a late deletion cannot remove a later upload, and a restore of etcd orders no deletion.
 */
export const REMOTE_GENERATION = 'klamm.remote.generation';

/** The state of a topic's remote segments, as its configs give it. */
export type RemoteMode = ReturnType<typeof remoteModeOf>;

export function remoteModeOf(topic: Configs) {
  const isOn = (name: string): boolean => parseValue('boolean', topic.get(name) ?? 'false') === true;
  const isTiered = isOn('remote.storage.enable');
  const generation = Number(topic.get(REMOTE_GENERATION) ?? 0);
  return { isTiered, isDiscarded: !isTiered && isOn('remote.log.delete.on.disable'), generation };
}

/**
 * Adds a new generation to a topic's changes if they order a deletion. Using the time keeps it above any generation
 * that a restored backup lacks.
 */
export function withGeneration(current: Configs, changes: readonly ConfigEntry[], nowMs: number): ConfigEntry[] {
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
