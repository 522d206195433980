// `klamm apply`: makes a cluster match a file.

import { accepted, type Cluster, isRejection } from '../../../client/cluster.ts';
import type { Configs } from '../../../config/definition.ts';
import { typedValue } from '../../../config/typed-values.ts';
import { KlammError } from '../../../platform/errors.ts';
import { ErrorCode } from '../../../protocol/error-codes.ts';
import { counted, listed } from '../../../reports/words.ts';
import { warnOfIdleAcls } from '../admin/acls.ts';
import { withCluster } from '../connect.ts';
import type { ConnectFlags } from '../flags.ts';
import { printJson, printLines, remark } from '../output.ts';
import { paragraphs, wrap } from '../reports/prose.ts';
import { executePlan, tryPlan, untilVisible } from './execute.ts';
import { type ClusterSpec, describeAcl, describeEntity, readClusterFile } from './file.ts';
import { type ClusterState, countChanges, type Edit, type Plan, planChanges } from './plan.ts';
import { previewPlan } from './preview.ts';
import { listTopics, readAcls, readDefaults, readQuotas, readTopics } from './state.ts';

interface ApplyFlags extends ConnectFlags {
  execute?: true;
  prune?: true;
  check?: true;
  json?: true;
}

const DIFFERS_EXIT_CODE = 2;
const MAX_SHOWN_KEPT = 20;
const INDENT = '    ';

/** A listing leaves out the topics that this user may not see, and those must not pass for deleted. */
async function expectGone(cluster: Cluster, file: ClusterSpec, state: ClusterState): Promise<void> {
  const names = file.topics.flatMap(({ name, isDeleted }) => (isDeleted && !state.topics.has(name) ? name : []));
  for (const topic of names.length > 0 ? await cluster.describe(names) : []) {
    if (topic.errorCode === ErrorCode.TOPIC_AUTHORIZATION_FAILED) accepted(`tell whether ${topic.name} exists`, topic);
  }
}

async function readState(cluster: Cluster, file: ClusterSpec, inherited: Configs): Promise<ClusterState> {
  const all = await listTopics(cluster);
  const named = new Set(file.topics.map(({ name }) => name));
  const states = await readTopics(
    cluster,
    all.filter(({ name }) => named.has(name)),
  );
  return {
    topicNames: all.map(({ name }) => name),
    topics: new Map(states.map((state) => [state.metadata.name, state])),
    inherited,
    brokerIds: new Set(cluster.brokers.keys()),
    acls: file.acls && (await readAcls(cluster)),
    quotas: file.quotas ? await readQuotas(cluster) : [],
  };
}

/** Minutes are spelt out, for whoever meant `6m` as months. */
function shown(name: string, value: string | number): string {
  return typedValue(name, String(value)).replace(/^(\d+)m$/, (_, count) => counted(Number(count), 'minute')) || '[]';
}

function editLine({ name, from, to }: Edit<string | number>, before?: string, after?: string): string {
  const [old, next] = [from ?? before, to ?? after].map((value) =>
    value === undefined ? undefined : shown(name, value),
  );
  if (from === null) return `${INDENT}+ ${name}: ${next}${old === undefined ? '' : ` (inherits ${old} now)`}`;
  if (to === null) return `${INDENT}- ${name}: ${old}${next === undefined ? '' : ` (would inherit ${next})`}`;
  return `${INDENT}~ ${name}: ${old} -> ${next}`;
}

function differenceLines(plan: Plan, state: ClusterState, previews: ReadonlyMap<string, string[]>): string[] {
  const previewOf = (topic: string): string[] => (previews.get(topic) ?? []).flatMap((each) => wrap(each, INDENT));
  return [
    ...plan.createdTopics.flatMap(({ name, partitions, replicationFactor, config = [] }) => [
      `+ topic ${name}`,
      ...[...Object.entries({ partitions, replicationFactor }), ...config].flatMap(([key, to]) =>
        to === undefined ? [] : editLine({ name: key, from: null, to }),
      ),
    ]),
    ...plan.changedTopics.flatMap(({ name, partitions, replicationFactor, config }) => [
      `~ topic ${name}`,
      ...Object.entries({ partitions, replicationFactor }).flatMap(([key, change]) =>
        change ? editLine({ name: key, ...change }) : [],
      ),
      ...config.map((edit) =>
        editLine(edit, state.topics.get(name)?.effective.get(edit.name), state.inherited.get(edit.name)),
      ),
      ...previewOf(name),
    ]),
    ...plan.deletedTopics.flatMap((name) => [`- topic ${name}`, ...previewOf(name)]),
    ...plan.changedQuotas.flatMap(({ entity, config }) => [
      `~ quotas of ${describeEntity(entity)}`,
      ...config.map((edit) => editLine(edit)),
    ]),
    ...plan.addedAcls.map((acl) => `+ ACL: ${describeAcl(acl)}`),
    ...plan.removedAcls.map((acl) => `- ACL: ${describeAcl(acl)}`),
  ];
}

function keptLines({ kept, unlistedTopics }: Plan): string[] {
  const more = kept.length > MAX_SHOWN_KEPT ? [`and ${kept.length - MAX_SHOWN_KEPT} more`] : [];
  const lines = [...kept.slice(0, MAX_SHOWN_KEPT), ...more].map((each) => INDENT + each);
  return [
    ...(kept.length > 0 ? ['Not in the file, and kept unless you add --prune:', ...lines] : []),
    ...(unlistedTopics.length > 0 ? wrap(`Topics that are not in the file stay: ${listed(unlistedTopics, 10)}.`) : []),
  ];
}

function reportOf(plan: Plan, previews: ReadonlyMap<string, string[]>): object {
  return {
    ...plan,
    createdTopics: plan.createdTopics.map(({ config = [], ...topic }) => ({
      ...topic,
      config: Object.fromEntries(config),
    })),
    previews: Object.fromEntries(previews),
  };
}

export async function apply(path: string, flags: ApplyFlags): Promise<void> {
  const file = readClusterFile(path);
  const prunes = flags.prune === true;
  await withCluster(flags, async (cluster) => {
    const defaults = await readDefaults(cluster);
    const state = await readState(cluster, file, defaults.inherited);
    await expectGone(cluster, file, state);
    const plan = planChanges(file, state, prunes);
    warnOfIdleAcls(plan.addedAcls);
    const rejections = await tryPlan(cluster, plan);
    // Whoever reviews a change need not be allowed to make it.
    const [forbidden] = flags.execute ? [] : rejections.filter(isForbidden);
    if (forbidden) remark(`Warning: this user cannot make every change, so not all were tried. ${forbidden.message}`);
    for (const each of rejections) if (!forbidden || !isForbidden(each)) plan.problems.push(each.message);
    const previews =
      plan.problems.length > 0 ? new Map() : await previewPlan(cluster, flags, plan, state.topics, defaults);
    const count = countChanges(plan);
    const done: string[] = [];
    const say = async (sentence: string): Promise<void> => (flags.json ? undefined : printLines([sentence]));
    const lines = paragraphs(differenceLines(plan, state, previews), keptLines(plan));
    if (!flags.json && lines.length > 0) await printLines([...lines, '']);
    let isExecuted = false;
    try {
      if (plan.problems.length > 0)
        throw new KlammError('KLAMM_REFUSED', [...plan.problems, 'Nothing was changed.'].join('\n'));
      if (flags.check && (count > 0 || plan.kept.length > 0)) process.exitCode = DIFFERS_EXIT_CODE;
      if (count === 0)
        return await say(
          plan.kept.length > 0
            ? 'There is nothing else to change.'
            : 'The cluster matches the file. There is nothing to change.',
        );
      if (!flags.execute) return await say(`Nothing was changed. Add --execute to make ${counted(count, 'change')}.`);
      await executePlan(cluster, plan, async (sentence) => {
        done.push(sentence);
        await say(sentence);
      }).catch((cause: unknown) => {
        if (!(cause instanceof KlammError)) throw cause;
        const advice = 'The rest was not done, and nothing was undone. Run this again to see what is left.';
        throw new KlammError(cause.code, `${cause.message}\n${advice}`, { cause });
      });
      isExecuted = true;
      await untilVisible(
        cluster,
        async () => countChanges(planChanges(file, await readState(cluster, file, state.inherited), prunes)) === 0,
      );
    } finally {
      if (flags.json) await printJson({ ...reportOf(plan, previews), isExecuted, done });
    }
  });
}

function isForbidden(error: unknown): boolean {
  return isRejection(error, 'TOPIC_AUTHORIZATION_FAILED', 'CLUSTER_AUTHORIZATION_FAILED');
}
