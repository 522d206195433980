import { ConfigError } from './config-error.ts';
import { brokerValue } from './precedence.ts';
import { type ConfigLayers, resolveStorageConfig } from './resolve.ts';
import { toList } from './values.ts';

const MIN_DEDUPE_BYTES_PER_THREAD = 1024 * 1024;

/** The storage configs that are each valid but do not go together, in Kafka's words. */
export function storageConflicts(layers: ConfigLayers): ConfigError[] {
  const { logDirs, cleaner } = resolveStorageConfig(layers);
  const conflicts: ConfigError[] = [];
  const reject = (setting: string, requirement: string): void => {
    conflicts.push(new ConfigError(setting, `requirement failed: ${requirement}`));
  };

  if (Math.floor(cleaner.dedupeBufferBytes / cleaner.threads) <= MIN_DEDUPE_BYTES_PER_THREAD) {
    reject('log.cleaner.dedupe.buffer.size', 'log.cleaner.dedupe.buffer.size must be at least 1MB per cleaner thread.');
  }

  const cordoned = toList(brokerValue('cordoned.log.dirs', layers));
  const missing = cordoned.filter((directory) => !logDirs.includes(directory)).join(', ');
  if (cordoned.includes('*')) {
    if (cordoned.length > 1) {
      reject('cordoned.log.dirs', 'When cordoned.log.dirs is set to *, it must not contain other values');
    }
  } else if (missing !== '') {
    const requirement = 'All entries in cordoned.log.dirs must be present in log.dirs or log.dir.';
    reject('cordoned.log.dirs', `${requirement} Missing entries : ${missing}`);
  }
  return conflicts;
}
