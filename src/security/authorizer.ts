import type { AuthorizerConfig } from '../config/security-config.ts';
import { LoggerName } from '../platform/logger.ts';
import type { Machine } from '../platform/machine.ts';
import { addressRange } from '../platform/net/address-range.ts';
import {
  type Acl,
  type AclIndex,
  CLUSTER_NAME,
  Operation,
  type OperationName,
  Pattern,
  Permission,
  Resource,
  type ResourceName,
  WILDCARD,
} from './acl.ts';

/** Clients retry, so each denial is logged once in a window, and a window logs only so many. */
const DENIAL_WINDOW_MS = 10_000;
const MAX_DENIALS_PER_WINDOW = 50;

/** Makes the decisions of Kafka's StandardAuthorizer, from the current ACLs. */
export class Authorizer {
  readonly config: AuthorizerConfig;
  readonly index: AclIndex;
  readonly #machine: Pick<Machine, 'clock' | 'logger'>;
  readonly #denials = new Set<string>();
  #windowEndMs = 0;

  constructor(config: AuthorizerConfig, index: AclIndex, machine: Pick<Machine, 'clock' | 'logger'>) {
    this.config = config;
    this.index = index;
    this.#machine = machine;
  }

  /** A client that has not authenticated is the user ANONYMOUS. */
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
    logger.info(message, { logger: LoggerName.authorizer, code: 'KLAMM_ACCESS_DENIED' });
  }
}

const EVERYONE = 'User:*';
const MAX_REMEMBERED_RESOURCES = 1000;
const MAX_REMEMBERED_NAME_LENGTH = 255;
const EVERY_OPERATION = -1;

/** Allowing an operation also allows these operations. A denial implies nothing. */
const IMPLIED: Readonly<Record<number, number>> = {
  [Operation.Read]: 1 << Operation.Describe,
  [Operation.Write]: 1 << Operation.Describe,
  [Operation.Delete]: 1 << Operation.Describe,
  [Operation.Alter]: 1 << Operation.Describe,
  [Operation.AlterConfigs]: 1 << Operation.DescribeConfigs,
};

function bitsOf({ operation }: Acl): number {
  return operation === Operation.All ? EVERY_OPERATION : 1 << operation;
}

const ranges = new WeakMap<Acl, ReturnType<typeof addressRange>>();

/** Hosts match as addresses. Kafka compares text, so its denial of `::1` misses Java's longer spelling. */
function coversHost(acl: Acl, address: string): boolean {
  const { host } = acl;
  if (host === WILDCARD || host === address) return true;
  // An IPv4 address has only one spelling without a colon.
  if (!host.includes(':') && !host.includes('/')) return false;
  if (!ranges.has(acl)) ranges.set(acl, addressRange(host));
  return ranges.get(acl)?.(address) ?? false;
}

/** What one user may do from one address. It follows changes to the ACLs at once. */
export class Rights {
  readonly principal: string;
  readonly host: string;
  readonly #authorizer: Authorizer;
  readonly #isSuper: boolean;
  /** The allowed operations are cached for topics, since every produce and fetch request checks them. */
  readonly #remembered = new Map<string, number>();
  #rememberedVersion = -1;

  constructor(authorizer: Authorizer, principal: string, host: string) {
    this.#authorizer = authorizer;
    this.principal = principal;
    this.host = host;
    this.#isSuper = authorizer.config.superUsers.has(principal);
  }

  get user(): string {
    return this.principal.slice('User:'.length);
  }

  /** The version rises whenever these rights may have changed. */
  get version(): number {
    return this.#authorizer.index.version;
  }

  /** Checks a right without logging a denial, for filtering what a response shows. */
  has(operation: OperationName, type: ResourceName, name = CLUSTER_NAME): boolean {
    return (this.operationsOn(type, name) & (1 << Operation[operation])) !== 0;
  }

  /** Checks a right for what the client has requested, and logs a denial. */
  allows(operation: OperationName, type: ResourceName, name = CLUSTER_NAME): boolean {
    if (this.has(operation, type, name)) return true;
    const resource = `${type}:${name.slice(0, MAX_REMEMBERED_NAME_LENGTH)}`;
    this.#authorizer.reportDenial(`${this.principal} from ${this.host} is denied ${operation} on ${resource}`);
    return false;
  }

  /** Returns the allowed operations as a bit set, indexed by each operation's number. */
  operationsOn(type: ResourceName, name: string): number {
    if (this.#isSuper) return EVERY_OPERATION;
    if (type !== 'Topic' || name.length > MAX_REMEMBERED_NAME_LENGTH) return this.#decide(type, name);
    if (this.#rememberedVersion !== this.version) this.#remembered.clear();
    this.#rememberedVersion = this.version;
    let operations = this.#remembered.get(name);
    if (operations === undefined) {
      operations = this.#decide(type, name);
      if (this.#remembered.size < MAX_REMEMBERED_RESOURCES) this.#remembered.set(name, operations);
    }
    return operations;
  }

  /** Whether the principal may write to some topic, which need not exist. */
  hasTopicToWrite(): boolean {
    // Kafka tries this very name first, which covers super users and a cluster that is open by default.
    if (this.has('Write', 'Topic', 'hardcode')) return true;
    const own = this.#authorizer.index
      .ofType(Resource.Topic)
      .filter((acl) => this.#isOwn(acl) && bitsOf(acl) & (1 << Operation.Write));
    const denials = own.filter(({ permissionType }) => permissionType === Permission.deny);
    const isCancelled = (grant: Acl): boolean =>
      denials.some(({ patternType, resourceName }) => {
        if (patternType === Pattern.prefixed) return grant.resourceName.startsWith(resourceName);
        return resourceName === WILDCARD || (grant.patternType === patternType && grant.resourceName === resourceName);
      });
    return own.some((acl) => acl.permissionType === Permission.allow && !isCancelled(acl));
  }

  #isOwn(acl: Acl): boolean {
    return (acl.principal === this.principal || acl.principal === EVERYONE) && coversHost(acl, this.host);
  }

  #decide(type: ResourceName, name: string): number {
    const found = this.#authorizer.index.on(Resource[type], name);
    if (found.length === 0) return this.#authorizer.config.allowsIfNoAcl ? EVERY_OPERATION : 0;
    let [allowed, denied] = [0, 0];
    for (const acls of found) {
      for (const acl of [...(acls.get(this.principal) ?? []), ...(acls.get(EVERYONE) ?? [])]) {
        if (!coversHost(acl, this.host)) continue;
        if (acl.permissionType === Permission.allow) allowed |= bitsOf(acl) | (IMPLIED[acl.operation] ?? 0);
        else denied |= bitsOf(acl);
      }
    }
    return allowed & ~denied;
  }
}
