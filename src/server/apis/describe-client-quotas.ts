// DescribeClientQuotas, versions 0 and 1.
import { repeated } from '../../metadata/decisions/outcome.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeClientQuotas } from '../../protocol/messages/describe-client-quotas.ts';
import { CLIENT_ID, type Entity, IP, USER } from '../../security/quotas.ts';
import { serve } from '../api-handler.ts';

const Match = { exact: 0, default: 1, any: 2 } as const;

export const describeClientQuotas = serve(DescribeClientQuotas, ({ components, strict }, _call, { controller }) => {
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
  const entries = [...controller.image.access.quotas.values()]
    .filter(({ entity }) => isWanted(entity))
    .map(({ entity, values }) => ({ entity, values: Array.from(values, ([key, value]) => ({ key, value })) }));
  return { entries };
});
