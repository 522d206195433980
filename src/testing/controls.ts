// All that a test can ask of its brokers, with plain data in and out. The library and the HTTP routes both call these.
// `produce` and `read` give packed bytes, and their callers unpack them in the encoding that is asked for.

import {
  choiceOf,
  durationOf,
  fieldsOf,
  flagOf,
  listOf,
  optional,
  textOf,
  wholeNumberOf,
} from '../library/arguments.ts';
import { discard } from '../platform/bytes.ts';
import { isDiskFull } from '../platform/disk/files.ts';
import { assert, KlammError } from '../platform/errors.ts';
import { ApiError } from '../protocol/error-codes.ts';
import { type Brokers, expectPartition, expectTopic, leaderOf } from './brokers.ts';
import { FAULT_FIELDS, MAX_FETCH_WAIT_MS, readFaultRule } from './faults.ts';
import { coordinatorOf, GroupWatch, groupOffsetsOf, readOffsets, setOffsets } from './groups.ts';
import { advanceTime, compact } from './passing-time.ts';
import { extentOf, readPartitions } from './reading.ts';
import type { Rig } from './rig.ts';
import { appendSeeds, readSeeds } from './seeds.ts';
import { createTopics, readTopicSpec, TOPIC_FIELDS, topicToWrite } from './topics.ts';

type Run = (rig: Rig, input: Record<string, unknown>, signal: AbortSignal | undefined) => Promise<unknown>;
type Controls = Readonly<Record<string, [fields: readonly string[], run: Run]>>;

/** Longer than the 5 s between most clients' automatic commits. */
const DEFAULT_TIMEOUT = '10s';

interface Wait {
  what: string;
  timeout?: unknown;
  signal: AbortSignal | undefined;
}

/** Other controls take their turns between the looks. */
function waitUntil(rig: Rig, wait: Wait, hindrance: (brokers: Brokers) => Promise<string | undefined>): Promise<void> {
  const timeoutMs = durationOf('timeout', wait.timeout ?? DEFAULT_TIMEOUT);
  return rig.waitUntil({ ...wait, timeoutMs, hindrance: () => rig.use(hindrance) });
}

/** Tries again while a leader or a coordinator is not ready. */
async function patiently<T>(rig: Rig, wait: Wait, task: (brokers: Brokers) => Promise<T>): Promise<T> {
  let result: T | undefined;
  await waitUntil(rig, wait, async (brokers) => {
    result = await task(brokers);
    return undefined;
  });
  return result as T;
}

const createTopic: Run = (rig, input) =>
  rig.use((brokers) => createTopics(brokers, [readTopicSpec(input.topic, input)]));

const produce: Run = (rig, input) => {
  const [name, seeds] = [textOf('topic', input.topic), readSeeds(input.records)];
  const appending = rig.use(async (brokers) => appendSeeds(brokers, await topicToWrite(brokers, name), seeds));
  // This thread makes too little garbage for its collector to free them soon.
  return appending.finally(() => discard(seeds));
};

const read: Run = async (rig, input, signal) => {
  const name = textOf('topic', input.topic);
  const atLeast = wholeNumberOf('atLeast', input.atLeast ?? 0);
  const only = optional(input.partition, (value) => wholeNumberOf('partition', value));
  const isolation = choiceOf('isolation', input.isolation ?? 'read_committed', ['read_committed', 'read_uncommitted']);
  let found: { packed: Buffer; count: number } = { packed: Buffer.alloc(0), count: 0 };
  let extent: string | undefined;
  const what = `${atLeast === 1 ? 'a record' : `${atLeast || 'the'} records`} in ${name}`;
  await waitUntil(rig, { what, timeout: input.timeout, signal }, async (brokers) => {
    // The program under test may be about to create the topic.
    if (atLeast > 0 && !brokers[0].replicas.byName.has(name)) return 'There is no such topic.';
    const topic = expectTopic(brokers, name);
    const partitions = only === undefined ? topic.partitions : [expectPartition(topic, only)];
    const leaders = partitions.map((partition) => leaderOf(brokers, partition));
    const now = leaders.map(extentOf).join();
    if (now !== extent) found = await readPartitions(leaders, isolation);
    extent = now;
    return found.count >= atLeast ? undefined : `It has ${found.count}.`;
  });
  return found.packed;
};

const waitForGroup: Run = (rig, { group, topics, timeout }, signal) => {
  const names = optional(topics, (value) => listOf('topics', value).map((name) => textOf('Each of topics', name)));
  const watch = new GroupWatch(textOf('group', group), names);
  const what = `the group "${group}" to catch up`;
  return waitUntil(rig, { what, timeout, signal }, (brokers) => watch.hindrance(brokers));
};

/** A control that needs the coordinator of its `group`. */
const ofGroup =
  (task: (brokers: Brokers, group: string, input: Record<string, unknown>) => Promise<unknown>): Run =>
  (rig, input, signal) => {
    const group = textOf('group', input.group);
    const what = `the coordinator of the group "${group}"`;
    return patiently(rig, { what, signal }, (brokers) => task(brokers, group, input));
  };

const injectFault: Run = async (rig, input) => {
  const rule = readFaultRule(input);
  const id = await rig.addFault(rule);
  // A fetch that is already waiting would slip past.
  if (rule.request === 'Fetch' || rule.request === 'ShareFetch') await rig.sleep(MAX_FETCH_WAIT_MS + 1);
  return { id };
};

const fillDisk: Run = async (rig, input) => {
  const broker = optional(input.broker, (value) => wholeNumberOf('broker', value));
  return { id: await rig.addFault({ fillsDisk: true, broker }) };
};

const restart: Run = (rig, { downFor, crash }) =>
  rig.restart(durationOf('downFor', downFor ?? 0), flagOf('crash', crash ?? false) ? 'kill' : 'stop');

const CONTROLS: Controls = {
  createTopic: [['topic', ...TOPIC_FIELDS], createTopic],
  produce: [['topic', 'records'], produce],
  read: [['topic', 'partition', 'atLeast', 'timeout', 'isolation', 'encoding'], read],
  waitForGroup: [['group', 'topics', 'timeout'], waitForGroup],
  setOffsets: [
    ['group', 'offsets'],
    ofGroup((brokers, group, { offsets }) => setOffsets(brokers, group, groupOffsetsOf(offsets))),
  ],
  readOffsets: [['group'], ofGroup(async (brokers, group) => ({ offsets: await readOffsets(brokers, group) }))],
  advanceTime: [['duration'], (rig, { duration }) => advanceTime(rig, durationOf('duration', duration))],
  compact: [['topic'], (rig, { topic }) => compact(rig, textOf('topic', topic))],
  injectFault: [FAULT_FIELDS, injectFault],
  fillDisk: [['broker'], fillDisk],
  faultHits: [['id'], async (rig, { id }) => ({ hits: rig.faults.hitsOf(wholeNumberOf('id', id)) })],
  removeFault: [['id'], async (rig, { id }) => rig.removeFault(wholeNumberOf('id', id))],
  restart: [['downFor', 'crash'], restart],
  reset: [[], (rig) => rig.reset()],
};

const leaderIdOf: Run = (rig, input, signal) => {
  const [name, index] = [textOf('topic', input.topic), wholeNumberOf('partition', input.partition ?? 0)];
  return patiently(rig, { what: 'a leader', signal }, async (brokers) => {
    return { broker: leaderOf(brokers, expectPartition(expectTopic(brokers, name), index)).broker.config.nodeId };
  });
};

const partitions: Run = (rig, { topic }) =>
  rig.use(async (brokers) => ({
    partitions: expectTopic(brokers, textOf('topic', topic)).partitions.map(({ index, image }) => {
      return {
        partition: index,
        leader: image.leader < 0 ? null : image.leader,
        replicas: image.replicas,
        isr: image.isr,
      };
    }),
  }));

const nodeOf = (rig: Rig, { broker }: Record<string, unknown>) => rig.nodeOf(wholeNumberOf('broker', broker));

const CLUSTER_CONTROLS: Controls = {
  ...CONTROLS,
  brokers: [[], async (rig) => ({ brokers: rig.whereabouts })],
  leaderOf: [['topic', 'partition'], leaderIdOf],
  coordinatorOf: [
    ['group'],
    ofGroup(async (brokers, group) => ({ broker: (await coordinatorOf(brokers, group)).config.nodeId })),
  ],
  partitions: [['topic'], partitions],
  kill: [['broker'], (rig, input) => rig.endNode(nodeOf(rig, input), 'kill')],
  stop: [['broker'], (rig, input) => rig.endNode(nodeOf(rig, input), 'stop')],
  start: [['broker'], (rig, input) => rig.startNode(nodeOf(rig, input))],
  isolate: [['broker'], (rig, input) => rig.isolate(nodeOf(rig, input))],
  heal: [['broker'], (rig, input) => rig.heal(nodeOf(rig, input))],
};

export function controlNames({ isCluster }: Pick<Rig, 'isCluster'>): string[] {
  return Object.keys(isCluster ? CLUSTER_CONTROLS : CONTROLS);
}

export async function control(rig: Rig, name: string, input: unknown, signal?: AbortSignal): Promise<unknown> {
  const [fields, run] = CLUSTER_CONTROLS[name] ?? [];
  assert(run, `${name} is a control`);
  try {
    return await run(rig, fieldsOf(name, input, fields), signal);
  } catch (error) {
    if (rig.faults.hasFullDisk && isDiskFull(error)) {
      throw new KlammError('KLAMM_WRITE_REFUSED', `${name} needs to write, and the disk is full. Remove that fault.`);
    }
    throw error instanceof ApiError ? new KlammError('KLAMM_WRITE_REFUSED', `${name} failed. ${error.message}`) : error;
  }
}
