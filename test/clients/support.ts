import { existsSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { onTestFailed, onTestFinished } from 'vitest';
import { FindCoordinator } from '../../src/protocol/messages/find-coordinator.ts';
import { OffsetCommit } from '../../src/protocol/messages/offset-commit.ts';
import { OffsetFetch } from '../../src/protocol/messages/offset-fetch.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import type { Settings } from '../support/broker-requests.ts';
import { installed, QUICK_JVM } from '../support/kafka-install.ts';
import { SHORT_SESSION, startKafka } from '../support/kafka-process.ts';
import { spawnChild } from '../support/leftovers.ts';
import { outputOf, runCommand } from '../support/run-command.ts';
import { until } from '../support/until.ts';

const MAX_SHOWN_CHARACTERS = 6000;

/** For waits that span a start of a JVM, or a session timeout. */
export const PATIENT = { timeoutMs: 90_000, everyMs: 100 };

/**
 * Klamm, or Kafka under `CLIENTS_BROKER=kafka`, which tells a fault of Klamm's from a fault of the test or the client.
 */
export function startBroker(settings: Settings = {}) {
  const kind = process.env.CLIENTS_BROKER ?? 'klamm';
  if (kind === 'klamm') return startKlamm({ settings });
  if (kind !== 'kafka') throw new Error(`CLIENTS_BROKER is ${kind}, but has to be klamm or kafka`);
  return startKafka({ settings: { ...SHORT_SESSION, 'group.initial.rebalance.delay.ms': 0, ...settings } });
}

/** Kills the broker, and starts it where its clients expect it. */
export async function crash(broker: BrokerProcess) {
  const listeners = `PLAINTEXT://${broker.address}`;
  await broker.kill();
  await broker.start(broker.kind === 'klamm' ? { listeners } : {});
}

export function built(name: 'java-libraries' | 'java-programs' | 'go-programs' | 'python-libraries' | 'node-programs') {
  const dir = join(dirname(installed('kafka')), name);
  if (!existsSync(dir)) throw new Error(`${dir} is missing. Run scripts/install-clients.sh.`);
  return dir;
}

/** The command that runs a class from test/clients/java, or one of Kafka's. */
export function java(...args: string[]) {
  const jars = [installed('launchers'), installed('kafka'), built('java-libraries')].map((dir) => join(dir, '*'));
  return ['java', ...QUICK_JVM, '-cp', [built('java-programs'), ...jars].join(delimiter), ...args];
}

export const pairsOf = (settings: Settings) => Object.entries(settings).map(([name, value]) => `${name}=${value}`);
export const linesOf = (text: string) => text.split('\n').filter(Boolean);
export const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);
export const sum = (numbers: readonly number[]) => numbers.reduce((total, number) => total + number, 0);

/** Starts a program that is killed when the test ends. If the test fails, the end of its standard error is shown. */
export function startProgram(command: readonly string[], onLine: (line: string) => void = () => {}) {
  const { child, exited } = spawnChild(command, { stdio: 'pipe' });
  const { stdin, stdout, stderr } = child;
  if (!stdin || !stdout || !stderr) throw new Error(`${command[0]} has no pipes`);
  let errors = '';
  stderr.on('data', (chunk) => {
    errors = `${errors}${chunk}`.slice(-MAX_SHOWN_CHARACTERS);
  });
  createInterface(stdout).on('line', onLine);
  const kill = async () => {
    child.kill('SIGKILL');
    await exited;
  };
  onTestFinished(kill);
  onTestFailed(() => {
    if (errors) console.error(`Standard error of process ${child.pid}:\n${errors}`);
  });
  return { child, stdin, exited, kill };
}

export type Program = ReturnType<typeof startProgram>;

/** A topic's committed records, each in a format of kcat's. */
export async function readTopic(broker: BrokerProcess, topic: string, format: string) {
  const command = ['kcat', '-b', broker.address, '-C', '-e', '-X', 'fetch.wait.max.ms=20', '-t', topic];
  return linesOf(await outputOf(runCommand([...command, '-f', `${format}\\n`])));
}

export function endOffsets(broker: BrokerProcess, topic: string, partitionCount: number) {
  return Promise.all(range(0, partitionCount).map((partition) => broker.endOffset(topic, partition)));
}

/** A group's offset in each partition, or -1, once no transaction holds any of them open. */
export function committedOffsets(broker: BrokerProcess, groupId: string, name: string, partitionCount: number) {
  const request = { groupId, topics: [{ name, partitionIndexes: range(0, partitionCount) }], requireStable: true };
  return until(`the offsets of ${groupId}`, async () => {
    const { errorCode, topics } = await broker.send(OffsetFetch, 7, request);
    if (errorCode || topics[0].partitions.some((partition) => partition.errorCode)) return undefined;
    return topics[0].partitions.sort((a, b) => a.partitionIndex - b.partitionIndex).map((each) => each.committedOffset);
  });
}

/** Commits one offset for each partition, from outside the group. */
export async function commitOffsets(broker: BrokerProcess, groupId: string, name: string, offsets: number[]) {
  const partitions = offsets.map((committedOffset, partitionIndex) => ({ partitionIndex, committedOffset }));
  await until(`a commit for ${groupId}`, async () => {
    // Kafka creates the offsets topic only when it is asked for a coordinator.
    await broker.send(FindCoordinator, 3, { key: groupId });
    const { topics } = await broker.send(OffsetCommit, 8, { groupId, topics: [{ name, partitions }] });
    return topics[0].partitions.every(({ errorCode }) => errorCode === 0);
  });
}
