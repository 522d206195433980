// Names the groups that had not read records which the maximum age or an erasure has removed.

import { Deadline } from '../../platform/time/deadline.ts';
import { ScheduledTask } from '../../platform/time/scheduler.ts';
import type { Partition } from '../../replication/partition.ts';
import type { OffsetSpan } from '../../storage/format/segment-list.ts';
import type { LostRecords } from '../../storage/log/log-context.ts';
import { quoteGroup } from '../../storage/policy/group-hold.ts';
import type { CoordinatorParts } from '../runtime/internal-topic.ts';
import type { PositionReader, TopicReading } from './position-reader.ts';
import { MAX_LOSSES_PER_GROUP, type TopicQuery } from './positions.ts';

/** The offsets are read soon, before a consumer that is reset has committed past what it has lost. */
const ASK_INTERVAL_MS = 500;
/** After this long, a loss is reported without the groups whose coordinators have not responded. */
const MAX_UNANSWERED_MS = 60_000;
/** A group is named at once, and then at most this often for each topic and cause. */
const LOG_INTERVAL_MS = 60_000;
const MAX_TALLIES = 10_000;

type Cause = LostRecords['cause'];

const REMOVERS: Record<Cause, string> = { 'maximum-age': 'klamm.retention.max.ms', erasure: 'an erasure' };

interface Loss extends OffsetSpan {
  readonly sinceMs: number;
}

/** What one group has lost of one topic to one cause, by partition, since it was last named. */
interface Tally {
  readonly group: string;
  readonly topic: string;
  readonly cause: Cause;
  readonly spans: Map<number, OffsetSpan>;
  dueAtMs: number;
}

function cover(span: OffsetSpan, other: OffsetSpan = span): OffsetSpan {
  return {
    baseOffset: Math.min(span.baseOffset, other.baseOffset),
    endOffset: Math.max(span.endOffset, other.endOffset),
  };
}

export class LostRecordsLog {
  readonly #parts: CoordinatorParts;
  readonly #reader: PositionReader;
  readonly #unasked: Record<Cause, Map<Partition, Loss>> = { 'maximum-age': new Map(), erasure: new Map() };
  readonly #tallies = new Map<string, Tally>();
  readonly #asking: ScheduledTask;
  readonly #nextLines: Deadline;
  #isIdle = true;

  constructor(parts: CoordinatorParts, reader: PositionReader) {
    this.#parts = parts;
    this.#reader = reader;
    const intervalMs = (): number => (this.#isIdle ? Infinity : ASK_INTERVAL_MS);
    this.#asking = new ScheduledTask(parts.machine, { intervalMs }, () => this.#ask());
    this.#nextLines = new Deadline(parts.machine.clock, () => this.#logDue());
  }

  note(partition: Partition, { cause, fromOffset, endOffset }: LostRecords): void {
    this.#queue(cause, partition, {
      baseOffset: fromOffset,
      endOffset,
      sinceMs: this.#parts.machine.clock.monotonicMs(),
    });
    if (!this.#isIdle) return;
    this.#isIdle = false;
    void this.#asking.run();
  }

  #queue(cause: Cause, partition: Partition, loss: Loss): void {
    const other = this.#unasked[cause].get(partition) ?? loss;
    this.#unasked[cause].set(partition, { ...cover(loss, other), sinceMs: Math.min(loss.sinceMs, other.sinceMs) });
  }

  async #ask(): Promise<void> {
    const causes = (Object.keys(REMOVERS) as Cause[]).filter((cause) => this.#unasked[cause].size > 0);
    this.#isIdle = causes.length === 0;
    for (const cause of causes) await this.#askAbout(cause);
    this.#logDue();
  }

  async #askAbout(cause: Cause): Promise<void> {
    const { machine, replicas } = this.#parts;
    const losses = [...this.#unasked[cause]].filter(([{ topic }]) => replicas.byId.has(topic.id));
    this.#unasked[cause].clear();
    const queries = new Map<string, TopicQuery>();
    for (const [{ topic, index, stored }, { endOffset }] of losses) {
      const groups = [...(stored?.log?.config.retentionGroups ?? [])];
      const query = queries.get(topic.name) ?? { name: topic.name, topicId: topic.id, groups, partitions: [] };
      queries.set(topic.name, query);
      query.partitions.push({ partition: index, endOffset });
    }
    const readings = await this.#reader.read([...queries.values()], true);

    const unanswered = new Map<string, string>();
    for (const [partition, loss] of losses) {
      const { byPartition, unknownCause } = readings.get(partition.topic.name) as TopicReading;
      for (const { group, offset } of byPartition.get(partition.index) ?? [])
        this.#tally(group, cause, partition, { ...loss, baseOffset: Math.max(offset, loss.baseOffset) });
      if (unknownCause === undefined) continue;
      if (machine.clock.monotonicMs() < loss.sinceMs + MAX_UNANSWERED_MS) this.#queue(cause, partition, loss);
      else unanswered.set(partition.topic.name, unknownCause);
    }
    for (const [topic, unknownCause] of unanswered) {
      const message = `Not every group is named that may have lost records of ${topic} to ${REMOVERS[cause]}, since ${unknownCause}.`;
      machine.logger.warn(message, { event: 'unread-records-lost', topic, cause });
    }
  }

  #tally(group: string, cause: Cause, { topic, index }: Partition, span: OffsetSpan): void {
    const key = `${cause} ${topic.id} ${group}`;
    if (!this.#tallies.has(key) && this.#tallies.size >= MAX_TALLIES) this.#logAll();
    const tally = this.#tallies.get(key) ?? { group, topic: topic.name, cause, spans: new Map(), dueAtMs: 0 };
    this.#tallies.set(key, tally);
    if (tally.spans.has(index) || tally.spans.size < MAX_LOSSES_PER_GROUP)
      tally.spans.set(index, cover(span, tally.spans.get(index)));
  }

  /** A tally is forgotten once it has stayed empty for a whole interval. */
  #logDue(): void {
    const nowMs = this.#parts.machine.clock.monotonicMs();
    let nextMs = Infinity;
    for (const [key, tally] of this.#tallies) {
      if (tally.dueAtMs <= nowMs && tally.spans.size === 0) {
        this.#tallies.delete(key);
        continue;
      }
      if (tally.dueAtMs <= nowMs) {
        this.#log(tally);
        tally.dueAtMs = nowMs + LOG_INTERVAL_MS;
      }
      nextMs = Math.min(nextMs, tally.dueAtMs);
    }
    this.#nextLines.set(nextMs - nowMs);
  }

  #logAll(): void {
    for (const tally of this.#tallies.values()) if (tally.spans.size > 0) this.#log(tally);
    this.#tallies.clear();
  }

  #log({ group, topic, cause, spans }: Tally): void {
    const places = [...spans]
      .sort(([a], [b]) => a - b)
      .map(([index, { baseOffset, endOffset }]) => `offsets ${baseOffset} to ${endOffset - 1} of ${topic}-${index}`);
    if (places.length === MAX_LOSSES_PER_GROUP) places.splice(-1, 1, 'and further partitions');
    spans.clear();
    this.#parts.machine.logger.warn(
      `Group ${quoteGroup(group)} had not committed past records that ${REMOVERS[cause]} has removed, within ${places.join(', ')}.`,
      { event: 'unread-records-lost', group, topic, cause },
    );
  }

  /** Asks a last time, so that a stop leaves no group unnamed. */
  async close(): Promise<void> {
    await this.#asking.stop();
    await this.#ask();
    this.#logAll();
    this.#nextLines.clear();
  }
}
