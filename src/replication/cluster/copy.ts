import { appendCopies, checkedCopies } from '../../log/append-copies.ts';
import type { Log } from '../../log/log.ts';
import { setAsideFolder } from '../../log/recovery/set-aside.ts';
import { codeOf, messageOf } from '../../platform/errors.ts';
import type { AnswerOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { FetchSpan } from '../../protocol/own-messages.ts';
import type { ReplicaFetch } from '../../protocol/replica-fetch.ts';
import { isFiller } from '../../record/build.ts';
import { restartLog, truncateLog } from '../../storage/cut.ts';
import type { StoredLog } from '../../storage/stored-log.ts';
import { lastEpochOf } from '../../tiering/progress.ts';
import type { Partition } from '../partition.ts';
import { hideRecordsBefore } from './deleted-records.ts';
import type { Replication } from './replication.ts';

export type CopyAnswer = AnswerOf<typeof ReplicaFetch>['responses'][number]['partitions'][number];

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
const PASSING: ReadonlySet<number> = new Set([
  ErrorCode.NOT_LEADER_OR_FOLLOWER,
  ErrorCode.FENCED_LEADER_EPOCH,
  ErrorCode.UNKNOWN_LEADER_EPOCH,
  ErrorCode.UNKNOWN_TOPIC_ID,
  ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
]);

export function pauseAfter(failures: number, maxMs: number): number {
  return Math.min(maxMs, FIRST_PAUSE_MS * 2 ** Math.min(failures, 20));
}

export function describeRefusal(errorCode: number): string {
  const isDenied =
    errorCode === ErrorCode.TOPIC_AUTHORIZATION_FAILED || errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED;
  if (isDenied) return "It does not allow this broker ClusterAction. Add the brokers' principal to super.users.";
  return `It answers ${Object.entries(ErrorCode).find(([, code]) => code === errorCode)?.[0] ?? errorCode}.`;
}

/** A partition that this broker follows, under one leader epoch. */
export class Copy {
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
    const fetchOffset = log.endOffset;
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
    const last = log.endOffset === log.startOffset ? this.#replication.tiers?.of(log)?.segments.at(-1) : undefined;
    return last?.endOffset === log.endOffset ? lastEpochOf(last) : log.epochs.epochAt(log.endOffset - 1);
  }

  /** The answer's records are borrowed. */
  take(answer: CopyAnswer, asked: Position): void {
    const { log } = this;
    if (log?.endOffset !== asked.fetchOffset) return;
    try {
      if (answer.errorCode !== ErrorCode.NONE) this.#takeRefusal(log, answer);
      else if (answer.divergingEpoch.endOffset >= 0) this.#converge(log, answer.divergingEpoch);
      else if (this.#hasMissedTombstones(log, answer)) this.#beginAnew(log);
      else this.#append(log, answer);
    } catch (error) {
      if (codeOf(error) === 'KLAMM_CORRUPT_BATCH') this.#reportDamage(log);
      this.#pause(messageOf(error));
    }
  }

  /** A leader sends what it has written without reading it, but checks what FetchSpan asks for. */
  #reportDamage({ endOffset: baseOffset }: Log): void {
    const { topic, index: partition } = this.partition;
    const request = { topicId: topic.id, partition, baseOffset, endOffset: Number.MAX_SAFE_INTEGER };
    this.#replication.peers.call(this.leaderId, FetchSpan, 0, request).catch(() => {});
  }

  #append(log: Log, { records, highWatermark, logStartOffset, cleanedOffset, purgedOffset }: CopyAnswer): void {
    const { followerThrottle, nodeId } = this.#replication;
    const stored = this.#stored;
    // An empty log is about to copy records from which those are gone. Any other has them, until it is cleaned itself.
    const inherits = log.endOffset === log.startOffset && purgedOffset > stored.purgedOffset;
    if (inherits) stored.purgedOffset = purgedOffset;
    // This comes before the append, which on a full disk fails until retention has freed room.
    const deletedOffset = Math.min(logStartOffset, log.endOffset);
    hideRecordsBefore(log, deletedOffset);
    const batches = records ? checkedCopies(records as Buffer, log.endOffset, this.leaderEpoch) : [];
    const [first] = batches;
    if (first && first.header.baseOffset < log.endOffset) {
      // The leader's log starts inside a batch, which only comes whole, and cannot be asked for from its base.
      const kept = { ...first, bytes: Buffer.from(first.bytes) };
      const cutting = this.#cut(log, "the leader's batch spans its end", async () => {
        await truncateLog(this.#stored, kept.header.baseOffset);
        appendCopies(this.#stored.expectLog(), [kept]);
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
      appendCopies(log, batches);
    }
    this.#failures = 0;
    this.leaderOffset = highWatermark;
    log.highWatermark = Math.max(log.highWatermark, Math.min(highWatermark, log.endOffset));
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
    await this.#stored.directory.saveMarks();
    this.#deletedOffset = offset;
  }

  /**
   * Tombstones and markers wait for every replica, but not for one that has been moved away, or put back from an old
   * copy. What it would fetch from its end no longer deletes or aborts what it has.
   */
  #hasMissedTombstones(log: Log, { purgedOffset }: CopyAnswer): boolean {
    return log.endOffset > log.startOffset && purgedOffset > Math.max(log.endOffset, this.#stored.purgedOffset);
  }

  #beginAnew(log: Log): void {
    const reason = `its leader has removed tombstones or markers that it never had. Its old records are in ${setAsideFolder(log.folder)}`;
    this.#await(this.#cut(log, reason, () => truncateLog(this.#stored, log.startOffset, { keepsBytes: true })));
  }

  /** The logs agree no further than either has records of that epoch. The next fetch shows whether they do there. */
  #converge(log: Log, leaders: { epoch: number; endOffset: number }): void {
    const epochs = this.#replication.tiers?.of(log)?.epochs() ?? log.epochs;
    const ownOffset = epochs.endOf(leaders.epoch, log.endOffset)?.endOffset ?? log.endOffset;
    const offset = Math.min(leaders.endOffset, ownOffset);
    if (offset >= log.endOffset)
      throw new Error(`It says that the logs differ from offset ${offset}, which is this one's end.`);
    this.#giveUpFrom(log, offset, `its leader has other records from offset ${offset}`);
  }

  /** Committed records that the leader lacks may be their last copy: after an unclean election, or a mistaken node.id. */
  #giveUpFrom(log: Log, offset: number, reason: string): void {
    const committedOffset = this.#stored.hasLostHighWatermark ? log.endOffset : log.highWatermark;
    const keepsBytes = Math.max(offset, log.startOffset) < committedOffset;
    this.#await(
      this.#cut(
        log,
        reason,
        () => truncateLog(this.#stored, offset, { keepsBytes }),
        keepsBytes && offset < log.highWatermark,
      ),
    );
  }

  #takeRefusal(log: Log, { errorCode, localOffset: offset, highWatermark }: CopyAnswer): void {
    const stored = this.#stored;
    const isOutside = errorCode === ErrorCode.OFFSET_OUT_OF_RANGE;
    if (errorCode === ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE) {
      this.#await(this.#skipRemotePart(log, offset));
    } else if (isOutside && log.endOffset < offset) {
      this.#await(this.#cut(log, `its leader's log starts at offset ${offset}`, () => restartLog(stored, { offset })));
    } else if (isOutside && log.endOffset > highWatermark && highWatermark >= 0) {
      this.#giveUpFrom(log, highWatermark, "it ends beyond its leader's log");
    } else {
      this.#pause(PASSING.has(errorCode) ? undefined : describeRefusal(errorCode));
    }
  }

  /** The store is asked first, which may take long, and meanwhile the partition may change its role. */
  async #skipRemotePart(log: Log, localOffset: number): Promise<void> {
    const { tiers } = this.#replication;
    if (!tiers) throw new Error('It has moved records to remote storage, which is off on this broker.');
    const heritage = await tiers.heritageOf(this.partition.topic.id, this.partition.index, localOffset);
    if (this.partition.image.leaderEpoch !== this.leaderEpoch || this.log !== log) return;
    await this.#cut(log, 'what lies before that is in remote storage', async () => {
      await restartLog(this.#stored, heritage);
      await tiers.replaceCatalog(this.#stored.expectLog(), heritage.catalog);
    });
  }

  async #cut(before: Log, reason: string, cut: () => Promise<void>, hasLost = false): Promise<void> {
    const { name } = this.partition;
    await this.partition.withoutRole(() => cut().finally(() => this.#replication.tiers?.refresh()));
    const endOffset = this.log?.endOffset ?? before.endOffset;
    // Offsets from here on are about to belong to other records.
    this.#stored.purgedOffset = Math.min(this.#stored.purgedOffset, endOffset);
    const loss = hasLost
      ? ` Offsets up to ${before.highWatermark - 1} had been committed, so what was cut is in ${setAsideFolder(before.folder)}.`
      : '';
    const message = `${name} ended at offset ${before.endOffset} and now ends at ${endOffset}, since ${reason}.${loss}`;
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
