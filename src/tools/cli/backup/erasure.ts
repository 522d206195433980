// Brings an order to erase to the backups that a cluster knows. A broker reaches its own `klamm.backup.url`, and the
// command the directories that it can see. It takes no credentials to an address that the cluster has named.

import { withBackupStore } from '../../../backup/format/store.ts';
import type { Cluster } from '../../../client/cluster.ts';
import { reachBackups } from '../../../client/erasure.ts';
import { backupStoreAt } from '../../../config/backup-config.ts';
import { decodeOrder } from '../../../metadata/erasure-orders.ts';
import { createMachine } from '../../../node/machine.ts';
import { KlammError } from '../../../platform/errors.ts';
import type { Uuid } from '../../../platform/uuid.ts';
import { REMARKS } from '../output.ts';

export interface BackupReach {
  readonly url: string;
  readonly endpoint: string | null;
  readonly clusterId: string;
  /** A restore from there leaves the order's records out. */
  readonly isReached: boolean;
  readonly failure: string | null;
}

export async function bringOrderToBackups(cluster: Cluster, id: Uuid): Promise<BackupReach[]> {
  const { order, places } = await reachBackups(cluster, id);
  const all: BackupReach[] = [];
  for (const { region: _, ...place } of places) {
    const { url, clusterId, isReached } = place;
    if (isReached || !url.startsWith('file:')) all.push(place);
    else {
      try {
        await withBackupStore(createMachine(REMARKS), backupStoreAt(url, new Map(), url), async (store) =>
          (await store.expectCluster(clusterId)).addOrders([decodeOrder(id, order.toString())]),
        );
        all.push({ ...place, isReached: true, failure: null });
      } catch (error) {
        if (!(error instanceof KlammError)) throw error;
        all.push({ ...place, failure: place.failure ?? error.message });
      }
    }
  }
  return all;
}

export function describeUnreached({ url, failure }: BackupReach): string {
  const advice = `Run klamm backup --to ${url}, or add --forget to that if they are gone.`;
  return `A restore from the backups in ${url} would bring the records back. ${failure ? `${failure} ` : ''}${advice}`;
}
