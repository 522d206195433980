import { KlammError } from '../../platform/errors.ts';
import { groupBy, sumOf } from '../../platform/lists.ts';
import { type GroupLag, reportLag } from '../lag.ts';
import { lagOf } from '../sentences.ts';
import type { NodeSource } from '../source/source.ts';
import type { Commit } from '../source/view.ts';
import { matches, type Page, pageOf } from './page.ts';

const PAGE_ROWS = 50;
const MAX_NAMED_TOPICS = 5;

/** The loss is the earliest in any partition. */
export interface GroupLine
  extends Pick<GroupLag, 'group' | 'lagRecords' | 'lostRecords' | 'lossAtMs' | 'isLossNext' | 'lossBy'> {
  /** A directory has no states, and gives null. */
  readonly state: string | null;
  readonly topics: readonly string[];
  readonly topicCount: number;
  /** `klamm.retention.groups` has retention wait for the group in some topic. */
  readonly isWaitedFor: boolean;
  /** The group has offsets for this many partitions that cannot be read. The figures leave out their lag. */
  readonly unseenCount: number;
}

export interface GroupsPage {
  readonly nowMs: number;
  readonly groups: Page<GroupLine>;
  readonly caveats: readonly string[];
}

export interface GroupPage extends GroupLine, Omit<GroupsPage, 'groups'> {
  readonly partitions: Page<GroupLag>;
}

function byGroup<Item extends { group: string }>(items: readonly Item[]): Map<string, Item[]> {
  return groupBy(items, ({ group }) => group);
}

const readPositions = async (source: NodeSource): Promise<Map<string, Commit[]>> =>
  byGroup((await source.readCommits()).filter(({ offset }) => offset >= 0));

function lineOf(
  group: string,
  state: string | undefined,
  commits: readonly Commit[],
  lags: readonly GroupLag[],
): GroupLine {
  const topics = [...new Set(commits.map(({ topic }) => topic))].sort();
  const [soonest] = lags
    .filter(({ lossAtMs }) => lossAtMs !== null)
    .sort((a, b) => Number(a.lossAtMs) - Number(b.lossAtMs));
  return {
    group,
    state: state ?? null,
    topics: topics.slice(0, MAX_NAMED_TOPICS),
    topicCount: topics.length,
    isWaitedFor: lags.some(({ isWaitedFor }) => isWaitedFor),
    unseenCount: Math.max(0, commits.length - lags.length),
    lagRecords: sumOf(lags, ({ lagRecords }) => lagRecords),
    lostRecords: sumOf(lags, ({ lostRecords }) => lostRecords),
    lossAtMs: soonest?.lossAtMs ?? null,
    isLossNext: soonest?.isLossNext ?? false,
    lossBy: soonest?.lossBy ?? null,
  };
}

/** The group that is furthest behind comes first, unless they are sorted by name. */
export async function groupsPage(
  source: NodeSource,
  request: { filter: string; from: number; isByName: boolean },
): Promise<GroupsPage> {
  const states = await source.readGroupStates();
  const [commits, lags] = [await readPositions(source), byGroup(await reportLag(source))];
  const ids = [...new Set([...states.keys(), ...commits.keys()])].filter((id) => matches(id, request.filter));
  const totals = new Map(ids.sort().map((id) => [id, sumOf(lags.get(id) ?? [], lagOf)]));
  if (!request.isByName) ids.sort((a, b) => Number(totals.get(b)) - Number(totals.get(a)));
  const page = pageOf(ids, request.from, PAGE_ROWS);
  const rows = page.rows.map((id) => lineOf(id, states.get(id), commits.get(id) ?? [], lags.get(id) ?? []));
  return { nowMs: source.nowMs(), groups: { ...page, rows }, caveats: [...source.caveats] };
}

export async function groupPage(
  source: NodeSource,
  { group, from }: { group: string; from: number },
): Promise<GroupPage> {
  const state = (await source.readGroupStates()).get(group);
  const lags = await reportLag(source, group);
  const commits = (await readPositions(source)).get(group) ?? [];
  if (state === undefined && commits.length === 0) {
    const absence = source.origin === 'broker' ? [...source.caveats] : [];
    const coordinators = source.image?.topics.get('__consumer_offsets')?.partitions ?? [];
    if (coordinators.some(({ leader }) => source.brokers?.absent.has(leader)))
      throw new KlammError('KLAMM_UNREACHABLE', [`No broker that answers has a group ${group}.`, ...absence].join(' '));
    const message = [`There is no group ${group}. It may have been deleted, or have expired.`, ...absence].join(' ');
    throw new KlammError('KLAMM_UNKNOWN_GROUP', message);
  }
  const partitions = pageOf(lags, from, PAGE_ROWS);
  return { ...lineOf(group, state, commits, lags), nowMs: source.nowMs(), partitions, caveats: [...source.caveats] };
}
