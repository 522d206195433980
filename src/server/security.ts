import type { BrokerConfig } from '../config/broker-config.ts';
import { isLoopback } from '../config/hosts.ts';
import type { Listener } from '../config/listeners.ts';
import { JWKS_URL } from '../config/oauth-config.ts';
import type { Controller } from '../metadata/controller.ts';
import { decideUserChanges } from '../metadata/decisions/security.ts';
import type { AccessImage } from '../metadata/image.ts';
import { KlammError } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { canonicalAddress } from '../platform/net/address-range.ts';
import { Authorizer } from '../security/authorizer.ts';
import { TokenValidator } from '../security/oauth/validator.ts';
import { IP, Quotas } from '../security/quotas.ts';
import { MIN_ITERATIONS, SALT_BYTES, SCRAM, saltPassword } from '../security/sasl/scram.ts';
import { Passwords } from '../security/sasl/server.ts';

export type Security = ReturnType<typeof createSecurity>;

interface SecurityParts {
  readonly config: BrokerConfig;
  readonly controller: Controller;
  readonly machine: Machine;
}

export function createSecurity(config: BrokerConfig, access: AccessImage, machine: Machine) {
  const { authorizer } = config.security;
  return {
    /** Without an authorizer, every client that connects may do everything. */
    authorizer: authorizer && new Authorizer(authorizer, access.aclIndex, machine),
    passwords: new Passwords((name) => access.users.get(name)),
    /** The listeners that offer OAUTHBEARER have one each, by name. */
    tokenValidators: new Map(
      config.listeners.flatMap(({ name, sasl }) =>
        sasl?.tokenRules ? [[name, new TokenValidator(sasl.tokenRules, machine)] as const] : [],
      ),
    ),
    quotas: new Quotas(access, config.limits, machine.clock),
  };
}

/** Once there is any user, the configs count for nothing, so they cannot undo a change of password. */
export async function createFirstUser({ config, controller, machine }: SecurityParts): Promise<void> {
  const { firstCredentials } = config.security;
  if (firstCredentials.length === 0 || controller.image.access.users.size > 0) return;
  const upsertions = await Promise.all(
    firstCredentials.map(async ({ name, mechanism, password }) => {
      const scram = SCRAM[mechanism];
      const salt = machine.random.bytes(SALT_BYTES);
      const saltedPassword = await saltPassword(scram, password, salt, MIN_ITERATIONS);
      return { name, mechanism: scram.code, iterations: MIN_ITERATIONS, salt, saltedPassword };
    }),
  );
  const outcomes = await controller.change((image) => {
    const decisions = upsertions.map((each) => decideUserChanges(image, { deletions: [], upsertions: [each] }));
    return { records: decisions.flatMap(({ records }) => records), result: decisions.flatMap(({ result }) => result) };
  });
  const rejection = outcomes.find(({ errorCode }) => errorCode)?.errorMessage;
  if (rejection) throw new KlammError('KLAMM_BAD_SETTING', `A first user cannot be created: ${rejection}.`);
  for (const name of new Set(upsertions.map((each) => each.name)))
    machine.logger.info(`Created the first user, ${name}`);
}

/** What the owner should know about a listener that is open. */
export function listenerWarnings({ name, host, tls, sasl }: Listener, { controller }: SecurityParts): string[] {
  const warnings: string[] = [];
  if (!tls && !isLoopback(host)) {
    const risk = sasl
      ? `whoever is on the way can read its records${sasl.mechanisms.has('PLAIN') ? ' and passwords' : ''}${sasl.tokenRules ? ' and tokens' : ''}`
      : 'anyone who reaches it can connect without a password, and nothing is encrypted';
    warnings.push(
      `The listener ${name} is plaintext and not on loopback: ${risk}. Use SASL_SSL, or SSL with certificates.`,
    );
  }
  const rules = sasl?.tokenRules;
  if (sasl?.lacksTokenRules) {
    warnings.push(`The listener ${name} does not offer OAUTHBEARER, since it has no keys for tokens. Set ${JWKS_URL}.`);
  } else if (rules && !rules.jwks) {
    warnings.push(`The listener ${name} accepts unsigned tokens, so anybody can be any user. Set ${JWKS_URL}.`);
  } else if (rules?.jwks?.url.protocol === 'http:' && !isLoopback(rules.jwks.url.hostname.replace(/^\[|\]$/g, ''))) {
    warnings.push(`${JWKS_URL} is plain HTTP: whoever is on the way can forge tokens for the listener ${name}.`);
  }
  if (sasl && !rules && sasl.plainUsers.size === 0 && controller.image.access.users.size === 0) {
    const advice = 'Set klamm.first.user.name and klamm.first.user.password, or add one with kafka-configs.';
    warnings.push(`Nobody can log in on the listener ${name}, since there is no user. ${advice}`);
  }
  return warnings;
}

/** Kafka stores a quota under a host name too. */
export function quotaWarnings({ controller }: SecurityParts): string[] {
  return [...controller.image.access.quotas.values()].flatMap(({ entity: [first] }) =>
    first?.entityType === IP && first.entityName !== null && !canonicalAddress(first.entityName)
      ? `The quota for ${first.entityName} is not enforced, since that is no IP address. Set it for the address.`
      : [],
  );
}

export function accessWarnings({ config, controller }: SecurityParts): string[] {
  const { authorizer } = config.security;
  if (!authorizer || authorizer.allowsIfNoAcl) return [];
  if (authorizer.superUsers.size > 0 || controller.image.access.acls.size > 0) return [];
  return ['Nobody may do anything, not even add an ACL: there is none, and no super user. Set super.users=User:NAME.'];
}
