import type { Uuid } from '../platform/uuid.ts';
import { AclIndex } from '../security/acl.ts';
import { entityKey, type Quota } from '../security/quotas.ts';
import { type BrokerImage, brokerOf, brokerRecord } from './brokers.ts';
import { changedPartition, type PartitionImage, partitionOf, partitionRecord } from './partition.ts';
import {
  configRecord,
  inconsistent,
  LEVEL_FEATURE,
  type MetadataRecord,
  OwnResourceType,
  type RecordOf,
  ResourceType,
} from './records.ts';
import { fromStored } from './stored-configs.ts';

type Acl = RecordOf<'AccessControlEntry'>;
type Credential = RecordOf<'UserScramCredential'>;

/** The part of the image that says who the users are, what they may do, and how fast. */
export class AccessImage {
  readonly #acls = new Map<Uuid, Acl>();
  readonly #users = new Map<string, Map<number, Credential>>();
  readonly #quotas = new Map<string, Quota>();

  readonly acls: ReadonlyMap<Uuid, Acl> = this.#acls;
  /** The credentials are keyed by user name, and then by the mechanism's code. */
  readonly users: ReadonlyMap<string, ReadonlyMap<number, Credential>> = this.#users;
  readonly aclIndex = new AclIndex();
  /** The quotas are keyed by `entityKey`. */
  readonly quotas: ReadonlyMap<string, Quota> = this.#quotas;
  quotasVersion = 0;

  /** Ignores the records that are not about access. */
  apply(record: MetadataRecord): void {
    switch (record.type) {
      case 'AccessControlEntry':
        this.#removeAcl(record.id);
        this.#acls.set(record.id, record);
        this.aclIndex.add(record);
        break;
      case 'RemoveAccessControlEntry':
        this.#removeAcl(record.id);
        break;
      case 'UserScramCredential':
        this.#users.set(record.name, new Map(this.#users.get(record.name)).set(record.mechanism, record));
        break;
      case 'RemoveUserScramCredential':
        this.#users.get(record.name)?.delete(record.mechanism);
        if (this.#users.get(record.name)?.size === 0) this.#users.delete(record.name);
        break;
      case 'ClientQuota': {
        const name = entityKey(record.entity);
        const values = new Map(this.#quotas.get(name)?.values).set(record.key, record.value);
        if (record.remove) values.delete(record.key);
        if (values.size === 0) this.#quotas.delete(name);
        else this.#quotas.set(name, { entity: record.entity, values });
        this.quotasVersion++;
        break;
      }
    }
  }

  #removeAcl(id: Uuid): void {
    const acl = this.#acls.get(id);
    if (acl) this.aclIndex.remove(acl);
    this.#acls.delete(id);
  }

  clear(): void {
    for (const each of [this.#acls, this.aclIndex, this.#users, this.#quotas]) each.clear();
    this.quotasVersion++;
  }

  *records(): Generator<MetadataRecord> {
    yield* this.#acls.values();
    for (const credentials of this.#users.values()) yield* credentials.values();
    for (const { entity, values } of this.#quotas.values()) {
      for (const [key, value] of values) yield { type: 'ClientQuota', entity: [...entity], key, value, remove: false };
    }
  }
}

export type { PartitionImage };

export interface TopicImage {
  readonly name: string;
  readonly id: Uuid;
  readonly partitions: readonly PartitionImage[];
}

type Topic = TopicImage & { partitions: PartitionImage[] };
type Configs = ReadonlyMap<string, string>;

const MAX_DELETED_TOPIC_IDS = 10_000;
const NO_CONFIGS: Configs = new Map();

/** The fold of the metadata log. Replay at the start and live changes both go through `apply`. */
export class MetadataImage {
  readonly #topics = new Map<string, Topic>();
  readonly #topicsById = new Map<Uuid, Topic>();
  readonly #deletedTopicIds = new Set<Uuid>();
  readonly #configs = new Map<number, Map<string, Configs>>();
  readonly #features = new Map<string, number>();
  readonly #tokens = new Map<string, MetadataRecord>();
  readonly #brokers = new Map<number, BrokerImage>();
  #producerIds: RecordOf<'ProducerIds'> | undefined;

  readonly access = new AccessImage();
  readonly topics: ReadonlyMap<string, TopicImage> = this.#topics;
  readonly topicsById: ReadonlyMap<Uuid, TopicImage> = this.#topicsById;
  /** The latest topics whose deletion was read as a record. A snapshot has none, so absence proves nothing. */
  readonly deletedTopicIds: ReadonlySet<Uuid> = this.#deletedTopicIds;
  readonly features: ReadonlyMap<string, number> = this.#features;
  /** A single node has no registered brokers. */
  readonly brokers: ReadonlyMap<number, BrokerImage> = this.#brokers;

  /** The level of `metadata.version`, or 0 before one is set. */
  get level(): number {
    return this.#features.get(LEVEL_FEATURE) ?? 0;
  }

  /** The first id that no block has taken. */
  get nextProducerId(): number {
    return this.#producerIds?.nextProducerId ?? 0;
  }

  /** A change replaces the map and never edits it, so the same map means the same configs. */
  configs(resourceType: number, name: string): Configs {
    return this.#configs.get(resourceType)?.get(name) ?? NO_CONFIGS;
  }

  /** The resources of a type that have any configs. */
  configuredNames(resourceType: number): string[] {
    return [...(this.#configs.get(resourceType)?.keys() ?? [])];
  }

  apply(stored: MetadataRecord): void {
    const record = fromStored(stored, this);
    switch (record.type) {
      case 'Topic': {
        const topic = { name: record.name, id: record.topicId, partitions: [] };
        if (this.#topics.has(topic.name)) throw inconsistent(`the topic ${topic.name} is created twice`);
        this.#topics.set(topic.name, topic);
        this.#topicsById.set(topic.id, topic);
        this.#deletedTopicIds.delete(topic.id);
        break;
      }
      case 'RemoveTopic': {
        const { name, id } = this.#topic(record.topicId);
        this.#topics.delete(name);
        this.#topicsById.delete(id);
        const [oldest] = this.#deletedTopicIds.add(id);
        if (oldest && this.#deletedTopicIds.size > MAX_DELETED_TOPIC_IDS) this.#deletedTopicIds.delete(oldest);
        this.#configs.get(ResourceType.topic)?.delete(name);
        this.#configs.get(OwnResourceType.deletedOffsets)?.delete(id);
        break;
      }
      case 'Partition':
        if (record.partitionId < 0) throw inconsistent(`a partition has the number ${record.partitionId}`);
        this.#topic(record.topicId).partitions[record.partitionId] = partitionOf(record);
        break;
      case 'PartitionChange': {
        const { name, partitions } = this.#topic(record.topicId);
        const before = partitions[record.partitionId];
        if (!before) throw inconsistent(`${name}-${record.partitionId} is changed but does not exist`);
        partitions[record.partitionId] = changedPartition(before, record);
        break;
      }
      case 'Config':
        this.#configure(record);
        break;
      case 'FeatureLevel':
        if (record.featureLevel === 0) this.#features.delete(record.name);
        else this.#features.set(record.name, record.featureLevel);
        break;
      case 'ProducerIds':
        this.#producerIds = record;
        break;
      case 'RegisterBroker':
        this.#brokers.set(record.brokerId, brokerOf(record));
        break;
      case 'UnregisterBroker':
        this.#brokers.delete(record.brokerId);
        this.#configs.get(OwnResourceType.brokerFile)?.delete(String(record.brokerId));
        break;
      // Klamm has no use for delegation tokens, but must hand them back to Kafka.
      case 'DelegationToken':
        this.#tokens.set(record.tokenId, record);
        break;
      case 'RemoveDelegationToken':
        this.#tokens.delete(record.tokenId);
        break;
      default:
        // The records that this ignores describe a running Kafka, which writes them anew: controllers, fencing, no-ops.
        this.access.apply(record);
    }
  }

  /** Empties the image, for a broker that has missed changes and begins again from a snapshot. */
  clear(): void {
    const maps = [this.#topics, this.#topicsById, this.#configs, this.#features, this.#tokens, this.#brokers];
    for (const map of maps) map.clear();
    this.#producerIds = undefined;
    this.access.clear();
  }

  /** Kafka's snapshots can hold the configs of a deleted topic, which a new topic of that name must not inherit. */
  dropOrphanedConfigs(): void {
    const byTopic = this.#configs.get(ResourceType.topic);
    for (const name of byTopic?.keys() ?? []) if (!this.#topics.has(name)) byTopic?.delete(name);
  }

  /** A topic's partitions may come in any order, but once all are read none may be missing. */
  missingPartition(): string | undefined {
    for (const { name, partitions } of this.#topics.values()) {
      const missing = partitions.findIndex((partition) => !partition);
      if (missing >= 0) return `partition ${missing} of ${name}`;
    }
    return undefined;
  }

  /** The records that rebuild this image, in the order of a snapshot. */
  *records(): Generator<MetadataRecord> {
    yield { type: 'FeatureLevel', name: LEVEL_FEATURE, featureLevel: this.level };
    for (const [name, featureLevel] of this.#features) {
      if (name !== LEVEL_FEATURE) yield { type: 'FeatureLevel', name, featureLevel };
    }
    for (const broker of this.#brokers.values()) yield brokerRecord(broker);
    for (const { name, id, partitions } of this.#topics.values()) {
      yield { type: 'Topic', name, topicId: id };
      for (const [index, partition] of partitions.entries()) yield partitionRecord(id, index, partition);
    }
    for (const [resourceType, resources] of this.#configs) {
      for (const [resourceName, configs] of resources) {
        for (const [name, value] of configs) yield configRecord(resourceType, resourceName, name, value);
      }
    }
    if (this.#producerIds) yield this.#producerIds;
    yield* this.access.records();
    yield* this.#tokens.values();
  }

  #topic(id: Uuid): Topic {
    const topic = this.#topicsById.get(id);
    if (!topic) throw inconsistent(`no topic has the id ${id}`);
    return topic;
  }

  #configure({ resourceType, resourceName, name, value }: RecordOf<'Config'>): void {
    const configs = new Map(this.configs(resourceType, resourceName));
    if (value === null) configs.delete(name);
    else configs.set(name, value);
    const resources = this.#configs.get(resourceType) ?? new Map<string, Configs>();
    this.#configs.set(resourceType, resources);
    if (configs.size === 0) resources.delete(resourceName);
    else resources.set(resourceName, configs);
  }
}
