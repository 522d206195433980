import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetForLeaderEpoch } from '../../src/protocol/messages/offset-for-leader-epoch.ts';
import { readHeader } from '../../src/record/header.ts';
import { Time } from '../support/broker-requests.ts';
import { fetchAllBatches } from '../support/wire-batches.ts';
import type { Scenarios, Stage } from './harness/stage.ts';
import { NO_TOPIC, versionsOf } from './harness/versions.ts';

async function endOfEpoch(
  stage: Stage,
  topic: string,
  asked: { leaderEpoch: number; currentLeaderEpoch?: number; partition?: number },
  version = 4,
) {
  const { topics } = await stage.send(OffsetForLeaderEpoch, version, {
    replicaId: -1,
    topics: [{ topic, partitions: [asked] }],
  });
  return topics[0].partitions[0];
}

function fetchWith(
  stage: Stage,
  topic: string,
  asked: { fetchOffset: number; currentLeaderEpoch?: number; lastFetchedEpoch?: number },
  version = 12,
) {
  const partitions = [{ partitionMaxBytes: 1000, ...asked }];
  return stage.send(Fetch, version, { topics: [{ topic, topicId: stage.idOf(topic), partitions }] });
}

async function latestWith(stage: Stage, name: string, currentLeaderEpoch: number) {
  const partitions = [{ timestamp: Time.latest, currentLeaderEpoch }];
  return (await stage.send(ListOffsets, 7, { replicaId: -1, topics: [{ name, partitions }] })).topics[0].partitions[0];
}

const failsWith = (errorCode: number) => ({ responses: [{ partitions: [{ errorCode }] }] });

export const leaderEpochs: Scenarios = {
  async 'gives the end of an epoch in every version of OffsetForLeaderEpoch'(stage) {
    const topic = await stage.topic();
    stage.check('empty', await endOfEpoch(stage, topic, { leaderEpoch: 0 }), { leaderEpoch: 0, endOffset: 0 });
    await stage.write(topic, 'a=1 b=2');
    for (const version of versionsOf(OffsetForLeaderEpoch)) {
      stage.check(`v${version}`, await endOfEpoch(stage, topic, { leaderEpoch: 0 }, version), { endOffset: 2 });
      for (const leaderEpoch of [-1, 1])
        stage.note(`epoch ${leaderEpoch}`, await endOfEpoch(stage, topic, { leaderEpoch }, version));
      stage.note('unknown partition', await endOfEpoch(stage, topic, { leaderEpoch: 0, partition: 1 }, version));
      stage.note('unknown topic', await endOfEpoch(stage, NO_TOPIC.name, { leaderEpoch: 0 }, version));
    }
  },

  async 'refuses a client that knows a later leader epoch'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1');
    for (const [currentLeaderEpoch, errorCode] of [
      [0, 0],
      [1, 75],
    ]) {
      for (const version of [9, 18]) {
        const response = await fetchWith(stage, topic, { fetchOffset: 0, currentLeaderEpoch }, version);
        stage.check(`Fetch v${version} in epoch ${currentLeaderEpoch}`, response, failsWith(errorCode));
      }
      stage.check('ListOffsets', await latestWith(stage, topic, currentLeaderEpoch), { errorCode });
      stage.check('OffsetForLeaderEpoch', await endOfEpoch(stage, topic, { leaderEpoch: 0, currentLeaderEpoch }), {
        errorCode,
      });
    }
  },

  async 'tells a fetcher where its log diverges'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 b=2');
    stage.check('in step', await fetchWith(stage, topic, { fetchOffset: 1, lastFetchedEpoch: 0 }), failsWith(0));
    const divergingEpoch = { epoch: 0, endOffset: 2 };
    const ahead = await fetchWith(stage, topic, { fetchOffset: 5, lastFetchedEpoch: 0 });
    stage.check('past the end', ahead, { responses: [{ partitions: [{ errorCode: 0, divergingEpoch }] }] });
    stage.note('in an unknown epoch', await fetchWith(stage, topic, { fetchOffset: 1, lastFetchedEpoch: 3 }));
  },

  async 'begins a new leader epoch at a restart, and fences the old one'(stage) {
    const topic = await stage.topic();
    await stage.write(topic, 'a=1 b=2');
    await stage.kill();
    await stage.write(topic, 'c=3');
    // By how much the epoch rises depends on how the broker stopped, so the transcript has no numbers.
    const { leaderEpoch } = (await stage.send(Metadata, 12, { topics: [{ name: topic }] })).topics[0].partitions[0];
    const named = (epoch: number) => (epoch > 0 && epoch === leaderEpoch ? 'new' : epoch);
    const batches = await fetchAllBatches(stage, topic);
    stage.check(
      'batches',
      batches.map((batch) => named(readHeader(batch, 0).leaderEpoch)),
      [0, 0, 'new'],
    );
    stage.check('the old epoch', await endOfEpoch(stage, topic, { leaderEpoch: 0 }), { leaderEpoch: 0, endOffset: 2 });
    stage.check('the end of the new', (await endOfEpoch(stage, topic, { leaderEpoch })).endOffset, 3);
    const epochAt = async (time: number) => named((await stage.listOffset(topic, time)).leaderEpoch);
    stage.check(
      'earliest, by time, latest',
      [await epochAt(Time.earliest), await epochAt(0), await epochAt(Time.latest)],
      [0, 0, 'new'],
    );

    const fenced = await fetchWith(stage, topic, { fetchOffset: 0, currentLeaderEpoch: 0 }, 18);
    const { errorCode, currentLeader } = fenced.responses[0].partitions[0];
    const hint = [errorCode, currentLeader.leaderId, named(currentLeader.leaderEpoch)];
    stage.check('a fenced fetch learns of the leader', hint, [74, 1, 'new']);
    stage.note('and of its address', fenced.nodeEndpoints);
    stage.check('ListOffsets', await latestWith(stage, topic, 0), { errorCode: 74 });
    stage.check('OffsetForLeaderEpoch', await endOfEpoch(stage, topic, { leaderEpoch: 0, currentLeaderEpoch: 0 }), {
      errorCode: 74,
    });

    await stage.restart(() => {
      const text = readFileSync(join(stage.dirOf(topic), 'leader-epoch-checkpoint'), 'utf8');
      stage.check('the file', text.replace(`\n${leaderEpoch} 2\n`, '\nnew 2\n'), '0\n2\n0 0\nnew 2\n');
    });
  },
};
