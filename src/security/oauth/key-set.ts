import type { JSONWebKeySet, JWTVerifyGetKey } from 'jose';
import { JWKS_URL, type JwksConfig } from '../../config/oauth-config.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import type { Machine } from '../../platform/machine.ts';
import { backoffMs, sleep } from '../../platform/time/clock.ts';
import { clientTlsOf } from '../tls/client.ts';
import { endpointFault, fieldOf, jose, readEndpoint } from './endpoint.ts';

/** A file costs little to read, so a key that is taken out of it stops working soon. */
const FILE_REFRESH_MS = 1000;

/**
 * An identity provider's public keys. They are fetched only when a login needs that, one fetch at a time, and with a
 * back-off, since anybody can send a token that names an unknown key.
 */
export class KeySet {
  readonly #config: JwksConfig;
  readonly #machine: Pick<Machine, 'clock' | 'logger'>;
  #known: { text: string; find: JWTVerifyGetKey; fetchedMs: number } | undefined;
  #fetching: Promise<void> | undefined;
  #isFailing = false;
  #fruitlessCount = 0;
  #nextFetchMs = -Infinity;

  constructor(config: JwksConfig, machine: Pick<Machine, 'clock' | 'logger'>) {
    this.#config = config;
    this.#machine = machine;
  }

  /** A file that does not open stops the start. A provider may just be starting too, so that gets a warning. */
  async open(): Promise<void> {
    const { url, options } = this.#config;
    if (url.protocol === 'https:') clientTlsOf(options);
    if (url.protocol === 'file:') await this.#fetch();
    else void this.refresh();
  }

  /** Throws while there are no keys, which closes the connection. Clients retry that, but not a rejected token. */
  async current(): Promise<JWTVerifyGetKey> {
    const { url, refreshMs } = this.#config;
    const ageMs = this.#machine.clock.monotonicMs() - (this.#known?.fetchedMs ?? -Infinity);
    if (ageMs >= (url.protocol === 'file:' ? FILE_REFRESH_MS : refreshMs)) {
      const refreshed = this.refresh();
      // While the provider is away, the old keys serve without a wait.
      if (!this.#isFailing || !this.#known) await refreshed;
    }
    if (this.#known) return this.#known.find;
    throw new KlammError('KLAMM_AUTHENTICATION_FAILED', `No token can be checked until ${JWKS_URL} gives keys.`);
  }

  /** Never rejects. If the fetch fails, the old keys stay. */
  refresh(): Promise<void> {
    this.#fetching ??= this.#fetchInTurn().finally(() => {
      this.#fetching = undefined;
    });
    return this.#fetching;
  }

  async #fetchInTurn(): Promise<void> {
    const { clock, logger } = this.#machine;
    const config = this.#config;
    if (this.#nextFetchMs > clock.monotonicMs()) await sleep(clock, this.#nextFetchMs - clock.monotonicMs());
    const before = this.#known?.text;
    try {
      await this.#fetch();
      if (this.#isFailing) logger.info(`${JWKS_URL} gives keys again`);
      this.#isFailing = false;
    } catch (error) {
      const effect = this.#known ? 'The old ones stay in use' : 'No token is accepted until it does';
      if (!this.#isFailing) logger.warn(`${JWKS_URL} gives no keys. ${effect}. ${messageOf(error)}`);
      this.#isFailing = true;
    }
    this.#fruitlessCount = this.#known?.text === before ? this.#fruitlessCount + 1 : 0;
    // Logins wait for a fetch that is due, so a short refresh interval bounds the back-off.
    const maxMs = Math.min(config.backoffMaxMs, Math.max(config.backoffMs, config.refreshMs));
    const waitMs = config.url.protocol === 'file:' ? 0 : backoffMs(config.backoffMs, this.#fruitlessCount, maxMs);
    this.#nextFetchMs = clock.monotonicMs() + waitMs;
  }

  async #fetch(): Promise<void> {
    const { url, options } = this.#config;
    const text = await readEndpoint(url, options);
    const keys = fieldOf(text, 'keys');
    if (!Array.isArray(keys)) {
      const isDiscovery = fieldOf(text, 'jwks_uri') !== undefined;
      const advice = isDiscovery ? `Set ${JWKS_URL} to the jwks_uri that it names` : 'It must be JSON with "keys"';
      throw endpointFault(url, `is not a key set. ${advice}`);
    }
    const find = this.#known?.text === text ? this.#known.find : jose().createLocalJWKSet({ keys } as JSONWebKeySet);
    this.#known = { text, find, fetchedMs: this.#machine.clock.monotonicMs() };
  }
}
