import type { BrokerConfig } from '../config/broker-config.ts';
import type { Controller } from '../metadata/controller.ts';
import { MAX_RECORDS_PER_REQUEST } from '../metadata/decisions/placement.ts';
import type { MetadataImage } from '../metadata/image.ts';
import type { LoadedLog } from '../metadata/local/load.ts';
import { formatMetadata, openLocalController } from '../metadata/local/local-controller.ts';
import { directoryRecord } from '../metadata/partition.ts';
import { MetadataAdmission } from '../metadata/read-image.ts';
import { Level, type MetadataRecord } from '../metadata/records.ts';
import type { Disk } from '../platform/disk/disk.ts';
import type { Machine } from '../platform/machine.ts';
import type { Uuid } from '../platform/uuid.ts';
import type { TopicPartition } from '../replication/isr.ts';
import type { ReplicaManager } from '../replication/replica-manager.ts';
import type { LogContext } from '../storage/log/log-context.ts';
import { type Claim, claimDirectories } from '../storage/manager/claim.ts';
import type { ClaimedDirectory } from '../storage/manager/log-directory.ts';
import { removeOutdatedNotes, wasUsedByAnotherProgram } from '../storage/manager/saved-offsets.ts';

export interface Opening {
  machine: Machine;
  context: LogContext;
  settings: ReadonlyMap<string, string>;
  fixed: BrokerConfig;
  /** The paths are absolute and distinct. A single node has its metadata in the first. */
  paths: readonly string[];
  /** These run in reverse order when the node closes. */
  closers: (() => Promise<void>)[];
}

/** This runs before the controller opens, since the metadata shows only until then that Kafka has run. */
export async function takeOverFromOthers(
  disk: Disk,
  directories: readonly ClaimedDirectory[],
  { isNew, replay }: LoadedLog,
): Promise<void> {
  const wasKafkas = isNew || replay.brokerIds.size > 0;
  for (const { path, failure } of directories) {
    if (!failure && (wasKafkas || wasUsedByAnotherProgram(disk, path))) await removeOutdatedNotes(disk, path);
  }
}

/** Claims the directories of a node that keeps its own metadata, and reads that. */
export async function openSingle(opening: Opening): Promise<{ claim: Claim; controller: Controller }> {
  const { machine, context, settings, fixed, paths, closers } = opening;
  const { nodeId, metadataSnapshotBytes: snapshotBytes } = fixed;
  const admission = new MetadataAdmission(machine.disk);
  const claim = await claimDirectories(machine, {
    paths,
    nodeId,
    newClusterId: settings.get('klamm.cluster.id'),
    admitMetadata: (directory, storedNodeId) => admission.admit(directory, storedNodeId),
    formatMetadata: (directory, directoryId) =>
      formatMetadata({ machine, directory, nodeId, directoryId }, settings.get('min.insync.replicas')),
  });
  closers.push(claim.release);

  const { path: directory, id: directoryId } = claim.directories[0] as ClaimedDirectory;
  context.health.watch(directory, fixed.storage.reserveBytes);
  await takeOverFromOthers(machine.disk, claim.directories, admission.admit(directory, nodeId));
  const local = { machine: context, directory, nodeId, directoryId, snapshotBytes, admission };
  const controller = await openLocalController(local);
  closers.push(() => controller.close());
  return { claim, controller };
}

function misplacedPartitions(image: MetadataImage, replicas: ReplicaManager): MetadataRecord[] {
  if (image.level < Level.withDirectories) return [];
  const records: MetadataRecord[] = [];
  for (const { id, partitions } of image.topics.values()) {
    for (const [index, { directories }] of partitions.entries()) {
      const stored = replicas.byId.get(id)?.partitions[index]?.stored;
      const directory = stored?.vanished ? undefined : stored?.directory;
      // Nothing was found in an offline directory, and even its id may be made up.
      const actual = directory?.health.failure ? undefined : directory?.id;
      if (actual !== undefined && actual !== directories[0]) records.push(directoryRecord(id, index, actual));
    }
  }
  return records;
}

/**
 * Makes the metadata name the directory in which each partition was found. Otherwise Kafka would leave a partition
 * that was moved without a leader, or put an unfinished `-future` copy in its place.
 */
export async function recordDirectories(controller: Controller, replicas: ReplicaManager): Promise<void> {
  for (let left = misplacedPartitions(controller.image, replicas).length; left > 0; left -= MAX_RECORDS_PER_REQUEST) {
    const stored = controller.change((image) => ({
      records: misplacedPartitions(image, replicas).slice(0, MAX_RECORDS_PER_REQUEST),
      result: true,
    }));
    // The controller has logged the cause, such as a full disk. The partitions are served, and the next start retries.
    if (!(await stored.catch(() => false))) return;
  }
}

export async function recordDirectory(
  controller: Controller,
  { topic, index }: TopicPartition,
  id: Uuid,
): Promise<void> {
  await controller.change((image) => {
    const recorded = image.topicsById.get(topic.id)?.partitions[index]?.directories[0];
    const isDue = image.level >= Level.withDirectories && recorded !== undefined && recorded !== id;
    return { records: isDue ? [directoryRecord(topic.id, index, id)] : [], result: undefined };
  });
}
