import { NotReady } from '../../platform/disk/not-ready.ts';
import { messageOf } from '../../platform/errors.ts';
import { backoffMs, type Timer } from '../../platform/time/clock.ts';
import type { FoldedRecord } from '../runtime/fold.ts';
import type { CoordinatorParts, InternalTopic } from '../runtime/internal-topic.ts';
import type { Shard } from '../runtime/runtime.ts';
import { isOnlyReplica, type ShardLog } from '../runtime/shard-log.ts';
import { sendMarkers } from './markers.ts';
import { reconcile } from './reconcile.ts';
import { planComplete } from './rules.ts';
import {
  decodeKey,
  decodeValue,
  encodeKey,
  encodeValue,
  isCommitted,
  isPrepared,
  isUnfinished,
  type Transaction,
  transactionLevel,
} from './transaction.ts';

const FIRST_MARKER_BACKOFF_MS = 5;
const MAX_MARKER_BACKOFF_MS = 500;
/** A long id counts as one id for each run of this many characters, so that long ids cannot fill the memory. */
const CHARACTERS_PER_ID = 256;

export const weightOf = (id: string): number => Math.ceil(id.length / CHARACTERS_PER_ID);

/** The transactional ids of one partition of __transaction_state. Each id takes one change at a time. */
export class TransactionShard implements Shard {
  readonly log: ShardLog;
  /** The id that has gone longest without a change comes first. */
  readonly transactions = new Map<string, Transaction>();
  /** The work under way for each id that is being changed. The promises never reject. */
  readonly busy = new Map<string, Promise<void>>();
  /** The sum of `weightOf` over the ids. */
  weight = 0;
  readonly #parts: CoordinatorParts;
  readonly #topic: InternalTopic;
  /** The prepared transactions whose markers could not all be written. */
  readonly #retries = new Map<string, { timer: Timer; failures: number }>();
  /** The ids whose latest record is in the log, though the wait for its commit has failed. */
  readonly #inDoubt = new Set<string>();

  constructor(parts: CoordinatorParts, topic: InternalTopic, log: ShardLog) {
    this.#parts = parts;
    this.#topic = topic;
    this.log = log;
  }

  applyRecords(records: FoldedRecord[]): void {
    for (const { key, value } of records) {
      const id = key ? decodeKey(key) : undefined;
      if (id === undefined) continue;
      const transaction = value && decodeValue(value);
      if (this.transactions.delete(id)) this.weight -= weightOf(id);
      if (!transaction) continue;
      this.transactions.set(id, transaction);
      this.weight += weightOf(id);
    }
  }

  async onLoaded(): Promise<void> {
    // A decision in the log's tail could still be lost, so nothing is done about it until it is committed.
    await this.log.uncommitted;
    this.log.expectOpen();
    if (isOnlyReplica(this.log.partition)) await reconcile(this.#parts, this.transactions, (id) => this.forget(id));
    for (const [id, transaction] of this.transactions) if (isPrepared(transaction)) this.#resume(id);
  }

  onUnloaded(): void {
    for (const { timer } of this.#retries.values()) timer.cancel();
  }

  /** Throws NotReady while the id is being changed, or its latest change could still be lost. */
  expectIdle(id: string): void {
    this.log.expectOpen();
    const work = this.busy.get(id) ?? (this.#inDoubt.has(id) ? this.occupy(id, this.#endDoubt(id)) : undefined);
    if (work) throw new NotReady(this.#topic.inTime(work));
  }

  async #endDoubt(id: string): Promise<void> {
    await this.log.whenCommitted();
    this.#inDoubt.delete(id);
  }

  /** Keeps other requests for the id waiting until `work` has ended. */
  occupy<T>(id: string, work: Promise<T>): Promise<T> {
    const release = (): void => void this.busy.delete(id);
    this.busy.set(id, work.then(release, release));
    return work;
  }

  /** The ids that may expire, the longest unused first. */
  *idleIds(): Generator<[id: string, updatedMs: number], undefined> {
    for (const [id, transaction] of this.transactions) {
      if (!this.log.isOpen || !this.log.partition.stored?.servedLog) return;
      if (!isUnfinished(transaction) && !this.busy.has(id)) yield [id, transaction.updatedMs];
    }
  }

  /** Null removes the id. As with `ShardLog.append`, there is a promise only if the record is not committed yet. */
  put(id: string, transaction: Transaction | null): Promise<void> | undefined {
    if (!transaction) this.#inDoubt.delete(id);
    const value = transaction && encodeValue(transaction, transactionLevel(this.#parts.controller.image));
    const committed = this.log.append([{ key: encodeKey(id), value }]);
    // The object has fields that an older version of the record cannot hold.
    if (transaction) this.transactions.set(id, transaction);
    return committed?.catch((error: unknown) => {
      if (transaction) this.#inDoubt.add(id);
      // A decision may yet be committed, and its producer may never ask again.
      if (transaction && isPrepared(transaction)) this.#retryLater(id, 0, messageOf(error));
      throw error;
    });
  }

  /** Removes an id whose record is wrong, which fences its producer. */
  forget(id: string): Promise<void> | undefined {
    const committed = this.put(id, null);
    const cause = 'a partition contradicts its record, as after a loss of power';
    const message = `The transactional id "${id}" is forgotten, since ${cause}. Its producer must start again.`;
    this.#parts.machine.logger.warn(message);
    return committed;
  }

  /**
   * If the id's transaction is prepared, sends its markers once and records it as complete. If any is not written, the
   * transaction stays prepared with the partitions that lack theirs, and is tried again after a back-off. The caller
   * occupies the id. This never rejects.
   */
  async finish(id: string): Promise<void> {
    const transaction = this.transactions.get(id);
    if (!transaction || !isPrepared(transaction) || !this.log.isOpen) return;
    const { partition } = this.log;
    const { timer, failures = 0 } = this.#retries.get(id) ?? {};
    timer?.cancel();
    this.#retries.delete(id);
    const { producerId, producerEpoch, protocol } = transaction;
    const marker = {
      producerId,
      producerEpoch,
      protocol,
      commits: isCommitted(transaction),
      decidedMs: transaction.updatedMs,
      coordinatorEpoch: partition.image.leaderEpoch,
      hasNoRival: isOnlyReplica(partition),
    };
    try {
      // A coordinator whose log is offline sends no markers.
      partition.logFor(-1);
      if (this.#inDoubt.has(id)) await this.#endDoubt(id);
      const faults = await sendMarkers(this.#parts, marker, transaction.partitions, () => this.log.isOpen);
      this.transactions.set(id, { ...transaction, partitions: new Set(faults.keys()) });
      if (faults.size > 0) this.#retryLater(id, failures, [...faults][0]?.join(' lacks its marker: '));
      else await this.put(id, planComplete(transaction, this.#parts.machine.clock.wallMs()));
    } catch (error) {
      this.#retryLater(id, failures, messageOf(error));
    }
  }

  #retryLater(id: string, failures: number, cause: string | undefined): void {
    if (!this.log.isOpen) return;
    const delayMs = backoffMs(FIRST_MARKER_BACKOFF_MS, failures, MAX_MARKER_BACKOFF_MS);
    // A change of leader is over sooner, and deserves no warning.
    if (delayMs === MAX_MARKER_BACKOFF_MS)
      this.log.partition.stored?.log?.warn(`The transaction of "${id}" cannot end yet. ${cause}`);
    const timer = this.#parts.machine.clock.after(delayMs, () => this.#resume(id));
    this.#retries.set(id, { timer, failures: failures + 1 });
  }

  #resume(id: string): void {
    const work = this.busy.get(id);
    if (work) void work.then(() => this.#resume(id));
    else void this.occupy(id, this.finish(id));
  }
}
