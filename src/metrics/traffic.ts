// The metrics of requests, of each topic's traffic, and of the remote tier.
import { bytesOf, sumOf } from '../platform/lists.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { Traffic } from '../replication/partition.ts';
import { metersOf, type RequestMeter } from '../server/meters.ts';
import type { RemoteLog } from '../storage/remote/remote-log.ts';
import {
  type Collect,
  type Family,
  gauge,
  kafkaGauge,
  kafkaMeter,
  kafkaTimer,
  type Labels,
  NO_LABELS,
  type Sample,
  type Scrape,
} from './family.ts';

const TOPICS = 'kafka.server:type=BrokerTopicMetrics,name=';
const REQUESTS = 'kafka.network:type=RequestMetrics,name=';
const ERROR_NAMES = new Map<number, string>(Object.entries(ErrorCode).map(([name, code]) => [code, name]));

/** The broker's total comes first. The counters are copied, so that it stays their sum while the scrape goes on. */
function trafficIn({ broker: { replicas } }: Scrape): [Labels, Traffic][] {
  const total = new Traffic().add(replicas.formerTraffic);
  const topics = [...replicas.byName.values()].map(({ name, traffic }): [Labels, Traffic] => {
    total.add(traffic);
    return [{ topic: name }, new Traffic().add(traffic)];
  });
  return [[NO_LABELS, total], ...topics];
}

/** A topic has its zeros from the start, or a rate would miss what came before its first scrape. */
function perTopic(count: Exclude<keyof Traffic, 'add'>): Collect {
  return (scrape) => scrape.once(trafficIn).map(([labels, traffic]) => [labels, traffic[count]]);
}

function overTopics(count: Exclude<keyof Traffic, 'add'>): Collect {
  return (scrape) =>
    scrape
      .once(trafficIn)
      .slice(0, 1)
      .map(([labels, traffic]) => [labels, traffic[count]]);
}

function requestsIn({ broker }: Scrape): [string, RequestMeter][] {
  return metersOf(broker).requests.flatMap((meter): [string, RequestMeter][] => (meter ? [[meter.name, meter]] : []));
}

/** Kafka counts a consumer's fetch under both names. */
function withConsumerFetches(scrape: Scrape): [string, RequestMeter][] {
  const all = requestsIn(scrape);
  return all.concat(all.filter(([name]) => name === 'Fetch').map(([, meter]) => ['FetchConsumer', meter]));
}

const requests: Collect = (scrape) =>
  withConsumerFetches(scrape).flatMap(([request, { countByVersion }]) =>
    [...countByVersion].flatMap((count, version): Sample[] =>
      count > 0 ? [[{ request, version: String(version) }, count]] : [],
    ),
  );

const errors: Collect = (scrape) =>
  requestsIn(scrape).flatMap(([request, meter]) =>
    [...meter.errors].map(([code, count]): Sample => [{ request, error: ERROR_NAMES.get(code) ?? `${code}` }, count]),
  );

// biome-ignore format: a table
export const TRAFFIC_FAMILIES: readonly Family[] = [
  kafkaMeter(`${TOPICS}BytesInPerSec`, 'Bytes stored, for each topic and, without the label, for all.',
    perTopic('bytesIn')),
  kafkaMeter(`${TOPICS}MessagesInPerSec`, 'Records stored.',
    perTopic('messagesIn')),
  kafkaMeter(`${TOPICS}BytesOutPerSec`, 'Bytes of records fetched.',
    perTopic('bytesOut')),
  kafkaMeter(`${TOPICS}ReplicationBytesInPerSec`, 'Bytes fetched from leaders.',
    overTopics('replicationBytesIn')),
  kafkaMeter(`${TOPICS}ReplicationBytesOutPerSec`, 'Bytes sent to followers.',
    overTopics('replicationBytesOut')),
  kafkaMeter(`${TOPICS}BytesRejectedPerSec`, 'Bytes of batches rejected as larger than max.message.bytes.',
    perTopic('bytesRejected')),
  kafkaMeter(`${TOPICS}TotalProduceRequestsPerSec`, 'Produce requests, once for each partition.',
    perTopic('produceRequests')),
  kafkaMeter(`${TOPICS}FailedProduceRequestsPerSec`, "Those that failed, other than for a batch's size or checksum.",
    perTopic('failedProduceRequests')),
  kafkaMeter(`${TOPICS}TotalFetchRequestsPerSec`, 'Fetch requests, once for each partition in the response.',
    perTopic('fetchRequests')),
  kafkaMeter(`${TOPICS}FailedFetchRequestsPerSec`, 'Those that met damage or a failing disk.',
    perTopic('failedFetchRequests')),
  kafkaMeter(`${REQUESTS}RequestsPerSec`, 'Requests handled, by type and version.',
    requests),
  kafkaMeter(`${REQUESTS}ErrorsPerSec`, 'Errors in responses, by type of request and error.',
    errors),
  ...kafkaTimer(`${REQUESTS}TotalTimeMs`, "Milliseconds from reading a request to having its response, a fetch's wait included.",
    (scrape) => withConsumerFetches(scrape).map(([request, { timings }]) => [{ request }, timings])),
];

function tieredTopics({ broker: { replicas, tiers } }: Scrape): [string, RemoteLog[]][] {
  return [...(tiers ? replicas.byName.values() : [])].flatMap(({ name, partitions }): [string, RemoteLog[]][] => {
    const remotes = partitions.flatMap(({ stored }) => (stored?.log && tiers?.of(stored.log)) ?? []);
    return remotes.length > 0 ? [[name, remotes]] : [];
  });
}

function perTieredTopic(read: (remote: RemoteLog) => number): Collect {
  return (scrape) =>
    scrape.map(scrape.once(tieredTopics), ([topic, remotes]): Sample => [{ topic }, sumOf(remotes, read)]);
}

/** Lists the closed segments that the store lacks. It takes no summary, since a scrape must not wait for the disk. */
function waiting({ log, segments }: RemoteLog): { sizeBytes: number }[] {
  const fromOffset = Math.max(segments.at(-1)?.endOffset ?? 0, log.localLogStartOffset);
  const closed = log.config.tiering?.copies ? log.segments.all.slice(log.segments.indexOf(fromOffset), -1) : [];
  return closed.map(({ facts, data }) => facts ?? log.context.disk.stat(data.path) ?? { sizeBytes: 0 });
}

// biome-ignore format: a table
export const TIERING_FAMILIES: readonly Family[] = [
  kafkaGauge(`${TOPICS}RemoteLogSizeBytes`, "The bytes in a tiered topic's remote segments.",
    perTieredTopic(({ segments }) => bytesOf(segments))),
  kafkaGauge(`${TOPICS}RemoteLogMetadataCount`, 'Its remote segments.',
    perTieredTopic(({ segments }) => segments.length)),
  kafkaGauge(`${TOPICS}RemoteCopyLagBytes`, 'The bytes in its closed segments that are not uploaded yet.',
    perTieredTopic((remote) => bytesOf(waiting(remote)))),
  kafkaGauge(`${TOPICS}RemoteCopyLagSegments`, 'The number of those segments.',
    perTieredTopic((remote) => waiting(remote).length)),
  kafkaGauge(`${TOPICS}RemoteDeleteLagSegments`, 'Segments that have left the log, and not yet the store.',
    perTieredTopic(({ pendingDeletions: doomed }) => doomed.length)),
  kafkaMeter(`${TOPICS}RemoteCopyBytesPerSec`, 'Bytes of segments uploaded.',
    perTieredTopic(({ traffic }) => traffic.copiedBytes)),
  kafkaMeter(`${TOPICS}RemoteFetchBytesPerSec`, 'Bytes downloaded.',
    perTieredTopic(({ traffic }) => traffic.fetchedBytes)),
  kafkaMeter(`${TOPICS}RemoteCopyErrorsPerSec`, 'Rounds of uploading and deleting that failed.',
    perTieredTopic(({ traffic }) => traffic.copyErrors)),
  kafkaMeter(`${TOPICS}RemoteFetchErrorsPerSec`, 'Downloads that failed, or that failed their checksum.',
    perTieredTopic(({ traffic }) => traffic.fetchErrors)),
  gauge('klamm_remote_troubled_partitions', "A tiered topic's partitions whose uploads or reads fail, or whose segments are lost.",
    perTieredTopic(({ latestProblem: trouble }) => Number(trouble !== undefined))),
  gauge('klamm_remote_store_writable', '1 if remote storage responds, and this broker may write to it. Absent without a store.',
    ({ broker: { tiers } }) => (tiers ? [[NO_LABELS, Number(!tiers.problem)]] : [])),
];
