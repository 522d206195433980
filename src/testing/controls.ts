// All that a test can ask of its broker, with JSON in and out. `startTestBroker` and the HTTP routes both call these.

import { isUtf8 } from 'node:buffer';
import { batchesIn } from '../client/fetch.ts';
import type { Isolation } from '../client/leaders.ts';
import { formatDuration } from '../config/units.ts';
import { allSharePositions } from '../coordinator/group/share/positions.ts';
import { choiceOf, durationOf, fieldsOf, listOf, optional, textOf, wholeNumberOf } from '../library/arguments.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { isDiskFull } from '../platform/disk/files.ts';
import { assert, KlammError } from '../platform/errors.ts';
import { Semaphore } from '../platform/semaphore.ts';
import { systemClock } from '../platform/time/clock.ts';
import { ApiError } from '../protocol/error-codes.ts';
import { type LogRecord, readRecords } from '../record/cursor.ts';
import type { HostedTopic } from '../replication/replica-manager.ts';
import type { BrokerContext } from '../server/context.ts';
import { fetchOwn } from '../server/fetch/own-fetch.ts';
import { loadedShares } from '../server/share/load.ts';
import type { Log } from '../storage/log/log.ts';
import { MAX_FETCH_WAIT_MS, readFaultRule } from './faults.ts';
import type { Rig } from './rig.ts';
import { appendSeeds, expectPartition, readSeeds } from './seeds.ts';
import { ageLog } from './time-jumps.ts';
import {
  createTopics,
  expectTopic,
  readTopicSpec,
  TOPIC_FIELDS,
  topicToWrite,
  untilMetadataSettles,
} from './topics.ts';
import type { StoredRecord } from './types.ts';

type Run = (rig: Rig, input: Record<string, unknown>, signal: AbortSignal | undefined) => Promise<unknown>;

const createTopic: Run = (rig, input) => rig.use((broker) => createTopics(broker, [readTopicSpec(input.topic, input)]));

const produce: Run = (rig, input) => {
  const [name, seeds] = [textOf('topic', input.topic), readSeeds(input.records)];
  return rig.use(async (broker) => ({ records: await appendSeeds(broker, await topicToWrite(broker, name), seeds) }));
};

const read: Run = async (rig, input, signal) => {
  const name = textOf('topic', input.topic);
  const atLeast = wholeNumberOf('atLeast', input.atLeast ?? 0);
  const reading: Reading = {
    partition: optional(input.partition, (value) => wholeNumberOf('partition', value)),
    isolation: choiceOf('isolation', input.isolation ?? 'read_committed', ['read_committed', 'read_uncommitted']),
    encoding: choiceOf('encoding', input.encoding ?? 'utf8', ['utf8', 'base64']),
  };
  let records: StoredRecord[] = [];
  let extent: string | undefined;
  await waitUntil(rig, {
    what: `${atLeast === 1 ? 'a record' : `${atLeast} records`} in ${name}`,
    timeout: input.timeout,
    signal,
    async hindrance(broker) {
      await untilMetadataSettles(broker);
      // The program under test may be about to create the topic.
      if (atLeast > 0 && !broker.replicas.byName.has(name)) return 'There is no such topic.';
      const topic = expectTopic(broker, name);
      const now = topic.id + topic.partitions.map((partition) => extentOf(partition.logFor(-1))).join();
      if (now !== extent) records = await readTopic(broker, topic, reading);
      extent = now;
      return records.length >= atLeast ? undefined : `It has ${records.length}.`;
    },
  });
  return { records };
};

const waitForGroup: Run = (rig, { group, topics, timeout }, signal) => {
  const names = optional(topics, (value) => listOf('topics', value).map((name) => textOf('Each of topics', name)));
  const watch = new GroupWatch(textOf('group', group), names);
  const what = `the group "${group}" to catch up`;
  return waitUntil(rig, { what, timeout, signal, hindrance: (broker) => watch.hindrance(broker) });
};

const advanceTime: Run = (rig, { duration }) => {
  const byMs = durationOf('duration', duration);
  return rig.use(async (broker) => {
    await rig.endDeletionHold(broker);
    const { storage, controller, config, tiers } = broker;
    // Locks come first, so that a dead letter can still copy its record.
    await Promise.all((await loadedShares(broker))?.sessions.shares.map((share) => share.age(byMs)) ?? []);
    const tools = { cleaner: config.storage.cleaner, maxAge: storage.maxAge, tiers, turns: new Semaphore(1) };
    // Offsets and transactions go by the real clock.
    const logs = storage.logs.filter(({ topic }) => !isInternalTopic(topic));
    const outcomes = await Promise.allSettled(logs.map((stored) => ageLog(stored, byMs, tools)));
    for (const [index, outcome] of outcomes.entries()) {
      const isDeleted = !controller.image.topics.has(logs[index]?.topic ?? '');
      if (outcome.status === 'rejected' && !isDeleted) throw outcome.reason;
    }
  });
};

const compact: Run = (rig, { topic }) =>
  rig.use(async (broker) => {
    await rig.endDeletionHold(broker);
    for (const { stored } of expectTopic(broker, textOf('topic', topic)).partitions) {
      if (stored) await broker.storage.compact(stored);
    }
  });

const injectFault: Run = async (rig, input) => {
  const rule = readFaultRule(input);
  const id = await rig.use(async () => rig.faults.add(rule));
  // A fetch that is already waiting would slip past.
  if (rule.request === 'Fetch' || rule.request === 'ShareFetch') await rig.sleep(MAX_FETCH_WAIT_MS + 1);
  return { id };
};

const CONTROLS: Readonly<Record<string, [fields: string[], run: Run]>> = {
  createTopic: [['topic', ...TOPIC_FIELDS], createTopic],
  produce: [['topic', 'records'], produce],
  read: [['topic', 'partition', 'atLeast', 'timeout', 'isolation', 'encoding'], read],
  waitForGroup: [['group', 'topics', 'timeout'], waitForGroup],
  advanceTime: [['duration'], advanceTime],
  compact: [['topic'], compact],
  injectFault: [['request', 'topic', 'times', 'error', 'delay', 'drop'], injectFault],
  fillDisk: [[], (rig) => rig.use(async () => ({ id: rig.faults.add('full-disk') }))],
  faultHits: [['id'], async (rig, { id }) => ({ hits: rig.faults.hitsOf(wholeNumberOf('id', id)) })],
  removeFault: [['id'], async (rig, { id }) => rig.removeFault(wholeNumberOf('id', id))],
  restart: [['downFor'], (rig, { downFor }) => rig.restart(durationOf('downFor', downFor ?? 0))],
  reset: [[], (rig) => rig.reset()],
};

export const CONTROL_NAMES = Object.keys(CONTROLS);

export async function control(rig: Rig, name: string, input: unknown, signal?: AbortSignal): Promise<unknown> {
  const [fields, run] = CONTROLS[name] ?? [];
  assert(run, `${name} is a control`);
  try {
    return await run(rig, fieldsOf(name, input, fields), signal);
  } catch (error) {
    if (rig.faults.fullDisk && isDiskFull(error)) {
      throw new KlammError('KLAMM_WRITE_REFUSED', `${name} needs to write, and the disk is full. Remove that fault.`);
    }
    throw error instanceof ApiError ? new KlammError('KLAMM_WRITE_REFUSED', `${name} failed. ${error.message}`) : error;
  }
}

const POLL_MS = 5;

/** Longer than the 5 s between most clients' automatic commits. */
const DEFAULT_TIMEOUT = '10s';

export interface Wait {
  /** This completes the sentence "Waited in vain for". */
  what: string;
  timeout: unknown;
  signal: AbortSignal | undefined;
  /** What is still missing, as a sentence, or undefined once nothing is. */
  hindrance(broker: BrokerContext): Promise<string | undefined>;
}

async function waitUntil(rig: Rig, { what, timeout, signal, hindrance }: Wait): Promise<void> {
  const timeoutMs = durationOf('timeout', timeout ?? DEFAULT_TIMEOUT);
  const deadlineMs = systemClock.monotonicMs() + timeoutMs;
  for (;;) {
    // A partition that is being made or deleted is a state to wait through.
    const missing = await rig.use(hindrance).catch((error: unknown) => {
      if (error instanceof ApiError) return error.message;
      throw error;
    });
    if (missing === undefined) return;
    if (systemClock.monotonicMs() >= deadlineMs || signal?.aborted) {
      throw new KlammError('KLAMM_TIMEOUT', `Waited ${formatDuration(timeoutMs)} in vain for ${what}. ${missing}`);
    }
    await rig.sleep(POLL_MS);
  }
}

/** Tells, each time that it is asked, what keeps a group from having caught up. */
class GroupWatch {
  readonly #groupId: string;
  readonly #topics: readonly string[] | undefined;
  readonly #lastOffsets = new WeakMap<Log, { extent: string; offset: number }>();

  constructor(groupId: string, topics: readonly string[] | undefined) {
    this.#groupId = groupId;
    this.#topics = topics;
  }

  /** Gives undefined once the group has caught up. */
  async hindrance(broker: BrokerContext): Promise<string | undefined> {
    const { groups, replicas } = broker;
    const all = await groups.list();
    const group = all.find(({ id }) => id === this.#groupId);
    const isShare = group?.membership.type === 'share';
    const shares = group?.membership.type === 'share' ? await allSharePositions(group.membership, POLL_MS) : [];
    if (!group || (group.membership.isEmpty && group.offsets.isEmpty && shares.length === 0)) {
      const others = all.filter((each) => each !== group).map(({ id }) => id);
      return `It has no members and no offsets.${others.length > 0 ? ` The broker has ${others.join(', ')}.` : ''}`;
    }
    const { membership, offsets } = group;
    if (!['Stable', 'Empty'].includes(membership.state)) return `It is rebalancing (${membership.state}).`;
    const stored = new Set([...offsets.topics, ...shares.map(({ topic }) => topic)]);
    const names =
      this.#topics ?? (membership.isEmpty ? stored : [...replicas.byName.keys()].filter(membership.subscriptionTest()));
    for (const name of names) {
      const topic = replicas.byName.get(name);
      if (!topic) return `There is no topic "${name}".`;
      for (const [index, partition] of topic.partitions.entries()) {
        const lastOffset = await this.#lastOffsetOf(broker, topic, index);
        const share = shares.find((each) => each.topic === name && each.partition === index && each.offset >= 0);
        const committed = share?.offset ?? offsets.get(name, index)?.committed?.offset;
        if (lastOffset < Math.max(0, committed ?? 0)) continue;
        const last = `the last record of ${partition.name} is at offset ${lastOffset}`;
        if (share) return `Its first unfinished record is at offset ${committed}, and ${last}.`;
        if (isShare) return `It has fetched nothing, and ${last}.`;
        return committed === undefined
          ? `It has committed nothing, and ${last}. Does it read from the beginning, and commit?`
          : `It has committed ${committed}, and ${last}.`;
      }
    }
    return undefined;
  }

  /**
   * The last record's offset is used, and not the end offset, since markers and aborted records may come last and
   * clients differ in whether they commit those.
   */
  async #lastOffsetOf(broker: BrokerContext, topic: HostedTopic, partition: number): Promise<number> {
    const log = expectPartition(topic, partition).logFor(-1);
    const known = this.#lastOffsets.get(log);
    const last = { extent: extentOf(log), offset: -1 };
    if (known?.extent === last.extent) return known.offset;
    await visitRecords(broker, { topic, partition, isolation: 'read_committed' }, ({ offset }) => {
      last.offset = offset;
    });
    this.#lastOffsets.set(log, last);
    return last.offset;
  }
}

const MAX_READ_CHARACTERS = 256 * 1024 * 1024;
/** A record's JSON takes this many characters besides its data, which bounds the number of records too. */
const CHARACTERS_PER_RECORD = 128;

interface Reading {
  partition: number | undefined;
  isolation: Isolation;
  encoding: 'utf8' | 'base64';
}

/** Changes whenever records become readable or leave from the front, so that a wait need not read all again. */
function extentOf(log: Log): string {
  return `${log.logStartOffset} ${log.lastStableOffset} ${log.highWatermark}`;
}

async function readTopic(broker: BrokerContext, topic: HostedTopic, reading: Reading): Promise<StoredRecord[]> {
  const records: StoredRecord[] = [];
  let characters = 0;
  for (const partition of reading.partition === undefined ? topic.partitions.keys() : [reading.partition]) {
    const source = { topic, partition, isolation: reading.isolation };
    await visitRecords(broker, source, ({ offset, timestamp, key, value, headers }) => {
      const textOf = (bytes: Buffer | null): string | null => {
        if (bytes && reading.encoding === 'utf8' && !isUtf8(bytes)) {
          const message = `The record at offset ${offset} of ${topic.name}-${partition} is not UTF-8 text. Read it with the encoding "buffer", or "base64" over HTTP.`;
          throw new KlammError('KLAMM_NOT_TEXT', message);
        }
        const text = bytes?.toString(reading.encoding) ?? null;
        characters += text?.length ?? 0;
        return text;
      };
      const named = Object.fromEntries(headers.map((header) => [header.name, textOf(header.value)]));
      records.push({ partition, offset, timestamp, key: textOf(key), value: textOf(value), headers: named });
      characters += CHARACTERS_PER_RECORD;
      if (characters <= MAX_READ_CHARACTERS) return;
      const message = `${topic.name} holds too much to give at once. Read one partition at a time, or use a consumer.`;
      throw new KlammError('KLAMM_TOO_MUCH_TO_READ', message);
    });
  }
  return records;
}

export interface Source {
  topic: HostedTopic;
  partition: number;
  isolation: Isolation;
}

/** Shows the records that a consumer would be given. It reads as a fetch does, and so from the remote tier too. */
async function visitRecords(broker: BrokerContext, source: Source, visit: (record: LogRecord) => void): Promise<void> {
  const { topic, partition, isolation } = source;
  const log = expectPartition(topic, partition).logFor(-1);
  const endOffset = isolation === 'read_committed' ? log.lastStableOffset : log.highWatermark;
  for (let offset = log.logStartOffset; offset < endOffset; ) {
    const fetched = await fetchOwn(broker, { topic: topic.name, partition, isolation, offset });
    const fromOffset = Math.max(offset, log.logStartOffset);
    offset = endOffset;
    for (const { bytes, header, isHidden } of batchesIn({ topic: topic.name, partition }, fetched)) {
      offset = header.lastOffset + 1;
      if (isHidden || header.recordCount === 0) continue;
      for (const record of readRecords(bytes))
        if (record.offset >= fromOffset && record.offset < endOffset) visit(record);
    }
    await broker.machine.clock.nextTurn();
  }
}
