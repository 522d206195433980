// The requests for authentication, ACLs, SCRAM users and quotas.

import { rejectionOf, repeated } from '../../metadata/decisions/api-result.ts';
import {
  decideCreateAcls,
  decideDeleteAcls,
  decideQuotas,
  decideUserChanges,
  NO_AUTHORIZER,
} from '../../metadata/decisions/security.ts';
import { OUT_OF_TURN } from '../../network/authenticator.ts';
import { runToEnd } from '../../platform/threads/jobs.ts';
import { inTurns, into, mapEach, type Pausable } from '../../platform/time/turns.ts';
import { randomUuid } from '../../platform/uuid.ts';
import type { ResponseOf } from '../../protocol/api.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { AlterClientQuotas } from '../../protocol/messages/alter-client-quotas.ts';
import { AlterUserScramCredentials } from '../../protocol/messages/alter-user-scram-credentials.ts';
import { CreateAcls } from '../../protocol/messages/create-acls.ts';
import { DeleteAcls } from '../../protocol/messages/delete-acls.ts';
import { DescribeAcls } from '../../protocol/messages/describe-acls.ts';
import { DescribeClientQuotas } from '../../protocol/messages/describe-client-quotas.ts';
import { DescribeUserScramCredentials } from '../../protocol/messages/describe-user-scram-credentials.ts';
import { SaslAuthenticate } from '../../protocol/messages/sasl-authenticate.ts';
import { SaslHandshake } from '../../protocol/messages/sasl-handshake.ts';
import { type Acl, type AclFilter, isFoundBy, unknownPartOf } from '../../security/acl.ts';
import { CLIENT_ID, type Entity, IP, USER } from '../../security/quotas.ts';
import { serve } from '../context.ts';

export const saslHandshake = serve(
  SaslHandshake,
  ({ mechanism }, { authenticator, version }) =>
    authenticator?.handshake(mechanism, version) ?? { errorCode: ErrorCode.ILLEGAL_SASL_STATE },
);

export const saslAuthenticate = serve(
  SaslAuthenticate,
  ({ authBytes }, { authenticator }) => authenticator?.authenticate(authBytes) ?? OUT_OF_TURN,
);

export const describeAcls = serve(DescribeAcls, (filter, _call, { controller, machine, security }) => {
  if (!security.authorizer) return NO_AUTHORIZER;
  const unknown = unknownPartOf(filter);
  if (unknown) return { errorCode: ErrorCode.INVALID_REQUEST, errorMessage: `Invalid ${unknown}` };
  return inTurns(machine.clock, findAcls([...controller.image.access.acls.values()], filter));
});

function* findAcls(all: readonly Acl[], filter: AclFilter): Pausable<ResponseOf<typeof DescribeAcls>> {
  const resources = new Map<string, Partial<Acl> & { acls: Acl[] }>();
  for (const acl of all) {
    yield;
    if (!isFoundBy(filter, acl)) continue;
    const { resourceType, patternType, resourceName } = acl;
    const key = `${resourceType} ${patternType} ${resourceName}`;
    if (!resources.get(key)?.acls.push(acl))
      resources.set(key, { resourceType, patternType, resourceName, acls: [acl] });
  }
  return { resources: [...resources.values()] };
}

export const createAcls = serve(CreateAcls, async ({ creations }, call, { controller, machine, security }) => {
  if (!security.authorizer) return { results: creations.map(() => NO_AUTHORIZER) };
  const wanted = creations.map(({ resourcePatternType: patternType, ...rest }) => ({ ...rest, patternType }));
  return {
    results: await controller
      .changeAs(call, (image) => decideCreateAcls(image, wanted, () => randomUuid(machine.random)))
      .catch((error) => wanted.map(() => rejectionOf(error))),
  };
});

/** The search goes before the change, in turns. It is repeated within the change if the ACLs have changed meanwhile. */
export const deleteAcls = serve(DeleteAcls, async ({ filters }, call, { controller, machine, security }) => {
  if (!security.authorizer) return { filterResults: filters.map(() => NO_AUTHORIZER) };
  try {
    const { version } = controller.image.access.aclIndex;
    const searching = inTurns(machine.clock, decideDeleteAcls(controller.image, filters));
    const decision = searching instanceof Promise ? await searching : searching;
    const filterResults = await controller.changeAs(call, (image) =>
      image.access.aclIndex.version === version ? decision : runToEnd(decideDeleteAcls(image, filters)),
    );
    return { filterResults };
  } catch (error) {
    return { filterResults: filters.map(() => rejectionOf(error)) };
  }
});

/** The response has mechanisms and iterations, and never a salt or a key. */
export const describeUserScramCredentials = serve(
  DescribeUserScramCredentials,
  (request, _call, { controller, machine }) => {
    const { users } = controller.image.access;
    const asked = request.users?.map(({ name }) => name) ?? [];
    const twice = repeated(asked);
    const describing = mapEach(asked.length > 0 ? new Set(asked) : [...users.keys()], (user) => {
      const credentials = users.get(user);
      if (twice.has(user)) {
        const errorMessage = `Cannot describe SCRAM credentials for the same user twice in a single request: ${user}`;
        return { user, errorCode: ErrorCode.DUPLICATE_RESOURCE, errorMessage };
      }
      if (!credentials) {
        if (asked.length === 0) return undefined;
        const errorMessage = `Attempt to describe a user credential that does not exist: ${user}`;
        return { user, errorCode: ErrorCode.RESOURCE_NOT_FOUND, errorMessage };
      }
      const credentialInfos = Array.from(credentials.values(), ({ mechanism, iterations }) => ({
        mechanism,
        iterations,
      }));
      return { user, credentialInfos: credentialInfos.sort((a, b) => a.mechanism - b.mechanism) };
    });
    return inTurns(machine.clock, into('results', describing));
  },
);

export const alterUserScramCredentials = serve(AlterUserScramCredentials, async (request, call, { controller }) => {
  const { deletions } = request;
  const upsertions = request.upsertions.map((upsertion) => ({
    ...upsertion,
    salt: Buffer.from(upsertion.salt),
    saltedPassword: Buffer.from(upsertion.saltedPassword),
  }));
  return {
    results: await controller
      .changeAs(call, (image) => decideUserChanges(image, { deletions, upsertions }))
      .catch((error) => [...deletions, ...upsertions].map(({ name }) => ({ user: name, ...rejectionOf(error) }))),
  };
});

const Match = { exact: 0, default: 1, any: 2 } as const;

export const describeClientQuotas = serve(
  DescribeClientQuotas,
  ({ components, strict }, _call, { controller, machine }) => {
    const rejection = (errorCode: number, errorMessage: string) => ({ errorCode, errorMessage, entries: null });
    const types = components.map(({ entityType }) => entityType);
    if (types.some((type) => ![USER, CLIENT_ID, IP, ''].includes(type))) {
      return rejection(ErrorCode.UNSUPPORTED_VERSION, `The entity types are ${USER}, ${CLIENT_ID} and ${IP}.`);
    }
    if (types.includes('') || repeated(types).size > 0 || (types.includes(IP) && types.length > 1)) {
      return rejection(ErrorCode.INVALID_REQUEST, `A filter names each type at most once, and ${IP} only alone.`);
    }
    const isSound = ({ matchType, match }: (typeof components)[number]): boolean =>
      matchType >= Match.exact && matchType <= Match.any && (matchType === Match.exact) === (match !== null);
    if (!components.every(isSound)) return rejection(ErrorCode.INVALID_REQUEST, 'Only an exact match has a name.');

    const isWanted = (entity: Entity): boolean =>
      (!strict || entity.length === components.length) &&
      components.every(({ entityType, matchType, match }) =>
        entity.some((part) => part.entityType === entityType && (matchType === Match.any || part.entityName === match)),
      );
    const describing = mapEach([...controller.image.access.quotas.values()], ({ entity, values }) =>
      isWanted(entity) ? { entity, values: Array.from(values, ([key, value]) => ({ key, value })) } : undefined,
    );
    return inTurns(machine.clock, into('entries', describing));
  },
);

export const alterClientQuotas = serve(AlterClientQuotas, async (request, call, { controller }) => ({
  entries: await controller
    .changeAs(call, (image) => decideQuotas(image, request))
    .catch((error) => request.entries.map(({ entity }) => ({ entity, ...rejectionOf(error) }))),
}));
