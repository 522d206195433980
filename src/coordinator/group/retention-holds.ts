// Keeps each log of a topic with `klamm.retention.groups` told of how far those groups have come. Every replica asks
// for itself, so a follower removes no tombstone on the word of a leader that it has lost.

import { basename } from 'node:path';
import { retentionGroupsOf } from '../../config/retention-groups.ts';
import { ResourceType } from '../../metadata/records.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Uuid } from '../../platform/uuid.ts';
import type { Partition } from '../../replication/partition.ts';
import { parseDirName } from '../../storage/format/file-names.ts';
import type { GroupWatcher, LostRecords } from '../../storage/log/log-context.ts';
import { type GroupHold, type GroupPosition, holdAt, unknownHold } from '../../storage/policy/group-hold.ts';
import type { CoordinatorParts } from '../runtime/internal-topic.ts';
import type { CoordinatorRuntime } from '../runtime/runtime.ts';
import { LostRecordsLog } from './lost-records.ts';
import { PositionReader, type TopicReading } from './position-reader.ts';
import { MAX_LOSSES_PER_GROUP, type TopicQuery } from './positions.ts';
import type { GroupShard } from './shard.ts';

/** A deletion may rest on offsets that arrived this long ago, so that a sweep over many logs shares one reading. */
const FRESH_MS = 200;
/** Reports, metrics and the cleaner's plans go by offsets that are read this often. */
const POLL_MS = 5000;
const POLL_WHILE_UNKNOWN_MS = 1000;

interface WatchedTopic {
  readonly query: TopicQuery;
  readonly partitions: ReadonlySet<Partition>;
  reading?: TopicReading | undefined;
}

export class RetentionHolds implements GroupWatcher {
  readonly #parts: CoordinatorParts;
  readonly #reader: PositionReader;
  readonly #losses: LostRecordsLog;
  readonly #polling: ScheduledTask;
  readonly #nextPoll: Deadline;
  /** These two are by topic name. The second is what the request under way will replace the first with. */
  #known = new Map<string, WatchedTopic>();
  #asked = this.#known;
  #freshUntilMs = -Infinity;
  #intervalMs = Infinity;
  #isClosed = false;

  constructor(parts: CoordinatorParts, runtime: CoordinatorRuntime<GroupShard>) {
    const { machine, controller } = parts;
    this.#parts = parts;
    this.#reader = new PositionReader(parts, runtime);
    this.#losses = new LostRecordsLog(parts, this.#reader);
    this.#polling = new ScheduledTask(machine, { intervalMs: () => this.#intervalMs }, () => this.#poll());
    this.#nextPoll = new Deadline(machine.clock, () => void this.refresh());
    // Offsets that were read under one retention must not be used under a shorter one.
    controller.subscribe(
      async ({ topicNames, brokerConfigs }) => {
        for (const name of [...topicNames, ...(brokerConfigs ? this.#asked.keys() : [])]) this.forget(name);
      },
      { isFirst: true },
    );
  }

  /** Once this broker is stopping, nothing is known, and there is nothing to wait for. */
  get isFresh(): boolean {
    return this.#isClosed || this.#parts.machine.clock.monotonicMs() <= this.#freshUntilMs;
  }

  refresh(): Promise<void> {
    return this.#polling.run();
  }

  /** All of the topic is held until its offsets have been read again, as they must be when one has moved back. */
  forget(topic: string): void {
    if (this.#isClosed || (!this.#asked.has(topic) && !this.#groupsOf(topic))) return;
    this.#known.delete(topic);
    this.#asked.delete(topic);
    this.#freshUntilMs = -Infinity;
    if (!this.#nextPoll.isSet) this.#nextPoll.set(FRESH_MS);
  }

  holdOf(dir: string, groups: readonly string[], logEndOffset: number): GroupHold {
    const partition = this.#partitionIn(dir);
    const topic = partition && this.#known.get(partition.topic.name);
    let hold = unknownHold('they are about to be read');
    // A log has its new configs a little later than the metadata does.
    if (partition && topic?.reading && topic.partitions.has(partition) && `${topic.query.groups}` === `${groups}`) {
      const { byPartition, unknownCause } = topic.reading;
      hold = unknownCause ? unknownHold(unknownCause) : holdAt(byPartition.get(partition.index) ?? [], logEndOffset);
    } else if (!this.#isClosed && !this.#nextPoll.isSet) this.#nextPoll.set(FRESH_MS);
    return partition?.isLeader ? hold : { ...hold, isFollower: true };
  }

  /** Asks every coordinator for all groups' offsets in these partitions, for a preview of who would lose records. */
  async readCommits(name: string, topicId: Uuid, numbers: readonly number[]) {
    const commits: (GroupPosition & { partition: number })[] = [];
    let unknownCause: string | undefined;
    for (let from = 0; from < numbers.length; from += MAX_LOSSES_PER_GROUP) {
      const partitions = numbers
        .slice(from, from + MAX_LOSSES_PER_GROUP)
        .map((partition) => ({ partition, endOffset: Number.MAX_SAFE_INTEGER }));
      const reading = (await this.#reader.read([{ name, topicId, groups: [], partitions }], true)).get(name);
      for (const [partition, positions] of reading?.byPartition ?? [])
        for (const position of positions) commits.push({ ...position, partition });
      unknownCause ??= reading?.unknownCause;
    }
    return { commits, unknownCause };
  }

  noteLost(dir: string, lost: LostRecords): void {
    const partition = this.#partitionIn(dir);
    if (partition?.isAssignedLeader && !this.#isClosed) this.#losses.note(partition, lost);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#nextPoll.clear();
    this.#known.clear();
    this.#asked.clear();
    await Promise.all([this.#polling.stop(), this.#losses.close()]);
  }

  #partitionIn(dir: string): Partition | undefined {
    const name = parseDirName(basename(dir));
    const partition = name && this.#parts.replicas.byName.get(name.topic)?.partitions[name.partition];
    return partition?.stored?.log?.dir === dir ? partition : undefined;
  }

  #groupsOf(topic: string): readonly string[] | undefined {
    return retentionGroupsOf(this.#parts.controller.image.configs(ResourceType.topic, topic));
  }

  async #poll(): Promise<void> {
    const { replicas, machine } = this.#parts;
    const asked = new Map<string, WatchedTopic>();
    for (const { name, id, partitions: all } of replicas.byName.values()) {
      const groups = this.#groupsOf(name);
      const hosted = groups ? all.filter(({ isHosted }) => isHosted) : [];
      if (!groups || hosted.length === 0) continue;
      const partitions = hosted.map(({ index }) => ({ partition: index, endOffset: -1 }));
      asked.set(name, { query: { name, topicId: id, groups: [...groups], partitions }, partitions: new Set(hosted) });
    }
    this.#asked = asked;
    const queries = [...asked.values()].map(({ query }) => query);
    const readings = await this.#reader.read(queries, false).finally(() => {
      this.#known = asked;
      this.#freshUntilMs = machine.clock.monotonicMs() + FRESH_MS;
    });
    for (const [name, topic] of asked) {
      topic.reading = readings.get(name);
      // A pass of the cleaner that began on known offsets need not stop for a coordinator's election.
      if (!topic.reading?.unknownCause) for (const { stored } of topic.partitions) stored?.noteGroupsMoved();
    }
    const isAnyUnknown = [...readings.values()].some(({ unknownCause }) => unknownCause);
    if (isAnyUnknown) this.#intervalMs = POLL_WHILE_UNKNOWN_MS;
    else this.#intervalMs = queries.length > 0 ? POLL_MS : Infinity;
  }
}
