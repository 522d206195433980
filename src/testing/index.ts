// All that `import 'klamm/testing'` gives. Each name here is a promise.
// biome-ignore lint/performance/noBarrelFile: the package's entry point
export { startTestBroker } from './test-broker.ts';
export type {
  Duration,
  Fault,
  FaultOptions,
  NewRecord,
  ReadOptions,
  StoredRecord,
  TestBroker,
  TestBrokerOptions,
  TopicOptions,
  WaitForGroupOptions,
} from './types.ts';
