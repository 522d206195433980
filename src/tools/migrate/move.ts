// What joining and leaving share. The mark of a member is made first and removed last, and the metadata directory comes
// and goes by a rename. So a directory with both is in mid-move: no single node opens it, and either command finishes.

import { resolve } from 'node:path';
import { resolveBrokerConfig } from '../../config/broker-config.ts';
import { resolveClusterConfig } from '../../config/cluster-config.ts';
import { brokerValue, staticLayers } from '../../config/precedence.ts';
import { isPlaceRecord } from '../../metadata/backup-places.ts';
import { deletedOffsetOf } from '../../metadata/deleted-offsets.ts';
import { isErasureRecord } from '../../metadata/erasure-orders.ts';
import { readCluster, readClusterId, seedCluster } from '../../metadata/etcd/transfer.ts';
import { isAboveNewLevel } from '../../metadata/features.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { removeEndMarks } from '../../metadata/local/metadata-dir.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import { MetadataAdmission } from '../../metadata/read-image.ts';
import { configRecord, type MetadataRecord, OwnResourceType, ResourceType } from '../../metadata/records.ts';
import { ledAlone, writeNewMetadata } from '../../node/new-metadata.ts';
import type { NodeOptions } from '../../node/open-node.ts';
import { takeOverFromOthers } from '../../node/open-single.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import type { MetadataStore } from '../../platform/stores/metadata-store.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { listed } from '../../reports/words.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import {
  CLEAN_MARKER,
  IDENTITY_FILE,
  METADATA_DIR,
  readIdentity,
  readTopicId,
} from '../../storage/format/meta-properties.ts';
import { writeOffsetMark } from '../../storage/format/offset-mark.ts';
import { readSegmentList } from '../../storage/format/segment-list.ts';
import { claimDirectories } from '../../storage/manager/claim.ts';
import { findOldCopies, markOldCopy } from '../../storage/manager/last-run.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { isMember, logStateFinder, markMember, unmarkMember } from '../../storage/manager/membership.ts';
import { readSavedOffsets } from '../../storage/manager/saved-offsets.ts';
import { verify } from '../verify/verify.ts';

/** Holds a metadata directory that is being made or removed. */
const SCRATCH = 'klamm-cluster.tmp';

export interface MoveOptions extends Pick<NodeOptions, 'settings'> {
  isDryRun: boolean;
}

interface LeaveOptions extends MoveOptions {
  acceptsLoss: boolean;
  onProgress?(readBytes: number): void;
}

export interface MoveReport {
  readonly clusterId: string;
  readonly nodeId: number;
  /** This is undefined if the move had been done already. */
  readonly moved: { topicCount: number; partitionCount: number } | undefined;
  readonly notes: readonly string[];
}

export interface Move {
  readonly clusterId: string;
  readonly nodeId: number;
  readonly store: MetadataStore;
  /** The directories are locked. The first is that of a single node's metadata. */
  readonly directories: readonly [ClaimedDirectory, ...ClaimedDirectory[]];
  readonly logDirs: readonly string[];
  readonly isMarked: boolean;
  /** An empty directory's name, beside the metadata directory. */
  readonly scratch: string;
}

const rejection = (message: string): KlammError => new KlammError('KLAMM_CANNOT_MOVE', message);

function sizeOf({ topics }: MetadataImage): MoveReport['moved'] {
  const partitionCount = [...topics.values()].reduce((sum, { partitions }) => sum + partitions.length, 0);
  return { topicCount: topics.size, partitionCount };
}

async function dropMetadataDir({ disk }: Machine, { directories: [{ path }], scratch }: Move): Promise<void> {
  removeEndMarks(disk, path);
  if (disk.stat(`${path}/${METADATA_DIR}`)) disk.rename(`${path}/${METADATA_DIR}`, scratch);
  await disk.syncAsync(path);
  await disk.removeAsync(scratch);
}

/** Lends the node's locked directories and its etcd. */
async function withMove<T>(machine: Machine, options: MoveOptions, work: (move: Move) => Promise<T>): Promise<T> {
  const { disk } = machine;
  const layers = staticLayers(options.settings);
  const etcd = resolveClusterConfig(layers)?.etcd;
  if (!etcd) throw rejection('klamm.etcd.endpoints is not set. Give it in the file, or with --override.');
  const { nodeId, metadataLogDir, storage } = resolveBrokerConfig(layers);
  const logDirs = storage.logDirs.map((path) => resolve(path));
  const all = [...new Set([resolve(metadataLogDir), ...logDirs])];
  const unformatted = all.find((path) => !readIdentity(disk, path));
  const clusterId = unformatted === undefined ? readIdentity(disk, all[0] as string)?.clusterId : undefined;
  if (clusterId === undefined) {
    throw rejection(
      `${unformatted} has no ${IDENTITY_FILE}, so no broker has used it. Check log.dirs and metadata.log.dir. A new broker needs no command: start it with klamm.etcd.endpoints.`,
    );
  }
  const claim = await claimDirectories(machine, { paths: all, nodeId, clusterId, formatMetadata: async () => {} });
  let store: MetadataStore | undefined;
  try {
    const failed = claim.directories.find(({ failure }) => failure);
    if (failed) throw rejection(`${failed.path} cannot be used (${messageOf(failed.failure)}). Repair that first.`);
    const scratch = `${all[0]}/${SCRATCH}`;
    if (!options.isDryRun) await disk.removeAsync(scratch);
    store = await machine.openMetadataStore(etcd);
    const directories = claim.directories as Move['directories'];
    const isMarked = all.some((path) => isMember(disk, path));
    return await work({ clusterId, nodeId, store, directories, logDirs, isMarked, scratch });
  } finally {
    store?.close();
    await claim.release();
  }
}

const MIN_ISR = 'min.insync.replicas';
const TRANSACTIONS = '__transaction_state';
const ONE_COPY = `With ${MIN_ISR}=1, acks=all may be met by one copy. Once the cluster runs, the file cannot raise it, but this does: klamm configs --alter --broker-defaults --add-config ${MIN_ISR}=2`;

/** Kafka's last stop may have left a partition without a leader, and a cluster does not track directories. */
function* clusterRecords(image: MetadataImage, nodeId: number): Generator<MetadataRecord> {
  for (const record of image.records()) {
    if (record.type !== 'Partition') yield record;
    else
      yield {
        ...record,
        leader: nodeId,
        isr: [nodeId],
        eligibleLeaderReplicas: null,
        lastKnownElr: null,
        directories: [ZERO_UUID],
      };
  }
}

/** A single node's metadata asks for one replica in sync, and that would win over the file and a cluster's default. */
function minInsyncRecords(image: MetadataImage, file: MoveOptions['settings']): MetadataRecord[] {
  const layers = staticLayers(file);
  const stored = Number(image.configs(ResourceType.broker, '').get(MIN_ISR));
  const wanted = !file.has(MIN_ISR) && stored > 1 ? stored : brokerValue(MIN_ISR, layers);
  const forTransactions = brokerValue('transaction.state.log.min.isr', layers);
  return [
    configRecord(ResourceType.broker, '', MIN_ISR, String(wanted)),
    ...(image.topics.has(TRANSACTIONS)
      ? [configRecord(ResourceType.topic, TRANSACTIONS, MIN_ISR, String(forTransactions))]
      : []),
  ];
}

function occupied({ store, clusterId }: Move, found: string): Error {
  const what = found === clusterId ? 'the cluster that this node once left' : `cluster ${found}`;
  return rejection(
    `${store.name} holds ${what}, and a node with data can only begin a cluster. Nothing was changed. Choose another klamm.etcd.prefix, and start the other brokers only afterwards.`,
  );
}

/** Makes a stopped single node the first broker of a new cluster. */
export function joinCluster(machine: Machine, options: MoveOptions): Promise<MoveReport> {
  const { disk, random } = machine;
  return withMove(machine, options, async (move) => {
    const { clusterId, nodeId, store, isMarked, directories } = move;
    const [{ path }] = directories;
    const found = await readClusterId(store);
    if (isMarked && found === clusterId) {
      if (!options.isDryRun) await dropMetadataDir(machine, move);
      return { clusterId, nodeId, moved: undefined, notes: [] };
    }
    if (!disk.stat(`${path}/${METADATA_DIR}`)) {
      throw rejection(
        isMarked
          ? `${path} belongs to cluster ${clusterId} already, which is not in ${store.name}. Check klamm.etcd.endpoints and klamm.etcd.prefix.`
          : `${path} has no ${METADATA_DIR}. Check log.dirs and metadata.log.dir, and that klamm start opens it.`,
      );
    }
    if (found !== undefined) throw occupied(move, found);
    const log = new MetadataAdmission(disk).take(path, nodeId);
    const { image } = log.replay;
    for (const record of minInsyncRecords(image, options.settings)) image.apply(record);
    const notes = Number(image.configs(ResourceType.broker, '').get(MIN_ISR) ?? 1) > 1 ? [] : [ONE_COPY];
    const report = { clusterId, nodeId, moved: sizeOf(image), notes };
    if (options.isDryRun) return report;

    await takeOverFromOthers(disk, directories, log);
    const home = move.logDirs.includes(path) ? path : (move.logDirs[0] as string);
    await markMember(disk, home);
    const seeded = await seedCluster(store, random, { clusterId, records: clusterRecords(image, nodeId) });
    if (seeded !== clusterId) {
      await unmarkMember(disk, home);
      throw occupied(move, seeded);
    }
    await dropMetadataDir(machine, move);
    return report;
  });
}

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
function findDamaged(disk: Disk, { logDirs }: Move, image: MetadataImage, options: LeaveOptions): string[] {
  let readBytes = 0;
  const isDamaged = (dir: string): boolean => {
    if (disk.stat(dir) === undefined) return false;
    const earlierBytes = readBytes;
    const onProgress = (doneBytes: number): void => {
      readBytes = earlierBytes + doneBytes;
      options.onProgress?.(readBytes);
    };
    return readSegmentList(disk, dir).holes.length > 0 || verify(disk, dir, { onProgress }).counts.damage > 0;
  };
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
    return (
      isAboveNewLevel(record) ||
      !['FeatureLevel', 'Topic', 'Partition', 'ProducerIds', 'RegisterBroker'].includes(record.type)
    );
  }
  const isOthers = record.resourceType === ResourceType.broker && !['', String(nodeId)].includes(record.resourceName);
  const isClusters = Object.values<number>(OwnResourceType).includes(record.resourceType);
  return (
    isErasureRecord(record) ||
    isPlaceRecord(record) ||
    (!isOthers && !isClusters && !record.name.includes('.throttled.'))
  );
}

function singleRecords(disk: Disk, { nodeId, directories }: Move, image: MetadataImage): MetadataRecord[] {
  const topics = [...image.topics.values()].flatMap(({ name, id: topicId, partitions }): MetadataRecord[] => [
    { type: 'Topic', name, topicId },
    ...partitions.map(({ leaderEpoch, partitionEpoch }, partition) => {
      const home = directories.find(({ path }) => disk.stat(`${path}/${dirNameOf({ topic: name, partition })}`));
      const alone = ledAlone(nodeId, home?.id ?? ZERO_UUID);
      return partitionRecord(topicId, partition, { ...alone, leaderEpoch: leaderEpoch + 1, partitionEpoch });
    }),
  ]);
  return [...topics, ...[...image.records()].filter((record) => isCarried(record, nodeId))];
}

/** Makes a stopped broker a single node. etcd is only read. */
export function leaveCluster(machine: Machine, options: LeaveOptions): Promise<MoveReport> {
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
        `Broker ${nodeId} has no replica of ${listed(absent)}. Nothing was changed. Start the cluster, and give it one with klamm cluster replicate or klamm reassign-partitions, or delete those topics.`,
      );
    }
    if (behind.length > 0 && !options.acceptsLoss) {
      throw rejection(
        `Broker ${nodeId} may lack records of ${listed(behind)}, as it was out of sync or did not stop cleanly. Nothing was changed. Start the cluster, wait until all is in sync, and stop this broker last; or give those records up with --accept-loss.`,
      );
    }
    const damaged = findDamaged(disk, move, image, options);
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
