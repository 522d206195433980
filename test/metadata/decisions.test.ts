// The codes and messages are those that Kafka 4.3.2 gave for the same requests.
import { describe, expect, test } from 'vitest';
import { decideCreatePartitions, decideCreateTopics, decideDeleteTopics } from '../../src/metadata/decisions/topics.ts';
import { MetadataImage } from '../../src/metadata/image.ts';
import { ZERO_UUID } from '../../src/platform/uuid.ts';
import { newTopic, RULES } from './fixtures.ts';

const image = new MetadataImage();
const creation = (topics, validateOnly = false) => decideCreateTopics(image, { topics, validateOnly }, RULES);
for (const record of creation([newTopic('a.b', 1, { 'retention.ms': '5' })]).records) image.apply(record);
const { id } = image.topics.get('a.b');

const rejection = (errorCode, text) => ({
  records: [],
  result: [{ errorCode, errorMessage: text && expect.stringContaining(text) }],
});
const manual = (...rows) => ({
  ...newTopic('t', -1),
  replicationFactor: -1,
  assignments: rows.map(([partitionIndex, ...brokerIds]) => ({ partitionIndex, brokerIds })),
});

describe('creating topics', () => {
  test.each([
    [36, "Topic 'a.b' already exists.", newTopic('a.b')],
    [17, "Topic 'a_b' collides with existing topic: a.b", newTopic('a_b')],
    [17, 'the empty string is not allowed', newTopic('')],
    [17, "'..' is not allowed", newTopic('..')],
    [17, 'is longer than the max allowed length 249', newTopic('x'.repeat(250))],
    [17, 'other than ASCII alphanumerics', newTopic('a/b')],
    [42, 'Creation of internal topic __cluster_metadata is prohibited.', newTopic('__cluster_metadata')],
    [37, 'invalid non-positive value', newTopic('t', 0)],
    [38, 'must be larger than 0', { ...newTopic('t', 0), replicationFactor: 0 }],
    [38, 'Unable to replicate the partition 2 time(s)', { ...newTopic('t'), replicationFactor: 2 }],
    [42, 'numPartitions was not set to -1', { ...manual([0, 1]), numPartitions: 1 }],
    [42, 'replication factor was not set to -1', { ...manual([0, 1]), replicationFactor: 1 }],
    [39, 'multiple manual partition assignments for partition 0', manual([0, 1], [0, 1])],
    [39, 'an empty replica list', manual([0])],
    [39, 'broker 0, but no such broker', manual([0, 1, 1, 0])],
    [39, 'the broker 1 more than once', manual([0, 1, 1])],
    [39, 'consecutive 0-based', manual([0, 1], [2, 1])],
  ])('answers %i: %s', (errorCode, text, topic) => {
    expect(creation([topic])).toMatchObject(rejection(errorCode, text));
  });

  test('rejects a repeated name once, after the others, which it creates', () => {
    const { records, result } = creation([newTopic('twice'), manual([1, 1], [0, 1]), newTopic('twice')]);
    expect(result).toMatchObject([
      { name: 't', errorCode: 0 },
      { name: 'twice', errorCode: 42 },
    ]);
    expect(records).toMatchObject([{ type: 'Topic' }, { partitionId: 0 }, { partitionId: 1 }]);
  });

  test('rejects a whole request that is too large', () => {
    expect(() => creation([newTopic('t', 6000), newTopic('u', 6000)])).toThrow('Excessively large number');
    expect(() => creation([newTopic('t', 10_000)], true)).toThrow('excessively large batch');
  });

  test('only answers when asked to validate', () => {
    expect(creation([newTopic('t', -1)], true)).toMatchObject({
      records: [],
      result: [{ created: { partitionCount: 1 } }],
    });
  });
});

describe('adding partitions', () => {
  const growth = (name, count, rows, validateOnly = false) => {
    const assignments = rows?.map((brokerIds) => ({ brokerIds })) ?? null;
    return decideCreatePartitions(image, { topics: [{ name, count, assignments }], validateOnly }, RULES);
  };

  test.each([
    [3, null, ['missing', 2]],
    [37, 'Topic already has 1 partition(s).', ['a.b', 1]],
    [37, '0 would not be an increase', ['a.b', 0]],
    [39, 'add 2 additional partition(s), but only 1 assignment(s)', ['a.b', 3, [[1]]]],
    [39, 'broker 2, but no such broker', ['a.b', 2, [[2]]]],
    [44, 'Excessively large number of additional partitions', ['a.b', 20_000]],
    [0, null, ['a.b', 2, null, true]],
  ])('answers %i and changes nothing: %s', (errorCode, text, request) => {
    expect(growth(...request)).toMatchObject(rejection(errorCode, text));
  });

  test('numbers them on from the last', () => {
    expect(growth('a.b', 3).records).toMatchObject([
      { topicId: id, partitionId: 1 },
      { partitionId: 2, leaderEpoch: 0 },
    ]);
  });
});

describe('deleting topics', () => {
  const byName = { name: 'a.b', topicId: ZERO_UUID };
  const byId = { name: null, topicId: id };

  test.each([
    [3, 'does not host this topic-partition', [{ ...byName, name: 'missing' }]],
    [100, 'does not host this topic ID', [{ ...byId, topicId: RULES.newTopicId() }]],
    [42, 'Neither topic name nor id', [{ name: null, topicId: ZERO_UUID }]],
    [42, 'both topic name and topic id', [{ name: 'a.b', topicId: id }]],
    [42, 'Duplicate topic name.', [byName, byName]],
    [42, 'Duplicate topic id.', [byId, byId]],
    [42, 'maps to an ID that was already supplied', [byName, byId]],
  ])('answers %i: %s', (errorCode, text, references) => {
    expect(decideDeleteTopics(image, references)).toMatchObject(rejection(errorCode, text));
  });

  test.each([byName, byId])('removes the configs before the topic', (reference) => {
    expect(decideDeleteTopics(image, [reference])).toMatchObject({
      records: [
        { type: 'Config', name: 'retention.ms', value: null },
        { type: 'RemoveTopic', topicId: id },
      ],
      result: [{ name: 'a.b', topicId: id, errorCode: 0 }],
    });
  });
});
