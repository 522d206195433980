// Makes empty directories into a single node's, from a backup. It writes nothing to the store.

import { dirname } from 'node:path';
import { resolveBrokerConfig } from '../../config/broker-config.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { type ConfigLayers, staticLayers } from '../../config/precedence.ts';
import { formatBytes } from '../../config/units.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../metadata/records.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { cannotRestore, fillDirectories, findContent, type Target, targetOf } from '../../node/new-directories.ts';
import { ledAlone, writeNewMetadata } from '../../node/new-metadata.ts';
import { replaceFile } from '../../platform/disk/files.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { bytesOf, groupBy, maxOf, sumOf } from '../../platform/lists.ts';
import type { Machine } from '../../platform/machine.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { counted } from '../../reports/words.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { CLEAN_MARKER, RESTORING_FILE } from '../../storage/format/meta-properties.ts';
import { formatOffsets } from '../../storage/manager/checkpoint.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { type Choice, chooseSeries } from '../format/catalog.ts';
import { type BackupStore, ChunkReader, type ClusterBackups, inLanes } from '../format/store.ts';
import { chunksOf } from './batches.ts';
import { type WrittenLog, writeLog } from './log-writer.ts';
import { configNotes, restoredLayers, sharedRecords, topicConfigsOf } from './metadata.ts';
import { type LogPlan, planRestore, type RestorePlan } from './plan.ts';

/** Each has two chunks in memory. */
const LANES = 2;

export interface RestoreOptions extends Choice {
  /** The broker's properties, from `loadConfigs`. */
  readonly settings: ReadonlyMap<string, string>;
  /** An empty list means all topics. Groups, transactions and users are always restored. */
  readonly topics?: readonly string[];
  readonly toTimeMs?: number | undefined;
  /** Orders to erase that the store has lost. */
  readonly skippedOrderIds?: readonly string[];
  readonly isDryRun?: boolean;
  /** The node does not learn where the backups are, so its erasures do not reach them. */
  readonly isThrowaway?: boolean;
  onProgress?(doneBytes: number, totalBytes: number): void;
}

export interface BackupRestoreReport extends Pick<RestorePlan, 'rewritten' | 'losses'> {
  readonly backup: { readonly id: string; readonly clusterId: string; readonly cutMs: number };
  /** The new cluster's id, which a dry run lacks. */
  readonly clusterId: string | null;
  readonly toTimeMs: number | null;
  readonly partitions: readonly RestoredLog[];
  readonly notes: readonly string[];
}

export interface RestoredLog {
  readonly topic: string;
  readonly partition: number;
  readonly startOffset: number;
  readonly endOffset: number;
  /** The size of the chunks that have its records. */
  readonly sizeBytes: number;
}

const sizeOf = (log: LogPlan): number => bytesOf(chunksOf(log));

export async function restoreBackup(
  machine: Machine,
  store: BackupStore,
  options: RestoreOptions,
): Promise<BackupRestoreReport> {
  try {
    return await restore(machine, store, options);
  } catch (error) {
    if (codeOf(error) !== 'KLAMM_BACKUP_DAMAGED') throw error;
    const advice = 'klamm backup --verify shows whether another backup is sound, and --backup chooses one.';
    throw new KlammError('KLAMM_BACKUP_DAMAGED', `${(error as Error).message} Nothing was restored. ${advice}`);
  }
}

async function restore(machine: Machine, store: BackupStore, options: RestoreOptions): Promise<BackupRestoreReport> {
  const { settings, topics = [], toTimeMs, skippedOrderIds = [], isDryRun } = options;
  const own = staticLayers(settings);
  const target = targetOf(machine, resolveBrokerConfig(own));
  const expectEmpty = (): void => {
    const content = findContent(target);
    if (content === undefined) return;
    throw cannotRestore(
      `${content}, and a restore needs an empty broker. Name a new directory with --override log.dirs=PATH.`,
    );
  };
  if (!isDryRun) expectEmpty();
  const series = await chooseSeries(store, options);
  const plan = await planRestore(series, {
    topics,
    toTimeMs,
    skippedOrderIds,
    nowMs: Math.floor(machine.clock.wallMs()),
  });
  const layers = restoredLayers(plan, own);
  const logs = plan.topics.flatMap((topic) => topic.logs);
  const homes = placeLogs(logs, target.logDirs);
  const notes = configNotes(plan, layers);
  const clusterId = isDryRun ? null : randomUuid(machine.random);
  if (clusterId === null) notes.push(...lackOfRoom(target, homes));
  else {
    const expectRoom = (): void => {
      for (const lack of lackOfRoom(target, homes)) throw cannotRestore(lack);
    };
    // What an unfinished run has left is about to be removed.
    if (!machine.disk.stat(`${target.paths[0]}/${RESTORING_FILE}`)) expectRoom();
    await fillDirectories(target, clusterId, expectEmpty, async (directories) => {
      expectRoom();
      const written = await writeNode({ target, directories, homes, layers, plan, options, backups: series.backups });
      const [erased, expired] = [
        sumOf(written, (log) => log.erasedRecords),
        sumOf(written, (log) => log.expiredRecords),
      ];
      if (erased > 0) notes.push(`Left out by orders to erase: ${counted(erased, 'record')}.`);
      if (expired > 0) notes.push(`Left out by maximum ages: ${counted(expired, 'record')}.`);
    });
  }
  const { manifest } = plan.contents;
  const partitions = logs.flatMap((log) => {
    const { topic, partition, startOffset, endOffset } = log;
    return isInternalTopic(topic) ? [] : { topic, partition, startOffset, endOffset, sizeBytes: sizeOf(log) };
  });
  const backup = { id: manifest.id, clusterId: manifest.clusterId, cutMs: manifest.cutMs };
  return {
    backup,
    clusterId,
    toTimeMs: toTimeMs ?? null,
    partitions,
    rewritten: plan.rewritten,
    losses: plan.losses,
    notes,
  };
}

/** Gives each log's directory, the largest log first. Each goes where there is least. */
function placeLogs(logs: readonly LogPlan[], logDirs: readonly string[]): Map<LogPlan, string> {
  const loads = logDirs.map((path) => ({ path, sizeBytes: 0 }));
  const sized = logs.map((log) => ({ log, sizeBytes: sizeOf(log) })).sort((a, b) => b.sizeBytes - a.sizeBytes);
  return new Map(
    sized.map(({ log, sizeBytes }) => {
      const least = loads.reduce((a, b) => (b.sizeBytes < a.sizeBytes ? b : a));
      least.sizeBytes += sizeBytes + 1;
      return [log, least.path];
    }),
  );
}

function lackOfRoom({ machine: { disk } }: Target, homes: ReadonlyMap<LogPlan, string>): string[] {
  return [...groupBy(homes, ([, path]) => path)].flatMap(([path, own]) => {
    let existing = path;
    while (!disk.stat(existing) && dirname(existing) !== existing) existing = dirname(existing);
    const [neededBytes, { usableBytes }] = [sumOf(own, ([log]) => sizeOf(log)), disk.space(existing)];
    if (neededBytes <= usableBytes) return [];
    return `${path} has room for ${formatBytes(usableBytes)}, and the records need ${formatBytes(neededBytes)}. Free some space, or choose topics with --topic.`;
  });
}

interface NodeWriting {
  readonly target: Target;
  readonly directories: readonly ClaimedDirectory[];
  readonly homes: ReadonlyMap<LogPlan, string>;
  readonly layers: ConfigLayers;
  readonly plan: RestorePlan;
  readonly options: RestoreOptions;
  readonly backups: ClusterBackups;
}

async function writeNode({
  target,
  directories,
  homes,
  layers,
  plan,
  options,
  backups,
}: NodeWriting): Promise<WrittenLog[]> {
  const { machine, nodeId } = target;
  const configs = new Map(plan.topics.map((topic) => [topic.name, topicConfigsOf(topic, plan, layers)]));
  const written = new Map<LogPlan, WrittenLog>();
  const totalBytes = sumOf([...homes.keys()], sizeOf);
  let doneBytes = 0;
  const onProgress = (sizeBytes: number): void => {
    doneBytes += sizeBytes;
    options.onProgress?.(doneBytes, totalBytes);
  };
  await inLanes(homes, LANES, () => {
    const writing = { machine, reader: new ChunkReader(backups), isInTime: plan.isInTime, onProgress };
    return async ([log, path]) => {
      const config = resolveLogConfig(configs.get(log.topic) ?? new Map(), layersOfTopic(log.topic, layers));
      written.set(log, await writeLog(writing, log, config, `${path}/${dirNameOf(log)}`));
    };
  });
  for (const path of target.logDirs) {
    const own = [...written].filter(([log]) => homes.get(log) === path);
    const ends = own.map(([{ topic, partition }, { endOffset }]) => [topic, partition, endOffset] as const);
    const starts = own.map(([{ topic, partition, startOffset }]) => [topic, partition, startOffset] as const);
    await replaceFile(machine.disk, `${path}/recovery-point-offset-checkpoint`, formatOffsets(ends, false));
    await replaceFile(machine.disk, `${path}/replication-offset-checkpoint`, formatOffsets(ends, true));
    await replaceFile(machine.disk, `${path}/log-start-offset-checkpoint`, formatOffsets(starts, true));
    await replaceFile(machine.disk, `${path}/${CLEAN_MARKER}`, '{"version":0,"brokerEpoch":-1}');
  }

  const idOf = (log: LogPlan): string =>
    (directories.find(({ path }) => path === homes.get(log)) as ClaimedDirectory).id;
  const records = plan.topics.flatMap(({ name, id: topicId, logs }): MetadataRecord[] => [
    { type: 'Topic', name, topicId },
    ...[...(configs.get(name) ?? [])].map(([key, value]) => configRecord(ResourceType.topic, name, key, value)),
    ...logs.map((log) =>
      partitionRecord(topicId, log.partition, { ...ledAlone(nodeId, idOf(log)), leaderEpoch: log.leaderEpoch }),
    ),
  ]);
  const { path: directory, id: directoryId } = directories[0] as ClaimedDirectory;
  const takenIds = maxOf([...written.values()], (log) => log.maxProducerId + 1, plan.contents.image.nextProducerId);
  const shared = sharedRecords(plan, layers, !options.isThrowaway);
  await writeNewMetadata({ machine, directory, nodeId, directoryId }, [...records, ...shared], takenIds);
  return [...written.values()];
}
