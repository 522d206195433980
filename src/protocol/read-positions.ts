import type { Api } from './api.ts';

/**
 * A broker asks a coordinator where the groups stand in its partitions. The response has the lowest and the highest
 * position in each partition among the groups that are waited for or, if `isAboutLoss`, those of any group that lie
 * below `endOffset`. Like Klamm's other requests, this is not listed by ApiVersions.
 */
export const ReadPositions = {
  minVersion: 0,
  maxVersion: 0,
  isOwn: true,
  key: 20_020,
  name: 'ReadPositions',
  request: {
    name: 'ReadPositionsRequest',
    flexibleFrom: 0,
    fields: {
      isAboutLoss: { type: 'bool' },
      /** These are the partitions of `__consumer_offsets` whose groups are asked for. */
      shards: { array: true, type: 'int32' },
      topics: {
        array: true,
        type: {
          name: { type: 'string' },
          topicId: { type: 'uuid' },
          /** This is the topic's `klamm.retention.groups`. */
          groups: { array: true, type: 'string' },
          partitions: { array: true, type: { partition: { type: 'int32' }, endOffset: { type: 'int64' } } },
        },
      },
    },
  },
  response: {
    name: 'ReadPositionsResponse',
    flexibleFrom: 0,
    fields: {
      errorCode: { type: 'int16' },
      unavailableShards: { array: true, type: 'int32' },
      topics: {
        array: true,
        type: {
          name: { type: 'string' },
          groups: {
            array: true,
            type: {
              group: { type: 'string' },
              /** The offset is -1 where a group that is waited for has committed none. */
              positions: {
                array: true,
                type: {
                  partition: { type: 'int32' },
                  offset: { type: 'int64' },
                  /** This is -1 unless the group is a share group. */
                  finishedCount: { type: 'int32', tag: 0, default: -1 },
                },
              },
            },
          },
        },
      },
    },
  },
} as const satisfies Api;
