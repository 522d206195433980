import type { Cluster } from '../../../client/cluster.ts';
import { type GroupListing, isConsumerGroup, listGroups } from '../../../client/groups.ts';
import { messageOf } from '../../../platform/errors.ts';
import { loadPackage } from '../../../platform/lazy.ts';
import { propertiesOf, withCluster } from '../connect.ts';
import type { GroupsFlags } from '../definitions/consumer-groups.ts';
import { checkUses, commaList, exactlyOne, mistake } from '../definitions/shared.ts';
import { deleteGroups, deleteOffsets } from './delete-groups.ts';
import { describeGroups } from './describe-groups.ts';
import { type PaddedColumn, paddedTable, printExact } from './print.ts';
import { RESETS, resetOffsets } from './reset-offsets.ts';

const USES = {
  list: ['state', 'type'],
  describe: ['group', 'allGroups', 'offsets', 'members', 'state', 'verbose'],
  delete: ['group', 'allGroups'],
  resetOffsets: ['group', 'allGroups', 'topic', 'allTopics', 'dryRun', 'execute', 'export', ...RESETS],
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
    const work = { describe: describeGroups, delete: deleteGroups, resetOffsets, deleteOffsets }[action];
    return work(cluster, [...new Set(groupIds)].sort(), flags);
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

/** The known words that a flag's value names: all of them if it has no value. */
function chosen(value: string | true | undefined, known: readonly string[]): (word: string) => boolean {
  const words = commaList(value === true ? '' : value).map((word) => {
    const match = known.find((each) => each.toLowerCase() === word.toLowerCase());
    if (match === undefined) throw mistake(`"${word}" is none of ${known.join(', ')}.`);
    return match;
  });
  return (word) => words.length === 0 || words.includes(word);
}

async function list(cluster: Cluster, { state, type }: GroupsFlags): Promise<void> {
  const [hasState, hasType] = [chosen(state, STATES), chosen(type, TYPES)];
  // A broker that names no type has only the classic one.
  const typeOf = ({ groupType }: GroupListing): string =>
    groupType.replace(/^./, (first) => first.toUpperCase()) || 'Classic';
  const groups = (await listGroups(cluster)).filter(
    (group) => isConsumerGroup(group) && hasState(group.groupState) && hasType(typeOf(group)),
  );
  if (state === undefined && type === undefined) return printExact(groups.map(({ groupId }) => groupId));
  const width = 10 + groups.reduce((max, { groupId }) => Math.max(max, groupId.length), 15);
  const columns: PaddedColumn<GroupListing>[] = [{ title: 'GROUP', cell: ({ groupId }) => groupId, width }];
  if (type !== undefined) columns.push({ title: 'TYPE', cell: typeOf, width: 20 });
  if (state !== undefined)
    columns.push({ title: 'STATE', cell: ({ groupState }) => groupState || 'Unknown', width: 20 });
  return printExact(paddedTable(columns, groups));
}
