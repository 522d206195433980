import { withBackupStore } from '../../../backup/format/store.ts';
import type { RestoredLog } from '../../../backup/restore/restore.ts';
import { backupStoreAt } from '../../../config/backup-config.ts';
import { formatBytes, formatTime, parseTime } from '../../../config/units.ts';
import { createMachine } from '../../../node/machine.ts';
import { restoreFromBackup } from '../../restore/from-backup.ts';
import { readBrokerConfigs } from '../broker-configs.ts';
import { commaList, mistake } from '../flags.ts';
import { type Column, formatTable, numeric, printJson, printLines, REMARKS, showProgress } from '../output.ts';

interface RestoreFlags {
  from: string;
  backup?: string;
  toTime?: string;
  skipErasure?: string[];
  override?: string[];
  local?: boolean;
  topic?: string[];
  clusterId?: string;
  dryRun?: boolean;
  json?: boolean;
}

const LOSS_EXIT_CODE = 2;
/** A smaller number is far more likely to count seconds. */
const MIN_TIME_MS = 1e11;

const COLUMNS: Column<RestoredLog>[] = [
  { title: 'PARTITION', cell: ({ topic, partition }) => `${topic}-${partition}` },
  {
    title: 'OFFSETS',
    cell: ({ startOffset, endOffset }) => (endOffset > startOffset ? `${startOffset} to ${endOffset - 1}` : 'none'),
  },
  numeric('TO READ', ({ sizeBytes }) => formatBytes(sizeBytes)),
];

export async function restoreBackup(path: string | undefined, flags: RestoreFlags): Promise<void> {
  if (flags.local) throw mistake('--local does not go with --from, which always puts every record on the disk.');
  if (flags.topic?.some((text) => commaList(text).length === 0)) throw mistake('--topic is empty. Name a topic.');
  const machine = createMachine(REMARKS);
  const toTimeMs = flags.toTime === undefined ? undefined : parseTime(flags.toTime, Math.floor(machine.clock.wallMs()));
  if (toTimeMs !== undefined && toTimeMs < MIN_TIME_MS)
    throw mistake(`--to-time is ${formatTime(toTimeMs)}. A number counts milliseconds since 1970.`);
  const settings = readBrokerConfigs(path, flags.override);
  const progress = showProgress('Restoring', formatBytes);
  const options = {
    settings,
    toTimeMs,
    topics: flags.topic?.flatMap((text) => commaList(text)) ?? [],
    clusterId: flags.clusterId,
    backupId: flags.backup,
    skippedOrderIds: flags.skipErasure ?? [],
    isDryRun: flags.dryRun === true,
    onProgress: progress.update,
  };
  const report = await withBackupStore(machine, backupStoreAt(flags.from, settings, '--from'), (store) =>
    restoreFromBackup(machine, store, options).finally(progress.clear),
  );
  const { backup, clusterId, partitions, losses, notes } = report;
  if (losses.length > 0) process.exitCode = LOSS_EXIT_CODE;
  if (flags.json) return printJson(report);
  const what = `backup ${backup.id} as of ${formatTime(toTimeMs ?? backup.cutMs)}`;
  const outcome =
    clusterId === null
      ? `That is ${what}. Nothing was restored.`
      : `Restored ${what}, as the new cluster ${clusterId}.`;
  return printLines([...formatTable(COLUMNS, partitions), '', ...losses, outcome, ...notes]);
}
