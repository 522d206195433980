// A dead letter says in its headers which record a share group has given up, and why. It goes to the partition of the
// dead-letter topic whose number is the record's, modulo their count.

import { batchesIn } from '../../client/fetch.ts';
import { DEAD_LETTER_TOPIC, deadLetterNameFault, TAKES_DEAD_LETTERS } from '../../config/group-configs.ts';
import { type LogConfig, resolveLogConfig } from '../../config/log-config.ts';
import { brokerValue, topicValue } from '../../config/precedence.ts';
import { decideCreateTopics, USE_DEFAULT } from '../../metadata/decisions/topics.ts';
import { hasDeadLetters } from '../../metadata/features.ts';
import { ResourceType } from '../../metadata/records.ts';
import { DelayedResponse } from '../../network/request-handler.ts';
import { KlammError } from '../../platform/errors.ts';
import type { ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { Produce } from '../../protocol/messages/produce.ts';
import { BatchBuilder, encodeRecord, MAX_FRAMING_BYTES } from '../../record/build.ts';
import { type LogRecord, readRecords } from '../../record/cursor.ts';
import { HEADER_BYTES } from '../../record/header.ts';
import { Sink } from '../../record/sink.ts';
import type { Partition } from '../../replication/partition.ts';
import type { BrokerContext } from '../context.ts';
import { fetchOwn, OWN_CALL } from '../fetch/own-fetch.ts';
import { produce } from '../produce/produce.ts';
import { creationRulesOn } from '../topic-creation.ts';
import type { Run } from './window.ts';

const AUTO_CREATE = 'errors.deadletterqueue.auto.create.topics.enable';
const PRODUCE_TIMEOUT_MS = 10_000;
const MAX_BATCH_BYTES = 1024 * 1024;
const SCRATCH_BYTES = 1024;

export function deadLetterTopicOf({ groups, controller }: BrokerContext, groupId: string): string | undefined {
  return (hasDeadLetters(controller.image) && groups.settingsOf(groupId).deadLetterTopic) || undefined;
}

function fault(cause: string): KlammError {
  return new KlammError(
    'KLAMM_DEAD_LETTERS_HELD',
    `${cause} To go on without dead letters, delete the group's ${DEAD_LETTER_TOPIC}.`,
  );
}

/**
 * Writes one batch, with letters for the first of the runs' offsets, and returns how far it has come. It resolves once
 * they are committed. If the group no longer has a dead-letter topic, there is nothing to write.
 */
export async function writeDeadLetters(
  broker: BrokerContext,
  groupId: string,
  source: Partition,
  runs: readonly Readonly<Run>[],
): Promise<{ lastOffset: number; count: number }> {
  const name = deadLetterTopicOf(broker, groupId);
  if (name === undefined) return { lastOffset: Infinity, count: 0 };
  const topic = await usableTopic(broker, name);
  const configs = broker.controller.image.configs(ResourceType.topic, name);
  const maxBytes = Number(topicValue('max.message.bytes', configs, broker.layers));
  const { copiesDeadLetters } = broker.groups.settingsOf(groupId);
  const log = source.logFor(-1);
  if (copiesDeadLetters) checkCopying(broker, source, name, resolveLogConfig(configs, broker.layers));
  const originals = copiesDeadLetters
    ? await readOriginals(broker, source, runs[0]?.firstOffset ?? 0)
    : { records: new Map<number, LogRecord>(), endOffset: Infinity };
  const batch = new BatchBuilder();
  const scratch = new Sink(Buffer.allocUnsafe(SCRATCH_BYTES));
  const nowMs = broker.machine.clock.wallMs();
  let lastOffset = -1;
  for (const { offset, run } of offsetsIn(runs)) {
    if (offset >= originals.endOffset) break;
    const headers = Object.entries({
      topic: source.topic.name,
      partition: source.index,
      offset,
      group: groupId,
      'delivery.count': run.deliveryCount,
      message: run.isRejected ? 'Offset rejected by client.' : 'Offset delivery count exceeded the threshold.',
    }).map(([word, value]) => ({ name: `__dlq.errors.${word}`, value: Buffer.from(String(value)) }));
    const { key = null, value = null, headers: own = [], timestamp: ownMs = -1 } = originals.records.get(offset) ?? {};
    const arrivalMs = originals.records.has(offset) ? log.ages?.arrivals.timeOf(offset) : undefined;
    // Under a maximum age, a copy is as old as its record.
    const timestamp = arrivalMs === undefined ? nowMs : Math.min(arrivalMs, nowMs, ownMs < 0 ? Infinity : ownMs);
    // Kafka leaves out the record's own headers, and an erasure by one of them would then miss the copy.
    let letter = encodeRecord({ key, value, timestamp, headers: [...own, ...headers] }, scratch);
    // A record that the topic can never take is still named by its letter.
    if (letter.end + HEADER_BYTES + MAX_FRAMING_BYTES > maxBytes)
      letter = encodeRecord({ timestamp, headers }, scratch);
    if (!batch.hasRoomFor(letter, Math.min(maxBytes, MAX_BATCH_BYTES))) break;
    batch.add(letter, timestamp);
    lastOffset = offset;
  }
  const index = source.index % topic.partitions.length;
  const topicData = [{ name, topicId: topic.id, partitionData: [{ index, records: batch.build({}) }] }];
  const request = { transactionalId: null, acks: -1, timeoutMs: PRODUCE_TIMEOUT_MS, topicData };
  const leader = topic.partitions[index]?.leader ?? -1;
  if (leader < 0) throw fault(`${name}-${index} has no leader.`);
  const { replication, nodeId } = broker.replicas;
  const response = await (replication && leader !== nodeId
    ? replication.peers.call(leader, Produce, Produce.maxVersion, request)
    : produceHere(broker, request));
  const { errorCode, errorMessage } = response.responses?.[0]?.partitionResponses?.[0] ?? {};
  if (errorCode === ErrorCode.NONE) return { lastOffset, count: batch.count };
  const advice =
    errorCode === ErrorCode.TOPIC_AUTHORIZATION_FAILED ? 'Allow the brokers to write to it.' : errorMessage;
  throw fault(`${name}-${index} rejects them with error ${errorCode}.${advice ? ` ${advice}` : ''}`);
}

/** Throws unless copies in the topic would keep to the source's maximum age and its erasures. */
function checkCopying({ eraser }: BrokerContext, source: Partition, name: string, target: LogConfig): void {
  const log = source.logFor(-1);
  const { maxAgeMs } = log.config;
  const since = `on ${name}, since it gets copies from ${source.topic.name}.`;
  if (target.maxAgeMs > maxAgeMs) throw fault(`Set klamm.retention.max.ms=${maxAgeMs} or less ${since}`);
  if (maxAgeMs < Infinity && target.timestampType !== 'CreateTime')
    throw fault(`Set message.timestamp.type=CreateTime ${since}`);
  // A compacted log serves the records that an erasure names by a header until it has been rewritten.
  const pending = log.erasures.find(
    ({ id, headers }) => headers.length < (eraser.orders.byId.get(id)?.headers.length ?? 0),
  );
  if (pending)
    throw fault(`No copies are made until the erasure ${pending.id} has been carried out in ${source.name}.`);
}

function* offsetsIn(runs: readonly Readonly<Run>[]): Generator<{ offset: number; run: Readonly<Run> }> {
  for (const run of runs) for (let offset = run.firstOffset; offset <= run.lastOffset; offset++) yield { offset, run };
}

async function usableTopic(broker: BrokerContext, name: string) {
  const { controller, layers } = broker;
  const nameFault = deadLetterNameFault(name, layers);
  if (nameFault) throw fault(`${name} cannot take them: ${nameFault}.`);
  if (!controller.image.topics.has(name) && brokerValue(AUTO_CREATE, layers) === true) {
    const configs = [
      { name: TAKES_DEAD_LETTERS, value: 'true' },
      { name: 'message.timestamp.type', value: 'CreateTime' },
    ];
    const topics = [{ name, numPartitions: USE_DEFAULT, replicationFactor: USE_DEFAULT, assignments: [], configs }];
    const [outcome] = await controller.changeAs({ part: 'A share group with a dead letter' }, (image) =>
      decideCreateTopics(image, { topics, validateOnly: false }, creationRulesOn(broker)),
    );
    if (!controller.image.topics.has(name)) throw fault(`${name} cannot be created. ${outcome?.errorMessage}`);
  }
  const topic = controller.image.topics.get(name);
  if (!topic)
    throw fault(`There is no topic ${name}. Create it with ${TAKES_DEAD_LETTERS}=true, or set ${AUTO_CREATE}=true.`);
  if (topicValue(TAKES_DEAD_LETTERS, controller.image.configs(ResourceType.topic, name), layers) === true) return topic;
  throw fault(`Set ${TAKES_DEAD_LETTERS}=true on the topic ${name}.`);
}

/** Reads some records as a consumer would. Below `endOffset`, one that is missing is no longer in the log. */
async function readOriginals(broker: BrokerContext, source: Partition, offset: number) {
  const place = { topic: source.topic.name, partition: source.index };
  const fetched = await fetchOwn(broker, { ...place, offset, isolation: 'read_uncommitted' });
  const records = new Map<number, LogRecord>();
  let endOffset = offset + 1;
  let sizeBytes = 0;
  for (const { header, bytes, isHidden } of batchesIn(place, fetched)) {
    endOffset = header.lastOffset + 1;
    if (isHidden) continue;
    for (const record of readRecords(bytes)) {
      records.set(record.offset, record);
      sizeBytes += record.value?.length ?? 0;
    }
    if (sizeBytes >= MAX_BATCH_BYTES) break;
  }
  return { records, endOffset };
}

/** The batch takes the way of any producer's, with the topic's checks and its compression. */
function produceHere(broker: BrokerContext, request: object): Promise<ResponseOf<typeof Produce>> {
  return new Promise((resolve) => {
    const result = produce.handle(request as never, { ...OWN_CALL, version: Produce.maxVersion }, broker);
    if (result instanceof DelayedResponse) result.onResponse = resolve;
    else resolve(result as object);
    produce.endRun?.(broker);
  });
}
