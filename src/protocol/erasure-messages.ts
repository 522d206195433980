// The requests of `klamm erase`, and the stored form of an order. Keys and headers travel and rest only as digests.
import type { Api } from './api.ts';
import type { Layout } from './layout.ts';
import { OWN } from './own-messages.ts';

/** An order with this many keys and headers still fits into one batch of the metadata log. */
export const MAX_DIGESTS_PER_ORDER = 200_000;

const STATUS = {
  errorCode: { type: 'int16' },
  errorMessage: { type: 'string', nullableFrom: 0, default: null },
} as const;
const DIGESTS = { salt: { type: 'bytes' }, keys: { type: 'bytes' }, headers: { type: 'bytes' } } as const;
const PARTITION = { topic: { type: 'string' }, partition: { type: 'int32' } } as const;

const ORDERS = {
  orders: {
    array: true,
    type: {
      id: { type: 'uuid' },
      orderedAtMs: { type: 'int64' },
      user: { type: 'string', nullableFrom: 0 },
      keyCount: { type: 'int32' },
      headerCount: { type: 'int32' },
      /** Those that have been deleted since are left out. */
      topics: { type: 'string', array: true },
    },
  },
} as const;

/** What one broker has removed, or would remove. */
const FINDINGS = {
  /** All that are registered. Metadata and DescribeCluster leave out one that is still loading its logs. */
  brokerIds: { array: true, type: 'int32' },
  /** Only those that have any records are listed. */
  places: {
    array: true,
    type: {
      ...PARTITION,
      /** This is `disk`, `store` or `side-copy`. */
      place: { type: 'string' },
      /** Only a side copy has a path. */
      path: { type: 'string', nullableFrom: 0, default: null },
      records: { type: 'int64' },
      /** In a compacted topic, these are the earlier records of the keys whose records match by a header. */
      earlierRecords: { type: 'int64' },
      /** A side copy's bytes that are no sound batch may hold any key, and go too. */
      unreadableBytes: { type: 'int64' },
    },
  },
  obstacles: {
    array: true,
    type: {
      /** This is null if the obstacle is not one partition's. */
      topic: { type: 'string', nullableFrom: 0, default: null },
      partition: { type: 'int32', default: -1 },
      cause: { type: 'string' },
      message: { type: 'string' },
      /** The broker tries again soon, and may well succeed. */
      isRetriable: { type: 'bool' },
    },
  },
  /** The broker's replicas of these partitions have a part in the remote store. */
  tiered: { array: true, type: { ...PARTITION, isLeader: { type: 'bool' } } },
} as const;

/** Any broker stores an order, and then every broker carries it out. Sending it again changes nothing. */
export const OrderErasure = {
  ...OWN,
  key: 20_003,
  name: 'OrderErasure',
  request: {
    name: 'OrderErasureRequest',
    flexibleFrom: 0,
    fields: {
      id: { type: 'uuid' },
      /** Null stands for all but the internal topics. */
      topics: { type: 'string', array: true, nullableFrom: 0 },
      ...DIGESTS,
      validateOnly: { type: 'bool' },
    },
  },
  response: {
    name: 'OrderErasureResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      /** This has the one order. */
      ...ORDERS,
      /** These finished orders have made room for this one. */
      forgotten: { type: 'uuid', array: true },
    },
  },
} as const satisfies Api;

/** Counts what an order would remove on one broker. The response covers as many partitions as take a few seconds. */
export const FindErasable = {
  ...OWN,
  key: 20_004,
  name: 'FindErasable',
  request: {
    name: 'FindErasableRequest',
    flexibleFrom: 0,
    fields: {
      topics: { type: 'string', array: true },
      /** Stray directories of any name are searched too, which needs Delete on every topic. */
      isForAllTopics: { type: 'bool' },
      ...DIGESTS,
      /** The search goes on from this partition of the topics, counted in their order. */
      cursor: { type: 'int32' },
    },
  },
  response: {
    name: 'FindErasableResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      ...FINDINGS,
      /** The places of the digests that have matched, with the headers' after the keys'. */
      matched: { type: 'int32', array: true },
      nextCursor: { type: 'int32' },
      partitionCount: { type: 'int32' },
    },
  },
} as const satisfies Api;

/** Lists the orders or, given an id, tells how far one broker has come with that order. */
export const DescribeErasures = {
  ...OWN,
  key: 20_005,
  name: 'DescribeErasures',
  request: {
    name: 'DescribeErasuresRequest',
    flexibleFrom: 0,
    fields: {
      id: { type: 'uuid' },
      /** The leaders list the remote store again, and erase from what has appeared there. */
      listsStore: { type: 'bool' },
    },
  },
  response: {
    name: 'DescribeErasuresResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      ...ORDERS,
      ...FINDINGS,
      isWorking: { type: 'bool' },
      unreadBytes: { type: 'int64' },
    },
  },
} as const satisfies Api;

/** Removes an order that every replica has carried out. */
export const ForgetErasure = {
  ...OWN,
  key: 20_006,
  name: 'ForgetErasure',
  request: { name: 'ForgetErasureRequest', flexibleFrom: 0, fields: { id: { type: 'uuid' } } },
  response: { name: 'ForgetErasureResponse', flexibleFrom: 0, fields: STATUS },
} as const satisfies Api;

export const StoredErasureOrder = {
  name: 'StoredErasureOrder',
  flexibleFrom: 0,
  fields: {
    orderedAtMs: { type: 'int64' },
    user: { type: 'string', nullableFrom: 0 },
    isForAllTopics: { type: 'bool' },
    ...DIGESTS,
    topics: {
      array: true,
      type: {
        id: { type: 'uuid' },
        ends: { array: true, type: { endOffset: { type: 'int64' }, leaderEpoch: { type: 'int32' } } },
      },
    },
  },
} as const satisfies Layout;
