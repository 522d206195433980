import { brokerValue } from '../config/precedence.ts';
import type { PartitionImage } from '../metadata/partition.ts';
import { metersOf } from '../server/meters.ts';
import {
  type Collect,
  type Family,
  gauge,
  kafkaGauge,
  kafkaMeter,
  overLogs,
  partitionsIn,
  type Scrape,
  single,
} from './family.ts';

const REPLICAS = 'kafka.server:type=ReplicaManager,name=';
const CONTROLLER = 'kafka.controller:type=KafkaController,name=';
/** This is Kafka's number for a running broker, and only a running broker responds to a scrape. */
const RUNNING = 3;
/** Kafka calls a transaction late this long after the longest timeout. */
const LATE_AFTER_MS = 300_000;

const countPartitions = (scrape: Scrape): number => scrape.once(partitionsIn).length;
const countOffline = (scrape: Scrape): number =>
  scrape.once(partitionsIn).filter(({ partition }) => !partition.stored?.servedLog || partition.stored.unknownEnd)
    .length;

const allPartitions = ({ broker }: Scrape): PartitionImage[] =>
  [...broker.controller.image.topics.values()].flatMap(({ partitions }) => partitions);
const overCluster = (counts: (partition: PartitionImage) => boolean) => (scrape: Scrape) =>
  scrape.once(allPartitions).filter(counts).length;
/** A single node stays the leader of a log that has failed. */
const countUnserved = (scrape: Scrape): number =>
  scrape.broker.controller.cluster ? overCluster(({ leader }) => leader < 0)(scrape) : countOffline(scrape);

function countBrokers({ broker: { controller } }: Scrape, fenced: boolean): number {
  if (!controller.cluster) return Number(!fenced);
  return [...controller.image.brokers.values()].filter((each) => each.fenced === fenced).length;
}

function countLate(scrape: Scrape): Promise<number> {
  const { machine, layers } = scrape.broker;
  const limitMs = machine.clock.wallMs() - Number(brokerValue('transaction.max.timeout.ms', layers)) - LATE_AFTER_MS;
  return overLogs(({ producers, lastStableOffset, highWatermark }) => {
    const held = lastStableOffset < highWatermark ? producers.all() : [];
    return Number(held.some((each) => each.transactionFirstOffset >= 0 && each.lastTimestamp < limitMs));
  })(scrape);
}

const waitingFetches: Collect = (scrape) => {
  const waiters = new Set(scrape.once(partitionsIn).flatMap(({ partition }) => partition.waiters.all));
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
  kafkaGauge(`${REPLICAS}OfflineReplicaCount`, 'Partitions on this broker whose log is offline, or takes no writes since its end is unknown.',
    single(countOffline)),
  kafkaGauge(`${REPLICAS}PartitionsWithLateTransactionsCount`,
    'Partitions with an open transaction that has been silent for transaction.max.timeout.ms and five minutes.',
    single(countLate)),
  kafkaMeter(`${REPLICAS}IsrShrinksPerSec`, 'How often this broker, as a leader, has removed a lagging follower from the ISR.',
    single(({ broker }) => broker.replicas.replication?.changes.isrShrinks ?? 0)),
  kafkaMeter(`${REPLICAS}IsrExpandsPerSec`, 'How often this broker, as a leader, has added a follower to the ISR.',
    single(({ broker }) => broker.replicas.replication?.changes.isrExpands ?? 0)),
  kafkaGauge('kafka.server:type=ReplicaFetcherManager,name=MaxLag', 'The most offsets by which this broker is behind a leader.',
    ({ broker }) => [[{ clientId: 'Replica' }, broker.replicas.replication?.maxLag ?? 0]]),
  kafkaGauge(`${CONTROLLER}OfflinePartitionsCount`, 'Partitions without a leader that serves them. Every broker reports the whole cluster.',
    single(countUnserved)),
  kafkaGauge(`${CONTROLLER}GlobalPartitionCount`, "The cluster's partitions.",
    single(overCluster(() => true))),
  kafkaGauge(`${CONTROLLER}GlobalTopicCount`, "The cluster's topics.",
    single(({ broker }) => broker.controller.image.topics.size)),
  kafkaGauge(`${CONTROLLER}PreferredReplicaImbalanceCount`, "The cluster's partitions that their first replica does not lead.",
    single(overCluster(({ leader, replicas }) => leader !== replicas[0]))),
  kafkaGauge(`${CONTROLLER}ActiveControllerCount`, '1 on the broker that elects leaders, and on a single node.',
    single(({ broker: { controller: { cluster }, config } }) => Number(!cluster || cluster.controllerId === config.nodeId))),
  kafkaGauge(`${CONTROLLER}ActiveBrokerCount`, "The cluster's brokers that are up.",
    single((scrape) => countBrokers(scrape, false))),
  kafkaGauge(`${CONTROLLER}FencedBrokerCount`, "The cluster's brokers that are down, starting or unreachable.",
    single((scrape) => countBrokers(scrape, true))),
  gauge('klamm_etcd_unreachable', '1 while etcd does not respond to this broker. Always 0 on a single node.',
    single(({ broker }) => Number(broker.controller.cluster?.isInTouch === false))),
  kafkaGauge('kafka.server:type=KafkaServer,name=BrokerState', 'Always 3, running: metrics are served in no other state.',
    single(() => RUNNING)),
  kafkaGauge('kafka.server:type=DelayedOperationPurgatory,name=PurgatorySize', 'Fetches that wait for records.',
    waitingFetches),
  {
    ...gauge('kafka_server_socket_server_metrics_connection_count', "A listener's open connections.", connections),
    jmx: { bean: 'kafka.server:type=socket-server-metrics', attribute: 'connection-count' },
  },
];
