import { codeOf, messageOf } from '../platform/errors.ts';
import { backoffMs } from '../platform/time/clock.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { FetchSpan } from '../protocol/own-messages.ts';
import type { ReplicaFetch } from '../protocol/replica-fetch.ts';
import { isFiller } from '../record/build.ts';
import { appendAsFollower, checkedFollowerBatches } from '../storage/log/append-as-follower.ts';
import type { Log } from '../storage/log/log.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { restartLog, truncateLog } from '../storage/manager/truncate.ts';
import { setAsideDir } from '../storage/recovery/set-aside.ts';
import { lastEpochOf } from '../storage/remote/manifest.ts';
import { hideRecordsBefore } from './deleted-records.ts';
import type { Partition } from './partition.ts';
import type { Replication } from './replication.ts';

export type FetchedPartition = ResponseBodyOf<typeof ReplicaFetch>['responses'][number]['partitions'][number];

export interface Position {
  readonly partition: number;
  readonly currentLeaderEpoch: number;
  readonly fetchOffset: number;
  readonly lastFetchedEpoch: number;
  readonly logStartOffset: number;
  readonly partitionMaxBytes: number;
  readonly cleanedOffset: number;
}

const FIRST_PAUSE_MS = 10;
/** How often it looks whether the remote store has turned out to be the right one. */
const STORE_CHECK_MS = 100;

/** One of the two brokers has not heard of the latest change yet. */
const RETRIABLE: ReadonlySet<number> = new Set([
  ErrorCode.NOT_LEADER_OR_FOLLOWER,
  ErrorCode.FENCED_LEADER_EPOCH,
  ErrorCode.UNKNOWN_LEADER_EPOCH,
  ErrorCode.UNKNOWN_TOPIC_ID,
  ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
]);

export function pauseAfter(failures: number, maxMs: number): number {
  return backoffMs(FIRST_PAUSE_MS, failures, maxMs);
}

export function describeRejection(errorCode: number): string {
  const isDenied =
    errorCode === ErrorCode.TOPIC_AUTHORIZATION_FAILED || errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED;
  if (isDenied) return "It does not allow this broker ClusterAction. Add the brokers' principal to super.users.";
  return `It answers ${Object.entries(ErrorCode).find(([, code]) => code === errorCode)?.[0] ?? errorCode}.`;
}

/** A partition that this broker follows, under one leader epoch. */
export class FollowerFetchState {
  readonly partition: Partition;
  readonly key: string;
  readonly leaderId: number;
  readonly leaderEpoch: number;
  /** The leader's high watermark, as last heard. */
  leaderOffset = 0;
  readonly #stored: StoredLog;
  readonly #replication: Replication;
  readonly #onResumed: () => void;
  #pausedUntilMs = 0;
  /** While it waits for its disk or the store. */
  #busySinceMs: number | undefined;
  #failures = 0;
  /** The leader's start, as far as this log has followed it and no kill can undo that. */
  #deletedOffset = 0;

  constructor(partition: Partition, stored: StoredLog, replication: Replication, onResumed: () => void) {
    this.partition = partition;
    this.key = `${partition.topic.id}-${partition.index}`;
    this.leaderId = partition.image.leader;
    this.leaderEpoch = partition.image.leaderEpoch;
    this.#stored = stored;
    this.#replication = replication;
    this.#onResumed = onResumed;
  }

  get log(): Log | undefined {
    return this.#stored.servedLog;
  }

  /** 0 if it can be fetched now. Otherwise when to look again, which for work of unknown length is later and later. */
  pauseMs(nowMs: number): number {
    const { tiers, config } = this.#replication;
    if (this.log && tiers?.mayFollow(this.log) === false) return Math.min(config.backoffMs, STORE_CHECK_MS);
    return this.#busySinceMs === undefined
      ? Math.max(0, this.#pausedUntilMs - nowMs)
      : 1 + (nowMs - this.#busySinceMs) / 4;
  }

  /** `sent` itself, if that still holds. */
  positionIn(log: Log, sent: Position | undefined): Position {
    const fetchOffset = log.logEndOffset;
    const logStartOffset = this.#deletedOffset;
    const cleanedOffset = this.#stored.cleanerState.firstDirtyOffset ?? -1;
    const isSame = sent?.fetchOffset === fetchOffset && sent.logStartOffset === logStartOffset;
    if (isSame && sent.cleanedOffset === cleanedOffset) return sent;
    return {
      partition: this.partition.index,
      currentLeaderEpoch: this.leaderEpoch,
      fetchOffset,
      lastFetchedEpoch: this.#lastEpochOf(log),
      logStartOffset,
      partitionMaxBytes: this.#replication.config.partitionMaxBytes,
      cleanedOffset,
    };
  }

  /** The last record may be in the store alone, and still be one that an unclean election has lost. */
  #lastEpochOf(log: Log): number {
    const last =
      log.logEndOffset === log.localLogStartOffset ? this.#replication.tiers?.of(log)?.segments.at(-1) : undefined;
    return last?.endOffset === log.logEndOffset ? lastEpochOf(last) : log.epochs.epochAt(log.logEndOffset - 1);
  }

  /** The response's records are borrowed. */
  take(response: FetchedPartition, asked: Position): void {
    const { log } = this;
    if (log?.logEndOffset !== asked.fetchOffset) return;
    try {
      if (response.errorCode !== ErrorCode.NONE) this.#takeRejection(log, response);
      else if (response.divergingEpoch.endOffset >= 0) this.#converge(log, response.divergingEpoch);
      else if (this.#hasMissedTombstones(log, response)) this.#beginAnew(log);
      else this.#append(log, response);
    } catch (error) {
      if (codeOf(error) === 'KLAMM_CORRUPT_BATCH') this.#reportDamage(log);
      this.#pause(messageOf(error));
    }
  }

  /** A leader sends what it has written without reading it, but checks what FetchSpan asks for. */
  #reportDamage({ logEndOffset: baseOffset }: Log): void {
    const { topic, index: partition } = this.partition;
    const request = { topicId: topic.id, partition, baseOffset, endOffset: Number.MAX_SAFE_INTEGER };
    this.#replication.peers.call(this.leaderId, FetchSpan, 0, request).catch(() => {});
  }

  #append(log: Log, { records, highWatermark, logStartOffset, cleanedOffset, purgedOffset }: FetchedPartition): void {
    const { followerThrottle, nodeId } = this.#replication;
    const stored = this.#stored;
    // An empty log is about to copy records from which those are gone. Any other has them, until it is cleaned itself.
    const inherits = log.logEndOffset === log.localLogStartOffset && purgedOffset > stored.purgedOffset;
    if (inherits) stored.purgedOffset = purgedOffset;
    // This comes before the append, which on a full disk fails until retention has freed room.
    const deletedOffset = Math.min(logStartOffset, log.logEndOffset);
    hideRecordsBefore(log, deletedOffset);
    const batches = records ? checkedFollowerBatches(records as Buffer, log.logEndOffset, this.leaderEpoch) : [];
    const [first] = batches;
    if (first && first.header.baseOffset < log.logEndOffset) {
      // The leader's log starts inside a batch, which only comes whole, and cannot be asked for from its base.
      const kept = { ...first, bytes: Buffer.from(first.bytes) };
      const cutting = this.#cut(log, "the leader's batch spans its end", async () => {
        await truncateLog(this.#stored, kept.header.baseOffset);
        appendAsFollower(this.#stored.expectLog(), [kept]);
      });
      this.#await(cutting);
      return;
    }
    if (batches.length > 0) {
      const sizeBytes = (records as Buffer).length;
      if (followerThrottle.appliesTo(this.partition, nodeId)) followerThrottle.charge(sizeBytes);
      this.partition.traffic.replicationBytesIn += sizeBytes;
      for (const { header } of batches) {
        // A third replica may have the records that the leader's empty batch stands for.
        if (isFiller(header))
          log.segments.noteHole({ baseOffset: header.baseOffset, endOffset: header.lastOffset + 1 });
      }
      appendAsFollower(log, batches);
    }
    this.#failures = 0;
    this.leaderOffset = highWatermark;
    log.maybeIncrementHighWatermark(Math.min(highWatermark, log.logEndOffset));
    log.producers.forgetEnded(log.highWatermark);
    stored.hasLostHighWatermark = false;
    stored.noteCleanedEverywhere(cleanedOffset);
    const flushing = batches.length > 0 && log.flusher.isDue ? log.flusher.flushAll() : undefined;
    if (inherits || deletedOffset !== this.#deletedOffset) {
      this.#await(Promise.all([this.#saveOffsets(log, deletedOffset), flushing]).then(() => {}));
    } else if (flushing) this.#await(flushing);
  }

  /** The next fetch tells the leader, which then acknowledges a DeleteRecords, so the start is saved before it. */
  async #saveOffsets(log: Log, offset: number): Promise<void> {
    await this.#replication.tiers?.of(log)?.saveIfThereIsRoom();
    await this.#stored.directory.saveMarks([this.#stored]);
    this.#deletedOffset = offset;
  }

  /**
   * Tombstones and markers wait for every replica, but not for one that has been moved away, or put back from an old
   * copy. What it would fetch from its end no longer deletes or aborts what it has.
   */
  #hasMissedTombstones(log: Log, { purgedOffset }: FetchedPartition): boolean {
    return (
      log.logEndOffset > log.localLogStartOffset && purgedOffset > Math.max(log.logEndOffset, this.#stored.purgedOffset)
    );
  }

  #beginAnew(log: Log): void {
    const reason = `its leader has removed tombstones or markers that it never had. Its old records are in ${setAsideDir(log.dir)}`;
    this.#await(this.#cut(log, reason, () => truncateLog(this.#stored, log.localLogStartOffset, { keepsBytes: true })));
  }

  /** The logs agree no further than either has records of that epoch. The next fetch shows whether they do there. */
  #converge(log: Log, leaders: { epoch: number; endOffset: number }): void {
    const epochs = this.#replication.tiers?.of(log)?.epochs() ?? log.epochs;
    const ownOffset = epochs.endOf(leaders.epoch, log.logEndOffset)?.endOffset ?? log.logEndOffset;
    const offset = Math.min(leaders.endOffset, ownOffset);
    if (offset >= log.logEndOffset)
      throw new Error(`It says that the logs differ from offset ${offset}, which is this one's end.`);
    this.#giveUpFrom(log, offset, `its leader has other records from offset ${offset}`);
  }

  /**
   * Committed records that the leader lacks may be their last copy: after an unclean election, or a mistaken node.id.
   */
  #giveUpFrom(log: Log, offset: number, reason: string): void {
    const committedOffset = this.#stored.hasLostHighWatermark ? log.logEndOffset : log.highWatermark;
    const keepsBytes = Math.max(offset, log.localLogStartOffset) < committedOffset;
    this.#await(
      this.#cut(
        log,
        reason,
        () => truncateLog(this.#stored, offset, { keepsBytes }),
        keepsBytes && offset < log.highWatermark,
      ),
    );
  }

  #takeRejection(log: Log, { errorCode, localOffset: offset, highWatermark }: FetchedPartition): void {
    const stored = this.#stored;
    const isOutside = errorCode === ErrorCode.OFFSET_OUT_OF_RANGE;
    if (errorCode === ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE) {
      this.#await(this.#skipRemotePart(log, offset));
    } else if (isOutside && log.logEndOffset < offset) {
      this.#await(this.#cut(log, `its leader's log starts at offset ${offset}`, () => restartLog(stored, { offset })));
    } else if (isOutside && log.logEndOffset > highWatermark && highWatermark >= 0) {
      this.#giveUpFrom(log, highWatermark, "it ends beyond its leader's log");
    } else {
      this.#pause(RETRIABLE.has(errorCode) ? undefined : describeRejection(errorCode));
    }
  }

  /** The store is asked first, which may take long, and meanwhile the partition may change its role. */
  async #skipRemotePart(log: Log, localOffset: number): Promise<void> {
    const { tiers } = this.#replication;
    if (!tiers) throw new Error('It has moved records to remote storage, which is off on this broker.');
    const auxiliaryState = await tiers.auxiliaryStateOf(this.partition.topic.id, this.partition.index, localOffset);
    if (this.partition.image.leaderEpoch !== this.leaderEpoch || this.log !== log) return;
    await this.#cut(log, 'what lies before that is in remote storage', async () => {
      await restartLog(this.#stored, auxiliaryState);
      await tiers.replaceCatalog(this.#stored.expectLog(), auxiliaryState.catalog);
    });
  }

  async #cut(before: Log, reason: string, cut: () => Promise<void>, hasLost = false): Promise<void> {
    const { name } = this.partition;
    await this.partition.withoutRole(() => cut().finally(() => this.#replication.tiers?.refresh()));
    const endOffset = this.log?.logEndOffset ?? before.logEndOffset;
    // Offsets from here on are about to belong to other records.
    this.#stored.purgedOffset = Math.min(this.#stored.purgedOffset, endOffset);
    const loss = hasLost
      ? ` Offsets up to ${before.highWatermark - 1} had been committed, so what was cut is in ${setAsideDir(before.dir)}.`
      : '';
    const message = `${name} ended at offset ${before.logEndOffset} and now ends at ${endOffset}, since ${reason}.${loss}`;
    this.#replication.logger[hasLost ? 'warn' : 'info'](message, { event: 'truncation', partition: name, endOffset });
  }

  #await(work: Promise<void>): void {
    this.#busySinceMs = this.#replication.clock.monotonicMs();
    void work
      .catch((error: unknown) => this.#pause(messageOf(error)))
      .then(() => {
        this.#busySinceMs = undefined;
        this.#onResumed();
      });
  }

  #pause(fault: string | undefined): void {
    const { clock, config } = this.#replication;
    this.#pausedUntilMs = clock.monotonicMs() + pauseAfter(this.#failures++, config.backoffMs);
    if (fault) this.log?.warn(`It cannot be copied from broker ${this.leaderId}. ${fault}`);
  }
}
