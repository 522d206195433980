import { accepted, ask, type Cluster, isRejection, Rejection } from '../../../client/cluster.ts';
import { type GroupListing, listGroups } from '../../../client/groups.ts';
import { byTopic, flatten, inOrder, nameOf } from '../../../client/leaders.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { AlterShareGroupOffsets } from '../../../protocol/messages/alter-share-group-offsets.ts';
import { DeleteShareGroupOffsets } from '../../../protocol/messages/delete-share-group-offsets.ts';
import { DescribeShareGroupOffsets } from '../../../protocol/messages/describe-share-group-offsets.ts';
import { ShareGroupDescribe } from '../../../protocol/messages/share-group-describe.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { checkUses, exactlyOne, mistake } from '../flags.ts';
import { printJson, remark } from '../output.ts';
import { assignmentText, chosen, deleteGroups, type GroupsFlags } from './consumer-groups.ts';
import {
  eachOrReport,
  inJavasWords,
  PARTITION_COLUMNS,
  type PaddedColumn,
  paddedTable,
  printExact,
  printListing,
  reportFailure,
} from './print.ts';
import { type GroupKind, resetOffsets } from './reset-offsets.ts';

const RESETS = ['toEarliest', 'toLatest', 'toCurrent', 'toOffset', 'toDatetime', 'fromFile'] as const;
const USES = {
  list: ['state', 'json'],
  describe: ['group', 'allGroups', 'offsets', 'members', 'state', 'verbose', 'json'],
  delete: ['group', 'allGroups'],
  resetOffsets: ['group', 'topic', 'allTopics', 'dryRun', 'execute', 'export', 'json', ...RESETS],
  deleteOffsets: ['group', 'topic'],
} as const;
const STATES = ['Stable', 'Dead', 'Empty'];

async function listShareGroups(cluster: Cluster): Promise<GroupListing[]> {
  return (await listGroups(cluster)).filter(({ protocolType }) => protocolType === 'share');
}

function describeShareGroup(cluster: Cluster, groupId: string) {
  return cluster.onCoordinator(groupId, async (connection, nodeId) => {
    const { groups } = await connection.call(ShareGroupDescribe, { groupIds: [groupId] });
    const group = accepted(`describe the share group ${groupId}`, groups[0]);
    const members = group.members
      .map(({ memberId, clientId, clientHost, memberEpoch, assignment }) => ({
        memberId,
        clientId,
        clientHost,
        epoch: memberEpoch,
        assignment: assignment.topicPartitions
          .flatMap(({ topicName, partitions }) => partitions.map((partition) => ({ topic: topicName, partition })))
          .sort(inOrder),
      }))
      .sort((a, b) => (a.memberId < b.memberId ? -1 : 1));
    const { groupState: state, groupEpoch: epoch, assignmentEpoch: targetEpoch } = group;
    return { groupId, state, coordinator: { ...connection.address, nodeId }, epoch, targetEpoch, members };
  });
}

const known = (value: number): number | null => (value < 0 ? null : value);

function startOffsetsOf(cluster: Cluster, groupId: string) {
  const what = `read the offsets of share group ${groupId}`;
  return cluster.onCoordinator(groupId, async (connection) => {
    const { groups } = await connection.call(DescribeShareGroupOffsets, { groups: [{ groupId, topics: null }] });
    return flatten(accepted(what, groups[0]).topics.map((each) => ({ ...each, name: each.topicName })))
      .map((entry) => accepted(what, entry))
      .map(({ topic, partition, startOffset, leaderEpoch, lag }) => {
        // Kafka's tool shows nothing of a partition that has no start offset yet.
        if (startOffset < 0) return { topic, partition, startOffset: null, leaderEpoch: null, lag: null };
        return { topic, partition, startOffset, leaderEpoch: known(leaderEpoch), lag: known(lag) };
      })
      .sort(inOrder);
  });
}

type ShareGroup = Awaited<ReturnType<typeof describeShareGroup>>;
type StartOffset = Awaited<ReturnType<typeof startOffsetsOf>>[number];

const SHARE_GROUPS: GroupKind = {
  async stateOf(cluster, groupId) {
    try {
      return (await describeShareGroup(cluster, groupId)).state;
    } catch (error) {
      if (isRejection(error, 'GROUP_ID_NOT_FOUND')) return 'Dead';
      throw error;
    }
  },
  async offsetsOf(cluster, groupId) {
    const offsets = await startOffsetsOf(cluster, groupId);
    return offsets.map(({ topic, partition, startOffset }) => ({ topic, partition, offset: startOffset ?? -1 }));
  },
  store(cluster, groupId, offsets) {
    const nested = byTopic(offsets, ({ partition, offset }) => ({ partitionIndex: partition, startOffset: offset }));
    const body = { groupId, topics: nested.map(({ name, partitions }) => ({ topicName: name, partitions })) };
    const what = `reset the offsets of share group ${groupId}`;
    return cluster.onCoordinator(groupId, async (connection) => {
      const { responses } = accepted(what, await connection.call(AlterShareGroupOffsets, body));
      for (const entry of flatten(responses.map((each) => ({ ...each, name: each.topicName })))) {
        accepted(`${what} in ${nameOf(entry)}`, entry);
      }
    });
  },
};

async function list(cluster: Cluster, flags: GroupsFlags): Promise<void> {
  const hasState = chosen(flags.state, STATES);
  const groups = (await listShareGroups(cluster))
    .map(({ groupId, groupState }) => ({ groupId, state: groupState }))
    .filter(({ state }) => hasState(state));
  const columns: PaddedColumn<(typeof groups)[number]>[] = [
    { title: 'GROUP', cell: ({ groupId }) => groupId, width: 15, grows: true },
    { title: 'STATE', cell: ({ state }) => state, width: 0 },
  ];
  const names = groups.map(({ groupId }) => groupId);
  await printListing(flags, groups, flags.state === undefined ? names : paddedTable(columns, groups));
}

function tableOf(group: ShareGroup, offsets: StartOffset[] | undefined, flags: GroupsFlags): string[] {
  const table = <Row>(rows: readonly Row[], columns: (PaddedColumn<Row> & { isVerbose?: true })[]): string[] => {
    const first = { title: 'GROUP', cell: () => group.groupId, width: 15, grows: true };
    const shown = columns.filter(({ isVerbose }) => flags.verbose || !isVerbose);
    return rows.length === 0 ? [] : ['', ...paddedTable([first, ...shown], rows)];
  };
  if (offsets?.length === 0) return ['', `Share group '${group.groupId}' has no offset information.`];
  if (offsets) {
    return table<StartOffset>(offsets, [
      ...PARTITION_COLUMNS,
      { title: 'LEADER-EPOCH', cell: ({ leaderEpoch }) => leaderEpoch ?? undefined, width: 13, isVerbose: true },
      { title: 'START-OFFSET', cell: ({ startOffset }) => startOffset ?? undefined, width: 13 },
      { title: 'LAG', cell: ({ lag }) => lag ?? undefined, width: 0 },
    ]);
  }
  if (flags.members) {
    return table(group.members, [
      { title: 'CONSUMER-ID', cell: ({ memberId }) => memberId, width: 15, grows: true },
      { title: 'HOST', cell: ({ clientHost }) => clientHost, width: 15, grows: true },
      { title: 'CLIENT-ID', cell: ({ clientId }) => clientId, width: 15, grows: true },
      { title: '#PARTITIONS', cell: ({ assignment }) => assignment.length, width: 12 },
      { title: 'MEMBER-EPOCH', cell: ({ epoch }) => epoch, width: 13, isVerbose: true },
      { title: 'ASSIGNMENT', cell: ({ assignment }) => assignmentText(assignment) ?? '', width: 0 },
    ]);
  }
  const { host, port, nodeId } = group.coordinator;
  return table(
    [group],
    [
      { title: 'COORDINATOR (ID)', cell: () => `${host}:${port}  (${nodeId})`, width: 25, grows: true },
      { title: 'STATE', cell: ({ state }) => state, width: 15 },
      { title: 'GROUP-EPOCH', cell: ({ epoch }) => epoch, width: 12, isVerbose: true },
      { title: 'ASSIGNMENT-EPOCH', cell: ({ targetEpoch }) => targetEpoch, width: 17, isVerbose: true },
      { title: '#MEMBERS', cell: ({ members }) => members.length, width: 0 },
    ],
  );
}

async function describe(cluster: Cluster, groupIds: readonly string[], flags: GroupsFlags): Promise<void> {
  const reports: object[] = [];
  await eachOrReport(groupIds, async (groupId) => {
    const group = await describeShareGroup(cluster, groupId);
    const offsets = flags.members || flags.state ? undefined : await startOffsetsOf(cluster, groupId);
    if (!offsets && group.state === 'Empty') remark(`Share group '${groupId}' has no active members.`);
    if (flags.json) reports.push({ ...group, offsets });
    else await printExact(tableOf(group, offsets, flags));
  });
  if (flags.json) await printJson(reports);
}

async function deleteOffsets(cluster: Cluster, groupId: string, names: readonly string[]): Promise<void> {
  const body = { groupId, topics: [...new Set(names)].map((topicName) => ({ topicName })) };
  const what = `delete the offsets of share group ${groupId}`;
  const { responses } = await cluster.onCoordinator(groupId, ask(what, DeleteShareGroupOffsets, body));
  const rows = responses.sort((a, b) => (a.topicName < b.topicName ? -1 : 1));
  const columns: PaddedColumn<(typeof rows)[number]>[] = [
    { title: 'TOPIC', cell: ({ topicName }) => topicName, width: 15, grows: true },
    {
      title: 'STATUS',
      cell: (row) => (row.errorCode ? `Error: ${inJavasWords(row).message}` : 'Successful'),
      width: 0,
    },
  ];
  await printExact(['', ...paddedTable(columns, rows)]);
  const failure = rows.find(({ errorCode }) => errorCode !== ErrorCode.NONE);
  if (failure) reportFailure(messageOf(new Rejection(`${what} in ${failure.topicName}`, failure)));
}

export async function shareGroups(flags: GroupsFlags): Promise<void> {
  const action = exactlyOne(flags, ['list', 'describe', 'delete', 'resetOffsets', 'deleteOffsets']);
  checkUses(flags, action, USES);
  if (action === 'describe' || action === 'delete') exactlyOne(flags, ['group', 'allGroups']);
  else if (action !== 'list' && flags.group?.length !== 1) throw mistake('Name one --group.');
  if (action === 'deleteOffsets' && !flags.topic) throw mistake('--delete-offsets needs --topic.');
  if (action === 'describe' && typeof flags.state === 'string')
    throw mistake('With --describe, --state takes no value.');
  if (action === 'resetOffsets') for (const names of [RESETS, ['dryRun', 'execute'] as const]) exactlyOne(flags, names);
  await withCluster(propertiesOf(flags, { 'default.api.timeout.ms': flags.timeout }), async (cluster) => {
    const named = [...new Set(flags.group)].sort();
    if (action === 'list') return list(cluster, flags);
    if (action === 'resetOffsets') return resetOffsets(cluster, named, flags, SHARE_GROUPS);
    if (action === 'deleteOffsets') return deleteOffsets(cluster, named[0] ?? '', flags.topic ?? []);
    if (action === 'describe' && flags.group) return describe(cluster, named, flags);
    const all = (await listShareGroups(cluster)).map(({ groupId }) => groupId);
    if (action === 'describe') return describe(cluster, all, flags);
    return deleteGroups(cluster, flags.group ? named : all, 'share', (groupId) => {
      if (all.includes(groupId)) return;
      const message = `There is no share group ${groupId}. \`klamm share-groups --list\` shows them.`;
      throw new KlammError('KLAMM_NO_SUCH_GROUP', message);
    });
  });
}
