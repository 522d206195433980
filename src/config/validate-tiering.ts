// The order and the messages are Kafka's, because its tools print them.
import { topicValue } from './precedence.ts';
import { hasRemoteStorage } from './remote-config.ts';
import type { ConfigLayers } from './resolve.ts';
import { invalidValue, toList } from './values.ts';

type Settings = ReadonlyMap<string, string>;

const LIMITS = ['retention.bytes', 'retention.ms'];

function limitsOf(name: string, topic: Settings, layers: ConfigLayers): { local: bigint; total: bigint } {
  return {
    local: BigInt(String(topicValue(`local.${name}`, topic, layers))),
    total: BigInt(String(topicValue(name, topic, layers))),
  };
}

/** Why the local limit of this name does not fit inside the total. `prefix` is `log.` for a broker's configs. */
export function localLimitRejection(
  name: string,
  topic: Settings,
  layers: ConfigLayers,
  prefix = '',
): string | undefined {
  const { local, total } = limitsOf(name, topic, layers);
  if (total < 0n || (local !== -1n && local <= total)) return undefined;
  const reason =
    local === -1n
      ? `Value must not be -1 as ${prefix}${name} value is set as ${total}.`
      : `Value must not be more than ${prefix}${name} property value: ${total}`;
  return invalidValue(`${prefix}local.${name}`, String(local), reason);
}

/** Why a topic may not go from the configs `before` to `topic`. */
export function tieringRejection(before: Settings, topic: Settings, layers: ConfigLayers): string | undefined {
  const isOn = (name: string, settings = topic): boolean => topicValue(name, settings, layers) === true;
  if (!isOn('remote.storage.enable')) {
    if (!isOn('remote.storage.enable', before) || isOn('remote.log.delete.on.disable')) return undefined;
    return 'It is invalid to disable remote storage without deleting remote data. If you want to keep the remote data and turn to read only, please set `remote.storage.enable=true,remote.log.copy.disable=true`. If you want to disable remote storage and delete all remote data, please set `remote.storage.enable=false,remote.log.delete.on.disable=true`.';
  }
  if (!hasRemoteStorage(layers)) {
    return 'Tiered Storage functionality is disabled in the broker. Topic cannot be configured with remote log storage.';
  }
  if (toList(topicValue('cleanup.policy', topic, layers)).includes('compact')) {
    return 'Remote log storage only supports topics with cleanup.policy=delete or cleanup.policy being an empty list.';
  }
  const misfit = LIMITS.map((name) => localLimitRejection(name, topic, layers)).find(Boolean);
  if (misfit || !isOn('remote.log.copy.disable')) return misfit;
  const differing = LIMITS.find((name) => {
    const { local, total } = limitsOf(name, topic, layers);
    return local !== -2n && local !== total;
  });
  return (
    differing &&
    `When \`remote.log.copy.disable\` is set to true, the \`local.${differing}\` and \`${differing}\` must be set to the identical value because there will be no more logs copied to the remote storage.`
  );
}
