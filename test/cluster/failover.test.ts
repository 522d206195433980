import { describe, expect, test, vi } from 'vitest';
import { settle as settleElection } from '../../src/metadata/decisions/election.ts';
import { electUncleanly } from '../../src/metadata/decisions/partitions.ts';
import { configRecord } from '../../src/metadata/records.ts';
import { writeFile } from '../../src/platform/disk/files.ts';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { type Node, PORT, type Rig, SESSION_MS, startRig } from './rig.ts';

const TWO_IN_SYNC = { 'min.insync.replicas': '2' };

async function killInTurn(rig: Rig, ...nodes: Node[]) {
  for (const node of nodes) {
    await node.kill();
    await rig.letLeasesEnd();
  }
}

test('a dead leader is replaced when its lease ends, and no sooner', async () => {
  const { rig, nodes } = await startRig();
  await nodes[0].kill();
  await rig.clock.advance(SESSION_MS - 1500);
  expect(nodes[2].partition()).toMatchObject({ leader: 1, isr: [1, 2, 3] });
  await rig.clock.advance(1500);
  expect(nodes[2].partition()).toMatchObject({ leader: 2, leaderEpoch: 1, isr: [2, 3] });
  expect(nodes[2].fencedIds).toEqual([1]);
});

test('a leader whose port rejects is replaced at once, but a live one only once', async () => {
  const { rig, nodes } = await startRig({ brokers: 4 });
  const [leader, follower] = [nodes[3], nodes[1]];
  const onAccept = vi.fn((socket) => socket.destroy());
  const binding = await rig.network.host('b4').listen({ host: '', port: PORT }, { onAccept, onError() {} });
  await rig.run(leader.create('u', [4, 2]));

  follower.lifecycle.suspect(4);
  await rig.clock.advance(1500);
  expect([onAccept.mock.calls.length, follower.partition('u').leader]).toEqual([1, 4]);

  binding.close();
  follower.lifecycle.suspect(4);
  await rig.clock.advance(1);
  expect(follower.partition('u').leader).toBe(2);
  await rig.clock.advance(1500);
  expect(follower.fencedIds).toEqual([]);
  const { offset } = follower.controller.end;
  follower.lifecycle.suspect(4);
  await rig.clock.advance(1500);
  expect(follower.controller.end.offset).toBe(offset);
});

test('a broker that stops hands over first, and keeps to the end what nobody else has', async () => {
  const { rig, nodes } = await startRig();
  await rig.run(nodes[0].create('alone', [1]));
  await rig.run(nodes[0].lifecycle.controlledShutdown());
  expect(nodes[1].partition()).toMatchObject({ leader: 2, isr: [2, 3] });
  expect(nodes[1].partition('alone').leader).toBe(1);
  expect(await rig.run(nodes[1].propose([1, 2, 3]))).toBe(ErrorCode.INELIGIBLE_REPLICA);
  await rig.run(nodes[0].stop());
  expect(nodes[1].partition('alone')).toMatchObject({ leader: -1, isr: [1] });
  expect(rig.etcd.keys.has('state/sessions/1')).toBe(false);
});

test('a broker that restarts before anyone has missed it is not in sync, whatever it fetched before', async () => {
  const { rig, nodes } = await startRig();
  const brokerEpoch = nodes[0].lifecycle.brokerEpoch;
  await nodes[0].kill();
  await rig.run(nodes[0].start());
  expect(rig.clock.monotonicMs()).toBeLessThan(SESSION_MS);
  expect(nodes[1].partition()).toMatchObject({ leader: 2, isr: [2, 3] });
  const isr = [2, 3, 1].map((brokerId) => ({ brokerId, brokerEpoch }));
  expect(await rig.run(nodes[1].propose([], { isr }))).toBe(ErrorCode.INELIGIBLE_REPLICA);
  expect(await rig.run(nodes[1].propose([2, 3, 1]))).toBe(ErrorCode.NONE);
});

test('partitions go back to their preferred leaders', async () => {
  const { rig, nodes } = await startRig({ settings: { 'leader.imbalance.check.interval.seconds': 5 } });
  await rig.run(nodes[0].stop());
  await rig.run(nodes[0].start());
  await rig.clock.advance(7000);
  expect(nodes[0].partition().leader).toBe(2);
  await rig.run(nodes[1].propose([1, 2, 3]));
  await rig.clock.advance(7000);
  expect(nodes[0].partition().leader).toBe(1);
});

test('a broker whose log has failed gives it up', async () => {
  const { rig, nodes } = await startRig();
  nodes[0].logEnd = null;
  await rig.clock.advance(1500);
  expect(nodes[1].partition()).toMatchObject({ leader: 2, isr: [2, 3] });
});

test.each([
  ['an old leader epoch', [1, 2], { leaderEpoch: -1 }, ErrorCode.FENCED_LEADER_EPOCH],
  ['an old partition epoch', [1, 2], { partitionEpoch: -1 }, ErrorCode.INVALID_UPDATE_VERSION],
  ['no leader in it', [2, 3], {}, ErrorCode.INVALID_REQUEST],
  ['a stranger in it', [1, 4], {}, ErrorCode.INVALID_REQUEST],
  ['an unknown partition', [1], { partition: 1 }, ErrorCode.UNKNOWN_TOPIC_ID],
])('an ISR with %s is rejected', async (_, isr, overrides, errorCode) => {
  const { rig, nodes } = await startRig();
  expect(await rig.run(nodes[0].propose(isr, overrides))).toBe(errorCode);
  expect(nodes[0].partition().partitionEpoch).toBe(0);
});

test('of two proposals on one state, only the first is stored, and none from a follower', async () => {
  const { rig, nodes } = await startRig();
  expect(await rig.run(nodes[1].propose([2]))).toBe(ErrorCode.INVALID_REQUEST);
  const errorCodes = await rig.run(Promise.all([nodes[0].propose([1, 2]), nodes[0].propose([1, 3])]));
  expect(errorCodes).toEqual([ErrorCode.NONE, ErrorCode.INVALID_UPDATE_VERSION]);
  expect(nodes[2].partition()).toMatchObject({ isr: [1, 2], leaderEpoch: 0, partitionEpoch: 1 });
});

describe('the last replica in sync', () => {
  /** Broker 1 is alone in sync, and 2 and 3 are running. */
  async function alone(topic = {}) {
    const { rig, nodes } = await startRig({ topic });
    await rig.run(nodes[0].propose([1, 2]));
    await rig.run(nodes[0].propose([1]));
    return { rig, nodes };
  }

  test('is waited for, and leads again after a clean stop', async () => {
    const { rig, nodes } = await alone();
    await rig.run(nodes[0].stop());
    await rig.letLeasesEnd();
    expect(nodes[1].partition()).toMatchObject({ leader: -1, isr: [1] });
    nodes[1].logEnd = [0, 99];
    await rig.run(nodes[0].start());
    expect(nodes[1].partition()).toMatchObject({ leader: 1, leaderEpoch: 2, isr: [1] });
  });

  test('gives way to one that left while nothing could be committed', async () => {
    const { rig, nodes } = await alone(TWO_IN_SYNC);
    expect(nodes[1].partition().eligible).toEqual([2]);
    await killInTurn(rig, nodes[0]);
    expect(nodes[1].partition()).toMatchObject({ leader: 2, isr: [2], eligible: [1] });
  });

  test('has no such heir once min.insync.replicas has been lowered', async () => {
    const { rig, nodes } = await alone(TWO_IN_SYNC);
    const records = [configRecord(2, 't', 'min.insync.replicas', '1')];
    await rig.run(nodes[2].controller.change(() => ({ records, result: 0 })));
    await killInTurn(rig, nodes[0]);
    expect(nodes[1].partition()).toMatchObject({ leader: -1, isr: [1] });
  });

  test('is not trusted after an unclean stop, while an eligible one may still return', async () => {
    const { rig, nodes } = await alone(TWO_IN_SYNC);
    await rig.run(nodes[1].stop());
    await killInTurn(rig, nodes[0]);
    await rig.run(nodes[0].start());
    await rig.letLeasesEnd();
    expect(nodes[2].partition()).toMatchObject({ leader: -1, isr: [], eligible: [2], lastKnown: [1] });
    await rig.run(nodes[1].start());
    expect(nodes[2].partition()).toMatchObject({ leader: 2, isr: [2] });
  });

  test.each([
    [[0, 10], 1],
    [[0, 9], 2],
  ] as const)('after an unclean stop with its log ending at %j, is compared with the others', async (end, leader) => {
    const { rig, nodes } = await alone();
    await killInTurn(rig, nodes[0]);
    nodes[0].logEnd = end;
    await rig.run(nodes[0].start());
    expect(nodes[2].partition()).toMatchObject({ leader, isr: [leader] });
  });

  test('with an empty disk leaves the choice to an operator, who gets the best log', async () => {
    const { rig, nodes } = await alone();
    nodes[2].logEnd = [1, 5];
    await killInTurn(rig, nodes[0]);
    nodes[0].loseDisk();
    await rig.run(nodes[0].start());
    await rig.letLeasesEnd();
    expect(nodes[0].partition()).toMatchObject({ leader: -1, isr: [] });
    await rig.run(nodes[0].lifecycle.decide((draft) => electUncleanly(draft, draft.image.topics.get('t') as never, 0)));
    expect(nodes[0].partition()).toMatchObject({ leader: 3, isr: [3] });
  });

  test('is not waited for with unclean.leader.election.enable', async () => {
    const { rig, nodes } = await alone({ 'unclean.leader.election.enable': 'true' });
    nodes[2].logEnd = [0, 11];
    await killInTurn(rig, nodes[0]);
    expect(nodes[1].partition()).toMatchObject({ leader: 3, isr: [3] });
    const logged = nodes.flatMap(({ machine }) => machine.logged.map(({ message }) => message));
    expect(logged).toContain('Broker 3 leads t-0 by an unclean election. Acknowledged records may be lost.');
  });

  test('is not trusted on the mark of an earlier clean stop', async () => {
    const { rig, nodes } = await alone();
    await rig.run(nodes[0].stop());
    const stale = `{"version":0,"brokerEpoch":${nodes[0].lifecycle.brokerEpoch}}`;
    await rig.run(nodes[0].start());
    await killInTurn(rig, nodes[0]);
    writeFile(nodes[0].machine.disk, '/data/.kafka_cleanshutdown', stale);
    nodes[0].logEnd = [0, 3];
    await rig.run(nodes[0].start());
    expect(nodes[1].partition().leader).toBe(2);
  });
});

test('after every broker has lost power, the most complete log leads, whichever starts first', async () => {
  for (const order of [
    [0, 1, 2],
    [2, 1, 0],
    [1, 2, 0],
  ]) {
    const { rig, nodes } = await startRig({ topic: TWO_IN_SYNC });
    for (const node of nodes) await node.kill();
    await rig.letLeasesEnd();
    nodes[1].logEnd = [0, 12];
    for (const at of order) {
      await rig.run(nodes[at].start());
      await rig.letLeasesEnd();
      if (at !== order[2]) expect(nodes[at].partition().leader).toBe(-1);
    }
    expect(nodes[0].partition()).toMatchObject({ leader: 2, isr: [2] });
  }
});

test.each([
  ['a later epoch', [1, 60], [0, 8], 1],
  ['more of the same epoch', [0, 60], [0, 8], 2],
  ['as many records as the others have deleted', [1, 11], [-1, 11], 1],
  ['more records than the others have deleted', [1, 12], [-1, 11], 2],
] as const)(
  'after all have crashed, a replica that was out of sync with %s and the end %j, beside %j, leaves broker %i to lead',
  (_, outsiderEnd, knownEnd, leader) => {
    const partition = { leader: -1, leaderEpoch: 3, replicas: [2, 1, 3], isr: [], lastKnown: [1, 3] };
    const logEndOf = (id: number) => (id === 2 ? outsiderEnd : knownEnd);
    const rules = {
      stateOf: () => 'active' as const,
      logEndOf,
      minInsyncReplicas: 2,
      allowsUnclean: false,
      isSynced: true,
    };
    expect(settleElection(partition as never, rules).partition.leader).toBe(leader);
  },
);
