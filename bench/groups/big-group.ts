import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { ApiVersions } from '../../src/protocol/messages/api-versions.ts';
import { GroupRequests, SESSION_MS } from '../../test/groups/requests.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { until } from '../../test/support/until.ts';
import type { Group, Line } from '../line.ts';
import { formatCount } from '../units.ts';
import { costOf, secondsOf } from '../usage.ts';

const MEMBERS = 2000;
const CONNECTIONS = 100;
const PROBE_EVERY_MS = 5;
const SETTINGS = {
  'offsets.topic.num.partitions': 1,
  'group.consumer.session.timeout.ms': SESSION_MS,
  'group.consumer.max.session.timeout.ms': SESSION_MS,
};

/** The longest that another client waits for a response while `work` runs. */
async function longestWaitMs(broker: BrokerProcess, work: () => Promise<unknown>): Promise<number> {
  const other = await broker.connect();
  let [isDone, longestSeconds] = [false, 0];
  const probe = async () => {
    while (!isDone) {
      longestSeconds = Math.max(longestSeconds, await secondsOf(() => other.send(ApiVersions, 0, {})));
      await sleep(PROBE_EVERY_MS);
    }
  };
  await Promise.all([probe(), work().finally(() => (isDone = true))]);
  return 1000 * longestSeconds;
}

/** Members join under the consumer protocol. The line ends once the target assignment covers them all. */
function joining(name: string, topicCount: number, partitionsPerTopic: number): Line {
  return {
    name,
    ownBroker: () => SETTINGS,
    async measure(broker, scale) {
      const [memberCount, partitionCount] = [MEMBERS, partitionsPerTopic].map((count) => Math.ceil(count * scale));
      const topics = Array.from({ length: topicCount }, (_, at) => `t${at}`);
      for (const topic of topics) await broker.createTopic(topic, {}, partitionCount);
      const links: GroupRequests[] = [];
      while (links.length < CONNECTIONS) links.push(new GroupRequests(await broker.connect(), 'big'));
      const group = await links[0].ready();
      const enter = async (link: GroupRequests, at: number) => {
        const { errorCode, memberEpoch } = await link.enter(`member-${at}`, topics);
        assert.equal(errorCode, 0);
        return memberEpoch;
      };
      const joinAll = async () => {
        await Promise.all(
          links.map(async (link, first) => {
            for (let at = first; at < memberCount; at += CONNECTIONS) await enter(link, at);
          }),
        );
        // Each join has raised the group's epoch, which began at 1.
        await until('an assignment for all members', async () => (await enter(group, 0)) > memberCount);
      };
      let waitMs = 0;
      const { cpuSeconds } = await costOf(broker, async () => {
        waitMs = await longestWaitMs(broker, joinAll);
      });
      const title = `${formatCount(memberCount)} members join a group on ${topicCount} × ${formatCount(partitionCount)} partitions`;
      return [
        { title, unit: 'broker CPU s', value: cpuSeconds },
        { title: `Another client's longest wait, while ${title}`, unit: 'ms', value: waitMs },
      ];
    },
  };
}

export const bigGroup: Group = {
  name: 'big-group',
  lines: [joining('many-topics', 20, 200), joining('one-topic', 1, 2000)],
};
