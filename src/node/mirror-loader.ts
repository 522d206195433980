import { mirrorsIn } from '../metadata/mirrors.ts';
import type { Mirrors } from '../mirror/mirrors.ts';
import { ApiError, ErrorCode } from '../protocol/error-codes.ts';
import type { BrokerContext } from '../server/context.ts';
import { loadShares } from '../server/share/load.ts';
import { creationRulesOn } from '../server/topic-creation.ts';

/** Loads the mirrors' code once the metadata has a mirror, or a client asks about one. */
export class MirrorLoader {
  loaded: Mirrors | undefined;
  #loading: Promise<Mirrors> | undefined;
  #broker: BrokerContext | undefined;

  async start(broker: BrokerContext): Promise<void> {
    this.#broker = broker;
    const loadIfNeeded = async (): Promise<void> => {
      if (this.#broker && !this.#loading && mirrorsIn(broker.controller.image).size > 0) await this.load();
    };
    broker.controller.subscribe(async ({ brokerConfigs }) => (brokerConfigs ? loadIfNeeded() : undefined));
    await loadIfNeeded();
  }

  async load(): Promise<Mirrors> {
    const broker = this.#broker;
    if (!broker) throw new ApiError(ErrorCode.NOT_CONTROLLER, 'The broker is stopping.');
    this.#loading ??= import('../mirror/mirrors.ts').then(({ Mirrors }) => {
      const hasAuthorizer = broker.security.authorizer !== undefined;
      const parts = { hasAuthorizer, layers: () => broker.layers, creationRules: () => creationRulesOn(broker) };
      this.loaded = new Mirrors({
        ...broker,
        ...parts,
        tiers: () => broker.tiers,
        advanceShareGroup: async (groupId, starts) => (await loadShares(broker)).groups.advanceOffsets(groupId, starts),
      });
      return this.loaded;
    });
    return this.#loading;
  }

  async close(): Promise<void> {
    this.#broker = undefined;
    await (await this.#loading)?.close();
  }
}
