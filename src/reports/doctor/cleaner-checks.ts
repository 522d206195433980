// What keeps the cleaner from a compacted topic.

import { formatBytes, formatDuration } from '../../config/units.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { dirNameOf } from '../../storage/format/dir-names.ts';
import { lastWriteOf } from '../growth.ts';
import { activeOf, type PartitionView, type TopicView } from '../source/view.ts';
import { counted, formatMoment } from '../words.ts';
import {
  alsoIn,
  type CheckContext,
  configure,
  configureBrokers,
  DAY_MS,
  type Finding,
  type Fix,
  fix,
  roundDuration,
  words,
  worstOf,
} from './finding.ts';
import { repairFix } from './health-checks.ts';

export function quietCompacted(
  { name, config, partitions }: TopicView,
  { nowMs, storage, origin }: CheckContext,
): Finding | undefined {
  if (!config.compacts || config.maxCompactionLagMs < Infinity || isInternalTopic(name)) return undefined;
  const thresholdMs = Math.max(storage.cleaner.backoffMs, Math.min(config.segmentMs, DAY_MS));
  const quietMsOf = ({ log }: PartitionView): number => nowMs - lastWriteOf(activeOf(log));
  const quiet = partitions.filter((view) => {
    const { sizeBytes, endOffset } = activeOf(view.log);
    // A single record has nothing to supersede.
    return sizeBytes > 0 && endOffset - view.log.logStartOffset > 1 && quietMsOf(view) > thresholdMs;
  });
  const worst = worstOf(quiet, quietMsOf);
  if (!worst) return undefined;
  const { baseOffset, endOffset, sizeBytes } = activeOf(worst.log);
  const lagMs = Math.max(config.minCompactionLagMs, roundDuration(thresholdMs));
  return {
    kind: 'quiet-compacted',
    severity: 'warning',
    title: `The cleaner does not reach the latest records of ${name}`,
    evidence: [
      `${dirNameOf(worst)} has had no write for ${formatDuration(quietMsOf(worst))}, and only a write rolls its active segment.`,
      `So its last ${counted(endOffset - baseOffset, 'offset')} (${formatBytes(sizeBytes)}) are not compacted, and the values that they replace or delete stay.`,
      ...alsoIn(quiet),
    ],
    fixes: [
      fix(
        `Compact every record within ${formatDuration(lagMs)} (Kafka still needs one write for that)`,
        configure(name, { 'max.compaction.lag.ms': lagMs }),
      ),
      fix(`Compact it once, now${origin === 'broker' ? '' : ', if the broker is Klamm'}`, words`klamm compact ${name}`),
    ],
  };
}

function remedyFor(view: PartitionView, cause: string, { storage }: CheckContext): Fix {
  if (/KLAMM_(CORRUPT_BATCH|BAD_RECORDS)/.test(cause)) return repairFix(view);
  const retry = words`klamm compact ${view.topic}`;
  if (/ENOSPC|EDQUOT/.test(cause))
    return fix('Make room on the disk for the records that the cleaner keeps, and try again', retry);
  if (!cause.includes('KLAMM_DEDUPE_BUFFER_TOO_SMALL')) return fix('Repair the cause above, and try again', retry);
  // A running broker lets the buffer size at most double.
  const raise = configureBrokers('log.cleaner.dedupe.buffer.size', 2 * storage.cleaner.dedupeBufferBytes);
  return fix('Give the cleaner room for more keys, and try again', raise, retry);
}

export function uncleanable({ partitions }: TopicView, context: CheckContext): Finding[] {
  return partitions.flatMap((view): Finding | [] => {
    if (!view.cleaningFailure || !view.config.compacts) return [];
    const { cause, count, retryAtMs } = view.cleaningFailure;
    return {
      kind: 'uncleanable-partition',
      severity: 'critical',
      title: `${dirNameOf(view)} cannot be cleaned, so it only grows`,
      evidence: [
        cause,
        `The cleaner has failed ${counted(count, 'time')} in a row, and tries again at ${formatMoment(retryAtMs, context.nowMs)}.`,
      ],
      fixes: [remedyFor(view, cause, context)],
    };
  });
}
