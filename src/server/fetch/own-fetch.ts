// A fetch with no client, for the broker's own readers. It reaches the remote tier too, and counts as no traffic.

import type { Fetched } from '../../client/fetch.ts';
import { type Isolation, isolationLevelOf } from '../../client/leaders.ts';
import type { Call } from '../../network/request-handler.ts';
import { bytesOfSlice, type FileSlice, type MemorySlice } from '../../platform/disk/file-slice.ts';
import { assert, KlammError } from '../../platform/errors.ts';
import { sleep } from '../../platform/time/clock.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { Fetch } from '../../protocol/messages/fetch.ts';
import type { FetchRequest } from '../../protocol/replica-fetch.ts';
import type { Partition } from '../../replication/partition.ts';
import type { BrokerContext } from '../context.ts';
import { FetchRead } from './fetch-read.ts';

export const OWN_CALL: Call = {
  version: Fetch.maxVersion,
  clientId: null,
  clientAddress: '',
  listener: { name: '', host: '', port: 0 },
};
const FETCH_BYTES = 1024 * 1024;
const STORE_POLL_MS = 2;
const STORE_TIMEOUT_MS = 30_000;

interface OwnFetch {
  topic: string;
  partition: number;
  isolation: Isolation;
  offset: number;
  maxBytes?: number;
}

export async function fetchOwn(
  broker: BrokerContext,
  { topic, partition, isolation, offset, maxBytes = FETCH_BYTES }: OwnFetch,
): Promise<Fetched> {
  const { clock } = broker.machine;
  const hosted = broker.replicas.byName.get(topic)?.partitions[partition];
  if (!hosted) throw new KlammError('KLAMM_UNKNOWN_PARTITION', `This broker has no ${topic}-${partition}.`);
  const deadlineMs = clock.monotonicMs() + STORE_TIMEOUT_MS;
  const failures = new Map();
  const wanted = {
    partition,
    fetchOffset: offset,
    partitionMaxBytes: maxBytes,
    currentLeaderEpoch: -1,
    lastFetchedEpoch: -1,
  };
  for (;;) {
    // Retention may have passed the offset since the last fetch.
    wanted.fetchOffset = Math.max(offset, hosted.logFor(-1).logStartOffset);
    const topics = [{ topic, topicId: ZERO_UUID, partitions: [wanted] }];
    const request = { topics, maxBytes, isolationLevel: isolationLevelOf(isolation) } as FetchRequest;
    const read = new FetchRead(request, OWN_CALL, broker, failures);
    const response = read.response.responses?.[0]?.partitions?.[0];
    assert(response, 'a fetch has a result for each partition');
    if (response.errorCode) rejectDamaged(hosted, wanted.fetchOffset);
    if (response.errorCode || clock.monotonicMs() > deadlineMs) {
      const message = `${hosted.name} cannot be read at offset ${wanted.fetchOffset}. The broker's log has the cause.`;
      throw new KlammError('KLAMM_READ_FAILED', message);
    }
    if (read.coldReads.length > 0) await Promise.all(read.coldReads);
    else if (read.awaitsStore) await sleep(clock, STORE_POLL_MS);
    else return { ...response, records: bytesOf(response.records as Buffer | FileSlice | MemorySlice) } as Fetched;
  }
}

/** Fetch has one error code for every fault of the storage, and a reader can go on only past damage. */
function rejectDamaged({ name, stored }: Partition, offset: number): void {
  const segment = stored?.servedLog?.segments.at(offset);
  if (!segment || offset < segment.baseOffset || segment.firstGoodOffset(offset) === offset) return;
  const advice = "Run `klamm verify` on the broker's directory.";
  throw new KlammError('KLAMM_CORRUPT_BATCH', `${name}: the batch at offset ${offset} is damaged. ${advice}`);
}

function bytesOf(records: Buffer | FileSlice | MemorySlice): Buffer {
  return Buffer.isBuffer(records) ? records : bytesOfSlice(records);
}
