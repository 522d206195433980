import { LEVEL_FEATURE, Level } from '../records.ts';

/** Every feature of Kafka 4.3 at its highest level, which is also how it formats a directory. */
export const FEATURES: ReadonlyMap<string, number> = new Map([
  [LEVEL_FEATURE, Level.newest],
  ['eligible.leader.replicas.version', 1],
  ['group.version', 1],
  ['share.version', 1],
  ['streams.version', 1],
  ['transaction.version', 2],
]);

/** This feature is kept in a control record. */
export const KRAFT_VERSION = 1;
