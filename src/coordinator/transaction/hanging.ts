// A transaction whose record or marker is lost would stop `read_committed` consumers for ever. So each partition's
// leader asks the coordinators about those that stay open. A batch does not name its transactional id, so all are
// asked.

import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { CheckTransactions } from '../../protocol/own-transaction-fields.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Log } from '../../storage/log/log.ts';
import { type CoordinatorParts, type InternalTopic, peersOf } from '../runtime/internal-topic.ts';
import { isOnlyReplica } from '../runtime/shard-log.ts';
import { endAbandoned } from './markers.ts';
import { type CheckResponse, type OpenTransaction, TransactionOutcome, termOf } from './outcome.ts';
import type { TransactionalWrite } from './verification.ts';

const VERSION = 0;
/** A request has to stay within the limit on array elements. */
const MAX_PER_REQUEST = 10_000;

interface Suspect extends OpenTransaction {
  readonly partition: Partition;
  readonly log: Log;
  readonly firstOffset: number;
}

interface LocalCoordinator {
  readonly topic: InternalTopic;
  check(open: readonly OpenTransaction[]): Promise<CheckResponse>;
}

/** Ends the transactions that no coordinator will end. Any doubt leaves a transaction open until the next sweep. */
export class HangingTransactions {
  readonly #parts: CoordinatorParts;
  readonly #coordinator: LocalCoordinator;
  /** The transactions that were open at the latest sweep. Most end before the next, and so cost no request. */
  #seen = new Set<string>();
  #isSweeping = false;
  isClosed = false;

  constructor(parts: CoordinatorParts, coordinator: LocalCoordinator) {
    this.#parts = parts;
    this.#coordinator = coordinator;
  }

  /** Asks about the transactions that were open at the last sweep too. This never rejects. */
  sweep(): Promise<void> {
    const before = this.#seen;
    const open = this.#openIn(() => true);
    const keyOf = ({ partitionName, firstOffset }: Suspect): string => `${partitionName} ${firstOffset}`;
    this.#seen = new Set(open.map(keyOf));
    return this.#check(open.filter((each) => before.has(keyOf(each))));
  }

  /**
   * After a start, a partition with no other replica may have lost a tail, so its consumers do not wait for a sweep.
   */
  sweepUnreplicated(): Promise<void> {
    return this.#check(this.#openIn(isOnlyReplica));
  }

  async #check(suspects: readonly Suspect[]): Promise<void> {
    if (this.#isSweeping) return;
    this.#isSweeping = true;
    try {
      for (let at = 0; at < suspects.length; at += MAX_PER_REQUEST) {
        const contradicted = await this.#resolve(suspects.slice(at, at + MAX_PER_REQUEST));
        await this.#resolve(contradicted.map((suspect) => ({ ...suspect, isConfirmed: true })));
      }
    } catch (error) {
      if (!this.isClosed) this.#parts.machine.logger.warn(`Open transactions were not checked: ${messageOf(error)}`);
    } finally {
      this.#isSweeping = false;
    }
  }

  #openIn(isWanted: (partition: Partition) => boolean): Suspect[] {
    const suspects: Suspect[] = [];
    for (const { partitions } of this.#parts.replicas.byName.values()) {
      for (const partition of partitions) {
        const log = partition.isLeader && isWanted(partition) ? partition.stored?.servedLog : undefined;
        // A mirrored log's transactions are the source's to end.
        if (!log || log.config.mirror !== undefined) continue;
        const where = { partition, log, partitionName: partition.name, leaderEpoch: partition.image.leaderEpoch };
        for (const { id, epoch, transactionFirstOffset: firstOffset } of log.producers.inTransaction()) {
          suspects.push({ ...where, producerId: id, producerEpoch: epoch, firstOffset, isConfirmed: false });
        }
      }
    }
    return suspects;
  }

  /** Ends the suspects that it can, and returns those that are still open and that their coordinator contradicts. */
  async #resolve(suspects: readonly Suspect[]): Promise<Suspect[]> {
    if (suspects.length === 0 || this.isClosed) return [];
    const responses = await this.#askAll(suspects);
    const searched = new Set(responses.flatMap((each) => each.searched));
    const { topic } = this.#coordinator;
    const partitionCount = this.#parts.controller.image.topics.get(topic.name)?.partitions.length ?? 0;
    const isComplete =
      topic.partitions.length === partitionCount && topic.partitions.every((each) => searched.has(termOf(each)));
    return suspects.filter((suspect, index) => {
      if (this.isClosed || !isStillOpen(suspect)) return false;
      const outcomes = new Set(responses.map((each) => each.outcomes[index] ?? TransactionOutcome.unknown));
      if (outcomes.has(TransactionOutcome.wait)) return false;
      if (outcomes.has(TransactionOutcome.contradicted)) return true;
      if (outcomes.has(TransactionOutcome.commit)) this.#end(suspect, true, 'its coordinator has committed it');
      else if (outcomes.has(TransactionOutcome.abort)) this.#end(suspect, false, 'its coordinator has no commit of it');
      else if (isComplete) this.#end(suspect, false, 'no coordinator knows it');
      return false;
    });
  }

  /** A broker that cannot be reached, or is of a version that does not know the question, speaks for no partition. */
  #askAll(openTransactions: readonly Suspect[]): Promise<CheckResponse[]> {
    const { topic } = this.#coordinator;
    const ask = async (leader: number): Promise<CheckResponse> => {
      if (leader === this.#parts.replicas.nodeId) return this.#coordinator.check(openTransactions);
      // The filter matches nothing, for a broker that takes this for a plain listing.
      const request = { producerIdFilters: [-1], openTransactions: [...openTransactions] };
      const response = await peersOf(this.#parts).call(leader, CheckTransactions, VERSION, request);
      if (response.errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
        openTransactions[0]?.log.warn(
          `Broker ${leader} does not allow this broker ClusterAction, so no hanging transaction can end.`,
        );
      return response;
    };
    const leaders = new Set(topic.partitions.map(({ image }) => image.leader).filter((leader) => leader >= 0));
    return Promise.all([...leaders].map((leader) => ask(leader).catch(() => ({ outcomes: [], searched: [] }))));
  }

  #end({ partition, producerId, producerEpoch, firstOffset }: Suspect, commits: boolean, cause: string): void {
    const what = `The transaction of producer ${producerId} from offset ${firstOffset} was left open`;
    this.#parts.machine.logger.warn(
      `${partition.name}: ${what}, and is ${commits ? 'committed' : 'aborted'}, since ${cause}.`,
    );
    void endAbandoned(partition, { producerId, producerEpoch: producerEpoch + Number(commits) }, commits);
  }
}

function isStillOpen({ partition, log, leaderEpoch, producerId, producerEpoch, firstOffset }: Suspect): boolean {
  if (partition.stored?.servedLog !== log || partition.image.leaderEpoch !== leaderEpoch) return false;
  const producer = log.producers.get(producerId);
  return producer?.epoch === producerEpoch && producer.transactionFirstOffset === firstOffset;
}

/** A write would join a transaction that an earlier epoch has left open, and the two would share one outcome. */
export function expectNoneHanging({ partition, producerId, producerEpoch }: TransactionalWrite): void {
  const producer = partition.logFor(-1).producers.get(producerId);
  if (!producer || producer.transactionFirstOffset < 0 || producer.epoch >= producerEpoch) return;
  const message = `Epoch ${producer.epoch} of producer ${producerId} has left a transaction open, which has to end first.`;
  throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
}
