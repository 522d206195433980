import { bytesOf, sumOf } from '../reports/view.ts';
import type { RemoteLog } from '../storage/remote/remote-log.ts';
import { type Collect, type Family, gauge, kafkaGauge, kafkaMeter, NO_LABELS, type Sample } from './family.ts';
import type { Scrape } from './scrape.ts';

const TOPICS = 'kafka.server:type=BrokerTopicMetrics,name=';

function tieredTopics({ broker: { replicas, tiers } }: Scrape): [string, RemoteLog[]][] {
  return [...(tiers ? replicas.byName.values() : [])].flatMap(({ name, partitions }): [string, RemoteLog[]][] => {
    const remotes = partitions.flatMap(({ stored }) => (stored?.log && tiers?.of(stored.log)) ?? []);
    return remotes.length > 0 ? [[name, remotes]] : [];
  });
}

function perTopic(read: (remote: RemoteLog) => number): Collect {
  return (scrape) =>
    scrape.map(scrape.once(tieredTopics), ([topic, remotes]): Sample => [{ topic }, sumOf(remotes, read)]);
}

/** The closed segments that the store lacks. A scrape must not wait for the disk, as a summary could. */
function waiting({ log, segments }: RemoteLog): { sizeBytes: number }[] {
  const fromOffset = Math.max(segments.at(-1)?.endOffset ?? 0, log.localLogStartOffset);
  const closed = log.config.tiering?.copies ? log.segments.all.slice(log.segments.indexOf(fromOffset), -1) : [];
  return closed.map(({ facts, data }) => facts ?? log.context.disk.stat(data.path) ?? { sizeBytes: 0 });
}

// biome-ignore format: a table
export const TIERING_FAMILIES: readonly Family[] = [
  kafkaGauge(`${TOPICS}RemoteLogSizeBytes`, "The bytes in a tiered topic's remote segments.",
    perTopic(({ segments }) => bytesOf(segments))),
  kafkaGauge(`${TOPICS}RemoteLogMetadataCount`, 'Its remote segments.',
    perTopic(({ segments }) => segments.length)),
  kafkaGauge(`${TOPICS}RemoteCopyLagBytes`, 'The bytes in its closed segments that are not uploaded yet.',
    perTopic((remote) => bytesOf(waiting(remote)))),
  kafkaGauge(`${TOPICS}RemoteCopyLagSegments`, 'The number of those segments.',
    perTopic((remote) => waiting(remote).length)),
  kafkaGauge(`${TOPICS}RemoteDeleteLagSegments`, 'Segments that have left the log, and not yet the store.',
    perTopic(({ doomed }) => doomed.length)),
  kafkaMeter(`${TOPICS}RemoteCopyBytesPerSec`, 'Bytes of segments uploaded.',
    perTopic(({ traffic }) => traffic.copiedBytes)),
  kafkaMeter(`${TOPICS}RemoteFetchBytesPerSec`, 'Bytes downloaded.',
    perTopic(({ traffic }) => traffic.fetchedBytes)),
  kafkaMeter(`${TOPICS}RemoteCopyErrorsPerSec`, 'Rounds of uploading and deleting that failed.',
    perTopic(({ traffic }) => traffic.copyErrors)),
  kafkaMeter(`${TOPICS}RemoteFetchErrorsPerSec`, 'Downloads that failed, or that failed their checksum.',
    perTopic(({ traffic }) => traffic.fetchErrors)),
  gauge('klamm_remote_troubled_partitions', "A tiered topic's partitions whose uploads or reads fail, or whose segments are lost.",
    perTopic(({ trouble }) => Number(trouble !== undefined))),
  gauge('klamm_remote_store_writable', '1 if the store answers, and this broker may write to it. Absent without a store.',
    ({ broker: { tiers } }) => (tiers ? [[NO_LABELS, Number(!tiers.problem)]] : [])),
];
