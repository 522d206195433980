import { loadConfigs } from '../../config/load.ts';
import { KlammError } from '../../platform/errors.ts';
import { propertiesFileAt } from './properties-file.ts';

/** From a `server.properties`, `KAFKA_*` variables and `--override`. */
export function readBrokerConfigs(
  path: string | undefined,
  overrides: readonly string[],
): ReturnType<typeof loadConfigs> {
  if (path?.includes('=') && !path.includes('/') && !path.endsWith('.properties')) {
    throw new KlammError('KLAMM_BAD_SETTING', 'A config stands where the file belongs. Put --override before it.');
  }
  const file = propertiesFileAt(path);
  return loadConfigs({ file, overrides, env: process.env });
}
