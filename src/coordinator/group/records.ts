// A record of __consumer_offsets has a key of a type (2) and that type's fields, and a value of a version (2) and
// its fields. A null value deletes the key. A batch is stored whole or not at all.
import { Level } from '../../metadata/records.ts';
import { decode, encode } from '../../protocol/codec.ts';
import { ApiError, ErrorCode } from '../../protocol/error-codes.ts';
import * as layouts from '../../protocol/group-records.ts';
import type { Decoded, Encodable, RecordLayout } from '../../protocol/layout.ts';
import { Reader } from '../../protocol/reader.ts';
import { Writer } from '../../protocol/writer.ts';
import type { EncodedRecord } from '../../record/build.ts';
import type { CoordinatorRecord } from '../runtime/shard-log.ts';

/** Each key repeats the group's id, so a small request could otherwise make a huge batch before that is rejected. */
const MAX_BATCH_BYTES = 64 * 1024 * 1024;
/** These are -1 and 0, as a record's signed varints. */
const [NULL_SIZE, NO_HEADERS] = [1, 0];

/** A mirror marks the offsets that it commits, with a tag that is far from Kafka's, which Kafka skips. */
const OffsetValue = {
  ...layouts.OffsetCommitValue,
  fields: { ...layouts.OffsetCommitValue.fields, isMirrored: { type: 'bool', from: 4, tag: 10_000, default: false } },
} as const satisfies RecordLayout;

const KINDS = {
  offset: [layouts.OffsetCommitKey, OffsetValue],
  classic: [layouts.GroupMetadataKey, layouts.GroupMetadataValue],
  epoch: [layouts.ConsumerGroupMetadataKey, layouts.ConsumerGroupMetadataValue],
  /** Only Kafka 4.0 wrote these, but a deleted group must leave none behind. */
  topics: [layouts.ConsumerGroupPartitionMetadataKey, layouts.ConsumerGroupPartitionMetadataValue],
  member: [layouts.ConsumerGroupMemberMetadataKey, layouts.ConsumerGroupMemberMetadataValue],
  targetEpoch: [layouts.ConsumerGroupTargetAssignmentMetadataKey, layouts.ConsumerGroupTargetAssignmentMetadataValue],
  target: [layouts.ConsumerGroupTargetAssignmentMemberKey, layouts.ConsumerGroupTargetAssignmentMemberValue],
  currentAssignment: [
    layouts.ConsumerGroupCurrentMemberAssignmentKey,
    layouts.ConsumerGroupCurrentMemberAssignmentValue,
  ],
  pattern: [layouts.ConsumerGroupRegularExpressionKey, layouts.ConsumerGroupRegularExpressionValue],
  shareEpoch: [layouts.ShareGroupMetadataKey, layouts.ShareGroupMetadataValue],
  shareMember: [layouts.ShareGroupMemberMetadataKey, layouts.ShareGroupMemberMetadataValue],
  shareTargetEpoch: [layouts.ShareGroupTargetAssignmentMetadataKey, layouts.ShareGroupTargetAssignmentMetadataValue],
  shareTarget: [layouts.ShareGroupTargetAssignmentMemberKey, layouts.ShareGroupTargetAssignmentMemberValue],
  shareAssignment: [layouts.ShareGroupCurrentMemberAssignmentKey, layouts.ShareGroupCurrentMemberAssignmentValue],
  shareTopics: [layouts.ShareGroupStatePartitionMetadataKey, layouts.ShareGroupStatePartitionMetadataValue],
} as const;

type Kinds = typeof KINDS;
type Kind = keyof Kinds;

export type ValueOf<K extends Kind> = Decoded<Kinds[K][1]>;
export type GroupRecord = { [K in Kind]: { kind: K; key: Decoded<Kinds[K][0]>; value: ValueOf<K> | null } }[Kind];
export type ShareRecord = Extract<GroupRecord, { kind: `share${string}` }>;
export type ConsumerRecord = Exclude<GroupRecord, ShareRecord | { kind: 'offset' | 'classic' }>;

export const isShareRecord = (record: GroupRecord): record is ShareRecord => record.kind.startsWith('share');

/** A record to be written, whose fields may be left to their defaults. */
export type Change = {
  [K in Kind]: { kind: K; key: Decoded<Kinds[K][0]>; value: Encodable<Kinds[K][1]> | null };
}[Kind] & {
  /** A new epoch starts a rebalance. The broker's log gives this cause, once the record is written. */
  rebalance?: { groupId: string; cause: string };
};

const KIND_BY_TYPE = new Map<number, Kind>([
  // The oldest offsets have the same key, and the first version of the value.
  [layouts.LegacyOffsetCommitKey.key, 'offset'],
  ...Object.entries(KINDS).map(([kind, [key]]) => [key.key, kind as Kind] as const),
]);

/** Reads the key of a kind of group that Klamm does not serve. Every such key begins with the group's id. */
export function readForeignKey(keyBytes: Buffer): { type: number; groupId: string } {
  const reader = new Reader(keyBytes);
  return { type: reader.int16(), groupId: decode(layouts.ConsumerGroupMetadataKey, 0, reader).groupId };
}

/** Returns undefined for the records of streams groups. Throws if a record cannot be read. */
export function readGroupRecord(key: Buffer, value: Buffer | null): GroupRecord | undefined {
  return decodeGroupRecord(new Reader(key), value && new Reader(value));
}

/** As `readGroupRecord`, where the bytes lie. */
export function decodeGroupRecord(keyReader: Reader, valueReader: Reader | null): GroupRecord | undefined {
  const kind = KIND_BY_TYPE.get(keyReader.int16());
  if (!kind) return undefined;
  const { 0: keyLayout, 1: valueLayout }: readonly [RecordLayout, RecordLayout] = KINDS[kind];
  const key = decode(keyLayout, 0, keyReader);
  if (!valueReader) return { kind, key, value: null } as GroupRecord;
  // The bytes are borrowed, and a member's fields are views of them that outlive the call.
  const reader = kind === 'offset' ? valueReader : new Reader(Buffer.from(valueReader.rest()));
  const version = reader.int16();
  if (version < 0 || version > valueLayout.maxVersion) reader.fail(`${valueLayout.name} has no version ${version}`);
  return { kind, key, value: decode(valueLayout, version, reader) } as GroupRecord;
}

/** Returns the version that Kafka writes. Before 3.5, Kafka cannot read an offset of a later version than 3. */
function versionOf({ kind, value }: Change, level: number): number {
  const usual = level < Level.withTaggedOffsets ? 3 : 4;
  if (kind === 'offset') return (value?.expireTimestamp ?? -1) === -1 ? usual : 1;
  return kind === 'classic' ? 3 : 0;
}

const writer = new Writer();

/** Gives each record as it lies in a batch, from its key on. They are borrowed until the next call. */
export function writeChanges(changes: readonly Change[], level: number): EncodedRecord[] {
  writer.reset();
  return changes.map((change) => {
    const { 0: keyLayout, 1: valueLayout }: readonly [RecordLayout, RecordLayout] = KINDS[change.kind];
    const keyAt = writer.at;
    writer.int16(keyLayout.key);
    encode(keyLayout, 0, change.key, writer);
    const sizeAt = writer.at;
    writer.int8(NULL_SIZE);
    if (change.value) {
      const version = versionOf(change, level);
      writer.int16(version);
      encode(valueLayout, version, change.value, writer);
      writer.prefixSize(sizeAt, true);
    }
    writer.int8(NO_HEADERS);
    if (writer.at > MAX_BATCH_BYTES) {
      throw new ApiError(ErrorCode.MESSAGE_TOO_LARGE, `The change takes more than ${MAX_BATCH_BYTES} bytes.`);
    }
    return { bytes: writer.bytes, keyAt, keyBytes: sizeAt - keyAt, end: writer.at };
  });
}

/** Gives copies of the keys and values. `level` is that of `metadata.version`. */
export function encodeChanges(changes: readonly Change[], level: number = Level.newest): CoordinatorRecord[] {
  return writeChanges(changes, level).map(({ bytes, keyAt, keyBytes, end }) => {
    const reader = new Reader(Buffer.from(bytes.subarray(keyAt, end)));
    const key = reader.blob(keyBytes) as Buffer;
    const size = reader.uvarint();
    return { key, value: size === NULL_SIZE ? null : reader.blob(size / 2) };
  });
}
