import { beforeAll, describe, expect, test } from 'vitest';
import { ALL_SCENARIOS, GROUPS } from '../scenarios/groups.ts';
import { formatTranscripts, pinnedPath } from '../scenarios/harness/pinned.ts';
import { type Outcome, runScenarios, SCENARIO_CONFIGS } from '../scenarios/harness/run.ts';
import { type BrokerProcess, startKlamm } from '../support/broker-process.ts';
import { SHORT_SESSION, startKafka } from '../support/kafka-process.ts';

const runOn = (broker: BrokerProcess) => runScenarios(broker, ALL_SCENARIOS).finally(() => broker.close());

let kafka: Map<string, Outcome>;

beforeAll(async () => {
  kafka = await runOn(await startKafka({ settings: { ...SCENARIO_CONFIGS, ...SHORT_SESSION } }));
});

describe('Kafka', () => {
  test.each(Object.keys(ALL_SCENARIOS))('%s', (name) => {
    expect(kafka.get(name)?.failures).toEqual([]);
  });

  test.each(Object.keys(GROUPS))('still gives the pinned responses for %s', async (group) => {
    const text = formatTranscripts(Object.keys(GROUPS[group]).map((name) => [name, kafka.get(name)?.transcript ?? []]));
    await expect(text).toMatchFileSnapshot(pinnedPath(group));
  });
});

describe('Klamm, like Kafka,', () => {
  let klamm: Map<string, Outcome>;

  beforeAll(async () => {
    klamm = await runOn(await startKlamm({ settings: SCENARIO_CONFIGS }));
  });

  test.each(Object.keys(ALL_SCENARIOS))('%s', (name) => {
    expect(klamm.get(name)).toEqual({ failures: [], transcript: kafka.get(name)?.transcript });
  });
});
