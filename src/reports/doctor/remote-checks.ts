// Tiered topics: remote records that cannot be read, uploads that fail or lag, and groups that depend on the store.

import { toNumber } from '../../config/definition.ts';
import { brokerValue } from '../../config/precedence.ts';
import { isTiered } from '../../config/remote-config.ts';
import { formatBytes, formatDuration } from '../../config/units.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { dirNameOf } from '../../storage/format/file-names.ts';
import { planUploads } from '../../storage/policy/retention.ts';
import { acrossTiers, earliestTimeOf, newestTimeOf, type SegmentSummary } from '../../storage/policy/summary.ts';
import { lastWriteOf } from '../growth.ts';
import type { GroupLag } from '../lag.ts';
import { activeOf, type PartitionView, remoteOnlyCount, segmentIndexOf, type TopicView } from '../source/view.ts';
import { localCheckFrom, timetableOf } from '../timetable.ts';
import { counted, formatMoment } from '../words.ts';
import {
  alsoIn,
  type CheckContext,
  configure,
  configureBrokers,
  type Finding,
  type Fix,
  fix,
  losing,
  MAX_PARTITIONS_IN_FIX,
  MINUTE_MS,
  NEAR_SHARE,
  namesOf,
  roundDuration,
  words,
  worstOf,
} from './finding.ts';

function isDamage(problem: string | undefined): problem is string {
  return problem?.startsWith('KLAMM_REMOTE_DAMAGED:') ?? false;
}

/** A directory does not hold the broker's configs, so only a broker can tell. */
export function remoteStorageOff({ name, config, settings }: TopicView, { origin }: CheckContext): Finding | undefined {
  if (origin !== 'broker' || config.tiering || !isTiered(settings)) return undefined;
  return {
    kind: 'remote-storage-off',
    severity: 'critical',
    title: `${name} is tiered, but the broker has remote storage off`,
    evidence: ['Reads of its remote segments fail, so consumers wait there. Nothing is uploaded.'],
    fixes: [
      fix('Restart the broker with remote.log.storage.system.enable=true and klamm.remote.url'),
      fix('Stop the broker, and download the remote segments with `klamm restore --local`'),
    ],
  };
}

export function remoteDamage({ name, partitions }: TopicView): Finding | undefined {
  const damaged = partitions.filter(({ log }) => isDamage(log.remote?.problem));
  const problem = damaged[0]?.log.remote?.problem;
  if (problem === undefined) return undefined;
  return {
    kind: 'remote-damage',
    severity: 'critical',
    title: `Remote storage has lost or damaged records of ${name}`,
    evidence: [problem, `Consumers of ${namesOf(damaged)} that reach those records wait there.`],
    fixes: [
      fix('Put the objects back from a backup of the store. `klamm verify --remote` names them and their offsets'),
      losing(fix('Skip them, and all that is older, with `klamm delete-records`')),
    ],
  };
}

/** An upload is reported as behind after this long, or after this many runs of the remote log task. */
const MIN_UPLOAD_DELAY_MS = 10 * MINUTE_MS;
const UPLOAD_DELAY_RUNS = 4;
const COPY_RATE = 'remote.log.manager.copy.max.bytes.per.second';

/** With these errors the store works, and the broker holds back. Each message has its own way out. */
const HELD_BACK = /^KLAMM_(REMOTE_(CONFLICT|EMPTY|NOT_OWNER)|CORRUPT_BATCH):/;

function problemOf({ log }: PartitionView): string | undefined {
  return isDamage(log.remote?.problem) ? undefined : log.remote?.problem;
}

function backlogOf(
  view: PartitionView,
  nowMs: number,
): { view: PartitionView; waiting: SegmentSummary[]; sinceMs: number } {
  const { segments } = view.log;
  const waiting = planUploads(view.log, view.config, nowMs).flatMap(({ action, segment }) =>
    action === 'upload' ? [segment] : [],
  );
  const [first] = waiting;
  const next = first && segments[segments.indexOf(first) + 1];
  // A segment is closed when the next one is begun.
  const sinceMs = first && next ? Math.max(lastWriteOf(first), earliestTimeOf(next)) : Infinity;
  return { view, waiting, sinceMs };
}

export function uploadsBehind(
  { name, config, partitions }: TopicView,
  { layers, nowMs, activeUntilMs }: CheckContext,
): Finding | undefined {
  if (!config.tiering) return undefined;
  const roundMs = toNumber(brokerValue('remote.log.manager.task.interval.ms', layers));
  const thresholdMs = Math.max(MIN_UPLOAD_DELAY_MS, UPLOAD_DELAY_RUNS * roundMs);
  const cases = partitions
    .map((view) => backlogOf(view, nowMs))
    .filter(({ view, sinceMs }) => problemOf(view) !== undefined || activeUntilMs - sinceMs > thresholdMs);
  if (cases.length === 0) return undefined;
  const problem = cases.map(({ view }) => problemOf(view)).find((each) => each !== undefined);
  const waiting = cases.flatMap((each) => each.waiting);
  const sinceMs = cases.reduce((least, each) => Math.min(least, each.sinceMs), activeUntilMs);
  const bytesPerSecond = toNumber(brokerValue(COPY_RATE, layers));
  const fixes: Fix[] = [];
  const isHeldBack = HELD_BACK.test(problem ?? '');
  if (isHeldBack) fixes.push(fix('Do as the message says. Remote storage itself is working'));
  else if (problem !== undefined)
    fixes.push(
      fix('Repair remote storage, or the network path to it. Uploads resume by themselves, with nothing lost'),
    );
  else if (bytesPerSecond === Infinity)
    fixes.push(fix('Check the bandwidth to remote storage, or raise remote.log.manager.copier.thread.pool.size'));
  else {
    const faster = Math.ceil(4 * bytesPerSecond + bytesOf(waiting) / 60);
    const summary = `Raise the limit on uploads from ${formatBytes(bytesPerSecond)} to ${formatBytes(faster)} a second`;
    fixes.push(fix(summary, configureBrokers(COPY_RATE, faster)));
  }
  const backlog = `${counted(waiting.length, 'segment')} of ${formatBytes(bytesOf(waiting))} in ${namesOf(cases.map(({ view }) => view))}, the oldest for ${formatDuration(activeUntilMs - sinceMs)}`;
  return {
    kind: problem === undefined ? 'uploads-behind' : 'uploads-failing',
    severity: problem === undefined ? 'warning' : 'critical',
    title:
      problem === undefined
        ? `The uploads of ${name} are ${formatDuration(activeUntilMs - sinceMs)} behind`
        : isHeldBack
          ? `The uploads of ${name} are held back`
          : `Remote storage is failing for ${name}`,
    evidence: [
      ...(problem === undefined ? [] : [problem]),
      ...(waiting.length > 0 ? [`Waiting for upload: ${backlog}.`] : []),
      'A segment stays on the local disk until it is uploaded, whatever local.retention.ms and local.retention.bytes say.',
    ],
    fixes,
  };
}

interface Reader {
  view: PartitionView;
  lag: GroupLag;
}

/** Gives an offset well inside the local log, since the log's first segments are about to leave the disk too. */
function safeOffsetOf({ log, config }: PartitionView, { nowMs }: CheckContext): number {
  const youngMs = nowMs - (config.tiering?.localRetentionMs ?? Infinity) / 2;
  return (log.segments.find((segment) => newestTimeOf(segment) >= youngMs) ?? activeOf(log)).baseOffset;
}

/** `readers` are one group's partitions, and each has records left to read. */
export function remoteReplay(
  group: string,
  topic: TopicView,
  readers: readonly Reader[],
  context: CheckContext,
): Finding | undefined {
  if (!topic.config.tiering) return undefined;
  const nextOffsetOf = ({ view, lag }: Reader): number =>
    Math.max(lag.committedOffset, acrossTiers(view.log).logStartOffset);
  const far = readers.filter((reader) => nextOffsetOf(reader) < reader.view.log.logStartOffset);
  const worst = worstOf(far, (reader) => reader.view.log.logStartOffset - nextOffsetOf(reader));
  if (!worst) return nearLocalRetention(group, topic, readers, context);
  const remoteBytes = sumOf(far, (reader) => {
    const { remote, logStartOffset } = reader.view.log;
    return bytesOf(
      (remote?.segments ?? []).filter(
        ({ baseOffset, endOffset }) => endOffset > nextOffsetOf(reader) && baseOffset < logStartOffset,
      ),
    );
  });
  const skips = far.slice(0, MAX_PARTITIONS_IN_FIX).map(({ view }) => {
    const [name, offset] = [`${topic.name}:${view.partition}`, safeOffsetOf(view, context)];
    return words`klamm consumer-groups --reset-offsets --group ${group} --topic ${name} --to-offset ${offset} --execute`;
  });
  return {
    kind: 'remote-replay',
    severity: 'warning',
    title: `Group ${group} must read up to ${formatBytes(remoteBytes)} of ${topic.name} from remote storage`,
    evidence: [
      `It is at offset ${worst.lag.committedOffset} of ${dirNameOf(worst.view)}, whose local log starts at ${worst.view.log.logStartOffset}.`,
      'Those reads are slower, may be charged for, and stop while remote storage is unavailable.',
      ...alsoIn(far),
    ],
    fixes: [
      fix('Let it read on. Nothing is lost, and this ends when it reaches the local log'),
      losing(fix('Stop its consumers, and reset its offsets into the local log', ...skips)),
    ],
  };
}

function nearLocalRetention(
  group: string,
  { name, config }: TopicView,
  readers: readonly Reader[],
  { nowMs }: CheckContext,
): Finding | undefined {
  const localMs = config.tiering?.localRetentionMs ?? Infinity;
  if (localMs >= config.retentionMs) return undefined;
  const near = readers.flatMap(({ view, lag }) => {
    const index = segmentIndexOf(view.log, lag.committedOffset);
    const fate = timetableOf(view, nowMs)[remoteOnlyCount(view.log) + index];
    const dueAtMs = fate?.leavesDiskAtMs ?? Infinity;
    const ageMs = nowMs - newestTimeOf(view.log.segments[index] as SegmentSummary);
    // One offset may be the marker after its last transaction.
    const isNear =
      lag.lagRecords > 1 &&
      dueAtMs <= localCheckFrom(view, nowMs + NEAR_SHARE * localMs) &&
      ageMs > (1 - NEAR_SHARE) * localMs;
    return isNear ? [{ view, lag, dueAtMs, ageMs }] : [];
  });
  const worst = worstOf(near, ({ ageMs }) => ageMs);
  if (!worst) return undefined;
  const longerMs = Math.min(config.retentionMs, roundDuration(2 * Math.max(localMs, worst.ageMs)));
  return {
    kind: 'remote-replay',
    severity: 'warning',
    dueAtMs: worst.dueAtMs,
    title: `Group ${group} will soon have to read ${name} from remote storage`,
    evidence: [
      `It is ${counted(worst.lag.lagRecords, 'record')} behind in ${dirNameOf(worst.view)}, at offset ${worst.lag.committedOffset}.`,
      `local.retention.ms (${formatDuration(localMs)}) deletes the local copy of that segment at ${formatMoment(worst.dueAtMs, nowMs)}.`,
    ],
    fixes: [
      fix(`Keep ${formatDuration(longerMs)} on the local disk`, configure(name, { 'local.retention.ms': longerMs })),
    ],
  };
}
