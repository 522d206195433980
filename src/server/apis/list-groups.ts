// ListGroups, versions 0 to 5.
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ListGroups } from '../../protocol/messages/list-groups.ts';
import { serve } from '../api-handler.ts';

function filterOf(words: readonly string[]): (word: string) => boolean {
  const wanted = new Set(words.map((word) => word.trim().toLowerCase()));
  return (word) => wanted.size === 0 || wanted.has(word.toLowerCase());
}

export const listGroups = serve(ListGroups, async ({ statesFilter, typesFilter }, _call, { groups }) => {
  const [isWantedState, isWantedType] = [filterOf(statesFilter), filterOf(typesFilter)];
  const all = (await groups.list()).map(({ id, membership: { protocolType, state, type } }) => ({
    groupId: id,
    protocolType,
    groupState: state,
    groupType: type,
  }));
  if (groups.topic.hasUnread) return { errorCode: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS };
  return { groups: all.filter(({ groupState, groupType }) => isWantedState(groupState) && isWantedType(groupType)) };
});
