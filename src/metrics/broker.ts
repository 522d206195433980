import { type EventLoopUtilization, performance } from 'node:perf_hooks';
import { brokerValue } from '../config/precedence.ts';
import type { PartitionImage } from '../metadata/partition.ts';
import { descriptorLimit, nodeDisk } from '../platform/disk/node-disk.ts';
import { metersOf } from '../server/meters.ts';
import {
  type Collect,
  counter,
  type Family,
  gauge,
  kafkaGauge,
  kafkaMeter,
  NO_LABELS,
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

import manifest from '../../package.json' with { type: 'json' };

/** The idle share is measured over at least this long, so that two scrapers do not shorten each other's span. */
const MIN_SPAN_MS = 10_000;
const DESCRIPTORS = '/proc/self/fd';

let older: EventLoopUtilization | undefined;
let newer: EventLoopUtilization | undefined;

function idleShare(): number {
  const sinceNewer = performance.eventLoopUtilization(newer);
  if (sinceNewer.idle + sinceNewer.active >= MIN_SPAN_MS) [older, newer] = [newer, performance.eventLoopUtilization()];
  return 1 - performance.eventLoopUtilization(older).utilization;
}

const idle = single((scrape) => scrape.once(idleShare));

function cpuSeconds(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

function onLinux(read: () => number): Collect {
  return () => (nodeDisk.stat(DESCRIPTORS) ? [[NO_LABELS, read()]] : []);
}

const identity: Collect = ({ broker: { clusterId, config } }) => [
  [
    {
      version: manifest.version,
      node_version: process.versions.node,
      cluster_id: clusterId,
      node_id: `${config.nodeId}`,
    },
    1,
  ],
];

// biome-ignore format: a table
export const PROCESS_FAMILIES: readonly Family[] = [
  {
    ...gauge('kafka_server_kafkarequesthandlerpool_requesthandleravgidle_percent',
      'The share of time, from 0 to 1, that the thread which serves requests has lately been idle.', idle),
    jmx: { bean: 'kafka.server:type=KafkaRequestHandlerPool,name=RequestHandlerAvgIdlePercent', attribute: 'MeanRate' },
  },
  kafkaGauge('kafka.network:type=SocketServer,name=NetworkProcessorAvgIdlePercent', 'The same: network threads are not counted.',
    idle),
  gauge('kafka_network_socketserver_networkprocessoravgidle_percent', "The same, as Strimzi's rules name it.",
    idle),
  counter('process_cpu_seconds_total', 'CPU time, of all threads.',
    single(cpuSeconds)),
  gauge('process_resident_memory_bytes', 'Resident memory.',
    single(() => process.memoryUsage.rss())),
  gauge('process_start_time_seconds', 'When the process started, in seconds since 1970.',
    single(() => performance.timeOrigin / 1000)),
  gauge('process_open_fds', 'Open descriptors. Linux only.',
    onLinux(() => nodeDisk.list(DESCRIPTORS).length)),
  gauge('process_max_fds', 'The limit on those. Linux only.',
    onLinux(descriptorLimit)),
  gauge('klamm_build_info', "Always 1. Its labels give Klamm's and Node's versions, the cluster and the node.",
    identity),
];
