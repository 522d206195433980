// The page of brokers, with the cluster's backups and mirrors, and the hour of history behind the charts.

import { addressText } from '../../config/hosts.ts';
import { knownPlaces } from '../../metadata/backup-places.ts';
import type { MetadataImage } from '../../metadata/image.ts';
import { mirrorsIn, type StoredMirror, topicsOfMirror } from '../../metadata/mirrors.ts';
import { groupBy, sumOf } from '../../platform/lists.ts';
import type { BrokerContext } from '../../server/context.ts';
import { HISTORY_STEP_MS, type HistorySample } from '../../server/history.ts';
import { type BudgetUse, readBudgets } from '../budget.ts';
import type { Brokers, Question } from '../source/source.ts';
import { type DirectoryView, isUnderReplicated } from '../source/view.ts';
import { formatMoment } from '../words.ts';
import { brokerConfigsPage, type ConfigsPage } from './configs.ts';

const MAX_MIRRORED_TOPICS = 50;
/** Brokers that started within this time of each other count as having the same history. */
const SAME_START_MS = 60_000;

interface MirroredPartition {
  readonly mirror: string;
  readonly topic: string;
  /** This is null until the source has told its end. */
  readonly lagRecords: number | null;
  readonly isFollowing: boolean;
  readonly isHalted: boolean;
  readonly fault: string | null;
}

interface BrokerState {
  readonly startedAtMs: number;
  readonly now: HistorySample;
  readonly directories: readonly (DirectoryView & { readonly budget: BudgetUse | null })[];
}

interface OwnState extends BrokerState {
  readonly schedule: {
    readonly url: string;
    readonly intervalMs: number;
    readonly failureCount: number;
    readonly sinceMs: number;
  } | null;
  readonly mirrored: readonly MirroredPartition[];
}

/** It looks at no segment, and asks no mirror's source. */
const STATE: Question<undefined, OwnState> = {
  name: 'console-state',
  async answer({ source, broker: { history, backups, mirrors } }) {
    const budgets = await readBudgets(source);
    const budgetOf = (path: string): BudgetUse | null => budgets.find((use) => use.path === path) ?? null;
    const mirrored = (mirrors.loaded?.all ?? []).flatMap(({ name: mirror, fetcher }) =>
      fetcher.followers.map((follower): MirroredPartition => {
        const { topic, endOffset, sourceEndOffset, isFollowing, isHalted, fault } = follower.status();
        const lagRecords = Math.min(endOffset, sourceEndOffset) < 0 ? null : Math.max(0, sourceEndOffset - endOffset);
        return { mirror, topic, lagRecords, isFollowing, isHalted, fault };
      }),
    );
    const { url = '', intervalMs = Infinity, failureCount = 0, sinceMs = 0 } = backups ?? {};
    return {
      startedAtMs: history.startedAtMs,
      now: history.now(),
      directories: source.readDirectories().map((each) => ({ ...each, budget: budgetOf(each.path) })),
      schedule: intervalMs < Infinity ? { url, intervalMs, failureCount, sinceMs } : null,
      mirrored,
    };
  },
};

interface OwnHistory extends Pick<BrokerState, 'startedAtMs' | 'now'> {
  readonly samples: readonly HistorySample[];
}

const HISTORY: Question<undefined, OwnHistory> = {
  name: 'console-history',
  answer: ({ broker: { history } }) => ({
    startedAtMs: history.startedAtMs,
    samples: history.samples,
    now: history.now(),
  }),
};

/** The broker that asks has checked the caller's right to see them. */
export const BROKER_CONFIGS: Question<undefined, ConfigsPage> = {
  name: 'console-configs',
  answer: ({ source }) => brokerConfigsPage(source),
};

export const BROKER_QUESTIONS = [STATE, HISTORY, BROKER_CONFIGS];

export interface BrokerLine {
  readonly id: number;
  readonly listeners: readonly string[];
  readonly rack: string | null;
  readonly isController: boolean;
  readonly isStopping: boolean;
  readonly leaderCount: number;
  readonly replicaCount: number;
  /** This many of its replicas are missing from their ISRs. */
  readonly outOfSyncCount: number;
  /** If the broker has not answered, this ends a sentence that begins with it, and there is no state. */
  readonly absence: string | null;
  readonly state: BrokerState | null;
}

export interface BackupLine {
  readonly url: string;
  /** This is the time of the latest finished backup's cut. */
  readonly takenAtMs: number | null;
  /** These are set if a broker that has answered takes the backups. The next is due an interval after `sinceMs`. */
  readonly schedule: Omit<NonNullable<OwnState['schedule']>, 'url'> | null;
}

export interface MirroredTopic {
  readonly topic: string;
  readonly partitionCount: number;
  readonly followingCount: number;
  readonly haltedCount: number;
  /** The lag leaves out `unknownCount` partitions, whose leader or whose source has not told. */
  readonly lagRecords: number;
  readonly unknownCount: number;
  readonly fault: string | null;
}

export interface MirrorLine {
  readonly name: string;
  readonly source: string;
  readonly topicCount: number;
  /** The topics that do not follow come first, and then those that are furthest behind. */
  readonly topics: readonly MirroredTopic[];
}

export interface BrokersPage {
  readonly nowMs: number;
  readonly brokers: readonly BrokerLine[];
  readonly backups: readonly BackupLine[];
  readonly mirrors: readonly MirrorLine[];
  readonly caveats: readonly string[];
}

/** `visible` has the topics that the caller may see. */
export async function brokersPage(
  broker: BrokerContext,
  brokers: Brokers,
  visible: readonly string[],
): Promise<BrokersPage> {
  const { image, cluster } = broker.controller;
  const states = new Map((await brokers.askAll(STATE, undefined)).map(({ brokerId, answer }) => [brokerId, answer]));
  const partitions = [...image.topics.values()].flatMap((topic) => topic.partitions);
  const ownListeners = broker.config.listeners.map(({ name, host, port, advertisedHost, advertisedPort }) => {
    return { name, host: advertisedHost || host || broker.machine.network.hostname, port: advertisedPort || port };
  });
  const lines = brokers.ids.map((id): BrokerLine => {
    const [registered, state] = [cluster && image.brokers.get(id), states.get(id)];
    const held = partitions.filter(({ replicas }) => replicas.includes(id));
    return {
      id,
      listeners: (registered?.endpoints ?? ownListeners).map((each) => `${each.name}://${addressText(each)}`),
      rack: registered?.rack ?? null,
      isController: cluster?.controllerId === id,
      isStopping: !!registered?.inControlledShutdown && !registered.fenced,
      leaderCount: held.filter(({ leader }) => leader === id).length,
      replicaCount: held.length,
      outOfSyncCount: held.filter((each) => isUnderReplicated(each) && !each.isr.includes(id)).length,
      absence: state ? null : (brokers.absent.get(id) ?? null),
      state: state ? { startedAtMs: state.startedAtMs, now: state.now, directories: state.directories } : null,
    };
  });
  return {
    nowMs: broker.machine.clock.wallMs(),
    brokers: lines,
    backups: backupLines(broker, [...states.values()]),
    mirrors: mirrorLines(image, [...states.values()], new Set(visible)),
    caveats: [...brokers.caveats],
  };
}

function backupLines({ controller, clusterId }: BrokerContext, states: readonly OwnState[]): BackupLine[] {
  const places = knownPlaces(controller.image).filter((place) => place.clusterId === clusterId);
  const schedules = states.flatMap(({ schedule }) => schedule ?? []);
  return [...new Set([...places, ...schedules].map(({ url }) => url))].sort().map((url) => {
    const own = schedules.filter((each) => each.url === url);
    // Two stores can have one URL, and then the older backup is the one to worry about.
    const cuts = places.flatMap((each) => (each.url === url && each.cutMs >= 0 ? each.cutMs : []));
    return {
      url,
      takenAtMs: cuts.length > 0 ? Math.min(...cuts) : null,
      schedule:
        own.length === 0
          ? null
          : {
              intervalMs: Math.min(...own.map(({ intervalMs }) => intervalMs)),
              failureCount: sumOf(own, ({ failureCount }) => failureCount),
              sinceMs: Math.min(...own.map(({ sinceMs }) => sinceMs)),
            },
    };
  });
}

function mirrorLines(image: MetadataImage, states: readonly OwnState[], visible: ReadonlySet<string>): MirrorLine[] {
  const told = groupBy(
    states.flatMap(({ mirrored }) => mirrored),
    ({ topic }) => topic,
  );
  return [...mirrorsIn(image)].sort().map(([name, text]) => {
    const topics = topicsOfMirror(image, name)
      .filter((topic) => visible.has(topic.name))
      .map(({ name: topic, partitions: { length: partitionCount } }): MirroredTopic => {
        const own = (told.get(topic) ?? []).filter(({ mirror }) => mirror === name);
        const silence = own.length < partitionCount ? 'A partition has no leader here that answers.' : null;
        return {
          topic,
          partitionCount,
          followingCount: own.filter(({ isFollowing }) => isFollowing).length,
          haltedCount: own.filter(({ isHalted }) => isHalted).length,
          lagRecords: sumOf(own, ({ lagRecords }) => lagRecords ?? 0),
          unknownCount: Math.max(0, partitionCount - own.filter(({ lagRecords }) => lagRecords !== null).length),
          fault: own.find(({ fault }) => fault !== null)?.fault ?? silence,
        };
      });
    const troubleOf = (each: MirroredTopic): number => Number(each.followingCount < each.partitionCount);
    topics.sort((a, b) => troubleOf(b) - troubleOf(a) || b.lagRecords - a.lagRecords || (a.topic < b.topic ? -1 : 1));
    // The stored properties hold the source's password.
    const { source }: StoredMirror = JSON.parse(text);
    return { name, source, topicCount: topics.length, topics: topics.slice(0, MAX_MIRRORED_TOPICS) };
  });
}

export interface HistoryPage {
  /** The last sample is of this moment. */
  readonly samples: readonly HistorySample[];
  readonly caveats: readonly string[];
}

/** Gives one broker's history, or else the sum of all that answer. */
export async function historyPage(
  { machine }: BrokerContext,
  brokers: Brokers,
  onlyId: number | undefined,
): Promise<HistoryPage> {
  if (onlyId !== undefined) {
    const { samples, now } = await brokers.askOne(onlyId, HISTORY, undefined);
    return { samples: [...samples.filter(([atMs]) => atMs < now[0]), now], caveats: [] };
  }
  const answers = await brokers.askAll(HISTORY, undefined);
  const histories = answers.map(({ answer }) => answer);
  const endMs = machine.clock.wallMs();
  const sumAt = (atMs: number, parts: readonly HistorySample[]): HistorySample => {
    const total = (field: 1 | 2 | 3 | 4): number => sumOf(parts, (part) => part[field]);
    return [atMs, total(1), total(2), total(3), total(4)];
  };
  const times = [...new Set(histories.flatMap(({ samples }) => samples.map(([atMs]) => atMs)))].sort((a, b) => a - b);
  const places = histories.map(() => 0);
  const samples = times
    .filter((atMs) => atMs < endMs)
    .map((atMs) => {
      // A broker that has missed a step has the rate for it in its next sample.
      const parts = histories.flatMap(({ startedAtMs, samples: own, now }, index) => {
        let place = places[index] ?? 0;
        while ((own[place]?.[0] ?? Infinity) < atMs) place++;
        places[index] = place;
        return atMs + HISTORY_STEP_MS < startedAtMs ? [] : [own[place] ?? now];
      });
      return sumAt(atMs, parts);
    });
  const late = answers.filter(({ answer }) => answer.startedAtMs > (times[0] ?? endMs) + SAME_START_MS);
  return {
    samples: [
      ...samples,
      sumAt(
        endMs,
        histories.map(({ now }) => now),
      ),
    ],
    caveats: [
      ...[...brokers.absent].map(([id, cause]) => `Broker ${id} ${cause}, so the charts lack it.`),
      ...late.map(
        ({ brokerId, answer }) =>
          `Broker ${brokerId} started at ${formatMoment(answer.startedAtMs, endMs)}, and the charts lack it before then.`,
      ),
    ],
  };
}
