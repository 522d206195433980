// What a Produce request is told of each partition, once its batch is stored or refused.
import { findOriginal } from '../log/find-original.ts';
import type { Log } from '../log/log.ts';
import { EarlierSequenceError, type ProducerBatch, UNLOCATED } from '../log/producers.ts';
import { messageOf } from '../platform/errors.ts';
import type { RequestOf, ResponseOf } from '../protocol/api.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { Produce } from '../protocol/messages/produce.ts';
import { BatchError, type RecordError } from '../record/batch-error.ts';
import type { CheckedBatch } from '../record/check.ts';
import { Attribute, type BatchHeader } from '../record/header.ts';
import type { FirstBatch } from '../replication/first-batches.ts';
import type { Partition, Write } from '../replication/partition.ts';
import type { Admission } from '../transactions/coordinator.ts';
import { type Call, NO_RESPONSE, type Outcome } from './api-handler.ts';
import type { BrokerContext } from './context.ts';
import type { Later } from './later.ts';
import { endpointsOf } from './leader-hints.ts';
import type { CheckLine } from './limits/check-line.ts';

const FIRST_VERSION_WITH_ABORTABLE = 11;
const NO_ERRORS: RecordError[] = [];
/** Kafka finds these before it has the log in hand, so its answer has no start offset. */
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

/** The answer for one partition. */
export class Answer {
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

/** One request, until each of its batches is stored or refused. */
export class Pending {
  readonly responses: { name: string; topicId: string; partitionResponses: Answer[] }[] = [];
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
  later: Later<Outcome<Response>> | undefined;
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
  redirect(answer: Answer, { image: { leader: leaderId, leaderEpoch } }: Partition): void {
    if (leaderId < 0 || leaderId === this.#broker.config.nodeId) return;
    answer.currentLeader = { leaderId, leaderEpoch };
    this.#leaderIds ??= [];
    this.#leaderIds.push(leaderId);
  }

  noteStored(first: FirstBatch): void {
    this.#broker.replicas.firstBatches.forget(first);
  }

  settleOne(): void {
    if (--this.unsettled === 0) this.later?.onAnswer(this.outcome());
  }

  outcome(): Outcome<Response> {
    if (this.acks !== 0) {
      const { responses } = this;
      return this.#leaderIds
        ? { responses, nodeEndpoints: endpointsOf(this.#leaderIds, this.#call, this.#broker) }
        : { responses };
    }
    // Closing the connection is the only way to tell a producer that wants no answers.
    for (const { partitionResponses } of this.responses) {
      const refused = partitionResponses.find((answer) => answer.errorCode !== ErrorCode.NONE);
      if (refused) return new Error(`a write with acks=0 was refused with error ${refused.errorCode}`);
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

  constructor({ bytes, header }: CheckedBatch, target: Target) {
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
    const { answer, log, pending, first } = this.#target;
    if (this.error !== undefined) refuse(this.#target, this.error);
    else if (original === UNLOCATED) {
      // Producers take this for a success that has no offset.
      answer.errorCode = ErrorCode.DUPLICATE_SEQUENCE_NUMBER;
      answer.logStartOffset = log.earliestOffset;
    } else {
      if (first) pending.noteStored(first);
      answer.logStartOffset = log.earliestOffset;
      answer.baseOffset = original ? original.lastOffset - original.offsetDelta : header.baseOffset;
      if (original) answer.logAppendTimeMs = original.timestamp;
      else if (header.attributes & Attribute.logAppendTime) answer.logAppendTimeMs = header.maxTimestamp;
    }
    pending.settleOne();
  }
}

export interface Target {
  partition: Partition;
  log: Log;
  answer: Answer;
  pending: Pending;
  /** For a batch of a transaction. */
  admission: Admission | undefined;
  /** If the partition does not know its producer. */
  first: FirstBatch | undefined;
}

export function refuseAdmission({ partition, answer, pending }: Target, error: unknown): void {
  const errorCode = partition.errorCodeFor(error);
  const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && pending.version < FIRST_VERSION_WITH_ABORTABLE;
  answer.errorCode = isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode;
  answer.errorMessage = messageOf(error);
}

/** Most refusals reach the producer as a bare code, so the cause goes to the broker's log. */
export function refuse(target: Target, error: unknown): void {
  const { log, answer } = target;
  explain(target, error);
  if (!EARLY_FAULTS.has(answer.errorCode)) answer.logStartOffset = log.earliestOffset;
  if (error instanceof ApiError && answer.errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER)
    log.warn(`A batch was refused: ${error.message}`);
}

export function explain(
  { answer, partition, pending }: Pick<Target, 'answer' | 'partition' | 'pending'>,
  error: unknown,
): void {
  if (error instanceof BatchError) Object.assign(answer, error.answerFor(partition.name));
  else answer.errorCode = partition.errorCodeFor(error);
  if (answer.errorCode === ErrorCode.NOT_LEADER_OR_FOLLOWER) pending.redirect(answer, partition);
  const isDiskFault = answer.errorCode === ErrorCode.KAFKA_STORAGE_ERROR;
  if (isDiskFault) answer.errorMessage = messageOf(error);
  if (isDiskFault || !EARLY_FAULTS.has(answer.errorCode)) partition.traffic.failedProduceRequests++;
}
