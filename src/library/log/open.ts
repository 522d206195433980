// A log's directory is that of a broker with one topic of one partition, so every tool, and Kafka, can open it too.

import { alterBroker, differences } from '../../config/alter.ts';
import { BUDGET } from '../../config/broker-config.ts';
import { staticLayers } from '../../config/precedence.ts';
import { withNearestName } from '../../config/unknown-keys.ts';
import { validateTopicConfigs } from '../../config/validate.ts';
import { decideCreateTopics } from '../../metadata/decisions/topics.ts';
import { readMetadataImage } from '../../metadata/read-image.ts';
import { configRecord, ResourceType } from '../../metadata/records.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { createMachine } from '../../node/machine.ts';
import { openNode } from '../../node/open-node.ts';
import type { Disk } from '../../platform/disk/disk.ts';
import { KlammError, messageOf } from '../../platform/errors.ts';
import { createLogger } from '../../platform/logger.ts';
import type { Machine } from '../../platform/machine.ts';
import { backgroundClock } from '../../platform/time/clock.ts';
import type { BrokerContext } from '../../server/context.ts';
import { creationRulesOn } from '../../server/topic-creation.ts';
import { parseDirName, parseFileName } from '../../storage/format/file-names.ts';
import { configTexts } from '../arguments.ts';
import { endIsUnknown, OpenedLog } from './opened-log.ts';
import { TOPIC } from './options.ts';
import type { Log, LogSettings, OpenLogOptions } from './types.ts';

/** Half of this limit goes to open files. The program around the log, and its other logs, need descriptors too. */
const DESCRIPTOR_LIMIT = 128;
const NEEDS_A_BROKER = /^(remote|local|unclean|leader|follower)\.|^(min\.insync\.replicas|klamm\.retention\.groups)$/;

/** One log is cheap to look at, and a program may not run for long. */
const NODE_CONFIGS = {
  'log.initial.task.delay.ms': '0',
  'log.retention.check.interval.ms': '1000',
  'log.cleaner.backoff.ms': '1000',
  'klamm.log.dir.reserve.bytes': String(256 * 1024),
};

/** Gives the topic's configs, and those of the node around it. */
function checkedConfigs(config: unknown): { topic: Map<string, string>; node: Map<string, string> } {
  const { [BUDGET]: budget = '-1', ...given } = configTexts('config', config);
  const entries = Object.entries({ 'retention.ms': '-1', ...given });
  const foreign = entries.find(([name]) => NEEDS_A_BROKER.test(name));
  if (foreign) throw new KlammError('KLAMM_BAD_SETTING', `${foreign[0]} means nothing without a broker. Leave it out.`);
  const node = new Map(Object.entries(NODE_CONFIGS));
  try {
    const layers = staticLayers(node);
    alterBroker('broker', { edits: [{ name: BUDGET, value: budget }], replacesAll: false }, layers);
    const topic = validateTopicConfigs(
      entries.map(([name, value]) => ({ name, value })),
      layers,
    );
    return { topic, node: node.set(BUDGET, budget) };
  } catch (cause) {
    throw new KlammError('KLAMM_BAD_SETTING', `config: ${withNearestName(messageOf(cause), entries)}`, { cause });
  }
}

/** Opening would rename directories that it does not know, and apply default retention to a broker's topics. */
function rejectOthersData(disk: Disk, directory: string): void {
  if (!disk.stat(directory)?.isDirectory) return;
  const isOurs = (topic: string, partition: number): boolean =>
    topic === TOPIC ? partition === 0 : isInternalTopic(topic) || topic === '__cluster_metadata';
  const entry = disk.list(directory).find(({ name, isDirectory }) => {
    const dir = isDirectory ? parseDirName(name) : undefined;
    return dir ? !dir.fate && !isOurs(dir.topic, dir.partition) : parseFileName(name);
  });
  const isFormatted = !entry && disk.stat(`${directory}/meta.properties`);
  const topics = isFormatted ? [...(readMetadataImage(disk, directory)?.topics.values() ?? [])] : [];
  const other = entry ?? topics.find(({ name, partitions }) => !isOurs(name, partitions.length - 1));
  if (!other) return;
  const message = `${directory} holds ${other.name}, which openLog did not make. Give the log a directory of its own. startBroker opens a broker's, and readSegment reads any segment.`;
  throw new KlammError('KLAMM_BAD_DIRECTORY', message);
}

async function putTopic(broker: BrokerContext, settings: ReadonlyMap<string, string>): Promise<void> {
  const [outcome] = await broker.controller.change((image) => {
    if (!image.topics.has(TOPIC)) {
      const configs = [...settings].map(([name, value]) => ({ name, value }));
      const topics = [{ name: TOPIC, numPartitions: 1, replicationFactor: 1, assignments: [], configs }];
      return decideCreateTopics(image, { topics, validateOnly: false }, creationRulesOn(broker));
    }
    const stored = image.configs(ResourceType.topic, TOPIC);
    const records = differences(stored, settings).map(({ name, value }) =>
      configRecord(ResourceType.topic, TOPIC, name, value),
    );
    return { records, result: [] };
  });
  if (outcome && !outcome.created) throw new Error(String(outcome.errorMessage));
}

/** `directory` is absolute. */
export async function openOn(machine: Machine, directory: string, config: LogSettings): Promise<Log> {
  const settings = checkedConfigs(config);
  rejectOthersData(machine.disk, directory);
  const node = await openNode({
    machine,
    settings: settings.node.set('log.dirs', directory),
    descriptorLimit: DESCRIPTOR_LIMIT,
    // Retention must not run even once under the configs from last time.
    beforeWork: (broker) => putTopic(broker, settings.topic),
  });
  try {
    const partition = node.broker.replicas.byName.get(TOPIC)?.partitions[0];
    if (partition?.stored?.servedLog) {
      // An erasure that a broker has left unfinished goes first. Its timers do not keep the program running.
      const keepAlive = machine.clock.after(Infinity, () => {}, { isAwaited: true });
      await Promise.resolve(partition.stored.erasing?.returned).finally(() => keepAlive.cancel());
      // A program may close the log again before background work has had its turn.
      await node.broker.storage.maxAge.catchUp(partition.stored).catch((error: unknown) => {
        machine.logger.warn(`${directory} still has expired records, which are not served: ${messageOf(error)}`);
      });
      return new OpenedLog(directory, partition, node);
    }
    if (partition?.stored?.vanished) throw endIsUnknown(directory, partition.stored.vanished);
    throw new KlammError('KLAMM_LOG_OFFLINE', `The log in ${directory} did not load.`);
  } catch (error) {
    await node.close();
    throw error;
  }
}

export async function open(path: string, config: LogSettings, { onLog }: OpenLogOptions): Promise<Log> {
  let lastFault = '';
  const logger = createLogger((line) => {
    const entry = JSON.parse(line);
    if (entry.level === 'error') lastFault = ` ${entry.message}`;
    // The listener is called later, since it could disturb or break off a change that is under way.
    if (onLog) void Promise.resolve(entry).then(onLog);
  }, 'json');
  try {
    return await openOn({ ...createMachine(logger), clock: backgroundClock }, path, config);
  } catch (cause) {
    throw explainOpening(path, cause, lastFault);
  }
}

/** A broker's advice names configs that a log does not have. */
function explainOpening(path: string, cause: unknown, lastFault: string): KlammError {
  if (!(cause instanceof KlammError)) {
    return new KlammError('KLAMM_BAD_DIRECTORY', `${path} cannot be opened: ${messageOf(cause)}`, { cause });
  }
  if (cause.code === 'KLAMM_DIRECTORY_LOCKED') {
    return new KlammError(cause.code, `${path} is open already, here or in another program. Close it there first.`);
  }
  return cause.code === 'KLAMM_LOG_OFFLINE' ? new KlammError(cause.code, cause.message + lastFault) : cause;
}
