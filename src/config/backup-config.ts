import { pathToFileURL } from 'node:url';
import type { StoreConfig } from '../platform/stores/object-store.ts';
import { ConfigError, toList } from './definition.ts';
import { brokerReader, brokerValue, type ConfigLayers, staticLayers } from './precedence.ts';
import { resolveStore, storeConflicts } from './remote-config.ts';

export const BACKUP_URL = 'klamm.backup.url';

export type BackupConfig = NonNullable<ReturnType<typeof resolveBackupConfig>>;

/** Returns undefined unless `klamm.backup.url` is set. */
export function resolveBackupConfig(layers: ConfigLayers) {
  const { number } = brokerReader(layers);
  const store = resolveStore(layers, 'klamm.backup');
  const unlessOff = (value: number): number => (value < 0 ? Infinity : value);
  return (
    store && {
      store,
      intervalMs: unlessOff(number('klamm.backup.interval.ms')),
      keep: unlessOff(number('klamm.backup.keep')),
      bytesPerSecond: number('klamm.backup.max.bytes.per.second'),
    }
  );
}

export function backupConflicts(layers: ConfigLayers): ConfigError[] {
  const { text, number } = brokerReader(layers);
  const isScheduled = number('klamm.backup.interval.ms') > 0;
  const needs = (name: string, other: string): ConfigError[] => [new ConfigError(name, `${name} needs ${other}.`)];
  if (isScheduled && text(BACKUP_URL) === undefined)
    return needs(
      'klamm.backup.interval.ms',
      `a store. Set ${BACKUP_URL}, such as s3://bucket/prefix or file:///mnt/backups`,
    );
  const idle = ['klamm.backup.keep', 'klamm.backup.max.bytes.per.second'].find((name) => layers.file.has(name));
  if (idle && !isScheduled) return needs(idle, "klamm.backup.interval.ms, since it is for the broker's own backups");
  const conflicts = storeConflicts(layers, 'klamm.backup');
  const url = text(BACKUP_URL);
  if (conflicts.length > 0 || !url?.startsWith('file:')) return conflicts;
  const isInside = (dir: string): boolean => `${url}/`.startsWith(`${pathToFileURL(dir).href.replace(/\/$/, '')}/`);
  const logDirs = toList(brokerValue('log.dirs', layers) ?? brokerValue('log.dir', layers));
  return logDirs.some(isInside) ? needs(BACKUP_URL, 'a directory outside log.dirs, best on another disk') : [];
}

const schemeIn = (url: string | undefined): string | undefined => /^([a-z][\w+-]+):/i.exec(url ?? '')?.[1];

/** The store that a command is given as a URL or a path, and that it reaches as `settings` say. */
export function backupStoreAt(given: string, settings: ReadonlyMap<string, string>, flag: string): StoreConfig {
  if (given.trim() === '') throw new ConfigError(BACKUP_URL, `${flag} is empty. Give a directory or a URL.`);
  const url = schemeIn(given) ? given : pathToFileURL(given).href;
  // The keys of the broker's own backups are for its kind of store.
  const isOtherKind = settings.has(BACKUP_URL) && schemeIn(settings.get(BACKUP_URL)) !== schemeIn(url);
  const kept = [...settings].filter(([name]) => !isOtherKind || !name.startsWith('klamm.backup.'));
  const layers = staticLayers(new Map(kept).set(BACKUP_URL, url));
  const [conflict] = storeConflicts(layers, 'klamm.backup');
  if (conflict) throw new ConfigError(BACKUP_URL, conflict.message.replace(BACKUP_URL, flag));
  return resolveStore(layers, 'klamm.backup') as StoreConfig;
}
