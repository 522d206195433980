import { KlammError } from '../platform/errors.ts';
import type { Cluster } from './cluster.ts';
import { describeConfigs, Resource, valueIn } from './configs.ts';
import type { Fetched, ReadPosition } from './fetch.ts';
import { nameOf } from './leaders.ts';

const EMPTY_RESPONSES_FOR_A_GAP = 3;

/**
 * For reads that have to reach an end. The cleaner of an older Kafka can remove a log's last records and leave no
 * batch in their place, and a fetch there gives nothing, for ever.
 */
export class GapWatch {
  readonly #cluster: Cluster;
  #emptyResponses = 0;
  #emptySinceMs = 0;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** Takes the responses of each fetch, and gives the positions that have nothing left before their end. */
  async check<P extends ReadPosition & { endOffset: number }>(responses: readonly [P, Fetched][]): Promise<P[]> {
    const [first] = responses;
    if (!first || responses.some(([, { records }]) => records?.length)) {
      this.#emptyResponses = 0;
      return [];
    }
    const { clock, settings } = this.#cluster;
    if (++this.#emptyResponses === 1) this.#emptySinceMs = clock.monotonicMs();
    if (this.#emptyResponses < EMPTY_RESPONSES_FOR_A_GAP) return [];
    const ended: P[] = [];
    for (const [position, { lastStableOffset }] of responses) {
      // A slow read from a remote tier also gives nothing, and must not be taken for a gap.
      if (lastStableOffset >= position.endOffset && (await this.#isCompacted(position.topic))) ended.push(position);
    }
    if (ended.length > 0 || clock.monotonicMs() - this.#emptySinceMs < settings.apiTimeoutMs) return ended;
    const message = `${nameOf(first[0])} gives no records at offset ${first[0].offset}, though its log goes on.`;
    throw new KlammError('KLAMM_STALLED', `${message} Check the broker's log, and try again.`);
  }

  async #isCompacted(topic: string): Promise<boolean> {
    const settings = await describeConfigs(this.#cluster, Resource.topic, topic);
    const isTiered = valueIn(settings, 'remote.storage.enable') === 'true';
    return !isTiered && (valueIn(settings, 'cleanup.policy')?.includes('compact') ?? false);
  }
}
