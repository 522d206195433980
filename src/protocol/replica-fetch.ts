// Fetch, with tagged fields of Klamm's own that pass only between its brokers. Their tags are far from Kafka's.
import type { Api, RequestOf, ResponseOf } from './api.ts';
import { Fetch } from './messages/fetch.ts';

const OWN_OFFSET = { type: 'int64', from: 12, tag: 10_000, default: -1 } as const;

const { request, response } = Fetch;
const { topics } = request.fields;
const { responses } = response.fields;

export const ReplicaFetch = {
  ...Fetch,
  request: {
    ...request,
    fields: {
      ...request.fields,
      topics: {
        ...topics,
        type: {
          ...topics.type,
          /**
           * `cleanedOffset`: the follower has compacted its log up to there. `producersOffset`: its log starts there,
           * and it asks for the producers of the batches before that.
           */
          partitions: {
            ...topics.type.partitions,
            type: {
              ...topics.type.partitions.type,
              cleanedOffset: OWN_OFFSET,
              producersOffset: { ...OWN_OFFSET, tag: 10_002 },
            },
          },
        },
      },
    },
  },
  response: {
    ...response,
    fields: {
      ...response.fields,
      /** The leader's time, by which its followers apply a maximum age. */
      wallMs: { ...OWN_OFFSET, tag: 10_020 },
      responses: {
        ...responses,
        type: {
          ...responses.type,
          /**
           * `cleanedOffset`: every replica has. `localOffset`: where the leader's own files start. `purgedOffset`:
           * tombstones and markers below it may be gone. `producers`: those asked for, as a snapshot. `arrivals`:
           * the leader's marks from the fetch offset on.
           */
          partitions: {
            ...responses.type.partitions,
            type: {
              ...responses.type.partitions.type,
              cleanedOffset: OWN_OFFSET,
              localOffset: { ...OWN_OFFSET, tag: 10_001 },
              producers: { type: 'bytes', from: 12, nullableFrom: 12, tag: 10_002, default: null },
              arrivals: {
                type: { endOffset: { type: 'int64' }, atMs: { type: 'int64' } },
                array: true,
                from: 12,
                tag: 10_020,
              },
              purgedOffset: { ...OWN_OFFSET, tag: 10_010 },
            },
          },
        },
      },
    },
  },
} as const satisfies Api;

export type FetchRequest = RequestOf<typeof ReplicaFetch>;
export type FetchResponse = ResponseOf<typeof ReplicaFetch> & { isForFollower?: boolean };
export type WantedPartition = FetchRequest['topics'][number]['partitions'][number];
export type FetchResult = NonNullable<NonNullable<FetchResponse['responses']>[number]['partitions']>[number];

/** The follower that a fetch comes from. */
export interface Replica {
  readonly replicaId: number;
  readonly replicaEpoch: number;
}
