import { type Cluster, Rejection, type TopicMetadata } from '../client/cluster.ts';
import { offsetsAt, Position } from '../client/leaders.ts';
import { haltMarkOf, MIRROR_SOURCE_ID } from '../config/mirror-marks.ts';
import { mirrorOf } from '../metadata/mirrors.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { bytesOfSlice } from '../platform/disk/file-slice.ts';
import { NotReady, whenReady } from '../platform/disk/not-ready.ts';
import { messageOf } from '../platform/errors.ts';
import { maxOf, sumOf } from '../platform/lists.ts';
import { backoffMs } from '../platform/time/clock.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { Fetch } from '../protocol/messages/fetch.ts';
import { At, Attribute, type Batch, HEADER_BYTES, MAGIC, readHeader } from '../record/header.ts';
import type { Partition } from '../replication/partition.ts';
import { checkedFollowerBatches } from '../storage/log/append-as-follower.ts';
import type { Log } from '../storage/log/log.ts';
import { readLog } from '../storage/log/read.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { MirrorParts, PartitionStatus } from './parts.ts';

const FIRST_BACKOFF_MS = 50;
const MAX_BACKOFF_MS = 2000;
/** Fetching pauses while this much of a partition waits for its sync and its replicas. */
const MAX_UNCOMMITTED_BYTES = 32 << 20;
/** The high watermark of a new leader of Kafka 2.1 can be too low for a moment. */
const SHORTFALL_GRACE_MS = 5000;
/** A fault is logged once it has lasted for this many attempts, which an election does not. */
const QUIET_FAILURES = 6;

type Fetched = ResponseBodyOf<typeof Fetch>['responses'][number]['partitions'][number];

/**
 * Gives a log's last batch, with the bytes of its header alone. May throw NotReady. An idle tiered log has it only in
 * the store, and this then throws until it has been downloaded, so that a slow store holds up no other partition.
 */
function lastBatchOf(log: Log, tiers: RemoteLogManager | undefined): Batch | undefined {
  const { logEndOffset: endOffset } = log;
  const range = { offset: endOffset - 1, endOffset, maxBytes: 0, mayExceed: true };
  const batchOf = (head: Uint8Array): Batch => {
    const bytes = Buffer.from(head.subarray(0, HEADER_BYTES));
    return { bytes, header: readHeader(bytes, 0) };
  };
  if (endOffset > log.localLogStartOffset) {
    const read = readLog(log, range);
    return read && batchOf(bytesOfSlice({ ...read, sizeBytes: HEADER_BYTES }));
  }
  const remote = endOffset > log.logStartOffset ? tiers?.of(log) : undefined;
  const read = remote && tiers?.reader.read(remote, range);
  if (read === undefined || read === 'local') return undefined;
  if (typeof read === 'string') throw new Error('It waits for its last batch from the remote store, to compare it.');
  return batchOf(read.records);
}

/** Compaction or an erasure may have rewritten either batch, which leaves its offsets and its producer as they were. */
function isSameBatch(ours: Batch, theirs: Batch): boolean {
  const fields = ['baseOffset', 'lastOffset', 'producerId', 'producerEpoch', 'baseSequence'] as const;
  if (fields.some((field) => ours.header[field] !== theirs.header[field])) return false;
  const isRewritten = ({ header }: Batch): boolean =>
    header.recordCount <= header.lastOffset - header.baseOffset || (header.attributes & Attribute.deleteHorizon) !== 0;
  return (
    isRewritten(ours) || isRewritten(theirs) || ours.bytes.readInt32BE(At.crc) === theirs.bytes.readInt32BE(At.crc)
  );
}

/**
 * A mirrored partition that this broker leads, which follows the source's leader. After any break, its last batch is
 * fetched again and compared, since the source may have lost records meanwhile and given their offsets to others.
 */
export class MirrorFollower {
  readonly partition: Partition;
  readonly topic: string;
  /** The source's leader. Without one, the follower waits for new metadata at `retryAtMs`. */
  leader: { readonly id: number; readonly epoch: number } | undefined;
  retryAtMs = 0;
  /** This is set while the follower waits for its own log, or for another response of the source. */
  busySinceMs: number | undefined;
  /** When it last got records, or began. */
  servedAtMs = 0;
  /** When the source last responded, or the follower began. */
  heardAtMs: number;
  sourceEndOffset = -1;
  readonly #name: string;
  readonly #parts: MirrorParts;
  readonly #onBreak: () => void;
  #uncompared: Batch | undefined;
  #sourceStartOffset = Infinity;
  /** The source's log starts here, if that is beyond this one's end. */
  #skipOffset = 0;
  #allowsGaps = false;
  #uncommittedBytes = 0;
  #shortSinceMs: number | undefined;
  #failures = 0;
  #fault: string | undefined;
  #halt: string | undefined;

  constructor(name: string, partition: Partition, parts: MirrorParts, onBreak: () => void) {
    this.partition = partition;
    this.topic = partition.topic.name;
    this.heardAtMs = parts.machine.clock.monotonicMs();
    this.#name = name;
    this.#parts = parts;
    this.#onBreak = onBreak;
    this.#halt = this.#markOf(haltMarkOf(partition.index));
  }

  get isHalted(): boolean {
    return this.#halt !== undefined;
  }

  get fetchOffset(): number {
    return this.#uncompared?.header.lastOffset ?? Math.max(this.#skipOffset, this.#log?.logEndOffset ?? 0);
  }

  get #log(): Log | undefined {
    return this.partition.isLeader ? this.partition.stored?.servedLog : undefined;
  }

  #markOf(name: string): string | undefined {
    return this.#parts.controller.image.configs(ResourceType.topic, this.topic).get(name);
  }

  status(): PartitionStatus {
    const log = this.#log;
    return {
      topic: this.topic,
      partition: this.partition.index,
      endOffset: log?.highWatermark ?? -1,
      sourceEndOffset: this.sourceEndOffset,
      trimmedOffsets: Math.max(0, (log?.logStartOffset ?? 0) - this.#sourceStartOffset),
      isFollowing: this.leader !== undefined && !this.#uncompared && this.#fault === undefined,
      isHalted: this.isHalted,
      fault: this.#halt ?? this.#fault ?? null,
      openTransactions: log?.producers.inTransaction().length ?? 0,
      maxProducerId: maxOf(log?.producers.held() ?? [], ({ id }) => id, -1),
    };
  }

  /** Takes the source's metadata, and finds the leader there. This never rejects. */
  async findLeader(topic: TopicMetadata | undefined): Promise<void> {
    try {
      const errorCode = topic?.errorCode ?? ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
      if (errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        return this.backOff('The source no longer has the topic. Delete it here, or keep it with --stop --force.');
      if (!topic || errorCode !== ErrorCode.NONE) throw new Rejection('find it at the source', { errorCode });
      const sourceId = this.#markOf(MIRROR_SOURCE_ID);
      if (sourceId !== ZERO_UUID && topic.topicId !== ZERO_UUID && topic.topicId !== sourceId)
        return await this.#stopFollowing('The source has deleted the topic and made another of the same name.');
      const { leaderId: id = -1, leaderEpoch: epoch = -1 } = topic.partitions[this.partition.index] ?? {};
      if (id < 0) return this.backOff('The partition has no leader at the source.');
      this.#uncompared = await whenReady(() => lastBatchOf(this.partition.logFor(-1), this.#parts.tiers()));
      this.leader = { id, epoch };
    } catch (error) {
      this.backOff(messageOf(error));
    }
  }

  backOff(fault: string): void {
    const { clock, logger } = this.#parts.machine;
    if (this.isHalted) return;
    this.leader = undefined;
    this.#fault = fault;
    this.retryAtMs = clock.monotonicMs() + backoffMs(FIRST_BACKOFF_MS, this.#failures++, MAX_BACKOFF_MS);
    if (this.#failures === QUIET_FAILURES && this.#log)
      logger.warn(`The mirror ${this.#name} cannot copy ${this.partition.name}, and goes on trying. ${fault}`);
    this.#onBreak();
  }

  /** The response's records are borrowed, and are overwritten after this returns. */
  handleResponse(response: Fetched, fetchOffset: number, cluster: Cluster): void {
    const { errorCode, highWatermark, logStartOffset } = response;
    try {
      const log = this.partition.logFor(-1);
      if (fetchOffset !== this.fetchOffset || log.config.mirror !== this.#name) return;
      if (errorCode === ErrorCode.OFFSET_OUT_OF_RANGE) {
        this.#pauseFor(this.#compareEnds(cluster));
        return;
      }
      if (errorCode !== ErrorCode.NONE) throw new Rejection('read it at the source', { errorCode });
      const nowMs = this.#parts.machine.clock.monotonicMs();
      [this.#sourceStartOffset, this.sourceEndOffset, this.heardAtMs] = [logStartOffset, highWatermark, nowMs];
      if (highWatermark < log.logEndOffset) {
        this.#shortSinceMs ??= nowMs;
        this.#fault = `The source ends at offset ${highWatermark}, before this copy does.`;
        if (nowMs - this.#shortSinceMs > SHORTFALL_GRACE_MS) this.#pauseFor(this.#compareEnds(cluster));
        else this.backOff(this.#fault);
        return;
      }
      this.#shortSinceMs = undefined;
      if (!this.#take(log, response, fetchOffset)) return;
      if (this.#failures >= QUIET_FAILURES)
        this.#parts.machine.logger.info(`The mirror ${this.#name} copies ${this.partition.name} again.`);
      [this.#failures, this.#fault] = [0, undefined];
      this.#followStart(log, logStartOffset);
    } catch (error) {
      this.backOff(messageOf(error));
    }
  }

  /** Returns whether the log still follows the source's. */
  #take(log: Log, { records, highWatermark }: Fetched, fetchOffset: number): boolean {
    if (records && records.length > At.magic && records[At.magic] !== MAGIC) {
      const cause = `The source has records of format ${records[At.magic]} at offset ${fetchOffset}, from before Kafka 0.11.`;
      this.#pauseFor(this.#stopFollowing(cause));
      return false;
    }
    let batches = records ? checkedFollowerBatches(records as Buffer, fetchOffset, Infinity) : [];
    const [first] = batches;
    if (first && first.header.baseOffset < log.logEndOffset) {
      if (!this.#uncompared || !isSameBatch(this.#uncompared, first)) {
        const cause = `The source has other records at offset ${first.header.baseOffset} than it had. It has lost records, or made the topic again.`;
        this.#pauseFor(this.#stopFollowing(cause));
        return false;
      }
      batches = batches.slice(1);
    }
    if (first) this.#uncompared = undefined;
    if (this.#skipOffset > log.logEndOffset) {
      // The source's start may lie inside a batch, which only comes whole.
      const offset = first ? Math.min(first.header.baseOffset, this.#skipOffset) : this.#skipOffset;
      if (!first && highWatermark > offset) return true;
      if (offset > log.logEndOffset) {
        this.#pauseFor(this.#restartAt(log, offset));
        return false;
      }
    }
    if (batches.length > 0) this.#append(log, batches);
    return true;
  }

  #append(log: Log, fetched: readonly Batch[]): void {
    const { budget, machine } = this.#parts;
    const batches: Batch[] = [];
    let failure: unknown;
    try {
      if (log.flusher.backlog) throw new NotReady(log.flusher.backlog);
      this.#expectGapsAllowed(log, fetched);
      for (const batch of fetched) {
        budget.admit(this.partition, batch.bytes.length);
        batches.push(batch);
      }
    } catch (error) {
      failure = error;
    }
    if (batches.length > 0) {
      const sizeBytes = sumOf(batches, ({ bytes }) => bytes.length);
      const committed = this.partition.appendMirrored(batches).finally(() => {
        this.#uncommittedBytes -= sizeBytes;
      });
      this.#uncommittedBytes += sizeBytes;
      this.servedAtMs = machine.clock.monotonicMs();
      // A write that fails has ended the leader's term, or is committed with a later one.
      committed.catch(() => {});
      if (failure === undefined && this.#uncommittedBytes > MAX_UNCOMMITTED_BYTES) this.#pauseFor(committed);
    }
    if (failure instanceof NotReady) this.#pauseFor(failure.ready);
    else if (failure !== undefined) throw failure;
  }

  /**
   * Recovery takes a gap for damage unless the log has been compacted, and the source's may have been under an earlier
   * policy. Throws NotReady until the cleaner's checkpoint says so.
   */
  #expectGapsAllowed(log: Log, batches: readonly Batch[]): void {
    const { stored } = this.partition;
    if (!stored || this.#allowsGaps) return;
    const endBefore = (index: number): number => (batches[index - 1]?.header.lastOffset ?? log.logEndOffset - 1) + 1;
    if (batches.every(({ header }, index) => header.baseOffset === endBefore(index))) return;
    log.segments.wereCleaned = true;
    stored.cleanerState = { ...stored.cleanerState, firstDirtyOffset: stored.cleanerState.firstDirtyOffset ?? 0 };
    throw new NotReady(
      stored.directory.cleanerOffsets.save().then(() => {
        this.#allowsGaps = true;
      }),
    );
  }

  #followStart(log: Log, sourceStartOffset: number): void {
    const offset = Math.min(sourceStartOffset, log.highWatermark);
    if (offset <= log.logStartOffset || log.config.isDeletionHeld) return;
    log.maybeIncrementLogStartOffset(offset);
    // A start that was not saved is learnt from the source again.
    this.partition.stored?.directory.startOffsets.save().catch(() => {});
  }

  async #compareEnds(cluster: Cluster): Promise<void> {
    const place = [{ topic: this.topic, partition: this.partition.index }];
    const [startOffset = 0] = await offsetsAt(cluster, place, Position.earliest);
    const [endOffset = 0] = await offsetsAt(cluster, place, Position.latest);
    const { logEndOffset } = this.partition.logFor(-1);
    this.sourceEndOffset = endOffset;
    if (endOffset < logEndOffset) {
      const cause = `The source ends at offset ${endOffset}, and had reached ${logEndOffset}. It has lost records, or made the topic again.`;
      return this.#stopFollowing(cause);
    }
    if (startOffset <= this.fetchOffset) throw new Error(`The source does not serve offset ${this.fetchOffset}.`);
    [this.#uncompared, this.#skipOffset] = [undefined, startOffset];
  }

  /** All that this log has lies below the source's start. */
  async #restartAt(log: Log, offset: number): Promise<void> {
    const { partition } = this;
    const { logEndOffset, logStartOffset, config } = log;
    if (config.isDeletionHeld && logEndOffset > logStartOffset)
      throw new Error(`The source starts at offset ${offset}, and deletion is on hold here. Run klamm release.`);
    if (logEndOffset > 0) {
      const message = `The source deleted offsets ${logEndOffset} to ${offset - 1} of ${partition.name} before the mirror ${this.#name} had copied them.`;
      this.#parts.machine.logger.warn(message, { event: 'mirror-gap', partition: partition.name });
    }
    if (partition.stored) await partition.replaceLog(() => partition.restartAfterDeletion(offset));
  }

  /** The halt is stored, since a source that has written on could later pass for the same log. */
  async #stopFollowing(cause: string): Promise<void> {
    const { controller, machine } = this.#parts;
    const { name, topic, index } = this.partition;
    await controller.change((image) => {
      const isMirrored = image.topicsById.has(topic.id) && mirrorOf(image, topic.name) === this.#name;
      const record = configRecord(ResourceType.topic, topic.name, haltMarkOf(index), cause);
      return { records: isMirrored ? [record] : [], result: undefined };
    });
    [this.#halt, this.leader] = [cause, undefined];
    const advice = `It keeps its records. To copy it anew, delete ${topic.name} here.`;
    const fields = { event: 'mirror-halted', partition: name };
    machine.logger.error(`The mirror ${this.#name} has stopped copying ${name}. ${cause} ${advice}`, fields);
  }

  #pauseFor(work: Promise<unknown>): void {
    const { clock } = this.#parts.machine;
    const sinceMs = clock.monotonicMs();
    this.busySinceMs = sinceMs;
    void work
      .then(() => {
        // The source may have made the topic again in a long pause, without a fetch to notice it.
        if (clock.monotonicMs() - sinceMs > MAX_BACKOFF_MS)
          this.backOff('It has waited for room, or for its replicas.');
      })
      .catch((error: unknown) => this.backOff(messageOf(error)))
      .finally(() => {
        this.busySinceMs = undefined;
      });
  }
}
