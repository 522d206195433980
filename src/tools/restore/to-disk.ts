// Downloads a stopped broker's remote segments, newest first, so that the local log is whole after each. An interrupted
// run leaves a tiered topic with more local segments, and the next run carries on.

import { basename } from 'node:path';
import { isTiered } from '../../config/remote-config.ts';
import { remoteModeOf } from '../../config/remote-marks.ts';
import { formatBytes } from '../../config/units.ts';
import type { Controller } from '../../metadata/controller.ts';
import { openLocalController } from '../../metadata/local/local-controller.ts';
import { MetadataAdmission } from '../../metadata/read-image.ts';
import { configRecord, ResourceType } from '../../metadata/records.ts';
import { cannotRestore } from '../../node/new-directories.ts';
import { takeOverFromOthers } from '../../node/open-single.ts';
import { asBuffer } from '../../platform/bytes.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import { bytesOf } from '../../platform/lists.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { BatchCursor } from '../../record/batch-cursor.ts';
import { EPOCH_FILE, parseEpochs } from '../../storage/format/epochs.ts';
import { ERASURE_MARKS_FILE } from '../../storage/format/erasure-marks.ts';
import { parseDirName, pathOf } from '../../storage/format/file-names.ts';
import { decodeAborted, encodeAborted } from '../../storage/format/index-format.ts';
import { readTopicId } from '../../storage/format/meta-properties.ts';
import { readOffsetMark, writeOffsetMark } from '../../storage/format/offset-mark.ts';
import {
  type ListedSegment,
  listedAsItIs,
  readSegmentList,
  writeSegmentList,
} from '../../storage/format/segment-list.ts';
import { Checkpoint, type CheckpointRow } from '../../storage/manager/checkpoint.ts';
import { claimDirectories } from '../../storage/manager/claim.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { readSavedOffsets } from '../../storage/manager/saved-offsets.ts';
import {
  type Catalog,
  epochsAcrossTiers,
  type Manifest,
  readCatalog,
  writeCatalog,
} from '../../storage/remote/catalog.ts';
import { type RemoteContents, readRemoteContents } from '../../storage/remote/contents.ts';
import { partitionPrefix, type SegmentName } from '../../storage/remote/keys.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import { scanToEnd } from '../../storage/scan/scan-segment.ts';
import { chosen, lossesOf, partitionReport, type RestoreReport, type Restoring } from './types.ts';

interface Wanted {
  readonly topic: string;
  readonly partition: number;
  readonly directory: string;
  readonly dir: string;
  readonly remotePrefix: string;
  /** The remote segments up to the first local one. */
  readonly contents: RemoteContents;
  /** All that stays in the store. */
  readonly copy: Catalog;
}

/** Writes one of a log directory's checkpoints anew. `offsetOf` takes the name of a partition's directory. */
function saveCheckpoint(
  { machine }: Restoring,
  directory: string,
  kind: 'log-start' | 'cleaner',
  offsetOf: (name: string) => number | undefined,
): Promise<void> {
  const rows = (): CheckpointRow[] =>
    machine.disk.list(directory).flatMap(({ name }) => {
      const parsed = parseDirName(name);
      const offset = parsed && !parsed.fate ? offsetOf(name) : undefined;
      return parsed && offset !== undefined ? [[parsed.topic, parsed.partition, offset] as const] : [];
    });
  const checkpoint = new Checkpoint(machine, `${directory}/${kind}-offset-checkpoint`, rows, { seals: true });
  checkpoint.load();
  return checkpoint.save();
}

/**
 * The cleaner's checkpoint speaks of the local segments alone. Left as it is, it would have a cleaner remove tombstones
 * without mapping them, though the downloaded segments may still have the values that they delete.
 */
async function forgetCleaning(restoring: Restoring, directory: string, wanted: readonly Wanted[]): Promise<void> {
  const { disk } = restoring.machine;
  const savedOffsetsOf = readSavedOffsets(disk, directory);
  const cleaned = wanted.filter(({ dir, directory: own, contents }) => {
    const wasCleaned =
      contents.segments.some(({ cleaning }) => cleaning) ||
      savedOffsetsOf(basename(dir)).firstDirtyOffset !== undefined;
    return own === directory && contents.segments.length > 0 && wasCleaned;
  });
  if (cleaned.length === 0) return;
  const names = new Set(cleaned.map(({ dir }) => basename(dir)));
  await saveCheckpoint(restoring, directory, 'cleaner', (name) =>
    names.has(name) ? 0 : savedOffsetsOf(name).firstDirtyOffset,
  );
  for (const { dir } of cleaned) {
    const mark = readOffsetMark(disk, dir);
    if (mark) writeOffsetMark(disk, dir, { ...mark, cleanedOffset: 0 });
    await disk.syncAsync(dir);
  }
}

/**
 * Only flushed records are uploaded, so a log that ends before the uploads do is from a backup. Once untiered, it would
 * no longer show that.
 */
function expectNoneBeyond(disk: Disk, dir: string, lastBase: number, { endOffset }: RemoteContents): void {
  if (endOffset <= lastBase) return;
  const { nextOffset } = runToEnd(scanToEnd(disk, dir, lastBase));
  if (endOffset <= nextOffset) return;
  throw cannotRestore(
    `${dir} ends at offset ${nextOffset}, and the store has records up to ${endOffset - 1}. Start the broker with the store and run \`klamm accept-loss\`, or restore into an empty directory. Then run this again.`,
  );
}

async function findWanted(restoring: Restoring, { image }: Controller, clusterId: string): Promise<Wanted[]> {
  const { machine, remoteStorage, logDirs, paths } = restoring;
  const { disk } = machine;
  const tiered = [...image.topics.values()].filter(({ name }) => isTiered(image.configs(ResourceType.topic, name)));
  const starts = new Map(logDirs.map((path) => [path, readSavedOffsets(disk, path)]));
  const wanted: Wanted[] = [];
  for (const { name: topic, id, partitions } of chosen(tiered, restoring.topics, paths[0] as string)) {
    for (const partition of partitions.keys()) {
      const directory = logDirs.find((path) => readTopicId(disk, `${path}/${topic}-${partition}`) === id);
      if (!directory) {
        throw cannotRestore(
          `${topic}-${partition} is in none of log.dirs. Use the broker's own configs. If its directory is lost, first start the broker and run \`klamm accept-loss\`.`,
        );
      }
      const [dir, remotePrefix] = [`${directory}/${topic}-${partition}`, partitionPrefix(clusterId, id, partition)];
      const bases = listPartition(disk, dir)['.log'];
      const [endOffset] = bases;
      if (endOffset === undefined)
        throw cannotRestore(`${dir} has no segment. Restore into an empty directory instead.`);
      const { generation } = remoteModeOf(image.configs(ResourceType.topic, topic));
      const catalog = { deletedBefore: 0, segments: [], ...readCatalog(disk, dir), generation };
      const all = await readRemoteContents(remoteStorage, remotePrefix, catalog);
      expectNoneBeyond(disk, dir, bases.at(-1) as number, all);
      const deletedBefore = Math.max(
        all.deletedBefore,
        catalog.assumedStart ?? 0,
        starts.get(directory)?.(`${topic}-${partition}`).logStartOffset ?? 0,
      );
      const isWanted = (each: SegmentName): boolean => each.baseOffset < endOffset && each.endOffset > deletedBefore;
      const contents = {
        deletedBefore,
        endOffset,
        segments: all.segments.filter(isWanted),
        lost: all.lost.filter(isWanted),
      };
      const segments = all.segments.filter((each) => each.endOffset > deletedBefore);
      const copy = { ...catalog, deletedBefore, segments, isCopy: true };
      wanted.push({ topic, partition, directory, dir, remotePrefix, contents, copy });
    }
  }
  return wanted;
}

function expectRoom({ machine, logDirs }: Restoring, wanted: readonly Wanted[]): void {
  for (const path of logDirs) {
    const segments = wanted.flatMap(({ directory, contents }) => (directory === path ? contents.segments : []));
    const [neededBytes, { usableBytes }] = [bytesOf(segments), machine.disk.space(path)];
    if (neededBytes <= usableBytes) continue;
    throw cannotRestore(
      `${path} has room for ${formatBytes(usableBytes)}, and the segments need ${formatBytes(neededBytes)}. Free some space, or choose topics with --topic.`,
    );
  }
}

/** The first part of a chunk, which ends before the first batch from `endOffset` on. */
function before(endOffset: number, chunk: Buffer): Buffer {
  const cursor = BatchCursor.over(chunk);
  let header = cursor.next();
  while (header && header.baseOffset < endOffset) header = cursor.next();
  return chunk.subarray(0, cursor.position);
}

/**
 * The `.log` gets its name last, and without it a start removes the other files. Segments from different brokers can
 * overlap, so a segment is truncated at `endOffset`, where the next begins. A start then rebuilds its indexes.
 */
async function downloadSegment(
  { machine, remoteStorage }: Restoring,
  { dir, remotePrefix }: Wanted,
  segment: Manifest,
  endOffset: number,
  count: (sizeBytes: number) => void,
): Promise<void> {
  const { disk } = machine;
  const path = pathOf(dir, segment.baseOffset, '.log');
  const isTruncated = endOffset < segment.endOffset;
  const file = disk.open(`${path}.tmp`, 'replace');
  try {
    let position = 0;
    for await (const piece of remoteStorage.downloadRecords(remotePrefix, segment)) {
      const kept = isTruncated ? before(endOffset, asBuffer(piece)) : piece;
      file.write([kept], position);
      position += kept.length;
      count(piece.length);
    }
    await file.syncAsync();
  } finally {
    file.close();
  }
  for (const kind of ['.index', '.timeindex', '.txnindex', '.snapshot'] as const) {
    if ((kind === '.txnindex' || kind === '.snapshot') && segment.parts[kind].sizeBytes === 0) continue;
    if (isTruncated && kind !== '.txnindex') continue;
    const whole = await remoteStorage.downloadPart(remotePrefix, segment, kind);
    const bytes = isTruncated
      ? encodeAborted(decodeAborted(whole).filter(({ markerOffset }) => markerOffset < endOffset))
      : whole;
    const offset = kind === '.snapshot' ? segment.endOffset : segment.baseOffset;
    await replaceFile(disk, pathOf(dir, offset, kind), bytes);
  }
  disk.setModified(`${path}.tmp`, segment.modifiedMs);
  disk.rename(`${path}.tmp`, path);
  await disk.syncAsync(dir);
}

async function downloadAll(restoring: Restoring, controller: Controller, wanted: readonly Wanted[]): Promise<void> {
  const { machine, logDirs, onProgress } = restoring;
  const { disk } = machine;
  // The start offsets and epochs are saved first, or a start after a crash would serve deleted records, or lack the
  // older epochs.
  const deletedBefore = new Map(
    wanted.map(({ topic, partition, contents }) => [`${topic}-${partition}`, contents.deletedBefore]),
  );
  for (const path of logDirs) {
    const savedOffsetsOf = readSavedOffsets(disk, path);
    const startOf = (name: string): number =>
      Math.max(savedOffsetsOf(name).logStartOffset, deletedBefore.get(name) ?? 0);
    await saveCheckpoint(restoring, path, 'log-start', (name) => startOf(name) || undefined);
    await forgetCleaning(restoring, path, wanted);
  }
  const totalBytes = bytesOf(wanted.flatMap(({ contents }) => contents.segments));
  let doneBytes = 0;
  const count = (sizeBytes: number): void => {
    doneBytes += sizeBytes;
    onProgress(doneBytes, totalBytes);
  };
  for (const each of wanted) {
    const [{ segments }, path] = [each.contents, `${each.dir}/${EPOCH_FILE}`];
    const local = parseEpochs(readFile(disk, path));
    if (local) await replaceFile(disk, path, epochsAcrossTiers(segments, local).format());
    // The store may still have records that the local segments have been rid of.
    disk.remove(`${each.dir}/${ERASURE_MARKS_FILE}`);
    let { endOffset } = each.contents;
    const downloaded: ListedSegment[] = [];
    for (const segment of segments.toReversed()) {
      if (segment.baseOffset >= endOffset) continue;
      await downloadSegment(restoring, each, segment, endOffset, count);
      downloaded.push(listedAsItIs(disk, each.dir, { baseOffset: segment.baseOffset, endOffset }));
      endOffset = segment.baseOffset;
    }
    // The segments are listed, since the directory is often copied next, and a segment that the copy lacks must be
    // noticed.
    const listed = readSegmentList(disk, each.dir);
    const others = listed.segments.filter(({ baseOffset }) => baseOffset >= each.contents.endOffset);
    if (downloaded.length > 0)
      writeSegmentList(disk, each.dir, { ...listed, segments: [...downloaded.reverse(), ...others] });
  }
  // The catalog is written first, since an untiered log with any other catalog is one whose tiering a restore of etcd
  // forgot.
  for (const { dir, copy } of wanted) await writeCatalog(disk, dir, copy);
  for (const topic of new Set(wanted.map((each) => each.topic))) {
    await controller.change(() => ({
      records: [configRecord(ResourceType.topic, topic, 'remote.storage.enable', null)],
      result: undefined,
    }));
  }
}

export async function restoreToDisk(restoring: Restoring): Promise<RestoreReport> {
  const { machine, paths, nodeId } = restoring;
  const admission = new MetadataAdmission(machine.disk);
  const claim = await claimDirectories(machine, {
    paths,
    nodeId,
    admitMetadata: (directory, id) => admission.admit(directory, id),
    formatMetadata: (directory) =>
      Promise.reject(cannotRestore(`${directory} holds no metadata. Use the broker's own configs.`)),
  });
  let controller: Controller | undefined;
  try {
    const { path: directory, id: directoryId } = claim.directories[0] as ClaimedDirectory;
    await takeOverFromOthers(machine.disk, claim.directories, admission.admit(directory, nodeId));
    controller = await openLocalController({
      machine,
      directory,
      nodeId,
      directoryId,
      snapshotBytes: Infinity,
      admission,
    });
    const wanted = await findWanted(restoring, controller, claim.clusterId);
    const losses = wanted.flatMap(({ topic, partition, contents }) =>
      lossesOf(`${topic}-${partition}`, contents, contents.endOffset),
    );
    if (!restoring.isDryRun) {
      if (losses[0])
        throw cannotRestore(
          `${losses[0]} Check klamm.remote.url. To give those records up, start the broker and pass over them with \`klamm delete-records\`.`,
        );
      expectRoom(restoring, wanted);
      await downloadAll(restoring, controller, wanted);
    }
    return {
      clusterId: claim.clusterId,
      partitions: wanted.map(({ topic, partition, contents }) => partitionReport(topic, partition, contents)),
      losses,
      notes: [
        'The store keeps its copy, which `klamm explain` shows. A broker with remote storage on deletes it as its records are deleted.',
      ],
    };
  } finally {
    await controller?.close();
    await claim.release();
  }
}
