import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Tournament } from '../../src/coordinator/group/tournament.ts';
import { spreadOverTurns, TurnBudget } from '../../src/coordinator/group/turns.ts';
import { whenReady } from '../../src/platform/disk/not-ready.ts';
import type { Clock } from '../../src/platform/time/clock.ts';
import { ShareGroupRequests } from '../share/requests.ts';
import { Rig } from './rig.ts';

const range = (length: number) => Array.from({ length }, (_, at) => at);

describe.each(['consumer', 'share'])('members that join a %s group at one moment', (type) => {
  /** Gives the epochs that 60 members are told, and then the one that the last gets a second later. */
  async function epochs(topicCount: number) {
    const rig = await Rig.open({ 'share.coordinator.state.topic.num.partitions': 1 });
    const topics = range(topicCount).map((at) => `topic-${at}`);
    for (const topic of topics) await rig.broker.createTopic(topic, {}, 8);
    const group = new ShareGroupRequests(rig.group.via, 'g');
    const enter = async (id: string) =>
      (await (type === 'share' ? group.shareBeat(id, 0, topics) : group.enter(id, topics))).memberEpoch;
    const told: number[] = [];
    for (const at of range(60)) told.push(await enter(`m${at}`));
    await rig.clock.advance(1000);
    return { told, later: await enter('m59') };
  }

  test('are each assigned at once while the group is small', async () => {
    const { told, later } = await epochs(2);
    expect(new Set(told).size).toBe(60);
    expect(later).toBe(told[59]);
  });

  test('share a few assignments once it is large, and all have one a second later', async () => {
    const { told, later } = await epochs(30);
    const assignmentCount = new Set(told).size;
    expect(assignmentCount).toBeGreaterThan(3);
    expect(assignmentCount).toBeLessThan(30);
    expect(later).toBe(told[0] + 59);
  });
});

test('every member of a classic group gets its response, though they take several turns', async () => {
  const { group, clock } = await Rig.open({ 'group.initial.rebalance.delay.ms': 1000 });
  const joining = Promise.all(range(450).map(() => group.join()));
  await clock.advance(1);
  await clock.advance(2000);
  const members = await joining;
  expect(new Set(members.map(({ errorCode, generationId }) => `${errorCode} ${generationId}`))).toEqual(
    new Set(['0 1']),
  );
  const shares = Object.fromEntries(members.map(({ memberId }, at) => [memberId, `${at}`]));
  // The leader is the first member, and syncs last.
  const syncing = range(450)
    .reverse()
    .map((at) => group.sync(members[at], at === 0 ? shares : {}));
  expect((await Promise.all(syncing)).map(({ assignment }) => Number(assignment)).reverse()).toEqual(range(450));
});

/** A clock that counts the event loop's turns, and whose time only the test moves. */
function turnClock() {
  const state = { nowMs: 0, turn: 0 };
  const nextTurn = () => new Promise(setImmediate).then(() => void state.turn++);
  return { state, clock: { monotonicMs: () => state.nowMs, nextTurn } as Clock };
}

test('requests that have had their share of a turn go on in the next, in order', async () => {
  const { state, clock } = turnClock();
  const budget = new TurnBudget(clock);
  const served: string[] = [];
  const serve = (at: number) => {
    state.nowMs += 2;
    served.push(`${at} in ${state.turn}`);
  };
  await Promise.all(range(5).map((at) => whenReady(() => budget.spend(() => serve(at)))));
  expect(served).toEqual(['0 in 0', '1 in 0', '2 in 1', '3 in 1', '4 in 2']);
});

test('responses are sent 200 to a turn', async () => {
  const { state, clock } = turnClock();
  const next = spreadOverTurns(clock);
  const turns = await Promise.all(range(450).map(() => Promise.resolve(next()).then(() => state.turn)));
  expect(turns).toEqual(range(450).map((at) => Math.floor(at / 200)));
});

test('a tournament finds the first of the lowest scores after any changes', () => {
  const score = fc.integer({ min: -3, max: 3 });
  const property = fc.property(
    fc.array(score, { minLength: 1 }),
    fc.array(fc.tuple(fc.nat(), score)),
    (given, changes) => {
      const scores = [...given];
      const tournament = new Tournament(scores);
      for (const [at, value] of changes) {
        scores[at % scores.length] = value;
        tournament.set(at % scores.length, value);
      }
      expect(tournament.winner).toBe(scores.indexOf(Math.min(...scores)));
    },
  );
  fc.assert(property, { seed: 1 });
});
