import { beforeAll, describe, expect, test } from 'vitest';
import { ALL_SCENARIOS, GROUPS } from '../scenarios/groups.ts';
import { readPinned } from '../scenarios/harness/pinned.ts';
import { type Outcome, runScenarios, SCENARIO_CONFIGS } from '../scenarios/harness/run.ts';
import { startKlamm } from '../support/broker-process.ts';

const RUN_TIMEOUT_MS = 200_000;

describe.each(['tuned', 'portable'])('on the %s path, Klamm answers as Kafka did', (path) => {
  let outcomes: Map<string, Outcome>;

  beforeAll(async () => {
    const klamm = await startKlamm({ settings: SCENARIO_CONFIGS, portable: path === 'portable' });
    outcomes = await runScenarios(klamm, ALL_SCENARIOS).finally(() => klamm.close());
  }, RUN_TIMEOUT_MS);

  describe.each(Object.keys(GROUPS))('%s', (group) => {
    test.each(Object.keys(GROUPS[group]))('%s', (name) => {
      expect(outcomes.get(name)).toEqual({ failures: [], transcript: readPinned(group, name) });
    });
  });
});
