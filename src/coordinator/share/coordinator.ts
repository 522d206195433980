// The share coordinator stores how far each share group has come in each partition. Partitions' leaders and group
// coordinators reach it through `call`, whichever broker it is on.

import type { BrokerConfigName } from '../../config/definitions/broker.ts';
import { brokerValue, isDeletionHeld } from '../../config/precedence.ts';
import { messageOf } from '../../platform/errors.ts';
import { backoffMs, sleep, withTimeout } from '../../platform/time/clock.ts';
import { Deadline } from '../../platform/time/deadline.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import { DeleteShareGroupState } from '../../protocol/messages/delete-share-group-state.ts';
import { InitializeShareGroupState } from '../../protocol/messages/initialize-share-group-state.ts';
import { ReadShareGroupState } from '../../protocol/messages/read-share-group-state.ts';
import { ReadShareGroupStateSummary } from '../../protocol/messages/read-share-group-state-summary.ts';
import { WriteShareGroupState } from '../../protocol/messages/write-share-group-state.ts';
import { CODECS } from '../../record/header.ts';
import { type CoordinatorParts, type InternalTopic, peersOf } from '../runtime/internal-topic.ts';
import { CoordinatorRuntime } from '../runtime/runtime.ts';
import { keyTextOf, SHARE_STATE_TOPIC, type ShareKey } from './records.ts';
import { NO_SUMMARY, ShareShard, uninitialized } from './shard.ts';

const APIS = {
  initialize: InitializeShareGroupState,
  read: ReadShareGroupState,
  write: WriteShareGroupState,
  summarise: ReadShareGroupStateSummary,
  delete: DeleteShareGroupState,
} as const;

export type StateOperation = keyof typeof APIS;
type FieldsOf<O extends StateOperation> = Parameters<ShareShard[O]>[1];
type ResultOf<O extends StateOperation> = ReturnType<ShareShard[O]>;

const RELOAD_AFTER_MS = 30_000;
/** A call outlasts the election of another coordinator, and still fails before its client gives up, after 30 s. */
const MAX_CALL_MS = 20_000;
const FIRST_RETRY_MS = 20;
/** This is also how often a call that has no response yet looks for a new coordinator. */
const MAX_RETRY_MS = 250;
const RETRIABLE: ReadonlySet<number> = new Set([
  ErrorCode.NOT_COORDINATOR,
  ErrorCode.COORDINATOR_NOT_AVAILABLE,
  ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
]);

const unavailable = (message: string): ApiError => new ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message);

/** The calls of one kind, for one group and one other broker, that share a request. */
interface Outgoing {
  readonly topics: { topicId: string; partitions: object[] }[];
  readonly response: Promise<{ results: { partitions: { errorCode: number; errorMessage: string | null }[] }[] }>;
}

export class ShareCoordinator {
  readonly topic: InternalTopic;
  readonly #parts: CoordinatorParts;
  readonly #runtime: CoordinatorRuntime<ShareShard>;
  readonly #outgoing = new Map<string, Outgoing>();
  readonly #nextPruning: Deadline;
  readonly #pruneIntervalMs: number;
  #isClosed = false;

  constructor(parts: CoordinatorParts) {
    const { machine, controller, layers } = parts;
    const number = (name: BrokerConfigName): number => Number(brokerValue(name, layers()));
    const replicationFactorConfig = 'share.coordinator.state.topic.replication.factor';
    const replicationFactor = number(replicationFactorConfig);
    const context = {
      machine,
      image: controller.image,
      updatesPerSnapshot: number('share.coordinator.snapshot.update.records.per.snapshot'),
      isDeletionHeld: () => isDeletionHeld(layers()),
    };
    this.#parts = parts;
    this.#runtime = new CoordinatorRuntime(parts, {
      topic: {
        name: SHARE_STATE_TOPIC,
        partitionCount: number('share.coordinator.state.topic.num.partitions'),
        replicationFactor,
        replicationFactorConfig,
        codec: CODECS[number('share.coordinator.state.topic.compression.codec')] ?? 'none',
        errorWithoutTopic: ErrorCode.COORDINATOR_NOT_AVAILABLE,
        configs: {
          'cleanup.policy': 'delete',
          'compression.type': 'producer',
          'min.insync.replicas': String(Math.min(replicationFactor, number('share.coordinator.state.topic.min.isr'))),
          // The broker's defaults for retention would delete the state of an idle group.
          'retention.bytes': '-1',
          'retention.ms': '-1',
          'segment.bytes': String(number('share.coordinator.state.topic.segment.bytes')),
        },
      },
      contents: "share groups' states",
      reloadAfterMs: RELOAD_AFTER_MS,
      newShard: (log) => new ShareShard(context, log),
    });
    this.topic = this.#runtime.topic;
    this.#pruneIntervalMs = number('share.coordinator.state.topic.prune.interval.ms');
    this.#nextPruning = new Deadline(machine.clock, () => void this.#prune());
    this.#nextPruning.set(this.#pruneIntervalMs);
    this.#runtime.start();
  }

  close(): Promise<void> {
    this.#isClosed = true;
    this.#nextPruning.clear();
    return this.#runtime.close();
  }

  /** Carries out an operation as the key's coordinator, and resolves once its result is committed. */
  serve<O extends StateOperation>(operation: O, key: ShareKey, fields: FieldsOf<O>): Promise<ResultOf<O>> {
    return this.#runtime.run(keyTextOf(key), (shard) => shard[operation](key, fields as never) as ResultOf<O>);
  }

  /** Has the key's coordinator carry out an operation, and tries again while there is none. Rejects with an ApiError. */
  async call<O extends StateOperation>(
    operation: O,
    key: ShareKey,
    fields: FieldsOf<O>,
    limitMs = MAX_CALL_MS,
  ): Promise<ResultOf<O>> {
    const { clock } = this.#parts.machine;
    if (operation === 'initialize') await this.topic.ensure();
    else if (!this.topic.exists) {
      if (operation === 'read' || operation === 'write') throw uninitialized(key);
      return NO_SUMMARY as ResultOf<O>;
    }
    const deadlineMs = clock.monotonicMs() + limitMs;
    for (let failures = 0; ; failures++) {
      try {
        const leader = this.topic.leaderFor(keyTextOf(key));
        if (leader === this.#parts.replicas.nodeId) return await this.serve(operation, key, fields);
        if (leader < 0) throw unavailable(`The group's partition of ${SHARE_STATE_TOPIC} has no leader.`);
        return await this.#callPeer(leader, operation, key, fields, deadlineMs);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        const { topicsById } = this.#parts.controller.image;
        // The coordinator may not have heard of a new partition yet.
        const isLagging =
          error.errorCode === ErrorCode.UNKNOWN_TOPIC_OR_PARTITION &&
          topicsById.get(key.topicId)?.partitions[key.partition];
        if (!RETRIABLE.has(error.errorCode) && !isLagging) throw error;
        if (this.#isClosed || clock.monotonicMs() >= deadlineMs) throw unavailable(error.message);
        await sleep(clock, backoffMs(FIRST_RETRY_MS, failures, MAX_RETRY_MS));
      }
    }
  }

  async #callPeer<O extends StateOperation>(
    leader: number,
    operation: O,
    key: ShareKey,
    fields: FieldsOf<O>,
    deadlineMs: number,
  ): Promise<ResultOf<O>> {
    const { clock } = this.#parts.machine;
    const { topics, response } = this.#outgoingFor(leader, operation, key.groupId);
    const index = topics.push({ topicId: key.topicId, partitions: [{ ...fields, partition: key.partition }] }) - 1;
    while (!this.#isClosed && clock.monotonicMs() < deadlineMs && this.topic.leaderFor(keyTextOf(key)) === leader) {
      const result = (await withTimeout(clock, MAX_RETRY_MS, response, () => undefined))?.results[index]?.partitions[0];
      if (result?.errorCode === ErrorCode.NONE) return result as ResultOf<O>;
      if (result) throw new ApiError(result.errorCode, `Broker ${leader} responds: ${result.errorMessage}`);
    }
    throw unavailable(`Broker ${leader}, which has the group's state, has not responded.`);
  }

  /** The request is sent at the end of this turn. Klamm responds in the order of the request. */
  #outgoingFor(leader: number, operation: StateOperation, groupId: string): Outgoing {
    const name = `${leader} ${operation} ${groupId}`;
    const known = this.#outgoing.get(name);
    if (known) return known;
    const api = APIS[operation];
    const topics: Outgoing['topics'] = [];
    const response = Promise.resolve()
      .then(() => {
        this.#outgoing.delete(name);
        return peersOf(this.#parts).call(leader, api, api.maxVersion, { groupId, topics });
      })
      .then((body) => {
        if (body.results.length === topics.length && body.results.every(({ partitions }) => partitions[0])) return body;
        throw new Error('Its response lacks partitions.');
      })
      .catch((error: unknown) => {
        throw unavailable(`Broker ${leader}, which has the group's state, cannot be reached. ${messageOf(error)}`);
      });
    // Its callers may all have given up.
    response.catch(() => {});
    this.#outgoing.set(name, { topics, response });
    return { topics, response };
  }

  async #prune(): Promise<void> {
    const { clock, logger } = this.#parts.machine;
    for (const shard of this.#runtime.shards) {
      await this.topic.inTime(shard.prune()).catch((error: unknown) => {
        // Only the followers have yet to hear of the new start.
        if (!shard.log.isOpen || (error instanceof ApiError && error.errorCode === ErrorCode.REQUEST_TIMED_OUT)) return;
        logger.warn(`Old records stay in ${shard.log.partition.name} for now. ${messageOf(error)}`);
      });
      await clock.nextTurn();
    }
    if (!this.#isClosed) this.#nextPruning.set(this.#pruneIntervalMs);
  }
}
