import { KlammError } from '../../platform/errors.ts';
import { type GroupLag, reportLag } from '../lag.ts';
import { sumOf } from '../view.ts';
import { matches, type Page, pageOf, type Subject } from './subject.ts';

const PAGE_ROWS = 50;
const MAX_NAMED_TOPICS = 5;

/** The loss is the earliest in any partition. */
export interface GroupLine extends Pick<GroupLag, 'group' | 'lagRecords' | 'lostRecords' | 'lossAtMs' | 'lossBy'> {
  /** Null in a directory. */
  readonly state: string | null;
  readonly topics: readonly string[];
  readonly topicCount: number;
}

export interface GroupsPage {
  readonly nowMs: number;
  readonly groups: Page<GroupLine>;
  readonly caveats: readonly string[];
}

export interface GroupPage extends GroupLine, Omit<GroupsPage, 'groups'> {
  readonly partitions: Page<GroupLag>;
}

function lineOf(group: string, state: string | undefined, lags: readonly GroupLag[]): GroupLine {
  const topics = [...new Set(lags.map(({ topic }) => topic))];
  const [soonest] = lags
    .filter(({ lossAtMs }) => lossAtMs !== null)
    .sort((a, b) => Number(a.lossAtMs) - Number(b.lossAtMs));
  return {
    group,
    state: state ?? null,
    topics: topics.slice(0, MAX_NAMED_TOPICS),
    topicCount: topics.length,
    lagRecords: sumOf(lags, ({ lagRecords }) => lagRecords),
    lostRecords: sumOf(lags, ({ lostRecords }) => lostRecords),
    lossAtMs: soonest?.lossAtMs ?? null,
    lossBy: soonest?.lossBy ?? null,
  };
}

export async function groupsPage(subject: Subject, request: { filter: string; from: number }): Promise<GroupsPage> {
  const { source } = subject;
  const states = await subject.readGroupStates();
  const lags = new Map<string, GroupLag[]>([...states.keys()].map((group) => [group, []]));
  for (const lag of await reportLag(source)) if (!lags.get(lag.group)?.push(lag)) lags.set(lag.group, [lag]);
  const page = pageOf([...lags.keys()].filter((id) => matches(id, request.filter)).sort(), request.from, PAGE_ROWS);
  const rows = page.rows.map((group) => lineOf(group, states.get(group), lags.get(group) ?? []));
  return { nowMs: source.nowMs(), groups: { ...page, rows }, caveats: [...source.caveats] };
}

export async function groupPage(
  subject: Subject,
  { group, from }: { group: string; from: number },
): Promise<GroupPage> {
  const { source } = subject;
  const state = (await subject.readGroupStates()).get(group);
  const lags = await reportLag(source, group);
  if (state === undefined && lags.length === 0) {
    throw new KlammError(
      'KLAMM_UNKNOWN_GROUP',
      `There is no group ${group} here. It may have been deleted, or have expired.`,
    );
  }
  const partitions = pageOf(lags, from, PAGE_ROWS);
  return { ...lineOf(group, state, lags), nowMs: source.nowMs(), partitions, caveats: [...source.caveats] };
}
