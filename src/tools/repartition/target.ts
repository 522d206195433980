import { type ConfigEntry, createTopic, describeConfigs, Resource, SOURCES, valueIn } from '../../client/admin.ts';
import { type Cluster, isRejection, type TopicMetadata } from '../../client/cluster.ts';
import { allResponded, describeTopic, listOffsets, partitionsOf } from '../../client/leaders.ts';
import { LONG_MAX } from '../../config/definition.ts';
import { formatDuration, formatTime } from '../../config/units.ts';
import { KlammError } from '../../platform/errors.ts';

/** With other values, these configs would reject or restamp old records. The last config is Kafka 3's. */
const KEEPING_TIMESTAMPS = new Map([
  ['message.timestamp.type', 'CreateTime'],
  ['message.timestamp.before.max.ms', LONG_MAX],
  ['message.timestamp.difference.max.ms', LONG_MAX],
]);

export interface TargetPlan {
  target: string;
  partitions: number | undefined;
  replicationFactor: number | undefined;
  configs: ReadonlyMap<string, string>;
  allowsExpiry: boolean;
  tell(line: string): void;
}

export interface DescribedTopic {
  metadata: TopicMetadata;
  configs: ConfigEntry[];
}

export function badTarget(message: string): KlammError {
  return new KlammError('KLAMM_BAD_TARGET', message);
}

export function alterCommand(topic: string, config: string): string {
  return `\`klamm configs --alter --topic ${topic} --add-config ${config}\``;
}

export async function readTopic(cluster: Cluster, name: string): Promise<DescribedTopic> {
  return {
    metadata: await describeTopic(cluster, name),
    configs: await describeConfigs(cluster, Resource.topic, name),
  };
}

/** Creates the target with the source's own configs, except those that would not keep its timestamps. */
async function create(cluster: Cluster, source: DescribedTopic, plan: TargetPlan): Promise<void> {
  const { target, partitions, replicationFactor = source.metadata.partitions[0]?.replicaNodes.length } = plan;
  if (partitions === undefined) throw badTarget(`There is no topic ${target}. Add --partitions to create it.`);
  const own = source.configs.filter(
    ({ name, configSource }) =>
      SOURCES[configSource] === 'DYNAMIC_TOPIC_CONFIG' && !name.endsWith('.throttled.replicas'),
  );
  const eased = [...KEEPING_TIMESTAMPS].filter(([name, value]) => (valueIn(source.configs, name) ?? value) !== value);
  const values = new Map([...own.map(({ name, value }) => [name, value] as const), ...eased, ...plan.configs]);
  const configs = [...values].map(([name, value]) => ({ name, value }));
  try {
    await createTopic(cluster, { name: target, numPartitions: partitions, replicationFactor, configs });
  } catch (error) {
    if (isRejection(error, 'TOPIC_ALREADY_EXISTS')) return;
    throw error;
  }
  plan.tell(`Created ${target} with ${partitions} partitions, and the configs of ${source.metadata.name}.`);
  for (const [name, value] of eased) {
    const restoring = alterCommand(target, `${name}=${valueIn(source.configs, name)}`);
    plan.tell(`It has ${name}=${value}, to keep the old timestamps. After the cut-over, run ${restoring}.`);
  }
}

/** Returns Infinity if there is no such limit, or the topic deletes nothing. */
function limitOf({ configs }: DescribedTopic, name: 'retention.ms' | 'retention.bytes'): number {
  const limit = Number(valueIn(configs, name));
  return valueIn(configs, 'cleanup.policy')?.includes('delete') && limit >= 0 ? limit : Infinity;
}

/** Records keep their timestamps, so a shorter retention would delete them as they arrive. */
async function checkRetention(
  cluster: Cluster,
  source: DescribedTopic,
  target: DescribedTopic,
  plan: TargetPlan,
): Promise<void> {
  const totalBytes = (topic: DescribedTopic): number =>
    limitOf(topic, 'retention.bytes') * topic.metadata.partitions.length;
  if (totalBytes(target) < totalBytes(source)) {
    plan.tell(
      `Warning: retention.bytes counts for each partition, and lets ${plan.target} keep less than ${source.metadata.name}.`,
    );
  }
  const retentionMs = limitOf(target, 'retention.ms');
  if (plan.allowsExpiry || retentionMs >= limitOf(source, 'retention.ms')) return;
  const firsts = [...allResponded(await listOffsets(cluster, partitionsOf(source.metadata), 0)).values()];
  const oldestMs = firsts.reduce((min, { timestamp }) => (timestamp >= 0 ? Math.min(min, timestamp) : min), Infinity);
  if (oldestMs >= cluster.clock.wallMs() - retentionMs) return;
  throw badTarget(
    `${plan.target} keeps records for ${formatDuration(retentionMs)}, and would at once delete copies as old as ` +
      `${formatTime(oldestMs)}. Run ${alterCommand(plan.target, 'retention.ms=-1')}, or add --allow-expiry.`,
  );
}

/** Creates the target if it is missing, and rejects a target that would not hold a true copy. */
export async function prepareTarget(
  cluster: Cluster,
  source: DescribedTopic,
  plan: TargetPlan,
): Promise<DescribedTopic> {
  const { target: name, partitions } = plan;
  const [found] = await cluster.describe([name]);
  if (!found?.partitions.length) await create(cluster, source, plan);
  const target = await readTopic(cluster, name);
  if (target.metadata.isInternal) throw badTarget(`${name} belongs to the broker. Choose another target.`);
  const count = target.metadata.partitions.length;
  if (count !== (partitions ?? count))
    throw badTarget(`${name} exists, with ${count} partitions. Give that number, or another target.`);
  const factor = target.metadata.partitions[0]?.replicaNodes.length;
  if (factor !== (plan.replicationFactor ?? factor))
    throw badTarget(`${name} exists, with ${factor} replicas. Leave out --replication-factor.`);
  for (const [config, value] of found?.partitions.length ? plan.configs : []) {
    if (valueIn(target.configs, config) !== value)
      plan.tell(`Warning: ${name} exists, so --config does not change its ${config}.`);
  }
  if (valueIn(target.configs, 'message.timestamp.type') === 'LogAppendTime') {
    throw badTarget(
      `${name} would replace each record's timestamp. Run ${alterCommand(name, 'message.timestamp.type=CreateTime')}.`,
    );
  }
  await checkRetention(cluster, source, target, plan);
  return target;
}
