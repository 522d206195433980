// Carries out a purge on a log's local segments.

import { whenReady } from '../../platform/disk/not-ready.ts';
import { codeOf, KlammError } from '../../platform/errors.ts';
import { needsKeys, type PurgeRule } from '../cleaner/purge-filter.ts';
import { type PurgedSegment, type PurgeInput, purgeJob } from '../cleaner/purge-job.ts';
import type { OffsetSpan } from '../format/segment-list.ts';
import { confirmAborted } from '../log/aborted-checks.ts';
import { recheck } from '../log/checks.ts';
import type { Log } from '../log/log.ts';
import { runAndSwap, swapIn } from '../log/removal.ts';
import { StoreComesFirst, type StoredLog } from './stored-log.ts';

export interface Purge {
  rule: PurgeRule;
  /** The closed segments that have offsets from the first of these up to the second are read. */
  fromOffset: number;
  limitOffset: number;
  /** A dry run only counts. It reads the active segment too, and lets other work on the log go on. */
  dryRun?: boolean;
  /** See `PurgeInput`. */
  sliceMs?: number | undefined;
  sliceBytes?: number | undefined;
  signal?: AbortSignal | undefined;
  /** A rewritten segment stays out of the log until this resolves. */
  beforeSwap?(segment: PurgedSegment): Promise<void>;
  /** This is called once the segment's new files are in the log. */
  onProgress?(segment: PurgedSegment): void;
}

export interface PurgeResult {
  readonly segments: PurgedSegment[];
  /** These segments were passed over, since a rewrite would hide their corrupt ranges. */
  readonly damaged: OffsetSpan[];
  /** Old files that could not be removed. */
  readonly stuckPaths: string[];
}

/** Removes the records that the rule names, and their old files. It interrupts a pass of the cleaner. */
export async function purgeLog(stored: StoredLog, purge: Purge): Promise<PurgeResult> {
  if (purge.dryRun) return purgeRange(stored, stored.expectLog(), purge, purge.signal);
  const run = (): Promise<PurgeResult> => {
    stored.abortCleaning();
    return stored.workWhenIdle('retention', (log, signal) =>
      purgeRange(stored, log, purge, purge.signal ? AbortSignal.any([signal, purge.signal]) : signal),
    );
  };
  return run().catch(async (error: unknown) => {
    if (!(error instanceof StoreComesFirst)) throw error;
    await stored.tier?.eraseAhead(purge.rule.erasures, purge.signal);
    return run();
  });
}

const budgetOf = ({ context, dir }: Log) => context.health.of(dir)?.budget;

async function purgeRange(stored: StoredLog, log: Log, purge: Purge, signal = log.closing): Promise<PurgeResult> {
  const result: PurgeResult = { segments: [], damaged: [], stuckPaths: [] };
  const { context, segments } = log;
  const limitOffset = Math.min(purge.limitOffset, purge.dryRun ? log.logEndOffset : segments.active.baseOffset);
  // The worker must find every byte in the files, and only flushed segments may be swapped.
  await (purge.dryRun ? log.flusher.flushAll() : log.flusher.flushClosed());
  let fromOffset = purge.fromOffset;
  const note = (segment: PurgedSegment): void => {
    result.segments.push(segment);
    fromOffset = Math.max(fromOffset, segment.endOffset);
    purge.onProgress?.(segment);
  };
  const swap = async (segment: PurgedSegment): Promise<void> => {
    if (segment.isRewritten) {
      await purge.beforeSwap?.(segment);
      await swapPurged(stored, log, segment);
    }
    note(segment);
  };
  while (fromOffset < limitOffset) {
    const input = await inputFor(log, { ...purge, fromOffset, limitOffset }, signal);
    const [first] = input.segments;
    if (!first) break;
    if (segments.corrupt.includes(segments.at(first.baseOffset))) {
      result.damaged.push({ baseOffset: first.baseOffset, endOffset: first.endOffset });
      fromOffset = first.endOffset;
      continue;
    }
    const read = (input.keyed?.all ?? input.segments).map(({ baseOffset }) => segments.at(baseOffset));
    const rewrite = (): Promise<number> => runAndSwap(log, purgeJob, input, { signal, swap });
    try {
      const fullAtOffset = await (purge.dryRun
        ? context.workers.run(purgeJob, input, { signal, onReport: note })
        : afterRemotePart(stored, input, signal, () => budgetOf(log)?.whileCopying(rewrite) ?? rewrite()));
      // A dry run removes nothing, so another job would only fill its map in the same place.
      if (!purge.dryRun) fromOffset = Math.min(fromOffset, fullAtOffset);
    } catch (error) {
      signal.throwIfAborted();
      if (purge.dryRun && read.some(({ isRemoved }) => isRemoved)) continue;
      if (codeOf(error) !== 'KLAMM_CORRUPT_BATCH') throw error;
      const knownCount = segments.corrupt.length;
      for (const segment of read) if (segments.corrupt.length === knownCount) await recheck(log, segment);
      if (segments.corrupt.length === knownCount) throw error;
    }
  }
  await stored.move?.dropStale();
  if (!purge.dryRun) result.stuckPaths.push(...(await context.trash.hurry(log.dir)));
  return result;
}

/** In a compacted log the oldest records go first, and those are in the store. */
function afterRemotePart<T>(
  stored: StoredLog,
  input: PurgeInput,
  signal: AbortSignal,
  purge: () => Promise<T>,
): Promise<T> {
  const { config, dir } = stored.expectLog();
  if (!config.compacts || (!input.keyed && input.rule.erasures.length === 0)) return purge();
  if (stored.tier) return stored.tier.aroundPurge(input, signal, purge);
  if (!config.tiering) return purge();
  throw new KlammError('KLAMM_REMOTE_FAILED', `${dir} cannot be purged until its remote part has been opened.`);
}

/** Chooses the next run of segments. A damaged segment makes a run of its own. */
async function inputFor(log: Log, purge: Purge, signal: AbortSignal): Promise<PurgeInput> {
  const { rule, fromOffset, limitOffset, sliceMs, sliceBytes, dryRun: isDryRun = false } = purge;
  const isKeyed = log.config.compacts && needsKeys(rule);
  const { highWatermark, lastStableOffset } = log;
  if (isKeyed) await confirmAborted(log, limitOffset, signal);
  const all = await whenReady(() => {
    log.expectUsable();
    return log.inspector.summarise();
  });
  const wanted = (isDryRun ? all : all.slice(0, -1)).filter(({ baseOffset, endOffset }) => {
    return endOffset > Math.max(fromOffset, baseOffset) && baseOffset < limitOffset;
  });
  const corrupt = new Set(log.segments.corrupt.map(({ baseOffset }) => baseOffset));
  const damagedAt = wanted.findIndex(({ baseOffset }) => corrupt.has(baseOffset));
  const sound = damagedAt < 0 ? wanted : wanted.slice(0, Math.max(1, damagedAt));
  // Under a budget each copy replaces its segment before the next begins. A keyed job is not split, since each would
  // read all earlier segments.
  const awaitsSwaps = !isDryRun && budgetOf(log) !== undefined;
  const segments = awaitsSwaps && !isKeyed ? sound.slice(0, 1) : sound;
  // Earlier values cannot be taken out of a damaged segment, so the later ones wait as if they were not committed.
  const followsDamage = [...corrupt].some((baseOffset) => baseOffset < (segments[0]?.baseOffset ?? 0));
  const decided = { highWatermark: followsDamage ? 0 : highWatermark, lastStableOffset };
  const keyed = isKeyed ? { all, ...decided, hashKey: log.context.random.bytes(16) } : undefined;
  return {
    dir: log.dir,
    rule,
    segments,
    indexIntervalBytes: log.config.indexIntervalBytes,
    isDryRun,
    awaitsSwaps,
    sliceMs,
    sliceBytes,
    keyed,
  };
}

async function swapPurged(
  stored: StoredLog,
  log: Log,
  { baseOffset, pieces, keyedEndOffset }: PurgedSegment,
): Promise<void> {
  if (log.config.isDeletionHeld) {
    const message = `Nothing is removed from ${log.dir} while klamm.deletion.hold is set. Run klamm release first.`;
    throw new KlammError('KLAMM_DELETION_HELD', message);
  }
  if (keyedEndOffset > 0) {
    // A replica that has yet to fetch such a record would keep the key's earlier value, so it must be copied anew. One
    // that is being copied has inherited the offset as it was, and notices only a higher one.
    stored.purgedOffset = Math.max(
      keyedEndOffset,
      stored.purgedOffset,
      Math.min(stored.purgedOffset + 1, log.highWatermark),
    );
    await stored.directory.saveMarks([stored]);
  }
  await swapIn(
    log,
    [baseOffset],
    pieces.slice(1).map((piece) => piece.baseOffset),
  );
  // The old file goes now, so that a long purge needs room for only a segment or two.
  await log.context.trash.hurry(log.dir);
}
