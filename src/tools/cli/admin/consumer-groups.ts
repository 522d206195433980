import { ask, type Cluster, Rejection } from '../../../client/cluster.ts';
import {
  committedOffsets,
  describeGroup,
  type GroupDescription,
  type GroupListing,
  type GroupOffset,
  isConsumerGroup,
  listGroups,
  type MemberDescription,
} from '../../../client/groups.ts';
import {
  byTopic,
  flatten,
  inOrder,
  leaderOf,
  listOffsets,
  nameOf,
  Position,
  type TopicPartition,
} from '../../../client/leaders.ts';
import { KlammError, messageOf } from '../../../platform/errors.ts';
import { loadPackage } from '../../../platform/lazy.ts';
import { DeleteGroups } from '../../../protocol/messages/delete-groups.ts';
import { OffsetDelete } from '../../../protocol/messages/offset-delete.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import { type ConnectFlags, checkUses, commaList, exactlyOne, mistake } from '../flags.ts';
import { printJson, remark } from '../output.ts';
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
import { partitionsNamed, RESETS, type ResetFlags, resetOffsets } from './reset-offsets.ts';

export interface GroupsFlags extends ConnectFlags, ResetFlags {
  list?: true;
  describe?: true;
  delete?: true;
  resetOffsets?: true;
  deleteOffsets?: true;
  validateRegex?: string;
  allGroups?: true;
  offsets?: true;
  members?: true;
  state?: string | true;
  type?: string | true;
  verbose?: true;
  timeout?: number;
}

const USES = {
  list: ['state', 'type', 'json'],
  describe: ['group', 'allGroups', 'offsets', 'members', 'state', 'verbose', 'json'],
  delete: ['group', 'allGroups'],
  resetOffsets: ['group', 'allGroups', 'topic', 'allTopics', 'dryRun', 'execute', 'export', 'json', ...RESETS],
  deleteOffsets: ['group', 'topic'],
  validateRegex: [],
} as const;
const STATES = ['PreparingRebalance', 'CompletingRebalance', 'Stable', 'Dead', 'Empty', 'Assigning', 'Reconciling'];
const TYPES = ['Classic', 'Consumer'];

export async function consumerGroups(flags: GroupsFlags): Promise<void> {
  const action = exactlyOne(flags, ['list', 'describe', 'delete', 'resetOffsets', 'deleteOffsets', 'validateRegex']);
  checkUses(flags, action, USES);
  if (action === 'validateRegex') return validate(flags.validateRegex ?? '');
  if (action === 'deleteOffsets' && (flags.group?.length !== 1 || !flags.topic)) {
    throw mistake('--delete-offsets needs one --group, and --topic.');
  }
  if (action !== 'list') exactlyOne(flags, ['group', 'allGroups']);
  if (action === 'describe' && typeof flags.state === 'string')
    throw mistake('With --describe, --state takes no value.');
  await withCluster(propertiesOf(flags, { 'default.api.timeout.ms': flags.timeout }), async (cluster) => {
    if (action === 'list') return list(cluster, flags);
    const groupIds = flags.group ?? (await listGroups(cluster)).filter(isConsumerGroup).map(({ groupId }) => groupId);
    const sorted = [...new Set(groupIds)].sort();
    if (action === 'delete') return deleteGroups(cluster, sorted);
    return { describe: describeGroups, resetOffsets, deleteOffsets }[action](cluster, sorted, flags);
  });
}

function validate(pattern: string): Promise<void> {
  try {
    loadPackage<typeof import('re2js')>('re2js').RE2JS.compile(pattern);
  } catch (error) {
    throw mistake(`The regular expression \`${pattern}\` is invalid: ${messageOf(error)}.`);
  }
  return printExact([`The regular expression \`${pattern}\` is valid.`]);
}

/** Matches the known words that a flag's value names. A flag without a value matches them all. */
export function chosen(value: string | true | undefined, known: readonly string[]): (word: string) => boolean {
  const words = commaList(value === true ? '' : value).map((word) => {
    const match = known.find((each) => each.toLowerCase() === word.toLowerCase());
    if (match === undefined) throw mistake(`"${word}" is none of ${known.join(', ')}.`);
    return match;
  });
  return (word) => words.length === 0 || words.includes(word);
}

async function list(cluster: Cluster, flags: GroupsFlags): Promise<void> {
  const { state, type } = flags;
  const [hasState, hasType] = [chosen(state, STATES), chosen(type, TYPES)];
  // A broker that names no group type has only classic groups.
  const typeOf = ({ groupType }: GroupListing): string =>
    groupType.replace(/^./, (first) => first.toUpperCase()) || 'Classic';
  const groups = (await listGroups(cluster)).filter(
    (group) => isConsumerGroup(group) && hasState(group.groupState) && hasType(typeOf(group)),
  );
  const data = groups.map((group) => ({
    groupId: group.groupId,
    type: typeOf(group),
    state: group.groupState || 'Unknown',
  }));
  if (state === undefined && type === undefined)
    return printListing(
      flags,
      data,
      groups.map(({ groupId }) => groupId),
    );
  const width = 10 + groups.reduce((max, { groupId }) => Math.max(max, groupId.length), 15);
  const columns: PaddedColumn<GroupListing>[] = [{ title: 'GROUP', cell: ({ groupId }) => groupId, width }];
  if (type !== undefined) columns.push({ title: 'TYPE', cell: typeOf, width: 20 });
  if (state !== undefined)
    columns.push({ title: 'STATE', cell: ({ groupState }) => groupState || 'Unknown', width: 20 });
  return printListing(flags, data, paddedTable(columns, groups));
}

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

function epochOf({ committed }: OffsetRow): number | undefined {
  return (committed?.leaderEpoch ?? -1) < 0 ? undefined : committed?.leaderEpoch;
}

function lagOf({ committed, endOffset }: OffsetRow): number | undefined {
  return committed && endOffset !== undefined ? endOffset - committed.offset : undefined;
}

function offsetTable(group: GroupDescription, rows: OffsetRow[], isVerbose: boolean): string[] {
  const columns: PaddedColumn<OffsetRow>[] = [
    groupColumn(group),
    ...PARTITION_COLUMNS,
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

export function assignmentText(partitions: readonly TopicPartition[] = []): string | undefined {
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

function groupJson(group: GroupDescription, rows: readonly OffsetRow[] | undefined): object {
  const { groupId, state, assignor, coordinator, epoch = null, targetEpoch = null } = group;
  const members = group.members.map(({ memberId, instanceId, clientId, clientHost, epoch = null, ...more }) => {
    return {
      memberId,
      instanceId,
      clientId,
      clientHost,
      epoch,
      assignment: more.assignment,
      target: more.target ?? null,
    };
  });
  const offsets = rows?.map((row) => ({
    topic: row.topic,
    partition: row.partition,
    offset: row.committed?.offset ?? null,
    leaderEpoch: epochOf(row) ?? null,
    logEndOffset: row.endOffset ?? null,
    lag: lagOf(row) ?? null,
    memberId: row.member?.memberId ?? null,
  }));
  return { groupId, state, assignor, coordinator, epoch, targetEpoch, members, offsets };
}

async function describeGroups(cluster: Cluster, groupIds: readonly string[], flags: GroupsFlags): Promise<void> {
  const isVerbose = flags.verbose ?? false;
  const reports: object[] = [];
  await eachOrReport(groupIds, async (groupId) => {
    const group = await describeGroup(cluster, groupId);
    if (group.state === 'Dead') {
      const message = `Consumer group '${groupId}' does not exist. \`klamm consumer-groups --list\` shows them.`;
      throw new KlammError('KLAMM_NO_SUCH_GROUP', message);
    }
    if (group.state === 'Empty') remark(`Consumer group '${groupId}' has no active members.`);
    else if (group.state !== 'Stable') remark(`Warning: Consumer group '${groupId}' is rebalancing.`);
    const rows = flags.members || flags.state ? undefined : await offsetRows(cluster, group);
    if (flags.json) return void reports.push(groupJson(group, rows));
    const lines = rows
      ? offsetTable(group, rows, isVerbose)
      : (flags.members ? memberTable : stateTable)(group, isVerbose);
    if (lines.length > 0) await printExact(['', ...lines]);
  });
  if (flags.json) await printJson(reports);
}

/** The request deletes a group of any type. `check` throws to keep one. */
export async function deleteGroups(
  cluster: Cluster,
  groupIds: readonly string[],
  type = 'consumer',
  check?: (groupId: string) => void,
): Promise<void> {
  const deleted: string[] = [];
  await eachOrReport(groupIds, async (groupId) => {
    check?.(groupId);
    const body = { groupsNames: [groupId] };
    const remove = ask(`delete the group ${groupId}`, DeleteGroups, body, ({ results }) => results[0]);
    await cluster.onCoordinator(groupId, remove);
    deleted.push(`'${groupId}'`);
  });
  const names = deleted.join(', ');
  if (deleted.length === groupIds.length)
    await printExact([`Deletion of requested ${type} groups (${names}) was successful.`]);
  else if (deleted.length > 0) await printExact([`These ${type} groups were deleted successfully: ${names}`]);
}

async function deleteOffsets(cluster: Cluster, [groupId = '']: readonly string[], flags: GroupsFlags): Promise<void> {
  const topics = byTopic(await partitionsNamed(cluster, flags.topic ?? []), ({ partition }) => ({
    partitionIndex: partition,
  }));
  const remove = ask(`delete offsets of group ${groupId}`, OffsetDelete, { groupId, topics });
  const response = await cluster.onCoordinator(groupId, remove);
  const rows = flatten(response.topics)
    .sort(inOrder)
    .map((row) => ({
      ...row,
      rejection: row.errorCode === 0 ? undefined : new Rejection(`delete the offset in ${nameOf(row)}`, row),
    }));
  const table = paddedTable(
    [
      ...PARTITION_COLUMNS,
      {
        title: 'STATUS',
        cell: ({ rejection }) => (rejection ? `Error: ${inJavasWords(rejection).text}` : 'Successful'),
        width: 15,
      },
    ],
    rows,
  );
  const failure = rows.find(({ rejection }) => rejection)?.rejection;
  await printExact([
    ...(failure
      ? ['', 'Error: Encountered some partition-level error, see the follow-up details.']
      : [`Request succeeded for deleting offsets from group ${groupId}.`]),
    '',
    ...table,
  ]);
  if (failure) reportFailure(messageOf(failure));
}
