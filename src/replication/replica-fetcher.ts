import type { OutboundConnection } from '../network/outbound-connection.ts';
import { messageOf } from '../platform/errors.ts';
import type { RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ReplicaFetch } from '../protocol/replica-fetch.ts';
import { describeRejection, type FollowerFetchState, type Position, pauseAfter } from './follower-fetch-state.ts';
import type { Replication } from './replication.ts';

const VERSION = 17;
const MAX_SESSION_EPOCH = 2 ** 31 - 1;
/** While it has records that it does not know to be committed, a follower asks again this soon. */
const WATERMARK_WAIT_MS = 25;
/** A leader that has only just stopped or started is no news. */
const FAILURES_BEFORE_WARNING = 5;

type Request = RequestBodyOf<typeof ReplicaFetch>;

/** Copies all that one leader leads, over one connection and in one fetch session. */
export class ReplicaFetcher {
  readonly #leaderId: number;
  readonly #replication: Replication;
  /** One that has had records goes last, so that none starves the others where there is no session. */
  readonly #copies = new Map<string, FollowerFetchState>();
  /** What the leader has in the session. */
  readonly #asked = new Map<string, { copy: FollowerFetchState; position: Position }>();
  #session = { id: 0, epoch: 0 };
  #connection: OutboundConnection | undefined;
  #isRunning = false;
  #endSleep: (() => void) | undefined;

  constructor(leaderId: number, replication: Replication) {
    this.#leaderId = leaderId;
    this.#replication = replication;
  }

  add(copy: FollowerFetchState): void {
    this.#copies.set(copy.key, copy);
    this.wake();
  }

  remove(copy: FollowerFetchState): void {
    this.#copies.delete(copy.key);
    if (this.#copies.size > 0) return;
    this.#connection?.close();
    this.#endSleep?.();
  }

  wake(): void {
    this.#endSleep?.();
    if (this.#isRunning || !this.#replication.isStarted) return;
    this.#isRunning = true;
    void this.#run();
  }

  async #run(): Promise<void> {
    const { peers, clock, logger } = this.#replication;
    // The other partitions of the same change come along.
    await clock.nextTurn();
    for (let failures = 0; this.#copies.size > 0; ) {
      try {
        if (!this.#connection || this.#connection.isClosed) {
          this.#endSession();
          this.#connection = peers.open(this.#leaderId);
          await this.#connection.ready;
        }
        const { request, waitMs } = this.#plan();
        if (request)
          await this.#connection.borrow(ReplicaFetch, VERSION, request, waitMs, (response) => this.#take(response));
        else await this.#sleep(waitMs);
        failures = 0;
      } catch (error) {
        this.#connection?.close();
        if (this.#copies.size > 0) this.#replication.link.suspect(this.#leaderId);
        if (++failures === FAILURES_BEFORE_WARNING) {
          logger.warn(`Broker ${this.#leaderId} cannot be copied from, and is tried until it can. ${messageOf(error)}`);
        }
        if (this.#copies.size > 0) await this.#sleep(pauseAfter(failures - 1, this.#replication.config.backoffMs));
      }
    }
    this.#isRunning = false;
  }

  #sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const end = (): void => {
        timer.cancel();
        this.#endSleep = undefined;
        resolve();
      };
      const timer = this.#replication.clock.after(Math.max(1, delayMs), end);
      this.#endSleep = end;
    });
  }

  #endSession(): void {
    this.#session = { id: this.#session.id, epoch: 0 };
  }

  /** There is no request while every partition pauses. */
  #plan(): { request?: Request; waitMs: number } {
    const { config, clock, nodeId, link, followerThrottle } = this.#replication;
    const nowMs = clock.monotonicMs();
    const topics: { topicId: string; partitions: Position[] }[] = [];
    const forgottenTopicsData: { topicId: string; partitions: number[] }[] = [];
    const forget = ({ key, partition }: FollowerFetchState): void => {
      if (this.#asked.delete(key))
        forgottenTopicsData.push({ topicId: partition.topic.id, partitions: [partition.index] });
    };
    let waitMs = config.fetchWaitMs;
    if (this.#session.epoch === 0) this.#asked.clear();
    for (const copy of this.#copies.values()) {
      const { log, key, partition } = copy;
      const throttleMs = followerThrottle.appliesTo(partition, nodeId) ? followerThrottle.waitMs : 0;
      const pauseMs = Math.max(copy.pauseMs(nowMs), throttleMs);
      if (pauseMs > 0) waitMs = Math.min(waitMs, Math.ceil(pauseMs));
      if (pauseMs > 0 || !log) {
        forget(copy);
        continue;
      }
      if (log.highWatermark < log.logEndOffset) waitMs = Math.min(waitMs, WATERMARK_WAIT_MS);
      const asked = this.#asked.get(key);
      const position = copy.positionIn(log, asked?.copy === copy ? asked.position : undefined);
      if (position === asked?.position) continue;
      this.#asked.set(key, { copy, position });
      const last = topics.at(-1);
      if (last?.topicId === partition.topic.id) last.partitions.push(position);
      else topics.push({ topicId: partition.topic.id, partitions: [position] });
    }
    for (const { copy } of this.#asked.values()) if (!this.#copies.has(copy.key)) forget(copy);
    if (this.#asked.size === 0) {
      this.#endSession();
      return { waitMs };
    }
    const request = {
      replicaState: { replicaId: nodeId, replicaEpoch: link.brokerEpoch },
      maxWaitMs: waitMs,
      minBytes: config.fetchMinBytes,
      maxBytes: config.responseMaxBytes,
      sessionId: this.#session.id,
      sessionEpoch: this.#session.epoch,
      topics,
      forgottenTopicsData,
    };
    return { request, waitMs };
  }

  #take({ errorCode, sessionId, responses }: ResponseBodyOf<typeof ReplicaFetch>): void {
    if (errorCode !== ErrorCode.NONE && this.#session.epoch === 0) throw new Error(describeRejection(errorCode));
    const epoch = sessionId === 0 ? 0 : (this.#session.epoch % MAX_SESSION_EPOCH) + 1;
    this.#session = { id: sessionId, epoch };
    for (const { topicId, partitions } of responses) {
      for (const response of partitions) {
        const key = `${topicId}-${response.partitionIndex}`;
        const asked = this.#asked.get(key);
        // The partition may have had another leader, or another epoch, since the question.
        if (!asked || this.#copies.get(key) !== asked.copy) continue;
        asked.copy.take(response, asked.position);
        if (epoch === 0 && response.records?.length && this.#copies.delete(key)) this.#copies.set(key, asked.copy);
      }
    }
  }
}
