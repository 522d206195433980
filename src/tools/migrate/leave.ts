import { OwnResourceType, ResourceType } from '../../metadata/config-records.ts';
import { deletedOffsetOf } from '../../metadata/deleted-offsets.ts';
import { readCluster } from '../../metadata/etcd/transfer.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import type { MetadataRecord } from '../../metadata/records.ts';
import { writeNewMetadata } from '../../node/new-metadata.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import type { Machine } from '../../platform/machine.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { listed } from '../../reports/words.ts';
import { dirNameOf } from '../../storage/format/dir-names.ts';
import { CLEAN_MARKER, METADATA_DIR, readTopicId } from '../../storage/format/meta-properties.ts';
import { writeOffsetMark } from '../../storage/format/offset-mark.ts';
import { readSegmentList } from '../../storage/format/segment-list.ts';
import { findOldCopies, markOldCopy } from '../../storage/manager/last-run.ts';
import { logStateFinder, unmarkMember } from '../../storage/manager/membership.ts';
import { readSavedOffsets } from '../../storage/manager/saved-offsets.ts';
import { verify } from '../verify/verify.ts';
import { dropMetadataDir, type Move, type MoveOptions, type MoveReport, rejection, sizeOf, withMove } from './move.ts';

/** Names the partitions that this broker has no replica of, and those whose replica here may lack records. */
function findGaps(disk: Disk, { nodeId, logDirs }: Move, image: MetadataImage): { absent: string[]; behind: string[] } {
  const stateOf = logStateFinder(disk, logDirs, image.brokers.get(nodeId)?.epoch);
  const [absent, behind]: [string[], string[]] = [[], []];
  for (const { name: topic, id, partitions } of image.topics.values()) {
    for (const [partition, { replicas, isr, eligible = [] }] of partitions.entries()) {
      const name = { topic, partition };
      const isWhole = [...isr, ...eligible].includes(nodeId) && stateOf(name, id) === 'whole';
      if (!replicas.includes(nodeId)) absent.push(dirNameOf(name));
      else if (replicas.length > 1 && !isWhole) behind.push(dirNameOf(name));
    }
  }
  return { absent, behind };
}

/** Reads through each replica that others could repair, since afterwards there are no others. */
function findDamaged(disk: Disk, { logDirs }: Move, image: MetadataImage): string[] {
  const isDamaged = (dir: string): boolean =>
    disk.stat(dir) !== undefined &&
    (readSegmentList(disk, dir).holes.length > 0 || verify(disk, dir).counts.damage > 0);
  return [...image.topics.values()]
    .flatMap(({ name: topic, partitions }) =>
      partitions.flatMap(({ replicas }, partition) => (replicas.length > 1 ? dirNameOf({ topic, partition }) : [])),
    )
    .filter((name) => logDirs.some((directory) => isDamaged(`${directory}/${name}`)));
}

/** A replica that is behind may have missed a DeleteRecords, which a single node's metadata has no place for. */
async function markDeletions(disk: Disk, move: Move, image: MetadataImage, behind: ReadonlySet<string>): Promise<void> {
  for (const directory of move.logDirs) {
    const savedOffsetsOf = readSavedOffsets(disk, directory);
    for (const { name: topic, id, partitions } of image.topics.values()) {
      for (const partition of partitions.keys()) {
        const name = dirNameOf({ topic, partition });
        const dir = `${directory}/${name}`;
        if (!behind.has(name) || readTopicId(disk, dir) !== id) continue;
        const logStartOffset = deletedOffsetOf(image, id, partition)?.offset ?? 0;
        const saved = savedOffsetsOf(name);
        if (logStartOffset <= saved.logStartOffset) continue;
        // The start may lie beyond the log's end, which only recovery accepts.
        disk.remove(`${directory}/${CLEAN_MARKER}`);
        await disk.syncAsync(directory);
        const mark = { logStartOffset, cleanedOffset: saved.firstDirtyOffset, purgedOffset: 0, hasLed: false };
        writeOffsetMark(disk, dir, mark);
        await disk.syncAsync(dir);
      }
    }
  }
}

/** Leaves out the records that concern other brokers, and those that a new metadata log begins with. */
function isCarried(record: MetadataRecord, nodeId: number): boolean {
  if (record.type !== 'Config') {
    return !['FeatureLevel', 'Topic', 'Partition', 'ProducerIds', 'RegisterBroker'].includes(record.type);
  }
  const isOthers = record.resourceType === ResourceType.broker && !['', String(nodeId)].includes(record.resourceName);
  const isClusters = Object.values<number>(OwnResourceType).includes(record.resourceType);
  return !isOthers && !isClusters && !record.name.includes('.throttled.');
}

function singleRecords(disk: Disk, { nodeId, directories }: Move, image: MetadataImage): MetadataRecord[] {
  const topics = [...image.topics.values()].flatMap(({ name, id: topicId, partitions }): MetadataRecord[] => [
    { type: 'Topic', name, topicId },
    ...partitions.map(({ leaderEpoch, partitionEpoch }, partition) => {
      const home = directories.find(({ path }) => disk.stat(`${path}/${dirNameOf({ topic: name, partition })}`));
      const alone = { leader: nodeId, replicas: [nodeId], isr: [nodeId], directories: [home?.id ?? ZERO_UUID] };
      return partitionRecord(topicId, partition, { ...alone, leaderEpoch: leaderEpoch + 1, partitionEpoch });
    }),
  ]);
  return [...topics, ...[...image.records()].filter((record) => isCarried(record, nodeId))];
}

/** Makes a stopped broker a single node. etcd is only read. */
export function leaveCluster(machine: Machine, options: MoveOptions & { acceptsLoss: boolean }): Promise<MoveReport> {
  const { disk } = machine;
  return withMove(machine, options, async (move) => {
    const { clusterId, nodeId, store, directories, scratch } = move;
    const [{ path, id: directoryId }] = directories;
    if (!move.isMarked) return { clusterId, nodeId, moved: undefined, notes: [] };
    const cluster = await readCluster(store);
    if (cluster?.clusterId !== clusterId) {
      const advice = disk.stat(`${path}/${METADATA_DIR}`)
        ? 'If a klamm cluster join was interrupted, finish that first.'
        : 'If etcd is lost for good, klamm import makes a single node from the log directories.';
      throw rejection(
        `Cluster ${clusterId} is not in ${store.name}. Check klamm.etcd.endpoints and klamm.etcd.prefix. ${advice}`,
      );
    }
    const { image, liveBrokerIds } = cluster;
    const running = liveBrokerIds.filter((id) => id !== nodeId);
    if (running.length > 0) {
      throw rejection(
        `The cluster still runs on broker ${listed(running.map(String), 10)}, where it would go on without this one. Nothing was changed. Start this broker, wait until it is in sync, and stop every broker, this one last.`,
      );
    }
    const { absent, behind } = findGaps(disk, move, image);
    if (absent.length > 0) {
      throw rejection(
        `Broker ${nodeId} has no replica of ${listed(absent)}. Nothing was changed. Start the cluster, and give it one with klamm cluster replicate or kafka-reassign-partitions.sh, or delete those topics.`,
      );
    }
    if (behind.length > 0 && !options.acceptsLoss) {
      throw rejection(
        `Broker ${nodeId} may lack records of ${listed(behind)}, as it was out of sync or did not stop cleanly. Nothing was changed. Start the cluster, wait until all is in sync, and stop this broker last; or give those records up with --accept-loss.`,
      );
    }
    const damaged = findDamaged(disk, move, image);
    if (damaged.length > 0 && !options.acceptsLoss) {
      throw rejection(
        `Broker ${nodeId} has damage in ${listed(damaged)}, where other replicas may be whole. Nothing was changed. Run klamm verify --repair on its directories, start the cluster, which heals it, and stop this broker last; or give those records up with --accept-loss.`,
      );
    }
    const notes = [
      ...(behind.length > 0 ? [`The latest records of ${listed(behind)} may be missing.`] : []),
      ...(damaged.length > 0 ? [`Records of ${listed(damaged)} are damaged or missing. klamm verify names them.`] : []),
    ];
    const report = { clusterId, nodeId, moved: sizeOf(image), notes };
    if (options.isDryRun) return report;

    for (const copy of findOldCopies(disk, directories, image.brokers.get(nodeId))) markOldCopy(disk, copy);
    await markDeletions(disk, move, image, new Set(behind));
    await dropMetadataDir(machine, move);
    disk.makeDirectory(scratch);
    const node = { machine, directory: scratch, nodeId, directoryId };
    await writeNewMetadata(node, singleRecords(disk, move, image), image.nextProducerId);
    disk.rename(`${scratch}/${METADATA_DIR}`, `${path}/${METADATA_DIR}`);
    await Promise.all([disk.syncAsync(path), disk.syncAsync(scratch)]);
    await disk.removeAsync(scratch);
    for (const directory of directories) await unmarkMember(disk, directory.path);
    return report;
  });
}
