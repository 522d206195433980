import { isDeletionHeld } from '../../config/deletion-hold.ts';
import { readTopicId } from '../../log/create.ts';
import { acrossTiers } from '../../log/summary.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import type { Disk } from '../../platform/disk.ts';
import type { JobRunner } from '../../platform/jobs.ts';
import { listSideCopies, type SideCopy } from '../../storage/side-copies.ts';
import { type Owner, planSideCopy } from '../../storage/side-copy-plan.ts';
import { measure } from '../../storage/side-copy-sweeper.ts';
import { reportSideCopy, type SideCopyReport } from '../explain/side-copies.ts';
import { folderOf } from '../source-parts.ts';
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
  if (!view || readTopicId(disk, folderOf(view)) !== topicId) {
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
