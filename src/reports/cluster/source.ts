// A whole cluster as one source. Each partition is shown as its leader has it, since that is what clients see.

import { KlammError } from '../../platform/errors.ts';
import { lazy } from '../../platform/lazy.ts';
import { groupBy } from '../../platform/lists.ts';
import type { BrokerContext } from '../../server/context.ts';
import { dirNameOf, type PartitionName } from '../../storage/format/file-names.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import { brokerSource } from '../source/broker.ts';
import { type Brokers, expectPartition, type NodeSource, type Question, withCommits } from '../source/source.ts';
import type { OfflinePartition, PartitionView, Placement, TopicView } from '../source/view.ts';
import { visibleTo } from '../source/visible.ts';
import { listed } from '../words.ts';
import { brokersOf, type Caller } from './brokers.ts';

/** This keeps an answer small enough to leave a broker's clients their turns. */
const TOPICS_PER_QUESTION = 100;

const question = <Args, Answer>(name: string, answer: (source: NodeSource, args: Args) => Promise<Answer>) =>
  ({ name, answer: ({ source }, args) => answer(source, args) }) satisfies Question<Args, Answer>;

/** The broker looks the partition up itself, so that no path comes from outside. */
const onPartition = <Args, Answer>(
  name: string,
  answer: (source: NodeSource, view: PartitionView, args: Args) => Promise<Answer>,
) =>
  question(name, async (source, [place, args]: [PartitionName, Args]) =>
    answer(source, await expectPartition(source, place), args),
  );

/** `wanted` has the partitions to show, by broker and then by topic. */
const REPLICAS = question(
  'replicas',
  async (source, { names, wanted }: { names: readonly string[]; wanted: Map<number, Map<string, number[]>> }) => {
    const replicas: Pick<TopicView, 'name' | 'partitions' | 'offline'>[] = [];
    for (const [name, numbers] of wanted.get(source.nodeId) ?? []) {
      const topic = await source.readTopic(name);
      const chosen = new Set(numbers);
      const isChosen = ({ partition }: { partition: number }): boolean => chosen.has(partition);
      if (topic)
        replicas.push({ name, partitions: topic.partitions.filter(isChosen), offline: topic.offline.filter(isChosen) });
    }
    return { replicas, bytesWritten: names.map((name) => source.bytesWrittenTo(name) ?? 0) };
  },
);
const GROUPS = question('groups', async (source) => ({
  commits: await source.readCommits(),
  states: await source.readGroupStates(),
}));
const TRANSACTIONS = question('transactions', (source) => source.readTransactions());
const ERASURES = question('erasures', (source) => source.readErasures());
const SIDE_COPIES = question('side-copies', (source, topic: string | undefined) => source.readSideCopies(topic));
const COUNT = onPartition('count', (source, view, args: [readonly SegmentSummary[], number, boolean | undefined]) =>
  source.countRecords(view, ...args),
);
const TIMESTAMP = onPartition('timestamp', (source, view, offset: number) => source.timestampAt(view, offset));
const OFFSET = onPartition('offset', (source, view, timeMs: number) => source.offsetAt(view, timeMs));
const FETCH = onPartition('fetch', async (source, view, args: [offset: number, maxBytes: number]) =>
  source.fetch(view, ...args),
);

export const SOURCE_QUESTIONS = [
  REPLICAS,
  GROUPS,
  TRANSACTIONS,
  ERASURES,
  SIDE_COPIES,
  COUNT,
  TIMESTAMP,
  OFFSET,
  FETCH,
];

/** A partition, and the brokers that may still show it, the best first. */
interface Search extends PartitionName {
  readonly placement: Placement;
  readonly untried: number[];
  view?: PartitionView | undefined;
  offline?: OfflinePartition | undefined;
}

function searchFor(topic: string, placement: Placement): Search {
  const { partition, leader, isr, replicas } = placement;
  return { topic, partition, placement, untried: [...new Set([leader, ...isr, ...replicas])].filter((id) => id >= 0) };
}

/** Asks for each partition until a replica shows it, and gives the bytes written to each of `names`. */
async function findReplicas(brokers: Brokers, names: readonly string[], searches: readonly Search[]) {
  const byName = new Map(searches.map((search) => [dirNameOf(search), search]));
  const bytesWritten = names.map(() => 0);
  for (let isFirst = true; ; isFirst = false) {
    const wanted = new Map<number, Map<string, number[]>>();
    for (const { view, untried, topic, partition } of searches) {
      const id = view ? undefined : untried.shift();
      if (id === undefined) continue;
      const topics = wanted.get(id) ?? new Map<string, number[]>();
      if (!topics.get(topic)?.push(partition)) topics.set(topic, [partition]);
      wanted.set(id, topics);
    }
    if (wanted.size === 0) return bytesWritten;
    for (const { brokerId, answer } of await brokers.askAll(REPLICAS, { names: isFirst ? names : [], wanted })) {
      for (const [index, sizeBytes] of answer.bytesWritten.entries())
        bytesWritten[index] = (bytesWritten[index] ?? 0) + sizeBytes;
      for (const { name: topic, partitions, offline } of answer.replicas) {
        for (const view of partitions) Object.assign(byName.get(dirNameOf(view)) ?? {}, { view });
        for (const each of offline) {
          const search = byName.get(dirNameOf({ topic, partition: each.partition }));
          if (search) search.offline ??= { ...each, cause: `Broker ${brokerId}: ${each.cause}` };
        }
      }
    }
  }
}

function unseen({ partition, placement }: Search, { absent }: Brokers): OfflinePartition {
  const causes = placement.replicas.map((id) => `Broker ${id} ${absent.get(id) ?? 'does not show it'}.`);
  return { partition, directory: undefined, cause: causes.join(' ') };
}

/** While a coordinator moves, two brokers may tell of one group. */
function firstOf<Item>(lists: readonly (readonly Item[])[], keyOf: (item: Item) => string): Item[] {
  const teller = new Map<string, number>();
  return lists.flatMap((items, index) =>
    items.filter((item) => {
      if (!teller.has(keyOf(item))) teller.set(keyOf(item), index);
      return teller.get(keyOf(item)) === index;
    }),
  );
}

/**
 * Make one for each report, since it reads each thing once. Its directories, their usage, `remoteFiles` and `runner`
 * are this broker's alone: what needs those of another is a question to it.
 */
export function clusterSource(broker: BrokerContext, caller: Caller = {}): NodeSource {
  const { rights, onlyPartition } = caller;
  if (!broker.controller.cluster) return visibleTo(rights, brokerSource(broker, caller));
  const brokers = brokersOf(broker, caller);
  const { caveats } = brokers;
  const own = brokerSource(broker, { ...caller, isPartOfWhole: true, caveats });
  // No replica has this number, so this tells only what the metadata has.
  const outlines = visibleTo(rights, brokerSource(broker, { onlyPartition: -1 }));
  const topics = new Map<string, Promise<TopicView | undefined>>();
  const written = new Map<string, number>();

  const readTogether = async (names: readonly string[]): Promise<(TopicView | undefined)[]> => {
    const known = await Promise.all(names.map(outlines.readTopic));
    const searches = known.map((topic) =>
      (topic?.placements ?? [])
        .filter(({ partition }) => partition === (onlyPartition ?? partition))
        .map((placement) => searchFor(topic?.name ?? '', placement)),
    );
    const bytesWritten = await findReplicas(brokers, names, searches.flat());
    const standIns = searches.flat().filter(({ view }) => view?.isFollower);
    if (standIns.length > 0)
      caveats.add(`A follower, which may be behind, stands in for the leader of ${listed(standIns.map(dirNameOf))}.`);
    return known.map((topic, index) => {
      if (!topic) return undefined;
      written.set(topic.name, bytesWritten[index] ?? 0);
      const found = searches[index] ?? [];
      const partitions = found.flatMap(({ view }) => view ?? []);
      const offline = found.flatMap((each) => (each.view ? [] : (each.offline ?? unseen(each, brokers))));
      return { ...topic, config: partitions[0]?.config ?? topic.config, partitions, offline };
    });
  };
  const readAhead = (wanted: readonly string[]): void => {
    const names = wanted.filter((name) => !topics.has(name));
    let turn: Promise<unknown> = Promise.resolve();
    for (let from = 0; from < names.length; from += TOPICS_PER_QUESTION) {
      const some = names.slice(from, from + TOPICS_PER_QUESTION);
      const reading = turn.then(() => readTogether(some));
      turn = reading;
      for (const [index, name] of some.entries()) {
        const topic = reading.then((all) => all[index]);
        topic.catch(() => {});
        topics.set(name, topic);
      }
    }
  };
  const gather = async <Args, Answer>(asked: Question<Args, Answer>, args: Args): Promise<Answer[]> =>
    (await brokers.askAll(asked, args)).map(({ answer }) => answer);
  const readGroups = lazy(async () => {
    const answers = await gather(GROUPS, undefined);
    const all = answers.map(({ commits }) => commits);
    return {
      commits: firstOf(all, ({ group }) => group),
      states: new Map(answers.flatMap(({ states }) => [...states])),
    };
  });
  const askAbout = <Args, Answer>(
    { brokerId = own.nodeId, topic, partition }: PartitionView,
    asked: Question<[PartitionName, Args], Answer>,
    args: Args,
  ): Promise<Answer> => brokers.askOne(brokerId, asked, [{ topic, partition }, args], { onlyPartition: partition });
  const orElse =
    <T>(unknown: T) =>
    (error: unknown): T => {
      if (error instanceof KlammError) return unknown;
      throw error;
    };

  return visibleTo(rights, {
    ...withCommits(own, async () => (await readGroups()).commits),
    brokers,
    readAhead,
    async readTopic(name) {
      readAhead([name]);
      return topics.get(name);
    },
    readGroupStates: async () => (await readGroups()).states,
    readTransactions: async () => firstOf(await gather(TRANSACTIONS, undefined), ([id]) => id),
    async readErasures() {
      const all = (await brokers.askAll(ERASURES, undefined)).flatMap(({ brokerId, answer }) =>
        answer.map((erasure) => ({ ...erasure, brokerId })),
      );
      return [...groupBy(all, ({ id }) => id)].map(([id, parts]) => ({
        id,
        orderedAtMs: parts[0]?.orderedAtMs ?? 0,
        topics: [...new Set(parts.flatMap((part) => part.topics))],
        obstacles: parts.flatMap(({ brokerId, obstacles }) =>
          obstacles.map((each) => ({ ...each, message: `Broker ${brokerId}: ${each.message}` })),
        ),
      }));
    },
    async readSideCopies(topic) {
      const lists = (await brokers.askAll(SIDE_COPIES, topic)).map(({ brokerId, answer }) =>
        // The brokers share the remote store, so each may tell of the same copy there.
        answer.map((copy) => (['remote-copy', 'old-versions'].includes(copy.kind) ? copy : { ...copy, brokerId })),
      );
      return firstOf(lists, ({ brokerId, location, reason }) => `${brokerId} ${reason} ${location}`);
    },
    bytesWrittenTo: (topic) => written.get(topic) ?? null,
    countRecords: async (view, segments, waitMs, readsTimes) =>
      segments.length === 0
        ? []
        : askAbout(view, COUNT, [segments, waitMs, readsTimes]).catch(orElse(segments.map(() => undefined))),
    timestampAt: (view, offset) => askAbout(view, TIMESTAMP, offset).catch(orElse(-1)),
    offsetAt: (view, timeMs) => askAbout(view, OFFSET, timeMs),
    fetch: (view, offset, maxBytes) => askAbout(view, FETCH, [offset, maxBytes]),
  });
}
