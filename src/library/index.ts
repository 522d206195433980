// All that `import 'klamm'` gives. Each name here is a promise.
export type { BrokerSettings, TopicSettings } from '../config/config-types.ts';
// biome-ignore lint/performance/noBarrelFile: the package's entry point
export { KlammError } from '../platform/errors.ts';
export { type Broker, type BrokerLogEntry, type BrokerOptions, startBroker } from './broker.ts';
export { openLog, readSegment } from './log/entry.ts';
export type {
  Log,
  LogRecord,
  LogSettings,
  NewLogRecord,
  OpenLogOptions,
  ReadOnlyLog,
  ReadOptions,
  ReadSegmentOptions,
  SegmentRecord,
} from './log/types.ts';
