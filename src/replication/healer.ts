import { isTrusted } from '../metadata/decisions/election.ts';
import { messageOf } from '../platform/errors.ts';
import type { Machine } from '../platform/machine.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { backoffMs, type Timer } from '../platform/time/clock.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { FetchSpan } from '../protocol/own-messages.ts';
import type { OffsetSpan } from '../storage/format/segment-list.ts';
import { checkedFollowerBatches } from '../storage/log/append-as-follower.ts';
import { auditChanged } from '../storage/log/checks.ts';
import type { Log } from '../storage/log/log.ts';
import { hasLacks, healLog, type Piece } from '../storage/manager/heal.ts';
import type { StoredLog } from '../storage/manager/stored-log.ts';
import { truncateLog } from '../storage/manager/truncate.ts';
import type { RemoteLogManager } from '../storage/remote/remote-log-manager.ts';
import type { Partition } from './partition.ts';
import type { Replication } from './replication.ts';

const MAX_CONCURRENT_HEALINGS = 4;
const FIRST_RETRY_MS = 50;
/** While the replica is out of sync for what it lacks. */
const MAX_URGENT_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;
const MAX_NAMED_SPANS = 5;

/** What one try has learnt from the partition's leader. */
interface LeaderResponses {
  /** It could not be asked, or could not say. */
  isAwaited: boolean;
  /** The first offset at which its log is not known to be this one. */
  divergingOffset: number;
}

/**
 * Fetches what this broker's logs lack from other replicas, or from the remote store. A replica is out of sync from the
 * moment that damage is found until it is whole, or its leader is known to lack the same.
 */
export class Healer {
  readonly #machine: Machine;
  readonly #replication: Replication | undefined;
  readonly #turns = new Semaphore(MAX_CONCURRENT_HEALINGS);
  readonly #patients = new Map<Partition, { failures: number; timer?: Timer; running?: Promise<void> | undefined }>();
  #ownTiers: RemoteLogManager | undefined;
  #state: 'waiting' | 'started' | 'closed' = 'waiting';

  constructor(machine: Machine, replication: Replication | undefined) {
    this.#machine = machine;
    this.#replication = replication;
  }

  /** For a log that has been loaded, has had damage found in it, or may have gained another copy. */
  consider(partition: Partition, { isNews = false } = {}): void {
    const known = this.#patients.get(partition);
    if ((known && !isNews) || !this.#needsWork(partition)) return;
    if (this.#peersOf(partition).length > 0) partition.isLacking = true;
    if (known) known.failures = 0;
    else this.#patients.set(partition, { failures: 0 });
    this.#schedule(partition, 0);
  }

  /** In a cluster, replication has the tiers. */
  start(tiers?: RemoteLogManager): void {
    this.#ownTiers = tiers;
    if (this.#state !== 'waiting') return;
    this.#state = 'started';
    for (const partition of this.#patients.keys()) this.#schedule(partition, 0);
  }

  /** Tries that are under way end with their logs or their connections. */
  close(): void {
    this.#state = 'closed';
    for (const { timer } of this.#patients.values()) timer?.cancel();
  }

  #needsWork(partition: Partition): boolean {
    const log = partition.stored?.servedLog;
    if (!log) return false;
    if (this.#peersOf(partition).length === 0) return (log.remote ?? log.config.tiering) !== undefined && hasLacks(log);
    return hasLacks(log) || log.segments.changed.length > 0;
  }

  /** The leader comes first, and then those that are in sync. */
  #peersOf({ image: { leader, isr, replicas } }: Partition): number[] {
    const ownId = this.#replication?.nodeId;
    if (ownId === undefined || replicas.length === 1) return [];
    return [...new Set([leader, ...isr, ...replicas])].filter((id) => id >= 0 && id !== ownId);
  }

  #schedule(partition: Partition, delayMs: number): void {
    const patient = this.#patients.get(partition);
    if (!patient || patient.running || this.#state !== 'started') return;
    patient.timer?.cancel();
    patient.timer = this.#machine.clock.after(delayMs, async () => {
      patient.running = this.#turns.run(() => this.#try(partition));
      await patient.running;
      patient.running = undefined;
      if (this.#needsWork(partition)) {
        const maxMs = partition.isLacking ? MAX_URGENT_RETRY_MS : MAX_RETRY_MS;
        this.#schedule(partition, backoffMs(FIRST_RETRY_MS, patient.failures++, maxMs));
      } else {
        this.#patients.delete(partition);
        partition.isLacking = false;
      }
    });
  }

  async #try(partition: Partition): Promise<void> {
    const { stored } = partition;
    const log = stored?.servedLog;
    if (!stored || !log || this.#state === 'closed') return;
    try {
      await auditChanged(log);
      if (hasLacks(log)) await this.#heal(partition, stored, log);
    } catch (error) {
      log.warn(`What it lacks has not been fetched yet: ${messageOf(error)}`);
    }
  }

  async #heal(partition: Partition, stored: StoredLog, log: Log): Promise<void> {
    const { leaderEpoch } = partition.image;
    const leaders: LeaderResponses = { isAwaited: false, divergingOffset: Infinity };
    const fetchSpan = async (span: OffsetSpan): Promise<Piece | undefined> =>
      (await this.#fromPeers(partition, log, span, leaders)) ?? (await this.#fromStore(log, span));
    const healed = await healLog(stored, fetchSpan, async (step) => {
      // A new leadership would not know to wait for a follower that may be about to count as in sync.
      if (partition.leaderState?.followers.all.some(({ isProposed }) => isProposed)) {
        throw new Error('a change of its in-sync replicas is under way.');
      }
      if (this.#peersOf(partition).length > 0) partition.isLacking = true;
      await this.#replaceLog(partition, step);
    });
    if (healed.length > 0) {
      const { name } = partition;
      const message = `${name} is healed from another copy: ${describeSpans(healed)}.`;
      this.#machine.logger.info(message, { event: 'healing', partition: name });
    } else if (partition.image.leaderEpoch !== leaderEpoch || leaders.isAwaited) {
      // The next try asks again.
    } else if (leaders.divergingOffset === Infinity) {
      partition.isLacking = false;
    } else if (!isTrusted(partition.image, this.#replication?.nodeId ?? -1)) {
      const offset = leaders.divergingOffset;
      await this.#replaceLog(partition, () => truncateLog(stored, offset, { keepsBytes: true }));
      const cause = 'it is damaged there, and its leader has other records';
      this.#machine.logger.warn(`${partition.name} is truncated to offset ${offset}, since ${cause}.`);
    }
  }

  #replaceLog(partition: Partition, step: () => Promise<void>): Promise<void> {
    return partition.withoutRole(() => step().finally(() => this.#tiers?.refresh()), { endsRole: true });
  }

  get #tiers(): RemoteLogManager | undefined {
    return this.#ownTiers ?? this.#replication?.tiers;
  }

  async #fromPeers(partition: Partition, log: Log, span: OffsetSpan, leaders: LeaderResponses) {
    const { topic, index, image } = partition;
    const lastEpoch = log.epochs.epochAt(span.endOffset - 1);
    const request = { topicId: topic.id, partition: index, currentLeaderEpoch: image.leaderEpoch, lastEpoch, ...span };
    let leadersCode: number | undefined;
    for (const id of this.#peersOf(partition)) {
      const response = await this.#replication?.peers.call(id, FetchSpan, 0, request).catch(() => undefined);
      if (response?.errorCode === ErrorCode.NONE) return pieceOf(response.batches, span, log);
      if (id === image.leader) leadersCode = response?.errorCode;
    }
    if (partition.isLeader) return undefined;
    if (leadersCode === ErrorCode.FENCED_LEADER_EPOCH) {
      leaders.divergingOffset = Math.min(leaders.divergingOffset, span.baseOffset);
    } else {
      leaders.isAwaited ||= leadersCode !== ErrorCode.CORRUPT_MESSAGE && leadersCode !== ErrorCode.OFFSET_OUT_OF_RANGE;
    }
    return undefined;
  }

  async #fromStore(log: Log, span: OffsetSpan): Promise<Piece | undefined> {
    // The tiers report a store that cannot be asked, and it must not keep this replica out of sync.
    const bytes = await this.#tiers?.readUploaded(log, span.baseOffset).catch(() => undefined);
    const [first] = bytes ? checkedFollowerBatches(bytes, span.baseOffset, Infinity) : [];
    const isOfThisLog = first && first.header.leaderEpoch === log.epochs.epochAt(span.baseOffset);
    return bytes && isOfThisLog ? pieceOf(bytes, span, log) : undefined;
  }
}

/** The batches that lie within the span. Undefined if the first does not, and so would overlap the log's own. */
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
