// Times requests one at a time, on a broker that is otherwise idle.
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BrokerProcess } from '../../test/support/broker-process.ts';
import { until } from '../../test/support/until.ts';
import { memoryMb } from '../usage.ts';
import type { Reading, Timing } from './dimension.ts';

const CALLS_PER_ROUND = 3000;
const MAX_ITEMS_IN_FLIGHT = 250;
const QUIET_MS = 50;
/** A tenth of a core, since a profiler alone takes more than a twentieth. */
const MAX_QUIET_CPU_US = 5000;

export interface Operation {
  title: string;
  /** In a round. Fewer for one that is slow, or adds to the count that is being held still. */
  calls?: number;
  /** Throws unless the response is right. */
  run(): Promise<unknown>;
}

/** By thread. The process's own total comes in ticks of 10 ms, which is too coarse for a round. */
function cpuUsOf({ pid }: BrokerProcess): Map<string, number> {
  const spent = new Map<string, number>();
  for (const thread of readdirSync(`/proc/${pid}/task`)) {
    try {
      spent.set(thread, Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10) / 1000);
    } catch {
      // An idle worker has exited since the listing.
    }
  }
  return spent;
}

function cpuUsSince(broker: BrokerProcess, before: Map<string, number>): number {
  return [...cpuUsOf(broker)].reduce((sum, [thread, us]) => sum + us - (before.get(thread) ?? 0), 0);
}

async function untilQuiet(broker: BrokerProcess): Promise<void> {
  const isQuiet = async () => {
    const before = cpuUsOf(broker);
    await sleep(QUIET_MS);
    return cpuUsSince(broker, before) < MAX_QUIET_CPU_US;
  };
  await until('the broker to fall idle', isQuiet, { timeoutMs: 120_000, everyMs: 0 });
}

async function timeRound(broker: BrokerProcess, { run, calls = CALLS_PER_ROUND }: Operation, scale: number) {
  const before = cpuUsOf(broker);
  const startMs = performance.now();
  const count = Math.ceil(calls * scale);
  for (let done = 0; done < count; done++) await run();
  const wallUs = (1000 * (performance.now() - startMs)) / count;
  await untilQuiet(broker);
  return { wallUs, cpuUs: cpuUsSince(broker, before) / count };
}

/** Gives a dimension's function: it adds the items that are missing, and times each operation. */
export function timing(
  broker: BrokerProcess,
  scale: number,
  add: (index: number) => Promise<unknown>,
  operations: readonly Operation[],
): (count: number) => Promise<Reading> {
  let addedCount = 0;
  return async (count) => {
    // Only the last round counts. Code that is not yet compiled would slow the first size, and so flatter the quotient.
    const rounds = addedCount === 0 ? 4 : 2;
    while (addedCount < count) {
      const length = Math.min(MAX_ITEMS_IN_FLIGHT, count - addedCount);
      await Promise.all(Array.from({ length }, (_, at) => add(addedCount + at)));
      addedCount += length;
    }
    await untilQuiet(broker);
    const timings = new Map<string, Timing>();
    for (let round = 0; round < rounds; round++) {
      for (const operation of operations) timings.set(operation.title, await timeRound(broker, operation, scale));
    }
    return { timings, memoryMb: memoryMb(broker) };
  };
}

export function topicOperations(broker: BrokerProcess): Operation[] {
  let [createdCount, deletedCount] = [0, 0];
  return [
    { title: 'Create a topic', calls: 20, run: () => broker.createTopic(`passing-${createdCount++}`) },
    { title: 'Delete a topic', calls: 20, run: () => broker.deleteTopic(`passing-${deletedCount++}`) },
  ];
}
