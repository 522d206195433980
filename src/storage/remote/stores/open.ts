import { fileURLToPath } from 'node:url';
import type { Machine } from '../../../platform/machine.ts';
import type { ObjectStore, StoreConfig } from '../../../platform/stores/object-store.ts';
import { directoryStore } from './directory.ts';

/** Sends nothing yet. */
export async function openStore(
  config: StoreConfig,
  { disk, random }: Pick<Machine, 'disk' | 'random'>,
): Promise<ObjectStore> {
  switch (config.scheme) {
    case 'file':
      return directoryStore(disk, random, fileURLToPath(config.url));
    case 's3':
    case 'gs':
      return (await import('./s3.ts')).s3Store(config);
    default:
      return (await import('./webhdfs.ts')).webHdfsStore(config, random);
  }
}
