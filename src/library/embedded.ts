// What the threads of embedded brokers share.

import { hostname } from 'node:os';
import { BROKER_CONFIGS } from '../config/definitions/broker.ts';
import { addressText } from '../config/hosts.ts';
import { resolveListeners } from '../config/listeners.ts';
import { loadConfigs } from '../config/load.ts';
import { staticLayers } from '../config/precedence.ts';
import { explainUnknown, isKafkaOnly } from '../config/unknown-keys.ts';
import { HTTP_LISTENER } from '../http/listener.ts';
import type { RunningBroker } from '../node/start-broker.ts';
import { assert, KlammError } from '../platform/errors.ts';
import { createLogger, type Logger } from '../platform/logger.ts';
import { tellCaller } from '../platform/threads/serve-calls.ts';
import type { Addresses, Launch } from './broker.ts';

export interface Embedding {
  settings: ReadonlyMap<string, string>;
  logger: Logger;
}

export function prepare({ config, logs }: Launch): Embedding {
  // Nobody may be reading the log, so a misspelt name is an error and not a warning.
  const unknown = Object.keys(config).find((key) => !BROKER_CONFIGS.has(key) && !isKafkaOnly(key));
  if (unknown !== undefined) throw new KlammError('KLAMM_BAD_SETTING', `config: ${explainUnknown(unknown)}`);
  const { settings, warnings } = loadConfigs({
    overrides: [],
    env: {},
    config: { [HTTP_LISTENER]: 'off', ...config },
  });
  const logger = createLogger(logs ? tellCaller : () => {}, 'json');
  for (const warning of warnings) logger.warn(warning);
  return { settings, logger };
}

export function addressesOf(
  { addresses, httpAddress }: Pick<RunningBroker, 'addresses' | 'httpAddress'>,
  settings: ReadonlyMap<string, string>,
): Addresses {
  const [first] = resolveListeners(staticLayers(settings));
  assert(first && addresses[0], 'a broker has a listener');
  const advertised = { host: first.advertisedHost || hostname(), port: first.advertisedPort || addresses[0].port };
  return {
    bootstrapServers: addressText(advertised),
    httpUrl: httpAddress && `http://${addressText({ ...httpAddress, host: httpAddress.host || 'localhost' })}`,
  };
}
