// Bytes can go bad after they have been checked. These read a segment again, whatever is known of it.

import { whenReady } from '../../../platform/disk/not-ready.ts';
import { codeOf, messageOf } from '../../../platform/errors.ts';
import { checkRangeJob } from '../../scan/check-range.ts';
import type { Log } from '../log.ts';
import type { Segment } from '../segment.ts';

/** A fault that keeps coming back has the log read through no more often than this. */
const DETECTION_INTERVAL_MS = 600_000;

const suspectedAtMs = new WeakMap<Log, number>();

/** Afterwards the segment's `corruptRanges` are known. */
export async function recheck(log: Log, segment: Segment): Promise<void> {
  const { context, dir, segments } = log;
  const bounds = await whenReady(() => {
    log.expectUsable();
    if (segment.isRemoved) return undefined;
    const { baseOffset } = segment;
    const sizeBytes = segment.facts?.sizeBytes ?? segments.list.get(baseOffset)?.sizeBytes ?? segment.sizeBytes;
    return { baseOffset, endOffset: segments.endOffsetOf(segments.indexOf(baseOffset)), sizeBytes };
  });
  if (!bounds?.sizeBytes) return;
  const from = { position: 0, nextOffset: bounds.baseOffset };
  const input = { dir, bounds, from, untilPosition: bounds.sizeBytes, epochs: log.epochs.entries };
  const result = await context.checks
    .run(() => context.workers.run(checkRangeJob, input, { signal: log.closing }))
    .catch((error: unknown) => (isLoss(error) ? undefined : Promise.reject(error)));
  if (result && !segment.isRemoved) segments.noteWrongEpochs(result.wrongEpochs);
  const isWhole = result?.isSound && (result.to.nextOffset === bounds.endOffset || segments.mayHaveGaps);
  if (!segment.isRemoved && (!isWhole || segment.corruptRanges.length > 0)) await segments.doubt(segment);
}

function isLoss(error: unknown): boolean {
  return codeOf(error) === 'ENOENT' || codeOf(error) === 'KLAMM_CORRUPT_BATCH';
}

/** For an error that a reader of the log has met. If it points to damage that is not yet known, that is looked for. */
export function lookForDamage(log: Log, error: unknown): void {
  const nowMs = log.context.clock.monotonicMs();
  const isDue = nowMs - (suspectedAtMs.get(log) ?? -Infinity) >= DETECTION_INTERVAL_MS;
  if (!isLoss(error) || !isDue || log.segments.corrupt.length > 0) return;
  suspectedAtMs.set(log, nowMs);
  const recheckAll = async (): Promise<void> => {
    for (const segment of [...log.segments.all]) await recheck(log, segment);
  };
  recheckAll().catch((cause: unknown) => log.warn(`Its segments could not be checked: ${messageOf(cause)}`));
}
