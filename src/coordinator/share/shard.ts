import type { MetadataImage } from '../../metadata/image.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { FoldedRecord } from '../runtime/fold.ts';
import type { Shard } from '../runtime/runtime.ts';
import type { ShardLog } from '../runtime/shard-log.ts';
import {
  applyStateRecord,
  keyTextOf,
  mergeBatches,
  NO_START,
  type ShareKey,
  type ShareState,
  type ShareUpdate,
  type StoredState,
  snapshotRecord,
  updated,
  updateRecord,
} from './records.ts';

/** Each state is one group in one partition. */
const MAX_STATES_PER_SHARD = 100_000;
/** Pruning writes a snapshot for each idle key, so it waits until it frees this many records more than it writes. */
const MIN_PRUNED_RECORDS = 1000;

export interface ShareContext {
  readonly machine: Machine;
  readonly image: MetadataImage;
  readonly updatesPerSnapshot: number;
  isDeletionHeld(): boolean;
}

export type StateSummary = Pick<ShareState, 'stateEpoch' | 'leaderEpoch' | 'startOffset' | 'deliveryCompleteCount'>;
type StateWrite = StateSummary & Pick<ShareState, 'stateBatches'>;

export const NO_SUMMARY: StateSummary = {
  stateEpoch: 0,
  leaderEpoch: 0,
  startOffset: NO_START,
  deliveryCompleteCount: -1,
};

export function uninitialized({ groupId }: ShareKey): ApiError {
  return new ApiError(ErrorCode.INVALID_REQUEST, `The share group ${groupId} has never been assigned this partition.`);
}

/** The states in one partition of __share_group_state. Each public method with a key serves one of the five requests. */
export class ShareShard implements Shard {
  readonly log: ShardLog;
  readonly #context: ShareContext;
  readonly #states = new Map<string, StoredState>();
  #hasWarned = false;

  constructor(context: ShareContext, log: ShardLog) {
    this.#context = context;
    this.log = log;
  }

  onLoaded(): void {}

  onUnloaded(): void {
    this.#states.clear();
  }

  applyRecords(records: FoldedRecord[]): void {
    for (const record of records) {
      try {
        applyStateRecord(this.#states, record);
      } catch (error) {
        const message = `${this.log.partition.name}: skipping records that cannot be read, the first at offset ${record.offset}.`;
        if (!this.#hasWarned) this.#context.machine.logger.warn(`${message} ${messageOf(error)}`);
        this.#hasWarned = true;
      }
    }
  }

  /** A request without a start, and one that is repeated, leave a state alone: they may come late, and it has moved on. */
  initialize(key: ShareKey, { stateEpoch, startOffset }: Pick<ShareState, 'stateEpoch' | 'startOffset'>): void {
    const before = this.#find(key)?.state;
    if (before && (startOffset === NO_START || stateEpoch === before.stateEpoch)) return;
    if (before && stateEpoch !== -1 && stateEpoch < before.stateEpoch) throw fencedState(before);
    if (!before && this.#states.size >= MAX_STATES_PER_SHARD) {
      const message = `${this.log.partition.name} has ${MAX_STATES_PER_SHARD} states, the most. Delete unused share groups.`;
      throw new ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, message);
    }
    const nowMs = this.#context.machine.clock.wallMs();
    this.#snapshot(key, {
      snapshotEpoch: before?.snapshotEpoch ?? -1,
      stateEpoch,
      leaderEpoch: before?.leaderEpoch ?? 0,
      startOffset,
      deliveryCompleteCount: startOffset === NO_START ? -1 : 0,
      createTimestamp: nowMs,
      writeTimestamp: nowMs,
      stateBatches: [],
    });
  }

  /** From here on, the partition's earlier leaders can write nothing. */
  read(key: ShareKey, { leaderEpoch }: Pick<ShareState, 'leaderEpoch'>): ShareState {
    const stored = this.#expect(key);
    const { state } = stored;
    if (leaderEpoch < state.leaderEpoch) throw fencedLeader(state);
    if (leaderEpoch > state.leaderEpoch) this.#update(stored, { ...state, leaderEpoch, stateBatches: [] });
    return state;
  }

  write(key: ShareKey, write: StateWrite): void {
    const stored = this.#expect(key);
    const { state } = stored;
    if (write.leaderEpoch !== -1 && write.leaderEpoch < state.leaderEpoch) throw fencedLeader(state);
    // A higher epoch is that of a group which has been deleted and made again.
    if (write.stateEpoch !== -1 && write.stateEpoch !== state.stateEpoch) throw fencedState(state);
    // Writes may overtake each other.
    const isLater =
      write.startOffset > state.startOffset ||
      (write.startOffset === state.startOffset && write.deliveryCompleteCount > state.deliveryCompleteCount);
    const { startOffset, deliveryCompleteCount } = isLater ? write : state;
    const { snapshotEpoch, leaderEpoch } = state;
    const stateBatches = mergeBatches(write.stateBatches, startOffset);
    this.#update(stored, { snapshotEpoch, leaderEpoch, startOffset, deliveryCompleteCount, stateBatches });
  }

  summarise(key: ShareKey, _fields: object): StateSummary {
    return this.#find(key)?.state ?? NO_SUMMARY;
  }

  delete(key: ShareKey, _fields: object): void {
    if (this.#find(key)) void this.log.append([snapshotRecord(key, null)]);
  }

  /** Removes the states of deleted topics, and the records that later snapshots have replaced. */
  async prune(): Promise<void> {
    const { log } = this;
    const { image, isDeletionHeld } = this.#context;
    // After a restore, a topic that the metadata lacks has not been deleted.
    if (isDeletionHeld()) return;
    for (const { key } of this.#states.values())
      if (!image.topicsById.has(key.topicId)) void log.append([snapshotRecord(key, null)]);
    const { logStartOffset, logEndOffset, config } = log.partition.logFor(-1);
    if (!config.deletes || logEndOffset - logStartOffset < 2 * this.#states.size + MIN_PRUNED_RECORDS) return;
    for (const { key, state } of this.#states.values()) this.#snapshot(key, state);
    await log.whenCommitted();
    log.expectOpen();
    await log.partition.expectLeader().deleteRecordsBefore(logEndOffset, 0, 'snapshots have replaced them');
  }

  #find(key: ShareKey): StoredState | undefined {
    if (key.partition < 0)
      throw new ApiError(ErrorCode.INVALID_REQUEST, 'The partition id cannot be a negative number.');
    if (this.#context.image.topicsById.get(key.topicId)?.partitions[key.partition])
      return this.#states.get(keyTextOf(key));
    throw new ApiError(
      ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
      `There is no partition ${key.partition} of ${key.topicId}.`,
    );
  }

  #expect(key: ShareKey): StoredState {
    const stored = this.#states.has(keyTextOf(key)) && this.#find(key);
    if (!stored) throw uninitialized(key);
    return stored;
  }

  #update({ key, state, updateCount }: StoredState, update: ShareUpdate): void {
    if (updateCount >= this.#context.updatesPerSnapshot) this.#snapshot(key, updated(state, update));
    else void this.log.append([updateRecord(key, update)]);
  }

  #snapshot(key: ShareKey, state: ShareState): void {
    const writeTimestamp = this.#context.machine.clock.wallMs();
    void this.log.append([snapshotRecord(key, { ...state, snapshotEpoch: state.snapshotEpoch + 1, writeTimestamp })]);
  }
}

function fencedLeader({ leaderEpoch }: ShareState): ApiError {
  return new ApiError(ErrorCode.FENCED_LEADER_EPOCH, `The partition has a leader in epoch ${leaderEpoch}.`);
}

function fencedState({ stateEpoch }: ShareState): ApiError {
  return new ApiError(ErrorCode.FENCED_STATE_EPOCH, `The group's offsets have been set anew, in epoch ${stateEpoch}.`);
}
