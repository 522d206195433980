// Members under the consumer protocol come, go, die, dawdle and lose answers, while topics change and the broker is
// killed and its log compacted.
import { expect, test } from 'vitest';
import { byTopic, keysOf } from '../../src/coordinator/group/consumer/partitions.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreatePartitions } from '../../src/protocol/messages/create-partitions.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { type SeededRandom, seededRandom } from '../support/random.ts';
import { type GroupRequests, SESSION_MS } from './requests.ts';
import { QUICK_CLEANER, Rig } from './rig.ts';

const STEPS = 120;
const TOPICS = ['t', 'u1', 'u2'];
const PATTERN = 'u\\d';
const HEARTBEAT_MS = 5000;
const DEAD_AFTER_MS = 45_000;

class Consumer {
  readonly id: string;
  readonly instanceId: string | null;
  readonly serverAssignor: string;
  topics: string[] = [];
  pattern = '';
  epoch = 0;
  /** What it reads, which lags behind what it was last told. */
  owned: string[] = [];
  #told: string[] = [];
  #mustSayAll = true;

  constructor(id: string, instanceId: string | null, serverAssignor: string) {
    this.id = id;
    this.instanceId = instanceId;
    this.serverAssignor = serverAssignor;
  }

  subscribe(random: SeededRandom) {
    this.topics = TOPICS.filter(() => random.chance(0.6));
    this.pattern = random.chance(0.3) ? PATTERN : '';
    this.#mustSayAll = true;
  }

  reads(topic: string) {
    return this.topics.includes(topic) || (this.pattern !== '' && topic !== 't');
  }

  async beat(group: GroupRequests, { dawdles = false, losesResponse = false } = {}) {
    if (!dawdles) this.owned = this.#told;
    const { instanceId, serverAssignor, topics: subscribedTopicNames, pattern: subscribedTopicRegex } = this;
    const all = { serverAssignor, subscribedTopicNames, subscribedTopicRegex, rebalanceTimeoutMs: 100 * SESSION_MS };
    const fields = { instanceId, topicPartitions: byTopic(this.owned), ...(this.#mustSayAll && all) };
    const { errorCode, memberEpoch, assignment } = await group.beat(this.id, this.epoch, fields);
    this.#mustSayAll = losesResponse || errorCode !== ErrorCode.NONE;
    if (losesResponse || errorCode === ErrorCode.UNRELEASED_INSTANCE_ID) return;
    expect([ErrorCode.NONE, ErrorCode.FENCED_MEMBER_EPOCH]).toContain(errorCode);
    this.epoch = memberEpoch;
    if (errorCode) this.owned = this.#told = [];
    if (assignment) this.#told = keysOf(assignment.topicPartitions);
    this.owned = [...new Set([...this.owned, ...this.#told])];
  }
}

test.each(seedsToRun(6))('no partition has two readers, and each gets one in the end, with seed %i', async (seed) => {
  const random = seededRandom(seed);
  const rig = await Rig.open(QUICK_CLEANER, seed);
  const { group } = rig;
  await rig.compactEagerly();
  const topics = () => rig.broker.node.broker.controller.image.topics;
  const live = new Set<Consumer>();

  const beat = async (consumer: Consumer, faults = {}) => {
    await consumer.beat(group, faults);
    const owned = [...live].flatMap((each) => each.owned);
    expect(new Set(owned).size).toBe(owned.length);
  };
  const unreliably = (consumer: Consumer) =>
    beat(consumer, { dawdles: random.chance(0.4), losesResponse: random.chance(0.1) });
  const join = (step: number) => {
    const instanceId = random.pick([null, null, 'one', 'two']);
    if ([...live].some((each) => instanceId !== null && each.instanceId === instanceId)) return;
    const consumer = new Consumer(`m${step}`, instanceId, random.pick(['uniform', 'uniform', 'range']));
    consumer.subscribe(random);
    live.add(consumer);
    return unreliably(consumer);
  };
  const go = async (consumer: Consumer) => {
    live.delete(consumer);
    const { id, instanceId } = consumer;
    if (random.chance(0.6)) await group.beat(id, instanceId ? -2 : -1, { instanceId });
  };
  const changeTopic = async (name: string) => {
    const count = topics().get(name)?.partitions.length;
    if (!count) await rig.broker.createTopic(name, {}, 1 + random.below(6));
    else if (random.chance(0.5)) await rig.broker.deleteTopic(name);
    else await rig.broker.send(CreatePartitions, 3, { topics: [{ name, count: count + 1, assignments: null }] });
  };
  const described = async () => {
    const { members, ...rest } = await group.describeConsumers();
    return { ...rest, members: members.sort((a, b) => a.memberId.localeCompare(b.memberId)) };
  };

  for (let step = 0; step < STEPS; step++) {
    const someone = random.pick([...live]);
    const roll = random.below(20);
    if (roll < 3 || !someone) await join(step);
    else if (roll < 5) await go(someone);
    else if (roll < 6) someone.subscribe(random);
    else if (roll < 8) await changeTopic(random.pick(TOPICS));
    else if (roll < 9) {
      const before = await described();
      await (random.chance(0.5) ? rig.kill() : rig.restart());
      expect(await described()).toEqual(before);
    } else if (roll < 13) {
      await rig.clock.advance(HEARTBEAT_MS);
      for (const consumer of live) await unreliably(consumer);
    } else await unreliably(someone);
  }

  for (let round = 0; round < DEAD_AFTER_MS / HEARTBEAT_MS + 5; round++) {
    await rig.clock.advance(HEARTBEAT_MS);
    for (const consumer of live) await beat(consumer);
  }
  const { groupState, members } = await described();
  expect([groupState, members.length]).toEqual([live.size > 0 ? 'Stable' : 'Empty', live.size]);
  const wanted = TOPICS.filter((name) => [...live].some((each) => each.reads(name))).flatMap(
    (name) => topics().get(name) ?? [],
  );
  const all = keysOf(wanted.map(({ id, partitions }) => ({ topicId: id, partitions: [...partitions.keys()] })));
  expect([...live].flatMap(({ owned }) => owned).sort()).toEqual(all.sort());
  expect(await rig.isCompacted()).toBe(true);
});
