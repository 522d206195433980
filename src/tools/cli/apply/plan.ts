// The difference between a file and a cluster. This is pure: it asks no broker, and changes nothing.

import { type Configs, parseValue, splitList } from '../../../config/definition.ts';
import { TOPIC_CONFIGS } from '../../../config/definitions/topic.ts';
import { typedValue } from '../../../config/typed-values.ts';
import { aclRejectionOf, keyOfAcl } from '../../../metadata/decisions/security.ts';
import { maxOf } from '../../../platform/lists.ts';
import { counted, listed } from '../../../reports/words.ts';
import type { Acl } from '../../../security/acl.ts';
import { type Entity, entityKey, type Quota } from '../../../security/quotas.ts';
import { type ClusterSpec, describeAcl, describeEntity, type TopicSpec } from './file.ts';
import { managedConfigs, type TopicState } from './state.ts';

export interface ClusterState {
  /** These are all topics but the internal ones, whereas `topics` has only those that the file names. */
  readonly topicNames: readonly string[];
  readonly topics: ReadonlyMap<string, TopicState>;
  readonly inherited: Configs;
  /** These brokers are up. */
  readonly brokerIds: ReadonlySet<number>;
  /** This is undefined if the cluster has no authorizer. */
  readonly acls: readonly Acl[] | undefined;
  readonly quotas: readonly Quota[];
}

/** Null stands for a value that is not set. */
export interface Edit<T> {
  readonly name: string;
  readonly from: T | null;
  readonly to: T | null;
}

export interface TopicChange {
  readonly name: string;
  readonly partitions: { readonly from: number; readonly to: number } | undefined;
  readonly replicationFactor: { readonly from: number; readonly to: number } | undefined;
  readonly config: readonly Edit<string>[];
}

export interface QuotaChange {
  readonly entity: Entity;
  readonly config: readonly Edit<number>[];
}

export interface Plan {
  readonly createdTopics: TopicSpec[];
  readonly changedTopics: TopicChange[];
  readonly deletedTopics: string[];
  readonly changedQuotas: QuotaChange[];
  readonly addedAcls: Acl[];
  readonly removedAcls: Acl[];
  /** These sentences name what the cluster has beyond the file, and `--prune` would remove. */
  readonly kept: string[];
  readonly unlistedTopics: string[];
  /** While there is any of these, nothing is changed. */
  readonly problems: string[];
}

/** A broker describes `0.50` as `0.5`, and the order of a list means nothing. */
function isSame(name: string, first: string, second: string): boolean {
  const type = TOPIC_CONFIGS.get(name)?.type ?? 'string';
  const [a, b] = [first, second].map((text) => [parseValue(type, text) ?? text].flat().sort().join());
  return a === b;
}

const LOWER_KEEPS_LESS =
  /^(retention\.(ms|bytes)|klamm\.retention\.max\.ms|min\.compaction\.lag\.ms|delete\.retention\.ms|min\.insync\.replicas)$/;
const SWITCHES_THAT_KEEP =
  /^(cleanup\.policy|klamm\.retention\.groups|remote\.storage\.enable|message\.timestamp\.type)$/;
const SWITCHES_THAT_RISK = /^(unclean\.leader\.election\.enable|klamm\.write\.caching)$/;

/** Whether a topic may lose records if this config goes. `inherited` is undefined if it is not known. */
function guardsRecords(name: string, own: string, inherited: string | undefined): boolean {
  if (SWITCHES_THAT_RISK.test(name)) return own === 'false' && inherited !== 'false';
  if (!LOWER_KEEPS_LESS.test(name) && !SWITCHES_THAT_KEEP.test(name)) return false;
  if (inherited === undefined) return true;
  if (name === 'cleanup.policy') return splitList(inherited).some((mode) => !splitList(own).includes(mode));
  if (SWITCHES_THAT_KEEP.test(name)) return !isSame(name, own, inherited);
  const limitOf = (text: string): number => (Number(text) < 0 ? Infinity : Number(text));
  return limitOf(inherited) < limitOf(own);
}

function configEdits(
  plan: Plan,
  spec: TopicSpec,
  state: TopicState,
  inherited: Configs,
  prunes: boolean,
): Edit<string>[] {
  if (!spec.config) return [];
  const edits: Edit<string>[] = [];
  for (const [name, to] of spec.config) {
    const from = state.own.get(name) ?? null;
    if (from === null || !isSame(name, from, to)) edits.push({ name, from, to });
  }
  for (const [name, from] of managedConfigs(state)) {
    if (spec.config.has(name)) continue;
    // A line that is missing by mistake must not turn a compacted topic into one that is deleted after a week.
    if (prunes || !guardsRecords(name, from, inherited.get(name))) edits.push({ name, from, to: null });
    else plan.kept.push(`topic ${spec.name}: ${name}=${typedValue(name, from)}, without which it may lose records`);
  }
  return edits;
}

function planChange(plan: Plan, spec: TopicSpec, state: TopicState, cluster: ClusterState, prunes: boolean): void {
  const { name, partitions: count, replicationFactor: factor } = spec;
  const { replicaCounts } = state;
  const [partitions, most, least] = [
    replicaCounts.length,
    maxOf(replicaCounts, Number),
    -maxOf(replicaCounts, (each) => -each, -Infinity),
  ];
  if (count !== undefined && count < partitions) {
    const advice = `Write ${partitions}, or copy it to a new topic with \`klamm repartition\`.`;
    plan.problems.push(`${name} has ${partitions} partitions, and a topic cannot shrink to ${count}. ${advice}`);
  }
  const addsReplicas = factor !== undefined && factor > least;
  const down = state.metadata.partitions.flatMap((each) => each.replicaNodes).find((id) => !cluster.brokerIds.has(id));
  if (factor !== undefined && factor < most) {
    const advice = `Write ${most}, or choose those that stay with \`klamm reassign-partitions\`.`;
    plan.problems.push(`${name} has ${most} replicas, and \`klamm apply\` drops none. ${advice}`);
  } else if (addsReplicas && factor > cluster.brokerIds.size) {
    plan.problems.push(`${name} cannot have ${factor} replicas, with ${counted(cluster.brokerIds.size, 'broker')} up.`);
  } else if (addsReplicas && down !== undefined) {
    // The run would wait for ever for that replica to be in sync.
    plan.problems.push(`${name} has a replica on broker ${down}, which is down. Start it before adding more.`);
  } else if (addsReplicas && state.isMoving) {
    plan.problems.push(`Replicas of ${name} are being reassigned. Add more when that is over.`);
  }
  const change: TopicChange = {
    name,
    partitions: count !== undefined && count > partitions ? { from: partitions, to: count } : undefined,
    replicationFactor: addsReplicas ? { from: least, to: factor } : undefined,
    config: configEdits(plan, spec, state, cluster.inherited, prunes),
  };
  if (change.partitions || change.replicationFactor || change.config.length > 0) plan.changedTopics.push(change);
}

function planAcls(plan: Plan, wanted: readonly Acl[], current: ClusterState['acls'], prunes: boolean): void {
  if (!current) {
    if (wanted.length > 0)
      plan.problems.push('The file has ACLs, and the cluster has no authorizer. Set authorizer.class.name.');
    return;
  }
  const [wantedKeys, currentKeys] = [new Set(wanted.map(keyOfAcl)), new Set(current.map(keyOfAcl))];
  for (const acl of wanted.filter((each) => !currentKeys.has(keyOfAcl(each)))) {
    // No request only tries an ACL, so the broker's own checks run here.
    const rejection = aclRejectionOf(acl, Infinity);
    if (rejection) plan.problems.push(`Cannot ${describeAcl(acl)}: ${rejection.errorMessage}`);
    plan.addedAcls.push(acl);
  }
  for (const acl of current.filter((each) => !wantedKeys.has(keyOfAcl(each)))) {
    if (prunes) plan.removedAcls.push(acl);
    else plan.kept.push(`ACL: ${describeAcl(acl)}`);
  }
}

function planQuotas(plan: Plan, wanted: readonly Quota[], current: readonly Quota[], prunes: boolean): void {
  const unlisted = new Map(current.map((quota) => [entityKey(quota.entity), quota]));
  const compare = (entity: Entity, from: Quota['values'] = new Map(), to: Quota['values'] = new Map()): void => {
    const config = [...new Set([...to.keys(), ...from.keys()])]
      .filter((name) => from.get(name) !== to.get(name))
      .map((name) => ({ name, from: from.get(name) ?? null, to: to.get(name) ?? null }));
    if (config.length > 0) plan.changedQuotas.push({ entity, config });
  };
  for (const { entity, values } of wanted) {
    compare(entity, unlisted.get(entityKey(entity))?.values, values);
    unlisted.delete(entityKey(entity));
  }
  for (const { entity, values } of unlisted.values()) {
    if (prunes) compare(entity, values);
    else plan.kept.push(`quotas of ${describeEntity(entity)}: ${listed([...values.keys()], Infinity)}`);
  }
}

/** With `prunes`, the ACLs, quotas and configs that the file lacks go, if it has their section. A topic never does. */
export function planChanges(file: ClusterSpec, cluster: ClusterState, prunes: boolean): Plan {
  const named = new Set(file.topics.map(({ name }) => name));
  const plan: Plan = {
    createdTopics: [],
    changedTopics: [],
    deletedTopics: [],
    changedQuotas: [],
    addedAcls: [],
    removedAcls: [],
    kept: [],
    unlistedTopics: cluster.topicNames.filter((name) => !named.has(name)),
    problems: [],
  };
  for (const spec of file.topics) {
    const state = cluster.topics.get(spec.name);
    if (spec.isDeleted) {
      if (state) plan.deletedTopics.push(spec.name);
    } else if (state) planChange(plan, spec, state, cluster, prunes);
    else plan.createdTopics.push(spec);
  }
  if (file.acls) planAcls(plan, file.acls, cluster.acls, prunes);
  if (file.quotas) planQuotas(plan, file.quotas, cluster.quotas, prunes);
  return plan;
}

export function countChanges(plan: Plan): number {
  const { createdTopics, changedTopics, deletedTopics, changedQuotas, addedAcls, removedAcls } = plan;
  return [createdTopics, changedTopics, deletedTopics, changedQuotas, addedAcls, removedAcls].flat().length;
}
