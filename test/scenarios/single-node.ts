import { AlterPartitionReassignments } from '../../src/protocol/messages/alter-partition-reassignments.ts';
import { DescribeQuorum } from '../../src/protocol/messages/describe-quorum.ts';
import { ElectLeaders } from '../../src/protocol/messages/elect-leaders.ts';
import type { Scenarios } from './harness/stage.ts';

export const singleNode: Scenarios = {
  async 'needs no election, of either kind'(stage) {
    const topic = await stage.topic();
    for (const [version, electionType] of [
      [0, 0],
      [1, 1],
      [2, 0],
    ]) {
      for (const [name, partition, errorCode] of [
        [topic, 0, 84],
        [topic, 1, 3],
        ['no-such-topic', 0, 3],
      ] as const) {
        const topicPartitions = [{ topic: name, partitions: [partition] }];
        const { replicaElectionResults } = await stage.send(ElectLeaders, version, { electionType, topicPartitions });
        stage.check(`v${version}`, replicaElectionResults[0].partitionResult[0].errorCode, errorCode);
      }
    }
    const { replicaElectionResults } = await stage.send(ElectLeaders, 2, { topicPartitions: null });
    stage.check('of all', replicaElectionResults.find((result) => result.topic === topic)?.partitionResult, []);
  },

  async 'reassigns a partition only to where it is'(stage) {
    const topic = await stage.topic();
    const cases = [
      [topic, 0, [1], 0],
      [topic, 0, [2], 39],
      [topic, 0, [1, 1], 39],
      [topic, 0, [], 39],
      [topic, 0, null, 85],
      [topic, 1, [1], 3],
      ['no-such-topic', 0, [1], 3],
    ] as const;
    for (const version of [0, 1]) {
      for (const [name, partitionIndex, replicas, errorCode] of cases) {
        const topics = [{ name, partitions: [{ partitionIndex, replicas }] }];
        const { responses } = await stage.send(AlterPartitionReassignments, version, { topics });
        stage.check(`v${version} to ${JSON.stringify(replicas)}`, responses[0].partitions[0].errorCode, errorCode);
      }
    }
  },

  async 'leads a quorum of one, whose log grows with each change'(stage) {
    const describe = async (version: number, topicName = '__cluster_metadata') => {
      const request = { topics: [{ topicName, partitions: [{ partitionIndex: 0 }] }] };
      return (await stage.send(DescribeQuorum, version, request)).topics[0].partitions[0];
    };
    for (const version of [0, 1, 2]) {
      const before = await describe(version);
      await stage.topic();
      const { errorCode, leaderId, highWatermark, currentVoters } = await describe(version);
      const seen = [
        errorCode,
        leaderId,
        currentVoters.map(({ replicaId }) => replicaId),
        highWatermark > before.highWatermark,
      ];
      stage.check(`v${version}`, seen, [0, 1, [1], true]);
    }
    stage.check('another topic', (await describe(2, 'no-such-topic')).errorCode, 3);
  },
};
