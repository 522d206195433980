// Describes the records that lie outside every log: in a log directory, in the remote store, or as old object versions.

import { sumOf } from '../../platform/lists.ts';
import type { BrokerContext } from '../../server/context.ts';
import type { JudgedCopy } from '../../storage/manager/side-copy-sweeper.ts';
import type { SideCopyVerdict } from '../../storage/policy/side-copies.ts';
import type { Catalog } from '../../storage/remote/catalog.ts';
import type { VersionGroup } from '../../storage/remote/old-versions.ts';
import type { RemoteLogManager } from '../../storage/remote/remote-log-manager.ts';
import { counted } from '../words.ts';

/** Records that lie outside any log, where retention, compaction and DeleteRecords do not reach them. */
export interface SideCopyReport {
  readonly kind: 'set-aside' | 'original' | 'stray' | 'remote-copy' | 'old-versions';
  /** The topic is null if the copy belongs to no single topic. */
  readonly topic: string | null;
  readonly partition: number | null;
  /** A report on a cluster sets this for a copy on a disk. */
  readonly brokerId?: number;
  /** The location is a path, or a prefix in the remote store. */
  readonly location: string;
  /** The size is null if it is not known. */
  readonly sizeBytes: number | null;
  /** The copy's offsets run from `baseOffset` to below `endOffset`. Each is null if it is not known. */
  readonly baseOffset: number | null;
  readonly endOffset: number | null;
  /** A running broker does this with the copy at its next check. */
  readonly action: 'keep' | 'delete';
  /** The reason is a stable word for programs. */
  readonly reason: string;
  /** These sentences say why the copy is kept, or when it is deleted. */
  readonly why: string;
}

/** One report lists no more copies than this, the largest first. */
const MAX_SIDE_COPY_ROWS = 1000;

export interface SideCopies {
  readonly count: number;
  /** The sum covers every copy whose size is known, listed or not. */
  readonly sizeBytes: number;
  readonly listed: readonly SideCopyReport[];
}

export function summariseSideCopies(copies: readonly SideCopyReport[]): SideCopies {
  return {
    count: copies.length,
    sizeBytes: sumOf(copies, ({ sizeBytes }) => sizeBytes ?? 0),
    listed: copies.toSorted((a, b) => (b.sizeBytes ?? 0) - (a.sizeBytes ?? 0)).slice(0, MAX_SIDE_COPY_ROWS),
  };
}

const ORIGINS: Record<JudgedCopy['copy']['kind'], string> = {
  'set-aside': 'It was truncated from a log.',
  original: 'A repair replaced it.',
  stray: 'It is a replica that is no longer served.',
};

function whyOf({ extent, owner, verdict }: JudgedCopy): string {
  const start = owner?.state === 'here' ? owner.logStartOffset : 0;
  const isBounded = extent !== undefined && extent.endOffset < Infinity;
  const passes = isBounded ? `reaches ${extent.endOffset}` : 'has passed its segment';
  const yours = 'It stays until its topic is deleted, or you delete it.';
  const sentences: Record<SideCopyVerdict['reason'], string> = {
    'topic-deleted': 'Its topic was deleted, so it is deleted at the next retention check.',
    'below-start-offset': `The log starts at ${start}, after all its offsets, so it is deleted at the next retention check.`,
    'deletion-held': 'Its records are deleted, but deletion is on hold until klamm release.',
    'no-records': "It holds none of a topic's records, and stays until you delete it.",
    'topic-unknown':
      'No topic here has its id, and nothing shows that the topic was deleted. It may be the only copy, so it stays until you delete it.',
    'log-elsewhere': `No whole log of its partition is served here, so what has been deleted is not known. ${yours}`,
    'offsets-unknown': `It ends in bytes whose offsets cannot be read. ${yours}`,
    'above-start-offset': `It may be the only copy of its records. It is deleted once the log start offset, now ${start}, ${passes}.`,
    compacted: `Compaction cannot show that its records are deleted. It is deleted once DeleteRecords or retention has moved the log start offset, now ${start}, and that ${passes}.`,
    'start-unconfirmed': `The log starts at ${start}, after all its offsets, but so it would after a loss. It is deleted when a running broker next moves the log start offset.`,
  };
  return sentences[verdict.reason];
}

/** Describes a copy in a log directory. */
export function reportSideCopy(judged: JudgedCopy): SideCopyReport {
  const { copy, extent, verdict } = judged;
  return {
    kind: copy.kind,
    topic: copy.owner?.topic ?? null,
    partition: copy.owner?.partition ?? null,
    location: copy.path,
    sizeBytes: copy.sizeBytes,
    baseOffset: extent?.baseOffset ?? null,
    endOffset: extent && extent.endOffset < Infinity ? extent.endOffset : null,
    ...verdict,
    why: `${ORIGINS[copy.kind]} ${whyOf(judged)}`,
  };
}

type Place = Pick<SideCopyReport, 'topic' | 'partition' | 'location'>;

const EXPIRY = 'A broker with remote storage on deletes each segment once the log start offset has passed it.';
const CAUSES = {
  downloaded: 'The store has kept these segments since klamm restore --local.',
  'lost-by-unclean-election': 'An unclean election lost these records, and this may be their only copy.',
};

/** Describes the segments that a partition has in the store, and that are no part of its log. */
export function remoteCopiesOf(catalog: Catalog | undefined, place: Place): SideCopyReport[] {
  const kinds = [
    ['downloaded', catalog?.isCopy ? catalog.segments : []],
    ['lost-by-unclean-election', catalog?.abandoned ?? []],
  ] as const;
  return kinds.flatMap(([reason, segments]): SideCopyReport[] => {
    const [first] = segments;
    if (!first) return [];
    let [sizeBytes, endOffset] = [0, 0];
    for (const each of segments)
      [sizeBytes, endOffset] = [sizeBytes + each.sizeBytes, Math.max(endOffset, each.endOffset)];
    const extent = { sizeBytes, baseOffset: first.baseOffset, endOffset };
    return [{ kind: 'remote-copy', ...place, ...extent, action: 'keep', reason, why: `${CAUSES[reason]} ${EXPIRY}` }];
  });
}

/** Lists the remote copies that a running broker knows of, for one topic or for all. */
export function remoteCopiesOn(tiers: RemoteLogManager | undefined, topic: string | undefined): SideCopyReport[] {
  if (!tiers) return [];
  const inStore = (dir: string): string => `${tiers.url ?? 'the remote store'}/${dir}`;
  const why =
    'The metadata lacks this topic, and this broker did not see it deleted. Its objects stay until you delete them.';
  const unknown = { partition: null, sizeBytes: null, baseOffset: null, endOffset: null };
  return [
    ...tiers.all.flatMap(({ stored: { topic, partition }, remote }) =>
      remoteCopiesOf(remote.catalog, { topic, partition, location: inStore(remote.prefix) }),
    ),
    ...tiers.forgottenTopics.map(({ name, prefix }): SideCopyReport => {
      const place = { topic: name, location: inStore(prefix), ...unknown };
      return { kind: 'remote-copy', ...place, action: 'keep', reason: 'forgotten-topic', why };
    }),
  ].filter((copy) => copy.topic === (topic ?? copy.topic));
}

function whyKept({ reason, count, cause }: VersionGroup): string {
  const kept = `The bucket keeps ${counted(count, 'old version')} here.`;
  switch (reason) {
    case 'not-known-deleted':
      return `${kept} They may be the only copy, so they stay until their records are known to be deleted.`;
    case 'deletion-held':
      return `${kept} They are of deleted records, and are deleted once the hold on deletion is released.`;
    case 'left-to-leader':
      return `${kept} They are of deleted records, and the partition's leader deletes them.`;
    case 'refused':
      return `${kept} They are due, but a lock or a missing right prevents their deletion, which is tried again hourly. ${cause}`;
    case 'not-listed':
      return `The bucket may keep deleted records as old versions, and these could not be listed. ${cause}`;
  }
}

/** The list is as of the broker's last sweep of its bucket. What could not be listed may be of any topic. */
export function oldVersionCopies(
  { tiers, controller }: BrokerContext,
  onlyTopic: string | undefined,
): SideCopyReport[] {
  if (!tiers) return [];
  return tiers.oldVersions.flatMap((group) => {
    const { topicId, partition = null, reason, offsets } = group;
    const topic = controller.image.topicsById.get(topicId ?? '')?.name ?? null;
    if (onlyTopic !== undefined && topic !== onlyTopic && reason !== 'not-listed') return [];
    return {
      kind: 'old-versions',
      topic,
      partition,
      location: `${tiers.config.store.url}/${group.directory}`,
      sizeBytes: reason === 'not-listed' ? null : group.sizeBytes,
      baseOffset: offsets?.baseOffset ?? null,
      endOffset: offsets?.endOffset ?? null,
      action: reason === 'refused' || reason === 'left-to-leader' ? 'delete' : 'keep',
      reason,
      why: whyKept(group),
    };
  });
}
