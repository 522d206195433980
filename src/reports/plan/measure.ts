import { KlammError } from '../../platform/errors.ts';
import { firstDirtyOffsetOf } from '../../storage/policy/cleaning.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { bytesOf, type NodeSource, sumOf, type TopicView } from '../view.ts';
import { lastActivityOf, measureWrites } from '../write-rate.ts';

const MIN_SPAN_MS = 1000;

export interface Measurement {
  /** Null if it took too few writes in the last day to tell. */
  readonly recordsPerSecond: number | null;
  readonly spanMs: number;
  readonly untilMs: number;
  readonly storedRecordBytes: number;
  /** The records in the part that the cleaner has been through, which has one for each key. Null if there is none. */
  readonly keys: number | null;
  readonly cleanRecordBytes: number | null;
}

export async function measureTopic(source: NodeSource, topic: TopicView): Promise<Measurement> {
  const untilMs = source.origin === 'broker' ? source.nowMs() : lastActivityOf([topic], source.nowMs());
  const writes = topic.partitions.map((view) => measureWrites(view, untilMs));
  const spanMs = writes.reduce((most, each) => Math.max(most, each.spanMs), 0);
  // A partition that retention has cut shows less of the past. One that is whole was idle before its first write.
  const recordsPerMs = sumOf(
    writes,
    (each) => each.records / (each.isCut ? Math.max(MIN_SPAN_MS, each.spanMs) : spanMs),
  );

  const parts = topic.partitions.map((view) => {
    const firstDirtyOffset = topic.config.compacts ? firstDirtyOffsetOf(view.log, view.cleaner) : 0;
    const clean = view.log.segments.slice(0, -1).filter(({ endOffset }) => endOffset <= firstDirtyOffset);
    return { view, clean, dirty: acrossTiers(view.log).segments.slice(clean.length) };
  });
  const counts = await Promise.all(parts.map(({ view, clean }) => source.countRecords(view, clean, Infinity)));
  const keys = sumOf(counts.flat(), (count) => count?.records ?? 0);
  const cleanRecordBytes = keys > 0 ? sumOf(parts, ({ clean }) => bytesOf(clean)) / keys : null;
  const dirty = parts.flatMap((part) => part.dirty);
  const offsets = sumOf(dirty, ({ baseOffset, endOffset }) => endOffset - baseOffset);
  const storedRecordBytes = offsets > 0 ? bytesOf(dirty) / offsets : cleanRecordBytes;
  if (!storedRecordBytes) {
    const message = `${topic.name} holds no records to measure. Leave the topic out, and give --message-size and --rate.`;
    throw new KlammError('KLAMM_NOTHING_TO_MEASURE', message);
  }
  const recordsPerSecond = spanMs >= MIN_SPAN_MS && recordsPerMs > 0 ? 1000 * recordsPerMs : null;
  return {
    recordsPerSecond,
    spanMs: Math.round(spanMs),
    untilMs,
    storedRecordBytes,
    keys: keys || null,
    cleanRecordBytes,
  };
}
