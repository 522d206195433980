import type { OutboundConnection } from '../network/outbound-connection.ts';
import { messageOf } from '../platform/errors.ts';
import { withTimeout } from '../platform/time/clock.ts';
import type { RequestBodyOf, ResponseBodyOf } from '../protocol/api.ts';
import { ErrorCode } from '../protocol/error-codes.ts';
import { ReplicaFetch } from '../protocol/replica-fetch.ts';
import type { LeaderTime } from '../storage/manager/max-age.ts';
import {
  describeError,
  type FetchPosition,
  type FollowerContext,
  type FollowerFetchState,
  fetchBackoffMs,
} from './follower-fetch-state.ts';

const VERSION = 17;
const MAX_SESSION_EPOCH = 2 ** 31 - 1;
/** A follower fetches again this soon while it has records that it does not know to be committed. */
const WATERMARK_WAIT_MS = 25;
/** A leader that has only just stopped or started is not worth a warning. */
const FAILURES_BEFORE_WARNING = 5;
/** The next fetch waits this long for the partitions' syncs, and then goes without those that are not done. */
const STORE_WAIT_MS = 100;
/** A leader's time is counted on for this long after its last response. A follower that is cut off may be outdated. */
const MAX_UNVOUCHED_MS = 10_000;

type Request = RequestBodyOf<typeof ReplicaFetch>;

/**
 * Fetches all the partitions that this broker follows from one leader, over one connection and in one fetch session.
 */
export class ReplicaFetcher {
  readonly #leaderId: number;
  readonly #context: FollowerContext;
  /** A partition that has had records goes last, so that none starves the others where there is no session. */
  readonly #states = new Map<string, FollowerFetchState>();
  /** The positions that the leader has in its fetch session. */
  readonly #inSession = new Map<string, { state: FollowerFetchState; position: FetchPosition }>();
  #session = { id: 0, epoch: 0 };
  #connection: OutboundConnection | undefined;
  #isRunning = false;
  #endSleep: (() => void) | undefined;
  /** The leader's time in its latest response. By the monotonic clock it was read between these two times. */
  #told: { wallMs: number; askedAtMs: number; atMs: number } | undefined;
  #askedAtMs = 0;

  constructor(leaderId: number, context: FollowerContext) {
    this.#leaderId = leaderId;
    this.#context = context;
  }

  /** This is undefined for a leader of an earlier release. */
  get leaderTime(): LeaderTime | undefined {
    const told = this.#told;
    if (!told) return undefined;
    const nowMs = this.#context.clock.monotonicMs();
    const vouchedMs = told.wallMs + Math.min(Math.floor(nowMs - told.atMs), MAX_UNVOUCHED_MS);
    // A response can lie unread through a pause, and too low an estimate would have records expire early.
    return { vouchedMs, estimatedMs: told.wallMs + Math.ceil(nowMs - told.askedAtMs) };
  }

  add(state: FollowerFetchState): void {
    this.#states.set(state.key, state);
    this.wake();
  }

  remove(state: FollowerFetchState): void {
    this.#states.delete(state.key);
    if (this.#states.size > 0) return;
    this.#connection?.close();
    this.#endSleep?.();
  }

  wake(): void {
    this.#endSleep?.();
    if (this.#isRunning || !this.#context.isStarted) return;
    this.#isRunning = true;
    void this.#run();
  }

  async #run(): Promise<void> {
    const { peers, clock, logger } = this.#context;
    // Waiting a turn gets the other partitions of the same metadata change into the first request.
    await clock.nextTurn();
    for (let failures = 0; this.#states.size > 0; ) {
      try {
        if (!this.#connection || this.#connection.isClosed) {
          this.#endSession();
          this.#connection = peers.open(this.#leaderId);
          await this.#connection.ready;
        }
        const storing = this.#store();
        if (storing.length > 0) await withTimeout(clock, STORE_WAIT_MS, Promise.all(storing), () => {});
        const { request, waitMs } = this.#buildRequest();
        this.#askedAtMs = clock.monotonicMs();
        if (request)
          await this.#connection.borrow(ReplicaFetch, VERSION, request, waitMs, (response) =>
            this.#handleResponse(response),
          );
        else await this.#sleep(waitMs);
        failures = 0;
      } catch (error) {
        this.#connection?.close();
        if (this.#states.size > 0) this.#context.link.suspect(this.#leaderId);
        if (++failures === FAILURES_BEFORE_WARNING) {
          logger.warn(
            `Broker ${this.#leaderId} cannot be fetched from, and is retried until it can. ${messageOf(error)}`,
          );
        }
        if (this.#states.size > 0) await this.#sleep(fetchBackoffMs(failures - 1, this.#context.config.backoffMs));
      }
    }
    this.#isRunning = false;
  }

  /** The partitions of one response share their sync. */
  #store(): Promise<void>[] {
    const nowMs = this.#context.clock.monotonicMs();
    const waits: Promise<void>[] = [];
    for (const state of this.#states.values()) {
      const wait = state.store(nowMs);
      if (wait) waits.push(wait);
    }
    return waits;
  }

  #sleep(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const end = (): void => {
        timer.cancel();
        this.#endSleep = undefined;
        resolve();
      };
      const timer = this.#context.clock.after(Math.max(1, delayMs), end);
      this.#endSleep = end;
    });
  }

  #endSession(): void {
    this.#session = { id: this.#session.id, epoch: 0 };
  }

  /** There is no request while every partition pauses. */
  #buildRequest(): { request?: Request; waitMs: number } {
    const { config, clock, nodeId, link, followerThrottle } = this.#context;
    const nowMs = clock.monotonicMs();
    const topics: { topicId: string; partitions: FetchPosition[] }[] = [];
    const forgottenTopicsData: { topicId: string; partitions: number[] }[] = [];
    const forget = ({ key, partition }: FollowerFetchState): void => {
      if (this.#inSession.delete(key))
        forgottenTopicsData.push({ topicId: partition.topic.id, partitions: [partition.index] });
    };
    let waitMs = config.fetchWaitMs;
    if (this.#session.epoch === 0) this.#inSession.clear();
    for (const state of this.#states.values()) {
      const { log, key, partition } = state;
      const throttleMs = followerThrottle.appliesTo(partition, nodeId) ? followerThrottle.waitMs : 0;
      const pauseMs = Math.max(state.pauseMs(nowMs), throttleMs);
      if (pauseMs > 0) waitMs = Math.min(waitMs, Math.ceil(pauseMs));
      if (pauseMs > 0 || !log) {
        forget(state);
        continue;
      }
      if (log.highWatermark < log.logEndOffset) waitMs = Math.min(waitMs, WATERMARK_WAIT_MS);
      const sent = this.#inSession.get(key);
      const position = state.positionIn(log, sent?.state === state ? sent.position : undefined);
      if (position === sent?.position) continue;
      this.#inSession.set(key, { state, position });
      const last = topics.at(-1);
      if (last?.topicId === partition.topic.id) last.partitions.push(position);
      else topics.push({ topicId: partition.topic.id, partitions: [position] });
    }
    for (const { state } of this.#inSession.values()) if (!this.#states.has(state.key)) forget(state);
    if (this.#inSession.size === 0) {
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

  #handleResponse({ errorCode, sessionId, responses, wallMs }: ResponseBodyOf<typeof ReplicaFetch>): void {
    if (errorCode !== ErrorCode.NONE && this.#session.epoch === 0) throw new Error(describeError(errorCode));
    if (wallMs >= 0) this.#told = { wallMs, askedAtMs: this.#askedAtMs, atMs: this.#context.clock.monotonicMs() };
    const epoch = sessionId === 0 ? 0 : (this.#session.epoch % MAX_SESSION_EPOCH) + 1;
    this.#session = { id: sessionId, epoch };
    for (const { topicId, partitions } of responses) {
      for (const response of partitions) {
        const key = `${topicId}-${response.partitionIndex}`;
        const sent = this.#inSession.get(key);
        // The partition may have had another leader, or another epoch, since the request.
        if (!sent || this.#states.get(key) !== sent.state) continue;
        sent.state.handleResponse(response, sent.position);
        if (epoch === 0 && response.records?.length && this.#states.delete(key)) this.#states.set(key, sent.state);
      }
    }
  }
}
