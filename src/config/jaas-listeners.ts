// A JAAS file gives each SASL listener the `sasl.jaas.config` that it lacks. Those are passwords, so nothing shows them.

import { ConfigError, toList } from './definition.ts';
import { prefixedName } from './definitions/broker.ts';
import { type Environment, type JaasFile, jaasFileOf, jaasText, moduleFor } from './jaas.ts';
import { clientEndpoints, controllerNames, protocolsByName } from './listeners.ts';
import type { ConfigLayers } from './precedence.ts';
import { listenerValue } from './security-config.ts';

const SERVER = 'KafkaServer';
const JAAS = 'sasl.jaas.config';

/** The file may be there for ZooKeeper or for the tools, and need not even exist. */
function hasServerSection(file: JaasFile): boolean {
  try {
    return [...file.read().keys()].some((name) => name.endsWith(SERVER));
  } catch (error) {
    if (error instanceof ConfigError) return false;
    throw error;
  }
}

/** Returns the configs that the JAAS file stands for. Throws a ConfigError if a listener needs it and cannot use it. */
export function configsFromJaasFile(env: Environment, layers: ConfigLayers, warnings: string[]): Map<string, string> {
  for (const name of layers.file.keys()) {
    if (!/^(listener\.name\.[^.]+\.)?sasl\.jaas\.config$/.test(name)) continue;
    warnings.push(`${name} has no effect, as in Kafka. A broker reads listener.name.NAME.MECHANISM.${JAAS}.`);
  }
  const configs = new Map<string, string>();
  const file = jaasFileOf(env);
  if (!file) return configs;
  const fault = (cause: string): ConfigError =>
    new ConfigError(file.variable, `The JAAS file in ${file.variable}: ${file.path} ${cause}`);
  const usesSasl = (name: string): boolean => protocolsByName(layers).get(name)?.startsWith('SASL') === true;
  const listeners = clientEndpoints('listeners', layers).filter(({ name }) => usesSasl(name));
  const wanted = listeners.flatMap(({ name: listener }) =>
    toList(listenerValue(listener, 'sasl.enabled.mechanisms', layers))
      .map((mechanism) => ({ listener, mechanism, configName: prefixedName(listener, mechanism, JAAS) }))
      .filter(({ configName }) => !layers.file.get(configName)),
  );
  if (wanted.length === 0) {
    const isOpen = listeners.length === 0 && !controllerNames(layers).some(usesSasl);
    if (isOpen && file.variable.startsWith('KAFKA_') && hasServerSection(file)) {
      throw fault('would not be enforced: no listener uses SASL. Check listeners and listener.security.protocol.map.');
    }
    const cause = listeners.length === 0 ? 'no listener for clients uses SASL' : `each listener has its own ${JAAS}`;
    warnings.push(`The JAAS file in ${file.variable} has no effect, since ${cause}.`);
    return configs;
  }
  const sections = file.read();
  for (const { listener, mechanism, configName } of wanted) {
    const own = `${listener.toLowerCase()}.${SERVER}`;
    const modules = sections.get(own) ?? sections.get(SERVER);
    if (!modules) throw fault(`has no section ${SERVER} or ${own}, which the listener ${listener} needs. Add one.`);
    const module = moduleFor(mechanism, modules);
    if (module) configs.set(configName, jaasText(module));
    else if (mechanism === 'PLAIN') {
      const advice = 'Klamm runs no other Java code. Add that module, or take PLAIN out of sasl.enabled.mechanisms.';
      throw fault(`has no PlainLoginModule for the listener ${listener}. ${advice}`);
    }
  }
  return configs;
}
