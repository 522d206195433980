import { isInternalTopic } from '../../metadata/topic-names.ts';
import type { Call } from '../../network/request-handler.ts';
import { DelayedResponse } from '../../network/request-handler.ts';
import { readInt64 } from '../../platform/bytes.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { Produce } from '../../protocol/messages/produce.ts';
import { checkBatch, onlyBatchOf } from '../../record/check.ts';
import { At, Attribute, type Batch, CODECS, HEADER_BYTES, MAGIC, readHeader } from '../../record/header.ts';
import type { Rights } from '../../security/authorizer.ts';
import type { Log } from '../../storage/log/log.ts';
import { type ApiHandler, type HandlerResult, serve } from '../api-handler.ts';
import type { BrokerContext } from '../context.ts';
import { findTopic, unknownCode } from '../context.ts';
import { CheckLine } from './check-line.ts';
import {
  explain,
  PartitionResponse,
  Pending,
  ProducedBatch,
  type Request,
  type Response,
  reject,
  rejectAdmission,
  type Target,
} from './produce-responses.ts';

/** Records that inflate to more than this are checked on a worker. Compressing anew costs far more. */
const MAX_INLINE_INFLATE_BYTES = 2 << 20;
const MAX_INLINE_RECOMPRESS_BYTES = 128 << 10;
/**
 * Many small batches can inflate to as much as one large one, so after this long the rest of a request goes there too.
 */
const MAX_INLINE_MS = 50;
const FIRST_VERSION_WITH_ZSTD = 7;
const FIRST_VERSION_THAT_ADDS_PARTITIONS = 12;
const FIRST_VERSION_WITH_IDS = 13;
const ZSTD = CODECS.indexOf('zstd');
const NO_BYTES = Buffer.alloc(0);

function handle(
  request: Request,
  call: Call,
  broker: BrokerContext,
): HandlerResult<Response> | DelayedResponse<HandlerResult<Response>> {
  const { version, rights } = call;
  const isBarred = rights !== undefined && lacksTransactionRight(request, rights);
  const pending = new Pending(request, call, broker);
  const { firstBatches, replication } = broker.replicas;
  let transactional: [batch: Buffer, target: Target][] | undefined;
  for (const { name, topicId, partitionData } of request.topicData) {
    const topic = findTopic(broker, name, topicId);
    const isInternal = topic !== undefined && isInternalTopic(topic.name);
    // An id that no topic has gives nothing away, but a name would.
    const isDenied =
      rights !== undefined &&
      (topic !== undefined || version < FIRST_VERSION_WITH_IDS) &&
      !rights.allows('Write', 'Topic', topic?.name ?? name);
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
        const batch = onlyBatchOf(records ?? NO_BYTES);
        const attributes = batch.readInt16BE(At.attributes);
        checkRequest(request, version, attributes);
        if (isInternal)
          throw new ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, 'Only a coordinator writes to its topic.');
        const log = partition.logFor(-1);
        if (first) firstBatches.expectConfirmed(first, replication !== undefined && partition.image.leaderEpoch > 0);
        const target = { partition, log, response, pending, admission: undefined, first };
        if (attributes & Attribute.transactional) {
          transactional ??= [];
          transactional.push([batch, target]);
        } else submit(broker, batch, target);
      } catch (error) {
        explain({ response, partition, pending }, error);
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
  pending.later = new DelayedResponse(pending.holdsConnection);
  return pending.later;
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

function submit(broker: BrokerContext, batch: Buffer, target: Target): void {
  const { machine, replicas, transactions } = broker;
  const { partition, log, pending, admission } = target;
  const { config } = log;
  const nowMs = machine.clock.wallMs();
  const keepsCodec =
    config.compressionType === 'producer' ||
    config.compressionType === CODECS[batch.readInt16BE(At.attributes) & Attribute.codec];
  let checked: Batch | undefined;
  try {
    if (pending.acks === -1) partition.expectEnoughReplicas(log);
    pending.startedMs ??= nowMs;
    const maxInlineBytes = keepsCodec ? MAX_INLINE_INFLATE_BYTES : MAX_INLINE_RECOMPRESS_BYTES;
    checked = checkBatch(batch, config, nowMs, nowMs - pending.startedMs > MAX_INLINE_MS ? 0 : maxInlineBytes);
  } catch (error) {
    reject(target, error);
    if (target.response.errorCode === ErrorCode.MESSAGE_TOO_LARGE) partition.traffic.bytesRejected += batch.length;
    return;
  }
  let wait: Promise<void> | undefined;
  try {
    wait = checked && admission && transactions.admit(admission);
  } catch (error) {
    rejectAdmission(target, error);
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
      reject(target, error);
      pending.settleOne();
    },
  );
}

/** The batch goes into the log in the turn in which it is admitted, so its transaction cannot end in between. */
async function appendWhenAdmitted({ transactions }: BrokerContext, checked: Batch, target: Target): Promise<void> {
  const { partition, admission, pending } = target;
  try {
    if (admission)
      for (let wait = transactions.admit(admission); wait; wait = transactions.admit(admission)) await wait;
  } catch (error) {
    rejectAdmission(target, error);
    pending.settleOne();
    return;
  }
  partition.append([new ProducedBatch(checked, target)]);
}

export const produce: ApiHandler = {
  ...serve(Produce, handle),
  endRun: ({ replicas }) => replicas.appendStaged(),
};
