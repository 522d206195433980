import { ErrorCode } from '../protocol/error-codes.ts';
import { Traffic } from '../replication/traffic.ts';
import { metersOf, type RequestMeter } from '../server/meters.ts';
import { type Collect, type Family, kafkaMeter, kafkaTimer, type Labels, NO_LABELS, type Sample } from './family.ts';
import type { Scrape } from './scrape.ts';

const TOPICS = 'kafka.server:type=BrokerTopicMetrics,name=';
const REQUESTS = 'kafka.network:type=RequestMetrics,name=';
const ERROR_NAMES = new Map<number, string>(Object.entries(ErrorCode).map(([name, code]) => [code, name]));

/** The whole broker's comes first. Copies, so that it stays the sum of the others while the scrape goes on. */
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
  kafkaMeter(`${TOPICS}ReplicationBytesInPerSec`, 'Bytes copied from leaders.',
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
  kafkaMeter(`${REQUESTS}RequestsPerSec`, 'Requests answered, by type and version.',
    requests),
  kafkaMeter(`${REQUESTS}ErrorsPerSec`, 'Errors in answers, by type of request and error.',
    errors),
  ...kafkaTimer(`${REQUESTS}TotalTimeMs`, "Milliseconds from reading a request to having its response, a fetch's wait included.",
    (scrape) => withConsumerFetches(scrape).map(([request, { timings }]) => [{ request }, timings])),
];
