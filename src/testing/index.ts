// All that `import 'klamm/testing'` gives. Each name here is a promise.
// biome-ignore lint/performance/noBarrelFile: the package's entry point
export { startTestBroker, startTestCluster } from './test-broker.ts';
export type {
  ClusterBroker,
  Duration,
  Fault,
  FaultOptions,
  GroupOffset,
  NewRecord,
  PartitionState,
  ReadOptions,
  StoredRecord,
  TestBroker,
  TestBrokerOptions,
  TestCluster,
  TestClusterOptions,
  TopicOptions,
  WaitForGroupOptions,
} from './types.ts';
