// The cluster that a backup reads. A command reaches it as a client, and a broker from within.

import { accepted, type Cluster, Rejection, type ResponseStatus } from '../../client/cluster.ts';
import { KlammError } from '../../platform/errors.ts';
import type { Api, RequestBodyOf, ResponseBodyOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { Fetch } from '../../protocol/messages/fetch.ts';

export const FETCH_VERSION = 12;
/** Records are known to be there, so this wait is only for a disk or a remote store. */
const MAX_WAIT_MS = 500;

export interface Read {
  readonly topic: string;
  readonly partition: number;
  readonly leaderEpoch: number;
  readonly offset: number;
  readonly maxBytes: number;
}

/** Each method makes one attempt. */
export interface BackupSource {
  /** How long a backup goes on trying without getting anywhere. */
  readonly patienceMs: number;
  /** The brokers that are alive. */
  brokerIds(): Promise<number[]>;
  call<A extends Api>(brokerId: number, api: A, body: RequestBodyOf<A>): Promise<ResponseBodyOf<A>>;
  /** The records are borrowed until `use` returns. Resolves to the partition's error code. */
  fetch(brokerId: number, read: Read, use: (records: Buffer) => void): Promise<number>;
}

export async function ask<A extends Api>(
  source: BackupSource,
  brokerId: number,
  api: A,
  body: RequestBodyOf<A>,
): Promise<ResponseBodyOf<A>> {
  const response = await source.call(brokerId, api, body);
  const status = response as ResponseStatus;
  if (status.errorCode === ErrorCode.NONE) return response;
  throw new Rejection('back up', status);
}

export function fetchRequestOf({ topic, partition, leaderEpoch, offset, maxBytes }: Read): RequestBodyOf<typeof Fetch> {
  const wanted = { partition, currentLeaderEpoch: leaderEpoch, fetchOffset: offset, partitionMaxBytes: maxBytes };
  return { maxWaitMs: MAX_WAIT_MS, minBytes: 1, maxBytes, topics: [{ topic, partitions: [wanted] }] };
}

/** A broker that enforces a quota leaves the partition out. */
export function useFetched(response: ResponseBodyOf<typeof Fetch>, use: (records: Buffer) => void): number {
  const { errorCode = ErrorCode.NONE, records } = accepted('read', response).responses[0]?.partitions[0] ?? {};
  if (records && errorCode === ErrorCode.NONE) use(records);
  return errorCode;
}

export function clientSource(cluster: Cluster): BackupSource {
  return {
    patienceMs: cluster.config.apiTimeoutMs,
    async brokerIds() {
      await cluster.refresh([]);
      return [...cluster.brokers.keys()];
    },
    async call(brokerId, api, body) {
      const response = await cluster.callOwn(brokerId, api, body);
      if (response) return response;
      const cause = `broker ${brokerId} is Kafka, or a release of Klamm that takes no backups`;
      throw new KlammError('KLAMM_UNSUPPORTED', `Cannot back up: ${cause}. Run this release on every broker.`);
    },
    async fetch(brokerId, read, use) {
      const connection = await cluster.connectionTo(brokerId, 'data');
      let [errorCode, throttledMs] = [ErrorCode.NONE as number, 0];
      await connection.borrow(Fetch, FETCH_VERSION, fetchRequestOf(read), MAX_WAIT_MS, (response) => {
        [errorCode, throttledMs] = [useFetched(response, use), response.throttleTimeMs];
      });
      if (throttledMs > 0) await cluster.sleep(throttledMs);
      return errorCode;
    },
  };
}
