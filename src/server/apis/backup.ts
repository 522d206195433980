// The requests of `klamm backup`. None makes the broker write to a place that the client names.

import { topicValue } from '../../config/precedence.ts';
import { forgettingPlaceRecords, notingRecords, shortIdOf } from '../../metadata/backup-places.ts';
import { rejectionOf } from '../../metadata/decisions/api-result.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { encodeRecords, Level, type MetadataRecord, ResourceType } from '../../metadata/records.ts';
import { HOLDER } from '../../metadata/stored-configs.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { CheckCut, CutLogs, CutStep, NoteBackup, ReadMetadata } from '../../protocol/backup-messages.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { sizeAcrossTiers } from '../../replication/backup-holds.ts';
import { readLog } from '../../storage/log/read.ts';
import { type BrokerContext, serve } from '../context.ts';

const POLICIES = [
  'cleanup.policy',
  'retention.ms',
  'retention.bytes',
  'delete.retention.ms',
  'min.compaction.lag.ms',
  'klamm.retention.max.ms',
];

export const cutLogs = serve(CutLogs, ({ runId, url, step, pauseMs }, _call, { backupHolds: holds, machine }) => {
  try {
    if (step === CutStep.hold) holds.hold(runId, url);
    else if (step === CutStep.pause) holds.pause(runId, pauseMs);
    else if (step === CutStep.resume) holds.resume(runId);
    else if (step === CutStep.renew) holds.renew(runId);
    else if (step === CutStep.end) holds.end(runId);
    else throw new ApiError(ErrorCode.INVALID_REQUEST, `A cut has no step ${step}.`);
    const partitions = (step <= CutStep.pause ? holds.logsOf(runId) : []).map(({ partition, log }) => ({
      topicId: partition.topic.id,
      partition: partition.index,
      leaderEpoch: partition.image.leaderEpoch,
      startOffset: Math.min(log.logStartOffset, log.highWatermark),
      endOffset: log.highWatermark,
      // The sizes take time, which the pause does not have.
      sizeBytes: step === CutStep.hold ? sizeAcrossTiers(log) : 0,
    }));
    return { wallMs: Math.floor(machine.clock.wallMs()), partitions };
  } catch (error) {
    return rejectionOf(error);
  }
});

export const checkCut = serve(CheckCut, (request, _call, { backupHolds: holds, replicas }) => {
  const { runId, topicId, emptyAtOffset: offset, releases } = request;
  return whenReady(() => {
    const partition = replicas.byId.get(topicId)?.partitions[request.partition];
    if (!partition) throw new ApiError(ErrorCode.UNKNOWN_TOPIC_ID, 'The topic has been deleted since the cut.');
    const { stored, log } = holds.expectHeld(runId, partition);
    const range = { offset, endOffset: log.highWatermark, maxBytes: 1, mayExceed: true };
    const isAtEnd = offset >= log.localLogStartOffset && !readLog(log, range);
    if (releases) stored.backupHolds.delete(runId);
    return {
      startOffset: log.logStartOffset,
      cleanedOffset: Math.max(stored.purgedOffset, stored.cleanedOffset),
      isBeingCleaned: stored.isBeingCleaned,
      isAtEnd,
    };
  }).catch(rejectionOf);
});

/** A broker's own configs describe its machine, and may hold its passwords. */
function isOfOneBroker(record: MetadataRecord): boolean {
  if (record.type !== 'Config') return record.type === 'RegisterBroker';
  const isShared = record.resourceName === '' || record.resourceName === HOLDER;
  return record.resourceType === ResourceType.broker && !isShared;
}

function policiesOf({ controller: { image }, layers }: BrokerContext) {
  return [...image.topics.values()].flatMap(({ name: topic, id: topicId }) => {
    const [configs, own] = [image.configs(ResourceType.topic, topic), layersOfTopic(topic, layers)];
    return POLICIES.map((name) => ({ topicId, name, value: String(topicValue(name, configs, own)) }));
  });
}

export const readMetadata = serve(ReadMetadata, async (_request, { rights }, broker) => {
  const { controller, clusterId } = broker;
  try {
    // In a cluster a change first reads all that the other brokers have stored.
    await controller.change(() => ({ records: [], result: undefined }));
    const denied = [...controller.image.topics.keys()].find((name) => rights?.allows('Read', 'Topic', name) === false);
    if (denied !== undefined) {
      const message = `A backup needs Read on every topic, the internal ones too, and this user lacks it on ${denied}.`;
      throw new ApiError(ErrorCode.TOPIC_AUTHORIZATION_FAILED, message);
    }
    const records = [...controller.image.records()].filter((record) => !isOfOneBroker(record));
    return { clusterId, records: encodeRecords(records, Level.oldest), policies: policiesOf(broker) };
  } catch (error) {
    return rejectionOf(error);
  }
});

export const noteBackup = serve(NoteBackup, ({ forgets, orderIds, ...place }, _call, { controller, clusterId }) =>
  controller
    .change((image) => ({
      records: forgets
        ? forgettingPlaceRecords(image, place.url)
        : notingRecords(image, { ...place, clusterId, orders: orderIds.map(shortIdOf) }),
      result: {},
    }))
    .catch(rejectionOf),
);
