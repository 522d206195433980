import type { Cluster } from '../../../client/cluster.ts';
import { byTopic, flatten, inOrder, nameOf } from '../../../client/leaders.ts';
import { accepted, Rejection } from '../../../client/rejection.ts';
import { messageOf } from '../../../platform/errors.ts';
import { DeleteGroups } from '../../../protocol/messages/delete-groups.ts';
import { OffsetDelete } from '../../../protocol/messages/offset-delete.ts';
import type { GroupsFlags } from '../definitions/consumer-groups.ts';
import { eachOrReport, paddedTable, printExact, reportFailure } from './print.ts';
import { partitionsNamed } from './reset-offsets.ts';

export async function deleteGroups(cluster: Cluster, groupIds: readonly string[]): Promise<void> {
  const deleted: string[] = [];
  await eachOrReport(groupIds, async (groupId) => {
    await cluster.onCoordinator(groupId, async (connection) => {
      const { results } = await connection.call(DeleteGroups, { groupsNames: [groupId] });
      accepted(`delete the group ${groupId}`, results[0]);
    });
    deleted.push(`'${groupId}'`);
  });
  const names = deleted.join(', ');
  if (deleted.length === groupIds.length)
    await printExact([`Deletion of requested consumer groups (${names}) was successful.`]);
  else if (deleted.length > 0) await printExact([`These consumer groups were deleted successfully: ${names}`]);
}

export async function deleteOffsets(
  cluster: Cluster,
  [groupId = '']: readonly string[],
  flags: GroupsFlags,
): Promise<void> {
  const topics = byTopic(await partitionsNamed(cluster, flags.topic ?? []), ({ partition }) => ({
    partitionIndex: partition,
  }));
  const response = await cluster.onCoordinator(groupId, async (connection) =>
    accepted(`delete offsets of group ${groupId}`, await connection.call(OffsetDelete, { groupId, topics })),
  );
  const rows = flatten(response.topics)
    .sort(inOrder)
    .map((row) => ({
      ...row,
      rejection: row.errorCode === 0 ? undefined : new Rejection(`delete the offset in ${nameOf(row)}`, row),
    }));
  const table = paddedTable(
    [
      { title: 'TOPIC', cell: ({ topic }) => topic, width: 15, grows: true },
      { title: 'PARTITION', cell: ({ partition }) => partition, width: 10 },
      {
        title: 'STATUS',
        cell: ({ rejection }) => (rejection ? `Error: ${rejection.reason}` : 'Successful'),
        width: 15,
      },
    ],
    rows,
  );
  const failure = rows.find(({ rejection }) => rejection)?.rejection;
  await printExact([
    ...(failure ? [] : [`Request succeeded for deleting offsets from group ${groupId}.`]),
    '',
    ...table,
  ]);
  if (failure) reportFailure(messageOf(failure));
}
