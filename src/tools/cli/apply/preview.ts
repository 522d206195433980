// What a plan would do to records, as sentences for each topic.

import type { Cluster } from '../../../client/cluster.ts';
import { nameOf, offsetsAt, Position, partitionsOf } from '../../../client/leaders.ts';
import { formatBytes } from '../../../config/units.ts';
import { KlammError } from '../../../platform/errors.ts';
import { lazy } from '../../../platform/lazy.ts';
import { inChunks, sumOf } from '../../../platform/lists.ts';
import { describeEffect } from '../../../reports/sentences.ts';
import { counted } from '../../../reports/words.ts';
import { limitsOf, localSizes, upperBounds } from '../admin/deletion-bounds.ts';
import { findBrokerHttp } from '../broker-http.ts';
import type { ConnectFlags } from '../flags.ts';
import { showProgress } from '../output.ts';
import { askUntilCounted } from '../reports/scope.ts';
import type { Plan, TopicChange } from './plan.ts';
import type { BrokerDefaults, TopicState } from './state.ts';

const PREVIEWS_AT_ONCE = 8;
const DECIDES_DELETION = /retention|^cleanup\.policy$|segment\.(ms|bytes)$|^remote\.|compaction/;

/** Gives the cause if the brokers reject a question or cannot be reached. */
function causeOf(error: unknown): string {
  if (error instanceof KlammError) return error.message;
  throw error;
}

export async function previewPlan(
  cluster: Cluster,
  flags: ConnectFlags,
  plan: Plan,
  states: ReadonlyMap<string, TopicState>,
  { inherited, checkIntervalMs }: BrokerDefaults,
): Promise<Map<string, string[]>> {
  const http = lazy(() => findBrokerHttp(flags));
  const sizes = lazy(() => localSizes(cluster));
  const progress = showProgress('Reading', formatBytes);

  const fromBroker = async (topic: string, values: ReadonlyMap<string, string>): Promise<string[]> => {
    const set = [...values].map(([name, value]) => `${name}=${value}`);
    const query = { topic, set, limit: 1, segmentsLimit: 1 };
    const { change, nowMs, caveats } = await askUntilCounted({ source: await http(), progress }, 'explain', query);
    return [...(change ? describeEffect(change, nowMs) : []), ...caveats];
  };

  const fromOffsets = async ({ metadata, effective }: TopicState, values: ReadonlyMap<string, string>) => {
    const limits = limitsOf(metadata, (name) => values.get(name) ?? effective.get(name));
    const bounds = await upperBounds(
      cluster,
      limits,
      limits.retentionBytes < Infinity ? await sizes() : new Map(),
      checkIntervalMs,
    );
    return bounds.length > 0
      ? `By its offsets and sizes, it would lose ${bounds.join('; ')}.`
      : 'By its offsets and sizes, nothing would be deleted yet.';
  };

  const ofConfigs = async ({ name: topic, config }: TopicChange, state: TopicState): Promise<string[]> => {
    if (!config.some(({ name }) => DECIDES_DELETION.test(name))) return [];
    const values = new Map<string, string>();
    for (const { name, to } of config) {
      const value = to ?? inherited.get(name);
      if (value !== undefined) values.set(name, value);
      else if (DECIDES_DELETION.test(name)) return [`What it would lose is unknown, since the default of ${name} is.`];
    }
    const isDiscarding =
      state.effective.get('remote.storage.enable') === 'true' && values.get('remote.storage.enable') === 'false';
    const sentences = await fromBroker(topic, values).catch(async (error: unknown) => {
      const cause = causeOf(error);
      const bounds = await fromOffsets(state, values).catch(
        (each) => `What it would lose is unknown. ${causeOf(each)}`,
      );
      return /needs a Klamm broker/.test(cause) ? [bounds] : [bounds, `The broker gave no preview. ${cause}`];
    });
    return isDiscarding ? ['Every remote segment would be deleted.', ...sentences] : sentences;
  };

  const ofDeletion = async ({ metadata, effective }: TopicState): Promise<string[]> => {
    const partitions = partitionsOf(metadata);
    if (metadata.partitions.some(({ leaderId }) => leaderId < 0)) return ['All its records would be deleted.'];
    const total = async (position: number) => sumOf(await offsetsAt(cluster, partitions, position), Number);
    const [start, end] = [await total(Position.earliest), await total(Position.latest)];
    const size = await sizes().then(
      (all) => `, ${formatBytes(sumOf(partitions, (each) => all.get(nameOf(each)) ?? 0))} on disk`,
      (error) => causeOf(error) && '',
    );
    const remote = effective.get('remote.storage.enable') === 'true' ? ', and every remote segment' : '';
    return [
      end > start
        ? `All its records would be deleted: up to ${counted(end - start, 'record')}${size}${remote}.`
        : 'It holds no records.',
    ];
  };

  const ofChange = async (change: TopicChange, state: TopicState): Promise<string[]> => {
    const compacts = state.effective.get('cleanup.policy')?.includes('compact');
    const stale = compacts ? ', and compaction would never remove their earlier records' : '';
    const moved = `Keys would move to other partitions${stale}. \`klamm repartition\` avoids that.`;
    return [...(change.partitions ? [moved] : []), ...(await ofConfigs(change, state))];
  };

  const changes = new Map(plan.changedTopics.map((change) => [change.name, change]));
  const previewOf = (name: string): Promise<string[]> => {
    const [change, state] = [changes.get(name), states.get(name) as TopicState];
    if (change) return ofChange(change, state);
    return ofDeletion(state).catch((error) => [`All its records would be deleted. ${causeOf(error)}`]);
  };

  const names = [...changes.keys(), ...plan.deletedTopics];
  const previews = new Map<string, string[]>();
  const topics = showProgress('Topics previewed');
  try {
    for (const some of inChunks(names, PREVIEWS_AT_ONCE)) {
      const sentences = await Promise.all(some.map(previewOf));
      for (const [at, name] of some.entries()) previews.set(name, sentences[at] ?? []);
      topics.update(previews.size, names.length);
    }
  } finally {
    topics.clear();
  }
  return previews;
}
