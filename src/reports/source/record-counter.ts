import { messageOf } from '../../platform/errors.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import { withTimeout } from '../../platform/time/clock.ts';
import type { Log } from '../../storage/log/log.ts';
import type { Segment } from '../../storage/log/segment.ts';
import type { SegmentSummary } from '../../storage/policy/summary.ts';
import { type CountOrder, countJob } from './segment-walk.ts';
import type { RecordCount } from './view.ts';

interface Counted extends RecordCount {
  readonly sizeBytes: number;
  readonly startOffset: number;
}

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
export class RecordCounter {
  readonly #counted = new WeakMap<Segment, Counted>();
  readonly #queued = new WeakMap<Segment, Promise<void>>();
  readonly #turns = new Semaphore(1);

  async count(
    log: Log,
    logStartOffset: number,
    summaries: readonly SegmentSummary[],
    waitMs: number,
  ): Promise<(RecordCount | undefined)[]> {
    const wanted = summaries.map(({ baseOffset, sizeBytes }) => {
      const found = log.segments.all[log.segments.indexOf(baseOffset)];
      const order = { dir: log.dir, baseOffset, fromPosition: 0, toPosition: sizeBytes };
      const isSame = found?.baseOffset === baseOffset && (found.facts?.sizeBytes ?? -1) >= sizeBytes;
      return {
        segment: isSame ? found : undefined,
        order: { ...order, startOffset: Math.max(baseOffset, logStartOffset) },
      };
    });
    const tasks = wanted.flatMap(({ segment, order }): Task[] => {
      if (!segment || this.#queued.has(segment) || this.#find(segment, order)) return [];
      const known = this.#counted.get(segment);
      const earlier = known?.startOffset === order.startOffset ? known : undefined;
      return [{ segment, order: { ...order, fromPosition: earlier?.sizeBytes ?? 0 }, earlier }];
    });
    if (tasks.length > 0) this.#begin(log, tasks);

    const runs = new Set(wanted.flatMap(({ segment }) => (segment && this.#queued.get(segment)) ?? []));
    if (runs.size > 0) await withTimeout(log.context.clock, waitMs, Promise.all(runs), () => undefined);
    return wanted.map(({ segment, order }) => segment && this.#find(segment, order));
  }

  #find(segment: Segment, { toPosition, startOffset }: CountOrder): RecordCount | undefined {
    if (toPosition === 0) return { records: 0, markers: 0, damage: undefined };
    const known = this.#counted.get(segment);
    return known && known.sizeBytes >= toPosition && known.startOffset === startOffset ? known : undefined;
  }

  #begin(log: Log, tasks: readonly Task[]): void {
    const pending = tasks.values();
    const onReport = ({ records, markers, damage }: RecordCount): void => {
      const { segment, order, earlier } = pending.next().value as Task;
      // The job may have read the file that replaced this segment.
      if (segment.isRemoved) return;
      this.#counted.set(segment, {
        records: records + (earlier?.records ?? 0),
        markers: markers + (earlier?.markers ?? 0),
        damage: earlier?.damage ?? damage,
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
