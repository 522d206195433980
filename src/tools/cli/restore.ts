import { formatBytes } from '../../config/units.ts';
import { createMachine } from '../../node/machine.ts';
import { restore } from '../restore/restore.ts';
import type { RestoredPartition } from '../restore/types.ts';
import { readBrokerConfigs } from './broker-configs.ts';
import { mistake } from './flags.ts';
import { type Column, formatTable, numeric, printJson, printLines, REMARKS, showProgress } from './output.ts';

interface RestoreFlags {
  override?: string[];
  local?: boolean;
  topic?: string[];
  clusterId?: string;
  backup?: string;
  toTime?: string;
  skipErasure?: string[];
  dryRun?: boolean;
  json?: boolean;
}

const COLUMNS: Column<RestoredPartition>[] = [
  { title: 'PARTITION', cell: ({ topic, partition }) => `${topic}-${partition}` },
  {
    title: 'OFFSETS',
    cell: ({ startOffset, endOffset }) => (endOffset > startOffset ? `${startOffset} to ${endOffset - 1}` : 'none'),
  },
  numeric('RECORDS', ({ records }) => records),
  numeric('SEGMENTS', ({ segments }) => segments),
  numeric('SIZE', ({ sizeBytes }) => formatBytes(sizeBytes)),
];

function outcomeOf({ dryRun, local }: RestoreFlags, clusterId: string): string {
  if (dryRun) return `That is what cluster ${clusterId} has in the store. Nothing was restored.`;
  if (local) return 'These topics are now wholly on the disk, and no longer tiered.';
  return `Restored cluster ${clusterId}. Start the broker with remote.log.storage.system.enable=true and this store.`;
}

export async function restoreTopics(path: string | undefined, flags: RestoreFlags): Promise<void> {
  if ((flags.backup ?? flags.toTime ?? flags.skipErasure) !== undefined)
    throw mistake('--backup, --to-time and --skip-erasure need --from.');
  const settings = readBrokerConfigs(path, flags.override);
  const progress = showProgress('Downloading', formatBytes);
  const report = await restore(createMachine(REMARKS), {
    settings,
    isLocal: flags.local === true,
    topics: flags.topic ?? [],
    clusterId: flags.clusterId,
    isDryRun: flags.dryRun === true,
    onProgress: progress.update,
  }).finally(progress.clear);
  if (report.losses.length > 0) process.exitCode = 2;
  if (flags.json) return printJson(report);
  const closing = [...report.losses, outcomeOf(flags, report.clusterId), ...(flags.dryRun ? [] : report.notes)];
  return printLines([...formatTable(COLUMNS, report.partitions), '', ...closing]);
}
