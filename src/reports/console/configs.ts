// Configs with their sources, and the preview of a change to a topic's configs.

import { printValue } from '../../config/definition.ts';
import { NOT_FOR_INTERNAL_TOPICS, TOPIC_CONFIGS } from '../../config/definitions/topic.ts';
import { describeBrokerConfigs } from '../../config/describe.ts';
import { resolveLogConfig } from '../../config/log-config.ts';
import { topicValue } from '../../config/precedence.ts';
import { layersOfTopic } from '../../metadata/layers.ts';
import { isInternalTopic } from '../../metadata/topic-names.ts';
import { KlammError } from '../../platform/errors.ts';
import { inNameOrder } from '../../platform/lists.ts';
import { readBudgets, trimmed } from '../budget.ts';
import { type ConfigReport, meaningOf, reportConfigs, reportTopicConfig } from '../configs.ts';
import { type ChangeReport, propose, unseenGroupCaveats } from '../explain/change.ts';
import { explainTopic } from '../explain/topic.ts';
import { expectTopic, type NodeSource } from '../source/source.ts';
import { drawTopic, type TopicPage } from './topic.ts';

const COUNT_WAIT_MS = 200;
/** Each partition is counted by a job of its own. Beyond this, a preview gives only bytes, segments and losses. */
const MAX_COUNTED_PARTITIONS = 200;
/** The index is the config source in a DescribeConfigs response. */
const SOURCES = ['default', 'topic', 'broker', 'cluster', 'file', 'default'] as const;

export interface ConfigLine extends ConfigReport {
  readonly summary: string;
  /** The page lists these first: a topic's configs that decide what stays on disk, or a broker's that are set. */
  readonly isForemost: boolean;
}

export interface ConfigsPage {
  readonly settings: readonly ConfigLine[];
  readonly caveats: readonly string[];
}

export interface Preview {
  readonly change: ChangeReport;
  /** This is the topic's page as it would be after the change. */
  readonly topic: TopicPage;
  /** The change would also apply to this many partitions that could not be read. */
  readonly elsewhereCount: number;
}

export interface Change {
  readonly topic: string;
  /** Each is an assignment such as `retention.ms=1d`. */
  readonly set: readonly string[];
  /** The topic would give up its own values for these configs. */
  readonly reset: readonly string[];
}

export async function topicConfigsPage(source: NodeSource, name: string): Promise<ConfigsPage> {
  const { settings: own, config, areAssumed } = await expectTopic(source, name);
  const layers = layersOfTopic(name, source.layers);
  const foremost = [
    ...reportConfigs(config, own, layers).map((each) => each.name),
    ...(isInternalTopic(name) ? [] : NOT_FOR_INTERNAL_TOPICS),
  ];
  const settings = [...new Set([...foremost, ...[...TOPIC_CONFIGS.keys()].sort()])].flatMap((each): ConfigLine[] => {
    const definition = TOPIC_CONFIGS.get(each);
    if (!definition || (definition.internal && !own.has(each))) return [];
    const report = reportTopicConfig(each, own, layers);
    const origin = areAssumed && own.has(each) ? 'assumed' : report.source;
    return [{ ...report, source: origin, summary: definition.summary, isForemost: foremost.includes(each) }];
  });
  return { settings, caveats: [...source.caveats] };
}

/** The configs are those that DescribeConfigs gives, so no secret is among them. */
export function brokerConfigsPage({ layers, caveats }: NodeSource): ConfigsPage {
  const settings = describeBrokerConfigs(layers).map((config): ConfigLine => {
    const { name, isSensitive } = config;
    const [value, source] = [config.value ?? '', SOURCES[config.configSource] ?? 'default'];
    const meaning = /^-?\d+$/.test(value) ? meaningOf(name, BigInt(value)) : value || 'not set';
    return {
      name,
      value,
      meaning: isSensitive && source !== 'default' ? 'hidden' : meaning,
      source,
      givenAs: config.synonyms[0]?.name ?? name,
      summary: config.documentation ?? '',
      isForemost: source !== 'default',
    };
  });
  return { settings: settings.sort(inNameOrder), caveats: [...caveats] };
}

export async function previewChange(source: NodeSource, { topic: name, set, reset }: Change): Promise<Preview> {
  const inherited = reset.map((each) => {
    if (!TOPIC_CONFIGS.has(each)) throw new KlammError('KLAMM_BAD_SETTING', `A topic has no config ${each}.`);
    return `${each}=${printValue(topicValue(each, new Map(), layersOfTopic(name, source.layers)) ?? '')}`;
  });
  const topic = await expectTopic(source, name);
  const known: NodeSource = {
    ...source,
    readTopic: async (each) => (each === name ? topic : source.readTopic(each)),
    ...(topic.partitions.length > MAX_COUNTED_PARTITIONS && {
      countRecords: async (_, all) => all.map(() => undefined),
    }),
  };
  const { change, offline } = await explainTopic(known, {
    topic: name,
    set: [...set, ...inherited],
    limit: 0,
    waitMs: COUNT_WAIT_MS,
  });
  if (!change) throw new KlammError('KLAMM_BAD_USAGE', 'Name a config to change, as in retention.ms=1d.');
  const own = new Map([
    ...topic.settings,
    ...change.settings.map((each) => [each.after.name, each.after.value] as const),
  ]);
  const config = resolveLogConfig(own, layersOfTopic(name, source.layers));
  const { after, nowMs } = await propose(source, topic, config, source.nowMs());
  // The budgets that a cluster's source knows are this broker's, and not the leaders'.
  const budgets = source.brokers ? [] : await readBudgets(source);
  const changed = await trimmed(source, after, budgets, nowMs);
  const drawn = await drawTopic(source, changed, { from: 0, onlyTroubled: false });
  return {
    change,
    topic: { ...drawn, caveats: [...drawn.caveats, ...(change.deletedSegments > 0 ? unseenGroupCaveats(source) : [])] },
    elsewhereCount: Math.max(offline.length, drawn.partitionCount - topic.partitions.length),
  };
}
