// What a Produce request is told of each partition, once its batch is stored or rejected.

import type { Admission } from '../../coordinator/transaction/coordinator.ts';
import { type Call, type DelayedResponse, NO_RESPONSE } from '../../network/request-handler.ts';
import { messageOf } from '../../platform/errors.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Produce } from '../../protocol/messages/produce.ts';
import { BatchError, type RecordError } from '../../record/check.ts';
import { Attribute, type Batch, type BatchHeader } from '../../record/header.ts';
import type { FirstBatch } from '../../replication/first-batches.ts';
import type { Partition, Write } from '../../replication/partition.ts';
import type { ProducerBatch } from '../../storage/format/producer-snapshot.ts';
import type { Log } from '../../storage/log/log.ts';
import { findOriginal } from '../../storage/log/replay-batches.ts';
import { EarlierSequenceError, UNLOCATED } from '../../storage/scan/producers.ts';
import type { HandlerResult } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { endpointsOf } from '../nodes.ts';
import type { CheckLine } from './check-line.ts';

const FIRST_VERSION_WITH_ABORTABLE = 11;
const NO_ERRORS: RecordError[] = [];
/** Kafka finds these before it has the log in hand, so its response has no start offset. */
const EARLY_FAULTS: ReadonlySet<number> = new Set([
  ErrorCode.CORRUPT_MESSAGE,
  ErrorCode.MESSAGE_TOO_LARGE,
  ErrorCode.RECORD_LIST_TOO_LARGE,
  ErrorCode.KAFKA_STORAGE_ERROR,
  ErrorCode.NOT_LEADER_OR_FOLLOWER,
  ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
]);

export type Request = RequestOf<typeof Produce>;
export type Response = ResponseOf<typeof Produce>;

/** The response for one partition. */
export class PartitionResponse {
  readonly index: number;
  errorCode: number = ErrorCode.NONE;
  baseOffset = -1;
  logAppendTimeMs = -1;
  logStartOffset = -1;
  recordErrors = NO_ERRORS;
  errorMessage: string | null = null;
  currentLeader: { leaderId: number; leaderEpoch: number } | undefined = undefined;

  constructor(index: number) {
    this.index = index;
  }
}

/** One request, until each of its batches is stored or rejected. */
export class Pending {
  readonly responses: { name: string; topicId: string; partitionResponses: PartitionResponse[] }[] = [];
  readonly acks: number;
  readonly version: number;
  /** For the in-sync replicas, if it waits for them. */
  readonly waitMs: number | undefined;
  readonly #call: Call;
  readonly #broker: BrokerContext;
  #leaderIds: number[] | undefined = undefined;
  unsettled = 0;
  /** The next request must not overtake a batch that waits for a worker or for the transaction coordinator. */
  holdsConnection = false;
  later: DelayedResponse<HandlerResult<Response>> | undefined;
  /** By the wall clock, when its first batch was checked. */
  startedMs: number | undefined = undefined;
  line: CheckLine | undefined = undefined;

  constructor({ acks, timeoutMs }: Request, call: Call, broker: BrokerContext) {
    this.version = call.version;
    this.acks = acks;
    this.waitMs = acks === -1 ? timeoutMs : undefined;
    this.#call = call;
    this.#broker = broker;
  }

  /** Tells the producer who leads instead. */
  redirect(response: PartitionResponse, { image: { leader: leaderId, leaderEpoch } }: Partition): void {
    if (leaderId < 0 || leaderId === this.#broker.config.nodeId) return;
    response.currentLeader = { leaderId, leaderEpoch };
    this.#leaderIds ??= [];
    this.#leaderIds.push(leaderId);
  }

  noteStored(first: FirstBatch): void {
    this.#broker.replicas.firstBatches.forget(first);
  }

  settleOne(): void {
    if (--this.unsettled === 0) this.later?.onResponse(this.outcome());
  }

  outcome(): HandlerResult<Response> {
    if (this.acks !== 0) {
      const { responses } = this;
      return this.#leaderIds
        ? { responses, nodeEndpoints: endpointsOf(this.#leaderIds, this.#call, this.#broker) }
        : { responses };
    }
    // Closing the connection is the only way to tell a producer that wants no answers.
    for (const { partitionResponses } of this.responses) {
      const rejected = partitionResponses.find((response) => response.errorCode !== ErrorCode.NONE);
      if (rejected) return new Error(`a write with acks=0 was rejected with error ${rejected.errorCode}`);
    }
    return NO_RESPONSE;
  }
}

export class ProducedBatch implements Write {
  readonly bytes: Buffer;
  readonly header: BatchHeader;
  original: ProducerBatch | undefined = undefined;
  error: unknown = undefined;
  readonly firstSequence: number | undefined;
  readonly waitMs: number | undefined;
  readonly #target: Target;

  constructor({ bytes, header }: Batch, target: Target) {
    this.bytes = bytes;
    this.header = header;
    // Under Kafka 4's transactions every epoch begins at 0.
    this.firstSequence = target.admission?.adds ? 0 : target.first?.sequence;
    this.waitMs = target.pending.waitMs;
    this.#target = target;
  }

  settle(): void {
    if (this.error instanceof EarlierSequenceError) void this.#settleBySearch();
    else this.#respond();
  }

  async #settleBySearch(): Promise<void> {
    const { log, partition } = this.#target;
    try {
      this.original = await findOriginal(log, this.header);
    } catch (error) {
      this.error = error;
    }
    if (this.original) {
      this.error = undefined;
      // Nothing is written, but the original may not be committed yet.
      partition.append([this]);
    } else this.#respond();
  }

  #respond(): void {
    const { header, original } = this;
    const { response, log, pending, first } = this.#target;
    if (this.error !== undefined) reject(this.#target, this.error);
    else if (original === UNLOCATED) {
      // Producers take this for a success that has no offset.
      response.errorCode = ErrorCode.DUPLICATE_SEQUENCE_NUMBER;
      response.logStartOffset = log.logStartOffset;
    } else {
      if (first) pending.noteStored(first);
      response.logStartOffset = log.logStartOffset;
      response.baseOffset = original ? original.lastOffset - original.offsetDelta : header.baseOffset;
      if (original) response.logAppendTimeMs = original.timestamp;
      else if (header.attributes & Attribute.logAppendTime) response.logAppendTimeMs = header.maxTimestamp;
    }
    pending.settleOne();
  }
}

export interface Target {
  partition: Partition;
  log: Log;
  response: PartitionResponse;
  pending: Pending;
  /** For a batch of a transaction. */
  admission: Admission | undefined;
  /** If the partition does not know its producer. */
  first: FirstBatch | undefined;
}

export function rejectAdmission({ partition, response, pending }: Target, error: unknown): void {
  const errorCode = partition.errorCodeFor(error);
  const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && pending.version < FIRST_VERSION_WITH_ABORTABLE;
  response.errorCode = isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode;
  response.errorMessage = messageOf(error);
}

/** Most rejections reach the producer as a bare code, so the cause goes to the broker's log. */
export function reject(target: Target, error: unknown): void {
  const { log, response } = target;
  explain(target, error);
  if (!EARLY_FAULTS.has(response.errorCode)) response.logStartOffset = log.logStartOffset;
  if (error instanceof ApiError && response.errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER)
    log.warn(`A batch was rejected: ${error.message}`);
}

export function explain(
  { response, partition, pending }: Pick<Target, 'response' | 'partition' | 'pending'>,
  error: unknown,
): void {
  if (error instanceof BatchError) Object.assign(response, error.responseFor(partition.name));
  else response.errorCode = partition.errorCodeFor(error);
  if (response.errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER) pending.redirect(response, partition);
  const isDiskFault = response.errorCode === ErrorCode.KAFKA_STORAGE_ERROR;
  if (isDiskFault) response.errorMessage = messageOf(error);
  if (isDiskFault || !EARLY_FAULTS.has(response.errorCode)) partition.traffic.failedProduceRequests++;
}
