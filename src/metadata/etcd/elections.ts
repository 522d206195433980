import type { ConfigLayers } from '../../config/precedence.ts';
import { topicValue } from '../../config/precedence.ts';
import { toNumber } from '../../config/values.ts';
import type { Logger } from '../../platform/logger.ts';
import { ResourceType } from '../config-records.ts';
import { type Circumstances, Draft } from '../decisions/draft.ts';
import type { SharedController } from './shared-controller.ts';

const MAX_LOGGED_ELECTIONS = 20;

/** Runs decisions about brokers and leaders, with what the leases and the configs say at that moment. */
export class Elections {
  readonly #controller: SharedController;
  readonly #logger: Logger;
  readonly #circumstances: Circumstances;

  constructor(controller: SharedController, readLayers: () => ConfigLayers, logger: Logger) {
    this.#controller = controller;
    this.#logger = logger;
    const { image } = controller;
    this.#circumstances = {
      policyOf(topic) {
        const own = image.configs(ResourceType.topic, topic);
        const layers = readLayers();
        return {
          minInsyncReplicas: toNumber(topicValue('min.insync.replicas', own, layers)),
          allowsUnclean: topicValue('unclean.leader.election.enable', own, layers) === true,
        };
      },
      hasSession: (id) => controller.registered.sessions.has(id),
      logEndOf: (id, key) => controller.registered.logEndOf(id, key),
    };
  }

  /** `insist` waits for as long as etcd is away, and `change` as a client does. */
  async run<T>(how: 'insist' | 'change', decide: (draft: Draft) => T): Promise<T> {
    const { draft, result } = await this.#controller[how]((image) => {
      const draft = new Draft(image, this.#circumstances);
      const result = decide(draft);
      return { records: draft.records, result: { draft, result } };
    });
    this.#report(draft);
    return result;
  }

  /** Asks etcd nothing unless, by what is known here, there is something to do. */
  async runIfNeeded(decide: (draft: Draft) => void): Promise<void> {
    const draft = new Draft(this.#controller.image, this.#circumstances);
    decide(draft);
    if (draft.records.length > 0) await this.run('insist', decide);
  }

  #report({ records, elections }: Draft): void {
    for (const record of records) {
      if (record.type !== 'RegisterBroker') continue;
      const { brokerId, brokerEpoch, fenced, inControlledShutdown, endPoints } = record;
      const serving = inControlledShutdown ? 'is handing its partitions over' : 'is serving';
      const state = !fenced ? serving : endPoints.length > 0 ? 'is fenced' : 'has registered';
      this.#logger.info(`Broker ${brokerId} ${state}.`, { event: 'broker', brokerId, brokerEpoch, fenced });
    }
    const doubtful = elections.filter(({ reason }) => reason === 'unclean' || reason === 'most-complete');
    for (const { name, leader, reason } of doubtful.slice(0, MAX_LOGGED_ELECTIONS)) {
      const cause =
        reason === 'unclean'
          ? 'by an unclean election. Acknowledged records may be lost'
          : 'as the most complete log, since no replica was sure to be in sync';
      this.#logger.warn(`Broker ${leader} leads ${name} ${cause}.`, { event: 'election', partition: name, reason });
    }
    if (elections.length === 0) return;
    const unclean = elections.filter(({ reason }) => reason === 'unclean').length;
    this.#logger.info(`Elected leaders for ${elections.length} partitions.`, { event: 'election', unclean });
  }
}
