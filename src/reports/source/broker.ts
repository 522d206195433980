import { resolveLogConfig } from '../../config/log-config.ts';
import type { ShareGroup } from '../../coordinator/group/share/group.ts';
import { allSharePositions } from '../../coordinator/group/share/positions.ts';
import { isUnfinished } from '../../coordinator/transaction/transaction.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { ResourceType } from '../../metadata/records.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { lazy } from '../../platform/lazy.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import type { Partition } from '../../replication/partition.ts';
import type { BrokerContext } from '../../server/context.ts';
import { fetchOwn } from '../../server/fetch/own-fetch.ts';
import type { Log } from '../../storage/log/log.ts';
import { searchByTime } from '../../storage/log/search.ts';
import type { Segment } from '../../storage/log/segment.ts';
import type { StoredLog } from '../../storage/manager/stored-log.ts';
import { acrossTiers, type SegmentSummary } from '../../storage/policy/summary.ts';
import { indexesBytesOf } from '../../storage/remote/catalog.ts';
import { describeCorruptRanges } from '../../storage/scan/bounds.ts';
import { budgetOf } from '../configs.ts';
import { type CountOrder, countJob } from './segment-walk.ts';
import {
  commitsOf,
  findLeftovers,
  measureDirectory,
  openTransactionsOf,
  readTimestampAt,
  viewDirectory,
} from './shared.ts';
import { oldVersionCopies, remoteCopiesOn, reportSideCopy, type SideCopyReport } from './side-copies.ts';
import type { NodeSource } from './source.ts';
import type { ClusterView, Commit, OfflinePartition, PartitionView, RecordCount, TopicView } from './view.ts';

const SHARE_STATE_WAIT_MS = 1000;
interface Counted extends RecordCount {
  readonly sizeBytes: number;
  readonly startOffset: number;
}

const hasTimes = (count: Counted | undefined): boolean => count?.oldestTimestamp !== undefined;

interface Task {
  readonly segment: Segment;
  readonly order: CountOrder;
  /** The task goes on from this count of the same segment. */
  readonly earlier: Counted | undefined;
}

/**
 * Counts a running broker's records on one worker. A count lives as long as its segment, and that of the active
 * segment is only extended, so each byte is read once. A segment is in the queue at most once.
 */
class RecordCounter {
  readonly #counted = new WeakMap<Segment, Counted>();
  readonly #queued = new WeakMap<Segment, Promise<void>>();
  readonly #turns = new Semaphore(1);

  async count(
    log: Log,
    logStartOffset: number,
    summaries: readonly SegmentSummary[],
    { waitMs, readsTimes }: { waitMs: number; readsTimes: boolean | undefined },
  ): Promise<(RecordCount | undefined)[]> {
    const wanted = summaries.map(({ baseOffset, sizeBytes }) => {
      const found = log.segments.all[log.segments.indexOf(baseOffset)];
      const order = { dir: log.dir, baseOffset, fromPosition: 0, toPosition: sizeBytes, readsTimes };
      const isSame = found?.baseOffset === baseOffset && (found.facts?.sizeBytes ?? -1) >= sizeBytes;
      return {
        segment: isSame ? found : undefined,
        order: { ...order, startOffset: Math.max(baseOffset, logStartOffset) },
      };
    });
    const tasks = wanted.flatMap(({ segment, order }): Task[] => {
      if (!segment || this.#queued.has(segment) || this.#find(segment, order)) return [];
      const earlier = this.#usable(segment, order);
      const rest = { fromPosition: earlier?.sizeBytes ?? 0, readsTimes: readsTimes || hasTimes(earlier) };
      return [{ segment, order: { ...order, ...rest }, earlier }];
    });
    if (tasks.length > 0) this.#begin(log, tasks);

    const runs = new Set(wanted.flatMap(({ segment }) => (segment && this.#queued.get(segment)) ?? []));
    if (runs.size > 0) await withTimeout(log.context.clock, waitMs, Promise.all(runs), () => undefined);
    return wanted.map(({ segment, order }) => segment && this.#find(segment, order));
  }

  #usable(segment: Segment, { startOffset, readsTimes }: CountOrder): Counted | undefined {
    const known = this.#counted.get(segment);
    return known?.startOffset === startOffset && (!readsTimes || hasTimes(known)) ? known : undefined;
  }

  #find(segment: Segment, order: CountOrder): RecordCount | undefined {
    if (order.toPosition === 0) return { records: 0, markers: 0, damage: undefined };
    const known = this.#usable(segment, order);
    return known && known.sizeBytes >= order.toPosition ? known : undefined;
  }

  #begin(log: Log, tasks: readonly Task[]): void {
    const pending = tasks.values();
    const onReport = ({ records, markers, deletedRecords = 0, damage, oldestTimestamp }: RecordCount): void => {
      const { segment, order, earlier } = pending.next().value as Task;
      // The job may have read the file that replaced this segment.
      if (segment.isRemoved) return;
      this.#counted.set(segment, {
        records: records + (earlier?.records ?? 0),
        markers: markers + (earlier?.markers ?? 0),
        deletedRecords: deletedRecords + (earlier?.deletedRecords ?? 0) || undefined,
        damage: earlier?.damage ?? damage,
        ...(oldestTimestamp !== undefined && {
          oldestTimestamp: Math.min(oldestTimestamp, earlier?.oldestTimestamp ?? Infinity),
        }),
        sizeBytes: order.toPosition,
        startOffset: order.startOffset,
      });
    };
    const orders = tasks.map(({ order }) => order);
    const run = this.#turns
      .run(() => log.context.workers.run(countJob, orders, { signal: log.closing, onReport }))
      .catch((error: unknown) => log.warn(`Its records could not be counted: ${messageOf(error)}`))
      .then(() => {
        for (const { segment } of tasks) this.#queued.delete(segment);
      });
    for (const { segment } of tasks) this.#queued.set(segment, run);
  }
}

/** Clients get their turn after about this many segments have been looked at. */
const SEGMENTS_PER_TURN = 1000;

const counters = new WeakMap<BrokerContext, RecordCounter>();

export interface SourceOptions {
  /** Topics show only this partition, so that a report on it costs the same in a topic of thousands. */
  readonly onlyPartition?: number | undefined;
  /** Topics show only the replicas of these partitions, for the same reason. */
  readonly amongPartitions?: readonly number[] | undefined;
  readonly segmentsPerTurn?: number | undefined;
}

interface PartOptions {
  /** The report covers the other brokers too, so it need not say that they are missing. */
  readonly isPartOfWhole?: boolean;
  readonly caveats?: Set<string>;
}

/** A running broker, as reports see it. Make one for each report: it lists the topics when it is made. */
export function brokerSource(broker: BrokerContext, options: SourceOptions & PartOptions = {}): NodeSource {
  const { onlyPartition, segmentsPerTurn = SEGMENTS_PER_TURN, caveats = new Set<string>() } = options;
  const { machine, replicas, tiers } = broker;
  const among = options.amongPartitions && new Set(options.amongPartitions);
  const counter = counters.get(broker) ?? new RecordCounter();
  counters.set(broker, counter);
  const logOf = ({ topic, partition }: PartitionView): Log | undefined =>
    replicas.byName.get(topic)?.partitions[partition]?.stored?.servedLog;
  const cluster = viewCluster(broker);
  const where = cluster && { brokerId: cluster.nodeId };
  if (cluster && cluster.brokerCount > 1 && !options.isPartOfWhole) caveats.add(clusterCaveat(cluster));

  let segmentsThisTurn = 0;
  const pause = async (segmentCount: number): Promise<void> => {
    segmentsThisTurn += segmentCount;
    if (segmentsThisTurn < segmentsPerTurn) return;
    segmentsThisTurn = 0;
    await machine.clock.nextTurn();
  };
  const budgetBytes = budgetOf(broker.layers);
  const refreshGroups = lazy(() => broker.groups.holds.refresh());
  const readShareGroup = (group: ShareGroup): Promise<Commit[]> =>
    allSharePositions(group, SHARE_STATE_WAIT_MS).catch((error: unknown) => {
      caveats.add(`Some share groups are left out. ${messageOf(error)}`);
      return [];
    });
  const readCommits = async (): Promise<Commit[]> => {
    const groups = await broker.groups.list();
    if (cluster && !broker.groups.runtime.isComplete)
      caveats.add('Some groups are left out, since their coordinator is loading or has failed.');
    const shares = groups.flatMap(({ membership }) => (membership.type === 'share' ? readShareGroup(membership) : []));
    return [...groups.flatMap(({ id, offsets }) => commitsOf(id, offsets)), ...(await Promise.all(shares)).flat()];
  };
  const readTopic = async (name: string): Promise<TopicView | undefined> => {
    const hosted = replicas.byName.get(name);
    if (!hosted) return undefined;
    const [partitions, offline]: [PartitionView[], OfflinePartition[]] = [[], []];
    for (const [partition, { stored, image, isLeader }] of hosted.partitions.entries()) {
      if (partition !== (onlyPartition ?? partition) || !image.replicas.includes(broker.config.nodeId)) continue;
      if (among && !among.has(partition)) continue;
      try {
        if (!stored) throw new Error("Its log could not be created. The broker's log says why.");
        if (stored.log?.config.retentionGroups) await refreshGroups();
        const view = await whenReady(() => viewPartition(stored));
        const tier = stored.log && tiers?.roundsOf(stored.log);
        partitions.push({
          ...view,
          ...where,
          checks: { ...broker.storage.checks, tier },
          budgetBytes,
          isFollower: !isLeader,
        });
        await pause(view.log.segments.length);
      } catch (error) {
        offline.push({
          partition,
          directory: stored?.directory.path,
          cause: messageOf(error),
          unknownEnd: stored?.vanished,
        });
      }
    }
    const settings = broker.controller.image.configs(ResourceType.topic, name);
    const config = partitions[0]?.config ?? resolveLogConfig(settings, layersOfTopic(name, broker.layers));
    // A report on a few partitions must not copy all the others.
    const few = (onlyPartition === undefined ? [...(among ?? [])] : [onlyPartition]).filter(
      (each) => hosted.partitions[each],
    );
    const numbers = few.length > 0 ? few : hosted.partitions.keys();
    const placements =
      cluster &&
      Array.from(numbers, (partition) => ({ ...(hosted.partitions[partition] as Partition).image, partition }));
    return { name, settings, config, partitions, offline, placements };
  };

  return {
    origin: 'broker',
    nodeId: broker.config.nodeId,
    layers: broker.layers,
    image: broker.controller.image,
    cluster,
    topicNames: [...replicas.byName.keys()].sort(),
    caveats,
    runner: machine.workers,
    nowMs: () => machine.clock.wallMs(),
    pause,
    readTopic,
    readCommits,
    async readCommitsIn({ name, partitions }) {
      const topicId = replicas.byName.get(name)?.id;
      if (!cluster || !topicId) return (await readCommits()).filter(({ topic }) => topic === name);
      const numbers = partitions.map(({ partition }) => partition);
      const { commits, unknownCause } = await broker.groups.holds.readCommits(name, topicId, numbers);
      if (unknownCause) caveats.add(`Some groups may be missing, since ${unknownCause.replace(/\.$/, '')}.`);
      return commits.map((commit) => ({ ...commit, topic: name }));
    },
    readGroupStates: async () =>
      new Map((await broker.groups.list()).map(({ id, membership }) => [id, membership.state])),
    async readTransactions() {
      try {
        return (await broker.transactions.list()).filter(([, transaction]) => isUnfinished(transaction));
      } catch (error) {
        caveats.add(`The transaction coordinator did not respond. ${messageOf(error)}`);
        return [];
      }
    },
    readDirectories: () =>
      broker.storage.directories.map(({ path, health }) => ({
        ...where,
        ...viewDirectory(machine.disk, path, health),
      })),
    async readUsage(path) {
      const { directories } = broker.storage;
      const budget = directories.find((each) => each.path === path)?.health.budget;
      if (!budget?.isCounted)
        return measureDirectory(
          machine,
          path,
          directories.map((each) => each.path),
        );
      const { usage, shortage = null, isNearlyFull } = budget;
      return {
        usedBytes: usage.usedBytes - usage.leavingBytes,
        shortage: isNearlyFull ? shortage : null,
        bytesAt: (each) => usage.bytesAt(each),
      };
    },
    readErasures: async () =>
      [...broker.eraser.orders.byId.values()].flatMap((order) => {
        const { isWorking, obstacles } = broker.eraser.statusOf(order);
        const ordered = [...order.ends.keys()].flatMap((id) => replicas.byId.get(id) ?? []);
        const unfinished = ordered.filter(
          ({ name, partitions }) =>
            obstacles.some(({ topic }) => topic === name) ||
            partitions.some(({ stored }) => stored?.log?.erasures.some(({ id }) => id === order.id)),
        );
        const topics = unfinished.map(({ name }) => name);
        return isWorking || obstacles.length > 0
          ? { id: order.id, orderedAtMs: order.orderedAtMs, topics, obstacles }
          : [];
      }),
    readLeftovers: (path) => findLeftovers(machine.disk, path, pause),
    async readSideCopies(topic) {
      const parts: SideCopyReport[][] = await Promise.all([
        broker.sideCopies.list(topic).then((copies) => copies.map(reportSideCopy)),
        oldVersionCopies(broker, topic),
        remoteCopiesOn(tiers, topic),
      ]);
      return parts.flat();
    },
    bytesWrittenTo: (topic) => replicas.byName.get(topic)?.traffic.bytesIn ?? null,
    async countRecords(partition, segments, waitMs, readsTimes) {
      const log = logOf(partition);
      return log
        ? counter.count(log, partition.log.logStartOffset, segments, { waitMs, readsTimes })
        : segments.map(() => undefined);
    },
    async timestampAt(partition, offset) {
      const timestamp = await readTimestampAt(machine.workers, partition, offset);
      if (timestamp === undefined || timestamp < 0) return timestamp;
      return Math.max(0, timestamp - (logOf(partition)?.ageing?.agedByMs(offset) ?? 0));
    },
    async fetch({ topic, partition, log }, offset, maxBytes) {
      const hosted = replicas.byName.get(topic)?.partitions[partition];
      if (hosted && !hosted.isLeader) {
        const { leader } = hosted.image;
        const advice = leader < 0 ? 'it has none' : `that is broker ${leader}. Open its console`;
        throw new KlammError('KLAMM_READ_FAILED', `Records are read from the leader of ${hosted.name}, and ${advice}.`);
      }
      // Only read_committed lists the aborted transactions, and only read_uncommitted reads past an open transaction.
      const isolation = offset < log.lastStableOffset ? 'read_committed' : 'read_uncommitted';
      return fetchOwn(broker, { topic, partition, offset, isolation, maxBytes });
    },
    firstFetchableOffset: ({ log }) => acrossTiers(log).logStartOffset,
    async offsetAt(view, timeMs) {
      const log = logOf(view);
      if (!log) return undefined;
      const locally = () => searchByTime(log, timeMs);
      const remote = tiers?.of(log);
      return (await (remote && tiers ? tiers.search(remote, timeMs, locally, 0) : locally()))?.offset;
    },
    remoteFiles(view, baseOffset) {
      const log = logOf(view);
      const remote = log && tiers?.of(log);
      const manifest = remote?.segments.find((each) => each.baseOffset === baseOffset);
      if (!remote || !manifest) return [];
      const stem = remote.prefix + manifest.name;
      return [
        { path: `${stem}.log`, sizeBytes: manifest.sizeBytes, tier: 'remote' },
        { path: `${stem}.indexes`, sizeBytes: indexesBytesOf(manifest), tier: 'remote' },
      ];
    },
  };
}

function viewCluster({ controller: { cluster, image }, config }: BrokerContext): ClusterView | undefined {
  if (!cluster) return undefined;
  const downBrokerIds = [...image.brokers.values()].flatMap(({ id, fenced }) => (fenced ? [id] : []));
  return { nodeId: config.nodeId, brokerCount: image.brokers.size, downBrokerIds, isInTouch: cluster.isInTouch };
}

const clusterCaveat = ({ nodeId, brokerCount }: ClusterView): string =>
  `This is broker ${nodeId} of ${brokerCount}. Segments, sizes and disks are those of its own replicas, and groups and transactions those that it coordinates.`;

/** This throws NotReady if a segment must first be inspected. */
export function viewPartition(stored: StoredLog): PartitionView {
  const log = stored.expectLog();
  const { clock } = log.context;
  const summary = log.summarise();
  const failure = stored.cleaningFailure;
  return {
    topic: stored.topic,
    partition: stored.partition,
    directory: stored.directory.path,
    config: log.config,
    log: summary,
    cleaner: stored.cleanerState,
    tombstoneLimitOffset: stored.tombstoneLimitOffset,
    unknownEnd: log.unknownEnd,
    ...(stored.heldOffset < Infinity && { heldOffset: stored.heldOffset }),
    cleaningFailure: failure && {
      ...failure,
      retryAtMs: Math.round(clock.wallMs() + failure.retryAtMs - clock.monotonicMs()),
    },
    openTransactions: openTransactionsOf(log.producers.all()),
    damage: log.segments.all.flatMap(({ data, corruptRanges }) =>
      corruptRanges.length > 0 ? describeCorruptRanges(data.path, corruptRanges) : [],
    ),
  };
}
