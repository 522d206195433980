import { isTrusted } from '../metadata/decisions/election.ts';
import { messageOf } from '../platform/errors.ts';
import { sumOf } from '../platform/lists.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { backoffMs, type Timer } from '../platform/time/clock.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { FetchSpan } from '../protocol/own-messages.ts';
import { ReplicaFetch } from '../protocol/replica-fetch.ts';
import type { OffsetSpan } from '../storage/format/segment-list.ts';
import { checkedFollowerBatches } from '../storage/log/append-as-follower.ts';
import { auditChanged } from '../storage/log/checks.ts';
import type { Log } from '../storage/log/log.ts';
import { hasMissingRanges, healLog, type Piece } from '../storage/manager/heal.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { truncateLog } from '../storage/manager/truncate.ts';
import { hideRecordsBefore } from './leader-state.ts';
import type { Partition, PartitionContext } from './partition.ts';
import type { Peers } from './peers.ts';

const MAX_CONCURRENT_REPAIRS = 4;
const FIRST_RETRY_MS = 50;
/** This limit holds while the damage keeps the replica out of sync. */
const MAX_URGENT_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;
const MAX_NAMED_SPANS = 5;

/** What one attempt has learnt from the partition's leader. */
interface LeaderVerdict {
  /** The leader could not be reached, or could not tell. */
  isPending: boolean;
  /** The first offset at which the leader's log is not known to match this one. */
  divergingOffset: number;
}

/**
 * Fetches what this broker's logs lack from other replicas, or from the remote store. A replica is out of sync from the
 * moment that damage is found until it is whole, or its leader is known to lack the same.
 */
export class LogRepairer {
  readonly #context: PartitionContext;
  readonly #peers: Peers | undefined;
  readonly #turns = new Semaphore(MAX_CONCURRENT_REPAIRS);
  readonly #repairs = new Map<Partition, { failures: number; timer?: Timer; running?: Promise<void> | undefined }>();
  #state: 'waiting' | 'started' | 'closed' = 'waiting';

  constructor(context: PartitionContext, peers: Peers | undefined) {
    this.#context = context;
    this.#peers = peers;
  }

  /** Starts a repair if one is needed, after a log has been loaded, found damaged, or given another replica. */
  consider(partition: Partition, { hasNewDamage = false } = {}): void {
    const known = this.#repairs.get(partition);
    if ((known && !hasNewDamage) || !this.#needsWork(partition)) return;
    if (this.#otherReplicasOf(partition).length > 0) partition.needsRepair = true;
    if (known) known.failures = 0;
    else this.#repairs.set(partition, { failures: 0 });
    this.#schedule(partition, 0);
  }

  start(): void {
    if (this.#state !== 'waiting') return;
    this.#state = 'started';
    for (const partition of this.#repairs.keys()) this.#schedule(partition, 0);
  }

  /** Attempts that are under way end with their logs or their connections. */
  close(): void {
    this.#state = 'closed';
    for (const { timer } of this.#repairs.values()) timer?.cancel();
  }

  #needsWork(partition: Partition): boolean {
    const log = partition.stored?.servedLog;
    if (!log) return false;
    if (this.#otherReplicasOf(partition).length === 0)
      return (log.remote ?? log.config.tiering) !== undefined && hasMissingRanges(log);
    return hasMissingRanges(log) || log.segments.changed.length > 0;
  }

  /** The leader comes first, and then the replicas that are in sync. */
  #otherReplicasOf({ image: { leader, isr, replicas } }: Partition): number[] {
    return [...new Set([leader, ...isr, ...replicas])].filter((id) => id >= 0 && id !== this.#context.nodeId);
  }

  #schedule(partition: Partition, delayMs: number): void {
    const repair = this.#repairs.get(partition);
    if (!repair || repair.running || this.#state !== 'started') return;
    repair.timer?.cancel();
    repair.timer = this.#context.clock.after(delayMs, async () => {
      repair.running = this.#turns.run(() => this.#attempt(partition));
      await repair.running;
      repair.running = undefined;
      if (this.#needsWork(partition)) {
        const maxMs = partition.needsRepair ? MAX_URGENT_RETRY_MS : MAX_RETRY_MS;
        this.#schedule(partition, backoffMs(FIRST_RETRY_MS, repair.failures++, maxMs));
      } else {
        this.#repairs.delete(partition);
        partition.needsRepair = false;
      }
    });
  }

  async #attempt(partition: Partition): Promise<void> {
    const { stored } = partition;
    const log = stored?.servedLog;
    if (!stored || !log || this.#state === 'closed') return;
    try {
      await auditChanged(log);
      if (hasMissingRanges(log)) await this.#repair(partition, stored, log);
    } catch (error) {
      log.warn(`What it lacks has not been fetched yet: ${messageOf(error)}`);
    }
  }

  async #repair(partition: Partition, stored: StoredLog, log: Log): Promise<void> {
    const { leaderEpoch } = partition.image;
    const verdict: LeaderVerdict = { isPending: false, divergingOffset: Infinity };
    const fetchSpan = async (span: OffsetSpan): Promise<Piece | undefined> =>
      (await this.#fromReplicas(partition, log, span, verdict)) ?? (await this.#fromStore(log, span));
    const repaired = await healLog(stored, fetchSpan, async (step) => {
      // The next term would not know to wait for the follower that is being added to the ISR.
      if (partition.leaderState?.isr.isExpanding) {
        throw new Error('a change of its in-sync replicas is under way.');
      }
      if (this.#otherReplicasOf(partition).length > 0) partition.needsRepair = true;
      await partition.replaceLog(step);
    });
    if (repaired.length > 0) {
      const { name } = partition;
      const message = `${name} is healed from another copy: ${describeSpans(repaired)}.`;
      this.#context.logger.info(message, { event: 'healing', partition: name });
    } else if (partition.image.leaderEpoch !== leaderEpoch || verdict.isPending) {
      // The next attempt asks the leader again.
    } else if (verdict.divergingOffset === Infinity) {
      partition.needsRepair = false;
    } else if (!isTrusted(partition.image, this.#context.nodeId)) {
      const offset = verdict.divergingOffset;
      await partition.replaceLog(() => truncateLog(stored, offset, { keepsBytes: true }));
      const cause = 'it is damaged from there on, and its leader has other records or none';
      this.#context.logger.warn(`${partition.name} is truncated to offset ${offset}, since ${cause}.`);
    }
  }

  async #fromReplicas(partition: Partition, log: Log, span: OffsetSpan, verdict: LeaderVerdict) {
    const { topic, index, image } = partition;
    const lastEpoch = log.epochs.epochAt(span.endOffset - 1);
    const request = { topicId: topic.id, partition: index, currentLeaderEpoch: image.leaderEpoch, lastEpoch, ...span };
    let leaderErrorCode: number | undefined;
    for (const id of this.#otherReplicasOf(partition)) {
      // The epoch history may have been rebuilt from the very batch that is damaged.
      const hasAgreed = (partition.leaderState?.isr.follower(id)?.logEndOffset ?? -1) >= span.endOffset;
      const response = await this.#peers?.call(id, FetchSpan, 0, { ...request, hasAgreed }).catch(() => undefined);
      if (id === image.leader) leaderErrorCode = response?.errorCode;
      if (response?.errorCode !== ErrorCode.NONE) continue;
      if (!mayReviveValues(partition, span, response)) return pieceOf(response.batches, span, log);
    }
    if (partition.isLeader) return undefined;
    if (leaderErrorCode === ErrorCode.NONE) {
      // Only a whole new copy is without those values.
      verdict.divergingOffset = log.localLogStartOffset;
    } else if (leaderErrorCode === ErrorCode.FENCED_LEADER_EPOCH) {
      verdict.divergingOffset = Math.min(verdict.divergingOffset, span.baseOffset);
    } else if (leaderErrorCode === ErrorCode.OFFSET_OUT_OF_RANGE) {
      await this.#followLeaderStart(partition, log, span, verdict);
    } else verdict.isPending ||= leaderErrorCode !== ErrorCode.CORRUPT_MESSAGE;
    return undefined;
  }

  /** The leader's local log starts after the span does, and may have the rest of it. A fetch below the start tells where. */
  async #followLeaderStart({ topic, index, image }: Partition, log: Log, span: OffsetSpan, verdict: LeaderVerdict) {
    const partitions = [{ partition: index, currentLeaderEpoch: image.leaderEpoch, fetchOffset: -1 }];
    const request = { replicaState: { replicaId: this.#context.nodeId }, topics: [{ topicId: topic.id, partitions }] };
    const response = await this.#peers?.call(image.leader, ReplicaFetch, 17, request).catch(() => undefined);
    const { errorCode, localOffset = -1 } = response?.responses[0]?.partitions[0] ?? {};
    if (errorCode !== ErrorCode.OFFSET_MOVED_TO_TIERED_STORAGE) {
      if (errorCode === ErrorCode.OFFSET_OUT_OF_RANGE) hideRecordsBefore(log, Math.min(localOffset, log.logEndOffset));
      verdict.isPending = true;
    } else if (localOffset < span.endOffset) {
      // Unless the remote store has the span's start, only a new start like a new follower's gets the rest back.
      verdict.divergingOffset = Math.min(verdict.divergingOffset, span.baseOffset);
    }
  }

  async #fromStore(log: Log, span: OffsetSpan): Promise<Piece | undefined> {
    // An unreachable remote store is reported elsewhere, and must not keep this replica out of sync.
    const bytes = await this.#context.tiers?.readUploaded(log, span.baseOffset).catch(() => undefined);
    const [first] = bytes ? checkedFollowerBatches(bytes, span.baseOffset, Infinity) : [];
    const isOfThisLog = first && first.header.leaderEpoch === log.epochs.epochAt(span.baseOffset);
    return bytes && isOfThisLog ? pieceOf(bytes, span, log) : undefined;
  }
}

/**
 * An erasure or a maximum age takes a key's earlier values along with its record. A log that gets the span without that
 * record cannot tell the key, and would keep them, unless it has been compacted that far.
 */
function mayReviveValues(
  { stored }: Partition,
  { baseOffset, endOffset }: OffsetSpan,
  { batches, purgedOffset }: { batches: Buffer; purgedOffset: number },
): boolean {
  const fromOffset = Math.max(baseOffset, stored?.cleanedOffset ?? 0);
  if (!stored?.log?.config.compacts || Math.min(purgedOffset, endOffset) <= fromOffset) return false;
  const headers = checkedFollowerBatches(batches, baseOffset, Infinity).map(({ header }) => header);
  const offsetCount = (headers.at(-1)?.lastOffset ?? endOffset) + 1 - baseOffset;
  return sumOf(headers, ({ recordCount }) => recordCount) < offsetCount;
}

/** The batches within the span, or undefined if the first lies outside it and so would overlap the log's own. */
function pieceOf(bytes: Buffer, { baseOffset, endOffset }: OffsetSpan, log: Log): Piece | undefined {
  if (bytes.length === 0) return { bytes, nextOffset: endOffset };
  const batches = checkedFollowerBatches(bytes, baseOffset, Infinity).filter(
    ({ header }) => header.lastOffset < endOffset,
  );
  const [first, last] = [batches[0]?.header, batches.at(-1)?.header];
  // The log's start may lie inside a batch.
  if (!first || !last || (first.baseOffset < baseOffset && baseOffset > log.localLogStartOffset)) return undefined;
  const sizeBytes = batches.reduce((sum, { header }) => sum + header.sizeBytes, 0);
  return { bytes: bytes.subarray(0, sizeBytes), nextOffset: last.lastOffset + 1 };
}

function describeSpans(spans: readonly OffsetSpan[]): string {
  const named = spans.slice(0, MAX_NAMED_SPANS).map(({ baseOffset, endOffset }) => {
    return endOffset > baseOffset
      ? `offsets ${baseOffset} to ${endOffset - 1}`
      : `stray bytes before offset ${endOffset}`;
  });
  return `${named.join(', ')}${spans.length > named.length ? ` and ${spans.length - named.length} more places` : ''}`;
}
