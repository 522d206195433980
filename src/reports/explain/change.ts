// What would be deleted under other configs, up to the first check that acts on them.

import { isDeepStrictEqual } from 'node:util';
import type { LogConfig } from '../../config/log-config.ts';
import type { ConfigLayers } from '../../config/precedence.ts';
import { EVERY_GROUP } from '../../config/retention-groups.ts';
import { bytesOf, maxOf, sumOf } from '../../platform/lists.ts';
import { quoteGroup } from '../../storage/policy/group-hold.ts';
import { graceMsOf } from '../../storage/policy/max-age.ts';
import { acrossTiers } from '../../storage/policy/summary.ts';
import { budgetOf, type ConfigReport } from '../configs.ts';
import { countAcrossTiers, type NodeSource } from '../source/source.ts';
import {
  asLeader,
  type Commit,
  type PartitionView,
  remoteOnlyCount,
  type TopicView,
  withHold,
} from '../source/view.ts';
import { checkFrom, checksAfterChange, localCheckFrom, timetableOf } from '../timetable.ts';
import { listed } from '../words.ts';
import { findExpired } from './expiry.ts';
import { reportWaiting } from './segments.ts';

interface GroupLoss {
  readonly group: string;
  readonly partition: number;
  /** In whole segments the records are counted by offsets, as the group's lag is. */
  readonly unreadRecords: number;
}

/** All that is deleted by `checkAtMs`, if nothing more is written and no group commits before then. */
export interface Effect {
  /** Every partition has had its next check by this time. A maximum age and a budget wait for none. */
  readonly checkAtMs: number;
  /** The check may come sooner, since a directory or another broker's clock does not tell. Then less may go. */
  readonly isLatestTime: boolean;
  /** These bytes are on the local disk. A tiered topic's leave it by `localCheckAtMs`. */
  readonly freedBytes: number;
  readonly localCheckAtMs: number;
  readonly freedRemoteBytes: number;
  /** These segments lose some or all of their records, in both tiers. */
  readonly deletedSegments: number;
  /** This is null while `uncountedBytes` are still being read, and the other figures may then be too low. */
  readonly deletedRecords: number | null;
  readonly uncountedBytes: number;
  /** A part of a remote segment goes, which was not read; or a budget trims, which every block on the disk can tip. */
  readonly isEstimate: boolean;
  /** This much of what is freed, in either tier, goes under today's configs too. */
  readonly dueAnywayBytes: number;
  /** The check deletes these bytes under today's configs, and the new configs would keep them. */
  readonly savedBytes: number;
  /** Records that are written before the check would put more beyond `retention.bytes`. */
  readonly growsWithWrites: boolean;
  /** The topic would begin to be compacted. What that frees depends on its keys. */
  readonly startsCompacting: boolean;
  /** These are set if a topic that is compacted already would keep superseded records, or tombstones, for less long. */
  readonly shorterLagMs: number | null;
  readonly shorterTombstonesMs: number | null;
  /** This is set if the maximum age would be lower than it is. Bytes leave within `graceMs` of their record's expiry. */
  readonly maxAge: {
    readonly ageMs: number;
    readonly graceMs: number;
    readonly isHeld: boolean;
    readonly compacts: boolean;
  } | null;
  /** This sentence is set if the topic would wait for other groups than it does. */
  readonly waiting: string | null;
  readonly losses: readonly GroupLoss[];
}

export interface ChangeReport extends Effect {
  readonly settings: readonly { readonly before: ConfigReport; readonly after: ConfigReport }[];
}

/** What one partition's next check deletes from its front. */
interface Sweep {
  readonly checkAtMs: number;
  readonly localCheckAtMs: number;
  /** This many segments leave the front of the whole log, which then starts at `startOffset`. */
  readonly count: number;
  readonly startOffset: number;
  /** A budget cuts about this many records off the next segment. */
  readonly cutRecords: number;
  readonly localBytes: number;
  readonly remoteBytes: number;
}

/** The partition as it is once its topic has these configs, if those name the same groups. */
export function changedView(
  replica: PartitionView,
  config: LogConfig,
  layers: ConfigLayers,
  nowMs: number,
): PartitionView {
  const view = asLeader(replica);
  // A topic that would only now be tiered has nothing in the store.
  const remote = { startOffset: view.log.logStartOffset, uploadedOffset: 0, segments: [], problem: undefined };
  const log = config.tiering ? { remote, ...view.log } : view.log;
  return {
    ...view,
    log,
    config,
    budgetBytes: budgetOf(layers),
    isFollower: false,
    checks: checksAfterChange(view, layers, nowMs),
  };
}

const namesOtherGroups = (before: LogConfig, after: LogConfig): boolean =>
  `${before.retentionGroups}` !== `${after.retentionGroups}`;

/** A topic before and after a change of its configs. Both have the same partitions. */
export interface Proposal {
  readonly before: TopicView;
  readonly after: TopicView;
  readonly commits: readonly Commit[];
  readonly nowMs: number;
}

export async function propose(
  source: NodeSource,
  before: TopicView,
  config: LogConfig,
  nowMs: number,
): Promise<Proposal> {
  const commits = await source.readCommitsIn(before);
  const partitions = before.partitions.map((view) => {
    const changed = changedView(view, config, source.layers, nowMs);
    return namesOtherGroups(view.config, config) ? withHold(changed, commits) : changed;
  });
  return { before, after: { ...before, config, partitions }, commits, nowMs };
}

/** With `isAtOnce`, only what waits for no check counts. */
export function nextSweep(view: PartitionView, nowMs: number, isAtOnce = false): Sweep {
  const { log, config } = view;
  const whole = acrossTiers(log);
  const checkAtMs = isAtOnce ? nowMs : checkFrom(view, nowMs);
  const localCheckAtMs = config.tiering && !isAtOnce ? localCheckFrom(view, checkAtMs + 1) : checkAtMs;
  // A round uploads what is waiting, and then deletes it too.
  const fates = timetableOf(view, nowMs).map((fate) =>
    fate.verdict.reason === 'not-uploaded' && !isAtOnce ? { ...fate, goesAtMs: checkAtMs } : fate,
  );
  const count = fates.filter(({ goesAtMs }) => goesAtMs <= checkAtMs).length;
  const wholeEndOffset = Math.max(whole.logStartOffset, whole.segments[count - 1]?.endOffset ?? 0);
  const startOffset = Math.max(wholeEndOffset, view.trim?.startOffset ?? 0);
  const cutRecords = startOffset - wholeEndOffset;
  const local = fates.slice(remoteOnlyCount(log)).map(({ goesAtMs, leavesDiskAtMs }) => {
    return goesAtMs <= checkAtMs || leavesDiskAtMs <= localCheckAtMs;
  });
  return {
    checkAtMs,
    localCheckAtMs,
    count,
    startOffset,
    cutRecords,
    localBytes:
      bytesOf(log.segments.filter((_, index) => local[index])) + (cutRecords > 0 ? (view.trim?.cutPosition ?? 0) : 0),
    remoteBytes: bytesOf((log.remote?.segments ?? []).filter(({ endOffset }) => endOffset <= startOffset)),
  };
}

/** Counts the offsets below the sweep's new start that a group at `offset` has not read. */
export const unreadBelow = ({ startOffset }: Sweep, { log }: PartitionView, offset: number): number =>
  Math.max(0, startOffset - Math.max(offset, acrossTiers(log).logStartOffset));

/** Turning tiering off, where the broker allows it, deletes what the store holds. */
function withoutStore(changed: PartitionView, nowMs: number): Sweep {
  const { remote, ...local } = changed.log;
  const sweep = nextSweep({ ...changed, log: local }, nowMs);
  return { ...sweep, count: sweep.count + remoteOnlyCount(changed.log), remoteBytes: bytesOf(remote?.segments ?? []) };
}

/** Whether the change lowers the maximum age or the budget, which wait for no check, and does nothing else. */
function actsAtOnce({ config: before, budgetBytes = Infinity }: PartitionView, changed: PartitionView): boolean {
  const { maxAgeMs, fileDeleteDelayMs } = before;
  const isLower = changed.config.maxAgeMs < maxAgeMs || (changed.budgetBytes ?? Infinity) < budgetBytes;
  return isLower && isDeepStrictEqual(before, { ...changed.config, maxAgeMs, fileDeleteDelayMs });
}

const isUnseen = (source: NodeSource, group: string): boolean => source.mayDescribeGroup?.(group) === false;

/** A group that is waited for by name has read nothing until it commits. One that is unseen may have read anything. */
function positionsIn(
  source: NodeSource,
  { before, after, commits }: Proposal,
  partition: number,
): { group: string; offset: number }[] {
  const named = [before, after]
    .flatMap(({ config }) => config.retentionGroups ?? [])
    .filter((name) => name !== EVERY_GROUP && !isUnseen(source, name));
  const offsets = new Map(named.map((group) => [group, 0]));
  for (const each of commits)
    if (each.partition === partition && each.offset >= 0) offsets.set(each.group, each.offset);
  return [...offsets].map(([group, offset]) => ({ group, offset }));
}

async function effectIn(source: NodeSource, proposal: Proposal, index: number, waitMs: number) {
  const { nowMs } = proposal;
  const [view, changed] = [proposal.before, proposal.after].map(({ partitions }) => partitions[index]) as [
    PartitionView,
    PartitionView,
  ];
  const { segments } = acrossTiers(view.log);
  const isAtOnce = actsAtOnce(view, changed);
  const before = nextSweep({ ...asLeader(view), checks: changed.checks }, nowMs, isAtOnce);
  const dropsRemote = view.config.tiering && !changed.config.tiering;
  const after = dropsRemote ? withoutStore(changed, nowMs) : nextSweep(changed, nowMs, isAtOnce);
  const positions = positionsIn(source, proposal, view.partition);
  const gone = segments.slice(0, after.count);
  const offsets = positions.map(({ offset }) => offset);
  const [counts, expired] = await Promise.all([
    countAcrossTiers(source, view, gone, waitMs),
    findExpired(source, changed, { goneCount: after.count, atMs: after.checkAtMs, offsets, waitMs }),
  ]);
  return {
    ...after,
    isLatestTime: !isAtOnce && !asLeader(view).checks,
    localBytes: after.localBytes + expired.sizeBytes,
    remoteBytes: after.remoteBytes + expired.remoteBytes,
    count: after.count + Math.max(expired.segmentCount, Math.sign(after.cutRecords)),
    records: sumOf(counts, (count) => count?.records ?? 0) + after.cutRecords + expired.records,
    uncountedBytes: bytesOf(gone.filter((_, place) => !counts[place])) + expired.unreadBytes,
    isEstimate: expired.isEstimate || (changed.trim?.startOffset ?? 0) > 0,
    dueAnywayBytes: Math.min(before.localBytes, after.localBytes) + Math.min(before.remoteBytes, after.remoteBytes),
    savedBytes: bytesOf(segments.slice(after.count, before.count)),
    losses: positions.flatMap(({ group, offset }, place): GroupLoss[] => {
      const unreadRecords = unreadBelow(after, view, offset) + (expired.recordsFrom[place] ?? 0);
      return unreadRecords > 0 ? [{ group, partition: view.partition, unreadRecords }] : [];
    }),
  };
}

function describeWaiting(source: NodeSource, { after, nowMs }: Proposal): string | null {
  const unseen = (after.config.retentionGroups ?? []).filter((group) => isUnseen(source, group));
  if (unseen.length > 0) {
    const which = unseen.includes(EVERY_GROUP) ? 'every group' : listed(unseen.map(quoteGroup));
    return `You may not describe ${which}, so this preview cannot tell how much retention would wait for. More may go.`;
  }
  const holds = after.partitions.flatMap((view) => reportWaiting(view, nowMs) ?? []);
  return holds.sort((a, b) => b.heldBackBytes - a.heldBackBytes)[0]?.why ?? null;
}

export async function effectOf(source: NodeSource, proposal: Proposal, waitMs: number): Promise<Effect> {
  const { before, after, nowMs } = proposal;
  const { config } = after;
  // The partitions wait for their counts together.
  const pending: ReturnType<typeof effectIn>[] = [];
  for (const [index, { log }] of before.partitions.entries()) {
    pending.push(effectIn(source, proposal, index, waitMs));
    pending[index]?.catch(() => {});
    await source.pause(log.segments.length);
  }
  const parts = await Promise.all(pending);
  const uncountedBytes = sumOf(parts, (each) => each.uncountedBytes);
  const age = {
    ageMs: config.maxAgeMs,
    graceMs: graceMsOf(config),
    isHeld: config.isDeletionHeld,
    compacts: config.compacts,
  };
  const ifShorter = (name: 'minCompactionLagMs' | 'deleteRetentionMs'): number | null =>
    config.compacts && before.config.compacts && config[name] < before.config[name] ? config[name] : null;
  return {
    checkAtMs: maxOf(parts, ({ checkAtMs }) => checkAtMs, nowMs),
    isLatestTime: parts.some(({ isLatestTime }) => isLatestTime),
    freedBytes: sumOf(parts, ({ localBytes }) => localBytes),
    localCheckAtMs: maxOf(parts, ({ localCheckAtMs }) => localCheckAtMs, nowMs),
    freedRemoteBytes: sumOf(parts, ({ remoteBytes }) => remoteBytes),
    deletedSegments: sumOf(parts, ({ count }) => count),
    deletedRecords: uncountedBytes > 0 ? null : sumOf(parts, ({ records }) => records),
    uncountedBytes,
    isEstimate: parts.some(({ isEstimate }) => isEstimate),
    dueAnywayBytes: sumOf(parts, ({ dueAnywayBytes }) => dueAnywayBytes),
    savedBytes: sumOf(parts, ({ savedBytes }) => savedBytes),
    growsWithWrites: config.deletes && config.retentionBytes < Infinity,
    startsCompacting:
      config.compacts && !config.isDeletionHeld && (!before.config.compacts || before.config.isDeletionHeld),
    shorterLagMs: ifShorter('minCompactionLagMs'),
    shorterTombstonesMs: ifShorter('deleteRetentionMs'),
    maxAge: config.maxAgeMs < before.config.maxAgeMs ? age : null,
    waiting: namesOtherGroups(before.config, config) ? describeWaiting(source, proposal) : null,
    losses: parts.flatMap(({ losses }) => losses),
  };
}

/** Adds up the effects of one change on different partitions. There is at least one. */
export function sumEffects(parts: readonly Effect[]): Effect {
  const total = (name: { [Name in keyof Effect]: Effect[Name] extends number ? Name : never }[keyof Effect]): number =>
    sumOf(parts, (part) => part[name]);
  const isCounted = parts.every(({ deletedRecords }) => deletedRecords !== null);
  return {
    checkAtMs: maxOf(parts, ({ checkAtMs }) => checkAtMs),
    isLatestTime: parts.some(({ isLatestTime }) => isLatestTime),
    freedBytes: total('freedBytes'),
    localCheckAtMs: maxOf(parts, ({ localCheckAtMs }) => localCheckAtMs),
    freedRemoteBytes: total('freedRemoteBytes'),
    deletedSegments: total('deletedSegments'),
    deletedRecords: isCounted ? sumOf(parts, ({ deletedRecords }) => deletedRecords ?? 0) : null,
    uncountedBytes: total('uncountedBytes'),
    isEstimate: parts.some(({ isEstimate }) => isEstimate),
    dueAnywayBytes: total('dueAnywayBytes'),
    savedBytes: total('savedBytes'),
    growsWithWrites: parts.some(({ growsWithWrites }) => growsWithWrites),
    startsCompacting: parts.some(({ startsCompacting }) => startsCompacting),
    shorterLagMs: parts.find(({ shorterLagMs }) => typeof shorterLagMs === 'number')?.shorterLagMs ?? null,
    shorterTombstonesMs:
      parts.find(({ shorterTombstonesMs }) => typeof shorterTombstonesMs === 'number')?.shorterTombstonesMs ?? null,
    maxAge: parts.find(({ maxAge }) => maxAge)?.maxAge ?? null,
    waiting: parts.find(({ waiting }) => waiting)?.waiting ?? null,
    losses: parts.flatMap(({ losses }) => losses).sort((a, b) => a.partition - b.partition),
  };
}

/** It says this whether or not there are such groups, since that too is not for the caller to know. */
export function unseenGroupCaveats(source: NodeSource): string[] {
  return isUnseen(source, EVERY_GROUP) ? ['Groups that you may not describe could lose records too.'] : [];
}

/** A preview must say what it has not seen, since the change applies there too. */
export function unseenCaveats(names: readonly string[]): string[] {
  return names.length > 0
    ? [`The change would also apply to ${listed(names)}, which could not be read. More may go.`]
    : [];
}
