import { loadSettings } from '../config/load.ts';
import { KlammError } from '../platform/errors.ts';
import { propertiesFileAt } from './properties-file.ts';

/** From a `server.properties`, `KAFKA_*` variables and `--override`. */
export function readBrokerSettings(
  path: string | undefined,
  overrides: readonly string[],
): ReturnType<typeof loadSettings> {
  if (path?.includes('=') && !path.includes('/') && !path.endsWith('.properties')) {
    throw new KlammError('KLAMM_BAD_SETTING', 'A setting stands where the file belongs. Put --override before it.');
  }
  const file = propertiesFileAt(path);
  return loadSettings({ file, overrides, env: process.env });
}
