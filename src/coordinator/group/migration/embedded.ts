// A classic consumer's subscription and assignment are bytes that the broker only passes on, until the group has members
// of both protocols. Each is a version (2) and that version's fields. A later version only adds fields at the end.
import type { MetadataImage } from '../../../metadata/image.ts';
import { decode, encodeAfter } from '../../../protocol/codec.ts';
import type { Decoded, RecordLayout } from '../../../protocol/layout.ts';
import { ConsumerProtocolAssignment, ConsumerProtocolSubscription } from '../../../protocol/member-records.ts';
import { Reader } from '../../../protocol/reader.ts';
import { byTopic, keyOf, type PartitionKey } from '../consumer/partitions.ts';

type NamedPartitions = readonly { topic: string; partitions: readonly number[] }[];

function read<L extends RecordLayout>(layout: L, bytes: Buffer): (Decoded<L> & { version: number }) | undefined {
  try {
    const reader = new Reader(bytes);
    const version = Math.min(reader.int16(), layout.maxVersion);
    return version < 0 ? undefined : Object.assign({ version }, decode(layout, version, reader));
  } catch {
    return undefined;
  }
}

/** Returns undefined if the bytes are no subscription. */
export const readSubscription = (bytes: Buffer) => read(ConsumerProtocolSubscription, bytes);

/** Returns undefined if the bytes are no assignment. A member that was given nothing may have no bytes at all. */
export function readAssignment(bytes: Buffer): Decoded<typeof ConsumerProtocolAssignment> | undefined {
  return bytes.length === 0 ? { assignedPartitions: [], userData: null } : read(ConsumerProtocolAssignment, bytes);
}

/** Partitions that do not exist are left out. */
export function keysOfNamed(named: NamedPartitions, image: MetadataImage): Set<PartitionKey> {
  const keys = named.flatMap(({ topic: name, partitions }) => {
    const topic = image.topics.get(name);
    return topic ? partitions.filter((index) => topic.partitions[index]).map((index) => keyOf(topic.id, index)) : [];
  });
  return new Set(keys);
}

/** The assignment has the version of the member's subscription, which the member is sure to know. */
export function writeAssignment(keys: Iterable<PartitionKey>, subscription: Buffer, image: MetadataImage): Buffer {
  const version = readSubscription(subscription)?.version ?? 0;
  const assignedPartitions = byTopic(keys).flatMap(({ topicId, partitions }) => {
    const topic = image.topicsById.get(topicId);
    return topic ? { topic: topic.name, partitions } : [];
  });
  return encodeAfter(version, ConsumerProtocolAssignment, version, { assignedPartitions });
}
