// The metadata of a restored node. It is that of a new cluster, so that it can run beside the one that it comes from
// and share its stores.

import { isMirrorMark, MIRROR_NAME } from '../../config/mirror-marks.ts';
import { type ConfigLayers, DELETION_HOLD, topicValue } from '../../config/precedence.ts';
import { hasRemoteStorage } from '../../config/remote-config.ts';
import { REMOTE_GENERATION, remoteModeOf, STORE_ID } from '../../config/remote-marks.ts';
import { isPlaceRecord } from '../../metadata/backup-places.ts';
import { isAboveNewLevel } from '../../metadata/features.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { configRecord, type MetadataRecord, ResourceType } from '../../metadata/records.ts';
import { listed } from '../../reports/words.ts';
import { MAX_AGE } from '../format/manifest.ts';
import type { RestorePlan, TopicPlan } from './plan.ts';

/** One broker cannot meet these, or they speak of the old cluster's brokers and stores. */
const OF_OLD_CLUSTER = /^(min\.insync\.replicas|.*\.throttled\..*)$/;
const OF_TIERING = /^(remote\..*|(log\.)?local\.retention\..*)$/;

function isCarried(name: string, layers: ConfigLayers): boolean {
  if (OF_OLD_CLUSTER.test(name) || isMirrorMark(name) || [REMOTE_GENERATION, STORE_ID, DELETION_HOLD].includes(name))
    return false;
  return hasRemoteStorage(layers) || !OF_TIERING.test(name);
}

/** The new broker's own layers, with the defaults that the backup has for the whole cluster. */
export function restoredLayers({ contents }: RestorePlan, own: ConfigLayers): ConfigLayers {
  const defaults = [...contents.image.configs(ResourceType.broker, '')].filter(([name]) => isCarried(name, own));
  return { ...own, cluster: new Map(defaults) };
}

/** A topic keeps the policy that it had from its old brokers' files, where the new one's would give it another. */
export function topicConfigsOf(
  { name, id, source }: TopicPlan,
  plan: RestorePlan,
  layers: ConfigLayers,
): Map<string, string> {
  const configs = new Map(
    [...source.image.configs(ResourceType.topic, name)].filter(([key]) => isCarried(key, layers)),
  );
  const policies = { ...source.manifest.policies[id], [MAX_AGE]: String(plan.maxAges[id] ?? -1) };
  for (const [key, value] of Object.entries(policies))
    if (String(topicValue(key, configs, layersOfTopic(name, layers))) !== value) configs.set(key, value);
  return configs;
}

/** Gives all but the topics: users, ACLs, quotas, tokens, and the configs of groups and of the whole cluster. */
export function sharedRecords(plan: RestorePlan, layers: ConfigLayers, knowsPlaces: boolean): MetadataRecord[] {
  const carried = [...plan.contents.image.records()].filter((record) => {
    if (record.type !== 'Config')
      return isAboveNewLevel(record) || !['FeatureLevel', 'Topic', 'ProducerIds'].includes(record.type);
    return record.resourceType === ResourceType.group || (knowsPlaces && isPlaceRecord(record));
  });
  const defaults = [...layers.cluster, [DELETION_HOLD, 'true'] as const];
  return [...carried, ...defaults.map(([name, value]) => configRecord(ResourceType.broker, '', name, value))];
}

/** Says what the node lacks of the backup's configs. */
export function configNotes({ topics }: RestorePlan, layers: ConfigLayers): string[] {
  const where = (test: (configs: ReadonlyMap<string, string>) => boolean): string =>
    listed(topics.flatMap(({ name, source }) => (test(source.image.configs(ResourceType.topic, name)) ? name : [])));
  const tiered = where((configs) => remoteModeOf(configs).isTiered);
  const guarded = where((configs) => Number(configs.get('min.insync.replicas')) > 1);
  const mirrored = where((configs) => configs.has(MIRROR_NAME));
  const tiering = hasRemoteStorage(layers) ? 'are uploaded anew' : 'stay there, since remote storage is off';
  return [
    ...(tiered ? [`All records of ${tiered} go to the disk, and ${tiering}.`] : []),
    ...(mirrored ? [`No mirror is restored, so these topics follow no source and take writes: ${mirrored}.`] : []),
    ...(guarded ? [`min.insync.replicas is left out for ${guarded}, since each partition has one replica.`] : []),
  ];
}
