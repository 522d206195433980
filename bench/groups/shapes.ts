// The broker's CPU for the requests that applications send beside plain produce and fetch: wide ones, admin ones, and
// the first reads after a restart.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ErrorCode } from '../../src/protocol/error-codes.ts';
import { CreateAcls } from '../../src/protocol/messages/create-acls.ts';
import { DescribeConfigs } from '../../src/protocol/messages/describe-configs.ts';
import { Fetch } from '../../src/protocol/messages/fetch.ts';
import { ListOffsets } from '../../src/protocol/messages/list-offsets.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { Produce } from '../../src/protocol/messages/produce.ts';
import { buildBatch } from '../../src/record/build.ts';
import { codecOf } from '../../src/record/compression/codecs.ts';
import { readHeader } from '../../src/record/header.ts';
import { Operation, Pattern, Permission, Resource } from '../../src/security/acl.ts';
import { pathOf } from '../../src/storage/format/file-names.ts';
import { GroupRequests } from '../../test/groups/requests.ts';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { fetchBody, Time } from '../../test/support/broker-requests.ts';
import { until } from '../../test/support/until.ts';
import { splitBatches } from '../../test/support/wire-batches.ts';
import type { Figure, Group, Line } from '../line.ts';
import { eventBatch, events } from '../load/events.ts';
import { MB } from '../units.ts';
import { costOf } from '../usage.ts';

const SECONDS = 1.5;
const PER_TOPIC = 10;
const TOPIC_RESOURCE = 2;
const RETENTION_MS = 2_000_000_000;
const PAST_MS = Date.now() - 3_600_000;
/** Each partition begins with this many records, a millisecond apart, in three batches. */
const TIMED_COUNT = 60;

const times = <T>(count: number, make: (index: number) => T) => Array.from({ length: count }, (_, at) => make(at));
const TOPICS = times(100, (index) => `shape-${index}`);
const [WRITTEN, FOLLOWED, READ] = [TOPICS.slice(0, 20), TOPICS.slice(20, 80), TOPICS.slice(80)];

function stampedBatch(count: number, timestampOf: (index: number) => number): Buffer {
  return buildBatch(events(count, 100).map((value, index) => ({ value, timestamp: timestampOf(index) })));
}

async function produceToAll(broker: BrokerProcess, topics: readonly string[], records: Buffer) {
  const topicData = topics.map((name) => ({ name, partitionData: times(PER_TOPIC, (index) => ({ index, records })) }));
  const { responses } = await broker.send(Produce, 9, { acks: -1, timeoutMs: 60_000, topicData });
  const stored = responses.flatMap((each) => each.partitionResponses).filter(({ errorCode }) => !errorCode);
  assert.equal(stored.length, topics.length * PER_TOPIC, 'A partition rejected its batch');
}

async function offsetsAt(broker: BrokerProcess, names: readonly string[], timestamp: number) {
  const partitions = times(PER_TOPIC, (partitionIndex) => ({ partitionIndex, timestamp }));
  const request = { replicaId: -1, topics: names.map((name) => ({ name, partitions })) };
  const { topics } = await broker.send(ListOffsets, 7, request);
  return new Map(
    topics.flatMap(({ name, partitions }) => partitions.map((each) => [`${name}-${each.partitionIndex}`, each.offset])),
  );
}

function fetchedTopics(names: readonly string[], offsetOf: (name: string) => number) {
  const partitionsOf = (topic: string) =>
    times(PER_TOPIC, (partition) => ({
      partition,
      fetchOffset: offsetOf(`${topic}-${partition}`),
      partitionMaxBytes: MB,
    }));
  return names.map((topic) => ({ topic, partitions: partitionsOf(topic) }));
}

/** Repeats a step that checks its own outcome, and gives the broker's CPU for each. */
async function repeat(broker: BrokerProcess, scale: number, title: string, step: (count: number) => Promise<unknown>) {
  let count = 0;
  const endMs = performance.now() + 1000 * SECONDS * scale;
  const { cpuSeconds } = await costOf(broker, async () => {
    do await step(count++);
    while (performance.now() < endMs);
  });
  return [{ title, unit: 'broker CPU µs', value: (1e6 * cpuSeconds) / count }];
}

const wideProduce: Line = {
  name: 'wide-produce',
  measure(broker, scale) {
    const batch = eventBatch(3, 100);
    return repeat(broker, scale, 'Produce 3 records to each of 200 partitions', () =>
      produceToAll(broker, WRITTEN, batch),
    );
  },
};

const wideFetch: Line = {
  name: 'wide-fetch',
  measure(broker, scale) {
    const topics = fetchedTopics(READ, () => TIMED_COUNT);
    return repeat(broker, scale, 'Fetch 20 KB from each of 200 partitions', async () => {
      const { responses } = await broker.send(Fetch, 12, { minBytes: 1, maxBytes: 50 * MB, topics });
      const filled = responses.flatMap((each) => each.partitions).filter(({ records }) => records.length > 18_000);
      assert.equal(filled.length, READ.length * PER_TOPIC, 'A partition gave too little');
    });
  },
};

const session: Line = {
  name: 'session',
  async measure(broker, scale) {
    const [consumer, ends] = [await broker.connect(), await offsetsAt(broker, TOPICS, Time.latest)];
    const limits = { minBytes: 1, maxBytes: 50 * MB };
    const all = fetchedTopics(TOPICS, (name) => ends.get(name));
    const { sessionId } = await consumer.send(Fetch, 12, { ...limits, sessionEpoch: 0, topics: all });
    assert(sessionId, 'No fetch session was given');
    const batch = eventBatch(1, 100);
    let topics: typeof all = [];
    const figures = await repeat(
      broker,
      scale,
      'One record through a fetch session of 1,000 partitions',
      async (count) => {
        const [topic, partition] = [FOLLOWED[count % FOLLOWED.length], count % 7];
        const fetching = consumer.send(Fetch, 12, {
          ...limits,
          maxWaitMs: 5000,
          sessionId,
          sessionEpoch: count + 1,
          topics,
        });
        await sleep(1);
        const offset = await broker.append(topic, batch, partition);
        const filled = (await fetching).responses
          .flatMap((each) => each.partitions)
          .find(({ records }) => records?.length);
        assert.equal(readHeader(filled.records as Buffer, 0).baseOffset, offset);
        topics = [{ topic, partitions: [{ partition, fetchOffset: offset + 1, partitionMaxBytes: MB }] }];
      },
    );
    await consumer.send(Fetch, 12, { sessionId, sessionEpoch: -1 });
    consumer.close();
    return figures;
  },
};

const wake: Line = {
  name: 'wake',
  async measure(broker, scale) {
    const [batch, firstOffset] = [eventBatch(1, 100), await broker.endOffset('tail')];
    const consumers = await Promise.all(times(100, () => broker.connect()));
    const figures = await repeat(broker, scale, 'Wake 100 consumers of one partition', async (count) => {
      const body = fetchBody('tail', firstOffset + count, { maxWaitMs: 10_000 });
      const fetching = Promise.all(consumers.map((consumer) => consumer.send(Fetch, 12, body)));
      await sleep(5);
      await broker.append('tail', batch);
      for (const { responses } of await fetching) assert.equal(responses[0].partitions[0].records.length, batch.length);
    });
    for (const consumer of consumers) consumer.close();
    return figures;
  },
};

const metadata: Line = {
  name: 'metadata',
  measure: (broker, scale) =>
    repeat(broker, scale, 'Metadata for 1,000 partitions', async () => {
      const { topics } = await broker.send(Metadata, 12, { topics: TOPICS.map((name) => ({ name })) });
      assert.equal(topics.flatMap((each) => each.partitions).filter(({ leaderId }) => leaderId >= 0).length, 1000);
    }),
};

const configs: Line = {
  name: 'configs',
  measure(broker, scale) {
    const resources = TOPICS.map((resourceName) => ({
      resourceType: TOPIC_RESOURCE,
      resourceName,
      configurationKeys: null,
    }));
    return repeat(broker, scale, 'DescribeConfigs for 100 topics', async () => {
      const { results } = await broker.send(DescribeConfigs, 4, { resources });
      const values = results.map((each) => each.configs.find(({ name }) => name === 'retention.ms').value);
      assert.deepEqual(values, Array(TOPICS.length).fill(`${RETENTION_MS}`));
    });
  },
};

const search: Line = {
  name: 'search',
  measure: (broker, scale) =>
    repeat(broker, scale, 'ListOffsets by time on 1,000 partitions', async () => {
      assert.deepEqual([...(await offsetsAt(broker, TOPICS, PAST_MS + 30)).values()], Array(1000).fill(30));
    }),
};

const commit: Line = {
  name: 'commit',
  async measure(broker, scale) {
    const group = await new GroupRequests(broker, 'wide').ready();
    return repeat(broker, scale, 'OffsetCommit of 1,000 partitions', async (committedOffset) => {
      const partitions = times(PER_TOPIC, (partitionIndex) => ({ partitionIndex, committedOffset }));
      const request = { groupId: group.groupId, topics: TOPICS.map((name) => ({ name, partitions })) };
      const { topics } = await broker.send(OffsetCommit, 8, request);
      assert.equal(topics.flatMap((each) => each.partitions).filter(({ errorCode }) => !errorCode).length, 1000);
    });
  },
};

const recompress: Line = {
  name: 'recompress',
  async measure(broker, scale) {
    const batch = eventBatch(160, 100);
    const figures = await repeat(broker, scale, 'Recompress a 16 KB batch to zstd', () => broker.append('zstd', batch));
    const { records } = await broker.fetch('zstd', (await broker.endOffset('zstd')) - 1);
    assert.equal(codecOf(readHeader(records as Buffer, 0).attributes), 'zstd');
    return figures;
  },
};

/** The client is no super user, so each of its requests is put to the ACLs. */
const acls: Line = {
  name: 'acls',
  ownBroker: () => ({
    'authorizer.class.name': 'org.apache.kafka.metadata.authorizer.StandardAuthorizer',
    'allow.everyone.if.no.acl.found': true,
  }),
  async measure(broker, scale) {
    const [resourceType, resourcePatternType] = [Resource.Topic, Pattern.literal];
    const rest = {
      resourceType,
      resourcePatternType,
      host: '*',
      operation: Operation.Read,
      permissionType: Permission.allow,
    };
    const create = (names: string[]) =>
      broker.send(CreateAcls, 3, {
        creations: names.map((name) => ({ ...rest, resourceName: name, principal: `User:${name}` })),
      });
    for (let team = 0; team < 10; team++) await create(times(1000, (index) => `team-${team}-${index}`));
    let added = 0;
    const step = async () => {
      const name = `new-${added++}`;
      await create([name]);
      const isHidden = async () => {
        const { topics } = await broker.send(Metadata, 12, { topics: [{ name }], allowAutoTopicCreation: false });
        return topics[0].errorCode === ErrorCode.TOPIC_AUTHORIZATION_FAILED;
      };
      await until('the ACL to apply', isHidden, { everyMs: 1 });
    };
    await repeat(broker, 6 * scale, 'Warming up', step);
    return repeat(broker, scale, 'Add an ACL to 10,000, and meet it', step);
  },
};

const BATCH_RECORDS = 160;
const NEWER_BATCHES = 100;

/** Gives the bytes of all its batches. */
async function readThrough(broker: BrokerProcess, topic: string, endOffset: number): Promise<number> {
  let sizeBytes = 0;
  for (let offset = 0; offset < endOffset; ) {
    const batches = splitBatches((await broker.fetch(topic, offset)).records);
    assert.equal(readHeader(batches[0], 0).baseOffset, offset);
    offset = readHeader(batches.at(-1), 0).lastOffset + 1;
    sizeBytes += batches.length * batches[0].length;
  }
  return sizeBytes;
}

/** A log has one first read in a broker's life, so the warming up is on another. */
const restart: Line = {
  name: 'restart',
  ownBroker: () => ({}),
  async measure(broker, scale): Promise<Figure[]> {
    const olderCount = NEWER_BATCHES * Math.ceil(280 * scale);
    const [older, newer] = [PAST_MS, PAST_MS + 1].map((timestamp) => stampedBatch(BATCH_RECORDS, () => timestamp));
    for (const topic of ['warm', 'sought', 'read']) {
      await broker.createTopic(topic);
      for (let count = 0; count <= olderCount; count += NEWER_BATCHES)
        await Promise.all(times(NEWER_BATCHES, () => broker.append(topic, count < olderCount ? older : newer)));
    }
    await broker.restart();
    const endOffset = (olderCount + NEWER_BATCHES) * BATCH_RECORDS;
    for (const topic of ['warm', 'sought', 'read']) await broker.untilLeading(topic);
    for (let round = 0; round < 3; round++) await readThrough(broker, 'warm', endOffset);
    await broker.listOffset('warm', PAST_MS + 1);
    // The disk is not what is measured.
    for (const topic of ['sought', 'read']) readFileSync(pathOf(`${broker.directory}/${topic}-0`, 0, '.log'));
    const seeking = await costOf(broker, async () => {
      assert.equal((await broker.listOffset('sought', PAST_MS + 1)).offset, olderCount * BATCH_RECORDS);
    });
    let sizeBytes = 0;
    const reading = await costOf(broker, async () => {
      sizeBytes = await readThrough(broker, 'read', endOffset);
    });
    return [
      {
        title: `First search by time after a restart, in ${Math.round(sizeBytes / MB)} MB`,
        unit: 'broker CPU µs',
        value: 1e6 * seeking.cpuSeconds,
      },
      {
        title: 'First read after a restart',
        unit: 'broker CPU µs per MB',
        value: (1e6 * reading.cpuSeconds) / (sizeBytes / MB),
      },
    ];
  },
};

export const shapes: Group = {
  name: 'shapes',
  lines: [wideProduce, wideFetch, session, wake, metadata, configs, search, commit, recompress, acls, restart],
  // The cleaner would begin on the commits, in the time of some other line.
  settings: { 'offsets.topic.num.partitions': 1, 'offsets.topic.segment.bytes': 2_000_000_000 },
  warmUpSeconds: 60,
  async prepare(broker) {
    for (const topic of TOPICS) await broker.createTopic(topic, { 'retention.ms': RETENTION_MS }, PER_TOPIC);
    for (let first = 0; first < TIMED_COUNT; first += TIMED_COUNT / 3) {
      await produceToAll(
        broker,
        TOPICS,
        stampedBatch(TIMED_COUNT / 3, (index) => PAST_MS + first + index),
      );
    }
    await produceToAll(broker, READ, eventBatch(180, 100));
    await broker.createTopic('tail');
    await broker.createTopic('zstd', { 'compression.type': 'zstd' });
  },
};
