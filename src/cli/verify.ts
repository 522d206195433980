import { formatBytes } from '../config/units.ts';
import { repair } from '../insight/verify/repair.ts';
import type { VerifyReport } from '../insight/verify/report.ts';
import { verify } from '../insight/verify/verify.ts';
import { nodeDisk } from '../platform/node-disk.ts';
import { printJson, printLines } from './output.ts';
import { showProgress } from './progress.ts';
import { verifyLines } from './verify-lines.ts';

export interface VerifyFlags {
  repair?: true;
  deep?: true;
  json?: true;
}

function exitCodeOf({ counts, repair: done }: VerifyReport): number {
  if (counts.damage > 0) return 3;
  if (done?.lostOffsetCount) return 4;
  return counts.problem > 0 ? 2 : 0;
}

export async function runVerify(path: string, flags: VerifyFlags): Promise<void> {
  const progress = showProgress(flags.repair ? 'Repairing' : 'Verifying', formatBytes);
  const options = { opensRecords: flags.deep === true, onProgress: progress.update };
  let report: VerifyReport;
  try {
    report = await (flags.repair ? repair : verify)(nodeDisk, path, options);
  } finally {
    progress.clear();
  }
  process.exitCode = exitCodeOf(report);
  await (flags.json ? printJson(report) : printLines(verifyLines(report)));
}
