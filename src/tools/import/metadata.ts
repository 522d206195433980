import { configRecord, ResourceType } from '../../metadata/config-records.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import type { LocalMetadata } from '../../metadata/open-local.ts';
import { partitionRecord } from '../../metadata/partition.ts';
import type { MetadataRecord } from '../../metadata/records.ts';
import { writeNewMetadata } from '../../node/new-metadata.ts';
import { randomUuid } from '../../platform/uuid.ts';
import type { Recovered } from './recover.ts';
import { CLUSTER_ONLY, INTERNAL_CONFIGS } from './settings.ts';
import type { ImportPlan, SourceDir, TopicPlan } from './types.ts';

export interface Found {
  recovered: ReadonlyMap<SourceDir, Recovered>;
  partitionCounts: ReadonlyMap<TopicPlan, number>;
}

export async function writeMetadata(node: LocalMetadata, plan: ImportPlan, found: Found): Promise<void> {
  const records = [
    ...plan.topics.flatMap((topic) => topicRecords(node, topic, plan.image, found)),
    ...missingCoordinator(node, plan, found),
    ...carried(plan.image),
  ];
  const taken = [...found.recovered.values()].reduce(
    (next, { maxProducerId }) => Math.max(next, maxProducerId + 1),
    plan.image?.nextProducerId ?? 0,
  );
  await writeNewMetadata(node, records, taken);
}

function topicRecords(
  { nodeId, directoryId }: LocalMetadata,
  topic: TopicPlan,
  image: MetadataImage | undefined,
  { recovered, partitionCounts }: Found,
): MetadataRecord[] {
  const { name, id: topicId, dirs, settings } = topic;
  const epochs = new Map(dirs.map((dir) => [dir.partition, recovered.get(dir)?.leaderEpoch]));
  const led = { leader: nodeId, replicas: [nodeId], isr: [nodeId], directories: [directoryId], partitionEpoch: 0 };
  const partitions = Array.from({ length: partitionCounts.get(topic) ?? 0 }, (_, index) => {
    // An epoch below one in the data would wipe the log's epoch history, and clients would distrust the leader.
    const highest = Math.max(epochs.get(index) ?? -1, image?.topics.get(name)?.partitions[index]?.leaderEpoch ?? -1);
    return partitionRecord(topicId, index, { ...led, leaderEpoch: highest + 1 });
  });
  const configs = [...settings].map(([key, value]) => configRecord(ResourceType.topic, name, key, value));
  return [{ type: 'Topic', name, topicId }, ...configs, ...partitions];
}

/** Only a coordinator aborts an open transaction that nobody knows of, and there is none without its topic. */
function missingCoordinator(node: LocalMetadata, { topics }: ImportPlan, { recovered }: Found): MetadataRecord[] {
  const name = '__transaction_state';
  const isNeeded = [...recovered.values()].some(({ hasOpenTransaction }) => hasOpenTransaction);
  if (!isNeeded || topics.some((topic) => topic.name === name)) return [];
  const settings = new Map(Object.entries(INTERNAL_CONFIGS[name] ?? {}));
  const topic = { name, id: randomUuid(node.machine.random), dirs: [], partitionCount: 1, settings };
  return topicRecords(node, topic, undefined, { recovered, partitionCounts: new Map([[topic, 1]]) });
}

/** Users, ACLs, quotas, tokens, and the configs of groups and of the whole cluster. Not those of single brokers. */
function carried(image: MetadataImage | undefined): MetadataRecord[] {
  return [...(image?.records() ?? [])].filter((record) => {
    if (record.type !== 'Config') return !['FeatureLevel', 'Topic', 'Partition', 'ProducerIds'].includes(record.type);
    if (record.resourceType !== ResourceType.broker) return record.resourceType !== ResourceType.topic;
    return record.resourceName === '' && !CLUSTER_ONLY.test(record.name);
  });
}
