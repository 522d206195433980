// Groups, connections and topics that come and go. Each has a new name, so whatever is not forgotten piles up.
import assert from 'node:assert/strict';
import { connect } from '../../src/network/outbound-connection.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { ListGroups } from '../../src/protocol/messages/list-groups.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { GroupRequests } from '../../test/groups/requests.ts';
import { fetchBody } from '../../test/support/broker-requests.ts';
import { scrape } from '../../test/support/metrics.ts';
import { batchOf, readShorthand } from '../../test/support/wire-batches.ts';
import { formatCount } from '../units.ts';
import type { StartActivity } from './activity.ts';

export const SESSION_MS = 6000;
const GROUP_EVERY_MS = 200;
/** A session, the minute for which offsets are kept, and time for the sweep to come round. */
const MAX_GROUP_LIFE_MS = 90_000;
const LIVE_TOPICS = 5;

/** In both protocols: a third are deleted, a third are left to expire, and a third lose their member without a word. */
const groups: StartActivity = async (broker, work) => {
  const topic = 'followed';
  await broker.createTopic(topic);
  const client = await broker.connect();

  async function step(turn: number) {
    const group = new GroupRequests(client, `group-${turn}`);
    const isClassic = turn % 2 === 0;
    const member = isClassic
      ? await group.lead({ sessionTimeoutMs: SESSION_MS })
      : { memberId: `member-${turn}`, generationId: (await group.enter(`member-${turn}`, [topic])).memberEpoch };
    assert.equal(await group.commit(topic, turn, { by: member }), 0, 'A commit failed');
    assert.deepEqual(await group.offsets(), { [`${topic}-0`]: turn });
    if (turn % 3 > 0) await (isClassic ? group.leave([member]) : group.beat(member.memberId, -1));
    if (turn % 3 > 1) assert.equal(await group.delete(), 0, 'An empty group was not deleted');
    work.Groups++;
  }

  async function conclude() {
    const { length } = (await client.send(ListGroups, 5, {})).groups;
    assert(length <= MAX_GROUP_LIFE_MS / GROUP_EVERY_MS, `${length} groups have not expired`);
    return `${formatCount(length)} of ${formatCount(work.Groups)} groups remain`;
  }

  return { everyMs: GROUP_EVERY_MS, step, conclude };
};

/** Every other one opens a fetch session, and hangs up on a fetch that is waiting. */
const connections: StartActivity = async (broker, work) => {
  const topic = 'quiet';
  await broker.createTopic(topic);

  async function step(turn: number) {
    const client = await connect(broker, { clientId: `client-${turn}` });
    assert.equal((await client.send(Metadata, 12, { topics: [{ name: topic }] })).topics[0].errorCode, 0);
    if (turn % 2 === 0) {
      assert.equal((await client.send(Fetch, 12, { ...fetchBody(topic, 0), sessionEpoch: 0 })).errorCode, 0);
      client.post(Fetch, 12, fetchBody(topic, 0, { maxWaitMs: 3_600_000 }));
    }
    client.close();
    work.Connections++;
  }

  return { everyMs: 50, step };
};

const topics: StartActivity = (broker, work) => ({
  everyMs: 2000,
  async step(turn) {
    const topic = `passing-${turn}`;
    await broker.createTopic(topic, {}, 3);
    await broker.append(topic, batchOf(`turn=${turn}`, Date.now()));
    work.Topics++;
    if (turn < LIVE_TOPICS) return;
    const oldest = turn - LIVE_TOPICS;
    assert.equal(await readShorthand(broker, `passing-${oldest}`), `0:turn=${oldest}`);
    await broker.deleteTopic(`passing-${oldest}`);
  },
});

const scrapes: StartActivity = (broker) => ({
  everyMs: 5000,
  async step() {
    const series = Object.keys(await scrape(broker));
    assert(
      series.some((name) => name.startsWith('kafka_log_log_size')),
      'A scrape has no sizes of logs',
    );
  },
});

export const churn = [groups, connections, topics, scrapes];
