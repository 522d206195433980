import type { Cluster, TopicMetadata } from '../../../client/cluster.ts';
import type { ConsumerOptions } from '../../../client/consumer.ts';
import { MAX_FETCH_BYTES, PARTITION_FETCH_BYTES } from '../../../client/fetch.ts';
import { describeTopic, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { Membership } from '../../../client/membership.ts';
import { type Isolation, offsetsAt, Position } from '../../../client/offsets.ts';
import type { Properties } from '../../../client/properties.ts';
import { describeOrCreate } from '../../../client/topics.ts';
import { parseTime } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { topicPattern } from '../admin/topic-pattern.ts';
import type { ConsumeFlags } from '../definitions/consume.ts';
import { mistake } from '../definitions/shared.ts';
import { remark } from '../output.ts';

/** Below the most that a connection takes in one answer. */
const MAX_RESPONSE_BYTES = 128 * 1024 * 1024;

type Bound<T> = (cluster: Cluster) => T;

function outOfRange(message: string): KlammError {
  return new KlammError('KLAMM_OFFSET_OUT_OF_RANGE', message);
}

async function checkedOffset(
  cluster: Cluster,
  partitions: readonly TopicPartition[],
  offset: number,
): Promise<number[]> {
  const [only, ...others] = partitions;
  if (!only || others.length > 0)
    throw mistake('Each partition has offsets of its own. Add --partition, or use --from-time.');
  const [start = 0] = await offsetsAt(cluster, [only], Position.earliest);
  const [end = 0] = await offsetsAt(cluster, [only], Position.latest);
  if (offset >= start && offset <= end) return [offset];
  throw outOfRange(`${nameOf(only)} has no offset ${offset}. Give one from ${start} to ${end}.`);
}

function startOf(flags: ConsumeFlags, reset: string, isolation: Isolation): Bound<ConsumerOptions['startOffsets']> {
  const { offset = flags.fromBeginning ? 'earliest' : reset, fromTime } = flags;
  if (/^\d{1,15}$/.test(offset)) return (cluster) => (partitions) => checkedOffset(cluster, partitions, Number(offset));
  const word = offset.toLowerCase();
  if (flags.offset !== undefined && word !== 'earliest' && word !== 'latest') {
    throw mistake(`--offset is "${offset}". Give earliest, latest or a number from 0 on.`);
  }
  const timeMs = fromTime === undefined ? undefined : Math.max(0, parseTime(fromTime, Date.now()));
  return (cluster) => (partitions) => {
    if (timeMs === undefined && word === 'none') {
      throw outOfRange(
        `There is no offset to start from in ${partitions.map(nameOf)[0]}, and auto.offset.reset is none.`,
      );
    }
    return offsetsAt(cluster, partitions, timeMs ?? Position[word as 'latest'], isolation);
  };
}

function topicsOf(
  { topic = '', include, partition = 0 }: ConsumeFlags,
  properties: Properties,
): Bound<() => Promise<TopicMetadata[]>> {
  if (include !== undefined) {
    const [matches, skipsInternal] = [topicPattern(include), properties.flag('exclude.internal.topics', true)];
    return (cluster) => async () =>
      (await cluster.describe()).filter(({ name, isInternal }) => matches(name) && !(isInternal && skipsInternal));
  }
  const describe = properties.flag('allow.auto.create.topics', false) ? describeOrCreate : describeTopic;
  return (cluster) => async () => {
    const found = await describe(cluster, topic);
    if (partition < found.partitions.length) return [found];
    throw mistake(`${topic} has the partitions 0 to ${found.partitions.length - 1}, and no ${partition}.`);
  };
}

function groupOf(flags: ConsumeFlags, properties: Properties): Bound<ConsumerOptions['group']> {
  const id = properties.text('group.id');
  if (!id) return () => undefined;
  if ((flags.partition ?? flags.offset ?? flags.fromTime) !== undefined) {
    throw mistake(
      'A group chooses its own partitions and offsets. Move it with `klamm consumer-groups --reset-offsets`.',
    );
  }
  properties.choice('group.protocol', ['classic'], 'classic');
  const sessionTimeoutMs = properties.whole('session.timeout.ms', 45_000, 1);
  const terms = {
    groupId: id,
    instanceId: properties.text('group.instance.id') ?? null,
    sessionTimeoutMs,
    heartbeatIntervalMs: properties.whole('heartbeat.interval.ms', Math.min(1000, sessionTimeoutMs >> 2), 1),
  };
  const intervalMs = properties.whole('auto.commit.interval.ms', 5000);
  const commitIntervalMs = properties.flag('enable.auto.commit', true) ? intervalMs : undefined;
  return (cluster) => ({ id, member: new Membership(cluster, terms), commitIntervalMs });
}

/** Reads and checks everything before there is a connection. */
export function readConsumerOptions(flags: ConsumeFlags, properties: Properties): Bound<ConsumerOptions> {
  const isolation = properties.choice('isolation.level', ['read_uncommitted', 'read_committed'], 'read_uncommitted');
  const reset = properties.choice('auto.offset.reset', ['earliest', 'latest', 'none'], 'latest');
  const [start, topics, group] = [
    startOf(flags, reset, isolation),
    topicsOf(flags, properties),
    groupOf(flags, properties),
  ];
  const plain = {
    isolation,
    partition: flags.partition,
    stopsAtEnd: flags.untilEnd ?? false,
    maxWaitMs: properties.whole('fetch.max.wait.ms', 500),
    maxBytes: properties.whole('fetch.max.bytes', MAX_FETCH_BYTES, 1, MAX_RESPONSE_BYTES),
    partitionMaxBytes: properties.whole('max.partition.fetch.bytes', PARTITION_FETCH_BYTES, 1),
    metadataMaxAgeMs: properties.whole('metadata.max.age.ms', 5000),
  };
  const onOutOfRange: ConsumerOptions['onOutOfRange'] = (place, nearestOffset) => {
    const fact = `${nameOf(place)} no longer has offset ${place.offset}`;
    if (reset === 'none') throw outOfRange(`${fact}, and auto.offset.reset is none.`);
    remark(`Warning: ${fact}. Going on from ${nearestOffset}.`);
  };
  return (cluster) => ({
    ...plain,
    onOutOfRange,
    startOffsets: start(cluster),
    findTopics: topics(cluster),
    group: group(cluster),
  });
}
