import { formatBytes } from '../../config/units.ts';
import { createMachine } from '../../node/machine.ts';
import { openRemoteStorage } from '../../node/open-remote-storage.ts';
import { nodeDisk } from '../../platform/disk/node-disk.ts';
import { KlammError } from '../../platform/errors.ts';
import type { RemoteStorage } from '../../storage/remote/remote-storage.ts';
import { withRemoteTier } from '../verify/remote.ts';
import { repair } from '../verify/repair.ts';
import type { VerifyReport } from '../verify/report.ts';
import { verify } from '../verify/verify.ts';
import { readBrokerConfigs } from './broker-settings.ts';
import { mistake } from './definitions/shared.ts';
import { printJson, printLines, remark } from './output.ts';
import { showProgress } from './progress.ts';
import { verifyLines } from './verify-lines.ts';

export interface VerifyFlags {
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
  const { settings, warnings } = readBrokerConfigs(remote === true ? undefined : remote, override);
  for (const warning of warnings) remark(warning);
  return openRemoteStorage(createMachine({ info() {}, warn: remark, error: remark }), settings).remoteStorage;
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
