import { isDeletionHeld } from '../../config/deletion-hold.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import type { JobRunner } from '../../platform/threads/jobs.ts';
import { readTopicId } from '../../storage/log/create.ts';
import { listSideCopies, type SideCopy } from '../../storage/manager/side-copies.ts';
import { measure } from '../../storage/manager/side-copy-sweeper.ts';
import { type Owner, planSideCopy } from '../../storage/policy/side-copies.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { reportSideCopy, type SideCopyReport } from '../explain/side-copies.ts';
import { dirOf } from '../source-parts.ts';
import type { NodeSource } from '../view.ts';

interface Directories {
  disk: Disk;
  runner: JobRunner;
  paths: readonly string[];
  image: MetadataImage | undefined;
}

async function ownerOf(
  source: NodeSource,
  { disk, image }: Directories,
  { owner }: SideCopy,
): Promise<Owner | undefined> {
  if (!owner) return undefined;
  const { topic, partition, topicId } = owner;
  if (topicId === undefined) return { state: 'unknown' };
  if (image?.deletedTopicIds.has(topicId)) return { state: 'deleted' };
  const view = (await source.readTopic(topic))?.partitions.find((each) => each.partition === partition);
  if (!view || readTopicId(disk, dirOf(view)) !== topicId) {
    return { state: image && !image.topicsById.has(topicId) ? 'unknown' : 'elsewhere' };
  }
  const { logStartOffset, segments } = acrossTiers(view.log);
  const oldestBaseOffset = segments[0]?.baseOffset ?? 0;
  return { state: 'here', logStartOffset, oldestBaseOffset, hasStartMoved: false, deletes: view.config.deletes };
}

/** As a broker that had just started on these directories would judge them. */
export async function readSideCopies(
  source: NodeSource,
  directories: Directories,
  topic?: string,
): Promise<SideCopyReport[]> {
  const { disk, runner, paths } = directories;
  const reports: SideCopyReport[] = [];
  for (const path of paths) {
    for (const copy of [...listSideCopies(disk, path, (name) => topic === undefined || name?.topic === topic)].flat()) {
      const facts = { copy, extent: await measure(runner, copy), owner: await ownerOf(source, directories, copy) };
      reports.push(reportSideCopy({ ...facts, verdict: planSideCopy(facts, isDeletionHeld(source.layers)) }));
    }
  }
  return reports;
}
