// The way of a produce: `handle` authorizes and checks each batch where it lies in the receive buffer, and stages it.
// When the requests of one read have been handled, each partition appends its staged batches. The response goes out
// once every batch is committed or rejected. A batch that has to wait before its append is copied, and holds the
// connection so that no later request overtakes it.

import type { TransactionalWrite } from '../../coordinator/transaction/verification.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { type Call, DelayedResponse, NO_RESPONSE } from '../../network/request-handler.ts';
import { readInt64 } from '../../platform/bytes.ts';
import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Produce } from '../../protocol/messages/produce.ts';
import { BatchError, type BatchRules, checkBatch, onlyBatchOf, type RecordError } from '../../record/check.ts';
import {
  At,
  Attribute,
  type Batch,
  type BatchHeader,
  CODECS,
  HEADER_BYTES,
  MAGIC,
  readHeader,
} from '../../record/header.ts';
import type { FirstBatch } from '../../replication/first-batches.ts';
import type { Partition, Write } from '../../replication/partition.ts';
import type { Rights } from '../../security/authorizer.ts';
import type { ProducerBatch } from '../../storage/format/producer-snapshot.ts';
import type { Log } from '../../storage/log/log.ts';
import { findOriginal } from '../../storage/log/replay-batches.ts';
import { EarlierSequenceError, UNLOCATED } from '../../storage/scan/producers.ts';
import { type ApiHandler, type BrokerContext, findTopic, type HandlerResult, serve, unknownCode } from '../context.ts';
import { endpointsOf } from '../nodes.ts';
import { grantChecks, hasPassedOn, keepsCodec, MAX_INLINE_INFLATE_BYTES, revokeChecks } from './thread-checks.ts';
import { WorkerChecks } from './worker-checks.ts';

/** Records that inflate to more than this are compressed anew on a worker. */
const MAX_INLINE_RECOMPRESS_BYTES = 128 << 10;
/** Many small batches can cost as much as a large one, so after this long the rest of a request goes to a worker. */
const MAX_INLINE_MS = 50;
const FIRST_VERSION_WITH_ZSTD = 7;
const FIRST_VERSION_WITH_ABORTABLE = 11;
const FIRST_VERSION_THAT_ADDS_PARTITIONS = 12;
const FIRST_VERSION_WITH_IDS = 13;
const ZSTD = CODECS.indexOf('zstd');
const NO_BYTES = Buffer.alloc(0);
const NO_ERRORS: RecordError[] = [];
/** Kafka finds these errors before it has the log in hand, so its response has no log start offset. */
const EARLY_ERRORS: ReadonlySet<number> = new Set([
  ErrorCode.CORRUPT_MESSAGE,
  ErrorCode.MESSAGE_TOO_LARGE,
  ErrorCode.RECORD_LIST_TOO_LARGE,
  ErrorCode.KAFKA_STORAGE_ERROR,
  ErrorCode.NOT_LEADER_OR_FOLLOWER,
  ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
]);

type Request = RequestOf<typeof Produce>;
type Response = ResponseOf<typeof Produce>;

export const produce: ApiHandler = {
  ...serve(Produce, handle),
  endRun: ({ replicas }) => replicas.appendStaged(),
};

function handle(
  request: Request,
  call: Call,
  broker: BrokerContext,
): HandlerResult<Response> | DelayedResponse<HandlerResult<Response>> {
  const { version, rights, thread } = call;
  const isBarred = rights !== undefined && lacksTransactionRight(request, rights);
  const pending = new PendingProduce(request, call, broker);
  const { firstBatches, replication } = broker.replicas;
  let transactional: ProducedBatch[] | undefined;
  for (const { name, topicId, partitionData } of request.topicData) {
    const topic = findTopic(broker, name, topicId);
    const isInternal = topic !== undefined && isInternalTopic(topic.name);
    // An id that no topic has gives nothing away, but a name would.
    const isDenied =
      rights !== undefined &&
      (topic !== undefined || version < FIRST_VERSION_WITH_IDS) &&
      !rights.allows('Write', 'Topic', topic?.name ?? name);
    if (thread && (isBarred || isDenied)) revokeChecks(thread);
    const partitionResponses: PartitionResponse[] = [];
    pending.responses.push({ name, topicId, partitionResponses });
    for (const { index, records } of partitionData) {
      const response = new PartitionResponse(index);
      partitionResponses.push(response);
      if (isBarred || isDenied) {
        response.errorCode = isBarred
          ? ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
          : ErrorCode.TOPIC_AUTHORIZATION_FAILED;
        continue;
      }
      const partition = topic?.partitions[index];
      const first =
        records && isFromUnknownProducer(records, partition?.stored?.log)
          ? firstBatches.note(records, name || topicId, index)
          : undefined;
      if (!partition) {
        response.errorCode = unknownCode(topic, version >= FIRST_VERSION_WITH_IDS);
        continue;
      }
      partition.traffic.produceRequests++;
      try {
        const bytes = onlyBatchOf(records ?? NO_BYTES);
        const attributes = bytes.readInt16BE(At.attributes);
        checkRequest(request, version, attributes);
        if (isInternal)
          throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, 'Only a coordinator writes to its topic.');
        const batch = new ProducedBatch(bytes, partition, pending, response, first);
        if (thread) grantChecks(thread, name || topicId, batch.rules);
        if (first) firstBatches.expectConfirmed(first, replication !== undefined && partition.image.leaderEpoch > 0);
        if (attributes & Attribute.transactional) {
          transactional ??= [];
          transactional.push(batch);
        } else batch.submit();
      } catch (error) {
        pending.setError(response, partition, error);
      }
    }
  }
  if (transactional) {
    // One record of the coordinator adds all of the request's partitions.
    const names = transactional.map(({ partition }) => partition.name);
    for (const batch of transactional) {
      batch.joinTransaction(request.transactionalId as string, names);
      batch.submit();
    }
  }
  if (pending.unsettled === 0) return pending.result();
  pending.delayed = new DelayedResponse(pending.holdsConnection);
  return pending.delayed;
}

function isFromUnknownProducer(batch: Buffer, log: Log | undefined): boolean {
  if (batch.length < HEADER_BYTES || batch[At.magic] !== MAGIC || batch.readInt32BE(At.baseSequence) < 0) return false;
  const producerId = readInt64(batch, At.producerId);
  return producerId >= 0 && !log?.producers.get(producerId);
}

/** One batch of a transaction that the client may not write to bars the whole request. */
function lacksTransactionRight({ transactionalId, topicData }: Request, rights: Rights): boolean {
  if (transactionalId !== null && rights.has('Write', 'TransactionalId', transactionalId)) return false;
  const isTransactional = (records: Buffer | null): boolean =>
    records !== null &&
    records.length >= At.attributes + 2 &&
    (records.readInt16BE(At.attributes) & Attribute.transactional) !== 0;
  if (!topicData.some(({ partitionData }) => partitionData.some(({ records }) => isTransactional(records))))
    return false;
  return transactionalId === null || !rights.allows('Write', 'TransactionalId', transactionalId);
}

function checkRequest({ acks, transactionalId }: Request, version: number, attributes: number): void {
  if (attributes & Attribute.transactional && transactionalId === null) {
    throw new ApiError(ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, 'The request has no transactional id.');
  }
  if (version < FIRST_VERSION_WITH_ZSTD && (attributes & Attribute.codec) === ZSTD) {
    throw new ApiError(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE, 'zstd needs Produce v7.');
  }
  if (acks < -1 || acks > 1) throw new ApiError(ErrorCode.INVALID_REQUIRED_ACKS, `acks is ${acks}.`);
}

/** One request, until each of its batches is committed or rejected. */
class PendingProduce {
  readonly responses: { name: string; topicId: string; partitionResponses: PartitionResponse[] }[] = [];
  readonly broker: BrokerContext;
  readonly call: Call;
  readonly acks: number;
  /** How long the request waits for the in-sync replicas, if it does. */
  readonly waitMs: number | undefined;
  unsettled = 0;
  holdsConnection = false;
  delayed: DelayedResponse<HandlerResult<Response>> | undefined = undefined;
  /** When the first batch was checked, by the wall clock. */
  startedMs: number | undefined = undefined;
  workerChecks: WorkerChecks | undefined = undefined;
  #leaderIds: number[] | undefined = undefined;

  constructor({ acks, timeoutMs }: Request, call: Call, broker: BrokerContext) {
    this.broker = broker;
    this.call = call;
    this.acks = acks;
    this.waitMs = acks === -1 ? timeoutMs : undefined;
  }

  setError(response: PartitionResponse, partition: Partition, error: unknown): void {
    if (error instanceof BatchError) Object.assign(response, error.responseFor(partition.name));
    else response.errorCode = partition.errorCodeFor(error);
    const { errorCode } = response;
    const isDiskFault = errorCode === ErrorCode.KAFKA_STORAGE_ERROR;
    if (isDiskFault || errorCode === ErrorCode.POLICY_VIOLATION) response.errorMessage = messageOf(error);
    if (isDiskFault || !EARLY_ERRORS.has(errorCode)) partition.traffic.failedProduceRequests++;
    const { leader: leaderId, leaderEpoch } = partition.image;
    if (errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER || leaderId < 0 || leaderId === this.broker.config.nodeId)
      return;
    response.currentLeader = { leaderId, leaderEpoch };
    this.#leaderIds ??= [];
    this.#leaderIds.push(leaderId);
  }

  settleOne(): void {
    if (--this.unsettled === 0) this.delayed?.onResponse(this.result());
  }

  result(): HandlerResult<Response> {
    const { responses } = this;
    if (this.acks !== 0) {
      if (!this.#leaderIds) return { responses };
      return { responses, nodeEndpoints: endpointsOf(this.#leaderIds, this.call, this.broker) };
    }
    // Closing the connection is the only way to tell a producer that wants no responses.
    for (const { partitionResponses } of responses) {
      const rejected = partitionResponses.find((response) => response.errorCode !== ErrorCode.NONE);
      if (rejected) return new Error(`a write with acks=0 was rejected with error ${rejected.errorCode}`);
    }
    return NO_RESPONSE;
  }
}

class PartitionResponse {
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

/** One batch of a request, from its check to its part of the response. */
class ProducedBatch implements Write {
  readonly partition: Partition;
  readonly waitMs: number | undefined;
  bytes: Buffer;
  /** The check sets this, before the partition sees the batch. */
  header!: BatchHeader;
  firstSequence: number | undefined;
  original: ProducerBatch | undefined = undefined;
  error: unknown = undefined;
  #transaction: TransactionalWrite | undefined = undefined;
  readonly #log: Log;
  readonly #pending: PendingProduce;
  readonly #response: PartitionResponse;
  /** This is set if the partition does not know the producer. */
  readonly #first: FirstBatch | undefined;

  constructor(
    bytes: Buffer,
    partition: Partition,
    pending: PendingProduce,
    response: PartitionResponse,
    first: FirstBatch | undefined,
  ) {
    this.#log = partition.logFor(-1);
    this.bytes = bytes;
    this.partition = partition;
    this.waitMs = pending.waitMs;
    this.firstSequence = first?.sequence;
    this.#pending = pending;
    this.#response = response;
    this.#first = first;
  }

  get rules(): BatchRules {
    return this.#log.config;
  }

  joinTransaction(transactionalId: string, alongside: readonly string[]): void {
    const { producerId, producerEpoch } = readHeader(this.bytes, 0);
    const adds = this.#pending.call.version >= FIRST_VERSION_THAT_ADDS_PARTITIONS;
    this.#transaction = { transactionalId, producerId, producerEpoch, partition: this.partition, adds, alongside };
    // Under Kafka 4's transactions every epoch begins at sequence 0.
    if (adds) this.firstSequence = 0;
  }

  /** Checks, verifies and stages the batch. Whatever comes of it ends in `settleOne`. */
  submit(): void {
    const { partition, bytes } = this;
    const pending = this.#pending;
    const { machine, replicas } = pending.broker;
    const { config } = this.#log;
    const nowMs = machine.clock.wallMs();
    const { thread } = pending.call;
    pending.unsettled++;
    try {
      if (pending.acks === -1) partition.expectEnoughReplicas(this.#log);
      pending.startedMs ??= nowMs;
      const maxInlineBytes = keepsCodec(bytes, config) ? MAX_INLINE_INFLATE_BYTES : MAX_INLINE_RECOMPRESS_BYTES;
      const checked =
        thread && hasPassedOn(thread, bytes, config)
          ? { bytes, header: readHeader(bytes, 0) }
          : checkBatch(bytes, config, nowMs, nowMs - pending.startedMs > MAX_INLINE_MS ? 0 : maxInlineBytes);
      if (!checked) {
        this.#checkOnWorker(nowMs);
        return;
      }
      this.#take(checked);
    } catch (error) {
      this.#reject(error);
      if (this.#response.errorCode === ErrorCode.MESSAGE_TOO_LARGE) partition.traffic.bytesRejected += bytes.length;
      return;
    }
    try {
      this.#expectReady();
      replicas.stage(partition, this);
    } catch (error) {
      if (error instanceof NotReady) {
        pending.holdsConnection = true;
        this.bytes = Buffer.from(this.bytes);
        void this.#appendAfter(error.ready);
      } else this.#rejectUnverified(error);
    }
  }

  /**
   * Throws NotReady while a slow disk has a backlog, while room is being made in the budget, or while the transaction's
   * coordinator is being asked.
   */
  #expectReady(): void {
    const { backlog } = this.#log.flusher;
    if (backlog) throw new NotReady(backlog);
    const { budget, transactions } = this.#pending.broker;
    budget.admit(this.partition, this.bytes.length);
    if (this.#transaction) transactions.verify(this.#transaction);
  }

  #take({ bytes, header }: Batch): void {
    this.bytes = bytes;
    this.header = header;
  }

  #checkOnWorker(nowMs: number): void {
    const pending = this.#pending;
    pending.holdsConnection = true;
    pending.workerChecks ??= new WorkerChecks(pending.broker.machine);
    pending.workerChecks.check(this.bytes, this.#log.config, nowMs).then(
      (checked) => {
        this.#take(checked);
        return this.#appendAfter(undefined);
      },
      (error: unknown) => this.#reject(error),
    );
  }

  /** The batch goes into the log in the turn in which it is verified, so its transaction cannot end in between. */
  async #appendAfter(wait: Promise<void> | undefined): Promise<void> {
    try {
      await wait;
      await whenReady(() => {
        this.#expectReady();
        this.partition.append([this]);
      });
    } catch (error) {
      this.#rejectUnverified(error);
    }
  }

  /** The partition calls this when the append is committed or has failed. */
  settle(): void {
    if (this.error instanceof EarlierSequenceError) void this.#searchForOriginal();
    else if (this.error !== undefined) this.#reject(this.error);
    else this.#acknowledge();
  }

  /** The batch may be a retry of one that is older than those which the producer's state remembers. */
  async #searchForOriginal(): Promise<void> {
    try {
      this.original = await findOriginal(this.#log, this.header);
    } catch (error) {
      this.error = error;
    }
    if (this.original) {
      this.error = undefined;
      // Nothing is written, but the original may not be committed yet.
      this.partition.append([this]);
    } else this.#reject(this.error);
  }

  #acknowledge(): void {
    const { header, original } = this;
    const response = this.#response;
    response.logStartOffset = this.#log.logStartOffset;
    // Producers take this code for a success that has no offset.
    if (original === UNLOCATED) response.errorCode = ErrorCode.DUPLICATE_SEQUENCE_NUMBER;
    else {
      if (this.#first) this.#pending.broker.replicas.firstBatches.forget(this.#first);
      response.baseOffset = original ? original.lastOffset - original.offsetDelta : header.baseOffset;
      if (original) response.logAppendTimeMs = original.timestamp;
      else if (header.attributes & Attribute.logAppendTime) response.logAppendTimeMs = header.maxTimestamp;
    }
    this.#pending.settleOne();
  }

  /** Most rejections reach the producer as a bare code, so the cause goes to the broker's log. */
  #reject(error: unknown): void {
    const response = this.#response;
    this.#pending.setError(response, this.partition, error);
    if (!EARLY_ERRORS.has(response.errorCode)) response.logStartOffset = this.#log.logStartOffset;
    if (error instanceof ApiError && response.errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER)
      this.#log.warn(`A batch was rejected: ${error.message}`);
    this.#pending.settleOne();
  }

  #rejectUnverified(error: unknown): void {
    const errorCode = this.partition.errorCodeFor(error);
    const { version } = this.#pending.call;
    if (errorCode === ErrorCode.KAFKA_STORAGE_ERROR) this.partition.traffic.failedProduceRequests++;
    const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && version < FIRST_VERSION_WITH_ABORTABLE;
    this.#response.errorCode = isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode;
    this.#response.errorMessage = messageOf(error);
    this.#pending.settleOne();
  }
}
