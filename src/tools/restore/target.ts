// A restore begins by marking each directory, and ends by writing `meta.properties`, last in the one with the metadata.
// Until then no broker opens them, and another run may clear them.
import { readMetadataImage } from '../../metadata/read-image.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { replaceFile } from '../../platform/disk/files.ts';
import { randomUuid } from '../../platform/uuid.ts';
import { parseDirName } from '../../storage/format/dir-names.ts';
import { formatIdentity, IDENTITY_FILE, METADATA_DIR, RESTORING_FILE } from '../../storage/format/meta-properties.ts';
import type { ClaimedDirectory } from '../../storage/manager/log-directory.ts';
import { cannotRestore, type Restoring } from './types.ts';

const ownDirs = (disk: Disk, path: string): string[] =>
  disk.stat(path) ? disk.list(path).flatMap(({ name }) => (parseDirName(name) ? name : [])) : [];

/** Why the directories are not those of an empty broker. One that has started and been given nothing is empty too. */
export function findContent({ machine: { disk }, paths }: Restoring): string | undefined {
  const [first] = paths as [string];
  const isUnfinished = disk.stat(`${first}/${RESTORING_FILE}`) && !disk.stat(`${first}/${IDENTITY_FILE}`);
  for (const path of paths) {
    // The other directories are marked too, in case this run's configs name one that the last run's did not.
    if (isUnfinished && disk.stat(`${path}/${RESTORING_FILE}`)) continue;
    const partition = ownDirs(disk, path).find((name) => name !== METADATA_DIR);
    if (partition) return `${path} holds ${partition}`;
    for (const record of (disk.stat(path) && readMetadataImage(disk, path)?.records()) ?? []) {
      const isDefault = record.type === 'Config' && record.name === 'min.insync.replicas';
      if (!isDefault && record.type !== 'FeatureLevel' && record.type !== 'ProducerIds')
        return `${path} holds topics, users or configs`;
    }
  }
  return undefined;
}

export function expectEmpty(restoring: Restoring): void {
  const content = findContent(restoring);
  if (content === undefined) return;
  throw cannotRestore(
    `${content}, and a restore needs an empty broker. Name a new directory with --override log.dirs=PATH, or add --local to bring this one's remote segments back.`,
  );
}

/** The directories must be locked. */
export async function beginRestore(
  { machine, paths, config }: Restoring,
  clusterId: string,
): Promise<ClaimedDirectory[]> {
  const { disk, random } = machine;
  const directories = paths.map((path) => ({ path, id: randomUuid(random) }));
  for (const { path, id } of directories) {
    await replaceFile(disk, `${path}/${RESTORING_FILE}`, formatIdentity(clusterId, config.nodeId, id));
    for (const name of [IDENTITY_FILE, '.kafka_cleanshutdown', ...ownDirs(disk, path)])
      await disk.removeAsync(`${path}/${name}`);
    await disk.syncAsync(path);
  }
  return directories;
}

export async function finishRestore(
  disk: Disk,
  directories: readonly ClaimedDirectory[],
  identityOf: (id: string) => string,
): Promise<void> {
  for (const { path, id } of directories.toReversed()) {
    await disk.syncAsync(path);
    await replaceFile(disk, `${path}/${IDENTITY_FILE}`, identityOf(id));
  }
  for (const { path } of directories) disk.remove(`${path}/${RESTORING_FILE}`);
}
