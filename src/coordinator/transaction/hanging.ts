// A transaction whose record or marker is lost would stop `read_committed` consumers for ever. So each partition's
// leader asks the coordinators about those that stay open. A batch does not name its transactional id, so all are
// asked.

import { messageOf } from '../../platform/errors.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { CheckTransactions } from '../../protocol/own-transaction-fields.ts';
import type { Partition } from '../../replication/partition.ts';
import type { Log } from '../../storage/log/log.ts';
import type { CoordinatorParts, InternalTopic } from '../runtime/internal-topic.ts';
import { deliverMarker } from './markers.ts';
import { type Findings, type OpenTransaction, termOf, Verdict } from './verdict.ts';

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
  check(open: readonly OpenTransaction[]): Promise<Findings>;
}

/** Ends the transactions that no coordinator will. Any doubt leaves one open until the next round. */
export class HangingTransactions {
  readonly #parts: CoordinatorParts;
  readonly #coordinator: LocalCoordinator;
  /** What was open at the latest round. Most transactions end before the next, and cost no request. */
  #seen = new Set<string>();
  #isSweeping = false;
  isClosed = false;

  constructor(parts: CoordinatorParts, coordinator: LocalCoordinator) {
    this.#parts = parts;
    this.#coordinator = coordinator;
  }

  /** Never rejects. */
  async sweep(): Promise<void> {
    if (this.#isSweeping) return;
    this.#isSweeping = true;
    try {
      const suspects = this.#suspects();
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

  #suspects(): Suspect[] {
    const seen = new Set<string>();
    const suspects: Suspect[] = [];
    for (const { partitions } of this.#parts.replicas.byName.values()) {
      for (const partition of partitions) {
        const log = partition.isLeader ? partition.stored?.servedLog : undefined;
        if (!log) continue;
        const place = { partition, log, partitionName: partition.name, leaderEpoch: partition.image.leaderEpoch };
        for (const { id, epoch, transactionFirstOffset: firstOffset } of log.producers.inTransaction()) {
          const key = `${partition.name} ${firstOffset}`;
          seen.add(key);
          if (this.#seen.has(key))
            suspects.push({ ...place, producerId: id, producerEpoch: epoch, firstOffset, isConfirmed: false });
        }
      }
    }
    this.#seen = seen;
    return suspects;
  }

  /** Returns those that are still open, and that their coordinator contradicts. */
  async #resolve(suspects: readonly Suspect[]): Promise<Suspect[]> {
    if (suspects.length === 0 || this.isClosed) return [];
    const findings = await this.#askAll(suspects);
    const searched = new Set(findings.flatMap((each) => each.searched));
    const { topic } = this.#coordinator;
    const partitionCount = this.#parts.controller.image.topics.get(topic.name)?.partitions.length ?? 0;
    const isComplete =
      topic.partitions.length === partitionCount && topic.partitions.every((home) => searched.has(termOf(home)));
    return suspects.filter((suspect, index) => {
      if (this.isClosed || !isStillOpen(suspect)) return false;
      const verdicts = new Set(findings.map(({ verdicts }) => verdicts[index] ?? Verdict.unknown));
      if (verdicts.has(Verdict.wait)) return false;
      if (verdicts.has(Verdict.contradicted)) return true;
      if (verdicts.has(Verdict.commit)) this.#end(suspect, true, 'its coordinator has committed it');
      else if (verdicts.has(Verdict.abort)) this.#end(suspect, false, 'its coordinator has no commit of it');
      else if (isComplete) this.#end(suspect, false, 'no coordinator knows it');
      return false;
    });
  }

  /** A broker that cannot be reached, or is of a version that does not know the question, speaks for no partition. */
  #askAll(openTransactions: readonly Suspect[]): Promise<Findings[]> {
    const { replication } = this.#parts.replicas;
    const { topic } = this.#coordinator;
    if (!replication) return Promise.all([this.#coordinator.check(openTransactions)]);
    const ask = async (leader: number): Promise<Findings> => {
      if (leader === replication.nodeId) return this.#coordinator.check(openTransactions);
      // The filter matches nothing, for a broker that takes this for a plain listing.
      const request = { producerIdFilters: [-1], openTransactions: [...openTransactions] };
      const response = await replication.peers.call(leader, CheckTransactions, VERSION, request);
      if (response.errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
        openTransactions[0]?.log.warn(
          `Broker ${leader} does not allow this broker ClusterAction, so no hanging transaction can end.`,
        );
      return response;
    };
    const leaders = new Set(topic.partitions.map(({ image }) => image.leader).filter((leader) => leader >= 0));
    return Promise.all([...leaders].map((leader) => ask(leader).catch(() => ({ verdicts: [], searched: [] }))));
  }

  #end({ partition, producerId, producerEpoch, firstOffset }: Suspect, commits: boolean, cause: string): void {
    const what = `The transaction of producer ${producerId} from offset ${firstOffset} was left open`;
    this.#parts.machine.logger.warn(
      `${partition.name}: ${what}, and is ${commits ? 'committed' : 'aborted'}, since ${cause}.`,
    );
    const order = {
      producerId,
      producerEpoch: producerEpoch + Number(commits),
      commits,
      coordinatorEpoch: 0,
      protocol: 0,
    };
    void deliverMarker(partition, order);
  }
}

function isStillOpen({ partition, log, leaderEpoch, producerId, producerEpoch, firstOffset }: Suspect): boolean {
  if (partition.stored?.servedLog !== log || partition.image.leaderEpoch !== leaderEpoch) return false;
  const producer = log.producers.get(producerId);
  return producer?.epoch === producerEpoch && producer.transactionFirstOffset === firstOffset;
}

/** For a write that the coordinator allows. It would join what an earlier epoch left open, and share its outcome. */
export function expectNoneHanging(partition: Partition, producerId: number, producerEpoch: number): void {
  const producer = partition.logFor(-1).producers.get(producerId);
  if (!producer || producer.transactionFirstOffset < 0 || producer.epoch >= producerEpoch) return;
  const message = `Epoch ${producer.epoch} of producer ${producerId} has left a transaction open, which has to end first.`;
  throw new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);
}
