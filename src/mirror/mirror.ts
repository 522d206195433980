import { accepted, type Cluster, type TopicMetadata } from '../client/cluster.ts';
import { listOffsets, nameOf, Position } from '../client/leaders.ts';
import { haltMarkOf } from '../config/mirror-marks.ts';
import { mirrorOf, mirrorRecord, openingRecords, producerIdRecords, topicsOfMirror } from '../metadata/mirrors.ts';
import { ResourceType } from '../metadata/records.ts';
import { KlammError, messageOf } from '../platform/errors.ts';
import { maxOf } from '../platform/lists.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { withTimeout } from '../platform/time/clock.ts';
import { ScheduledTask } from '../platform/time/scheduler.ts';
import { ListTransactions } from '../protocol/messages/list-transactions.ts';
import { DescribeMirroredLogs } from '../protocol/mirror-messages.ts';
import { followAcls } from './acls.ts';
import { MirrorFetcher } from './fetcher.ts';
import { OffsetFollower, type OffsetOutcome } from './offsets.ts';
import type { MirrorParts, MirrorStatus, PartitionStatus } from './parts.ts';
import { Source } from './source.ts';
import { followTopics, type TopicOutcome } from './topics.ts';

/** A large source is asked less often, so that following it takes at most a tenth of the time. */
const MIN_SYNC_INTERVAL_MS = 1000;
const MAX_SYNC_INTERVAL_MS = 30_000;
const PEER_TIMEOUT_MS = 3000;
/** A source that cannot list its transactions gets this long to write the markers of those that it has committed. */
const QUIET_MS = 250;
const MAX_NOTES = 1000;
const RECORDS_PER_CHANGE = 5000;
const OFFSETS_TOPIC = '__consumer_offsets';

/** One mirror on one broker. Each broker fetches the partitions that it leads, and the controller does the rest. */
export class Mirror {
  readonly name: string;
  readonly text: string;
  readonly fetcher: MirrorFetcher;
  readonly #parts: MirrorParts;
  readonly #source: Source;
  readonly #offsets: OffsetFollower;
  readonly #task: ScheduledTask;
  /** An earlier round must not commit offsets over those of the stop. */
  readonly #turn = new Semaphore(1);
  #intervalMs = MIN_SYNC_INTERVAL_MS;
  #topics: TopicOutcome = { missing: [], notes: [] };
  #groups: OffsetOutcome = { groups: [], failures: [], notes: [] };
  #fault: string | undefined;
  #logged = new Set<string>();
  #isClosed = false;

  constructor(name: string, text: string, parts: MirrorParts) {
    this.name = name;
    this.text = text;
    this.#parts = parts;
    this.#source = new Source(name, JSON.parse(text), parts.machine);
    this.#offsets = new OffsetFollower(name, parts);
    this.fetcher = new MirrorFetcher(name, this.#source, parts);
    this.#task = new ScheduledTask(parts.machine, { firstDelayMs: 0, intervalMs: () => this.#intervalMs }, () =>
      isController(parts) ? this.sync() : undefined,
    );
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.fetcher.close();
    this.#source.close();
    await this.#task.stop();
  }

  /** Follows the source's ACLs, topics and offsets once. What goes wrong is in the status. */
  sync(): Promise<void> {
    const { clock, logger } = this.#parts.machine;
    return this.#turn.run(async () => {
      const startMs = clock.monotonicMs();
      try {
        const { cluster } = await this.#followMetadata();
        this.#groups = await this.#offsets.follow(cluster, await this.#partitions());
        this.#fault = undefined;
        this.#intervalMs = Math.min(
          Math.max(10 * (clock.monotonicMs() - startMs), MIN_SYNC_INTERVAL_MS),
          MAX_SYNC_INTERVAL_MS,
        );
      } catch (error) {
        this.#fault = `Topics, configs, ACLs and offsets do not follow the source now. ${messageOf(error)}`;
      }
      const notes = this.#isClosed ? [] : this.#notes;
      for (const note of notes) if (!this.#logged.has(note)) logger.warn(`The mirror ${this.name}: ${note}`);
      this.#logged = new Set(notes);
    });
  }

  get #notes(): string[] {
    const [topics, groups] = [this.#topics, this.#groups];
    const all = [this.#fault ?? [], topics.missing, groups.failures, topics.notes, groups.notes].flat();
    return all.slice(0, MAX_NOTES);
  }

  /** The ACLs come first, so that no copy is ever without its denials. */
  async #followMetadata(): Promise<{ cluster: Cluster; all: TopicMetadata[] }> {
    const all = await this.#source.describe();
    const [cluster, included] = [await this.#source.open(), new Set(this.#source.included(all))];
    // A copy that no longer matches still gets records, so it needs its new partitions and configs too.
    const { image } = this.#parts.controller;
    const unmatched = all.filter((topic) => !included.has(topic) && mirrorOf(image, topic.name) === this.name);
    const topics = [...included, ...unmatched];
    const notes = await followAcls(
      this.name,
      cluster,
      topics.map(({ name }) => name),
      this.#parts,
    );
    const outcome = await followTopics(this.name, cluster, topics, included, this.#parts);
    for (const { name } of unmatched)
      notes.push(`${name} no longer matches --include, and follows until it is deleted here.`);
    const unused = this.#source.unusedProperties;
    if (unused.length > 0) notes.push(`It has no use for ${unused.join(', ')} of --source-config.`);
    this.#topics = { ...outcome, notes: [...notes, ...outcome.notes] };
    return { cluster, all };
  }

  /** Asks the leader of each partition here. */
  async #partitions(): Promise<PartitionStatus[]> {
    const { controller, replicas, machine } = this.#parts;
    const { image } = controller;
    const topics = topicsOfMirror(image, this.name);
    const ask = async (leader: number): Promise<PartitionStatus[]> => {
      if (leader === replicas.nodeId) return this.fetcher.followers.map((follower) => follower.status());
      const call = replicas.replication?.peers.call(leader, DescribeMirroredLogs, 0, { name: this.name });
      const response =
        call && (await withTimeout(machine.clock, PEER_TIMEOUT_MS, call, () => undefined).catch(() => {}));
      return response?.partitions ?? [];
    };
    const leaders = new Set(topics.flatMap(({ partitions }) => partitions.map(({ leader }) => leader)));
    const told = await Promise.all([...leaders].filter((leader) => leader >= 0).map(ask));
    const byName = new Map(told.flat().map((status) => [nameOf(status), status]));
    return topics.flatMap(({ name: topic, partitions }) =>
      partitions.map((_, partition): PartitionStatus => {
        const halt = image.configs(ResourceType.topic, topic).get(haltMarkOf(partition));
        const unknown = {
          endOffset: -1,
          sourceEndOffset: -1,
          trimmedOffsets: 0,
          openTransactions: 0,
          maxProducerId: -1,
        };
        const fault = halt ?? 'It has no leader here that responds.';
        const silent = { topic, partition, ...unknown, isFollowing: false, isHalted: halt !== undefined, fault };
        return byName.get(nameOf(silent)) ?? silent;
      }),
    );
  }

  /** As `#partitions`, with the ends that the source has right now, or -1 where it does not tell. */
  async #withSourceEnds(cluster: Cluster): Promise<PartitionStatus[]> {
    const partitions = await this.#partitions();
    const ends = await listOffsets(cluster, partitions, Position.latest);
    return partitions.map((status) => {
      const end = ends.get(status);
      if (end && !(end instanceof KlammError)) return { ...status, sourceEndOffset: end.offset };
      return { ...status, sourceEndOffset: -1, fault: status.fault ?? end?.message ?? null };
    });
  }

  #statusOf(partitions: PartitionStatus[]): MirrorStatus {
    const { source, include } = this.#source.stored;
    const notes = [...this.#notes, ...partitions.flatMap(whatIsTrimmed)].slice(0, MAX_NOTES);
    return { name: this.name, source, include, partitions, groups: this.#groups.groups, notes };
  }

  async describe(): Promise<MirrorStatus> {
    const fresh = this.#fault ? undefined : this.#source.open().then((cluster) => this.#withSourceEnds(cluster));
    const { clock } = this.#parts.machine;
    const partitions = fresh && (await withTimeout(clock, PEER_TIMEOUT_MS, fresh, () => undefined).catch(() => {}));
    return this.#statusOf(partitions ?? (await this.#partitions()));
  }

  /** Opens the topics for writing if the copy has all that the source has, or if `isForced`. */
  stop(isForced: boolean): Promise<{ isStopped: boolean; behind: string[]; status: MirrorStatus }> {
    return this.#turn.run(async () => {
      if (this.#isClosed) throw new KlammError('KLAMM_CLOSED', 'The mirror has been changed or stopped meanwhile.');
      const { behind, partitions } = await this.#takeLastOffsets(isForced).catch(async (error: unknown) => ({
        behind: [`The source cannot be compared with. ${messageOf(error)}`],
        partitions: await this.#partitions(),
      }));
      const isStopped = isForced || behind.length === 0;
      if (isStopped) await this.#open(maxOf(partitions, ({ maxProducerId }) => maxProducerId));
      return { isStopped, behind: behind.slice(0, MAX_NOTES), status: this.#statusOf(partitions) };
    });
  }

  /**
   * The source writes a commit's markers one by one. If no commit is under way before or after the offsets are read,
   * and no log has grown around all that, then each transaction is in both the logs and the offsets, or in neither.
   */
  async #takeLastOffsets(isForced: boolean): Promise<{ behind: string[]; partitions: PartitionStatus[] }> {
    const { cluster, all } = await this.#followMetadata();
    this.#fault = undefined;
    const before = await this.#withSourceEnds(cluster);
    const behind = [...this.#topics.missing, ...before.flatMap(whyBehind)];
    if (all.find(({ name }) => name === OFFSETS_TOPIC)?.partitions.some(({ leaderId }) => leaderId < 0))
      behind.push('Some groups have no coordinator at the source.');
    if (behind.length > 0 && !isForced) return { behind, partitions: before };
    behind.push(...(await commitsUnderWay(cluster)));
    this.#groups = await this.#offsets.follow(cluster, before);
    behind.push(...this.#groups.failures, ...(await commitsUnderWay(cluster)));
    const after = await this.#withSourceEnds(cluster);
    const grown = after.filter((status, index) => status.sourceEndOffset !== before[index]?.sourceEndOffset);
    behind.push(...grown.map((status) => `${nameOf(status)} is still being written to at the source.`));
    return { behind: [...new Set(behind)], partitions: after };
  }

  /** The mirror goes last, so that a stop which is cut short can be asked for again. */
  async #open(seenProducerId: number): Promise<void> {
    const { controller, replicas, machine } = this.#parts;
    await controller.change((image) => ({
      records: producerIdRecords(image, replicas.nodeId, seenProducerId),
      result: undefined,
    }));
    for (let isDone = false; !isDone; ) {
      isDone = await controller.change((image) => {
        const records = [];
        for (const topic of topicsOfMirror(image, this.name)) {
          if (records.length >= RECORDS_PER_CHANGE) return { records, result: false };
          records.push(...openingRecords(image, topic));
        }
        return { records: [...records, mirrorRecord(this.name, null)], result: true };
      });
    }
    machine.logger.info(`The mirror ${this.name} is stopped, and its topics take writes.`, { event: 'mirror-stopped' });
  }
}

export function isController({ controller, replicas }: MirrorParts): boolean {
  return !controller.cluster || controller.cluster.controllerId === replicas.nodeId;
}

function whatIsTrimmed(status: PartitionStatus): string | [] {
  if (status.trimmedOffsets === 0) return [];
  const cause = 'The disk budget, a maximum age or DeleteRecords has removed them here.';
  return `${nameOf(status)} lacks the first ${status.trimmedOffsets} of the offsets that the source has. ${cause}`;
}

function whyBehind(status: PartitionStatus): string | [] {
  const { endOffset, sourceEndOffset, isFollowing, fault } = status;
  if (fault !== null) return `${nameOf(status)}: ${fault}`;
  if (endOffset !== sourceEndOffset)
    return `${nameOf(status)} ends at offset ${endOffset}, and the source's at ${sourceEndOffset}.`;
  return isFollowing ? [] : `${nameOf(status)} has not been compared with the source's yet.`;
}

/** Kafka lists transactions from 3.0 on, and only those that the user may describe. */
async function commitsUnderWay(cluster: Cluster): Promise<string[]> {
  await cluster.sleep(QUIET_MS);
  const listOn = (nodeId: number) =>
    cluster.onBroker(nodeId, async (connection) => {
      if (connection.versionOf(ListTransactions) < 0) return [];
      const response = await connection.call(ListTransactions, { stateFilters: ['PrepareCommit'] });
      return accepted("list the source's transactions", response).transactionStates;
    });
  const lists = await Promise.all([...cluster.brokers.keys()].map(listOn));
  return lists.flat().map(({ transactionalId }) => `The source is committing a transaction of ${transactionalId}.`);
}
