// Only a leader moves a log's start. So a broker that is over its budget through the replicas that it follows has their
// leaders trim, and tells them if nothing may go.

import { isInternalTopic } from '../metadata/topic-names.ts';
import { whenReady } from '../platform/disk/not-ready.ts';
import { messageOf } from '../platform/errors.ts';
import { groupBy } from '../platform/lists.ts';
import { type Clock, withTimeout } from '../platform/time/clock.ts';
import type { Uuid } from '../platform/uuid.ts';
import type { RequestOf, ResponseBodyOf } from '../protocol/api.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import { TrimLogs } from '../protocol/own-messages.ts';
import { expectFreshGroups } from '../storage/log/groups.ts';
import type { Log } from '../storage/log/log.ts';
import { type BudgetedLog, knownHoldOf, trimLimitOf } from '../storage/policy/budget.ts';
import { describeError } from './follower-fetch-state.ts';
import { hideRecordsBefore } from './leader-state.ts';
import type { Partition } from './partition.ts';
import type { Peers } from './peers.ts';
import type { ReplicaManager } from './replica-manager.ts';

/** A round goes on without a leader that has not responded in this time. */
const RESPONSE_WAIT_MS = 500;
/** A leader that has failed a request is left alone for this long. */
const RETRY_MS = 1000;
/** A follower that is still full says so again well within this time. */
const SHORTAGE_LIFETIME_MS = 5000;

type Request = RequestOf<typeof TrimLogs>;
type Result = ResponseBodyOf<typeof TrimLogs>['partitions'][number];

export interface Trim {
  readonly partition: Partition;
  readonly log: Log;
  readonly startOffset: number;
  readonly uploadOffset: number;
}

/** May throw NotReady. */
export function budgetedLogOf({ topic, isLeader }: Partition, log: Log): BudgetedLog {
  if (isLeader) expectFreshGroups(log);
  return { topic: topic.name, isInternal: isInternalTopic(topic.name), summary: log.summarise(), config: log.config };
}

/** Does a leader's part, whether its own directory needs the room or a follower's. The caller deletes the segments. */
export function trimAsLeader({ partition, log, startOffset, uploadOffset }: Trim, cause: string | undefined): void {
  if (log.config.tiering?.copies && uploadOffset > log.segments.active.baseOffset) log.roll('budget');
  if (startOffset <= log.logStartOffset) return;
  log.maybeIncrementLogStartOffset(startOffset);
  partition.leaderState?.waiters.wake(Infinity);
  const fields = { event: 'deletion', folder: log.dir, reason: 'over-budget', startOffset };
  if (cause) log.context.logger.info(`${log.dir}: deleted the records below ${startOffset}, since ${cause}.`, fields);
}

/** The follower's side, for one log directory. */
export class TrimRequester {
  /** Where each leader has said that waiting groups hold a log. */
  readonly heldFromOffsets = new WeakMap<Log, number>();
  /** Why each of these leaders has not been heard. */
  readonly failures = new Map<number, { cause: string; retryAtMs: number }>();
  readonly #peers: Peers;
  readonly #clock: Clock;
  readonly #sender: { brokerId: number; directoryId: Uuid };
  readonly #inFlight = new Set<number>();
  /** These leaders may be rejecting records for this directory's sake. */
  readonly #told = new Set<number>();

  constructor(peers: Peers, clock: Clock, sender: { brokerId: number; directoryId: Uuid }) {
    this.#peers = peers;
    this.#clock = clock;
    this.#sender = sender;
  }

  /** Whether the broker has failed its latest request, or has yet to respond to it. */
  isAway(id: number): boolean {
    return id < 0 || id === this.#sender.brokerId || this.failures.has(id) || this.#inFlight.has(id);
  }

  /** Lets the leaders accept records again. */
  endShortage(): Promise<void> {
    return this.send([], 0, undefined);
  }

  /** Sends each leader its part, and adopts the starts that come back. With a shortage, `trims` names every log. */
  async send(trims: readonly Trim[], maxBytes: number, shortage: string | undefined): Promise<void> {
    const byLeader = groupBy(trims, ({ partition }) => partition.image.leader);
    const calls = [...new Set([...byLeader.keys(), ...this.#told])].flatMap((id) => {
      const isResting = (this.failures.get(id)?.retryAtMs ?? 0) > this.#clock.monotonicMs();
      const isSkipped = id < 0 || id === this.#sender.brokerId || isResting || this.#inFlight.has(id);
      return isSkipped ? [] : this.#call(id, byLeader.get(id) ?? [], { maxBytes, shortage: shortage ?? null });
    });
    if (calls.length > 0) await withTimeout(this.#clock, RESPONSE_WAIT_MS, Promise.all(calls), () => {});
  }

  async #call(id: number, trims: readonly Trim[], state: Pick<Request, 'maxBytes' | 'shortage'>): Promise<void> {
    const partitions = trims.map(({ partition: { topic, index, image }, startOffset, uploadOffset }) => {
      return { topicId: topic.id, partition: index, currentLeaderEpoch: image.leaderEpoch, startOffset, uploadOffset };
    });
    this.#inFlight.add(id);
    if (state.shortage === null || trims.length === 0) this.#told.delete(id);
    else this.#told.add(id);
    try {
      const response = await this.#peers.call(id, TrimLogs, 0, { ...this.#sender, ...state, partitions });
      if (response.errorCode !== ErrorCode.NONE) throw new Error(describeError(response.errorCode));
      this.failures.delete(id);
      for (const [index, { partition, log }] of trims.entries()) {
        const result = response.partitions[index];
        const isCurrent = log.isUsable && partition.image.leaderEpoch === partitions[index]?.currentLeaderEpoch;
        if (result?.errorCode !== ErrorCode.NONE || !isCurrent) continue;
        this.heldFromOffsets.set(log, result.heldFromOffset < 0 ? Infinity : result.heldFromOffset);
        // Beyond its high watermark, this log may differ from the leader's.
        if (!log.remote) hideRecordsBefore(log, Math.min(result.logStartOffset, log.highWatermark));
      }
    } catch (error) {
      this.failures.set(id, { cause: messageOf(error), retryAtMs: this.#clock.monotonicMs() + RETRY_MS });
    } finally {
      this.#inFlight.delete(id);
    }
  }
}

/** The leader's side. */
export class TrimResponder {
  readonly #replicas: ReplicaManager;
  readonly #clock: Clock;
  readonly #hurryUploads: (log: Log) => void;
  /** There is one for each log directory of another broker that is full. */
  readonly #shortages = new Map<string, { partitions: Set<Partition>; message: string; untilMs: number }>();

  constructor(replicas: ReplicaManager, clock: Clock, hurryUploads: (log: Log) => void) {
    this.#replicas = replicas;
    this.#clock = clock;
    this.#hurryUploads = hurryUploads;
  }

  /** Throws an ApiError if a follower of the partition could not store any more of it. */
  expectRoomOnFollowers(partition: Partition): void {
    for (const [key, { partitions, message, untilMs }] of this.#shortages) {
      if (this.#clock.monotonicMs() > untilMs) this.#shortages.delete(key);
      else if (partitions.has(partition)) throw new ApiError(ErrorCode.KAFKA_STORAGE_ERROR, message);
    }
  }

  respond({ brokerId, directoryId, shortage, partitions }: Request): Promise<Result[]> {
    const found = partitions.map(({ topicId, partition: index }) => {
      const partition = this.#replicas.byId.get(topicId)?.partitions[index];
      return partition?.leaderState?.isr.follower(brokerId) && partition;
    });
    const [key, followed] = [`${brokerId} ${directoryId}`, found.filter((each) => each !== undefined)];
    if (shortage === null || followed.length === 0) this.#shortages.delete(key);
    else {
      const message = `Broker ${brokerId} has no room for its replica. ${shortage}`;
      const untilMs = this.#clock.monotonicMs() + SHORTAGE_LIFETIME_MS;
      this.#shortages.set(key, { partitions: new Set(followed), message, untilMs });
    }
    const failed = (errorCode: number): Result => ({ errorCode, logStartOffset: -1, heldFromOffset: -1 });
    return Promise.all(
      partitions.map((wanted, index) => {
        const partition = found[index];
        if (!partition) return failed(ErrorCode.NOT_LEADER_OR_FOLLOWER);
        return this.#trim(partition, wanted, brokerId).catch((error) => failed(partition.errorCodeFor(error)));
      }),
    );
  }

  async #trim(partition: Partition, wanted: Request['partitions'][number], brokerId: number): Promise<Result> {
    const { log, hasMoved, heldFromOffset } = await whenReady(() => {
      const log = partition.logFor(wanted.currentLeaderEpoch);
      partition.expectKnownEnd();
      const needsLook = wanted.startOffset > log.logStartOffset || log.config.retentionGroups;
      const budgeted = needsLook ? budgetedLogOf(partition, log) : undefined;
      // The follower's plan is only a wish. What may go is decided here.
      const startOffset = budgeted ? Math.min(wanted.startOffset, trimLimitOf(budgeted)) : 0;
      const hasMoved = startOffset > log.logStartOffset;
      const cause = `broker ${brokerId} needs the room for klamm.log.dir.max.bytes`;
      trimAsLeader({ partition, log, startOffset, uploadOffset: wanted.uploadOffset }, cause);
      return { log, hasMoved, heldFromOffset: budgeted ? knownHoldOf(budgeted) : Infinity };
    });
    if (wanted.uploadOffset > 0) this.#hurryUploads(log);
    const { stored } = partition;
    const logStartOffset = log.deletedOffset;
    if (hasMoved) await stored?.directory.saveMarks([stored]);
    return {
      errorCode: ErrorCode.NONE,
      logStartOffset,
      heldFromOffset: heldFromOffset < Infinity ? heldFromOffset : -1,
    };
  }
}
