// The decoders of Kafka's internal topics. They are loaded only when one is asked for.
import { STATES } from '../../coordinator/transaction/transaction.ts';
import { KlammError } from '../../platform/errors.ts';
import * as groups from '../../protocol/group-records.ts';
import type { RecordLayout } from '../../protocol/layout.ts';
import { ConsumerProtocolAssignment, ConsumerProtocolSubscription } from '../../protocol/member-records.ts';
import { METADATA_RECORDS } from '../../protocol/metadata-records.ts';
import * as otherGroups from '../../protocol/other-group-records.ts';
import * as layouts from '../../protocol/remote-log-records.ts';
import * as shareState from '../../protocol/share-state-records.ts';
import * as transactions from '../../protocol/transaction-records.ts';
import { type Decoder, ExactReader, readFramed, readMessage, skipped } from './decoders.ts';
import type { Json, JsonObject, Shown } from './items.ts';
import { shownAsJson } from './output.ts';

function coordinatorDecoder(...modules: Record<string, RecordLayout>[]): Decoder {
  const layouts = modules.flatMap((module) => Object.values(module));
  const find = (type: number, part: 'Key' | 'Value'): RecordLayout | undefined =>
    layouts.find(({ key, name }) => key === type && name.endsWith(part));
  return (keyBytes, valueBytes, offset) => {
    if (!keyBytes) throw new KlammError('KLAMM_BAD_RECORDS', `the record at offset ${offset} has no key to decode`);
    try {
      const keyReader = new ExactReader(keyBytes);
      const type = keyReader.int16();
      const [keyLayout, valueLayout] = [find(type, 'Key'), find(type, 'Value')];
      if (!keyLayout || !valueLayout) {
        return { key: { text: `Unknown record type ${type} at offset ${offset}, skipping.` }, value: undefined };
      }
      const key = shownAsJson({ type: String(type), data: readMessage(keyLayout, 0, keyReader) });
      return { key, value: valueBytes ? showValue(valueLayout, valueBytes) : { text: '<DELETE>' } };
    } catch (error) {
      return { key: skipped(error, `offset ${offset}`), value: undefined };
    }
  };
}

function showValue(layout: RecordLayout, bytes: Buffer): Shown {
  const reader = new ExactReader(bytes);
  const version = reader.int16();
  if (version < 0 || version > layout.maxVersion) reader.fail(`${layout.name} has no version ${version}`);
  const data = readMessage(layout, version, reader);
  if (layout === groups.GroupMetadataValue && data.protocolType === 'consumer') {
    for (const member of data.members as JsonObject[]) {
      member.subscription = unpacked(ConsumerProtocolSubscription, member.subscription as string);
      member.assignment = unpacked(ConsumerProtocolAssignment, member.assignment as string);
    }
  }
  const json = { version: String(version), data };
  if (layout !== transactions.TransactionLogValue) return shownAsJson(json);
  // Kafka's tool prints the state by its name. For `--json` it stays the number that is stored.
  const transactionStatus = STATES[Number(data.transactionStatus)] ?? String(data.transactionStatus);
  return { ...shownAsJson({ ...json, data: { ...data, transactionStatus } }), json };
}

/** The broker never reads what members tell each other, so it can be anything. */
function unpacked(layout: RecordLayout, base64: string): Json {
  try {
    const reader = new ExactReader(Buffer.from(base64, 'base64'));
    const version = reader.int16();
    const message = readMessage(layout, Math.max(0, Math.min(version, layout.maxVersion)), reader);
    // Kafka's tool reads a later version too, unless that names partitions.
    const partitions = (message.ownedPartitions ?? message.assignedPartitions ?? []) as Json[];
    return version > layout.maxVersion && partitions.length > 0 ? base64 : message;
  } catch (error) {
    if (error instanceof KlammError) return base64;
    throw error;
  }
}

const metadataDecoder: Decoder = (_, bytes, offset) => {
  try {
    const { layout, version, data } = readFramed(Object.values(METADATA_RECORDS), bytes);
    const type = layout.name.replace(/(?<!^)[A-Z]/g, '_$&').toUpperCase();
    return { key: undefined, value: shownAsJson({ type, version, data }) };
  } catch (error) {
    return { key: undefined, value: skipped(error, String(offset)) };
  }
};

// Kafka's `__remote_log_metadata` topic, whose records its tool prints as Java objects print themselves.

const SEGMENT_STATES = [
  'COPY_SEGMENT_STARTED',
  'COPY_SEGMENT_FINISHED',
  'DELETE_SEGMENT_STARTED',
  'DELETE_SEGMENT_FINISHED',
];
const PARTITION_STATES = ['DELETE_PARTITION_MARKED', 'DELETE_PARTITION_STARTED', 'DELETE_PARTITION_FINISHED'];

/** By record type: the class, and the fields that it prints. */
const CLASSES = [
  'RemoteLogSegmentMetadata remoteLogSegmentId startOffset endOffset brokerId maxTimestampMs eventTimestampMs segmentLeaderEpochs segmentSizeInBytes customMetadata state txnIdxEmpty',
  'RemoteLogSegmentMetadataUpdate remoteLogSegmentId customMetadata state eventTimestampMs brokerId',
  'RemotePartitionDeleteMetadata topicPartition state eventTimestampMs brokerId',
  'RemoteLogSegmentMetadataSnapshot segmentId startOffset endOffset maxTimestampMs segmentLeaderEpochs segmentSizeInBytes customMetadata state txnIdxEmpty',
];

const partitionText = ({ id, name, partition }: JsonObject): string => `${id}:${name}-${partition}`;

function fieldText(name: string, data: JsonObject): string {
  switch (name) {
    case 'remoteLogSegmentId': {
      const { topicIdPartition, id } = data[name] as JsonObject;
      return `RemoteLogSegmentId{topicIdPartition=${partitionText(topicIdPartition as JsonObject)}, id=${id}}`;
    }
    case 'topicPartition':
      return partitionText(data.topicIdPartition as JsonObject);
    case 'segmentLeaderEpochs': {
      const starts = new Map((data[name] as JsonObject[]).map((each) => [Number(each.leaderEpoch), each.offset]));
      const pairs = [...starts].sort(([a], [b]) => a - b).map((pair) => pair.join('='));
      return `{${pairs.join(', ')}}`;
    }
    case 'customMetadata':
      if (data[name] === null) return 'Optional.empty';
      return `Optional[CustomMetadata{${Buffer.byteLength(data[name] as string, 'base64')} bytes}]`;
    case 'state':
      return (
        SEGMENT_STATES[Number(data.remoteLogSegmentState)] ??
        PARTITION_STATES[Number(data.remotePartitionDeleteState)] ??
        'null'
      );
    case 'txnIdxEmpty':
      return String(data.txnIndexEmpty ?? false);
    default:
      return String(data[name]);
  }
}

const remoteLogDecoder: Decoder = (_, bytes, offset) => {
  try {
    const { layout, version, data } = readFramed(Object.values(layouts), bytes);
    const [type, ...fields] = (CLASSES[layout.key] as string).split(' ');
    const text = `${type}{${fields.map((name) => `${name}=${fieldText(name, data)}`).join(', ')}}`;
    return { key: undefined, value: { text, json: { type, version, data } } };
  } catch (error) {
    return { key: undefined, value: skipped(error, `offset ${offset}`) };
  }
};

/** Each decoder has the name of its flag. */
export const INTERNAL_DECODERS = {
  offsetsDecoder: coordinatorDecoder(groups, otherGroups),
  transactionLogDecoder: coordinatorDecoder(transactions),
  clusterMetadataDecoder: metadataDecoder,
  remoteLogMetadataDecoder: remoteLogDecoder,
  shareGroupStateDecoder: coordinatorDecoder(shareState),
} as const;
