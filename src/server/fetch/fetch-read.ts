import type { Call } from '../../network/request-handler.ts';
import { bytesOfSlice, type FileSlice, type MemorySlice } from '../../platform/disk/file-slice.ts';
import { NotReady } from '../../platform/disk/not-ready.ts';
import { assert } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type {
  FetchRequest,
  FetchResponse,
  FetchResult,
  Replica,
  WantedPartition,
} from '../../protocol/replica-fetch.ts';
import { readHeader } from '../../record/header.ts';
import type { Follower } from '../../replication/isr.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Replication } from '../../replication/replication.ts';
import { encodeSnapshot } from '../../storage/format/producer-snapshot.ts';
import type { Log } from '../../storage/log/log.ts';
import { abortedWithin, type ReadRange, readLog, sourceOf } from '../../storage/log/read.ts';
import { filterRead, hidingRuleOf, skipTo } from '../../storage/log/read-filter.ts';
import type { Segment } from '../../storage/log/segment.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import type { RemoteLog } from '../../storage/remote/remote-log.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import { type BrokerContext, findTopic, unknownCode } from '../context.ts';
import { endpointsOf } from '../nodes.ts';

const READ_COMMITTED = 1;
export const FIRST_VERSION_WITH_IDS = 13;
const FIRST_VERSION_WITH_STORAGE_ERROR = 6;
const FIRST_VERSION_WITH_RACK = 11;
const FIRST_VERSION_WITH_ENDPOINTS = 16;
/** At most this many partitions of a request are read from the disk at one time, since each read pins a file. */
const MAX_COLD_READS = 16;
/** A read passes over this many bytes of hidden records in one turn, and a fetch over this many in all. */
const MAX_HIDDEN_BYTES_PER_TURN = 4 << 20;
const MAX_HIDDEN_BYTES = 256 << 20;
/** How far each fetch has found only hidden records, for its next read to go on from. */
const hiddenRuns = new WeakMap<WantedPartition, { endOffset: number; sizeBytes: number }>();
const NO_RECORDS = Buffer.alloc(0);
const NONE_ABORTED = [] as const;

/** One read of the logs that a fetch names. Its slices are valid until the next `await`. */
export class FetchRead {
  readonly response: FetchResponse;
  /** The partitions that were read without an error. */
  readonly partitions: Partition[] = [];
  /** If there are any, the response lacks records that are on their way from the disk. */
  readonly coldReads: Promise<void>[] = [];
  sizeBytes = 0;
  /** Waiting for more would not help. */
  isFinal = false;
  /** A partition has no records in the response, since they are on their way from the remote store. */
  awaitsStore = false;
  readonly #tiers: RemoteLogManager | undefined;
  readonly #request: FetchRequest;
  readonly #version: number;
  readonly #listenerName: string;
  readonly #failures: Map<Partition, unknown>;
  #leftBytes: number;
  #leftPartitions: number;
  readonly #replica: Replica | undefined;
  readonly #replication: Replication | undefined;
  #leaderIds: number[] | undefined;

  /** A cold read that fails is noted in `failures`, for the next read to report. */
  constructor(
    request: FetchRequest,
    call: Call,
    broker: BrokerContext,
    failures: Map<Partition, unknown>,
    replica?: Replica,
    maxFilledPartitions = Infinity,
  ) {
    const { version } = call;
    this.#replica = replica;
    this.#replication = broker.replicas.replication;
    this.#request = request;
    this.#version = version;
    this.#listenerName = call.listener.name;
    this.#tiers = broker.tiers;
    this.#failures = failures;
    this.#leftBytes = Math.min(request.maxBytes, broker.config.fetchMaxBytes);
    this.#leftPartitions = maxFilledPartitions;
    const responses = request.topics.map(({ topic: name, topicId, partitions }) => {
      const topic = findTopic(broker, name, topicId);
      const results = partitions.map((wanted) => {
        const partition = topic?.partitions[wanted.partition];
        if (partition) return this.#response(partition, wanted);
        const rejection = this.#rejection(wanted, unknownCode(topic, version >= FIRST_VERSION_WITH_IDS));
        rejection.abortedTransactions = NONE_ABORTED;
        return rejection;
      });
      return { topic: name, topicId, partitions: results };
    });
    const nodeEndpoints = this.#leaderIds ? endpointsOf(this.#leaderIds, call, broker) : [];
    this.response = { responses, nodeEndpoints, isForFollower: replica !== undefined };
    if (replica) this.response.wallMs = broker.machine.clock.wallMs();
  }

  #response(partition: Partition, wanted: WantedPartition): FetchResult {
    try {
      if (this.#failures.has(partition)) throw this.#failures.get(partition);
      const mayFollow = !this.#replica && this.#version >= FIRST_VERSION_WITH_RACK;
      const followerLog = mayFollow ? partition.followerLogFor(wanted.currentLeaderEpoch) : undefined;
      // A follower does not hear of rewrites in the store, so it could serve what has been erased from there.
      const isOnDisk = followerLog && wanted.fetchOffset >= followerLog.localLogStartOffset;
      const log = isOnDisk ? followerLog : partition.logFor(wanted.currentLeaderEpoch);
      const { sizeBytes } = this;
      const response = this.#read(partition, log, wanted);
      if (this.sizeBytes > sizeBytes && --this.#leftPartitions === 0) {
        this.#leftBytes = 0;
        this.isFinal = true;
      }
      // Only the leader may have a consumer reset its offset, since a follower's log can lag at either end.
      if (followerLog && (response.errorCode === ErrorCode.OFFSET_OUT_OF_RANGE || response.divergingEpoch))
        throw new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `This broker does not lead ${partition.name}.`);
      this.partitions.push(partition);
      return response;
    } catch (error) {
      if (!(error instanceof NotReady)) return this.#failure(partition, wanted, error);
      this.coldReads.push(error.ready.catch((cause: unknown) => void this.#failures.set(partition, cause)));
      // What the later partitions may take is not known yet, so no more is fetched than could be sent.
      this.#leftBytes = this.coldReads.length < MAX_COLD_READS ? this.#leftBytes - wanted.partitionMaxBytes : 0;
      return { partitionIndex: wanted.partition };
    }
  }

  #read(partition: Partition, log: Log, wanted: WantedPartition): FetchResult {
    const { partition: partitionIndex, fetchOffset, lastFetchedEpoch } = wanted;
    const { highWatermark, lastStableOffset, logStartOffset, logEndOffset, ages } = log;
    const offset =
      fetchOffset < logStartOffset && !this.#replica && ages?.wasToldAsStart(fetchOffset)
        ? logStartOffset
        : fetchOffset;
    if (this.#replica) expectFollower(partition, this.#replica);
    if (this.#replica && offset < log.localLogStartOffset && !mayCatchStart(log, wanted))
      return this.#outOfRange(log, wanted);
    const epochEnd = endOfLastFetchedEpoch(log, wanted, this.#tiers);
    if ((offset < logStartOffset && !this.#replica) || (lastFetchedEpoch !== -1 && !epochEnd)) {
      return this.#outOfRange(log, wanted);
    }
    if (epochEnd && (epochEnd.epoch < lastFetchedEpoch || epochEnd.endOffset < offset)) {
      this.isFinal = true;
      const offsets = { highWatermark, lastStableOffset, logStartOffset };
      return { partitionIndex, ...offsets, divergingEpoch: epochEnd, abortedTransactions: null, records: NO_RECORDS };
    }
    if (offset > logEndOffset) return this.#outOfRange(log, wanted);
    if (this.#replica) return this.#readForFollower(partition, log, wanted, this.#replica);
    if (partition.leaderState?.isSettled === false && (offset >= highWatermark || partition.hasEnoughReplicas(log))) {
      // The consumer may have had a higher high watermark from the last leader. The fetch waits, as this one soon
      // catches up.
      return errorResult(wanted, ErrorCode.OFFSET_NOT_AVAILABLE);
    }

    const preferredReadReplica = this.#request.rackId ? this.#replicaInRack(partition, log, offset) : undefined;
    if (preferredReadReplica !== undefined) {
      this.isFinal = true;
      const offsets = { highWatermark, lastStableOffset, logStartOffset };
      return { partitionIndex, ...offsets, preferredReadReplica, abortedTransactions: null, records: NO_RECORDS };
    }

    const mayHide = ages !== undefined || log.erasures.length > 0;
    return mayHide
      ? this.#readHiding(partition, log, wanted, offset)
      : this.#readForConsumer(partition, log, wanted, offset);
  }

  /** The in-sync follower in the consumer's rack that has come furthest, unless the leader is in that rack itself. */
  #replicaInRack({ leaderState, image }: Partition, log: Log, offset: number): number | undefined {
    const replication = this.#replication;
    if (!leaderState || !replication?.config.readsFromFollowers) return undefined;
    // A follower may have deleted its copy of what has been uploaded.
    if (offset < (this.#tiers?.of(log)?.segments.at(-1)?.endOffset ?? 0)) return undefined;
    const { link } = replication;
    const isInRack = (id: number): boolean => link.endpointOf(id, this.#listenerName)?.rack === this.#request.rackId;
    if (isInRack(image.leader)) return undefined;
    const able = leaderState.isr.followers.filter(({ id, brokerEpoch, membership, logStartOffset, logEndOffset }) => {
      const hasOffset = logStartOffset <= offset && offset <= logEndOffset;
      return membership === 'in-sync' && hasOffset && link.isEligible(id, brokerEpoch) && isInRack(id);
    });
    return able.sort((a, b) => b.logEndOffset - a.logEndOffset)[0]?.id;
  }

  /** Reads on until it has a record that may be served, since some clients never get past a response without one. */
  #readHiding(partition: Partition, log: Log, wanted: WantedPartition, fromOffset: number): FetchResult {
    const { sizeBytes, isFinal } = this;
    const endOffset = this.#request.isolationLevel === READ_COMMITTED ? log.lastStableOffset : log.highWatermark;
    const run = hiddenRuns.get(wanted) ?? { endOffset: 0, sizeBytes: 0 };
    const serve = (result: FetchResult, records: Buffer): FetchResult => {
      hiddenRuns.delete(wanted);
      this.#count(records.length, true);
      return { ...result, records };
    };
    for (let turnBytes = 0; turnBytes < MAX_HIDDEN_BYTES_PER_TURN; ) {
      const offset = Math.max(fromOffset, Math.min(endOffset, Math.max(run.endOffset, log.ages?.expiredOffset ?? 0)));
      const result = this.#readForConsumer(partition, log, wanted, offset);
      const slice = result.records as Buffer | FileSlice | MemorySlice;
      if (Buffer.isBuffer(slice))
        return offset > fromOffset && offset === endOffset ? serve(result, skipTo(log, offset)) : result;
      const rule = hidingRuleOf(
        log,
        offset,
        'file' in slice
          ? (log.segments.all[sourceOf(log, offset, slice)] as Segment)
          : this.#remoteSource(log, offset, slice),
      );
      if (!rule) return result;
      this.#count(sizeBytes - this.sizeBytes, false);
      const filtered = filterRead(bytesOfSlice(slice), offset, rule);
      if (filtered.batches) return serve(result, filtered.batches);
      this.isFinal = isFinal;
      [run.endOffset, run.sizeBytes] = [filtered.endOffset, run.sizeBytes + slice.sizeBytes];
      if (run.sizeBytes >= MAX_HIDDEN_BYTES) return serve(result, skipTo(log, run.endOffset));
      hiddenRuns.set(wanted, run);
      turnBytes += slice.sizeBytes;
    }
    throw new NotReady(log.context.clock.nextTurn());
  }

  #remoteSource(log: Log, offset: number, { bytes }: MemorySlice): SegmentSummary {
    const remote = this.#tiers?.of(log);
    const source = remote?.segments[remote.indexOf(Math.max(offset, readHeader(bytes, 0).lastOffset))];
    assert(source, 'records in memory are from a remote segment');
    return source;
  }

  #readForConsumer(partition: Partition, log: Log, wanted: WantedPartition, offset: number): FetchResult {
    const { partition: partitionIndex } = wanted;
    const { highWatermark, lastStableOffset, logStartOffset } = log;
    const remote = offset < log.localLogStartOffset ? this.#tiers?.of(log) : undefined;
    const isCommitted = this.#request.isolationLevel === READ_COMMITTED;
    const maxBytes = Math.min(wanted.partitionMaxBytes, this.#leftBytes);
    const mayExceed = this.sizeBytes === 0 && this.coldReads.length === 0;
    const endOffset = isCommitted ? lastStableOffset : highWatermark;
    const remotely = remote && this.#readRemote(partition, remote, wanted, { offset, endOffset, maxBytes, mayExceed });
    if (remotely) return remotely;
    const range = {
      offset: Math.max(offset, log.localLogStartOffset),
      endOffset,
      maxBytes,
      mayExceed,
      skipsEmpty: true,
    };
    const read = maxBytes > 0 || mayExceed ? readLog(log, range) : undefined;
    const abortedTransactions = isCommitted ? (read ? abortedWithin(log, range.offset, read) : []) : null;
    if (read) this.#count(read.sizeBytes, read.isFromClosedSegment);
    const records = read ?? NO_RECORDS;
    return { partitionIndex, highWatermark, lastStableOffset, logStartOffset, abortedTransactions, records };
  }

  #readForFollower(partition: Partition, log: Log, wanted: WantedPartition, { replicaId }: Replica): FetchResult {
    const { partition: partitionIndex, fetchOffset: offset } = wanted;
    const { highWatermark, deletedOffset: logStartOffset, logEndOffset: endOffset } = log;
    const throttle = this.#replication?.leaderThrottle;
    const isThrottled = throttle?.appliesTo(partition, replicaId) === true;
    const maxBytes = Math.min(wanted.partitionMaxBytes, this.#leftBytes);
    const mayExceed = this.sizeBytes === 0 && this.coldReads.length === 0;
    const mayRead = (maxBytes > 0 || mayExceed) && !(isThrottled && throttle.waitMs > 0);
    const read = mayRead ? readLog(log, { offset, endOffset, maxBytes, mayExceed }) : undefined;
    if (read) this.#count(read.sizeBytes, read.isFromClosedSegment || isThrottled);
    if (read && isThrottled) throttle.charge(read.sizeBytes);
    // DeleteRecords waits for the follower to hear of the new start.
    this.isFinal ||= wanted.logStartOffset >= 0 && wanted.logStartOffset < logStartOffset;
    const cleanedOffset = partition.stored?.cleanedEverywhereOffset ?? -1;
    return {
      partitionIndex,
      highWatermark,
      logStartOffset,
      cleanedOffset,
      purgedOffset: partition.stored?.purgedOffset || -1,
      ...(read && log.ages && { arrivals: log.ages.arrivals.from(offset) }),
      abortedTransactions: null,
      records: read ?? NO_RECORDS,
    };
  }

  /** A follower is also told where the log starts and ends, so that it can start again from there. */
  #outOfRange(log: Log, wanted: WantedPartition): FetchResult {
    const { highWatermark, deletedOffset, localLogStartOffset: startOffset } = log;
    if (!this.#replica) return this.#rejection(wanted, ErrorCode.OFFSET_OUT_OF_RANGE);
    const isRemote = Math.max(wanted.fetchOffset, deletedOffset) < startOffset;
    const errorCode = isRemote ? ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE : ErrorCode.OFFSET_OUT_OF_RANGE;
    const producers = wanted.producersOffset > 0 ? encodeSnapshot(log.producers.before(wanted.producersOffset)) : null;
    return { ...this.#rejection(wanted, errorCode), highWatermark, localOffset: startOffset, producers };
  }

  /** Returns undefined if the next record is local after all. */
  #readRemote(
    partition: Partition,
    remote: RemoteLog,
    wanted: WantedPartition,
    range: ReadRange,
  ): FetchResult | undefined {
    const { highWatermark, lastStableOffset, logStartOffset } = remote.log;
    try {
      const outcome = this.#tiers?.reader.read(remote, range) ?? 'local';
      if (outcome === 'local') return undefined;
      const { records, aborted } = typeof outcome === 'string' ? { records: NO_RECORDS, aborted: [] } : outcome;
      this.#count(records.length, outcome !== 'waiting');
      this.awaitsStore ||= outcome === 'waiting';
      const abortedTransactions = this.#request.isolationLevel === READ_COMMITTED ? aborted : null;
      return {
        partitionIndex: wanted.partition,
        highWatermark,
        lastStableOffset,
        logStartOffset,
        abortedTransactions,
        records: records.length === 0 ? records : ({ bytes: records, sizeBytes: records.length } as MemorySlice),
      };
    } catch (error) {
      // The fetch waits as usual, or a store in trouble would have its consumers spin.
      const { isFinal } = this;
      const response = this.#failure(partition, wanted, error);
      this.isFinal = isFinal;
      return response;
    }
  }

  #count(sizeBytes: number, isFinal: boolean): void {
    this.sizeBytes += sizeBytes;
    this.#leftBytes -= sizeBytes;
    this.isFinal ||= isFinal;
  }

  #failure(partition: Partition, wanted: WantedPartition, error: unknown): FetchResult {
    let errorCode = partition.errorCodeFor(error);
    if (errorCode === ErrorCode.KAFKA_STORAGE_ERROR && this.#version < FIRST_VERSION_WITH_STORAGE_ERROR) {
      errorCode = ErrorCode.NOT_LEADER_OR_FOLLOWER;
    }
    const rejection = this.#rejection(wanted, errorCode);
    const { leader: leaderId, leaderEpoch } = partition.image;
    const hasMoved = errorCode === ErrorCode.FENCED_LEADER_EPOCH || errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER;
    if (!hasMoved || leaderId < 0 || this.#version < FIRST_VERSION_WITH_ENDPOINTS) return rejection;
    this.#leaderIds ??= [];
    this.#leaderIds.push(leaderId);
    return { ...rejection, currentLeader: { leaderId, leaderEpoch } };
  }

  #rejection(wanted: WantedPartition, errorCode: number): FetchResult {
    this.isFinal = true;
    return errorResult(wanted, errorCode);
  }
}

/** The local epoch cache begins at the local log start offset, and so cannot tell where an earlier epoch ended. */
export function endOfLastFetchedEpoch(log: Log, wanted: WantedPartition, tiers: RemoteLogManager | undefined) {
  const { fetchOffset, lastFetchedEpoch: epoch } = wanted;
  const isEarlier =
    epoch !== -1 && (fetchOffset < log.localLogStartOffset || epoch < (log.epochs.entries[0]?.epoch ?? 0));
  return ((isEarlier && tiers?.of(log)?.epochs()) || log.epochs).endOf(epoch, log.logEndOffset);
}

/**
 * A maximum age moves the start all the time, so a follower that begins again there would never reach it. It is sent
 * what the disk still has, if its log is empty or its last epoch can still be checked.
 */
function mayCatchStart({ ages, segments, epochs }: Log, { fetchOffset, lastFetchedEpoch }: WantedPartition): boolean {
  const isCheckable = lastFetchedEpoch === -1 || lastFetchedEpoch >= (epochs.entries[0]?.epoch ?? Infinity);
  return ages !== undefined && fetchOffset >= segments.first.baseOffset && isCheckable;
}

function errorResult({ partition: partitionIndex }: WantedPartition, errorCode: number): FetchResult {
  return { partitionIndex, errorCode, highWatermark: -1, abortedTransactions: null, records: NO_RECORDS };
}

/** This broker must lead the partition. Throws an ApiError if the fetch is not from one of its followers. */
export function expectFollower(partition: Partition, { replicaId, replicaEpoch }: Replica): Follower {
  const { name, leaderState } = partition;
  // A follower that had caught up could be elected, and would know nothing of the loss.
  partition.expectKnownEnd();
  const follower = leaderState?.isr.follower(replicaId);
  if (!follower) throw new ApiError(ErrorCode.UNKNOWN_LEADER_EPOCH, `Broker ${replicaId} is no follower of ${name}.`);
  if (replicaEpoch === -1 || replicaEpoch >= follower.brokerEpoch) return follower;
  throw new ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, `Broker ${replicaId} has started again since this fetch.`);
}
