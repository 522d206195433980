import { Properties, readClientConfig } from '../../client/client-config.ts';
import { Cluster } from '../../client/cluster.ts';
import { jaasFileOf, jaasText, moduleFor } from '../../config/jaas.ts';
import { parseProperties } from '../../config/properties.ts';
import { isProviderConfig, placeholderFiller } from '../../config/providers.ts';
import { nodeNetwork } from '../../platform/net/node-network.ts';
import { systemRandom } from '../../platform/random.ts';
import { systemClock } from '../../platform/time/clock.ts';
import { type ConnectFlags, mistake, propertiesFileAt, splitPair } from './flags.ts';
import { remark } from './output.ts';

export function readPropertiesFile(path: string | undefined): [string, string][] {
  const file = propertiesFileAt(path);
  return file ? parseProperties(file.bytes, file.path).map(({ key, value }) => [key, value]) : [];
}

/** A command's own flags override --command-property, which overrides the file of --command-config. */
export function propertiesOf(flags: ConnectFlags, own: Record<string, string | number | undefined> = {}): Properties {
  const given = Object.entries({ 'bootstrap.servers': flags.bootstrapServer, ...own });
  const entries = new Map([
    ...readPropertiesFile(flags.commandConfig),
    ...(flags.commandProperty ?? []).map((pair) => splitPair(pair, '--command-property')),
    ...given.flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`] as const])),
  ]);
  const fill = placeholderFiller(entries, process.env);
  const filled = new Map(
    [...entries].flatMap(([name, text]) => (isProviderConfig(name) ? [] : [[name, fill(name, text).value] as const])),
  );
  return new Properties([...filled, ...loginFromJaasFile(filled)]);
}

/** As for Kafka's tools, the KafkaClient section of the JAAS file in KAFKA_OPTS stands in for `sasl.jaas.config`. */
function loginFromJaasFile(properties: ReadonlyMap<string, string>): [string, string][] {
  const usesSasl = /^\s*SASL/i.test(properties.get('security.protocol') ?? '');
  if (!usesSasl || properties.has('sasl.jaas.config') || properties.has('sasl.username')) return [];
  const modules = jaasFileOf(process.env)?.read().get('KafkaClient') ?? [];
  const module = moduleFor(properties.get('sasl.mechanism')?.trim() ?? '', modules) ?? modules[0];
  return module ? [['sasl.jaas.config', jaasText(module)]] : [];
}

/** Lets `read` take the properties of a line reader or a formatter, and rejects any that it leaves. */
export function toolProperties<T>(
  flag: string,
  file: string | undefined,
  pairs: readonly string[] | undefined,
  read: (properties: Properties) => T,
): T {
  const properties = new Properties([
    ...readPropertiesFile(file),
    ...(pairs ?? []).map((pair) => splitPair(pair, flag)),
  ]);
  const result = read(properties);
  const [unknown] = properties.unused();
  if (unknown !== undefined) throw mistake(`${flag} knows no ${unknown}. Add --help to see the properties.`);
  return result;
}

/** Runs `work` against the cluster. Read the command's own properties first: the rest are reported as unused. */
export async function withCluster<T>(
  given: ConnectFlags | Properties,
  work: (cluster: Cluster) => Promise<T>,
): Promise<T> {
  const properties = given instanceof Properties ? given : propertiesOf(given);
  const config = readClientConfig(properties);
  const unused = properties.unused();
  if (unused.length > 0) remark(`Warning: this command has no use for ${unused.join(', ')}.`);
  const cluster = await Cluster.open(config, { clock: systemClock, network: nodeNetwork, random: systemRandom });
  try {
    return await work(cluster);
  } finally {
    cluster.close();
  }
}
