// A share group's requests, for either broker and for one in memory.
import type { OutboundConnection } from '../../src/network/outbound-connection.ts';
import type { RequestBodyOf, ResponseBodyOf } from '../../src/protocol/api.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { AlterShareGroupOffsets } from '../../src/protocol/messages/alter-share-group-offsets.ts';
import { DeleteShareGroupOffsets } from '../../src/protocol/messages/delete-share-group-offsets.ts';
import { DescribeShareGroupOffsets } from '../../src/protocol/messages/describe-share-group-offsets.ts';
import { IncrementalAlterConfigs } from '../../src/protocol/messages/incremental-alter-configs.ts';
import { ShareAcknowledge } from '../../src/protocol/messages/share-acknowledge.ts';
import { ShareFetch } from '../../src/protocol/messages/share-fetch.ts';
import { ShareGroupDescribe } from '../../src/protocol/messages/share-group-describe.ts';
import { ShareGroupHeartbeat } from '../../src/protocol/messages/share-group-heartbeat.ts';
import { UpdateFeatures } from '../../src/protocol/messages/update-features.ts';
import { readRecords } from '../../src/record/cursor.ts';
import { GroupRequests } from '../groups/requests.ts';
import type { Settings } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { shorthandOf, splitBatches } from '../support/wire-batches.ts';

type Sender = Pick<OutboundConnection, 'send'>;
export type FetchFields = RequestBodyOf<typeof ShareFetch> & { acks?: string; version?: number };

export const GROUP_RESOURCE = 32;
export const EARLIEST = { 'share.auto.offset.reset': 'earliest' };
const TYPES = ['gap', 'accept', 'release', 'reject', 'renew'];

/** `accept 0-2, release/reject 3-4` is two batches, the second with a type for each offset. */
function acksOf(text: string) {
  return (text ? text.split(', ') : []).map((batch) => {
    const [types, range] = batch.split(' ');
    const [firstOffset, lastOffset = firstOffset] = range.split('-').map(Number);
    const words = types ? types.split('/') : [];
    const acknowledgeTypes = words.map((type) => (TYPES.includes(type) ? TYPES.indexOf(type) : Number(type)));
    return { firstOffset, lastOffset, acknowledgeTypes };
  });
}

/** `0-2#1 5#2` has each range of offsets with its delivery count. Brokers may split such a range as they like. */
function rangesOf(acquired: readonly { firstOffset: number; lastOffset: number; deliveryCount: number }[]) {
  const joined: { firstOffset: number; lastOffset: number; deliveryCount: number }[] = [];
  for (const range of acquired) {
    const last = joined.at(-1);
    if (last?.lastOffset === range.firstOffset - 1 && last.deliveryCount === range.deliveryCount)
      last.lastOffset = range.lastOffset;
    else joined.push({ ...range });
  }
  return joined
    .map(
      ({ firstOffset: first, lastOffset: last, deliveryCount }) =>
        `${first === last ? first : `${first}-${last}`}#${deliveryCount}`,
    )
    .join(' ');
}

export const allowDeadLetters = (via: Sender) =>
  via.send(UpdateFeatures, 2, { featureUpdates: [{ feature: 'share.version', maxVersionLevel: 2, upgradeType: 1 }] });

export class ShareGroupRequests extends GroupRequests {
  async configure(settings: Settings | Record<string, null>) {
    const configs = Object.entries(settings).map(([name, value]) =>
      value === null ? { name, value, configOperation: 1 } : { name, value: `${value}` },
    );
    const resources = [{ resourceType: GROUP_RESOURCE, resourceName: this.groupId, configs }];
    return (await this.via.send(IncrementalAlterConfigs, 1, { resources })).responses[0];
  }

  shareBeat(memberId: string, memberEpoch: number, subscribedTopicNames: string[] | null = null, fields = {}) {
    return this.via.send(ShareGroupHeartbeat, 1, {
      groupId: this.groupId,
      memberId,
      memberEpoch,
      subscribedTopicNames,
      ...fields,
    });
  }

  /** Sends heartbeats until the member has so many partitions, and gives the last response. */
  async untilAssigned(memberId: string, topics: string[], partitionCount = 1, epoch = 0) {
    let memberEpoch = epoch;
    return until(`${memberId} to have ${partitionCount} partitions`, async () => {
      const response = await this.shareBeat(memberId, memberEpoch, topics);
      if (response.errorCode === ErrorCode.NONE) memberEpoch = response.memberEpoch;
      return (
        response.assignment?.topicPartitions.flatMap(({ partitions }) => partitions).length === partitionCount &&
        response
      );
    });
  }

  async describeShares() {
    return (await this.via.send(ShareGroupDescribe, 1, { groupIds: [this.groupId] })).groups[0];
  }

  async describeStarts(topics: { topicName: string; partitions: number[] }[] | null = null, version = 1) {
    return (await this.via.send(DescribeShareGroupOffsets, version, { groups: [{ groupId: this.groupId, topics }] }))
      .groups[0];
  }

  async startIn(topicName: string, partition = 0) {
    const { startOffset, lag } = (await this.describeStarts([{ topicName, partitions: [partition] }])).topics[0]
      .partitions[0];
    return { startOffset, lag };
  }

  alterStart(topicName: string, startOffset: number, partitionIndex = 0) {
    const topics = [{ topicName, partitions: [{ partitionIndex, startOffset }] }];
    return this.via.send(AlterShareGroupOffsets, 0, { groupId: this.groupId, topics });
  }

  deleteStarts(...names: string[]) {
    return this.via.send(DeleteShareGroupOffsets, 0, {
      groupId: this.groupId,
      topics: names.map((topicName) => ({ topicName })),
    });
  }
}

/** One member's share session, with one partition. It counts its epochs, and opens with its first fetch. */
export class ShareReader {
  epoch = 0;
  readonly via: Sender;
  readonly identity: { groupId: string; memberId: string };
  readonly #place: { topicId: string; partitionIndex: number };

  constructor(via: Sender, groupId: string, memberId: string, topicId: string, partitionIndex = 0) {
    this.via = via;
    this.identity = { groupId, memberId };
    this.#place = { topicId, partitionIndex };
  }

  #request(acks: string) {
    const { topicId, partitionIndex } = this.#place;
    const topics = [{ topicId, partitions: [{ partitionIndex, acknowledgementBatches: acksOf(acks) }] }];
    return { ...this.identity, shareSessionEpoch: this.epoch, topics, isRenewAck: acks.includes('renew') };
  }

  async send({ acks = '', version = 2, ...fields }: FetchFields = {}): Promise<ResponseBodyOf<typeof ShareFetch>> {
    const usual = { maxWaitMs: 0, minBytes: 1, maxBytes: 1 << 20, maxRecords: 500, batchSize: 500 };
    const response = await this.via.send(ShareFetch, version, { ...this.#request(acks), ...usual, ...fields });
    if (response.errorCode === ErrorCode.NONE) this.epoch = (fields.shareSessionEpoch ?? this.epoch) + 1;
    return response;
  }

  /** Gives the acquired ranges, then any errors. */
  async fetch(fields: FetchFields = {}) {
    const { errorCode, responses } = await this.send(fields);
    const partition = responses[0]?.partitions[0];
    return [
      rangesOf(partition?.acquiredRecords ?? []),
      errorCode && `request error ${errorCode}`,
      partition?.errorCode && `error ${partition.errorCode}`,
      partition?.acknowledgeErrorCode && `acknowledge error ${partition.acknowledgeErrorCode}`,
    ]
      .filter(Boolean)
      .join(' ');
  }

  /** Kafka may respond with nothing while it loads a partition or stores an acknowledgement. */
  next(fields: FetchFields = {}) {
    return until('records', () => this.fetch({ maxWaitMs: 200, ...fields }).then((text) => text || false));
  }

  /** Gives the acquired records of the next response that has any. */
  async nextRecords(fields: FetchFields = {}) {
    const { records, acquiredRecords } = await until('records', async () => {
      const partition = (await this.send({ maxWaitMs: 200, ...fields })).responses[0]?.partitions[0];
      return partition?.acquiredRecords.length > 0 && partition;
    });
    const isAcquired = ({ offset }: { offset: number }) =>
      acquiredRecords.some(({ firstOffset, lastOffset }) => firstOffset <= offset && offset <= lastOffset);
    const data = splitBatches(records).filter((batch) => (batch.readInt16BE(21) & 32) === 0);
    return data.flatMap(readRecords).filter(isAcquired).map(shorthandOf).join(' ');
  }

  /** Gives the error code of the request, or else of the partition. */
  async acknowledge(
    acks: string,
    { version = 2, ...fields }: RequestBodyOf<typeof ShareAcknowledge> & { version?: number } = {},
  ) {
    const { errorCode, responses } = await this.via.send(ShareAcknowledge, version, {
      ...this.#request(acks),
      ...fields,
    });
    if (errorCode === ErrorCode.NONE) this.epoch = (fields.shareSessionEpoch ?? this.epoch) + 1;
    return errorCode || responses[0]?.partitions[0].errorCode;
  }

  close(acks = '') {
    return this.acknowledge(acks, { shareSessionEpoch: -1 });
  }
}

/** Makes a group that begins at offset 0 of a topic's first partition. Fetches need no member. */
export async function groupAtStart(via: Sender, groupId: string, topic: string, settings: Settings = {}) {
  const group = await new ShareGroupRequests(via, groupId).ready();
  const { errorCode, errorMessage } = await group.configure(settings);
  if (errorCode) throw new Error(`Configuring ${groupId} gave error ${errorCode}: ${errorMessage}`);
  const { topicId } = (await group.alterStart(topic, 0)).responses[0];
  return { group, readerOn: (sender: Sender, memberId = 'a') => new ShareReader(sender, groupId, memberId, topicId) };
}
