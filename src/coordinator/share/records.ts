// A record of __share_group_state has a key of a type (2), a group, a topic's id and a partition, and a value of a
// version (2) and its fields. A snapshot replaces what is known of the key, an update adds to it, and a null snapshot
// deletes it. The topic is not compacted: now and then each key gets a new snapshot, and all before is deleted.

import type { Uuid } from '../../platform/uuid.ts';
import { decode, encodeAfter } from '../../protocol/codec.ts';
import type { Decoded } from '../../protocol/layout.ts';
import { Reader } from '../../protocol/reader.ts';
import {
  ShareSnapshotKey,
  ShareSnapshotValue,
  ShareUpdateKey,
  ShareUpdateValue,
} from '../../protocol/share-state-records.ts';
import type { FoldedRecord } from '../runtime/fold.ts';
import type { CoordinatorRecord } from '../runtime/shard-log.ts';

export const SHARE_STATE_TOPIC = '__share_group_state';
/** The start offset of a group that has not yet fetched from the partition. */
export const NO_START = -1;

/** A record only ever moves to a higher state, but for the way back from `acquired`, which is never stored. */
export const DeliveryState = { available: 0, acquired: 1, acknowledged: 2, archiving: 3, archived: 4 } as const;

export interface ShareKey {
  readonly groupId: string;
  readonly topicId: Uuid;
  readonly partition: number;
}

export type ShareState = Decoded<typeof ShareSnapshotValue>;
export type ShareUpdate = Decoded<typeof ShareUpdateValue>;
export type StateBatch = ShareState['stateBatches'][number];

/** The hash of this text chooses the key's partition, and FindCoordinator asks by it. */
export function keyTextOf({ groupId, topicId, partition }: ShareKey): string {
  return `${groupId}:${topicId}:${partition}`;
}

export function snapshotRecord(key: ShareKey, state: ShareState | null): CoordinatorRecord {
  return {
    key: encodeAfter(ShareSnapshotKey.key, ShareSnapshotKey, 0, key),
    value: state && encodeAfter(0, ShareSnapshotValue, 0, state),
  };
}

export function updateRecord(key: ShareKey, update: ShareUpdate): CoordinatorRecord {
  return {
    key: encodeAfter(ShareUpdateKey.key, ShareUpdateKey, 0, key),
    value: encodeAfter(0, ShareUpdateValue, 0, update),
  };
}

export interface StoredState {
  readonly key: ShareKey;
  readonly state: ShareState;

  readonly updateCount: number;
}

/** An update whose snapshot is gone still says how far the group has come. */
const NO_STATE: ShareState = {
  snapshotEpoch: 0,
  stateEpoch: 0,
  leaderEpoch: -1,
  startOffset: NO_START,
  deliveryCompleteCount: -1,
  createTimestamp: 0,
  writeTimestamp: 0,
  stateBatches: [],
};

/** Applies a record to the states, which are keyed by `keyTextOf`. Throws if it cannot be read. */
export function applyStateRecord(states: Map<string, StoredState>, record: FoldedRecord): void {
  if (!record.key) return;
  const keyReader = new Reader(record.key);
  const type = keyReader.int16();
  if (type !== ShareSnapshotKey.key && type !== ShareUpdateKey.key) return;
  const key = decode(ShareSnapshotKey, 0, keyReader);
  const text = keyTextOf(key);
  if (!record.value) {
    if (type === ShareSnapshotKey.key) states.delete(text);
    return;
  }
  const reader = new Reader(record.value);
  const version = reader.int16();
  if (version !== 0) reader.fail(`a share group's state has no version ${version}`);
  if (type === ShareSnapshotKey.key) {
    const state = decode(ShareSnapshotValue, 0, reader);
    states.set(text, { key, state, updateCount: 0 });
    return;
  }
  const { state = NO_STATE, updateCount = 0 } = states.get(text) ?? {};
  const update = decode(ShareUpdateValue, 0, reader);
  states.set(text, { key, state: updated(state, update), updateCount: updateCount + 1 });
}

export function updated(state: ShareState, update: ShareUpdate): ShareState {
  const startOffset = update.startOffset === NO_START ? state.startOffset : update.startOffset;
  return {
    ...state,
    startOffset,
    leaderEpoch: update.leaderEpoch === -1 ? state.leaderEpoch : update.leaderEpoch,
    deliveryCompleteCount: update.deliveryCompleteCount,
    stateBatches: mergeBatches([...state.stateBatches, ...update.stateBatches], startOffset),
  };
}

const precedence = (a: StateBatch, b: StateBatch): number =>
  a.deliveryState - b.deliveryState || a.deliveryCount - b.deliveryCount;

/**
 * Returns batches that are in order, do not overlap and begin no earlier than `startOffset`. Of those that overlap the
 * furthest on wins, so writes may come in any order and more than once, and nothing brings an accepted record back.
 */
export function mergeBatches(batches: readonly StateBatch[], startOffset: number): StateBatch[] {
  const upcoming = batches.toSorted((a, b) => b.firstOffset - a.firstOffset);
  const merged: StateBatch[] = [];
  let covering: StateBatch[] = [];
  for (let offset = startOffset; upcoming.length + covering.length > 0; ) {
    while (upcoming.length > 0 && (upcoming.at(-1) as StateBatch).firstOffset <= offset)
      covering.push(upcoming.pop() as StateBatch);
    covering = covering.filter(({ lastOffset }) => lastOffset >= offset);
    const nextOffset = upcoming.at(-1)?.firstOffset ?? Infinity;
    if (covering.length === 0) {
      offset = nextOffset;
      continue;
    }
    const winner = covering.reduce((best, batch) => (precedence(batch, best) > 0 ? batch : best));
    const lastOffset = Math.min(winner.lastOffset, nextOffset - 1);
    const previous = merged.at(-1);
    if (previous?.lastOffset === offset - 1 && precedence(previous, winner) === 0) previous.lastOffset = lastOffset;
    else merged.push({ ...winner, firstOffset: offset, lastOffset });
    // No offset follows one that is too large for a number.
    if (!Number.isSafeInteger(lastOffset + 1)) break;
    offset = lastOffset + 1;
  }
  return merged;
}
