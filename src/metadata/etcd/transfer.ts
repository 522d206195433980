// Moves a whole image into etcd, or out of it.

import { KlammError } from '../../platform/errors.ts';
import type { Random } from '../../platform/random.ts';
import type { Condition, MetadataStore } from '../../platform/stores/metadata-store.ts';
import { randomUuid, ZERO_UUID } from '../../platform/uuid.ts';
import { MetadataImage } from '../image.ts';
import type { MetadataRecord } from '../records.ts';
import { toStored } from '../stored-configs.ts';
import { EtcdMetadataLog } from './etcd-metadata-log.ts';
import {
  damaged,
  FORMAT,
  formatTail,
  Key,
  packRecords,
  RegisteredBrokers,
  type SnapshotNote,
  writeParts,
} from './layout.ts';

/** Returns undefined if there is no cluster under the prefix. */
export async function readClusterId(store: MetadataStore): Promise<string | undefined> {
  const { entries } = await store.transact([], [{ get: Key.cluster }]);
  const text = entries[0]?.[0]?.value.toString();
  if (text === undefined) return undefined;
  const [, format, clusterId] = /^\{"format":(\d+),"clusterId":"([^"]*)"/.exec(text) ?? [];
  if (clusterId === undefined) throw damaged(store, `the key ${Key.cluster} is not Klamm's`);
  if (Number(format) <= FORMAT) return clusterId;
  const message = `${store.name} holds a cluster in format ${format}, and this Klamm reads ${FORMAT}. Upgrade it.`;
  throw new KlammError('KLAMM_NEWER_FORMAT', message);
}

/** In a cluster a broker picks its own directories, and fetches again what a lost directory held. */
function withoutDirectories(record: MetadataRecord): MetadataRecord {
  return record.type === 'Partition' ? { ...record, directories: record.replicas.map(() => ZERO_UUID) } : record;
}

/** Begins a cluster with these records, unless there is one. Gives the id of the cluster that is there afterwards. */
export async function seedCluster(
  store: MetadataStore,
  random: Random,
  { clusterId, records }: { clusterId: string; records: Iterable<MetadataRecord> },
): Promise<string> {
  const id = randomUuid(random);
  const isVacant: Condition[] = [[Key.cluster, undefined]];
  const parts = await writeParts(
    store,
    isVacant,
    { offset: 0, id },
    packRecords(toStored(records).map(withoutDirectories)),
  );
  if (parts) {
    const note: SnapshotNote = { ...parts, lastId: id, revision: 0 };
    await store.transact(isVacant, [
      { put: Key.cluster, value: JSON.stringify({ format: FORMAT, clusterId }) },
      { put: Key.snapshot, value: JSON.stringify(note) },
      { put: Key.tail, value: formatTail(note) },
    ]);
  }
  const found = await readClusterId(store);
  if (found === undefined) throw damaged(store, 'its keys are being deleted');
  return found;
}

/** Returns undefined if there is no cluster under the prefix. */
export async function readCluster(store: MetadataStore) {
  const clusterId = await readClusterId(store);
  if (clusterId === undefined) return undefined;
  const { records, state } = await new EtcdMetadataLog(store).read();
  const image = new MetadataImage();
  for (const record of records) image.apply(record);
  // A killed broker counts as live until its lease runs out, after `broker.session.timeout.ms`.
  return { clusterId, image, liveBrokerIds: new RegisteredBrokers(state).ids };
}
