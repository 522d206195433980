import { loadSettings } from '../config/load.ts';
import { KlammError } from '../platform/errors.ts';
import { readUserFile } from '../platform/user-file.ts';

const MAX_PROPERTIES_BYTES = 1024 * 1024;

/** From a `server.properties`, `KAFKA_*` variables and `--override`. */
export function readBrokerSettings(
  path: string | undefined,
  overrides: readonly string[],
): ReturnType<typeof loadSettings> {
  if (path?.includes('=') && !path.includes('/') && !path.endsWith('.properties')) {
    throw new KlammError('KLAMM_BAD_SETTING', 'A setting stands where the file belongs. Put --override before it.');
  }
  const file = path === undefined ? undefined : { path, bytes: readUserFile(path, MAX_PROPERTIES_BYTES) };
  return loadSettings({ file, overrides, env: process.env });
}
