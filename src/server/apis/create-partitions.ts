// CreatePartitions, versions 0 to 3.
import { decideCreatePartitions } from '../../metadata/decisions/create-partitions.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { CreatePartitions } from '../../protocol/messages/create-partitions.ts';
import { serve } from '../api-handler.ts';
import { limitedPlacementOn } from '../topic-creation.ts';

export const createPartitions = serve(CreatePartitions, async (request, _call, broker) => ({
  results: await broker.controller
    .change((image) => decideCreatePartitions(image, request, limitedPlacementOn(broker)))
    .catch((error) => request.topics.map(({ name }) => ({ name, ...rejectionOf(error) }))),
}));
