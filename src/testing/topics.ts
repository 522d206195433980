import { differences } from '../config/alter.ts';
import { withNearestName } from '../config/unknown-keys.ts';
import { badArgument, configTexts, fieldsOf, optional, textOf, wholeNumberOf } from '../library/arguments.ts';
import { decideCreateTopics, decideDeleteTopics, USE_DEFAULT } from '../metadata/decisions/topics.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { KlammError } from '../platform/errors.ts';
import { ZERO_UUID } from '../platform/uuid.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import { creationRulesOn } from '../server/topic-creation.ts';
import { type Brokers, expectTopic, untilMetadataSettles } from './brokers.ts';
import { appendSeeds, readSeeds } from './seeds.ts';

export interface TopicSpec {
  name: string;
  partitions?: number | undefined;
  replicationFactor?: number | undefined;
  config?: Record<string, string>;
  records?: Buffer;
}

export const TOPIC_FIELDS = ['partitions', 'replicationFactor', 'config', 'records'];

export function readTopicSpec(name: unknown, fields: Record<string, unknown>): TopicSpec {
  const { partitions, replicationFactor, config, records } = fields;
  return {
    name: textOf('topic', name),
    partitions: optional(partitions, (value) => wholeNumberOf('partitions', value, 1)),
    replicationFactor: optional(replicationFactor, (value) => wholeNumberOf('replicationFactor', value, 1)),
    config: configTexts('config', config ?? {}),
    records: readSeeds(records ?? []),
  };
}

/** From a list of names, or from options by name. */
export function readTopicSpecs(topics: unknown = []): TopicSpec[] {
  if (Array.isArray(topics)) return topics.map((name) => ({ name: textOf('Each of topics', name) }));
  return Object.entries(fieldsOf('topics', topics)).map(([name, options]) =>
    readTopicSpec(name, fieldsOf(`topics.${name}`, options, TOPIC_FIELDS)),
  );
}

export async function createTopics(brokers: Brokers, specs: readonly TopicSpec[]): Promise<void> {
  const [broker] = brokers;
  const internal = specs.find(({ name }) => isInternalTopic(name));
  if (internal) throw badArgument(`${internal.name} is the broker's own topic. Choose another name.`);
  const topics = specs.map(({ name, partitions = USE_DEFAULT, replicationFactor, config = {} }) => ({
    name,
    numPartitions: partitions,
    replicationFactor: replicationFactor ?? (broker.controller.cluster ? USE_DEFAULT : 1),
    assignments: [],
    configs: Object.entries(config).map(([name, value]) => ({ name, value })),
  }));
  const outcomes = await broker.controller.change((image) =>
    decideCreateTopics(image, { topics, validateOnly: false }, creationRulesOn(broker)),
  );
  const failure = outcomes.find(({ errorCode }) => errorCode !== ErrorCode.NONE);
  if (failure) {
    const code = failure.errorCode === ErrorCode.TOPIC_ALREADY_EXISTS ? 'KLAMM_TOPIC_EXISTS' : 'KLAMM_BAD_TOPIC';
    const configs = Object.entries(specs.find(({ name }) => name === failure.name)?.config ?? {});
    throw new KlammError(
      code,
      withNearestName(`The topic "${failure.name}" cannot be made. ${failure.errorMessage}`, configs),
    );
  }
  await untilMetadataSettles(brokers);
  for (const { name, records } of specs) if (records) await appendSeeds(brokers, expectTopic(brokers, name), records);
}

/** Creates the topic if a producer's Metadata request would. */
export async function topicToWrite(brokers: Brokers, name: string): Promise<HostedTopic> {
  if (isInternalTopic(name)) throw badArgument(`Only the broker itself writes to ${name}.`);
  const [{ controller, config }] = brokers;
  if (!controller.image.topics.has(name) && config.autoCreateTopics) await createTopics(brokers, [{ name }]);
  return expectTopic(brokers, name);
}

/** The configs that clients can change while the broker runs, by resource name. */
export type DynamicConfigs = ReadonlyMap<string, ReadonlyMap<string, string>>;

export function dynamicConfigsOf(brokers: Brokers): DynamicConfigs {
  const names = ['', ...brokers.map(({ config }) => String(config.nodeId))];
  return new Map(names.map((name) => [name, brokers[0].controller.image.configs(ResourceType.broker, name)]));
}

/**
 * Groups and transactions are removed with their internal topics. Producer ids count on, so that no live producer's id
 * is given out again.
 */
export async function resetTo(brokers: Brokers, specs: readonly TopicSpec[], settings: DynamicConfigs): Promise<void> {
  const [broker] = brokers;
  const groups = await Promise.all(brokers.map((each) => each.groups.list()));
  const hadMembers = groups.flat().some(({ membership }) => !membership.isEmpty);
  const removal = broker.controller.change((image) => {
    const references = [...image.topics.keys()].map((name) => ({ name, topicId: ZERO_UUID }));
    const restored = [...settings].flatMap(([resource, wanted]) => {
      const present = image.configs(ResourceType.broker, resource);
      return differences(present, wanted).map(({ name, value }) =>
        configRecord(ResourceType.broker, resource, name, value),
      );
    });
    const ofGroups = image
      .configuredNames(ResourceType.group)
      .flatMap((group) =>
        [...image.configs(ResourceType.group, group).keys()].map((name) =>
          configRecord(ResourceType.group, group, name, null),
        ),
      );
    return { records: [...decideDeleteTopics(image, references).records, ...restored, ...ofGroups], result: undefined };
  });
  // Both are queued in one turn, so that no client makes one of the topics in between.
  await Promise.all([removal, createTopics(brokers, specs)]);
  // Members that are still running send no FindCoordinator, which is what would create the offsets topic.
  if (hadMembers) await broker.groups.topic.ensure();
}
