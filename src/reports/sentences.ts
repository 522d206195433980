// How reports are put into words, for the command line and the console alike. It runs in a browser too.

import { EVERY_GROUP } from '../config/retention-groups.ts';
import { formatBytes, formatDuration } from '../config/units.ts';
import { groupBy, sumOf } from '../platform/lists.ts';
import type { ConfigReport } from './configs.ts';
import type { ChangeReport, Effect } from './explain/change.ts';
import type { CleaningReport } from './explain/cleaning.ts';
import type { TopicLine } from './explain/overview.ts';
import type { SegmentReport } from './explain/segments.ts';
import type { GroupLag } from './lag.ts';
import type { ErasureView } from './source/view.ts';
import { counted, formatCount, formatMoment, formatShare, listed } from './words.ts';

export const recordsOf = (records: number | null): string =>
  records === null ? 'records not counted' : counted(records, 'record');

export const sizesOf = (localBytes: number, remoteBytes: number | null): string =>
  remoteBytes === null
    ? formatBytes(localBytes)
    : `${formatBytes(localBytes)} local, ${formatBytes(remoteBytes)} remote`;

export const offsetsOf = (first: number, end: number): string => (end - first > 1 ? `${first}-${end - 1}` : `${first}`);

const CLEANER_WAITS: Record<CleaningReport['waitsFor'], string> = {
  nothing: 'as keys change',
  'its-turn': 'in a later pass',
  time: 'in a later pass',
  writes: 'after writes',
  transaction: 'after the transaction',
  retry: 'once a pass succeeds',
  release: 'after the release',
  'cleaner-enabled': 'never',
};

export function deletionTimeOf(
  { goesAtMs, goesAfterBytes, cleanedAtMs, isProvisional, mayGoForBudget, tier, state, reason }: SegmentReport,
  cleaning: CleaningReport | null,
  nowMs: number,
  spell = formatMoment,
): string {
  const when = (atMs: number): string => (atMs <= nowMs ? 'now' : spell(atMs, nowMs));
  if (goesAtMs !== null) return when(goesAtMs) + (isProvisional ? ' *' : '');
  if (cleanedAtMs !== null) return `cleaned ${when(cleanedAtMs)}`;
  if (reason === 'empty-active-segment') return '-';
  if (reason === 'deletion-held') return CLEANER_WAITS.release;
  if (reason === 'waiting-for-group') return 'once groups have read it';
  if (reason === 'not-uploaded') return 'after its upload';
  if (state === 'clean' && goesAfterBytes === null) return 'as keys change';
  if (goesAfterBytes !== null) return 'after writes';
  if (mayGoForBudget) return 'when the budget needs room';
  if (tier === 'remote' && state === 'dirty') return 'in a later pass';
  return cleaning ? CLEANER_WAITS[cleaning.waitsFor] : 'never';
}

/** Gives the lag as Kafka's tools count it, which includes what was deleted before the group read it. */
export const lagOf = ({ lagRecords, lostRecords }: Pick<GroupLag, 'lagRecords' | 'lostRecords'>): number =>
  lagRecords + lostRecords;

export function describeLag(
  { lagRecords, lostRecords, lossAtMs, lossBy, committedOffset, isWaitedFor }: GroupLag,
  nowMs: number,
): string {
  const lost =
    lostRecords > 0 ? ` ${counted(lostRecords, 'offset was', 'offsets were')} deleted before it read them.` : '';
  if (lagRecords === 0) return `At offset ${committedOffset}, with nothing left to read.${lost}`;
  const isByAge = lossBy === 'klamm.retention.max.ms';
  const when =
    lossAtMs !== null && lossAtMs > nowMs
      ? `at ${lossBy === 'retention.ms' ? '' : 'about '}${formatMoment(lossAtMs, nowMs)}`
      : isByAge
        ? 'now'
        : 'at the next check';
  const safe = isWaitedFor ? ' Retention waits for it.' : '';
  const loss =
    lossAtMs === null
      ? safe
      : ` If it reads no further, it starts to lose records ${when}${isByAge ? `, by ${lossBy}` : ''}.`;
  return `At offset ${committedOffset}, ${formatCount(lagOf({ lagRecords, lostRecords }))} behind.${lost}${loss}`;
}

/** Gives text such as `at the next check, 2026-01-31T09:30:00Z (in 4m)`. */
export function atCheck(atMs: number, nowMs: number, { isLatestTime = false, spell = formatMoment } = {}): string {
  // A broker of an earlier release gives no time.
  if (!Number.isFinite(atMs)) return 'at the next check';
  if (atMs <= nowMs) return 'at once';
  return isLatestTime
    ? `at the next check, within ${formatDuration(atMs - nowMs)}`
    : `at the next check, ${spell(atMs, nowMs)}`;
}

export function describePremise(settings: ChangeReport['settings']): string {
  const changes = settings.map(({ before, after }) => `${after.name} went from ${before.meaning} to ${after.meaning}`);
  return `If ${listed(changes, Infinity)}`;
}

export function describeLosses({ losses }: Pick<Effect, 'losses'>): string[] {
  return [...groupBy(losses, ({ group }) => group)].map(([group, own]) => {
    const partitions = own.map(({ partition }) => `${partition}`);
    const records = sumOf(own, ({ unreadRecords }) => unreadRecords);
    return `Group ${group} would lose ${counted(records, 'unread record')}, in partition${own.length > 1 ? 's' : ''} ${listed(partitions, 8)}.`;
  });
}

export function describeEffect(effect: Effect, nowMs: number, spell = formatMoment): string[] {
  const { freedBytes, freedRemoteBytes, deletedSegments, deletedRecords, savedBytes, losses, maxAge } = effect;
  const { checkAtMs, localCheckAtMs, isLatestTime, dueAnywayBytes } = effect;
  const when = (holds: unknown, sentence: string): string[] => (holds ? [sentence] : []);
  const at = (atMs: number): string => atCheck(atMs, nowMs, { isLatestTime, spell });
  const records =
    deletedRecords === null ? 'the records' : `${effect.isEstimate ? 'about ' : ''}${recordsOf(deletedRecords)}`;
  const [deleted, deletedAtMs] =
    deletedSegments > 0
      ? [`${records} in ${counted(deletedSegments, 'segment')}`, checkAtMs]
      : ['copies of what remote storage keeps', localCheckAtMs];
  const sizes = sizesOf(freedBytes, freedRemoteBytes || null);
  const anyway = dueAnywayBytes < freedBytes + freedRemoteBytes ? formatBytes(dueAnywayBytes) : 'All';
  const isUnread = maxAge && effect.uncountedBytes > 0;
  return [
    ...when(
      deletedSegments + freedBytes > 0,
      `${isLatestTime ? 'Up to ' : ''}${sizes} would be freed ${at(deletedAtMs)}: ${deleted}.`,
    ),
    ...when(
      deletedSegments + freedBytes === 0 && !isUnread && !cleansMore(effect),
      `Nothing would be deleted ${at(checkAtMs)}.`,
    ),
    ...when(
      isUnread,
      `${formatBytes(effect.uncountedBytes)} have not been searched for old records yet, so more may go.`,
    ),
    ...when(
      maxAge && !maxAge.isHeld && deletedSegments > 0,
      `Where a segment must be rewritten for that, its bytes go within ${formatDuration(maxAge?.graceMs ?? 0)}.`,
    ),
    ...when(freedBytes > 0 && localCheckAtMs > deletedAtMs, `The local disk frees its part ${at(localCheckAtMs)}.`),
    ...when(dueAnywayBytes > 0, `${anyway} of that goes without the change too.`),
    ...when(savedBytes > 0, `${formatBytes(savedBytes)} that are now due for deletion would stay.`),
    ...when(effect.growsWithWrites && checkAtMs > nowMs, 'Writes before then can put more beyond retention.bytes.'),
    ...describeCleaning(effect),
    ...when(effect.waiting, `${effect.waiting}`),
    ...when(deletedSegments > 0 && losses.length === 0 && !isUnread, 'No group would lose an unread record.'),
    ...describeLosses(effect),
    ...(maxAge ? [describeAge(maxAge)] : []),
    ...when(maxAge?.compacts, "That includes a key's latest record, which takes its earlier ones along."),
  ];
}

/** Whether the cleaner would drop records that it keeps now. How many depends on their keys, and is not counted. */
export function cleansMore(effect: Effect): boolean {
  return describeCleaning(effect).length > 0;
}

function describeCleaning({ startsCompacting, shorterLagMs, shorterTombstonesMs }: Effect): string[] {
  const sentences = [];
  if (startsCompacting)
    sentences.push("The cleaner would drop all but each key's latest record, and all records without a key.");
  // A broker of an earlier release gives neither figure.
  if (typeof shorterLagMs === 'number') {
    const age = shorterLagMs > 0 ? `once they are ${formatDuration(shorterLagMs)} old` : 'however new they are';
    sentences.push(`The cleaner would drop the records that a key's later one supersedes ${age}, read or not.`);
  }
  if (typeof shorterTombstonesMs === 'number') {
    const time = formatDuration(shorterTombstonesMs);
    sentences.push(
      `A tombstone would go ${time} after its first cleaning. A reader that lags more misses the deletion.`,
    );
  }
  return sentences;
}

function describeAge({ ageMs, graceMs, isHeld }: NonNullable<Effect['maxAge']>): string {
  return isHeld
    ? `Records that are ${formatDuration(ageMs)} old would be hidden at once, and deleted after klamm release.`
    : `From then on, each record expires when it is ${formatDuration(ageMs)} old, read or not, and its bytes are gone within ${formatDuration(graceMs)}.`;
}

export function describeErasures(erasures: readonly ErasureView[], topic: string, nowMs: number): string[] {
  return erasures.flatMap(({ id, orderedAtMs, topics, obstacles }) => {
    if (!topics.includes(topic)) return [];
    const obstacle = obstacles.find((each) => (each.topic ?? topic) === topic);
    return `The order ${id} of ${formatMoment(orderedAtMs, nowMs)} is not finished here, so its records still count.${obstacle ? ` ${obstacle.message}` : ''}`;
  });
}

export function retentionOf(line: TopicLine): string {
  // A broker of an earlier release reports neither of the last two.
  const { compacts, retentionMs, retentionBytes, dirtyRatio, maxAgeMs = null, retentionGroups = [] } = line;
  const limits = [
    ...(compacts ? [`latest by key (${formatShare(dirtyRatio ?? 0)} dirty)`] : []),
    ...(retentionMs === null ? [] : [formatDuration(retentionMs)]),
    ...(retentionBytes === null ? [] : [formatBytes(retentionBytes)]),
    ...(retentionGroups.length > 0
      ? [`until read by ${retentionGroups[0] === EVERY_GROUP ? 'all groups' : listed(retentionGroups, 2)}`]
      : []),
    ...(maxAgeMs === null ? [] : [`at most ${formatDuration(maxAgeMs)}`]),
  ];
  return limits.join(', ') || 'for ever';
}

export const SOURCES: Record<ConfigReport['source'], string> = {
  proposed: 'proposed',
  assumed: 'assumed',
  topic: 'topic',
  broker: 'broker, dynamic',
  cluster: 'cluster default, dynamic',
  file: 'broker, static',
  default: 'default',
};

export const sourceOf = ({ name, source, givenAs }: ConfigReport): string =>
  SOURCES[source] + (givenAs === name || source === 'default' ? '' : ` (${givenAs})`);

/** A group's name may hold anything, and the line is meant to be pasted into a shell. */
export const quoted = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** Makes a command reach the broker that a report was asked of. Client properties may be secret, and stay out. */
export function addressed(
  command: readonly string[],
  { bootstrapServer, commandConfig }: { bootstrapServer?: string | undefined; commandConfig?: string | undefined },
): string[] {
  const config = commandConfig === undefined ? [] : ['--command-config', commandConfig];
  if (command[1] === 'verify') return [...command];
  return [...command, ...(bootstrapServer === undefined ? [] : ['--bootstrap-server', bootstrapServer]), ...config];
}
