import { metersOf } from '../../broker/meters.ts';
import { brokerValue } from '../../config/precedence.ts';
import { type Collect, type Family, gauge, kafkaGauge, single } from './family.ts';
import { overLogs, partitionsIn, type Scrape } from './scrape.ts';

const REPLICAS = 'kafka.server:type=ReplicaManager,name=';
const CONTROLLER = 'kafka.controller:type=KafkaController,name=';
/** Kafka's number for a broker that serves, as one that answers a scrape does. */
const RUNNING = 3;
/** Kafka's allowance beyond the longest timeout, before it calls a transaction late. */
const LATE_AFTER_MS = 300_000;

const countPartitions = (scrape: Scrape): number => scrape.once(partitionsIn).length;
const countOffline = (scrape: Scrape): number =>
  scrape.once(partitionsIn).filter(({ partition }) => !partition.stored?.servedLog).length;

function countLate(scrape: Scrape): Promise<number> {
  const { machine, layers } = scrape.broker;
  const limitMs = machine.clock.wallMs() - Number(brokerValue('transaction.max.timeout.ms', layers)) - LATE_AFTER_MS;
  return overLogs(({ producers, lastStableOffset, highWatermark }) => {
    const held = lastStableOffset < highWatermark ? producers.all() : [];
    return Number(held.some((each) => each.transactionFirstOffset >= 0 && each.lastTimestamp < limitMs));
  })(scrape);
}

const waitingFetches: Collect = (scrape) => {
  const waiters = new Set(scrape.once(partitionsIn).flatMap(({ partition }) => [...partition.waiters]));
  return [[{ delayedOperation: 'Fetch' }, waiters.size]];
};

const connections: Collect = ({ broker }) =>
  broker.config.listeners.map(({ name }) => [
    { listener: name, networkProcessor: '0' },
    metersOf(broker).connections.get(name) ?? 0,
  ]);

// biome-ignore format: a table
export const BROKER_FAMILIES: readonly Family[] = [
  kafkaGauge(`${REPLICAS}PartitionCount`, 'Partitions on this broker.',
    single(countPartitions)),
  kafkaGauge(`${REPLICAS}OfflineReplicaCount`, 'Partitions on this broker whose log is offline.',
    single(countOffline)),
  kafkaGauge(`${REPLICAS}PartitionsWithLateTransactionsCount`,
    'Partitions with an open transaction that has been silent for transaction.max.timeout.ms and five minutes.',
    single(countLate)),
  kafkaGauge(`${CONTROLLER}OfflinePartitionsCount`, 'Partitions that nobody serves.',
    single(countOffline)),
  kafkaGauge(`${CONTROLLER}GlobalPartitionCount`, "The cluster's partitions.",
    single(countPartitions)),
  kafkaGauge(`${CONTROLLER}GlobalTopicCount`, "The cluster's topics.",
    single(({ broker }) => broker.controller.image.topics.size)),
  kafkaGauge(`${CONTROLLER}ActiveControllerCount`, 'Always 1: a single node is its own controller.',
    single(() => 1)),
  kafkaGauge(`${CONTROLLER}ActiveBrokerCount`, 'Always 1 on a single node.',
    single(() => 1)),
  kafkaGauge('kafka.server:type=KafkaServer,name=BrokerState', 'Always 3, running: metrics are served in no other state.',
    single(() => RUNNING)),
  kafkaGauge('kafka.server:type=DelayedOperationPurgatory,name=PurgatorySize', 'Fetches that wait for records.',
    waitingFetches),
  {
    ...gauge('kafka_server_socket_server_metrics_connection_count', "A listener's open connections.", connections),
    jmx: { bean: 'kafka.server:type=socket-server-metrics', attribute: 'connection-count' },
  },
];
