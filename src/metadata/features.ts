// Kafka's features: which levels Klamm reads, which a new directory or cluster gets, and how UpdateFeatures moves them.

import { ErrorCode } from '../protocol/error-codes.ts';
import type { Decision } from './controller.ts';
import { type ApiResult, failure, SUCCESS } from './decisions/api-result.ts';
import type { MetadataImage } from './image.ts';
import { configRecord, LEVEL_FEATURE, Level, type MetadataRecord, ResourceType } from './records.ts';

const ELIGIBLE_LEADERS = 'eligible.leader.replicas.version';
/** This feature is kept in a control record of the metadata log, and only Kafka's quorum has a use for it. */
const KRAFT_FEATURE = 'kraft.version';
export const KRAFT_VERSION = 1;

/** New metadata has every feature at Kafka 4.3's highest level, so that Kafka 4.3 and 4.4 both open it. */
const NEW_LEVELS: ReadonlyMap<string, number> = new Map([
  [LEVEL_FEATURE, Level.ofNewMetadata],
  [ELIGIBLE_LEADERS, 1],
  ['group.version', 1],
  ['share.version', 1],
  ['streams.version', 1],
  ['transaction.version', 2],
]);

/** These are Kafka 4.4's. */
export const HIGHEST_LEVELS: ReadonlyMap<string, number> = new Map([
  ...NEW_LEVELS,
  [LEVEL_FEATURE, Level.newest],
  ['share.version', 2],
]);

export const hasShareGroups = ({ features }: MetadataImage): boolean => (features.get('share.version') ?? 0) >= 1;
export const hasDeadLetters = ({ features }: MetadataImage): boolean => (features.get('share.version') ?? 0) >= 2;

/** Each of these levels of `metadata.version` can hold what the one before it cannot. */
const LEVELS_WITH_NEW_RECORDS = [8, 11, 13, 14, 15, 17, 23, 30, 32, 33];

const featureRecord = (name: string, featureLevel: number): MetadataRecord => ({
  type: 'FeatureLevel',
  name,
  featureLevel,
});

/** What the metadata of a new node or cluster begins with. */
export function firstRecords(minInsyncReplicas: string): MetadataRecord[] {
  return [
    // Kafka never adds a missing feature later.
    ...[...NEW_LEVELS].map(([name, level]) => featureRecord(name, level)),
    // Eligible leader replicas need this set for the whole cluster.
    configRecord(ResourceType.broker, '', 'min.insync.replicas', minInsyncReplicas),
  ];
}

/** New metadata that takes over another's ACLs needs such a record too, or Kafka would ignore their address ranges. */
export function isAboveNewLevel(record: MetadataRecord): boolean {
  return record.type === 'FeatureLevel' && record.featureLevel > (NEW_LEVELS.get(record.name) ?? 0);
}

export const UpgradeType = { upgrade: 1, safeDowngrade: 2, unsafeDowngrade: 3 } as const;

export interface FeatureUpdate {
  readonly feature: string;
  readonly maxVersionLevel: number;
  readonly upgradeType: number;
}

interface FeatureContext {
  readonly nodeId: number;
  readonly kraftVersion: number;
  readonly minInsyncReplicas: string;
}

/** Makes all of the updates or none. Of two for one feature the last counts. */
export function decideUpdateFeatures(
  image: MetadataImage,
  requested: readonly FeatureUpdate[],
  context: FeatureContext,
): Decision<ApiResult> {
  const updates = new Map(requested.map((update) => [update.feature, update]));
  const metadataLevel = updates.get(LEVEL_FEATURE)?.maxVersionLevel ?? image.level;
  const records: MetadataRecord[] = [];
  for (const update of updates.values()) {
    const { feature, maxVersionLevel: level } = update;
    const current = feature === KRAFT_FEATURE ? context.kraftVersion : (image.features.get(feature) ?? 0);
    const fault = faultOf(image, update, { ...context, current, metadataLevel });
    const cause = fault ? `Invalid update version ${level} for feature ${feature}. ${fault}` : lossOf(update, current);
    if (cause) {
      const message = `The update failed for all features since the following feature had an error: ${cause}`;
      return { records: [], result: failure(ErrorCode.INVALID_UPDATE_VERSION, message) };
    }
    if (level === current) continue;
    records.push(featureRecord(feature, level));
    if (feature === ELIGIBLE_LEADERS && level > 0 && !image.configs(ResourceType.broker, '').has('min.insync.replicas'))
      records.push(configRecord(ResourceType.broker, '', 'min.insync.replicas', context.minInsyncReplicas));
  }
  return { records, result: SUCCESS };
}

function faultOf(
  image: MetadataImage,
  { feature, maxVersionLevel: level, upgradeType }: FeatureUpdate,
  { nodeId, current, metadataLevel }: { nodeId: number; current: number; metadataLevel: number },
): string | undefined {
  const lowest = feature === LEVEL_FEATURE ? Level.oldest : 0;
  const highest = feature === KRAFT_FEATURE ? KRAFT_VERSION : HIGHEST_LEVELS.get(feature);
  if (!Object.values<number>(UpgradeType).includes(upgradeType))
    return 'The controller does not support the given upgrade type.';
  if (level < 0) return 'A feature version cannot be less than 0.';
  if (highest === undefined)
    return level === 0 ? `Feature ${feature} not found.` : `Local controller ${nodeId} does not support this feature.`;
  if (level < lowest || level > highest)
    return `Local controller ${nodeId} only supports versions ${lowest}-${highest}`;
  if (level < current && upgradeType === UpgradeType.upgrade)
    return "Can't downgrade the version of this feature without setting the upgrade type to either safe or unsafe downgrade.";
  if (level > current && upgradeType !== UpgradeType.upgrade) return "Can't downgrade to a newer version.";
  if (level === current) return undefined;
  if (feature === KRAFT_FEATURE) return 'Klamm has no KRaft quorum. Leave this feature out, or change it under Kafka.';
  if (feature === ELIGIBLE_LEADERS && level > 0 && metadataLevel < Level.withEligibleLeaders)
    return `It depends on ${LEVEL_FEATURE} level ${Level.withEligibleLeaders}.`;
  // A broker that registers no features is of an earlier release, which knows those of Kafka 4.3.
  const behind = [...image.brokers.values()].find(({ features }) => {
    return level > (features.find(({ name }) => name === feature)?.maxSupportedVersion ?? NEW_LEVELS.get(feature) ?? 0);
  });
  return (
    behind &&
    `Broker ${behind.id} has not registered that it supports this level. Upgrade it and restart it, or unregister it.`
  );
}

function lossOf({ feature, maxVersionLevel: level, upgradeType }: FeatureUpdate, current: number): string | undefined {
  if (feature !== LEVEL_FEATURE || !LEVELS_WITH_NEW_RECORDS.some((each) => each > level && each <= current))
    return undefined;
  const cause =
    upgradeType === UpgradeType.unsafeDowngrade
      ? 'Unsafe metadata downgrade is not supported in this version.'
      : 'Refusing to perform the requested downgrade because it might delete metadata information.';
  return `Unsupported metadata.version downgrade from ${current} to ${level}. ${cause}`;
}

/** What a broker of a cluster registers. */
export const SUPPORTED_FEATURES = [...HIGHEST_LEVELS].map(([name, maxSupportedVersion]) => {
  return { name, minSupportedVersion: name === LEVEL_FEATURE ? Level.oldest : 0, maxSupportedVersion };
});
