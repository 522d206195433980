// Reads a share group at the source. Without its start offsets it would begin at the end here, and skip its backlog.

import { Resource, SOURCES } from '../client/admin.ts';
import { accepted, type Cluster } from '../client/cluster.ts';
import { groupConfigRejection } from '../config/group-configs.ts';
import { configRecord, ResourceType } from '../metadata/records.ts';
import { DescribeConfigs } from '../protocol/messages/describe-configs.ts';
import { DescribeShareGroupOffsets } from '../protocol/messages/describe-share-group-offsets.ts';
import type { MirrorParts } from './parts.ts';

/** A partition that the group has not fetched from yet has the offset -1. */
export function shareStartsAt(cluster: Cluster, groupId: string) {
  return cluster.onCoordinator(groupId, async (connection) => {
    const what = `read the offsets of share group ${groupId}`;
    const { groups } = await connection.call(DescribeShareGroupOffsets, { groups: [{ groupId, topics: null }] });
    return accepted(what, groups[0]).topics.flatMap(({ topicName: topic, partitions }) =>
      partitions.map((each) => {
        const { partitionIndex: partition, startOffset: offset } = accepted(what, each);
        return { topic, partition, offset, metadata: '' };
      }),
    );
  });
}

/** Gives the group those of its configs that it lacks here, such as its isolation level. Returns why any was rejected. */
export async function followShareConfigs(cluster: Cluster, groupId: string, { controller, layers }: MirrorParts) {
  const resources = [{ resourceType: Resource.group, resourceName: groupId, configurationKeys: null }];
  const { results } = await cluster.onAny((connection) => connection.call(DescribeConfigs, { resources }));
  const own = controller.image.configs(ResourceType.group, groupId);
  const lacking = accepted(`read the configs of share group ${groupId}`, results[0]).configs.flatMap(
    ({ name, value, configSource }) =>
      SOURCES[configSource] === 'DYNAMIC_GROUP_CONFIG' && value !== null && !own.has(name)
        ? { name, value, rejection: groupConfigRejection(name, value, layers()) }
        : [],
  );
  const records = lacking
    .filter(({ rejection }) => rejection === undefined)
    .map(({ name, value }) => configRecord(ResourceType.group, groupId, name, value));
  if (records.length > 0) await controller.change(() => ({ records, result: undefined }));
  return lacking.flatMap(({ rejection }) => (rejection ? `A config of ${groupId} does not follow. ${rejection}` : []));
}
