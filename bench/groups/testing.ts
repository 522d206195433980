import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Kafka, logLevel } from 'kafkajs';
import { connect } from '../../src/network/outbound-connection.ts';
import { GroupRequests } from '../../test/groups/requests.ts';
import { type BrokerProcess, HOST } from '../../test/support/broker-process.ts';
import { BrokerRequests } from '../../test/support/broker-requests.ts';
import { installed } from '../../test/support/kafka-install.ts';
import { until } from '../../test/support/until.ts';
import { growthOver } from '../../test/testing/leaks.ts';
import type { Group } from '../line.ts';
import { eventBatch } from '../load/events.ts';
import { MB } from '../units.ts';
import { secondsOf } from '../usage.ts';

const CYCLES = 200;
const IDLE_MS = 500;

class Embedded extends BrokerRequests {
  readonly kind = 'klamm';
  client!: BrokerRequests['client'];
  address = '';
  close = async () => {};

  async start() {
    const { startTestBroker } = await import('klamm/testing');
    const { bootstrapServers, close } = await startTestBroker();
    this.close = close;
    this.address = bootstrapServers;
    this.client = await connect({ host: HOST, port: Number(bootstrapServers.split(':')[1]) });
  }
}

async function disconnectSeconds(broker: BrokerRequests & { address: string }): Promise<number> {
  // Or a join that is retried while Kafka loads its coordinator leaves a member behind, which may get the partition.
  await new GroupRequests(broker, 'idle').ready();
  const consumer = new Kafka({ brokers: [broker.address], logLevel: logLevel.NOTHING }).consumer({ groupId: 'idle' });
  let isFetching = false;
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    isFetching = 'first' in payload.memberAssignment;
  });
  try {
    await consumer.subscribe({ topic: 'first' });
    await consumer.run({ eachMessage: async () => {} });
    await until('the consumer to get its partition', () => isFetching, { timeoutMs: 60_000 });
    await sleep(IDLE_MS);
    return await secondsOf(() => consumer.disconnect());
  } finally {
    await consumer.disconnect();
  }
}

/**
 * Kafka's directory is formatted beforehand. The test broker's formatting is timed, and its thread loads all its code
 * anew.
 */
async function firstRecord(process: BrokerProcess) {
  await process.stop();
  const embedded = new Embedded();
  const broker = process.kind === 'kafka' ? process : embedded;
  const batch = eventBatch(1, 100);
  try {
    const seconds = await secondsOf(async () => {
      await broker.start();
      await broker.createTopic('first');
      await broker.append('first', batch);
    });
    assert.equal(await broker.endOffset('first'), 1, 'The first record was not stored');
    return [
      { title: 'A broker for a test, to its first acknowledged record', unit: 'ms', value: 1000 * seconds },
      {
        title: "An idle KafkaJS consumer's disconnect",
        unit: 'ms',
        value: 1000 * (await disconnectSeconds(broker)),
      },
    ];
  } finally {
    await embedded.close();
  }
}

async function leaks(process: BrokerProcess, scale: number) {
  await process.stop();
  const cycles = Math.ceil(CYCLES * scale);
  const { residentBytes, heapBytes, descriptors, threads } = await growthOver(cycles);
  const title = `Gained over ${cycles} starts and stops of a test broker`;
  return [
    { title, unit: 'MB resident', value: residentBytes / MB },
    { title, unit: 'MB of heap', value: heapBytes / MB },
    { title, unit: 'descriptors', value: descriptors },
    { title, unit: 'threads', value: threads },
  ];
}

const runNode = async (path: string, ...args: (number | string)[]) => {
  const program = fileURLToPath(new URL(path, import.meta.url));
  // No other program can be found, etcd included.
  const { stdout } = await promisify(execFile)(process.execPath, [program, ...args.map(String)], { env: { PATH: '' } });
  return JSON.parse(stdout);
};

async function failover(process: BrokerProcess) {
  await process.stop();
  const startMs = performance.now();
  const { lost, startedMs } = await runNode('../../test/testing/kill-leader.js');
  assert.equal(lost, 0, 'Acknowledged records were lost');
  return [
    { title: 'A test cluster of three brokers and a topic starts', unit: 'ms', value: startedMs },
    { title: 'A whole KafkaJS program that kills a leader', unit: 'ms', value: performance.now() - startMs },
  ];
}

async function records(process: BrokerProcess, scale: number) {
  await process.stop();
  const figures = [];
  for (const valueBytes of [100, 1000]) {
    const count = Math.ceil((10 * MB * scale) / valueBytes);
    const title = `A new test broker's produce and read of ${count} records of ${valueBytes} bytes`;
    for (const [suffix, ...kit] of [[''], [', in the last release', `${installed('released')}/dist/testing.js`]]) {
      const { writeMs, readMs, cpuMs, peakBytes } = await runNode(
        '../library/kit-records.js',
        count,
        valueBytes,
        ...kit,
      );
      figures.push(
        { title: title + suffix, unit: 'ms', value: writeMs + readMs },
        { title: title + suffix, unit: 'ms of CPU', value: cpuMs },
        { title: title + suffix, unit: 'MB at the peak, for the process', value: peakBytes / MB },
      );
    }
  }
  return figures;
}

export const testing: Group = {
  name: 'testing',
  lines: [
    { name: 'first-record', ownBroker: () => ({}), measure: firstRecord },
    { name: 'failover', ownBroker: () => ({}), only: 'klamm', measure: failover },
    { name: 'records', ownBroker: () => ({}), only: 'klamm', measure: records },
    { name: 'leaks', ownBroker: () => ({}), only: 'klamm', runs: 1, measure: leaks },
  ],
};
