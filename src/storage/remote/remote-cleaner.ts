// Compacts one partition's remote segments. A pass maps the keys of the dirty segments, and goes through the log from
// its start, as the local cleaner does and with its filter. Key summaries tell which segments would change, and only
// those are downloaded. A segment's manifest notes how far it is clean, once all before it have been seen to.

import type { CleanerConfig } from '../../config/broker-config.ts';
import type { LogConfig } from '../../config/log-config.ts';
import { formatBytes } from '../../config/units.ts';
import { whenReady } from '../../platform/disk/not-ready.ts';
import { KlammError } from '../../platform/errors.ts';
import { bytesOf } from '../../platform/lists.ts';
import { RateLimiter } from '../../platform/time/rate-limiter.ts';
import { MAX_RELATIVE_OFFSET } from '../format/index-format.ts';
import { expectFreshGroups } from '../log/groups.ts';
import { liveProducersOf } from '../manager/clean-pass.ts';
import type { StoredLog } from '../manager/stored-log.ts';
import type { CleaningPlan } from '../policy/cleaning.ts';
import { planRemoteCleaning, type TombstoneLimits, tombstoneWorkTimeOf } from '../policy/remote-cleaning.ts';
import { mergeSpanMsOf } from '../policy/roll.ts';
import { earliestTimeOf, newestTimeOf } from '../policy/summary.ts';
import type { Manifest } from './catalog.ts';
import { outranks, overlaps } from './overlaps.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteLogTask } from './remote-log-task.ts';
import type { Rewriter } from './rewriter.ts';

/** A segment that compaction has shrunk to this, or to a quarter of `segment.bytes`, is merged with its neighbours. */
const MAX_REMNANT_BYTES = 1 << 20;
const MAX_GROUP_SEGMENTS = 256;

type Plan = Extract<CleaningPlan, { action: 'clean' }>;

interface Pass {
  readonly rewriter: Rewriter;
  readonly mapId: string;
  readonly plan: Plan;
  readonly mappedEndOffset: number;
  /** The producers that have a transaction's batches after their last marker in a segment that the pass has left. */
  readonly earlierProducerIds: Set<number>;
  readonly sizes: { count: number; bytesBefore: number; bytesAfter: number };
}

export class RemoteCleaner {
  readonly #remote: RemoteLog;
  readonly #stored: StoredLog;
  readonly #task: RemoteLogTask;

  constructor(remote: RemoteLog, stored: StoredLog, task: RemoteLogTask) {
    this.#remote = remote;
    this.#stored = stored;
    this.#task = task;
  }

  get #limits(): TombstoneLimits {
    const { cleanedOffset, tombstoneLimitOffset } = this.#stored;
    // A single node's own segments are no part of the offset that replicas agree on.
    return { horizonLimitOffset: cleanedOffset, tombstoneLimitOffset: Math.min(cleanedOffset, tombstoneLimitOffset) };
  }

  /** An eager plan disregards the dirty ratio. */
  plan(isEager: boolean): Promise<CleaningPlan> {
    const { log } = this.#remote;
    return whenReady(() => {
      const config = isEager ? { ...log.config, minCleanableDirtyRatio: 0 } : log.config;
      return planRemoteCleaning(
        log.summarise(),
        config,
        this.#limits,
        log.context.clock.wallMs(),
        log.ageing?.agedByMs(),
      );
    });
  }

  /** Runs a pass if one is due. The listing comes first, so that no tombstone goes while a late upload is unseen. */
  async clean(rewriter: Rewriter, cleaner: CleanerConfig, isEager: boolean): Promise<void> {
    await rewriter.survey(({ cleanedOffset = -1, endOffset }) => cleanedOffset < endOffset);
    this.#stored.reviewHeldTombstones();
    const plan = await this.plan(isEager);
    if (plan.action !== 'clean' || (this.#stored.backupHolds.size > 0 && !isEager)) return;
    await this.#stored.duringPass(() => this.#runPass(rewriter, cleaner, plan, isEager));
  }

  async #runPass(rewriter: Rewriter, cleaner: CleanerConfig, plan: Plan, isEager: boolean): Promise<void> {
    const remote = this.#remote;
    const { log, prefix } = remote;
    const { io, signal } = rewriter.remoteStorage;
    const [gap] = remote.gaps;
    if (gap) remote.rejectGap(gap);
    const { firstDirtyOffset } = plan;
    // The last segment may reach into another leader's that is too young.
    const limitOffset = remote.segments.findLast((each) => each.baseOffset < plan.limitOffset)?.endOffset ?? 0;
    const listings = this.#task.newsCount;
    const step = <T>(step: () => Promise<T>): Promise<T> =>
      rewriter.step(() => {
        if (this.#task.newsCount === listings && log.config.compacts) return step();
        throw new KlammError(
          'KLAMM_COMPACTION_INTERRUPTED',
          `${log.dir} has changed during the cleaning of its remote segments.`,
        );
      });
    const size = {
      bufferBytes: Math.floor(cleaner.dedupeBufferBytes / cleaner.threads),
      loadFactor: cleaner.loadFactor,
    };
    await rewriter.withMap(size, async (mapId) => {
      let mappedEndOffset = limitOffset;
      for (let offset = firstDirtyOffset; offset < mappedEndOffset; ) {
        offset = await step(async () => {
          const segment = remote.segments[remote.indexOf(offset)];
          if (!segment || segment.endOffset > limitOffset) return Infinity;
          const fromOffset = offset === firstDirtyOffset ? (segment.cleanedOffset ?? 0) : 0;
          const { fullAtOffset } = await io.call('mapKeys', { prefix, segment, mapId, fromOffset }, signal);
          mappedEndOffset = fullAtOffset ?? mappedEndOffset;
          return segment.endOffset;
        });
      }
      if (mappedEndOffset <= firstDirtyOffset && firstDirtyOffset < limitOffset) {
        const fault = `The cleaner's ${size.bufferBytes} bytes hold too few keys to make progress in ${log.dir}.`;
        throw new KlammError('KLAMM_DEDUPE_BUFFER_TOO_SMALL', `${fault} Raise log.cleaner.dedupe.buffer.size.`);
      }
      const sizes = { count: 0, bytesBefore: 0, bytesAfter: 0 };
      const pass = {
        rewriter,
        mapId,
        plan: { ...plan, limitOffset },
        mappedEndOffset,
        earlierProducerIds: new Set<number>(),
        sizes,
      };
      const limiter = new RateLimiter(log.context.clock, 0, cleaner.maxBytesPerSecond);
      for (let offset = this.#passOver(pass, 0); offset < mappedEndOffset; offset = this.#passOver(pass, offset)) {
        await limiter.take(0, signal);
        const spentBytes = sizes.bytesBefore + sizes.bytesAfter;
        offset = await step(() => this.#cleanFrom(pass, offset));
        limiter.charge(sizes.bytesBefore + sizes.bytesAfter - spentBytes);
      }
      const { count, bytesBefore, bytesAfter } = sizes;
      const reason = isEager ? 'requested' : plan.reason;
      log.context.logger.info(
        `${log.dir}: cleaned its remote segments up to offset ${mappedEndOffset} (${reason}). It rewrote ${count}, from ${formatBytes(bytesBefore)} to ${formatBytes(bytesAfter)}.`,
        {
          event: 'remote-cleaning',
          folder: log.dir,
          reason,
          cleanedUpToOffset: mappedEndOffset,
          bytesBefore,
          bytesAfter,
        },
      );
    });
    this.#task.changes++;
    if (this.#task.leftovers.spares.length > 0) this.#task.doubtListing();
    await remote.saveIfThereIsRoom();
    this.#stored.reviewHeldTombstones();
  }

  /** A pass for tombstones maps no keys, and spends no request on the segments without any. Gives where it goes on. */
  #passOver({ plan, earlierProducerIds }: Pass, fromOffset: number): number {
    const remote = this.#remote;
    if (plan.firstDirtyOffset < plan.limitOffset) return fromOffset;
    let offset = fromOffset;
    for (let next = remote.segments[remote.indexOf(offset)]; next; next = remote.segments[remote.indexOf(offset)]) {
      if (tombstoneWorkTimeOf(next, remote.log.config, this.#limits) < Infinity || this.#isForced(next)) break;
      for (const id of next.cleaning?.openProducerIds ?? []) earlierProducerIds.add(id);
      offset = next.endOffset;
    }
    return offset;
  }

  /** Cleans the segment that reaches beyond `offset`, with those that it can be merged with. Gives their end. */
  async #cleanFrom(pass: Pass, offset: number): Promise<number> {
    const remote = this.#remote;
    const { log } = remote;
    const index = remote.indexOf(offset);
    const [first, ...following] = remote.segments.slice(index, index + MAX_GROUP_SEGMENTS);
    if (!first || first.baseOffset >= pass.mappedEndOffset || first.endOffset > pass.plan.limitOffset) return Infinity;
    await whenReady(() => expectFreshGroups(log));
    const limits = this.#limits;
    // Delete horizons go by a clock that has had a test broker's jumps.
    const nowMs = log.context.clock.wallMs() + (log.ageing?.agedByMs() ?? 0);
    const isWorthIt = async (segment: Manifest): Promise<boolean> =>
      this.#isForced(segment) ||
      segment.cleaning?.hasWaste ||
      tombstoneWorkTimeOf(segment, log.config, limits) <= nowMs ||
      this.#hasSuperseded(pass, segment);
    const changes = await isWorthIt(first);
    const group = [first];
    for (const next of changes || isRemnant(first, log.config) ? following : []) {
      if (!this.#mayMerge(group, next, pass) || !(isRemnant(next, log.config) || (await isWorthIt(next)))) break;
      group.push(next);
    }
    const { endOffset } = group.at(-1) as Manifest;
    const cleanedOffset = Math.max(first.cleanedOffset ?? -1, Math.min(endOffset, pass.mappedEndOffset));
    const isRead = changes || group.length > 1;
    const [rewritten] = isRead ? await this.#rewrite(pass, group, { limits, nowMs, cleanedOffset }) : [];
    if (!rewritten) {
      // What the filter has left without a horizon, though it could have set one, needs none.
      const isSettled = isRead && endOffset <= Math.min(limits.horizonLimitOffset, pass.mappedEndOffset);
      const cleaning = isSettled && first.cleaning && { cleaning: { ...first.cleaning, hasUnstamped: false } };
      await pass.rewriter.amend(first, { cleanedOffset, ...cleaning });
    }
    for (const id of (rewritten ?? first).cleaning?.openProducerIds ?? []) pass.earlierProducerIds.add(id);
    return endOffset;
  }

  /**
   * A segment from before the topic was compacted is rewritten once, which gives it a key summary. So is one of which
   * the store has another leader's copy, since that copy then counts as replaced.
   */
  #isForced(segment: Manifest): boolean {
    return (
      !segment.cleaning ||
      this.#task.leftovers.spares.some((each) => overlaps(each, segment) && !outranks(segment, each))
    );
  }

  async #hasSuperseded({ rewriter, mapId, plan }: Pass, segment: Manifest): Promise<boolean> {
    if (segment.recordCount === 0 || plan.firstDirtyOffset >= plan.limitOffset) return false;
    const { io, signal } = rewriter.remoteStorage;
    return io.call('hasSuperseded', { prefix: this.#remote.prefix, segment, mapId, fromOffset: 0 }, signal);
  }

  /** Only what every replica has is merged, since a segment that an unclean election cuts through is abandoned whole. */
  #mayMerge(group: readonly Manifest[], next: Manifest, { mappedEndOffset }: Pass): boolean {
    const { config, ageing } = this.#remote.log;
    const filled = [...group, next].filter(({ sizeBytes }) => sizeBytes > 0);
    const spanMs = Math.max(...filled.map(newestTimeOf)) - Math.min(...filled.map((each) => earliestTimeOf(each)));
    return (
      next.baseOffset === group.at(-1)?.endOffset &&
      next.endOffset <= Math.min(mappedEndOffset, this.#stored.cleanedEverywhereOffset) &&
      next.endOffset - 1 - (group[0] as Manifest).baseOffset <= MAX_RELATIVE_OFFSET &&
      bytesOf(filled) <= config.segmentBytes &&
      spanMs <= mergeSpanMsOf(config) &&
      // Records from either side of a time jump expire apart only if their segments are not merged.
      !(ageing && mergeSpanMsOf(config) < Infinity)
    );
  }

  async #rewrite(
    { rewriter, mapId, plan, mappedEndOffset, earlierProducerIds, sizes }: Pass,
    segments: readonly Manifest[],
    { limits, nowMs, cleanedOffset }: { limits: TombstoneLimits; nowMs: number; cleanedOffset: number },
  ): Promise<readonly Manifest[]> {
    const { log } = this.#remote;
    const filter = {
      mapId,
      earlierProducerIds: [...earlierProducerIds],
      producers: liveProducersOf(log),
      mappedEndOffset,
      limitOffset: plan.limitOffset,
      cleanedEverywhereOffset: limits.tombstoneLimitOffset,
      horizonLimitOffset: limits.horizonLimitOffset,
      nowMs,
      deleteRetentionMs: log.config.deleteRetentionMs,
    };
    const describe = (): Pick<Manifest, 'cleanedOffset'> => {
      const usedOffset = Math.min(limits.tombstoneLimitOffset, (segments.at(-1) as Manifest).endOffset);
      if ((log.groupHold?.offset ?? Infinity) >= usedOffset && log.config.compacts) return { cleanedOffset };
      throw new KlammError(
        'KLAMM_COMPACTION_INTERRUPTED',
        `A group or a config of ${log.dir} has changed during its cleaning.`,
      );
    };
    const isForced = segments.some((each) => this.#isForced(each));
    const { manifests } = await rewriter.replace({ segments, filter, isForced, describe });
    if (manifests.length === 0) return manifests;
    sizes.count += segments.length;
    sizes.bytesBefore += bytesOf(segments);
    sizes.bytesAfter += bytesOf(manifests);
    return manifests;
  }
}

function isRemnant({ revision, sizeBytes }: Manifest, { segmentBytes }: LogConfig): boolean {
  return revision !== undefined && sizeBytes <= Math.min(MAX_REMNANT_BYTES, segmentBytes / 4);
}
