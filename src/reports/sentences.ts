// How reports are put into words, for the command line and the console alike. It runs in a browser too.

import { DEFAULT_SERVER } from '../config/hosts.ts';
import { formatBytes, formatDuration } from '../config/units.ts';
import { sumOf } from '../platform/lists.ts';
import type { ConfigReport } from './configs.ts';
import type { CleaningReport } from './explain/cleaning.ts';
import type { TopicLine } from './explain/overview.ts';
import type { SegmentReport } from './explain/segments.ts';
import type { ChangeReport } from './explain/topic.ts';
import type { GroupLag } from './lag.ts';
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
  { goesAtMs, goesAfterBytes, cleanedAtMs, isProvisional, state, reason }: SegmentReport,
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
  return cleaning ? CLEANER_WAITS[cleaning.waitsFor] : 'never';
}

export function describeLag(
  { lagRecords, lostRecords, lossAtMs, lossBy, committedOffset }: GroupLag,
  nowMs: number,
): string {
  const lost =
    lostRecords > 0 ? ` ${counted(lostRecords, 'offset was', 'offsets were')} deleted before it read them.` : '';
  if (lagRecords === 0) return `At offset ${committedOffset}, with nothing left to read.${lost}`;
  const when =
    lossAtMs !== null && lossAtMs > nowMs
      ? `at ${lossBy === 'retention.bytes' ? 'about ' : ''}${formatMoment(lossAtMs, nowMs)}`
      : 'at the next check';
  const loss = lossAtMs === null ? '' : ` If it reads no further, it starts to lose records ${when}.`;
  return `At offset ${committedOffset}, ${formatCount(lagRecords)} behind.${lost}${loss}`;
}

export function describeChange(change: ChangeReport): { premise: string; effects: string[] } {
  const { settings, freedBytes, freedRemoteBytes, deletedSegments, deletedRecords, savedBytes, losses } = change;
  const changes = settings.map(({ before, after }) => `${after.name} went from ${before.meaning} to ${after.meaning}`);
  const deleted =
    deletedSegments > 0
      ? `${deletedRecords === null ? 'the records' : recordsOf(deletedRecords)} in ${counted(deletedSegments, 'segment')}`
      : 'copies of what remote storage keeps';
  const freed = `${sizesOf(freedBytes, freedRemoteBytes || null)} would be freed at the next check: ${deleted}.`;
  const groups = [...new Set(losses.map(({ group }) => group))].map((group) => {
    const own = losses.filter((loss) => loss.group === group);
    const partitions = own.map(({ partition }) => `${partition}`);
    const records = sumOf(own, ({ unreadRecords }) => unreadRecords);
    return `Group ${group} would lose ${counted(records, 'unread record')}, in partition${own.length > 1 ? 's' : ''} ${listed(partitions, 8)}.`;
  });
  const effects = [
    deletedSegments + freedBytes > 0 ? freed : 'Nothing more would be deleted at the next check.',
    ...(savedBytes > 0 ? [`${formatBytes(savedBytes)} that are now due for deletion would stay.`] : []),
    ...(change.startsCompacting
      ? ["The cleaner would drop all but each key's latest record, and all records without a key."]
      : []),
    ...(deletedSegments > 0 && groups.length === 0 ? ['No group would lose an unread record.'] : groups),
  ];
  return { premise: `If ${listed(changes, Infinity)}`, effects };
}

export function retentionOf({ compacts, retentionMs, retentionBytes, dirtyRatio }: TopicLine): string {
  const limits = [
    ...(compacts ? [`latest by key (${formatShare(dirtyRatio ?? 0)} dirty)`] : []),
    ...(retentionMs === null ? [] : [formatDuration(retentionMs)]),
    ...(retentionBytes === null ? [] : [formatBytes(retentionBytes)]),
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
  const [program = '', ...rest] = command;
  const config = commandConfig === undefined ? [] : ['--command-config', commandConfig];
  if (program !== 'klamm')
    return [program, '--bootstrap-server', bootstrapServer ?? DEFAULT_SERVER, ...config, ...rest];
  if (rest[0] === 'verify') return [...command];
  return [...command, ...(bootstrapServer === undefined ? [] : ['--bootstrap-server', bootstrapServer]), ...config];
}
