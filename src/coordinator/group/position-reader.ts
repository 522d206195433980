import { EVERY_GROUP } from '../../config/retention-groups.ts';
import { messageOf } from '../../platform/errors.ts';
import { backoffMs, withTimeout } from '../../platform/time/clock.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { ReadPositions } from '../../protocol/read-positions.ts';
import { type GroupPosition, NOT_COMMITTED } from '../../storage/policy/group-hold.ts';
import { type CoordinatorParts, partitionIndexFor, peersOf } from '../runtime/internal-topic.ts';
import type { CoordinatorRuntime } from '../runtime/runtime.ts';
import { type PositionsRequest, type PositionsResponse, readPositions, type TopicQuery } from './positions.ts';
import type { GroupShard } from './shard.ts';

const MAX_WAIT_MS = 1000;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 10_000;

/** What the coordinators have said of one topic. */
export interface TopicReading {
  readonly byPartition: Map<number, GroupPosition[]>;
  /** This says why some groups may be missing, if any may be. */
  unknownCause: string | undefined;
}

interface Failure {
  readonly cause: string;
  readonly count: number;
  /** A broker that has started anew is asked at once. */
  readonly brokerEpoch: number | undefined;
  /** This is Infinity while a request is under way. */
  retryAtMs: number;
}

/** Asks for groups' positions, with one request to each broker that coordinates any of the groups. */
export class PositionReader {
  readonly #parts: CoordinatorParts;
  readonly #runtime: CoordinatorRuntime<GroupShard>;
  /** Nobody waits for these brokers, until one of the retries has had a response. */
  readonly #failures = new Map<number, Failure>();

  constructor(parts: CoordinatorParts, runtime: CoordinatorRuntime<GroupShard>) {
    this.#parts = parts;
    this.#runtime = runtime;
  }

  /** Gives a reading for each topic, by name, within MAX_WAIT_MS. It never rejects. */
  async read(topics: TopicQuery[], isAboutLoss: boolean): Promise<Map<string, TopicReading>> {
    const { name: offsetsTopic } = this.#runtime.topic;
    const { image, cluster } = this.#parts.controller;
    const leaders = image.topics.get(offsetsTopic)?.partitions.map(({ leader }) => leader) ?? [];
    const everyShard = [...leaders.keys()];
    const shardsOf = ({ groups }: TopicQuery): number[] =>
      isAboutLoss || groups[0] === EVERY_GROUP || leaders.length === 0
        ? everyShard
        : groups.map((group) => partitionIndexFor(group, leaders.length));
    const needed = [...new Set([...new Set(topics.map(shardsOf))].flat())];

    const readings = new Map<string, TopicReading>(
      topics.map(({ name }) => [name, { byPartition: new Map(), unknownCause: undefined }]),
    );
    const causes = new Map<number, string>();
    const ask = async (brokerId: number): Promise<void> => {
      const shards = needed.filter((index) => leaders[index] === brokerId);
      const response = brokerId < 0 ? 'has no leader' : await this.#ask(brokerId, { isAboutLoss, shards, topics });
      if (typeof response === 'string') {
        for (const index of shards) causes.set(index, response);
        return;
      }
      for (const index of response.unavailableShards)
        causes.set(index, `is loading on broker ${brokerId}, or cannot commit its writes`);
      for (const topic of response.topics) addTo(readings.get(topic.name), topic);
    };
    await Promise.all([...new Set(needed.map((index) => leaders[index] as number))].map(ask));

    for (const topic of topics) {
      const reading = readings.get(topic.name) as TopicReading;
      if (leaders.length === 0) addTo(reading, beforeAnyCommit(topic));
      const index = causes.size > 0 ? shardsOf(topic).find((each) => causes.has(each)) : undefined;
      if (index !== undefined) reading.unknownCause = `${offsetsTopic}-${index} ${causes.get(index)}`;
      // The groups may have moved to other coordinators, and the old ones would still respond.
      if (cluster?.isInTouch === false) reading.unknownCause = 'this broker cannot reach etcd';
    }
    return readings;
  }

  /** Gives the response, or words that say of a shard why there is none. */
  async #ask(brokerId: number, request: PositionsRequest): Promise<PositionsResponse | string> {
    const { machine, replicas, controller } = this.#parts;
    const { clock } = machine;
    if (brokerId === replicas.nodeId) return readPositions(this.#runtime, clock, request);
    const brokerEpoch = controller.image.brokers.get(brokerId)?.epoch;
    const failure = this.#failures.get(brokerId);
    if (failure && failure.brokerEpoch === brokerEpoch) {
      if (clock.monotonicMs() >= failure.retryAtMs) {
        failure.retryAtMs = Infinity;
        void this.#call(brokerId, { ...request, topics: [] }, { count: failure.count + 1, brokerEpoch });
      }
      return failure.cause;
    }
    const asFirst = { count: 0, brokerEpoch };
    return withTimeout(clock, MAX_WAIT_MS, this.#call(brokerId, request, asFirst), () => {
      const cause = `is on broker ${brokerId}, which has not responded within ${MAX_WAIT_MS} ms`;
      this.#failures.set(brokerId, { ...asFirst, cause, retryAtMs: Infinity });
      return cause;
    });
  }

  async #call(
    brokerId: number,
    request: PositionsRequest,
    attempt: Pick<Failure, 'count' | 'brokerEpoch'>,
  ): Promise<PositionsResponse | string> {
    let fault: string;
    try {
      const response = await peersOf(this.#parts).call(brokerId, ReadPositions, 0, request);
      if (response.errorCode === ErrorCode.NONE) {
        this.#failures.delete(brokerId);
        return response;
      }
      const isDenied = response.errorCode === ErrorCode.CLUSTER_AUTHORIZATION_FAILED;
      fault = isDenied ? 'does not allow this broker ClusterAction' : `responds with error ${response.errorCode}`;
    } catch (error) {
      fault = `is down or runs an earlier release: ${messageOf(error)}`;
    }
    const cause = `is on broker ${brokerId}, which ${fault}`;
    const retryAtMs = this.#parts.machine.clock.monotonicMs() + backoffMs(FIRST_RETRY_MS, attempt.count, MAX_RETRY_MS);
    this.#failures.set(brokerId, { ...attempt, cause, retryAtMs });
    return cause;
  }
}

/** Until there is a topic for offsets, there is no coordinator to say that the named groups have none. */
function beforeAnyCommit({ name, groups, partitions }: TopicQuery): PositionsResponse['topics'][number] {
  const positions = partitions.map(({ partition }) => ({ partition, offset: NOT_COMMITTED, finishedCount: -1 }));
  return { name, groups: groups.flatMap((group) => (group === EVERY_GROUP ? [] : { group, positions })) };
}

function addTo(reading: TopicReading | undefined, { groups }: PositionsResponse['topics'][number]): void {
  for (const { group, positions } of groups) {
    for (const { partition, offset, finishedCount } of positions) {
      const position = { group, offset, ...(finishedCount >= 0 && { finishedCount }) };
      const known = reading?.byPartition.get(partition);
      if (known) known.push(position);
      else reading?.byPartition.set(partition, [position]);
    }
  }
}
