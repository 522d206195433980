// Takes expired and erased records out of one partition's objects. A manifest says which erasures its segment has been
// through and how old its oldest record is, so what remains to be done can be told after a kill or by another leader.

import { codeOf, KlammError, messageOf } from '../../platform/errors.ts';
import { bytesOf, sumOf } from '../../platform/lists.ts';
import { Semaphore } from '../../platform/semaphore.ts';
import type { Erasure } from '../cleaner/erasure.ts';
import { needsKeys, type PurgeRule, type PurgeTally, removedCountOf } from '../cleaner/purge-filter.ts';
import { MAP_BYTES, MAP_LOAD_FACTOR, type PurgeInput } from '../cleaner/purge-job.ts';
import { noteLostRecords } from '../log/groups.ts';
import { StoreComesFirst } from '../manager/stored-log.ts';
import { ageSpanMsOf, arrivalBoundOf, purgeTimeOf } from '../policy/max-age.ts';
import { lacks, type Manifest } from './catalog.ts';
import type { Mapped, PurgeOrder } from './io/rewrite-calls.ts';
import type { SegmentName } from './keys.ts';
import { eraseOldVersions } from './old-versions.ts';
import { overlaps } from './overlaps.ts';
import type { RemoteLog } from './remote-log.ts';
import type { RemoteLogTask } from './remote-log-task.ts';
import type { Rewriter } from './rewriter.ts';

/** The map grows with the keys that go. It is as large as a local purge's, so that it holds all that one removes. */
const MAP_SIZE = { bufferBytes: MAP_BYTES, loadFactor: MAP_LOAD_FACTOR };
/** Someone may be putting a damaged object back. */
const RETRY_DAMAGED_MS = 60_000;
const MAX_NAMED_FAULTS = 20;
const UNREADABLE = ['KLAMM_REMOTE_DAMAGED', 'KLAMM_BAD_RECORDS', 'KLAMM_BAD_INDEX', 'KLAMM_SEGMENT_TOO_LARGE'];
const NO_RULE: PurgeRule = { belowOffset: 0, erasures: [] };

export interface EraseOrder {
  readonly erasures: readonly Erasure[];
  /** A dry run only counts, and only what consumers can read. */
  readonly dryRun?: boolean | undefined;
  readonly signal?: AbortSignal | undefined;
  onProgress?(readBytes: number, totalBytes: number): void;
}

export interface RemoteErasure extends Pick<PurgeTally, 'matched' | 'firstOffset' | 'lastOffset'> {
  /** For each erasure, the records that it has removed from the segments that the store still has, by any leader. */
  erased: number[];
  /** How many segments this broker has rewritten, or would. */
  segmentCount: number;
  /** Each is a sentence about objects that may still hold such records. */
  unreached: string[];
}

export function nothingErased({ erasures }: EraseOrder): RemoteErasure {
  const offsets = { firstOffset: Infinity, lastOffset: -1 };
  return { erased: erasures.map(() => 0), matched: [], ...offsets, segmentCount: 0, unreached: [] };
}

const idsOf = (erasures: readonly Erasure[]): string => erasures.map(({ id }) => id).join();

function count(outcome: RemoteErasure, tally: PurgeTally): void {
  outcome.matched = [...new Set([...outcome.matched, ...tally.matched])];
  outcome.firstOffset = Math.min(outcome.firstOffset, tally.firstOffset);
  outcome.lastOffset = Math.max(outcome.lastOffset, tally.lastOffset);
  if (removedCountOf(tally) > 0) outcome.segmentCount++;
}

/** What one purge is after. */
interface Goal {
  isDue(segment: Manifest): boolean;
  ruleFor(segment: Manifest): PurgeRule;
  /** Whether a due segment is known to change, so that it need not be read first. */
  isCertain(segment: Manifest): boolean;
  onPurged(segment: Manifest, tally: PurgeTally): void;
}

export class RemotePurger {
  readonly #remote: RemoteLog;
  readonly #task: RemoteLogTask;
  readonly #maySplit: () => boolean;
  /** Erasures run one at a time. */
  readonly #line = new Semaphore(1);
  /** The segments that could not be read, by name. */
  readonly #damaged = new Map<string, { cause: string; retryAtMs: number }>();
  /** What the erasures under way have found so far. */
  #found: { ids: string; outcome: RemoteErasure } | undefined;
  /** The erasures that `eraseAhead` has last been through. */
  #erasedAheadIds = '';
  /** The erasures that have been finished here. A segment that appears later gets them too. */
  #finishedIds = new Set<string>();
  /** These segments lack none of the finished erasures, of which there may be many. */
  #settled = new WeakSet<Manifest>();
  /** When the log's start was first seen beyond this segment's first record. */
  #passed: { name: string; atMs: number } | undefined;

  /** `maySplit` tells whether every broker can follow the replacement of one segment by several. */
  constructor(remote: RemoteLog, task: RemoteLogTask, maySplit: () => boolean) {
    this.#remote = remote;
    this.#task = task;
    this.#maySplit = maySplit;
  }

  /** When `purgeExpired` next has work, by the wall clock. */
  get expiryDueAtMs(): number {
    const { log } = this.#remote;
    if (log.config.isDeletionHeld || !log.ages) return Infinity;
    const dueAtMs = this.#earliest((segment) => this.#purgeTimeOf(segment));
    return this.#task.leftovers.orphans.length > 0 || this.#hasPassedLeftovers ? -Infinity : dueAtMs;
  }

  /** The same for `eraseLate`. */
  get erasureDueAtMs(): number {
    if (this.#remote.log.config.isDeletionHeld || this.#finishedIds.size === 0) return Infinity;
    return this.#earliest((segment) => (this.#isLate(segment) ? -Infinity : Infinity));
  }

  #earliest(dueAtMsOf: (segment: Manifest) => number): number {
    let dueAtMs = Infinity;
    for (const segment of [...this.#remote.segments, ...this.#task.leftovers.others]) {
      const retryAtMs = this.#damaged.get(segment.name)?.retryAtMs ?? -Infinity;
      dueAtMs = Math.min(dueAtMs, Math.max(dueAtMsOf(segment), retryAtMs));
    }
    return dueAtMs;
  }

  /** Whether `expiryDueAtMs` has been asked since the log's start passed the first segment's first record. */
  get knowsOfStart(): boolean {
    const {
      segments: [first],
      catalog,
    } = this.#remote;
    return (first?.firstOffset ?? Infinity) >= catalog.deletedBefore || this.#passed?.name === first?.name;
  }

  get #finished(): Erasure[] {
    return this.#remote.erasures.filter(({ id }) => this.#finishedIds.has(id));
  }

  #isLate(segment: Manifest): boolean {
    if (this.#settled.has(segment)) return false;
    if (this.#lacksAny(segment, this.#finished)) return true;
    this.#settled.add(segment);
    return false;
  }

  #isAbandoned({ name }: Manifest): boolean {
    return this.#remote.catalog.abandoned?.some((each) => each.name === name) === true;
  }

  /** Where an order ends in this log says nothing of a discarded branch, which goes by the order's own leader epoch. */
  #erasuresFor(segment: Manifest, erasures: readonly Erasure[]): readonly Erasure[] {
    return this.#isAbandoned(segment) ? erasures.map((each) => ({ ...each, ...each.ordered })) : erasures;
  }

  #lacksAny(segment: Manifest, erasures: readonly Erasure[]): boolean {
    return this.#erasuresFor(segment, erasures).some((each) => lacks(segment, each));
  }

  /** The log's start, which passes records by their arrival, does not follow those of a discarded branch. */
  #abandonedArrivalOf(segment: Manifest): number {
    const hasRecords = segment.firstOffset !== undefined && this.#isAbandoned(segment);
    return hasRecords ? arrivalBoundOf(segment, this.#remote.log.config) : Infinity;
  }

  /** A segment whose oldest record is not known is read at once. */
  #purgeTimeOf(segment: Manifest): number {
    const { name, oldestMs, firstOffset = Infinity, endOffset } = segment;
    const { log, catalog, segments } = this.#remote;
    if (!log.ages || endOffset <= catalog.deletedBefore) return Infinity;
    if (oldestMs === undefined) return -Infinity;
    const stampedMs =
      Math.min(oldestMs, this.#abandonedArrivalOf(segment)) - (log.ageing?.agedByMs(endOffset - 1) ?? 0);
    if (firstOffset >= catalog.deletedBefore || name !== segments[0]?.name) {
      const previous = segments[this.#remote.indexOf(segment.baseOffset) - 1];
      const isBehindYounger = previous !== undefined && previous.maxTimestamp > oldestMs + ageSpanMsOf(log.config);
      return purgeTimeOf(stampedMs, log.config, { isBehindYounger });
    }
    // A record that has expired by its arrival shows only in that the log's start has passed it.
    const agedMs = log.ageing?.agedByMs() ?? 0;
    const nowMs = log.context.clock.wallMs() + agedMs;
    if (this.#passed?.name !== name) this.#passed = { name, atMs: nowMs };
    return purgeTimeOf(Math.min(stampedMs, this.#passed.atMs - agedMs - log.config.maxAgeMs), log.config);
  }

  /** Applies the finished erasures to segments that came late. */
  async eraseLate(rewriter: Rewriter): Promise<void> {
    const nowMs = this.#remote.log.context.clock.wallMs();
    if (this.erasureDueAtMs > nowMs) return;
    this.#forgetDamage(nowMs);
    await this.#line.run(() => this.#erase(rewriter, { erasures: this.#finished }));
  }

  /** Does what the maximum age asks for by now. It runs beside an erasure, which may take hours. */
  async purgeExpired(rewriter: Rewriter): Promise<void> {
    const nowMs = this.#remote.log.context.clock.wallMs();
    if (this.expiryDueAtMs > nowMs) return;
    this.#forgetDamage(nowMs);
    await this.#task.precedence.take(this.#purgeExpired(rewriter, nowMs));
  }

  #forgetDamage(nowMs: number): void {
    for (const [name, { retryAtMs }] of this.#damaged) if (retryAtMs <= nowMs) this.#damaged.delete(name);
  }

  async #purgeExpired(rewriter: Rewriter, nowMs: number): Promise<void> {
    const { log, catalog, segments } = this.#remote;
    const { ages } = log;
    if (!ages) return;
    const belowOffset = catalog.deletedBefore;
    const isCertain = (segment: Manifest): boolean => segment.oldestMs !== undefined;
    const isDue = (segment: Manifest): boolean => this.#purgeTimeOf(segment) <= nowMs;
    const ruleFor = (segment: Manifest): PurgeRule => {
      const lastOffset = segment.endOffset - 1;
      const isAllExpired = this.#abandonedArrivalOf(segment) < ages.cutoffAt(nowMs, lastOffset);
      return { ...ages.ruleAt(nowMs, lastOffset), belowOffset: isAllExpired ? segment.endOffset : belowOffset };
    };
    const onPurged = ({ name, baseOffset, endOffset }: Manifest, tally: PurgeTally): void => {
      const { firstOffset: fromOffset, lastOffset } = tally;
      const [removed, offsets] = [removedCountOf(tally), `offsets ${baseOffset} to ${endOffset - 1}`];
      if (removed === 0) return;
      log.context.logger.info(
        `${log.dir}: removed ${removed} records from ${offsets} in the store, by klamm.retention.max.ms.`,
      );
      if (lastOffset >= 0 && !this.#task.leftovers.others.some((each) => each.name === name))
        noteLostRecords(log, { cause: 'maximum-age', fromOffset, endOffset: lastOffset + 1 });
    };
    if (this.#hasPassedLeftovers || !segments.every(isCertain)) await rewriter.survey((each) => !isCertain(each));
    await this.#purge(rewriter, { isDue, isCertain, ruleFor, onPurged });
  }

  /** It takes a listing to delete what is no part of the log. */
  get #hasPassedLeftovers(): boolean {
    return this.#task.leftovers.others.some(({ endOffset }) => endOffset <= this.#remote.catalog.deletedBefore);
  }

  /** Resolves once no object of the partition has a record that the erasures name, but for those that it reports. */
  erase(rewriter: Rewriter, order: EraseOrder): Promise<RemoteErasure> {
    if (order.dryRun) return this.#countErased(rewriter, order);
    return this.#line.run(async () => {
      this.#damaged.clear();
      const outcome = await this.#erase(rewriter, order);
      this.#found = undefined;
      this.#settled = new WeakSet();
      for (const { id } of order.erasures) this.#finishedIds.add(id);
      const live = [...order.erasures, ...this.#remote.erasures];
      this.#finishedIds = new Set(live.map(({ id }) => id).filter((id) => this.#finishedIds.has(id)));
      return outcome;
    });
  }

  async #erase(rewriter: Rewriter, order: EraseOrder): Promise<RemoteErasure> {
    const remote = this.#remote;
    const { erasures, onProgress } = order;
    const ids = idsOf(erasures);
    if (this.#found?.ids !== ids) this.#found = { ids, outcome: nothingErased(order) };
    const { outcome } = this.#found;
    const isDue = (segment: Manifest): boolean => this.#lacksAny(segment, erasures);
    await rewriter.survey(isDue);
    const totalBytes = bytesOf([...remote.segments, ...this.#task.leftovers.others].filter(isDue));
    let readBytes = 0;
    const onPurged = ({ sizeBytes }: Manifest, tally: PurgeTally): void => {
      count(outcome, tally);
      readBytes = Math.min(readBytes + sizeBytes, totalBytes);
      onProgress?.(readBytes, totalBytes);
    };
    const ruleFor = (segment: Manifest): PurgeRule => ({ ...NO_RULE, erasures: this.#erasuresFor(segment, erasures) });
    await this.#purge(rewriter, { isDue, isCertain: () => false, ruleFor, onPurged });
    // The log's start may have passed segments meanwhile, which have then left the catalog as they were.
    if (remote.pendingDeletions.length > 0) await this.#task.deletePassed(rewriter.remoteStorage);
    const versions = await rewriter.step(() => eraseOldVersions(rewriter.remoteStorage, remote));
    const erased = erasures.map(({ id }) => sumOf(remote.segments, (each) => each.erased?.[id] ?? 0));
    return { ...outcome, erased, unreached: [...this.#faults(isDue), ...versions] };
  }

  #faults(isDue: (segment: Manifest) => boolean): string[] {
    const { prefix, segments } = this.#remote;
    const { others, unreadable } = this.#task.leftovers;
    const faults = [
      ...[...segments, ...others].flatMap((each) => (isDue(each) && this.#damaged.get(each.name)?.cause) || []),
      ...unreadable.map(
        ({ name }) => `${prefix}${name} has no sound manifest, and may be the only copy of its records.`,
      ),
    ];
    const more = faults.length - MAX_NAMED_FAULTS;
    return more > 0 ? [...faults.slice(0, MAX_NAMED_FAULTS), `${more} more remote segments cannot be read.`] : faults;
  }

  async #countErased(rewriter: Rewriter, order: EraseOrder): Promise<RemoteErasure> {
    const remote = this.#remote;
    const { io, signal } = rewriter.remoteStorage;
    const { erasures, onProgress } = order;
    const outcome = nothingErased(order);
    const isDue = (segment: Manifest): boolean => erasures.some((each) => lacks(segment, each));
    await rewriter.survey();
    let [readBytes, totalBytes] = [0, bytesOf(remote.segments.filter(isDue))];
    await this.#forEach(rewriter, isDue, async (segment) => {
      const scan = { prefix: remote.prefix, segment, rule: { ...NO_RULE, erasures }, stopsAtChange: false };
      const { tally } = await io.call('scan', scan, signal);
      count(outcome, tally);
      outcome.erased = outcome.erased.map((sum, index) => sum + (tally.erased[index] ?? 0));
      readBytes = Math.min(readBytes + segment.sizeBytes, totalBytes);
      onProgress?.(readBytes, totalBytes);
    });
    return { ...outcome, unreached: this.#faults(isDue) };
  }

  /** Visits the catalog's segments, oldest first and each in a step. It notes those that cannot be read. */
  async #forEach(
    rewriter: Rewriter,
    isWanted: (segment: Manifest) => boolean,
    visit: (segment: Manifest) => Promise<unknown>,
  ): Promise<void> {
    const remote = this.#remote;
    for (let offset = 0; ; ) {
      const next = remote.segments[remote.indexOf(offset)];
      if (!next) return;
      if (!isWanted(next)) offset = next.endOffset;
      else
        await rewriter.step(async () => {
          // The segment may have been replaced during the wait.
          if (remote.segments[remote.indexOf(offset)] !== next) return;
          offset = next.endOffset;
          await this.#unlessDamaged(next, () => visit(next));
        });
    }
  }

  async #unlessDamaged({ name }: Manifest, read: () => Promise<unknown>): Promise<void> {
    const { log, prefix } = this.#remote;
    try {
      await read();
    } catch (error) {
      if (!UNREADABLE.includes(codeOf(error) ?? '')) throw error;
      const cause = `The remote segment ${prefix}${name} cannot be rewritten: ${messageOf(error)}`;
      this.#damaged.set(name, { cause, retryAtMs: log.context.clock.wallMs() + RETRY_DAMAGED_MS });
      // A deposed leader may have replaced it.
      this.#task.doubtListing();
      log.warn(cause);
    }
  }

  async #purge(rewriter: Rewriter, goal: Goal): Promise<void> {
    const remote = this.#remote;
    const { io, signal } = rewriter.remoteStorage;
    // A segment that has been through the filter whole is done, even if its times should make it seem due.
    const done = new Set<string>();
    const isDue = (each: Manifest): boolean =>
      goal.isDue(each) && !this.#damaged.has(each.name) && !done.has(each.name);
    const purge = async (segment: Manifest, keyed?: PurgeOrder['keyed']): Promise<void> => {
      for (const { name } of await this.#purgeSegment(rewriter, segment, goal, keyed)) done.add(name);
    };
    for (let due = remote.segments.filter(isDue); due.length > 0; due = remote.segments.filter(isDue)) {
      if (!remote.log.config.compacts || !remote.isServed || !needsKeys(goal.ruleFor(due[0] as Manifest))) {
        await this.#forEach(rewriter, isDue, purge);
        continue;
      }
      await rewriter.withMap(MAP_SIZE, async (mapId) => {
        const mappedNames = new Set<string>();
        let mapped: Mapped = { fullAtOffset: undefined, lastOffset: -1 };
        await this.#forEach(
          rewriter,
          (each) => mapped.fullAtOffset === undefined && isDue(each),
          async (segment) => {
            const order = { prefix: remote.prefix, segment, mapId, rule: goal.ruleFor(segment) };
            mapped = await io.call('mapPurgedKeys', order, signal);
            remote.traffic.fetchedBytes += segment.sizeBytes;
            mappedNames.add(segment.name);
          },
        );
        const keyed = { mapId, mappedEndOffset: mapped.fullAtOffset ?? Infinity };
        await this.#forEach(
          rewriter,
          ({ name, baseOffset }) => mappedNames.has(name) || baseOffset < mapped.lastOffset,
          (segment) =>
            mappedNames.has(segment.name) ? purge(segment, keyed) : this.#removeEarlier(rewriter, segment, mapId),
        );
      });
    }
    await this.#purgeLeftovers(rewriter, isDue, purge);
  }

  /** Gives the segments that now stand for this one, unless some of its records have had to wait. */
  async #purgeSegment(
    rewriter: Rewriter,
    segment: Manifest,
    goal: Goal,
    keyed: PurgeOrder['keyed'],
  ): Promise<readonly Manifest[]> {
    const remote = this.#remote;
    const { io, signal } = rewriter.remoteStorage;
    const rule = goal.ruleFor(segment);
    const describe = (tally: PurgeTally | undefined): Pick<Manifest, 'erased'> =>
      tally && rule.erasures.length > 0 ? { erased: marksAfter(segment, rule.erasures, tally, remote.erasures) } : {};
    if (!goal.isCertain(segment)) {
      const { tally, ages } = await io.call(
        'scan',
        { prefix: remote.prefix, segment, rule, keyed, stopsAtChange: true },
        signal,
      );
      if (ages) {
        remote.traffic.fetchedBytes += segment.sizeBytes;
        await rewriter.amend(segment, { ...ages, ...describe(tally) });
        goal.onPurged(segment, tally);
        return tally.heldOffset === Infinity ? [segment] : [];
      }
    }
    const spanMs = ageSpanMsOf(remote.log.config);
    const isWide =
      rule.expiry && segment.maxTimestamp - Math.max(segment.firstBatchTimestamp, rule.expiry.stampedBeforeMs) > spanMs;
    const sliceMs = isWide && remote.has(segment) && this.#maySplit() ? spanMs : undefined;
    const filter = { rule, keyed, sliceMs };
    const { manifests, tally } = await rewriter.replace({ segments: [segment], filter, isForced: true, describe });
    if (tally) goal.onPurged(segment, tally);
    return tally?.heldOffset === Infinity ? manifests : [];
  }

  /** Removes a segment's records whose keys' later records are about to go. */
  async #removeEarlier(rewriter: Rewriter, segment: Manifest, mapId: string): Promise<void> {
    if (!(await this.#hasEarlier(rewriter, segment, mapId))) return;
    const filter = { rule: NO_RULE, keyed: { mapId, mappedEndOffset: Infinity } };
    await rewriter.replace({ segments: [segment], filter, isForced: false, describe: () => ({}) });
  }

  #hasEarlier({ remoteStorage: { io, signal } }: Rewriter, segment: Manifest, mapId: string): Promise<boolean> {
    const { prefix, startOffset: fromOffset } = this.#remote;
    return io.call('hasSuperseded', { prefix, segment, mapId, fromOffset }, signal);
  }

  /** Sees to the objects that are no part of the log: other copies, discarded branches and unfinished uploads. */
  async #purgeLeftovers(
    rewriter: Rewriter,
    isDue: (segment: Manifest) => boolean,
    purge: (segment: Manifest) => Promise<void>,
  ): Promise<void> {
    const task = this.#task;
    const due = task.leftovers.others.filter(isDue);
    for (const segment of due) {
      await rewriter.step(async () => {
        if (task.leftovers.others.some(({ name }) => name === segment.name))
          await this.#unlessDamaged(segment, () => purge(segment));
      });
    }
    await this.#removeOrphans(rewriter);
    if (due.length > 0) await rewriter.survey();
  }

  /**
   * An earlier leader may yet finish its orphan, and then delete the segments that it replaces. Once those have been
   * rewritten under this leader, that can do no harm. Uploads go on between the steps, and can add such segments.
   */
  async #removeOrphans(rewriter: Rewriter): Promise<void> {
    const [task, remote] = [this.#task, this.#remote];
    const tried = new Set<string>();
    const isInTheWay = (segment: Manifest): boolean =>
      !task.hasRewritten(segment) &&
      !tried.has(segment.name) &&
      task.leftovers.orphans.some((each) => task.isOfEarlierLeader(each.name) && overlaps(each, segment));
    const isSafe = (orphan: SegmentName): boolean =>
      !task.isOfEarlierLeader(orphan.name) || remote.within(orphan).every((each) => task.hasRewritten(each));
    while (task.leftovers.orphans.length > 0) {
      await task.coverOrphans(rewriter.remoteStorage);
      await this.#forEach(rewriter, isInTheWay, (segment) => {
        tried.add(segment.name);
        return rewriter.replace({
          segments: [segment],
          filter: { rule: NO_RULE },
          isForced: true,
          describe: () => ({}),
        });
      });
      await rewriter.step(async () => {
        if (!remote.segments.some(isInTheWay)) await task.removeOrphans(rewriter.remoteStorage, isSafe);
      });
    }
  }

  /**
   * A compacted log is about to lose local records. Their keys' earlier records must leave the store first, or an old
   * value would return. A leader removes them, and a follower throws until its leader has. See also `StoreComesFirst`.
   */
  async clearEarlier(rewriter: Rewriter, input: PurgeInput, leads: boolean): Promise<void> {
    const { io, signal } = rewriter.remoteStorage;
    const { erasures } = input.rule;
    await rewriter.withMap(MAP_SIZE, async (mapId) => {
      const { lastOffset } = await io.call('mapLocalPurgedKeys', { mapId, input }, signal);
      if (lastOffset < 0) return;
      const isEarlier = ({ baseOffset }: Manifest): boolean => baseOffset < lastOffset;
      if (!leads) return this.#expectCleared(rewriter, isEarlier, mapId);
      const isOwed = (each: Manifest): boolean => this.#lacksAny(each, erasures);
      if (this.#erasedAheadIds !== idsOf(erasures) && this.#remote.segments.some(isOwed)) throw new StoreComesFirst();
      if (erasures.length > 0) await this.#line.run(() => this.#erase(rewriter, { erasures }));
      // This waits for an upload that is under way.
      else await rewriter.step(async () => {});
      await this.#forEach(rewriter, isEarlier, (segment) => this.#removeEarlier(rewriter, segment, mapId));
    });
  }

  /** Does the long part of `clearEarlier`, which then has only the segments that have gone up meanwhile to erase. */
  async eraseAhead(rewriter: Rewriter, erasures: readonly Erasure[]): Promise<void> {
    await this.#line.run(() => this.#erase(rewriter, { erasures }));
    this.#erasedAheadIds = idsOf(erasures);
  }

  /** A follower throws while one of these segments has a record that the map supersedes. */
  async #expectCleared(rewriter: Rewriter, isEarlier: (segment: Manifest) => boolean, mapId: string): Promise<void> {
    const remote = this.#remote;
    const list = (): Promise<void> => this.#task.listAsFollower(rewriter.remoteStorage);
    await list();
    for (const segment of remote.segments.filter(isEarlier)) {
      let isAwaited = false;
      await this.#unlessDamaged(segment, async () => {
        isAwaited = await this.#hasEarlier(rewriter, segment, mapId).catch(async (error: unknown) => {
          if (codeOf(error) === 'KLAMM_REMOTE_DAMAGED') await list();
          if (remote.has(segment)) throw error;
          // The leader has replaced the segment since the first listing, and its successor may have the records too.
          return true;
        });
      });
      if (!isAwaited) continue;
      const message = `${remote.log.dir} waits for its leader to remove the earlier records of some keys from the store.`;
      throw new KlammError('KLAMM_REMOTE_FAILED', message);
    }
  }
}

/** A mark counts the records that its erasure has removed. An erasure that has had to leave some gets none yet. */
function marksAfter(
  { erased = {} }: Manifest,
  erasures: readonly Erasure[],
  tally: PurgeTally,
  live: readonly Erasure[],
): Record<string, number> {
  if (tally.heldOffset < Infinity) return erased;
  const kept = Object.entries(erased).filter(([id]) => live.some((each) => each.id === id));
  return Object.fromEntries([
    ...kept,
    ...erasures.map(({ id }, at) => [id, (erased[id] ?? 0) + (tally.erased[at] ?? 0)]),
  ]);
}
