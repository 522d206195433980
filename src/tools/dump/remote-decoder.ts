// Kafka's `__remote_log_metadata` topic, whose records its tool prints as Java objects print themselves.
import * as layouts from '../../protocol/remote-log-records.ts';
import { type Decoder, skipped } from './decoders.ts';
import type { JsonObject } from './items.ts';
import { readFramed } from './message.ts';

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

export const remoteLogDecoder: Decoder = (_, bytes, offset) => {
  try {
    const { layout, version, data } = readFramed(Object.values(layouts), bytes);
    const [type, ...fields] = (CLASSES[layout.key] as string).split(' ');
    const text = `${type}{${fields.map((name) => `${name}=${fieldText(name, data)}`).join(', ')}}`;
    return { key: undefined, value: { text, json: { type, version, data } } };
  } catch (error) {
    return { key: undefined, value: skipped(error, `offset ${offset}`) };
  }
};
