// IncrementalAlterConfigs v0 and v1: changes only the configs that it names.
import { IncrementalAlterConfigs } from '../../protocol/messages/incremental-alter-configs.ts';
import { serve } from '../api-handler.ts';
import { alterResources } from '../config-resources.ts';

export const incrementalAlterConfigs = serve(IncrementalAlterConfigs, async (request, _call, broker) => ({
  responses: await alterResources(request, { replacesAll: false }, broker),
}));
