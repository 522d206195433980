import assert from 'node:assert/strict';
import { GroupRequests, type Member, SESSION_MS } from '../../test/groups/requests.ts';
import { seededRandom } from '../../test/support/random.ts';
import type { Dimension } from './dimension.ts';
import { timing, topicOperations } from './operations.ts';

const TOPIC = 'followed';

/** Each has a member and an offset. Half are classic, and half use the consumer protocol. */
export const groups: Dimension = {
  name: 'groups',
  usualCount: 2000,
  settings: { 'group.consumer.session.timeout.ms': SESSION_MS },
  async start(broker, scale) {
    await broker.createTopic(TOPIC);
    await new GroupRequests(broker, 'first').ready();
    const random = seededRandom(1);
    const classic: { group: GroupRequests; member: Member }[] = [];
    const modern: typeof classic = [];

    async function commit({ group, member }: (typeof classic)[number]) {
      assert.equal(await group.commit(TOPIC, random.below(1000), { by: member }), 0);
    }

    async function add(index: number) {
      const group = new GroupRequests(broker, `group-${index}`);
      const isClassic = index % 2 === 0;
      const member = isClassic
        ? await group.lead()
        : { memberId: 'only', generationId: (await group.enter('only', [TOPIC])).memberEpoch };
      await commit({ group, member });
      (isClassic ? classic : modern).push({ group, member });
    }

    async function heartbeat() {
      const { group, member } = random.pick(classic);
      assert.equal(await group.heartbeat(member), 0);
    }

    async function beat() {
      const { group, member } = random.pick(modern);
      assert.equal((await group.beat(member.memberId, member.generationId)).errorCode, 0);
    }

    async function rejoin() {
      const one = random.pick(classic);
      await one.group.leave([one.member]);
      one.member = await one.group.lead();
    }

    return timing(broker, scale, add, [
      { title: 'Commit an offset', run: () => commit(random.pick(classic)) },
      { title: 'Heartbeat, classic', run: heartbeat },
      { title: 'Heartbeat, consumer protocol', run: beat },
      { title: 'Leave, join and sync', run: rejoin, calls: 1000 },
      ...topicOperations(broker),
    ]);
  },
};
