import { formatCheckpoint } from '../../log/checkpoint-format.ts';
import { TOPIC_ID_FILE, topicIdText } from '../../log/create.ts';
import { writeEmptySegment } from '../../log/empty-segment.ts';
import { readSegmentList, writeSegmentList } from '../../log/segment-list.ts';
import { markEndUnknown, readUnknownEnd } from '../../log/unknown-end.ts';
import type { Disk } from '../../platform/disk.ts';
import { replaceFile, writeFile } from '../../platform/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { folderNameOf, type PartitionName } from '../../storage/folder-names.ts';
import { filesToCopy } from './sources.ts';
import { cannotImport, type ImportOptions, type ImportPlan, type SourceFile, type SourceFolder } from './types.ts';

const CHUNK_BYTES = 1024 * 1024;
/** One folder is copied while others wait for their syncs. */
const LANES = 4;

/** A copy gets its name only once it is whole and synced, and keeps its original's time, which retention may go by. */
export function isCopied(disk: Disk, folder: string, { name, sizeBytes, modifiedMs }: SourceFile): boolean {
  const status = name.endsWith('.log') ? disk.stat(`${folder}/${name}`) : undefined;
  return status?.sizeBytes === sizeBytes && status.modifiedMs === modifiedMs;
}

/** Leaves the target as a killed broker would: the folders, and the checkpoints that say how far to trust them. */
export async function copyPartitions(
  disk: Disk,
  { target, onProgress }: ImportOptions,
  plan: ImportPlan,
): Promise<void> {
  const all = plan.topics.flatMap(({ id, folders }) => folders.map((folder) => ({ id, folder })));
  const queue = all.values();
  let doneBytes = 0;
  const failures: unknown[] = [];
  const count = (sizeBytes: number): void => {
    if (failures.length > 0) throw failures[0];
    doneBytes += sizeBytes;
    onProgress?.(doneBytes, plan.sizeBytes);
  };
  const lane = async (): Promise<void> => {
    const copier = { disk, chunk: Buffer.allocUnsafeSlow(CHUNK_BYTES), count };
    for (const { id, folder } of queue) await copyFolder(copier, folder, `${target}/${folderNameOf(folder)}`, id);
  };
  await Promise.all(Array.from({ length: LANES }, () => lane().catch((error: unknown) => failures.push(error))));
  for (const { folder } of all) {
    if (JSON.stringify(filesToCopy(disk, folder.path)) !== JSON.stringify(folder.files)) throw hasChanged(folder.path);
  }
  if (failures.length > 0) throw failures[0];

  for (const [kind, offsetOf] of [
    ['recovery-point', (folder: SourceFolder) => folder.recoveryPoint],
    ['log-start', (folder: SourceFolder) => folder.logStartOffset],
    ['cleaner', (folder: SourceFolder) => folder.firstDirtyOffset],
  ] as const) {
    const rows = all.flatMap(({ folder }) =>
      offsetOf(folder) ? [[folder.topic, folder.partition, offsetOf(folder) ?? 0]] : [],
    );
    await replaceFile(disk, `${target}/${kind}-offset-checkpoint`, formatCheckpoint(rows));
  }
}

/** The old cluster may have given out any of this partition's offsets. */
export async function makeAbsent(disk: Disk, target: string, name: PartitionName, topicId: Uuid): Promise<void> {
  const folder = `${target}/${folderNameOf(name)}`;
  disk.makeDirectory(folder);
  writeEmptySegment(disk, folder, 0);
  await markEndUnknown(disk, folder, { cause: 'it was in no source of the import', reachedOffset: 0 });
  await replaceFile(disk, `${folder}/${TOPIC_ID_FILE}`, topicIdText(topicId));
}

function hasChanged(path: string): Error {
  return cannotImport(`${path} has changed during the import. Stop the broker that uses it, and run this again.`);
}

interface Copier {
  disk: Disk;
  chunk: Buffer;
  count(sizeBytes: number): void;
}

async function copyFolder(copier: Copier, source: SourceFolder, folder: string, topicId: Uuid): Promise<void> {
  const { disk } = copier;
  disk.makeDirectory(folder);
  const kept = new Set(source.files.filter((file) => isCopied(disk, folder, file)).map(({ name }) => name));
  for (const { name } of disk.list(folder)) if (!kept.has(name)) await disk.removeAsync(`${folder}/${name}`);
  for (const file of source.files) {
    if (kept.has(file.name)) copier.count(file.sizeBytes);
    else await copyFile(copier, `${source.path}/${file.name}`, `${folder}/${file.name}`, file);
  }
  if (source.isListed) writeSegmentList(disk, folder, readSegmentList(disk, source.path));
  const unknownEnd = readUnknownEnd(disk, source.path);
  if (unknownEnd) await markEndUnknown(disk, folder, unknownEnd);
  writeFile(disk, `${folder}/${TOPIC_ID_FILE}`, topicIdText(topicId));
  await Promise.all([disk.syncAsync(`${folder}/${TOPIC_ID_FILE}`), disk.syncAsync(folder)]);
}

/** Never a hard link: the new node appends to its files. */
async function copyFile({ disk, chunk, count }: Copier, from: string, to: string, file: SourceFile): Promise<void> {
  const part = `${to}.part`;
  const input = disk.open(from, 'read');
  try {
    const output = disk.open(part, 'replace');
    try {
      for (let at = 0; at < file.sizeBytes; at += chunk.length) {
        const bytes = chunk.subarray(0, Math.min(chunk.length, file.sizeBytes - at));
        if ((await input.readAsync(bytes, at)) < bytes.length) throw hasChanged(from);
        output.write([bytes], at);
        count(bytes.length);
      }
    } finally {
      output.close();
    }
  } finally {
    input.close();
  }
  disk.setModified(part, file.modifiedMs);
  await disk.syncAsync(part);
  disk.rename(part, to);
}
