import { type Collect, counter, type Family, kafkaTimer, NO_LABELS } from './family.ts';

function byReason(kind: 'rolls' | 'deletions'): Collect {
  return ({ broker }) => [...broker.storage.activity[kind]].map(([reason, count]) => [{ reason }, count]);
}

// biome-ignore format: a table
export const ACTIVITY_FAMILIES: readonly Family[] = [
  counter('klamm_log_rolled_segments_total', 'Segments closed, by the reason that the log gives.',
    byReason('rolls')),
  counter('klamm_log_deleted_segments_total', 'Segments that retention deleted, by the reason that the log gives.',
    byReason('deletions')),
  ...kafkaTimer('kafka.log:type=LogFlushStats,name=LogFlushRateAndTimeMs', 'Milliseconds that syncing a log took.',
    ({ broker }) => [[NO_LABELS, broker.storage.activity.flushes]]),
];
