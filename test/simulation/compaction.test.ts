import assert from 'node:assert/strict';
import { test } from 'vitest';
import { BROKER_CHOICES, TOPIC_CHOICES } from './choices.ts';
import { observe } from './observe.ts';
import { Simulation, seedsToRun } from './simulation.ts';

const USUAL_SEEDS = 25;
const STEPS = 200;

const TOPICS = {
  ...TOPIC_CHOICES,
  'cleanup.policy': ['compact', 'compact', 'compact', 'compact,delete', 'delete,compact', 'delete'],
  'retention.ms': [-1, -1, -1, 30_000],
  'retention.bytes': [-1],
};

/** The smaller buffers hold a few keys, so that passes end inside batches. */
const BROKER = { ...BROKER_CHOICES, 'log.cleaner.dedupe.buffer.size': [200, 200, 400, 1 << 20] };

/** Under these, a quiet topic is rolled and cleaned until one value is left for each key that has one. */
const THOROUGH = {
  'cleanup.policy': 'compact',
  'min.compaction.lag.ms': 0,
  'max.compaction.lag.ms': 1000,
  'delete.retention.ms': 0,
};

async function expectSettled(simulation: Simulation): Promise<void> {
  const { workload, broker, random } = simulation;
  for (const name of workload.topics.keys()) {
    await simulation.act(`settle ${name}`, () => workload.configure(broker, name, THOROUGH));
  }
  const isSettled = async () => {
    await simulation.check();
    for (const { topic, index } of workload.partitions) {
      const { records } = await observe(broker, topic, index, random);
      const keys = new Set(records.filter(({ value }) => value).map(({ key }) => `${key}`));
      if (keys.size < records.length) return false;
    }
    return true;
  };
  simulation.jump(1_000_000);
  for (let waits = 0; !(await isSettled()); waits++) {
    assert(waits < 300, 'cleaning leaves an older value or a tombstone');
    await simulation.wait(1000);
  }
}

test.each(seedsToRun(USUAL_SEEDS))('compaction keeps each latest value and revives no key, with seed %i', (seed) => {
  const simulation = new Simulation(seed, TOPICS, BROKER);
  return simulation.explain(async () => {
    for (let step = 0; step < STEPS || !simulation.broker; step++) await simulation.step();
    await expectSettled(simulation);
  });
});
