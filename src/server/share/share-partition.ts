// One share group in one partition that this broker leads. Each change is made in memory at once, and no client hears
// of it before `saved` resolves. That goes for a delivery too, so that no crash lets a record pass its limit. If a
// write fails, the share partition closes, and the next fetch loads another from what was stored.

import { resetDurationMsOf } from '../../config/definitions/group.ts';
import type { GroupSettings } from '../../config/group-configs.ts';
import type { ShareCoordinator } from '../../coordinator/share/coordinator.ts';
import { NO_START, type ShareKey, type ShareState } from '../../coordinator/share/records.ts';
import { messageOf } from '../../platform/errors.ts';
import { backoffMs } from '../../platform/time/clock.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Waiters } from '../../replication/delayed-operations.ts';
import type { Partition } from '../../replication/partition.ts';
import type { BrokerContext } from '../context.ts';
import { lookUp, Time } from '../offset-lookup.ts';
import { deadLetterTopicOf, writeDeadLetters } from './dead-letters.ts';
import { type DeliveryRules, DeliveryWindow } from './window.ts';

const SEARCH_TIMEOUT_MS = 10_000;
const FIRST_RETRY_MS = 100;
const MAX_RETRY_MS = 5000;

/** A share consumer expects none of these codes of the share coordinator's. */
const CLIENT_CODES: ReadonlyMap<number, number> = new Map([
  [ErrorCode.FENCED_LEADER_EPOCH, ErrorCode.NOT_LEADER_OR_FOLLOWER],
  [ErrorCode.FENCED_STATE_EPOCH, ErrorCode.NOT_LEADER_OR_FOLLOWER],
  [ErrorCode.INVALID_REQUEST, ErrorCode.UNKNOWN_SERVER_ERROR],
  [ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.UNKNOWN_SERVER_ERROR],
  [ErrorCode.CLUSTER_AUTHORIZATION_FAILED, ErrorCode.UNKNOWN_SERVER_ERROR],
]);

/** What has happened to a group's records on this broker. */
export class ShareCounts {
  /** The counts are indexed by the type of acknowledgement. */
  readonly acknowledged = [0, 0, 0, 0, 0];
  expiredLocks = 0;
  deadLetters = 0;
}

export interface ShareParts {
  readonly broker: BrokerContext;
  readonly states: ShareCoordinator;
  readonly counts: ShareCounts;
  /** The share partition has closed, or may have become idle. */
  onQuiet(share: SharePartition): void;
}

export class SharePartition {
  readonly key: ShareKey;
  readonly partition: Partition;
  /** The fetches that wait for the load, for a release or for room in the window. */
  readonly waiters = new Waiters();
  /** The size of a record in the latest read, which tells how much the next must read. */
  recordBytes = 0;
  /** This says why dead letters are held up, while they are. */
  deadLetterFault: string | undefined;
  readonly #parts: ShareParts;
  readonly #leaderEpoch: number;
  readonly #nextExpiry: Deadline;
  /** Dead letters that could not be written are tried again then. */
  readonly #nextAttempt: Deadline;
  #failedAttempts = 0;
  #window: DeliveryWindow | undefined;
  #failure: ApiError | undefined;
  #stateEpoch = -1;
  /** The start offsets of the latest write that was sent, and of the latest that is stored. */
  #sentOffset = NO_START;
  #storedOffset = NO_START;
  #saved: Promise<void> | undefined;
  #isSaveDue = false;
  readonly #unsettled = new Set<(failure: ApiError) => void>();
  #deadLetters: Promise<void> | undefined;

  /** This broker must lead the partition. */
  constructor(parts: ShareParts, groupId: string, partition: Partition) {
    this.#parts = parts;
    this.key = { groupId, topicId: partition.topic.id, partition: partition.index };
    this.partition = partition;
    this.#leaderEpoch = partition.image.leaderEpoch;
    this.#nextExpiry = new Deadline(parts.broker.machine.clock, () => this.#expireLocks());
    this.#nextAttempt = new Deadline(parts.broker.machine.clock, () => this.noteChange());
    this.#load().catch((error: unknown) => this.close(error));
  }

  /** This is undefined until the state is loaded, and again once there is a `failure`. */
  get window(): DeliveryWindow | undefined {
    return this.#window;
  }

  get failure(): ApiError | undefined {
    return this.#failure;
  }

  /** This is set while changes are on their way to the coordinator. It rejects with the `failure`. */
  get saved(): Promise<void> | undefined {
    return this.#saved;
  }

  /** Nothing would be lost or put off if the share partition closed now. */
  get isIdle(): boolean {
    return !this.#saved && !this.#deadLetters && !this.#nextExpiry.isSet && !this.#nextAttempt.isSet;
  }

  get settings(): GroupSettings {
    return this.#parts.broker.groups.settingsOf(this.key.groupId);
  }

  get rules(): DeliveryRules {
    const { broker } = this.#parts;
    const { deliveryLimit, maxLocks, lockMs } = this.settings;
    const hasDeadLetters = deadLetterTopicOf(broker, this.key.groupId) !== undefined;
    return { deliveryLimit, maxLocks, hasDeadLetters, lockEndMs: broker.machine.clock.monotonicMs() + lockMs };
  }

  /** Every change to the window must be followed by this, in the same turn. */
  noteChange(): void {
    const window = this.#window;
    if (!window) return;
    const { firstLockEndMs } = window;
    if (firstLockEndMs === Infinity) this.#nextExpiry.clear();
    else this.#nextExpiry.set(firstLockEndMs - this.#parts.broker.machine.clock.monotonicMs());
    if (!this.#isSaveDue && (window.startOffset !== this.#sentOffset || window.hasUnsaved)) this.#save(window);
    if (this.#deadLetters || this.#nextAttempt.isSet || window.archiving.length === 0) return;
    this.#deadLetters = this.#sendDeadLetters(window);
  }

  releaseLocksOf(memberId: string): void {
    if (!this.#window?.release((run) => run.memberId === memberId, this.rules)) return;
    this.noteChange();
    this.waiters.wake(Infinity);
  }

  /** Lets time pass for the locks alone, and resolves once what follows from that is stored, or has failed to be. */
  async age(elapsedMs: number): Promise<void> {
    this.#window?.age(elapsedMs);
    this.#nextAttempt.clear();
    this.#expireLocks();
    await this.#deadLetters;
    await this.#saved?.catch(() => {});
  }

  /** Closes the share partition if the group's offsets have been set anew. An idle one would never notice otherwise. */
  async verify(): Promise<void> {
    if (!this.#window) return;
    const storedOffset = this.#storedOffset;
    const summary = await this.#parts.states.call('summarise', this.key, {}).catch(() => undefined);
    if (!summary || (summary.stateEpoch === this.#stateEpoch && summary.startOffset >= storedOffset)) return;
    this.close(new ApiError(ErrorCode.FENCED_STATE_EPOCH, "The group's offsets have been set anew."));
  }

  close(cause: unknown): void {
    if (this.#failure) return;
    const errorCode = this.partition.errorCodeFor(cause);
    const failure = new ApiError(CLIENT_CODES.get(errorCode) ?? errorCode, messageOf(cause));
    if (this.#saved && failure.errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER) {
      const subject = `The share group ${this.key.groupId} loses its locks in ${this.partition.name}`;
      this.#parts.broker.machine.logger.warn(`${subject}, since its state cannot be stored. ${failure.message}`);
    }
    [this.#failure, this.#window] = [failure, undefined];
    this.#nextExpiry.clear();
    this.#nextAttempt.clear();
    for (const reject of this.#unsettled) reject(failure);
    this.waiters.wake(Infinity);
    this.#parts.onQuiet(this);
  }

  async #load(): Promise<void> {
    const { states, broker } = this.#parts;
    const { key, partition } = this;
    const { logEndOffset } = partition.logFor(-1);
    let state: Pick<ShareState, 'stateEpoch' | 'startOffset' | 'stateBatches'> = await states.call('read', key, {
      leaderEpoch: this.#leaderEpoch,
    });
    // After an unclean election, new records would take offsets that the group has finished, and never be delivered.
    const endOffset = Math.max(state.startOffset, (state.stateBatches.at(-1)?.lastOffset ?? -1) + 1);
    if (endOffset > partition.logFor(-1).logEndOffset && !this.#failure) {
      const stateEpoch = state.stateEpoch + 1;
      state = { stateEpoch, startOffset: Math.min(state.startOffset, logEndOffset), stateBatches: [] };
      const subject = `The share group ${key.groupId} had reached offset ${endOffset} of ${partition.name}`;
      broker.machine.logger.warn(`${subject}, which ends at ${logEndOffset}. It goes on from ${state.startOffset}.`);
      await states.call('initialize', key, state);
    }
    const startOffset = state.startOffset === NO_START ? await this.#resetOffset() : state.startOffset;
    // Each load ends in a turn of its own, so a waiting fetch returns with the first partition that loads, as in Kafka.
    await broker.machine.clock.nextTurn();
    if (this.#failure) return;
    this.#stateEpoch = state.stateEpoch;
    this.#sentOffset = this.#storedOffset = state.startOffset;
    this.#window = new DeliveryWindow(startOffset, state.stateBatches, this.settings.deliveryLimit);
    // A new start is stored at once. After a crash, `latest` would skip all that has been written since.
    this.noteChange();
    this.waiters.wake(Infinity);
    this.#parts.onQuiet(this);
  }

  async #resetOffset(): Promise<number> {
    const { tiers, machine } = this.#parts.broker;
    const { reset } = this.settings;
    const find = async (timestamp: number): Promise<number | undefined> => {
      const log = this.partition.logFor(-1);
      return (await lookUp(log, tiers, timestamp, { isolationLevel: 0, timeoutMs: SEARCH_TIMEOUT_MS })).offset;
    };
    // The end is taken first, so that a record which arrives during a search that finds none is not skipped.
    const endOffset = (await find(Time.latest)) as number;
    const durationMs = resetDurationMsOf(reset);
    if (reset === 'latest') return endOffset;
    const timestamp = durationMs === undefined ? Time.earliest : Math.max(0, machine.clock.wallMs() - durationMs);
    return (await find(timestamp)) ?? endOffset;
  }

  /** All that changes in this turn of the event loop goes into one write. Writes may overlap, since their order does not matter. */
  #save(window: DeliveryWindow): void {
    const { states, broker } = this.#parts;
    const earlier = this.#saved;
    const write = async (): Promise<void> => {
      await broker.machine.clock.nextTurn();
      this.#isSaveDue = false;
      if (this.#failure) return;
      const { startOffset, finishedCount: deliveryCompleteCount } = window;
      const epochs = { stateEpoch: this.#stateEpoch, leaderEpoch: this.#leaderEpoch };
      this.#sentOffset = startOffset;
      await states.call('write', this.key, {
        ...epochs,
        startOffset,
        deliveryCompleteCount,
        stateBatches: window.takeUnsaved(),
      });
      this.#storedOffset = Math.max(this.#storedOffset, startOffset);
      await earlier;
    };
    this.#isSaveDue = true;
    // A write that ends after the close must not count: the next share partition may have loaded its state before it.
    const saved = new Promise<void>((resolve, reject) => {
      this.#unsettled.add(reject);
      write().then(
        () => {
          this.#unsettled.delete(reject);
          resolve();
          if (this.#saved !== saved) return;
          this.#saved = undefined;
          this.#parts.onQuiet(this);
        },
        (error: unknown) => this.close(error),
      );
    });
    saved.catch(() => {});
    this.#saved = saved;
  }

  #expireLocks(): void {
    if (!this.#window) return;
    const nowMs = this.#parts.broker.machine.clock.monotonicMs();
    this.#parts.counts.expiredLocks += this.#window.release(({ lockEndMs }) => lockEndMs <= nowMs, this.rules);
    this.noteChange();
    this.waiters.wake(Infinity);
    this.#parts.onQuiet(this);
  }

  /** Kafka archives a record whose dead letter cannot be written. Here it waits, and in the end holds up the partition. */
  async #sendDeadLetters(window: DeliveryWindow): Promise<void> {
    const { broker, counts, onQuiet } = this.#parts;
    try {
      do {
        const runs = window.archiving.map((run) => ({ ...run }));
        await this.#saved;
        const { lastOffset, count } = await writeDeadLetters(broker, this.key.groupId, this.partition, runs);
        counts.deadLetters += count;
        for (const run of runs) window.archive(run.firstOffset, Math.min(run.lastOffset, lastOffset));
        [this.deadLetterFault, this.#failedAttempts] = [undefined, 0];
        this.noteChange();
        this.waiters.wake(Infinity);
      } while (!this.#failure && window.archiving.length > 0);
    } catch (error) {
      if (this.#failure) return;
      const fault = messageOf(error);
      const subject = `The share group ${this.key.groupId} is held at offset ${window.startOffset} of ${this.partition.name}`;
      if (fault !== this.deadLetterFault)
        broker.machine.logger.warn(`${subject}, until its dead letters are written. ${fault}`);
      this.deadLetterFault = fault;
      this.#nextAttempt.set(backoffMs(FIRST_RETRY_MS, this.#failedAttempts++, MAX_RETRY_MS));
    }
    this.#deadLetters = undefined;
    onQuiet(this);
  }
}
