import type { Call } from '../broker/api-handler.ts';
import type { BrokerContext } from '../broker/context.ts';
import { FetchRead, type FetchRequest } from '../broker/fetch-read.ts';
import { batchesIn, type Fetched } from '../client/fetch.ts';
import { type Isolation, isolationLevelOf } from '../client/offsets.ts';
import { assert, KlammError } from '../platform/errors.ts';
import type { FileSlice } from '../platform/file-slice.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import { Fetch } from '../protocol/messages/fetch.ts';
import { type LogRecord, readRecords } from '../record/records.ts';
import type { HostedTopic } from '../replication/replicas.ts';
import { expectPartition } from './seeds.ts';

const CALL: Call = {
  version: Fetch.maxVersion,
  clientId: null,
  clientAddress: '',
  listener: { name: '', host: '', port: 0 },
};
const FETCH_BYTES = 1024 * 1024;
const STORE_POLL_MS = 2;
const STORE_TIMEOUT_MS = 30_000;

export interface Source {
  topic: HostedTopic;
  partition: number;
  isolation: Isolation;
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
export async function visitRecords(
  broker: BrokerContext,
  source: Source,
  visit: (record: LogRecord) => void,
): Promise<void> {
  const { topic, partition, isolation } = source;
  const log = expectPartition(topic, partition).logFor(-1);
  const endOffset = isolation === 'read_committed' ? log.lastStableOffset : log.highWatermark;
  for (let offset = log.earliestOffset; offset < endOffset; ) {
    const fetched = await fetchOnce(broker, source, offset);
    const fromOffset = Math.max(offset, log.earliestOffset);
    offset = endOffset;
    for (const { bytes, header, isHidden } of batchesIn({ topic: topic.name, partition }, fetched)) {
      offset = header.lastOffset + 1;
      if (isHidden || header.recordCount === 0) continue;
      for (const record of readRecords(bytes))
        if (record.offset >= fromOffset && record.offset < endOffset) visit(record);
    }
    await broker.machine.clock.nextTurn();
  }
}

async function fetchOnce(
  broker: BrokerContext,
  { topic, partition, isolation }: Source,
  offset: number,
): Promise<Fetched> {
  const { clock } = broker.machine;
  const hosted = expectPartition(topic, partition);
  const deadlineMs = clock.monotonicMs() + STORE_TIMEOUT_MS;
  const failures = new Map();
  for (;;) {
    // Retention may have passed the offset since the last fetch.
    const fetchOffset = Math.max(offset, hosted.logFor(-1).earliestOffset);
    const wanted = {
      partition,
      fetchOffset,
      partitionMaxBytes: FETCH_BYTES,
      currentLeaderEpoch: -1,
      lastFetchedEpoch: -1,
    };
    const topics = [{ topic: topic.name, topicId: ZERO_UUID, partitions: [wanted] }];
    const request = { topics, maxBytes: FETCH_BYTES, isolationLevel: isolationLevelOf(isolation) } as FetchRequest;
    const read = new FetchRead(request, CALL, broker, failures);
    const answer = read.response.responses?.[0]?.partitions?.[0];
    assert(answer, 'a fetch answers for each partition');
    if (answer.errorCode || clock.monotonicMs() > deadlineMs) {
      const message = `${hosted.name} cannot be read at offset ${fetchOffset}. The broker's log, which onLog gets, has the cause.`;
      throw new KlammError('KLAMM_READ_FAILED', message);
    }
    if (read.coldReads.length > 0) await Promise.all(read.coldReads);
    else if (read.awaitsStore) await new Promise<void>((resolve) => clock.after(STORE_POLL_MS, resolve));
    else return { ...answer, records: bytesOf(answer.records as Buffer | FileSlice) } as Fetched;
  }
}

function bytesOf(records: Buffer | FileSlice): Buffer {
  if (Buffer.isBuffer(records)) return records;
  const bytes = Buffer.allocUnsafe(records.sizeBytes);
  return bytes.subarray(0, records.file.open().read(bytes, records.position));
}
