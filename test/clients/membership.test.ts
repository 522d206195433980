import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { GroupRequests } from '../groups/requests.ts';
import type { Settings } from '../support/broker-requests.ts';
import { until } from '../support/until.ts';
import { batchOf } from '../support/wire-batches.ts';
import {
  committedOffsets,
  endOffsets,
  java,
  PATIENT,
  type Program,
  pairsOf,
  range,
  startBroker,
  startProgram,
  sum,
} from './support.ts';

const TOPIC = 'events';
const GROUP = 'members';
const PARTITIONS = 12;
const [SESSION_MS, HEARTBEAT_MS] = [6000, 300];

const classic = (assignor: string) => ({
  'partition.assignment.strategy': `org.apache.kafka.clients.consumer.${assignor}`,
  'session.timeout.ms': SESSION_MS,
  'heartbeat.interval.ms': HEARTBEAT_MS,
});

/** A group of Java consumers, each in a process, on a topic that is written to all the time. */
async function startGroup() {
  const broker = await startBroker({
    'group.consumer.session.timeout.ms': SESSION_MS,
    'group.consumer.min.session.timeout.ms': SESSION_MS,
    'group.consumer.heartbeat.interval.ms': HEARTBEAT_MS,
    'group.consumer.min.heartbeat.interval.ms': HEARTBEAT_MS,
  });
  onTestFinished(() => broker.close());
  await broker.createTopic(TOPIC, {}, PARTITIONS);
  const settings = {
    'bootstrap.servers': broker.address,
    'group.id': GROUP,
    'auto.offset.reset': 'earliest',
    'auto.commit.interval.ms': 500,
  };

  const seen = range(0, PARTITIONS).map(() => new Set<number>());
  let readCount = 0;
  const conflicts: number[] = [];
  /** The living members, oldest first, with the number of partitions that each owns. */
  const shares = new Map<Program, number>();

  const join = (protocol: Settings) => {
    const member = startProgram(
      java('Member', TOPIC, broker.scratch, ...pairsOf({ ...settings, ...protocol })),
      (line) => {
        const [event, number, offset] = line.split(' ');
        if (event === 'owns' && shares.has(member)) shares.set(member, Number(number));
        if (event === 'conflict') conflicts.push(Number(number));
        if (event === 'read') seen[Number(number)].add(Number(offset));
        if (event === 'read') readCount++;
      },
    );
    shares.set(member, 0);
  };
  const takeOldest = () => {
    const [member] = shares.keys();
    shares.delete(member);
    return member;
  };
  const leave = async () => {
    const member = takeOldest();
    member.stdin.write('\n');
    expect(await member.exited).toBe(0);
  };
  const kill = () => takeOldest().kill();
  const distinctCount = () => sum(seen.map(({ size }) => size));
  const settle = async () => {
    const areEven = () => [...shares.values()].every((count) => count === PARTITIONS / shares.size);
    await until(`${shares.size} even shares`, areEven, PATIENT);
    const before = distinctCount();
    await until('new records to be read', () => distinctCount() > before + 500, PATIENT);
  };

  let isLoading = true;
  onTestFinished(() => {
    isLoading = false;
  });
  const load = (async () => {
    const batch = batchOf(Array(20).fill('k=v').join(' '), Date.now());
    for (let count = 0; isLoading; count++) {
      await broker.append(TOPIC, batch, count % PARTITIONS);
      await sleep(5);
    }
  })();

  /** Returns how many records were read more than once. */
  const finish = async () => {
    isLoading = false;
    await load;

    const ends = await endOffsets(broker, TOPIC, PARTITIONS);
    await until('the last records', () => seen.every((offsets, index) => offsets.has(ends[index] - 1)), PATIENT);
    while (shares.size > 0) await leave();
    expect(conflicts).toEqual([]);
    expect(seen.map(({ size }) => size)).toEqual(ends);
    expect(await committedOffsets(broker, GROUP, TOPIC, PARTITIONS)).toEqual(ends);
    return readCount - sum(ends);
  };
  return { broker, join, leave, kill, settle, finish };
}

test.each([
  ['classic, eager', classic('RangeAssignor')],
  ['classic, cooperative', classic('CooperativeStickyAssignor')],
  ['consumer, uniform', { 'group.protocol': 'consumer' }],
  ['consumer, range', { 'group.protocol': 'consumer', 'group.remote.assignor': 'range' }],
])('members that join, leave and are killed miss no record and share no partition (%s)', async (_, protocol) => {
  const { join: joinWith, leave, kill, settle, finish } = await startGroup();
  const join = () => joinWith(protocol);
  // The changes of one step are made at once, so that they meet in one rebalance.
  for (const step of [[join], [join, join], [leave], [leave, join], [kill, join, join], [kill, leave, join]]) {
    await Promise.all(step.map((change) => change()));
    await settle();
  }
  await finish();
});

test.each([
  ['eager', classic('RangeAssignor'), false],
  // A cooperative consumer reads on after its automatic commit, until it learns which partitions it loses.
  ['cooperative', { ...classic('CooperativeStickyAssignor'), 'commit.on.revoke': true }, false],
  ['static', classic('RangeAssignor'), true],
])('a group is rolled to the consumer protocol and back while it reads (%s)', async (_, former, isStatic) => {
  const { broker, join, leave, settle, finish } = await startGroup();
  const identities = ['one', 'two'].map((id): Settings => (isStatic ? { 'group.instance.id': id } : {}));
  for (const identity of identities) join({ ...former, ...identity });
  await settle();
  const types = [];
  for (const protocol of [{ 'group.protocol': 'consumer' }, former]) {
    for (const identity of identities) {
      await leave();
      join({ ...protocol, ...identity });
      await settle();
      types.push((await new GroupRequests(broker, GROUP).listed())?.groupType);
    }
  }
  expect(types).toEqual(['consumer', 'consumer', 'consumer', 'classic']);
  expect(await finish()).toBe(0);
});
