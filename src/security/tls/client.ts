import { splitList } from '../../config/definition.ts';
import { checksHost, storesFrom } from '../../config/security-config.ts';
import type { DialTls } from '../../platform/net/network.ts';
import { withSuites } from './ciphers.ts';
import { openStores } from './stores.ts';

/** Only the properties that apply under the chosen protocol are read, so the caller can tell which had no effect. */
export type Properties = Pick<ReadonlyMap<string, string>, 'get'>;

/** Reads the stores and checks for TLS, whatever `security.protocol` says. */
export function clientTlsOf(properties: Properties): DialTls {
  const list = (name: string): string[] => splitList(properties.get(name) ?? '');
  // A store's content shows its type, so these properties are read only to mark them as used.
  for (const name of ['ssl.keystore.type', 'ssl.truststore.type']) properties.get(name);
  return {
    ...openStores(storesFrom((name) => properties.get(name)?.trim())),
    ...withSuites(list('ssl.enabled.protocols'), list('ssl.cipher.suites')),
    checksHost: checksHost(properties.get('ssl.endpoint.identification.algorithm')?.trim() ?? 'https'),
  };
}
