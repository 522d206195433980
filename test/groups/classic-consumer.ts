// A consumer of the classic protocol, one request at a time, with subscriptions and assignments that a broker can read.
import { decode, encodeAfter } from '../../src/protocol/codec.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { ConsumerProtocolAssignment, ConsumerProtocolSubscription } from '../../src/protocol/member-records.ts';
import { SyncGroup } from '../../src/protocol/messages/sync-group.ts';
import { Reader } from '../../src/protocol/reader.ts';
import type { GroupRequests, JoinFields } from './requests.ts';

export function assignmentOf(topic: string, partitions: number[], userData: Buffer | null = null) {
  const assignedPartitions = partitions.length > 0 ? [{ topic, partitions }] : [];
  return Buffer.from(encodeAfter(3, ConsumerProtocolAssignment, 3, { assignedPartitions, userData }));
}

export class ClassicConsumer {
  memberId = '';
  generationId = -1;
  protocolName: string | null = null;
  readonly groupInstanceId: string | null;
  group: GroupRequests;
  readonly #topic: string;

  constructor(group: GroupRequests, topic: string, groupInstanceId: string | null = null) {
    this.group = group;
    this.#topic = topic;
    this.groupInstanceId = groupInstanceId;
  }

  /** An eager consumer owns nothing when it joins. A new member that is told its id joins again with it. */
  async join(
    { owned = [] as number[], topics = [this.#topic], version = 3, names = ['range'] } = {},
    fields: JoinFields = {},
  ) {
    const subscription = { topics, ownedPartitions: [{ topic: this.#topic, partitions: owned }], rackId: 'rack' };
    const metadata = Buffer.from(encodeAfter(version, ConsumerProtocolSubscription, version, subscription));
    const terms = { protocolType: 'consumer', protocols: names.map((name) => ({ name, metadata })) };
    const send = (memberId: string) =>
      this.group.join({ ...terms, memberId, groupInstanceId: this.groupInstanceId, ...fields }, 9);
    let response = await send(this.memberId);
    if (response.errorCode === ErrorCode.MEMBER_ID_REQUIRED) {
      this.memberId = response.memberId;
      response = await send(this.memberId);
    }
    if (response.errorCode === ErrorCode.NONE) {
      [this.memberId, this.generationId, this.protocolName] = [
        response.memberId,
        response.generationId,
        response.protocolName,
      ];
    }
    return response;
  }

  /** A leader gives the members' assignments. */
  async sync(shares: Record<string, Buffer> = {}, fields = {}) {
    const { memberId, generationId, groupInstanceId, protocolName, group } = this;
    const assignments = Object.entries(shares).map(([id, assignment]) => ({ memberId: id, assignment }));
    const request = { groupId: group.groupId, memberId, generationId, groupInstanceId, protocolName, assignments };
    const { assignment, ...response } = await group.via.send(SyncGroup, 5, {
      ...request,
      protocolType: 'consumer',
      ...fields,
    });
    if (assignment.length === 0) return { ...response, partitions: [] };
    const { assignedPartitions } = decode(ConsumerProtocolAssignment, 0, new Reader(assignment, 2));
    const partitions = assignedPartitions.flatMap((each) => each.partitions).sort((a, b) => a - b);
    return { ...response, version: assignment.readInt16BE(0), partitions };
  }

  /** Becomes the only member of a stable classic group. */
  async lead(partitions: number[], options: Parameters<ClassicConsumer['join']>[0] = {}, fields: JoinFields = {}) {
    await this.join(options, fields);
    await this.sync({ [this.memberId]: assignmentOf(this.#topic, partitions) });
    return this;
  }

  heartbeat() {
    return this.group.heartbeat(this);
  }

  commit(partition: number, { version = 9, generationId = this.generationId } = {}) {
    const by = { memberId: this.memberId, groupInstanceId: this.groupInstanceId, generationId };
    return this.group.commit(this.#topic, 1, { partition, version, by });
  }
}
