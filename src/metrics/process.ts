import type { EventLoopUtilization } from 'node:perf_hooks';
import { performance } from 'node:perf_hooks';
import manifest from '../../package.json' with { type: 'json' };
import { descriptorLimit, nodeDisk } from '../platform/disk/node-disk.ts';
import { type Collect, counter, type Family, gauge, kafkaGauge, NO_LABELS, single } from './family.ts';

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
  kafkaGauge('kafka.network:type=SocketServer,name=NetworkProcessorAvgIdlePercent', 'The same: one thread does both.',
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
