// Security settings that would quietly leave a broker other than its owner believes.
import { resolveListeners } from './listeners.ts';
import { brokerDefinitionOf, listenerOf, prefixedName } from './prefixed.ts';
import type { ConfigLayers } from './resolve.ts';
import { resolveSecurity } from './security.ts';
import { SettingError } from './setting-error.ts';

/** Java code that decides who a client is, or which TLS it gets. */
const PLUGIN = /(^|\.)(principal\.builder|sasl\.server\.callback\.handler|ssl\.engine\.factory)\.class$/;
const KAFKAS_OWN = /^org\.apache\.kafka\.common\.security\./;

export function unenforceableSettings(given: ReadonlyMap<string, { readonly value: string }>): SettingError[] {
  return [...given].flatMap(([key, { value }]) => {
    if (!PLUGIN.test(key) || value.trim() === '' || KAFKAS_OWN.test(value.trim())) return [];
    return new SettingError(key, `${key} names Java code, which Klamm cannot run. Remove it to run without.`);
  });
}

/** Throws a SettingError if the settings do not go together. */
export function securityWarnings(layers: ConfigLayers): string[] {
  const listeners = resolveListeners(layers);
  const { authorizer } = resolveSecurity(layers);
  const warnings: string[] = [];
  for (const name of layers.file.keys()) {
    const listener = listenerOf(name);
    if (name.endsWith('sasl.jaas.config') && !/\.(plain|scram-sha-\d+)\.sasl/.test(name)) {
      warnings.push(`${name} has no effect. Users of PLAIN go in listener.name.NAME.plain.sasl.jaas.config.`);
    } else if (listener && listener !== 'HTTP' && brokerDefinitionOf(name)) {
      if (!listeners.some((each) => each.name === listener)) {
        warnings.push(`${name} has no effect: no listener for clients is named ${listener}.`);
      }
    } else if (!authorizer && (name === 'super.users' || name === 'allow.everyone.if.no.acl.found')) {
      warnings.push(`${name} has no effect, and every client may do everything: authorizer.class.name is not set.`);
    }
  }
  const asksForCertificates = (layers.file.get('ssl.client.auth') ?? 'none').trim().toLowerCase() !== 'none';
  for (const { name, sasl, tls } of asksForCertificates ? listeners : []) {
    const own = prefixedName(name, 'ssl.client.auth');
    if (sasl && tls && !layers.file.has(own)) {
      warnings.push(
        `ssl.client.auth does not apply to ${name}, which has SASL. To ask for certificates there, set ${own}.`,
      );
    }
  }
  return warnings;
}
