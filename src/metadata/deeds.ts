// Tells what a change of the metadata does, for the broker's log. It goes by the records, so it tells only of what is
// stored, and of that whichever request has caused it.

import { brokerDefinitionOf } from '../config/definitions/broker.ts';
import { GROUP_CONFIGS } from '../config/definitions/group.ts';
import { TOPIC_CONFIGS } from '../config/definitions/topic.ts';
import { groupBy } from '../platform/lists.ts';
import { quoted } from '../platform/logger.ts';
import { type Acl, Operation, Pattern, Permission, Resource } from '../security/acl.ts';
import { type Deed, withoutSecrets } from '../security/audit.ts';
import { SCRAM } from '../security/sasl/scram.ts';
import type { MetadataImage } from './image.ts';
import { type MetadataRecord, type RecordOf, ResourceType } from './records.ts';

const nameIn = (table: Readonly<Record<string, number>>, code: number): string =>
  Object.keys(table).find((name) => table[name] === code) ?? `${code}`;

const mechanismOf = (code: number): string =>
  Object.entries(SCRAM).find(([, each]) => each.code === code)?.[0] ?? 'SCRAM';

function settingText({ resourceType, name, value }: RecordOf<'Config'>, hidden: readonly string[]): string {
  const key = /^[\w.-]{1,200}$/.test(name) ? name : quoted(name);
  if (value === null) return `${key} removed`;
  const definition =
    resourceType === ResourceType.broker
      ? brokerDefinitionOf(name)
      : (resourceType === ResourceType.topic ? TOPIC_CONFIGS : GROUP_CONFIGS).get(name);
  // Nothing tells what a config that only Kafka knows may hold.
  if (!definition || definition.type === 'password' || hidden.includes(name)) return `${key}=(hidden)`;
  return `${key}=${/^[\w.-]{1,200}$/.test(value) ? value : quoted(withoutSecrets(value))}`;
}

function configDeed({ resourceType, resourceName: name }: RecordOf<'Config'>, configs: string): Deed {
  const deed = (subject: string, fields: Deed['fields']): Deed => ({
    event: 'configs-changed',
    text: `changed the configs of ${subject}: ${configs}`,
    fields: { ...fields, configs },
  });
  if (resourceType === ResourceType.topic) return deed(`the topic ${name}`, { topic: name });
  if (resourceType === ResourceType.group) return deed(`the group ${quoted(name)}`, { group: name });
  return deed(name === '' ? 'all brokers' : `broker ${name}`, { broker: name || 'default' });
}

function aclDeed(verb: 'created' | 'deleted', acl: Acl): Deed {
  const right = `${nameIn(Permission, acl.permissionType)} ${quoted(acl.principal)} ${nameIn(Operation, acl.operation)}`;
  const resource = `${nameIn(Pattern, acl.patternType)} ${nameIn(Resource, acl.resourceType)} ${quoted(acl.resourceName)}`;
  const rule = `${right} on the ${resource} from ${quoted(acl.host)}`;
  return { event: `acl-${verb}`, text: `${verb} an ACL: ${rule}`, fields: { acl: rule } };
}

function quotaDeed({ entity, key, value, remove }: RecordOf<'ClientQuota'>): Deed {
  const whose = entity
    .map(({ entityType: type, entityName: name }) =>
      name === null ? `the default ${type}` : `the ${type} ${quoted(name)}`,
    )
    .join(' with ');
  return {
    event: 'quota-changed',
    text: remove ? `removed the quota ${key} of ${whose}` : `set the quota ${key} of ${whose} to ${value}`,
    fields: { entity: whose, quota: key, value: remove ? undefined : value },
  };
}

/** `image` is as it was before the records. The values of the `hidden` configs are left out, as those of passwords are. */
export function deedsOf(records: readonly MetadataRecord[], image: MetadataImage, hidden: readonly string[]): Deed[] {
  const ofType = <Type extends MetadataRecord['type']>(type: Type) =>
    records.filter((record): record is MetadataRecord & RecordOf<Type> => record.type === type);
  const partitions = groupBy(ofType('Partition'), ({ topicId }) => topicId);
  const visibleTypes: readonly number[] = Object.values(ResourceType);
  const configs = groupBy(
    ofType('Config').filter(({ resourceType }) => visibleTypes.includes(resourceType)),
    ({ resourceType, resourceName }) => `${resourceType} ${resourceName}`,
  );
  const settingsText = (changes: readonly RecordOf<'Config'>[]): string =>
    changes.map((change) => settingText(change, hidden)).join(', ');
  const takeConfigs = (topic: string): RecordOf<'Config'>[] => {
    const key = `${ResourceType.topic} ${topic}`;
    const own = configs.get(key) ?? [];
    configs.delete(key);
    return own;
  };

  const deeds = records.flatMap((record): Deed | [] => {
    switch (record.type) {
      case 'Topic': {
        const { name: topic, topicId } = record;
        const own = partitions.get(topicId) ?? [];
        const [count, replicationFactor, given] = [
          own.length,
          own[0]?.replicas.length,
          settingsText(takeConfigs(topic)),
        ];
        return {
          event: 'topic-created',
          text: `created the topic ${topic}: partitions=${count}, replication.factor=${replicationFactor}${given && `, ${given}`}`,
          fields: { topic, topicId, partitions: count, replicationFactor, configs: given || undefined },
        };
      }
      case 'RemoveTopic': {
        const topic = image.topicsById.get(record.topicId)?.name ?? record.topicId;
        takeConfigs(topic);
        return {
          event: 'topic-deleted',
          text: `deleted the topic ${topic}`,
          fields: { topic, topicId: record.topicId },
        };
      }
      case 'AccessControlEntry':
        return aclDeed('created', record);
      case 'RemoveAccessControlEntry': {
        const acl = image.access.acls.get(record.id);
        return acl ? aclDeed('deleted', acl) : [];
      }
      case 'UserScramCredential':
      case 'RemoveUserScramCredential': {
        const { name: user, mechanism } = record;
        const isKnown = image.access.users.get(user)?.has(mechanism);
        const verb = record.type === 'RemoveUserScramCredential' ? 'deleted' : isKnown ? 'changed' : 'created';
        const text = `${verb} the ${mechanismOf(mechanism)} credential of the user ${quoted(user)}`;
        return { event: `user-${verb}`, text, fields: { user } };
      }
      case 'ClientQuota':
        return quotaDeed(record);
      case 'FeatureLevel': {
        const { name: feature, featureLevel } = record;
        return {
          event: 'feature-changed',
          text: `set the feature ${feature} to ${featureLevel}`,
          fields: { feature, featureLevel },
        };
      }
      default:
        return [];
    }
  });
  const grown = [...partitions].flatMap(([topicId, own]): Deed | [] => {
    const before = image.topicsById.get(topicId);
    const added = own.filter(({ partitionId }) => !before?.partitions[partitionId]);
    if (!before || added.length === 0) return [];
    const count = before.partitions.length + added.length;
    const text = `raised the partitions of the topic ${before.name} from ${before.partitions.length} to ${count}`;
    return { event: 'partitions-added', text, fields: { topic: before.name, partitions: count } };
  });
  const changed = [...configs.values()].flatMap((changes) =>
    changes[0] ? configDeed(changes[0], settingsText(changes)) : [],
  );
  return [...deeds, ...grown, ...changed];
}
