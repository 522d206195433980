// What a seed chooses before the run begins: the brokers, their configs and the topics.
import type { Settings } from '../../support/broker-requests.ts';
import type { SeededRandom } from '../../support/random.ts';

type Choices = Record<string, readonly Settings[string][]>;

export interface Topic {
  name: string;
  partitionCount: number;
  configs: Settings;
  /** With these, each record has a tag that can be searched for, and values are `scale` times as large. */
  traits?: { scale: number; hasOddTimes: boolean };
}

export interface Scenario {
  brokerCount: number;
  brokerConfigs: Settings;
  topics: Topic[];
  /** Each delay is drawn from these. */
  networkDelaysMs: number[];
  diskDelaysMs: number[];
  /** What operators do with Klamm's own retention. A scenario without it uses none of that. */
  features?: { changesAges: boolean; erases: boolean };
}

export const MAX_CLOCK_SKEW_MS = 200;
export const RETENTION_CHECK_MS = 1000;
export const OFFSETS_TOPIC = '__consumer_offsets';
export const TRANSACTIONS_TOPIC = '__transaction_state';

/**
 * Times are a few times shorter than the defaults and sizes far smaller, so that a short run has all of a log's life.
 */
const BROKER: Choices = {
  'log.dirs': ['/data'],
  'klamm.http.listener': ['off'],
  'klamm.etcd.endpoints': ['etcd:2379'],
  'auto.create.topics.enable': [false],
  'broker.heartbeat.interval.ms': [400],
  'broker.session.timeout.ms': [2000],
  'leader.imbalance.check.interval.seconds': [4, 300],
  'metadata.log.max.record.bytes.between.snapshots': [3000, 1 << 20],
  'replica.lag.time.max.ms': [1200, 3000],
  'replica.fetch.wait.max.ms': [500],
  'replica.fetch.backoff.ms': [300],
  'replica.fetch.max.bytes': [400, 1 << 20, 1 << 20],
  'replica.socket.timeout.ms': [1500],
  'replica.high.watermark.checkpoint.interval.ms': [1500, 5000],
  'log.initial.task.delay.ms': [300],
  'log.retention.check.interval.ms': [RETENTION_CHECK_MS],
  'log.flush.offset.checkpoint.interval.ms': [2000, 60_000],
  'log.cleaner.backoff.ms': [700],
  'log.cleaner.dedupe.buffer.size': [400, 1 << 14],
  'log.cleaner.io.buffer.size': [8192],
  'klamm.log.dir.reserve.bytes': [8192],
  'klamm.write.caching': [false, false, false, true],
  'offsets.topic.num.partitions': [1],
  'offsets.topic.segment.bytes': [1500, 1 << 20],
  'transaction.state.log.num.partitions': [1],
  'transaction.state.log.segment.bytes': [2500, 1 << 20],
  'transaction.abort.timed.out.transaction.cleanup.interval.ms': [1000],
};

export const REMOTE: Choices = {
  'remote.log.storage.system.enable': [true],
  'klamm.remote.url': ['s3://bucket/klamm'],
  'klamm.remote.timeout.ms': [1000],
  'klamm.remote.orphan.grace.ms': [5000, 3_600_000],
  'remote.log.manager.task.interval.ms': [700],
  'remote.log.manager.task.retry.backoff.ms': [200],
  'remote.log.manager.task.retry.backoff.max.ms': [1000],
};

const ANY_TOPIC: Choices = {
  'internal.segment.bytes': [700, 1200, 2500],
  'index.interval.bytes': [0, 200, 4096],
  'file.delete.delay.ms': [0, 500],
  'flush.messages': [1, 1e9, 1e9, 1e9, 1e9],
  'retention.ms': [-1],
};

export const TIERED: Choices = { 'remote.storage.enable': [true], 'local.retention.ms': [300, 2000] };
const UNCLEAN: Choices = { 'unclean.leader.election.enable': [true], 'min.insync.replicas': [1] };

/** A new kind of topic needs a row here, and a row in `REASONS_TO_DELETE` if it has a new way to lose records. */
const TOPICS: Record<string, Choices> = {
  plain: { 'retention.ms': [-1, -1, 4000], 'retention.bytes': [-1, -1, 2500] },
  compacted: {
    'cleanup.policy': ['compact', 'compact', 'compact,delete'],
    'delete.retention.ms': [0, 500],
    'min.cleanable.dirty.ratio': [0, 0.3],
  },
  tiered: { ...TIERED, 'retention.ms': [-1, -1, 6000] },
  unclean: UNCLEAN,
  uncleanTiered: { ...UNCLEAN, ...TIERED },
};

export const choose = (choices: Choices, random: SeededRandom): Settings =>
  Object.fromEntries(Object.entries(choices).map(([name, values]) => [name, random.pick(values)]));

export function chooseScenario(random: SeededRandom): Scenario {
  const names = new Set([random.pick(['plain', 'compacted', 'tiered']), random.pick(Object.keys(TOPICS))]);
  const topics = [...names].map((name) => ({
    name,
    partitionCount: names.size === 1 ? 2 : 1,
    configs: choose({ ...ANY_TOPIC, ...TOPICS[name] }, random),
  }));
  const isTiered = topics.some(({ configs }) => configs['remote.storage.enable']);
  return {
    brokerCount: random.pick([3, 3, 4, 4, 5]),
    brokerConfigs: choose({ ...BROKER, ...(isTiered && REMOTE) }, random),
    topics,
    networkDelaysMs: random.pick([
      [2, 4, 8, 12],
      [5, 10, 15],
      [1, 3, 5, 8, 12, 20, 60],
    ]),
    diskDelaysMs: random.pick([[1], [1, 2, 5], [1, 1, 1, 3, 40]]),
  };
}
