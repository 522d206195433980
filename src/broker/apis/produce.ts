import type { Log } from '../../log/log.ts';
import type { ProducerBatch } from '../../log/producers.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { readInt64 } from '../../platform/bytes.ts';
import { messageOf } from '../../platform/errors.ts';
import type { RequestOf, ResponseOf } from '../../protocol/api.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Produce } from '../../protocol/messages/produce.ts';
import { BatchError, type RecordError } from '../../record/batch-error.ts';
import { type CheckedBatch, checkBatch } from '../../record/check.ts';
import { onlyBatchOf } from '../../record/check-header.ts';
import { At, Attribute, type BatchHeader, CODECS, readHeader } from '../../record/header.ts';
import type { Partition, Write } from '../../replication/partition.ts';
import type { Rights } from '../../security/rights.ts';
import type { Admission } from '../../transactions/coordinator.ts';
import { type ApiHandler, type Call, NO_RESPONSE, type Outcome, serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { findTopic, unknownCode } from '../find-partition.ts';
import { Later } from '../later.ts';
import { endpointsOf } from '../leader-hints.ts';
import { CheckLine } from '../limits/check-line.ts';

/** Records that inflate to more than this are checked on a worker. Compressing anew costs far more. */
const MAX_INLINE_INFLATE_BYTES = 2 << 20;
const MAX_INLINE_RECOMPRESS_BYTES = 128 << 10;
/** Many small batches can inflate to as much as one large one, so after this long the rest of a request goes there too. */
const MAX_INLINE_MS = 50;
const FIRST_VERSION_WITH_ZSTD = 7;
const FIRST_VERSION_THAT_ADDS_PARTITIONS = 12;
const FIRST_VERSION_WITH_IDS = 13;
const FIRST_VERSION_WITH_ABORTABLE = 11;
const ZSTD = CODECS.indexOf('zstd');
const NO_BYTES = Buffer.alloc(0);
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

type Request = RequestOf<typeof Produce>;
type Response = ResponseOf<typeof Produce>;

/** The answer for one partition. */
class Answer {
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
class Pending {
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

class ProducedBatch implements Write {
  readonly bytes: Buffer;
  readonly header: BatchHeader;
  original: ProducerBatch | undefined = undefined;
  error: unknown = undefined;
  readonly mustBeginAtZero: boolean;
  readonly waitMs: number | undefined;
  readonly #target: Target;

  constructor({ bytes, header }: CheckedBatch, target: Target) {
    this.bytes = bytes;
    this.header = header;
    this.mustBeginAtZero = target.mustBeginAtZero || target.admission?.adds === true;
    this.waitMs = target.pending.waitMs;
    this.#target = target;
  }

  settle(): void {
    const { header, original } = this;
    const { answer, log, pending } = this.#target;
    if (this.error !== undefined) refuse(this.#target, this.error);
    else {
      answer.logStartOffset = log.earliestOffset;
      answer.baseOffset = original ? original.lastOffset - original.offsetDelta : header.baseOffset;
      if (original) answer.logAppendTimeMs = original.timestamp;
      else if (header.attributes & Attribute.logAppendTime) answer.logAppendTimeMs = header.maxTimestamp;
    }
    pending.settleOne();
  }
}

interface Target {
  partition: Partition;
  log: Log;
  answer: Answer;
  pending: Pending;
  /** For a batch of a transaction. */
  admission: Admission | undefined;
  mustBeginAtZero: boolean;
}

function handle(request: Request, call: Call, broker: BrokerContext): Outcome<Response> | Later<Outcome<Response>> {
  const { version, rights } = call;
  const isBarred = rights !== undefined && lacksTransactionRight(request, rights);
  const pending = new Pending(request, call, broker);
  const firstBatches = broker.replicas.replication?.firstBatches;
  let transactional: [batch: Buffer, target: Target][] | undefined;
  for (const { name, topicId, partitionData } of request.topicData) {
    const topic = findTopic(broker, name, topicId);
    const isInternal = topic !== undefined && isInternalTopic(topic.name);
    // An id that no topic has gives nothing away, but a name would.
    const isDenied =
      rights !== undefined &&
      (topic !== undefined || version < FIRST_VERSION_WITH_IDS) &&
      !rights.allows('Write', 'Topic', topic?.name ?? name);
    const partitionResponses: Answer[] = [];
    pending.responses.push({ name, topicId, partitionResponses });
    for (const { index, records } of partitionData) {
      const answer = new Answer(index);
      partitionResponses.push(answer);
      if (isBarred || isDenied) {
        answer.errorCode = isBarred
          ? ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
          : ErrorCode.TOPIC_AUTHORIZATION_FAILED;
        continue;
      }
      firstBatches?.note(records, name || topicId, index);
      const partition = topic?.partitions[index];
      if (!partition) {
        answer.errorCode = unknownCode(topic, version >= FIRST_VERSION_WITH_IDS);
        continue;
      }
      partition.traffic.produceRequests++;
      try {
        const batch = onlyBatchOf(records ?? NO_BYTES);
        const attributes = batch.readInt16BE(At.attributes);
        checkRequest(request, version, attributes);
        if (isInternal)
          throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, 'Only a coordinator writes to its topic.');
        const log = partition.logFor(-1);
        const mustBeginAtZero =
          firstBatches !== undefined &&
          isFromStranger(batch, log) &&
          firstBatches.hasSeen(batch, name || topicId, index);
        const target = { partition, log, answer, pending, admission: undefined, mustBeginAtZero };
        if (attributes & Attribute.transactional) {
          transactional ??= [];
          transactional.push([batch, target]);
        } else submit(broker, batch, target);
      } catch (error) {
        explain({ answer, partition, pending }, error);
      }
    }
  }
  if (transactional) {
    const transactionalId = request.transactionalId as string;
    const adds = version >= FIRST_VERSION_THAT_ADDS_PARTITIONS;
    const alongside = transactional.map(([, { partition }]) => partition.name);
    for (const [batch, target] of transactional) {
      const { producerId, producerEpoch } = readHeader(batch, 0);
      target.admission = { transactionalId, producerId, producerEpoch, partition: target.partition, adds, alongside };
      submit(broker, batch, target);
    }
  }
  if (pending.unsettled === 0) return pending.outcome();
  pending.later = new Later(pending.holdsConnection);
  return pending.later;
}

function isFromStranger(batch: Buffer, { producers }: Log): boolean {
  return batch.readInt32BE(At.baseSequence) > 0 && !producers.get(readInt64(batch, At.producerId));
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

function submit(broker: BrokerContext, batch: Buffer, target: Target): void {
  const { machine, replicas, transactions } = broker;
  const { partition, log, pending, admission } = target;
  const { config } = log;
  const nowMs = machine.clock.wallMs();
  const keepsCodec =
    config.compressionType === 'producer' ||
    config.compressionType === CODECS[batch.readInt16BE(At.attributes) & Attribute.codec];
  let checked: CheckedBatch | undefined;
  try {
    if (pending.acks === -1) partition.expectEnoughReplicas(log);
    pending.startedMs ??= nowMs;
    const maxInlineBytes = keepsCodec ? MAX_INLINE_INFLATE_BYTES : MAX_INLINE_RECOMPRESS_BYTES;
    checked = checkBatch(batch, config, nowMs, nowMs - pending.startedMs > MAX_INLINE_MS ? 0 : maxInlineBytes);
  } catch (error) {
    refuse(target, error);
    if (target.answer.errorCode === ErrorCode.MESSAGE_TOO_LARGE) partition.traffic.bytesRejected += batch.length;
    return;
  }
  let wait: Promise<void> | undefined;
  try {
    wait = checked && admission && transactions.admit(admission);
  } catch (error) {
    refuseAdmission(target, error);
    return;
  }
  pending.unsettled++;
  if (checked && !wait) {
    replicas.stage(partition, new ProducedBatch(checked, target));
    return;
  }
  pending.holdsConnection = true;
  pending.line ??= new CheckLine(machine);
  const kept = checked
    ? Promise.resolve({ ...checked, bytes: Buffer.from(checked.bytes) })
    : pending.line.check(batch, config, nowMs);
  kept.then(
    (own) => appendWhenAdmitted(broker, own, target),
    (error: unknown) => {
      refuse(target, error);
      pending.settleOne();
    },
  );
}

/** The batch goes into the log in the turn in which it is admitted, so its transaction cannot end in between. */
async function appendWhenAdmitted(
  { transactions }: BrokerContext,
  checked: CheckedBatch,
  target: Target,
): Promise<void> {
  const { partition, admission, pending } = target;
  try {
    if (admission)
      for (let wait = transactions.admit(admission); wait; wait = transactions.admit(admission)) await wait;
  } catch (error) {
    refuseAdmission(target, error);
    pending.settleOne();
    return;
  }
  partition.append([new ProducedBatch(checked, target)]);
}

function refuseAdmission({ partition, answer, pending }: Target, error: unknown): void {
  const errorCode = partition.errorCodeFor(error);
  const isTooNew = errorCode === ErrorCode.TRANSACTION_ABORTABLE && pending.version < FIRST_VERSION_WITH_ABORTABLE;
  answer.errorCode = isTooNew ? ErrorCode.INVALID_TXN_STATE : errorCode;
  answer.errorMessage = messageOf(error);
}

/** Most refusals reach the producer as a bare code, so the cause goes to the broker's log. */
function refuse(target: Target, error: unknown): void {
  const { log, answer } = target;
  explain(target, error);
  if (!EARLY_FAULTS.has(answer.errorCode)) answer.logStartOffset = log.earliestOffset;
  if (error instanceof ApiError && answer.errorCode !== ErrorCode.NOT_LEADER_OR_FOLLOWER)
    log.warn(`A batch was refused: ${error.message}`);
}

function explain(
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

export const produce: ApiHandler = {
  ...serve(Produce, handle),
  endRun: ({ replicas }) => replicas.appendStaged(),
};
