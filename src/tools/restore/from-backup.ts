// A restore from a backup makes a single node. With etcd in its configs, that node then begins a cluster.

import type { BackupStore } from '../../backup/format/store.ts';
import { type BackupRestoreReport, type RestoreOptions, restoreBackup } from '../../backup/restore/restore.ts';
import { resolveClusterConfig } from '../../config/cluster-config.ts';
import { staticLayers } from '../../config/precedence.ts';
import { readClusterId } from '../../metadata/etcd/transfer.ts';
import { cannotRestore } from '../../node/new-directories.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { joinCluster } from '../migrate/move.ts';

const HELD =
  "Nothing expires or is deleted until you have checked the topics' configs and run `klamm release --execute`.";

export async function restoreFromBackup(
  machine: Machine,
  store: BackupStore,
  options: RestoreOptions,
): Promise<BackupRestoreReport> {
  const { settings } = options;
  const etcd = resolveClusterConfig(staticLayers(settings))?.etcd;
  if (etcd) {
    const metadata = await machine.openMetadataStore(etcd);
    const found = await readClusterId(metadata).finally(() => metadata.close());
    if (found !== undefined) {
      const advice = 'Choose another klamm.etcd.prefix, and start the other brokers only afterwards.';
      throw cannotRestore(`${metadata.name} holds cluster ${found}, and a restore begins a new one. ${advice}`);
    }
  }
  const report = await restoreBackup(machine, store, options);
  if (options.isDryRun) return report;
  if (!etcd) return { ...report, notes: [...report.notes, HELD] };
  const { notes } = await joinCluster(machine, { settings, isDryRun: false }).catch((error: unknown) => {
    throw cannotRestore(
      `The node is restored, but is no broker of a cluster yet: run klamm cluster join. ${messageOf(error)}`,
    );
  });
  const next = [
    'Start this broker, and then the others, each with its own node.id and an empty directory.',
    'Each partition has one replica until you then run: klamm cluster replicate --replication-factor 3',
  ];
  return { ...report, notes: [...report.notes, ...notes, ...next, HELD] };
}
