import type { RecordOf } from './records.ts';

/** A broker's resource name is its node id, or the empty string for the cluster's default. */
export const ResourceType = { topic: 2, broker: 4 } as const;

/** What a cluster keeps for itself. No client sees these, and an older broker carries them along unread. */
export const OwnResourceType = { brokerFile: 100, deletedOffsets: 101 } as const;

/** A null value removes the config. */
export function configRecord(
  resourceType: number,
  resourceName: string,
  name: string,
  value: string | null,
): RecordOf<'Config'> {
  return { type: 'Config', resourceType, resourceName, name, value };
}
