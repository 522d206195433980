// The requests of `klamm backup`. The records themselves are read with Fetch.
import type { Api } from './api.ts';
import { OWN } from './own-messages.ts';

const STATUS = {
  errorCode: { type: 'int16' },
  errorMessage: { type: 'string', nullableFrom: 0, default: null },
} as const;

/** Where a cluster's backups lie. It holds no secret. */
const PLACE = {
  url: { type: 'string' },
  endpoint: { type: 'string', nullableFrom: 0 },
  region: { type: 'string', nullableFrom: 0 },
} as const;

/** A backup takes these steps in this order, each on all brokers before the next. */
export const CutStep = {
  /** The logs that the broker leads are no longer cleaned, nor shortened by retention. */
  hold: 0,
  /** Their high watermarks are noted, and stand still for at most `pauseMs`. */
  pause: 1,
  /** The high watermarks go on. It fails if they have done so already. */
  resume: 2,
  /** The holds last for another lease. */
  renew: 3,
  end: 4,
} as const;

export const CutLogs = {
  ...OWN,
  key: 20_090,
  name: 'CutLogs',
  request: {
    name: 'CutLogsRequest',
    flexibleFrom: 0,
    fields: { runId: { type: 'uuid' }, url: { type: 'string' }, step: { type: 'int8' }, pauseMs: { type: 'int32' } },
  },
  response: {
    name: 'CutLogsResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      wallMs: { type: 'int64' },
      /** After `hold` and `pause`, these are the held partitions whose end this broker knows. */
      partitions: {
        array: true,
        type: {
          topicId: { type: 'uuid' },
          partition: { type: 'int32' },
          leaderEpoch: { type: 'int32' },
          startOffset: { type: 'int64' },
          endOffset: { type: 'int64' },
          /** This is an estimate over both tiers, which serves to show progress. */
          sizeBytes: { type: 'int64' },
        },
      },
    },
  },
} as const satisfies Api;

/** It succeeds only if the partition has been held, by the same leader, ever since the cut. */
export const CheckCut = {
  ...OWN,
  key: 20_091,
  name: 'CheckCut',
  request: {
    name: 'CheckCutRequest',
    flexibleFrom: 0,
    fields: {
      runId: { type: 'uuid' },
      topicId: { type: 'uuid' },
      partition: { type: 'int32' },
      /** A fetch at this offset has given nothing. */
      emptyAtOffset: { type: 'int64', default: -1 },
      /** The partition has been read, so its hold ends. */
      releases: { type: 'bool' },
    },
  },
  response: {
    name: 'CheckCutResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      startOffset: { type: 'int64' },
      /** The cleaner may have removed records below this offset, and has removed none from here on. */
      cleanedOffset: { type: 'int64' },
      /** A pass from before the hold is still under way. */
      isBeingCleaned: { type: 'bool' },
      /** No committed batch lies at or beyond `emptyAtOffset`. */
      isAtEnd: { type: 'bool' },
    },
  },
} as const satisfies Api;

/** The metadata, with every change that was stored before the request came. */
export const ReadMetadata = {
  ...OWN,
  key: 20_092,
  name: 'ReadMetadata',
  request: { name: 'ReadMetadataRequest', flexibleFrom: 0, fields: {} },
  response: {
    name: 'ReadMetadataResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      clusterId: { type: 'string' },
      records: { type: 'bytes', array: true },
      /** The configs that delete records, with the values that apply, which may come from a broker's file. */
      policies: {
        array: true,
        type: { topicId: { type: 'uuid' }, name: { type: 'string' }, value: { type: 'string' } },
      },
    },
  },
} as const satisfies Api;

/** Tells the cluster of a place with its backups, or has it forget all places with this URL. */
export const NoteBackup = {
  ...OWN,
  key: 20_093,
  name: 'NoteBackup',
  request: {
    name: 'NoteBackupRequest',
    flexibleFrom: 0,
    fields: {
      ...PLACE,
      /** The time of a finished backup's cut, or -1 as one begins. */
      cutMs: { type: 'int64', default: -1 },
      /** The orders to erase that the backup has left there. */
      orderIds: { type: 'uuid', array: true },
      forgets: { type: 'bool' },
    },
  },
  response: { name: 'NoteBackupResponse', flexibleFrom: 0, fields: STATUS },
} as const satisfies Api;

/** Has the broker write an order to erase to its own `klamm.backup.url`, and gives what it takes to reach the rest. */
export const ReachBackups = {
  ...OWN,
  key: 20_094,
  name: 'ReachBackups',
  request: {
    name: 'ReachBackupsRequest',
    flexibleFrom: 0,
    fields: { id: { type: 'uuid' } },
  },
  response: {
    name: 'ReachBackupsResponse',
    flexibleFrom: 0,
    fields: {
      ...STATUS,
      order: { type: 'bytes' },
      places: {
        array: true,
        type: {
          ...PLACE,
          clusterId: { type: 'string' },
          isReached: { type: 'bool' },
          failure: { type: 'string', nullableFrom: 0, default: null },
        },
      },
    },
  },
} as const satisfies Api;
