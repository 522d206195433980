// Members of a classic group come, go and die while the broker restarts.
import { expect, test } from 'vitest';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { seedsToRun } from '../simulation/simulation.ts';
import { seededRandom } from '../support/random.ts';
import type { Member } from './requests.ts';
import { Rig } from './rig.ts';

const STEPS = 60;
const TASKS = [...'abcdefg'];
const TIMEOUTS = { sessionTimeoutMs: 10_000, rebalanceTimeoutMs: 20_000 };
const TICK_MS = 1000;

/** An eager member: it stops all its work before it joins. It has one request under way at most. */
class Worker implements Member {
  readonly groupInstanceId: string | null;
  memberId = '';
  generationId = -1;
  tasks: string[] = [];
  #next: 'join' | 'sync' | 'heartbeat' = 'join';
  #shares: Record<string, string> = {};
  #isBusy = false;

  constructor(groupInstanceId: string | null) {
    this.groupInstanceId = groupInstanceId;
  }

  async act({ group }: Rig) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    const errorCode = await this[this.#next](group);
    this.#isBusy = false;
    if (errorCode === ErrorCode.NONE) return;
    if (errorCode === ErrorCode.UNKNOWN_MEMBER_ID) this.memberId = '';
    this.tasks = [];
    this.#next = 'join';
  }

  async join(group: Rig['group']) {
    const response = await group.join(
      { ...TIMEOUTS, memberId: this.memberId, groupInstanceId: this.groupInstanceId },
      9,
    );
    const { members, errorCode } = response;
    if (errorCode === ErrorCode.NONE || errorCode === ErrorCode.MEMBER_ID_REQUIRED) this.memberId = response.memberId;
    // The broker forgets an id that it gave out during a rebalance that a restart cut short.
    if (errorCode === ErrorCode.FENCED_INSTANCE_ID) this.memberId = '';
    this.generationId = response.generationId;
    const shareOf = (index: number) => TASKS.filter((_, at) => (at + this.generationId) % members.length === index);
    this.#shares = Object.fromEntries(members.map(({ memberId }, index) => [memberId, shareOf(index).join('')]));
    this.#next = 'sync';
    return errorCode;
  }

  async sync(group: Rig['group']) {
    const { errorCode, assignment } = await group.sync(this, this.#shares);
    this.tasks = [...assignment.toString()];
    this.#next = 'heartbeat';
    return errorCode;
  }

  heartbeat(group: Rig['group']) {
    return group.heartbeat(this);
  }
}

test.each(seedsToRun(8))('no task has two workers, and each gets one in the end, with seed %i', async (seed) => {
  const random = seededRandom(seed);
  const rig = await Rig.open({ 'group.initial.rebalance.delay.ms': random.pick([0, 3000]) }, seed);
  const live = new Set([new Worker(null)]);
  const taken = () => [...live].flatMap(({ tasks }) => tasks).sort();
  const tick = async (diligence: number) => {
    for (const worker of live) if (random.chance(diligence)) void worker.act(rig);
    await rig.clock.advance(TICK_MS);
    expect(new Set(taken()).size).toBe(taken().length);
  };

  for (let step = 0; step < STEPS; step++) {
    const roll = random.below(10);
    const instanceId = random.pick([null, null, 'one', 'two']);
    if (roll < 3 && ![...live].some((each) => instanceId !== null && each.groupInstanceId === instanceId)) {
      live.add(new Worker(instanceId));
    } else if (roll < 5 && live.size > 1) {
      const worker = random.pick([...live]);
      live.delete(worker);
      if (random.chance(0.5)) await rig.group.leave([worker]);
    } else if (roll === 5) {
      await rig.restart();
    }
    for (let ticks = random.below(8); ticks > 0; ticks--) await tick(0.9);
  }

  for (let ticks = 0; ticks < (3 * TIMEOUTS.rebalanceTimeoutMs) / TICK_MS; ticks++) await tick(1);
  const { groupState, members } = await rig.group.describe();
  expect([groupState, members.length, taken()]).toEqual(['Stable', live.size, TASKS]);
  expect(rig.broker.complaints).toEqual([]);
});
