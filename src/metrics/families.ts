import { ACTIVITY_FAMILIES } from './activity.ts';
import { BROKER_FAMILIES } from './broker.ts';
import { CLEANER_FAMILIES } from './cleaner.ts';
import { DIRECTORY_FAMILIES } from './directories.ts';
import type { Family } from './family.ts';
import { GROUP_FAMILIES } from './groups.ts';
import { PARTITION_FAMILIES } from './partitions.ts';
import { PROCESS_FAMILIES } from './process.ts';
import { TIERING_FAMILIES } from './tiering.ts';
import { TRAFFIC_FAMILIES } from './traffic.ts';

/** Every metric. After a change, run scripts/generate-metrics-doc.ts. */
export const FAMILIES: readonly Family[] = [
  ...PARTITION_FAMILIES,
  ...ACTIVITY_FAMILIES,
  ...CLEANER_FAMILIES,
  ...DIRECTORY_FAMILIES,
  ...TRAFFIC_FAMILIES,
  ...TIERING_FAMILIES,
  ...BROKER_FAMILIES,
  ...GROUP_FAMILIES,
  ...PROCESS_FAMILIES,
];
