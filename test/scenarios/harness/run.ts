import { setTimeout as sleep } from 'node:timers/promises';
import type { BrokerProcess } from '../../support/broker-process.ts';
import { until } from '../../support/until.ts';
import { type Outage, type Scenarios, Stage } from './stage.ts';

const MAX_SCENARIO_MS = 150_000;

/** Background work every few moments, short locks, and a key map that holds about 41,000 keys. */
export const SCENARIO_CONFIGS = {
  'log.initial.task.delay.ms': 0,
  'log.retention.check.interval.ms': 100,
  'log.cleaner.backoff.ms': 100,
  'log.cleaner.dedupe.buffer.size': 1_100_000,
  'producer.id.expiration.check.interval.ms': 100,
  'group.share.min.record.lock.duration.ms': 1000,
  'share.coordinator.state.topic.num.partitions': 3,
};

export interface Outcome {
  transcript: string[];
  failures: string[];
}

/**
 * Runs scenarios side by side on one broker. A restart costs Kafka seconds, so one is shared: it happens once
 * every scenario has either ended or asked for it.
 */
export async function runScenarios(broker: BrokerProcess, scenarios: Scenarios): Promise<Map<string, Outcome>> {
  const outcomes = new Map<string, Outcome>();
  let waiting: (Outage & { resolve(): void; reject(error: unknown): void })[] = [];
  const sitOut = (outage: Outage) =>
    new Promise<void>((resolve, reject) => waiting.push({ ...outage, resolve, reject }));

  const runs = Object.entries(scenarios).map(async ([name, scenario], index) => {
    const stage = new Stage(broker, `s${index}`, sitOut);
    const hung = sleep(MAX_SCENARIO_MS, undefined, { ref: false }).then(() => Promise.reject(new Error('It hung')));
    try {
      await Promise.race([stage.reconnect().then(() => scenario(stage)), hung]);
    } catch (error) {
      stage.failures.push(`${error instanceof Error ? error.stack : error}`);
    }
    outcomes.set(name, { transcript: stage.transcript, failures: stage.failures });
  });

  while (outcomes.size < runs.length) {
    await until('the scenarios', () => outcomes.size + waiting.length >= runs.length, { timeoutMs: Infinity });
    if (waiting.length === 0) break;
    if (!broker.isRunning) throw new Error(`${broker.kind} died:\n${broker.output().slice(-4000)}`);
    const how = waiting.some((outage) => outage.how === 'kill') ? 'kill' : 'stop';
    const due = waiting.filter((outage) => outage.how === how);
    waiting = waiting.filter((outage) => outage.how !== how);
    await (how === 'kill' ? broker.kill() : broker.stop());
    for (const outage of due) {
      try {
        outage.whileDown();
      } catch (error) {
        outage.reject(error);
      }
    }
    await broker.start();
    for (const outage of due) outage.resolve();
  }
  return outcomes;
}
