// Makes the topics here match the source's: new topics, their partition counts and their configs.

import { type ConfigEntry, Resource, SOURCES } from '../client/admin.ts';
import { type Cluster, Rejection, type TopicMetadata } from '../client/cluster.ts';
import { type Configs, parseValue, rejectionOf } from '../config/definition.ts';
import { TOPIC_CONFIGS, type TopicConfigName } from '../config/definitions/topic.ts';
import { followsSource, MIRROR_NAME, MIRROR_SOURCE_ID } from '../config/mirror-marks.ts';
import { type ConfigLayers, topicValue } from '../config/precedence.ts';
import { validateTopicConfigs } from '../config/validate.ts';
import { decideCreatePartitions, decideCreateTopics } from '../metadata/decisions/topics.ts';
import type { MetadataImage } from '../metadata/image.ts';
import { mirrorOf, mirrorsIn } from '../metadata/mirrors.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../metadata/records.ts';
import { messageOf } from '../platform/errors.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { DescribeConfigs } from '../protocol/messages/describe-configs.ts';
import type { MirrorParts } from './parts.ts';

const TOPICS_PER_REQUEST = 500;
/** These decide which records a topic takes and keeps, so they follow even if the source has them as defaults. */
const DECISIVE: readonly string[] = [
  'cleanup.policy',
  'retention.ms',
  'retention.bytes',
  'delete.retention.ms',
  'min.compaction.lag.ms',
  'max.compaction.lag.ms',
  'max.message.bytes',
  'message.timestamp.type',
  'klamm.retention.max.ms',
] satisfies TopicConfigName[];

export interface TopicOutcome {
  /** These topics, or some of their partitions, are not being copied. */
  readonly missing: string[];
  readonly notes: string[];
}

async function configsAt(cluster: Cluster, topics: readonly TopicMetadata[]) {
  const configurationKeys = [...TOPIC_CONFIGS.keys()].filter(followsSource);
  const resources = topics.map(({ name }) => ({ resourceType: Resource.topic, resourceName: name, configurationKeys }));
  const { results } = await cluster.onAny((connection) => connection.call(DescribeConfigs, { resources }));
  return new Map(results.map((result) => [result.resourceName, result]));
}

/** Gives the topic's own configs as they should be. A config that the source does not know stays as it is. */
function followed(
  current: Configs,
  theirs: readonly ConfigEntry[],
  layers: ConfigLayers,
  note: (text: string) => void,
) {
  const wanted = new Map([...current].filter(([name]) => TOPIC_CONFIGS.has(name)));
  for (const { name, value, configSource } of theirs) {
    const definition = TOPIC_CONFIGS.get(name);
    if (!definition || !followsSource(name)) continue;
    const differs = (text: string): boolean =>
      String(parseValue(definition.type, text)) !== String(topicValue(name, new Map(), layers));
    const isOwn = SOURCES[configSource] === 'DYNAMIC_TOPIC_CONFIG';
    if (value === null || !(isOwn || (DECISIVE.includes(name) && differs(value)))) {
      wanted.delete(name);
      continue;
    }
    const rejection = rejectionOf(definition, value);
    if (rejection === undefined) wanted.set(name, value);
    else note(`${name} does not follow the source. ${rejection}`);
  }
  return wanted;
}

function expectSuccess([outcome]: readonly { errorCode: number; errorMessage: string | null }[]): void {
  if (outcome?.errorCode) throw new Error(outcome.errorMessage ?? `It is rejected with error ${outcome.errorCode}.`);
}

function changesFor(
  name: string,
  topic: TopicMetadata,
  theirs: readonly ConfigEntry[],
  parts: MirrorParts,
  note: (text: string) => void,
): MetadataRecord[] {
  const { image, cluster } = parts.controller;
  const current = image.configs(ResourceType.topic, topic.name);
  const entries = [...followed(current, theirs, parts.layers(), note)].map(([key, value]) => ({ name: key, value }));
  const configs = validateTopicConfigs(entries, parts.layers(), current);
  const [count, own] = [topic.partitions.length, image.topics.get(topic.name)];
  if (!own) {
    const rules = parts.creationRules();
    const wanted = Math.max(topic.partitions[0]?.replicaNodes.length ?? 1, rules.defaultReplicationFactor);
    const replicationFactor = cluster ? Math.min(wanted, image.brokers.size) : 1;
    const topics = [{ name: topic.name, numPartitions: count, replicationFactor, assignments: [], configs: [] }];
    configs.set(MIRROR_NAME, name).set(MIRROR_SOURCE_ID, topic.topicId);
    const creation = decideCreateTopics(
      image,
      { topics, validateOnly: false },
      { ...rules, validateConfigs: () => configs },
    );
    expectSuccess(creation.result);
    return creation.records;
  }
  const keys = new Set([...current.keys(), ...configs.keys()].filter(followsSource));
  const records: MetadataRecord[] = [...keys]
    .filter((key) => current.get(key) !== configs.get(key))
    .map((key) => configRecord(ResourceType.topic, topic.name, key, configs.get(key) ?? null));
  if (count <= own.partitions.length) return records;
  const topics = [{ name: topic.name, count, assignments: null }];
  const growth = decideCreatePartitions(image, { topics, validateOnly: false }, parts.creationRules(), name);
  expectSuccess(growth.result);
  return [...records, ...growth.records];
}

/** Says why a topic of the source cannot have a copy here, if it cannot. */
export function conflictOf(image: MetadataImage, name: string, topic: string): string | undefined {
  const owner = mirrorOf(image, topic);
  if (!image.topics.has(topic) || owner === name) return undefined;
  return owner === undefined ? 'A topic of that name exists here.' : `The mirror ${owner} has a topic of that name.`;
}

/** Of `topics`, only those that are `included` get a copy if they have none. */
export async function followTopics(
  name: string,
  cluster: Cluster,
  topics: readonly TopicMetadata[],
  included: ReadonlySet<TopicMetadata>,
  parts: MirrorParts,
): Promise<TopicOutcome> {
  const { controller } = parts;
  const outcome: TopicOutcome = { missing: [], notes: [] };
  for (let at = 0; at < topics.length; at += TOPICS_PER_REQUEST) {
    const some = topics.slice(at, at + TOPICS_PER_REQUEST);
    const described = await configsAt(cluster, some);
    for (const topic of some) {
      const decide = (image: MetadataImage, note = (_: string): void => {}): MetadataRecord[] => {
        if (!included.has(topic) && mirrorOf(image, topic.name) !== name) return [];
        const conflict = conflictOf(image, name, topic.name);
        if (conflict) throw new Error(conflict);
        const sourceId = image.configs(ResourceType.topic, topic.name).get(MIRROR_SOURCE_ID) ?? ZERO_UUID;
        // The configs of a topic that the source has made again must not delete what the copy has.
        if (!mirrorsIn(image).has(name) || (sourceId !== ZERO_UUID && sourceId !== topic.topicId)) return [];
        const { configs = [], errorCode = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION } = described.get(topic.name) ?? {};
        if (topic.errorCode || errorCode)
          throw new Rejection('describe it', { errorCode: topic.errorCode || errorCode });
        return changesFor(name, topic, configs, parts, note);
      };
      try {
        if (decide(controller.image, (text) => outcome.notes.push(`${topic.name}: ${text}`)).length > 0)
          await controller.changeAs({ part: `The mirror ${name}` }, (image) => ({
            records: decide(image),
            result: undefined,
          }));
      } catch (error) {
        outcome.missing.push(`${topic.name} does not follow the source. ${messageOf(error)}`);
      }
    }
  }
  return outcome;
}
