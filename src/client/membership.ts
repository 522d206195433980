import type { OutboundConnection } from '../network/outbound-connection.ts';
import { sleep } from '../platform/time/clock.ts';
import type { ResponseBodyOf } from '../protocol/api.ts';
import { Heartbeat } from '../protocol/messages/heartbeat.ts';
import { JoinGroup } from '../protocol/messages/join-group.ts';
import { LeaveGroup } from '../protocol/messages/leave-group.ts';
import { SyncGroup } from '../protocol/messages/sync-group.ts';
import { accepted, type Cluster, isRejection } from './cluster.ts';
import {
  type Committer,
  commitOffsets,
  decodeAssignment,
  decodeSubscription,
  encodeAssignment,
  encodeSubscription,
  type GroupOffset,
} from './groups.ts';
import { partitionsOf, type TopicPartition } from './leaders.ts';

/** This is Java's default, so that a member waits as long as the others may take to join. */
const REBALANCE_TIMEOUT_MS = 300_000;
const MAX_JOINS = 50;
/** This is the one assignor that every client library offers. */
const ASSIGNOR = 'range';

export interface MemberOptions {
  groupId: string;
  /** Makes the member static: a newer member with the same id replaces it at once. */
  instanceId: string | null;
  sessionTimeoutMs: number;
  heartbeatIntervalMs: number;
}

export function mustRejoin(error: unknown): boolean {
  return isRejection(error, 'REBALANCE_IN_PROGRESS', 'ILLEGAL_GENERATION', 'UNKNOWN_MEMBER_ID');
}

/** A member of a classic group, which sends its heartbeats by itself. */
export class Membership {
  /** The error of the latest heartbeat. The next `join` clears it. */
  heartbeatError: unknown;
  /** The topics whose partition counts this member watches. The leader watches those of every member. */
  watched: readonly string[] = [];
  readonly #cluster: Cluster;
  readonly #options: MemberOptions;
  readonly #self: Required<Committer>;
  #heartbeats: AbortController | undefined;

  constructor(cluster: Cluster, options: MemberOptions) {
    this.#cluster = cluster;
    this.#options = options;
    this.#self = { groupId: options.groupId, memberId: '', generationId: -1, groupInstanceId: options.instanceId };
  }

  /** Returns this member's assignment. */
  async join(topics: readonly string[]): Promise<TopicPartition[]> {
    this.#heartbeats?.abort();
    for (let joins = 1; ; joins++) {
      try {
        const assignment = await this.#cluster.onCoordinator(this.#self.groupId, (connection) =>
          this.#joinOn(connection, topics),
        );
        this.heartbeatError = undefined;
        this.#heartbeats = new AbortController();
        this.#sendHeartbeats(this.#heartbeats.signal).catch(() => {});
        return assignment;
      } catch (error) {
        if (joins === MAX_JOINS || !(mustRejoin(error) || isRejection(error, 'MEMBER_ID_REQUIRED'))) throw error;
        if (isRejection(error, 'UNKNOWN_MEMBER_ID')) this.#self.memberId = '';
      }
    }
  }

  commit(offsets: readonly GroupOffset[]): Promise<void> {
    return commitOffsets(this.#cluster, this.#self, offsets);
  }

  /** Sends one heartbeat, and returns its error if it fails. */
  async sendHeartbeat(): Promise<unknown> {
    const { groupId } = this.#self;
    const send = async (connection: OutboundConnection): Promise<void> => {
      accepted(`stay in the group ${groupId}`, await connection.call(Heartbeat, this.#self));
    };
    return this.#cluster.onCoordinator(groupId, send).catch((error: unknown) => error);
  }

  /** A failure is harmless: the session then runs out. */
  async leave(): Promise<void> {
    this.#heartbeats?.abort();
    const { groupId, memberId, groupInstanceId } = this.#self;
    if (memberId === '') return;
    const body = { groupId, members: [{ memberId, groupInstanceId }] };
    await this.#cluster
      .onCoordinator(groupId, (connection) => connection.call(LeaveGroup, body).catch(() => {}), 0)
      .catch(() => {});
  }

  async #joinOn(connection: OutboundConnection, topics: readonly string[]): Promise<TopicPartition[]> {
    const [self, held] = [this.#self, { heldMs: REBALANCE_TIMEOUT_MS }];
    const what = `join the group ${self.groupId}`;
    const terms = { sessionTimeoutMs: this.#options.sessionTimeoutMs, rebalanceTimeoutMs: REBALANCE_TIMEOUT_MS };
    const protocols = [{ name: ASSIGNOR, metadata: encodeSubscription(topics) }];
    const joined = await connection.call(JoinGroup, { ...self, ...terms, protocolType: 'consumer', protocols }, held);
    if (joined.memberId !== '') self.memberId = joined.memberId;
    self.generationId = accepted(what, joined).generationId;
    this.watched = [...new Set([...topics, ...joined.members.flatMap(({ metadata }) => decodeSubscription(metadata))])];
    const isAssigning = joined.leader === joined.memberId && !joined.skipAssignment;
    const assignments = isAssigning ? await this.#assign(joined.members) : [];
    const body = { ...self, protocolType: 'consumer', protocolName: ASSIGNOR, assignments };
    return decodeAssignment(accepted(what, await connection.call(SyncGroup, body, held)).assignment);
  }

  async #assign(
    members: ResponseBodyOf<typeof JoinGroup>['members'],
  ): Promise<{ memberId: string; assignment: Buffer }[]> {
    const assignments = members
      .toSorted((a, b) => ((a.groupInstanceId ?? a.memberId) < (b.groupInstanceId ?? b.memberId) ? -1 : 1))
      .map(({ memberId, metadata }) => ({
        memberId,
        topics: decodeSubscription(metadata),
        runs: [] as TopicPartition[][],
      }));
    for (const topic of await this.#cluster.describe(this.watched)) {
      const partitions = partitionsOf(topic);
      const readers = assignments.filter(({ topics }) => topics.includes(topic.name));
      readers.forEach(({ runs }, index) => {
        runs.push(partitions.splice(0, Math.ceil(partitions.length / (readers.length - index))));
      });
    }
    return assignments.map(({ memberId, runs }) => ({ memberId, assignment: encodeAssignment(runs.flat()) }));
  }

  /** Rejects once the signal aborts. */
  async #sendHeartbeats(signal: AbortSignal): Promise<never> {
    for (;;) {
      await sleep(this.#cluster.clock, this.#options.heartbeatIntervalMs, signal);
      const error = await this.sendHeartbeat();
      signal.throwIfAborted();
      this.heartbeatError = error;
    }
  }
}
