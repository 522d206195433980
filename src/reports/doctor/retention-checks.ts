// Retention and compaction that do not do what their configs seem to say.

import type { LogConfig } from '../../config/log-config.ts';
import { DELETION_HOLD, disagreementWarnings, isDeletionHeld } from '../../config/precedence.ts';
import { formatBytes, formatDuration, formatTime } from '../../config/units.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { bytesOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { reportTopicConfig } from '../configs.ts';
import { lastWriteOf } from '../growth.ts';
import { activeOf, type PartitionView, spanOf, type TopicView } from '../source/view.ts';
import { timetableOf } from '../timetable.ts';
import { counted, formatMoment } from '../words.ts';
import { repairFix } from './cluster-checks.ts';
import {
  alsoIn,
  type CheckContext,
  configure,
  configureBrokers,
  DAY_MS,
  type Finding,
  type Fix,
  fix,
  HOUR_MS,
  losing,
  MAX_PARTITIONS_IN_FIX,
  MINUTE_MS,
  roundDuration,
  words,
  worstOf,
} from './finding.ts';

/** A maximum age this little above `retention.ms` leaves nothing to warn of. */
const SLACK = 1.1;
const MIN_MAX_AGE_MS = 1000;

/** Has no record outlive `retention.ms`. */
function ceilingFix(topic: string, { retentionMs, maxAgeMs, retentionGroups }: LogConfig): Fix[] {
  // A ceiling would undo the wait for the groups.
  if (retentionMs < MIN_MAX_AGE_MS || maxAgeMs <= retentionMs || retentionGroups) return [];
  const summary = `Keep no record beyond ${formatDuration(retentionMs)}, whatever its segment and its timestamp`;
  return [losing(fix(summary, configure(topic, { 'klamm.retention.max.ms': retentionMs })))];
}

export function sizeOnlyRetention(
  { name, config, settings }: TopicView,
  { layers }: CheckContext,
): Finding | undefined {
  if (!config.deletes || config.retentionBytes === Infinity || config.maxAgeMs <= config.retentionMs) return undefined;
  if (reportTopicConfig('retention.ms', settings, layers).source !== 'default') return undefined;
  const time = formatDuration(config.retentionMs);
  return {
    kind: 'size-only-retention',
    severity: 'warning',
    title: `${name} is limited by size, but still deletes after ${time}`,
    evidence: [
      `retention.bytes is ${formatBytes(config.retentionBytes)}, and nobody has set retention.ms, so its default of ${time} applies too.`,
      'Whichever limit is reached first deletes.',
    ],
    fixes: [
      fix('Keep records by size alone', configure(name, { 'retention.ms': -1 })),
      fix(`Confirm that ${time} is meant`, configure(name, { 'retention.ms': config.retentionMs })),
    ],
  };
}

export function retentionOnCompacted({ name, config, settings }: TopicView): Finding | undefined {
  // A tiered topic's local retention goes by them.
  if (config.deletes || !config.compacts || config.tiering) return undefined;
  const idle = [
    ...(settings.has('retention.ms') && config.retentionMs < Infinity ? ['retention.ms'] : []),
    ...(settings.has('retention.bytes') && config.retentionBytes < Infinity ? ['retention.bytes'] : []),
  ];
  if (idle.length === 0) return undefined;
  const remove = words`klamm configs --alter --topic ${name} --delete-config ${idle.join(',')}`;
  const given = idle.map((each) => `${each}=${settings.get(each)}`).join(' and ');
  return {
    kind: 'retention-on-compacted',
    severity: 'warning',
    title: `${idle.join(' and ')} ${idle.length > 1 ? 'have' : 'has'} no effect on ${name}`,
    evidence: [
      `It sets ${given}, but its cleanup.policy is compact alone, so each key's latest record stays ${config.maxAgeMs < Infinity ? 'up to klamm.retention.max.ms' : 'for ever'}.`,
    ],
    fixes: [
      fix('Keep every key, and delete the configs that have no effect', remove),
      losing(fix('Let old keys expire', configure(name, { 'cleanup.policy': '[compact,delete]' }))),
      ...(idle.includes('retention.ms') ? ceilingFix(name, config) : []),
    ],
  };
}

export function tricklePastRetention(
  { name, config, partitions }: TopicView,
  { nowMs }: CheckContext,
): Finding | undefined {
  const { retentionMs } = config;
  const [, spanMs] = spanOf(config);
  if (!config.deletes || spanMs <= retentionMs || config.maxAgeMs <= SLACK * retentionMs) return undefined;
  const held = partitions.filter(({ log }) => {
    const { firstBatchTimestamp, maxTimestamp } = activeOf(log);
    const isOverdue = firstBatchTimestamp >= 0 && nowMs - firstBatchTimestamp > SLACK * retentionMs;
    return isOverdue && maxTimestamp <= nowMs + MINUTE_MS && nowMs - maxTimestamp <= retentionMs;
  });
  const worst = worstOf(held, ({ log }) => -activeOf(log).firstBatchTimestamp);
  if (!worst) return undefined;
  const active = activeOf(worst.log);
  const segmentMs = roundDuration(retentionMs / 4, Math.floor);
  return {
    kind: 'trickle-past-retention',
    severity: 'warning',
    title: `${name} keeps records past its retention of ${formatDuration(retentionMs)}`,
    evidence: [
      `The active segment of ${dirNameOf(worst)} begins with a record that is ${formatDuration(nowMs - active.firstBatchTimestamp)} old. Only whole segments are deleted, and each new write keeps this one.`,
      `With ${formatBytes(active.sizeBytes)} of ${formatBytes(config.segmentBytes)} written, it may stay active for ${formatDuration(spanMs)}, so a record can stay for ${formatDuration(spanMs + retentionMs)}.`,
      ...alsoIn(held),
    ],
    fixes: [
      fix(
        `Roll a segment every ${formatDuration(segmentMs)}. The old records are deleted ${formatDuration(retentionMs)} after the next write`,
        configure(name, { 'segment.ms': segmentMs }),
      ),
      ...ceilingFix(name, config),
    ],
  };
}

export function futureTimestamps(
  { name, config, partitions }: TopicView,
  { nowMs }: CheckContext,
): Finding | undefined {
  // A maximum age counts from a record's arrival.
  const holdsRetention = config.deletes && SLACK * config.retentionMs < config.maxAgeMs;
  if (!holdsRetention && !(config.compacts && config.minCompactionLagMs > 0)) return undefined;
  // Clocks differ a little, and that matters only beside a short retention.
  const toleranceMs = Math.min(HOUR_MS, Math.max(MINUTE_MS, config.retentionMs / 10));
  const cases = partitions.flatMap((view) => {
    const { logStartOffset, segments } = acrossTiers(view.log);
    const ahead = segments.filter((each) => each.maxTimestamp > nowMs + toleranceMs && each.endOffset > logStartOffset);
    const furthest = worstOf(ahead, ({ maxTimestamp }) => maxTimestamp);
    return furthest ? [{ view, furthest, endOffset: ahead.at(-1)?.endOffset ?? 0 }] : [];
  });
  const worst = worstOf(cases, ({ furthest }) => furthest.maxTimestamp);
  if (!worst) return undefined;

  const { view, furthest } = worst;
  const { segments } = acrossTiers(view.log);
  const index = segments.indexOf(furthest);
  const later = segments.slice(index + 1);
  const { goesAtMs = Infinity } = timetableOf(view, nowMs)[index] ?? {};
  const until = goesAtMs < Infinity ? ` until ${formatTime(goesAtMs)}` : '';
  const guard =
    config.timestampAfterMaxMs > toleranceMs
      ? { 'message.timestamp.after.max.ms': Math.floor(toleranceMs) }
      : undefined;
  const reject = guard ? [configure(name, guard)] : [];
  const deletions = cases
    .slice(0, MAX_PARTITIONS_IN_FIX)
    .map(
      ({ view: { partition }, endOffset }) =>
        words`klamm delete-records --topic ${name} --partition ${partition} --offset ${endOffset}`,
    );
  const andReject = guard ? ', and reject such records from now on' : '';
  return {
    kind: 'future-timestamps',
    severity: 'warning',
    title: `Timestamps in the future hold back ${holdsRetention ? 'retention' : 'the cleaner'} in ${name}`,
    evidence: [
      `Segment ${furthest.baseOffset} of ${dirNameOf(view)} has a record with the timestamp ${formatMoment(furthest.maxTimestamp, nowMs)}. A producer's clock or time unit is wrong.`,
      `That segment ${holdsRetention ? `stays${until}` : 'is too young to clean until then'}, and so does every later one: ${counted(later.length, 'segment')} of ${formatBytes(bytesOf(later))} so far.`,
      ...alsoIn(cases),
    ],
    fixes: [
      holdsRetention
        ? losing(fix(`Delete everything up to the end of the last such segment${andReject}`, ...reject, ...deletions))
        : fix(
            `Let the cleaner disregard timestamps${andReject}`,
            configure(name, { 'min.compaction.lag.ms': 0, ...guard }),
          ),
      ...(holdsRetention ? ceilingFix(name, config) : []),
    ],
  };
}

export function deletionHeld({ layers }: CheckContext): Finding[] {
  if (!isDeletionHeld(layers)) return [];
  const evidence = [
    `${DELETION_HOLD} is set, as it is after a restore. Retention, compaction and the expiry of offsets wait, so the disks fill.`,
    'A config that was changed after the backup has its old value again. `klamm release` shows what would be deleted.',
  ];
  const release = losing(fix('Correct the configs, and then end the hold', words`klamm release --execute`));
  return [{ kind: 'deletion-held', severity: 'warning', title: 'Deletion is on hold', evidence, fixes: [release] }];
}

export function brokersDisagree({ layers }: CheckContext): Finding[] {
  const evidence = disagreementWarnings(layers);
  if (evidence.length === 0) return [];
  const fixes = [fix('Give every broker the same value, or unregister a broker that is gone for good')];
  const title = 'The brokers disagree on what to delete';
  return [{ kind: 'brokers-disagree', severity: 'warning', title, evidence, fixes }];
}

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
