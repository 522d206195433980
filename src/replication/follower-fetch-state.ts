import type { ReplicationConfig } from '../config/replication-config.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { codeOf, messageOf } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import type { Logger } from '../platform/logger.ts';
import { backoffMs, type Clock } from '../platform/time/clock.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { FetchSpan } from '../protocol/own-messages.ts';
import type { ReplicaFetch } from '../protocol/replica-fetch.ts';
import { isFiller } from '../record/build.ts';
import type { EpochStart } from '../storage/format/epochs.ts';
import { decodeSnapshot } from '../storage/format/producer-snapshot.ts';
import { appendAsFollower, checkedFollowerBatches } from '../storage/log/append-as-follower.ts';
import type { Log } from '../storage/log/log.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { restartLog, truncateLog } from '../storage/manager/truncate.ts';
import { setAsideDir } from '../storage/recovery/set-aside.ts';
import { type Catalog, lastEpochOf } from '../storage/remote/catalog.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { ClusterLink } from './cluster-link.ts';
import { hideRecordsBefore } from './leader-state.ts';
import type { Partition } from './partition.ts';
import type { Peers } from './peers.ts';
import type { ReplicationThrottle } from './throttle.ts';

/** What all the followers on one broker share. */
export interface FollowerContext {
  readonly nodeId: number;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly config: ReplicationConfig;
  readonly link: ClusterLink;
  readonly peers: Peers;
  readonly followerThrottle: ReplicationThrottle;
  readonly tiers: RemoteLogManager | undefined;
  readonly isStarted: boolean;
}

export type FetchedPartition = ResponseBodyOf<typeof ReplicaFetch>['responses'][number]['partitions'][number];

export interface FetchPosition {
  readonly partition: number;
  readonly currentLeaderEpoch: number;
  readonly fetchOffset: number;
  readonly lastFetchedEpoch: number;
  readonly logStartOffset: number;
  readonly partitionMaxBytes: number;
  readonly cleanedOffset: number;
  readonly producersOffset: number;
}

const FIRST_BACKOFF_MS = 10;
/** A follower checks this often whether the remote store has turned out to be the right one. */
const STORE_CHECK_MS = 100;

/** These mean that the leader or the follower has not heard of the latest metadata change yet. */
const RETRIABLE: ReadonlySet<number> = new Set([
  ErrorCode.NOT_LEADER_OR_FOLLOWER,
  ErrorCode.FENCED_LEADER_EPOCH,
  ErrorCode.UNKNOWN_LEADER_EPOCH,
  ErrorCode.UNKNOWN_TOPIC_ID,
  ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
]);

export function fetchBackoffMs(failures: number, maxMs: number): number {
  return backoffMs(FIRST_BACKOFF_MS, failures, maxMs);
}

export function describeError(errorCode: number): string {
  const isDenied =
    errorCode === ErrorCode.TOPIC_AUTHORIZATION_FAILED || errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED;
  if (isDenied) return "It does not allow this broker ClusterAction. Add the brokers' principal to super.users.";
  return `It responds with ${Object.entries(ErrorCode).find(([, code]) => code === errorCode)?.[0] ?? errorCode}.`;
}

/** A partition that this broker follows, under one leader epoch. It appends what is fetched, and truncates. */
export class FollowerFetchState {
  readonly partition: Partition;
  readonly key: string;
  readonly leaderId: number;
  readonly leaderEpoch: number;
  leaderHighWatermark = 0;
  readonly #stored: StoredLog;
  readonly #context: FollowerContext;
  readonly #onResumed: () => void;
  #pausedUntilMs = 0;
  /** This is set while the follower waits for its disk or the remote store. */
  #busySinceMs: number | undefined;
  #failures = 0;
  /** This leader has accepted a fetch from the log's end. */
  #hasAgreed = false;
  /** The log ended here when the leader last told its start. */
  #askedAtOffset = -1;
  /** The leader's log start offset, as far as this replica has applied it and saved it. */
  #deletedOffset = 0;
  /** Where the log last began anew from the remote store, until the leader accepts a fetch. */
  #skippedTo: { readonly offset: number; readonly catalog: Catalog } | undefined;

  constructor(partition: Partition, stored: StoredLog, context: FollowerContext, onResumed: () => void) {
    this.partition = partition;
    this.key = `${partition.topic.id}-${partition.index}`;
    this.leaderId = partition.image.leader;
    this.leaderEpoch = partition.image.leaderEpoch;
    this.#stored = stored;
    this.#context = context;
    this.#onResumed = onResumed;
  }

  get log(): Log | undefined {
    return this.#stored.servedLog;
  }

  /**
   * A fetch tells the leader that this replica has all that lies before its offset, so the partition pauses until that
   * is stored. Gives the wait if it is likely to be short.
   */
  store(nowMs: number): Promise<void> | undefined {
    if (this.#busySinceMs !== undefined || this.#pausedUntilMs > nowMs) return undefined;
    const flusher = this.log?.flusher;
    const storing = flusher?.whenStored();
    const pause = storing && this.#pauseFor(storing);
    return pause && !flusher?.isDiskSlow ? pause : undefined;
  }

  /**
   * How long to leave the partition out of fetches. The longer that its own work takes, the less often it is polled.
   */
  pauseMs(nowMs: number): number {
    void this.store(nowMs);
    const { tiers, config } = this.#context;
    if (this.log && tiers?.mayFollow(this.log) === false) return Math.min(config.backoffMs, STORE_CHECK_MS);
    return this.#busySinceMs === undefined
      ? Math.max(0, this.#pausedUntilMs - nowMs)
      : 1 + (nowMs - this.#busySinceMs) / 4;
  }

  /** Returns `sent` itself if nothing has changed, so that the fetch session need not repeat it. */
  positionIn(log: Log, sent: FetchPosition | undefined): FetchPosition {
    // A fetch below the start does not count towards the ISR, and its rejection brings that start and the producers.
    const producersOffset = log.hasLeadersProducers ? -1 : log.localLogStartOffset || -1;
    const fetchOffset = producersOffset > 0 || this.#mustAskForStart(log) ? -1 : log.logEndOffset;
    const logStartOffset = this.#deletedOffset;
    const { cleanedOffset } = this.#stored;
    const isSame = fetchOffset >= 0 && sent?.fetchOffset === fetchOffset && sent.logStartOffset === logStartOffset;
    if (isSame && sent.cleanedOffset === cleanedOffset) return sent;
    return {
      partition: this.partition.index,
      currentLeaderEpoch: this.leaderEpoch,
      fetchOffset,
      lastFetchedEpoch: this.#lastEpochOf(log),
      logStartOffset,
      partitionMaxBytes: this.#context.config.partitionMaxBytes,
      cleanedOffset,
      producersOffset,
    };
  }

  /** The last record may be in the remote store alone, and still be one that an unclean election has lost. */
  #lastEpochOf(log: Log): number {
    const last =
      log.logEndOffset === log.localLogStartOffset ? this.#context.tiers?.of(log)?.segments.at(-1) : undefined;
    return last?.endOffset === log.logEndOffset ? lastEpochOf(last) : log.epochs.epochAt(log.logEndOffset - 1);
  }

  /** The response's records are borrowed, and are overwritten after this returns. */
  handleResponse(response: FetchedPartition, requested: FetchPosition): void {
    const { log } = this;
    const isForProducers = requested.producersOffset === log?.localLogStartOffset;
    const isForStart = requested.fetchOffset < 0 && requested.producersOffset < 0;
    if (!log || (!isForProducers && !isForStart && log.logEndOffset !== requested.fetchOffset)) return;
    try {
      if (isForStart) this.#checkTail(log, response);
      else if (isForProducers && response.localOffset >= 0) this.#adoptProducers(log, response);
      else if (response.errorCode !== ErrorCode.NONE) this.#handleError(log, response);
      else if (response.divergingEpoch.endOffset >= 0) this.#truncateToDivergence(log, response.divergingEpoch);
      else if (this.#hasMissedTombstones(log, response)) this.#truncateFully(log);
      else this.#append(log, response);
    } catch (error) {
      if (codeOf(error) === 'KLAMM_CORRUPT_BATCH') this.#reportDamage(log);
      this.#backOff(messageOf(error));
    }
  }

  /** A leader of an earlier release sends none. */
  #adoptProducers(log: Log, { producers }: FetchedPartition): void {
    log.adoptProducers(decodeSnapshot(producers ?? undefined) ?? []);
  }

  /** A leader sends what it has written without reading it, but checks what FetchSpan asks for. */
  #reportDamage({ logEndOffset: baseOffset }: Log): void {
    const { topic, index: partition } = this.partition;
    const request = { topicId: topic.id, partition, baseOffset, endOffset: Number.MAX_SAFE_INTEGER };
    this.#context.peers.call(this.leaderId, FetchSpan, 0, request).catch(() => {});
  }

  #append(log: Log, response: FetchedPartition): void {
    const { records, highWatermark, logStartOffset, cleanedOffset, purgedOffset } = response;
    const { followerThrottle, nodeId } = this.#context;
    const stored = this.#stored;
    // An empty log is about to fetch records that lack the purged tombstones. Any other log still has its own.
    const isEmpty = log.logEndOffset === log.localLogStartOffset;
    const inherits = isEmpty && purgedOffset > stored.purgedOffset;
    if (inherits) stored.purgedOffset = purgedOffset;
    // This comes before the append, which on a full disk fails until retention has freed room.
    const deletedOffset = Math.min(logStartOffset, log.logEndOffset);
    hideRecordsBefore(log, deletedOffset);
    const fetched = records ? checkedFollowerBatches(records as Buffer, log.logEndOffset, this.leaderEpoch) : [];
    // Room is freed through the internal topics, so they never wait for it.
    const budget = isInternalTopic(stored.topic) ? undefined : stored.directory.health.budget;
    const { batches = fetched, room } = budget?.admitFetched(fetched) ?? {};
    const [first] = batches;
    if (first && first.header.baseOffset < log.logEndOffset) {
      // The leader's log starts inside a batch, which only comes whole, and cannot be asked for from its base.
      const kept = { ...first, bytes: Buffer.from(first.bytes) };
      const truncating = this.#truncate(log, "the leader's batch spans its end", async () => {
        await truncateLog(this.#stored, kept.header.baseOffset);
        appendAsFollower(this.#stored.expectLog(), [kept]);
        stored.erasing?.noteFetched(kept.header);
      });
      // The truncation forgets what has been inherited, and the log would then seem to have missed tombstones.
      const inheriting = truncating.then(() => {
        if (isEmpty) stored.purgedOffset = Math.max(stored.purgedOffset, purgedOffset);
        return stored.directory.saveMarks([stored]);
      });
      void this.#pauseFor(inheriting);
      return;
    }
    if (batches.length > 0) {
      const sizeBytes = room ? sumOf(batches, ({ bytes }) => bytes.length) : (records as Buffer).length;
      if (followerThrottle.appliesTo(this.partition, nodeId)) followerThrottle.charge(sizeBytes);
      this.partition.traffic.replicationBytesIn += sizeBytes;
      for (const { header } of batches) {
        // A third replica may have the records that the leader's empty batch stands for.
        if (isFiller(header))
          log.segments.noteHole({ baseOffset: header.baseOffset, endOffset: header.lastOffset + 1 });
      }
      appendAsFollower(log, batches);
      log.ages?.copyArrivals(response.arrivals);
      if (first) stored.erasing?.noteFetched(first.header);
    }
    this.#failures = 0;
    this.#hasAgreed = true;
    this.#skippedTo = undefined;
    log.hasLeadersProducers = true;
    this.leaderHighWatermark = highWatermark;
    const hasRisen = log.maybeIncrementHighWatermark(Math.min(highWatermark, log.logEndOffset));
    log.producers.forgetEnded(log.highWatermark);
    if (hasRisen) this.partition.waiters.wake(Infinity);
    stored.hasLostHighWatermark = false;
    stored.noteCleanedEverywhere(cleanedOffset);
    // A maximum age moves the start all the time. A new leader finds it again, and DeleteRecords is in the metadata.
    if (log.ages) this.#deletedOffset = deletedOffset;
    const saving =
      inherits || deletedOffset !== this.#deletedOffset ? this.#saveOffsets(log, deletedOffset) : undefined;
    if (saving || room) void this.#pauseFor(Promise.all([saving, room]));
  }

  /** The next fetch tells the leader, which then acknowledges a DeleteRecords, so the start is saved before it. */
  async #saveOffsets(log: Log, offset: number): Promise<void> {
    await this.#context.tiers?.of(log)?.saveIfThereIsRoom();
    await this.#stored.directory.saveMarks([this.#stored]);
    this.#deletedOffset = offset;
  }

  /**
   * Tombstones and markers wait for every replica, but not for one that has been moved away, or restored from an old
   * backup. What such a replica would fetch from its end no longer deletes or aborts the records that it has.
   */
  #hasMissedTombstones(log: Log, { purgedOffset }: FetchedPartition): boolean {
    return (
      log.logEndOffset > log.localLogStartOffset && purgedOffset > Math.max(log.logEndOffset, this.#stored.purgedOffset)
    );
  }

  /**
   * A leader cannot tell whether records below its start are its own. If these are not, their producers' retries would
   * pass for duplicates here. A replica in the ISR has had to fetch whatever the leader has deleted.
   */
  #mustAskForStart(log: Log): boolean {
    const { logEndOffset, highWatermark, localLogStartOffset } = log;
    if (this.#hasAgreed || this.#askedAtOffset === logEndOffset) return false;
    if (Math.max(highWatermark, localLogStartOffset) >= logEndOffset) return false;
    return !this.partition.image.isr.includes(this.#context.nodeId) && this.#lastEpochOf(log) < this.leaderEpoch;
  }

  /** Takes the rejection of a fetch below the start. Any other end than the leader's start is checked by a fetch. */
  #checkTail(log: Log, { errorCode, localOffset }: FetchedPartition): void {
    const isOutside = errorCode === ErrorCode.OFFSET_OUT_OF_RANGE;
    if (!isOutside && errorCode !== ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE) {
      this.#backOff(RETRIABLE.has(errorCode) ? undefined : describeError(errorCode));
      return;
    }
    const mustRestart = isOutside && localOffset === log.logEndOffset && this.#mustAskForStart(log);
    if (mustRestart) this.#restartAt(log, localOffset);
    else this.#askedAtOffset = log.logEndOffset;
  }

  #restartAt(log: Log, offset: number): void {
    const restart = (): Promise<void> => this.partition.restartAfterDeletion(offset);
    void this.#pauseFor(this.#truncate(log, `its leader's log starts at offset ${offset}`, restart));
  }

  #truncateFully(log: Log): void {
    const reason = `its leader has removed tombstones or markers that it never had. Its old records are in ${setAsideDir(log.dir)}`;
    void this.#pauseFor(
      this.#truncate(log, reason, () => truncateLog(this.#stored, log.localLogStartOffset, { keepsBytes: true })),
    );
  }

  /**
   * The logs agree no further than either has records of that epoch. The next fetch shows whether they agree that far.
   */
  #truncateToDivergence(log: Log, diverging: { epoch: number; endOffset: number }): void {
    const remote = this.#context.tiers?.of(log);
    const epochs = remote?.epochs() ?? log.epochs;
    const ownOffset = epochs.endOf(diverging.epoch, log.logEndOffset)?.endOffset ?? log.logEndOffset;
    const offset = Math.min(diverging.endOffset, ownOffset);
    if (offset >= log.logEndOffset)
      throw new Error(`It says that the logs differ from offset ${offset}, which is this one's end.`);
    // A remote segment that reaches beyond the offset is abandoned whole, so its earlier records are fetched again.
    const abandoned = remote?.segments.find((each) => each.baseOffset < offset && each.endOffset > offset);
    const keptOffset = abandoned && abandoned.baseOffset < log.localLogStartOffset ? abandoned.baseOffset : offset;
    this.#truncateTo(log, keptOffset, `its leader has other records from offset ${offset}`);
  }

  /** Committed records are set aside, since after an unclean election or a mistaken node.id no other copy may exist. */
  #truncateTo(log: Log, offset: number, reason: string): void {
    const committedOffset = this.#stored.hasLostHighWatermark ? log.logEndOffset : log.highWatermark;
    const keepsBytes = Math.max(offset, log.localLogStartOffset) < committedOffset;
    void this.#pauseFor(
      this.#truncate(
        log,
        reason,
        () => truncateLog(this.#stored, offset, { keepsBytes }),
        keepsBytes && offset < log.highWatermark,
      ),
    );
  }

  #handleError(log: Log, { errorCode, localOffset: offset, highWatermark }: FetchedPartition): void {
    const isOutside = errorCode === ErrorCode.OFFSET_OUT_OF_RANGE;
    if (errorCode === ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE) {
      void this.#pauseFor(this.#skipRemotePart(log, offset, highWatermark));
    } else if (isOutside && log.logEndOffset < offset) {
      this.#restartAt(log, offset);
    } else if (isOutside && log.logEndOffset > highWatermark && highWatermark >= 0) {
      this.#truncateTo(log, highWatermark, "it ends beyond its leader's log");
    } else if (isOutside && log.epochs.latestEpoch > this.leaderEpoch && log.logEndOffset > log.localLogStartOffset) {
      // No checksum covers the epochs, and the leader cannot tell where one that it has never seen has ended.
      const { startOffset } = log.epochs.entries.find(({ epoch }) => epoch > this.leaderEpoch) as EpochStart;
      this.#truncateTo(log, Math.max(startOffset, log.localLogStartOffset), 'it names a leader epoch that never was');
    } else {
      this.#backOff(RETRIABLE.has(errorCode) ? undefined : describeError(errorCode));
    }
  }

  /** The remote store is read first, which may take long enough for the partition to change its role. */
  async #skipRemotePart(log: Log, localOffset: number, highWatermark: number): Promise<void> {
    const { tiers } = this.#context;
    if (!tiers) throw new Error('It has moved records to remote storage, which is off on this broker.');
    const { topic, index } = this.partition;
    const overtaken =
      this.#skippedTo?.offset === log.logEndOffset ? { catalog: this.#skippedTo.catalog, highWatermark } : undefined;
    const auxiliaryState = await tiers.auxiliaryStateOf(topic.id, index, localOffset, overtaken);
    if (this.partition.image.leaderEpoch !== this.leaderEpoch || this.log !== log) return;
    await this.#truncate(log, 'what lies before that is in remote storage', async () => {
      await restartLog(this.#stored, auxiliaryState);
      await tiers.replaceCatalog(this.#stored.expectLog(), auxiliaryState.catalog);
    });
    this.#skippedTo = auxiliaryState;
  }

  async #truncate(before: Log, reason: string, step: () => Promise<void>, hasLost = false): Promise<void> {
    const { name } = this.partition;
    await this.partition.replaceLog(step, { keepsFetchState: true });
    const endOffset = this.log?.logEndOffset ?? before.logEndOffset;
    // Offsets from here on are about to belong to other records.
    this.#stored.purgedOffset = Math.min(this.#stored.purgedOffset, endOffset);
    const loss = hasLost
      ? ` Offsets up to ${before.highWatermark - 1} had been committed, so what was cut is in ${setAsideDir(before.dir)}.`
      : '';
    const message = `${name} ended at offset ${before.logEndOffset} and now ends at ${endOffset}, since ${reason}.${loss}`;
    this.#context.logger[hasLost ? 'warn' : 'info'](message, { event: 'truncation', partition: name, endOffset });
  }

  #pauseFor(work: Promise<unknown>): Promise<void> {
    this.#busySinceMs = this.#context.clock.monotonicMs();
    return work
      .catch((error: unknown) => this.#backOff(messageOf(error)))
      .then(() => {
        this.#busySinceMs = undefined;
        this.#onResumed();
      });
  }

  #backOff(fault: string | undefined): void {
    const { clock, config } = this.#context;
    this.#pausedUntilMs = clock.monotonicMs() + fetchBackoffMs(this.#failures++, config.backoffMs);
    if (fault) this.log?.warn(`It cannot be fetched from broker ${this.leaderId}. ${fault}`);
  }
}
