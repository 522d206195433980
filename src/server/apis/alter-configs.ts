// AlterConfigs v0 to v2: replaces all the dynamic configs of each resource.
import { AlterConfigs } from '../../protocol/messages/alter-configs.ts';
import { serve } from '../api-handler.ts';
import { alterResources } from '../config-resources.ts';

export const alterConfigs = serve(AlterConfigs, async (request, _call, broker) => ({
  responses: await alterResources(request, { replacesAll: true }, broker),
}));
