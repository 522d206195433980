import { knownPlaces } from '../metadata/backup-places.ts';
import type { OwnBackups } from '../server/context.ts';
import { type Collect, counter, type Family, gauge, type Sample } from './family.ts';

const ages: Collect = ({ broker: { controller, clusterId, backups, machine } }) => {
  const taken = knownPlaces(controller.image).filter((place) => place.clusterId === clusterId && place.cutMs >= 0);
  // Two stores can have one URL, and a series must not come twice.
  const sinceByUrl = new Map(taken.sort((a, b) => b.cutMs - a.cutMs).map(({ url, cutMs }) => [url, cutMs]));
  if (backups && backups.intervalMs < Infinity) sinceByUrl.set(backups.url, backups.sinceMs);
  return [...sinceByUrl].map(
    ([url, sinceMs]): Sample => [{ url }, Math.max(0, machine.clock.wallMs() - sinceMs) / 1000],
  );
};

function scheduled(read: (backups: OwnBackups) => number): Collect {
  return ({ broker: { backups } }) =>
    backups && backups.intervalMs < Infinity ? [[{ url: backups.url }, read(backups)]] : [];
}

// biome-ignore format: a table
export const BACKUP_FAMILIES: readonly Family[] = [
  gauge('klamm_backup_age_seconds',
    "The age of the latest backup at each URL, whoever took it. Until the first scheduled one, the time since the broker's start.",
    ages),
  gauge('klamm_backup_interval_seconds', 'klamm.backup.interval.ms, if it is set.',
    scheduled(({ intervalMs }) => intervalMs / 1000)),
  counter('klamm_backup_failures_total', "How many of this broker's own backups have failed.",
    scheduled(({ failureCount }) => failureCount)),
];
