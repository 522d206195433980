// Bytes can go bad after they have been checked. These read a segment again, whatever is known of it.

import { codeOf, messageOf } from '../../platform/errors.ts';
import { whenReady } from '../../platform/not-ready.ts';
import type { Log } from '../log.ts';
import type { Segment } from '../segment.ts';
import { checkRangeJob } from './check-range.ts';

/** A fault that keeps coming back has the log read through no more often than this. */
const SUSPICION_INTERVAL_MS = 600_000;

const suspectedAtMs = new WeakMap<Log, number>();

/** Afterwards the segment's `flaws` are known. */
export async function recheck(log: Log, segment: Segment): Promise<void> {
  const { context, folder, segments } = log;
  const bounds = await whenReady(() => {
    log.expectUsable();
    if (segment.isRemoved) return undefined;
    const { baseOffset } = segment;
    const sizeBytes = segment.facts?.sizeBytes ?? segments.list.get(baseOffset)?.sizeBytes ?? segment.sizeBytes;
    return { baseOffset, endOffset: segments.endOffsetOf(segments.indexOf(baseOffset)), sizeBytes };
  });
  if (!bounds?.sizeBytes) return;
  const from = { position: 0, nextOffset: bounds.baseOffset };
  const input = { folder, bounds, from, untilPosition: bounds.sizeBytes, epochs: log.epochs.entries };
  const result = await context.checks
    .run(() => context.workers.run(checkRangeJob, input, { signal: log.closing }))
    .catch((error: unknown) => (isLoss(error) ? undefined : Promise.reject(error)));
  if (result && !segment.isRemoved) segments.noteWrongEpochs(result.wrongEpochs);
  const isWhole = result?.isSound && (result.to.nextOffset === bounds.endOffset || segments.mayHaveGaps);
  if (!segment.isRemoved && (!isWhole || segment.flaws.length > 0)) await segments.doubt(segment);
}

function isLoss(error: unknown): boolean {
  return codeOf(error) === 'ENOENT' || codeOf(error) === 'KLAMM_CORRUPT_BATCH';
}

/** For an error that a reader of the log has met. If it points to damage that is not yet known, that is looked for. */
export function lookForDamage(log: Log, error: unknown): void {
  const nowMs = log.context.clock.monotonicMs();
  const isDue = nowMs - (suspectedAtMs.get(log) ?? -Infinity) >= SUSPICION_INTERVAL_MS;
  if (!isLoss(error) || !isDue || log.segments.flawed.length > 0) return;
  suspectedAtMs.set(log, nowMs);
  const recheckAll = async (): Promise<void> => {
    for (const segment of [...log.segments.all]) await recheck(log, segment);
  };
  recheckAll().catch((cause: unknown) => log.warn(`Its segments could not be checked: ${messageOf(cause)}`));
}
