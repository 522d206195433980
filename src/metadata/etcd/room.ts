// Once etcd reaches its quota it takes no writes: no broker can start, and no leader can be replaced. Only root may
// make room, so the last part of the quota is kept for the changes that a cluster cannot do without.
import { KlammError } from '../../platform/errors.ts';
import { MAKE_ROOM, type MetadataStore } from '../../platform/stores/metadata-store.ts';
import type { MetadataRecord } from '../records.ts';

const MAX_USED_SHARE = 0.8;
/** Leaders, brokers, deletions and access are not among them. */
const OPTIONAL_TYPES: ReadonlySet<MetadataRecord['type']> = new Set(['Topic', 'Partition', 'Config', 'ClientQuota']);

/** New topics and changes of configs or quotas can wait, but not those that Klamm makes for itself. */
function canWait(records: readonly MetadataRecord[]): boolean {
  const isOwn = (record: MetadataRecord): boolean =>
    (record.type === 'Topic' && record.name.startsWith('__')) ||
    (record.type === 'Config' && record.name.startsWith('klamm.'));
  const isOptional = records.every((record) => OPTIONAL_TYPES.has(record.type) && !isOwn(record));
  return isOptional && records.some(({ type }) => type !== 'Partition');
}

/** Rejects with KLAMM_ETCD_NEARLY_FULL if the change would take room that is kept for others. */
export async function expectRoom(store: MetadataStore, records: readonly MetadataRecord[]): Promise<void> {
  const usage = canWait(records) ? await store.usage?.() : undefined;
  if (!usage || usage.usedBytes < MAX_USED_SHARE * usage.quotaBytes) return;
  const state = `${store.name} has used ${usage.usedBytes} of its ${usage.quotaBytes} bytes`;
  const consequence = 'The rest is kept for brokers and elections, so new topics and changes of configs are rejected.';
  throw new KlammError('KLAMM_ETCD_NEARLY_FULL', `${state}. ${consequence} ${MAKE_ROOM}`);
}
