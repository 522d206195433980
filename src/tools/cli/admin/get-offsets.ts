import { listOffsets, nameOf, Position, partitionsOf, type TopicPartition } from '../../../client/leaders.ts';
import { parseTime } from '../../../config/units.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, commaList, mistake, topicPattern } from '../flags.ts';
import { type JsonFlag, printListing, reportFailure } from './print.ts';

interface GetOffsetsFlags extends ConnectFlags, JsonFlag {
  topic?: string;
  partitions?: string;
  topicPartitions?: string;
  time: string;
  excludeInternalTopics?: true;
}

type Filter = (partition: TopicPartition) => boolean;

function timestampOf(text: string): number {
  const special = Object.entries(Position).find(([name, value]) => text === name || text === `${value}`);
  return special ? special[1] : parseTime(text, Date.now());
}

function ruleOf(rule: string): Filter {
  const parts = /^([^:]*)(?::(?:(\d*)|(\d*)-(\d*)))?$/.exec(rule);
  if (!parts)
    throw mistake(`"${rule}" is no rule of --topic-partitions. Write it like orders, orders:1 or orders:0-3.`);
  const [, pattern, only, from, below] = parts;
  const matches = topicPattern(pattern || '.*');
  const [min, limit] = only ? [Number(only), Number(only) + 1] : [Number(from || 0), Number(below || Infinity)];
  return ({ topic, partition }) => partition >= min && partition < limit && matches(topic);
}

function filterOf(flags: GetOffsetsFlags): Filter {
  if (flags.topicPartitions !== undefined) {
    const rules = flags.topicPartitions.split(',').map(ruleOf);
    return (partition) => rules.some((rule) => rule(partition));
  }
  const ids = commaList(flags.partitions);
  if (!ids.every((id) => /^\d+$/.test(id)))
    throw mistake('--partitions takes numbers with commas between, as in 0,1,2.');
  const [matches, wanted] = [topicPattern(flags.topic ?? '.*'), new Set(ids.map(Number))];
  return ({ topic, partition }) => (wanted.size === 0 || wanted.has(partition)) && matches(topic);
}

export async function getOffsets(flags: GetOffsetsFlags): Promise<void> {
  const [timestamp, filter] = [timestampOf(flags.time), filterOf(flags)];
  await withCluster(flags, async (cluster) => {
    const topics = (await cluster.describe()).filter(({ isInternal }) => !(isInternal && flags.excludeInternalTopics));
    // Kafka's tool sorts partitions as text, so that 10 comes before 2.
    const partitions = topics
      .flatMap(partitionsOf)
      .filter(filter)
      .sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1));
    if (partitions.length === 0) {
      throw new KlammError('KLAMM_NO_SUCH_TOPIC', 'No partition matches. `klamm topics --describe` shows them.');
    }
    const outcomes = await listOffsets(cluster, partitions, timestamp);
    const [found, failures] = [[] as (TopicPartition & { offset: number })[], new Set<string>()];
    for (const partition of partitions) {
      const outcome = outcomes.get(partition);
      if (outcome instanceof KlammError) failures.add(messageOf(outcome));
      else if (outcome && outcome.offset >= 0) found.push({ ...partition, offset: outcome.offset });
    }
    const lines = found.map(({ topic, partition, offset }) => `${topic}:${partition}:${offset}`);
    await printListing(flags, found, lines);
    failures.forEach(reportFailure);
  });
}
