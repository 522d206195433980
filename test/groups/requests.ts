// One group's requests, for either broker and for one in memory.
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import type { RequestBodyOf } from '../../src/protocol/api.ts';
import { ConsumerGroupDescribe } from '../../src/protocol/messages/consumer-group-describe.ts';
import { ConsumerGroupHeartbeat } from '../../src/protocol/messages/consumer-group-heartbeat.ts';
import { DeleteGroups } from '../../src/protocol/messages/delete-groups.ts';
import { DescribeGroups } from '../../src/protocol/messages/describe-groups.ts';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { Heartbeat } from '../../src/protocol/messages/heartbeat.ts';
import { JoinGroup } from '../../src/protocol/messages/join-group.ts';
import { LeaveGroup } from '../../src/protocol/messages/leave-group.ts';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { SyncGroup } from '../../src/protocol/messages/sync-group.ts';
import { Writer } from '../../src/protocol/writer.ts';
import { until } from '../support/until.ts';

export type JoinFields = RequestBodyOf<typeof JoinGroup>;
export type BeatFields = RequestBodyOf<typeof ConsumerGroupHeartbeat>;
type Sender = Pick<OutboundConnection, 'send'>;

/** Of a classic group. */
export interface Member {
  memberId: string;
  generationId: number;
  groupInstanceId?: string | null;
}

export const SESSION_MS = 120_000;

/** A consumer's metadata, in version 0. */
function subscription(...topics: string[]) {
  const writer = new Writer();
  writer.int16(0);
  writer.int32(topics.length);
  for (const topic of topics) writer.string(topic, false);
  writer.int32(-1);
  return Buffer.from(writer.toBuffer());
}

export const protocols = (...names: string[]) => names.map((name) => ({ name, metadata: Buffer.from(name) }));
export const consumerOf = (...topics: string[]) => ({
  protocolType: 'consumer',
  protocols: [{ name: 'range', metadata: subscription(...topics) }],
});

export class GroupRequests {
  readonly groupId: string;
  readonly via: Sender;

  constructor(via: Sender, groupId: string) {
    this.via = via;
    this.groupId = groupId;
  }

  /** Kafka makes its topic, and reads it in, in the background. */
  async ready() {
    await until(`the coordinator of ${this.groupId}`, async () => {
      const { errorCode } = await this.via.send(FindCoordinator, 3, { key: this.groupId });
      const fetched = await this.via.send(OffsetFetch, 7, { groupId: this.groupId, topics: null });
      return errorCode === 0 && fetched.errorCode === 0;
    });
    return this;
  }

  /** In version 3, a new member needs no second request. */
  join(fields: JoinFields = {}, version = fields.groupInstanceId || fields.memberId ? 9 : 3) {
    const timeouts = { sessionTimeoutMs: SESSION_MS, rebalanceTimeoutMs: SESSION_MS };
    const usual = { groupId: this.groupId, ...timeouts, protocolType: 'connect', protocols: protocols('p') };
    return this.via.send(JoinGroup, version, { ...usual, ...fields });
  }

  sync({ memberId, generationId, groupInstanceId }: Member, shares: Record<string, string> = {}, version = 4) {
    const assignments = Object.entries(shares).map(([id, share]) => ({ memberId: id, assignment: Buffer.from(share) }));
    const request = { groupId: this.groupId, memberId, generationId, groupInstanceId, assignments };
    return this.via.send(SyncGroup, version, { ...request, protocolType: 'connect', protocolName: 'p' });
  }

  /** Becomes the only member of a stable group. */
  async lead(fields: JoinFields = {}, share = 'all'): Promise<Member> {
    const { memberId, generationId, errorCode } = await this.join(fields);
    const member = { memberId, generationId, groupInstanceId: fields.groupInstanceId ?? null };
    const synced = await this.sync(member, { [memberId]: share });
    if (errorCode || synced.errorCode) throw new Error(`Joining gave errors ${errorCode} and ${synced.errorCode}`);
    return member;
  }

  async heartbeat({ memberId, generationId, groupInstanceId }: Member, version = 4) {
    const request = { groupId: this.groupId, memberId, generationId, groupInstanceId };
    return (await this.via.send(Heartbeat, version, request)).errorCode;
  }

  leave(members: Partial<Member>[], version = 5) {
    return this.via.send(LeaveGroup, version, { groupId: this.groupId, memberId: members[0]?.memberId, members });
  }

  beat(memberId: string, memberEpoch: number, fields: BeatFields = {}, version = 1) {
    return this.via.send(ConsumerGroupHeartbeat, version, { groupId: this.groupId, memberId, memberEpoch, ...fields });
  }

  /** Joins under the consumer protocol. */
  enter(memberId: string, subscribedTopicNames: string[] | null, fields: BeatFields = {}, version = 1) {
    const usual = { rebalanceTimeoutMs: SESSION_MS, subscribedTopicNames, topicPartitions: [] };
    return this.beat(memberId, 0, { ...usual, ...fields }, version);
  }

  /** Gives the error code. */
  async commit(name: string, offset: number, { partition = 0, version = 9, by = {} as Partial<Member> } = {}) {
    const topics = [{ name, partitions: [{ partitionIndex: partition, committedOffset: offset }] }];
    const request = { ...by, groupId: this.groupId, generationIdOrMemberEpoch: by.generationId, topics };
    return (await this.via.send(OffsetCommit, version, request)).topics[0].partitions[0].errorCode;
  }

  /** By `topic-partition`. */
  async offsets({ requireStable = false } = {}) {
    const { topics, errorCode } = await this.via.send(OffsetFetch, 7, {
      groupId: this.groupId,
      topics: null,
      requireStable,
    });
    if (errorCode) throw new Error(`Fetching offsets gave error ${errorCode}`);
    const entries = topics.flatMap(({ name, partitions }) =>
      partitions.map((each) => [`${name}-${each.partitionIndex}`, each.errorCode ? 'unstable' : each.committedOffset]),
    );
    return Object.fromEntries(entries) as Record<string, number | 'unstable'>;
  }

  async describe(version = 6) {
    const request = { groups: [this.groupId], includeAuthorizedOperations: true };
    return (await this.via.send(DescribeGroups, version, request)).groups[0];
  }

  async describeConsumers(version = 1) {
    const request = { groupIds: [this.groupId], includeAuthorizedOperations: true };
    return (await this.via.send(ConsumerGroupDescribe, version, request)).groups[0];
  }

  /** Kafka rejects while it is reading in any partition. */
  async listed(filters: RequestBodyOf<typeof ListGroups> = {}, version = 5) {
    const { groups } = await until('a list of groups', async () => {
      const response = await this.via.send(ListGroups, version, filters);
      return response.errorCode === 0 && response;
    });
    return groups.find(({ groupId }) => groupId === this.groupId);
  }

  async delete(version = 2) {
    return (await this.via.send(DeleteGroups, version, { groupsNames: [this.groupId] })).results[0].errorCode;
  }
}
