import { fileURLToPath } from 'node:url';
import type { StoreConfig } from '../../../config/remote-config.ts';
import type { Machine } from '../../../platform/machine.ts';
import { directoryStore } from './directory.ts';
import type { ObjectStore } from './store.ts';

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
