import { viewDirectory } from '../reports/source-parts.ts';
import { sumOf } from '../reports/view.ts';
import type { LogDirectory } from '../storage/manager/log-directory.ts';
import { type Collect, type Family, gauge, kafkaGauge, type Sample, single } from './family.ts';
import type { Scrape } from './scrape.ts';

const MANAGER = 'kafka.log:type=LogManager,name=';

type Read = (directory: LogDirectory, scrape: Scrape) => number | undefined;

export function perDirectory(read: Read): Collect {
  return (scrape) =>
    scrape.broker.storage.directories.flatMap((directory): Sample[] => {
      const value = read(directory, scrape);
      return value === undefined ? [] : [[{ logDirectory: directory.path }, value]];
    });
}

function overDirectories(read: Read): Collect {
  return single((scrape) => sumOf(scrape.broker.storage.directories, (directory) => read(directory, scrape) ?? 0));
}

const offline: Read = ({ health }) => Number(health.failure !== undefined);
const cordoned: Read = (directory, { broker }) => Number(broker.storage.isCordoned(directory));

function space(kind: 'totalBytes' | 'usableBytes'): Read {
  return ({ path }, { broker }) => {
    const view = viewDirectory(broker.machine.disk, path);
    return view.failure === undefined ? view[kind] : undefined;
  };
}

// biome-ignore format: a table
export const DIRECTORY_FAMILIES: readonly Family[] = [
  kafkaGauge(`${MANAGER}LogDirectoryOffline`, '1 if a log directory has failed.',
    perDirectory(offline)),
  kafkaGauge(`${MANAGER}OfflineLogDirectoryCount`, 'Log directories that have failed.',
    overDirectories(offline)),
  kafkaGauge(`${MANAGER}LogDirectoryCordoned`, '1 if a log directory takes no new partitions.',
    perDirectory(cordoned)),
  kafkaGauge(`${MANAGER}CordonedLogDirectoryCount`, 'Log directories that take no new partitions.',
    overDirectories(cordoned)),
  gauge('klamm_log_directory_full', '1 if a log directory rejects records for lack of room.',
    perDirectory(({ health }) => Number(health.isFull))),
  gauge('klamm_log_directory_size_bytes', "The size of a log directory's file system.",
    perDirectory(space('totalBytes'))),
  gauge('klamm_log_directory_free_bytes', 'The room that is left there.',
    perDirectory(space('usableBytes'))),
];
