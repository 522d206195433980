// `klamm features`: the levels of a cluster's features, and what each of Kafka's releases sets them to.

import { expectLiveBrokers } from '../../../client/admin.ts';
import { accepted, type Cluster, Rejection, type ResponseStatus } from '../../../client/cluster.ts';
import { UpgradeType } from '../../../metadata/features.ts';
import { LEVEL_FEATURE, Level } from '../../../metadata/records.ts';
import type { OutboundConnection } from '../../../network/outbound-connection.ts';
import { inNameOrder } from '../../../platform/lists.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { ApiVersions } from '../../../protocol/messages/api-versions.ts';
import { UpdateFeatures } from '../../../protocol/messages/update-features.ts';
import { withCluster } from '../connect.ts';
import { type ConnectFlags, mistake, splitPair } from '../flags.ts';
import { inJavasWords, type JsonFlag, printExact, printListing, reportFailure } from './print.ts';

interface FeaturesFlags extends ConnectFlags, JsonFlag {
  nodeId?: number;
  metadata?: string;
  releaseVersion?: string;
  feature?: string[];
  unsafe?: true;
  dryRun?: true;
}

/** The names of the levels of `metadata.version`, from the oldest on. Kafka 4.4 knows the last, but does not run it. */
const RELEASES =
  `3.3-IV3 3.4-IV0 3.5-IV0 3.5-IV1 3.5-IV2 3.6-IV0 3.6-IV1 3.6-IV2 3.7-IV0 3.7-IV1 3.7-IV2 3.7-IV3 3.7-IV4
  3.8-IV0 3.9-IV0 4.0-IV0 4.0-IV1 4.0-IV2 4.0-IV3 4.1-IV0 4.1-IV1 4.2-IV0 4.2-IV1 4.3-IV0 4.4-IV0 4.4-IV1 4.4-IV2
  4.5-IV0`.split(/\s+/);

const ELIGIBLE_LEADERS = 'eligible.leader.replicas.version';

/** For each other feature, the `metadata.version` from which each of its levels is the default, from level 0 on. */
const DEFAULT_FROM: ReadonlyMap<string, readonly number[]> = new Map([
  ['kraft.version', [0, 21]],
  ['transaction.version', [0, 24, 24]],
  ['group.version', [0, 22]],
  [ELIGIBLE_LEADERS, [0, 26]],
  ['share.version', [0, 28, 31]],
  ['streams.version', [0, 29]],
]);

const releaseOf = (level: number): string | undefined => RELEASES[level - Level.oldest];

/** `4.4` and `4.4.1` stand for the last level of that release. */
function levelOfRelease(text: string): number {
  const minor = text.split('.').slice(0, 2).join('.');
  const at = RELEASES.findLastIndex(
    (name, index) => name === minor || (name.startsWith(`${minor}-`) && index + Level.oldest <= Level.newest),
  );
  if (at >= 0) return at + Level.oldest;
  throw mistake(`"${text}" is no release from 3.3 to ${releaseOf(Level.newest)}. Write it like 4.4 or 4.4-IV0.`);
}

function levelsOfRelease(text: string): [string, number][] {
  const level = levelOfRelease(text);
  const others = [...DEFAULT_FROM].map(([name, from]): [string, number] => [
    name,
    from.findLastIndex((each) => each <= level),
  ]);
  return [[LEVEL_FEATURE, level], ...others];
}

function parseLevel(pair: string): [string, number] {
  const [name, level] = splitPair(pair, '--feature');
  if (!/^\d{1,4}$/.test(level.trim())) throw mistake(`"${level}" is no level. Write it like share.version=1.`);
  return [name, Number(level)];
}

async function featuresOf(connection: OutboundConnection) {
  // Version 4 is the first to list a feature whose lowest level is 0.
  const version = Math.min(4, connection.requireVersion(ApiVersions, 3));
  const body = { clientSoftwareName: 'klamm', clientSoftwareVersion: 'features' };
  const response = accepted('describe the features', await connection.send(ApiVersions, version, body));
  return response.supportedFeatures.sort(inNameOrder).map(({ name, minVersion, maxVersion }) => ({
    name,
    supportedMinVersion: minVersion,
    supportedMaxVersion: maxVersion,
    finalizedVersionLevel: response.finalizedFeatures.find((each) => each.name === name)?.maxVersionLevel ?? 0,
    epoch: response.finalizedFeaturesEpoch < 0 ? null : response.finalizedFeaturesEpoch,
  }));
}

export function describe(flags: FeaturesFlags): Promise<void> {
  const { nodeId } = flags;
  return withCluster(flags, async (cluster) => {
    if (nodeId !== undefined) expectLiveBrokers(cluster, [nodeId]);
    const features = await (nodeId === undefined ? cluster.onAny(featuresOf) : cluster.onBroker(nodeId, featuresOf));
    const lines = features.map(({ name, supportedMinVersion, supportedMaxVersion, finalizedVersionLevel, epoch }) => {
      const [min, max, finalized] = [supportedMinVersion, supportedMaxVersion, finalizedVersionLevel].map((level) =>
        (name === LEVEL_FEATURE ? (releaseOf(level) ?? `UNKNOWN ${level}`) : `${level}`).padEnd(15),
      );
      return `Feature: ${name.padEnd(40)}  SupportedMinVersion: ${min}  SupportedMaxVersion: ${max}  FinalizedVersionLevel: ${finalized}  Epoch: ${epoch ?? '-'}`;
    });
    await printListing(flags, features, lines);
  });
}

type Verb = 'upgrade' | 'downgrade' | 'disable';

function updatesOf(verb: Verb, { metadata, releaseVersion, feature = [] }: FeaturesFlags): [string, number][] {
  if (verb === 'disable') return feature.map((name) => [name, 0]);
  if (releaseVersion !== undefined)
    return levelsOfRelease(releaseVersion).filter(([, level]) => verb === 'downgrade' || level > 0);
  return [...(metadata === undefined ? [] : [`${LEVEL_FEATURE}=${levelOfRelease(metadata)}`]), ...feature].map(
    parseLevel,
  );
}

/** Gives each feature's status. From Kafka 4.0 on, all have the same. */
function send(cluster: Cluster, verb: Verb, updates: readonly [string, number][], { unsafe, dryRun }: FeaturesFlags) {
  const upgradeType = UpgradeType[verb === 'upgrade' ? verb : unsafe ? 'unsafeDowngrade' : 'safeDowngrade'];
  const body = {
    timeoutMs: cluster.config.requestTimeoutMs,
    featureUpdates: updates.map(([feature, maxVersionLevel]) => ({ feature, maxVersionLevel, upgradeType })),
    validateOnly: dryRun ?? false,
  };
  return cluster.onController(async (connection) => {
    // Version 0 has no dry run, and would make the change.
    const response = await connection.call(UpdateFeatures, body, { minVersion: 1 });
    const rejection = new Rejection(`${verb} features`, response);
    if (rejection.isRetriable) throw rejection;
    return (name: string): ResponseStatus => response.results.find(({ feature }) => feature === name) ?? response;
  });
}

export async function update(verb: Verb, flags: FeaturesFlags): Promise<void> {
  const updates = updatesOf(verb, flags).sort(([a], [b]) => (a < b ? -1 : 1));
  if (updates.length === 0) throw mistake(`Say what to ${verb}, with --feature.`);
  const twice = updates.find(([name], index) => name === updates[index + 1]?.[0]);
  if (twice) throw mistake(`Give ${twice[0]} only once.`);
  if (flags.metadata !== undefined)
    await printExact([' `metadata` flag is deprecated and may be removed in a future release.']);
  const statusOf = await withCluster(flags, (cluster) => send(cluster, verb, updates, flags));
  const hasFailed = ([name]: [string, number]): boolean => statusOf(name).errorCode !== ErrorCode.NONE;
  const lines = updates.map(([name, level]) => {
    const goal = verb === 'disable' ? '' : ` to ${level}`;
    if (!hasFailed([name, level])) return `${name} ${flags.dryRun ? 'can be' : 'was'} ${verb}d${goal}.`;
    return `${flags.dryRun ? 'Can' : 'Could'} not ${verb} ${name}${goal}. ${inJavasWords(statusOf(name)).message}`;
  });
  await printExact(lines);
  const failures = updates.filter(hasFailed).length;
  if (failures > 0) reportFailure(`${failures} out of ${updates.length} operation(s) failed.`);
}

export function versionMapping(flags: FeaturesFlags): Promise<void> {
  const release = flags.releaseVersion ?? `${releaseOf(Level.newest)}`;
  const levels = levelsOfRelease(release);
  const lines = levels.map(([name, level]) => `${name}=${level}${name === LEVEL_FEATURE ? ` (${release})` : ''}`);
  return printListing(flags, Object.fromEntries(levels), lines);
}

export function featureDependencies(flags: FeaturesFlags): Promise<void> {
  const features = (flags.feature ?? []).map(parseLevel).map(([name, level]) => {
    if (name !== LEVEL_FEATURE && !DEFAULT_FROM.has(name))
      throw mistake(`"${name}" is none of ${[LEVEL_FEATURE, ...DEFAULT_FROM.keys()].join(', ')}.`);
    if ((name === LEVEL_FEATURE ? releaseOf(level) : DEFAULT_FROM.get(name)?.[level]) === undefined)
      throw mistake(`${name} has no level ${level}.`);
    const needsLevel = name === ELIGIBLE_LEADERS && level > 0;
    return { name, level, requires: needsLevel ? [{ name: LEVEL_FEATURE, level: Level.withEligibleLeaders }] : [] };
  });
  const textOf = ({ name, level }: { name: string; level: number }): string =>
    `${name}=${level}${name === LEVEL_FEATURE ? ` (${releaseOf(level)})` : ''}`;
  const lines = features.flatMap((feature) =>
    feature.requires.length === 0
      ? [`${textOf(feature)} has no dependencies.`]
      : [`${textOf(feature)} requires:`, ...feature.requires.map((each) => `    ${textOf(each)}`)],
  );
  return printListing(flags, features, lines);
}
