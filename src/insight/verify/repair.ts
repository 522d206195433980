import { writeEmptySegment } from '../../log/empty-segment.ts';
import { pathOf } from '../../log/file-names.ts';
import { findLosses } from '../../log/recovery/losses.ts';
import { setAsideFolder } from '../../log/recovery/set-aside.ts';
import { tidyFolder } from '../../log/recovery/tidy.ts';
import type { Disk, Lock } from '../../platform/disk.ts';
import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import type { Surroundings } from './context.ts';
import { listFolder } from './folder.ts';
import { MAX_HOLES } from './holes.ts';
import { Mender } from './mender.ts';
import type { VerifyReport } from './report.ts';
import { salvage } from './salvage.ts';
import { findTarget } from './target.ts';
import { type Outcome, Verification, type VerifyOptions } from './verify.ts';

/** Does first what a start would do, so that the rest has plain segments to work on. Returns whether it did anything. */
function prepare(
  disk: Disk,
  { folder, logStartOffset, segmentList }: Surroundings,
  { findings }: Outcome,
  mender: Mender,
): boolean {
  let files = listFolder(disk, folder);
  const hasSwaps = files.swaps.length > 0;
  if (hasSwaps) {
    // The swap would remove the older segments, which may be the only good copy of what is damaged.
    if (findings.counts.damage > 0) for (const offset of files['.log']) mender.keep(pathOf(folder, offset, '.log'));
    Array.from(tidyFolder(disk, folder));
    mender.note({ path: folder, message: "finished the cleaner's swap" });
    files = listFolder(disk, folder);
  }
  if (segmentList === 'trusted' && findLosses(disk, folder, files['.log'], logStartOffset).hasReplaced) {
    disk.sync(folder);
    return true;
  }
  if (files['.log'].length > 0 || findings.counts.damage === 0) return hasSwaps;
  writeEmptySegment(disk, folder, Math.max(logStartOffset, files['.timeindex'][0] ?? 0));
  disk.sync(folder);
  return true;
}

function repairPartition(disk: Disk, verification: Verification, folder: string, mender: Mender): Outcome {
  // An earlier repair may have been killed between its last rename and the sync.
  if (disk.stat(setAsideFolder(folder))) disk.sync(folder);
  let outcome = verification.examine(folder);
  if (!outcome.findings.hasRepairable || !outcome.holes) return outcome;
  const log = verification.facts.surroundingsOf(folder);
  if (log.isMetadata) return outcome;
  const isInDoubt = ({ holes }: Outcome): boolean => !!holes?.doubtfulCount && !verification.dropsDoubtful;
  if (isInDoubt(outcome)) {
    // Even its derived files stay, since they are the evidence of where the records belong.
    mender.note({ path: folder, message: 'left alone, since it has records whose offsets cannot be known' });
    return outcome;
  }
  if (prepare(disk, log, outcome, mender)) outcome = verification.examine(folder);
  if (!outcome.holes || isInDoubt(outcome)) return outcome;
  if (outcome.holes.count > MAX_HOLES) {
    mender.note({ path: folder, message: `left alone, since it is damaged in more than ${MAX_HOLES} places` });
    return outcome;
  }
  salvage(disk, log, outcome.holes, mender);
  verification.pass(log, verification.newCheck(mender.mend));
  return verification.examine(folder);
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
    const [verification, mender] = [new Verification(disk, target, options), new Mender(disk)];
    const report = verification.run((folder) => repairPartition(disk, verification, folder, mender), mender.mend);
    return { ...report, repair: mender.done };
  } catch (error) {
    if (error instanceof KlammError || !codeOf(error)) throw error;
    const advice = codeOf(error) === 'ENOSPC' ? 'Make room for two copies of the largest segment' : 'Mend that';
    const message = `The repair stopped: ${messageOf(error)}. It has lost nothing. ${advice}, and run it again.`;
    throw new KlammError('KLAMM_REPAIR_FAILED', message, { cause: error });
  } finally {
    await held?.release();
  }
}
