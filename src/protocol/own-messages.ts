// Requests of Klamm's own. Their keys are far from Kafka's, and ApiVersions does not list them.
import type { Api } from './api.ts';

export const OWN = { minVersion: 0, maxVersion: 0, isOwn: true } as const;

/** A replica that lacks batches sends this to any other replica. */
export const FetchSpan = {
  ...OWN,
  key: 20_000,
  name: 'FetchSpan',
  request: {
    name: 'FetchSpanRequest',
    flexibleFrom: 0,
    fields: {
      topicId: { type: 'uuid' },
      partition: { type: 'int32' },
      currentLeaderEpoch: { type: 'int32' },
      baseOffset: { type: 'int64' },
      endOffset: { type: 'int64' },
      /** The leader epoch of the span's last offset. Two logs that agree there agree on all before it. */
      lastEpoch: { type: 'int32' },
      /** The requester leads, and this follower's fetches have agreed with it that far, so no epoch need match. */
      hasAgreed: { type: 'bool', tag: 0 },
    },
  },
  response: {
    name: 'FetchSpanResponse',
    flexibleFrom: 0,
    fields: {
      errorCode: { type: 'int16' },
      /** Whole batches. There are none if compaction has removed the rest of the span. */
      batches: { type: 'bytes' },
      /** Below this offset, this replica may have removed a key's latest record along with its earlier ones. */
      purgedOffset: { type: 'int64', tag: 0, default: -1 },
    },
  },
} as const satisfies Api;

/** The replicas on one broker that may have to do with a partition whose end is unknown. */
export const DescribeLosses = {
  ...OWN,
  key: 20_001,
  name: 'DescribeLosses',
  request: { name: 'DescribeLossesRequest', flexibleFrom: 0, fields: {} },
  response: {
    name: 'DescribeLossesResponse',
    flexibleFrom: 0,
    fields: {
      errorCode: { type: 'int16' },
      replicas: {
        array: true,
        type: {
          topic: { type: 'string' },
          partition: { type: 'int32' },
          /** The cause is null for a sound replica of a partition that has no leader. */
          cause: { type: 'string', nullableFrom: 0 },
          reachedOffset: { type: 'int64' },
          lastEpoch: { type: 'int32' },
          endOffset: { type: 'int64' },
        },
      },
    },
  },
} as const satisfies Api;

/** Has the broker's replica go on from `nextOffset`, and lead. */
export const AcceptLoss = {
  ...OWN,
  key: 20_002,
  name: 'AcceptLoss',
  request: {
    name: 'AcceptLossRequest',
    flexibleFrom: 0,
    fields: { topic: { type: 'string' }, partition: { type: 'int32' }, nextOffset: { type: 'int64' } },
  },
  response: {
    name: 'AcceptLossResponse',
    flexibleFrom: 0,
    fields: { errorCode: { type: 'int16' }, errorMessage: { type: 'string', nullableFrom: 0 } },
  },
} as const satisfies Api;

/** A broker that is over `klamm.log.dir.max.bytes` sends this to the leaders of the partitions that it follows. */
export const TrimLogs = {
  ...OWN,
  key: 20_040,
  name: 'TrimLogs',
  request: {
    name: 'TrimLogsRequest',
    flexibleFrom: 0,
    fields: {
      brokerId: { type: 'int32' },
      directoryId: { type: 'uuid' },
      /** The budget as the follower knows it. */
      maxBytes: { type: 'int64' },
      /** Why the directory is full. Until a request has none, the leader rejects records for these partitions. */
      shortage: { type: 'string', nullableFrom: 0 },
      partitions: {
        array: true,
        type: {
          topicId: { type: 'uuid' },
          partition: { type: 'int32' },
          currentLeaderEpoch: { type: 'int32' },
          /** The leader moves the log's start as far towards this as it may. */
          startOffset: { type: 'int64' },
          /** The leader uploads the records below this now. */
          uploadOffset: { type: 'int64' },
        },
      },
    },
  },
  response: {
    name: 'TrimLogsResponse',
    flexibleFrom: 0,
    fields: {
      errorCode: { type: 'int16' },
      /** These are in the request's order. */
      partitions: {
        array: true,
        type: {
          errorCode: { type: 'int16' },
          logStartOffset: { type: 'int64' },
          /** Waiting groups hold the records from here on, or none if it is -1. */
          heldFromOffset: { type: 'int64' },
        },
      },
    },
  },
} as const satisfies Api;

/** A broker that makes a report on the whole cluster sends this. `reports/cluster/questions.ts` has the questions. */
export const AskBroker = {
  ...OWN,
  key: 20_110,
  name: 'AskBroker',
  request: {
    name: 'AskBrokerRequest',
    flexibleFrom: 0,
    fields: {
      question: { type: 'string' },
      /** The answer has only what this user may see from this host. The user is null if the sender has no ACLs. */
      user: { type: 'string', nullableFrom: 0 },
      host: { type: 'string' },
      /** This and the reply are JSON. */
      letter: { type: 'bytes' },
    },
  },
  response: {
    name: 'AskBrokerResponse',
    flexibleFrom: 0,
    fields: {
      errorCode: { type: 'int16' },
      faultCode: { type: 'string' },
      faultMessage: { type: 'string' },
      reply: { type: 'bytes' },
    },
  },
} as const satisfies Api;
