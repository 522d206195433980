import { relative } from 'node:path';
import { formatBytes } from '../../config/units.ts';
import { createMachine } from '../../node/machine.ts';
import { openRemoteStorage } from '../../node/open-remote-storage.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { KlammError } from '../../platform/errors.ts';
import { sumOf } from '../../platform/lists.ts';
import { counted } from '../../reports/words.ts';
import type { RemoteStorage } from '../../storage/remote/remote-storage.ts';
import { withRemoteTier } from '../verify/remote.ts';
import { repair } from '../verify/repair.ts';
import type { VerifyReport } from '../verify/report.ts';
import { verify } from '../verify/verify.ts';
import { readBrokerConfigs } from './broker-configs.ts';
import { mistake } from './flags.ts';
import { printJson, printLines, REMARKS, showProgress } from './output.ts';

interface VerifyFlags {
  repair?: true;
  dropDoubtful?: true;
  deep?: true;
  remote?: string | true;
  override?: string[];
  json?: true;
}

function exitCodeOf({ counts, repair: done }: VerifyReport): number {
  if (counts.damage > 0) return 3;
  if (done?.lostOffsetCount) return 4;
  return counts.problem > 0 ? 2 : 0;
}

function remoteStorageFor({ remote, override = [] }: VerifyFlags): RemoteStorage | undefined {
  if (!remote && override.length > 0)
    throw new KlammError('KLAMM_BAD_SETTING', '--override is for --remote. Add that.');
  if (!remote) return undefined;
  const settings = readBrokerConfigs(remote === true ? undefined : remote, override);
  return openRemoteStorage(createMachine(REMARKS), settings).remoteStorage;
}

export async function runVerify(path: string, flags: VerifyFlags): Promise<void> {
  if (flags.dropDoubtful && !flags.repair) throw mistake('--drop-doubtful is for --repair. Add that.');
  const remoteStorage = remoteStorageFor(flags);
  const downloads = showProgress('Downloading', formatBytes);
  let downloadedBytes = 0;
  const onBytes = (count: number): void => {
    downloadedBytes += count;
    downloads.update(downloadedBytes);
  };
  const progress = showProgress(flags.repair ? 'Repairing' : 'Verifying', formatBytes);
  const options = {
    opensRecords: flags.deep === true,
    dropsDoubtful: flags.dropDoubtful === true,
    onProgress: progress.update,
  };
  let report: VerifyReport;
  try {
    report = await (flags.repair ? repair : verify)(nodeDisk, path, options);
    report = await withRemoteTier(nodeDisk, report, remoteStorage && { remoteStorage, onBytes });
  } finally {
    downloads.clear();
    progress.clear();
  }
  process.exitCode = exitCodeOf(report);
  await (flags.json ? printJson(report) : printLines(verifyLines(report)));
}

/** Notices are many after a kill, and need nothing done. */
const MAX_SHOWN_NOTICES = 10;

function verdictOf({ counts, findings, repair, stoppedCleanly, isInCluster }: VerifyReport): string[] {
  const lines: string[] = [];
  if (repair?.count === 0) lines.push('Nothing was changed.');
  else if (repair)
    lines.push(
      repair.lostOffsetCount
        ? `The repair gave up ${counted(repair.lostOffsetCount, 'offset')}.`
        : 'The repair lost no record that was known.',
    );
  if (counts.damage > 0) lines.push(`Records are damaged or missing in ${counted(counts.damage, 'place')}.`);
  if (counts.problem > 0) lines.push(`${counted(counts.problem, 'other file is', 'other files are')} wrong.`);
  if (counts.damage + counts.problem === 0) {
    return [
      ...lines,
      stoppedCleanly === false ? 'All is sound. The broker is running, or did not stop cleanly.' : 'All is sound.',
    ];
  }
  const serious = findings.filter(({ severity }) => severity !== 'notice');
  if (isInCluster && counts.damage > 0) {
    const last = repair ? '' : ' Use --repair only if no other replica has them.';
    return [...lines, `Start the broker, which fetches them from another replica.${last}`];
  }
  if (!repair && serious.some(({ isRepairable }) => isRepairable))
    lines.push('Stop the broker, and run this again with --repair.');
  if (serious.some(({ isRepairable }) => !isRepairable))
    lines.push('What is marked * cannot be repaired: do as it says, or restore a backup.');
  return lines;
}

function remoteLines({ partitions, isRemoteChecked }: VerifyReport): string[] {
  const remotes = partitions.flatMap(({ remote }) => remote ?? []);
  if (remotes.length === 0) return isRemoteChecked ? ['The store has nothing of these partitions.'] : [];
  const sum = (field: keyof (typeof remotes)[number]): number => sumOf(remotes, (each) => each[field]);
  const held = `${counted(sum('segments'), 'remote segment')}, ${formatBytes(sum('sizeBytes'))}`;
  const lag = `${formatBytes(sum('lagBytes'))} wait for their upload.`;
  return [isRemoteChecked ? `Checked ${held}. ${lag}` : `Not checked, without --remote: ${held}. ${lag}`];
}

export function verifyLines(report: VerifyReport): string[] {
  const { counts, findings, partitions, repair } = report;
  const short = (path: string): string => relative(report.path, path) || '.';
  const lines = (repair?.actions ?? []).map(({ path, message, original }) => {
    return `repaired  ${short(path)}: ${message}.${original ? ` The original is ${short(original)}.` : ''}`;
  });
  if (repair && repair.count > lines.length)
    lines.push(`repaired  ${counted(repair.count - lines.length, 'more file')}`);
  for (const severity of ['notice', 'problem', 'damage'] as const) {
    const shown = findings
      .filter((each) => each.severity === severity)
      .slice(0, severity === 'notice' ? MAX_SHOWN_NOTICES : undefined);
    for (const { path, position, message, isRepairable } of shown) {
      const label = isRepairable || severity === 'notice' ? severity : `${severity}*`;
      lines.push(`${label.padEnd(9)} ${short(path)}${position === undefined ? '' : `, byte ${position}`}: ${message}.`);
    }
    if (counts[severity] > shown.length)
      lines.push(`${severity.padEnd(9)} and ${counts[severity] - shown.length} more`);
  }
  const sum = (field: 'segments' | 'batches' | 'sizeBytes'): number => sumOf(partitions, (each) => each[field]);
  const parts = [
    counted(partitions.length, 'partition'),
    counted(sum('segments'), 'segment'),
    counted(sum('batches'), 'good batch', 'good batches'),
  ];
  const summary = `Checked ${report.path}: ${parts.join(', ')}, ${formatBytes(sum('sizeBytes'))}.`;
  return [...lines, ...(lines.length > 0 ? [''] : []), summary, ...remoteLines(report), verdictOf(report).join(' ')];
}
