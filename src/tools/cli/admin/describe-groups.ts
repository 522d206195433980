import type { Cluster } from '../../../client/cluster.ts';
import { committedOffsets, type GroupOffset } from '../../../client/group-offsets.ts';
import { describeGroup, type GroupDescription, type MemberDescription } from '../../../client/groups.ts';
import { byTopic, inOrder, leaderOf, nameOf, type TopicPartition } from '../../../client/leaders.ts';
import { listOffsets, Position } from '../../../client/offsets.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import type { GroupsFlags } from '../definitions/consumer-groups.ts';
import { remark } from '../output.ts';
import { eachOrReport, type PaddedColumn, paddedTable, printExact, reportFailure } from './print.ts';

interface OffsetRow extends TopicPartition {
  member?: MemberDescription;
  committed?: GroupOffset | undefined;
  endOffset?: number;
}

function groupColumn({ groupId }: GroupDescription): PaddedColumn<unknown> {
  return { title: 'GROUP', cell: () => groupId, width: 15, grows: true };
}

async function offsetRows(cluster: Cluster, group: GroupDescription): Promise<OffsetRow[]> {
  const offsets = new Map((await committedOffsets(cluster, group.groupId)).map((entry) => [nameOf(entry), entry]));
  const rows: OffsetRow[] = group.members
    .toSorted((a, b) => b.assignment.length - a.assignment.length)
    .flatMap((member) => member.assignment.toSorted(inOrder).map((partition) => ({ ...partition, member })));
  const assigned = new Set(rows.map(nameOf));
  for (const [name, { topic, partition }] of offsets) if (!assigned.has(name)) rows.push({ topic, partition });
  for (const row of rows) row.committed = offsets.get(nameOf(row));

  await cluster.describe(rows.map(({ topic }) => topic));
  const led = rows.filter((row) => leaderOf(cluster, row) >= 0);
  for (const [row, outcome] of await listOffsets(cluster, led, Position.latest)) {
    if (outcome instanceof KlammError) reportFailure(messageOf(outcome));
    else row.endOffset = outcome.offset;
  }
  return rows;
}

function offsetTable(group: GroupDescription, rows: OffsetRow[], isVerbose: boolean): string[] {
  const epochOf = ({ committed }: OffsetRow): number | undefined =>
    (committed?.leaderEpoch ?? -1) < 0 ? undefined : committed?.leaderEpoch;
  const lagOf = ({ committed, endOffset }: OffsetRow): number | undefined =>
    committed && endOffset !== undefined ? endOffset - committed.offset : undefined;
  const columns: PaddedColumn<OffsetRow>[] = [
    groupColumn(group),
    { title: 'TOPIC', cell: ({ topic }) => topic, width: 15, grows: true },
    { title: 'PARTITION', cell: ({ partition }) => partition, width: 10 },
    ...(isVerbose ? [{ title: 'LEADER-EPOCH', cell: epochOf, width: 15 }] : []),
    { title: 'CURRENT-OFFSET', cell: ({ committed }) => committed?.offset, width: 15 },
    { title: 'LOG-END-OFFSET', cell: ({ endOffset }) => endOffset, width: 15 },
    { title: 'LAG', cell: lagOf, width: 15 },
    { title: 'CONSUMER-ID', cell: ({ member }) => member?.memberId, width: 15, grows: true },
    { title: 'HOST', cell: ({ member }) => member?.clientHost, width: 15, grows: true },
    { title: 'CLIENT-ID', cell: ({ member }) => member?.clientId, width: 0 },
  ];
  return rows.length > 0 ? paddedTable(columns, rows) : [];
}

function assignmentText(partitions: readonly TopicPartition[] = []): string | undefined {
  const topics = byTopic(partitions.toSorted(inOrder), ({ partition }) => partition);
  return (
    topics
      .map(({ name, partitions }) => `${name}:${partitions}`)
      .sort()
      .join(';') || undefined
  );
}

function memberTable(group: GroupDescription, isVerbose: boolean): string[] {
  const { members } = group;
  const columns: PaddedColumn<MemberDescription>[] = [
    groupColumn(group),
    { title: 'CONSUMER-ID', cell: ({ memberId }) => memberId, width: 15, grows: true },
  ];
  if (members.some(({ instanceId }) => instanceId)) {
    columns.push({ title: 'GROUP-INSTANCE-ID', cell: ({ instanceId }) => instanceId ?? '', width: 17, grows: true });
  }
  columns.push(
    { title: 'HOST', cell: ({ clientHost }) => clientHost, width: 15, grows: true },
    { title: 'CLIENT-ID', cell: ({ clientId }) => clientId, width: 15, grows: true },
    { title: '#PARTITIONS', cell: ({ assignment }) => assignment.length, width: isVerbose ? 15 : 16 },
  );
  if (isVerbose) {
    columns.push(
      { title: 'CURRENT-EPOCH', cell: ({ epoch }) => epoch, width: 15 },
      { title: 'CURRENT-ASSIGNMENT', cell: ({ assignment }) => assignmentText(assignment), width: 20, grows: true },
      { title: 'TARGET-EPOCH', cell: () => group.targetEpoch, width: 15 },
      { title: 'TARGET-ASSIGNMENT', cell: ({ target }) => assignmentText(target), width: 20, grows: true },
    );
    const isMixed = [true, false].every((kind) => members.some(({ isUpgraded }) => isUpgraded === kind));
    if (isMixed) columns.push({ title: 'UPGRADED', cell: ({ isUpgraded }) => isUpgraded?.toString(), width: 0 });
  }
  return paddedTable(columns, members);
}

function stateTable(group: GroupDescription, isVerbose: boolean): string[] {
  const { host, port, nodeId } = group.coordinator;
  const epochs: PaddedColumn<GroupDescription>[] = [
    { title: 'GROUP-EPOCH', cell: ({ epoch }) => epoch, width: 15 },
    { title: 'TARGET-ASSIGNMENT-EPOCH', cell: ({ targetEpoch }) => targetEpoch, width: 25 },
  ];
  const columns: PaddedColumn<GroupDescription>[] = [
    groupColumn(group),
    { title: 'COORDINATOR (ID)', cell: () => `${host}:${port}  (${nodeId})`, width: 25, grows: true },
    { title: 'ASSIGNMENT-STRATEGY', cell: ({ assignor }) => assignor || undefined, width: 20 },
    { title: 'STATE', cell: ({ state }) => state, width: 20 },
    ...(isVerbose ? epochs : []),
    { title: '#MEMBERS', cell: ({ members }) => members.length, width: 0 },
  ];
  return paddedTable(columns, [group]);
}

export function describeGroups(cluster: Cluster, groupIds: readonly string[], flags: GroupsFlags): Promise<void> {
  const isVerbose = flags.verbose ?? false;
  return eachOrReport(groupIds, async (groupId) => {
    const group = await describeGroup(cluster, groupId);
    if (group.state === 'Dead') {
      const message = `Consumer group '${groupId}' does not exist. \`klamm consumer-groups --list\` shows them.`;
      throw new KlammError('KLAMM_NO_SUCH_GROUP', message);
    }
    if (group.state === 'Empty') remark(`Consumer group '${groupId}' has no active members.`);
    else if (group.state !== 'Stable') remark(`Warning: Consumer group '${groupId}' is rebalancing.`);
    let lines: string[];
    if (flags.members) lines = memberTable(group, isVerbose);
    else if (flags.state) lines = stateTable(group, isVerbose);
    else lines = offsetTable(group, await offsetRows(cluster, group), isVerbose);
    if (lines.length > 0) await printExact(['', ...lines]);
  });
}
