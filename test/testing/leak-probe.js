// Starts, uses and closes test brokers, and prints what the process gained after its warm-up. Needs Linux.
//   node --expose-gc leak-probe.js <cycles>
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Kafka, logLevel } from 'kafkajs';
import { startTestBroker } from 'klamm/testing';

const MAX_SETTLE_MS = 10_000;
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

function measure() {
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

/** Handles close and threads end some time after `close`, so this gives them until `MAX_SETTLE_MS`. */
async function usageAfter(count, isSettled) {
  for (let done = 0; done < count; done++) await cycle();
  const deadlineMs = performance.now() + MAX_SETTLE_MS;
  for (;;) {
    await sleep(20);
    const usage = measure();
    if (isSettled(usage) || performance.now() > deadlineMs) return usage;
  }
}

const before = await usageAfter(warmUpCycles, () => true);
const after = await usageAfter(cycles, (now) => now.descriptors <= before.descriptors && now.threads <= before.threads);
console.log(JSON.stringify(Object.fromEntries(Object.keys(after).map((name) => [name, after[name] - before[name]]))));
