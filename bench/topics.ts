import { readdirSync } from 'node:fs';
import type { Settings } from '../test/support/broker-requests.ts';
import { outputOf, runCommand } from '../test/support/run-command.ts';
import { until } from '../test/support/until.ts';
import type { Server } from './load/server.ts';

/** Broker configs without which `withTopic` would wait a minute. */
export const PROMPT_DELETES = { 'log.segment.delete.delay.ms': 100, 'log.initial.task.delay.ms': 0 };

let topicCount = 0;

/** Lends a new topic, and then waits for its files to go, so that writing them back slows no later run. */
export async function withTopic<T>(
  broker: Server,
  { partitions = 1, settings = {} }: { partitions?: number; settings?: Settings },
  use: (topic: string) => Promise<T>,
): Promise<T> {
  const topic = `bench${++topicCount}`;
  await broker.createTopic(topic, settings, partitions);
  const result = await use(topic);
  await broker.deleteTopic(topic);
  const isGone = () => readdirSync(broker.directory).every((name) => !name.startsWith(`${topic}-`));
  await until(`the files of ${topic} to be deleted`, isGone);
  return result;
}

/** Empties the system's queue of writes, which would otherwise be charged to the broker's next fsync. */
export async function flushDisk(broker: Server): Promise<void> {
  await outputOf(runCommand(['sync', '--file-system', broker.directory]));
}
