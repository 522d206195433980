// What a seed chooses of Klamm's own retention, on top of its scenario. docs/retention.md has the promises.
import type { Settings } from '../../../support/broker-requests.ts';
import { type SeededRandom, seededRandom } from '../../../support/random.ts';
import { choose, chooseScenario, REMOTE, type Scenario, TIERED, type Topic } from '../scenario.ts';

export const MAX_AGE = 'klamm.retention.max.ms';
export const DEFAULT_MAX_AGE = 'klamm.log.retention.max.ms';
export const BUDGET = 'klamm.log.dir.max.bytes';
export const GROUPS = 'klamm.retention.groups';
export const MAX_AGES_MS = [1000, 2500, 6000];

/** The smallest budget is over a mebibyte. Under one, records are this much larger, and a batch up to a 64th of it. */
const BUDGET_SCALE = 80;
const SCALED = ['internal.segment.bytes', 'retention.bytes'];

/** One seed in four stays as it is. The draws are apart from the run's own, which are the same with any features. */
export function withFeatures(scenario: Scenario, seed: number): Scenario {
  const random = seededRandom(~seed);
  if (random.chance(0.25)) return scenario;
  const [ages, erases, waits, hasBudget] = [0.5, 0.45, 0.35, 0.2].map((share) => random.chance(share));
  const brokerConfigs = { ...scenario.brokerConfigs };
  const topics = scenario.topics.map((topic): Topic => {
    const configs = { ...topic.configs, ...policyFor(topic, random) };
    if (ages && random.chance(0.6)) configs[MAX_AGE] = random.pick(MAX_AGES_MS);
    if (waits && random.chance(0.8)) Object.assign(configs, groupsFor(configs, random));
    // With this delay, the trash outlasts any run unless something empties it.
    if (random.chance(0.4)) configs['file.delete.delay.ms'] = 60_000;
    for (const name of hasBudget ? SCALED : [])
      if (Number(configs[name]) > 0) configs[name] = +configs[name] * BUDGET_SCALE;
    return {
      ...topic,
      configs,
      traits: { scale: hasBudget ? BUDGET_SCALE : 1, hasOddTimes: ages && random.chance(0.6) },
    };
  });
  if (ages && random.chance(0.25)) brokerConfigs[DEFAULT_MAX_AGE] = random.pick(MAX_AGES_MS);
  if (hasBudget) brokerConfigs[BUDGET] = random.pick([1280 << 10, 1536 << 10]);
  const isTiered = topics.some(({ configs }) => configs['remote.storage.enable']);
  const changesAges = ages && (random.chance(0.5) || !topics.some(({ configs }) => configs[MAX_AGE]));
  return {
    ...scenario,
    brokerConfigs: { ...(isTiered && choose(REMOTE, random)), ...brokerConfigs },
    topics,
    features: { changesAges, erases },
  };
}

/** Which of the six features a seed has. */
export function featuresOf(seed: number): string[] {
  const { brokerConfigs, topics, features } = withFeatures(chooseScenario(seededRandom(seed)), seed);
  const some = (has: (configs: Settings) => unknown) => topics.some(({ configs }) => has(configs));
  const all = {
    'maximum age': features?.changesAges || some((configs) => configs[MAX_AGE]),
    budget: brokerConfigs[BUDGET],
    groups: some((configs) => configs[GROUPS]),
    erasure: features?.erases,
    'tiered compaction': some((configs) => configs['remote.storage.enable'] && configs['cleanup.policy']),
    'compact,delete': some((configs) => configs['segment.ms']),
  };
  return Object.keys(all).filter((name) => all[name]);
}

/** Compaction meets tiering, and retention by time. */
function policyFor({ name }: Topic, random: SeededRandom): Settings {
  const compacting = {
    'cleanup.policy': ['compact', 'compact,delete'],
    'delete.retention.ms': [0, 500],
    'min.cleanable.dirty.ratio': [0, 0.3],
  };
  const expiring = { 'cleanup.policy': ['compact,delete'], 'segment.ms': [1000, 2000], 'retention.ms': [2000, 3000] };
  const configs: Settings = {};
  if (name === 'tiered' && random.chance(0.35)) Object.assign(configs, choose(compacting, random));
  if (name === 'compacted' && random.chance(0.2)) Object.assign(configs, choose(TIERED, random));
  if ((name === 'compacted' || configs['cleanup.policy']) && random.chance(0.25))
    Object.assign(configs, choose(expiring, random));
  if ((name === 'tiered' || configs['remote.storage.enable']) && random.chance(0.2))
    configs['remote.copy.lag.ms'] = 200;
  return configs;
}

/** Groups matter only where something would go without them. */
function groupsFor(configs: Settings, random: SeededRandom): Settings {
  const groups = { [GROUPS]: random.pick(['billing', 'billing,audit', '*']) };
  const isKept = Number(configs['retention.ms']) < 0 && random.chance(0.7);
  return isKept ? { ...groups, 'retention.ms': 2000 } : groups;
}
