// The maximum age: the operator who changes it, and the times between which a record must go.
import { ResourceType } from '../../../../src/metadata/records.ts';
import { IncrementalAlterConfigs } from '../../../../src/protocol/messages/incremental-alter-configs.ts';
import type { Client } from '../client.ts';
import type { Broker, Cluster } from '../cluster.ts';
import type { PartitionModel, Sent } from '../model.ts';
import type { Actor } from '../producers.ts';
import { MAX_CLOCK_SKEW_MS } from '../scenario.ts';
import { DEFAULT_MAX_AGE, MAX_AGE, MAX_AGES_MS } from './features.ts';
import { appliedByMs } from './hindrances.ts';

export const START_WITHIN_MS = 1000;
export const BYTES_WITHIN_MS = 5000;
const DELETE_CONFIG = 1;

/** One partition's maximum age. All times are the world's, from which a broker's clock may be off by the skew. */
export class AgeModel {
  readonly #cluster: Cluster;
  readonly #model: PartitionModel;
  /** By process, the age that it has heard of, since when it has been no higher, and lower ones that may still act. */
  readonly #heard = new WeakMap<
    object,
    { ageMs: number; sinceMs: number; replaced: { ageMs: number; atMs: number }[] }
  >();
  /** Some broker has been entitled by then to remove the records whose age counts from before the cutoff. */
  readonly #cutoffs: { wallMs: number; cutoffMs: number }[] = [];
  /** When a broker last began to look at the records' ages, without having seen them arrive. */
  #forgottenAtMs = -Infinity;

  constructor(cluster: Cluster, model: PartitionModel) {
    this.#cluster = cluster;
    this.#model = model;
  }

  /** The age in the broker's metadata, which is Infinity for none. */
  #ageMsAt({ process }: Broker): number {
    const value =
      process?.image?.configs(ResourceType.topic, this.#model.topic).get(MAX_AGE) ??
      process?.image?.configs(ResourceType.broker, '').get(DEFAULT_MAX_AGE) ??
      this.#cluster.scenario.brokerConfigs[DEFAULT_MAX_AGE];
    return process?.image && Number(value) >= 0 ? Number(value) : Infinity;
  }

  /** Call this often, and before any record's absence is noted. */
  look() {
    const wallMs = this.#cluster.world.clock.wallMs();
    let lowestAgeMs = Infinity;
    for (const broker of this.#cluster.brokers) {
      if (!broker.process?.image) continue;
      const [ageMs, before] = [this.#ageMsAt(broker), this.#heard.get(broker.process)];
      if (ageMs < Infinity && !(before?.ageMs < Infinity)) this.#forgottenAtMs = wallMs;
      const replaced = (before?.replaced ?? []).filter(({ atMs }) => appliedByMs(broker, atMs) > wallMs);
      if (ageMs > before?.ageMs) replaced.push({ ageMs: before.ageMs, atMs: wallMs });
      this.#heard.set(broker.process, { ageMs, sinceMs: ageMs >= before?.ageMs ? before.sinceMs : wallMs, replaced });
      lowestAgeMs = Math.min(lowestAgeMs, ageMs, ...replaced.map((each) => each.ageMs));
    }
    const cutoffMs = wallMs + MAX_CLOCK_SKEW_MS - lowestAgeMs;
    if (cutoffMs > (this.#cutoffs.at(-1)?.cutoffMs ?? -Infinity)) this.#cutoffs.push({ wallMs, cutoffMs });
  }

  mayHaveExpired({ timestamp, sentAtMs }: Sent, wallMs: number): boolean {
    const fromMs = Math.min(timestamp < 0 ? Infinity : timestamp, sentAtMs - MAX_CLOCK_SKEW_MS);
    return fromMs < this.#cutoffs.findLast((each) => each.wallMs <= wallMs)?.cutoffMs;
  }

  /** From when the broker must know that the record has expired, if it keeps its present age. */
  expiryAt({ process }: Broker, { timestamp, arrivedByMs = Infinity }: Sent): number {
    const { ageMs = Infinity, sinceMs = 0 } = this.#heard.get(process) ?? {};
    // docs/retention.md: an arrival that nobody has noted is taken to be the last write of its segment.
    const arrivalMs = Math.max(arrivedByMs, this.#forgottenAtMs) + MAX_CLOCK_SKEW_MS;
    const fromMs = Math.min(timestamp < 0 ? Infinity : timestamp, arrivalMs);
    return Math.max(fromMs + ageMs + MAX_CLOCK_SKEW_MS, arrivedByMs, sinceMs);
  }

  /**
   * No broker serves a record whose bytes should be gone, whatever keeps it from removing them. In a compacted topic
   * that could show an old value, so there it is served until the rewrite.
   */
  checkServed(records: Sent[], broker: Broker, askedAtMs: number, witness: string) {
    if (this.#model.compacts || !broker.process) return;
    // A record whose first copy has been truncated may have arrived again since the disks were last searched.
    const isNew = ({ isAcknowledged, seenAtMs = {} }: Sent) =>
      !isAcknowledged && ![broker.host, 'store'].some((place) => seenAtMs[place] > askedAtMs - START_WITHIN_MS);
    const late = records.find((each) => !isNew(each) && askedAtMs > this.expiryAt(broker, each) + BYTES_WITHIN_MS);
    if (late) this.#model.fail(`${witness} is served record ${late.id} at ${late.offset}, long past the maximum age`);
  }
}

/** Sets, lowers, raises and lifts the age of a topic, or the brokers' default. */
export function ageChanger(client: Client, models: PartitionModel[]): Actor {
  const { random, world } = client;
  const step = async () => {
    const isDefault = random.chance(0.25);
    const [resourceType, resourceName, name] = isDefault
      ? [ResourceType.broker, '', DEFAULT_MAX_AGE]
      : [ResourceType.topic, random.pick(models).topic, MAX_AGE];
    const value = random.pick([...MAX_AGES_MS, ...MAX_AGES_MS, -1, null]);
    const configs = [value === null ? { name, value, configOperation: DELETE_CONFIG } : { name, value: `${value}` }];
    const resources = [{ resourceType, resourceName, configs }];
    const response = await client.call(client.anyBroker, IncrementalAlterConfigs, 1, { resources });
    const error = client.judge(`change of ${name} for "${resourceName}" to ${value}`, response?.responses[0].errorCode);
    if (error === 'NONE') world.count('changes of the maximum age');
    return error === 'NONE';
  };
  return { client, pauseMs: 3000, step };
}
