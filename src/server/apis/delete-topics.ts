// DeleteTopics, versions 1 to 6.
import { decideDeleteTopics } from '../../metadata/decisions/delete-topics.ts';
import { rejectionOf } from '../../metadata/decisions/outcome.ts';
import { ZERO_UUID } from '../../platform/uuid.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DeleteTopics } from '../../protocol/messages/delete-topics.ts';
import { serve } from '../api-handler.ts';

/** Older clients do not know that error. */
const DELETION_DISABLED_FROM_VERSION = 3;

export const deleteTopics = serve(DeleteTopics, async (request, { version }, { config, controller }) => {
  const references = [...request.topics, ...request.topicNames.map((name) => ({ name, topicId: ZERO_UUID }))];
  if (!config.deleteTopics) {
    const knowsError = version >= DELETION_DISABLED_FROM_VERSION;
    const errorCode = knowsError ? ErrorCode.TOPIC_DELETION_DISABLED : ErrorCode.INVALID_REQUEST;
    return { responses: references.map((reference) => ({ ...reference, errorCode })) };
  }
  return {
    responses: await controller
      .change((image) => decideDeleteTopics(image, references))
      .catch((error) => references.map((reference) => ({ ...reference, ...rejectionOf(error) }))),
  };
});
