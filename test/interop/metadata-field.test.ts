// The metadata log against directories that Kafka wrote, and against Kafka reading what Klamm wrote.

import { readFileSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { decideCreateTopics } from '../../src/metadata/decisions/topics.ts';
import { formatMetadata } from '../../src/metadata/local/local-controller.ts';
import { nodeDisk } from '../../src/platform/disk/node-disk.ts';
import { Metadata } from '../../src/protocol/messages/metadata.ts';
import { contentOf, NODE, newTopic, open, RULES, remove, topicNames } from '../metadata/fixtures.ts';
import { expectedIn, FIELD, hasField, unpackField } from '../support/field.ts';
import { startKafka } from '../support/kafka-process.ts';
import { removeDir, temporaryDir } from '../support/leftovers.ts';
import { testMachine } from '../support/test-machine.ts';

const machine = { ...testMachine(), disk: nodeDisk };

/** The field's directories have no Voters record, so Kafka's configs, its last argument, must name the voter. */
const NAME_VOTER = 's/^controller.quorum.bootstrap.servers=/controller.quorum.voters=1@/';
const STATIC_QUORUM = ['sh', '-c', `for last; do :; done; sed -i.old '${NAME_VOTER}' "$last" && exec "$@"`, 'sh'];

function scratch() {
  const dir = temporaryDir();
  onTestFinished(() => removeDir(dir));
  return dir;
}

async function expectKafkaToAgree(directory, controller, wrapper = []) {
  await controller.close();
  const kafka = await startKafka({ directory, wrapper });
  try {
    const { topics } = await kafka.send(Metadata, 12, { topics: null });
    const ours = [...controller.image.topics.values()];
    expect(topics.map(({ name, topicId, partitions }) => [name, topicId, partitions.length]).sort()).toEqual(
      ours.map(({ name, id, partitions }) => [name, id, partitions.length]).sort(),
    );
    for (const { name, partitions } of ours) {
      await kafka.untilLeading(name, partitions.length);
      expect(await kafka.configsOf(name)).toMatchObject(Object.fromEntries(controller.image.configs(2, name)));
    }
    expect((await kafka.configsOf('again'))['segment.ms']).toBe('604800000');
    expect(await kafka.newProducerId()).toBeGreaterThanOrEqual(controller.image.nextProducerId);
    await kafka.createTopic(`by-kafka-${topics.length}`, { 'retention.ms': 9 }, 2);
    await kafka.stop();
    return { ...contentOf(controller), [`by-kafka-${topics.length}`]: [2, ['retention.ms', '9']] };
  } finally {
    await kafka.close();
  }
}

/** On metadata from 3.9, Kafka never elects a leader for a partition whose directory id it does not know. */
async function makeChanges(controller, name, directoryId = NODE.directoryId) {
  const rules = { ...RULES, nextDirectoryId: () => directoryId };
  const create = (...topic) =>
    controller.change((image) =>
      decideCreateTopics(image, { topics: [newTopic(...topic)], validateOnly: false }, rules),
    );
  await create(name, 3, { 'cleanup.policy': 'compact' });
  await remove(controller, 'again');
  await create('again', 1, { 'segment.ms': '5' });
  await remove(controller, 'again');
  await create('again', 2);
  await controller.nextProducerId();
}

test('Kafka starts on a new log and on a snapshot, and Klamm reads what Kafka adds', async () => {
  const directory = scratch();
  await formatMetadata({ machine, ...NODE, directory });
  const identity = `version=1\nnode.id=1\ncluster.id=KfqUsfnvRwuGE70mGT8M9A\ndirectory.id=${NODE.directoryId}\n`;
  writeFileSync(`${directory}/meta.properties`, identity);
  await makeChanges(await open(machine, { directory }), 'first');
  const left = await expectKafkaToAgree(directory, await open(machine, { directory }));

  const controller = await open(machine, { directory, snapshotBytes: 400 });
  expect(contentOf(controller)).toEqual(left);
  await makeChanges(controller, 'second');
  const leftAgain = await expectKafkaToAgree(directory, controller);
  expect(contentOf(await open(machine, { directory }))).toEqual(leftAgain);
});

test.for([
  ['kafka-3.9', 21],
  ['kafka-4.3', 30],
  ['kafka-4.3-killed', 30],
])('takes over the metadata of %s, and hands it back', async ([name, level], { skip }) => {
  skip(!hasField, `${FIELD} is absent`);
  const expected = expectedIn(name);
  const dir = scratch();
  const directory = unpackField(name, dir);

  const controller = await open(machine, { directory });
  const { image } = controller;
  const isPublic = (topic) => !topic.startsWith('__');
  const settings = (type, resource) => Object.fromEntries(image.configs(type, resource));
  const topics = topicNames(controller).filter(isPublic);
  expect(image.level).toBe(level);
  expect(
    topics.flatMap((topic) => image.topics.get(topic).partitions.map((_, index) => `${topic}-${index}`)).sort(),
  ).toEqual(
    Object.keys({ ...expected.partitions, ...expected.emptyPartitions })
      .filter(isPublic)
      .sort(),
  );
  for (const topic of topics) {
    expect(settings(2, topic)).toEqual(expected.topicSettings?.[topic] ?? {});
    for (const partition of image.topics.get(topic).partitions)
      expect(partition).toMatchObject({ leader: 1, isr: [1] });
  }
  expect(settings(4, '1')).toEqual(expected.brokerSettings ?? {});
  expect(settings(4, '')).toMatchObject(expected.clusterConfigs ?? {});

  const directoryId = /directory\.id=(.*)/.exec(readFileSync(`${directory}/meta.properties`, 'utf8'))?.[1];
  await makeChanges(controller, 'added', directoryId);
  await expectKafkaToAgree(directory, controller, STATIC_QUORUM);
});
