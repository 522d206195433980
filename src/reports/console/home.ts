// The first page: `klamm explain`'s overview, with its totals and the health of each topic's replicas.

import { bytesOf, maxOf, sumOf } from '../../platform/lists.ts';
import { acrossTiers, earliestTimeOf } from '../../storage/policy/summary.ts';
import { type Overview, overview, type TopicLine } from '../explain/overview.ts';
import { lastWriteOf } from '../growth.ts';
import { type NodeSource, readTopics } from '../source/source.ts';
import type { TopicTotals } from '../source/view.ts';
import { matches, type Page, pageOf, placementsOf } from './page.ts';

const PAGE_TOPICS = 25;
const HISTORY_STEPS = 60;

export interface HomeLine extends TopicLine {
  readonly underReplicatedCount: number;
  readonly leaderlessCount: number;
  /** The count runs from the broker's start. */
  readonly bytesWritten: number | null;
}

/** Tells when the bytes that remain were written, in even steps. */
export interface History {
  readonly fromMs: number;
  readonly stepMs: number;
  readonly bytes: readonly number[];
}

export interface HomePage extends TopicTotals, Pick<Overview, 'origin' | 'nowMs' | 'directories' | 'caveats'> {
  readonly topicCount: number;
  readonly partitionCount: number;
  readonly topics: Page<HomeLine>;
  /** Only a directory has a history, since it has no traffic to chart. */
  readonly history: History | null;
}

/** Takes each segment to have been filled evenly between its first write and its last. */
async function historyOf(source: NodeSource): Promise<History | null> {
  const writes = (await readTopics(source))
    .flatMap(({ partitions }) => partitions.flatMap(({ log }) => acrossTiers(log).segments))
    .filter(({ sizeBytes }) => sizeBytes > 0)
    .map((each) => ({
      ...each,
      lastMs: lastWriteOf(each),
      firstMs: Math.min(lastWriteOf(each), earliestTimeOf(each)),
    }));
  if (writes.length === 0) return null;
  const fromMs = writes.reduce((first, { firstMs }) => Math.min(first, firstMs), Infinity);
  const toMs = maxOf(writes, ({ lastMs }) => lastMs, -Infinity);
  const stepMs = Math.max(1000, Math.ceil((toMs + 1 - fromMs) / HISTORY_STEPS));
  const bytes = Array.from({ length: HISTORY_STEPS }, () => 0);
  for (const { firstMs, lastMs, sizeBytes } of writes) {
    const [first, last] = [Math.floor((firstMs - fromMs) / stepMs), Math.floor((lastMs - fromMs) / stepMs)];
    for (let step = first; step <= last; step++) bytes[step] = (bytes[step] ?? 0) + sizeBytes / (last + 1 - first);
  }
  return { fromMs, stepMs, bytes: bytes.map(Math.round) };
}

/** Topics are sorted by their size in both tiers, or else by name with the internal ones last. */
export async function homePage(
  source: NodeSource,
  { filter, from, isBySize }: { filter: string; from: number; isBySize: boolean },
): Promise<HomePage> {
  const { topics, nowMs, directories, caveats } = await overview(source);
  const byName = (a: TopicLine, b: TopicLine): number => +a.isInternal - +b.isInternal || (a.topic < b.topic ? -1 : 1);
  const bothTiersOf = ({ sizeBytes, remoteBytes }: TopicLine): number => sizeBytes + (remoteBytes ?? 0);
  const bySize = (a: TopicLine, b: TopicLine): number => bothTiersOf(b) - bothTiersOf(a) || byName(a, b);
  const chosen = topics.filter(({ topic }) => matches(topic, filter));
  const page = pageOf(chosen.sort(isBySize ? bySize : byName), from, PAGE_TOPICS);
  const rows = page.rows.map((line): HomeLine => {
    const healths = placementsOf(source, line.topic).map(({ health }) => health);
    return {
      ...line,
      underReplicatedCount: healths.filter((health) => health === 'under-replicated').length,
      leaderlessCount: healths.filter((health) => health === 'offline').length,
      bytesWritten: source.bytesWrittenTo(line.topic),
    };
  });
  const isTiered = topics.some(({ remoteBytes }) => remoteBytes !== null);
  return {
    origin: source.origin,
    nowMs,
    topicCount: topics.length,
    partitionCount: sumOf(topics, ({ partitionCount }) => partitionCount),
    segmentCount: sumOf(topics, ({ segmentCount }) => segmentCount),
    sizeBytes: bytesOf(topics),
    remoteBytes: isTiered ? sumOf(topics, ({ remoteBytes }) => remoteBytes ?? 0) : null,
    topics: { ...page, rows },
    history: source.origin === 'directory' ? await historyOf(source) : null,
    directories,
    caveats,
  };
}
