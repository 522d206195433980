// The requests of `klamm mirror`, which go to the controller, and those with which it asks the other brokers.
import type { Api } from './api.ts';
import { OWN } from './own-messages.ts';

const STATUS = {
  errorCode: { type: 'int16' },
  errorMessage: { type: 'string', nullableFrom: 0, default: null },
} as const;
const TEXTS = { type: 'string', array: true } as const;

const PARTITIONS = {
  array: true,
  type: {
    topic: { type: 'string' },
    partition: { type: 'int32' },
    /** The copy's high watermark, and the source's. Each is -1 if it is not known. */
    endOffset: { type: 'int64', default: -1 },
    sourceEndOffset: { type: 'int64', default: -1 },
    /** The copy lacks this many offsets at its start, which the source still has. */
    trimmedOffsets: { type: 'int64' },
    /** The copy's last batch has been compared with the source's, and nothing has gone wrong since. */
    isFollowing: { type: 'bool' },
    isHalted: { type: 'bool' },
    fault: { type: 'string', nullableFrom: 0, default: null },
    openTransactions: { type: 'int32' },
    maxProducerId: { type: 'int64', default: -1 },
  },
} as const;

const MIRRORS = {
  array: true,
  type: {
    name: { type: 'string' },
    source: { type: 'string' },
    include: { type: 'string' },
    partitions: PARTITIONS,
    /** The groups whose offsets follow. */
    groups: TEXTS,
    /** Each note names something that does not follow the source, and says why. */
    notes: TEXTS,
  },
} as const;

export const PutMirror = {
  ...OWN,
  key: 20_060,
  name: 'PutMirror',
  request: {
    name: 'PutMirrorRequest',
    flexibleFrom: 0,
    fields: {
      name: { type: 'string' },
      /** The mirror must exist if this is set, and a null then leaves its field as it is. */
      alters: { type: 'bool' },
      source: { type: 'string', nullableFrom: 0, default: null },
      include: { type: 'string', nullableFrom: 0, default: null },
      properties: { array: true, nullableFrom: 0, type: { name: { type: 'string' }, value: { type: 'string' } } },
    },
  },
  response: { name: 'PutMirrorResponse', flexibleFrom: 0, fields: { ...STATUS, mirrors: MIRRORS } },
} as const satisfies Api;

export const DescribeMirrors = {
  ...OWN,
  key: 20_061,
  name: 'DescribeMirrors',
  request: {
    name: 'DescribeMirrorsRequest',
    flexibleFrom: 0,
    fields: { name: { type: 'string', nullableFrom: 0, default: null } },
  },
  response: { name: 'DescribeMirrorsResponse', flexibleFrom: 0, fields: { ...STATUS, mirrors: MIRRORS } },
} as const satisfies Api;

/** This is one attempt. The mirror goes on if it is behind, unless the stop is forced. */
export const StopMirror = {
  ...OWN,
  key: 20_062,
  name: 'StopMirror',
  request: {
    name: 'StopMirrorRequest',
    flexibleFrom: 0,
    fields: { name: { type: 'string' }, isForced: { type: 'bool' } },
  },
  response: {
    name: 'StopMirrorResponse',
    flexibleFrom: 0,
    fields: { ...STATUS, isStopped: { type: 'bool' }, behind: TEXTS, mirrors: MIRRORS },
  },
} as const satisfies Api;

/** A broker tells of the mirrored partitions that it leads. */
export const DescribeMirroredLogs = {
  ...OWN,
  key: 20_063,
  name: 'DescribeMirroredLogs',
  request: { name: 'DescribeMirroredLogsRequest', flexibleFrom: 0, fields: { name: { type: 'string' } } },
  response: { name: 'DescribeMirroredLogsResponse', flexibleFrom: 0, fields: { ...STATUS, partitions: PARTITIONS } },
} as const satisfies Api;

/** This goes to the group's coordinator. */
export const CommitMirroredOffsets = {
  ...OWN,
  key: 20_064,
  name: 'CommitMirroredOffsets',
  request: {
    name: 'CommitMirroredOffsetsRequest',
    flexibleFrom: 0,
    fields: {
      name: { type: 'string' },
      groupId: { type: 'string' },
      /** The offsets are the start offsets of a share group. */
      isShare: { type: 'bool' },
      offsets: {
        array: true,
        type: {
          topic: { type: 'string' },
          partition: { type: 'int32' },
          offset: { type: 'int64' },
          metadata: { type: 'string' },
        },
      },
    },
  },
  response: { name: 'CommitMirroredOffsetsResponse', flexibleFrom: 0, fields: STATUS },
} as const satisfies Api;
