import { type BrokerProcess, type KlammOptions, startKlamm } from '../test/support/broker-process.ts';
import { startKafka } from '../test/support/kafka-process.ts';

export type Kind = BrokerProcess['kind'];

/** The heap and collector that Kafka's own start script chooses. */
export const KAFKA_JVM = [
  '-Xms1G',
  '-Xmx1G',
  '-XX:+UseG1GC',
  '-XX:MaxGCPauseMillis=20',
  '-XX:InitiatingHeapOccupancyPercent=35',
  '-XX:+ExplicitGCInvokesConcurrent',
  '-XX:MaxInlineLevel=15',
];
/** Node rejects `--cpu-prof` in NODE_OPTIONS, so a shell puts the flags on its command line. */
const WITH_NODE_FLAGS = ['sh', '-fc', 'node=$1; shift; exec "$node" $BENCH_NODE_FLAGS "$@"', 'sh'];
const MAX_OUTPUT_CHARACTERS = 2000;

/** Kafka does not sync before it acknowledges, so a line that is like for like gives Klamm this. */
export const WRITE_CACHING = { 'klamm.write.caching': true };

export function withNodeFlags(nodeFlags: string | undefined, options: KlammOptions = {}): KlammOptions {
  if (!nodeFlags) return options;
  return { ...options, wrapper: WITH_NODE_FLAGS, env: { ...options.env, BENCH_NODE_FLAGS: nodeFlags } };
}

interface Options extends KlammOptions {
  nodeFlags: string | undefined;
  /** Klamm syncs, as it does by default. Otherwise it has write caching. */
  isDurable?: boolean;
}

/** Lends a new broker, and then removes it with its files. A failure gains the end of the broker's output. */
export async function withBroker<T>(
  kind: Kind,
  { nodeFlags, isDurable, ...options }: Options,
  use: (broker: BrokerProcess) => Promise<T>,
): Promise<T> {
  const settings = { ...(!isDurable && WRITE_CACHING), ...options.settings };
  const broker = await (kind === 'kafka'
    ? startKafka({ ...options, jvmFlags: KAFKA_JVM })
    : startKlamm(withNodeFlags(nodeFlags, { ...options, settings })));
  try {
    const result = await use(broker);
    // Node writes a profile only if it exits by itself.
    if (kind === 'klamm' && nodeFlags) await broker.stop();
    return result;
  } catch (error) {
    const output = broker.output().slice(-MAX_OUTPUT_CHARACTERS).trim();
    if (output) console.error(`The last output of ${kind}:\n${output}`);
    throw error;
  } finally {
    await broker.close();
  }
}
