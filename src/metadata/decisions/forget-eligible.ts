import { ResourceType } from '../config-records.ts';
import type { MetadataImage } from '../image.ts';
import type { MetadataRecord } from '../records.ts';
import { changeRecord } from './draft.ts';
import { NO_LEADER } from './election.ts';

/** A new `min.insync.replicas` may let high watermarks pass the replicas that were eligible. These records go first. */
export function forgetEligible(image: MetadataImage, records: readonly MetadataRecord[]): MetadataRecord[] {
  const edits = records.flatMap((each) => (each.type === 'Config' && each.name === 'min.insync.replicas' ? each : []));
  const topics = edits.some(({ resourceType }) => resourceType === ResourceType.broker)
    ? [...image.topics.values()]
    : edits.flatMap(({ resourceName }) => image.topics.get(resourceName) ?? []);
  return topics.flatMap(({ id, partitions }) =>
    partitions.flatMap((before, index) => {
      if (before.leader === NO_LEADER || !(before.eligible ?? before.lastKnown)) return [];
      return changeRecord(id, index, before, { ...before, eligible: undefined, lastKnown: undefined });
    }),
  );
}
