import type { Cluster } from '../../../client/cluster.ts';
import { commitOffsets, committedOffsets, describeGroup, type GroupOffset } from '../../../client/groups.ts';
import {
  describeTopic,
  inOrder,
  nameOf,
  offsetsAt,
  Position,
  partitionsOf,
  type TopicPartition,
} from '../../../client/leaders.ts';
import { parseDuration, parseTime } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { exactlyOne, mistake } from '../flags.ts';
import { remark } from '../output.ts';
import { csvLine, type PlannedOffset, readOffsetsFile } from './offsets-file.ts';
import {
  eachOrReport,
  type JsonFlag,
  PARTITION_COLUMNS,
  type PaddedColumn,
  paddedTable,
  printExact,
  printListing,
} from './print.ts';

export interface ResetFlags extends JsonFlag {
  allTopics?: true;
  topic?: string[];
  group?: string[];
  toEarliest?: true;
  toLatest?: true;
  toCurrent?: true;
  toOffset?: number;
  shiftBy?: number;
  toDatetime?: string;
  byDuration?: string;
  fromFile?: string;
  dryRun?: true;
  execute?: true;
  export?: true;
}

export const RESETS = [
  'toEarliest',
  'toLatest',
  'toCurrent',
  'toOffset',
  'shiftBy',
  'toDatetime',
  'byDuration',
  'fromFile',
] as const;

const COLUMNS: PaddedColumn<PlannedOffset>[] = [
  { title: 'GROUP', cell: ({ groupId }) => groupId, width: 15, grows: true },
  ...PARTITION_COLUMNS,
  { title: 'NEW-OFFSET', cell: ({ offset }) => offset, width: 0 },
];

/** Parses words such as `orders` and `orders:0,1`. */
export async function partitionsNamed(cluster: Cluster, words: readonly string[]): Promise<TopicPartition[]> {
  const named = new Map<string, TopicPartition>();
  for (const word of words) {
    const [, topic, ids] = /^([^:]+)(?::(\d{1,9}(?:,\d{1,9})*))?$/.exec(word) ?? [];
    if (topic === undefined) throw mistake(`"${word}" names no partitions. Write it like orders or orders:0,1.`);
    const some = ids?.split(',').map((id) => ({ topic, partition: Number(id) }));
    for (const each of some ?? partitionsOf(await describeTopic(cluster, topic))) named.set(nameOf(each), each);
  }
  return [...named.values()].sort(inOrder);
}

/** Kafka's tool takes ISO 8601, as in `P1DT2H30M`, where an M is minutes only after the T. */
function parseAnyDuration(text: string): number {
  const isIso = /^P(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?$/i.test(text) && /\d/.test(text);
  return parseDuration(isIso ? text.toLowerCase().replace(/[pt]/g, '') : text);
}

function timeOf({ toDatetime, byDuration }: ResetFlags): number | undefined {
  const nowMs = Date.now();
  // Java also takes a zone of whole hours.
  if (toDatetime !== undefined) return Math.max(0, parseTime(toDatetime.replace(/(T.*[+-]\d\d)$/, '$1:00'), nowMs));
  return byDuration === undefined ? undefined : Math.max(0, nowMs - parseAnyDuration(byDuration));
}

/** How one type of group keeps its offsets. */
export interface GroupKind {
  stateOf(cluster: Cluster, groupId: string): Promise<string>;
  /** An offset of -1 says that the group has the partition, but no offset in it yet. */
  offsetsOf(cluster: Cluster, groupId: string): Promise<GroupOffset[]>;
  store(cluster: Cluster, groupId: string, offsets: readonly GroupOffset[]): Promise<void>;
}

const CONSUMER_GROUPS: GroupKind = {
  stateOf: async (cluster, groupId) => (await describeGroup(cluster, groupId)).state,
  offsetsOf: committedOffsets,
  store: (cluster, groupId, offsets) => commitOffsets(cluster, { groupId }, offsets),
};

interface Reset {
  kind: GroupKind;
  flags: ResetFlags;
  timeMs: number | undefined;
  named: readonly TopicPartition[] | undefined;
  fromFile: readonly PlannedOffset[] | undefined;
}

async function plan(cluster: Cluster, groupId: string, reset: Reset): Promise<PlannedOffset[]> {
  const { flags, timeMs } = reset;
  const committed = await reset.kind.offsetsOf(cluster, groupId);
  const listed = reset.fromFile?.filter((entry) => entry.groupId === groupId);
  if (listed?.length === 0) throw mistake(`${flags.fromFile} has no line for the group ${groupId}.`);
  const given = new Map((listed ?? committed).map((entry) => [nameOf(entry), entry]));
  const partitions = reset.named ?? [...given.values()].sort(inOrder);
  const starts = await offsetsAt(cluster, partitions, Position.earliest);
  const ends = await offsetsAt(cluster, partitions, Position.latest);
  const atTime = timeMs === undefined ? [] : await offsetsAt(cluster, partitions, timeMs);
  // Kafka's tool says this of a partition with no record that recent, even in the middle of its CSV.
  const idle = timeMs === undefined || flags.export || flags.json ? [] : partitions;
  await printExact(
    idle
      .filter((_, index) => (atTime[index] ?? 0) >= (ends[index] ?? 0))
      .flatMap(({ topic, partition }) => [
        '',
        `Warn: Partition ${partition} from topic ${topic} is empty. Falling back to latest known offset.`,
      ]),
  );

  return partitions.map(({ topic, partition }, index) => {
    const [name, start = 0, end = 0] = [nameOf({ topic, partition }), starts[index], ends[index]];
    const current = given.get(name)?.offset;
    const planned = (offset: number): PlannedOffset => ({ groupId, topic, partition, offset });
    if (flags.toEarliest) return planned(start);
    if (flags.toLatest) return planned(end);
    if (flags.toCurrent) return planned(current === undefined || current < 0 ? end : current);
    if (timeMs !== undefined) return planned(atTime[index] ?? end);
    const base = flags.toOffset ?? current;
    if (base === undefined) throw mistake(`The group ${groupId} has no offset in ${name} to shift. Use --to-offset.`);
    const wanted = base + (flags.shiftBy ?? 0);
    const offset = Math.min(Math.max(wanted, start), end);
    if (offset !== wanted) remark(`Warning: ${wanted} is outside the log of ${name}, so the offset is ${offset}.`);
    return planned(offset);
  });
}

export async function resetOffsets(
  cluster: Cluster,
  groupIds: readonly string[],
  flags: ResetFlags,
  kind = CONSUMER_GROUPS,
): Promise<void> {
  if (exactlyOne(flags, RESETS) !== 'fromFile') exactlyOne(flags, ['topic', 'allTopics']);
  const soleGroupId = flags.group?.length === 1 ? flags.group[0] : undefined;
  const reset = {
    kind,
    flags,
    timeMs: timeOf(flags),
    named: flags.topic && (await partitionsNamed(cluster, flags.topic)),
    fromFile: flags.fromFile === undefined ? undefined : readOffsetsFile(flags.fromFile, soleGroupId),
  };
  const plans: PlannedOffset[][] = [];
  await eachOrReport(groupIds, async (groupId) => {
    const state = await kind.stateOf(cluster, groupId);
    if (state !== 'Empty' && state !== 'Dead') {
      throw new KlammError(
        'KLAMM_GROUP_IS_ACTIVE',
        `The group ${groupId} is ${state}. Stop its members, and reset again.`,
      );
    }
    const offsets = await plan(cluster, groupId, reset);
    if (flags.execute && offsets.length > 0) await kind.store(cluster, groupId, offsets);
    plans.push(offsets);
  });
  if (plans.length === 0) return;
  const rows = plans.flat();
  const csv = rows.map((row) => csvLine(row, soleGroupId === undefined));
  await printListing(flags, rows, flags.export ? [...csv, ''] : ['', ...paddedTable(COLUMNS, rows)]);
  if (!flags.execute && !flags.dryRun) remark('Nothing was changed. Add --execute to store these offsets.');
}
