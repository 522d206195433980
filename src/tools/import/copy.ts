import type { Disk } from '../../platform/disk/disk.ts';
import { replaceFile, writeFile } from '../../platform/disk/files.ts';
import type { Uuid } from '../../platform/uuid.ts';
import { formatCheckpoint } from '../../storage/format/checkpoint-format.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/file-names.ts';
import { TOPIC_ID_FILE, topicIdText } from '../../storage/format/meta-properties.ts';
import { readSegmentList, writeEmptySegment, writeSegmentList } from '../../storage/format/segment-list.ts';
import { markEndUnknown, readUnknownEnd } from '../../storage/format/unknown-end.ts';
import { filesToCopy } from './sources.ts';
import { cannotImport, type ImportOptions, type ImportPlan, type SourceDir, type SourceFile } from './types.ts';

const CHUNK_BYTES = 1024 * 1024;
/** One directory is copied while others wait for their syncs. */
const LANES = 4;

/** A copy gets its name only once it is whole and synced, and keeps its original's time, which retention may go by. */
export function isCopied(disk: Disk, dir: string, { name, sizeBytes, modifiedMs }: SourceFile): boolean {
  const status = name.endsWith('.log') ? disk.stat(`${dir}/${name}`) : undefined;
  return status?.sizeBytes === sizeBytes && status.modifiedMs === modifiedMs;
}

/** Leaves the target as a killed broker would: the directories, and the checkpoints that say how far to trust them. */
export async function copyPartitions(
  disk: Disk,
  { target, onProgress }: ImportOptions,
  plan: ImportPlan,
): Promise<void> {
  const all = plan.topics.flatMap(({ id, dirs }) => dirs.map((dir) => ({ id, dir })));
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
    for (const { id, dir } of queue) await copyDir(copier, dir, `${target}/${dirNameOf(dir)}`, id);
  };
  await Promise.all(Array.from({ length: LANES }, () => lane().catch((error: unknown) => failures.push(error))));
  for (const { dir } of all) {
    if (JSON.stringify(filesToCopy(disk, dir.path)) !== JSON.stringify(dir.files)) throw hasChanged(dir.path);
  }
  if (failures.length > 0) throw failures[0];

  for (const [kind, offsetOf] of [
    ['recovery-point', (dir: SourceDir) => dir.recoveryPoint],
    ['log-start', (dir: SourceDir) => dir.logStartOffset],
    ['cleaner', (dir: SourceDir) => dir.firstDirtyOffset],
  ] as const) {
    const rows = all.flatMap(({ dir }) => (offsetOf(dir) ? [[dir.topic, dir.partition, offsetOf(dir) ?? 0]] : []));
    await replaceFile(disk, `${target}/${kind}-offset-checkpoint`, formatCheckpoint(rows));
  }
}

/** The old cluster may have given out any of this partition's offsets. */
export async function makeAbsent(disk: Disk, target: string, name: PartitionName, topicId: Uuid): Promise<void> {
  const dir = `${target}/${dirNameOf(name)}`;
  disk.makeDirectory(dir);
  writeEmptySegment(disk, dir, 0);
  await markEndUnknown(disk, dir, { cause: 'it was in no source of the import', reachedOffset: 0 });
  await replaceFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(topicId));
}

function hasChanged(path: string): Error {
  return cannotImport(`${path} has changed during the import. Stop the broker that uses it, and run this again.`);
}

interface Copier {
  disk: Disk;
  chunk: Buffer;
  count(sizeBytes: number): void;
}

async function copyDir(copier: Copier, source: SourceDir, dir: string, topicId: Uuid): Promise<void> {
  const { disk } = copier;
  disk.makeDirectory(dir);
  const kept = new Set(source.files.filter((file) => isCopied(disk, dir, file)).map(({ name }) => name));
  for (const { name } of disk.list(dir)) if (!kept.has(name)) await disk.removeAsync(`${dir}/${name}`);
  for (const file of source.files) {
    if (kept.has(file.name)) copier.count(file.sizeBytes);
    else await copyFile(copier, `${source.path}/${file.name}`, `${dir}/${file.name}`, file);
  }
  if (source.isListed) writeSegmentList(disk, dir, readSegmentList(disk, source.path));
  const unknownEnd = readUnknownEnd(disk, source.path);
  if (unknownEnd) await markEndUnknown(disk, dir, unknownEnd);
  writeFile(disk, `${dir}/${TOPIC_ID_FILE}`, topicIdText(topicId));
  await Promise.all([disk.syncAsync(`${dir}/${TOPIC_ID_FILE}`), disk.syncAsync(dir)]);
}

/** The file is copied and never hard-linked, since the new node appends to its files. */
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
