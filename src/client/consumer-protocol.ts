// What consumers in a classic group tell each other, inside the group's opaque bytes. Each opens with its version
// (2), and later versions only add fields at the end, so the first version's fields can be read from any.
import { decode, encodeAfter } from '../protocol/codec.ts';
import { ConsumerProtocolAssignment, ConsumerProtocolSubscription } from '../protocol/member-records.ts';
import { Reader } from '../protocol/reader.ts';
import { byTopic, type TopicPartition } from './leaders.ts';

export function encodeSubscription(topics: readonly string[]): Buffer {
  return encodeAfter(0, ConsumerProtocolSubscription, 0, { topics });
}

export function decodeSubscription(bytes: Buffer): string[] {
  return bytes.length === 0 ? [] : decode(ConsumerProtocolSubscription, 0, new Reader(bytes, 2)).topics;
}

export function encodeAssignment(share: readonly TopicPartition[]): Buffer {
  const topics = byTopic(share, ({ partition }) => partition);
  const assignedPartitions = topics.map(({ name, partitions }) => ({ topic: name, partitions }));
  return encodeAfter(0, ConsumerProtocolAssignment, 0, { assignedPartitions });
}

export function decodeAssignment(bytes: Buffer): TopicPartition[] {
  if (bytes.length === 0) return [];
  const { assignedPartitions } = decode(ConsumerProtocolAssignment, 0, new Reader(bytes, 2));
  return assignedPartitions.flatMap(({ topic, partitions }) => partitions.map((partition) => ({ topic, partition })));
}
