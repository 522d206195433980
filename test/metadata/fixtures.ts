import { decideCreateTopics, decideDeleteTopics } from '../../src/metadata/decisions/topics.ts';
import { formatMetadata, openLocalController } from '../../src/metadata/local/local-controller.ts';
import { randomUuid, ZERO_UUID } from '../../src/platform/uuid.ts';
import { seededRandom } from '../support/random.ts';
import { testMachine } from '../support/test-machine.ts';

export const DIR = '/data/__cluster_metadata-0';
export const FIRST_SEGMENT = `${DIR}/00000000000000000000.log`;
export const NODE = { directory: '/data', nodeId: 1, directoryId: 'UmuG-4i3ZXOzZC5eRQ23mQ' };

const ids = seededRandom(7);

export const RULES = {
  nodeId: 1,
  defaultPartitions: 1,
  defaultReplicationFactor: 1,
  nextDirectoryId: () => NODE.directoryId,
  newTopicId: () => randomUuid(ids),
  validateConfigs: (entries) => new Map(entries.map(({ name, value }) => [name, value])),
};

export function emptyMachine() {
  const machine = testMachine();
  machine.disk.makeDirectory('/data');
  machine.disk.sync('/');
  return machine;
}

export async function formattedMachine() {
  const machine = emptyMachine();
  await formatMetadata({ machine, ...NODE });
  return machine;
}

export const open = (machine, options = {}) =>
  openLocalController({ machine, ...NODE, snapshotBytes: 2 ** 20, ...options });

export function newTopic(name, numPartitions = 1, settings = {}) {
  const configs = Object.entries(settings).map(([key, value]) => ({ name: key, value }));
  return { name, numPartitions, replicationFactor: 1, assignments: [], configs };
}

export const create = (controller, ...topic) =>
  controller.change((image) => decideCreateTopics(image, { topics: [newTopic(...topic)], validateOnly: false }, RULES));

export const remove = (controller, name) =>
  controller.change((image) => decideDeleteTopics(image, [{ name, topicId: ZERO_UUID }]));

export const topicNames = ({ image }) => [...image.topics.keys()];

/** Each topic's partition count and configs. */
export const contentOf = ({ image }) =>
  Object.fromEntries(
    [...image.topics.values()].map(({ name, partitions }) => [name, [partitions.length, ...image.configs(2, name)]]),
  );

export const fileNames = (disk) =>
  disk
    .list(DIR)
    .map(({ name }) => name)
    .sort();
