import { agreedValue } from '../../config/precedence.ts';
import { messageOf } from '../../platform/errors.ts';
import { Scheduler } from '../../platform/time/scheduler.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import type { Partition } from '../../replication/partition.ts';
import { type CoordinatorParts, InternalTopic, partitionIndexFor } from '../runtime/internal-topic.ts';
import { idleIds, MAX_TRANSACTIONAL_IDS, makeRoom } from './expiry.ts';
import { finish } from './finish.ts';
import { expectNoneHanging, HangingTransactions } from './hanging.ts';
import { OwnedPartitions } from './owned-partitions.ts';
import { reconcile, warnOfForgotten } from './reconcile.ts';
import {
  type EndRequest,
  expectOwner,
  LAST_EPOCH,
  type Occasion,
  planAdd,
  planComplete,
  planEnd,
  planFence,
  planInit,
  stillEnding,
} from './rules.ts';
import { Store } from './store.ts';
import { BUMPING, isPrepared, NONE, type ProducerIdentity, splitName, type Transaction } from './transaction.ts';
import { type Findings, hasCommitted, type OpenTransaction, standingOf, termOf, Verdict } from './verdict.ts';
import { notAdded, verify } from './verification.ts';

/** Expiry gives the thread back after this many ids. */
const EXPIRIES_PER_TURN = 256;

export interface TransactionalProducer extends ProducerIdentity {
  readonly transactionalId: string;
}

export interface Admission extends TransactionalProducer {
  readonly partition: Partition;
  /** Whether the write itself adds the partition to the transaction, as in Kafka 4's protocol. */
  readonly adds: boolean;
  /** The names of the other partitions that the request writes to, so that one record adds them all. */
  readonly alongside?: readonly string[];
}

/**
 * Takes the requests for each transactional id one at a time, so where Kafka would have a client retry, it waits.
 * Every rejection is an ApiError.
 */
export class TransactionCoordinator {
  readonly topic: InternalTopic;
  readonly #parts: CoordinatorParts;
  readonly #store: Store;
  /** Only in a cluster. */
  readonly #ownedPartitions: OwnedPartitions | undefined;
  readonly #scheduler: Scheduler;
  readonly #hanging: HangingTransactions;
  /** The ids that are being changed. The promises never reject. */
  readonly #busy = new Map<string, Promise<void>>();
  readonly #isBusy = (id: string): boolean => this.#busy.has(id);
  #loading: Promise<void> | undefined;
  #isReconciled = false;
  #hasBeenFull = false;

  constructor(parts: CoordinatorParts) {
    this.#parts = parts;
    this.topic = new InternalTopic(parts, {
      name: '__transaction_state',
      partitionCount: this.#setting('transaction.state.log.num.partitions'),
      replicationFactor: this.#setting('transaction.state.log.replication.factor'),
      settings: {
        'cleanup.policy': 'compact',
        'compression.type': 'uncompressed',
        'min.insync.replicas': parts.replicas.replication
          ? String(this.#setting('transaction.state.log.min.isr'))
          : '1',
        'segment.bytes': String(this.#setting('transaction.state.log.segment.bytes')),
        'unclean.leader.election.enable': 'false',
      },
      codec: 'none',
    });
    this.#store = new Store(parts, this.topic);
    this.#scheduler = new Scheduler(parts.machine);
    this.#hanging = new HangingTransactions(parts, this);
    if (parts.replicas.replication) this.#ownedPartitions = this.#openOwnedPartitions();
  }

  #openOwnedPartitions(): OwnedPartitions {
    const { topic } = this;
    const ownedPartitions = new OwnedPartitions({
      topic,
      store: this.#store,
      whenIdle: (home) =>
        Promise.all(
          [...this.#busy].flatMap(([id, work]) =>
            topic.partitions[partitionIndexFor(id, topic.partitions.length)] === home ? [work] : [],
          ),
        ),
      onLoaded: (home) => {
        for (const [id, entry] of this.#store.entries) {
          if (entry.home === home && isPrepared(entry.transaction)) void this.#occupy(id, this.#resume(id));
        }
      },
    });
    topic.watch((home) => ownedPartitions.update(home));
    for (const home of topic.partitions) ownedPartitions.update(home);
    return ownedPartitions;
  }

  #setting(name: string): number {
    return Number(agreedValue(name, this.#parts.layers()));
  }

  start(): void {
    const overdueMs = this.#setting('transaction.abort.timed.out.transaction.cleanup.interval.ms');
    const expiryMs = this.#setting('transaction.remove.expired.transaction.cleanup.interval.ms');
    this.#scheduler.repeat(overdueMs, overdueMs, () => this.#endOverdue());
    // A stop does not wait for other brokers' responses.
    this.#scheduler.repeat(overdueMs, overdueMs, () => void this.#hanging.sweep());
    this.#scheduler.repeat(expiryMs, expiryMs, () => this.#expire());
    void this.#whenLoaded();
  }

  async close(): Promise<void> {
    this.#store.isClosed = true;
    this.#hanging.isClosed = true;
    await Promise.all([this.#scheduler.stop(), this.#loading]);
    // In a cluster the next coordinator finishes what waits for other brokers.
    if (!this.#ownedPartitions) await Promise.all(this.#busy.values());
  }

  /** Undefined if the store can be used now. Otherwise wait, and ask again. */
  #whenLoaded(): Promise<void> | undefined {
    if (this.#ownedPartitions || this.#loading || this.#store.isClosed || this.#store.isCurrent) return this.#loading;
    return this.#load();
  }

  /** Nothing else runs meanwhile, since no id's record can be trusted until it is compared with the partitions. */
  #load(): Promise<void> {
    const { machine } = this.#parts;
    const store = this.#store;
    const load = async (): Promise<void> => {
      await Promise.all([machine.clock.nextTurn(), ...this.#busy.values()]);
      await store.load();
      if (store.isClosed) return;
      this.#isReconciled = await reconcile(this.#parts, store);
      await Promise.all(
        [...store.entries].flatMap(([id, { transaction }]) => (isPrepared(transaction) ? [this.#resume(id)] : [])),
      );
    };
    this.#loading = load()
      .catch((error: unknown) => machine.logger.error(`Transactions were not recovered: ${messageOf(error)}`))
      .finally(() => {
        this.#loading = undefined;
      });
    return this.#loading;
  }

  #whenFree(id: string): Promise<void> | undefined {
    if (this.#store.isClosed) throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, 'The broker is stopping.');
    const wait = this.#ownedPartitions?.whenLoaded(id) ?? this.#whenLoaded() ?? this.#busy.get(id);
    return wait && this.topic.soon(wait);
  }

  #occupy<T>(id: string, work: Promise<T>): Promise<T> {
    const release = (): void => void this.#busy.delete(id);
    this.#busy.set(id, work.then(release, release));
    return work;
  }

  /**
   * Stores what `plan` decides, and if that is the end of a transaction, carries it out as far as the disks allow.
   * A cluster answers once the decision is committed, and the id stays busy until its markers are.
   */
  async #change(
    id: string,
    plan: (current: Transaction | undefined) => Transaction | Promise<Transaction>,
  ): Promise<Transaction> {
    for (let wait = this.#whenFree(id); wait; wait = this.#whenFree(id)) await wait;
    const store = this.#store;
    const decide = async (): Promise<Transaction> => {
      await this.#resume(id);
      const current = store.get(id);
      const next = await plan(current);
      if (next === current) return next;
      if (!current) this.#makeRoom(id);
      await store.put(id, next);
      return next;
    };
    const decided = decide();
    const carryOut = async (): Promise<Transaction> => {
      const next = await decided;
      if (isPrepared(next)) await finish(this.#parts, store, id, { isResumed: false });
      return next;
    };
    const done = this.#occupy(id, carryOut());
    return this.#ownedPartitions ? this.topic.soon(decided) : done;
  }

  #resume(id: string): Promise<void> {
    return finish(this.#parts, this.#store, id, { isResumed: true });
  }

  #makeRoom(id: string): void {
    if (!makeRoom(this.#store, id, this.#isBusy, this.#parts.machine.clock.wallMs()) || this.#hasBeenFull) return;
    this.#hasBeenFull = true;
    const advice = 'Reuse ids, or lower transactional.id.expiration.ms.';
    this.#parts.machine.logger.warn(
      `There are ${MAX_TRANSACTIONAL_IDS} transactional ids, so the longest unused now expire early. ${advice}`,
    );
  }

  async #occasion(needsProducerId: boolean): Promise<Occasion> {
    const spareProducerId = needsProducerId ? await this.newProducerId() : NONE;
    return { spareProducerId, nowMs: this.#parts.machine.clock.wallMs() };
  }

  newProducerId(): Promise<number> {
    return this.#parts.controller.nextProducerId().catch((error: unknown) => {
      // No block of ids could be stored. Clients retry this code.
      throw error instanceof ApiError ? new ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, error.message) : error;
    });
  }

  /** Gives the id to a producer, and fences the one that had it. */
  async init(id: string, timeoutMs: number, held: ProducerIdentity | undefined): Promise<ProducerIdentity> {
    if (timeoutMs <= 0 || timeoutMs > this.#setting('transaction.max.timeout.ms')) {
      const message = `A timeout of ${timeoutMs} ms is not between 1 and transaction.max.timeout.ms.`;
      throw new ApiError(ErrorCode.INVALID_TRANSACTION_TIMEOUT, message);
    }
    const next = await this.#change(id, async (current) => {
      const occasion = await this.#occasion(!current || isExhausted(current));
      return planInit(current, { timeoutMs, held, level: this.#store.level }, occasion);
    });
    if (isPrepared(next)) throw stillEnding();
    return next;
  }

  async add(producer: TransactionalProducer, partitionNames: readonly string[], protocol: number): Promise<void> {
    await this.#change(producer.transactionalId, (current) =>
      planAdd(expectOwner(current, producer), partitionNames, protocol, this.#parts.machine.clock.wallMs()),
    );
  }

  /** Returns what the producer goes on as. */
  async end(id: string, request: EndRequest): Promise<ProducerIdentity> {
    const next = await this.#change(id, async (current) =>
      planEnd(current, request, await this.#occasion(isExhausted(current))),
    );
    return isPrepared(next) ? planComplete(next, next.updatedMs) : next;
  }

  /**
   * Undefined means that the producer may write to the partition in its transaction, in this same turn. A promise
   * means: wait for it, and ask again. A rejection has the code that Produce gives.
   */
  admit(admission: Admission): Promise<void> | undefined {
    const { transactionalId: id, producerId, producerEpoch, partition, adds, alongside = [] } = admission;
    const { replication } = this.#parts.replicas;
    try {
      const wait = replication ? verify(this, replication, admission) : this.#whenFree(id);
      if (wait) return wait;
      const current = replication ? undefined : expectOwner(this.#store.get(id), admission);
      expectNoneHanging(partition, producerId, producerEpoch);
      if (!current || current.partitions.has(partition.name)) return undefined;
      if (!adds) throw notAdded(partition.name);
      const nowMs = this.#parts.machine.clock.wallMs();
      const committed = this.#store.put(id, planAdd(current, [partition.name, ...alongside], BUMPING, nowMs));
      // The record is in the log even if its sync fails, and the log has reported that.
      return committed && this.#occupy(id, committed).catch(() => {});
    } catch (error) {
      throw error instanceof ApiError ? new ApiError(codeForWrite(error.errorCode, adds), error.message) : error;
    }
  }

  async find(id: string): Promise<Transaction | undefined> {
    for (let wait = this.#whenFree(id); wait; wait = this.#whenFree(id)) await wait;
    return this.#store.get(id);
  }

  async list(): Promise<[id: string, transaction: Transaction][]> {
    for (let wait = this.#whenLoaded(); wait; wait = this.#whenLoaded()) await wait;
    const served = [...this.#store.entries].filter(([, { home }]) => this.#ownedPartitions?.isReady(home) ?? true);
    return served.map(([id, { transaction }]) => [id, transaction]);
  }

  /** For a partition's leader, which has had these open for a while. */
  async check(open: readonly OpenTransaction[]): Promise<Findings> {
    for (let wait = this.#whenLoaded(); wait; wait = this.#whenLoaded()) await wait;
    if (this.#store.isClosed) return { verdicts: open.map(() => Verdict.wait), searched: [] };
    const ownedPartitions = this.topic.partitions.filter(
      (home) => home.fold && (this.#ownedPartitions?.isReady(home) ?? true),
    );
    const terms = ownedPartitions.map(async (home) => {
      const term = termOf(home);
      // An id may lack only by a record that the next coordinator will not have.
      return this.#whenCommitted(home).then(
        () => [term],
        () => [],
      );
    });
    const wanted = new Set(open.map(({ producerId }) => producerId));
    const owners = new Map<number, string>();
    for (const [id, { transaction }] of this.#store.entries) {
      for (const each of [transaction.previousProducerId, transaction.producerId])
        if (wanted.has(each)) owners.set(each, id);
    }
    const verdicts = open.map((each) => {
      const id = owners.get(each.producerId);
      return id === undefined ? Verdict.unknown : this.#verdictOn(id, each).catch(() => Verdict.wait);
    });
    return { verdicts: await Promise.all(verdicts), searched: (await Promise.all(terms)).flat() };
  }

  async #whenCommitted(home: Partition): Promise<void> {
    home.logFor(-1);
    if (home.leaderState) await this.topic.soon(home.leaderState.whenCommitted());
  }

  async #verdictOn(id: string, open: OpenTransaction): Promise<number> {
    for (let wait = this.#whenFree(id); wait; wait = this.#whenFree(id)) await wait;
    const entry = this.#store.entries.get(id);
    const [topic, index] = splitName(open.partitionName);
    // A deposed leader has not seen the markers that went to its successor.
    const leaderEpoch = this.#parts.controller.image.topics.get(topic)?.partitions[index]?.leaderEpoch;
    if (!entry || leaderEpoch !== open.leaderEpoch) return Verdict.wait;
    const standing = standingOf(entry.transaction, open);
    if (standing === 'current') return Verdict.wait;
    if (standing === 'over') {
      await this.#whenCommitted(entry.home);
      return (await hasCommitted(entry.home, id, open)) ? Verdict.commit : Verdict.abort;
    }
    if (!open.isConfirmed) return Verdict.contradicted;
    // Its producer could otherwise commit the rest of a transaction of which a part is aborted.
    const committed = this.#store.put(id, null);
    warnOfForgotten(this.#parts, id);
    if (committed) await this.topic.soon(this.#occupy(id, committed));
    return Verdict.abort;
  }

  /** Aborts the transactions that have timed out, and goes on with whatever a failed write has held up. */
  async #endOverdue(): Promise<void> {
    const { clock, logger } = this.#parts.machine;
    // A partition that could not be read may have been repaired, or have come online.
    if (this.#ownedPartitions) this.#ownedPartitions.retryFailed();
    else await (this.#whenLoaded() ?? (this.#isReconciled && this.#store.isWhole ? undefined : this.#load()));
    const nowMs = clock.wallMs();
    const isLate = ({ state, startedMs, timeoutMs }: Transaction): boolean =>
      state === 'Ongoing' && startedMs + timeoutMs < nowMs;
    const due: string[] = [];
    for (const [id, { transaction, home }] of this.#store.entries) {
      // One that waits for other brokers must not hold up the rest.
      if (this.#ownedPartitions && (this.#isBusy(id) || !this.#ownedPartitions.isReady(home))) continue;
      if (isLate(transaction) || isPrepared(transaction)) due.push(id);
    }
    for (const id of due) {
      await clock.nextTurn();
      // Any change begins by finishing a prepared transaction.
      await this.#change(id, async (current) => {
        if (!current || !isLate(current)) throw stillEnding();
        logger.info(`The transaction of "${id}" is aborted, since it has been open for over ${current.timeoutMs} ms.`);
        return planFence(current, this.#store.level, await this.#occasion(isExhausted(current)));
      }).catch((error: unknown) => {
        // It has ended meanwhile, or its log has reported a fault and the next round tries again.
        if (!(error instanceof ApiError)) throw error;
      });
    }
  }

  async #expire(): Promise<void> {
    const { clock } = this.#parts.machine;
    await this.#whenLoaded();
    const limitMs = clock.wallMs() - this.#setting('transactional.id.expiration.ms');
    let count = 0;
    for (const [id, updatedMs] of idleIds(this.#store, this.#isBusy)) {
      if (this.#store.isClosed || this.#loading) return;
      if (updatedMs > limitMs) continue;
      const home = this.#store.entries.get(id)?.home;
      if (home && !home.hasEnoughReplicas(home.logFor(-1))) continue;
      void this.#store.put(id, null);
      if (++count % EXPIRIES_PER_TURN === 0) await clock.nextTurn();
    }
  }
}

function isExhausted(transaction: Transaction | undefined): boolean {
  return transaction !== undefined && transaction.producerEpoch >= LAST_EPOCH;
}

/** A producer expects no coordinator's errors from a partition. It retries NOT_ENOUGH_REPLICAS without more ado. */
function codeForWrite(errorCode: number, adds: boolean): number {
  if (errorCode === ErrorCode.PRODUCER_FENCED) return ErrorCode.INVALID_PRODUCER_EPOCH;
  const isRetriable =
    errorCode === ErrorCode.NOT_COORDINATOR ||
    errorCode === ErrorCode.COORDINATOR_NOT_AVAILABLE ||
    (errorCode === ErrorCode.CONCURRENT_TRANSACTIONS && !adds);
  return isRetriable ? ErrorCode.NOT_ENOUGH_REPLICAS : errorCode;
}
