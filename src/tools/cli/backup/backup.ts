import { constants, getPriority, setPriority } from 'node:os';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type BackupSummary, surveyBackups } from '../../../backup/format/catalog.ts';
import { type BackupStore, withBackupStore } from '../../../backup/format/store.ts';
import { ask, clientSource } from '../../../backup/take/source.ts';
import { takeBackup } from '../../../backup/take/take.ts';
import { BACKUP_URL, backupStoreAt } from '../../../config/backup-config.ts';
import { formatBytes, formatTime, parseSize } from '../../../config/units.ts';
import { createMachine } from '../../../node/machine.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { StoreConfig } from '../../../platform/stores/object-store.ts';
import { NoteBackup } from '../../../protocol/backup-messages.ts';
import { counted, listed } from '../../../reports/words.ts';
import { IDENTITY_FILE } from '../../../storage/format/meta-properties.ts';
import { readBrokerConfigs } from '../broker-configs.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, mistake } from '../flags.ts';
import { watchInterrupts } from '../interrupt.ts';
import { type Column, formatTable, numeric, printJson, printLines, REMARKS, remark, showProgress } from '../output.ts';

interface BackupFlags extends ConnectFlags {
  to?: string;
  keep?: number;
  rate?: string;
  full?: boolean;
  list?: boolean;
  verify?: boolean;
  forget?: boolean;
  backup?: string;
  clusterId?: string;
  config?: string;
  override?: string[];
  json?: boolean;
}

const DAMAGED_EXIT_CODE = 2;
const MIN_RATE_BYTES = 1024;
const MAX_SHOWN_FAULTS = 20;
const USES = {
  list: ['list', 'backup', 'clusterId'],
  verify: ['verify', 'backup', 'clusterId'],
  forget: ['forget'],
  take: ['keep', 'rate', 'full'],
} as const;

const machine = createMachine(REMARKS);
const sizeText = (sizeBytes: number | null): string => (sizeBytes === null ? '-' : formatBytes(sizeBytes));

async function survey(store: BackupStore, flags: BackupFlags): Promise<void> {
  const verifies = flags.verify === true;
  const progress = showProgress('Reading', formatBytes);
  const choice = { clusterId: flags.clusterId, backupId: flags.backup };
  const backups = await surveyBackups(store, { ...choice, verifies, onProgress: progress.update }).finally(
    progress.clear,
  );
  const faults = [...new Set(backups.flatMap((each) => each.faults))];
  if (faults.length > 0) process.exitCode = DAMAGED_EXIT_CODE;
  if (flags.json) return printJson({ url: store.config.url, isVerified: verifies, backups });
  if (backups.length === 0) return printLines([`${store.config.url} has no backups.`]);
  const columns: Column<BackupSummary>[] = [
    { title: 'BACKUP', cell: ({ id }) => id },
    { title: 'TAKEN AT', cell: ({ cutMs }) => (cutMs === null ? '-' : formatTime(cutMs)) },
    { title: 'CLUSTER', cell: ({ clusterId }) => clusterId },
    numeric('TOPICS', ({ topicCount }) => topicCount ?? '-'),
    numeric('SIZE', ({ sizeBytes }) => sizeText(sizeBytes)),
    numeric('ADDED', ({ addedBytes }) => sizeText(addedBytes)),
    { title: 'STATE', cell: (each) => (each.faults.length > 0 ? 'damaged' : verifies ? 'sound' : 'complete') },
  ];
  const more = faults.length > MAX_SHOWN_FAULTS ? ['Add --json to see the rest.'] : [];
  const advice = 'klamm backup --full takes a backup that needs none of the older objects.';
  const closing = faults.length > 0 ? ['', ...faults.slice(0, MAX_SHOWN_FAULTS), ...more, advice] : [];
  return printLines([...formatTable(columns, backups), ...closing]);
}

async function forget({ url }: StoreConfig, flags: BackupFlags): Promise<void> {
  await withCluster(flags, (cluster) => {
    const source = clientSource(cluster);
    return cluster.retrying(async () => {
      const [brokerId = -1] = await source.brokerIds();
      await ask(source, brokerId, NoteBackup, { url, endpoint: null, region: null, forgets: true });
    });
  });
  const message = `The cluster has forgotten ${url}. The backups stay, and later erasures do not reach them.`;
  return flags.json ? printJson({ forgotten: url }) : printLines([message]);
}

/** A backup there would share the fate of the records, and Kafka would not start beside it. */
function expectNoLogDirectory({ scheme, url }: StoreConfig): void {
  if (scheme !== 'file') return;
  for (let path = fileURLToPath(url); path !== dirname(path); path = dirname(path)) {
    if (machine.disk.stat(`${path}/${IDENTITY_FILE}`))
      throw mistake(`${path} is a broker's log directory, and backups must lie outside it, best on another disk.`);
  }
}

/** The command often runs on a broker's machine, whose clients come first. */
function giveWay(): void {
  try {
    setPriority(Math.max(getPriority(), constants.priority.PRIORITY_BELOW_NORMAL));
  } catch {
    // A system that forbids this only has the backup compete on equal terms.
  }
}

async function take(config: StoreConfig, flags: BackupFlags): Promise<void> {
  const bytesPerSecond = flags.rate === undefined ? Infinity : parseSize(flags.rate.replace(/\/s$/, ''));
  if (bytesPerSecond < MIN_RATE_BYTES)
    throw mistake('--rate is in bytes, and must be at least 1KiB. Write it like 50MiB.');
  expectNoLogDirectory(config);
  giveWay();
  const progress = showProgress('Backing up', formatBytes);
  const options = {
    bytesPerSecond,
    keep: flags.keep ?? Infinity,
    isFull: flags.full === true,
    onProgress: progress.update,
  };
  const report = await withCluster(flags, (cluster) => {
    // A backup that is stopped ends its holds, so that the brokers' cleaners need not wait for their lease.
    const stopping = new AbortController();
    const stopped = new KlammError('KLAMM_INTERRUPTED', 'The backup was interrupted. Run it again, and it carries on.');
    watchInterrupts({ onFirst: () => stopping.abort(stopped) });
    const work = (store: BackupStore) => takeBackup(machine, clientSource(cluster), store, options);
    return withBackupStore(machine, config, work, stopping.signal).finally(progress.clear);
  });
  if (flags.json) return printJson({ url: config.url, ...report });
  const { id, cutMs, topicCount, partitionCount, sizeBytes, sentBytes, removedIds, warnings } = report;
  for (const warning of warnings) remark(warning);
  const content = `${counted(topicCount, 'topic')} with ${counted(partitionCount, 'partition')}`;
  return printLines([
    `Backup ${id} is in ${config.url}, as of ${formatTime(cutMs)}.`,
    `It has ${content} in ${formatBytes(sizeBytes)}, of which ${formatBytes(sentBytes)} had to be sent.`,
    ...(removedIds.length > 0
      ? [`Removed ${counted(removedIds.length, 'older backup')}: ${listed(removedIds, 10)}.`]
      : []),
  ]);
}

export async function backup(flags: BackupFlags): Promise<void> {
  const action = (['list', 'verify', 'forget'] as const).find((name) => flags[name]);
  if (action) checkUses(flags, action, USES);
  else if ((flags.backup ?? flags.clusterId) !== undefined)
    throw mistake('--backup and --cluster-id need --list or --verify.');
  const settings = readBrokerConfigs(flags.config, flags.override, flags.config === undefined ? remark : () => {});
  const url = flags.to ?? settings.get(BACKUP_URL);
  if (url === undefined)
    throw mistake('Say where the backups are, such as --to /mnt/backups or --to s3://bucket/prefix.');
  const config = backupStoreAt(url, settings, '--to');
  if (action === 'forget') return forget(config, flags);
  return action ? withBackupStore(machine, config, (store) => survey(store, flags)) : take(config, flags);
}
