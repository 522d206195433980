import { agreedValue } from '../../config/precedence.ts';
import { NotReady, whenReady } from '../../platform/disk/not-ready.ts';
import { Scheduler } from '../../platform/time/scheduler.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { RETRY_WINDOW_MS } from '../../storage/scan/producer-budget.ts';
import type { CoordinatorParts, InternalTopic } from '../runtime/internal-topic.ts';
import { CoordinatorRuntime } from '../runtime/runtime.ts';
import { isOnlyReplica } from '../runtime/shard-log.ts';
import { expectNoneHanging, HangingTransactions } from './hanging.ts';
import { type CheckResponse, checkOpenTransactions, type OpenTransaction } from './outcome.ts';
import {
  type EndRequest,
  expectOwner,
  LAST_EPOCH,
  type PlanInputs,
  planAdd,
  planComplete,
  planEnd,
  planFence,
  planInit,
  stillEnding,
} from './rules.ts';
import { TransactionShard, weightOf } from './shard.ts';
import {
  BUMPING,
  findPartition,
  isPrepared,
  NONE,
  type ProducerIdentity,
  type Transaction,
  type TransactionalProducer,
  transactionLevel,
} from './transaction.ts';
import { notAdded, type TransactionalWrite, takeVerification, verifyRemotely } from './verification.ts';

/** Beyond this, the longest unused id expires early. */
export const MAX_TRANSACTIONAL_IDS = 100_000;
/** Expiry gives the thread back after this many ids. */
const EXPIRIES_PER_TURN = 256;
const TIMEOUT_CHECK_INTERVAL = 'transaction.abort.timed.out.transaction.cleanup.interval.ms';

type Plan = (current: Transaction | undefined) => Transaction | Promise<Transaction>;

/**
 * Takes the requests for each transactional id one at a time, so where Kafka would have a client retry, it waits.
 * Every rejection is an ApiError.
 */
export class TransactionCoordinator {
  readonly runtime: CoordinatorRuntime<TransactionShard>;
  readonly topic: InternalTopic;
  readonly #parts: CoordinatorParts;
  readonly #scheduler: Scheduler;
  readonly #hanging: HangingTransactions;
  #hasBeenFull = false;

  constructor(parts: CoordinatorParts) {
    this.#parts = parts;
    this.runtime = new CoordinatorRuntime(parts, {
      topic: {
        name: '__transaction_state',
        partitionCount: this.#config('transaction.state.log.num.partitions'),
        replicationFactor: this.#config('transaction.state.log.replication.factor'),
        replicationFactorConfig: 'transaction.state.log.replication.factor',
        configs: {
          'cleanup.policy': 'compact',
          'compression.type': 'uncompressed',
          'min.insync.replicas': String(this.#config('transaction.state.log.min.isr')),
          'segment.bytes': String(this.#config('transaction.state.log.segment.bytes')),
          'unclean.leader.election.enable': 'false',
        },
        codec: 'none',
        // Kafka's transaction coordinator gives this code, and its group coordinator another.
        errorWithoutTopic: ErrorCode.NOT_COORDINATOR,
      },
      contents: 'transactional ids',
      reloadAfterMs: this.#config(TIMEOUT_CHECK_INTERVAL),
      newShard: (log) => new TransactionShard(parts, this.topic, log),
      afterLoading: () => void this.#hanging.sweepUnreplicated(),
    });
    this.topic = this.runtime.topic;
    this.#scheduler = new Scheduler(parts.machine);
    this.#hanging = new HangingTransactions(parts, this);
  }

  #config(name: string): number {
    return Number(agreedValue(name, this.#parts.layers()));
  }

  start(): void {
    const timeoutCheckMs = this.#config(TIMEOUT_CHECK_INTERVAL);
    const expiryMs = this.#config('transaction.remove.expired.transaction.cleanup.interval.ms');
    this.#scheduler.repeat(timeoutCheckMs, timeoutCheckMs, () => this.#abortTimedOut());
    // A stop does not wait for other brokers' responses.
    this.#scheduler.repeat(timeoutCheckMs, timeoutCheckMs, () => void this.#hanging.sweep());
    this.#scheduler.repeat(expiryMs, expiryMs, () => this.#expire());
    this.runtime.start();
  }

  async close(): Promise<void> {
    this.#hanging.isClosed = true;
    const stopping = this.#scheduler.stop();
    // Where a shard has other replicas, the next coordinator finishes what is under way.
    const work = this.runtime.shards.flatMap(({ log, busy }) =>
      isOnlyReplica(log.partition) ? [...busy.values()] : [],
    );
    await this.topic.inTime(Promise.all(work)).catch(() => {});
    await Promise.all([this.runtime.close(), stopping]);
  }

  /** Throws NotReady while the id's shard is loading, or the id is being changed. */
  #shardFor(id: string): TransactionShard {
    if (id === '') throw new ApiError(ErrorCode.INVALID_REQUEST, 'The transactional id is empty.');
    const shard = this.runtime.shardFor(id);
    shard.expectIdle(id);
    return shard;
  }

  /**
   * Stores what `plan` decides, and if that is the end of a transaction, sends its markers. This resolves once the
   * decision is committed, or after the markers if they need no other broker. The id must be idle.
   */
  async #change(shard: TransactionShard, id: string, plan: Plan): Promise<Transaction> {
    const decide = async (): Promise<Transaction> => {
      await shard.finish(id);
      shard.log.expectOpen();
      const current = shard.transactions.get(id);
      const next = await plan(current);
      if (next === current) return next;
      if (!current) this.#makeRoom(id);
      await shard.put(id, next);
      return next;
    };
    const decided = decide();
    const finished = shard.occupy(
      id,
      decided.then(() => shard.finish(id)),
    );
    const next = await this.topic.inTime(decided);
    const isLocal = (name: string): boolean => {
      const partition = findPartition(this.#parts.replicas, name);
      return !partition || isOnlyReplica(partition);
    };
    if (isPrepared(next) && isOnlyReplica(shard.log.partition) && [...next.partitions].every(isLocal)) await finished;
    return next;
  }

  async #changeWhenIdle(id: string, plan: Plan): Promise<Transaction> {
    return await whenReady(() => this.#change(this.#shardFor(id), id, plan));
  }

  async #planInputs(needsProducerId: boolean): Promise<PlanInputs> {
    const spareProducerId = needsProducerId ? await this.newProducerId() : NONE;
    const { machine, controller } = this.#parts;
    return { spareProducerId, nowMs: machine.clock.wallMs(), level: transactionLevel(controller.image) };
  }

  newProducerId(): Promise<number> {
    return this.#parts.controller.nextProducerId().catch((error: unknown) => {
      // No block of ids could be stored. Clients retry this code.
      throw error instanceof ApiError ? new ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, error.message) : error;
    });
  }

  /** Gives the id to a producer, and fences the producer that had it. */
  async init(id: string, timeoutMs: number, held: ProducerIdentity | undefined): Promise<ProducerIdentity> {
    if (timeoutMs <= 0 || timeoutMs > this.#config('transaction.max.timeout.ms')) {
      const message = `A timeout of ${timeoutMs} ms is not between 1 and transaction.max.timeout.ms.`;
      throw new ApiError(ErrorCode.INVALID_TRANSACTION_TIMEOUT, message);
    }
    const next = await this.#changeWhenIdle(id, async (current) =>
      planInit(current, { timeoutMs, held }, await this.#planInputs(!current || isExhausted(current))),
    );
    if (isPrepared(next)) throw stillEnding();
    return next;
  }

  async add(producer: TransactionalProducer, partitionNames: readonly string[], protocol: number): Promise<void> {
    await this.#changeWhenIdle(producer.transactionalId, (current) =>
      planAdd(expectOwner(current, producer), partitionNames, protocol, this.#parts.machine.clock.wallMs()),
    );
  }

  /** Returns the producer id and epoch with which the producer goes on. */
  async end(id: string, request: EndRequest): Promise<ProducerIdentity> {
    const next = await this.#changeWhenIdle(id, async (current) =>
      planEnd(current, request, await this.#planInputs(isExhausted(current))),
    );
    return isPrepared(next) ? planComplete(next, next.updatedMs) : next;
  }

  /**
   * Returns if the producer may write to the partition in its transaction, which it must do in this same turn. After
   * NotReady the caller waits, and asks again with the same object. A rejection has the code that Produce gives.
   */
  verify(write: TransactionalWrite): void {
    const reject = (error: unknown): never => {
      throw error instanceof ApiError ? new ApiError(codeForWrite(error.errorCode, write.adds), error.message) : error;
    };
    try {
      const isVerified = takeVerification(write);
      const isLocal = !this.topic.exists || this.topic.leaderFor(write.transactionalId) === this.#parts.replicas.nodeId;
      if (isLocal) this.#verifyLocally(write);
      else if (!isVerified) verifyRemotely(this.#parts, this.topic, write);
      expectNoneHanging(write);
    } catch (error) {
      throw error instanceof NotReady ? new NotReady(error.ready.catch(reject)) : reject(error);
    }
  }

  /** The record is at hand, so every batch is checked against it. */
  #verifyLocally(write: TransactionalWrite): void {
    const { transactionalId: id, partition, adds, alongside = [] } = write;
    const shard = this.#shardFor(id);
    const current = expectOwner(shard.transactions.get(id), write);
    if (current.partitions.has(partition.name)) return;
    // Once the partition is added, a hanging transaction in it would be ended along with this one.
    expectNoneHanging(write);
    if (!adds) throw notAdded(partition.name);
    const nowMs = this.#parts.machine.clock.wallMs();
    const committed = shard.put(id, planAdd(current, [partition.name, ...alongside], BUMPING, nowMs));
    // The record is in the log even if its sync fails, and the log has reported that.
    if (committed) void shard.occupy(id, committed);
    shard.expectIdle(id);
  }

  find(id: string): Promise<Transaction | undefined> {
    return whenReady(() => this.#shardFor(id).transactions.get(id));
  }

  /** The longest unchanged id comes first. `runtime.isComplete` tells whether any is missing. */
  async list(): Promise<[id: string, transaction: Transaction][]> {
    await this.runtime.loadAll();
    const all: [string, Transaction][] = [];
    for (const { transactions } of this.runtime.shards) for (const entry of transactions) all.push(entry);
    // The times lie side by side, since following 100,000 objects for each comparison would hold up other clients.
    const times = Float64Array.from(all, (entry) => entry[1].updatedMs);
    const order = [...all.keys()].sort((a, b) => (times[a] as number) - (times[b] as number));
    return order.map((index) => all[index] as [string, Transaction]);
  }

  /** Tells a partition's leader what is to become of transactions that it has had open for a while. */
  check(open: readonly OpenTransaction[]): Promise<CheckResponse> {
    return checkOpenTransactions(this.runtime, this.#parts.controller.image, open);
  }

  async #abortTimedOut(): Promise<void> {
    const { clock, logger } = this.#parts.machine;
    const nowMs = clock.wallMs();
    const isLate = (transaction: Transaction | undefined): transaction is Transaction =>
      transaction?.state === 'Ongoing' && transaction.startedMs + transaction.timeoutMs < nowMs;
    for (const shard of this.runtime.shards) {
      for (const [id] of [...shard.transactions].filter(([, transaction]) => isLate(transaction))) {
        await clock.nextTurn();
        // A busy id may be waiting for other brokers, and must not hold up the rest.
        if (shard.busy.has(id)) continue;
        await this.#change(shard, id, async (current) => {
          if (!isLate(current)) throw stillEnding();
          logger.info(
            `The transaction of "${id}" is aborted, since it has been open for over ${current.timeoutMs} ms.`,
          );
          return planFence(current, await this.#planInputs(isExhausted(current)));
        }).catch((error: unknown) => {
          // The transaction has ended meanwhile, or its log has reported a fault and the next round tries again.
          if (!(error instanceof ApiError)) throw error;
        });
      }
    }
  }

  async #expire(): Promise<void> {
    const { clock } = this.#parts.machine;
    const limitMs = clock.wallMs() - this.#config('transactional.id.expiration.ms');
    let count = 0;
    for (const shard of this.runtime.shards) {
      const { partition } = shard.log;
      for (const [id, updatedMs] of shard.idleIds()) {
        if (updatedMs > limitMs || !partition.hasEnoughReplicas(partition.logFor(-1))) continue;
        void shard.put(id, null);
        if (++count % EXPIRIES_PER_TURN === 0) await clock.nextTurn();
      }
    }
  }

  /**
   * Removes idle ids until there is room for a new one. An id that was used lately stays: its producer may not have
   * heard of its commit yet, and would take the id's absence for a failure.
   */
  #makeRoom(newId: string): void {
    const { clock, logger } = this.#parts.machine;
    const { shards } = this.runtime;
    while (shards.reduce((sum, { weight }) => sum + weight, weightOf(newId)) > MAX_TRANSACTIONAL_IDS) {
      let oldest: { shard: TransactionShard; id: string; updatedMs: number } | undefined;
      for (const shard of shards) {
        const [id, updatedMs] = shard.idleIds().next().value ?? ['', Infinity];
        if (updatedMs < (oldest?.updatedMs ?? Infinity)) oldest = { shard, id, updatedMs };
      }
      if (!oldest || clock.wallMs() - oldest.updatedMs < RETRY_WINDOW_MS) {
        const message = `All ${MAX_TRANSACTIONAL_IDS} transactional ids that Klamm can hold are in a transaction, or were used in the last ${RETRY_WINDOW_MS} ms.`;
        throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
      }
      void oldest.shard.put(oldest.id, null);
      if (this.#hasBeenFull) continue;
      this.#hasBeenFull = true;
      const advice = 'Reuse ids, or lower transactional.id.expiration.ms.';
      logger.warn(
        `There are ${MAX_TRANSACTIONAL_IDS} transactional ids, so the longest unused now expire early. ${advice}`,
      );
    }
  }
}

function isExhausted(transaction: Transaction | undefined): boolean {
  return transaction !== undefined && transaction.producerEpoch >= LAST_EPOCH;
}

/** A producer expects no coordinator's errors from a partition, but it retries NOT_ENOUGH_REPLICAS. */
function codeForWrite(errorCode: number, adds: boolean): number {
  if (errorCode === ErrorCode.PRODUCER_FENCED) return ErrorCode.INVALID_PRODUCER_EPOCH;
  const isRetriable =
    errorCode === ErrorCode.NOT_COORDINATOR ||
    errorCode === ErrorCode.COORDINATOR_NOT_AVAILABLE ||
    (errorCode === ErrorCode.CONCURRENT_TRANSACTIONS && !adds);
  return isRetriable ? ErrorCode.NOT_ENOUGH_REPLICAS : errorCode;
}
