// The requests that ask about a partition's log or delete its records, apart from Produce and Fetch.

import { topicNameFault } from '../../metadata/topic-names.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { groupBy } from '../../platform/lists.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import { allInTurns } from '../../platform/time/turns.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { AlterReplicaLogDirs } from '../../protocol/messages/alter-replica-log-dirs.ts';
import { DeleteRecords } from '../../protocol/messages/delete-records.ts';
import { DescribeLogDirs } from '../../protocol/messages/describe-log-dirs.ts';
import { DescribeProducers } from '../../protocol/messages/describe-producers.ts';
import { ListOffsets } from '../../protocol/messages/list-offsets.ts';
import { OffsetForLeaderEpoch } from '../../protocol/messages/offset-for-leader-epoch.ts';
import type { Partition } from '../../replication/partition.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import type { Log } from '../../storage/log/log.ts';
import type { StoredLog } from '../../storage/manager/stored-log.ts';
import { type BrokerContext, serve } from '../context.ts';
import { lookUp, Time } from '../offset-lookup.ts';

/** A sync that takes longer is not waited for, and the request sees only what is committed. */
const MAX_SYNC_WAIT_MS = 1000;
/** A log that stays closed for longer is reported as offline. */
const MAX_REOPEN_WAIT_MS = 10_000;
/** A request for many partitions lets other clients in this often. */
const MAX_TURN_MS = 2;
const LOGS_PER_TURN = 1000;
const FIRST_VERSION_THAT_WAITS = 5;
const FIRST_VERSIONS = new Map<number, number>([
  [Time.latest, 1],
  [Time.earliest, 1],
  [Time.newest, 7],
  [Time.earliestLocal, 8],
  [Time.latestTiered, 9],
  [Time.pendingUpload, 11],
]);

/** Gives a wait for the syncs that are under way in a request's partitions, if there are any. */
function pendingSyncs(
  { replicas, machine }: BrokerContext,
  topics: readonly { name: string; partitions: readonly { partitionIndex: number }[] }[],
): Promise<unknown> | undefined {
  const syncs: Promise<unknown>[] = [];
  for (const { name, partitions } of topics) {
    const hosted = replicas.byName.get(name)?.partitions;
    for (const { partitionIndex } of partitions) {
      const sync = hosted?.[partitionIndex]?.leaderState?.pendingSync;
      if (sync) syncs.push(sync);
    }
  }
  return syncs.length > 0 ? withTimeout(machine.clock, MAX_SYNC_WAIT_MS, Promise.all(syncs), () => {}) : undefined;
}

export const listOffsets = serve(ListOffsets, async (request, { version }, broker) => {
  const { replicas, tiers } = broker;
  const { clock } = broker.machine;
  await pendingSyncs(broker, request.topics);
  const countsByTopic = new Map<string, Map<number, number>>();
  for (const { name, partitions } of request.topics) {
    const counts = countsByTopic.get(name) ?? new Map<number, number>();
    countsByTopic.set(name, counts);
    for (const { partitionIndex } of partitions) counts.set(partitionIndex, (counts.get(partitionIndex) ?? 0) + 1);
  }
  const topics = [];
  let turnEndMs = clock.monotonicMs() + MAX_TURN_MS;
  for (const { name, partitions } of request.topics) {
    const counts = countsByTopic.get(name) as Map<number, number>;
    const responses = [];
    for (const { partitionIndex, currentLeaderEpoch, timestamp } of partitions) {
      const count = counts.get(partitionIndex);
      // A partition that is named twice is rejected once.
      if (!counts.delete(partitionIndex)) continue;
      if (clock.monotonicMs() > turnEndMs) {
        await clock.nextTurn();
        turnEndMs = clock.monotonicMs() + MAX_TURN_MS;
      }
      const partition = replicas.byName.get(name)?.partitions[partitionIndex];
      const isKnownTime = timestamp >= 0 || version >= (FIRST_VERSIONS.get(timestamp) ?? Infinity);
      if (count !== 1) responses.push({ partitionIndex, errorCode: ErrorCode.INVALID_REQUEST });
      else if (!isKnownTime) responses.push({ partitionIndex, errorCode: ErrorCode.UNSUPPORTED_VERSION });
      else if (!partition) responses.push({ partitionIndex, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION });
      else {
        try {
          const log = partition.logFor(currentLeaderEpoch);
          const knowsEnd = partition.leaderState?.knowsEnd ?? true;
          const found = await lookUp(log, tiers, timestamp, request);
          // A new leader's high watermark can be below the one that the old leader gave out.
          const isInDoubt = !knowsEnd && (timestamp === Time.latest || (timestamp >= 0 && found.offset === undefined));
          const errorCode =
            version >= FIRST_VERSION_THAT_WAITS ? ErrorCode.OFFSET_NOT_AVAILABLE : ErrorCode.LEADER_NOT_AVAILABLE;
          const { offset, timestamp: foundAt, leaderEpoch } = found;
          responses.push(
            isInDoubt ? { partitionIndex, errorCode } : { partitionIndex, offset, timestamp: foundAt, leaderEpoch },
          );
        } catch (error) {
          responses.push({ partitionIndex, errorCode: partition.errorCodeFor(error) });
        }
      }
    }
    topics.push({ name, partitions: responses });
  }
  return { topics };
});

export const offsetForLeaderEpoch = serve(OffsetForLeaderEpoch, (request, _call, { replicas, tiers }) => ({
  topics: request.topics.map(({ topic, partitions }) => ({
    topic,
    partitions: partitions.map(({ partition: index, currentLeaderEpoch, leaderEpoch }) => {
      const partition = replicas.byName.get(topic)?.partitions[index];
      if (!partition) return { partition: index, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION };
      try {
        const log = partition.logFor(currentLeaderEpoch);
        const end = (tiers?.of(log)?.epochs() ?? log.epochs).endOf(leaderEpoch, log.logEndOffset);
        return { partition: index, leaderEpoch: end?.epoch ?? -1, endOffset: end?.endOffset ?? -1 };
      } catch (error) {
        return { partition: index, errorCode: partition.errorCodeFor(error) };
      }
    }),
  })),
}));

async function deleteFrom(partition: Partition | undefined, offset: number, timeoutMs: number) {
  if (!partition) return { lowWatermark: -1, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION };
  try {
    const lowWatermark = await partition.expectLeader().deleteRecordsBefore(offset, timeoutMs);
    return { lowWatermark, errorCode: ErrorCode.NONE };
  } catch (error) {
    return { lowWatermark: -1, errorCode: partition.errorCodeFor(error) };
  }
}

export const deleteRecords = serve(DeleteRecords, async (request, _call, broker) => {
  const { replicas, machine } = broker;
  await pendingSyncs(broker, request.topics);
  const topics = request.topics.map(async ({ name, partitions }) => {
    const responses = allInTurns(machine.clock, partitions, async ({ partitionIndex, offset }) => ({
      partitionIndex,
      ...(await deleteFrom(replicas.byName.get(name)?.partitions[partitionIndex], offset, request.timeoutMs)),
    }));
    return { name, partitions: await responses };
  });
  return { topics: await Promise.all(topics) };
});

function producersOf(topic: string, partition: Partition | undefined) {
  const fault = topicNameFault(topic);
  if (fault) return { errorCode: ErrorCode.INVALID_TOPIC_EXCEPTION, errorMessage: `Topic name is invalid: ${fault}` };
  if (!partition) return { errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION };
  if (!partition.isHosted) return { errorCode: ErrorCode.NOT_LEADER_OR_FOLLOWER };
  const log = partition.stored?.servedLog;
  if (!log) return { errorCode: ErrorCode.KAFKA_STORAGE_ERROR };
  const activeProducers = log.producers.all().map((producer) => ({
    producerId: producer.id,
    producerEpoch: producer.epoch,
    lastSequence: producer.batches.at(-1)?.lastSequence ?? -1,
    lastTimestamp: producer.lastTimestamp,
    coordinatorEpoch: producer.coordinatorEpoch,
    currentTxnStartOffset: producer.transactionFirstOffset,
  }));
  return { activeProducers };
}

export const describeProducers = serve(DescribeProducers, ({ topics }, _call, { replicas }) => {
  // A partition that is named many times would multiply the response.
  const seen = new Set<string>();
  const isNew = (name: string): boolean => seen.size < seen.add(name).size;
  return {
    topics: topics.map(({ name, partitionIndexes }) => ({
      name,
      partitions: partitionIndexes
        .filter((index) => isNew(`${name}-${index}`))
        .map((index) => ({
          partitionIndex: index,
          ...producersOf(name, replicas.byName.get(name)?.partitions[index]),
        })),
    })),
  };
});

/** Returns undefined for a log that is offline, or is deleted meanwhile. */
async function sizeOf(log: Log | undefined): Promise<number | undefined> {
  const summary = log && (await whenReady(() => log.summarise()).catch(() => undefined));
  return summary?.segments.reduce((total, segment) => total + segment.sizeBytes, 0);
}

/** A log is closed for the last step of a move, and Kafka's tools would take it for offline. */
function untilReopened({ machine }: BrokerContext, stored: StoredLog): Promise<void> {
  return withTimeout(machine.clock, MAX_REOPEN_WAIT_MS, stored.untilReopened(), () => {});
}

/** A log that is moving is listed in both of its directories, and in the next as a future one. */
async function placesOf(broker: BrokerContext, stored: StoredLog) {
  let partitionSize = await sizeOf(stored.log);
  if (partitionSize === undefined) {
    await untilReopened(broker, stored);
    partitionSize = await sizeOf(stored.log);
  }
  const { topic, partition: partitionIndex, directory, move } = stored;
  const home = partitionSize === undefined ? [] : [{ directory, topic, partitionIndex, partitionSize }];
  if (!move) return home;
  const { to, sizeBytes, offsetLag } = move;
  return [...home, { directory: to, topic, partitionIndex, partitionSize: sizeBytes, offsetLag, isFutureKey: true }];
}

export const describeLogDirs = serve(DescribeLogDirs, async (request, _call, broker) => {
  const { storage, machine } = broker;
  const names = request.topics?.flatMap(({ topic, partitions }) => {
    return partitions.map((partition) => dirNameOf({ topic, partition }));
  });
  const wanted = names && new Set(names);
  const logs = storage.logs.filter((name) => wanted?.has(dirNameOf(name)) ?? true);
  const places = [];
  for (const [index, stored] of logs.entries()) {
    if (index > 0 && index % LOGS_PER_TURN === 0) await machine.clock.nextTurn();
    places.push(...(await placesOf(broker, stored)));
  }
  const byDirectory = groupBy(places, ({ directory }) => directory);
  const results = storage.directories.map((directory) => {
    const logDir = directory.path;
    const byTopic = groupBy(byDirectory.get(directory) ?? [], ({ topic }) => topic);
    const topics = [...byTopic].map(([name, partitions]) => ({ name, partitions }));
    try {
      if (directory.health.failure) throw directory.health.failure;
      return { logDir, topics, ...machine.disk.space(logDir), isCordoned: storage.isCordoned(directory) };
    } catch {
      return { logDir, errorCode: ErrorCode.KAFKA_STORAGE_ERROR };
    }
  });
  return { results };
});

function moveReplica({ storage, replicas, mover }: BrokerContext, path: string, topic: string, index: number): number {
  const to = storage.directories.find((each) => each.path === path);
  const partition = replicas.byName.get(topic)?.partitions[index];
  if (!to) return ErrorCode.LOG_DIR_NOT_FOUND;
  if (!partition) return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION;
  const { stored } = partition;
  if (to !== stored?.directory && storage.isCordoned(to)) return ErrorCode.INVALID_REPLICA_ASSIGNMENT;
  if (to.health.failure || (stored && !stored.servedLog)) return ErrorCode.KAFKA_STORAGE_ERROR;
  // Kafka's tool names the directory before it assigns the replica, and asks again until that is here.
  if (!stored) storage.preferredDirectories.set(partition.name, to);
  else mover.move(partition, stored, to);
  return stored ? ErrorCode.NONE : ErrorCode.REPLICA_NOT_AVAILABLE;
}

export const alterReplicaLogDirs = serve(AlterReplicaLogDirs, async ({ dirs }, _call, broker) => {
  const asked = dirs.flatMap(({ path, topics }) =>
    topics.flatMap(({ name, partitions }) => partitions.map((partitionIndex) => ({ path, name, partitionIndex }))),
  );
  const results = [];
  for (const { path, name, partitionIndex } of asked) {
    const stored = broker.replicas.byName.get(name)?.partitions[partitionIndex]?.stored;
    if (stored && !stored.servedLog) await untilReopened(broker, stored);
    results.push({ name, partitionIndex, errorCode: moveReplica(broker, path, name, partitionIndex) });
  }
  return {
    results: [...groupBy(results, ({ name }) => name)].map(([topicName, partitions]) => ({ topicName, partitions })),
  };
});
