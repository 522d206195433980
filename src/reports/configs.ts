// The configs that decide what stays on disk, where each comes from, and changes that are only proposed.

import { alterBroker, alterTopic } from '../config/alter.ts';
import { BUDGET, resolveStorageConfig } from '../config/broker-config.ts';
import { type Configs, printValue, toNumber, type Value } from '../config/definition.ts';
import { TOPIC_CONFIGS } from '../config/definitions/topic.ts';
import type { LogConfig } from '../config/log-config.ts';
import { brokerValue, type ConfigLayers, DELETION_HOLD, topicValue } from '../config/precedence.ts';
import { EVERY_GROUP } from '../config/retention-groups.ts';
import { plainValue } from '../config/typed-values.ts';
import { formatBytes, formatDuration, parseDuration, parseSize } from '../config/units.ts';
import { withNearestName } from '../config/unknown-keys.ts';
import { checkInternalTopicConfigs } from '../config/validate.ts';
import { isInternalTopic } from '../metadata/topic-names.ts';
import { KlammError } from '../platform/errors.ts';
import { ApiError } from '../protocol/error-codes.ts';
import { exemptionOf } from '../storage/policy/budget.ts';
import { graceMsOf } from '../storage/policy/max-age.ts';
import { listed } from './words.ts';

export interface ConfigReport {
  readonly name: string;
  /** The value is spelt as Kafka's tools print it. */
  readonly value: string;
  /** This is the value as people say it, such as `7d`. */
  readonly meaning: string;
  /** `broker` and `cluster` are dynamic configs, `file` a static one, and `proposed` one from `--set`. */
  readonly source: 'proposed' | 'assumed' | 'topic' | 'broker' | 'cluster' | 'file' | 'default';
  /** The value was set under this name, such as `log.retention.hours`. */
  readonly givenAs: string;
}

export function meaningOf(name: string, value: Value): string {
  if (!/\.(ms|bytes)$/.test(name)) return printValue(value) || 'empty';
  const amount = toNumber(value);
  if (amount === -1 && name.includes('copy.lag.')) return `as local.retention.${name.split('.').at(-1)}`;
  if (amount === -2) return `as ${name.replace('local.', '')}`;
  if (amount < 0 || amount === Infinity) return 'no limit';
  if (amount === 0) return '0';
  return name.endsWith('.ms') ? formatDuration(amount) : formatBytes(amount);
}

function layerOf(name: string, layers: ConfigLayers): ConfigReport['source'] {
  return (['broker', 'cluster', 'file'] as const).find((layer) => layers[layer].has(name)) ?? 'default';
}

function reportValue(
  name: string,
  value: Value | null,
  origin: Pick<ConfigReport, 'source' | 'givenAs'>,
): ConfigReport {
  return { name, value: printValue(value ?? ''), meaning: meaningOf(name, value ?? ''), ...origin };
}

/** Where there is no broker to ask, a topic's own config decides whether it is tiered. */
export function allowingTiers(file: Configs): Configs {
  return new Map([['remote.log.storage.system.enable', 'true'], ...file]);
}

export function reportTopicConfig(name: string, own: Configs, layers: ConfigLayers): ConfigReport {
  const value = topicValue(name, own, layers);
  if (own.has(name)) return reportValue(name, value, { source: 'topic', givenAs: name });
  const givenAs = TOPIC_CONFIGS.get(name)?.synonyms.find((synonym) => brokerValue(synonym, layers) !== null) ?? name;
  return reportValue(name, value, { source: layerOf(givenAs, layers), givenAs });
}

/** Lists the configs that affect a topic with this policy. The broker's configs come last. */
export function reportConfigs(config: LogConfig, own: Configs, layers: ConfigLayers): ConfigReport[] {
  const when = (bears: boolean, ...names: string[]): string[] => (bears ? names : []);
  const { deletes, compacts } = config;
  const isTiered = topicValue('remote.storage.enable', own, layers) === true;
  const topicNames = [
    'cleanup.policy',
    ...when(deletes, 'retention.ms', 'retention.bytes'),
    ...when(config.maxAgeMs < Infinity || own.has('klamm.retention.max.ms'), 'klamm.retention.max.ms'),
    ...when(own.has('klamm.retention.groups'), 'klamm.retention.groups'),
    ...when(isTiered, 'remote.storage.enable', 'local.retention.ms', 'local.retention.bytes'),
    ...when(isTiered && own.has('remote.log.copy.disable'), 'remote.log.copy.disable'),
    ...when((config.tiering?.copyLagMs ?? 0) > 0, 'remote.copy.lag.ms', 'remote.copy.lag.bytes'),
    own.has('internal.segment.bytes') ? 'internal.segment.bytes' : 'segment.bytes',
    'segment.ms',
    ...when(config.segmentJitterMs > 0, 'segment.jitter.ms'),
    ...when(own.has('segment.index.bytes'), 'segment.index.bytes'),
    ...when(compacts, 'min.cleanable.dirty.ratio', 'min.compaction.lag.ms', 'max.compaction.lag.ms'),
    ...when(compacts, 'delete.retention.ms'),
    'message.timestamp.type',
    'file.delete.delay.ms',
  ];
  const brokerNames = [
    ...when(budgetOf(layers) !== undefined, BUDGET),
    ...when(deletes, 'log.retention.check.interval.ms'),
    ...when(isTiered, 'remote.log.manager.task.interval.ms'),
    ...when(compacts, 'log.cleaner.backoff.ms'),
    ...when(compacts && brokerValue('log.cleaner.enable', layers) === false, 'log.cleaner.enable'),
    ...when(compacts && toNumber(brokerValue('log.cleaner.threads', layers)) === 0, 'log.cleaner.threads'),
  ];
  return [
    ...topicNames.map((name) => reportTopicConfig(name, own, layers)),
    ...brokerNames.map((name) => reportBrokerConfig(name, layers)),
  ];
}

export function reportBrokerConfig(name: string, layers: ConfigLayers): ConfigReport {
  // A default such as `log.retention.ms` may be in force under another name, in another unit.
  const twin = [...TOPIC_CONFIGS.values()].find(({ synonyms }) => synonyms[0] === name);
  if (twin) return { ...reportTopicConfig(twin.name, new Map(), layers), name };
  return reportValue(name, brokerValue(name, layers), { source: layerOf(name, layers), givenAs: name });
}

/** Gives undefined if log directories have no budget. */
export function budgetOf(layers: ConfigLayers): number | undefined {
  const { maxDirectoryBytes } = resolveStorageConfig(layers);
  return maxDirectoryBytes < Infinity ? maxDirectoryBytes : undefined;
}

/** Whether this is a config of the broker's that decides what topics keep. */
function isBrokerWide(name: string): boolean {
  const isDefault =
    !TOPIC_CONFIGS.has(name) && [...TOPIC_CONFIGS.values()].some(({ synonyms }) => synonyms.includes(name));
  return isDefault || name === BUDGET || name === DELETION_HOLD;
}

export const isForBrokers = (assignment: string): boolean => isBrokerWide(parseAssignment(assignment).name);

function parseAssignment(assignment: string): { name: string; value: string } {
  const [, name = '', spelt] = /^\s*([^=\s]+)\s*=\s*(.*?)\s*$/s.exec(assignment) ?? [];
  if (spelt === undefined) {
    throw new KlammError('KLAMM_BAD_SETTING', `"${assignment}" is not a config. Write it like retention.ms=1d.`);
  }
  const value = plainValue(name, spelt.replace(/^\[(.*)\]$/s, '$1'));
  // The parsers reject what is left, in words that show which units there are.
  const isUnread = (TOPIC_CONFIGS.has(name) || isBrokerWide(name)) && !/^-?\d+$/.test(value);
  if (isUnread && name.endsWith('.ms')) return { name, value: String(parseDuration(value)) };
  if (isUnread && name.endsWith('.bytes')) return { name, value: String(parseSize(value)) };
  return { name, value };
}

/** Reads assignments such as `retention.ms=1d`, and rejects those that a broker would reject on top of `own`. */
export function parseProposal(assignments: readonly string[], own: Configs, layers: ConfigLayers, topic = ''): Configs {
  const proposal = new Map(assignments.map(parseAssignment).map(({ name, value }) => [name, value]));
  const wide = [...proposal.keys()].find(isBrokerWide);
  if (wide !== undefined) {
    const message = `${wide} is a config of the broker, and concerns every topic. Preview it with \`klamm explain --set\`, and no topic.`;
    throw new KlammError('KLAMM_BAD_SETTING', message);
  }
  try {
    const edits = [...proposal].map(([name, value]) => ({ name, value }));
    if (isInternalTopic(topic)) checkInternalTopicConfigs(topic, edits);
    if (edits.length > 0) alterTopic(own, { edits, replacesAll: false }, layers);
    return proposal;
  } catch (error) {
    throw error instanceof ApiError
      ? new KlammError('KLAMM_BAD_SETTING', withNearestName(error.message, proposal))
      : error;
  }
}

/**
 * Gives the layers as they would be with these dynamic configs, and rejects what a broker would reject. They are set
 * for the cluster, or for this broker if it has its own value, unless `target` names the cluster or another broker.
 */
export function parseBrokerProposal(
  assignments: readonly string[],
  current: ConfigLayers,
  target?: 'cluster' | number,
): { proposal: Configs; layers: ConfigLayers; isForBroker: boolean } {
  const edits = assignments.map(parseAssignment);
  const narrow = edits.find(({ name }) => !isBrokerWide(name));
  if (narrow) {
    const advice = TOPIC_CONFIGS.has(narrow.name)
      ? 'is a config of a topic. Name the topic'
      : `is no config that decides what topics keep. Give a topic's default, such as log.retention.ms, or ${BUDGET}`;
    throw new KlammError('KLAMM_BAD_SETTING', `${narrow.name} ${advice}.`);
  }
  const isForBroker = target === undefined ? edits.some(({ name }) => current.broker.has(name)) : target !== 'cluster';
  const layer = isForBroker ? 'broker' : 'cluster';
  try {
    if (edits.length > 0 && target === undefined) alterBroker(layer, { edits, replacesAll: false }, current);
  } catch (error) {
    throw error instanceof ApiError ? new KlammError('KLAMM_BAD_SETTING', error.message) : error;
  }
  const proposal = new Map(edits.map(({ name, value }) => [name, value]));
  const change = (layers: ConfigLayers): ConfigLayers => ({
    ...layers,
    [layer]: new Map([...layers[layer], ...proposal]),
  });
  const peers = [...(current.peers ?? [])].map(
    ([id, peer]) => [id, isForBroker && id !== target ? peer : change(peer)] as const,
  );
  const own = typeof target === 'number' ? current : change(current);
  return { proposal, layers: { ...own, peers: new Map(peers) }, isForBroker };
}

function limitsOf(retentionMs: number, retentionBytes: number): string {
  return [
    ...(retentionMs < Infinity ? [`its newest record is ${formatDuration(retentionMs)} old`] : []),
    ...(retentionBytes < Infinity ? [`the segments after it hold ${formatBytes(retentionBytes)}`] : []),
  ].join(', or once ');
}

/** What a topic keeps, in a sentence or two. */
export function describePolicy({ name, config }: { name: string; config: LogConfig }, layers: ConfigLayers): string {
  const hold = config.isDeletionHeld ? ' But deletion is on hold until klamm release.' : '';
  return (
    describeLimits(config) +
    describeGroups(config) +
    describeMaxAge(config) +
    describeBudget(name, config, budgetOf(layers)) +
    hold
  );
}

function describeBudget(name: string, config: LogConfig, budgetBytes: number | undefined): string {
  if (budgetBytes === undefined) return '';
  const budget = `the log directory's budget of ${formatBytes(budgetBytes)}`;
  const exemption = exemptionOf({ isInternal: isInternalTopic(name), config: { ...config, isDeletionHeld: false } });
  if (!exemption) return ` Its oldest segments go sooner if ${budget} needs room, and it is among the largest topics.`;
  return config.tiering
    ? ` Uploaded local copies go sooner if ${budget} needs room.`
    : ` It is never trimmed for ${budget}.`;
}

function describeGroups({ retentionGroups: groups, deletes, compacts }: LogConfig): string {
  if (!groups || !(deletes || compacts)) return '';
  const who = groups.includes(EVERY_GROUP)
    ? 'every group with offsets here has'
    : `${listed(groups)} ${groups.length > 1 ? 'have' : 'has'}`;
  const what = [...(deletes ? ['segment'] : []), ...(compacts ? ['tombstone'] : [])].join(' or ');
  return ` No ${what} goes until ${who} committed past it.`;
}

function describeMaxAge(config: LogConfig): string {
  if (config.maxAgeMs === Infinity) return '';
  const lead = config.retentionGroups ? 'Read or not, every' : 'Every';
  return ` ${lead} record expires when it is ${formatDuration(config.maxAgeMs)} old, and its bytes are gone within ${formatDuration(graceMsOf(config))}.`;
}

function describeLimits({ deletes, compacts, retentionMs, retentionBytes, tiering, maxAgeMs }: LogConfig): string {
  const forEver = maxAgeMs < Infinity ? ' up to the maximum age' : ' for ever';
  const limits = deletes ? limitsOf(retentionMs, retentionBytes) : '';
  const latest = `Each key's latest record is kept${limits ? `, but a segment is deleted once ${limits}` : forEver}.`;
  const whole = compacts ? latest : limits ? `A segment is deleted once ${limits}.` : `Records are kept${forEver}.`;
  if (!tiering?.copies) return whole;
  const local = limitsOf(tiering.localRetentionMs, tiering.localRetentionBytes);
  return `${whole} A closed segment is uploaded, and its local copy ${local && local !== limits ? `is deleted once ${local}` : 'stays as long'}.`;
}
