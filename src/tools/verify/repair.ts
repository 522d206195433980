import type { Disk, Lock } from '../../platform/disk/disk.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { pathOf } from '../../storage/format/file-names.ts';
import { writeEmptySegment } from '../../storage/format/segment-facts.ts';
import { clearLeftovers } from '../../storage/recovery/leftovers.ts';
import { findLosses } from '../../storage/recovery/losses.ts';
import { setAsideDir } from '../../storage/recovery/set-aside.ts';
import { listPartition } from '../../storage/scan/partition-files.ts';
import type { PartitionContext } from './context.ts';
import { MAX_DAMAGED_RANGES } from './damaged-ranges.ts';
import { findTarget } from './directory.ts';
import { Repairer } from './repairer.ts';
import type { VerifyReport } from './report.ts';
import { salvage } from './salvage.ts';
import { type PartitionResult, Verification, type VerifyOptions } from './verify.ts';

/** Does what a start would do first, so that the repair has plain segments. Returns whether it did anything. */
function prepare(
  disk: Disk,
  { dir, logStartOffset, segmentList }: PartitionContext,
  { findings }: PartitionResult,
  repairer: Repairer,
): boolean {
  let files = listPartition(disk, dir);
  const hasSwaps = files.swaps.length > 0;
  if (hasSwaps) {
    // The swap would remove the older segments, which may be the only good copy of what is damaged.
    if (findings.counts.damage > 0) for (const offset of files['.log']) repairer.keep(pathOf(dir, offset, '.log'));
    Array.from(clearLeftovers(disk, dir));
    repairer.note({ path: dir, message: "finished the cleaner's swap" });
    files = listPartition(disk, dir);
  }
  if (segmentList === 'trusted' && findLosses(disk, dir, files['.log'], logStartOffset).hasReplaced) {
    disk.sync(dir);
    return true;
  }
  if (files['.log'].length > 0 || findings.counts.damage === 0) return hasSwaps;
  writeEmptySegment(disk, dir, Math.max(logStartOffset, files['.timeindex'][0] ?? 0));
  disk.sync(dir);
  return true;
}

function repairPartition(disk: Disk, verification: Verification, dir: string, repairer: Repairer): PartitionResult {
  // An earlier repair may have been killed between its last rename and the sync.
  if (disk.stat(setAsideDir(dir))) disk.sync(dir);
  let result = verification.examine(dir);
  if (!result.findings.hasRepairable || !result.ranges) return result;
  const log = verification.facts.contextOf(dir);
  if (log.isMetadata) return result;
  const isInDoubt = ({ ranges }: PartitionResult): boolean => !!ranges?.doubtfulCount && !verification.dropsDoubtful;
  if (isInDoubt(result)) {
    // Even the derived files stay, since they are the evidence of where the records belong.
    repairer.note({ path: dir, message: 'left alone, since it has records whose offsets cannot be known' });
    return result;
  }
  if (prepare(disk, log, result, repairer)) result = verification.examine(dir);
  if (!result.ranges || isInDoubt(result)) return result;
  if (result.ranges.count > MAX_DAMAGED_RANGES) {
    repairer.note({ path: dir, message: `left alone, since it is damaged in more than ${MAX_DAMAGED_RANGES} places` });
    return result;
  }
  salvage(disk, log, result.ranges, repairer);
  verification.pass(log, verification.newCheck(repairer.repair));
  return verification.examine(dir);
}

async function lock(disk: Disk, directory: string): Promise<Lock> {
  const held = await disk.lock(`${directory}/.lock`);
  if (held) return held;
  const message = `${directory} is in use by Klamm or Kafka. Stop that first, or leave out --repair to check it as it runs.`;
  throw new KlammError('KLAMM_DIRECTORY_LOCKED', message);
}

/** Rebuilds what is derived and salvages the good batches. The report tells how things stand afterwards. */
export async function repair(disk: Disk, path: string, options: VerifyOptions = {}): Promise<VerifyReport> {
  const target = findTarget(disk, path);
  let held: Lock | undefined;
  try {
    held = target.directory === undefined ? undefined : await lock(disk, target.directory);
    if (target.directory !== undefined) disk.sync(target.directory);
    const [verification, repairer] = [new Verification(disk, target, options), new Repairer(disk)];
    const report = verification.run((dir) => repairPartition(disk, verification, dir, repairer), repairer.repair);
    return { ...report, repair: repairer.done };
  } catch (error) {
    if (error instanceof KlammError || !codeOf(error)) throw error;
    const advice = codeOf(error) === 'ENOSPC' ? 'Make room for two copies of the largest segment' : 'Repair that';
    const message = `The repair stopped: ${messageOf(error)}. It has lost nothing. ${advice}, and run it again.`;
    throw new KlammError('KLAMM_REPAIR_FAILED', message, { cause: error });
  } finally {
    await held?.release();
  }
}
