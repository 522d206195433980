// AddOffsetsToTxn, versions 0 to 4. It adds the group's partition of __consumer_offsets.
import { AddOffsetsToTxn } from '../../protocol/messages/add-offsets-to-txn.ts';
import { serve } from '../api-handler.ts';
import { rejectionCode } from '../transaction-errors.ts';

export const addOffsetsToTxn = serve(AddOffsetsToTxn, async (request, { version }, { groups, transactions }) => {
  try {
    // A producer sends this before it looks for the group's coordinator.
    await groups.topic.ensure();
    await transactions.add(request, [groups.topic.partitionFor(request.groupId).name], 0);
    return {};
  } catch (error) {
    return { errorCode: rejectionCode(error, { knowsFencing: version >= 2 }) };
  }
});
