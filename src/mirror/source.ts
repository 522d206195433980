import { Properties, readClientConfig } from '../client/client-config.ts';
import { Cluster, type TopicMetadata } from '../client/cluster.ts';
import type { StoredMirror } from '../metadata/mirrors.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { compileLinear } from '../platform/pattern.ts';

/** The mirror tries again by itself, and says meanwhile what is wrong, so one call does not retry for long. */
const API_TIMEOUT_MS = 3000;
const PATTERN_LIMITS = { maxLength: 20_000, maxInstructions: 100_000 };
/** Kafka does not call this topic internal, though its records mean nothing to another cluster. */
const REMOTE_METADATA_TOPIC = '__remote_log_metadata';

/** The cluster that a mirror follows, as a client of it. */
export class Source {
  readonly stored: StoredMirror;
  readonly #name: string;
  readonly #machine: Machine;
  #matches: ((topic: string) => boolean) | undefined;
  #opening: Promise<Cluster> | undefined;
  #isClosed = false;
  /** The given properties that have no effect, once the source has been opened. */
  unusedProperties: string[] = [];

  constructor(name: string, stored: StoredMirror, machine: Machine) {
    this.stored = stored;
    this.#name = name;
    this.#machine = machine;
  }

  open(): Promise<Cluster> {
    if (this.#isClosed) return Promise.reject(new KlammError('KLAMM_CLOSED', 'The mirror has ended.'));
    this.#opening ??= this.#connect().catch((error: unknown) => {
      this.#opening = undefined;
      const { code, message } =
        error instanceof KlammError ? error : new KlammError('KLAMM_UNREACHABLE', messageOf(error));
      throw new KlammError(code, message.replace('--bootstrap-server', '--source'), { cause: error });
    });
    return this.#opening;
  }

  async #connect(): Promise<Cluster> {
    const { source, properties: given } = this.stored;
    const properties = new Properties([
      ['client.id', `klamm-mirror-${this.#name}`],
      ...given,
      ['bootstrap.servers', source],
    ]);
    const config = readClientConfig(properties);
    const apiTimeoutMs = properties.whole('default.api.timeout.ms', API_TIMEOUT_MS, 1);
    this.unusedProperties = properties.unused();
    return Cluster.open({ ...config, apiTimeoutMs }, this.#machine);
  }

  /** Describes the named topics, or all. Throws if another cluster has taken the source's address. */
  async describe(names?: readonly string[]): Promise<TopicMetadata[]> {
    const cluster = await this.open();
    const topics = await cluster.describe(names);
    const { source, sourceClusterId } = this.stored;
    if (sourceClusterId === null || cluster.clusterId === sourceClusterId) return topics;
    const message = `${source} is now the cluster ${cluster.clusterId}, and the mirror follows ${sourceClusterId}.`;
    throw new KlammError('KLAMM_REFUSED', message);
  }

  /** Picks the topics that belong in the mirror. Throws if the pattern is bad. */
  included(topics: readonly TopicMetadata[]): TopicMetadata[] {
    const matches = this.#matches ?? compileLinear(this.stored.include, PATTERN_LIMITS);
    if ('fault' in matches) throw new KlammError('KLAMM_BAD_VALUE', `--include is no pattern: ${matches.fault}.`);
    this.#matches = matches;
    return topics.filter(
      ({ name, isInternal }) =>
        !isInternal && !isInternalTopic(name) && name !== REMOTE_METADATA_TOPIC && matches(name),
    );
  }

  close(): void {
    this.#isClosed = true;
    this.#opening?.then((cluster) => cluster.close()).catch(() => {});
  }
}
