// Brings a log's catalog up to date with a listing of the store. It decides which objects are this log's, which are of
// a branch that an unclean election cut off, and which an operator has ordered deleted. It only reads the store.
import type { RemoteConfig } from '../../config/remote-config.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import { markEndUnknownNow } from '../format/unknown-end.ts';
import { isDiverged, lacks, lastEpochOf, type Manifest, type UploadProgress } from './catalog.ts';
import { generationIn, isBefore, leaderEpochIn, progressKey, type SegmentName, startName } from './keys.ts';
import { type Inventory, type Reconciliation, reconcile } from './reconcile.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteStorage } from './remote-storage.ts';

export interface StartNote {
  readonly deletedBefore: number;
  /** The epoch of the leader that wrote the note. */
  readonly leaderEpoch?: number;
}

interface Role {
  readonly leads: boolean;
  /** Other brokers upload this log too, or once did. */
  readonly isShared: boolean;
  readonly isMember: boolean;
  maySplit(): boolean;
  /** Throws if the role or the topic's configs have changed. */
  expectCurrent(): void;
}

export type Refreshed = Reconciliation & {
  readonly inventory: Inventory;
  readonly progress: UploadProgress | undefined;
};

/** The same leader epoch at the segment's last offset means the same records up to there. */
function agrees(remote: RemoteLog, manifest: Manifest, progress: UploadProgress | undefined): boolean {
  const [{ log }, { endOffset }] = [remote, manifest];
  if (endOffset <= log.localLogStartOffset) return true;
  if (endOffset > log.logEndOffset) return false;
  return log.epochs.epochAt(endOffset - 1) === lastEpochOf(manifest) || isInherited(remote, manifest, progress);
}

/**
 * A replica that copies or recovers a compacted log sees an epoch begin at the first batch that is left, or not at all,
 * so two replicas can give one offset different epochs. But a log that has records of a leader has all that the leader
 * had before them. A segment is known to the leader of its last offset, to its uploader, and to the later leaders in a
 * progress note that has it.
 */
function isInherited(remote: RemoteLog, manifest: Manifest, progress: UploadProgress | undefined): boolean {
  const { log } = remote;
  if (!log.config.compacts && !log.segments.mayHaveGaps) return false;
  // The catalog may have this very segment, which must not vouch for itself where the local log can tell.
  const history = manifest.endOffset > log.localLogStartOffset ? log.epochs : remote.epochs();
  const [lastEpoch, noted] = [lastEpochOf(manifest), progress?.epochs ?? []];
  const isNoted = (noted[0]?.startOffset ?? Infinity) < manifest.endOffset && !isDiverged(manifest, noted);
  const successors = isNoted ? noted.flatMap(({ epoch }) => (epoch > lastEpoch ? epoch : [])) : [];
  return [lastEpoch, leaderEpochIn(manifest.name), ...successors].some((epoch) => {
    const own = history.endOf(epoch, log.logEndOffset);
    return history.entries.some((each) => each.epoch === epoch) && manifest.endOffset <= (own?.endOffset ?? 0);
  });
}

/**
 * An elected leader's log is the partition's, whatever earlier leaders uploaded, unless it knows that it lacks its end.
 */
function decidesBranch({ log }: RemoteLog, { leads, isMember }: Role): boolean {
  return leads && isMember && !log.unknownEnd;
}

function abandonment(
  remote: RemoteLog,
  role: Role,
  progress: UploadProgress | undefined,
): (manifest: Manifest) => boolean {
  const { log } = remote;
  const { latestEpoch } = log.epochs;
  const decides = decidesBranch(remote, role);
  return (manifest) => {
    const lastOffset = manifest.endOffset - 1;
    const own = remote.segments[remote.indexOf(lastOffset)];
    if (role.isMember && lastOffset >= log.localLogStartOffset)
      return decides && leaderEpochIn(manifest.name) < latestEpoch && !agrees(remote, manifest, progress);
    // The catalog is part of the log, so only a truncation takes a follower off the branch that it has.
    if (!own || own.baseOffset > lastOffset) return isDiverged(manifest, progress?.epochs);
    const ownEpochs = [...own.epochs, { epoch: Infinity, startOffset: own.endOffset }];
    return own !== manifest && isDiverged(manifest, ownEpochs) && !isInherited(remote, manifest, progress);
  };
}

/**
 * A deletion reaches no further than its writer's epoch does in this log. A follower hears of the start from its
 * leader.
 */
async function startLimitOf(
  remoteStorage: RemoteStorage,
  remote: RemoteLog,
  role: Role,
  { deletedBefore }: Inventory,
): Promise<number> {
  const { log, prefix, catalog } = remote;
  if (!role.leads) return 0;
  if (deletedBefore <= catalog.deletedBefore || !decidesBranch(remote, role)) return Infinity;
  const note = await remoteStorage.read<StartNote>(prefix + startName(deletedBefore));
  const leaderEpoch = note?.leaderEpoch ?? log.epochs.latestEpoch - 1;
  return remote.epochs().endOf(leaderEpoch, log.logEndOffset)?.endOffset ?? Infinity;
}

function retirement({ mode, catalog }: RemoteLog): (name: string) => boolean {
  const superseded = new Set(catalog.superseded);
  // A name without a generation cannot tell an order from a restore of etcd. A catalog that still has segments can.
  const takesPlain = mode.isDiscarded && catalog.segments.length === 0;
  return (name) =>
    isBefore(mode.generation, name) || superseded.has(name) || (takesPlain && generationIn(name) === undefined);
}

/**
 * Uploads below an assumed start show that the log had a remote part after all. Without any, the assumption was right.
 * The catalog's generation counts here, since it remembers an order that a restore of etcd has undone.
 */
function settleStart(remote: RemoteLog, { leads }: Role, inventory: Inventory): void {
  const { assumedStart, deletedBefore, generation = 0 } = remote.catalog;
  if (assumedStart === undefined) return;
  const start = Math.max(deletedBefore, inventory.deletedBefore);
  const isBelow = ({ name, baseOffset, endOffset }: SegmentName): boolean =>
    (generationIn(name) ?? -1) >= generation && baseOffset < assumedStart && endOffset > start;
  if (start < assumedStart && !inventory.finished.some(isBelow)) {
    if (!leads) return;
    remote.deleteBefore(assumedStart);
  }
  remote.note({ assumedStart: undefined });
}

/** Only flushed records are uploaded, so a log that ends before they do is from a backup. It must take no writes. */
function markEndUnknownIfBehind(
  { log }: RemoteLog,
  { finished }: Inventory,
  progress: UploadProgress | undefined,
): void {
  const uploadedOffset = finished.reduce((max, { endOffset }) => Math.max(max, endOffset), 0);
  if (log.unknownEnd || uploadedOffset <= log.logEndOffset) return;
  const reachedOffset = Math.max(uploadedOffset, progress?.reachedOffset ?? 0);
  log.unknownEnd = { cause: 'the remote store has records beyond its end', reachedOffset };
  markEndUnknownNow(log.context.disk, log.dir, log.unknownEnd);
}

function noteLoss(remote: RemoteLog, lost: readonly SegmentName[], place: string, isQuiet: boolean): void {
  const { log, loss: known, gaps } = remote;
  const [gap] = gaps;
  const what = gap
    ? `offsets ${gap.baseOffset} to ${gap.endOffset - 1}`
    : `${lost.length} of its segments, first ${lost[0]?.name}`;
  const cause = `KLAMM_REMOTE_DAMAGED: ${place} has lost ${what}. Check klamm.remote.url, and the store's own expiry rules.`;
  const endOffset = [...lost, ...gaps].reduce((max, each) => Math.max(max, each.endOffset), 0);
  remote.loss = endOffset > 0 ? { endOffset, cause } : undefined;
  if (remote.loss && cause !== known?.cause && !isQuiet) log.context.logger.error(`${log.dir}: ${cause}`);
}

export async function refreshCatalog(
  remoteStorage: RemoteStorage,
  remote: RemoteLog,
  { store, orphanGraceMs: graceMs }: RemoteConfig,
  role: Role,
): Promise<Refreshed> {
  const { log, prefix } = remote;
  const place = `${store.url}/${prefix}`;
  const inventory = await remoteStorage.takeInventory(prefix);
  role.expectCurrent();
  inventory.retire(retirement(remote));
  inventory.startLimit = await startLimitOf(remoteStorage, remote, role, inventory);
  const found = await remoteStorage.readNewManifests(prefix, inventory, remote.catalog);
  const progress =
    role.leads || found.length > 0 ? await remoteStorage.read<UploadProgress>(progressKey(prefix)) : undefined;
  return whenReady(() => {
    log.expectUsable();
    role.expectCurrent();
    const local = log.inspector.summarise();
    settleStart(remote, role, inventory);
    const { catalog } = remote;
    const outcome = reconcile({
      catalog,
      inventory,
      // A downloaded copy is not compared with the log, which may have been compacted since. It only waits for the log
      // start offset to pass it.
      found: catalog.isCopy ? found.filter(({ revision }) => revision) : found,
      local: catalog.isCopy ? local.slice(-1).map((each) => ({ ...each, baseOffset: each.endOffset })) : local,
      agrees: role.isShared ? (manifest) => agrees(remote, manifest, progress) : undefined,
      isAbandoned: abandonment(remote, role, progress),
      lacksErasure: (manifest) => remote.erasures.some((erasure) => lacks(manifest, erasure)),
      isThinned: log.segments.mayHaveGaps || log.config.maxAgeMs < Infinity || remote.erasures.length > 0,
      maySplit: role.maySplit(),
      graceMs,
      nowMs: log.context.clock.wallMs(),
    });
    // A follower may be behind the store, or have records that it is about to truncate.
    remote.isConfirmed = !role.leads || outcome.conflictOffset === undefined;
    if (!remote.isConfirmed) {
      if (!role.isMember) markEndUnknownIfBehind(remote, inventory, progress);
      const advice =
        'If this directory is damaged or out of date, run `klamm restore` into an empty one. If it is right, delete those objects.';
      throw new KlammError(
        'KLAMM_REMOTE_CONFLICT',
        `From offset ${outcome.conflictOffset}, ${place} holds other records than this log. ${advice}`,
      );
    }
    const { segments, deletedBefore, abandoned } = outcome;
    const isSame =
      segments.length === remote.segments.length && segments.every((each, at) => each === remote.segments[at]);
    if (!isSame || deletedBefore > catalog.deletedBefore) remote.replace(segments, deletedBefore);
    if (abandoned.length > (catalog.abandoned?.length ?? 0) && role.leads) {
      const fate = "They are not served, and stay until the log's start has passed them.";
      log.context.logger.warn(
        `${log.dir}: ${abandoned.length} segments in ${place} hold records that an unclean election lost. ${fate}`,
      );
    }
    remote.note({
      superseded: catalog.superseded?.filter((name) => inventory.retired.has(name)) ?? [],
      abandoned: abandoned.map(({ name, baseOffset, endOffset, sizeBytes }) => ({
        name,
        baseOffset,
        endOffset,
        sizeBytes,
      })),
    });
    // A leader that has yet to hear of its successor would take what that one has deleted for lost.
    const isDeposed =
      role.isMember && inventory.finished.some(({ name }) => leaderEpochIn(name) > log.epochs.latestEpoch);
    if (role.leads && remote.isServed) noteLoss(remote, outcome.lost, place, isDeposed);
    else remote.loss = undefined;
    return { ...outcome, inventory, progress };
  });
}
