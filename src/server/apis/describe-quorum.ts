// DescribeQuorum, versions 0 to 2. A single node is the metadata log's only voter, and so its leader. A cluster's
// voters are etcd's members, which have no node ids, so it has no such log.
import { METADATA_TOPIC } from '../../metadata/local/metadata-dir.ts';
import { ErrorCode } from '../../protocol/error-codes.ts';
import { DescribeQuorum } from '../../protocol/messages/describe-quorum.ts';
import { serve } from '../api-handler.ts';

export const describeQuorum = serve(
  DescribeQuorum,
  ({ topics }, { listener }, { controller, config, machine, metadataDirectoryId }) => {
    const { nodeId } = config;
    const { offset, epoch } = controller.end;
    const nowMs = machine.clock.wallMs();
    const voter = { replicaId: nodeId, replicaDirectoryId: metadataDirectoryId, logEndOffset: offset };
    const currentVoters = [{ ...voter, lastFetchTimestamp: nowMs, lastCaughtUpTimestamp: nowMs }];
    const quorum = { leaderId: nodeId, leaderEpoch: epoch, highWatermark: offset, currentVoters };
    return {
      topics: topics.map(({ topicName, partitions }) => ({
        topicName,
        partitions: partitions.map(({ partitionIndex }) =>
          topicName === METADATA_TOPIC && partitionIndex === 0 && !controller.cluster
            ? { partitionIndex, ...quorum }
            : { partitionIndex, errorCode: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION },
        ),
      })),
      nodes: [{ nodeId, listeners: [listener] }],
    };
  },
);
