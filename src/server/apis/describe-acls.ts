// DescribeAcls, versions 1 to 3.
import { NO_AUTHORIZER } from '../../metadata/decisions/acls.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeAcls } from '../../protocol/messages/describe-acls.ts';
import { type Acl, isFoundBy, unknownPartOf } from '../../security/acl.ts';
import { serve } from '../api-handler.ts';

export const describeAcls = serve(DescribeAcls, (filter, _call, { controller, security }) => {
  if (!security.authorizer) return NO_AUTHORIZER;
  const unknown = unknownPartOf(filter);
  if (unknown) return { errorCode: ErrorCode.INVALID_REQUEST, errorMessage: `Invalid ${unknown}` };
  const resources = new Map<string, Acl & { acls: Acl[] }>();
  for (const acl of controller.image.access.acls.values()) {
    if (!isFoundBy(filter, acl)) continue;
    const key = `${acl.resourceType} ${acl.patternType} ${acl.resourceName}`;
    if (!resources.get(key)?.acls.push(acl)) resources.set(key, { ...acl, acls: [acl] });
  }
  return { resources: [...resources.values()] };
});
