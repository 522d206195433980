// An import begins by writing the new `meta.properties` under another name, and ends by renaming it. Until then no
// broker opens the directory, and all that it holds is a copy, which another run may keep or replace.
import { dirname, isAbsolute, relative, sep } from 'node:path';
import { formatBytes } from '../../config/units.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { readFile, replaceFile } from '../../platform/disk/files.ts';
import { isLockSocket } from '../../platform/disk/lock-socket.ts';
import type { Machine } from '../../platform/machine.ts';
import { randomUuid, type Uuid } from '../../platform/uuid.ts';
import { dirNameOf, parseDirName } from '../../storage/format/dir-names.ts';
import { formatIdentity, IDENTITY_FILE, IMPORTING_FILE, METADATA_DIR } from '../../storage/format/meta-properties.ts';
import { isCopied } from './copy.ts';
import { cannotImport, type ImportOptions, type ImportPlan, listed } from './types.ts';

/** What a mount point, a file manager or a run that had hardly begun leaves in an empty directory. */
const HARMLESS = new Set(['lost+found', '.DS_Store', '.lock', `${IMPORTING_FILE}.tmp`]);

const originOf = (sources: readonly string[]): string => `# Imported from ${JSON.stringify(sources.toSorted())}\n`;

function isWithin(path: string, dir: string): boolean {
  const way = relative(dir, path);
  return way.split(sep)[0] !== '..' && !isAbsolute(way);
}

/** Throws unless the target is new, empty, or an unfinished import of the same sources. Writes nothing. */
export function checkTarget(disk: Disk, { sources, target }: ImportOptions): void {
  const overlapping = sources.find((source) => isWithin(target, source) || isWithin(source, target));
  if (overlapping) {
    throw cannotImport(
      `${target} overlaps the source ${overlapping}, which must not change. Choose another with --to.`,
    );
  }
  const status = disk.stat(target);
  if (!status) return;
  if (!status.isDirectory) throw cannotImport(`${target} is a file. Name a new or empty directory with --to.`);
  const names = disk.list(target).flatMap(({ name }) => (HARMLESS.has(name) || isLockSocket(name) ? [] : name));
  const begun = names.includes(IDENTITY_FILE) ? undefined : readFile(disk, `${target}/${IMPORTING_FILE}`)?.toString();
  if (names.length === 0 || begun?.startsWith(originOf(sources))) return;
  const content = begun === undefined ? listed(names) : 'an unfinished import of other sources';
  throw cannotImport(`${target} is not empty: it holds ${content}. Name a new or empty directory with --to.`);
}

export function checkRoom(disk: Disk, target: string, plan: ImportPlan): void {
  let neededBytes = 0;
  for (const dir of plan.topics.flatMap(({ dirs }) => dirs)) {
    const copy = `${target}/${dirNameOf(dir)}`;
    for (const file of dir.files) if (!isCopied(disk, copy, file)) neededBytes += file.sizeBytes;
  }
  let existing = target;
  while (!disk.stat(existing) && dirname(existing) !== existing) existing = dirname(existing);
  const { usableBytes } = disk.space(existing);
  if (neededBytes <= usableBytes) return;
  throw cannotImport(
    `${target} has room for ${formatBytes(usableBytes)}, and the copy needs ${formatBytes(neededBytes)}. Free some space, or choose topics with --topic.`,
  );
}

/** Marks the locked target, and clears it of all that an earlier run made but its copies. Gives its directory id. */
export async function beginImport({ disk, random }: Machine, options: ImportOptions, plan: ImportPlan): Promise<Uuid> {
  const { sources, target, nodeId } = options;
  const directoryId = randomUuid(random);
  const identity = formatIdentity(randomUuid(random), nodeId, directoryId);
  await replaceFile(disk, `${target}/${IMPORTING_FILE}`, originOf(sources) + identity);
  const wanted = new Set(plan.topics.flatMap(({ dirs }) => dirs.map(dirNameOf)));
  for (const { name } of disk.list(target)) {
    const isOurs = name === METADATA_DIR || name === '.kafka_cleanshutdown' || parseDirName(name);
    if (isOurs && !wanted.has(name)) await disk.removeAsync(`${target}/${name}`);
  }
  return directoryId;
}

export async function finishImport(disk: Disk, target: string): Promise<void> {
  await disk.syncAsync(target);
  disk.rename(`${target}/${IMPORTING_FILE}`, `${target}/${IDENTITY_FILE}`);
  await disk.syncAsync(target);
}
