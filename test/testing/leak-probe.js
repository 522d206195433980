// Starts, uses and closes test brokers, and prints what the process gained after its warm-up. Needs Linux.
//   node --expose-gc leak-probe.js <cycles>
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Kafka, logLevel } from 'kafkajs';
import { startTestBroker } from 'klamm/testing';

const cycles = Number(process.argv[2]);
const warmUpCycles = Math.max(3, cycles / 10);

async function cycle() {
  const broker = await startTestBroker({ topics: { t: { config: { 'cleanup.policy': 'compact' } } } });
  const producer = new Kafka({ brokers: [broker.bootstrapServers], logLevel: logLevel.NOTHING }).producer();
  await producer.connect();
  await producer.send({ topic: 't', messages: ['1', '2'].map((digit) => ({ key: 'k', value: digit.repeat(10_000) })) });
  await broker.advanceTime('8d');
  if ((await broker.read('t')).length !== 1) throw new Error('The topic was not compacted');
  await producer.disconnect();
  await broker.close();
}

async function usageAfter(count) {
  for (let done = 0; done < count; done++) await cycle();
  // Handles close in a later turn, and only then can they be collected.
  await sleep(20);
  globalThis.gc();
  const { rss, heapUsed, external } = process.memoryUsage();
  return {
    residentBytes: rss,
    heapBytes: heapUsed + external,
    mappings: readFileSync('/proc/self/maps', 'latin1').split('\n').length,
    descriptors: readdirSync('/proc/self/fd').length,
    threads: readdirSync('/proc/self/task').length,
  };
}

const before = await usageAfter(warmUpCycles);
const after = await usageAfter(cycles);
console.log(JSON.stringify(Object.fromEntries(Object.keys(after).map((name) => [name, after[name] - before[name]]))));
