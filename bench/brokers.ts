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

export const withNodeFlags = (nodeFlags: string) => ({
  wrapper: WITH_NODE_FLAGS,
  env: { BENCH_NODE_FLAGS: nodeFlags },
});

/** Lends a new broker, and then removes it with its files. A failure gains the end of the broker's output. */
export async function withBroker<T>(
  kind: Kind,
  { nodeFlags, ...options }: KlammOptions & { nodeFlags: string | undefined },
  use: (broker: BrokerProcess) => Promise<T>,
): Promise<T> {
  const flagged = kind === 'klamm' && nodeFlags && withNodeFlags(nodeFlags);
  const broker = await (kind === 'kafka'
    ? startKafka({ ...options, jvmFlags: KAFKA_JVM })
    : startKlamm({ ...options, ...flagged }));
  try {
    const result = await use(broker);
    // Node writes a profile only if it exits by itself.
    if (flagged) await broker.stop();
    return result;
  } catch (error) {
    const output = broker.output().slice(-MAX_OUTPUT_CHARACTERS).trim();
    if (output) console.error(`The last output of ${kind}:\n${output}`);
    throw error;
  } finally {
    await broker.close();
  }
}
