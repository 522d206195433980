import type { AuthorizerConfig } from '../config/security-config.ts';
import type { Machine } from '../platform/machine.ts';
import type { Acl } from './acl.ts';
import { AclIndex } from './acl-index.ts';
import { Rights } from './rights.ts';

export interface AclSource {
  readonly acls: ReadonlyMap<unknown, Acl>;
  /** Goes up with each change to them. */
  readonly aclsVersion: number;
}

/** Clients retry, so a denial is logged once in a while, and only so many. */
const DENIAL_WINDOW_MS = 10_000;
const MAX_DENIALS_PER_WINDOW = 50;

/** Kafka's StandardAuthorizer, over the ACLs of the moment. */
export class Authorizer {
  readonly config: AuthorizerConfig;
  readonly #source: AclSource;
  readonly #machine: Pick<Machine, 'clock' | 'logger'>;
  #indexed: { version: number; index: AclIndex } | undefined;
  readonly #denials = new Set<string>();
  #windowEndMs = 0;

  constructor(config: AuthorizerConfig, source: AclSource, machine: Pick<Machine, 'clock' | 'logger'>) {
    this.config = config;
    this.#source = source;
    this.#machine = machine;
  }

  get version(): number {
    return this.#source.aclsVersion;
  }

  get index(): AclIndex {
    const { version } = this;
    if (this.#indexed?.version !== version)
      this.#indexed = { version, index: new AclIndex(this.#source.acls.values()) };
    return this.#indexed.index;
  }

  /** A client that has not said who it is has the name ANONYMOUS. */
  rightsOf(user: string | undefined, address: string): Rights {
    return new Rights(this, `User:${user ?? 'ANONYMOUS'}`, address);
  }

  reportDenial(message: string): void {
    const { clock, logger } = this.#machine;
    if (clock.monotonicMs() >= this.#windowEndMs) {
      this.#denials.clear();
      this.#windowEndMs = clock.monotonicMs() + DENIAL_WINDOW_MS;
    }
    if (this.#denials.has(message) || this.#denials.size >= MAX_DENIALS_PER_WINDOW) return;
    this.#denials.add(message);
    logger.info(message, { code: 'KLAMM_ACCESS_DENIED' });
  }
}
