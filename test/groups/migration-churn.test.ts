// Members of both protocols come, go and die, so that their group changes its type again and again, also in the middle
// of a rebalance, while the broker is killed and its log compacted.
import { expect, test } from 'vitest';
import { decode } from '../../src/protocol/codec.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { ConsumerProtocolSubscription } from '../../src/protocol/member-records.ts';
import { Reader } from '../../src/protocol/reader.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { seededRandom } from '../support/random.ts';
import { assignmentOf, ClassicConsumer } from './classic-consumer.ts';
import type { GroupRequests } from './requests.ts';
import { QUICK_CLEANER, Rig } from './rig.ts';

const STEPS = 80;
const TOPIC = 'wide';
const PARTITIONS = [0, 1, 2, 3, 4, 5, 6];
const SESSION_MS = 20_000;
const TICK_MS = 1000;
const SETTINGS = {
  ...QUICK_CLEANER,
  'group.consumer.min.session.timeout.ms': SESSION_MS,
  'group.consumer.session.timeout.ms': SESSION_MS,
};

interface Consumer {
  readonly instanceId: string | null;
  /** What it reads. */
  owned: number[];
  /** Sends one request, unless one is under way. */
  act(): Promise<void>;
  leave(): Promise<unknown>;
  /** The request that is under way will never get a response. */
  disconnect(): void;
}

class Modern implements Consumer {
  readonly instanceId: string | null;
  owned: number[] = [];
  readonly #group: GroupRequests;
  readonly #id: string;
  #epoch = 0;
  #told: number[] = [];
  #topicId = '';

  constructor(group: GroupRequests, id: string, instanceId: string | null) {
    this.#group = group;
    this.#id = id;
    this.instanceId = instanceId;
  }

  async act() {
    this.owned = this.#told;
    const { errorCode, memberEpoch, assignment } = await this.#group.beat(this.#id, this.#epoch, {
      instanceId: this.instanceId,
      subscribedTopicNames: [TOPIC],
      rebalanceTimeoutMs: 3 * SESSION_MS,
      topicPartitions: this.owned.length > 0 ? [{ topicId: this.#topicId, partitions: this.owned }] : [],
    });
    if (errorCode === ErrorCode.UNRELEASED_INSTANCE_ID) return;
    expect(errorCode).toBe(ErrorCode.NONE);
    this.#epoch = memberEpoch;
    this.#topicId = assignment?.topicPartitions[0]?.topicId ?? this.#topicId;
    if (assignment) this.#told = assignment.topicPartitions.flatMap(({ partitions }) => partitions);
    this.owned = [...new Set([...this.owned, ...this.#told])];
  }

  leave() {
    return this.#group.beat(this.#id, this.instanceId ? -2 : -1, { instanceId: this.instanceId });
  }

  disconnect() {}
}

/** A partition that another member still owns is given to nobody for now. */
function assign(members: readonly { memberId: string; metadata: Buffer }[]) {
  const sorted = members.toSorted((a, b) => a.memberId.localeCompare(b.memberId));
  const owned = sorted.map(({ metadata }) =>
    decode(ConsumerProtocolSubscription, 1, new Reader(metadata, 2)).ownedPartitions.flatMap((each) => each.partitions),
  );
  const shareOf = (index: number) =>
    PARTITIONS.filter((partition) => partition % sorted.length === index).filter((partition) =>
      owned.every((partitions, owner) => owner === index || !partitions.includes(partition)),
    );
  return Object.fromEntries(sorted.map(({ memberId }, index) => [memberId, assignmentOf(TOPIC, shareOf(index))]));
}

class Classic implements Consumer {
  readonly instanceId: string | null;
  owned: number[] = [];
  readonly #isEager: boolean;
  readonly #client: ClassicConsumer;
  #next: 'join' | 'sync' | 'revoke' | 'heartbeat' = 'join';
  #told: number[] = [];
  #shares: Record<string, Buffer> = {};
  #isBusy = false;

  constructor(group: GroupRequests, instanceId: string | null, isEager: boolean) {
    this.#client = new ClassicConsumer(group, TOPIC, instanceId);
    this.instanceId = instanceId;
    this.#isEager = isEager;
  }

  async act() {
    if (this.#isBusy) return;
    this.#isBusy = true;
    const errorCode = await this[this.#next]();
    this.#isBusy = false;
    if (errorCode === ErrorCode.NONE) return;
    this.#next = 'join';
    if (errorCode === ErrorCode.REBALANCE_IN_PROGRESS || errorCode === ErrorCode.NOT_COORDINATOR) return;
    this.owned = [];
    if (errorCode === ErrorCode.ILLEGAL_GENERATION) return;
    // The broker forgets an id that it gave out during a rebalance that a restart cut short.
    expect([ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_INSTANCE_ID]).toContain(errorCode);
    this.#client.memberId = '';
  }

  async join() {
    if (this.#isEager) this.owned = [];
    const timeouts = { sessionTimeoutMs: SESSION_MS, rebalanceTimeoutMs: 3 * SESSION_MS };
    const { errorCode, members } = await this.#client.join({ owned: this.owned }, timeouts);
    this.#shares = assign(members);
    this.#next = 'sync';
    return errorCode;
  }

  async sync() {
    const { errorCode, partitions } = await this.#client.sync(this.#shares);
    this.#told = partitions;
    this.#next = this.owned.every((partition) => this.#told.includes(partition)) ? 'heartbeat' : 'revoke';
    this.owned = [...new Set([...this.owned, ...partitions])];
    return errorCode;
  }

  revoke() {
    this.owned = this.#told;
    this.#next = 'join';
    return ErrorCode.NONE;
  }

  heartbeat() {
    return this.#client.heartbeat();
  }

  async leave() {
    if (this.instanceId === null) await this.#client.group.leave([this.#client]);
  }

  disconnect() {
    if (this.#isBusy) this.#next = 'join';
    this.#isBusy = false;
  }
}

test.each(seedsToRun(6))('no partition has two readers, and each gets one in the end, with seed %i', async (seed) => {
  const random = seededRandom(seed);
  const rig = await Rig.open(SETTINGS, seed);
  const { group } = rig;
  await rig.broker.createTopic(TOPIC, {}, PARTITIONS.length);
  await rig.compactEagerly();
  const isEager = seed % 2 === 0;
  const live = new Set<Consumer>([new Classic(group, null, isEager)]);
  const types: (string | undefined)[] = [];
  const taken = () => [...live].flatMap(({ owned }) => owned).sort();
  const tick = async (diligence: number) => {
    for (const consumer of live) if (random.chance(diligence)) void consumer.act();
    await rig.clock.advance(TICK_MS);
    expect(taken()).toEqual([...new Set(taken())]);
    const type = (await group.listed())?.groupType;
    if (type !== types.at(-1)) types.push(type);
  };
  const start = (step: number, instanceId: string | null, isModern: boolean) =>
    live.add(isModern ? new Modern(group, `m${step}`, instanceId) : new Classic(group, instanceId, isEager));
  const stop = async (consumer: Consumer) => {
    live.delete(consumer);
    if (random.chance(0.8)) await consumer.leave();
  };

  for (let step = 0; step < STEPS; step++) {
    // The members are rolled to one protocol for a while, and then back.
    const isModern = step % 20 < 6;
    const someone = [...live].find((each) => each instanceof Modern !== isModern) ?? random.pick([...live]);
    const instanceId = random.pick([null, null, 'one', 'two']);
    const roll = random.below(10);
    if (roll < 2 && ![...live].some((each) => instanceId !== null && each.instanceId === instanceId)) {
      start(step, instanceId, isModern);
    } else if (roll < 4 && live.size > 2) {
      await stop(someone);
    } else if (roll < 8) {
      await stop(someone);
      start(step, someone.instanceId, isModern);
    } else if (roll === 8) {
      await rig.restart();
    } else {
      await rig.kill();
      for (const consumer of live) consumer.disconnect();
    }
    for (let ticks = 1 + random.below(8); ticks > 0; ticks--) await tick(0.85);
  }

  for (let ticks = 0; ticks < (4 * SESSION_MS) / TICK_MS; ticks++) await tick(1);
  const groupType = [...live].some((each) => each instanceof Modern) ? 'consumer' : 'classic';
  expect(await group.listed()).toMatchObject({ groupType, groupState: 'Stable' });
  expect(taken()).toEqual(PARTITIONS);
  expect(types.join()).toContain('consumer,classic');
  expect(await rig.isCompacted()).toBe(true);
});
