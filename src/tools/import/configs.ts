import { rejectionOf } from '../../config/definition.ts';
import { TOPIC_CONFIGS } from '../../config/definitions/topic.ts';
import { type ConfigLayers, staticLayers } from '../../config/precedence.ts';
import { REMOTE_GENERATION } from '../../config/remote-marks.ts';
import { validateTopicConfigs } from '../../config/validate.ts';
import { ResourceType } from '../../metadata/config-records.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { messageOf } from '../../platform/errors.ts';
import { type ConfigChoice, cannotImport, listed, type SourceDir } from './types.ts';

export const NO_LAYERS: ConfigLayers = staticLayers(new Map());

/** These configs concern other brokers, or a remote tier that is not imported. */
export const CLUSTER_ONLY = /^(min\.insync\.replicas|remote\..*|(log\.)?local\.retention\..*|.*\.throttled\..*)$/;

const COORDINATORS = { 'cleanup.policy': 'compact', 'segment.bytes': '104857600' };
/** Kafka creates its internal topics with these configs. */
export const INTERNAL_CONFIGS: Readonly<Record<string, Readonly<Record<string, string>>>> = {
  __consumer_offsets: { ...COORDINATORS, 'compression.type': 'producer' },
  __transaction_state: { ...COORDINATORS, 'compression.type': 'uncompressed' },
  __share_group_state: { 'retention.ms': '-1' },
};

/** Decides each topic's configs, so that nothing is deleted on a guess, and then says what it has assumed. */
export class ConfigsPlanner {
  readonly #image: MetadataImage | undefined;
  readonly #choices: readonly ConfigChoice[];
  readonly #dropped: string[] = [];
  readonly #kept: string[] = [];
  readonly #compacted: string[] = [];
  readonly #tiered: string[] = [];

  constructor(image: MetadataImage | undefined, choices: readonly ConfigChoice[]) {
    this.#image = image;
    this.#choices = choices;
  }

  configsOf(topic: string, dirs: readonly SourceDir[]): Map<string, string> {
    const isInternal = isInternalTopic(topic);
    const settings = new Map(Object.entries((isInternal && INTERNAL_CONFIGS[topic]) || {}));
    for (const [name, value] of this.#image?.configs(ResourceType.topic, topic) ?? []) {
      const definition = TOPIC_CONFIGS.get(name);
      if (name === 'remote.storage.enable' && value.trim().toLowerCase() === 'true') this.#tiered.push(topic);
      if (definition && !rejectionOf(definition, value) && !CLUSTER_ONLY.test(name)) settings.set(name, value);
      else if (!isInternal && name !== REMOTE_GENERATION) this.#dropped.push(`${topic}:${name}=${value}`);
    }
    for (const scope of isInternal ? [topic] : [undefined, topic]) {
      for (const choice of this.#choices) if (choice.topic === scope) settings.set(choice.name, choice.value);
    }
    const policy = settings.get('cleanup.policy');
    const hasDefault = this.#image?.configs(ResourceType.broker, '').has('log.retention.ms');
    if (!settings.has('retention.ms') && !hasDefault && (policy ?? 'delete').includes('delete')) {
      settings.set('retention.ms', '-1');
      this.#kept.push(topic);
    }
    const wasCompacted = dirs.some(({ firstDirtyOffset }) => firstDirtyOffset !== undefined);
    if (wasCompacted && policy === undefined) this.#compacted.push(topic);
    try {
      return validateTopicConfigs(
        [...settings].map(([name, value]) => ({ name, value })),
        NO_LAYERS,
      );
    } catch (error) {
      throw cannotImport(
        `The configs of ${topic} cannot be used: ${messageOf(error).replace(/\.?$/, '.')} Change --config.`,
      );
    }
  }

  get notes(): string[] {
    const note = (names: string[], text: (list: string) => string): string[] =>
      names.length ? [text(listed(names))] : [];
    return [
      ...note(
        this.#kept,
        (list) => `The source does not say how long records stay in ${list}, so retention.ms is -1 and none expire.`,
      ),
      ...note(
        this.#compacted,
        (list) => `The cleaner has worked on ${list}. To go on compacting, set cleanup.policy=compact.`,
      ),
      ...note(this.#tiered, (list) => `Only the local segments of ${list} are imported. The remote ones are not.`),
      ...note(
        this.#dropped,
        (list) => `Configs that Kafka 4.3 rejects, or that need a cluster, are left out: ${list}.`,
      ),
    ];
  }
}
